"""Fetches the files that a message came with, and saves them where the agent can use them."""

import re
from pathlib import Path
from typing import NamedTuple

from teamwire.core.files import write_whole
from teamwire.core.store import Store
from teamwire.core.team import Team
from teamwire.core.text import digest
from teamwire.platforms.registry import downloader_for
from teamwire.protocol.packing import TEXT_FILE, unpack_files
from teamwire.protocol.records import Received


class Whole(NamedTuple):
    """All that a message holds."""

    text: str
    paths: list[str]  # of its attachments


def safe_name(name: str) -> str:
    """A bare file name: the sender's choice never picks the folder."""
    last_part = re.split(r"[/\\]", name)[-1]
    bare = re.sub(r'[\x00-\x1f<>:"|?*\ud800-\udfff]', "_", last_part).lstrip(" ").rstrip(" .")
    return bare.encode()[-150:].decode(errors="ignore") or "file"


def folder_of(store: Store, item: Received) -> Path:
    return store.root / "files" / digest(item.key)


def fetch_whole(team: Team, item: Received) -> Whole:
    downloader = downloader_for(team)
    files = [(file["name"], downloader.download(file)) for file in item.files]
    body, attachments = unpack_files(item.body, files, downloader.poster.limits.largest_file)
    paths = []
    for number, (name, content) in enumerate(attachments, 1):
        path = folder_of(team.store, item) / str(number) / safe_name(name)
        write_whole(path, content)
        paths.append(str(path))
    return Whole(item.text if body is None else body.decode(errors="replace"), paths)


def saved_whole(store: Store, item: Received) -> Whole:
    """The same, of a message that a keeper has fetched."""
    folder = folder_of(store, item)
    text = (folder / TEXT_FILE).read_bytes().decode() if item.whole_text else item.text
    paths = sorted(folder.glob("[0-9]*/*"), key=lambda path: path.parent.name.zfill(9))
    return Whole(text, list(map(str, paths)))
