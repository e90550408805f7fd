"""The fallback gate's host: it starts turns as a platform does, and needs no private name.

Hermes does not say whether a session is busy, so this counts the events that are under way, and
starts a turn only when there is none.
"""

import asyncio
import time
from typing import Any

from teamwire.hosts.hermes.plugin.adapter import AdapterHost
from teamwire.hosts.hermes.plugin.run import Run, current_run

SETTLING_SECONDS = 1  # Hermes frees a session a moment after it reports the end


class FallbackHost(AdapterHost):
    gate = "fallback"
    runs_side_by_side = False

    def _name_of(self, source: Any) -> str:
        return f"{source.chat_id}:{source.thread_id or source.user_id}"

    def _is_busy(self, name: str) -> bool:
        return bool(self._runs) or time.monotonic() < self._idle_from

    async def _hand_over(self, event: Any, name: str) -> None:
        await self._handle_message(event)

    def _wrap(self, adapter: Any) -> None:
        super()._wrap(adapter)
        self._runs: dict[object, tuple[Any, Run]] = {}  # with its event, by task
        self._idle_from = 0.0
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
        run.end_unreported_turn("", not self._is_running())
