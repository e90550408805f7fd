"""Each platform's gate, and the moment at which Hermes 0.19 lets one be put in."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from teamwire.hosts.hermes.plugin.discord_gate import DiscordGate
from teamwire.hosts.hermes.plugin.gate import Gate
from teamwire.hosts.hermes.plugin.telegram_gate import TelegramGate

GATES: dict[str, type[Gate]] = {"telegram": TelegramGate, "discord": DiscordGate}


def before_connecting(callback: Callable[[Any], Awaitable[None]]) -> None:
    """Hermes 0.19 has no hook on an adapter, but gives each its handler just before it connects."""
    from gateway.platforms.base import BasePlatformAdapter

    set_handler = BasePlatformAdapter.set_message_handler
    if hasattr(set_handler, "teamwire"):
        return

    def set_message_handler(adapter: Any, handler: Any) -> None:
        set_handler(adapter, handler)
        connect = type(adapter).connect

        async def connect_behind_gate(*args: Any, **kwargs: Any) -> Any:
            await callback(adapter)
            return await connect(adapter, *args, **kwargs)

        adapter.connect = connect_behind_gate

    set_message_handler.teamwire = True  # type: ignore[attr-defined]
    BasePlatformAdapter.set_message_handler = set_message_handler
