"""When a message is asked about or posted again, and when its sender stops waiting."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

from teamwire.protocol.lifecycle import Event, advance
from teamwire.protocol.records import (
    NEVER,
    Kind,
    OutboxPost,
    Received,
    Sent,
    State,
    Status,
    is_ahead,
    key_of,
)

MOST_REPEATS = 6  # in a row with no receipt
MOST_DOUBLINGS = 6  # of the wait between repeats that do get a receipt
POSTS_TO_SHOW_SILENCE = 3  # fewer may just have been lost
SENDERS_HEAD_START = 120  # seconds before a keeper takes over a post that a sender began
MOST_DEADLINES = 24  # for which a weak sign of life keeps a request going
LONGEST_LATE_WAIT = 6 * 3600  # seconds between queries about a request that was given up


def unanswered_posts(request: Sent) -> int:
    """How often it was posted since the last receipt."""
    if request.unanswered is not None:
        return request.unanswered
    return 1 if request.posted else 0


def needs_query(request: Sent) -> bool:
    """Whether its next post is a query. Once one goes unanswered, only repeats follow.

    What was given up is never repeated, since its asker may have asked another by now.
    """
    is_first_try = request.posted and not (request.queried or request.missing)
    return bool(is_first_try or request.overdue)


def only_waits(request: Sent) -> bool:
    """Its peer has confirmed it, or it is given up. No other message then bears on its posts."""
    return bool(request.overdue or (request.receipt and not unanswered_posts(request)))


def meets_silence(request: Sent) -> bool:
    return unanswered_posts(request) >= POSTS_TO_SHOW_SILENCE


def is_still_held(request: Sent, resumed_at: float) -> bool:
    """A receipt's word of a hold stops the clock, until a resume or until the peer falls silent."""
    said_to_be_held = request.receipt in STOPPED_STATUSES and request.receipt_at > resumed_at
    return said_to_be_held and not meets_silence(request)


def clock_start(request: Sent) -> float:
    """From when its deadline counts. A script's send leaves `clock` unset."""
    return request.clock or request.at


def restart_clock(request: Sent, stopped: bool, now: float) -> None:
    request.stopped = stopped
    request.clock = now
    request.receipts = min(request.receipts, 1)


class Schedule(NamedTuple):
    repeat_seconds: float
    deadline_seconds: float
    has_toolkit: Callable[[str], bool]  # a peer without it would take a repeat for new work

    # --- The deadline ---

    @property
    def last_call_seconds(self) -> float:
        """A repeat this long before the deadline fetches a lost result, or a sign of life."""
        return min(self.repeat_seconds, self.deadline_seconds / 4)

    @property
    def query_seconds(self) -> float:
        """A query goes this long before the repeat that its answer spares."""
        return self.last_call_seconds / 4

    def deadline(self, request: Sent) -> float:
        return clock_start(request) + self.deadline_seconds

    def trusts_weak_sign(self, asked_at: float, now: float) -> bool:
        """A background process may be a server, and the first release says "working" of all."""
        return now < asked_at + MOST_DEADLINES * self.deadline_seconds

    def shows_life(self, request: Sent, alive: str, now: float) -> bool:
        """By a receipt's `alive` field, which the first release does not send."""
        return alive == "yes" if alive else self.trusts_weak_sign(request.at, now)

    def expects_nothing(self, request: Sent) -> bool:
        """True for a posted request that will get neither a result nor a receipt."""
        posted_without_reply = bool(request.posted and request.reply)
        return posted_without_reply and not self.has_toolkit(request.receiver)

    def gives_up_at(self, request: Sent) -> float:
        """Time alone shows nothing, since I may have been the one asleep or cut off."""
        deadline = self.deadline(request)
        if request.stopped:
            return NEVER
        if not request.posted:
            return deadline if request.failures >= MOST_REPEATS else NEVER
        if not self.has_toolkit(request.receiver):
            return deadline
        if self._needs_last_call(request):
            return NEVER
        return max(deadline, request.posted + self.last_call_seconds)

    def allow_for_my_absence(self, request: Sent, now: float) -> None:
        """Before a repeat. If I slept through its time, the peer still gets a fair while."""
        fair_while = self.deadline_seconds / 4
        if not request.missing and now - self._next_repeat_at(request) > fair_while:
            request.clock = max(clock_start(request), now + fair_while - self.deadline_seconds)

    def _needs_last_call(self, request: Sent) -> bool:
        """Until the peer has answered one, or has plainly fallen silent."""
        last_call = self.deadline(request) - self.last_call_seconds
        has_had_one = request.posted >= last_call - self.query_seconds
        may_be_lost = unanswered_posts(request) > 0 and not meets_silence(request)
        return not has_had_one or may_be_lost

    # --- Posts ---

    def due_posts(self, messages: Sequence[Sent], paused: bool, now: float) -> list[Sent]:
        """What to post, in order. A post takes along the unconfirmed requests before it."""
        due = []
        peers_due = set()
        for message in reversed(messages):
            goes_along = message.receiver in peers_due and self._is_in_doubt(message, paused, now)
            if goes_along or now >= self.next_post_at(message, paused):
                due.append(message)
                peers_due.add(message.receiver)
        return due[::-1]

    def next_post_at(self, message: Sent, paused: bool) -> float:
        if not (message.posted or message.overdue):
            return message.retry_at
        if not self._may_repeat(message, paused):
            return NEVER
        after_backoff = message.retry_at if message.failures else 0
        if message.overdue:
            return max(after_backoff, self._late_query_at(message))
        repeat_at = self._next_repeat_at(message)
        if needs_query(message):
            return max(after_backoff, repeat_at - self.query_seconds)
        return max(after_backoff, repeat_at, self._answer_due_at(message))

    def _late_query_at(self, request: Sent) -> float:
        """A late result can be lost too. The wait doubles while the peer shows no life."""
        if request.missing:
            return NEVER
        asked_at = max(request.overdue, request.posted, request.queried)
        silent_for = asked_at - max(request.overdue, request.clock)
        return asked_at + max(10 * self.repeat_seconds, min(silent_for, LONGEST_LATE_WAIT))

    def _answer_due_at(self, request: Sent) -> float:
        """Even a query that was late gets its time."""
        return 0 if request.missing else request.queried + self.query_seconds

    def _next_repeat_at(self, request: Sent) -> float:
        if request.missing:
            return 0
        usual = request.posted + self._seconds_between_repeats(request)
        if request.stopped:
            return usual
        if not self._needs_last_call(request):
            return NEVER
        last_call = self.deadline(request) - self.last_call_seconds
        if request.posted < last_call:
            return min(usual, last_call)
        return request.posted + self.last_call_seconds

    def _seconds_between_repeats(self, request: Sent) -> float:
        unanswered = unanswered_posts(request)
        if unanswered > MOST_REPEATS:
            return NEVER
        if unanswered:
            return 2.0 ** (unanswered - 1) * self.repeat_seconds
        doublings = min(request.receipts - 1, MOST_DOUBLINGS)
        seconds = 10 * 2.0**doublings * self.repeat_seconds
        # Half of the time is left for more tries, should this one or its receipt be lost.
        return seconds if request.stopped else min(seconds, self.deadline_seconds / 2)

    def note_failure(self, message: Sent, retry_after: float, now: float) -> None:
        """The platform did not confirm a post, so the next attempt waits longer."""
        message.failures = min(message.failures + 1, 20)
        backoff = min(2**message.failures, self.repeat_seconds)
        message.retry_at = now + min(max(retry_after, backoff), self._longest_wait)

    def rewind(self, message: Sent, now: float) -> bool:
        """After the clock was set back, its waits count from now. True if it was changed."""
        began = clock_start(message)
        times = (message.posted, message.receipt_at, began, message.retry_at - self._longest_wait)
        if not is_ahead(max(*times, message.queried), now):
            return False
        if message.posted > now:
            advance(message, Event.POSTED, now)
        message.receipt_at = min(message.receipt_at, now)
        message.queried = min(message.queried, now)
        message.clock = min(began, now)
        message.retry_at = min(message.retry_at, now)
        return True

    @property
    def _longest_wait(self) -> float:
        """A longer wait that the platform asks for is not lost: all of a bot's posts keep it."""
        return max(SENDERS_HEAD_START, self.repeat_seconds)

    def _may_repeat(self, message: Sent, paused: bool) -> bool:
        is_posted_request = message.kind == Kind.REQUEST and bool(message.posted)
        reads_repeats = self.has_toolkit(message.receiver) and not message.is_for_person
        return is_posted_request and not paused and reads_repeats

    def _is_in_doubt(self, request: Sent, paused: bool, now: float) -> bool:
        is_backing_off = request.failures and now < request.retry_at
        doubted_from = max(request.posted + self.repeat_seconds / 2, self._answer_due_at(request))
        is_settled = request.receipt or request.overdue
        is_unconfirmed = self._may_repeat(request, paused) and not is_settled
        return is_unconfirmed and now >= doubted_from and not is_backing_off


# --- Receipts: how an asker calls for one, when it is sent, what it says, and what follows ---

STOPPED_STATUSES = (Status.HELD, Status.PAUSED)


def query_about(request: Sent) -> Sent:
    """It asks what a repeat would, without the text.

    To a released keeper it is the receipt of a request that it never sent, which it ignores.
    """
    return Sent(
        key=key_of(Kind.RECEIPT, request.sender, request.receiver, request.id),
        kind=Kind.RECEIPT,
        id=request.id,
        sender=request.sender,
        receiver=request.receiver,
        status=Status.QUERY,
        text="Any news?",
        team=request.team,
        channel=request.channel,
        topic=request.topic,
        attempts=request.attempts,
        posted=request.posted,  # so that Discord does not take it for the previous query
    )


def as_repeat(request: Received, query: Received) -> Received:
    """The repeat that a query stands for."""
    repeat = Received.copy_of(request)
    repeat.repeat = True
    repeat.attempt = query.attempt
    repeat.channel = query.channel
    repeat.part = ()
    return repeat


def is_mere_duplicate(request: Received) -> bool:
    """The platform delivered it twice, or it is a later part of a repeat: neither is answered."""
    is_later_part = bool(request.part) and request.part[0] != 1
    return request.repeat and (request.attempt == "1" or is_later_part)


def status_of(key: str, inbox: Sequence[Received], awaited: Sequence[Sent], paused: bool) -> Status:
    """Of a request that I owe. It counts as held while anything that it waits for is held."""
    if paused:
        return Status.PAUSED
    related = [item for item in inbox if key in (item.key, item.serves)]
    held_here = any(item.state == State.HELD for item in related)
    held_elsewhere = any(child.serves == key and child.stopped for child in awaited)
    if held_here or held_elsewhere:
        return Status.HELD
    if any(item.key == key and item.state == State.QUEUED for item in related):
        return Status.QUEUED
    return Status.WORKING


def needs_receipt(request: Received, paused: bool) -> bool:
    """A first attempt gets one only where its sender would otherwise wait in vain."""
    is_first_attempt = not request.repeat and request.attempt == "1"
    is_stopped = paused or request.state == State.HELD
    return not is_first_attempt or not request.wants_result or is_stopped


def result_again(result: Sent, repeat: Received, now: float) -> OutboxPost:
    """A stored result, to answer a repeat. Its attempt is one that no earlier post has had."""
    post = OutboxPost.copy_of(result)
    post.attempts += int(repeat.attempt) if repeat.attempt.isdecimal() else 1
    post.retry_at = 0
    advance(post, Event.POSTED, now)
    return post


def apply_receipt(request: Sent, status: str, now: float) -> None:
    if status == Status.MISSING:
        request.missing = True
    elif not request.wants_result:
        advance(request, Event.FINISHED, now)
    else:
        request.receipt = cast(Status, status)  # a later version's word is kept as it is
        request.receipt_at = now
        request.receipts += 1
        request.unanswered = 0
        request.waiting = False
        # A query that is answered has done the work of a repeat, and the next counts from it.
        advance(request, Event.POSTED, max(request.posted, request.queried) or now)
        request.queried = 0
