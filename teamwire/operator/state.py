"""An agent's state on this machine, read without changing it or holding up its keeper."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rate_limit import Line, Queue, RateLimitError, Status, uptime
from send_to_agent import Store, Team, live_keeper
from teamwire.agent.pacing_redis import TIMEOUT, RedisQueue
from teamwire.hosts.hermes import problems
from teamwire.hosts.hermes.gateways import Gateway
from teamwire.hosts.processes import is_locked
from teamwire.operator.record import RECORD
from teamwire.operator.teamfile import OWN_SETTINGS, Agent

SIGNS_OF_LIFE = ("keeper.lock", "keeper.json", "inbox", "sent", "closed", "probes")
LAST_APPLY = "logs/teamwire-last-apply"
READ_AT_START = (
    LAST_APPLY,
    OWN_SETTINGS,
    RECORD,
    "scripts/*.py",
    "scripts/lib/teamwire/**/*.py",
    "plugins/teamwire/*.py",
)

Keeper = Literal["full", "fallback", "frozen", "stopped", "disconnected", "down"]
GATED = ("full", "fallback")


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

    agent: Agent
    settings: Team
    store: ReadOnlyStore

    @property
    def paused(self) -> bool:
        return self.store.path("", "paused").exists()

    @property
    def has_had_keeper(self) -> bool:
        return (self.store.root / "keeper.lock").exists()

    @property
    def started_at(self) -> float:
        return float((self.store.load("", "keeper") or {}).get("at", 0))

    def changed_since_start(self, patterns: tuple[str, ...] = READ_AT_START) -> list[str]:
        """The files of its home that are newer than its keeper."""
        home, started = self.agent.home, self.started_at
        paths = (path for pattern in patterns for path in home.glob(pattern))
        return [str(path.relative_to(home)) for path in paths if path.stat().st_mtime > started]

    def keeper_runs(self) -> bool:
        """The lock ends with the keeper's process, so it shows a crash sooner than the mark."""
        return is_locked(self.store.root / "keeper.lock") and bool(self.store.load("", "keeper"))

    def gateway(self) -> Gateway | None:
        """The gateway that its keeper runs in, or would. A listener has none."""
        gateway = Gateway.responsible_for(self.agent.home)
        if not gateway or not self.keeper_runs():
            return gateway
        keepers_pid = (self.store.load("", "keeper") or {}).get("pid")
        return gateway if gateway.pid in (None, keepers_pid) else None

    def is_outdated(self) -> bool:
        """A gateway keeps the code and settings that it has loaded, even for a parked profile."""
        if self.keeper_runs():
            return bool(self.changed_since_start())
        gateway = self.gateway()
        last_apply = self.agent.home / LAST_APPLY
        if not gateway or not last_apply.exists():
            return False
        return last_apply.stat().st_mtime > gateway.started_at

    def keeper(self) -> Keeper:
        runs = self.keeper_runs()
        mark = live_keeper(self.store) if runs else None
        if runs and not mark:
            return "frozen"
        # A keeper may outlive its bot's connection, so the gateway is asked too.
        gateway, home, platform = self.gateway(), self.agent.home, self.agent.team.platform
        if gateway and not gateway.serves(home):
            return "stopped"
        if gateway and problems.not_connected(home, gateway, platform):
            return "disconnected"
        if not mark:
            return "down"
        return "full" if mark.get("gate") == "full" else "fallback"


def find_resident(agent: Agent) -> Resident | None:
    """Its state lies in its home, or beside the team file if it is run by hand. None if it has never run here."""
    for path in filter(Path.is_file, (agent.home / OWN_SETTINGS, agent.team.path)):
        settings = Team(path, agent.name)
        if any((settings.store.root / name).exists() for name in SIGNS_OF_LIFE):
            return Resident(agent, settings, ReadOnlyStore(settings.store.root))
    return None


def keeper_of(agent: Agent) -> Keeper:
    resident = find_resident(agent)
    return resident.keeper() if resident else "down"


def note_change(agent: Agent) -> None:
    """Record that what an agent may have loaded has changed. Only the file's age counts."""
    last_apply = agent.home / LAST_APPLY
    if find_resident(agent):
        last_apply.parent.mkdir(exist_ok=True)
        last_apply.touch()


def runs_as_listener(agent: Agent) -> bool:
    resident = find_resident(agent)
    return bool(resident and resident.keeper_runs() and not resident.gateway())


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
