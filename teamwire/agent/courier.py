"""The keeper's network half: posts what waits, repeats what is unanswered, and keeps deadlines."""

import logging
import time
from collections import deque
from collections.abc import Sequence

from teamwire.agent.downloads import fetch_waiting
from teamwire.agent.housekeeping import sweep
from teamwire.agent.notices import Notices
from teamwire.agent.replies import Replies
from teamwire.core.errors import NotDelivered, Refused, TeamError
from teamwire.core.secrets import redact
from teamwire.core.store import Record
from teamwire.core.team import Team, without_tokens
from teamwire.guard import Guard
from teamwire.platforms.registry import poster_for
from teamwire.posting import post_message, take_slots
from teamwire.protocol.composing import as_result
from teamwire.protocol.lifecycle import Event, advance
from teamwire.protocol.parts import joined_text
from teamwire.protocol.receipts import STOPPED_STATUSES
from teamwire.protocol.records import (
    Kind,
    OutboxPost,
    Parts,
    Received,
    Sent,
    State,
    TeamCommand,
    Turn,
    key_of,
)
from teamwire.protocol.retries import Schedule, is_still_held, restart_clock, unanswered_posts
from teamwire.protocol.wording import overdue_result, refused_request_result, unsendable_result
from teamwire.sender import make_draft, save_upload

log = logging.getLogger("teamwire")

SWEEP_SECONDS = 3600
SECONDS_AFTER_CRASH = 5  # before a post is tried again whose attempt recorded no outcome


class Courier:
    def __init__(self, team: Team, guard: Guard, follows_up: bool = True) -> None:
        self.team = team
        self.guard = guard
        self.journal = guard.journal
        self.inbox = guard.inbox
        self.follows_up = follows_up
        self.schedule = Schedule(
            repeat_seconds=team.number("TEAM_REPEAT_SECONDS"),
            deadline_seconds=team.number("TEAM_DEADLINE_SECONDS"),
            has_toolkit=team.has_toolkit,
        )
        self.notices = Notices(guard)
        self.replies = Replies(guard, self.notices, self.schedule)
        # Only in memory: whatever a crash loses here, the sender's next repeat brings again.
        self.heard: deque[Record] = deque()
        self._quiet_until = 0.0
        self._swept_at = 0.0

    def run_round(self) -> bool:
        """Do all that is due. True if a message became ready for its turn."""
        while self.heard:
            self._react(self.heard.popleft())
        self.notices.announce_holds()
        self._post_outbox()
        if not self.follows_up:
            return False
        self._post_due(self._review_sent())
        self._admit_incomplete()
        if abs(time.time() - self._swept_at) > SWEEP_SECONDS:
            self._swept_at = time.time()
            sweep(self.guard)
        return fetch_waiting(self.team, self.guard)

    def answer(self, request: Received, text: str, failed: bool = False) -> None:
        """Record a result on the agent's behalf. It is posted in the next round."""
        masked = redact(text) if failed else without_tokens(self.team, text)
        encodable = masked.encode(errors="replace").decode()
        try:
            draft, upload = make_draft(self.team, request.sender, encodable, failed=failed)
        except TeamError as error:
            if failed:  # the asker has left the team, or may not be spoken to
                self.journal.apply(request, Event.FINISHED)
                self.notices.announce(
                    f"I could not answer request {request.id} from {request.sender}: {error}"
                )
            else:
                self.answer(request, unsendable_result(str(error)), failed=True)
            return
        result = as_result(draft, request, Turn())
        result.retry_at = 0
        save_upload(self.team.store, result, upload)
        self.journal.save(result)

    def _react(self, about: Record) -> None:
        """Follow up what the guard has heard."""
        item = Received.from_dict(about)
        match item.kind:
            case Kind.COMMAND:
                self.notices.answer_command(TeamCommand.from_dict(about))
            case Kind.NOTICE:
                self.notices.withdraw(item.id)
            case Kind.PROBE | Kind.ECHO:
                self.replies.on_probe(item)
            case Kind.RECEIPT:
                self.replies.on_receipt(item)
            case Kind.REQUEST if self.follows_up and not item.untracked:
                self.replies.on_request(item)

    # --- Posting ---

    def _try_post(self, message: Sent) -> bool:
        """One attempt, if the platform's limits allow one. Raises what would be refused again."""
        posts = len(poster_for(self.team).envelopes(message))
        if time.time() < self._quiet_until or not take_slots(self.team, posts):
            return False
        message.attempts += 1  # counted first, so that no two attempts have the same text
        message.retry_at = time.time() + SECONDS_AFTER_CRASH
        self.journal.save(message)
        try:
            post_message(self.team, message)
        except NotDelivered as error:
            self._quiet_until = time.time() + error.retry_after
            self.schedule.note_failure(message, error.retry_after, time.time())
            self.journal.save(message)
            return False
        except FileNotFoundError:
            raise Refused("its file is no longer in the state folder.") from None
        message.failures = 0
        return True

    def _post_outbox(self) -> None:
        for message in self.journal.all(OutboxPost):
            try:
                if time.time() >= message.retry_at and self._try_post(message):
                    self.journal.drop(message)
            except TeamError as error:
                me = self.team.me
                log.error("Teamwire could not post a %s as %s: %s", message.kind, me, error)
                self.journal.drop(message)

    def _post_due(self, messages: Sequence[Sent]) -> None:
        stuck_peers = set()  # nothing may overtake a post that failed
        for message in self.schedule.due_posts(messages, self.journal.paused(), time.time()):
            if message.receiver in stuck_peers:
                continue
            is_request = message.kind == Kind.REQUEST
            is_over = self._post_request(message) if is_request else self._post_other(message)
            if not is_over:
                stuck_peers.add(message.receiver)

    def _post_request(self, request: Sent) -> bool:
        """False if it must be tried again."""
        unanswered = unanswered_posts(request)
        is_first_post = not request.posted
        started = time.time()
        try:
            if not self._try_post(request):
                return False
        except TeamError as error:
            if not request.receipt:
                self._give_up(request, refused_request_result(str(error)))
                return True
            advance(request, Event.POSTED, time.time())  # the peer has it: only a repeat is lost
        if is_first_post:
            request.clock = started
        request.unanswered = unanswered + 1
        request.missing = False
        self.journal.save(request)
        return True

    def _post_other(self, message: Sent) -> bool:
        """The same for a result or a note, which is closed once it is posted."""
        try:
            if not self._try_post(message):
                return False
        except TeamError as error:
            self.notices.announce(
                f"I could not post my {message.kind} for {message.receiver}: {error}"
            )
            advance(message, Event.POSTED, time.time())  # so that a repeat will still fetch it
        self.journal.close(message)
        return True

    # --- Deadlines ---

    def _review_sent(self) -> list[Sent]:
        """Close what is finished, and give up on what is late. Returns what may need a post."""
        pending = []
        for message in self.journal.all(Sent):
            if self.journal.store.load("closed", message.key):  # a sender lost a race, and wrote it
                self.journal.drop(message)
                continue
            if message.kind == Kind.REQUEST:
                self._review_request(message)
            if message.state in (State.UNPOSTED, State.POSTED):
                pending.append(message)
        return pending

    def _review_request(self, request: Sent) -> None:
        if self.schedule.expects_nothing(request) or self.journal.is_answered(request):
            self.journal.apply(request, Event.FINISHED)
        elif request.state != State.OVERDUE:
            self._keep_deadline(request)

    def _keep_deadline(self, request: Sent) -> None:
        stopped = self.journal.paused()
        if not stopped and request.receipt in STOPPED_STATUSES:
            stopped = is_still_held(request, self.journal.counters().resumed)
        if stopped != request.stopped:
            restart_clock(request, stopped, time.time())
            self.journal.save(request)
        if self.schedule.has_run_out(request, time.time()):
            self._give_up(request, overdue_result(request, self.schedule.deadline_seconds))

    def _give_up(self, request: Sent, text: str) -> None:
        """Wake the asker with a failure. The request stays open, so a late result still counts."""
        failure = Received(
            key=key_of(Kind.OVERDUE, request.receiver, request.sender, request.id),
            kind=Kind.OVERDUE,
            id=request.id,
            sender=request.receiver,
            status="failed",
            channel="",
            text=text,
        )
        with self.inbox.locked():
            if not (self.journal.find(Received, failure.key) or self.journal.is_answered(request)):
                self.inbox.admit(failure)
            request.waiting = False
            self.journal.apply(request, Event.GIVEN_UP)

    def _admit_incomplete(self) -> None:
        """Nobody repeats a hand-written part, so after a wait the agent gets those that came."""
        for series in self.journal.all(Parts):
            item = Received.from_dict(series.header)
            has_waited = time.time() > series.at + 2 * self.schedule.repeat_seconds
            if item.kind != Kind.NONE or not has_waited:
                continue
            with self.inbox.locked():
                if latest := self.journal.load(Parts, series.key):
                    item.text = joined_text(latest, item)
                    self.inbox.admit(item)
                    self.journal.drop(latest)
