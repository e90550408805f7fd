"""Receiving from Discord, by reading the team's channel and every agent's thread.

It also visits the channels in which the agent has lately asked a person, to hear their replies.
"""

import time
from collections.abc import Callable

from teamwire.core.errors import NotDelivered, TeamError
from teamwire.core.store import Record
from teamwire.core.team import Team
from teamwire.platforms.discord.post import DiscordPoster, is_from_cloudflare, limits_every_call
from teamwire.platforms.discord.roles import Roles
from teamwire.platforms.http import Answer
from teamwire.platforms.interface import Poller, asked_wait
from teamwire.platforms.questions import open_questions
from teamwire.platforms.setbacks import Setbacks

POLL_SECONDS = 1
SECONDS_AFTER_REFUSAL = 600  # Discord bans an address that is refused too often
MOST_VISITED = 5


class DiscordPoller(Poller):
    poster: DiscordPoster

    def __init__(self, team: Team) -> None:
        super().__init__(team)
        self.poster = DiscordPoster(team)
        places = [team.need("DISCORD_CHANNEL_ID", r"\d+"), team.topic(team.me)]
        self._channels = list(dict.fromkeys(filter(None, places)))
        threads = dict.fromkeys(filter(None, map(team.topic, team.names)))
        self._others_threads = [thread for thread in threads if thread not in self._channels]
        self._closed_until: dict[str, float] = {}  # by thread, on the monotonic clock
        saved = team.store.load("", "listener") or {}
        self._read_to: dict[str, str] = saved.get("read_to", {})
        self._visited: list[str] = saved.get("visited", [])  # the latest last
        self._questions: set[str] = set()  # the open ones whose channel is among those
        self._roles = Roles(self.poster)
        self._blocks = Setbacks(most=7, first_pause=5)

    def open(self) -> None:
        for channel in self._channels:
            self._find_start(channel)
        for thread in self._others_threads:
            self._overhear(thread)

    def poll(self, receive: Callable[[Record], None]) -> None:
        news = {channel: self._unread(channel) for channel in self._channels}
        self._follow_questions()
        news |= {place: self._overhear(place) for place in self._others_threads + self._visited}
        messages = [(channel, message) for channel in news for message in news[channel]]
        # In the order of saying, so that a resume in one thread follows a pause in another.
        for channel, message in sorted(messages, key=lambda pair: int(pair[1]["id"])):
            receive(self._roles.resolve(message))
            self._mark_read(channel, message["id"])
        self._blocks.note_success()
        time.sleep(POLL_SECONDS)

    def _find_start(self, channel: str) -> None:
        """What was said before the first start is not work to do."""
        latest = self._history(channel, limit=1)
        if channel not in self._read_to:
            self._mark_read(channel, latest[0]["id"] if latest else "0")

    def _unread(self, channel: str) -> list[Record]:
        return self._history(channel, limit=100, after=self._read_to[channel])

    def _overhear(self, thread: str) -> list[Record]:
        """Somebody else's place that cannot be read must not stop my own work."""
        if time.monotonic() < self._closed_until.get(thread, 0):
            return []
        try:
            if thread in self._read_to:
                return self._unread(thread)
            self._find_start(thread)
        except TeamError as error:
            wait = getattr(error, "retry_after", SECONDS_AFTER_REFUSAL)
            self._closed_until[thread] = time.monotonic() + wait
        return []

    def _follow_questions(self) -> None:
        posted = [question for question in open_questions(self.team) if question.message_ids]
        for question in posted:
            channel = self.poster.channel_of(question)
            is_read_anyway = channel in self._channels + self._others_threads
            if question.key not in self._questions and not is_read_anyway:
                is_new = channel not in self._visited
                others = [other for other in self._visited if other != channel]
                self._visited = [*others, channel][-MOST_VISITED:]
                start = question.message_ids[0] if is_new else self._read_to[channel]
                self._mark_read(channel, start)
        self._questions = {question.key for question in posted}

    def _mark_read(self, channel: str, message_id: str) -> None:
        read_to = self._read_to | {channel: message_id}
        followed = self._channels + self._others_threads + self._visited
        read_to = {each: read_to[each] for each in read_to if each in followed}
        self.team.store.save("", {"key": "listener", "read_to": read_to, "visited": self._visited})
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
