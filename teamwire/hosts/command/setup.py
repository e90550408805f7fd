"""An agent that is any command. Its home holds the scripts and the skill, and nothing else."""

from collections.abc import Iterator

from teamwire.hosts.setup import HostSetup
from teamwire.setup.findings import Finding, fault, warning
from teamwire.setup.teamfile import Agent


def listen_command(agent: Agent) -> str:
    return f"`setup_team.py listen --as {agent.name} -- COMMAND`"


class CommandSetup(HostSetup):
    process = "listener"
    entry_modules = ("teamwire.hosts.command.listener",)

    def steps_to_start(self, changed: list[Agent]) -> Iterator[str]:
        for agent in changed:
            yield f"Start {agent.name}, or start it again: {listen_command(agent)}"

    def why_no_keeper(self, agent: Agent, has_run: bool) -> Iterator[Finding]:
        fix = f"Start it with {listen_command(agent)}."
        if has_run:
            yield fault("Its listener is down.", fix)
        else:
            yield warning(
                "No listener has run for it here. "
                "That is right if it lives elsewhere, or uses the scripts alone.",
                fix,
            )

    def how_to_restart(self, agent: Agent) -> str:
        return f"Stop it, and start it again with {listen_command(agent)}."
