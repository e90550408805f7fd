"""How to get in front of each of Hermes's platform adapters, and how it names a place."""

from __future__ import annotations

import asyncio
import copy
import functools
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple

from teamwire.core.store import Record
from teamwire.core.team import Team
from teamwire.platforms.telegram.read import SHORTEST_PIECE

# `admit` also overrules Hermes's own filter of topics.
Decision = Literal["drop", "pass", "admit"]


class Ruling(NamedTuple):
    decision: Decision
    content: str = ""  # of what is admitted: all that a person can see in it


Judge = Callable[[Record, bool], Awaitable[Ruling]]  # the raw message, and whether a bot sent it
MayPress = Callable[[str, str], bool]  # an approval's button, by the ids of the user and the chat

# Ahead of Hermes's handlers, and not the usual -1: only the first handler of a group runs.
TELEGRAM_HANDLER_GROUP = -16
TELEGRAM_APPROVAL_BUTTON = "ea:"  # how its data begins
TELEGRAM_CAPTIONED = ("photo", "video", "audio", "voice", "document")  # what Hermes fetches itself
TELEGRAM_DESCRIBED = ("sticker", "location")  # what it has words of its own for
MOST_ADMITTED = 100  # Hermes handles the updates of several chats at once
DISCORD_CATCH_UP_SECONDS = 60
DISCORD_BACKLOG = 100  # messages of each channel
BACKLOG_POLL_SECONDS = 0.25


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


class Gate:
    """Shows `judge` each message before Hermes sees it.

    `client` is the platform library's own. It is None on Hermes 0.19, which has yet to build it.
    """

    hears_menu = False  # whether a command from the bot's menu is a message that every agent gets

    def __init__(self, adapter: Any, client: Any, judge: Judge, may_press: MayPress) -> None:
        self.adapter = adapter
        self.client = client
        self.judge = judge
        self.may_press = may_press

    def install(self) -> None:
        raise NotImplementedError

    def place(self, team: Team, channel: str) -> Record:
        """The fields of Hermes's session source for a topic or channel of the team."""
        raise NotImplementedError

    async def read_backlog(self, team: Team, since: float) -> None:
        """Return once the cancels that were posted while the bot was down have been judged."""
        raise NotImplementedError


class TelegramGate(Gate):
    hears_menu = True

    def install(self) -> None:
        from telegram import Update
        from telegram.ext import TypeHandler

        self._admitted: deque[tuple[int, int]] = deque(maxlen=MOST_ADMITTED)
        self._handler = TypeHandler(Update, self._on_update)
        if self.client is None:
            self._add_handler_on_connecting()
        else:
            self._add_handler(self.client)
        self._overrule_topic_filter()
        self.adapter._SPLIT_THRESHOLD = SHORTEST_PIECE  # after so long a text, it waits for more

    def place(self, team: Team, channel: str) -> Record:
        return {"chat_id": team.group_id(), "chat_type": "group", "thread_id": channel or "1"}

    async def read_backlog(self, team: Team, since: float) -> None:
        """Telegram counts an update as pending until the client, having queued it, polls again."""
        while (await self._application.bot.get_webhook_info()).pending_update_count:
            await asyncio.sleep(BACKLOG_POLL_SECONDS)
        await self._application.update_queue.join()

    async def _on_update(self, update: Any, _context: Any) -> None:
        from telegram.ext import ApplicationHandlerStop

        if update.callback_query and self._is_refused(update.callback_query):
            raise ApplicationHandlerStop
        message = update.message or update.edited_message
        if not message:
            return
        from_bot = bool(message.from_user and message.from_user.is_bot)
        decision, content = await self.judge(update.to_dict(), from_bot)
        is_moving_location = update.edited_message and message.location  # each step is an edit
        if decision == "drop" or is_moving_location:
            raise ApplicationHandlerStop
        if decision == "admit":
            self._admitted.append((message.chat.id, message.message_id))
            show_on_telegram(message, content)

    def _is_refused(self, press: Any) -> bool:
        """On Discord, a setting of Hermes's does this."""
        is_approval = press.message and (press.data or "").startswith(TELEGRAM_APPROVAL_BUTTON)
        if not is_approval:
            return False
        return not self.may_press(str(press.from_user.id), str(press.message.chat.id))

    def _add_handler(self, application: Any) -> None:
        self._application = application
        if self._handler not in application.handlers.get(TELEGRAM_HANDLER_GROUP, ()):
            application.add_handler(self._handler, group=TELEGRAM_HANDLER_GROUP)

    def _add_handler_on_connecting(self) -> None:
        adapter = self.adapter
        start_polling = adapter._start_polling_once

        async def start_behind_gate(application: Any, **options: Any) -> None:
            self._add_handler(application)
            options["drop_pending_updates"] = False  # work and pauses that were sent while down
            await start_polling(application, **options)

        def mark_connected() -> None:  # with a webhook, polling never starts
            self._add_handler(adapter._app)
            type(adapter)._mark_connected(adapter)

        adapter._start_polling_once = start_behind_gate
        adapter._mark_connected = mark_connected

    def _overrule_topic_filter(self) -> None:
        """`allowed_topics` would drop a person's mention in another topic."""
        hermes_filter = getattr(self.adapter, "_should_process_message", None)
        if not hermes_filter:
            return

        def should_process(message: Any, **options: Any) -> bool:
            is_admitted = (message.chat.id, message.message_id) in self._admitted
            return is_admitted or hermes_filter(message, **options)

        self.adapter._should_process_message = should_process


class DiscordGate(Gate):
    """A listener on the client could only watch, so this takes the place of Hermes's handler."""

    def install(self) -> None:
        self._in_order = asyncio.Lock()
        self._opened_at = time.time()
        if self.client is None:
            dispatch = functools.partial(type(self.adapter)._dispatch_discord_message, self.adapter)
            self.adapter._dispatch_discord_message = functools.partial(self._on_message, dispatch)
            return
        self.client.on_message = functools.partial(self._on_message, self.client.on_message)
        # Hermes offers the client only once it is ready, when some messages have come already.
        recently = self._opened_at - DISCORD_CATCH_UP_SECONDS
        received = self.client.cached_messages
        early = [message for message in received if message.created_at.timestamp() > recently]
        self._catching_up = asyncio.ensure_future(self._judge_in_order(early))

    def place(self, team: Team, channel: str) -> Record:
        channel = channel or team.get("DISCORD_CHANNEL_ID")
        parent = getattr(self._channel(channel), "parent_id", None)
        if not parent:
            return {"chat_id": channel, "chat_type": "group"}
        thread = {"chat_type": "thread", "thread_id": channel, "parent_chat_id": str(parent)}
        return {"chat_id": channel, **thread}

    async def read_backlog(self, team: Team, since: float) -> None:
        """Discord sends none. Only cancels are looked up, since their senders repeat the rest."""
        if not since:
            return
        ids = {team.get("DISCORD_CHANNEL_ID"), *filter(None, map(team.topic, team.names))}
        missed = [
            message
            for channel in filter(None, map(self._channel, ids))
            async for message in channel.history(limit=DISCORD_BACKLOG)
            if since < message.created_at.timestamp() < self._opened_at
            and "cancel" in message.content.lower()
        ]
        await self._judge_in_order(sorted(missed, key=lambda message: message.id))

    def _channel(self, channel_id: str) -> Any:
        return (self.client or self.adapter._client).get_channel(int(channel_id))

    async def _on_message(self, hermes_handler: Callable[[Any], Any], message: Any) -> Any:
        async with self._in_order:
            decision, content = await self.judge(raw_discord(message), message.author.bot)
        if decision == "admit":
            message = copy.copy(message)  # the client keeps the original, for replies to it
            message.content = content
            # Hermes knows no other way of being addressed.
            message.mentions = [*message.mentions, (self.client or self.adapter._client).user]
        return False if decision == "drop" else await hermes_handler(message)

    async def _judge_in_order(self, messages: list[Any]) -> None:
        async with self._in_order:
            for message in messages:
                await self.judge(raw_discord(message), message.author.bot)


def show_on_telegram(message: Any, content: str) -> None:
    """Hermes reads only a text or a caption, and drops a message that it has no handler for."""
    if content == message.text or any(getattr(message, name) for name in TELEGRAM_DESCRIBED):
        return
    with message._unfrozen():
        message.video = message.video or message.video_note
        if any(getattr(message, name) for name in TELEGRAM_CAPTIONED):
            message.caption, message.caption_entities = content, ()
        else:
            message.text, message.entities = content, ()


def raw_discord(message: Any) -> Record:
    """discord.py keeps no raw form of a message, so this rebuilds what the guard reads."""
    author = message.author
    roles = [role for role in getattr(message.guild, "roles", ()) if role.is_bot_managed()]
    raw = raw_discord_content(message) | {
        "id": message.id,
        "type": message.type.value,
        "channel_id": message.channel.id,
        "channel_type": 0 if message.guild else 1,
        "author": {"id": author.id, "username": author.name, "bot": author.bot},
        "webhook_id": message.webhook_id,
        "message_snapshots": [
            {"message": raw_discord_content(snapshot)} for snapshot in message.message_snapshots
        ],
        "resolved": {
            "roles": {str(role.id): {"tags": {"bot_id": role.tags.bot_id}} for role in roles}
        },
    }
    quoted: Any = getattr(message.reference, "resolved", None)
    if hasattr(quoted, "content") and not message.message_snapshots:
        quoted_author = {"id": quoted.author.id, "username": quoted.author.name}
        raw["referenced_message"] = raw_discord_content(quoted) | {"author": quoted_author}
    return raw


def raw_discord_content(message: Any) -> Record:
    """Of a message, or of the copy of one in a forward, which holds no poll."""
    poll = getattr(message, "poll", None)
    return {
        "content": message.content,
        "attachments": [file.to_dict() for file in message.attachments],
        "embeds": [embed.to_dict() for embed in message.embeds],
        "components": [component.to_dict() for component in message.components],
        "sticker_items": [{"name": sticker.name} for sticker in message.stickers],
        "activity": getattr(message, "activity", None),
        "poll": poll._to_dict() if poll is not None else None,
    }


GATES: dict[str, type[Gate]] = {"telegram": TelegramGate, "discord": DiscordGate}
