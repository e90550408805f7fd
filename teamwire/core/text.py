"""Text: read, made from bytes, hashed into ids, and measured and cut as chat platforms do."""

import hashlib
import os
import re

from teamwire.core.errors import ConfigError

GIVEN_STREAM = r"-|/dev/(stdin|null|fd/\d+)|/proc/self/fd/\d+"  # as in `--file <(command)`


def read_input(path: str, size: int) -> bytes:
    """The start of a file, or of a stream that this process was given: "-" is standard input."""
    if not re.fullmatch(GIVEN_STREAM, path):
        return read_file(path, size)
    with open(0 if path == "-" else path, "rb") as source:
        return source.read(size)


def read_file(path: str, size: int) -> bytes:
    """The start of a regular file. A named pipe or a device might never end."""
    file = os.path.expanduser(path)
    if os.path.exists(file) and not (os.path.isfile(file) or os.path.isdir(file)):
        raise ConfigError(
            f"{path} is a pipe or a device. Save its output in a file, and name that."
        )
    try:
        with open(file, "rb") as source:
            return source.read(size)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise ConfigError(f"cannot read {path}: {cause}. Check the path.") from None


def encoding_of(data: bytes) -> str:
    """UTF-8, unless a byte order mark says UTF-16, as Windows saves it."""
    return {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}.get(data[:2], "utf-8")


def decode_text(data: bytes) -> str:
    """Raises UnicodeError."""
    return data.decode(encoding_of(data)).removeprefix("\ufeff")


def encodable(text: str) -> str:
    """With a ? for each byte that was no UTF-8, as in a file's name."""
    return text.encode(errors="replace").decode()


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
