"""Processes that are known by a lock file which they hold, and never by a bare process id."""

import fcntl
import json
import os
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from teamwire.core.descendants import HAS_PROC
from teamwire.core.files import make_folder, open_private
from teamwire.core.shapes import record_in

GRACE_SECONDS = 45
POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Process:
    pid: int
    start_time: int | None
    lock: Path

    def is_alive(self) -> bool:
        if not HAS_PROC:
            return holder(self.lock) == self
        return self.start_time is not None and start_time(self.pid) == self.start_time

    def started_at(self) -> float | None:
        """In epoch seconds, where that can be known."""
        if not HAS_PROC or self.start_time is None:
            return None
        uptime = float(Path("/proc/uptime").read_text().split()[0])
        return time.time() - uptime + self.start_time / os.sysconf("SC_CLK_TCK")

    def send(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            if self.is_alive():
                os.kill(self.pid, number)

    def end(self, grace: float = GRACE_SECONDS) -> None:
        """Ask it to stop, and kill it if it has not within `grace` seconds."""
        for number in signal.SIGTERM, signal.SIGKILL:
            self.send(number)
            deadline = time.monotonic() + grace
            while self.is_alive() and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)


def start_time(pid: int) -> int | None:
    """What tells a living process from others that have had its id, where there is a /proc."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    has_ended = state == b"Z" and int(fields[16]) <= 1  # its last threads still hold its locks
    return None if has_ended else int(fields[18])


def read_json(path: Path) -> dict[str, Any]:
    """Empty if the file is missing or half written."""
    with suppress(OSError):
        return record_in(path.read_bytes())
    return {}


def is_locked(path: Path) -> bool:
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


def holder(lock: Path) -> Process | None:
    """None too if the id in the file means another process here, as one from a container does."""
    record = read_json(lock)
    pid = record.get("pid")
    if not isinstance(pid, int) or pid < 1 or not is_locked(lock):
        return None
    process = Process(pid, record.get("start_time"), lock)
    return process if not HAS_PROC or process.is_alive() else None


def claim(lock: Path) -> IO[bytes] | None:
    """The lock, held until every copy of the open file is closed. None if another has it."""
    make_folder(lock.parent)
    file = open_private(lock, "ab")
    for _ in range(3):  # `is_locked` holds it for an instant
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return file
        time.sleep(POLL_SECONDS)
    file.close()
    return None


def record_holder(lock: IO[bytes], pid: int) -> None:
    lock.truncate(0)
    lock.write(json.dumps({"pid": pid, "start_time": start_time(pid)}).encode())
    lock.flush()
