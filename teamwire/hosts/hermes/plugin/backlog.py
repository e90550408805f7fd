"""Catching up: all that came while the bot was down is judged before any of it is acted on."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from teamwire.agent.keeper import Keeper
from teamwire.core.secrets import redact
from teamwire.core.store import Record

log = logging.getLogger("teamwire")

Step = Callable[[], Awaitable[Any]]

POLL_SECONDS = 0.1
LONGEST_WAIT_FOR_CANCEL = 40  # seconds; the last agent in the roster answers one after 31


class Held(NamedTuple):
    task: str  # that it begins
    hand_over: Step


class Backlog:
    """Keeps people's messages from Hermes meanwhile, since a later one may cancel them."""

    def __init__(self, keeper: Keeper) -> None:
        self.keeper = keeper
        self.team = keeper.team
        self._reading: asyncio.Future[None] | None = None
        self._held: deque[Held] = deque()

    @property
    def is_read(self) -> bool:
        return bool(self._reading and self._reading.done() and not self._reading.cancelled())

    def begin(self, read: Step) -> None:
        """`read` returns once every missed message has been judged."""
        if self._reading:
            self._reading.cancel()
        self._reading = asyncio.ensure_future(self._catch_up(read))

    async def wait(self) -> None:
        while self._reading and not self._reading.done():
            await asyncio.wait([self._reading])

    def hold(self, raw: Record, hand_over: Step) -> None:
        task = self.keeper.task_begun_by(raw)
        self._held.append(Held(task, hand_over))
        self._show_held()

    async def _catch_up(self, read: Step) -> None:
        await attempt(read, "read what it had missed")
        await attempt(self._wait_for_cancels, "work out what was cancelled")
        while self._held:
            held = self._held.popleft()
            if not (held.task and self.keeper.guard.journal.is_cancelled(held.task)):
                await attempt(held.hand_over, "give Hermes a message that it had missed")
        self._show_held()

    async def _wait_for_cancels(self) -> None:
        async with asyncio.timeout(LONGEST_WAIT_FOR_CANCEL):
            while self.keeper.display.cancels.is_undecided:
                await asyncio.sleep(POLL_SECONDS)

    def _show_held(self) -> None:
        self.keeper.board.note_queued_in_host({held.task for held in self._held if held.task})


async def attempt(step: Step, what: str) -> None:
    """Whatever fails, the agent must not stay deaf."""
    try:
        await step()
    except Exception as error:
        log.warning("Teamwire could not %s: %s", what, redact(repr(error)))
