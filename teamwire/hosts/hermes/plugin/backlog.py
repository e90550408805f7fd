"""Catching up: all that came while the bot was down is judged before any turn starts."""

import asyncio
import concurrent.futures
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

from teamwire.core.secrets import redact

log = logging.getLogger("teamwire")

Step = Callable[[], Awaitable[Any]]

SECONDS_BETWEEN_LOOKS = 2


class Backlog:
    def __init__(self) -> None:
        self._reading: asyncio.Future[None] | None = None
        self._looking: concurrent.futures.Future[None] | None = None
        self._heard_until = 0.0

    @property
    def is_read(self) -> bool:
        return bool(self._reading and self._reading.done() and not self._reading.cancelled())

    def begin(self, read: Step) -> None:
        """`read` returns once every missed message has been judged."""
        if self._reading:
            self._reading.cancel()
        self._reading = asyncio.ensure_future(attempt(read, "read what it had missed"))

    async def wait(self) -> None:
        while self._reading and not self._reading.done():
            await asyncio.wait([self._reading])

    def heard_until(self, wait_for_quiet: Step, loop: asyncio.AbstractEventLoop) -> float:
        """For the keeper's threads. Asking begins a new look, for the next time that it asks."""
        if self.is_read and (not self._looking or self._looking.done()):
            self._looking = asyncio.run_coroutine_threadsafe(self._look(wait_for_quiet), loop)
        return self._heard_until

    async def _look(self, wait_for_quiet: Step) -> None:
        began = time.time()
        try:
            await wait_for_quiet()
            self._heard_until = began
        finally:
            await asyncio.sleep(SECONDS_BETWEEN_LOOKS)


async def attempt(step: Step, what: str) -> None:
    """Whatever fails, the agent must not stay deaf."""
    try:
        await step()
    except Exception as error:
        log.warning("Teamwire could not %s: %s", what, redact(repr(error)))
