"""Reading Telegram's updates and messages."""

import re
from typing import Any

from teamwire.core.records import Record
from teamwire.core.team import Team
from teamwire.platforms.interface import Reader, text_field
from teamwire.platforms.telegram.fields import (
    AUTOMATIC_FIELDS,
    DOUBLED_FIELDS,
    FILE_FIELDS,
    MARKED_ENTITIES,
    QUOTING_ENTITIES,
    SHOWN_FIELDS,
    TELEGRAM_TEMPLATES,
)
from teamwire.protocol.addressing import (
    Incoming,
    Mention,
    as_forwarded,
    as_lines,
    as_replied_to,
    blank_out,
    in_ascii,
    in_words,
    span_of,
    without_entities,
)
from teamwire.protocol.envelope import read_envelope

GENERAL_TOPIC = "1"
# Also as in /command@name. In ASCII alone, since Chinese and Japanese put no blank beside it.
USERNAME_MENTION = re.compile(r"(?:(?<![\w/@])|(?<=^/)\w+)@(\w+)", re.ASCII)
LONGEST_MESSAGE = 4096
SHORTEST_PIECE = 2000  # to end a piece at a line, an app may cut it at half of what fits


class TelegramReader(Reader):
    title = "Telegram"
    general_topic = GENERAL_TOPIC
    silence_reason = "Bot-to-Bot Mode is probably off for its bot or mine, in BotFather"

    def __init__(self, team: Team) -> None:
        super().__init__(team)
        named = [name for name in team.names if name == team.me or team.get(f"{name}_USERNAME")]
        self.by_username = {team.username(name).lower(): name for name in named}

    def parse(self, raw: Any) -> Incoming | None:
        message = raw.get("message") or raw.get("edited_message") or raw
        if "update_id" in message:
            return None
        chat = str(message["chat"]["id"])
        # For a post in a chat's name, `from` is a stand-in that is the same in every group.
        author = message.get("sender_chat") or message.get("from") or {}
        is_bot = bool(author.get("is_bot") or message.get("sender_chat"))
        text = own_words(message, with_quotations=bool(self._teammate_of(message)))
        content = content_of(message)
        group = self.team.group_id()
        new_group = self._new_group_id(message, text, group)
        parent = _parent_of(message)
        quoted_from = self._teammate_of(parent)
        is_by_a_bot = parent.get("from", {}).get("is_bot")  # which may once have been ours
        brings_parents_files = not is_bot and quoted_from != self.team.me
        length = len(text_field(message.get("text")).encode("utf-16-le", "surrogatepass")) // 2
        is_private = message["chat"].get("type") == "private"
        return Incoming(
            id=str(int(message["message_id"])),
            chat=chat,
            topic=_telegram_topic(message),
            sender=str(author.get("id")),
            is_bot=is_bot,
            private=is_private,
            numbered_by=self.team.bot_id(self.team.me) if is_private else "",
            in_group=chat == (new_group or group),
            edited="edited_message" in raw or "edit_date" in raw,
            text=text,
            mentions=self._mentions(message, text, is_bot),
            quoted=text_of(parent) if quoted_from or is_by_a_bot else "",
            quoted_from=quoted_from,
            replies_to="" if "origin" in parent else str(parent.get("message_id", "")),
            files=files_in([message, parent if brings_parents_files else {}]),
            new_group_id=new_group,
            content=content,
            context=self._context(message, parent) if parent else "",
            at=float(message.get("date", 0)),
            is_service=not content or any(map(message.get, AUTOMATIC_FIELDS)),
            anonymous=bool(message.get("sender_chat")),
            forwarded=bool(message.get("forward_origin")),
            album=text_field(message.get("media_group_id")),
            may_be_cut=length >= SHORTEST_PIECE,
            joint="" if length >= LONGEST_MESSAGE else "\n",
        )

    def _teammate_of(self, message: Record) -> str:
        author = message.get("from") or message.get("origin", {}).get("sender_user") or {}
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

    def _mentions(self, message: Record, text: str, is_bot: bool) -> list[Mention]:
        """A person's keyboard may write full-width forms. A bot does so to mention nobody."""
        entities = entities_of(message)
        prose = blank_out(text, entities)
        mentions = [
            Mention(self.by_username[found[1].lower()], *found.span())
            for found in USERNAME_MENTION.finditer(prose if is_bot else in_ascii(prose))
            if found[1].lower() in self.by_username
        ]
        for entity in entities:  # one by the bot's display name
            if name := self.by_id.get(str(entity.get("user", {}).get("id"))):
                start, end = span_of(entity, text)
                mentions += [Mention(name, start, end)] if prose[start:end].strip() else []
        return sorted(set(mentions), key=lambda mention: mention.start)

    def _context(self, message: Record, parent: Record) -> str:
        author = self._teammate_of(parent) or author_of(parent.get("origin", parent))
        picked = text_of(message.get("quote") or {}) or option_replied_to(message, parent)
        return as_replied_to(author, content_of(parent), picked)


def _parent_of(message: Record) -> Record:
    """What it replies to. Any post in a topic seems to reply to the topic's creation."""
    if story := message.get("reply_to_story"):
        return {"story": story}
    parent: Record = message.get("reply_to_message") or {}
    return message.get("external_reply") or (parent if content_of(parent) else {})


def _telegram_topic(message: Record) -> str:
    """Outside a forum, a thread id only marks a chain of replies."""
    in_forum = message.get("is_topic_message") or message["chat"].get("is_forum", True)
    thread = message.get("message_thread_id")
    return str(thread) if in_forum and thread else GENERAL_TOPIC


# --- What a Telegram message holds, by the tables in fields.py ---

MOST_ENTITIES = 200


def text_of(message: Record) -> str:
    """Beside a rich message, `text` is only a fallback."""
    rich = in_words(message.get("rich_message"), "rich_message", TELEGRAM_TEMPLATES)
    return rich or text_field(message.get("text") or message.get("caption"))


def entities_of(message: Record) -> list[Record]:
    entities = message.get("entities") or message.get("caption_entities") or []
    # Those that Telegram finds in a text by itself have no limit, so they are the ones to go.
    marked_first = sorted(entities, key=lambda entity: entity["type"] not in MARKED_ENTITIES)
    return [] if message.get("rich_message") else marked_first[:MOST_ENTITIES]


def own_words(message: Record, with_quotations: bool) -> str:
    """What may hold a mention or a command. A handoff folds its own body as a quotation."""
    if message.get("forward_origin"):
        return ""
    others_words = () if with_quotations else QUOTING_ENTITIES
    return without_entities(text_of(message), entities_of(message), others_words)


def content_of(message: Record) -> str:
    """All that a person can see in it."""
    left_out = [older for newer, older in DOUBLED_FIELDS.items() if message.get(newer)]
    shown = [
        in_words(message[field], field, TELEGRAM_TEMPLATES)
        for field in SHOWN_FIELDS.split()
        if field in message and field not in left_out
    ]
    entities = [entity for entity in entities_of(message) if entity["type"] in MARKED_ENTITIES]
    entities.sort(key=lambda entity: (entity["offset"], -entity["length"]))
    wide = text_of(message).encode("utf-16-le", errors="surrogatepass")
    text = _marked(wide, entities, 0, len(wide))
    content = as_lines(text, _preview_beside(text, message), *shown)
    origin = message.get("forward_origin")
    return as_forwarded(author_of(origin), content) if origin else content


def _preview_beside(text: str, message: Record) -> str:
    """A preview stays when its link is deleted from the text."""
    url = text_field((message.get("link_preview_options") or {}).get("url"))
    is_in_text = url.split("://")[-1].rstrip("/") in text
    return "" if is_in_text else f"[Preview of {url}]"


def _marked(wide: bytes, entities: list[Record], start: int, end: int) -> str:
    """A stretch of UTF-16 text. The entities that begin in it are taken off the list."""
    marked = ""
    while entities and 2 * entities[0]["offset"] < end:
        entity = entities.pop(0)
        opens = max(start, 2 * entity["offset"])
        closes = min(end, max(opens, 2 * (entity["offset"] + entity["length"])))
        inner = entity | {"text": _marked(wide, entities, opens, closes)}
        marked += wide[start:opens].decode("utf-16-le", errors="replace")
        marked += in_words(inner, "entity", TELEGRAM_TEMPLATES)
        start = closes
    return marked + wide[start:end].decode("utf-16-le", errors="replace")


def author_of(source: Record) -> str:
    """Of a message, or of the origin of one that is forwarded."""
    authors = map(source.get, ("sender_chat", "sender_user", "from", "chat"))
    author: Record = next(filter(None, authors), {})
    name = source.get("sender_user_name") or author.get("title") or author.get("first_name")
    return " ".join(text_field(name).split())


def option_replied_to(message: Record, parent: Record) -> str:
    """The one task of a checklist, or option of a poll, that a reply is about."""
    wanted = message.get("reply_to_checklist_task_id") or message.get("reply_to_poll_option_id")
    options = parent.get("checklist", {}).get("tasks") or parent.get("poll", {}).get("options", [])
    fitting = (each for each in options if each.get("id", each.get("persistent_id")) == wanted)
    return text_of(next(fitting, {})) if wanted else ""


def files_in(holders: list[Record]) -> list[Record]:
    """Of messages, or of the blocks of a rich one. Each holds one file at most."""
    files = []
    for holder in holders:
        if field := next(filter(holder.get, FILE_FIELDS), None):
            file = holder[field][-1] if field == "photo" else holder[field]  # the largest size
            name = text_field(file.get("file_name")) or FILE_FIELDS[field]
            files.append({"name": name, "id": text_field(file["file_id"])})
        inner = holder.get("rich_message") or holder
        files += files_in(inner.get("blocks") or inner.get("items") or [])
    return files
