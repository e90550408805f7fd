"""How an envelope looks on Telegram. Entities leave its text as it is, for any guard to read."""

import re

from teamwire.core.store import Record
from teamwire.core.text import units
from teamwire.protocol.envelope import header_span
from teamwire.protocol.records import Kind, Sent

LONGEST_UNFOLDED = 300  # characters
MOST_UNFOLDED_LINES = 4
MOST_FALSE_LINKS = 40  # Telegram keeps 100 entities, its own included
# A whole web address is matched first, so that it stays a link.
LINK = re.compile(
    r"(?P<address>\bhttps?://\S+)"
    r"|(?<!\w)[@/]\w+(?:[@./-]\w+)*"  # @property, /new
    r"|(?<![\w-])(?<![\w-][.@/])[\w-]+(?:[.@/][\w-]+)*\.[A-Za-z]\w+",  # setup.py
    re.ASCII,
)


def entities_of(message: Sent, text: str) -> list[Record]:
    """The mention stays outside them all, since guards ignore one in code."""
    header = None if message.plain else header_span(text)
    if not header:
        return []
    entities = [_entity("code", text, *header)]
    body_start = header[1] + 1
    if message.kind == Kind.NOTICE:  # people must see all of it, and tap its commands
        return entities
    if _is_long(text[body_start:]):
        entities.append(_entity("expandable_blockquote", text, body_start, len(text)))
    return entities + [_entity("code", text, *span) for span in _false_links(text, body_start)]


def _is_long(body: str) -> bool:
    return len(body) > LONGEST_UNFOLDED or body.count("\n") >= MOST_UNFOLDED_LINES


def _false_links(text: str, body_start: int) -> list[tuple[int, int]]:
    """What Telegram would take for a mention, a command or a site, unless it is set as code."""
    spans = [found.span() for found in LINK.finditer(text, body_start) if not found["address"]]
    return spans if len(spans) <= MOST_FALSE_LINKS else [(body_start, len(text))]


def _entity(kind: str, text: str, start: int, end: int) -> Record:
    return {"type": kind, "offset": units(text[:start]), "length": units(text[start:end])}
