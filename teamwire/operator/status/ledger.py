"""The requests and results in one agent's state."""

import os
from dataclasses import dataclass
from types import UnionType

from teamwire.core.store import Record
from teamwire.setup.residents import ReadOnlyStore

KINDS = ("request.", "result.")
KEPT_TEXT = 1200  # characters; enough for an excerpt, and a history of long messages stays small
NEEDED: dict[str, type | UnionType] = {
    "id": str,
    "from": str,
    "to": str,
    "task": str,
    "text": str,
    "at": int | float,
}
FLAGS = (
    "parent",
    "state",
    "held",
    "status",
    "outcome",
    "receipt",
    "reply",
    "posted",
    "stopped",
    "overdue",
    "untracked",
)


@dataclass(frozen=True, slots=True)
class Entry:
    """One side's record of one message."""

    kind: str
    id: str
    sender: str
    receiver: str
    task: str
    text: str
    at: float
    closed: bool
    flags: dict[str, str]  # those of FLAGS that are set


class Ledger:
    """Kept between looks, it reads each closed record once."""

    def __init__(self, store: ReadOnlyStore) -> None:
        self.store = store
        self._closed: dict[tuple[str, int], Entry | None] = {}  # by key and inode

    def entries(self) -> dict[str, Entry]:
        """By key. Open work is read first, so that a record which closes meanwhile is still found."""
        keys = [
            (folder, key)
            for folder in ("sent", "inbox")
            for key, _ in _files(self.store.root / folder)
        ]
        found = [(key, self._read(folder, key)) for folder, key in keys]
        files = [file for shelf in self.store.root.glob("closed/*/") for file in _files(shelf)]
        self._closed = {
            file: self._closed.get(file) or self._read("closed", file[0]) for file in files
        }
        found += [(key, entry) for (key, _), entry in self._closed.items()]
        return {key: entry for key, entry in found if entry}

    def _read(self, folder: str, key: str) -> Entry | None:
        record = self.store.load(folder, key)
        if record and not all(isinstance(record.get(name), kind) for name, kind in NEEDED.items()):
            self.store.damaged.add(self.store.path(folder, key))
            return None
        return _entry(record, folder == "closed") if record else None


def _entry(record: Record, closed: bool) -> Entry:
    flags = {name: str(record[name]) for name in FLAGS if record.get(name)}
    kind, text = record["key"].partition(".")[0], record["text"][:KEPT_TEXT]
    return Entry(
        kind,
        record["id"],
        record["from"],
        record["to"],
        record["task"],
        text,
        record["at"],
        closed,
        flags,
    )


def _files(folder: os.PathLike[str]) -> list[tuple[str, int]]:
    try:
        with os.scandir(folder) as files:
            named = [(file.name, file.inode()) for file in files if file.name.startswith(KINDS)]
    except FileNotFoundError:
        return []
    return [(name.removesuffix(".json"), inode) for name, inode in named if name.endswith(".json")]
