"""Text for people: chat text made safe to show, and counts, times and lists in words."""

import re
import string
from collections.abc import Iterable
from datetime import UTC, datetime

from teamwire.core.secrets import redact

# Terminal escapes, direction overrides, and halves of a character.
UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
TOKEN_CHARACTERS = string.ascii_letters + string.digits + "_-.:%"
TIME_UNITS = (86400, "day", "d"), (3600, "hour", "h"), (60, "minute", "min"), (1, "second", "s")
MOST_NAMED = 5


def harmless(text: str) -> str:
    """One line with no bot token in it, and nothing that a terminal would obey."""
    return redact(UNPRINTABLE.sub("", text)).replace("\n", " ").replace("\t", " ")


def shown(text: str, room: int) -> str:
    """At most `room` characters, with no control characters and no secrets."""
    if len(text) > room:
        text = (
            text[:room][:-1].rstrip(TOKEN_CHARACTERS).rstrip() + "…"
        )  # half a token would not be recognised
    return redact(UNPRINTABLE.sub("", text)).strip()


def one_line(text: str, room: int = 80) -> str:
    return " ".join(shown(text, room).split())


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun if number == 1 else noun + 's'}"


def listed(names: Iterable[str], most: int | None = MOST_NAMED) -> str:
    *first, last = names
    if most and len(first) > most:
        first, last = first[:most], f"{len(first) + 1 - most} more"
    return f"{', '.join(first)} and {last}" if first else last


def duration(seconds: float, short: bool = False) -> str:
    length, unit, symbol = next(
        (row for row in TIME_UNITS if seconds >= 2 * row[0]), TIME_UNITS[-1]
    )
    number = max(round(seconds / length), 1)
    return f"{number} {symbol}" if short else counted(number, unit)


def clock(local: int, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    return datetime.fromtimestamp(local, UTC).strftime(pattern)
