"""Reading a Telegram Desktop export: of any age, and of one chat or a whole account."""

import json
import re
import sys
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

from teamwire.core.records import Record
from teamwire.core.text import encodable, units
from teamwire.platforms.telegram.read import GENERAL_TOPIC, MOST_ENTITIES
from teamwire.protocol.addressing import LONGEST_TEXT
from teamwire.report.exports import (
    DAMAGE,
    ExportedChat,
    ExportedMessage,
    ExportFormat,
    keyword,
    times,
)
from teamwire.report.one_bot import mentions_in, tell_agents_apart
from teamwire.switchboard.texts import LABEL, name_on_button

GENERAL = int(GENERAL_TOPIC)  # the topic of a message that replies to nothing
IN_ANOTHER_CHAT = 0  # an id that no message here has
REPLAY_GROUP_ID = "-1"
CODE_AND_LINK_TYPES = ("code", "pre", "link", "text_link", "email")  # an @name there is no mention
RICH_BLOCK_FIELDS = ("title", "blocks", "block", "items", "rows", "cells", "caption")
MEDIA = ("photo", "file", "poll", "todo_list", "contact_information", "location_information")
BACKSLASH_OR_HEX_ESCAPE = re.compile(r"\\\\|\\x(?=[0-9a-fA-F]{2})")


class Piece(NamedTuple):
    """A stretch of a message's text that has one type, such as plain or code."""

    type: str
    text: str


END_OF_BLOCK = Piece("plain", "\n")


class TelegramExport(ExportFormat):
    name = "telegram"
    usual_names = r"result\.json|(messages|export_results)\.html"
    how_to_export = (
        "In Telegram Desktop, open the chat's menu (⋮), choose Export chat history, "
        "and set Format to Machine-readable JSON. In a group with topics, first choose "
        "View as Messages."
    )
    general_topic = GENERAL
    posts_per_minute = 20
    usual_blocker = "bot-to-bot mode left off in BotFather"
    group_settings = {"TELEGRAM_GROUP_ID": REPLAY_GROUP_ID}

    def count_messages(self, text: str) -> int:
        return text.count('"from_id"')

    def parse(self, text: str, on_message: Callable[[], object]) -> list[ExportedChat]:
        def shrink(raw: Record) -> object:
            if "id" not in raw or not ("date" in raw or "date_unixtime" in raw) or _is_service(raw):
                return raw
            on_message()
            try:
                return _read_message(raw)
            except (*DAMAGE, OSError):  # the last for a date that the system cannot hold
                return raw

        document = json.loads(_with_valid_escapes(text), strict=False, object_hook=shrink)
        return [self._read_chat(raw) for raw in _chats_in(document)]

    def complete(self, chat: ExportedChat) -> None:
        _assign_topics(chat.messages)
        chat.behind_one_bot = tell_agents_apart(chat.messages)

    def as_received(
        self,
        message: ExportedMessage,
        parent: ExportedMessage | None,
        topic: int,
        from_bot: bool,
    ) -> Record:
        received = {
            "message_id": abs(message.id),
            "chat": {"id": REPLAY_GROUP_ID},
            "message_thread_id": topic,
            "from": {"id": message.sender, "is_bot": from_bot},
            "text": message.text,
            "entities": message.code_and_links,
        }
        if message.file:
            received["document"] = {"file_id": str(message.id)}
        if parent:
            received["reply_to_message"] = {"text": parent.text, "from": {"id": parent.sender}}
        return received

    def _read_chat(self, raw: Record) -> ExportedChat:
        entries = raw["messages"]
        messages = [entry for entry in entries if isinstance(entry, ExportedMessage)]
        others = [entry for entry in entries if not isinstance(entry, ExportedMessage)]
        services = {int(entry["id"]): entry for entry in filter(_is_service, others)}
        topics = {
            number: str(entry.get("title") or "")
            for number, entry in services.items()
            if keyword(entry.get("action")) == "topic_created"
        }
        for message in messages:
            target = message.reply_to
            if target is not None and (target in topics or target not in services):
                message.topic = target
        # An export of one topic bears the topic's name, and its group's id.
        name = str(raw.get("name") or "")
        all_reply = all(message.reply_to is not None for message in messages)
        return ExportedChat(
            format=self,
            id=str(raw.get("id") or ""),
            name=name,
            kind=str(raw.get("type") or "chat"),
            is_with_bot=keyword(raw.get("type")) == "bot_chat",
            is_by_topic=all_reply or name in ("General", *topics.values()),
            messages=messages,
            topics=topics,
            skipped=[entry for entry in others if not _is_service(entry)],
        )


# --- Chats ---


def _with_valid_escapes(text: str) -> str:
    r"""Telegram writes a control character as \xNN, which JSON does not have."""
    if "\\x" not in text:
        return text
    return BACKSLASH_OR_HEX_ESCAPE.sub(lambda found: found[0].replace("x", "u00"), text)


def _chats_in(node: object) -> Iterator[Record]:
    """The document is one chat, or an account with two lists of them."""
    match node:
        case dict() if isinstance(node.get("messages"), list):
            yield node
        case dict():
            for key in "chats", "left_chats", "list":
                yield from _chats_in(node.get(key))
        case list():
            for child in node:
                yield from _chats_in(child)


def _assign_topics(messages: list[ExportedMessage]) -> None:
    """Only a chain of replies shows a message's topic. Ids rise, so one pass follows every chain.

    A chain that ends at a missing id is given that id, which may be a topic older than the export.
    """
    topic_of: dict[int, int] = {}
    for message in sorted(messages, key=lambda message: message.id):
        message.topic = topic_of[message.id] = topic_of.get(message.topic, message.topic)


# --- Entries ---


def _is_service(entry: Any) -> bool:
    """What Telegram itself notes in a chat, such as that someone joined."""
    is_note = isinstance(entry, dict) and ("action" in entry or entry.get("type") == "service")
    return is_note and bool(re.fullmatch(r"-?\d{1,20}", str(entry.get("id"))))


def _read_message(raw: Record) -> ExportedMessage:
    at, local = _times(raw, "date")
    words = raw.get("text") or raw.get("text_entities") or raw.get("rich_message")
    pieces = list(_pieces(words or raw["text"]))  # with no text at all, it has been altered
    if author := name_on_button(raw.get("inline_bot_buttons", [])):
        pieces.insert(0, Piece("plain", f"{LABEL.format(author)}\n"))
    text = "".join(piece.text for piece in pieces)[:LONGEST_TEXT].rstrip()
    code_and_links = _code_and_links(pieces) if "@" in text else ()
    name = str(raw.get("from") or "")
    sender = str(raw.get("from_id") or raw["from"]).removeprefix("user")  # a channel keeps its own
    return ExportedMessage(
        id=int(raw["id"]),
        at=at,
        local=local,
        sender=sys.intern(sender),
        sender_name=sys.intern(name),
        text=text,
        code_and_links=code_and_links,
        mentions=mentions_in(text, code_and_links),
        reply_to=_reply_to(raw),
        edited_at=_edited_at(raw),
        file=str(raw.get("file_name") or next((kind for kind in MEDIA if kind in raw), "")),
        forwarded="forwarded_from" in raw,
        topic=GENERAL,
    )


def _reply_to(raw: Record) -> int | None:
    target = raw.get("reply_to_message_id")
    if target is None:
        return None
    return IN_ANOTHER_CHAT if raw.get("reply_to_peer_id") else int(target)


def _edited_at(raw: Record) -> int:
    """A reaction may move the time of the last edit, so beside one it proves nothing."""
    if not raw.get("edited") or raw.get("reactions"):
        return 0
    at, _ = _times(raw, "edited")
    return at


def _times(raw: Record, key: str) -> tuple[int, int]:
    epoch = raw.get(f"{key}_unixtime", "")
    return times(raw.get(key) or datetime.fromtimestamp(int(epoch), UTC).isoformat(), epoch)


# --- Text ---


def _pieces(node: object, outer_type: str = "plain") -> Iterator[Piece]:
    """From a string, a list of strings and objects, or a rich message's blocks."""
    if isinstance(node, str):
        yield Piece(outer_type, encodable(node))
    elif isinstance(node, list):
        for child in node:
            yield from _pieces(child, outer_type)
    elif isinstance(node, dict):
        is_inside_code = outer_type in CODE_AND_LINK_TYPES
        own_type = outer_type if is_inside_code else keyword(node.get("type"))
        yield from _pieces(node.get("text") or node.get("formula") or node.get("source"), own_type)
        for blocks in filter(None, map(node.get, RICH_BLOCK_FIELDS)):
            for block in blocks if isinstance(blocks, list) else [blocks]:
                if pieces := list(_pieces(block, own_type)):
                    yield from pieces
                    if pieces[-1] is not END_OF_BLOCK:
                        yield END_OF_BLOCK


def _code_and_links(pieces: list[Piece]) -> tuple[Record, ...]:
    """Those that hold an @, as entities of the Bot API."""
    entities = []
    offset = 0
    for piece in pieces:
        length = units(piece.text)
        hides_mention = piece.type in CODE_AND_LINK_TYPES and "@" in piece.text
        if hides_mention and offset + length <= LONGEST_TEXT:
            entities.append({"type": "code", "offset": offset, "length": length})
        offset += length
    return tuple(entities[:MOST_ENTITIES])
