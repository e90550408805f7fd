"""The waits that a platform asks of a bot, on disk so that all of the bot's processes keep them."""

import contextlib
import time

from teamwire.core.records import Record
from teamwire.core.team import Team, bot_of
from teamwire.core.text import digest

EVERY_CHANNEL = ""


def note_wait(team: Team, seconds: float, channel: str) -> None:
    if seconds <= wait_left(team, channel):
        return
    wait = {
        "key": _wait_key(team, channel),
        "seconds": seconds,
        "at": time.time(),
        "uptime": time.monotonic(),
    }
    with contextlib.suppress(OSError):  # the platform will tell the others itself
        team.store.save("waits", wait)


def wait_left(team: Team, channel: str = EVERY_CHANNEL) -> float:
    """Seconds until this bot may post in a channel. With none named, in any."""
    longest = 0.0
    for scope in {EVERY_CHANNEL, channel}:
        if wait := team.store.load("waits", _wait_key(team, scope)):
            left = _left_of(wait)
            longest = max(longest, left)
            if left <= 0:
                team.store.drop("waits", wait["key"])
    return longest


def _wait_key(team: Team, channel: str) -> str:
    return digest(bot_of(team.get(f"{team.me}_BOT_TOKEN")), channel)


def _left_of(wait: Record) -> float:
    """The clock may be set back, and the uptime misses a sleep or a restart. Either may end it."""
    try:
        by_clock = time.time() - wait["at"]
        by_uptime = time.monotonic() - wait["uptime"]
        return float(wait["seconds"] - max(by_clock, by_uptime)) if by_clock >= 0 else 0
    except (KeyError, TypeError):
        return 0
