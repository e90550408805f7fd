"""The places that an ACP agent is given."""

import os
from pathlib import Path
from typing import NamedTuple, Self

from teamwire.core.team import Team
from teamwire.hosts.listening.program import home_of

WORK = "work"  # not the home itself, whose scripts run outside the agent's sandbox


class Folders(NamedTuple):
    work: Path
    shared: Path
    received: Path  # the files that came with messages
    instructions: Path  # a file

    @classmethod
    def of(cls, team: Team) -> Self:
        home = home_of(team)
        shared = team.resolve(team.need("TEAM_SHARED_DIR"))
        return cls(home / WORK, shared, team.store.root / "files", home / "SOUL.md")

    def make(self) -> None:
        for folder in self.work, self.shared, self.received:
            folder.mkdir(parents=True, exist_ok=True)


def is_inside(path: str, folder: Path) -> bool:
    """Wherever its links lead. What a relative path starts from cannot be known."""
    try:
        return os.path.isabs(path) and Path(os.path.realpath(path)).is_relative_to(folder.resolve())
    except ValueError:  # it holds what no path can
        return False
