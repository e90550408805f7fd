"""Text: made from bytes, hashed into ids, and measured and cut as chat platforms do."""

import hashlib
import os


def encoding_of(data: bytes) -> str:
    """UTF-8, unless a byte order mark says UTF-16, as Windows saves it."""
    return {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}.get(data[:2], "utf-8")


def decode_text(data: bytes) -> str:
    """Raises UnicodeError."""
    return data.decode(encoding_of(data)).removeprefix("\ufeff")


def digest(*parts: object) -> str:
    """A short hash that ids are made of. It hashes `repr`, so give it plain values, no enums."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:10]


def random_id(digits: int) -> str:
    return os.urandom(digits // 2).hex()


def units(text: str) -> int:
    """Length in UTF-16 units, the strictest way that a platform counts."""
    return len(text.encode("utf-16-le")) // 2


def clip(text: str, room: int) -> str:
    """The longest opening of at most `room` units."""
    return text[:room].encode("utf-16-le")[: room * 2].decode("utf-16-le", errors="ignore")


def split(text: str, room: int) -> list[str]:
    """Pieces that join back into the text, cut after a line where one ends late enough."""
    pieces = []
    while text:
        piece = clip(text, room)
        line_end = piece.rfind("\n")
        if piece != text and line_end > len(piece) * 0.9:
            piece = piece[: line_end + 1]
        pieces.append(piece)
        text = text[len(piece) :]
    return pieces
