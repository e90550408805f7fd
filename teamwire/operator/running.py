"""What `up`, `down` and `logs` share: the agents meant, their runners, and a way to speak."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from teamwire.core.errors import ConfigError
from teamwire.hosts import processes
from teamwire.hosts.hermes import homes
from teamwire.hosts.hermes.runner import runners
from teamwire.hosts.runner import Runner
from teamwire.operator.invocation import as_typed
from teamwire.operator.teamfile import Agent, TeamFile, name_problems
from teamwire.operator.words import harmless


def read_team(path: Path) -> TeamFile:
    team = TeamFile.read(path)
    team.refuse(list(name_problems(team)))
    return team


def chosen(team: TeamFile, names: Sequence[str]) -> list[Agent]:
    """The agents with these names, or all whose homes we look after."""
    members = {agent.name: agent for agent in team.members}
    wanted = dict.fromkeys(name.lower() for name in names) or members
    for name in wanted:
        if name not in members:
            raise ConfigError(
                f"No agent named {name!r} runs with Teamwire. Choose from: {', '.join(members)}."
            )
    return [members[name] for name in wanted]


def require_host() -> None:
    homes.program()


def runners_for(team: TeamFile, agents: Sequence[Agent]) -> list[Runner]:
    return runners({agent.home: agent.name for agent in agents}, team.platform)


def agents_of(team: TeamFile, runner: Runner) -> list[Agent]:
    return [agent for agent in team.members if agent.home in runner.homes]


def up_lock(agent: Agent) -> Path:
    return agent.home / "scripts/teamwire-state/up.lock"


def up_process(agent: Agent) -> processes.Process | None:
    """The `up` that looks after this agent, if one runs."""
    return processes.holder(up_lock(agent))


def say(text: str) -> None:
    show(as_typed(text))


def show(line: str) -> None:
    try:
        print(harmless(line), flush=True)
    except OSError:  # the terminal or the pipe is gone, and there are still processes to look after
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
