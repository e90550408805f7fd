#!/usr/bin/env python3
# /// script
# requires-python = ">=3.11"
# dependencies = ["filelock>=3.13; sys_platform == 'win32'"]
# ///
"""Space out calls from any number of processes and threads, first come, first served.

    rate_limit.py run --rate 30/min -- COMMAND...     wait for a turn, then become COMMAND
    rate_limit.py wait | cooldown SECONDS | clear | status [--json]
    RateLimiter(path, interval).wait()                from Python; also a context manager and a decorator

Exit: 0 done, 2 bad input, 75 the wait would be too long. `run` ends as COMMAND does, or 127 if it cannot start.
"""

import argparse
import hashlib
import json
import math
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ContextDecorator, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Self, TypeVar

if (LIB := Path(__file__).resolve().parent / "lib").is_dir():
    sys.path.append(str(LIB))

VERSION = "0.1.0"
FORMAT = 1
DEFAULT_RATE = "30/min"
LONG_COOLDOWN = 600.0  # by default a caller is refused rather than kept through a longer one
LONGEST = 31 * 86400.0  # no interval or cooldown is longer
GRACE = 0.25  # a waiter this late no longer holds up those behind it
HEAD_START = 0.02  # over a script that polls, when it had the last turn
LOCK_PATIENCE = 1.0
UNITS = {"s|secs?|seconds?": 1, "m|mins?|minutes?": 60, "h|hrs?|hours?": 3600, "d|days?": 86400}
TIMES = ("now", "uptime", "interval", "last_call", "held_until", "stamp")
T = TypeVar("T")


class RateLimitError(Exception):
    exit_code = 2


class BadRate(RateLimitError, ValueError):
    """A rate or a length of time that makes no sense."""


class CannotRun(RateLimitError):
    exit_code = 127


class LockBusy(RateLimitError):
    exit_code = 75


class WaitTooLong(RateLimitError):
    exit_code = 75

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.seconds = seconds

    def __str__(self) -> str:
        return f"No call made: the wait is too long. Try again {when(self.seconds)}."


# Rules


def parse_rate(text: str) -> float:
    """The seconds between calls at a rate such as 30/min, 2 per second, 1/5s or 30 rpm."""
    spelled = re.sub(r"rp(?=[smhd]$)|per", "/", text.strip().lower())
    match = re.fullmatch(r"([\d.]{1,20}) */ *([\d.]{0,20}) *([a-z]+)", spelled)
    for names, seconds in UNITS.items():
        if match and re.fullmatch(names, match[3]):
            with suppress(ValueError, ZeroDivisionError):
                return checked(float(match[2] or 1) * seconds / float(match[1]), "rate")
    raise BadRate(
        f"{text[:40]!r} is not a rate. Give a number of calls above 0, as in 30/min, 2/s, 500/hour or 1/5s."
    )


def checked(seconds: float | str, what: str) -> float:
    with suppress(ValueError):
        if 0 < float(seconds) <= LONGEST:
            return float(seconds)
    raise BadRate(
        f"{seconds!r:.40} is not a usable {what}. Give seconds above 0 and up to 31 days, as in 2 or 0.5."
    )


def when(seconds: float) -> str:
    moment = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(math.ceil(time.time() + seconds)))
    minutes = round(seconds / 60)
    span = (
        f"{seconds:.1f} s"
        if seconds < 120
        else f"{minutes // 60} h {minutes % 60} min".removeprefix("0 h ")
    )
    return f"at {moment} (in {span})"


class Waiter(NamedTuple):
    ticket: int
    due: float  # when it will look again
    interval: float
    host: str
    pid: int


@dataclass(frozen=True)
class Status:
    interval: float
    waiting: int
    cooldown: float  # seconds left
    cause: str

    def __str__(self) -> str:
        cooldown = f"cooldown ends {when(self.cooldown)}" if self.cooldown else "no cooldown"
        return f"interval {self.interval:g} s ({60 / self.interval:g}/min), {self.waiting} waiting, {cooldown}"


@dataclass
class Line:
    """All that is known of one queue. Times are seconds since 1970, by the clock that read `now`."""

    now: float = 0.0
    uptime: float = 0.0
    interval: float = parse_rate(DEFAULT_RATE)
    last_call: float = 0.0
    held_until: float = 0.0
    stamp: float = 0.0  # what we last put in the status file, to tell it from another script's
    was_outsider: bool = False  # the last call was such a script's
    cause: str = ""  # who asked for the cooldown, such as a provider's host
    waiters: list[Waiter] = field(default_factory=list)

    @classmethod
    def load(cls, data: bytes, now: float, uptime: float) -> Self:
        """Garbage reads as an empty line: its waiters still hold their tickets, and rejoin in order."""
        with suppress(ValueError, TypeError, KeyError, OverflowError, RecursionError):
            saved = json.loads(data.partition(b"\n")[0].decode("utf-8-sig"))
            if saved["version"] > FORMAT:
                raise RateLimitError(
                    "This queue is kept by a newer rate_limit.py. Replace this copy with that one."
                )
            times: dict[str, Any] = {key: float(saved[key]) for key in TIMES}
            line = cls(
                cause=str(saved["cause"]), was_outsider=bool(saved.get("was_outsider")), **times
            )
            line.waiters = [
                Waiter(int(t), float(due), float(gap), h, int(p))
                for t, due, gap, h, p in saved["waiters"]
            ]
            if line.is_sane():
                line.advance(now, uptime)
                return line
        return cls(now, uptime)

    def is_sane(self) -> bool:
        latest = max([self.held_until, *(waiter.due + waiter.interval for waiter in self.waiters)])
        total = sum(getattr(self, key) for key in TIMES) + sum(
            waiter.interval for waiter in self.waiters
        )
        return (
            math.isfinite(total)
            and 0 < self.interval <= LONGEST
            and latest - self.now < 12 * LONGEST
        )

    def dump(self) -> bytes:
        return json.dumps({"version": FORMAT, **vars(self)}).encode() + b"\n"

    def advance(self, now: float, uptime: float) -> None:
        """Believe the clock that moved less, so that setting the time neither skips a wait nor stretches one."""
        passed = min(
            (step for step in (now - self.now, uptime - self.uptime) if step >= 0), default=0.0
        )
        if abs(jump := now - self.now - passed) > 0.005:
            self.last_call += jump
            self.held_until += jump
            self.waiters = [waiter._replace(due=waiter.due + jump) for waiter in self.waiters]
        self.now, self.uptime, self.last_call = now, uptime, min(self.last_call, now)
        self.waiters = [
            waiter for waiter in self.waiters if now < waiter.due + GRACE and is_alive(waiter)
        ]

    @property
    def cooldown(self) -> float:
        return max(0.0, self.held_until - self.now)

    def claim(
        self, ticket: int, interval: float | None, max_wait: float | None
    ) -> tuple[int, float]:
        """Take the turn, or a place in line (ticket 0 is a newcomer). Returns the ticket and the seconds to sleep."""
        self.interval = interval = interval or self.interval
        ticket = ticket or max(
            int(self.now * 1e6), self.waiters[-1].ticket + 1 if self.waiters else 0
        )
        self.leave(ticket)
        ahead = [waiter for waiter in self.waiters if waiter.ticket < ticket]
        previous, opens = self.last_call, max(self.now, self.held_until)
        for waiter in ahead:
            previous = max(previous + waiter.interval, opens, waiter.due)
        due = max(previous + interval, opens)
        if due <= self.now:
            self.last_call, self.was_outsider = self.now, False
            return ticket, 0.0
        is_too_long = (
            self.cooldown > LONG_COOLDOWN if max_wait is None else due - self.now > max_wait
        )
        if is_too_long:
            raise WaitTooLong(due - self.now)
        self.waiters.insert(len(ahead), Waiter(ticket, due, interval, HOST, os.getpid()))
        # Those further back look again between two turns, so that they never keep the first from the lock.
        return ticket, due - self.now - (interval / 2 if ahead else 0)

    def leave(self, ticket: int) -> None:
        self.waiters = [waiter for waiter in self.waiters if waiter.ticket != ticket]

    def hold(self, seconds: float, cause: str) -> float:
        if seconds > (before := self.cooldown):
            self.held_until, self.cause = self.now + seconds, cause
        return before

    def release(self) -> None:
        self.held_until, self.waiters = (
            0.0,
            [],
        )  # sleepers cannot be woken, so nobody should wait for them

    def time_to_publish(self) -> float:
        """The last call, dated ahead to hold back scripts that poll the status file and know of no line."""
        head_start = (
            HEAD_START if self.was_outsider and self.waiters else 0
        )  # or they would win every race
        return max(0, self.last_call + head_start, self.held_until if self.cooldown else 0)

    def status(self, interval: float | None) -> Status:
        return Status(
            interval or self.interval,
            len(self.waiters),
            self.cooldown,
            self.cause if self.cooldown else "",
        )


# The system and the files


def identify_host() -> str:
    """Equal only where process ids mean the same: two machines, or two containers, may share a name."""
    place = platform.node()
    with suppress(OSError):
        place += Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink(
            "/proc/self/ns/pid"
        )
    return hashlib.sha256(place.encode()).hexdigest()[:8]


HOST = (
    identify_host()
)  # at import, because the first hash takes milliseconds: too long to spend under the lock


def is_alive(waiter: Waiter) -> bool:
    """False only when the process is surely gone. Any other absentee is dropped when it misses its turn."""
    try:
        if waiter.host == HOST and sys.platform != "win32":
            os.kill(waiter.pid, 0)
    except (OSError, OverflowError) as error:
        return isinstance(error, PermissionError)
    return True


def uptime() -> float:
    """A clock that cannot be set, and that runs on while a laptop sleeps."""
    if sys.platform == "win32":
        return time.monotonic()
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def default_file() -> Path:
    """In the user's true home: Hermes may give each agent a HOME of its own."""
    home = Path(os.environ.get("HERMES_REAL_HOME") or Path.home())
    if sys.platform != "win32" and home == Path(os.environ.get("HERMES_HOME", ""), "home"):
        import pwd

        home = Path(pwd.getpwuid(os.getuid()).pw_dir)
    return home / ".hermes" / "api_rate_limit"


def open_shared(path: str) -> int:
    flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)
    try:
        return os.open(path, flags, 0o666)
    except FileNotFoundError:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        return os.open(path, flags, 0o666)


class SharedFile:
    """Rewritten in place under the lock, which costs far less than a rename. Readers survive a torn write."""

    def __init__(self, path: str) -> None:
        self.descriptor = open_shared(path)
        self.data = b""

    def __enter__(self) -> Self:
        self.data = os.read(self.descriptor, os.fstat(self.descriptor).st_size)
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.descriptor)

    def write(self, data: bytes) -> None:
        os.lseek(self.descriptor, 0, os.SEEK_SET)
        os.write(self.descriptor, data)
        if len(data) < len(self.data):
            os.ftruncate(self.descriptor, len(data))


if sys.platform == "win32":
    import filelock

    def try_lock(path: str) -> Callable[[], None] | None:
        with suppress(filelock.Timeout):
            return filelock.FileLock(path).acquire(blocking=False).lock.release
        return None
else:
    import fcntl

    def try_lock(path: str) -> Callable[[], None] | None:
        """Returns how to unlock. Each call opens the file anew, so threads exclude each other too."""
        descriptor = open_shared(path)

        def unlock() -> None:
            fcntl.flock(
                descriptor, fcntl.LOCK_UN
            )  # closing is not enough if a fork has copied the descriptor
            os.close(descriptor)

        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(
                descriptor
            ).st_nlink:  # else its last holder deleted it, and it guards nothing
                return unlock
        os.close(descriptor)
        return None


def lock(path: str) -> Callable[[], None]:
    """We hold it for microseconds, but a blocking flock could not give up on a holder that is stuck."""
    pause, deadline = 0.0001, time.monotonic() + LOCK_PATIENCE
    while not (unlock := try_lock(path)):
        if time.monotonic() > deadline:
            raise LockBusy(
                f"A running process is keeping {path} locked. Try again, or stop that process."
            )
        time.sleep(pause := min(pause * 2, 0.02))
    return unlock


def read_stamp(status: SharedFile) -> float:
    with suppress(ValueError):
        if math.isfinite(stamp := float(status.data.decode("utf-8-sig"))):
            return stamp
    return os.fstat(status.descriptor).st_mtime  # whoever spoiled it may have made a call just then


class Queue(ContextDecorator):
    """Waiting in a Line, wherever it is kept. With no interval, the one last used on that line applies."""

    name: str

    def __init__(self, interval: float | None) -> None:
        self.interval = None if interval is None else checked(interval, "interval")

    def update(self, change: Callable[[Line], T]) -> T:
        """Load the line, change it and save it, with all other callers shut out."""
        raise NotImplementedError

    def wait(
        self, max_wait: float | None = None, sleep: Callable[[float], object] = time.sleep
    ) -> float:
        """Block until it is this caller's turn, and return the seconds waited.

        Raises WaitTooLong as soon as the turn is known to be more than `max_wait` away, or, with no `max_wait`,
        on meeting a cooldown of over ten minutes. A `sleep` that raises gives up the place in line.
        """
        started, ticket = time.monotonic(), 0

        def patience() -> float | None:
            return None if max_wait is None else max_wait - (time.monotonic() - started)

        def claim(line: Line) -> tuple[int, float]:
            return line.claim(ticket, self.interval, patience())

        try:
            while True:
                try:
                    ticket, delay = self.update(claim)
                except LockBusy:
                    if (left := patience()) is not None and left <= 0:
                        raise
                    delay = 0.01
                if not delay:
                    return time.monotonic() - started
                sleep(delay)
        except BaseException:
            if ticket:
                with suppress(RateLimitError):
                    self.update(lambda line: line.leave(ticket))
            raise

    def cooldown(self, seconds: float, cause: str = "") -> float:
        """Hold every caller this long, unless a longer cooldown is on. Returns what was left of the one before."""
        seconds = checked(seconds, "cooldown")
        return self.update(lambda line: line.hold(seconds, cause))

    def clear(self) -> None:
        """End the cooldown now."""
        self.update(Line.release)

    def status(self) -> Status:
        return self.update(lambda line: line.status(self.interval))

    def __enter__(self) -> Self:
        self.wait()
        return self

    def __exit__(self, *_: object) -> None:
        """Only the starts of calls are spaced, so there is nothing to give back."""


class RateLimiter(Queue):
    """The queue of one machine. PATH holds the time of the last call, PATH.queue the line; PATH.lock guards both."""

    def __init__(
        self, path: str | os.PathLike[str] | None = None, interval: float | None = None
    ) -> None:
        super().__init__(interval)
        self.name = os.path.realpath(os.path.expanduser(path or default_file()))

    def update(self, change: Callable[[Line], T]) -> T:
        try:
            unlock = lock(f"{self.name}.lock")
            try:
                return self._update_files(change)
            finally:
                unlock()
        except OSError as error:
            problem = f"Cannot keep the queue in {error.filename or self.name}: {error.strerror}."
            raise RateLimitError(f"{problem} Fix that, or choose another file.") from error

    def _update_files(self, change: Callable[[Line], T]) -> T:
        is_new = not os.access(self.name, os.F_OK)
        with SharedFile(self.name) as status, SharedFile(f"{self.name}.queue") as queue:
            line = Line.load(queue.data, time.time(), uptime())
            if not is_new and (stamp := read_stamp(status)) != line.stamp:
                line.last_call, line.was_outsider = max(line.last_call, min(stamp, line.now)), True
            try:
                return change(line)
            finally:
                text = b"%.6f\n" % line.time_to_publish()
                line.stamp = float(text)
                queue.write(line.dump())
                status.write(text)


# The command


def version() -> str:
    script = Path(__file__)
    source = script.read_bytes().replace(b"\r\n", b"\n")
    return f"{script.name} {VERSION} ({hashlib.sha256(source).hexdigest()[:12]})"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if "--rate: expected" in message:  # argparse takes -5/min for an option
            message += ". A rate is above 0, as in 30/min or 2/s."
        if "invalid choice" in message:
            message += ". Put the action first, and options after it."
        super().error(message)


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = Parser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--version", action="version", version=version())
    shared = Parser(add_help=False)
    pace = shared.add_mutually_exclusive_group()
    pace.add_argument("--interval", metavar="SECONDS", help="the least time between two calls")
    pace.add_argument(
        "--rate", help=f"such as 2/s (default: as this queue was last used, else {DEFAULT_RATE})"
    )
    shared.add_argument(
        "--file", metavar="PATH", help="the queue to share (default: ~/.hermes/api_rate_limit)"
    )
    shared.add_argument(
        "--max-wait", metavar="SECONDS", type=float, help="exit 75 rather than wait longer"
    )
    add = parser.add_subparsers(dest="action", required=True).add_parser
    add("run", parents=[shared], help="wait, then run a command").add_argument(
        "command", nargs=argparse.REMAINDER
    )
    add("wait", parents=[shared], help="wait for a turn")
    add("cooldown", parents=[shared], help="hold every caller, as after a 429").add_argument(
        "seconds"
    )
    add("clear", parents=[shared], help="end the cooldown")
    add("status", parents=[shared], help="show the queue").add_argument(
        "--json", action="store_true"
    )
    return parser.parse_args(argv)


def run(limiter: RateLimiter, command: list[str], max_wait: float | None) -> int:
    if not command:
        raise RateLimitError(
            "Nothing to run. Put the command after two dashes: rate_limit.py run -- COMMAND..."
        )
    if not shutil.which(command[0]):
        raise CannotRun(
            f"Nothing run: {command[0]!r} was not found, or is not executable. Check its path."
        )
    limiter.wait(max_wait)
    try:
        if sys.platform == "win32":
            return subprocess.call(command)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execvp(
            command[0], command
        )  # the streams, the signals and the exit status are now the command's own
    except OSError as error:
        raise CannotRun(
            f"Nothing run: {command[0]!r}: {error.strerror}. Check its #! line."
        ) from error


def perform(args: argparse.Namespace) -> int:
    limiter = RateLimiter(args.file, args.interval if args.rate is None else parse_rate(args.rate))
    if args.max_wait is not None and not args.max_wait >= 0:
        raise BadRate("--max-wait needs 0 or more seconds, as in 0, 30 or inf.")
    if args.action == "run":
        return run(
            limiter, args.command[1:] if args.command[:1] == ["--"] else args.command, args.max_wait
        )
    if args.action == "wait":
        limiter.wait(args.max_wait)
        return 0
    if args.action == "cooldown":
        limiter.cooldown(args.seconds)
    if args.action == "clear":
        limiter.clear()
    status = limiter.status()
    print(json.dumps(asdict(status)) if getattr(args, "json", False) else status)
    return 0


def main(argv: list[str] | None = None) -> int:
    try:
        return perform(parse_arguments(argv))
    except RateLimitError as error:
        print(error, file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main())
