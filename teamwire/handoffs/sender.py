"""The sender: works out what one message is, records it, and posts it."""

import contextlib
import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence

from teamwire.core.errors import (
    Banned,
    ConfigError,
    DownloadFailed,
    NotDelivered,
    OutcomeUnknown,
    Refused,
    TeamError,
)
from teamwire.core.files import write_whole
from teamwire.core.processes import process_exists
from teamwire.core.secrets import masked, secret_in
from teamwire.core.team import Team
from teamwire.core.text import digest
from teamwire.handoffs.files import Attachments, Whole, fetch_whole, left_out_remark, saved_whole
from teamwire.handoffs.journal import Journal
from teamwire.handoffs.posting import LONGEST_WAIT, post_message, take_slots
from teamwire.platforms.interface import Poster
from teamwire.platforms.registry import poster_for
from teamwire.protocol.commands import cancel_note
from teamwire.protocol.composing import (
    Intent,
    as_addition,
    as_amendment,
    as_new_message,
    as_result,
    forwarding_intent,
    is_unconfirmed,
    means_earlier,
    means_kept,
    served_id,
    settle_intent,
    stated_intent,
)
from teamwire.protocol.corrections import MOST_AMENDMENTS, credit, is_plain_text
from teamwire.protocol.envelope import Upload, pack_message
from teamwire.protocol.lifecycle import Event
from teamwire.protocol.people import (
    address_to_person,
    pack_for_person,
    word_as_withdrawn_question,
)
from teamwire.protocol.phrases import (
    asks_consent,
    gives_up,
    is_courtesy,
    is_promise,
    may_be_answer,
)
from teamwire.protocol.records import (
    PERSON,
    Cancel,
    Consent,
    DeferredResult,
    Heartbeat,
    Kind,
    Latest,
    Received,
    Sent,
    Shown,
    State,
    Turn,
    Unconfirmed,
    key_of,
)
from teamwire.protocol.retries import SENDERS_HEAD_START
from teamwire.protocol.turns import TURN_VARIABLE, guess_turn, inherit_origin, marked_turn
from teamwire.protocol.wording import (
    CORRECTION_ON_ITS_WAY,
    LONGEST_OPENING,
    ONLY_A_YES,
    advice_after_unconfirmed,
    correction_first,
    correction_text,
    list_of_requests,
    summary_of_send,
    with_persons_words,
)

RERUN_SECONDS = 86400  # for which a command that is run again means the same message
NOT_TEXT = "the text is not UTF-8. Save it as UTF-8, or send the file with --attach."


def send_message(
    team: Team,
    peer: str,
    text: str,
    *,
    kind: str = "",
    request_id: str = "",
    failed: bool = False,
    attach: Sequence[str] = (),
    turn_id: str = "",
    dry_run: bool = False,
    tell: Callable[[Sent], None] = lambda message: None,
    gather: bool = False,
    relays: bool = False,
    poster: Poster | None = None,
) -> Sent:
    """Send one message, and return its record.

    `kind` is ask, amend, no-reply, result or note. If it is empty, the current turn decides.
    `tell` is given the record while a rerun still means this message, so that a caller who is
    killed before it has told anybody can run again. With `gather`, it is a request whose
    result waits for my other gathered ones. `relays` is for `forward`. A `poster` shows a person
    Markdown as formatting.
    """
    sender = Sender(team, poster)
    peer = reachable_peer(team, peer)
    stated = stated_intent(kind, failed, request_id, gather, to_person=peer not in team.names)
    if stated not in (Intent.RESULT, Intent.AMEND):
        request_id = ""  # small models fill in every argument
    attached = _checked_attachments(team, peer, text, attach)
    draft, upload = make_draft(team, peer, text, attached, failed)
    turn = sender.current_turn(turn_id, request_id)
    sender.check_wanted(turn)

    # What it is, and which request it is about.
    amended = None
    if stated == Intent.AMEND:
        amended = sender.request_to_amend(peer, request_id, turn)
        draft.digest, request_id = digest(draft.digest, amended.id), ""
    request = sender.request_to_answer(draft, request_id, turn)
    only_courtesy = not attached.files and is_courtesy(text, team.names)
    owes_result = sender.owes_result(request, draft)
    intent = settle_intent(stated, text, only_courtesy, owes_result, bool(request and turn.runs))

    # What it says, and where.
    if request and intent == Intent.RESULT:
        sender.check_corrections(request, turn, dry_run)
    if request and intent in (Intent.RESULT, Intent.ADDITION):
        draft, upload = _as_answer(draft, upload, request, text, attached)
    elif intent in (Intent.ASK, Intent.NO_REPLY) and not turn.task:
        draft.opening = text[: LONGEST_OPENING + 1]
    if gather:
        draft.gathers = True
    elif relays:
        draft.relays = True
    sender.place(draft, turn)

    # Its record, which a rerun of the same command finds again.
    command = digest(str(kind), request_id, draft.digest)
    earlier = None if request_id else sender.earlier_attempt(command, turn)
    message = earlier or sender.compose(draft, intent, turn, request, amended)
    sender.check_allowed(message, draft)
    left_out = [masked(file, attached.known) for file in attached.left_out]
    if dry_run:
        report = Sent.copy_of(sender.rehearse(message), left_out=left_out)
        tell(report)
        return report
    if request and owes_result and only_courtesy and stated == Intent.UNSTATED:
        sender.defer(request, text)
    with sender.remembering(command, message):
        sender.post_once(message, upload)
        report = Sent.copy_of(message, left_out=left_out, has_no_keeper=not sender.has_keeper)
        tell(report)
    return report


def _checked_attachments(team: Team, peer: str, text: str, paths: Sequence[str]) -> Attachments:
    attached = Attachments(team)
    if secret := secret_in(text, attached.known):
        raise Refused(
            f"the message holds {secret}, which must stay out of the chat. "
            "Put a placeholder there, or say where it is kept, and send the rest again."
        )
    for path in paths:
        attached.add(str(path), must_go=True)
    attached.add_named(peer, text)
    return attached


def _as_answer(
    draft: Sent, upload: Upload | None, request: Received, text: str, attached: Attachments
) -> tuple[Sent, Upload | None]:
    """With the person's corrections. It keeps its digest, so that a rerun is the same message."""
    if request.persons_words:
        whole_text = with_persons_words(text, request)
        quoting, upload = make_draft(attached.team, draft.receiver, whole_text, attached)
        draft = Sent.copy_of(quoting, digest=draft.digest, status=draft.status)
    if gives_up(text):
        draft.status = "failed"
    return draft, upload


def describe(message: Sent) -> str:
    """One line for the agent on what a send returned: what happened, and what to do next."""
    summary = summary_of_send(message)
    return f"{summary} {left_out_remark(message.left_out)}" if message.left_out else summary


def make_draft(
    team: Team,
    peer: str,
    text: str,
    attached: Attachments,
    failed: bool = False,
    for_person: bool = False,
) -> tuple[Sent, Upload | None]:
    """A message within the platform's limits and with no secret, and with no kind or id yet.

    With `for_person`, it reaches a person whatever teammates are named, and may have no words.
    """
    limits = poster_for(team).limits
    files = attached.files
    if re.search("[\ud800-\udfff]", text):
        raise ConfigError(NOT_TEXT)
    if attached.left_out:
        text = f"{text}\n\n{left_out_remark(attached.left_out)}".lstrip("\n")
    if not (text.strip() or files or for_person):
        raise ConfigError(
            "the text is empty. Give it as TEXT, with --file FILE, or on standard input."
        )
    text = masked(text, attached.known)
    for_person = for_person or peer not in team.names
    pack = pack_for_person if for_person else pack_message
    packed = pack(text, files, limits)
    if packed.upload and not 0 < len(packed.upload[1]) <= limits.largest_file:
        raise ConfigError(
            f"a peer can download 1 byte to {limits.largest_file // 2**20} MiB. "
            "Send less, or a path."
        )
    file_hashes = [(name, hashlib.sha256(content).digest()) for name, content in files]
    draft = Sent(
        sender=team.me,
        receiver=peer,
        text=packed.text,
        status="failed" if failed else "",
        upload=packed.upload[0] if packed.upload else None,
        digest=digest(peer, text, file_hashes, failed),
        at=time.time(),
        attempts=0,
    )
    if packed.body:
        draft.body = packed.body
    if for_person:
        draft.plain = True
        draft.loud = True
        draft.file_names = packed.file_names
    return draft, packed.upload


def peer_named(team: Team, name: str) -> str:
    """A teammate's name as the team spells it, or else the person."""
    peer = team.known_as(name)
    if not peer and name.strip().lstrip("@").lower() != PERSON:
        raise ConfigError(f"No agent is named {name[:40]!r}. {_choice_of_peers(team)}")
    return peer or PERSON


def _choice_of_peers(team: Team) -> str:
    peers = [*filter(team.may_talk_to, team.names), *{PERSON}.difference(team.names)]
    return f"Choose one of: {', '.join(peers)}."


def reachable_peer(team: Team, name: str) -> str:
    peer = peer_named(team, name)
    if peer not in team.names:  # the person, whom any agent may reach
        return peer
    if peer == team.me:
        raise ConfigError(f"you are {peer}. {_choice_of_peers(team)}")
    if not team.may_talk_to(peer):
        raise Refused(
            f"members talk only to the hub, {team.hub}. Ask {team.hub} to pass it on to {peer}."
        )
    return peer


def save_upload(journal: Journal, message: Sent, upload: Upload | None) -> None:
    if upload:
        write_whole(journal.upload_path(message), upload[1])


class Sender:
    """The steps of one send that read or write the agent's state. It takes no lock."""

    def __init__(self, team: Team, poster: Poster | None = None) -> None:
        self.team = team
        self.poster = poster
        self.journal = Journal(team.store)
        heartbeat = self.journal.live_keeper()
        self.has_keeper = bool(heartbeat)
        self.turns_are_marked = bool(heartbeat and heartbeat.marks_turns)

    def current_turn(self, turn_id: str, request_id: str) -> Turn:
        if turn_id == "new":
            return Turn()
        marked = marked_turn(os.environ.get(TURN_VARIABLE, ""))
        if turn := self.journal.find_turn(turn_id or marked.id):
            return turn
        if not turn_id and (marked.task or self.turns_are_marked):
            return Turn(task=marked.task)
        if self.has_keeper:
            return guess_turn(self.journal.all(Turn), turn_id, bool(request_id))
        return Turn.from_dict(self.journal.counters().turn)

    def place(self, draft: Sent, turn: Turn) -> None:
        team = self.team
        if draft.is_for_person:
            draft.formatted = bool(self.poster)
            address_to_person(draft, turn, team.topic_for_people, team.people())
        elif turn.origin_chat:  # so that it waits for consent
            inherit_origin(draft, turn)

    def request_to_answer(self, draft: Sent, request_id: str, turn: Turn) -> Received | None:
        """An id that is of no request means this turn's, if the peer awaits no other result."""
        served = self._request_from(draft.receiver, served_id(turn, draft))
        if not request_id:
            return served
        if named := self._request_from(draft.receiver, request_id):
            is_joined = self.journal.is_joined(named)
            return self._request_from(draft.receiver, named.amends) if is_joined else named
        owed = self.journal.owed(sender=draft.receiver, wants_result=True, is_correction=False)
        if served and turn.runs and [item.key for item in owed] == [served.key]:
            return served
        if self.my_request(draft.receiver, request_id):
            raise ConfigError(
                f"{request_id} is your own request, which {draft.receiver} answers. "
                "To correct it, use --amend. For new work, use --ask with no id."
            )
        return None

    def _request_from(self, peer: str, request_id: str) -> Received | None:
        key = key_of(Kind.REQUEST, peer, self.team.me, request_id)
        return self.journal.find(Received, key) if re.fullmatch(r"\w+", request_id) else None

    def request_to_amend(self, peer: str, request_id: str, turn: Turn) -> Sent:
        """It may have its result by now. The amendment then gets one of its own."""
        journal = self.journal
        ids = [request_id] if request_id else self._ids_to_amend(peer, turn)
        request = self.my_request(peer, ids[0]) if len(ids) == 1 else None
        if request and journal.is_joined(request):
            request = self.my_request(peer, request.amends)
        if not (request and request.wants_result):
            raise _no_request_meant(journal, peer, request_id, "--amend")
        result = journal.find(Received, request.result_key)
        if journal.cancel_of(request) or (result and result.cancelled):
            raise ConfigError(f"request {request.id} was cancelled. Send a new one with --ask.")
        if len(journal.all(Sent, amends=request.id)) >= MOST_AMENDMENTS:
            raise Refused(
                f"request {request.id} has {MOST_AMENDMENTS} amendments. "
                "Wait for its result, or cancel it and send the whole of it anew."
            )
        return request

    def _ids_to_amend(self, peer: str, turn: Turn) -> list[str]:
        """Only words that begin a task, such as a person's "no, green", can mean another's."""
        results = self.journal.each(Received, kind=Kind.RESULT, sender=peer)
        unread = [result for result in results if result.state != State.WORKING]
        found = [*self.journal.awaited(receiver=peer), *unread]
        crossed = {each.amends for each in found}
        found = [each for each in found if each.id not in crossed]
        in_task = [each.id for each in found if each.task == turn.task]
        begins_task = not turn.item or turn.item.endswith(turn.task)
        return [each.id for each in found] if begins_task and not in_task else in_task

    def my_request(self, peer: str, request_id: str) -> Sent | None:
        key = key_of(Kind.REQUEST, self.team.me, peer, request_id)
        return self.journal.find(Sent, key) if request_id.isalnum() else None

    def check_corrections(self, request: Received, turn: Turn, dry_run: bool) -> None:
        """A result must not pass a correction. Once that is shown, the next try answers it."""
        if not (turn.runs and turn.serves == request.key) or self.journal.is_answered(request):
            return
        unread = self.journal.corrections_for(turn)
        new = [each for each in unread if not self.journal.has(Shown, each.key)]
        if not all(each.state == State.QUEUED and is_plain_text(each) for each in new):
            raise Refused(CORRECTION_ON_ITS_WAY)
        texts = {}  # by the key under which each counts as shown
        # What the host was given between two of the model's calls may be unread too.
        given = (self.journal.load(Received, turn.item) or Received()).handed_in
        if given and not self.journal.has(Shown, digest(given)):
            texts[digest(given)] = given
        texts |= {each.key: correction_text(each) for each in new}
        if texts:
            for key in [] if dry_run else texts:
                self.journal.save(Shown(key=key, at=time.time()))
            raise Refused(correction_first(texts.values()))
        for correction in unread:
            credit(request, correction)

    def owes_result(self, request: Received | None, draft: Sent) -> bool:
        """Also true if the draft is the result that was given, so that it is not sent twice."""
        if not request:
            return False
        result = self.journal.find(Sent, request.result_key)
        return not result or result.provisional or result.digest == draft.digest

    def earlier_attempt(self, command: str, turn: Turn) -> Sent | None:
        """The message that this same command could not confirm, if it can still mean that."""
        left = self.journal.load(Unconfirmed, command)
        if not left or time.time() - left.at > RERUN_SECONDS:
            return None
        if left.pid not in (0, os.getpid()) and process_exists(left.pid):  # it runs beside me
            return None
        message = self.as_recorded(Sent.from_dict(left.message))
        if self.journal.is_cancelled(message.key):
            return None
        is_answered = self._has_result(message)
        if not self.has_keeper:
            return message if means_earlier(message, is_answered, turn) else None
        is_prompt = abs(time.time() - left.at) < self.team.number("TEAM_REPEAT_SECONDS")
        is_recent = bool(left.pid) or is_prompt
        return message if means_kept(message, is_answered, turn, is_recent) else None

    def compose(
        self,
        draft: Sent,
        intent: Intent,
        turn: Turn,
        request: Received | None,
        amended: Sent | None,
    ) -> Sent:
        if amended:
            return self.as_recorded(as_amendment(draft, amended, turn))
        if request and intent == Intent.ADDITION:
            return self.as_recorded(as_addition(draft, request, turn))
        if intent != Intent.RESULT:
            return self.as_recorded(as_new_message(draft, intent, turn))
        if request:
            result = as_result(draft, request, turn)
            if self.has_keeper and is_promise(draft.text):
                result.provisional = True
            result = self.as_recorded(result)
            if result.provisional and result.digest != draft.digest:
                return self.as_recorded(as_addition(draft, request, turn))
            return result
        owed = self.journal.each(
            Received, sender=draft.receiver, kind=Kind.REQUEST, is_correction=False
        )
        ids = [item.id for item in owed]
        if ids:
            advice = f"Name one with --result ID: {', '.join(ids[:20])}."
        else:
            advice = "Send it with --ask or --no-reply."
        raise ConfigError(f"there is no such request from {draft.receiver} to answer. {advice}")

    def check_allowed(self, message: Sent, draft: Sent) -> None:
        if message.digest != draft.digest:
            raise Refused(
                f"request {message.id} already has your result. Send anything more with --no-reply."
            )
        if self.journal.is_cancelled(message.key):  # within a turn, the same words have one id
            raise Refused(f"request {message.id} was cancelled. To ask anew, change the words.")
        if message.is_for_person and message.wants_result and not self.team.people():
            raise ConfigError("TEAM_HUMANS is empty, so nobody could answer. Decide it yourself.")

    def check_wanted(self, turn: Turn) -> None:
        if self.journal.cancel_of(turn):
            raise Refused("this work was cancelled. Stop it, send nothing, and end your turn.")

    def rehearse(self, message: Sent) -> Sent:
        message.envelopes = poster_for(self.team).envelopes(message)
        return message

    def defer(self, request: Received, courtesy: str) -> None:
        """It goes as a note, and the keeper makes it the result if nothing better comes."""
        if self.has_keeper and may_be_answer(courtesy):
            text = self.journal.with_deferred(request, courtesy, self.team.names)
            self.journal.save(DeferredResult(key=request.key, text=text, at=time.time()))

    @contextlib.contextmanager
    def remembering(self, command: str, message: Sent) -> Iterator[None]:
        """Until the post is confirmed, the command is remembered, so that a rerun keeps the id."""
        left = Unconfirmed(key=command, message=message.to_dict(), at=time.time(), pid=os.getpid())
        self.journal.save(left)
        try:
            yield
        except TeamError:
            left.pid = 0
            left.at = time.time()
            with contextlib.suppress(OSError):  # the caller must hear of the post
                self.journal.save(left)
            raise
        self.journal.drop(left)

    def post_once(self, message: Sent, upload: Upload | None) -> None:
        has_result = self._has_result(message)
        if message.posted or has_result:
            message.repeated = True
            message.answered = has_result
        else:
            save_upload(self.journal, message, upload)
            self._deliver(message)

    def as_recorded(self, message: Sent) -> Sent:
        return self.journal.find(Sent, message.key) or message

    def _has_result(self, message: Sent) -> bool:
        return message.kind == Kind.REQUEST and self.journal.is_answered(message)

    def _deliver(self, message: Sent) -> None:
        """Record, post, and record the outcome. What is left unposted is the keeper's to finish."""
        if message.needs_consent:
            self._check_consent(message)
        is_in_line = self.has_keeper and self._take_place_in_line(message)
        message.attempts += 1
        message.retry_at = time.time() + SENDERS_HEAD_START
        self.journal.save(message)
        try:
            if is_in_line or not self._has_room_for(message):
                message.attempts -= 1
                poster_for(self.team).check_no_wait()  # which says for how long
                raise NotDelivered("it waits in line behind this bot's other posts.", 0)
            self._post(message)
        except NotDelivered as error:
            self._leave_for_later(message, error)
            error.args = (f"{error} {advice_after_unconfirmed(message.receiver, self.has_keeper)}",)
            raise
        except TeamError:
            if message.attempts == 1:
                self.journal.drop(message)
                self.journal.upload_path(message).unlink(missing_ok=True)
            raise
        with contextlib.suppress(OSError):  # it is posted: a full disk must not read as a failure
            self._record_post(message)

    def _check_consent(self, message: Sent) -> None:
        consent = self.journal.load(Consent, message.task)
        if not consent:
            self.journal.save(message)  # the keeper asks
            raise NotDelivered(
                "this task began in a private chat, so it waits until the person lets it go to "
                "the group. It is saved, and will be posted then. "
                "Send anything else that you need, and end your turn."
            )
        if not consent.is_given:
            self.journal.upload_path(message).unlink(missing_ok=True)
            raise Refused("the person wants this task kept private. Do it without teammates.")

    def _post(self, message: Sent) -> None:
        try:
            post_message(self.team, message, LONGEST_WAIT, poster=self.poster)
        except Banned as ban:
            if self.has_keeper:  # which waits it out, where an agent would try again at once
                raise
            raise Refused(f"{ban} Do not retry for an hour.") from None

    def _take_place_in_line(self, message: Sent) -> bool:
        """Put it after the last message to its peer. True if it must wait for the keeper."""
        if message.attempts or message.waiting:  # it has its place from an earlier run
            return not message.attempts
        latest = self.journal.load(Latest, message.receiver) or Latest(key=message.receiver)
        ahead = self.journal.load(Sent, latest.message)
        latest.message = message.key
        if message.kind == Kind.REQUEST:
            previous = self.journal.load(Sent, latest.request)
            message.after = previous.id if previous and is_unconfirmed(previous) else ""
            latest.request = message.key
        self.journal.save(latest)
        return bool(ahead and ahead.waiting)

    def _has_room_for(self, message: Sent) -> bool:
        if not self.has_keeper:  # nobody would post what waited
            return True
        return take_slots(self.team, len(poster_for(self.team).envelopes(message)))

    def _leave_for_later(self, message: Sent, error: NotDelivered) -> None:
        message.waiting = True
        message.undelivered = message.attempts <= 1 and not isinstance(error, OutcomeUnknown)
        message.retry_at = time.time() + error.retry_after
        with contextlib.suppress(OSError):  # it is recorded, and the caller must hear of the post
            self.journal.save(message)

    def _record_post(self, message: Sent) -> None:
        if message.kind != Kind.REQUEST:
            self.journal.close(message)
        elif message.wants_result or self.journal.has(Heartbeat):
            self.journal.save(message)
        else:  # only a keeper would hear the receipt that closes it
            self.journal.apply(message, Event.FINISHED)


# --- An agent passes on the message that woke its turn, unchanged and with its files ---


def forward(
    team: Team,
    peer: str,
    *,
    turn_id: str = "",
    dry_run: bool = False,
    tell: Callable[[Sent], None] = lambda message: None,
    gather: bool = False,
    poster: Poster | None = None,
) -> Sent:
    """A teammate's request is relayed: a keeper passes its result straight back."""
    sender = Sender(team)
    peer = peer_named(team, peer)
    turn = sender.current_turn(turn_id, "")
    item = what_woke(sender, turn)
    if item.kind == Kind.REQUEST and item.sender == peer:
        raise ConfigError(f"that message came from {peer}. Forward it to another, or answer it.")
    served = sender.journal.load(Received, turn.serves) if turn.serves else None
    is_owed = served and served.sender == peer and not sender.journal.is_answered(served)
    intent = forwarding_intent(item, peer not in team.names, bool(is_owed))
    whole = _whole_of(team, item)
    return send_message(
        team,
        peer,
        whole.text,
        kind=intent,
        failed=item.failed and intent == Intent.RESULT,
        attach=whole.paths,
        turn_id=turn.id or turn_id,
        dry_run=dry_run,
        tell=tell,
        gather=gather,
        relays=item.wants_result and sender.has_keeper,
        poster=poster,
    )


def what_woke(sender: Sender, turn: Turn) -> Received:
    if turn.woken_by:
        return Received.from_dict(turn.woken_by)
    item = sender.journal.load(Received, turn.item) if turn.item else None
    if item and (item.kind == Kind.REMINDER or item.is_sequel):  # for this agent alone
        item = Received.from_dict(item.woken_by) if item.woken_by else None
    if not item:
        raise ConfigError("no message woke this turn, so there is none to forward. Send a text.")
    return item


def _whole_of(team: Team, item: Received) -> Whole:
    if item.fetch_problem:
        raise ConfigError("that message's file never came. Ask its sender for it again.")
    if item.fetched or not item.files:
        return saved_whole(team, item)
    try:
        return fetch_whole(team, item)
    except DownloadFailed as error:
        raise NotDelivered(f"its file could not be fetched ({error}). Try again.", 0) from None


# --- An agent withdraws a request of its own ---


def withdraw(team: Team, peer: str, request_id: str = "", dry_run: bool = False) -> Sent:
    """Cancel my open request to a peer, and all that was asked for it. Returns the note."""
    sender = Sender(team)
    request = _request_meant(sender, peer_named(team, peer), request_id)
    if asks_consent(request):
        raise ConfigError(ONLY_A_YES)
    note = cancel_note(request, time.time())
    if request.is_for_person:
        word_as_withdrawn_question(note, request)
    if dry_run:
        return sender.rehearse(note)
    sender.journal.cancel(Cancel(key=request.key, by="asker"))
    note = sender.as_recorded(note)
    if not request.needs_consent:  # else the group has never heard of it
        sender.post_once(note, None)
    if not sender.has_keeper:  # which would wait for the peer's word that it has stopped
        sender.journal.apply(request, Event.CANCELLED)
    return note


def _request_meant(sender: Sender, peer: str, request_id: str) -> Sent:
    journal = sender.journal
    named = sender.my_request(peer, request_id)
    if named and journal.is_joined(named):  # it may have been read, so it cannot be taken back
        raise ConfigError(f"that amends request {named.amends}. Amend that again, or cancel it.")
    # An order that wants no answer is closed once it has arrived, and may still be at work.
    if named and (journal.cancel_of(named) or not journal.is_answered(named)):
        return named
    # With none open, this may be the rerun of a cancel that was recorded and not posted.
    asked = journal.each(Sent, receiver=peer, wants_result=True)
    withdrawn = (each for each in asked if journal.is_cancelled(each.key))
    still_open = journal.awaited(receiver=peer) or list(withdrawn)
    if len(still_open) == 1 and not request_id:
        return still_open[0]
    if named:
        raise ConfigError(f"request {request_id} has its result already.")
    raise _no_request_meant(journal, peer, request_id, "--cancel")


def _no_request_meant(journal: Journal, peer: str, request_id: str, flag: str) -> ConfigError:
    count = len(journal.awaited(receiver=peer))
    if request_id:
        problem = f"you sent {peer} no request {request_id[:40]!r}."
    elif count == 1:
        problem = f"your open request to {peer} is not of this task. For new work, use --ask."
    else:
        problem = f"you have {count or 'no'} open requests to {peer}."
    if choices := list_of_requests(journal.awaited()):
        return ConfigError(f"{problem} Name one with {flag} ID:\n{choices}")
    return ConfigError(f"{problem} For new work, use --ask." if flag == "--amend" else problem)
