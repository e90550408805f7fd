"""The operator's side of the listener: an agent's process, its service and its home."""

import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from teamwire.core.errors import ConfigError, TeamError
from teamwire.core.files import write_whole
from teamwire.core.processes import run_program
from teamwire.core.team import Team
from teamwire.core.text import digest
from teamwire.handoffs.journal import Journal
from teamwire.listener.loop import FailedStart
from teamwire.listener.program import command_line
from teamwire.operator import locks
from teamwire.operator.findings import UP, Finding, fault, guarded
from teamwire.operator.health import Health
from teamwire.operator.hosts.interface import UP_LOCK, UP_LOG, HostSetup, Launch, Runner
from teamwire.operator.hosts.systemd import (
    COMMAND_SECONDS,
    WITHOUT_A_SERVICE,
    linger,
    output_of,
    systemd_works,
    user_units,
)
from teamwire.operator.local_agents import ReadOnlyStore
from teamwire.operator.teamfile import OWN_SETTINGS, Agent

# --- A listener as a service of the user's systemd ---

UNIT = """\
# Written by Teamwire. `setup_team.py down` removes it.
[Unit]
Description=Teamwire's listener for {name}
StartLimitIntervalSec=0

[Service]
ExecStart=/bin/sh {script}
Environment={path}
StandardOutput=append:{log}
Restart=always
RestartSec=15
KillMode=mixed

[Install]
WantedBy=default.target
"""


class ListenerService:
    """See `Service`. It gets this shell's PATH, and no other variable, since one may be a key."""

    def __init__(self, agent: Agent, script: Path, log: Path) -> None:
        self._agent = agent
        self._script = script
        self._log = log
        self._name = f"teamwire-{agent.name}-{digest(str(agent.home))[:6]}"
        self._unit = user_units() / f"{self._name}.service"

    def exists(self) -> bool:
        return self._unit.is_file()

    def is_running(self) -> bool:
        is_active = "systemctl", "--user", "is-active", self._name
        return self.exists() and output_of(*is_active) == "active"

    def install(self) -> Finding | None:
        if not systemd_works():
            what = f"A service for {self._agent.name}'s listener needs systemd, which is not here."
            raise ConfigError(f"{what} {WITHOUT_A_SERVICE}")
        problem = linger()
        text = UNIT.format(
            name=self._agent.name,
            script=_quoted(str(self._script)).replace("$", "$$"),
            path=_quoted(f"PATH={os.pathsep.join(os.get_exec_path())}"),
            log=str(self._log).replace("%", "%%"),
        )
        self._log.parent.mkdir(exist_ok=True)
        write_whole(self._unit, os.fsencode(text))
        try:
            _systemctl("daemon-reload")
            _systemctl("enable", self._name)
        except TeamError:
            self._unit.unlink()  # or a plain `up` would try to use it
            raise
        return problem

    def start(self) -> None:
        _systemctl("start", self._name)

    def stop(self) -> None:
        if self.exists():
            _systemctl("stop", self._name)

    def remove(self) -> None:
        self.stop()
        _systemctl("disable", self._name)
        self._unit.unlink()
        _systemctl("daemon-reload")


def _quoted(text: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "%": "%%"})
    return f'"{text.translate(escapes)}"'


def _systemctl(*words: str) -> None:
    done = run_program(["systemctl", "--user", *words], COMMAND_SECONDS)
    if done.status != 0:
        said = done.errors.decode(errors="replace").strip()
        raise TeamError(f"`systemctl --user {words[0]}` failed: {said}\n{WITHOUT_A_SERVICE}")


# --- The process ---
# An agent's listener, as `up` and `down` work it. It runs from the home, for that agent alone.

DOWN = fault("Its listener is not running.", "See `setup_team.py logs`.", may_pass=True)


def failed_start(agent: Agent, since: float = 0) -> Finding | None:
    """Why its listener last gave up, in its own words, unless it has started since."""
    settings = agent.home / OWN_SETTINGS
    if not settings.exists():
        return None
    store = ReadOnlyStore(Team(settings, agent.name).store.root)
    failure = Journal(store).load(FailedStart)
    return fault(failure.text) if failure and failure.at >= since else None


class ListenerRunner(Runner):
    def __init__(self, agent: Agent, obstacles: Callable[[], Iterable[Finding]]) -> None:
        self.name = f"{agent.name}'s listener"
        self.homes = [agent.home]
        self.log_folder = agent.home / "logs"
        self._script = agent.home / "scripts/listen.sh"
        self.service: ListenerService = ListenerService(
            agent, self._script, self.log_folder / UP_LOG
        )
        self._obstacles = obstacles
        self._made_at = time.time()

    def launch(self) -> Launch:
        return Launch([str(self._script)], dict(os.environ))

    def started_at(self) -> float | None:
        """One that a person started is theirs to stop, and does not count."""
        if process := locks.holder(self.log_folder / UP_LOCK):
            return process.started_at() or 0
        return 0 if self.service.is_running() else None

    def terminate(self) -> None:
        self.service.stop()  # `up` ends the process that it started itself

    def obstacles(self, home: Path) -> list[Finding]:
        return [finding for finding in self._obstacles() if finding.level == "fault"]

    def bring_up(self, health: Health, say: Callable[[str], None]) -> Finding | None:
        """Its keeper starts only once its program is ready and its bot has answered."""
        if health.is_gated:
            return None
        return failed_start(health.agent, since=self._made_at) or DOWN


class ListenerHealth(Health):
    process = "listener"

    def __init__(self, agent: Agent, setup: "ListenerSetup") -> None:
        super().__init__(agent)
        self._setup = setup
        self._how_to_start = setup.how_to_start(agent)

    @property
    def is_run_by_hand(self) -> bool:
        return self.keeper_runs and not self._setup.runner_for(self.agent).is_running()

    @property
    def how_to_restart(self) -> str:
        return f"Stop its listener, if you started that yourself. {self._how_to_start}"

    def why_no_keeper(self) -> Iterator[Finding]:
        if failure := failed_start(self.agent):
            yield fault(f"Its listener could not start. {failure.what}", self._how_to_start)
        elif self.has_run:
            yield fault("Its listener is down.", self._how_to_start)
        else:
            yield self.never_run(self._how_to_start)

    def obstacles(self) -> Iterator[Finding]:
        return guarded(self._setup.examine_program(self.agent))


class ListenerSetup(HostSetup):
    """A host that the listener runs. A subclass says what its program needs."""

    def examine_program(self, agent: Agent) -> Iterable[Finding]:
        """For `check`. A fault, or a TeamError, also keeps `up` from starting anything."""
        return ()

    def how_to_start(self, agent: Agent) -> str:
        return UP

    def diagnose(self, agent: Agent) -> Health:
        return ListenerHealth(agent, self)

    def steps_to_start(self, changed: list[Agent]) -> Iterator[str]:
        for agent in changed:
            for finding in self.runner_for(agent).obstacles(agent.home):
                yield f"{agent.name}: {finding.what} {finding.fix}".rstrip()
            yield f"Start {agent.name}, or start it again. {self.how_to_start(agent)}"

    def runners(self, agents: list[Agent]) -> list[Runner]:
        return list(map(self.runner_for, agents))

    def runner_for(self, agent: Agent) -> Runner:
        return ListenerRunner(agent, lambda: guarded(self.examine_program(agent)))


# --- An agent that is any command. Its home holds the scripts and the skill, and nothing else ---


def listen_command(agent: Agent) -> str:
    return f"`setup_team.py listen --as {agent.name} -- COMMAND`"


class CommandSetup(ListenerSetup):
    """With no NAME_COMMAND, a person starts its listener."""

    def examine_program(self, agent: Agent) -> Iterator[Finding]:
        if agent.get("COMMAND"):
            words, environment = command_line(agent.team, agent.name)
            in_home = agent.home / words[0]
            if not (shutil.which(words[0], path=environment.get("PATH")) or shutil.which(in_home)):
                fix = f"Install it, or correct {agent.key('COMMAND')}."
                yield fault(f"{words[0]!r} is not a program that can be run.", fix)

    def how_to_start(self, agent: Agent) -> str:
        return UP if agent.get("COMMAND") else f"Run {listen_command(agent)}."

    def runners(self, agents: list[Agent]) -> list[Runner]:
        return super().runners([agent for agent in agents if agent.get("COMMAND")])
