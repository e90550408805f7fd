"""What a gate does: get in front of one of Hermes's platform adapters, and name a place."""

from __future__ import annotations

import asyncio
import concurrent.futures
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple

from teamwire.core.records import Record
from teamwire.core.secrets import redact
from teamwire.core.team import Team

# `admit` is for a command, and also overrules Hermes's own filter of topics.
Decision = Literal["drop", "pass", "admit"]


class Ruling(NamedTuple):
    decision: Decision
    content: str = ""  # of what is admitted: the words that Hermes is to read


Judge = Callable[[Record, bool], Awaitable[Ruling]]  # the raw message, and whether a bot sent it
MayPress = Callable[[str, str], bool]  # an approval's button, by the ids of the user and the chat


class Gate:
    """Shows `judge` each message before Hermes sees it.

    `client` is the platform library's own. It is None on Hermes 0.19, which has yet to build it.
    """

    hears_menu = False  # whether a command from the bot's menu is a message that every agent gets

    def __init__(
        self,
        team: Team,
        adapter: Any,
        client: Any,
        judge: Judge,
        may_press: MayPress,
        backlog: Backlog,
    ) -> None:
        self.team = team
        self.adapter = adapter
        self.client = client
        self.judge = judge
        self.may_press = may_press
        self.backlog = backlog

    def install(self) -> None:
        raise NotImplementedError

    def place(self, channel: str) -> Record:
        """The fields of Hermes's session source for a topic or channel of the team."""
        raise NotImplementedError

    async def read_backlog(self) -> None:
        """Return once all that was posted while the bot was down has been judged."""
        raise NotImplementedError

    async def wait_for_quiet(self) -> None:
        """Return once all that has been posted so far has been judged."""
        raise NotImplementedError

    async def replay(self, update: Record, words: str) -> bool:
        """Have the adapter read a person's message, with these words. False if it declines."""
        raise NotImplementedError

    def is_in_journal(self, event: Any) -> bool:
        """Whether Hermes made this event of a message that came before the gate was in place."""
        return False


# --- Catching up: all that came while the bot was down is judged before any turn starts ---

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
