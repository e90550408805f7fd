"""Changing and deleting this bot's posts on Telegram."""

import math
from typing import Any

from teamwire.core.errors import NotDelivered
from teamwire.core.team import Team
from teamwire.platforms.interface import Editor, asked_wait
from teamwire.platforms.telegram.post import TelegramPoster
from teamwire.protocol.records import Sent

GONE = ("not found", "can't be edited", "can't be deleted", "message_id_invalid")


class TelegramEditor(Editor):
    poster: TelegramPoster

    def __init__(self, team: Team) -> None:
        super().__init__(team)
        self.poster = TelegramPoster(team)

    def edit(self, message: Sent, message_id: str, text: str) -> bool:
        no_preview = {"is_disabled": True}
        return self._call(
            "editMessageText", message, message_id, text=text, link_preview_options=no_preview
        )

    def delete(self, message: Sent, message_id: str) -> None:
        self._call("deleteMessage", message, message_id)

    def count_readers(self) -> float:
        is_public = self._ask("getChat").get("username")
        return math.inf if is_public else int(self._ask("getChatMemberCount"))

    def _ask(self, method: str) -> Any:
        answer = self.poster.call(method, json={"chat_id": int(self.team.group_id())})
        if not answer.fields.get("ok"):
            raise self.poster.error_of(answer, self.team.me, "")
        return answer.fields["result"]

    def _call(self, method: str, message: Sent, message_id: str, **fields: object) -> bool:
        """False if the post is no longer there to be changed."""
        self.poster.check_no_wait()
        chat = message.private or self.team.group_id()
        place = {"chat_id": int(chat), "message_id": int(message_id)}
        answer = self.poster.call(method, json=place | fields)
        said = str(answer.fields.get("description", "")).lower()
        if answer.fields.get("ok") or "not modified" in said:
            return True
        if answer.status == 400 and any(words in said for words in GONE):
            return False
        if answer.status == 429 and method == "deleteMessage":  # only edits share the posts' limit
            hints = answer.fields.get("parameters") or {}
            wait = asked_wait(answer, hints.get("retry_after"))
            raise NotDelivered("Telegram limits this bot's deletions.", wait)
        raise self.poster.error_of(answer, self.team.me, message.topic or "")
