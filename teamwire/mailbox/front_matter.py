"""The `key: value` lines at the top of a letter, read leniently and changed in place."""

import io
import re
import sys
from collections.abc import Sequence
from typing import NamedTuple

from teamwire.core.errors import TeamError
from teamwire.core.text import encoding_of

LARGEST_BODY = 1_000_000  # bytes
LARGEST_FILE = LARGEST_BODY + 10_000
FIELDS = ("from", "to", "status", "seq", "topic", "reply_to", "follows", "timestamp")
BOM = "\ufeff"
QUOTED_VALUE = r"""(?:"((?:[^"\\]|\\.)*)"|'((?:[^']|'')*)'|[“‘](.*)[”’])\s*(?:#|$)"""


class BrokenLetter(TeamError):
    """Says what is wrong with a file."""


class Field(NamedTuple):
    line: int
    value: str


class FrontMatter(NamedTuple):
    fields: dict[str, Field]  # only those of FIELDS
    body_line: int


def lines_of(data: bytes) -> list[str]:
    if len(data) > LARGEST_FILE:
        raise BrokenLetter("it is over the limit of 1 MB. Shorten it")
    try:
        text = data.decode(encoding_of(data))
    except UnicodeError:
        raise BrokenLetter("it is not UTF-8 text. Save it again with the UTF-8 encoding") from None
    return io.StringIO(text, newline="").readlines()


def plain_value(written: str) -> str:
    """A value without its quotes or comment."""
    quoted = re.match(QUOTED_VALUE, written)
    if quoted:
        return quoted[quoted.lastindex or 0].strip()
    return re.split(r"(?:^|\s)#", written)[0].strip()


def front_matter(lines: Sequence[str]) -> FrontMatter:
    filled = ((index, line) for index, line in enumerate(lines) if line.lstrip(BOM).strip())
    _, opening = next(filled, (0, ""))
    if opening.lstrip(BOM).strip() != "---":
        raise BrokenLetter("it does not start with a line of ---")
    fields: dict[str, Field] = {}
    margin = sys.maxsize  # the least indent of any key so far
    after_unknown_key = False
    for index, line in filled:
        content = line.strip()
        indent = len(line) - len(line.lstrip())
        is_unknown_value = after_unknown_key and indent > margin
        if is_unknown_value or content.startswith(("#", "- ")):
            continue
        if content in ("---", "..."):
            return FrontMatter(fields, index + 1)
        key, colon, value = content.partition(":")
        if not colon and indent <= margin:
            raise BrokenLetter(f"line {index + 1} is neither `key: value` nor the closing ---")
        key = re.sub("[ -]", "_", key.strip().strip("\"'").lower())
        if key in fields:
            raise BrokenLetter(f"it has `{key}` twice")
        if key in FIELDS:
            fields[key] = Field(index, plain_value(value.strip()))
        margin = min(margin, indent)
        after_unknown_key = key not in FIELDS
    raise BrokenLetter("its front matter has no closing ---")


def with_field(data: bytes, key: str, value: object) -> bytes:
    """The file with one field's value replaced, and every other byte as it was."""
    lines = lines_of(data)
    old = front_matter(lines).fields.get(key)
    if old and old.value:
        label, colon, rest = lines[old.line].partition(":")
        lines[old.line] = label + colon + rest.replace(old.value, str(value), 1)
    return "".join(lines).encode(encoding_of(data))
