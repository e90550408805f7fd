"""An agent's state on this machine, read without changing it or holding up its keeper."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from teamwire.core.files import write_whole
from teamwire.core.settings import Settings, read_env
from teamwire.core.store import Store
from teamwire.core.team import Team
from teamwire.handoffs.journal import Journal
from teamwire.operator.home.plan import RECORD
from teamwire.operator.locks import is_locked
from teamwire.operator.teamfile import OWN_SETTINGS, Agent
from teamwire.protocol.records import Heartbeat

SIGNS_OF_LIFE = ("keeper.lock", "keeper.json", "inbox", "sent", "closed", "probes")
LAST_APPLY = "logs/teamwire-last-apply"  # only its age counts
READ_AT_START = (
    LAST_APPLY,
    OWN_SETTINGS,
    RECORD,
    "scripts/*.py",
    "scripts/lib/teamwire/**/*.py",
    "plugins/teamwire/*.py",
)


class ReadOnlyStore(Store):
    """An agent moves a damaged record aside. This only notes it."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.damaged: set[Path] = set()

    def set_aside(self, path: Path) -> None:
        self.damaged.add(path)


@dataclass
class LocalAgent:
    """An agent that has run on this machine."""

    agent: Agent
    settings: Team
    store: ReadOnlyStore

    def __post_init__(self) -> None:
        self.journal = Journal(self.store)

    @property
    def paused(self) -> bool:
        return self.journal.paused()

    @property
    def has_had_keeper(self) -> bool:
        return (self.store.root / "keeper.lock").exists()

    @property
    def heartbeat(self) -> Heartbeat:
        return self.journal.load(Heartbeat) or Heartbeat()

    @property
    def started_at(self) -> float:
        return self.heartbeat.at

    @property
    def applied_at(self) -> float:
        """When `apply` last changed what it may have loaded."""
        last_apply = self.agent.home / LAST_APPLY
        return last_apply.stat().st_mtime if last_apply.exists() else 0

    def note_apply(self) -> None:
        write_whole(self.agent.home / LAST_APPLY, b"")

    def changed_since_start(self, patterns: Iterable[str] = READ_AT_START) -> list[str]:
        """The files of its home that are newer than its keeper."""
        home = self.agent.home
        started = self.started_at
        paths = (path for pattern in patterns for path in home.glob(pattern))
        return [str(path.relative_to(home)) for path in paths if path.stat().st_mtime > started]

    def keeper_runs(self) -> bool:
        """The lock ends with its process, so it shows a crash sooner than the heartbeat."""
        return is_locked(self.store.root / "keeper.lock") and self.journal.has(Heartbeat)


def find_local(agent: Agent) -> LocalAgent | None:
    """Its state lies in its home, or beside the team file if it is run by hand."""
    if agent.lives_elsewhere:
        return None
    names = [agent.name, *agent.team.items(agent.key("FORMERLY"))]
    for path in filter(Path.is_file, (agent.home / OWN_SETTINGS, agent.team.path)):
        # Until a rename is applied, a file may know the agent by a former name, or not at all.
        known = Settings(path, read_env(path)).items("TEAM_AGENTS")
        name = next((name for name in names if name in map(str.lower, known)), None)
        if not name and path == agent.team.path:
            continue
        settings = Team(path, name or agent.name)
        if any((settings.store.root / name).exists() for name in SIGNS_OF_LIFE):
            return LocalAgent(agent, settings, ReadOnlyStore(settings.store.root))
    return None
