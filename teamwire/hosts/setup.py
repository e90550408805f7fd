"""The operator's side of a host: how it installs, checks and runs an agent.

The defaults fit a host that needs nothing in a home beyond the scripts.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import ClassVar, Literal, NamedTuple

from teamwire.hosts.runner import Runner
from teamwire.platforms.setup import PlatformSetup
from teamwire.setup.findings import Finding
from teamwire.setup.merging import Setting
from teamwire.setup.plan import File
from teamwire.setup.residents import Resident
from teamwire.setup.teamfile import Agent

Outage = Literal["", "stopped", "disconnected"]


class ModelAccount(NamedTuple):
    provider: str = ""
    api_key: str = ""


class HostSetup(ABC):
    process: ClassVar[str]  # what people call the process that its agents run in
    entry_modules: ClassVar[tuple[str, ...]]  # of the package: a home gets all that they import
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
