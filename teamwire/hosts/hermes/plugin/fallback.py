"""The fallback gate's host: it starts turns with `inject_message`, and needs no private name.

Hermes does not say whether a session is busy, so this counts the events that are under way, and
starts a turn only when there is none.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from teamwire.agent.keeper import Conversation
from teamwire.core.store import Record
from teamwire.hosts.hermes.plugin.adapter import AdapterHost, as_plain_text
from teamwire.hosts.hermes.plugin.run import Run, current_run

if TYPE_CHECKING:
    from teamwire.hosts.hermes.plugin.member import Member

SETTLING_SECONDS = 1  # Hermes frees a session a moment after it reports the end
REFUSAL_SECONDS = 5  # between tries, while Hermes takes no message from a plugin
BEGINNING_SECONDS = 20  # of idleness, after which a message that Hermes took is known to be lost


def marker_of(turn: Record) -> str:
    return f"[Turn {turn['id']}]"


class InjectingHost(AdapterHost):
    gate = "fallback"

    def __init__(self, member: Member, inject: Callable[..., bool]) -> None:
        super().__init__(member)
        self._inject = inject
        self._people = self.team.people()
        self._runs: dict[object, tuple[Any, Run]] = {}  # with its event, by task
        self._injected: Record | None = None  # a turn that has yet to begin
        self._idle_from = 0.0

    def conversation_of(self, source: Any) -> Conversation:
        return Conversation(f"{source.chat_id}:{source.thread_id}", source.to_dict())

    def conversation_for(self, item: Record) -> Conversation:
        """Hermes starts a turn only in the name of a person whom it allows."""
        session = dict(item.get("session") or self._place_of(item))
        if self._people and session.get("user_id") not in self._people:
            session["user_id"] = self._people[0]
        if session["chat_type"] != "dm":
            session["user_name"] = item["from"]
        return self.conversation_of(self._source(session))

    def is_idle(self, conversation: Conversation) -> bool:
        is_quiet = not self._runs and time.monotonic() >= self._idle_from
        return self.member.may_start_turns() and self.is_connected() and is_quiet

    def start(self, turn: Record, item: Record, text: str) -> bool:
        self._idle_from = time.monotonic()
        self._injected = turn
        if self._inject(f"{marker_of(turn)}\n{as_plain_text(text)}", origin=turn["session"]):
            return True
        self._injected = None
        self._idle_from += REFUSAL_SECONDS
        return False

    def claim(self, message: str) -> Record | None:
        turn = self._injected
        if not turn or marker_of(turn) not in message:
            return None
        self._injected = None
        return turn

    def tend(self) -> None:
        turn = self._injected
        if turn and not self._runs and time.monotonic() > self._idle_from + BEGINNING_SECONDS:
            self._injected = None
            problem = "Hermes did not begin it. A person should run `setup_team.py check`."
            self.member.keeper.end_turn(turn, problem, failed=True)

    def _wrap(self, adapter: Any) -> None:
        super()._wrap(adapter)
        on_start = adapter.on_processing_start
        on_complete = adapter.on_processing_complete

        async def on_processing_start(event: Any) -> None:
            self._open_run(event)
            await on_start(event)

        async def on_processing_complete(event: Any, outcome: Any) -> None:
            self._close_run(event, was_cancelled=outcome.name == "CANCELLED")
            await on_complete(event, outcome)

        adapter.on_processing_start = on_processing_start
        adapter.on_processing_complete = on_processing_complete

    def _open_run(self, event: Any) -> None:
        task = asyncio.current_task()
        if task not in self._runs:  # else a queued message, which the same run takes on
            run = self._new_run(event)
            self._runs[task] = event, run
            current_run.set(run)

    def _close_run(self, event: Any, was_cancelled: bool) -> None:
        task = asyncio.current_task()
        first_event, run = self._runs.get(task, (None, None))
        if not run or event is not first_event:
            return
        run.is_over = True
        self._idle_from = time.monotonic() + SETTLING_SECONDS
        del self._runs[task]
        run.was_cancelled = was_cancelled
        run.end_unreported_turn("", not self.is_connected())
