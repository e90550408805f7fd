"""Reads a Telegram Desktop export, of any age and of one chat or a whole account, into chats and messages."""

import json
import re
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from teamwire.core.errors import ConfigError
from teamwire.core.store import Record
from teamwire.operator.report import progress, source
from teamwire.protocol.addressing import LONGEST_TEXT, blank_out
from teamwire.setup.words import one_line

GENERAL = 1  # the topic of a message that replies to nothing
LAST_SECOND = 2**33  # a later date is damage
INERT_TYPES = ("code", "pre", "link", "text_link", "email")  # where an @name is no mention
MENTION = re.compile(r"(?:(?<![\w/@])|(?<=^/)\w+)@(\w{4,32})\b")


@dataclass(slots=True)
class Message:
    id: int
    at: int  # epoch seconds
    local: int  # the same by the exporter's clock, which is what they see in Telegram
    sender: str  # a user's bare id, or channel123
    sender_name: str
    text: str
    inert: tuple[Record, ...]  # code and links, as Bot API entities
    mentions: tuple[str, ...]  # usernames in lower case
    reply_to: int | None
    edited: int  # when, or 0
    file: str
    forwarded: bool
    topic: int = GENERAL  # the id at which its chain of replies ends


@dataclass(slots=True)
class Event:
    """A service message."""

    id: int
    reply_to: int | None
    new_topic: str | None


@dataclass
class Chat:
    name: str
    kind: str
    id: str
    messages: list[Message]  # oldest first
    topics: dict[int, str]
    skipped: int  # entries that Telegram marks unsupported, or that are damaged or doubled


def read(path: Path) -> list[Chat]:
    document = parse(source.read_text(path), path)
    sections = [field(field(document, name), "list") for name in ("chats", "left_chats")]
    found = [
        document,
        *(chat for section in sections if isinstance(section, list) for chat in section),
    ]
    chats = [chat_of(raw) for raw in found if isinstance(field(raw, "messages"), list)]
    if not chats:
        raise ConfigError(
            f"{path} is JSON, but has no chat with a list of messages. {source.HOW_TO_EXPORT}"
        )
    if not any(chat.messages for chat in chats) and (
        skipped := sum(chat.skipped for chat in chats)
    ):
        raise ConfigError(
            f"None of the {skipped} messages in {path} can be read. {source.HOW_TO_EXPORT}"
        )
    return chats


def parse(text: str, path: Path) -> Any:
    """Each message shrinks to what we need as soon as it is parsed, so the whole tree is never in memory."""
    with progress.step("Reading", text.count('"from_id"')) as advance:

        def shrink(raw: Record) -> object:
            if "id" not in raw or not ("date" in raw or "date_unixtime" in raw):
                return raw
            advance()
            return entry_of(raw)

        try:
            return json.loads(text, strict=False, object_hook=shrink)
        except json.JSONDecodeError as error:
            cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
            problem = (
                "is empty or cut short"
                if cut
                else f"is not JSON (line {error.lineno}, column {error.colno})"
            )
        except (ValueError, RecursionError):
            problem = "is nested too deeply or has an endless number"
    raise ConfigError(
        f"{path} {problem}. Export the chat again, and let it finish. {source.HOW_TO_EXPORT}"
    )


def field(node: object, name: str) -> Any:
    return node.get(name) if isinstance(node, dict) else None


def entry_of(raw: Record) -> Message | Event | None:
    try:
        if "action" in raw or raw.get("type") == "service":
            title = (
                one_line(str(raw.get("title") or ""))
                if raw.get("action") == "topic_created"
                else None
            )
            return Event(int(raw["id"]), reply_of(raw), title)
        return message_of(raw)
    except (LookupError, TypeError, ValueError, OverflowError, RecursionError):
        return None


def reply_of(raw: Record) -> int | None:
    """With a peer id, the target is in another chat: 0, which no message here has."""
    target = raw.get("reply_to_message_id")
    return None if target is None else 0 if raw.get("reply_to_peer_id") else int(target)


def message_of(raw: Record) -> Message:
    at, local = times_of(raw, "date")
    runs = runs_of(raw.get("text") or raw.get("text_entities") or raw.get("rich_message"))
    text = "".join(piece for _, piece in runs)[:LONGEST_TEXT].rstrip()
    inert = inert_entities(runs) if "@" in text else ()
    mentions = MENTION.findall(blank_out(text, inert)) if "@" in text else []
    name = str(raw.get("from") or "")
    return Message(
        id=int(raw["id"]),
        at=at,
        local=local,
        sender=sys.intern(str(raw.get("from_id") or name).removeprefix("user")),
        sender_name=sys.intern(name),
        text=text,
        inert=inert,
        mentions=tuple(dict.fromkeys(sys.intern(username.lower()) for username in mentions)),
        reply_to=reply_of(raw),
        # A reaction may move the time of the last edit, so there it proves nothing.
        edited=times_of(raw, "edited")[0] if raw.get("edited") and not raw.get("reactions") else 0,
        file=str(
            raw.get("file_name")
            or next((kind for kind in ("photo", "file", "poll") if kind in raw), "")
        ),
        forwarded="forwarded_from" in raw,
    )


def times_of(raw: Record, key: str) -> tuple[int, int]:
    """Epoch and local seconds. An old export has only the local time, which then stands for both."""
    epoch = raw.get(f"{key}_unixtime")
    try:
        local = int(datetime.fromisoformat(raw[key]).replace(tzinfo=UTC).timestamp())
    except (LookupError, TypeError, ValueError):
        local = int(epoch or "")
    at = int(epoch or local)
    if not (0 <= at < LAST_SECOND and 0 <= local < LAST_SECOND):
        raise ValueError
    return at, local


def runs_of(node: object, kind: str = "plain") -> list[tuple[str, str]]:
    """Each run of text with its type, from a string, a list of pieces, or a rich message's blocks."""
    if isinstance(node, list):
        return [run for child in node for run in runs_of(child, kind)]
    if not isinstance(node, dict):
        return [(kind, node)] if isinstance(node, str) else []
    kind = kind if kind in INERT_TYPES else str(node.get("type"))
    runs = runs_of(node.get("text"), kind)
    for blocks in node.get("blocks"), node.get("items"):
        for block in blocks if isinstance(blocks, list) else ():
            runs += [*runs_of(block, kind), ("plain", "\n")]
    return runs


def inert_entities(runs: list[tuple[str, str]]) -> tuple[Record, ...]:
    entities, offset = [], 0
    for kind, piece in runs:
        length = len(piece.encode("utf-16-le", errors="surrogatepass")) // 2
        if kind in INERT_TYPES and "@" in piece and offset + length <= LONGEST_TEXT:
            entities.append({"type": "code", "offset": offset, "length": length})
        offset += length
    return tuple(entities[:200])


def chat_of(raw: Record) -> Chat:
    entries = {entry.id: entry for entry in raw["messages"] if isinstance(entry, Message | Event)}
    topics = {
        e.id: e.new_topic
        for e in entries.values()
        if isinstance(e, Event) and e.new_topic is not None
    }
    messages = sorted(
        (e for e in entries.values() if isinstance(e, Message)), key=lambda m: (m.at, m.id)
    )
    place(entries, topics)
    kind = one_line(str(raw.get("type") or "chat"))
    name = one_line(str(raw.get("name") or "")) or kind.replace("_", " ").capitalize()
    return Chat(
        name,
        kind,
        one_line(str(raw.get("id") or "")),
        messages,
        topics,
        len(raw["messages"]) - len(entries),
    )


def place(entries: dict[int, Message | Event], topics: dict[int, str]) -> None:
    """Only a chain of replies shows a message's topic. Ids rise with time, so one pass follows every chain.

    A chain that ends at a missing id is given that id, which may be a topic made before the export's range.
    """
    topic_of: dict[int, int] = {}
    for number in sorted(entries):
        entry = entries[number]
        end = GENERAL if entry.reply_to is None else topic_of.get(entry.reply_to, entry.reply_to)
        topic_of[number] = number if number in topics else end
        if isinstance(entry, Message):
            entry.topic = end
