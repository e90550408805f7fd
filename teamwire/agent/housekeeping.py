"""Bounds what the state folder holds, beyond the closed records, which the store prunes by itself."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path

from teamwire.core.text import digest
from teamwire.guard import Guard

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
    store = guard.store
    with guard.locked():
        for folder, stale in ("inbox", guard.owed()), ("sent", guard.awaited()):
            for record in stale:
                unanswered = record.get("state") == "open" or record.get("overdue")
                if unanswered and time.time() - record["at"] > ABANDONED_AFTER:
                    store.close(
                        folder,
                        record
                        | {"state": "done", "outcome": "failed", "text": record["text"][:200]},
                    )
        in_use = {
            record["key"] for folder in ("sent", "outbox", "inbox") for record in store.all(folder)
        }
    for folder, seconds in KEPT_FOR.items():
        trim(store.root / folder, seconds, in_use)


def trim(folder: Path, seconds: float, in_use: set[str]) -> None:
    """Delete files that are too old, then the oldest of what is over the size limit."""
    spared, total = in_use | {digest(key) for key in in_use}, 0
    with contextlib.suppress(FileNotFoundError):  # a sender finished with a file meanwhile
        files = [(path.stat(), path) for path in folder.rglob("*") if path.is_file()]
        for stat, path in sorted(files, key=lambda pair: -pair[0].st_mtime):
            total += stat.st_size
            too_much = total > MOST_BYTES or time.time() - stat.st_mtime > seconds
            if too_much and path.relative_to(folder).parts[0] not in spared:
                path.unlink()
    for path in sorted(folder.rglob("*"), reverse=True):
        with contextlib.suppress(OSError):
            path.rmdir()
