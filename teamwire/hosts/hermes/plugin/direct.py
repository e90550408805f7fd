"""The full gate's host: it starts turns, and sees each one end, through Hermes's private names."""

from collections.abc import Callable
from typing import Any

from teamwire.hosts.hermes.plugin.adapter import AdapterHost
from teamwire.hosts.hermes.plugin.patches import patch
from teamwire.hosts.hermes.plugin.run import current_run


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
