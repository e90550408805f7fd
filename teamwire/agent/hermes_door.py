"""All that touches Hermes's insides: how to get in front of a platform adapter, and how to start a turn in it."""

from __future__ import annotations

import asyncio
import dataclasses
import functools
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from teamwire.agent.keeper import Conversation
from teamwire.core.store import Record
from teamwire.core.team import Team

Judge = Callable[
    [Record, bool], Awaitable[str]
]  # (raw message, is from a bot) -> drop, pass or admit
Handler = Callable[[Any], Awaitable[Any]]

NEEDED = ("_active_sessions", "_message_handler", "build_source", "handle_message")
CONTEXT_REFERENCE = re.compile(r"@(?=(?:diff|staged)\b|(?:file|folder|git|url):)")


def current_home() -> Path:
    """The home of the profile that this code is running for. One process may serve several."""
    from hermes_constants import get_hermes_home

    return Path(get_hermes_home())


def before_connecting(callback: Callable[[Any], Awaitable[None]]) -> None:
    """Hermes 0.19 has no public hook on an adapter, but gives each its handler just before it connects."""
    from gateway.platforms.base import BasePlatformAdapter

    set_handler = BasePlatformAdapter.set_message_handler
    if hasattr(set_handler, "teamwire"):
        return

    def set_message_handler(adapter: Any, handler: Handler) -> None:
        set_handler(adapter, handler)
        connect = type(adapter).connect

        async def connect_behind_gate(*args: Any, **kwargs: Any) -> Any:
            await callback(adapter)
            return await connect(adapter, *args, **kwargs)

        adapter.connect = connect_behind_gate

    set_message_handler.teamwire = True  # type: ignore[attr-defined]
    BasePlatformAdapter.set_message_handler = set_message_handler


def gate_telegram(adapter: Any, judge: Judge, application: Any = None) -> None:
    """See each update before Hermes does. Without `application`, wait for the adapter to build one."""
    from telegram import Update
    from telegram.ext import ApplicationHandlerStop, TypeHandler

    admitted: set[tuple[int, int]] = set()

    async def gate(update: Any, _context: Any) -> None:
        message = update.message or update.edited_message
        if message:
            decision = await judge(
                update.to_dict(), bool(message.from_user and message.from_user.is_bot)
            )
            if decision == "drop":
                raise ApplicationHandlerStop
            admitted.clear()  # updates are handled one at a time
            if decision == "admit":
                admitted.add((message.chat.id, message.message_id))

    handler = TypeHandler(Update, gate)

    def install(app: Any) -> None:
        if handler not in app.handlers.get(-1, ()):
            app.add_handler(handler, group=-1)

    if application is not None:
        install(application)
    else:
        start_polling = adapter._start_polling_once

        async def start_behind_gate(app: Any, **options: Any) -> None:
            install(app)
            await start_polling(
                app, **options | {"drop_pending_updates": False}
            )  # work and pauses sent while down

        def mark_connected() -> None:  # with a webhook, polling never starts
            install(adapter._app)
            type(adapter)._mark_connected(adapter)

        adapter._start_polling_once, adapter._mark_connected = start_behind_gate, mark_connected

    # `allowed_topics` would drop a person's mention in another topic.
    if hermes_filter := getattr(adapter, "_should_process_message", None):
        adapter._should_process_message = lambda message, **options: (
            (message.chat.id, message.message_id) in admitted or hermes_filter(message, **options)
        )


def gate_discord(adapter: Any, judge: Judge, _client: Any = None) -> None:
    """A listener on the client could only watch, so this goes between the client and Hermes's handler."""
    dispatch = functools.partial(type(adapter)._dispatch_discord_message, adapter)
    in_order = asyncio.Lock()

    async def gate(message: Any, *args: Any, **kwargs: Any) -> Any:
        async with in_order:
            decision = await judge(raw_discord(message), bool(message.author.bot))
        return False if decision == "drop" else await dispatch(message, *args, **kwargs)

    adapter._dispatch_discord_message = gate


def raw_discord(message: Any) -> Record:
    """discord.py keeps no raw form of a message, so this rebuilds the fields that the guard reads."""
    quoted = getattr(message.reference, "resolved", None)
    raw = {
        "id": message.id,
        "channel_id": message.channel.id,
        "channel_type": 0 if message.guild else 1,
    }
    raw |= {
        "author": {
            "id": message.author.id,
            "username": message.author.name,
            "bot": message.author.bot,
        }
    }
    raw |= {"content": message.content, "webhook_id": message.webhook_id}
    raw["attachments"] = [
        {"filename": file.filename, "url": file.url} for file in message.attachments
    ]
    if quoted is not None and hasattr(quoted, "content"):
        raw["referenced_message"] = {"content": quoted.content, "author": {"id": quoted.author.id}}
    return raw


def raw_of(event: Any) -> Record:
    message = event.raw_message
    return dict(message.to_dict()) if hasattr(message, "to_dict") else raw_discord(message)


GATES = {"telegram": gate_telegram, "discord": gate_discord}


def as_plain_text(text: str) -> str:
    """Hermes would read a local file for `@file:x`. An invisible joiner after the @ prevents that."""
    return CONTEXT_REFERENCE.sub("@\u2060", text)


class HermesHost:
    """Starts the keeper's turns in whichever adapter now serves the agent."""

    def __init__(self, team: Team, never_began: Callable[[Record], None]) -> None:
        self.team, self.never_began = team, never_began
        self.adapter: Any = None
        self.loop: asyncio.AbstractEventLoop | None = None

    def attach(self, adapter: Any, around: Callable[[Handler, Any], Awaitable[Any]]) -> None:
        """Use this adapter from now on, and run `around` in place of its handler for each event."""
        if missing := [name for name in NEEDED if not hasattr(adapter, name)]:
            raise AttributeError(f"the adapter has no {', '.join(missing)}")
        if getattr(adapter._message_handler, "func", None) != around:
            handler, adapter._message_handler = (
                adapter._message_handler,
                functools.partial(around, adapter._message_handler),
            )
            # Hermes finds the gateway through this, to ask who may press an approval button.
            adapter._message_handler.__self__ = getattr(handler, "__self__", None)
        self.adapter, self.loop = adapter, asyncio.get_running_loop()

    def conversation_of(self, source: Any) -> Conversation:
        from gateway.session import build_session_key

        extra = self.adapter.config.extra
        name = build_session_key(
            source,
            group_sessions_per_user=extra.get("group_sessions_per_user", True),
            thread_sessions_per_user=extra.get("thread_sessions_per_user", False),
        )
        return Conversation(name, source.to_dict())

    def conversation_for(self, item: Record) -> Conversation:
        from gateway.session import SessionSource

        name = item["from"]  # who may have left the team since
        user_id = self.team.bot_id(name) if name in self.team.names else name
        sender = {"user_id": user_id, "user_name": name, "is_bot": True}
        if not item.get("session"):
            return self.conversation_of(
                self.adapter.build_source(**self._place(item["channel"]), **sender)
            )
        asked_in = SessionSource.from_dict(item["session"])
        origin, as_teammate = (
            self.conversation_of(s) for s in (asked_in, dataclasses.replace(asked_in, **sender))
        )
        # Where Hermes keeps a session per user, only the asker's id leads back into it.
        return (
            as_teammate
            if as_teammate.name == origin.name and asked_in.chat_type != "dm"
            else origin
        )

    def _place(self, channel: str | None) -> Record:
        channel = channel or self.team.topic(self.team.me)
        if self.team.platform == "telegram":
            return {
                "chat_id": self.team.group_id(),
                "chat_type": "group",
                "thread_id": channel or "1",
            }
        channel = channel or self.team.get("DISCORD_CHANNEL_ID")
        parent = getattr(self.adapter._client.get_channel(int(channel)), "parent_id", None)
        thread = {"chat_type": "thread", "thread_id": channel, "parent_chat_id": str(parent)}
        return {"chat_id": channel, **(thread if parent else {"chat_type": "group"})}

    def is_running(self) -> bool:
        gateway = getattr(self.adapter, "gateway_runner", None)
        in_transition = any(
            getattr(gateway, flag, False) for flag in ("_draining", "_startup_restore_in_progress")
        )
        return bool(
            getattr(self.adapter, "is_connected", False) and getattr(gateway, "_running", True)
        ) and (not in_transition)

    def is_idle(self, conversation: Conversation) -> bool:
        return self.is_running() and conversation.name not in self.adapter._active_sessions

    def start(self, turn: Record, item: Record, text: str) -> bool:
        assert self.loop
        return asyncio.run_coroutine_threadsafe(self._start(turn, text), self.loop).result()

    async def _start(self, turn: Record, text: str) -> bool:
        from gateway.session import SessionSource

        try:
            from gateway.platforms.event import MessageEvent
        except ImportError:
            from gateway.platforms.base import MessageEvent

        if not self.is_idle(Conversation(turn["conversation"], None)):
            return False
        # Internal, because the guard has authorised it, and newer Hermes's own loop guard would drop it unsaid.
        event = MessageEvent(
            text=as_plain_text(text), source=SessionSource.from_dict(turn["session"]), internal=True
        )
        event.allow_gateway_control = event.reply_expected = False
        event.teamwire_turn = turn
        if start_now := getattr(self.adapter, "_start_session_processing", None):
            start_now(
                event, turn["conversation"]
            )  # with no await since the check, nothing else can slip in
            if task := getattr(self.adapter, "_session_tasks", {}).get(turn["conversation"]):
                # The handler takes the turn off the event. A task that was cancelled first leaves it there.
                task.add_done_callback(
                    lambda _: hasattr(event, "teamwire_turn") and self.never_began(turn)
                )
        else:
            await self.adapter.handle_message(event)
        return True
