"""Bounds what the state folder holds, beyond the closed records, which the store prunes itself."""

import contextlib
import time
from pathlib import Path

from teamwire.core.text import digest
from teamwire.guard import Guard
from teamwire.protocol.lifecycle import Event
from teamwire.protocol.records import OutboxPost, Received, Sent, State

HOUR = 3600
DAY = 24 * HOUR
KEPT_FOR = {
    "files": 30 * DAY,
    "uploads": 7 * DAY,
    "cancelled": 30 * DAY,
    "background": 30 * DAY,
    "last-turns": 30 * DAY,
    "prefaces": 30 * DAY,
    "consents": 365 * DAY,
    "damaged": 30 * DAY,
    "usage": 30 * DAY,
    "sessions": 90 * DAY,
    "unsure": DAY,
    "parts": DAY,
    "pieces": DAY,
    "put-off": DAY,
    "probes": DAY,
}
MOST_BYTES = 500 * 2**20  # in each of those folders
ABANDONED_AFTER = 30 * DAY


class Housekeeping:
    def __init__(self, guard: Guard) -> None:
        self.guard = guard
        self._swept_at = 0.0
        self._closed_at = 0.0

    def run_if_due(self) -> None:
        now = time.time()
        if abs(now - self._swept_at) > HOUR:
            self._swept_at = now
            sweep(self.guard)
        if abs(now - self._closed_at) > DAY:  # seldom, since it reads all that is open
            self._closed_at = now
            close_abandoned(self.guard)


def close_abandoned(guard: Guard) -> None:
    journal = guard.journal
    with guard.locked():
        handoffs: list[Received | Sent] = [*guard.inbox.close_settled(), *journal.awaited()]
        for request in handoffs:
            is_unanswered = request.state in (State.OPEN, State.OVERDUE)
            if is_unanswered and time.time() - request.at > ABANDONED_AFTER:
                journal.apply(request, Event.FAILED)


def sweep(guard: Guard) -> None:
    root = guard.store.root
    with guard.locked():
        in_use = {
            key for kind in (Sent, OutboxPost, Received) for key in guard.store.keys(kind.FOLDER)
        }
    for folder, seconds in KEPT_FOR.items():
        trim(root / folder, seconds, in_use)


def _owner(path: Path, folder: Path) -> str:
    """The key of the message that a file is kept for, or the digest of that."""
    return path.relative_to(folder).parts[0].removesuffix(".json")


def trim(folder: Path, seconds: float, in_use: set[str]) -> None:
    """Delete files that are too old, then the oldest of what is over the size limit."""
    if not folder.exists():
        return
    spared = in_use | {digest(key) for key in in_use}
    total = 0
    with contextlib.suppress(FileNotFoundError):  # a sender finished with a file meanwhile
        files = [(path.stat(), path) for path in folder.rglob("*") if path.is_file()]
        for stat, path in sorted(files, key=lambda pair: -pair[0].st_mtime):
            total += stat.st_size
            is_surplus = total > MOST_BYTES or time.time() - stat.st_mtime > seconds
            if is_surplus and _owner(path, folder) not in spared:
                path.unlink()
    for path in sorted(folder.rglob("*"), reverse=True):
        with contextlib.suppress(OSError):
            path.rmdir()
