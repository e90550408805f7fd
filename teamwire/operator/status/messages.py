"""Reads the requests and results in one agent's store, open and closed."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from types import UnionType

from teamwire.core.store import Record
from teamwire.protocol.records import Kind, Message, Received, Sent
from teamwire.setup.residents import ReadOnlyStore

CLOSED = "closed"
KEY_OPENINGS = (f"{Kind.REQUEST}.", f"{Kind.RESULT}.")
KEPT_TEXT = 1200  # characters; enough for an excerpt, and a history of long messages stays small
# A record with anything else in one of these is reported as damaged.
FIELD_TYPES: dict[str, type | UnionType] = {
    "id": str,
    "from": str,
    "to": str,
    "task": str,
    "text": str,
    "at": int | float,
    "parent": str | None,
    "held": str | None,
    "receipt": str | None,
}


@dataclass
class Messages:
    """One agent's, by key. They are empty for an agent on another machine."""

    sent: dict[str, Sent] = field(default_factory=dict)
    received: dict[str, Received] = field(default_factory=dict)
    closed: set[str] = field(default_factory=set)

    def add(self, message: Message | None, is_closed: bool) -> None:
        if isinstance(message, Sent):
            self.sent[message.key] = message
        elif isinstance(message, Received):
            self.received[message.key] = message
        if message and is_closed:
            self.closed.add(message.key)


class MessageReader:
    """Kept from one look to the next, it reads each closed record once."""

    def __init__(self, agent: str) -> None:
        self._agent = agent
        self._closed: dict[tuple[str, int], Message | None] = {}  # by key and inode

    def read(self, store: ReadOnlyStore) -> Messages:
        """Open work is read first, so that a record which closes meanwhile is still found."""
        messages = Messages()
        for folder in Sent.FOLDER, Received.FOLDER:
            for key, _ in _keys_and_inodes(store.root / folder):
                messages.add(self._load(store, folder, key), is_closed=False)
        known = self._closed
        self._closed = {
            (key, inode): known.get((key, inode)) or self._load(store, CLOSED, key)
            for shard in store.root.glob(f"{CLOSED}/*/")
            for key, inode in _keys_and_inodes(shard)
        }
        for message in self._closed.values():
            messages.add(message, is_closed=True)
        return messages

    def _load(self, store: ReadOnlyStore, folder: str, key: str) -> Message | None:
        stored = store.load(folder, key)
        if not stored:
            return None
        if not _is_sound(stored):
            store.set_aside(store.path(folder, key))
            return None
        stored["text"] = stored["text"][:KEPT_TEXT]
        end = Sent if stored["from"] == self._agent else Received
        return end.from_dict(stored)


def _is_sound(stored: Record) -> bool:
    return all(isinstance(stored.get(name), allowed) for name, allowed in FIELD_TYPES.items())


def _keys_and_inodes(folder: Path) -> list[tuple[str, int]]:
    try:
        with os.scandir(folder) as files:
            return [
                (file.name.removesuffix(".json"), file.inode())
                for file in files
                if file.name.startswith(KEY_OPENINGS) and file.name.endswith(".json")
            ]
    except FileNotFoundError:
        return []
