"""The operator's side of a host that the listener runs. A subclass says what its program needs."""

from collections.abc import Iterable, Iterator
from functools import partial

from teamwire.hosts.listening.runner import ListenerRunner, failed_start
from teamwire.hosts.runner import Runner
from teamwire.hosts.setup import HostSetup
from teamwire.setup.findings import UP, Finding, fault, guarded, warning
from teamwire.setup.residents import Resident
from teamwire.setup.teamfile import Agent


class ListenerSetup(HostSetup):
    process = "listener"
    entry_modules = ("teamwire.hosts.command.listener",)

    def examine_program(self, agent: Agent) -> Iterable[Finding]:
        """For `check`. A fault, or a TeamError, also keeps `up` from starting anything."""
        return ()

    def how_to_start(self, agent: Agent) -> str:
        return UP

    def steps_to_start(self, changed: list[Agent]) -> Iterator[str]:
        for agent in changed:
            for finding in self.obstacles(agent, is_listener=False):
                if finding.level == "fault":
                    yield f"{agent.name}: {finding.what} {finding.fix}".rstrip()
            yield f"Start {agent.name}, or start it again. {self.how_to_start(agent)}"

    def why_no_keeper(self, agent: Agent, has_run: bool) -> Iterator[Finding]:
        if failure := failed_start(agent):
            yield fault(f"Its listener could not start. {failure.what}", self.how_to_start(agent))
        elif has_run:
            yield fault("Its listener is down.", self.how_to_start(agent))
        else:
            yield warning(
                "No listener has run for it here. "
                "That is right if it lives elsewhere, or uses the scripts alone.",
                self.how_to_start(agent),
            )

    def how_to_restart(self, agent: Agent) -> str:
        return f"Stop its listener, if you started that yourself. {self.how_to_start(agent)}"

    def obstacles(self, agent: Agent, is_listener: bool) -> Iterator[Finding]:
        return guarded(self.examine_program(agent))

    def is_listener(self, resident: Resident) -> bool:
        return resident.keeper_runs() and not self._runner(resident.agent).is_running()

    def runners(self, agents: list[Agent]) -> list[Runner]:
        return [self._runner(agent) for agent in agents]

    def _runner(self, agent: Agent) -> Runner:
        return ListenerRunner(agent, partial(self.obstacles, agent, is_listener=False))
