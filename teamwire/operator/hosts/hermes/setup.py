"""An agent that is a Hermes profile. The work is done by the modules beside this one."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import reaction_feedback
from teamwire.core.errors import ConfigError
from teamwire.core.version import VERSION
from teamwire.hermes.profiles import root_of
from teamwire.operator.findings import UP, Finding, fault, warning
from teamwire.operator.home.documents import EnvDocument
from teamwire.operator.home.merging import Setting
from teamwire.operator.home.plan import File, SetupRecord
from teamwire.operator.hosts.hermes import cron, gateways, homes, logins, problems, settings
from teamwire.operator.hosts.hermes.gateways import Gateway
from teamwire.operator.hosts.hermes.homes import CONFIG, ENV, PARKED
from teamwire.operator.hosts.hermes.problems import blocked_souls
from teamwire.operator.hosts.hermes.runner import launching_home, runners
from teamwire.operator.hosts.hermes.settings import token_key
from teamwire.operator.hosts.interface import HostSetup, ModelAccount, Outage, Runner
from teamwire.operator.hosts.listener import listen_command
from teamwire.operator.platforms.interface import PlatformSetup
from teamwire.operator.residents import Resident
from teamwire.operator.teamfile import Agent
from teamwire.operator.words import listed


def _by_hand(agent: Agent, arguments: str) -> str:
    return f"Hermes's own command is:{homes.typed(launching_home(agent.home), arguments)}"


class HermesSetup(HostSetup):
    process = "gateway"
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
        return plugin_files() | cron.files(agent)

    def needs_skill(self, agent: Agent) -> bool:
        return settings.may_be_another_program(agent)

    def settings(self, agent: Agent) -> dict[str, list[Setting]]:
        return settings.settings_by_file(agent)

    def refuse_another_bot(self, platform: PlatformSetup, agent: Agent) -> None:
        refuse_another_bot(platform, agent)

    def must_make_home(self, agent: Agent) -> bool:
        refuse_another_user(agent.home)
        return homes.needs_profile(agent)

    def make_home(self, agent: Agent) -> None:
        homes.create_profile(agent.home)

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
        return gateway if gateway.pid in (None, resident.heartbeat.pid) else None

    # --- Running ---

    def require_program(self) -> None:
        homes.program()

    def runners(self, agents: list[Agent]) -> list[Runner]:
        return runners({agent.home: agent.name for agent in agents}, agents[0].team.platform)


# --- The plugins that go into a Hermes home, and whether the home is free for the agent's bot ---

TEMPLATES = Path(__file__).with_name("templates")
# It tells our copy from that of the plugin's own `install`, which `remove` then puts back.
MARK = "# Written by Teamwire: apply replaces any edits.\n"


def plugin_files() -> dict[str, File]:
    reactions = f"plugins/{reaction_feedback.PLUGIN}"
    texts = {
        "plugins/teamwire/plugin.yaml": _read(TEMPLATES / "plugin.yaml").format(version=VERSION),
        "plugins/teamwire/__init__.py": _read(TEMPLATES / "plugin_init.py.txt"),
        f"{reactions}/plugin.yaml": reaction_feedback.MANIFEST + MARK,
        f"{reactions}/__init__.py": _read(Path(reaction_feedback.__file__)) + MARK,
    }
    return {name: File.of_text(text) for name, text in texts.items()}


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def refuse_another_user(home: Path) -> None:
    """In Hermes's Docker image, `docker exec` runs as root and the gateway does not."""
    config = root_of(home) / CONFIG
    owner = config.lstat().st_uid if config.exists() else 0
    if owner and not os.geteuid():
        raise ConfigError(
            f"Nothing was changed: {config} belongs to user {owner}, whose Hermes could not read "
            f"what root writes. Run this as that user, as with `docker exec --user {owner}`."
        )


def refuse_another_bot(platform: PlatformSetup, agent: Agent) -> None:
    """A home runs one bot, so replacing its token would silence one that someone may rely on."""
    token = EnvDocument(agent.home / ENV).get((token_key(agent),))
    record = SetupRecord.read(agent.home)
    we_wrote_it = any(token == change.after for change in record.changes.get(ENV, []))
    if we_wrote_it and record.team_file == str(agent.team.path):
        return
    present = platform.bot_id_in(token or "")
    ours = [one.bot_id for one in agent.team.agents if one.has_toolkit]
    if present and present not in ours:
        raise ConfigError(
            f"Nothing was changed: {agent.home} already runs another bot (id {present}), which "
            f"would go silent. To keep that bot as {agent.name}, copy its token from {ENV} there "
            f"to {agent.key('BOT_TOKEN')}. To leave that home alone, set {agent.key('HOME')}. "
            "To switch bots, run `setup_team.py apply --replace-token`."
        )
