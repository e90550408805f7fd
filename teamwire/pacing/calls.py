"""One model call's turn in its account's queue: the wait, and what a refusal means for all."""

from __future__ import annotations

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache

from rate_limit import LONG_COOLDOWN, Line, LockBusy, Queue, RateLimitError, WaitTooLong, when
from teamwire.pacing.hints import Hint

log = logging.getLogger(__name__)
BACKOFF = (5.0, 10.0, 20.0, 40.0, 60.0)  # for refusals in a row that come with no hint
UNDATED_QUOTA = 1800.0  # how long to leave a spent quota alone when nobody says when it returns
STOP_CHECK = 0.1

_refusals_in_a_row: Counter[str] = Counter()


class OnHold(ValueError):
    """Worded for Hermes, which fails the turn on a ValueError and posts its text.

    Words such as "quota" or "rate limit" would make it mark the login as spent, and "retrying in"
    keeps it from posting a second, generic error.
    """

    def __init__(self, seconds: float) -> None:
        minutes = math.ceil(seconds / 60)
        super().__init__(
            "Not done: model calls on this account are on hold. "
            f"Retrying in {minutes} min should work."
        )


@dataclass(frozen=True)
class Account:
    """What one profile's calls need.

    `queue_for("")` is its queue, and `queue_for(host)` that host's spare one.
    """

    queue_for: Callable[[str], Queue | None]
    clear_command: Callable[[Queue], str]
    tell: Callable[[str], object] | None

    def queue(self, host: str) -> Queue | None:
        """One provider's cooldown must not stop calls to another, such as Hermes's fallback."""
        queue = self.queue_for("")
        with suppress(LockBusy):  # left to `wait`, which outlasts a slow holder
            if queue and queue.status().cause not in ("", host):
                return self.queue_for(host)
        return queue


class Call:
    """With no account, or with pacing off, every step does nothing."""

    def __init__(self, account: Account | None, host: str, stopped: Callable[[], bool]) -> None:
        self.account = account
        self.host = host
        self._stopped = stopped
        self._queue: Queue | None = None
        self._granted = 0.0

    def wait(self, max_wait: float = LONG_COOLDOWN) -> None:
        """Raises OnHold if the turn is too far away, and InterruptedError if told to stop."""
        with _unpaced_if_broken():
            self._queue = self.account.queue(self.host) if self.account else None
            if self._queue:
                self._queue.wait(max_wait, self._sleep)
            self._granted = time.monotonic()

    def start(self) -> None:
        """The request is leaving. Count the gap from here, however long it took to get ready."""
        if not self._queue:
            return
        if time.monotonic() - self._granted >= (self._queue.interval or 0):
            self.wait()  # the next caller may have gone in the meantime
            return
        with _unpaced_if_broken():
            self._queue.update(_stamp)

    def succeeded(self) -> None:
        if self._queue:
            del _refusals_in_a_row[self._queue.name]

    def refused(self, hint: Hint) -> float:
        """Hold everybody, tell the chat if a long wait begins, and return the seconds held."""
        with _unpaced_if_broken():
            if not self.account:
                return 0.0
            queue = self.account.queue(self.host)
            if queue:
                seconds = hint.seconds or (UNDATED_QUOTA if hint.spent else _backoff(queue.name))
                held_before = queue.cooldown(seconds, self.host)
                if held_before <= LONG_COOLDOWN < seconds:
                    notice = _notice(self.host, hint, seconds, self.account.clear_command(queue))
                    _tell(self.account, notice)
                return seconds
        return 0.0

    def _sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while not self._stopped():
            left = end - time.monotonic()
            if left <= 0:
                return
            time.sleep(min(left, STOP_CHECK))
        raise InterruptedError("Stopped while waiting for a turn to call the model.")


def _stamp(line: Line) -> None:
    line.last_call = line.now


def _backoff(queue_name: str) -> float:
    _refusals_in_a_row[queue_name] += 1
    return BACKOFF[min(_refusals_in_a_row[queue_name], len(BACKOFF)) - 1]


def _notice(host: str, hint: Hint, seconds: float, clear_command: str) -> str:
    cause = "says this account's quota or credit is spent" if hint.spent else "asks for a long wait"
    return (
        f"The model provider ({host}) {cause}, "
        f"so the agents on this account make no calls for now. Try again {when(seconds)}. "
        f"To go on sooner, as after adding credit, run: {clear_command}"
    )


def _tell(account: Account, notice: str) -> None:
    log.warning("%s", notice)
    try:
        if account.tell:
            account.tell(notice)
    except Exception as error:  # the hold stands even if the chat is down
        log.warning("Could not post that notice: %s", type(error).__name__)


@contextmanager
def _unpaced_if_broken() -> Iterator[None]:
    """A bad setting or an unwritable file must not silence the agent."""
    try:
        yield
    except WaitTooLong as error:
        raise OnHold(error.seconds) from None
    except RateLimitError as error:
        _warn_once(f"Model calls are not being paced. {error}")


@cache
def _warn_once(text: str) -> None:
    log.warning("%s", text)


Turn = Call  # its released name
