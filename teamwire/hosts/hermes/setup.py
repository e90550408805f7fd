"""An agent that is a Hermes profile. The work is done by the modules beside this one."""

import shutil
from collections.abc import Iterator

from teamwire.hosts.command.setup import CommandSetup, listen_command
from teamwire.hosts.hermes import (
    cron,
    gateways,
    homes,
    install,
    logins,
    new_profile,
    problems,
    settings,
)
from teamwire.hosts.hermes.gateways import Gateway
from teamwire.hosts.hermes.homes import CONFIG, ENV, PARKED
from teamwire.hosts.hermes.runner import launching_home, runners
from teamwire.hosts.hermes.soul_scan import blocked_souls
from teamwire.hosts.runner import Runner
from teamwire.hosts.setup import HostSetup, ModelAccount, Outage
from teamwire.platforms.setup import PlatformSetup
from teamwire.setup.findings import UP, Finding, fault, warning
from teamwire.setup.merging import Setting
from teamwire.setup.plan import File
from teamwire.setup.residents import Resident
from teamwire.setup.teamfile import Agent
from teamwire.setup.words import listed


def _by_hand(agent: Agent, arguments: str) -> str:
    return f"Hermes's own command is:{homes.typed(launching_home(agent.home), arguments)}"


class HermesSetup(HostSetup):
    process = "gateway"
    # With no NAME_HOST, an agent may still be run by a listener.
    entry_modules = (
        "teamwire.hosts.hermes.plugin.hooks",
        "teamwire.hosts.hermes.mailbox_gate",
        *CommandSetup.entry_modules,
    )
    reads_soul = True
    has_send_tool = True
    ends_turns = True
    may_hide_tool = True
    brings_letters = True
    settings_files = (CONFIG, ENV)
    private_files = (ENV,)
    marks_of_down = (PARKED,)
    drift_meanings = settings.DRIFT_MEANINGS

    # --- Installing ---

    def files(self, agent: Agent) -> dict[str, File]:
        return install.plugin_files() | cron.files(agent)

    def needs_skill(self, agent: Agent) -> bool:
        return settings.may_be_another_program(agent)

    def settings(self, agent: Agent) -> dict[str, list[Setting]]:
        return settings.settings_by_file(agent)

    def refuse_another_bot(self, platform: PlatformSetup, agent: Agent) -> None:
        install.refuse_another_bot(platform, agent)

    def must_make_home(self, agent: Agent) -> bool:
        install.refuse_another_user(agent.home)
        return new_profile.needs_profile(agent)

    def make_home(self, agent: Agent) -> None:
        new_profile.create_profile(agent.home)

    def set_jobs(self, agent: Agent, wanted: bool, dry_run: bool) -> str:
        return cron.set_job(agent.home, cron.job_for(agent) if wanted else None, dry_run)

    def ignored_instructions(self, agents: list[Agent]) -> Iterator[Finding]:
        return blocked_souls(agents)

    def steps_to_start(self, changed: list[Agent]) -> Iterator[str]:
        running = []
        for agent in changed:
            gateway = Gateway.responsible_for(agent.home)
            if gateway:
                running.append(agent.name)
            for problem in problems.plugin_obstacles(agent.home, gateway):
                yield f"{agent.name}: {problem.what} {problem.fix}"
        is_installed = shutil.which("hermes")
        lacking = [agent.home for agent in changed if not homes.has_model(agent.home)]
        if not is_installed:
            yield (
                "Hermes is not on PATH. If the agents run on it, put it there and run "
                "`setup_team.py up`. For any other agent, set NAME_HOST and run apply again."
            )
        elif lacking:
            commands = "".join(homes.typed(home, "model") for home in lacking)
            yield f"Give each new profile a model:{commands}"
        if running:
            yield (
                f"A gateway is running for {listed(running)} without these changes, and teammates "
                "may wake nobody there. Have it take them up: `setup_team.py up`"
            )
        elif is_installed:
            yield "Start the team: `setup_team.py up`"

    # --- Checking ---

    def why_no_keeper(self, agent: Agent, has_run: bool) -> Iterator[Finding]:
        home = agent.home
        gateway = Gateway.responsible_for(home)
        start = (
            f"{UP} If it is not Hermes, start it with {listen_command(agent)}. "
            f"{_by_hand(agent, 'gateway run')}"
        )
        if gateway and gateway.serves(home):
            has_tried = bool(gateway.link(home, agent.team.platform))
            not_connected = problems.not_connected(home, gateway, agent.team.platform)
            if has_tried and not_connected:  # a keeper stops while its bot is away
                yield not_connected
            elif not any(problems.plugin_obstacles(home, gateway)):  # `obstacles` names those
                yield problems.why_no_gate(home, gateway, self.how_to_restart(agent))
        elif has_run:
            not_served = problems.not_served(home, gateway) if gateway else None
            fix = UP if (home / PARKED).exists() else start
            yield not_served or fault("Its gateway is down.", fix)
        else:
            yield warning(
                "No gateway has run for it here. "
                "That is right if it lives elsewhere, or uses the scripts alone.",
                start,
            )

    def how_to_restart(self, agent: Agent) -> str:
        listener = "If it is a listener, start that again instead."
        return f"{UP} {listener} {_by_hand(agent, 'gateway restart')}"

    def obstacles(self, agent: Agent, is_listener: bool) -> Iterator[Finding]:
        yield from problems.plugin_obstacles(agent.home, Gateway.responsible_for(agent.home))
        yield from problems.open_to_all(agent.home, agent.team.platform)
        if homes.is_used_by_hermes(agent.home) and not is_listener:
            yield from problems.no_model(agent.home)

    def examine_together(self, agents: list[Agent]) -> Iterator[Finding]:
        return logins.examine(agents)

    def outage(self, resident: Resident) -> tuple[Outage, Finding | None]:
        gateway = self._gateway_of(resident)
        agent = resident.agent
        if not gateway:
            return "", None
        not_served = problems.not_served(agent.home, gateway)
        if not_served:
            return "stopped", not_served
        not_connected = problems.not_connected(agent.home, gateway, agent.team.platform)
        if not_connected:
            return "disconnected", not_connected
        return "", None

    def pause(self, agent: Agent) -> Finding | None:
        return problems.paused(agent.home)

    def model_account(self, agent: Agent) -> ModelAccount:
        return ModelAccount(*homes.provider_and_key(agent.home))

    def has_run(self, agent: Agent) -> bool:
        return gateways.has_run(agent.home)

    def is_serving(self, agent: Agent) -> bool:
        gateway = Gateway.responsible_for(agent.home)
        return bool(gateway and gateway.serves(agent.home))

    def is_listener(self, resident: Resident) -> bool:
        return resident.keeper_runs() and not self._gateway_of(resident)

    def _gateway_of(self, resident: Resident) -> Gateway | None:
        """The gateway that its keeper runs in, or would."""
        gateway = Gateway.responsible_for(resident.agent.home)
        if not gateway or not resident.keeper_runs():
            return gateway
        return gateway if gateway.pid in (None, resident.keeper_mark.get("pid")) else None

    # --- Running ---

    def require_program(self) -> None:
        homes.program()

    def runners(self, agents: list[Agent]) -> list[Runner]:
        return runners({agent.home: agent.name for agent in agents}, agents[0].team.platform)
