"""How far an agent has read on Discord. Its hosts share one record, so the host may change.

A gateway hears everything in order, and needs one mark. A poller has one for each channel.
"""

from teamwire.core.store import Store
from teamwire.core.team import Team

KEY = "listener"
EPOCH_SECONDS = 1420070400
TIME_SHIFT = 22  # an id holds the milliseconds since that epoch, above this many bits
MOST_VISITED = 5


def id_at(moment: float) -> int:
    """The id that comes after every message of an earlier time."""
    return int((moment - EPOCH_SECONDS) * 1000) << TIME_SHIFT


def last_heard(store: Store) -> int:
    """The latest message that any host has read, wherever it was. 0 before the first start."""
    saved = store.load("", KEY) or {}
    return max(map(int, [saved.get("heard_to", 0), *saved.get("read_to", {}).values()]))


def note_heard(store: Store, message_id: int) -> None:
    store.save("", {"key": KEY, "heard_to": str(message_id)})


class ReadMarks:
    """By channel, the id of the last message that was read."""

    def __init__(self, team: Team, followed: list[str]) -> None:
        self._store = team.store
        self._followed = followed
        saved = team.store.load("", KEY) or {}
        stored = {channel: int(mark) for channel, mark in saved.get("read_to", {}).items()}
        # The first release wrote 0 for a history that it was not allowed to read.
        self._read_to = {channel: mark for channel, mark in stored.items() if mark}
        self.visited = [each for each in saved.get("visited", []) if each not in followed]
        self._new_from = int(saved.get("heard_to", 0))
        if saved and not self._new_from:
            changes = team.path, team.store.path("", KEY)
            self._new_from = id_at(max(path.stat().st_mtime for path in changes))

    def __contains__(self, channel: str) -> bool:
        return channel in self._read_to

    def __getitem__(self, channel: str) -> int:
        return self._read_to[channel]

    def begin(self, channel: str, latest: int) -> None:
        """What was said before the first start, or before the channel was the team's, is old."""
        if channel not in self:
            start = min(latest, self._new_from or latest)
            self.advance(channel, max(start, 1))

    def visit(self, channel: str, start: int) -> None:
        """Follow one more, in place of the one that was needed longest ago."""
        is_new = channel not in self.visited
        others = [other for other in self.visited if other != channel]
        self.visited = [*others, channel][-MOST_VISITED:]
        self.advance(channel, start if is_new else self._read_to.get(channel, start))

    def advance(self, channel: str, message_id: int) -> None:
        read_to = self._read_to | {channel: message_id}
        kept = {each: read_to[each] for each in self._followed + self.visited if each in read_to}
        as_text = {each: str(mark) for each, mark in kept.items()}
        self._store.save("", {"key": KEY, "read_to": as_text, "visited": self.visited})
        self._read_to = kept
