"""Lets an idle keeper skip its rounds, so that open work costs nothing while it only waits."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from teamwire.protocol.clock import NEVER, still_waits

SECOND_IN_NS = 10**9
# Two changes that lie closer together than this may leave a folder with one time.
FINE_TICK = 0.05
COARSE_TICK = 2.0  # on a disk that keeps whole seconds


class Alarm:
    """The earliest time that a round has asked about in vain, and so when the next is needed."""

    def __init__(self) -> None:
        self.rings_at = NEVER

    def set(self, moment: float) -> None:
        self.rings_at = min(self.rings_at, moment)

    def has_come(self, moment: float) -> bool:
        if time.time() >= moment:
            return True
        self.set(moment)
        return False

    def still_waits(self, until: float, longest: float) -> bool:
        waits = still_waits(until, longest, time.time())
        if waits:
            self.set(until)
        return waits


def change_stamp(path: str) -> int:
    """Every record is renamed into place, so a folder's time covers all that is in it."""
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0


class Rest:
    """Runs a round only if what it reads has changed, or a time that it waits for has come."""

    def __init__(self, watched: Sequence[Path]) -> None:
        self._watched = [str(path) for path in watched]
        self._stamps: list[int] = []
        self._trusted_from = 0.0  # by the monotonic clock
        self._began = 0.0
        self._ends = 0.0

    def cut_short(self) -> None:
        """The next round runs, for news that no file shows."""
        self._ends = 0

    def unless_resting(self, run_round: Callable[[Alarm], None]) -> None:
        stamps = [change_stamp(path) for path in self._watched]
        if stamps != self._stamps:
            is_coarse = any(stamps) and not any(stamp % SECOND_IN_NS for stamp in stamps)
            self._trusted_from = time.monotonic() + (COARSE_TICK if is_coarse else FINE_TICK)
            self._stamps = stamps
        elif self._began <= time.time() < self._ends:
            return
        may_rest = time.monotonic() >= self._trusted_from
        self._began = time.time()
        self._ends = 0  # a round that fails is tried again
        alarm = Alarm()
        run_round(alarm)
        if may_rest:
            self._ends = alarm.rings_at
