"""The keeper's mark."""

from __future__ import annotations

import time

from teamwire.core.store import Record, Store


def live_keeper(store: Store) -> Record | None:
    """The keeper's mark, if one runs beside this agent. It renews the mark every few seconds."""
    keeper = store.load("", "keeper")
    return (
        keeper if keeper and time.time() - store.path("", "keeper").stat().st_mtime < 30 else None
    )
