"""Receiving from Discord, by reading the team's channel and the agent's own thread."""

import time
from collections.abc import Callable

from teamwire.core.store import Record
from teamwire.core.team import Team
from teamwire.platforms.discord.post import DiscordPoster
from teamwire.platforms.interface import Poller

POLL_SECONDS = 1


class DiscordPoller(Poller):
    poster: DiscordPoster

    def __init__(self, team: Team) -> None:
        super().__init__(team)
        self.poster = DiscordPoster(team)
        places = [team.need("DISCORD_CHANNEL_ID", r"\d+"), team.topic(team.me)]
        self._channels = list(dict.fromkeys(filter(None, places)))
        saved = team.store.load("", "listener") or {}
        self._read_to: dict[str, str] = saved.get("read_to", {})

    def open(self) -> None:
        """What was said before the first start is not work to do."""
        for channel in self._channels:
            latest = self._history(channel, limit=1)
            if channel not in self._read_to:
                self._mark_read(channel, latest[0]["id"] if latest else "0")

    def poll(self, receive: Callable[[Record], None]) -> None:
        for channel in self._channels:
            for message in self._history(channel, limit=100, after=self._read_to[channel]):
                receive(message)
                self._mark_read(channel, message["id"])
        time.sleep(POLL_SECONDS)

    def _mark_read(self, channel: str, message_id: str) -> None:
        read_to = self._read_to | {channel: message_id}
        self.team.store.save("", {"key": "listener", "read_to": read_to})
        self._read_to = read_to

    def _history(self, channel: str, **query: int | str) -> list[Record]:
        url = self.poster.messages_url(channel)
        answer = self.poster.http.get(url, params=query, headers=self.poster.headers())
        if not isinstance(answer.body, list):
            raise self.poster.error_of(answer, self.team.me, channel)
        return sorted(answer.body, key=lambda message: int(message["id"]))
