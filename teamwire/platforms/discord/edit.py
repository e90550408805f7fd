"""Changing and deleting this bot's posts on Discord."""

import re
from math import inf

from teamwire.core.errors import NotDelivered
from teamwire.core.store import Record
from teamwire.core.team import Team
from teamwire.platforms.discord.post import DiscordPoster, limits_every_call
from teamwire.platforms.interface import Editor, asked_wait
from teamwire.protocol.records import Sent

UNKNOWN_MESSAGE = 10008  # an error's code
# An underscore inside a word is no markup.
MARKUP = re.compile(r"[\\`*~|\[<]|(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9])")


class DiscordEditor(Editor):
    poster: DiscordPoster

    def __init__(self, team: Team) -> None:
        super().__init__(team)
        self.poster = DiscordPoster(team)

    def edit(self, message: Sent, message_id: str, text: str) -> bool:
        fields = {"content": text, "allowed_mentions": {"parse": []}}
        return self._call("PATCH", message, message_id, json=fields)

    def delete(self, message: Sent, message_id: str) -> None:
        self._call("DELETE", message, message_id)

    def count_readers(self) -> float:
        """The server's members, since only a privileged bot can learn who sees a channel."""
        guild_id = self._ask(f"channels/{self.team.get('DISCORD_CHANNEL_ID')}")["guild_id"]
        return (
            self._ask(f"guilds/{guild_id}?with_counts=true").get("approximate_member_count") or inf
        )

    def _ask(self, route: str) -> Record:
        url = f"{self.team.value('DISCORD_API_URL').rstrip('/')}/{route}"
        answer = self.poster.http.request("GET", url, headers=self.poster.headers())
        if answer.status >= 500:
            raise NotDelivered(f"Discord failed (HTTP {answer.status}).")
        if answer.status >= 300:
            raise self.poster.error_of(answer, self.team.me, self.team.get("DISCORD_CHANNEL_ID"))
        return answer.fields

    def literal(self, text: str) -> str:
        return MARKUP.sub(r"\\\g<0>", text)

    def _call(self, method: str, message: Sent, message_id: str, **options: object) -> bool:
        """False if the post is no longer there to be changed."""
        poster = self.poster
        channel = poster.channel_of(message)
        poster.check_no_wait(channel)
        url = f"{poster.messages_url(channel)}/{message_id}"
        answer = poster.http.request(method, url, headers=poster.headers(), **options)
        if answer.status < 300:
            return True
        if answer.fields.get("code") == UNKNOWN_MESSAGE:
            return False
        if answer.status == 429 and not limits_every_call(answer):  # so posts may go on
            wait = asked_wait(answer, answer.fields.get("retry_after"))
            raise NotDelivered("Discord limits this bot's changes to its posts.", wait)
        if answer.status >= 500:
            raise NotDelivered(f"Discord failed (HTTP {answer.status}).")
        raise poster.error_of(answer, self.team.me, channel)
