"""An agent's listener, as `up` and `down` work it. It runs from the home, for that agent alone."""

import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from teamwire.core.team import Team
from teamwire.hosts.listening.listener import FAILED_START
from teamwire.hosts.listening.service import ListenerService
from teamwire.hosts.runner import UP_LOCK, UP_LOG, Launch
from teamwire.setup import locks
from teamwire.setup.findings import Finding, fault
from teamwire.setup.residents import ReadOnlyStore, find_resident
from teamwire.setup.teamfile import OWN_SETTINGS, Agent

DOWN = fault("Its listener is not running.", "See `setup_team.py logs`.", may_pass=True)


def failed_start(agent: Agent, since: float = 0) -> Finding | None:
    """Why its listener last gave up, in its own words, unless it has started since."""
    settings = agent.home / OWN_SETTINGS
    if not settings.exists():
        return None
    store = ReadOnlyStore(Team(settings, agent.name).store.root)
    failure = store.load("", FAILED_START)
    return fault(str(failure.get("text"))) if failure and failure.get("at", 0) >= since else None


class ListenerRunner:
    """See `Runner`."""

    def __init__(self, agent: Agent, obstacles: Callable[[], Iterable[Finding]]) -> None:
        self.name = f"{agent.name}'s listener"
        self.homes = [agent.home]
        self.log_folder = agent.home / "logs"
        self._script = agent.home / "scripts/listen.sh"
        self.service = ListenerService(agent, self._script, self.log_folder / UP_LOG)
        self._agent = agent
        self._obstacles = obstacles
        self._made_at = time.time()

    def launch(self) -> Launch:
        return Launch([str(self._script)], dict(os.environ))

    def is_running(self) -> bool:
        """One that a person started is theirs to stop, and does not count."""
        return bool(locks.holder(self.log_folder / UP_LOCK)) or self.service.is_running()

    def started_at(self) -> float:
        process = locks.holder(self.log_folder / UP_LOCK)
        return (process.started_at() if process else None) or 0

    def terminate(self) -> None:
        self.service.stop()  # `up` ends the process that it started itself

    def includes(self, home: Path) -> bool:
        return True

    def others(self) -> list[str]:
        return []

    def obstacles(self, home: Path) -> list[Finding]:
        return [finding for finding in self._obstacles() if finding.level == "fault"]

    def needs_restart(self, home: Path, gated: bool) -> bool:
        return False

    def include(self, home: Path, gated: bool) -> None:
        pass

    def exclude(self, home: Path) -> bool:
        return False

    def has_skipped(self, home: Path) -> bool:
        return False

    def load_gate(self, home: Path) -> None:
        pass

    def connection_problem(self, home: Path) -> Finding | None:
        """Its keeper starts only once its program is ready and its bot has answered."""
        resident = find_resident(self._agent)
        if resident and resident.keeper_runs():
            return None
        return failed_start(self._agent, since=self._made_at) or DOWN

    def why_no_gate(self, home: Path) -> Finding:
        return DOWN

    def logs(self) -> dict[Path, Path | None]:
        return {}
