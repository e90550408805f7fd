"""A Discord server as people and bots see it: its channels, its permissions, and who sees what."""

import base64
import copy
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import IntEnum, IntFlag

from teamwire.testing.loopback import Json

OWNER_ID = "1000"
_EPOCH_MS = 1420070400000
_PING_ALL: Json = {"parse": ["users", "roles", "everyone"], "replied_user": True}

_FORWARDED_FIELDS = """
    type content mentions mention_roles attachments embeds timestamp edited_timestamp flags
    components sticker_items
"""


class Permission(IntFlag):
    ADMINISTRATOR = 1 << 3
    ADD_REACTIONS = 1 << 6
    VIEW_CHANNEL = 1 << 10
    SEND_MESSAGES = 1 << 11
    ATTACH_FILES = 1 << 15
    READ_MESSAGE_HISTORY = 1 << 16
    MANAGE_THREADS = 1 << 34
    CREATE_PUBLIC_THREADS = 1 << 35
    SEND_MESSAGES_IN_THREADS = 1 << 38


class ChannelType(IntEnum):
    TEXT = 0
    DIRECT = 1
    PUBLIC_THREAD = 11
    PRIVATE_THREAD = 12
    FORUM = 15


_NONE = Permission(0)
_ALL = ~_NONE
_USUAL = ~(Permission.ADMINISTRATOR | Permission.MANAGE_THREADS)


@dataclass(eq=False)
class Bot:
    """A bot and its standing in the server. The defaults make a working teammate."""

    id: str
    name: str
    username: str
    token: str = field(repr=False)
    role_id: str
    permissions: Permission = _USUAL  # of its own role; @everyone grants nothing
    message_content: bool = True  # the privileged intent
    member: bool = True
    updates: list[Json] = field(default_factory=list, repr=False)

    @property
    def user(self) -> Json:
        return person(self.id) | {"username": self.username, "discriminator": "1234", "bot": True}


def person(user_id: int | str) -> Json:
    return {
        "id": str(user_id),
        "username": f"user{user_id}",
        "global_name": None,
        "discriminator": "0",
        "avatar": None,
    }


def is_thread(channel: Json) -> bool:
    return "thread_metadata" in channel


class DiscordGuild:
    """The public methods are what people do in their Discord app, and what the app shows."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lock = threading.RLock()
        self._last_id = 0
        self._by_id: dict[str, Json] = {}
        self._files: dict[str, bytes] = {}
        self._lost: set[str] = set()
        # Who is in each private thread and direct chat.
        self._insiders: dict[str, set[str]] = defaultdict(set)
        self._reactions: dict[tuple[str, str], set[str]] = defaultdict(set)
        self.listeners: list[Callable[[Bot, str, Json], None]] = []  # each gets every gateway event
        self.bots: dict[str, Bot] = {}
        self.bystanders = 0  # people on the server beside its owner
        self.channels: dict[str, Json] = {}
        self.messages: list[Json] = []
        self.guild_id = "1100000000000000001"
        self.channel_id = self.create_channel("team")

    def add_bot(self, name: str) -> Bot:
        bot_id = str(1200000000000000001 + len(self.bots))
        role_id = str(1300000000000000001 + len(self.bots))
        encoded_id = base64.b64encode(bot_id.encode()).decode().rstrip("=")
        secret = f"standin{bot_id}".ljust(38, "x")
        token = f"{encoded_id}.Gstand.{secret}"
        self.bots[bot_id] = Bot(bot_id, name, f"{name}_bot", token, role_id)
        return self.bots[bot_id]

    def create_channel(self, name: str, forum: bool = False) -> str:
        kind = ChannelType.FORUM if forum else ChannelType.TEXT
        channel: Json = {
            "type": kind.value,
            "name": name,
            "guild_id": self.guild_id,
            "parent_id": None,
            "flags": 0,
            "position": 0,
            "permission_overwrites": [],
        }
        return self._add_channel("CHANNEL_CREATE", channel)

    def create_thread(self, name: str, channel: str | None = None, private: bool = False) -> str:
        return self._open_thread(name, channel or self.channel_id, OWNER_ID, private)

    def archive_thread(self, thread: str) -> None:
        self.channels[thread]["thread_metadata"]["archived"] = True

    def lock_thread(self, thread: str) -> None:
        self.channels[thread]["thread_metadata"].update(archived=True, locked=True)

    def delete_channel(self, channel: str) -> None:
        del self.channels[channel]

    def overwrite(
        self,
        target_id: str,
        allow: Permission = _NONE,
        deny: Permission = _NONE,
        channel: str | None = None,
    ) -> None:
        """Set a channel's permissions for a bot's id, its `role_id`, or `guild_id` (@everyone)."""
        overwrites = self.channels[channel or self.channel_id]["permission_overwrites"]
        new = {
            "id": target_id,
            "type": int(target_id in self.bots),
            "allow": str(allow.value),
            "deny": str(deny.value),
        }
        overwrites[:] = [old for old in overwrites if old["id"] != target_id] + [new]

    def say(
        self,
        user_id: int | str,
        text: str,
        channel: str | None = None,
        reply_to: Json | str | None = None,
        private_to: Bot | None = None,
        **fields: object,
    ) -> Json:
        """A person posts. A reply stays in its target's channel and pings its author.

        `fields` are more of the message's own, such as `sticker_items`.
        """
        with self._lock:
            target = self._by_id[reply_to] if isinstance(reply_to, str) else reply_to
            if private_to:
                channel = self._direct_chat(str(user_id), private_to)
            channel = channel or (target["channel_id"] if target else self.channel_id)
            return self._post(person(user_id), channel, text, target, None, fields)

    def forward(self, user_id: int | str, message: Json, channel: str | None = None) -> Json:
        """Its own content is empty, and the copy has no author."""
        copied = {key: message[key] for key in _FORWARDED_FIELDS.split() if key in message}
        source = {"type": 1, "message_id": message["id"], **self._location(message["channel_id"])}
        snapshots = [{"message": copied}]
        return self.say(user_id, "", channel, message_reference=source, message_snapshots=snapshots)

    def pin(self, user_id: int | str, message: Json) -> Json:
        pinned = {"type": 0, "message_id": message["id"], **self._location(message["channel_id"])}
        return self.say(user_id, "", message["channel_id"], type=6, message_reference=pinned)

    def rename_thread(self, user_id: int | str, thread: str, name: str) -> Json:
        """Discord tells of it in a message from that person, whose content is the name."""
        self.channels[thread]["name"] = name
        return self.say(user_id, name, thread, type=4)

    def edit(self, message: Json, text: str) -> Json:
        with self._lock:
            stored = self._by_id[message["id"]]
            stored.update(self._content(text, None, None), edited_timestamp=self._now())
            self._deliver("MESSAGE_UPDATE", stored)
            return stored

    def react(self, user_id: int | str, message: Json, emojis: Iterable[str]) -> None:
        """Set someone's reactions to a message."""
        with self._lock:
            old = self.reactions(user_id, message)
            new = set(emojis)
            self._reactions[message["id"], str(user_id)] = new
            about = {
                "user_id": str(user_id),
                "message_id": message["id"],
                "burst": False,
                "type": 0,
            }
            about |= self._location(message["channel_id"])
            for emoji in sorted(old ^ new):
                event = "MESSAGE_REACTION_ADD" if emoji in new else "MESSAGE_REACTION_REMOVE"
                payload = about | {"emoji": {"id": None, "name": emoji}}
                if emoji in new and "guild_id" in about:
                    payload["member"] = self.member(str(user_id))
                self._announce(event, payload, message["channel_id"])

    def reactions(self, user_id: int | str, message: Json) -> set[str]:
        return self._reactions[message["id"], str(user_id)]

    def take_updates(self, bot: Bot) -> list[Json]:
        """New and edited messages as this bot sees them, its own among them."""
        with self._lock:
            updates, bot.updates = bot.updates, []
            return updates

    def file_bytes(self, attachment_id: str) -> bytes:
        return self._files[attachment_id]

    def guild_channels(self) -> list[Json]:
        kinds = (ChannelType.TEXT, ChannelType.FORUM)
        return [channel for channel in self.channels.values() if channel["type"] in kinds]

    def active_threads(self, bot: Bot) -> list[Json]:
        threads = filter(is_thread, self.channels.values())
        active = (thread for thread in threads if not thread["thread_metadata"]["archived"])
        return [thread for thread in active if self.can_see(bot, thread["id"])]

    def roles(self) -> list[Json]:
        owned = [(bot.role_id, bot.username, bot.permissions) for bot in self.bots.values()]
        tags = {bot.role_id: {"tags": {"bot_id": bot.id}} for bot in self.bots.values()}
        everyone = (self.guild_id, "@everyone", _NONE)
        return [
            {
                "id": role_id,
                "name": name,
                "permissions": str(granted.value),
                "position": position,
                "managed": position > 0,
                **tags.get(role_id, {}),
            }
            for position, (role_id, name, granted) in enumerate([everyone, *owned])
        ]

    def member(self, user_id: str) -> Json:
        roles = [self.bots[user_id].role_id] if user_id in self.bots else []
        standing = {"joined_at": "2024-01-01T00:00:00+00:00", "communication_disabled_until": None}
        return {"user": self._user(user_id), "roles": roles, "flags": 0, **standing}

    def permissions(self, bot: Bot, channel_id: str) -> Permission:
        channel = self.channels[channel_id]
        is_insider = bot.id in self._insiders[channel_id]
        if channel["type"] == ChannelType.DIRECT:
            return _USUAL if is_insider else _NONE
        if not bot.member:
            return _NONE
        if Permission.ADMINISTRATOR in bot.permissions:
            return _ALL
        granted = bot.permissions
        parent = self.channels[channel["parent_id"]] if is_thread(channel) else channel
        overwrites = {overwrite["id"]: overwrite for overwrite in parent["permission_overwrites"]}
        for overwrite in filter(None, map(overwrites.get, (self.guild_id, bot.role_id, bot.id))):
            granted = granted & ~Permission(int(overwrite["deny"])) | int(overwrite["allow"])
        may_enter = is_insider or Permission.MANAGE_THREADS in granted
        if channel["type"] == ChannelType.PRIVATE_THREAD and not may_enter:
            return _NONE
        return granted

    def can_see(self, bot: Bot, channel_id: str) -> bool:
        return Permission.VIEW_CHANNEL in self.permissions(bot, channel_id)

    def _now(self) -> str:
        return datetime.fromtimestamp(self._clock(), UTC).isoformat(timespec="microseconds")

    def _new_id(self) -> str:
        with self._lock:
            self._last_id = max(self._last_id + 1, (int(self._clock() * 1000) - _EPOCH_MS) << 22)
            return str(self._last_id)

    def _user(self, user_id: str) -> Json:
        return self.bots[user_id].user if user_id in self.bots else person(user_id)

    def _location(self, channel_id: str) -> Json:
        in_guild = "guild_id" in self.channels[channel_id]
        return {"channel_id": channel_id, **({"guild_id": self.guild_id} if in_guild else {})}

    def _add_channel(self, event: str, channel: Json) -> str:
        channel_id: str = channel.setdefault("id", self._new_id())
        self.channels[channel_id] = channel
        self._announce(event, channel, channel_id)
        return channel_id

    def _direct_chat(self, user_id: str, bot: Bot) -> str:
        pair = {user_id, bot.id}
        for channel_id, channel in self.channels.items():
            if channel["type"] == ChannelType.DIRECT and self._insiders[channel_id] == pair:
                return channel_id
        direct = {"type": ChannelType.DIRECT.value, "recipients": [person(user_id)], "flags": 0}
        channel_id = self._add_channel("CHANNEL_CREATE", direct)
        self._insiders[channel_id] = pair
        return channel_id

    def _open_thread(
        self, name: str, parent_id: str, owner_id: str, private: bool, thread_id: str = ""
    ) -> str:
        thread_id = thread_id or self._new_id()
        self._insiders[thread_id].add(owner_id)
        kind = ChannelType.PRIVATE_THREAD if private else ChannelType.PUBLIC_THREAD
        state = {
            "archived": False,
            "locked": False,
            "auto_archive_duration": 1440,
            "archive_timestamp": self._now(),
        }
        thread = {
            "id": thread_id,
            "type": kind.value,
            "name": name,
            "guild_id": self.guild_id,
            "parent_id": parent_id,
            "owner_id": owner_id,
            "message_count": 0,
            "total_message_sent": 0,
            "member_count": 1,
            "flags": 0,
            "thread_metadata": state,
        }
        return self._add_channel("THREAD_CREATE", thread)

    def _content(self, text: str, target: Json | None, allowed: Json | None) -> Json:
        rules = _PING_ALL if allowed is None else allowed
        parsed = rules.get("parse") or []

        def pinged(pattern: str, kind: str) -> list[str]:
            listed = [str(listed_id) for listed_id in rules.get(kind) or []]
            return [
                found for found in re.findall(pattern, text) if kind in parsed or found in listed
            ]

        users = pinged(r"<@!?(\d+)>", "users")
        if target and rules.get("replied_user"):
            users.append(target["author"]["id"])
        return {
            "content": text.strip(),
            "mentions": [self._user(user_id) for user_id in dict.fromkeys(users)],
            "mention_roles": pinged(r"<@&(\d+)>", "roles"),
            "mention_everyone": "everyone" in parsed and bool(re.search("@(everyone|here)", text)),
        }

    def _post(
        self,
        author: Json,
        channel_id: str,
        text: str,
        target: Json | None,
        allowed_mentions: Json | None,
        extra: Json | None = None,
        lost: bool = False,
    ) -> Json:
        message: Json = {
            "id": self._new_id(),
            "type": 0,
            "channel_id": channel_id,
            "author": author,
            "flags": 0,
            "timestamp": self._now(),
            "edited_timestamp": None,
            "tts": False,
            "pinned": False,
            "attachments": [],
            "embeds": [],
            "components": [],
        }
        message |= self._content(text, target, allowed_mentions) | (extra or {})
        if target:
            reference = {"type": 0, "message_id": target["id"], **self._location(channel_id)}
            quoted = {key: value for key, value in target.items() if key != "referenced_message"}
            message |= {"type": 19, "message_reference": reference, "referenced_message": quoted}
        if is_thread(self.channels[channel_id]):
            self.channels[channel_id]["thread_metadata"]["archived"] = False
        self._by_id[message["id"]] = message
        self.messages.append(message)
        self.channels[channel_id]["last_message_id"] = message["id"]
        if lost:
            self._lost.add(message["id"])
        self._deliver("MESSAGE_CREATE", message)
        return message

    def _as_seen_by(self, bot: Bot, message: Json) -> Json:
        seen = copy.deepcopy(message)
        concerned = [user["id"] for user in (message["author"], *message["mentions"])]
        is_direct = self.channels[message["channel_id"]]["type"] == ChannelType.DIRECT
        if not (bot.message_content or is_direct or bot.id in concerned):
            seen |= {"content": "", "attachments": [], "embeds": [], "components": []}
        return seen

    def _deliver(self, event: str, message: Json) -> None:
        if message["id"] in self._lost:
            return
        # Only the gateway's form of a message names the server and the member.
        context = self._location(message["channel_id"])
        if "guild_id" in context:
            context["member"] = self.member(message["author"]["id"])
            del context["member"]["user"]
        for bot in self._audience(message["channel_id"]):
            bot.updates.append(self._as_seen_by(bot, message) | context)
            self._emit(bot, event, bot.updates[-1])

    def _announce(self, event: str, payload: Json, channel_id: str) -> None:
        for bot in self._audience(channel_id):
            self._emit(bot, event, copy.deepcopy(payload))

    def _audience(self, channel_id: str) -> list[Bot]:
        return [bot for bot in self.bots.values() if self.can_see(bot, channel_id)]

    def _emit(self, bot: Bot, event: str, payload: Json) -> None:
        for listener in self.listeners:
            listener(bot, event, payload)
