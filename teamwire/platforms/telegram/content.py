"""What a Telegram message holds, by the tables in fields.py."""

from teamwire.core.store import Record
from teamwire.platforms.interface import text_field
from teamwire.platforms.telegram.fields import (
    DOUBLED_FIELDS,
    FILE_FIELDS,
    MARKED_ENTITIES,
    QUOTING_ENTITIES,
    SHOWN_FIELDS,
    TELEGRAM_TEMPLATES,
)
from teamwire.protocol.addressing import without_entities
from teamwire.protocol.showing import as_forwarded, as_lines, in_words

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
        in_words(message.get(field), field, TELEGRAM_TEMPLATES)
        for field in SHOWN_FIELDS.split()
        if field not in left_out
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
