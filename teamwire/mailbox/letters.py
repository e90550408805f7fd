"""One letter: its number, its file's name and content, and its status. No disk is touched."""

import re
import time
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

from teamwire.mailbox.front_matter import (
    BOM,
    FIELDS,
    BrokenLetter,
    front_matter,
    lines_of,
    with_field,
)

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
        return {
            "from": self.sender,
            "to": self.to,
            "status": self.status,
            "seq": self.seq,
            "topic": self.topic,
            "reply_to": self.reply_to,
            "timestamp": self.timestamp,
            "path": self.path,
        }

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
    present = front_matter(lines_of(data)).fields.get("status")
    earlier_statuses = STATUSES[: STATUSES.index(status)]
    if present and present.value.lower() in earlier_statuses:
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
