"""Reading Telegram's updates and messages."""

import re
from typing import Any

from teamwire.core.store import Record
from teamwire.core.team import Team
from teamwire.platforms.interface import Reader, text_field
from teamwire.protocol.addressing import Incoming, Mention, blank_out
from teamwire.protocol.envelope import read_envelope

GENERAL_TOPIC = "1"
USERNAME_MENTION = r"(?:(?<![\w/@])|(?<=^/)\w+)@(\w+)"  # also as in /command@name
MOST_ENTITIES = 200
# Where a message may hold a file, and the name for one that has none.
FILE_FIELDS = {
    "document": "",
    "photo": "",
    "video": "video.mp4",
    "video_note": "video.mp4",
    "audio": "audio.mp3",
    "voice": "voice.ogg",
}


class TelegramReader(Reader):
    title = "Telegram"
    general_topic = GENERAL_TOPIC

    def __init__(self, team: Team) -> None:
        super().__init__(team)
        named = [name for name in team.names if name == team.me or team.get(f"{name}_USERNAME")]
        self.by_username = {team.username(name).lower(): name for name in named}

    def parse(self, raw: Any) -> Incoming | None:
        message = raw.get("message") or raw.get("edited_message") or raw
        if "update_id" in message:
            return None
        chat = str(message["chat"]["id"])
        author = message.get("from") or {}
        plain_text = message.get("text") or message.get("caption")
        text = text_field(plain_text or text_of(message.get("rich_message")))
        group = self.team.group_id()
        new_group = self._new_group_id(message, text, group)
        parent = message.get("reply_to_message") or {}
        return Incoming(
            id=str(int(message["message_id"])),
            chat=chat,
            topic=_telegram_topic(message),
            sender=str(author.get("id")),
            is_bot=bool(author.get("is_bot")),
            private=message["chat"].get("type") == "private",
            in_group=chat == (new_group or group),
            edited="edited_message" in raw or "edit_date" in message,
            text=text,
            mentions=self._mentions(message, text),
            quoted=self._quoted(parent),
            quoted_from=self._teammate_of(parent),
            files=_telegram_files(message),
            new_group_id=new_group,
        )

    def _teammate_of(self, message: Record) -> str:
        author = message.get("from") or {}
        return self.by_id.get(str(author.get("id")), "")

    def _new_group_id(self, message: Record, text: str, group: str) -> str:
        """A supergroup has a new id. Telegram says so once, and teammates in each header."""
        chat = str(message["chat"]["id"])
        latest_id = str(message.get("migrate_to_chat_id", chat))
        if latest_id == group:
            return ""
        if group in (chat, str(message.get("migrate_from_chat_id"))):
            return latest_id
        envelope = read_envelope(text) if self._teammate_of(message) else None
        return latest_id if envelope and f"-{envelope.moved}" == group else ""

    def _mentions(self, message: Record, text: str) -> list[Mention]:
        if "@" not in text:
            return []
        entities = message.get("entities") or message.get("caption_entities") or []
        prose = blank_out(text, entities[:MOST_ENTITIES])
        return [
            Mention(self.by_username[found[1].lower()], *found.span())
            for found in re.finditer(USERNAME_MENTION, prose)
            if found[1].lower() in self.by_username
        ]

    def _quoted(self, parent: Record) -> str:
        text = parent.get("text") or parent.get("caption")
        return text_field(text) if self._teammate_of(parent) else ""


def _telegram_topic(message: Record) -> str:
    """Outside a forum, a thread id only marks a chain of replies."""
    in_forum = message.get("is_topic_message") or message["chat"].get("is_forum", True)
    thread = message.get("message_thread_id")
    return str(thread) if in_forum and thread else GENERAL_TOPIC


def _telegram_files(message: Record) -> list[Record]:
    photo_sizes = message.get("photo") or [None]
    files = message | {"photo": photo_sizes[-1]}
    for field, usual_name in FILE_FIELDS.items():
        if file := files.get(field):
            name = text_field(file.get("file_name")) or usual_name
            return [{"name": name, "id": text_field(file["file_id"])}]
    return []


def text_of(node: object) -> str:
    """The words of a rich message, whose blocks nest strings, lists and objects."""
    if isinstance(node, dict):
        texts = (text_of(node.get(part)) for part in ("text", "blocks", "items"))
        return "\n".join(filter(None, texts))
    if isinstance(node, list):
        return "".join(map(_text_in_list, node))
    return node if isinstance(node, str) else ""


def _text_in_list(node: object) -> str:
    is_paragraph = isinstance(node, dict) and "paragraph" in node.values()
    return f"{text_of(node)}\n" if is_paragraph else text_of(node)
