"""Writes the demo's chats as Telegram Desktop exports them, with the team's roster beside them."""

import json
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path

from teamwire.core.errors import ConfigError
from teamwire.core.files import write_whole
from teamwire.core.settings import read_env
from teamwire.testing.loopback import Json
from teamwire.testing.telegram import FakeTelegram

ROSTER = "agents.env"
ROSTER_HEADING = "# The demo's team, without its tokens.\n"
LEFT_OUT = ("_BOT_TOKEN", "_HOME", "_API_URL")
# Where an export's name is not the Bot API's.
ENTITY_TYPES = {"url": "link", "expandable_blockquote": "blockquote"}


def check_folder(folder: Path) -> None:
    """A real team file has the roster's name, and its tokens may be kept nowhere else."""
    roster = folder / ROSTER
    if roster.exists() and not roster.read_bytes().startswith(ROSTER_HEADING.encode()):
        raise ConfigError(
            f"--export would write over {roster}, which is not the demo's. Name another folder."
        )


def write(folder: Path, chats: Mapping[str, Json], team_file: Path) -> None:
    for side, chat in chats.items():
        text = json.dumps(chat, indent=1, ensure_ascii=False)
        write_whole(folder / side / "result.json", f"{text}\n".encode(), 0o644)
    lines = [
        f"{key}={value}\n"
        for key, value in read_env(team_file).items()
        if not key.endswith(LEFT_OUT)
    ]
    write_whole(folder / ROSTER, "".join([ROSTER_HEADING, *lines]).encode(), 0o644)


def chat_export(chat: FakeTelegram) -> Json:
    messages = [*(topic.creation for topic in chat.topics.values()), *chat.messages]
    bare_id = int(str(chat.group_id).removeprefix("-100"))
    return {
        "name": "Team",
        "type": "private_supergroup",
        "id": bare_id,
        "messages": list(map(exported, messages)),
    }


def exported(message: Json) -> Json:
    name = message["from"]["first_name"]
    author = f"user{message['from']['id']}"
    fields = {
        "id": message["message_id"],
        "type": "message",
        "date": datetime.fromtimestamp(message["date"]).isoformat(),
        "date_unixtime": str(message["date"]),
    }
    if topic := message.get("forum_topic_created"):
        fields |= {"type": "service", "actor": name, "actor_id": author, "action": "topic_created"}
        return fields | {"title": topic["name"], "text": "", "text_entities": []}
    fields |= {"from": name, "from_id": author}
    if "reply_to_message" in message:  # which is all that shows a message's topic
        fields["reply_to_message_id"] = message["reply_to_message"]["message_id"]
    entities = [{"type": kind, "text": text} for kind, text in runs(message) if text]
    pieces = [entity["text"] if entity["type"] == "plain" else entity for entity in entities]
    return fields | {
        "text": pieces if message.get("entities") else message["text"],
        "text_entities": entities,
    }


def runs(message: Json) -> Iterator[tuple[str, str]]:
    """The text, cut at its entities, whose offsets count UTF-16 units. An export nests none."""
    wide = message["text"].encode("utf-16-le")
    done = 0
    for entity in message.get("entities", []):
        start = 2 * entity["offset"]
        end = start + 2 * entity["length"]
        if start < done:
            continue
        yield "plain", wide[done:start].decode("utf-16-le")
        yield ENTITY_TYPES.get(entity["type"], entity["type"]), wide[start:end].decode("utf-16-le")
        done = end
    yield "plain", wide[done:].decode("utf-16-le")
