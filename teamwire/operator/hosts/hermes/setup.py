"""An agent that is a Hermes profile. The work is done by the modules beside this one."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path

import reaction_feedback
from teamwire.core.errors import ConfigError
from teamwire.core.settings import setting_name
from teamwire.core.version import VERSION
from teamwire.hermes.background import Begun
from teamwire.hermes.profiles import root_of
from teamwire.operator.findings import UP, Finding, fault
from teamwire.operator.health import Health, Outage
from teamwire.operator.home.documents import EnvDocument
from teamwire.operator.home.plan import File, SetupRecord
from teamwire.operator.hosts.hermes import cron, homes, logins, problems, settings, tools
from teamwire.operator.hosts.hermes.gateways import Gateway
from teamwire.operator.hosts.hermes.homes import CONFIG, ENV, PARKED
from teamwire.operator.hosts.hermes.runner import GatewayRunner, launching_home
from teamwire.operator.hosts.hermes.settings import token_key
from teamwire.operator.hosts.interface import (
    Additions,
    HostSetup,
    ModelAccount,
    OwnFiles,
    Runner,
    Teaching,
)
from teamwire.operator.hosts.listener import listen_command
from teamwire.operator.platforms.interface import PlatformSetup
from teamwire.operator.teamfile import ONE_TOKEN, Agent
from teamwire.operator.words import listed
from teamwire.protocol.records import Turn
from teamwire.switchboard.lines import variables_without_ours


class GatewayHealth(Health):
    process = "gateway"

    @cached_property
    def _gateway(self) -> Gateway | None:
        return Gateway.responsible_for(self.agent.home)

    @property
    def is_run_by_hand(self) -> bool:
        if not (self.local and self.keeper_runs):
            return False
        return not (self._gateway and self._gateway.pid in (None, self.local.heartbeat.pid))

    @property
    def has_run(self) -> bool:
        return super().has_run or (self.agent.home / homes.STATE).exists()

    @property
    def is_served(self) -> bool:
        return bool(self._gateway and self._gateway.serves(self.agent.home))

    def awaits_report_on(self, turn: Turn) -> bool:
        """A subagent ends with its gateway, and a process may never end."""
        if not (self.local and self.local.started_at < turn.at):
            return False
        subagents = self.local.journal.each(Begun, subagent=True)
        return any(subagent.turn.get("id") == turn.id for subagent in subagents)

    @property
    def pause(self) -> Finding | None:
        return problems.paused(self.agent.home)

    @cached_property
    def outage(self) -> Outage | None:
        if not self._gateway or self.is_run_by_hand:
            return None
        return problems.outage(self.agent, self._gateway)

    @property
    def how_to_restart(self) -> str:
        listener = "If it is a listener, start that again instead."
        return f"{UP} {listener} {self._by_hand('gateway restart')}"

    def why_no_keeper(self) -> Iterator[Finding]:
        home, gateway = self.agent.home, self._gateway
        start = (
            f"{UP} If it is not Hermes, start it with {listen_command(self.agent)}. "
            f"{self._by_hand('gateway run')}"
        )
        if gateway and gateway.serves(home):
            has_tried = bool(gateway.link(home, self.agent.team.platform))
            if has_tried and self.outage:  # a keeper stops while its bot is away
                yield self.outage[1]
            elif not any(problems.plugin_obstacles(home, gateway)):  # `obstacles` names those
                yield problems.why_no_gate(home, gateway, self.how_to_restart)
        elif not self.has_run:
            yield self.never_run(start)
        elif self.outage:
            yield self.outage[1]
        else:
            yield fault("Its gateway is down.", UP if (home / PARKED).exists() else start)

    def obstacles(self) -> Iterator[Finding]:
        home = self.agent.home
        yield from problems.plugin_obstacles(home, self._gateway)
        yield from problems.open_to_all(home, self.agent.team.platform)
        if homes.is_used_by_hermes(home) and not self.is_run_by_hand:
            yield from problems.no_model(home)

    def _by_hand(self, arguments: str) -> str:
        return f"Hermes's own command is:{homes.typed(launching_home(self.agent.home), arguments)}"


class HermesSetup(HostSetup):
    teaching = Teaching(reads_soul=True, ends_turns=True, may_hide_tool=True, brings_letters=True)
    own_files = OwnFiles((CONFIG, ENV), (ENV,), settings.DRIFT_MEANINGS)

    def additions(self, agent: Agent) -> Additions:
        files = plugin_files() | cron.files(agent)
        needs_skill = settings.may_be_another_program(agent)
        wanted = settings.settings_by_file(agent)
        return Additions(files, wanted, needs_skill, settings.packages(agent))

    def refuse_another_bot(self, platform: PlatformSetup, agent: Agent) -> None:
        refuse_another_bot(platform, agent)
        refuse_a_second_reader(platform, agent)

    def home_maker(self, agent: Agent) -> Callable[[], None] | None:
        refuse_another_user(agent.home)
        return partial(make_profile, agent) if homes.needs_profile(agent) else None

    def ignored_instructions(self, agents: list[Agent]) -> Iterator[Finding]:
        return problems.blocked_souls(agents)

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

    def diagnose(self, agent: Agent) -> Health:
        return GatewayHealth(agent)

    def examine_together(self, agents: list[Agent]) -> Iterator[Finding]:
        return logins.examine(agents)

    def model_account(self, agent: Agent) -> ModelAccount:
        home = agent.home
        name = str(homes.setting(home, "model.provider") or "").lower()
        address = str(homes.setting(home, "model.base_url") or "")
        env = EnvDocument(home / ENV)
        key = str(homes.setting(home, "model.api_key") or "")
        key = re.sub(r"\$\{(\w+)\}", lambda found: env.get((found[1],)) or "", key)
        key = key or env.get((f"{setting_name(name)}_API_KEY",)) or ""
        return ModelAccount(address, key, "" if name in ("auto", "custom") else name)

    def require_program(self) -> None:
        homes.program()

    def runners(self, agents: list[Agent]) -> list[Runner]:
        served: dict[Path, list[Agent]] = {}
        for agent in {agent.home: agent for agent in agents}.values():
            served.setdefault(launching_home(agent.home), []).append(agent)
        return [GatewayRunner(home, its_agents) for home, its_agents in served.items()]


# --- The plugins that go into a Hermes home, and whether the home is free for the agent's bot ---

TEMPLATES = Path(__file__).with_name("templates")
# It tells our copy from that of the plugin's own `install`, which `remove` then puts back.
WRITTEN_BY_US = "# Written by Teamwire: apply replaces any edits.\n"


def plugin_files() -> dict[str, File]:
    reactions = f"plugins/{reaction_feedback.PLUGIN}"
    manifest = (TEMPLATES / "plugin.yaml").read_text("utf-8")
    reactions_code = Path(reaction_feedback.__file__).read_text("utf-8")
    texts = {
        "plugins/teamwire/plugin.yaml": manifest.format(version=VERSION),
        "plugins/teamwire/__init__.py": (TEMPLATES / "plugin_init.py.txt").read_text("utf-8"),
        f"{reactions}/plugin.yaml": reaction_feedback.MANIFEST + WRITTEN_BY_US,
        f"{reactions}/__init__.py": reactions_code + WRITTEN_BY_US,
    }
    return {name: File.of_text(text) for name, text in texts.items()}


def make_profile(agent: Agent) -> None:
    homes.create_profile(agent.home, variables_without_ours(agent.team, [agent.name]))
    tools.claim(agent)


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
    ours = [platform.bot_id_in(agent.team.bot_token)]
    for one in filter(lambda one: one.has_toolkit, agent.team.agents):
        ours += [one.bot_id, one.get("BOT_ID")]  # which differ behind one bot
    if present and present not in ours:
        raise ConfigError(
            f"Nothing was changed: {agent.home} already runs another bot (id {present}), which "
            f"would go silent. To keep that bot as {agent.name}, copy its token from {ENV} there "
            f"to {agent.key('BOT_TOKEN')}. To leave that home alone, set {agent.key('HOME')}. "
            "To switch bots, run `setup_team.py apply --replace-token`."
        )


def refuse_a_second_reader(platform: PlatformSetup, agent: Agent) -> None:
    """The likeliest rival for the team's one bot is the user's own Hermes, whenever that starts."""
    one_bot = platform.bot_id_in(agent.team.bot_token)
    root = root_of(agent.home)
    ours = [member.home.resolve() for member in agent.team.members]
    for home in (root, *sorted(root.glob("profiles/*/"))) if one_bot else ():
        token = EnvDocument(home / ENV).get((token_key(agent),))
        if home.resolve() not in ours and platform.bot_id_in(token or "") == one_bot:
            raise ConfigError(
                f"Nothing was changed: the Hermes in {home} polls the team's bot too, and Telegram "
                f"allows a bot one reader. Delete {token_key(agent)} from {ENV} there, "
                f"or make a new bot with @BotFather and put its token in {ONE_TOKEN}."
            )
