"""The guard: one verdict on one chat message, with no network."""

import contextlib
import copy
from collections.abc import Callable

from teamwire.core.errors import ConfigError
from teamwire.core.store import UnwrittenStore
from teamwire.core.team import Team, local_team
from teamwire.core.text import digest
from teamwire.handoffs.inbox import Inbox, Verdict, ignored, woken
from teamwire.handoffs.journal import Journal
from teamwire.handoffs.people import People
from teamwire.platforms.registry import reader_for
from teamwire.protocol.addressing import Incoming
from teamwire.protocol.budgets import Budget
from teamwire.protocol.commands import is_signed
from teamwire.protocol.envelope import (
    WAKING_KINDS,
    has_valid_part,
    is_complete,
    joined_text,
    lift_part_label,
    read_envelope,
    series_key,
    with_present_names,
)
from teamwire.protocol.lifecycle import Event
from teamwire.protocol.people import notice_in
from teamwire.protocol.phrases import is_silence
from teamwire.protocol.records import (
    Cancel,
    Envelope,
    Hold,
    Kind,
    Note,
    Parts,
    Received,
    Status,
    TeamCommand,
    key_of,
)
from teamwire.protocol.waking import (
    Roster,
    is_double_post,
    is_only_courtesy,
    reason_not_to_wake,
    reason_to_distrust,
    reason_to_skip,
    speaker_of,
    untracked_id,
    without_opening_mention,
)

HOLD_REASONS = {
    Hold.PAUSE: "the team is paused",
    Hold.BUDGET: "its task's budget is spent",
    Hold.HOURLY: "hourly cap reached",
    Hold.DAILY: "daily cap reached",
}


class Guard:
    """Judges messages for one agent.

    With `queue`, what it admits waits for a keeper to start the turn. Given a `journal` with a
    clock and a store of its own, it can judge a chat of the past.
    """

    def __init__(
        self,
        team: Team,
        *,
        dry_run: bool = False,
        queue: bool = False,
        journal: Journal | None = None,
    ) -> None:
        team = copy.copy(local_team(team))
        self.journal = journal or Journal(
            UnwrittenStore(team.store.root) if dry_run else team.store
        )
        team.store = self.journal.store
        self.team = team
        self.me = team.me
        self.queue = queue
        self.keeps_updates = False  # of people, for a host that reads them itself
        self.reader = reader_for(team)
        self.roster = Roster(
            me=team.me,
            names=team.names,
            by_id=self.reader.by_id,
            people=team.people(),
            hub=team.hub,
            peers=set(filter(team.may_talk_to, team.names)),
            topic=team.topic(team.me),
            others_topics={team.topic(name) for name in team.names if name != team.me},
            general_topic=self.reader.general_topic,
            people_topic=team.people_topic,
            former_names=team.former_names,
        )
        budget = Budget(team.task_budget, team.hourly_cap, team.daily_cap)
        self.inbox = Inbox(self.journal, team.me, team.names, budget)
        self.people = People(self.roster, self.inbox, queue)
        self._handlers: dict[Kind, Callable[[Received], Verdict]] = {
            Kind.REQUEST: self._check_tracked,
            Kind.RESULT: self._check_tracked,
            Kind.NONE: self._check_untracked,
            Kind.NOTE: self._keep_note,
            Kind.CONTROL: self._check_control,
            Kind.NOTICE: self._hear_notice,
            Kind.RECEIPT: self._leave_to_keeper,
            Kind.PROBE: self._leave_to_keeper,
            Kind.ECHO: self._leave_to_keeper,
        }

    def check(self, raw: object, *, followed_by: object = None) -> Verdict:
        """The verdict on one raw update or message. Raises ConfigError for what is neither.

        Given the update that will be checked next, a piece of a message is held if that update
        goes on from it.
        """
        following = None
        with contextlib.suppress(ConfigError):  # which its own check will raise
            following = self.read(followed_by) if followed_by else None
        return self.judge(self.read(raw), following=following)

    def read(self, raw: object) -> Incoming | None:
        """None for an update that holds no message."""
        message = self.reader.read(raw)
        message = message and self.people.with_question(message)
        if message and self.keeps_updates and isinstance(raw, dict):
            return message._replace(updates=[raw])
        return message

    def judge(
        self,
        message: Incoming | None,
        queue_people: bool = False,
        following: Incoming | None = None,
    ) -> Verdict:
        """A person's message is left to the caller to deliver, unless `queue_people`."""
        if message is None:
            return ignored("not a message")
        if message.new_group_id:
            self.team.follow_group(message.new_group_id)
        speaker = speaker_of(message, self.roster)
        if reason := reason_to_skip(message, speaker, self.reader.blank_reason):
            verdict = self.people.check_skipped(message, speaker) or ignored(reason)
        elif speaker == "person":
            verdict = self.people.check(message, queue_people, following)
        else:
            verdict = self._check_teammate(message)
        return verdict._replace(speaker=speaker)

    # --- Teammates ---

    def _check_teammate(self, message: Incoming) -> Verdict:
        peer = self.roster.by_id[message.sender]
        notice = None if message.mentions else notice_in(message.text, peer)
        envelope = read_envelope(message.text) or notice
        envelope = envelope or Envelope(
            sender=peer, receiver=self.me, text=without_opening_mention(message, self.me)
        )
        envelope = with_present_names(envelope, self.roster.former_names)
        if reason := reason_to_distrust(envelope, peer, self.roster):
            return ignored(reason)
        item = Received.copy_of(envelope)
        item.sender = peer
        item.chat = message.chat
        item.channel = message.topic
        item.message_id = message.id
        item.files = message.files
        if item.kind in (*WAKING_KINDS, Kind.NONE):
            was_asked_here = item.kind == Kind.NONE and self._was_asked_in(message.topic, peer)
            if reason := reason_not_to_wake(message, item, self.roster, was_asked_here):
                return ignored(reason)
            if is_only_courtesy(message, item, self.roster):
                return self._keep_courtesy(item)
        return self._handlers[item.kind](item)

    def _was_asked_in(self, topic: str, peer: str) -> bool:
        """A teammate without Teamwire answers where my request stands, outside my topic."""
        awaited = [] if self.roster.topic in ("", topic) else self.journal.awaited(receiver=peer)
        return any(topic == (self.team.topic(peer) or request.channel) for request in awaited)

    def _check_tracked(self, item: Received) -> Verdict:
        item.key = key_of(item.kind, item.sender, self.me, item.id)
        with self.journal.locked():
            known = self.journal.find(Received, item.key)
            if known and known.untracked:  # an aside was taken for the result, and this is it
                item.key += "_tracked"
                known = self.journal.find(Received, item.key)
            if known:
                item.repeat = True
                return ignored("a repeat", item)
            return self._add_part(item, item.key) if item.part else self._admit(item)

    def _check_untracked(self, item: Received) -> Verdict:
        """A hand-made message is known by its id in the chat, and briefly by its text."""
        by_id = digest(item.chat, item.channel, item.message_id)
        by_id_in_0_1 = digest(item.channel, item.message_id)  # as release 0.1 stored it
        by_text = digest(item.sender, item.text, item.files)
        with self.journal.locked():
            now = self.journal.clock()
            seen = self.journal.seen()
            awaited = self.journal.awaited(receiver=item.sender) if by_text in seen else []
            known = self._as_request(item)
            if known and known.chat not in ("", item.chat):  # a new group counts from the start
                item.message_id += item.chat.lstrip("-")
                known = self._as_request(item)
            is_known = known or by_id in seen or by_id_in_0_1 in seen
            if is_known or is_double_post(seen.get(by_text, 0), awaited, now):
                return ignored("a repeat")
            lift_part_label(item)
            if has_valid_part(item):
                verdict = self._add_part(item, series_key(item, self.journal.all(Parts), now))
            else:
                verdict = self._admit(item)
            self.journal.remember(by_id, by_text)
            return verdict

    def _as_request(self, item: Received) -> Received | None:
        key = key_of(Kind.REQUEST, item.sender, self.me, untracked_id(item))
        return self.journal.find(Received, key)

    def _add_part(self, item: Received, key: str) -> Verdict:
        if not has_valid_part(item):
            return ignored("a malformed part number")
        number, total = item.part
        series = self.journal.load(Parts, key)
        if not series:
            series = Parts(key=key, header=item.to_dict(), pieces={}, at=self.journal.clock())
        series.pieces[str(number)] = item.text
        if not is_complete(series, total):
            self.journal.save(series)
            return Verdict("hold", f"part {number} of {total}; waiting for the rest")
        item.text = joined_text(series, item)
        verdict = self._admit(item)
        self.journal.drop(series)
        return verdict

    def _admit(self, item: Received) -> Verdict:
        self.inbox.admit(item)
        if self.journal.cancel_of(item):
            if not self.queue:  # a keeper also tells the asker
                self.journal.apply(item, Event.CANCELLED)
            return ignored("it was cancelled", item)
        if item.held:
            reason = f"{HOLD_REASONS[item.held]}; /team resume releases it"
            return Verdict("hold", reason, item=item)
        return woken(f"a {item.kind} from {item.sender}", item, self.inbox, self.queue)

    def _keep_note(self, item: Received) -> Verdict:
        if item.cancels:
            self.inbox.note_withdrawal(item)
            if self.queue:  # without a keeper, only the agent can stop its work
                return ignored("a cancel", item)
        if item.body in ("text", "zip") and not self.queue:  # so the caller must fetch it
            item.remarks = "[This is its start. The whole of it is in the note's file.]\n"
        with self.journal.locked():
            self.inbox.keep_note(Note.copy_of(item))
        return ignored("a note, kept for my next turn", None if self.queue else item)

    def _keep_courtesy(self, item: Received) -> Verdict:
        """That it says nothing is a guess, so it only waits for my next turn."""
        if not is_silence(item.text):
            item.kind = Kind.NOTE
            item.id = untracked_id(item)
            self._keep_note(item)
        return ignored("only courtesy or silence")

    def _check_control(self, item: Received) -> Verdict:
        if not is_signed(item, self.team.get(f"{self.me}_BOT_TOKEN")):
            return ignored("a forged control message")
        fingerprint = digest(item.status, item.id)
        command = TeamCommand(id=item.id, verb=item.status, subject=item.task, quiet=True)
        with self.journal.locked():
            if fingerprint in self.journal.seen():
                return ignored("a repeat")
            verdict = self.people.obey(command)
            self.journal.remember(fingerprint)
            return verdict

    def _hear_notice(self, item: Received) -> Verdict:
        if item.status in (Status.HELD, Status.DOWN):
            self.inbox.record_told(item.task)
        elif item.status == Status.CANCELLED:
            self.journal.cancel(Cancel(key=item.task, by="person", said_to_all=True))
        return ignored("a notice for people", item)

    def _leave_to_keeper(self, item: Received) -> Verdict:
        return ignored(f"a {item.kind}", item)
