"""One letter: its number, its file's name, its front matter and its status. No disk is touched."""

import io
import re
import sys
import time
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from teamwire.core.errors import TeamError
from teamwire.core.text import encoding_of

# --- The `key: value` lines at the top of a letter, read leniently and changed in place ---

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
    return re.split(r"^#(?!\d)|\s#", written)[0].strip()  # but #6 is a letter's number


def front_matter(lines: Sequence[str]) -> tuple[dict[str, Field], int]:
    """Those of FIELDS that it has, and the line at which the body starts."""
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
            return fields, index + 1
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
    fields, _ = front_matter(lines)
    if (old := fields.get(key)) and old.value:
        label, colon, rest = lines[old.line].partition(":")
        lines[old.line] = label + colon + rest.replace(old.value, str(value), 1)
    return "".join(lines).encode(encoding_of(data))


# --- The letter ---

STATUSES = ("pending", "read", "responded")  # a letter only moves forward through these
HIGHEST_SEQ = 10**15 - 1
AGENT = r"\w[\w.-]{0,31}"
NOT_TEXT_TO_YAML = r"\d.*|y|n|yes|no|on|off|true|false|null"


class Letter(NamedTuple):
    seq: int
    sender: str
    to: str
    status: str
    topic: str
    reply_to: int | None
    follows: int | None  # the letter to its writer that led to it, if it answers none
    timestamp: str
    path: str  # inside the mailbox, with /
    body: str
    text: str  # the whole file, with no BOM and with LF line ends

    @property
    def previous(self) -> int | None:
        return self.follows if self.reply_to is None else self.reply_to

    def summary(self) -> dict[str, Any]:
        keys = "to", "status", "seq", "topic", "reply_to", "timestamp", "path"
        return {"from": self.sender} | {key: getattr(self, key) for key in keys}

    def led_to(self, later: "Letter") -> bool:
        """For the letter whose number the later one gives, which two writers may have used."""
        return self.to == later.sender and (later.reply_to is None or self.sender == later.to)

    def goes(self, sender: str, to: str) -> bool:
        return self.sender == sender and self.to == to


def whole_number(written: object) -> int:
    """From 7, "0007" or "#7". Anything else is 0."""
    digits = str(written).strip().lstrip("#")
    return int(digits) if digits.isdecimal() and len(digits) < 16 else 0


def number_in(path: str) -> int:
    """The number that a file's name starts with, or 0."""
    name = path.rpartition("/")[2]
    return whole_number(name.partition("-")[0])


def next_seq(paths: Iterable[str]) -> int:
    """One more than the highest number, passing over those that have no room after them."""
    taken = {0, *map(number_in, paths)}
    return max(seq + 1 for seq in taken if seq < HIGHEST_SEQ and seq + 1 not in taken)


def parse_letter(data: bytes, path: str = "") -> Letter:
    lines = lines_of(data)
    fields, body_line = front_matter(lines)
    values = dict.fromkeys(FIELDS, "") | {key: field.value for key, field in fields.items()}
    if not values["seq"] and number_in(path):
        values["seq"] = str(number_in(path))

    def checked(key: str, pattern: str, meaning: str) -> str:
        value = values[key].lower()
        if not re.fullmatch(pattern, value):
            raise BrokenLetter(f"its `{key}` should be {meaning}")
        return value.lstrip("@#")

    sender = checked("from", f"@?{AGENT}", "one agent's name")
    to = checked("to", f"@?{AGENT}", "one agent's name")
    status = checked("status", "|".join(STATUSES), "pending, read or responded")
    seq = checked("seq", r"#?\d{1,15}", "a whole number")
    reply_to = checked("reply_to", r"#?\d{1,15}|null|none|~|-|", "a whole number")
    return Letter(
        seq=int(seq),
        sender=sender,
        to=to,
        status=status,
        topic=values["topic"],
        reply_to=int(reply_to) if reply_to.isdecimal() else None,
        follows=whole_number(values["follows"]) or None,
        timestamp=values["timestamp"],
        path=path,
        body=_joined_with_lf(lines[body_line:]),
        text=_joined_with_lf(lines).lstrip(BOM),
    )


def _joined_with_lf(lines: Iterable[str]) -> str:
    return re.sub("\r\n?", "\n", "".join(lines))


def advanced(data: bytes, status: str) -> bytes:
    """The file with this status, unless it has a later one."""
    fields, _ = front_matter(lines_of(data))
    earlier_statuses = STATUSES[: STATUSES.index(status)]
    if "status" in fields and fields["status"].value.lower() in earlier_statuses:
        return with_field(data, "status", status)
    return data


def slug_of(topic: str) -> str:
    """Only letters, digits and dashes, so that a topic can be neither a path nor front matter."""
    kept = (char if unicodedata.category(char)[0] in "LMN" else " " for char in topic[:200].lower())
    words = "".join(kept).split()
    return "-".join(words)[:60].strip("-") or "message"


def utc_timestamp() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def new_letter(
    seq: int,
    sender: str,
    to: str,
    topic: str,
    body: str,
    reply_to: int | None,
    follows: int | None = None,
) -> tuple[str, bytes]:
    """A new letter's file name and content."""
    slug = slug_of(topic)
    values = {
        "from": _yaml_text(sender),
        "to": _yaml_text(to),
        "status": "pending",
        "seq": seq,
        "topic": _yaml_text(slug),
        "reply_to": reply_to,
        "follows": follows,
        "timestamp": utc_timestamp(),
    }
    head = "".join(f"{key}: {value}\n" for key, value in values.items() if value is not None)
    if not body.endswith("\n"):
        body += "\n"
    in_ascii = unicodedata.normalize("NFKD", slug).encode("ascii", "ignore").decode()
    name = f"{seq:04}-{sender}-to-{to}-{slug_of(in_ascii)}.md"
    return name, f"---\n{head}---\n{body}".encode()


def _yaml_text(word: str) -> str:
    """Quoted, if YAML would take it for a number, a date or a boolean."""
    return f'"{word}"' if re.fullmatch(NOT_TEXT_TO_YAML, word) else word
