"""The operator's view of the team file: read it, say all that is wrong with it, and write findings back."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from rate_limit import parse_rate
from teamwire.core.errors import ConfigError
from teamwire.core.files import write_whole
from teamwire.core.settings import read_env
from teamwire.operator.documents import EnvDocument

OWN_SETTINGS = "scripts/agents.env"  # in each home
ROLES_FOLDER = Path(__file__).parent / "roles"
ROLES = ("dispatcher", "designer", "programmer", "tester", "peer")
NAME = re.compile(r"[a-z][a-z0-9_-]{0,31}")
SECONDS = re.compile(r"(?=.*[1-9])[0-9]{1,9}(\.[0-9]+)?")
TEAM_PREFIXES = ("TEAM", "TELEGRAM", "DISCORD", "AGENT")
ROSTER_KEYS = ("USERNAME", "BOT_ID", "TOPIC_ID", "ROLE", "TOOLKIT")
PATH_KEYS = ("TEAM_SHARED_DIR", "TEAM_RATE_FILE", "TEAM_MAILBOX", "AGENT_STATE_DIR")
COUNT_KEYS = (
    "TEAM_TASK_BUDGET",
    "TEAM_HOURLY_CAP",
    "TEAM_POSTS_PER_MINUTE",
    "TEAM_MAILBOX_MINUTES",
)
SECONDS_KEYS = ("TEAM_DEADLINE_SECONDS", "TEAM_REPEAT_SECONDS", "TEAM_HTTP_TIMEOUT")
URL_SCHEMES = {
    "TELEGRAM_API_URL": ("https", "http"),
    "DISCORD_API_URL": ("https", "http"),
    "TEAM_REDIS_URL": ("redis", "rediss", "unix"),
}
YES, NO = ("yes", "true", "on", "1"), ("no", "false", "off", "0")


def key_prefix(name: str) -> str:
    return name.upper().replace("-", "_")


def split_list(text: str) -> list[str]:
    return [item for item in re.split(r"[\s,;]+", text) if item]


def is_id(text: str) -> bool:
    return bool(re.fullmatch(r"[1-9][0-9]{0,19}", text))


@dataclass(frozen=True)
class Agent:
    """One agent's lines of a team file. It reads them afresh, so it sees what was learnt since."""

    team: "TeamFile"
    name: str

    def key(self, suffix: str) -> str:
        return f"{key_prefix(self.name)}_{suffix}"

    def get(self, suffix: str) -> str:
        return self.team.get(self.key(suffix))

    @property
    def token(self) -> str:
        return self.get("BOT_TOKEN")

    @property
    def bot_id(self) -> str:
        return self.get("BOT_ID")

    @property
    def username(self) -> str:
        return self.get("USERNAME").removeprefix("@")

    @property
    def topic_id(self) -> str:
        return self.get("TOPIC_ID")

    @property
    def has_toolkit(self) -> bool:
        return self.get("TOOLKIT").lower() not in NO

    @property
    def home(self) -> Path:
        return self.team.resolve(self.get("HOME") or f"~/.hermes/profiles/{self.name}")

    @property
    def role(self) -> str:
        """The name of a built-in role, or the full path of the user's own file."""
        role = self.get("ROLE")
        if not role:
            return (
                self.name
                if self.name in ROLES
                else "dispatcher"
                if self.name == self.team.hub
                else "peer"
            )
        return role.lower() if role.lower() in ROLES else str(self.team.resolve(role))

    @property
    def role_file(self) -> Path:
        return ROLES_FOLDER / f"{self.role}.md" if self.role in ROLES else Path(self.role)

    @property
    def peers(self) -> list["Agent"]:
        """Those it may talk to."""
        hub = self.team.hub
        return [peer for peer in self.teammates if not hub or hub in (self.name, peer.name)]

    @property
    def teammates(self) -> list["Agent"]:
        return [agent for agent in self.team.agents if agent.name != self.name]


class TeamFile:
    def __init__(self, path: Path, values: Mapping[str, str]) -> None:
        self.path = path
        self.values = dict(values)
        self.agents = [Agent(self, name) for name in split_list(self.get("TEAM_AGENTS").lower())]
        self._by_prefix = {key_prefix(agent.name): agent for agent in self.agents}
        self.hub = self.get("TEAM_HUB").lower()
        self.humans = list(dict.fromkeys(split_list(self.get("TEAM_HUMANS"))))
        self.platform = self.get("TEAM_PLATFORM").lower() or "telegram"

    @classmethod
    def read(cls, path: Path) -> "TeamFile":
        if not path.exists():
            advice = "Write one with `setup_team.py init`, or name yours with --env FILE."
            raise ConfigError(f"There is no team file at {path}. {advice}")
        return cls(path, read_env(path))

    def get(self, key: str) -> str:
        return self.values.get(key, "").strip()

    def resolve(self, path: str) -> Path:
        """A path in the team file is relative to that file, wherever the command is run."""
        return Path(
            os.path.abspath(
                self.path.parent / os.path.expanduser(re.sub(r"^\$(HOME\b|\{HOME\})", "~", path))
            )
        )

    @property
    def members(self) -> list[Agent]:
        """The agents whose homes we look after."""
        return [agent for agent in self.agents if agent.has_toolkit]

    @property
    def shared_dir(self) -> Path:
        if given := self.get("TEAM_SHARED_DIR"):
            return self.resolve(given)
        home = self.members[0].home
        return (
            home.parent.parent if home.parent.name == "profiles" else home.parent
        ) / "teamwire-shared"

    @property
    def hourly_cap(self) -> int:
        return int(
            self.get("TEAM_HOURLY_CAP") or max(120, 2 * int(self.get("TEAM_TASK_BUDGET") or 60))
        )

    def owner(self, key: str) -> Agent | None:
        """The agent that a key belongs to: OAK_2_HOME is oak-2's, if there is one, and not oak's."""
        while key := key.rpartition("_")[0]:
            if key in self._by_prefix:
                return self._by_prefix[key]
        return None

    def remember(self, found: Mapping[str, str]) -> None:
        """Write values into the file, leaving every other line as it is."""
        if not found:
            return
        self.values.update(found)
        document = EnvDocument(self.path, any_case=True)
        for key, value in found.items():
            document.set((key,), value)
        write_whole(self.path.resolve(), document.file.encode(document.text()))

    def refuse(self, problems: list[str]) -> None:
        if problems:
            raise ConfigError(
                "\n  - ".join([f"Nothing was changed. Correct this in {self.path}:", *problems])
            )


def name_problems(team: TeamFile) -> Iterator[str]:
    if not team.agents:
        yield "TEAM_AGENTS is missing or empty. List the agents' names, as in TEAM_AGENTS=oak,pine."
    for agent in team.agents:
        if not NAME.fullmatch(agent.name):
            yield f"{agent.name!r} cannot be a name. Use up to 32 of a-z, 0-9, - and _, starting with a letter."
        elif key_prefix(agent.name) in TEAM_PREFIXES:
            yield f"{agent.name!r} cannot be a name, since {agent.key('')}* keys belong to the team. Choose another."
    for first, second in _sharing(team.agents, lambda agent: key_prefix(agent.name)):
        same = (
            ""
            if first.name == second.name
            else f" (as {first.name} and {second.name}, which have the same keys)"
        )
        yield f"TEAM_AGENTS names {second.name} twice{same}. Give each agent a name of its own."


def team_problems(team: TeamFile) -> Iterator[str]:
    """All that is wrong whatever the platform, given that the names are sound."""
    names = [agent.name for agent in team.agents]
    if team.hub and team.hub not in names:
        yield f"TEAM_HUB is {team.hub!r}, who is not in the team. Choose one of: {', '.join(names)}."
    if not team.members:
        yield "Every agent has TOOLKIT=no, so there is nothing to set up. Delete that line for at least one."
    for human in team.humans:
        if not is_id(human):
            yield f"TEAM_HUMANS holds {human!r}. Give people's numeric user ids, not their usernames."
    yield from _value_problems(team)
    yield from _mailbox_problems(team)
    for agent in team.agents:
        yield from _agent_problems(agent)
    yield from _clashes(team)


def _agent_problems(agent: Agent) -> Iterator[str]:
    if agent.get("TOOLKIT").lower() not in ("", *YES, *NO):
        yield f"{agent.key('TOOLKIT')} should be yes or no."
    if agent.has_toolkit and not agent.token:
        yield f"{agent.key('BOT_TOKEN')} is missing. Add the token of {agent.name}'s bot."
    if not agent.has_toolkit and not agent.bot_id:
        yield f"{agent.key('BOT_ID')} is missing. An agent with TOOLKIT=no needs its bot's numeric id."
    for suffix in ("BOT_ID", "TOPIC_ID"):
        if agent.get(suffix) and not is_id(agent.get(suffix)):
            yield f"{agent.key(suffix)} should be a positive whole number. Correct it, or delete the line."
    if not agent.role_file.is_file():
        yield (
            f"{agent.key('ROLE')} is neither a role ({', '.join(ROLES)}) nor a Markdown file: "
            f"{agent.role_file} was not found."
        )
    if agent.bot_id and agent.bot_id in agent.team.humans:
        yield f"TEAM_HUMANS holds {agent.bot_id}, which is {agent.name}'s bot. List people only."


def _mailbox_problems(team: TeamFile) -> Iterator[str]:
    if not team.get("TEAM_MAILBOX"):
        return
    root, git = team.resolve(team.get("TEAM_MAILBOX")), team.get("TEAM_MAILBOX_GIT").lower()
    if root.is_file() or "://" in team.get("TEAM_MAILBOX"):
        yield "TEAM_MAILBOX should be a folder. For a git repository, clone it and name a folder in the clone."
    elif git not in ("", *YES, *NO):
        yield "TEAM_MAILBOX_GIT should be yes or no."
    elif git in YES and not any(
        (folder / ".git").exists() for folder in (root, *root.resolve().parents)
    ):
        yield f"TEAM_MAILBOX_GIT is on, but {root} is not in a git checkout. Clone the repository first."


def _clashes(team: TeamFile) -> Iterator[str]:
    for first, second in _sharing(team.agents, lambda agent: agent.token):
        yield f"{first.key('BOT_TOKEN')} and {second.key('BOT_TOKEN')} are the same. Each agent needs its own bot."
    for first, second in _sharing(team.agents, lambda agent: agent.bot_id):
        yield f"{first.name} and {second.name} are the same bot ({first.bot_id}). Each agent needs its own."
    for first, second in _sharing(team.members, lambda agent: os.path.realpath(agent.home)):
        yield f"{first.name} and {second.name} have the same home, {first.home}. Change {second.key('HOME')}."
    for first, second in _sharing(team.members, lambda agent: agent.topic_id):
        yield f"{first.name} and {second.name} have the same topic. Change or delete {second.key('TOPIC_ID')}."


def _sharing(agents: list[Agent], trait: Callable[[Agent], str]) -> Iterator[tuple[Agent, Agent]]:
    seen: dict[str, Agent] = {}
    for agent in agents:
        if (value := trait(agent)) and seen.setdefault(value, agent) is not agent:
            yield seen[value], agent


def _value_problems(team: TeamFile) -> Iterator[str]:
    for key in COUNT_KEYS:
        if team.get(key) and not is_id(team.get(key)):
            yield f"{key} is {team.get(key)!r}. Give a whole number above 0."
    for key in SECONDS_KEYS:
        if team.get(key) and not SECONDS.fullmatch(team.get(key)):
            yield f"{key} is {team.get(key)!r}. Give a number of seconds above 0."
    for key, schemes in URL_SCHEMES.items():
        if team.get(key) and not _is_url(team.get(key), schemes):
            yield f"{key} should be an address that starts with {schemes[0]}://."
    for key in ("TEAM_RATE", *(agent.key("RATE") for agent in team.agents)):
        try:
            if team.get(key).lower() not in ("", "off"):
                parse_rate(team.get(key))
        except ValueError:
            yield f"{key} is {team.get(key)!r}. Give a rate such as 30/min, or off."


def _is_url(text: str, schemes: tuple[str, ...]) -> bool:
    try:
        url = urlsplit(text)
        return (
            url.scheme in schemes and url.port != 0 and bool(url.hostname or url.scheme == "unix")
        )
    except ValueError:
        return False
