"""The text on the wire: writing a message's header, and reading one."""

import re
from collections.abc import Mapping

from teamwire.core.text import split
from teamwire.protocol.records import Envelope, Kind, Sent

REF_FIELDS: tuple[str, ...] = (
    "task",
    "parent",
    "after",
    "status",
    "reply",
    "body",
    "moved",
    "alive",
    "calls",
    "tokens",
)
REF_FIELDS += ("home", "person", "cancels", "scope", "cancelled")
WAKING_KINDS = (Kind.REQUEST, Kind.RESULT)  # only these carry a mention
BLANKS = " \n\t"
BLANK_LETTERS = "snt"

MENTION = r"(?:@\w+|<@!?\d+>)"
ENVELOPE_START = re.compile(rf"\s*+(?:{MENTION}\s*+)?FROM: *+(.*+)\nTO: *+(.*+)\n")
ENVELOPE_REST = re.compile(r"((?:(?!CONTENT:).{0,300}\n){0,8})CONTENT: ?\n?")
OUR_REF = r"^REF: (request|result|note|receipt|notice|control|probe|echo) "
REF = re.compile(OUR_REF + r"(\w{1,32})((?: \w+ \w{1,32})*) *$", re.M)
PART = re.compile(
    r"^[\[(*_ ]{0,4}Part (\d\d?)(?:/| of (?=\d+(?:[\])*:]|$)))(\d\d?)\b[\])*_:.]{0,5} ?\n?",
    re.I | re.M,
)


def tail_of(piece: str) -> str:
    """Platforms trim the end of a message, so its last blanks travel in the header, as letters."""
    blanks = piece.removeprefix(piece.rstrip())
    return blanks.translate(str.maketrans(BLANKS, BLANK_LETTERS))


def write_envelope(message: Sent, mention: str, piece: str, label: str = "") -> str:
    fields = {name: getattr(message, name) for name in REF_FIELDS}
    fields["tail"] = tail_of(piece)
    if message.attempts > 1:
        fields["attempt"] = message.attempts
    pairs = "".join(f" {name} {value}" for name, value in fields.items() if value)
    lines = [
        mention,
        f"FROM: {message.sender}",
        f"TO: {message.receiver}",
        f"REF: {message.kind} {message.id}{pairs}",
        label,
        "CONTENT:",
        piece.rstrip(),
    ]
    return "\n".join(filter(None, lines))


def write_envelopes(message: Sent, mention: str, room: int) -> list[str]:
    """The text of each post that the message takes."""
    pieces = split(message.text, room)
    if len(pieces) <= 1:
        return [write_envelope(message, mention, message.text)]
    return [
        write_envelope(message, mention, piece, f"Part {number}/{len(pieces)}")
        for number, piece in enumerate(pieces, 1)
    ]


def with_ref_field(envelope_text: str, name: str, value: str) -> str:
    return re.sub(r"(?m)^REF: .*", rf"\g<0> {name} {value}", envelope_text, count=1)


def header_span(envelope_text: str) -> tuple[int, int] | None:
    """Where the header of a text from `write_envelope` starts and ends, without its mention."""
    header = re.search(r"(?ms)^FROM: .*?^CONTENT:", envelope_text)
    return header.span() if header else None


def with_present_names(envelope: Envelope, former_names: Mapping[str, str]) -> Envelope:
    """For one that was posted before an agent was renamed."""
    envelope.sender = former_names.get(envelope.sender, envelope.sender)
    envelope.receiver = former_names.get(envelope.receiver, envelope.receiver)
    return envelope


def read_envelope(text: str) -> Envelope | None:
    """The header and content, or None for a text that has no header."""
    start = ENVELOPE_START.match(text.replace("\r\n", "\n", 3))
    if not start:
        return None
    if "\r\n" in text[: start.end() + 3]:
        text = text.replace("\r\n", "\n")
    rest = ENVELOPE_REST.match(text, start.end())
    lines = rest[1] if rest else ""
    ref = REF.search(lines)
    has_broken_ref = not ref and re.search(OUR_REF, lines, re.M)
    if not rest or has_broken_ref or len(start[0]) > 300:
        meant_as_header = "\nREF:" in text or "\nCONTENT:" in text
        return Envelope(text=text, malformed=True) if meant_as_header else None
    envelope = Envelope(
        sender=start[1].strip().lower(),
        receiver=start[2].strip().lower(),
        text=text[rest.end() :],
    )
    if ref:
        _read_ref(envelope, ref)
    if label := PART.search(lines):
        envelope.part = [int(label[1]), int(label[2])]
    return envelope


def _read_ref(envelope: Envelope, ref: re.Match[str]) -> None:
    fields = dict(re.findall(r" (\w+) (\w+)", ref[3]))
    envelope.kind = Kind(ref[1])
    envelope.id = ref[2]
    envelope.attempt = fields.get("attempt", "1")
    envelope.text += fields.get("tail", "").translate(str.maketrans(BLANK_LETTERS, BLANKS))
    for name in REF_FIELDS:
        setattr(envelope, name, fields.get(name, ""))
