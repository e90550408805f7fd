"""Joining a message that comes in several posts."""

from collections.abc import Sequence

from teamwire.protocol.envelope import PART
from teamwire.protocol.records import Kind, Parts, Received
from teamwire.protocol.wording import missing_part_remark

MOST_PARTS = 20
SERIES_SECONDS = 600  # for which hand-written parts may belong together


def has_valid_part(item: Received) -> bool:
    return bool(item.part) and 1 <= item.part[0] <= item.part[1] <= MOST_PARTS


def lift_part_label(item: Received) -> None:
    """A hand-written "Part 2/3" may stand in the content, and not in the header."""
    label = PART.search(item.text[:200])
    if label and not item.part:
        item.part = [int(label[1]), int(label[2])]
        item.text = item.text[: label.start()] + item.text[label.end() :]


def series_key(item: Received, kept: Sequence[Parts], now: float) -> str:
    """A hand-written part has no id. It joins its sender's latest series that lacks its number."""
    number, total = item.part
    prefix = f"parts.{item.sender}.{total}."
    for series in reversed(kept):
        is_recent = series.at > now - SERIES_SECONDS
        if is_recent and series.key.startswith(prefix) and str(number) not in series.pieces:
            return series.key
    return prefix + item.message_id


def is_complete(series: Parts, total: int) -> bool:
    return all(str(number) in series.pieces for number in range(1, total + 1))


def joined_text(series: Parts, item: Received) -> str:
    """Our own parts join exactly, and hand-written ones as lines. A gap is pointed out."""
    total = item.part[1]
    joint = "\n" if item.kind == Kind.NONE else ""
    numbers = range(1, total + 1)
    return joint.join(series.pieces.get(str(n), missing_part_remark(n, total)) for n in numbers)
