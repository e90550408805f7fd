"""Fetches the file that a message came with, and puts its content where the agent can use it."""

import re
import time
from pathlib import Path
from typing import NamedTuple

from teamwire.core.errors import DownloadFailed
from teamwire.core.files import write_whole
from teamwire.core.team import Team
from teamwire.core.text import digest
from teamwire.guard import Guard
from teamwire.platforms.interface import Downloader
from teamwire.platforms.registry import downloader_for
from teamwire.protocol.packing import TEXT_FILE, unpack_files
from teamwire.protocol.records import Note, Received
from teamwire.protocol.wording import attachment_remark, long_text_remark, lost_file_remark

LONGEST_INLINE = 100_000  # characters; more would fill a model's context, so it is given as a file
OPENING_OF_LONG_TEXT = 4000
MOST_TRIES = 8


class Fetched(NamedTuple):
    text: str
    remarks: str
    whole_text: str = ""  # its path, if `text` is only the opening


def safe_name(name: str) -> str:
    """A bare file name: the sender's choice never picks the folder."""
    last_part = re.split(r"[/\\]", name)[-1]
    bare = re.sub(r'[\x00-\x1f<>:"|?*\ud800-\udfff]', "_", last_part).strip(" .")
    return bare.encode()[-150:].decode(errors="ignore") or "file"


def fetch_waiting(team: Team, guard: Guard) -> bool:
    """Fetch for every message that waits for a file. True if one has become ready."""
    any_ready = False
    for item in [*guard.journal.all(Received), *guard.journal.all(Note)]:
        if not item.awaits_download or time.time() < item.fetch_at:
            continue
        fetched = _try_fetch(team, item)
        with guard.locked():
            if latest := guard.journal.load(type(item), item.key):
                _note_attempt(latest, fetched)
                guard.journal.save(latest)
        any_ready |= fetched is not None
    return any_ready


def _try_fetch(team: Team, item: Received) -> Fetched | None:
    """None if it should be tried again."""
    try:
        return _fetch(downloader_for(team), item, team.store.root / "files" / digest(item.key))
    except DownloadFailed as error:
        if item.fetches + 1 < MOST_TRIES:
            return None
        return Fetched(item.text, lost_file_remark(str(error)))


def _fetch(downloader: Downloader, item: Received, folder: Path) -> Fetched:
    files = [(file["name"], downloader.download(file)) for file in item.files]
    body, attachments = unpack_files(item.body, files, downloader.poster.limits.largest_file)
    fetched = Fetched(item.text, "") if body is None else _text_in(body, folder)
    remarks = fetched.remarks
    for number, (name, content) in enumerate(attachments, 1):
        path = folder / str(number) / safe_name(name)
        write_whole(path, content)
        remarks += attachment_remark(str(path))
    return fetched._replace(remarks=remarks)


def _text_in(body: bytes, folder: Path) -> Fetched:
    text = body.decode(errors="replace")
    if len(text) <= LONGEST_INLINE:
        return Fetched(text, "")
    path = folder / TEXT_FILE
    write_whole(path, body)
    return Fetched(text[:OPENING_OF_LONG_TEXT], long_text_remark(len(text), str(path)), str(path))


def _note_attempt(item: Received, fetched: Fetched | None) -> None:
    if fetched is None:
        item.fetches += 1
        item.fetch_at = time.time() + 2**item.fetches
        return
    item.fetched = True
    item.text = fetched.text
    item.remarks = fetched.remarks
    if fetched.whole_text:
        item.whole_text = fetched.whole_text
