"""Reading DiscordChatExporter's JSON, which has a file for each channel and each thread."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from teamwire.core.records import Record
from teamwire.platforms.discord.read import ID_MENTION
from teamwire.protocol.addressing import LONGEST_TEXT, blank_out
from teamwire.report.exports import (
    DAMAGE,
    Account,
    ExportedChat,
    ExportedMessage,
    ExportFormat,
    keyword,
    times,
)

NO_TOPIC = 0
NO_SERVER = "0"  # the id that the exporter gives for direct messages
# The exporter names some types and numbers the rest. 20 and 23 are answers to commands.
SPOKEN_TYPES = ("default", "0", "reply", "19", "20", "23")
SERVICE_TYPES = re.compile(r"call|(recipient|channel|guild|thread)\w+|[1-9]\d?")
IS_FORWARD = {"default": False, "0": False, "forward": True, "1": True}  # by a reference's type
FORWARDED = "forwardedMessage"
IS_BOT = {"true": True, "false": False}
USER_MENTION = re.compile(ID_MENTION)
MOST_MENTIONS = 100
SERVICE_ENTRY = object()  # what Discord itself notes, such as a pin


class DiscordExport(ExportFormat):
    name = "discord"
    usual_names = r"\[\d+\]"
    how_to_export = (
        "For Discord, run DiscordChatExporter with `--format Json --include-threads all`, "
        "and name the folder that it fills."
    )
    general_topic = NO_TOPIC
    posts_per_minute = 60
    usual_blocker = "the Message Content intent left off in the Developer Portal"
    group_settings: Mapping[str, str] = {}

    def count_messages(self, text: str) -> int:
        return text.count('"isPinned"') or text.count('"guild"')

    def parse(self, text: str, on_message: Callable[[], object]) -> list[ExportedChat]:
        accounts: dict[str, Account] = {}

        def shrink(raw: Record) -> object:
            if not ("id" in raw and "author" in raw):
                return raw
            on_message()
            try:
                return _read_entry(raw, accounts)
            except DAMAGE:
                return raw

        document = json.loads(text, object_hook=shrink)
        try:
            return [self._read_channel(document, accounts)]
        except DAMAGE:
            return []

    def complete(self, chat: ExportedChat) -> None:
        chat.accounts = _with_usernames(chat.accounts)
        for message in chat.messages:
            _name_mentions(message, chat.accounts)

    def as_received(
        self,
        message: ExportedMessage,
        parent: ExportedMessage | None,
        topic: int,
        from_bot: bool,
    ) -> Record:
        received: Record = {
            "id": message.id,
            "type": 0,
            "channel_id": topic,
            "author": {"id": message.sender, "bot": from_bot},
            "content": message.as_sent,
        }
        if message.file:
            received["attachments"] = [{"filename": "file", "url": str(message.id)}]
        if parent:
            quoted = {"content": parent.as_sent, "author": {"id": parent.sender}}
            received |= {"type": 19, "referenced_message": quoted}
        return received

    def _read_channel(self, document: Any, accounts: dict[str, Account]) -> ExportedChat:
        server, channel = document["guild"], document["channel"]
        if not isinstance(document["messages"], list):
            raise TypeError
        entries = [entry for entry in document["messages"] if entry is not SERVICE_ENTRY]
        messages = [entry for entry in entries if isinstance(entry, ExportedMessage)]
        topic = _id(channel["id"])
        for message in messages:
            message.topic = topic
        is_direct = str(server["id"]) == NO_SERVER
        # A request and its result may stand in different threads, so a server is one chat.
        whole = channel if is_direct else server
        return ExportedChat(
            format=self,
            id=str(_id(whole["id"])),
            name=str(whole["name"] or ""),
            kind="direct_messages" if is_direct else "server",
            is_with_bot=is_direct,
            is_by_topic=True,
            messages=messages,
            topics={topic: str(channel["name"] or "")},
            skipped=[entry for entry in entries if not isinstance(entry, ExportedMessage)],
            accounts=accounts,
        )


# --- Chats ---


def _with_usernames(accounts: dict[str, Account]) -> dict[str, Account]:
    """The report knows a mention as @ and one word, so each name is made a word of its own."""
    taken = set()
    named = {}
    for user_id, account in sorted(accounts.items()):
        username = "_".join(re.findall(r"\w+", account.name.lower()))
        if not username or username in taken:
            username += f"_{user_id}"
        taken.add(username)
        named[user_id] = account._replace(username=username)
    return named


def _name_mentions(message: ExportedMessage, accounts: dict[str, Account]) -> None:
    def username(user_id: str) -> str:
        return accounts[user_id].username if user_id in accounts else user_id

    if "<@" in message.as_sent:
        mentioned = USER_MENTION.findall(blank_out(message.as_sent))
        message.mentions = tuple(dict.fromkeys(map(username, mentioned)))
        message.text = USER_MENTION.sub(lambda found: f"@{username(found[1])}", message.as_sent)


# --- Entries ---


def _read_entry(raw: Record, accounts: dict[str, Account]) -> object:
    """What the exporter always writes must be there, or an altered file would seem a quiet chat."""
    kind = keyword(raw["type"])
    if kind not in SPOKEN_TYPES:
        return SERVICE_ENTRY if SERVICE_TYPES.fullmatch(kind) else raw
    at, local = times(raw["timestamp"])
    edited = raw["timestampEdited"]
    mentioned = raw["mentions"][:MOST_MENTIONS]
    reference = raw["reference"] if kind in ("reply", "19") else raw.get("reference") or {}
    is_forwarded = IS_FORWARD[keyword(reference.get("type", "default"))] or FORWARDED in raw
    shown = raw[FORWARDED] if is_forwarded else raw
    is_reply = reference and not is_forwarded and reference["messageId"]
    as_sent = _with_raw_mentions(raw["content"].rstrip()[:LONGEST_TEXT], mentioned)
    message = ExportedMessage(
        id=_id(raw["id"]),
        at=at,
        local=local,
        sender=sys.intern(str(_id(raw["author"]["id"]))),
        sender_name=sys.intern(_name(raw["author"])),
        text=as_sent or _other_words(shown)[:LONGEST_TEXT],
        code_and_links=(),
        mentions=(),
        reply_to=_id(reference["messageId"]) if is_reply else None,
        edited_at=times(edited)[0] if edited else 0,
        file=_file_name(shown),
        forwarded=is_forwarded,
        topic=NO_TOPIC,
        as_sent=as_sent[:LONGEST_TEXT],
    )
    for user in raw["author"], *mentioned:
        accounts[str(_id(user["id"]))] = Account(_name(user), IS_BOT[keyword(user["isBot"])])
    return message


def _id(value: object) -> int:
    """One that a program has made a float of has lost its last digits."""
    if not re.fullmatch(r"[0-9]{1,20}", str(value)):
        raise ValueError
    return int(str(value))


def _name(user: Record) -> str:
    return str(user["nickname"] or user["name"])


def _with_raw_mentions(content: str, mentioned: Iterable[Record]) -> str:
    """Unless told otherwise, the exporter writes a mention as @ and the name that people see."""
    ids = {_name(user): _id(user["id"]) for user in mentioned if _name(user)}
    if not ids or "<@" in content:
        return content
    names = "|".join(map(re.escape, sorted(ids, key=len, reverse=True)))
    return re.sub(rf"@({names})(?![A-Za-z0-9_])", lambda found: f"<@{ids[found[1]]}>", content)


def _other_words(raw: Record) -> str:
    """Of a message with no text of its own: what it forwards, or what its embeds say."""
    in_embeds = (embed[field] for embed in raw["embeds"] for field in ("title", "description"))
    return "\n".join(filter(None, (raw["content"], *in_embeds)))


def _file_name(raw: Record) -> str:
    if attachments := raw["attachments"]:
        return str(attachments[0]["fileName"] or "file")
    return "sticker" if raw.get("stickers") else ""
