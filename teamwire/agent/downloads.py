"""Fetches the file that a message came with, and puts its text and attachments where the agent can use them."""

from __future__ import annotations

import io
import re
import time
import zipfile
from pathlib import Path

from teamwire.core.errors import TeamError
from teamwire.core.files import write_whole
from teamwire.core.store import Record
from teamwire.core.team import Team
from teamwire.core.text import digest
from teamwire.guard import Guard
from teamwire.posting import Chat, Telegram, chat_of

LONGEST_INLINE = (
    100_000  # characters; a longer text would fill a model's context, so it is given as a file
)
MOST_TRIES = 8


class DownloadFailed(Exception):
    """Says why, without the address, which may hold the token."""


def awaits_download(item: Record) -> bool:
    return bool(item.get("files")) and not item.get("fetched")


def safe_name(name: str) -> str:
    """A bare file name: the sender's choice never picks the folder."""
    bare = re.sub(r'[\x00-\x1f<>:"|?*\ud800-\udfff]', "_", re.split(r"[/\\]", name)[-1]).strip(" .")
    return bare.encode()[-150:].decode(errors="ignore") or "file"


def download(chat: Chat, file: Record) -> bytes:
    import requests

    try:
        url = file.get("url", "")
        if isinstance(chat, Telegram):
            _, body = chat.call(chat.url("getFile"), json={"file_id": file["id"]})
            if not body or not body.get("ok"):
                raise DownloadFailed(str((body or {}).get("description", "no answer")))
            url = chat.url(body["result"]["file_path"], "file/")
        with requests.get(
            url, timeout=chat.team.number("TEAM_HTTP_TIMEOUT", 30), stream=True
        ) as response:
            if not response.ok:
                raise DownloadFailed(f"HTTP {response.status_code}")
            content = bytearray()
            for chunk in response.iter_content(2**16):
                content += chunk
                if len(content) > chat.largest_file:
                    raise DownloadFailed(f"it is over {chat.largest_file // 2**20} MiB")
            return bytes(content)
    except (requests.RequestException, TeamError):
        raise DownloadFailed("the chat service did not answer") from None


def open_bundle(content: bytes, limit: int) -> tuple[bytes, list[tuple[str, bytes]]]:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > limit:
                raise DownloadFailed("it unpacks to more than a message may hold")
            names = [name for name in archive.namelist() if name != "message.txt"]
            return archive.read("message.txt"), [(name, archive.read(name)) for name in names]
    except (zipfile.BadZipFile, KeyError):
        raise DownloadFailed("it is damaged") from None


def unpack(chat: Chat, item: Record, folder: Path) -> Record:
    """The fields that replace the item's own, once its files are in `folder`."""
    files = [(file["name"], download(chat, file)) for file in item["files"]]
    body, fields = None, {"text": item["text"]}
    if item.get("body") == "text":
        body, files = files[0][1], []
    elif item.get("body") == "zip":
        body, files = open_bundle(files[0][1], chat.largest_file)
    remarks = ""
    if body is not None:
        text = body.decode(errors="replace")
        fields["text"] = text[:LONGEST_INLINE]
        if len(text) > LONGEST_INLINE:
            write_whole(folder / "message.txt", body)
            fields = {"text": text[:4000], "whole_text": str(folder / "message.txt")}
            remarks = f"[Only the start follows. Read all {len(text):,} characters in {fields['whole_text']}]\n"
    for number, (name, content) in enumerate(files, 1):
        write_whole(path := folder / str(number) / safe_name(name), content)
        remarks += f"[Attached file: {path}]\n"
    return fields | {"remarks": remarks}


def fetch_waiting(team: Team, guard: Guard) -> bool:
    """Fetch for every message that waits on a file. True if one is now ready."""
    ready = False
    for folder in "inbox", "notes":
        for item in guard.store.all(folder):
            if not awaits_download(item) or time.time() < item.get("fetch_at", 0):
                continue
            tries = item.get("fetches", 0) + 1
            try:
                fields = unpack(
                    chat_of(team),
                    item,
                    guard.store.root / "files" / digest(item["key"]),
                )
                fields["fetched"] = True
            except DownloadFailed as error:
                fields = {"fetches": tries, "fetch_at": time.time() + 2**tries}
                if tries == MOST_TRIES:
                    problem = f"[Its file could not be fetched ({error}), so this is incomplete. Ask for it again.]\n"
                    fields = {"fetched": True, "remarks": problem}
            with guard.locked():
                if current := guard.store.load(folder, item["key"]):
                    guard.store.save(folder, current | fields)
            ready |= "fetched" in fields
    return ready
