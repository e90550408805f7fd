"""The two ways to start a turn in Hermes: the full gate's, and the fallback's."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from teamwire.hermes.adapter import AdapterHost
from teamwire.hermes.patches import patch
from teamwire.hermes.run import Run, current_run

# --- Direct ---
# The full gate's host: it starts turns, and sees each one end, through Hermes's private names.


class DirectHost(AdapterHost):
    gate = "full"

    def _name_of(self, source: Any) -> str:
        """With a wrong key, such as one that lacks the profile, a busy session looks idle."""
        if hasattr(self.adapter, "_source_session_key"):
            return str(self.adapter._source_session_key(source))
        from gateway.session import build_session_key

        settings = self.adapter.config.extra
        key = build_session_key(
            source,
            group_sessions_per_user=settings.get("group_sessions_per_user", True),
            thread_sessions_per_user=settings.get("thread_sessions_per_user", False),
            profile=source.profile,
        )
        return str(key)

    def _is_busy(self, name: str) -> bool:
        return name in self.adapter._active_sessions or self._runs_a_turn(name)

    async def _hand_over(self, event: Any, name: str) -> None:
        """With no await since the session was seen to be free, nothing else can slip in."""
        self.adapter._start_session_processing(event, name)

    def _wrap(self, adapter: Any) -> None:
        super()._wrap(adapter)
        patch(adapter, "_message_handler", self.run_event)
        patch(getattr(adapter, "_session_store", None), "has_any_sessions", _has_any_or_is_in_group)


def _has_any_or_is_in_group(has_any_sessions: Callable[[], bool]) -> bool:
    """Hermes 0.19 has a profile introduce itself in its first answer, which may be a result.

    Later ones do that only in a private chat. Nothing else asks whether there are sessions.
    """
    run = current_run.get()
    return bool(run and run.channel) or has_any_sessions()


# --- Fallback ---
# The fallback gate's host: it starts turns as a platform does, and needs no private name.
#
# Hermes does not say whether a session is busy, so this counts the events that are under way, and
# starts a turn only when there is none.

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
