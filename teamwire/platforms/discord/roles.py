"""Each bot has a role of its name, which people pick by mistake. A message gives only its id."""

import re

from teamwire.core.errors import NotDelivered
from teamwire.core.store import Record
from teamwire.platforms.discord.post import DiscordPoster
from teamwire.platforms.discord.read import ROLE_MENTION


class Roles:
    def __init__(self, poster: DiscordPoster) -> None:
        self._poster = poster
        self._known: dict[str, Record] = {}  # by id; empty for one that is not to be had

    def resolve(self, message: Record) -> Record:
        """The message with the roles that a person mentions in it. Raises NotDelivered."""
        ids = re.findall(ROLE_MENTION, message.get("content") or "")
        if not ids or message["author"]["id"] not in self._poster.team.people():
            return message
        if set(ids) - self._known.keys():
            self._known |= {role_id: {} for role_id in ids} | self._fetch(message["channel_id"])
        return message | {"resolved": {"roles": {each: self._known[each] for each in ids}}}

    def _fetch(self, channel: str) -> dict[str, Record]:
        guild = self._get(f"/channels/{channel}")
        if not isinstance(guild, dict) or "guild_id" not in guild:
            return {}
        roles = self._get(f"/guilds/{guild['guild_id']}/roles")
        return {role["id"]: role for role in roles} if isinstance(roles, list) else {}

    def _get(self, path: str) -> object:
        poster = self._poster
        url = poster.team.value("DISCORD_API_URL").rstrip("/") + path
        answer = poster.http.get(url, headers=poster.headers())
        if answer.status == 429 or answer.status >= 500:
            raise NotDelivered(f"Discord did not say whose role was mentioned ({answer.status}).")
        return answer.body
