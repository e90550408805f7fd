"""Reading Discord's gateway events and messages."""

import os
import re
from typing import Any

from teamwire.core.store import Record
from teamwire.core.team import Team
from teamwire.platforms.interface import Reader, text_field
from teamwire.protocol.addressing import Incoming, Mention, blank_out

ID_MENTION = r"(?<!\\)<@!?(\d+)>"
PRIVATE_CHANNEL_TYPES = (1, 3)


class DiscordReader(Reader):
    title = "Discord"
    blank_reason = "blank; if all are, turn on the Message Content intent in the Developer Portal"

    def __init__(self, team: Team) -> None:
        super().__init__(team)
        self.general_topic = team.get("DISCORD_CHANNEL_ID")

    def parse(self, raw: Any) -> Incoming | None:
        event = raw.get("t", "MESSAGE_CREATE")
        if event not in ("MESSAGE_CREATE", "MESSAGE_UPDATE"):
            return None
        message = raw.get("d", raw)
        author = message["author"]
        text = text_field(message.get("content"))
        channel = str(int(message["channel_id"]))
        is_private = message.get("channel_type") in PRIVATE_CHANNEL_TYPES
        parent = message.get("referenced_message") or {}
        quoted_from = self.by_id.get(str(parent.get("author", {}).get("id")), "")
        return Incoming(
            id=str(int(message["id"])),
            chat=channel,
            topic=channel,
            sender=str(author["id"]),
            is_bot=bool(author.get("bot") or message.get("webhook_id")),
            private=is_private,
            in_group=not is_private,
            edited=event == "MESSAGE_UPDATE" or bool(message.get("edited_timestamp")),
            text=text,
            mentions=self._mentions(text),
            quoted=text_field(parent.get("content")) if quoted_from else "",
            quoted_from=quoted_from,
            files=[_discord_file(attachment) for attachment in message.get("attachments") or []],
        )

    def _mentions(self, text: str) -> list[Mention]:
        return [
            Mention(self.by_id[found[1]], *found.span())
            for found in re.finditer(ID_MENTION, blank_out(text))
            if found[1] in self.by_id
        ]


def _discord_file(attachment: Record) -> Record:
    name = text_field(attachment["filename"])
    if title := text_field(attachment.get("title")):  # the name before Discord cleaned it
        extension = os.path.splitext(name)[1]
        name = title.removesuffix(extension) + extension
    file: Record = {"name": name, "url": text_field(attachment["url"])}
    # A picture may be served recompressed, so its size proves nothing.
    is_picture = text_field(attachment.get("content_type")).startswith("image/")
    if attachment.get("size") and not is_picture:
        file["size"] = int(attachment["size"])
    return file
