"""The gate in front of Hermes's Discord adapter."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import functools
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

from teamwire.core.records import Record
from teamwire.core.secrets import redact
from teamwire.core.team import Team
from teamwire.hermes.commands import is_hermes_command
from teamwire.hermes.gate import Gate, attempt
from teamwire.hermes.output import Post
from teamwire.hermes.patches import patch
from teamwire.hermes.run import note_post
from teamwire.platforms.discord.poll import id_at, last_heard, note_heard


class DiscordGate(Gate):
    """A listener on the client could only watch, so this takes the place of Hermes's handler."""

    def install(self) -> None:
        self._in_order = asyncio.Lock()
        self._ready = asyncio.Event()
        self._is_behind = True
        self._is_online = True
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

    def place(self, channel: str) -> Record:
        channel = channel or self.team.get("DISCORD_CHANNEL_ID")
        parent = getattr(self._channel(channel), "parent_id", None)
        if not parent:
            return {"chat_id": channel, "chat_type": "group"}
        thread = {"chat_type": "thread", "thread_id": channel, "parent_chat_id": str(parent)}
        return {"chat_id": channel, **thread}

    async def read_backlog(self) -> None:
        self._client().add_listener(self._on_new_session, "on_connect")
        self._client().add_listener(self._on_ready, "on_ready")
        self._client().add_listener(self._on_ready, "on_resumed")
        self._client().add_listener(self._on_disconnect, "on_disconnect")
        patch(self._client().http, "send_message", _noting_post)
        self._ready.set()
        await self._read_history()

    async def wait_for_quiet(self) -> None:
        if self._is_behind or not self._is_online:
            raise ConnectionError
        async with self._in_order:  # which comes after all that is being judged
            return

    async def replay(self, update: Record, words: str) -> bool:
        """Past Hermes's own checks of the author, which would take it for a double."""
        from discord.utils import get

        message = get(self._client().cached_messages, id=int(update["id"]))
        if not message:
            channel = await find_channel(self._client(), int(update["channel_id"]))
            message = await channel.fetch_message(int(update["id"]))
        return bool(await self.adapter._handle_message(self._addressed(message, words)))

    def is_in_journal(self, event: Any) -> bool:
        is_listed = str(event.source.user_id) in self.team.people()
        is_early = str(event.message_id) in map(str, self._known_to_hermes)
        return is_listed and is_early and not is_hermes_command(event.text)

    def _addressed(self, message: Any, words: str) -> Any:
        message = copy.copy(message)  # the client keeps the original, for replies to it
        message.content = words
        # Hermes knows no other way of being addressed.
        message.mentions = [*message.mentions, self._client().user]
        return message

    async def _on_disconnect(self) -> None:
        self._is_online = False

    async def _on_new_session(self) -> None:
        """Discord repeats nothing from between two sessions."""
        self._ready.clear()
        self._is_behind = True
        self.backlog.begin(self._read_history)

    async def _on_ready(self) -> None:
        self._is_online = True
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
        team = self.team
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
        addressed = self._addressed(message, content) if decision == "admit" else message
        return await self._hermes_handler(addressed)

    def _note_heard(self, message_id: int) -> None:
        with contextlib.suppress(OSError):  # the guard knows a message that is read twice
            note_heard(self.team.store, message_id)


async def _noting_post(send: Post, *args: Any, **kwargs: Any) -> Any:
    """The adapter keeps the id of a post with an answer's pictures to itself."""
    post = await send(*args, **kwargs)
    note_post(post["channel_id"], post["id"])
    return post


def raw_discord(message: Any) -> Record:
    """discord.py keeps no raw form of a message, so this rebuilds what the guard reads."""
    roles = [role for role in getattr(message.guild, "roles", ()) if role.is_bot_managed()]
    raw = raw_discord_content(message) | {
        **_id_and_author(message),
        "type": message.type.value,
        "channel_id": message.channel.id,
        "channel_type": 0 if message.guild else 1,
        "webhook_id": message.webhook_id,
        "mentions": [{"id": user.id, "username": user.name} for user in message.mentions],
        "resolved": {
            "roles": {str(role.id): {"tags": {"bot_id": role.tags.bot_id}} for role in roles}
        },
    }
    quoted: Any = getattr(message.reference, "resolved", None)
    if hasattr(quoted, "content") and not message.message_snapshots:
        raw["referenced_message"] = raw_discord_content(quoted) | _id_and_author(quoted)
    return raw


def _id_and_author(message: Any) -> Record:
    user = message.author
    return {"id": message.id, "author": {"id": user.id, "username": user.name, "bot": user.bot}}


def raw_discord_content(message: Any) -> Record:
    """Of a message, or of the copy of one in a forward, which holds no poll and no forward."""
    poll = getattr(message, "poll", None)
    forwards = getattr(message, "message_snapshots", ())
    return {
        "content": message.content,
        "attachments": [file.to_dict() for file in message.attachments],
        "embeds": [embed.to_dict() for embed in message.embeds],
        "components": [component.to_dict() for component in message.components],
        "sticker_items": [{"name": sticker.name} for sticker in message.stickers],
        "activity": getattr(message, "activity", None),
        "poll": poll._to_dict() if poll is not None else None,
        "message_snapshots": [{"message": raw_discord_content(each)} for each in forwards],
    }


# --- History ---
# Looks up what a bot has missed on Discord, which keeps no backlog, with Hermes's own client.

log = logging.getLogger("teamwire")

FindChannel = Callable[[], Awaitable[Any]]

MOST_FROM_ELSEWHERE = 500  # the latest messages of a channel that is not the team's
PAUSES_AFTER_FAULT = (1, 2, 4, 8, 15, 30)  # seconds


async def missed_messages(client: Any, team: Team, after: int) -> list[Any]:
    """From the team's places, every other open one that has news, and people's direct chats."""
    from discord import Object

    ours = {team.get("DISCORD_CHANNEL_ID"), team.people_topic, *map(team.topic, team.names)} - {""}
    missed = []
    for channel_id in ours | _with_news(client, after):
        find = functools.partial(find_channel, client, int(channel_id))
        missed += await _read(find, after, None if channel_id in ours else MOST_FROM_ELSEWHERE)
    for person in team.people():
        missed += await _read(functools.partial(client.create_dm, Object(person)), after, None)
    # Hermes may have run without the gate, or the mark may come from a backup.
    replies = [each.reference for each in missed if each.author == client.user and each.reference]
    answered = {reply.message_id for reply in replies}
    return [message for message in missed if message.id not in answered]


def _with_news(client: Any, after: int) -> set[str]:
    return {
        str(channel.id)
        for guild in client.guilds
        for channel in (*guild.text_channels, *guild.threads)
        if (channel.last_message_id or 0) > after and _may_read(channel)
    }


def _may_read(channel: Any) -> bool:
    """Discord lists hidden channels too, and bans an address that is refused too often."""
    return bool(channel.permissions_for(channel.guild.me).read_message_history)


async def find_channel(client: Any, channel_id: int) -> Any:
    """The client knows no archived thread."""
    return client.get_channel(channel_id) or await client.fetch_channel(channel_id)


async def _read(find: FindChannel, after: int, limit: int | None) -> list[Any]:
    """A place that cannot be read must not cost the others."""
    from discord import Forbidden, NotFound, Object

    for pause in PAUSES_AFTER_FAULT:
        try:
            channel = await find()
            history = channel.history(limit=limit, after=Object(after), oldest_first=False)
            return [message async for message in history]
        except (Forbidden, NotFound):
            return []
        except Exception as error:
            log.warning("Teamwire could not read what it had missed: %s", redact(repr(error)))
            await asyncio.sleep(pause)
    return []
