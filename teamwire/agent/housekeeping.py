"""Bounds what the state folder holds, beyond the closed records, which the store prunes itself."""

import contextlib
import time
from pathlib import Path

from teamwire.core.text import digest
from teamwire.guard import Guard
from teamwire.protocol.lifecycle import Event
from teamwire.protocol.records import OutboxPost, Received, Sent, State

DAY = 86400
KEPT_FOR = {
    "files": 30 * DAY,
    "uploads": 7 * DAY,
    "damaged": 30 * DAY,
    "unsure": DAY,
    "parts": DAY,
    "probes": DAY,
}
MOST_BYTES = 500 * 2**20  # in each of those folders
ABANDONED_AFTER = 30 * DAY


def sweep(guard: Guard) -> None:
    journal = guard.journal
    with guard.locked():
        handoffs: list[Received | Sent] = [*guard.inbox.close_settled(), *journal.awaited()]
        for request in handoffs:
            is_unanswered = request.state in (State.OPEN, State.OVERDUE)
            if is_unanswered and time.time() - request.at > ABANDONED_AFTER:
                journal.apply(request, Event.FAILED)
        in_use = {
            message.key for kind in (Sent, OutboxPost, Received) for message in journal.all(kind)
        }
    for folder, seconds in KEPT_FOR.items():
        trim(guard.store.root / folder, seconds, in_use)


def trim(folder: Path, seconds: float, in_use: set[str]) -> None:
    """Delete files that are too old, then the oldest of what is over the size limit."""
    spared = in_use | {digest(key) for key in in_use}
    total = 0
    with contextlib.suppress(FileNotFoundError):  # a sender finished with a file meanwhile
        files = [(path.stat(), path) for path in folder.rglob("*") if path.is_file()]
        for stat, path in sorted(files, key=lambda pair: -pair[0].st_mtime):
            total += stat.st_size
            is_surplus = total > MOST_BYTES or time.time() - stat.st_mtime > seconds
            if is_surplus and path.relative_to(folder).parts[0] not in spared:
                path.unlink()
    for path in sorted(folder.rglob("*"), reverse=True):
        with contextlib.suppress(OSError):
            path.rmdir()
