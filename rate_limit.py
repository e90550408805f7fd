#!/usr/bin/env python3
# /// script
# requires-python = ">=3.11"
# dependencies = ["filelock>=3.13; sys_platform == 'win32'"]
# ///
"""Space out calls from any number of processes and threads, first come, first served.

    rate_limit.py run --rate 30/min -- COMMAND...     wait for a turn, then become COMMAND
    rate_limit.py wait | cooldown SECONDS | clear | status [--json]
    RateLimiter(path, interval).wait()                from Python; also `with`, or a decorator

Exit: 0 done, 2 bad input, 75 the wait would be too long or the lock is kept.
`run` ends as COMMAND does, or with 127 if it cannot start.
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
import stat
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ContextDecorator, suppress
from dataclasses import asdict, dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Self, TypeVar

LIBRARY = Path(__file__).resolve().with_name("lib")  # where `apply` puts the dependencies
if LIBRARY.is_dir():
    sys.path.append(str(LIBRARY))

VERSION = "0.3.0"  # a copy of the one in teamwire/core/version.py
FORMAT = 1
DEFAULT_RATE = "30/min"
LONG_COOLDOWN = 600.0  # by default a caller is refused rather than kept through a longer one
LONGEST = 31 * 86400.0  # no interval or cooldown is longer
GRACE = 0.25  # a waiter later than this does not hold up those behind it
HEAD_START = 0.02  # over a script that polls, when it had the last turn
CLOCK_NOISE = 0.005  # two clocks may disagree by this much though neither was set
LOCK_PATIENCE = 1.0
LOCK_KEPT = 10.0  # `wait` outlasts a slow holder, but not one that keeps the lock this long
LOOK_AGAIN = 5.0  # nothing wakes a sleeper when those ahead die or a cooldown is ended
UNITS = {"s|secs?|seconds?": 1, "m|mins?|minutes?": 60, "h|hrs?|hours?": 3600, "d|days?": 86400}
TIME_FIELDS = ("now", "uptime", "interval", "last_call", "stamp")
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
    if match:
        calls, length, unit = match.groups()
        for names, unit_seconds in UNITS.items():
            if re.fullmatch(names, unit):
                with suppress(ValueError, ZeroDivisionError):
                    return checked(float(length or 1) * unit_seconds / float(calls), "rate")
    raise BadRate(
        f"{text[:40]!r} is not a rate. "
        "Give a number of calls above 0, as in 30/min, 2/s, 500/hour or 1/5s."
    )


def checked(seconds: float | str, what: str) -> float:
    with suppress(ValueError):
        if 0 < float(seconds) <= LONGEST:
            return float(seconds)
    raise BadRate(
        f"{seconds!r:.40} is not a usable {what}. "
        "Give seconds above 0 and up to 31 days, as in 2 or 0.5."
    )


def when(seconds: float) -> str:
    """The moment that is this far away, in words."""
    moment = time.localtime(math.ceil(time.time() + seconds))
    hours, minutes = divmod(round(seconds / 60), 60)
    if seconds < 120:
        span = f"{seconds:.1f} s"
    elif hours:
        span = f"{hours} h {minutes} min"
    else:
        span = f"{minutes} min"
    return f"at {time.strftime('%Y-%m-%d %H:%M:%S %Z', moment)} (in {span})"


class Waiter(NamedTuple):
    ticket: int
    due: float  # its turn, by which it will have looked again
    interval: float
    host: str
    pid: int


def for_any_key(cause: str) -> str:
    return re.sub(r"^(\S+)#\w+", r"\1", cause)


class Hold(NamedTuple):
    """One cooldown. Its cause is "HOST", "HOST MODEL", or empty if it was set by hand.

    "HOST#MARK" in place of the host confines it to the one API key that has this mark.
    """

    cause: str
    until: float
    test_at: float  # when a caller that can report the outcome may try one call
    is_copy: bool = False  # of a hold that is kept elsewhere, as in Redis

    def covers(self, scope: str) -> bool:
        """A caller that does not say what it calls might be calling anything."""
        fits = (f"{each} ".startswith(f"{self.cause} ") for each in (scope, for_any_key(scope)))
        return not scope or not self.cause or any(fits)

    def shifted(self, seconds: float) -> Self:
        return self._replace(until=self.until + seconds, test_at=self.test_at + seconds)

    def status(self, now: float) -> "HoldStatus":
        will_be_tested = self.cause and self.test_at < self.until
        test_in = max(0.0, self.test_at - now) if will_be_tested else None
        return HoldStatus(for_any_key(self.cause), self.until - now, test_in)


@dataclass(frozen=True)
class HoldStatus:
    cause: str
    seconds: float
    test_in: float | None

    def __str__(self) -> str:
        hold = f"{self.cause}: hold ends {when(self.seconds)}"
        return hold if self.test_in is None else f"{hold}, next test {when(self.test_in)}"


@dataclass(frozen=True)
class Status:
    interval: float
    waiting: int
    cooldown: float  # seconds left of the longest hold
    cause: str
    holds: tuple[HoldStatus, ...] = ()

    def __str__(self) -> str:
        cooldown = f"cooldown ends {when(self.cooldown)}" if self.cooldown else "no cooldown"
        pace = f"interval {self.interval:g} s ({60 / self.interval:g}/min)"
        holds = "".join(f"\n  {hold}" for hold in self.holds if hold.cause)
        return f"{pace}, {self.waiting} waiting, {cooldown}{holds}"


@dataclass
class Line:
    """The state of one queue. Times are seconds since 1970, by the clock that read `now`.

    An outsider is a script that knows of no line, and only polls and writes the status file.
    """

    now: float = 0.0
    uptime: float = 0.0
    interval: float = parse_rate(DEFAULT_RATE)
    last_call: float = 0.0
    stamp: float = 0.0  # what we last put in the status file, to tell it from an outsider's
    was_outsider: bool = False  # the last call was an outsider's
    boot: str = ""  # which start of which machine `uptime` counts from
    holds: list[Hold] = field(default_factory=list)  # the longest first
    waiters: list[Waiter] = field(default_factory=list)
    read_at: float = 0.0  # `now` by the reader's monotonic clock; of no use to the next reader

    @classmethod
    def load(cls, data: bytes, now: float, uptime: float) -> Self:
        """Garbage reads as an empty line: its waiters keep their tickets, and rejoin in order."""
        read_at = time.monotonic()
        with suppress(ValueError, TypeError, KeyError, OverflowError, RecursionError):
            first_row = data.partition(b"\n")[0]
            line = cls._from_saved(json.loads(first_row.decode("utf-8-sig")))
            if line.is_sane():
                line.advance(now, uptime)
                line.read_at = read_at
                return line
        return cls(now, uptime, boot=BOOT, read_at=read_at)

    @classmethod
    def _from_saved(cls, saved: dict[str, Any]) -> Self:
        if saved["version"] > FORMAT:
            raise RateLimitError(
                "This queue is kept by a newer rate_limit.py. Replace this copy with that one."
            )
        times: dict[str, Any] = {key: float(saved[key]) for key in TIME_FIELDS}
        waiters = [
            Waiter(int(ticket), float(due), float(interval), host, int(pid))
            for ticket, due, interval, host, pid in saved["waiters"]
        ]
        if "holds" in saved:
            rows = saved["holds"]
        else:  # an older copy wrote last, and it keeps only the longest
            rows = [
                (saved["cause"], saved["held_until"], times["last_call"] + LONG_COOLDOWN, False)
            ]
        holds = [
            Hold(str(cause), float(until), float(test_at), bool(is_copy))
            for cause, until, test_at, is_copy in rows
        ]
        was_outsider = bool(saved.get("was_outsider"))
        boot = str(saved.get("boot", ""))
        return cls(**times, was_outsider=was_outsider, boot=boot, holds=holds, waiters=waiters)

    def is_sane(self) -> bool:
        ends = [waiter.due + waiter.interval for waiter in self.waiters]
        ends += [moment for hold in self.holds for moment in (hold.until, hold.test_at)]
        times = [getattr(self, key) for key in TIME_FIELDS]
        ends_in_time = max(ends, default=0) - self.now < 12 * LONGEST
        return math.isfinite(sum(times + ends)) and 0 < self.interval <= LONGEST and ends_in_time

    def dump(self) -> bytes:
        for_older_copies = {"held_until": self.held_until(), "cause": self.cause}
        return json.dumps({"version": FORMAT, **vars(self), **for_older_copies}).encode() + b"\n"

    def advance(self, now: float, uptime: float) -> None:
        """Move every time along with the clock if that was set, so that no wait changes."""
        jump = now - self.now - self._time_passed(now, uptime)
        if abs(jump) > CLOCK_NOISE:
            self.last_call += jump
            self.holds = [hold.shifted(jump) for hold in self.holds]
            self.waiters = [waiter._replace(due=waiter.due + jump) for waiter in self.waiters]
        self.now = now
        self.uptime = uptime
        self.boot = BOOT
        self.last_call = min(self.last_call, now)
        self.holds = [hold for hold in self.holds if now < hold.until]
        self.waiters = [
            waiter for waiter in self.waiters if now < waiter.due + GRACE and is_alive(waiter)
        ]

    def _time_passed(self, now: float, uptime: float) -> float:
        by_clock = now - self.now
        by_uptime = uptime - self.uptime
        if self.boot and BOOT:
            return max(0.0, by_uptime if self.boot == BOOT else by_clock)
        # There may have been a restart, so believe the clock that moved less.
        return min((step for step in (by_clock, by_uptime) if step >= 0), default=0.0)

    def held_until(self, scope: str = "") -> float:
        return max((hold.until for hold in self.holds if hold.covers(scope)), default=0.0)

    @property
    def cooldown(self) -> float:
        return max(0.0, self.held_until() - self.now)

    @property
    def cause(self) -> str:
        return self.holds[0].cause if self.holds else ""

    def claim(
        self, ticket: int, interval: float | None, max_wait: float | None, scope: str = ""
    ) -> tuple[int, float]:
        """Take the turn, or a place in line. Returns the ticket and the seconds to sleep.

        A newcomer has ticket 0. No sleep means that the turn is taken.
        """
        self.interval = interval or self.interval
        ticket = ticket or self.new_ticket()
        self.leave(ticket)
        ahead = [waiter for waiter in self.waiters if waiter.ticket < ticket]
        opens = max(self.now, self.held_until(scope))
        due = self._first_free_turn(ahead, opens)
        delay = due - self.now
        if delay <= 0:
            self.last_call = self.now
            self.was_outsider = False
            return ticket, 0.0
        if max_wait is None:
            is_too_long = opens - self.now > LONG_COOLDOWN
        else:
            is_too_long = delay > max_wait
        if is_too_long:
            raise WaitTooLong(delay)
        self.waiters.insert(len(ahead), Waiter(ticket, due, self.interval, HOST, os.getpid()))
        is_next = all(waiter.due > due for waiter in ahead)
        if not is_next:  # look again between two turns, so as never to keep the next from the lock
            delay -= self.interval / 2
        return ticket, delay

    def new_ticket(self, waited: float = 0.0) -> int:
        """When the caller came, in microseconds: no race for the lock or lost line changes that."""
        tickets = [waiter.ticket for waiter in self.waiters]
        was_clock_set_back = tickets and tickets[-1] > self.now * 1e6
        ticket = tickets[-1] if was_clock_set_back else int((self.now - waited) * 1e6)
        while ticket in tickets:
            ticket += 1
        return ticket

    def _first_free_turn(self, ahead: list[Waiter], opens: float) -> float:
        """The first turn that delays nobody ahead. Those who died or are held leave gaps."""
        previous_call = self.last_call
        for waiter in sorted(ahead, key=attrgetter("due")):
            turn = max(previous_call + self.interval, opens)
            if turn + waiter.interval <= waiter.due:
                return turn
            previous_call = max(previous_call + waiter.interval, self.now, waiter.due)
        return max(previous_call + self.interval, opens)

    def leave(self, ticket: int) -> None:
        self.waiters = [waiter for waiter in self.waiters if waiter.ticket != ticket]

    def hold(self, seconds: float, cause: str) -> float:
        """Start a cooldown. Returns what was left of the longest one before."""
        before = self.cooldown
        self.add(Hold(cause, self.now + seconds, self.now + LONG_COOLDOWN))
        return before

    def add(self, new: Hold) -> None:
        """Of the holds with one cause, only the longest is kept."""
        by_length = sorted([*self.holds, new], key=attrgetter("until"))
        longest = {hold.cause: hold for hold in by_length}
        self.holds = sorted(longest.values(), key=attrgetter("until"), reverse=True)

    def release(self) -> None:
        self.holds = []

    def time_to_publish(self) -> float:
        """The last call, dated ahead where that must hold outsiders back."""
        published = self.last_call
        if self.was_outsider and self.waiters:
            published += HEAD_START  # or an outsider would win every race
        return max(published, self.held_until())

    def status(self, interval: float | None) -> Status:
        waiting = len(self.waiters)
        holds = tuple(hold.status(self.now) for hold in self.holds)
        cause = for_any_key(self.cause)
        return Status(interval or self.interval, waiting, self.cooldown, cause, holds)


# The system and the files


def boot_and_process_table() -> tuple[str, str]:
    """Empty where the system does not say."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text(), os.readlink("/proc/self/ns/pid")
    return "", ""


# Found at import, because the first hash takes milliseconds: too long to spend under the lock.
# HOST is equal only where process ids mean the same. Two machines or containers may share a name.
BOOT, PROCESS_TABLE = boot_and_process_table()
HOST = hashlib.sha256(f"{platform.node()}{BOOT}{PROCESS_TABLE}".encode()).hexdigest()[:8]


def is_alive(waiter: Waiter) -> bool:
    """False only if the process is surely gone. Others are dropped when they miss their turn."""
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
    agents_own_home = Path(os.environ.get("HERMES_HOME", ""), "home")
    if sys.platform != "win32" and home == agents_own_home:
        import pwd

        home = Path(pwd.getpwuid(os.getuid()).pw_dir)
    return home / ".hermes" / "api_rate_limit"


def rights_in(place: Path) -> int:
    """The owner's, and those of users who may write there, with whom it is shared on purpose."""
    mode = place.stat().st_mode
    if mode & stat.S_IWOTH:
        return 0o700 if mode & stat.S_ISVTX else 0o777  # nobody chose to share /tmp
    return 0o770 if mode & stat.S_IWGRP else 0o700


def make_private(path: Path) -> None:
    """Whoever can so much as read the lock can keep it, and so stop every caller."""
    with suppress(OSError):  # it is missing, or another's
        path.chmod(path.stat().st_mode & (rights_in(path) | rights_in(path.parent)))


def open_shared(path: str) -> int:
    flags = os.O_RDWR | getattr(os, "O_BINARY", 0)
    try:
        return os.open(path, flags)
    except FileNotFoundError:
        folder = Path(path).parent
        nearest = next(filter(Path.exists, Path(path).parents))
        folder.mkdir(rights_in(nearest), parents=True, exist_ok=True)
        return os.open(path, flags | os.O_CREAT, 0o666 & rights_in(folder))


class SharedFile:
    """Rewritten in place, which costs far less than a rename. Readers survive a torn write."""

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
        """Returns how to unlock. Each call opens the file anew, so threads exclude each other."""
        descriptor = open_shared(path)

        def unlock() -> None:
            # Closing is not enough if a fork has copied the descriptor.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)

        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            was_deleted = os.fstat(descriptor).st_nlink == 0  # and so it guards nothing
            if not was_deleted:
                return unlock
        os.close(descriptor)
        return None


def lock(path: str, is_urgent: bool = False) -> Callable[[], None]:
    """Returns how to unlock. It polls, since a blocking flock cannot give up on a stuck holder."""
    deadline = time.monotonic() + LOCK_PATIENCE
    pause = 0.0002  # a holder needs only microseconds
    # A crowd of newcomers must not keep out those whose turn is near.
    growth, longest_pause = (2, 0.002) if is_urgent else (4, 0.05)
    while not (unlock := try_lock(path)):
        if time.monotonic() > deadline:
            raise LockBusy(
                f"A running process is keeping {path} locked. Try again, or stop that process."
            )
        time.sleep(pause)
        pause = min(pause * growth, longest_pause)
    return unlock


def read_stamp(status: SharedFile) -> float:
    with suppress(ValueError):
        stamp = float(status.data.decode("utf-8-sig"))
        if math.isfinite(stamp):
            return stamp
    return os.fstat(status.descriptor).st_mtime  # whoever spoiled it may have made a call just then


def is_another_file(path: str) -> bool:
    """One that was named by mistake, and must be neither overwritten nor made private."""
    if not os.path.exists(path) or os.path.exists(f"{path}.queue"):
        return False
    if os.path.isfile(path):
        with open(path, "rb") as file, suppress(ValueError):
            float(file.read(1000).decode("utf-8-sig").strip() or 0)
            return False
    return True


def nap(seconds: float) -> None:
    time.sleep(min(seconds, LOOK_AGAIN))


class Queue(ContextDecorator):
    """Waiting in a Line, wherever it is kept. With no interval, that line's last one applies."""

    name: str

    def __init__(self, interval: float | None) -> None:
        self.interval = None if interval is None else checked(interval, "interval")

    def update(self, change: Callable[[Line], T], is_urgent: bool = False) -> T:
        """Load the line, change it and save it, with all other callers shut out."""
        raise NotImplementedError

    def wait(
        self, max_wait: float | None = None, sleep: Callable[[float], object] = nap, scope: str = ""
    ) -> float:
        """Block until it is this caller's turn, and return the seconds waited.

        Raises WaitTooLong as soon as the turn is known to be more than `max_wait` away, or, with no
        `max_wait`, on meeting a cooldown of over ten minutes. A `sleep` may end early, and one that
        raises gives up the place in line. `scope` is "HOST MODEL", to pass the holds on others.
        """
        started = time.monotonic()
        arrived = time.time()
        next_look = started
        ticket = 0

        def time_left() -> float | None:
            return None if max_wait is None else max_wait - (time.monotonic() - started)

        def claim(line: Line) -> tuple[int, float, float]:
            place = ticket or line.new_ticket(waited=max(0.0, time.time() - arrived))
            return *line.claim(place, self.interval, time_left(), scope), line.read_at

        def gives_up_on_lock() -> bool:
            left = time_left()
            is_kept = time.monotonic() - next_look > LOCK_KEPT
            is_out_of_time = left is not None and left <= 0
            return is_out_of_time or (is_kept and max_wait != math.inf)

        try:
            while True:
                try:
                    ticket, delay, looked = self.update(claim, is_urgent=ticket > 0)
                except LockBusy:
                    if gives_up_on_lock():
                        raise
                    sleep(0.01)
                    continue
                if not delay:
                    return time.monotonic() - started
                # Reading and writing a long line takes time, which is part of the wait.
                sleep(max(0.0, looked + delay - time.monotonic()))
                next_look = time.monotonic()
        except BaseException:
            if ticket:
                with suppress(RateLimitError):
                    self.update(lambda line: line.leave(ticket))
            raise

    def cooldown(self, seconds: float, cause: str = "") -> float:
        """Hold the callers that `cause` covers. Returns what was left of the cooldown before."""
        seconds = checked(seconds, "cooldown")
        return self.update(lambda line: line.hold(seconds, cause))

    def clear(self) -> None:
        """End every cooldown now."""
        self.update(Line.release)

    def status(self) -> Status:
        return self.update(lambda line: line.status(self.interval))

    def __enter__(self) -> Self:
        self.wait()
        return self

    def __exit__(self, *_: object) -> None:
        """Only the starts of calls are spaced, so there is nothing to give back."""


class RateLimiter(Queue):
    """The queue of one machine.

    PATH, the status file, holds the time of the last call. PATH.queue holds the line, and PATH.lock
    guards both.
    """

    def __init__(
        self, path: str | os.PathLike[str] | None = None, interval: float | None = None
    ) -> None:
        super().__init__(interval)
        self.name = os.path.realpath(os.path.expanduser(path or default_file()))
        self._unchecked = [f"{self.name}{suffix}" for suffix in ("", ".queue", ".lock")]

    def update(self, change: Callable[[Line], T], is_urgent: bool = False) -> T:
        try:
            if self._unchecked and is_another_file(self.name):
                raise RateLimitError(
                    f"{self.name} exists and is no queue, so it is left alone. Name a new file."
                )
            unchecked, self._unchecked = self._unchecked, []
            for path in unchecked:
                make_private(Path(path))
            unlock = lock(f"{self.name}.lock", is_urgent)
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
            stamp = line.stamp if is_new else read_stamp(status)
            if stamp != line.stamp:
                line.last_call = max(line.last_call, min(stamp, line.now))
                line.was_outsider = True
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
    actions = parser.add_subparsers(dest="action", required=True)

    def action(name: str, meaning: str) -> Parser:
        return actions.add_parser(name, parents=[shared], help=meaning)

    action("run", "wait, then run a command").add_argument("command", nargs=argparse.REMAINDER)
    action("wait", "wait for a turn")
    action("cooldown", "hold every caller, as after a 429").add_argument("seconds")
    action("clear", "end every cooldown")
    action("status", "show the queue").add_argument("--json", action="store_true")
    return parser.parse_args(argv)


def run(limiter: RateLimiter, command: list[str], max_wait: float | None) -> int:
    if not command:
        raise RateLimitError(
            "Nothing to run. Put the command after two dashes: rate_limit.py run -- COMMAND..."
        )
    program = command[0]
    if not shutil.which(program):
        raise CannotRun(
            f"Nothing run: {program!r} was not found, or is not executable. Check its path."
        )
    limiter.wait(max_wait)
    try:
        if sys.platform == "win32":
            return subprocess.call(command)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execvp(program, command)  # it takes over the streams, the signals and the exit status
    except OSError as error:
        raise CannotRun(
            f"Nothing run: {program!r}: {error.strerror}. Check its #! line."
        ) from error


def perform(args: argparse.Namespace) -> int:
    interval = args.interval if args.rate is None else parse_rate(args.rate)
    limiter = RateLimiter(args.file, interval)
    is_usable_wait = args.max_wait is None or args.max_wait >= 0
    if not is_usable_wait:
        raise BadRate("--max-wait needs 0 or more seconds, as in 0, 30 or inf.")
    if args.action == "run":
        command = args.command[1:] if args.command[:1] == ["--"] else args.command
        return run(limiter, command, args.max_wait)
    if args.action == "wait":
        limiter.wait(args.max_wait)
        return 0
    if args.action == "cooldown":
        limiter.cooldown(args.seconds)
    if args.action == "clear":
        limiter.clear()
    status = limiter.status()
    if args.action == "status" and args.json:
        fields = asdict(status)
        if not any(hold.cause for hold in status.holds):  # then `cooldown` tells all
            del fields["holds"]
        print(json.dumps(fields))
    else:
        print(status)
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
