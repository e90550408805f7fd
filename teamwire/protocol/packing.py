"""Fitting any text and files into what a platform carries unchanged."""

import io
import re
from collections.abc import Sequence
from typing import NamedTuple

from teamwire.core.errors import DownloadFailed
from teamwire.core.text import clip, split
from teamwire.protocol.envelope import tail_of

Upload = tuple[str, bytes]  # a file's name and content
TEXT_FILE = "message.txt"
HEADER_ROOM = 330  # units that the longest header takes
# Platforms cut and clean any other name of a file.
PLAIN_FILE_NAME = r"(?=.{1,64}$)(?!.*\.[^.]{17,}$)[A-Za-z0-9]+([._-][A-Za-z0-9]+)*"


class Limits(NamedTuple):
    text_room: int  # units in one post, beside the header
    caption_room: int  # the same for a post with a file
    most_parts: int
    largest_file: int  # what the peer's bot can download
    altered: str  # a pattern for the characters that the platform drops or changes


class Packed(NamedTuple):
    text: str
    body: str = ""  # what the upload is: text, file or zip
    upload: Upload | None = None
    file_names: Sequence[str] = ()  # for a person


def arrives_unchanged(text: str, limits: Limits, room: int, most_parts: int) -> bool:
    if len(text) > room * most_parts or re.search(limits.altered, text):
        return False
    pieces = split(text, room)
    tails_fit = all(re.fullmatch("[snt]{0,24}", tail_of(piece)) for piece in pieces)
    return len(pieces) <= most_parts and tails_fit


def pack_message(text: str, files: Sequence[Upload], limits: Limits) -> Packed:
    """One unit: a text, and at most one file, which carries what the chat would not."""
    if not files and arrives_unchanged(text, limits, limits.text_room, limits.most_parts):
        return Packed(text)
    is_one_plain_file = len(files) == 1 and re.fullmatch(PLAIN_FILE_NAME, files[0][0])
    if is_one_plain_file and arrives_unchanged(text, limits, limits.caption_room, 1):
        return Packed(text, "file", files[0])
    opening = re.sub(limits.altered, " ", clip(text, limits.caption_room // 2)).rstrip()
    if not files:
        return Packed(opening, "text", (TEXT_FILE, text.encode()))
    return Packed(opening, "zip", ("message.zip", zipped(text, files)))


def zipped(text: str, files: Sequence[Upload]) -> bytes:
    import zipfile  # slow to import, and seldom needed

    bundle = io.BytesIO()
    with zipfile.ZipFile(bundle, "w") as archive:
        archive.writestr(TEXT_FILE, text)
        for number, (name, content) in enumerate(files, 1):
            encodable_name = name.encode(errors="replace").decode()
            archive.writestr(f"{number}/{encodable_name}", content)
    return bundle.getvalue()


def unpack_files(body: str, files: list[Upload], limit: int) -> tuple[bytes | None, list[Upload]]:
    """The whole text, if it travelled in the file, and the attachments."""
    if body and not files:
        raise DownloadFailed("the message came without its file")
    if body == "text":
        return files[0][1], []
    if body != "zip":
        return None, files
    try:
        return _unzipped(files[0][1], limit)
    except DownloadFailed:
        raise
    except Exception:  # zipfile and each of its decompressors have errors of their own
        raise DownloadFailed("it is damaged") from None


def _unzipped(bundle: bytes, limit: int) -> tuple[bytes, list[Upload]]:
    import zipfile

    with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
        if sum(member.file_size for member in archive.infolist()) > limit:
            raise DownloadFailed("it unpacks to more than a message may hold")
        members = [member for member in archive.infolist() if member.filename != TEXT_FILE]
        attachments = [(member.filename, archive.read(member)) for member in members]
        return archive.read(TEXT_FILE), attachments
