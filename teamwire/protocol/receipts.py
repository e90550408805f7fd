"""Receipts: how an asker calls for one, when it is sent, what it says, and what follows."""

from collections.abc import Sequence
from typing import cast

from teamwire.protocol.lifecycle import Event, advance
from teamwire.protocol.records import Kind, OutboxPost, Received, Sent, State, Status, key_of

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
