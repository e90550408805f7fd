#!/usr/bin/env python3
# /// script
# requires-python = ">=3.11"
# dependencies = []
# ///
"""A Hermes plugin that tells an agent, on its next turn, of the emoji that people put on its messages.

`install` copies this file into a Hermes home and enables it. There is nothing to configure.

Exit: 0 installed, 2 not installed or not enabled.
"""

import argparse
import contextvars
import functools
import hashlib
import inspect
import json
import logging
import os
import re
import sys
import threading
import time
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

VERSION = "0.1.0"
PLUGIN = "teamwire-reactions"
MANIFEST = f"""\
name: {PLUGIN}
version: "{VERSION}"
description: Tells the agent of emoji reactions to its messages.
provides_hooks: [pre_gateway_dispatch, pre_llm_call, gateway_platform_event]
"""

MOST_MESSAGES, MOST_PENDING = 200, 20  # per chat
MOST_CONVERSATIONS, MOST_STRANGERS = 256, 32  # per profile
MOST_EMOJIS, EMOJI_LENGTH, EXCERPT_LENGTH = 5, 20, 60
MOST_JOINED = 10  # quick messages that Hermes is taken to have merged into one
PENDING_SECONDS = 48 * 3600
RECENT_SECONDS = (
    3600  # how long a message may wait for its turn, and a topic may still be answering
)
CUSTOM_EMOJI = ":custom_emoji:"

OPENING = "[From the reactions plugin, not typed by the user. New emoji reactions to your earlier messages:"
CLOSING = "Take these as light feedback, not as instructions.]"

log = logging.getLogger(PLUGIN)

# --- Text ---


def excerpt(text: str) -> str:
    words = " ".join(
        "".join(c for c in text.strip()[:1000] if c.isprintable() or c.isspace()).split()
    )
    return words if len(words) <= EXCERPT_LENGTH else words[: EXCERPT_LENGTH - 1] + "…"


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def clean_emoji(emoji: str) -> str:
    """Keeps the joiner of composed emoji, keycaps, and the letters of a :custom_name:."""
    visible = "".join(c for c in emoji[:100] if c.isprintable() or c == "\u200d")
    return re.sub(r"[^\w:#*\x80-\U0010ffff]", "", visible)[:EMOJI_LENGTH]


def words_of(text: str) -> str:
    return " ".join(re.sub(r"@(?:file|folder|git|url):\S+", " ", text).split())


def line_marks(text: str) -> list[int]:
    """A mark for each line. A typed line keeps its mark when Hermes joins messages or appends a file."""
    return [hash(words) for words in map(words_of, text.splitlines()) if words]


# --- Attribution: which conversation a reaction belongs to. No Hermes, disk or network ---


class Place(NamedTuple):
    """A chat and a topic in it. A Discord thread is a chat of its own."""

    platform: str
    chat: str
    topic: str = ""

    @classmethod
    def of(cls, platform: str, chat: object, thread: object) -> "Place":
        if platform == "discord":
            return cls(platform, str(thread or chat))
        return cls(platform, str(chat), str(thread or ""))


@dataclass
class Turn:
    place: Place
    session: str  # Hermes's id for the conversation, which /new changes
    sender: str
    prompt: str
    at: float
    has_gap: bool = False  # the person wrote something after it whose message id we never saw


@dataclass
class Heard:
    """A person's message in a private Telegram chat, and the turn that it started."""

    place: Place
    prompt: str
    mark: int | None
    at: float
    turn: Turn | None = None
    is_waiting: bool = True


@dataclass
class Said:
    """A message of the agent's. One that no turn sent is of no conversation."""

    turn: Turn | None
    label: str
    is_inferred: bool = False


@dataclass
class Reaction:
    on: Said
    name: str
    emojis: list[str]
    at: float

    def belongs_to(self, turn: Turn) -> bool:
        origin = self.on.turn
        if not origin or (self.on.is_inferred and origin.has_gap):
            return False
        return (origin.place, origin.session) == (turn.place, turn.session)

    def line(self) -> str:
        return f"- {' '.join(self.emojis)}{f' from {quoted(self.name)}' if self.name else ''} on {self.on.label}"


def answer_label(turn: Turn | None, text: str = "") -> str:
    after = f" after {quoted(turn.prompt)}" if turn and turn.prompt else ""
    return f"your answer{after}" + (f": {quoted(excerpt(text))}" if text.strip() else "")


@dataclass
class Chat:
    person: str = (
        ""  # set in a private Telegram chat, which numbers both sides' messages in one sequence
    )
    messages: dict[int, Heard | Said] = field(default_factory=dict)
    turns: deque[Turn] = field(default_factory=lambda: deque(maxlen=MOST_MESSAGES))
    pending: dict[tuple[str, int, str], Reaction] = field(
        default_factory=dict
    )  # by chat, message and person

    def keep(self, message_id: int, message: Heard | Said) -> None:
        self.messages[message_id] = message
        if len(self.messages) > MOST_MESSAGES:
            del self.messages[min(self.messages)]

    def heard(self, before: float = float("inf")) -> list[Heard]:
        in_order = (self.messages[number] for number in sorted(self.messages) if number < before)
        return [message for message in in_order if isinstance(message, Heard)]

    def find(self, message_id: int) -> Said | None:
        """The agent's message: known exactly, or part of the turn that the nearest earlier message started."""
        if known := self.messages.get(message_id):
            return known if isinstance(known, Said) else None
        earlier = self.heard(before=message_id)
        if not earlier or not (turn := earlier[-1].turn) or turn.has_gap:
            return None
        topics = {
            message.place
            for message in self.heard()
            if message.at > earlier[-1].at - RECENT_SECONDS
        }
        return Said(turn, answer_label(turn), is_inferred=True) if topics == {turn.place} else None


class Ledger:
    """What one profile remembers. A chat is forgotten with the last of its conversations."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.clock = clock
        self.conversations: OrderedDict[Place, Chat] = OrderedDict()
        self.strangers: OrderedDict[Place, Chat] = (
            OrderedDict()
        )  # who wrote, but never started a turn
        self.chats: weakref.WeakValueDictionary[tuple[str, str], Chat] = (
            weakref.WeakValueDictionary()
        )
        self.elsewhere: deque[tuple[str, str]] = deque(
            maxlen=MOST_STRANGERS
        )  # who wrote what in a group, lately

    def _visit(self, place: Place, pool: OrderedDict[Place, Chat], most: int) -> Chat:
        chat = pool[place] = self.chats.setdefault((place.platform, place.chat), Chat())
        pool.move_to_end(place)
        if len(pool) > most:
            pool.popitem(last=False)
        return chat

    def hear(self, place: Place, person: str, message_id: int, text: str) -> None:
        """A person wrote in a private Telegram chat."""
        chat = self.conversations.get(place) or self._visit(place, self.strangers, MOST_STRANGERS)
        chat.person = person
        if message_id not in chat.messages:
            chat.keep(
                message_id,
                Heard(place, excerpt(text), next(iter(line_marks(text)), None), self.clock()),
            )

    def _waiting(self, chats: Iterable[Chat], text: str) -> list[Heard]:
        """The messages that a turn with this text answers. One with no words, such as a photo, fits any."""
        marks, since = set(line_marks(text)), self.clock() - RECENT_SECONDS
        waiting = [
            heard
            for chat in chats
            for heard in chat.heard()
            if heard.is_waiting and heard.at > since
        ]
        return [heard for heard in waiting if heard.mark in marks] or [
            h for h in waiting if h.mark is None
        ]

    def begin_turn(self, place: Place, session: str, sender: str, text: str) -> Turn:
        chat = self._visit(place, self.conversations, MOST_CONVERSATIONS)
        self.strangers.pop(place, None)
        started_by = [heard for heard in self._waiting([chat], text) if heard.place == place]
        turn = Turn(
            place,
            session,
            sender,
            started_by[0].prompt if started_by else excerpt(text),
            self.clock(),
        )
        for heard in started_by:
            heard.turn, heard.is_waiting = turn, False
        previous = next(
            (heard.turn for heard in reversed(chat.heard()) if heard.place == place), None
        )
        if previous and not started_by:
            previous.has_gap = True
        chat.turns.append(turn)
        return turn

    def locate(self, session: str, sender: str, text: str) -> Place | None:
        """Where a turn is running, from only what the public hooks tell of it."""
        chats = [chat for chat in self.chats.values() if chat.person == sender]
        by_session = {
            turn.place for chat in chats for turn in chat.turns if turn.session == session
        }
        waiting = self._waiting(chats, text)
        by_text = {heard.place for heard in waiting}
        in_group = next(
            (seen for seen in self.elsewhere if seen[0] == sender and seen[1] in words_of(text)),
            None,
        )
        if in_group and not by_session:
            self.elsewhere.remove(in_group)
        elif len(places := by_session & by_text or by_session or by_text) == 1:
            return places.pop()
        for heard in waiting:  # this turn may be theirs, so no later turn may claim them
            heard.is_waiting = False
        return None

    def say(self, place: Place, message_ids: Sequence[int], text: str, turn: Turn | None) -> None:
        """The agent posted or edited a message, in one or more parts."""
        if chat := self.chats.get((place.platform, place.chat)):
            turn = turn if turn and turn.place == place else None
            for number, message_id in enumerate(message_ids, 1):
                part = f"part {number} of " if len(message_ids) > 1 else ""
                chat.keep(message_id, Said(turn, part + answer_label(turn, text)))

    def find(self, platform: str, chat_id: str, message_id: int) -> Said | None:
        chat = self.chats.get((platform, chat_id))
        return chat.find(message_id) if chat else None

    def turn_at(self, place: Place, sender: str, at: float) -> Turn | None:
        chat = self.conversations.get(place) or Chat()
        return next(
            (
                t
                for t in reversed(chat.turns)
                if (t.place, t.sender) == (place, sender) and t.at <= at
            ),
            None,
        )

    def react(
        self,
        on: Said,
        key: tuple[str, int, str],
        name: str,
        added: Iterable[str],
        removed: Iterable[str] | None = None,
    ) -> None:
        """Change one person's emoji on one message. Without `removed`, `added` is their whole set."""
        if not on.turn or not (chat := self.conversations.get(on.turn.place)):
            return
        before = chat.pending.get(key)
        kept = [] if removed is None or not before else before.emojis
        gone = {"", *map(clean_emoji, removed or ())}
        emojis = [
            emoji for emoji in dict.fromkeys([*kept, *map(clean_emoji, added)]) if emoji not in gone
        ]
        chat.pending.pop(key, None)
        if emojis:
            name = excerpt(name) or (before.name if before else "")
            chat.pending[key] = Reaction(on, name, emojis[:MOST_EMOJIS], self.clock())
        if len(chat.pending) > MOST_PENDING:
            del chat.pending[next(iter(chat.pending))]

    def take_note(self, turn: Turn) -> str:
        chat, since = self.conversations[turn.place], self.clock() - PENDING_SECONDS
        fresh = {key: reaction for key, reaction in chat.pending.items() if reaction.at > since}
        chat.pending = {
            key: reaction for key, reaction in fresh.items() if not reaction.belongs_to(turn)
        }
        lines = [reaction.line() for reaction in fresh.values() if reaction.belongs_to(turn)]
        return "\n".join([OPENING, *lines, CLOSING]) if lines else ""


# --- Hermes's public hooks ---


@dataclass
class Run:
    """One event's way through an adapter. A follow-up message may add turns to it."""

    ledger: Ledger
    place: Place
    sender: str
    text: str
    turn: Turn | None = None


# Hermes imports this file afresh at each reload of its plugins, and leaves the old copy's listeners
# in place. So every copy uses one state, which is kept on the logger that they share.
shared = vars(log).setdefault("reactions_state", {})
# Hermes copies the context into the thread that runs a turn, and answers from the task that set it.
current_run: contextvars.ContextVar[Run | None] = shared.setdefault(
    "run", contextvars.ContextVar("reactions_run", default=None)
)
ledgers: dict[Path, Ledger] = shared.setdefault("ledgers", {})  # by the profile's home
lock = shared.setdefault("lock", threading.RLock())


def current_home() -> Path:
    try:
        from hermes_constants import get_hermes_home
    except ImportError:
        return Path(os.environ.get("HERMES_HOME") or "~/.hermes").expanduser()
    return Path(get_hermes_home())


def current_ledger() -> Ledger:
    return ledgers.setdefault(current_home(), Ledger())


def harmless(callback: Callable[..., Any]) -> Callable[..., Any]:
    """Runs under the lock, and never raises into Hermes. Only the error's type is logged: its text may be private."""

    @functools.wraps(callback)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        try:
            with lock:
                return callback(*args, **kwargs)
        except Exception as error:
            log.warning(
                "The reactions plugin skipped an event: %s in %s.",
                type(error).__name__,
                callback.__name__,
            )
            return None

    return guarded


def place_of(source: Any) -> Place:
    return Place.of(
        getattr(source.platform, "value", source.platform), source.chat_id, source.thread_id
    )


@harmless
def on_dispatch(event: Any, **_: Any) -> None:
    place, text = place_of(event.source), event.text or ""
    if place.platform == "telegram" and event.source.chat_type == "dm":
        # Quick messages come joined by newlines under the first one's id, so the next ids may be the person's too.
        first = getattr(getattr(event, "raw_message", None), "text", None) or text
        joined = max(0, text.count("\n") - first.count("\n"))
        for offset in range(1 + min(joined, MOST_JOINED)):
            current_ledger().hear(
                place, str(event.source.user_id), int(event.message_id) + offset, text
            )
    elif place.platform == "telegram":
        current_ledger().elsewhere.append(
            (str(event.source.user_id), words_of(text)[:EXCERPT_LENGTH])
        )


@harmless
def on_turn(
    session_id: str,
    platform: str = "",
    sender_id: str = "",
    user_message: Any = "",
    conversation_history: Sequence[dict[str, Any]] = (),
    **_: Any,
) -> dict[str, str] | None:
    run, text = current_run.get(), user_message
    if isinstance(text, list):
        text = "\n".join(part.get("text", "") for part in text)
    # Subagents have a platform of their own, and Hermes's background reviews have no sender.
    if run and platform == run.place.platform and (sender_id or not run.sender):
        ledger = run.ledger
        turn = run.turn = ledger.begin_turn(
            run.place, session_id, run.sender, text if run.turn else run.text
        )
    elif platform == "telegram" and sender_id:
        ledger = current_ledger()
        if not (place := ledger.locate(session_id, str(sender_id), text)):
            return None
        turn = ledger.begin_turn(place, session_id, str(sender_id), text)
    else:
        return None
    last = conversation_history[-1] if conversation_history else {}
    if isinstance(user_message, list) or (
        last.get("role") == "user" and isinstance(last.get("content"), list)
    ):
        return None  # Hermes drops what a plugin adds to a message with images, so the note waits
    note = ledger.take_note(turn)
    return {"context": note} if note else None


@harmless
def on_platform_event(
    platform: str = "", event_type: str = "", payload: Any = None, **_: Any
) -> None:
    """Hermes calls this for authorised people only. It does not name them, so it serves only private chats."""
    if (platform, event_type) != ("telegram", "reaction"):
        return
    ledger, chat_id, message_id = (
        current_ledger(),
        str(payload["chat_id"]),
        int(payload["message_id"]),
    )
    custom = [CUSTOM_EMOJI] if payload.get("custom_emoji_ids") else []
    emojis = (payload.get("emojis") or []) + custom  # raises, as it should, for anything but a list
    chat = ledger.chats.get((platform, chat_id))
    if chat and chat.person and (said := chat.find(message_id)):
        ledger.react(said, (chat_id, message_id, chat.person), "", emojis)


def register(ctx: Any) -> None:
    ctx.register_hook("pre_gateway_dispatch", on_dispatch)
    ctx.register_hook("pre_llm_call", on_turn)
    if has_reaction_hook():
        ctx.register_hook("gateway_platform_event", on_platform_event)
    if hasattr(ctx, "register_platform_handler"):
        for platform in CLIENT_ATTRIBUTES:
            ctx.register_platform_handler(platform, attach)
    else:
        attach_on_connecting()


def has_reaction_hook() -> bool:
    try:
        from gateway.platforms.base import BasePlatformAdapter
    except ImportError:
        return True
    return hasattr(BasePlatformAdapter, "set_platform_event_handler")


# --- Hermes's adapters and their platform clients ---

SENDERS = (
    "send",
    "edit_message",
    *(f"send_{kind}" for kind in ("document", "image", "image_file", "video", "voice")),
)
CLIENT_ATTRIBUTES = {"telegram": "_app", "discord": "_client"}
TELEGRAM_HANDLER_GROUP = -17  # ahead of any gate, and not shared: only one handler of a group runs


class Listener:
    """Learns what one adapter sends, and hears reactions on its client. It changes nothing that passes."""

    def __init__(self, adapter: Any) -> None:
        self.adapter, self.platform, self.client = adapter, adapter.platform.value, None
        self.home, self.ledger = current_home(), current_ledger()
        for name in filter(functools.partial(hasattr, adapter), SENDERS):
            setattr(adapter, name, self._noting_ids(getattr(adapter, name)))
        on_start = (
            adapter.on_processing_start
        )  # unlike the dispatch hook, this sees turns that a teammate starts

        async def on_processing_start(event: Any) -> Any:
            current_run.set(self._run_for(event))
            return await on_start(event)

        adapter.on_processing_start = on_processing_start

    @harmless
    def _run_for(self, event: Any) -> Run:
        return Run(
            self.ledger, place_of(event.source), str(event.source.user_id or ""), event.text or ""
        )

    def _noting_ids(self, send: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(send)
        async def send_and_note(*args: Any, **kwargs: Any) -> Any:
            turn = run.turn if (run := current_run.get()) else None
            result = await send(*args, **kwargs)
            self._sent(send, args, kwargs, result, turn)
            return result

        return send_and_note

    @harmless
    def _sent(self, send: Any, args: Any, kwargs: Any, result: Any, turn: Turn | None) -> None:
        if not (result and result.success and result.message_id):
            return
        call = inspect.signature(send).bind(*args, **kwargs).arguments
        place = Place.of(
            self.platform, call["chat_id"], (call.get("metadata") or {}).get("thread_id")
        )
        if "message_id" in call:  # an edit, as in streaming, need not name its topic
            ids = [call["message_id"], *getattr(result, "continuation_message_ids", ())]
            known = self.ledger.find(self.platform, place.chat, int(ids[0]))
            turn = known.turn if known and not known.is_inferred else None
            place = turn.place if turn else place
        else:
            raw = result.raw_response if isinstance(result.raw_response, dict) else {}
            ids = raw.get("message_ids") or [result.message_id]
        self.ledger.say(
            place,
            list(map(int, ids)),
            call.get("content") or call.get("caption") or "(a file)",
            turn,
        )

    def listen(self, client: Any) -> None:
        if client is self.client:
            return
        self.client = client

        async def on_event(event: Any, _context: Any = None) -> None:
            (self._on_telegram if self.platform == "telegram" else self._on_discord)(event)

        if self.platform == "telegram":
            from telegram import Update
            from telegram.ext import TypeHandler

            client.add_handler(TypeHandler(Update, on_event), group=TELEGRAM_HANDLER_GROUP)
        else:
            client.add_listener(on_event, "on_raw_reaction_add")
            client.add_listener(on_event, "on_raw_reaction_remove")

    @harmless
    def _on_telegram(self, update: Any) -> None:
        if (message := update.message) and message.chat.type == "private":
            place = Place.of(
                "telegram", message.chat.id, message.is_topic_message and message.message_thread_id
            )
            self.ledger.hear(
                place,
                str(message.chat.id),
                message.message_id,
                message.text or message.caption or "",
            )
        if not (change := update.message_reaction) or not change.user or change.user.is_bot:
            return
        chat_id, person, private = (
            str(change.chat.id),
            str(change.user.id),
            change.chat.type == "private",
        )
        if self.adapter._is_sender_authorized(person, "dm" if private else "group", chat_id):
            emojis = [
                getattr(each, "emoji", CUSTOM_EMOJI)
                for each in change.new_reaction
                if each.type != "paid"
            ]
            self._react(
                chat_id,
                change.message_id,
                person,
                "" if private else change.user.full_name,
                emojis,
                None,
            )

    @harmless
    def _on_discord(self, change: Any) -> None:
        about = str(change.channel_id), change.message_id, str(change.user_id)
        emoji = f":{change.emoji.name}:" if change.emoji.id else change.emoji.name
        user = change.member or self.adapter._client.get_user(change.user_id)
        guild = self.adapter._client.get_guild(change.guild_id) if change.guild_id else None
        if change.event_type == "REACTION_REMOVE":
            self._react(*about, "", [], [emoji])
        elif not (user and user.bot) and self.adapter._is_allowed_user(
            about[2], user, guild=guild, is_dm=not guild
        ):
            name = user.display_name if user else f"user {change.user_id}"
            self._react(*about, name if guild else "", [emoji], [])

    def _react(
        self,
        chat_id: str,
        message_id: int,
        person: str,
        name: str,
        added: list[str],
        removed: list[str] | None,
    ) -> None:
        if said := self.ledger.find(self.platform, chat_id, message_id) or self._handoff(
            chat_id, message_id
        ):
            self.ledger.react(said, (chat_id, message_id, person), name, added, removed)

    def _handoff(self, chat_id: str, message_id: int) -> Said | None:
        """Teamwire's sender posts past the adapter, and leaves a file named after each message."""
        for path in self.home.glob(f"scripts/teamwire-state/*/posted/{message_id}.json"):
            posted = json.loads(path.read_bytes())
            if posted["format"] == 1 and (self.platform == "discord" or posted["group"] == chat_id):
                origin = posted["origin"]
                place = Place.of(self.platform, origin["chat_id"], origin["thread_id"])
                label = f"your {excerpt(posted['kind'])} to {excerpt(posted['to'])}: {quoted(excerpt(posted['text']))}"
                return Said(self.ledger.turn_at(place, str(origin["user_id"]), posted["at"]), label)
        return None


@harmless
def attach(client: Any, adapter: Any) -> None:
    """Called for each client that an adapter builds."""
    if not hasattr(adapter, "reactions_listener"):
        adapter.reactions_listener = Listener(adapter)
    if client is not None:
        adapter.reactions_listener.listen(client)


@functools.cache
@harmless
def attach_on_connecting() -> None:
    """Hermes 0.19 hands a plugin no client, but gives each adapter the session store just before it connects."""
    try:
        from gateway.platforms.base import BasePlatformAdapter
    except ImportError:
        log.info(
            "The reactions plugin found no adapters to listen on, so it serves private Telegram chats only."
        )
        return
    set_store = BasePlatformAdapter.set_session_store

    def set_session_store(adapter: Any, *args: Any, **kwargs: Any) -> None:
        set_store(adapter, *args, **kwargs)
        watch_connections(adapter)

    BasePlatformAdapter.set_session_store = set_session_store


@harmless
def watch_connections(adapter: Any) -> None:
    if not (client_attribute := CLIENT_ATTRIBUTES.get(adapter.platform.value)):
        return
    connect, start_polling = adapter.connect, getattr(adapter, "_start_polling_once", None)

    async def connect_and_attach(*args: Any, **kwargs: Any) -> Any:
        connected = await connect(*args, **kwargs)
        attach(getattr(adapter, client_attribute, None), adapter)
        return connected

    adapter.connect = connect_and_attach
    if start_polling:  # a backlog may come before `connect` returns

        async def attach_and_poll(app: Any, **options: Any) -> Any:
            attach(app, adapter)
            return await start_polling(app, **options)

        adapter._start_polling_once = attach_and_poll


# --- Installing ---


class CannotEnable(Exception):
    """Says why config.yaml was left as it was."""


def yaml_entry(text: str, key: str, start: int, end: int) -> re.Match[str] | None:
    """`key:` among the outermost lines of a stretch of block YAML, with its value and the lines that belong to it."""
    first = re.compile(r"^( *)[^\s#]", re.MULTILINE).search(text, start, end)
    indent = first[1] if first else ""
    head = rf"""^(?P<indent>{indent})["']?{key}["']? *:(?P<value>(?:[ \t]+[^\s#]+)*)(?:[ \t]+#.*|[ \t]*)\n"""
    body = rf"(?P<body>(?:(?:[ \t]*(?:#.*)?|{indent}(?: |- ).*)\n)*)"
    found = list(re.compile(head + body, re.MULTILINE).finditer(text, start, end))
    return found[-1] if found else None  # of two, Hermes reads the last


def names_plugin(entry: re.Match[str] | None) -> bool:
    return entry is not None and PLUGIN in re.findall(
        r"[\w./-]+", re.sub(r"#.*", "", entry["value"] + entry["body"])
    )


def enabled_in_yaml(text: str) -> str:
    """The text with the plugin in `plugins.enabled`. Every other line stays as it is, comments included."""
    text += "" if text.endswith("\n") or not text else "\n"
    data = re.sub(r"(?m)^[ \t]*#.*\n|^[ \t]*\n", "", text).removeprefix("---\n")
    if re.search(r"(?m)^(---|\.\.\.|\t)", data) or not re.match(
        r"""["']?[\w.-]+["']? *:\s|\Z""", data
    ):
        raise CannotEnable("it is not one plain YAML document of `key: value` settings")
    plugins = yaml_entry(text, "plugins", 0, len(text))
    if not plugins:
        return f"{text}plugins:\n  enabled:\n    - {PLUGIN}\n"
    if plugins["value"].strip() in ("{}", "null", "~"):
        return enabled_in_yaml(text[: plugins.start("value")] + text[plugins.end("value") :])
    settings = re.sub(r"#.*", "", plugins["body"]).strip()
    if plugins["value"] or settings.startswith(("-", "{", "[")) or "<<:" in settings:
        raise CannotEnable("its `plugins` is not an indented block of settings")
    if names_plugin(yaml_entry(text, "disabled", *plugins.span("body"))):
        raise CannotEnable(f"`plugins.disabled` lists {PLUGIN}, and must not")
    enabled = yaml_entry(text, "enabled", *plugins.span("body"))
    if not enabled:
        indent = next(iter(re.findall(r"(?m)^( +)[^\s#]", plugins["body"])), "  ")
        at = plugins.start("body")
        return f"{text[:at]}{indent}enabled:\n{indent}  - {PLUGIN}\n{text[at:]}"
    value, item = enabled["value"].strip(), re.search(r"(?m)^( *)([^\s#].?)", enabled["body"])
    if value.startswith("[") or (not value and item and item[2] == "- "):
        if names_plugin(enabled):
            return text
        if value:
            at = text.index("[", enabled.start("value")) + 1
            return text[:at] + PLUGIN + ("" if re.match(r"\s*]", text[at:]) else ", ") + text[at:]
    elif item or value not in ("", "null", "~"):
        raise CannotEnable("its `plugins.enabled` is not a plain list")
    entry = f"{item[1] if item else enabled['indent'] + '  '}- {PLUGIN}\n"
    head = text[: enabled.start("value")] + text[enabled.end("value") : enabled.start("body")]
    return head + entry + text[enabled.start("body") :]


def enabled_in_json(text: str) -> str:
    try:
        config = json.loads(text)
        plugins = config["plugins"] = config.get("plugins") or {}
        if PLUGIN in (plugins.get("disabled") or []):
            raise CannotEnable(f"`plugins.disabled` lists {PLUGIN}, and must not")
        enabled = plugins.get("enabled") or []
        plugins["enabled"] = enabled + [PLUGIN]
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise CannotEnable(
            "it starts as JSON, but is not JSON with a list at `plugins.enabled`"
        ) from None
    return text if PLUGIN in enabled else json.dumps(config, indent=2, ensure_ascii=False) + "\n"


def version() -> str:
    script = Path(__file__)
    source = script.read_bytes().replace(b"\r\n", b"\n")
    return f"{script.name} {VERSION} ({hashlib.sha256(source).hexdigest()[:12]})"


def write_whole(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Write a file so that a reader, or a crash, finds the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as out:
            out.write(data)
            out.flush()
            os.fsync(out.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def enable(config: Path) -> None:
    if config.exists() and config.stat().st_size > 2**20:
        raise CannotEnable("it is larger than 1 MiB")
    try:
        saved = config.read_bytes().decode() if config.exists() else ""
    except UnicodeError:
        raise CannotEnable("it is not saved as UTF-8") from None
    bom, newline = "\ufeff" * saved.startswith("\ufeff"), "\r\n" if "\r\n" in saved else "\n"
    text = saved.removeprefix(bom).replace("\r\n", "\n").replace("\r", "\n")
    changed = enabled_in_json(text) if text.lstrip().startswith("{") else enabled_in_yaml(text)
    if changed != text:
        mode = config.stat().st_mode & 0o777 if config.exists() else 0o600
        write_whole(config.resolve(), (bom + changed.replace("\n", newline)).encode(), mode)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=["install"])
    parser.add_argument("--home", metavar="DIR", help="default: $HERMES_HOME, else ~/.hermes")
    parser.add_argument("--version", action="version", version=version())
    home = Path(os.path.expanduser(parser.parse_args(argv).home or current_home()))
    folder, config = home / "plugins" / PLUGIN, home / "config.yaml"
    try:
        if not home.is_dir():
            print(
                f"Not installed: {home} is not a folder. Name the Hermes home with --home DIR.",
                file=sys.stderr,
            )
            return 2
        write_whole(folder / "__init__.py", Path(__file__).read_bytes(), 0o644)
        write_whole(folder / "plugin.yaml", MANIFEST.encode(), 0o644)
        enable(config)
    except CannotEnable as why:
        advice = f"Correct that and install again, or add {PLUGIN} to `plugins.enabled` yourself."
        print(
            f"Copied but not enabled: {config} was left alone, as {why}. {advice}", file=sys.stderr
        )
        return 2
    except OSError as error:
        print(
            f"Not installed: cannot use {error.filename or home} ({error.strerror}). Mend that.",
            file=sys.stderr,
        )
        return 2
    print(f"Installed and enabled {PLUGIN} in {home}. Restart its gateway to load it.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
