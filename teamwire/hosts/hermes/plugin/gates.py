"""How to get in front of each of Hermes's platform adapters, and how it names a place."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import functools
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple

from teamwire.core.store import Record
from teamwire.core.team import Team
from teamwire.hosts.hermes.plugin.backlog import Backlog, attempt
from teamwire.hosts.hermes.plugin.discord_history import missed_messages
from teamwire.platforms.discord.marks import id_at, last_heard, note_heard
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
KEEP_PENDING = {"drop_pending_updates": False}
MOST_ADMITTED = 100  # Hermes handles the updates of several chats at once
BACKLOG_POLL_SECONDS = 0.25
LONGEST_WAIT_FOR_BACKLOG = 30  # seconds; a busy chat is never quiet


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

    def __init__(
        self, adapter: Any, client: Any, judge: Judge, may_press: MayPress, backlog: Backlog
    ) -> None:
        self.adapter = adapter
        self.client = client
        self.judge = judge
        self.may_press = may_press
        self.backlog = backlog

    def install(self) -> None:
        raise NotImplementedError

    def place(self, team: Team, channel: str) -> Record:
        """The fields of Hermes's session source for a topic or channel of the team."""
        raise NotImplementedError

    async def read_backlog(self) -> None:
        """Return once all that was posted while the bot was down has been judged."""
        raise NotImplementedError


class TelegramGate(Gate):
    hears_menu = True

    def install(self) -> None:
        from telegram import Update
        from telegram.ext import TypeHandler

        self._admitted: deque[tuple[int, int]] = deque(maxlen=MOST_ADMITTED)
        self._handler = TypeHandler(Update, self._on_update)
        self._released: Any = None  # the update that the backlog is handing to Hermes
        self._keep_pending_updates()
        if self.client is None:
            self._gate_the_webhook()
        else:
            self._add_handler(self.client)
        self._overrule_topic_filter()
        self.adapter._SPLIT_THRESHOLD = SHORTEST_PIECE  # after so long a text, it waits for more

    def place(self, team: Team, channel: str) -> Record:
        return {"chat_id": team.group_id(), "chat_type": "group", "thread_id": channel or "1"}

    async def read_backlog(self) -> None:
        """Telegram counts an update as pending until the client, having queued it, polls again."""
        async with asyncio.timeout(LONGEST_WAIT_FOR_BACKLOG):
            while (await self._application.bot.get_webhook_info()).pending_update_count:
                await asyncio.sleep(BACKLOG_POLL_SECONDS)
            await self._application.update_queue.join()

    async def _on_update(self, update: Any, _context: Any) -> None:
        from telegram.ext import ApplicationHandlerStop

        if update.callback_query and self._is_refused(update.callback_query):
            raise ApplicationHandlerStop
        message = update.message or update.edited_message
        if not message or update is self._released:
            return
        from_bot = bool(message.from_user and message.from_user.is_bot)
        decision, content = await self.judge(update.to_dict(), from_bot)
        is_moving_location = update.edited_message and message.location  # each step is an edit
        if decision == "drop" or is_moving_location:
            raise ApplicationHandlerStop
        if decision == "admit":
            self._admitted.append((message.chat.id, message.message_id))
            show_on_telegram(message, content)
        if not self.backlog.is_read:
            self.backlog.hold(update.to_dict(), functools.partial(self._release, update))
            raise ApplicationHandlerStop

    async def _release(self, update: Any) -> None:
        """Through the library's own class, since Hermes's would take it for a double."""
        from telegram.ext import Application

        self._released = update
        await Application.process_update(self._application, update)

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

    def _keep_pending_updates(self) -> None:
        """Hermes would drop work and pauses: 0.19 at its start, and later ones after a conflict."""
        if self.client and not hasattr(self.adapter, "_start_polling_once"):
            return
        start_polling = functools.partial(type(self.adapter)._start_polling_once, self.adapter)

        async def start_behind_gate(application: Any, **options: Any) -> Any:
            self._add_handler(application)
            return await start_polling(application, **options | KEEP_PENDING)

        self.adapter._start_polling_once = start_behind_gate

    def _gate_the_webhook(self) -> None:
        """Hermes 0.19 starts one on an object that is yet to be made, and takes no attributes."""
        from telegram.ext import Updater

        adapter = self.adapter
        is_reconnecting = hasattr(adapter, "teamwire_gate")
        adapter.teamwire_gate = self
        if is_reconnecting:
            return
        start_webhook = Updater.start_webhook

        async def start_behind_gate(updater: Any, **options: Any) -> Any:
            if adapter._app and adapter._app.updater is updater:
                adapter.teamwire_gate._add_handler(adapter._app)
                options |= KEEP_PENDING
            return await start_webhook(updater, **options)

        Updater.start_webhook = start_behind_gate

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
        self._ready = asyncio.Event()
        self._is_behind = True
        self._waiting: dict[int, Any] = {}  # by id, until what came before them is read
        self._known_to_hermes: set[int] = set()
        if self.client is None:
            dispatch = type(self.adapter)._dispatch_discord_message
            self._hermes_handler = functools.partial(dispatch, self.adapter)
            self.adapter._dispatch_discord_message = self._on_message
            return
        self._hermes_handler = self.client.on_message
        self.client.on_message = self._on_message
        # Hermes offers the client only once it is ready, when some messages have come already.
        self._waiting = {message.id: message for message in self.client.cached_messages}
        self._known_to_hermes = set(self._waiting)

    def place(self, team: Team, channel: str) -> Record:
        channel = channel or team.get("DISCORD_CHANNEL_ID")
        parent = getattr(self._channel(channel), "parent_id", None)
        if not parent:
            return {"chat_id": channel, "chat_type": "group"}
        thread = {"chat_type": "thread", "thread_id": channel, "parent_chat_id": str(parent)}
        return {"chat_id": channel, **thread}

    async def read_backlog(self) -> None:
        self._client().add_listener(self._on_new_session, "on_connect")
        self._client().add_listener(self._on_ready, "on_ready")
        self._ready.set()
        await self._read_history()

    async def _on_new_session(self) -> None:
        """Discord repeats nothing from between two sessions."""
        self._ready.clear()
        self._is_behind = True
        self.backlog.begin(self._read_history)

    async def _on_ready(self) -> None:
        self._ready.set()

    async def _read_history(self) -> None:
        await self._ready.wait()
        await attempt(self._look_up_missed, "read what it had missed")
        while self._waiting:
            for message_id in sorted(self._waiting):
                judging = functools.partial(self._pass_through, self._waiting.pop(message_id))
                await attempt(judging, "judge a message that it had missed")
        self._is_behind = False

    async def _look_up_missed(self) -> None:
        team = self.backlog.team
        if after := last_heard(team.store):
            missed = await missed_messages(self._client(), team, after)
            self._waiting |= {message.id: message for message in missed}
        else:  # what was said before the first start is not work to do
            self._note_heard(id_at(time.time()))

    def _client(self) -> Any:
        return self.client or self.adapter._client

    def _channel(self, channel_id: str) -> Any:
        return self._client() and self._client().get_channel(int(channel_id))

    async def _on_message(self, message: Any) -> Any:
        if not self._is_behind:
            return await self._pass_through(message)
        self._waiting[message.id] = message
        return False

    async def _pass_through(self, message: Any) -> Any:
        raw = raw_discord(message)
        async with self._in_order:
            decision, content = await self.judge(raw, message.author.bot)
            await asyncio.to_thread(self._note_heard, message.id)
        if decision == "drop" or message.id in self._known_to_hermes:
            return False
        if decision == "admit":
            message = copy.copy(message)  # the client keeps the original, for replies to it
            message.content = content
            # Hermes knows no other way of being addressed.
            message.mentions = [*message.mentions, self._client().user]
        if self.backlog.is_read:
            return await self._hermes_handler(message)
        self.backlog.hold(raw, functools.partial(self._hermes_handler, message))
        return False

    def _note_heard(self, message_id: int) -> None:
        with contextlib.suppress(OSError):  # the guard knows a message that is read twice
            note_heard(self.backlog.team.store, message_id)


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
