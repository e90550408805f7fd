"""Notices state that was restored from a backup, in which finished work looks unfinished."""

from teamwire.core.store import Store

ANCHOR = "anchor"


def stamp(store: Store) -> None:
    """Note when the disk last changed one file. No copy can keep that time.

    The file is touched anew each time, so that a tool which copies only changes brings it too.
    """
    store.drop("", ANCHOR)  # first, so that a kill in between is not taken for a restore
    anchor = store.root / ANCHOR
    store.root.mkdir(parents=True, exist_ok=True)
    anchor.touch()
    store.save("", {"key": ANCHOR, "changed": anchor.stat().st_ctime_ns})


def is_copy(store: Store) -> bool:
    noted = store.load("", ANCHOR)
    anchor = store.root / ANCHOR
    if not noted:
        return False
    return not anchor.exists() or anchor.stat().st_ctime_ns != noted.get("changed")
