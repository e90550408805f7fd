"""Watches my open requests: closes the finished, tells of a silent peer, and gives up."""

import time
from collections.abc import Callable

from teamwire.agent.notices import Notices
from teamwire.agent.rest import Alarm
from teamwire.guard import Guard
from teamwire.protocol.clock import SLACK
from teamwire.protocol.lifecycle import Event
from teamwire.protocol.receipts import STOPPED_STATUSES
from teamwire.protocol.records import Kind, Received, Sent, State, Status, key_of
from teamwire.protocol.retries import (
    Schedule,
    is_still_held,
    meets_silence,
    restart_clock,
    unanswered_posts,
)
from teamwire.protocol.wording import overdue_result


class Deadlines:
    def __init__(
        self, guard: Guard, notices: Notices, schedule: Schedule, heard_until: Callable[[], float]
    ) -> None:
        self.journal = guard.journal
        self.inbox = guard.inbox
        self.notices = notices
        self.schedule = schedule
        self._heard_at: dict[str, float] = {}  # by peer
        self._answered_at: dict[str, float] = {}  # the same
        self._heard_until = heard_until

    def note_word_from(self, teammate: str) -> None:
        """To whomever it was said, it shows that this teammate is up."""
        self._heard_at[teammate] = time.time()
        self.notices.note_back(teammate)

    def note_reply_from(self, teammate: str) -> None:
        """A receipt or a result for any request shows that this teammate is reading mine."""
        self._answered_at[teammate] = time.time()

    def note_answer(self, task: str) -> None:
        """A person has answered, so deadlines run again unless a new receipt tells of a hold."""
        for request in self.journal.awaited():
            if request.task == task and request.receipt == Status.HELD:
                request.receipt = Status.WORKING
                self.journal.save(request)

    def review(self, request: Sent, paused: bool, alarm: Alarm) -> None:
        if self.schedule.expects_nothing(request) or self.journal.is_answered(request):
            self.journal.apply(request, Event.FINISHED)
        elif request.state != State.OVERDUE:
            self._follow_holds(request, paused)
            self._allow_for_backlog(request)
            if self._has_passed(self.schedule.gives_up_at(request), alarm):
                self.give_up(request, overdue_result(request, self.schedule.deadline_seconds))
            elif not paused:
                self._tell_of_silence(request, alarm)

    def give_up(self, request: Sent, text: str) -> None:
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

    def _has_passed(self, moment: float, alarm: Alarm) -> bool:
        """Silence counts only once I have read all that was said until that moment."""
        if not alarm.has_come(moment):
            return False
        if self._heard_until() >= moment:
            return True
        alarm.set(0)  # no file tells when that changes
        return False

    def _allow_for_backlog(self, request: Sent) -> None:
        """A peer that answers my other requests, and not yet this one, is only behind."""
        answered_at = self._answered_at.get(request.receiver, 0)
        is_at_deadline = time.time() >= self.schedule.deadline(request)
        is_unread = unanswered_posts(request) and self.schedule.has_toolkit(request.receiver)
        is_news = answered_at > request.clock and request.receipt_at < answered_at - SLACK
        is_trusted = self.schedule.trusts_weak_sign(request.at, answered_at)
        if is_at_deadline and is_unread and is_news and is_trusted:
            request.clock = answered_at
            self.journal.save(request)

    def _follow_holds(self, request: Sent, paused: bool) -> None:
        """A wait for a person counts as a hold, so it stops every deadline above it too."""
        stopped = paused or (request.is_for_person and bool(request.posted))
        if not stopped and request.receipt in STOPPED_STATUSES:
            stopped = is_still_held(request, self.journal.counters().resumed)
        if stopped != request.stopped:
            restart_clock(request, stopped, time.time())
            self.journal.save(request)

    def _tell_of_silence(self, request: Sent, alarm: Alarm) -> None:
        """Any word from the peer since the last two posts shows that it is merely behind."""
        repeat_seconds = self.schedule.repeat_seconds
        was_heard = self._heard_at.get(request.receiver, 0) > request.posted - 2 * repeat_seconds
        is_news = not (was_heard or self.notices.is_known_down(request.receiver))
        is_silent = meets_silence(request) and is_news
        if is_silent and self._has_passed(request.posted + repeat_seconds, alarm):
            self.notices.announce_down(request)
