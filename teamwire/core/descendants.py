"""Finding processes by a variable that they inherit, wherever they move. It needs /proc.

The tether imports this for every turn, so it imports little.
"""

import os
import signal
from collections.abc import Callable, Collection
from contextlib import suppress

RUN_VARIABLE = "TEAMWIRE_RUN_ID"  # on all that one run of a listener's program starts
MOST_SWEEPS = 5


def carriers(variable: str) -> dict[int, dict[str, str]]:
    """The live processes that were started with this variable, and the environment of each."""
    wanted = f"\0{variable}=".encode()
    found = {}
    for pid in filter(str.isdecimal, os.listdir("/proc") if os.path.isdir("/proc") else []):
        with suppress(OSError), open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
            if wanted in b"\0" + (environment := file.read()):
                entries = (entry.partition("=") for entry in os.fsdecode(environment).split("\0"))
                found[int(pid)] = {name: value for name, _, value in entries}
    found.pop(os.getpid(), None)
    return found


def processes_of_run(run_id: str) -> set[int]:
    return {pid for pid, found in carriers(RUN_VARIABLE).items() if found[RUN_VARIABLE] == run_id}


def end_all(find: Callable[[], Collection[int]]) -> None:
    """It looks again, since one may have started another meanwhile."""
    ended: set[int] = set()
    for _ in range(MOST_SWEEPS):
        if not (pids := set(find()) - ended):
            return
        for pid in pids:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        ended |= pids


def shed(variable: str) -> None:
    """Be no carrier. /proc shows the memory that a process began with, so that is erased too."""
    if variable in os.environ:
        with suppress(ImportError, OSError, TypeError):  # no ctypes, or no C library
            import ctypes

            getenv = ctypes.CDLL(None).getenv
            getenv.restype = ctypes.c_void_p
            if value_at := getenv(variable.encode()):
                ctypes.memset(value_at - len(variable) - 1, ord("_"), 1)
        del os.environ[variable]
