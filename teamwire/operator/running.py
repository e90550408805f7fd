"""What `up`, `down` and `logs` share: the agents meant, their runners, and a way to speak."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from teamwire.core.errors import ConfigError
from teamwire.operator import locks
from teamwire.operator.hosts.interface import Runner
from teamwire.operator.hosts.registry import by_host
from teamwire.operator.invocation import as_typed
from teamwire.operator.teamfile import Agent, TeamFile
from teamwire.operator.words import harmless


def chosen(team: TeamFile, names: Sequence[str]) -> list[Agent]:
    """The agents with these names, or all whose homes we look after."""
    members = {agent.name: agent for agent in team.members}
    wanted = dict.fromkeys(name.lower() for name in names) or members
    for name in wanted:
        if name not in members and Agent(team, name) in team.agents and team.lives_elsewhere(name):
            raise ConfigError(
                f"{name} lives elsewhere. To bring it here, run `setup_team.py apply {name}`."
            )
        if name not in members:
            raise ConfigError(
                f"No agent named {name!r} runs with Teamwire. Choose from: {', '.join(members)}."
            )
    return [members[name] for name in wanted]


def runners_for(agents: Sequence[Agent]) -> list[Runner]:
    return [runner for host, its_agents in by_host(agents) for runner in host.runners(its_agents)]


def agents_of(team: TeamFile, runner: Runner) -> list[Agent]:
    return [agent for agent in team.members if agent.home in runner.homes]


def up_lock(agent: Agent) -> Path:
    return agent.home / "scripts/teamwire-state/up.lock"


def up_process(agent: Agent) -> locks.Process | None:
    """The `up` that looks after this agent, if one runs."""
    return locks.holder(up_lock(agent))


def say(text: str) -> None:
    show(as_typed(text))


def show(line: str) -> None:
    try:
        print(harmless(line), flush=True)
    except OSError:  # the terminal or the pipe is gone, and there are still processes to look after
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
