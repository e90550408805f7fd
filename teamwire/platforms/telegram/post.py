"""Posting on Telegram."""

import json
from typing import Any

from teamwire.core.errors import NotDelivered, Refused, TeamError
from teamwire.core.store import Record
from teamwire.platforms.http import Answer
from teamwire.platforms.interface import Poster, asked_wait
from teamwire.platforms.telegram.read import GENERAL_TOPIC
from teamwire.platforms.telegram.style import entities_of
from teamwire.protocol.envelope import with_ref_field
from teamwire.protocol.packing import HEADER_ROOM, Limits, Upload
from teamwire.protocol.records import Sent

YOU = "@you"  # too short to be anyone's username. An entity makes it a mention by id


class TelegramPoster(Poster):
    title = "Telegram"
    limits = Limits(
        text_room=4096 - HEADER_ROOM,
        caption_room=1024 - HEADER_ROOM,
        most_parts=1,
        largest_file=20 * 2**20,
        altered="[\x00-\x09\x0b-\x1f\u2028-\u202e\u030a\u0333\u033f\u200e\u200f]",
    )
    place_gone = "thread not found"
    fixes = {
        place_gone: "{peer}'s topic {place} is gone. {new_topic}",
        "topic_closed": "{peer}'s topic {place} is closed. Reopen it, or change {PEER}_TOPIC_ID.",
        "chat not found": "Check TELEGRAM_GROUP_ID, and add this bot to the group.",
        "unauthorized": "{ME}_BOT_TOKEN is wrong or revoked. Copy it again from BotFather.",
        "not found": "Check {ME}_BOT_TOKEN and TELEGRAM_API_URL.",
        "rights": "Allow this bot to send messages and files in the group.",
        "forbidden": "Add this bot to the group again, with the right to post.",
    }

    def mention(self, name: str) -> str:
        return f"@{self.team.username(name)}"

    def mention_person(self, user_id: str) -> str:
        return YOU

    def link_to(self, topic: str) -> str:
        group = self.team.group_id()
        is_supergroup = group.startswith("-100")
        return f"https://t.me/c/{group.removeprefix('-100')}/{topic}" if is_supergroup else ""

    def common_ground(self) -> tuple[str, str]:
        return self.team.group_id(), GENERAL_TOPIC

    def url(self, route: str, prefix: str = "") -> str:
        base = self.team.value("TELEGRAM_API_URL").rstrip("/")
        return f"{base}/{prefix}bot{self.token}/{route}"

    def call(self, method: str, **options: Any) -> Answer:
        return self.http.post(self.url(method), **options)

    def post(self, message: Sent, text: str, upload: Upload | None) -> str:
        peer = message.receiver
        group = self.team.group_id()
        topic = self.team.topic(peer) if message.topic is None else message.topic
        first_group = self.team.get("TELEGRAM_GROUP_ID")
        if group != first_group and not message.plain:  # tell a peer that missed the move
            text = with_ref_field(text, "moved", first_group.lstrip("-"))
        place = {"chat_id": int(message.private or group)}
        # The API accepts General only as no topic.
        in_topic = topic not in ("", GENERAL_TOPIC) and not message.private
        if in_topic:
            place["message_thread_id"] = int(topic)
        answer = self._send(place, message, text, upload)
        self._follow_move(answer, group)
        if not answer.fields.get("ok"):
            raise self.error_of(answer, peer, topic)
        result = answer.fields.get("result")
        posted = result if isinstance(result, dict) else {}
        missed_topic = in_topic and "chat" in posted and not posted.get("message_thread_id")
        if missed_topic and self._is_no_forum(group):
            raise Refused(
                f"the group is not a forum, so this was posted outside {peer}'s topic. "
                "Turn on Topics."
            )
        return str(posted.get("message_id", ""))

    def error_of(self, answer: Answer, peer: str, topic: str) -> TeamError:
        if answer.status == 429:
            hints = answer.fields.get("parameters") or {}
            return self.rate_limit(asked_wait(answer, hints.get("retry_after")))
        said = str(answer.fields.get("description", f"HTTP {answer.status}"))
        return self.refusal(said, peer, topic)

    def _send(self, place: Record, message: Sent, text: str, upload: Upload | None) -> Answer:
        entities = _mention_of_person(message, text) or entities_of(message, text)
        is_silent = not message.loud
        if upload:
            form = {
                "caption": text,
                "caption_entities": json.dumps(entities),
                "disable_notification": json.dumps(is_silent),
                "disable_content_type_detection": "true",
            }
            return self.call("sendDocument", data=place | form, files={"document": upload})
        fields = {
            "text": text,
            "entities": entities,
            "disable_notification": is_silent,
            "link_preview_options": {"is_disabled": True},
        }
        return self.call("sendMessage", json=place | fields)

    def _follow_move(self, answer: Answer, group: str) -> None:
        hints = answer.fields.get("parameters") or {}
        new_id = hints.get("migrate_to_chat_id", group)
        if str(new_id) != group:
            self.team.follow_group(new_id)
            raise NotDelivered("the group has become a supergroup, with a new id.", 0)

    def _is_no_forum(self, group: str) -> bool:
        chat = self.call("getChat", json={"chat_id": int(group)}).fields.get("result")
        return isinstance(chat, dict) and "type" in chat and not chat.get("is_forum")


def _mention_of_person(message: Sent, text: str) -> list[Record]:
    if not (message.is_for_person and message.person and text.startswith(f"{YOU} ")):
        return []
    user = {"id": int(message.person), "is_bot": False, "first_name": YOU}
    return [{"type": "text_mention", "offset": 0, "length": len(YOU), "user": user}]
