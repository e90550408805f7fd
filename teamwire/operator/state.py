"""An agent's state on this machine, read without changing it or holding up its keeper."""

import fcntl
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rate_limit import Line, Queue, RateLimitError, Status, uptime
from teamwire.agent.pacing_redis import TIMEOUT, RedisQueue
from teamwire.core.store import Store
from teamwire.core.team import Team
from teamwire.journal import live_keeper
from teamwire.operator.teamfile import OWN_SETTINGS, Agent

SIGNS_OF_LIFE = ("keeper.lock", "keeper.json", "inbox", "sent", "closed", "probes")

Keeper = Literal["full", "fallback", "frozen", "down"]


class ReadOnlyStore(Store):
    """An agent moves a damaged record aside. This only notes it."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.damaged: set[Path] = set()

    def set_aside(self, path: Path) -> None:
        self.damaged.add(path)


@dataclass
class Resident:
    """An agent that has run on this machine."""

    settings: Team
    store: ReadOnlyStore

    @property
    def paused(self) -> bool:
        return self.store.path("", "paused").exists()

    @property
    def has_had_keeper(self) -> bool:
        return (self.store.root / "keeper.lock").exists()

    def keeper(self) -> Keeper:
        """The lock ends with the keeper's process, so it shows a crash sooner than the keeper's mark does."""
        if not (is_locked(self.store.root / "keeper.lock") and self.store.load("", "keeper")):
            return "down"
        mark = live_keeper(self.store)
        return "frozen" if not mark else "full" if mark.get("gate") == "full" else "fallback"


def find_resident(agent: Agent) -> Resident | None:
    """Its state lies in its home, or beside the team file if it is run by hand. None if it has never run here."""
    for path in filter(Path.is_file, (agent.home / OWN_SETTINGS, agent.team.path)):
        settings = Team(path, agent.name)
        if any((settings.store.root / name).exists() for name in SIGNS_OF_LIFE):
            return Resident(settings, ReadOnlyStore(settings.store.root))
    return None


def is_locked(path: Path) -> bool:
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


def peek_at(queue: Queue, redis_url: str) -> Status:
    """`queue.status()` without its write. Raises RateLimitError if the queue cannot be read."""
    line = (
        _line_in_redis(queue, redis_url) if isinstance(queue, RedisQueue) else _line_in_file(queue)
    )
    return line.status(queue.interval)


def _line_in_file(queue: Queue) -> Line:
    try:
        saved = Path(f"{queue.name}.queue").read_bytes()
    except FileNotFoundError:
        saved = b""
    except OSError as error:
        raise RateLimitError(f"Cannot read {error.filename}: {error.strerror}.") from None
    return Line.load(saved, time.time(), uptime())


def _line_in_redis(queue: RedisQueue, url: str) -> Line:
    try:
        from redis import Redis, RedisError
        from redis.backoff import NoBackoff
        from redis.retry import Retry
    except ImportError:
        raise RateLimitError(f"Cannot read {queue.name} without the redis package.") from None
    try:
        options = {
            "socket_timeout": TIMEOUT,
            "socket_connect_timeout": TIMEOUT,
            "retry": Retry(NoBackoff(), 0),
        }
        with Redis.from_url(url, **options) as client:
            saved, (seconds, microseconds) = client.pipeline().get(queue.key).time().execute()
    except (RedisError, OSError, TypeError, ValueError) as error:  # its text may quote the password
        raise RateLimitError(f"Cannot reach {queue.name} ({type(error).__name__}).") from None
    now = seconds + microseconds / 1e6
    return Line.load(saved or b"", now, now)
