"""All that `up`, `down` and `logs` know of a host."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from teamwire.setup.findings import Finding

UP_LOCK = "teamwire-up.lock"  # in a runner's log folder; held by the process that `up` started
UP_LOG = "teamwire-up.log"  # there too: that process's output


@dataclass(frozen=True)
class Launch:
    command: list[str]
    environment: dict[str, str]
    restart_code: int | None = None  # the exit code with which it asks to be started again


class Service(Protocol):
    """A runner's entry with the system's service manager."""

    def exists(self) -> bool: ...

    def is_running(self) -> bool: ...

    def install(self) -> Finding | None:
        """Starts nothing. A problem means that it is installed, but may not outlive a logout."""

    def start(self) -> None: ...

    def remove(self) -> None:
        """Stop it, so that a reboot does not bring it back either."""


class Runner(Protocol):
    """The one process that runs some agents, or would. Agents are named by their homes."""

    name: str
    homes: list[Path]
    log_folder: Path

    @property
    def service(self) -> Service: ...

    def launch(self) -> Launch: ...

    def is_running(self) -> bool:
        """Whoever started it."""

    def started_at(self) -> float:
        """Of the running process."""

    def terminate(self) -> None: ...

    def includes(self, home: Path) -> bool:
        """Whether it runs this agent, or would if it were started."""

    def others(self) -> list[str]:
        """Who else depends on it, whether it is running or not."""

    def obstacles(self, home: Path) -> list[Finding]:
        """What a person must put right before this agent can run."""

    def needs_restart(self, home: Path, gated: bool) -> bool:
        """Whether the running process cannot get this agent going in any other way."""

    def include(self, home: Path, gated: bool) -> None:
        """Have it run this agent: at once if it is running, else when it starts."""

    def exclude(self, home: Path) -> bool:
        """The opposite, leaving the process to the rest. False if it cannot."""

    def has_skipped(self, home: Path) -> bool:
        """Whether it has started without connecting this agent, and is no longer trying."""

    def load_gate(self, home: Path) -> None:
        """Have the running process try again to load Teamwire for this agent, if it can."""

    def connection_problem(self, home: Path) -> Finding | None: ...

    def why_no_gate(self, home: Path) -> Finding: ...

    def logs(self) -> dict[Path, Path | None]:
        """Each log file, with the home that it is about. None stands for the whole process."""
