"""What the guard says of a message."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from teamwire.core.store import Record
from teamwire.inbox import Inbox
from teamwire.protocol.records import Received, Stored


class Verdict(NamedTuple):
    action: Literal["wake", "ignore", "hold"]
    reason: str
    text: str = ""  # what the model should see
    about: Record | None = None  # the message as understood: its kind, id, task and so on
    speaker: str = ""  # teammate, person, bot (not ours), stranger or me


def ignored(reason: str, about: Stored | None = None) -> Verdict:
    return Verdict("ignore", reason, about=about.to_dict() if about else None)


def woken(
    reason: str, items: Sequence[Received], about: Stored, inbox: Inbox, queue: bool
) -> Verdict:
    """With `queue`, a keeper starts the turn. Without, this verdict is the turn."""
    as_admitted = about.to_dict()
    return Verdict("wake", reason, "" if queue else inbox.hand_over(items), as_admitted)
