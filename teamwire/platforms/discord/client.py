"""Discord's API, as setting up calls it."""

from typing import Any

from teamwire.core.errors import NotDelivered, Refused
from teamwire.platforms.discord.post import BLOCKED_BY_CLOUDFLARE, bot_headers
from teamwire.platforms.http import Answer
from teamwire.platforms.setup import Client

# The codes of errors.
UNKNOWN_CHANNEL = 10003
NO_ACCESS = 50001


class DiscordRefusal(Refused):
    def __init__(self, code: int, description: str) -> None:
        super().__init__(f"Discord refused: {description} (code {code}).")
        self.code = code


class DiscordClient(Client):
    title = "Discord"
    url_key = "DISCORD_API_URL"

    def get(self, path: str) -> Any:
        answer = self.request("GET", path, headers=bot_headers(self.token))
        if answer.status < 400:
            return answer.body
        code = answer.fields.get("code", 0)
        if code == BLOCKED_BY_CLOUDFLARE:
            raise NotDelivered(
                "Cloudflare is blocking this machine's calls to Discord. "
                "Wait an hour, then try again."
            )
        raise DiscordRefusal(code, self.without_token(answer.fields.get("message", answer.status)))

    def retry_after(self, answer: Answer) -> float:
        return float(answer.fields.get("retry_after", 1))
