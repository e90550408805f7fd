"""An agent's listener, as `up` and `down` work it. It runs from the home, for that agent alone."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from teamwire.hosts.listening.service import ListenerService
from teamwire.hosts.runner import UP_LOCK, Launch
from teamwire.setup import locks
from teamwire.setup.findings import Finding, fault
from teamwire.setup.residents import find_resident
from teamwire.setup.teamfile import Agent

DOWN = fault("Its listener is not running.", "See `setup_team.py logs`.", may_pass=True)


class ListenerRunner:
    """See `Runner`."""

    def __init__(self, agent: Agent, obstacles: Callable[[], Iterable[Finding]]) -> None:
        self.name = f"{agent.name}'s listener"
        self.homes = [agent.home]
        self.log_folder = agent.home / "logs"
        self.service = ListenerService(agent)
        self._agent = agent
        self._obstacles = obstacles

    def launch(self) -> Launch:
        return Launch(self.service.command, dict(os.environ))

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
        return None if resident and resident.keeper_runs() else DOWN

    def why_no_gate(self, home: Path) -> Finding:
        return DOWN

    def logs(self) -> dict[Path, Path | None]:
        return {}
