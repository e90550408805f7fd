"""The text on the wire."""

from __future__ import annotations

import re

from teamwire.core.store import Record

REF_FIELDS = ("task", "parent", "after", "status", "reply", "body", "moved")
TAIL_LETTERS = str.maketrans(" \n\t", "snt")
Upload = tuple[str, bytes]  # a file's name and content
MENTION = r"(?:@\w+|<@!?\d+>)"
ENVELOPE_START = re.compile(rf"\s*(?:{MENTION}\s*)?FROM: *(.*)\nTO: *(.*)\n")
ENVELOPE_REST = re.compile(r"((?:(?!CONTENT:).{0,300}\n){0,8})CONTENT: ?\n?")
OUR_REF = r"^REF: (request|result|note|receipt|notice|control|probe|echo) "
REF = re.compile(OUR_REF + r"(\w{1,32})((?: \w+ \w{1,32})*) *$", re.M)
PART = re.compile(
    r"^[\[(*_ ]{0,4}Part (\d\d?)(?:/| of (?=\d+(?:[\])*:]|$)))(\d\d?)\b[\])*_:.]{0,5} ?\n?",
    re.I | re.M,
)


def tail_of(piece: str) -> str:
    """Platforms trim the end of a message, so its last blanks travel in the header, as letters."""
    return piece[len(piece.rstrip()) :].translate(TAIL_LETTERS)


def envelope(mention: str, message: Record, piece: str, part: str = "") -> str:
    fields = {name: message.get(name) for name in REF_FIELDS}
    fields |= {
        "tail": tail_of(piece),
        "attempt": message["attempts"] if message["attempts"] > 1 else "",
    }
    ref = "".join(f" {name} {value}" for name, value in fields.items() if value)
    lines = [
        mention,
        f"FROM: {message['from']}",
        f"TO: {message['to']}",
        f"REF: {message['kind']} {message['id']}{ref}",
    ]
    return "\n".join(filter(None, [*lines, part, "CONTENT:", piece.rstrip()]))


def parse_envelope(text: str) -> Record:
    """The header's fields and the content, as `text`. Without a REF line there is no `kind`."""
    start = ENVELOPE_START.match(text.replace("\r\n", "\n", 3))
    if not start:
        return {"text": text}
    text = text.replace("\r\n", "\n") if "\r\n" in text[: start.end() + 3] else text
    rest = ENVELOPE_REST.match(text, start.end())
    ref = REF.search(rest[1]) if rest else None
    if len(start[0]) > 300 or not rest or (not ref and re.search(OUR_REF, rest[1], re.M)):
        return {"text": text, "malformed": "\nREF:" in text or "\nCONTENT:" in text}
    header: Record = {
        "from": start[1].strip().lower(),
        "to": start[2].strip().lower(),
        "text": text[rest.end() :],
    }
    if ref:
        fields = dict(re.findall(r" (\w+) (\w+)", ref[3]))
        header["text"] += fields.get("tail", "").translate(str.maketrans("snt", " \n\t"))
        header |= {name: fields.get(name, "") for name in REF_FIELDS}
        header |= {"kind": ref[1], "id": ref[2], "attempt": fields.get("attempt", "1")}
    if part := PART.search(rest[1]):
        header["part"] = [int(part[1]), int(part[2])]
    return header
