"""The whole team as the operator sees it, from the team file."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from teamwire.core.errors import ConfigError
from teamwire.core.settings import Settings, read_env, setting_name
from teamwire.core.team import Team
from teamwire.operator.home.documents import EnvDocument
from teamwire.operator.home.plan import RECORD, SetupRecord
from teamwire.switchboard.lines import make_lines, variables_without_ours

OWN_SETTINGS = "scripts/agents.env"  # in each home
ROLES_FOLDER = Path(__file__).parent / "roles"
ROLES = ("dispatcher", "designer", "programmer", "tester", "peer")
DEFAULT_HOST = "hermes"
USUAL_ROOT = "~/.hermes"

TEAM_PREFIXES = ("TEAM", "TELEGRAM", "DISCORD", "AGENT")
LOCAL_AGENTS = "TEAM_LOCAL_AGENTS"
PEOPLE_TOPIC = "TEAM_TOPIC_ID"
ONE_TOKEN = "TEAM_BOT_TOKEN"
SWITCHBOARD_PORT = "TEAM_SWITCHBOARD_PORT"
# What teammates are told of an agent.
ROSTER_KEYS = ("USERNAME", "BOT_ID", "TOPIC_ID", "ROLE", "TOOLKIT", "FORMERLY")
PATH_KEYS = ("TEAM_SHARED_DIR", "TEAM_RATE_FILE", "TEAM_MAILBOX", "AGENT_STATE_DIR")
COUNT_KEYS = (
    "TEAM_TASK_BUDGET",
    "TEAM_HOURLY_CAP",
    "TEAM_DAILY_CAP",
    "TEAM_POSTS_PER_MINUTE",
    "TEAM_MAILBOX_MINUTES",
)
SECONDS_KEYS = ("TEAM_DEADLINE_SECONDS", "TEAM_REPEAT_SECONDS", "TEAM_HTTP_TIMEOUT")
URL_SCHEMES = {
    "TELEGRAM_API_URL": ("https", "http"),
    "DISCORD_API_URL": ("https", "http"),
    "TEAM_REDIS_URL": ("redis", "rediss", "unix"),
}


def is_id(text: str) -> bool:
    return bool(re.fullmatch(r"[1-9][0-9]{0,19}", text))


def hermes_root() -> Path:
    """The folder whose profiles `hermes -p NAME` finds in this shell."""
    usual = Path(USUAL_ROOT).expanduser()
    named = Path(os.path.abspath(os.path.expanduser(os.environ.get("HERMES_HOME") or usual)))
    if named.resolve().is_relative_to(usual.resolve()):
        return usual
    return named.parent.parent if named.parent.name == "profiles" else named


@dataclass(frozen=True)
class Agent:
    """One agent's lines of a team file. It reads them afresh, so it sees what was learnt since."""

    team: TeamFile
    name: str

    def key(self, suffix: str) -> str:
        return setting_name(f"{self.name}_{suffix}")

    def get(self, suffix: str) -> str:
        return self.team.get(self.key(suffix))

    def view(self) -> Team:
        """The team as it sees it when it is run by hand, with the team file."""
        view = Team(self.team.path, self.name)
        view.values = dict(self.team.as_told.values)
        return view

    def chat_proxies(self) -> dict[str, str]:
        """Behind one bot, the switchboard takes those of any agent's host."""
        agents = self.team.agents if self.team.bot_token else [self]
        return variables_without_ours(self.team, [agent.name for agent in agents])

    @property
    def token(self) -> str:
        return self.team.as_told.get(self.key("BOT_TOKEN"))

    @property
    def bot_id(self) -> str:
        return self.team.as_told.get(self.key("BOT_ID"))

    @property
    def username(self) -> str:
        return self.team.as_told.get(self.key("USERNAME")).removeprefix("@")

    @property
    def topic_id(self) -> str:
        return self.get("TOPIC_ID")

    @property
    def has_toolkit(self) -> bool:
        return self.team.has_toolkit(self.name)

    @property
    def lives_elsewhere(self) -> bool:
        return self.team.lives_elsewhere(self.name)

    @property
    def must_be_described(self) -> str:
        """Why the team file must say what its bot is, where no token can be used to ask."""
        if not self.has_toolkit:
            return "An agent with TOOLKIT=no"
        return "An agent on another machine" if self.lives_elsewhere and not self.token else ""

    @property
    def host(self) -> str:
        return self.get("HOST").lower() or DEFAULT_HOST

    @property
    def default_home(self) -> str:
        return f"{self.team.root}/profiles/{self.name}"

    @property
    def home(self) -> Path:
        return self.team.resolve(self.get("HOME") or self.default_home)

    @property
    def role(self) -> str:
        """The name of a built-in role, or the full path of the user's own file."""
        given = self.get("ROLE")
        if given.lower() in ROLES:
            return given.lower()
        if given:
            return str(self.team.resolve(given))
        if self.name in ROLES:
            return self.name
        return "dispatcher" if self.name == self.team.hub else "peer"

    @property
    def role_file(self) -> Path:
        return ROLES_FOLDER / f"{self.role}.md" if self.role in ROLES else Path(self.role)

    @property
    def peers(self) -> list[Agent]:
        """Those it may talk to in the chat."""
        teammates = self.teammates if self.team.has_chat else []
        return [peer for peer in teammates if self.team.hub in ("", self.name, peer.name)]

    @property
    def teammates(self) -> list[Agent]:
        return [agent for agent in self.team.agents if agent.name != self.name]


class TeamFile(Settings):
    """It takes any values, so that team_problems.py can list all that is wrong with them."""

    def __init__(self, path: Path, values: Mapping[str, str]) -> None:
        super().__init__(path, {key: value.strip() for key, value in values.items()})
        self.unsaved: dict[str, str | None] = {}
        self._read_roster()

    def _read_roster(self) -> None:
        self.agents = [Agent(self, name.lower()) for name in self.items("TEAM_AGENTS")]
        self.hub = self.get("TEAM_HUB").lower()
        self.humans = list(dict.fromkeys(self.items("TEAM_HUMANS")))
        self.platform = self.value("TEAM_PLATFORM").lower()
        self.bot_token = self.get(ONE_TOKEN)
        self._by_prefix = {setting_name(agent.name): agent for agent in self.agents}
        self._made_up: dict[str, str] = {}

    @property
    def as_told(self) -> Settings:
        """What agents go by. Behind one bot, each has a made-up bot at the switchboard.

        Those are never written into the team file, so only its tokens say which way a team runs.
        """
        if not self.bot_token:
            return self
        self._made_up = self._made_up or make_lines(self, save=False).as_settings()
        hidden = ONE_TOKEN, SWITCHBOARD_PORT
        values = {key: value for key, value in self.values.items() if key not in hidden}
        return Settings(self.path, values | self._made_up)

    def save_made_up_bots(self) -> bool:
        """True if they are not those that were told so far, which were only for show."""
        before = self._made_up
        self._made_up = make_lines(self).as_settings() if self.bot_token else {}
        return self._made_up != before

    @classmethod
    def read(cls, path: Path) -> TeamFile:
        if not path.exists():
            advice = "Write one with `setup_team.py init`, or name yours with --env FILE."
            raise ConfigError(f"There is no team file at {path}. {advice}")
        team = cls(path, read_env(path))
        if "TEAM_PROXY" in team.values:  # or what `up` starts would keep the one exported for init
            os.environ.pop("TEAM_PROXY", None)
        return team

    @cached_property
    def root(self) -> str:
        """Where homes are by default. A team that was set up in the usual root stays there."""
        usual = self.resolve(USUAL_ROOT)
        homes = (usual / "profiles" / agent.name for agent in self.agents)
        stays = hermes_root() == usual or any(
            (home / RECORD).exists() and not self.other_team_in(home) for home in homes
        )
        return USUAL_ROOT if stays else str(hermes_root())

    def other_team_in(self, home: Path) -> Path | None:
        """The file of the team that set this home up, unless that is this one, or is gone."""
        path = Path(SetupRecord.read(home).team_file)
        return path if path.is_file() and not path.samefile(self.path) else None

    @property
    def has_chat(self) -> bool:
        """False for a team that has a mailbox, and neither a chat's id nor a token."""
        tokens = (agent.key("BOT_TOKEN") for agent in self.agents)
        keys = "TELEGRAM_GROUP_ID", "DISCORD_CHANNEL_ID", ONE_TOKEN, *tokens
        return not self.get("TEAM_MAILBOX") or any(map(self.get, keys))

    @property
    def members(self) -> list[Agent]:
        """The agents whose homes we look after."""
        return [agent for agent in self.agents if agent.has_toolkit and not agent.lives_elsewhere]

    @property
    def with_tokens(self) -> list[Agent]:
        """Those whose bots we can speak for, wherever they live."""
        return [agent for agent in self.agents if agent.has_toolkit and agent.token]

    def agent_named(self, name: str) -> Agent:
        agent = Agent(self, name.lower())
        if agent not in self.agents:
            choices = ", ".join(one.name for one in self.agents)
            raise ConfigError(f"No agent is named {name[:40]!r}. Choose one of: {choices}.")
        return agent

    @property
    def shared_dir(self) -> Path:
        if self.get("TEAM_SHARED_DIR"):
            return self.resolve(self.get("TEAM_SHARED_DIR"))
        beside = self.members[0].home.parent
        if beside.name == "profiles":  # where it would be taken for one more
            beside = beside.parent
        return beside / "teamwire-shared"

    def owner(self, key: str) -> Agent | None:
        """The agent that a key belongs to: OAK_2_HOME is oak-2's if there is one, not oak's."""
        while key := key.rpartition("_")[0]:
            if key in self._by_prefix:
                return self._by_prefix[key]
        return None

    def change_later(self, changes: Mapping[str, str | None]) -> None:
        """They count at once, and are written by the next `save`. None deletes a key."""
        self.unsaved |= changes
        merged = {**self.values, **changes}
        self.values = {key: value for key, value in merged.items() if value is not None}
        self._read_roster()

    def remember(self, found: Mapping[str, str]) -> None:
        """Write values into the file, leaving every other line as it is."""
        self.change_later(found)
        self.save()

    def save(self) -> None:
        if not self.unsaved:
            return
        document = EnvDocument(self.path, any_case=True)
        for key, value in self.unsaved.items():
            if value is None:
                document.delete((key,))
            else:
                document.set((key,), value)
        document.file.save(document.text())
        self.unsaved = {}

    def refuse(self, problems: Iterable[str]) -> None:
        listed = "".join(f"\n  - {problem}" for problem in problems)
        if listed:
            raise ConfigError(f"Nothing was changed. Correct this in {self.path}:{listed}")
