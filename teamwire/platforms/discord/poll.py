"""Receiving from Discord, by reading the team's channel and the agent's own thread."""

import time
from collections.abc import Callable

from teamwire.core.errors import NotDelivered, TeamError
from teamwire.core.store import Record
from teamwire.core.team import Team
from teamwire.platforms.discord.post import DiscordPoster, is_from_cloudflare, limits_every_call
from teamwire.platforms.http import Answer
from teamwire.platforms.interface import Poller, asked_wait
from teamwire.platforms.setbacks import Setbacks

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
        self._blocks = Setbacks(most=7, first_pause=5)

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
        self._blocks.note_success()
        time.sleep(POLL_SECONDS)

    def _mark_read(self, channel: str, message_id: str) -> None:
        read_to = self._read_to | {channel: message_id}
        self.team.store.save("", {"key": "listener", "read_to": read_to})
        self._read_to = read_to

    def _history(self, channel: str, **query: int | str) -> list[Record]:
        url = self.poster.messages_url(channel)
        answer = self.poster.http.get(url, params=query, headers=self.poster.headers())
        if not isinstance(answer.body, list):
            raise self._error_of(answer, channel)
        return sorted(answer.body, key=lambda message: int(message["id"]))

    def _error_of(self, answer: Answer, channel: str) -> TeamError:
        if answer.status == 429 and not limits_every_call(answer):  # so posts may go on
            wait = asked_wait(answer, answer.fields.get("retry_after"))
            return NotDelivered(f"Discord limits reading, and asks for a wait of {wait:g} s.", wait)
        error = self.poster.error_of(answer, self.team.me, channel)
        if not is_from_cloudflare(answer):
            return error
        return self._blocks.error_for(
            "Cloudflare is blocking this machine's calls to Discord",
            "Stop what else calls Discord from this address, wait an hour, and start it again.",
            error.retry_after if isinstance(error, NotDelivered) else 0,
        )
