"""The keeper's network half: posts what waits, repeats what is unanswered, and fetches files."""

import contextlib
import logging
import shutil
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from teamwire.core.errors import NotDelivered, Refused, TeamError
from teamwire.core.files import write_whole
from teamwire.core.team import Team
from teamwire.handoffs.files import Whole, fetch_whole, folder_of
from teamwire.handoffs.guard import Guard
from teamwire.handoffs.posting import post_message, take_slots
from teamwire.keeper.answers import SpeakingPart
from teamwire.keeper.cleanup import Housekeeping, delete_later, is_only_for_keepers
from teamwire.keeper.context import Context
from teamwire.keeper.followup import Deadlines, Replies
from teamwire.keeper.index import Agenda
from teamwire.keeper.privacy import Privacy
from teamwire.keeper.results import Liveness
from teamwire.keeper.rounds import Alarm, Faults, Idler
from teamwire.platforms.registry import formatter_for
from teamwire.protocol.budgets import HOUR, TOKEN_LIMITS
from teamwire.protocol.envelope import TEXT_FILE, joined_text
from teamwire.protocol.lifecycle import Event, advance
from teamwire.protocol.phrases import asks_consent
from teamwire.protocol.records import (
    NEVER,
    Cancel,
    Kind,
    Note,
    OutboxPost,
    Parts,
    Received,
    Sent,
    State,
    Status,
    TeamCommand,
)
from teamwire.protocol.retries import (
    needs_query,
    only_waits,
    query_about,
    unanswered_posts,
)
from teamwire.protocol.waking import asking_key
from teamwire.protocol.wording import (
    attachment_remark,
    long_text_remark,
    lost_file_remark,
    refused_request_result,
)

log = logging.getLogger("teamwire")

SECONDS_AFTER_CRASH = 5  # before a post is tried again whose attempt recorded no outcome
SECONDS_WITHOUT_ROOM = 2  # between looks at whether the platform's limits allow a post again
LONGEST_QUIET = 5  # after a post that failed. A longer "retry after" is kept by `posting`
WATCHED = ("sent", "outbox", "inbox", "notes", "parts", "consents", "guard.json", "paused.json")


class Courier(SpeakingPart):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.privacy = Privacy(context)
        self.liveness = Liveness(context)
        self.replies = Replies(context, self.liveness)
        self.deadlines = Deadlines(context, self._heard_until)
        # Only in memory: whatever a crash loses here, the sender's next repeat brings again.
        self.heard: deque[Received | TeamCommand] = deque()
        self.left_to_host: set[str] = set()  # the keys of answers that the host is posting
        self._housekeeping = Housekeeping(context)
        self._idler = Idler(self.journal.root, *WATCHED, Cancel.FOLDER)
        self._sent = Agenda(self.journal, Sent)
        self._received = Agenda(self.journal, Received)
        self._has_no_room = False  # in this round
        self._quiet_until = 0.0
        self._holds_told_at = 0.0  # askers have had a receipt of those until then
        self._round_began = 0.0
        self._has_fetched = False

    def run_round(self) -> bool:
        """Do all that is due. True if a message became ready for its turn."""
        self._has_fetched = False
        self._round_began = self.now()
        with Faults() as faults:
            while self.heard:
                with faults.set_apart():
                    self._react(self.heard.popleft())
            with faults.set_apart():
                self._idler.unless_idle(self._go_through_records)
            self._housekeeping.run_if_due()
        return self._has_fetched

    def _go_through_records(self, alarm: Alarm) -> None:
        resumed_at = self.journal.counters().resumed
        arrived = self._received.due(alarm, (resumed_at, self.journal.cancelled()))
        self._has_no_room = False
        for item in arrived:
            if item.kind == Kind.RESULT:  # a full disk may have left its request open
                self._sent.make_due(asking_key(item))
        with Faults() as faults:
            with faults.set_apart():
                self._announce_holds(arrived, resumed_at, alarm)
            for post in self.journal.each(OutboxPost):
                with faults.set_apart(post.key):
                    self._post_from_outbox(post, alarm)
                if self._has_no_room:
                    break
            self._follow_up_sent(resumed_at, faults, alarm)
            for series in self.journal.all(Parts):
                with faults.set_apart(series.key):
                    self._admit_if_abandoned(series, alarm)
            for item in [*arrived, *self.journal.all(Note)]:
                if item.awaits_download:
                    with faults.set_apart(item.key):
                        self._has_fetched |= fetch_if_due(self.guard, item, alarm)

    def _announce_holds(self, items: Sequence[Received], resumed_at: float, alarm: Alarm) -> None:
        again = Alarm()
        self.notices.announce_holds(items, again)
        told_at = self._holds_told_at
        for item in items:
            news_at = max(item.held_at, resumed_at)  # askers take any Reply to end every hold
            if item.held in TOKEN_LIMITS and news_at > told_at:
                self.replies.on_hold(item)
                self._holds_told_at = max(self._holds_told_at, news_at)
        alarm.set(again.rings_at)
        for item in items:
            if not item.awaits_download:
                self._received.postpone(item, again.rings_at if item.held else NEVER)

    def _heard_until(self) -> float:
        """All that was said before this time has been read, and followed up."""
        moment = self.host.heard_until()
        return 0 if self.heard else min(moment, self._round_began)

    def _react(self, item: Received | TeamCommand) -> None:
        """Follow up what the guard has heard."""
        if isinstance(item, TeamCommand):
            self.notices.answer_command(item)
            return
        is_reply = item.kind in (Kind.RECEIPT, Kind.RESULT) and item.status != Status.QUERY
        if is_reply:
            self.deadlines.note_reply_from(item.sender)
        if (is_reply or item.kind == Kind.ECHO) and item.sender in self.roster.peers:
            self.notices.note_answer_from(item.sender)
        if item.is_from_person and item.origin_chat:
            self.privacy.on_words(item)
        match item.kind:
            case Kind.NOTICE:
                self.notices.withdraw(item)
            case Kind.RESULT if item.answered_by:
                self.deadlines.note_answer(item.task)
            case Kind.PROBE | Kind.ECHO:
                self.replies.on_probe(item)
            case Kind.RECEIPT if item.status == Status.QUERY:
                self.replies.on_query(item)
            case Kind.RECEIPT:
                self.replies.on_receipt(item)
            case Kind.REQUEST if not item.untracked:
                self.replies.on_request(item)

    # --- What is due ---

    def _follow_up_sent(self, resumed_at: float, faults: Faults, alarm: Alarm) -> None:
        paused = self.journal.paused()
        pending = []
        for message in self._sent.due(alarm, (paused, resumed_at)):
            with faults.set_apart(message.key):
                again = Alarm()
                if self._is_pending(message, paused, again):
                    post_at = self.schedule.next_post_at(message, paused)
                    again.has_come(post_at)
                    pending.append(message)
                    if only_waits(message):
                        self._sent.postpone(message, min(again.rings_at, post_at))
                alarm.set(again.rings_at)
        due = self.schedule.due_posts(pending, paused, self.now())
        self._post_in_order(due, faults, alarm)

    def _is_pending(self, message: Sent, paused: bool, alarm: Alarm) -> bool:
        """Bring it up to date. True if it may need a post."""
        if message.key in self.left_to_host:
            alarm.set(0)
            return False
        if self.journal.load_closed(Sent, message.key):  # a sender lost a race, and wrote it
            self.journal.drop(message)
            return False
        self._rewind(message)
        if message.kind == Kind.REQUEST and self.journal.cancel_of(message):  # `Cancels` sees to it
            return False
        if message.is_for_person and self.privacy.is_moot(message):
            self.journal.drop(message)  # and not closed, so that it can be asked again
            return False
        if message.needs_consent and not self._has_consent(message, alarm):
            return False
        if message.kind == Kind.REQUEST:
            self.deadlines.review(message, paused, alarm)
        return message.state != State.DONE

    def _has_consent(self, message: Sent, alarm: Alarm) -> bool:
        if alarm.still_waits(self._quiet_until, LONGEST_QUIET):
            return False
        try:
            return self.privacy.may_post(message)
        except NotDelivered:
            self._quiet_until = self.now() + LONGEST_QUIET
            alarm.set(self._quiet_until)
            return False

    def _rewind(self, message: Sent) -> None:
        if self.schedule.rewind(message, self.now()):
            self.journal.save(message)

    def _admit_if_abandoned(self, series: Parts, alarm: Alarm) -> None:
        """Nobody repeats a hand-written part, so after a wait the agent gets those that came."""
        item = Received.from_dict(series.header)
        patience = 2 * self.schedule.repeat_seconds
        if item.kind != Kind.NONE or alarm.still_waits(series.at + patience, patience):
            return
        with self.journal.locked():
            if latest := self.journal.load(Parts, series.key):
                item.text = joined_text(latest, item)
                self.inbox.admit(item)
                self.journal.drop(latest)

    # --- Posting ---

    def _try_post(
        self, message: Sent, alarm: Alarm, form: Callable[[Sent], Sent] = lambda whole: whole
    ) -> bool:
        """One attempt, if the platform's limits allow one. Raises what would be refused again.

        `form` gives what is posted in the message's place.
        """
        if alarm.still_waits(self._quiet_until, LONGEST_QUIET):
            self._has_no_room = True
            return False
        poster = formatter_for(self.team)
        slots = len(poster.envelopes(form(message)))
        if not take_slots(self.team, slots):
            self._has_no_room = slots == 1
            alarm.set(self.now() + SECONDS_WITHOUT_ROOM)
            return False
        if message.task and not message.plain and self.now() - message.at > HOUR:
            self.meter.fields_for(message.task)  # or it would tell an earlier day's spending
        message.attempts += 1  # counted first, so that no two attempts have the same text
        message.retry_at = self.now() + SECONDS_AFTER_CRASH
        self.journal.save(message)
        post = form(message)
        try:
            post_message(self.team, post, poster=poster)
        except NotDelivered as error:
            self._quiet_until = self.now() + min(error.retry_after, LONGEST_QUIET)
            self.schedule.note_failure(message, error.retry_after, self.now())
            self.journal.save(message)
            return False
        except FileNotFoundError:
            raise Refused("its file is no longer in the state folder.") from None
        message.failures = 0
        if is_only_for_keepers(self.journal, post) or (post.kind == Kind.NOTICE and not post.plain):
            delete_later(self.team, self.journal, post)
        return True

    def _post_from_outbox(self, message: OutboxPost, alarm: Alarm) -> None:
        self._rewind(message)
        try:
            if alarm.has_come(message.retry_at) and self._try_post(message, alarm):
                self.journal.drop(message)
        except TeamError as error:
            log.error("Teamwire could not post a %s as %s: %s", message.kind, self.team.me, error)
            self.journal.drop(message)

    def _post_in_order(self, messages: Sequence[Sent], faults: Faults, alarm: Alarm) -> None:
        stuck_peers = set()  # nothing may overtake a post that failed
        for message in messages:
            if message.receiver in stuck_peers:
                continue
            with faults.set_apart(message.key):
                if not self._post_sent(message, alarm):
                    stuck_peers.add(message.receiver)

    def _post_sent(self, message: Sent, alarm: Alarm) -> bool:
        """False if it must be tried again."""
        if message.kind != Kind.REQUEST:
            return self._post_other(message, alarm)
        if message.state == State.POSTED:
            self.schedule.allow_for_my_absence(message, self.now())
        if needs_query(message):
            return self._post_query(message, alarm)
        with self.privacy.asking if asks_consent(message) else contextlib.nullcontext():
            return self._post_request(message, alarm)

    def _post_query(self, request: Sent, alarm: Alarm) -> bool:
        # A peer that says it is held may have missed the person's Reply.
        fields = self.meter.fields_for(request.task) if request.receipt == Status.HELD else {}
        request.team = fields.get("team", "")
        with contextlib.suppress(TeamError):  # the repeat that follows deals with a refusal
            if not self._try_post(request, alarm, query_about):
                return False
        request.queried = self.now()
        self.journal.save(request)
        return True

    def _post_request(self, request: Sent, alarm: Alarm) -> bool:
        unanswered = unanswered_posts(request)
        is_first_post = not request.posted
        started = self.now()
        try:
            if not self._try_post(request, alarm):
                return False
        except TeamError as error:
            if not request.receipt:
                self.deadlines.give_up(request, refused_request_result(str(error)))
                return True
            advance(request, Event.POSTED, self.now())  # the peer has it: only a repeat is lost
        if is_first_post:
            request.clock = started
        request.unanswered = unanswered + 1
        request.missing = False
        self.journal.save(request)
        return True

    def _post_other(self, message: Sent, alarm: Alarm) -> bool:
        """A result or a note is closed once it is posted."""
        try:
            if not self._try_post(message, alarm):
                return False
        except TeamError as error:
            self.notices.announce(
                f"I could not post my {message.kind} for {message.receiver}: {error}"
            )
            advance(message, Event.POSTED, self.now())  # so that a repeat will still fetch it
        self.journal.close(message)
        return True


# --- Keeps trying to fetch the files that a message came with, and records how that went ---

LONGEST_INLINE = 100_000  # characters; more would fill a model's context, so it is given as a file
OPENING_OF_LONG_TEXT = 4000
MOST_TRIES = 20  # about a quarter of an hour
MOST_TRIES_FOR_PERSON = 6  # who is waiting, and can send it again


class Fetched(NamedTuple):
    text: str
    remarks: str
    whole_text: str = ""  # its path, if `text` is only the opening


def fetch_if_due(guard: Guard, item: Received, alarm: Alarm) -> bool:
    """One try for a message that waits for its file. True if it waits no longer."""
    longest_wait = guard.team.number("TEAM_REPEAT_SECONDS")
    if alarm.still_waits(item.fetch_at, longest_wait):
        return False
    outcome = _try_fetch(guard.team, item)
    with guard.journal.locked():
        latest = guard.journal.load(type(item), item.key)
        if not latest or latest.text != item.text:  # more of it has come meanwhile
            return False
        if isinstance(outcome, Fetched):
            _note_success(latest, outcome)
        else:
            _note_failure(latest, outcome, longest_wait)
        guard.journal.save(latest)
    return latest.fetched


def take_whole(team: Team, item: Received, whole: Whole) -> None:
    """For a message that came by another way than the chat."""
    _note_success(item, _as_handed_over(whole, folder_of(team, item)))


def _try_fetch(team: Team, item: Received) -> Fetched | str:
    """What was fetched, or else why not."""
    folder = folder_of(team, item)
    try:
        return _as_handed_over(fetch_whole(team, item), folder)
    except TeamError as error:
        return str(error)
    except OSError as error:
        shutil.rmtree(folder, ignore_errors=True)  # the room is needed to record this
        return f"it could not be saved: {error.strerror}"


def _as_handed_over(whole: Whole, folder: Path) -> Fetched:
    remarks = "".join(map(attachment_remark, whole.paths))
    if len(whole.text) <= LONGEST_INLINE:
        return Fetched(whole.text, remarks)
    path = folder / TEXT_FILE
    write_whole(path, whole.text.encode())
    remarks = long_text_remark(len(whole.text), str(path)) + remarks
    return Fetched(whole.text[:OPENING_OF_LONG_TEXT], remarks, str(path))


def _note_success(item: Received, fetched: Fetched) -> None:
    item.fetched = True
    item.text = fetched.text
    item.remarks = fetched.remarks
    if fetched.whole_text:
        item.whole_text = fetched.whole_text


def _note_failure(item: Received, cause: str, longest_wait: float) -> None:
    item.fetches += 1
    if item.fetches < (MOST_TRIES_FOR_PERSON if item.is_from_person else MOST_TRIES):
        item.fetch_at = time.time() + min(2**item.fetches, longest_wait)
        return
    item.fetched = True
    item.fetch_problem = cause
    # The opening of a text must never pass for the whole. The remark is made part of the text,
    # since some hosts hand over nothing else.
    whole_text = "" if item.body in ("text", "zip") else item.text
    item.text = lost_file_remark(cause) + whole_text
    if item.kind == Kind.RESULT and not item.is_from_person:
        item.status = "failed"
