"""Writing and pruning files safely beside other processes, and out of other users' reach."""

import contextlib
import os
import re
import stat
from pathlib import Path
from typing import IO


def rights_in(place: Path) -> int:
    """The owner's, and those of users who may write there, with whom it is shared on purpose."""
    mode = place.stat().st_mode
    if mode & stat.S_IWOTH:
        return 0o700 if mode & stat.S_ISVTX else 0o777  # nobody chose to share /tmp
    return 0o770 if mode & stat.S_IWGRP else 0o700


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(rights_in(path.parent), exist_ok=True)


def make_private(path: Path) -> None:
    """Close what exists to other users. What is missing, or is another's, stays so."""
    with contextlib.suppress(OSError):
        mode = stat.S_IMODE(path.stat().st_mode)
        surplus = mode & 0o077 & ~rights_in(path) & ~rights_in(path.parent)
        if surplus and not mode & stat.S_ISVTX:  # root could else close /tmp to everybody
            path.chmod(mode & ~surplus)


def open_private(path: Path, how: str, mode: int = 0o666) -> IO[bytes]:
    """Open a file to write bytes. Other users get `mode` only in a folder shared with them."""
    make_private(path)
    mode &= rights_in(path.parent)
    return open(path, how, opener=lambda name, flags: os.open(name, flags, mode))


def write_whole(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Write a file so that a reader, or a crash, finds the old content or the new."""
    make_folder(path.parent)
    draft = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        with open_private(draft, "xb", mode) as out:
            out.write(data)
            out.flush()
            os.fsync(out.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def surplus_files(folder: Path, most: int, keep: int) -> list[Path]:
    """Once a folder holds over `most` files, all but the newest `keep`."""
    if len(os.listdir(folder)) > most:
        with contextlib.suppress(FileNotFoundError):  # another process is pruning it
            return sorted(folder.iterdir(), key=os.path.getmtime)[:-keep]
    return []


# --- Our block in SOUL.md ---
# Both `apply` and the Hermes plugin find it by these lines.

BEGIN = "<!-- teamwire:begin (apply rewrites this block; write your own text outside it) -->"
END = "<!-- teamwire:end -->"
BLOCK = re.compile(r"<!-- teamwire:begin\b.*?<!-- teamwire:end -->", re.DOTALL)
