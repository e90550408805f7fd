"""The operator's side of a host: how it installs, checks and runs an agent."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple, Protocol

from teamwire.operator.findings import Finding
from teamwire.operator.home.merging import Setting
from teamwire.operator.home.plan import File
from teamwire.operator.platforms.interface import PlatformSetup
from teamwire.operator.residents import Resident
from teamwire.operator.teamfile import Agent

# --- All that `up`, `down` and `logs` know of a host ---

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


# The operator's side of a host: how it installs, checks and runs an agent.
#
# The defaults fit a host that needs nothing in a home beyond the scripts.

Outage = Literal["", "stopped", "disconnected"]


class ModelAccount(NamedTuple):
    provider: str = ""
    api_key: str = ""


class HostSetup(ABC):
    process: ClassVar[str]  # what people call the process that its agents run in
    reads_soul: ClassVar[bool] = False  # else its instructions are a skill
    has_send_tool: ClassVar[bool] = False  # else its model is taught the scripts
    ends_turns: ClassVar[bool] = False  # whether that tool takes `end_turn`
    may_hide_tool: ClassVar[bool] = False  # behind one named `tool_call`
    nothing_yet: ClassVar[str] = "NO_REPLY"  # the answer that its model is taught for that
    start_seconds: ClassVar[float] = 180  # how long `up` waits for its agents
    brings_letters: ClassVar[bool] = False  # whether it wakes an agent for the mailbox
    settings_files: ClassVar[tuple[str, ...]] = ()
    private_files: ClassVar[tuple[str, ...]] = ()  # those that hold a token
    marks_of_down: ClassVar[tuple[str, ...]] = ()  # files that keep it stopped, until `remove`
    drift_meanings: ClassVar[Mapping[str, str]] = {}  # by a part of a setting's name

    # --- Installing ---

    def is_installed(self) -> bool:
        """Whether `init` should offer it."""
        return False

    def files(self, agent: Agent) -> dict[str, File]:
        """What it adds to a home, by path."""
        return {}

    def needs_skill(self, agent: Agent) -> bool:
        return not self.reads_soul

    def settings(self, agent: Agent) -> dict[str, list[Setting]]:
        """What it needs in the user's own files, by path."""
        return {}

    def refuse_another_bot(self, platform: PlatformSetup, agent: Agent) -> None:  # noqa: B027
        """Raise ConfigError if setting this home up would silence a bot outside the team."""

    def must_make_home(self, agent: Agent) -> bool:
        """Whether `make_home` is needed. Any other missing home becomes a plain folder."""
        return False

    def make_home(self, agent: Agent) -> None:
        raise NotImplementedError

    def set_jobs(self, agent: Agent, wanted: bool, dry_run: bool) -> str:
        """Bring its scheduled jobs up to date, or remove them. Returns a line for each change."""
        return ""

    def ignored_instructions(self, agents: list[Agent]) -> Iterable[Finding]:
        """For each agent whose instructions it would not read: why, and what to do."""
        return ()

    @abstractmethod
    def steps_to_start(self, changed: list[Agent]) -> Iterable[str]:
        """What a person does after `apply` has changed these agents' homes."""

    # --- Checking ---

    @abstractmethod
    def why_no_keeper(self, agent: Agent, has_run: bool) -> Iterable[Finding]: ...

    @abstractmethod
    def how_to_restart(self, agent: Agent) -> str:
        """What a person does so that the agent's running process starts afresh."""

    def obstacles(self, agent: Agent, is_listener: bool) -> Iterable[Finding]:
        """What is wrong in its own settings, whether it runs or not."""
        return ()

    def examine_together(self, agents: list[Agent]) -> Iterable[Finding]:
        return ()

    def outage(self, resident: Resident) -> tuple[Outage, Finding | None]:
        """Whether the agent is off the chat although its process runs, and why."""
        return "", None

    def pause(self, agent: Agent) -> Finding | None:
        """The host's own pause, if one holds the agent."""
        return None

    def model_account(self, agent: Agent) -> ModelAccount:
        return ModelAccount()

    def has_run(self, agent: Agent) -> bool:
        """Whether the host itself has ever run in this home."""
        return False

    def is_serving(self, agent: Agent) -> bool:
        """Whether the host itself now runs the agent's bot, with or without our gate."""
        return False

    def is_listener(self, resident: Resident) -> bool:
        """Whether the agent's keeper now runs in a listener that somebody started."""
        return resident.keeper_runs()

    # --- Running ---

    def require_program(self) -> None:  # noqa: B027
        """Raise ConfigError if it is not installed."""

    def runners(self, agents: list[Agent]) -> list[Runner]:
        """The processes that `up` looks after for these agents."""
        return []
