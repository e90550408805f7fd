"""Mentions."""

from __future__ import annotations

import re
from collections.abc import Iterable

from teamwire.core.store import Record

LONGEST_TEXT = 65_536  # twice what any platform delivers
CODE_AND_LINKS = re.compile(
    r"```.*?(?:```|\Z)|`[^`\n]*`|\[[^\[\]\n]{0,200}\]\([^()\s]{1,500}\)|(?:://|www\.|\.[a-z]{2,6}/)\S*",
    re.DOTALL,
)


def blank_out(text: str, entities: Iterable[Record] = ()) -> str:
    """The text at the same length, with code and links blanked. Entities count UTF-16 units."""
    wide = text.encode("utf-16-le", errors="surrogatepass")
    for entity in entities:
        if entity["type"] in ("code", "pre", "url", "text_link", "email"):
            start, end = (
                index_at(wide, entity["offset"] + extra) for extra in (0, entity["length"])
            )
            text = text[:start] + " " * (end - start) + text[end:]
    return CODE_AND_LINKS.sub(lambda found: " " * len(found[0]), text)


def index_at(wide: bytes, offset: int) -> int:
    return len(wide[: max(offset, 0) * 2].decode("utf-16-le", errors="replace"))
