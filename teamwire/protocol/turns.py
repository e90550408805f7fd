"""Which message gets a turn, whom that turn serves, and what is owed when it ends."""

from collections.abc import Sequence

from teamwire.core.text import digest
from teamwire.protocol.lifecycle import Event
from teamwire.protocol.records import Kind, Received, Sent, State, Turn, key_of

MOST_STARTS = 4  # a message that kills its agent every time must not do so for ever


def served_by(item: Received) -> str:
    """The key of the request that a turn woken by this message serves."""
    if item.kind == Kind.REQUEST:
        return item.key if item.wants_result else ""
    return item.serves


def turn_id_for(item: Received) -> str:
    """The same at every start, so that what the turn sends again keeps its id."""
    return digest(item.key)


def ending_of(item: Received) -> Event:
    """After its turn, a request stays open until it is answered. All else is closed."""
    return Event.LEFT_OPEN if item.wants_result and not item.untracked else Event.FINISHED


def may_start(item: Received, paused: bool) -> bool:
    """A pause stops teammates, and never a person."""
    return item.state == State.QUEUED and (item.kind == Kind.PERSON or not paused)


def is_ready(item: Received, now: float) -> bool:
    return now >= item.not_before and not item.awaits_download


def earlier_key(item: Received) -> str:
    """The key of the request that its sender posted just before."""
    return key_of(Kind.REQUEST, item.sender, item.receiver, item.after)


def waits_for_earlier(
    item: Received, earlier: Received | None, repeat_seconds: float, now: float
) -> bool:
    """A request that has overtaken another lets it go first, for a limited time."""
    if not earlier:
        return now < item.at + repeat_seconds
    return earlier.state == State.QUEUED and now < item.at + 10 * repeat_seconds


def has_more_to_hear(turn: Turn, awaited: Sequence[Sent], inbox: Sequence[Received]) -> bool:
    """Whether a request made for the served one is still out, or its result unread."""
    still_out = any(child.serves == turn.serves and not child.overdue for child in awaited)
    unread = any(item.serves == turn.serves and item.key != turn.item for item in inbox)
    return still_out or unread


def restart_delay(item: Received, interrupted: bool, repeat_seconds: float) -> float:
    """After an interruption, the wait leaves a person time to speak, or to pause the team."""
    repeat_times = 0.5 if interrupted else 2.0 ** (item.starts - 1)
    return repeat_times * repeat_seconds
