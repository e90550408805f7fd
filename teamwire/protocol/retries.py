"""When a message is posted again, and when its sender stops waiting."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from teamwire.protocol.receipts import STOPPED_STATUSES
from teamwire.protocol.records import Kind, Sent

MOST_REPEATS = 6  # in a row with no receipt
MOST_DOUBLINGS = 6  # of the wait between repeats that do get a receipt


def unanswered_posts(request: Sent) -> int:
    """How often it was posted since the last receipt."""
    if request.unanswered is not None:
        return request.unanswered
    return 1 if request.posted else 0


def is_still_held(request: Sent, resumed_at: float) -> bool:
    """A receipt's word of a hold stops the clock, until a resume or until the peer falls silent."""
    said_to_be_held = request.receipt in STOPPED_STATUSES and request.receipt_at > resumed_at
    return said_to_be_held and unanswered_posts(request) < 3


def restart_clock(request: Sent, stopped: bool, now: float) -> None:
    request.stopped = stopped
    request.clock = now
    request.receipts = min(request.receipts, 1)


class Schedule(NamedTuple):
    repeat_seconds: float
    deadline_seconds: float
    has_toolkit: Callable[[str], bool]  # a peer without it would take a repeat for new work

    @property
    def last_call_seconds(self) -> float:
        """A repeat this long before the deadline fetches a lost result, or news of a hold."""
        return min(self.repeat_seconds, self.deadline_seconds / 4)

    def deadline(self, request: Sent) -> float:
        return (request.clock or request.at) + self.deadline_seconds

    def expects_nothing(self, request: Sent) -> bool:
        """True for a posted request that will get neither a result nor a receipt."""
        posted_without_reply = bool(request.posted and request.reply)
        return posted_without_reply and not self.has_toolkit(request.receiver)

    def has_run_out(self, request: Sent, now: float) -> bool:
        """Past the deadline the peer still gets its last call: I may have been the one asleep."""
        deadline = self.deadline(request)
        if request.stopped or now <= deadline:
            return False
        if request.failures >= MOST_REPEATS:
            return True
        if request.posted and not self.has_toolkit(request.receiver):
            return True
        had_last_call = request.posted >= deadline - self.last_call_seconds
        had_time_to_answer = request.posted <= now - self.last_call_seconds
        return had_last_call and had_time_to_answer

    def due_posts(self, messages: Sequence[Sent], paused: bool, now: float) -> list[Sent]:
        """What to post, in order. A post takes along the unconfirmed requests before it."""
        due = []
        peers_due = set()
        for message in reversed(messages):
            goes_along = message.receiver in peers_due and self._is_in_doubt(message, paused, now)
            if goes_along or self.is_due(message, paused, now):
                due.append(message)
                peers_due.add(message.receiver)
        return due[::-1]

    def is_due(self, message: Sent, paused: bool, now: float) -> bool:
        if not message.posted:
            return now >= message.retry_at
        if not self._may_repeat(message, paused, now):
            return False
        if message.missing:
            return True
        last_call = self.deadline(message) - self.last_call_seconds
        if now >= last_call and not message.stopped:
            return message.posted < last_call
        unanswered = unanswered_posts(message)
        if unanswered:
            return unanswered <= MOST_REPEATS and self._is_idle(message, 2 ** (unanswered - 1), now)
        doublings = min(message.receipts - 1, MOST_DOUBLINGS)
        return self._is_idle(message, 10 * 2**doublings, now)

    def note_failure(self, message: Sent, retry_after: float, now: float) -> None:
        """The platform did not confirm a post, so the next attempt waits longer."""
        message.failures = min(message.failures + 1, 20)
        backoff = min(2**message.failures, self.repeat_seconds)
        message.retry_at = now + max(retry_after, backoff)

    def _may_repeat(self, message: Sent, paused: bool, now: float) -> bool:
        if paused or message.kind != Kind.REQUEST or not message.posted:
            return False
        is_backing_off = message.failures and now < message.retry_at
        return self.has_toolkit(message.receiver) and not is_backing_off

    def _is_in_doubt(self, request: Sent, paused: bool, now: float) -> bool:
        may_repeat = self._may_repeat(request, paused, now)
        return may_repeat and not request.receipt and self._is_idle(request, 0.5, now)

    def _is_idle(self, request: Sent, repeat_times: float, now: float) -> bool:
        return now >= request.posted + repeat_times * self.repeat_seconds
