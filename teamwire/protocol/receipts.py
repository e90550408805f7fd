"""Receipts: when a receiver sends one, what it says, and what its asker makes of it."""

from collections.abc import Sequence
from typing import cast

from teamwire.protocol.lifecycle import Event, advance
from teamwire.protocol.records import OutboxPost, Received, Sent, State, Status

STOPPED_STATUSES = (Status.HELD, Status.PAUSED)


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
        if not request.posted:
            advance(request, Event.POSTED, now)
