"""One turn as a program gets it, and when that turn must stop."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from teamwire.protocol.records import Turn

# With no time limit of the user's, a turn ends at either of these.
QUIET_SECONDS = 1800  # with no progress
LONGEST_TURN = 86400  # since a loop without end looks like progress
SAMPLES = 30  # of its processes, in one quiet time
BUSY_SHARE = 0.02  # of a core. A process that only waits uses less
SECONDS_BETWEEN_LOOKS = 0.1
LONGEST_STEP = 2  # seconds


class Stopwatch:
    """Read it often. A long gap shows that the machine slept or stalled, and hardly counts."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._read_at = time.monotonic()

    def read(self) -> float:
        now = time.monotonic()
        self._seconds += min(now - self._read_at, LONGEST_STEP)
        self._read_at = now
        return self._seconds

    def skip(self) -> None:
        """The time since the last reading does not count."""
        self._read_at = time.monotonic()


def after(seconds: float) -> Callable[[], bool]:
    watch = Stopwatch()
    return lambda: watch.read() >= seconds


@dataclass
class Prompt:
    turn: Turn
    text: str
    conversation: str  # the same for all turns of one task, or of one private chat
    timeout: float  # the user's limit on the turn's own time, or 0
    ask: Callable[[Prompt, str, str, float], str]  # as `Approvals` has it
    note_work: Callable[[], None]  # as `Keeper` has it
    withdrawn: threading.Event = field(default_factory=threading.Event)  # by a cancel or a stop
    is_suspended: bool = False  # until the person answers, which the program cannot wait for
    why_stopped: str = ""  # once it has run out of time

    def __post_init__(self) -> None:
        self.clock = Stopwatch()
        self._progress_at = self._sampled_at = self._cpu_used = 0.0
        self._cpu_seconds: Callable[[], float] = float

    def ask_permission(self, what: str, kind: str = "", patience: float = math.inf) -> str:
        """The person's reply. They may allow a whole `kind`, such as "commands".

        `patience` is for how many seconds the program can wait. Then the prompt must stop, and
        the program is run again with the reply.
        """
        return self.ask(self, what, kind, patience)

    def note_progress(self) -> None:
        self._progress_at = self.clock.read()

    def watch(self, cpu_seconds: Callable[[], float]) -> None:
        """A command that prints nothing makes progress for as long as it computes."""
        self._cpu_seconds = cpu_seconds

    def must_stop(self) -> bool:
        self.why_stopped = self.why_stopped or self._why_overdue(self.clock.read())
        return self.withdrawn.is_set() or self.is_suspended or bool(self.why_stopped)

    def _why_overdue(self, now: float) -> str:
        if now >= (limit := self.timeout or LONGEST_TURN):
            return f"after {limit:g} s, its time limit"
        if self.timeout:
            return ""
        if now - self._sampled_at >= QUIET_SECONDS / SAMPLES:
            used = self._cpu_seconds()
            if abs(used - self._cpu_used) > BUSY_SHARE * (now - self._sampled_at):
                self._progress_at = now
            self._sampled_at, self._cpu_used = now, used
        is_stuck = now - self._progress_at >= QUIET_SECONDS
        return f"after {QUIET_SECONDS:g} s with no sign of progress" if is_stuck else ""
