"""An agent that is any command. Its home holds the scripts and the skill, and nothing else."""

import shutil
from collections.abc import Iterator

from teamwire.hosts.listening.program import command_line
from teamwire.hosts.listening.setup import ListenerSetup
from teamwire.hosts.runner import Runner
from teamwire.setup.findings import UP, Finding, fault
from teamwire.setup.teamfile import Agent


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
