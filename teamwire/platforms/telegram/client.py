"""The Bot API, as setting up calls it."""

from typing import Any

from teamwire.core.errors import NotDelivered, Refused
from teamwire.platforms.http import Answer
from teamwire.platforms.setup import Client


class TelegramRefusal(Refused):
    def __init__(self, method: str, status: int, description: str, moved_to: int | None) -> None:
        super().__init__(f"Telegram refused {method}: {description}.")
        self.status = status
        self.description = description
        self.moved_to = moved_to


class TelegramClient(Client):
    title = "Telegram"
    url_key = "TELEGRAM_API_URL"

    def call(self, method: str, **parameters: Any) -> Any:
        answer = self.request("POST", f"/bot{self.token}/{method}", json=parameters)
        fields = answer.fields
        if "ok" not in fields:
            raise NotDelivered(
                f"What answers at {self.url_key} is not the Bot API. Correct that address."
            )
        if not fields["ok"]:
            description = self.without_token(fields.get("description", answer.status))
            moved_to = fields.get("parameters", {}).get("migrate_to_chat_id")
            raise TelegramRefusal(method, answer.status, description, moved_to)
        return fields["result"]

    def retry_after(self, answer: Answer) -> float:
        return float(answer.fields.get("parameters", {}).get("retry_after", 1))
