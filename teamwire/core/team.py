"""The team as one agent sees it."""

from __future__ import annotations

import binascii
import contextlib
import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from teamwire.core.errors import ConfigError
from teamwire.core.secrets import Known, masked, secrets_among
from teamwire.core.settings import LARGEST_ENV_FILE, PLATFORM_NAMES, Settings, read_env
from teamwire.core.store import Store

AGENT_NAME_PATTERN = r"[a-z][a-z0-9_-]{0,31}"
# Where each host keeps keys and logins. A path starts from the agent's home.
HOST_SETTINGS = {
    "hermes": (".env", "config.yaml", "auth.json", "../../.env", "../../auth.json"),
    "claude": ("~/.claude/settings.json", "~/.claude/.credentials.json"),
    "codex": ("~/.codex/config.toml", "~/.codex/auth.json"),
    "gemini": ("~/.gemini/.env", "~/.gemini/oauth_creds.json"),
    "opencode": ("~/.config/opencode/opencode.json", "~/.local/share/opencode/auth.json"),
    "openclaw": ("~/.openclaw/.env", "~/.openclaw/openclaw.json", "openclaw/openclaw.json"),
}


class Team(Settings):
    """The settings in an env file, with `me`, the agent that reads it, and that agent's store."""

    default_file = Path("agents.env")  # a script sets this to the file beside it

    def __init__(self, path: str | Path | None = None, me: str | None = None) -> None:
        file = Path(os.path.expanduser(path or os.environ.get("AGENTS_ENV") or self.default_file))
        super().__init__(file, read_env(file))
        self.names = self._read_names()
        me = me or self.get("AGENT_NAME")
        if not me:
            raise ConfigError(f"{file} has no AGENT_NAME. Say who you are with --as NAME.")
        self.me = self.member(me)
        self.hub = self.member(self.get("TEAM_HUB")) if self.get("TEAM_HUB") else ""
        self.platform = self.value("TEAM_PLATFORM").lower()
        if self.platform not in PLATFORM_NAMES:
            written, choices = self.get("TEAM_PLATFORM"), " or ".join(PLATFORM_NAMES)
            raise ConfigError(f"TEAM_PLATFORM in {file} is {written!r}. Set it to {choices}.")
        self.store = Store(self.resolve(self.value("AGENT_STATE_DIR")) / self.me)

    def _read_names(self) -> list[str]:
        self.need("TEAM_AGENTS")
        names = [name.lower() for name in self.items("TEAM_AGENTS")]
        for name in names:
            if not re.fullmatch(AGENT_NAME_PATTERN, name) or names.count(name) > 1:
                raise ConfigError(
                    f"TEAM_AGENTS in {self.path} cannot hold {name!r}. Give each agent a name of "
                    "its own: up to 32 letters, digits, - or _, starting with a letter."
                )
        return names

    def member(self, name: str) -> str:
        """The name as the team spells it."""
        spelling = name.strip().lower()
        if spelling not in self.names:
            choices = ", ".join(self.names)
            raise ConfigError(f"No agent is named {name[:40]!r}. Choose one of: {choices}.")
        return spelling

    def known_as(self, handle: str) -> str:
        """The agent with this name, or this bot's name or mention. Empty if there is none."""
        bare = handle.strip().lower().removeprefix("<").removesuffix(">").lstrip("@!")
        if bare in self.names:
            return bare
        if renamed := self.former_names.get(bare):  # a model's history still holds the old name
            return renamed
        for name in self.names if bare else ():
            username = self.get(f"{name}_USERNAME").lstrip("@").lower()
            with contextlib.suppress(ConfigError):  # a lone sender needs no teammate's id
                if bare == username or bare == self.bot_id(name):
                    return name
        return ""

    def may_talk_to(self, peer: str) -> bool:
        return peer != self.me and self.hub in ("", self.me, peer)

    def people(self) -> list[str]:
        """The user ids of those who may instruct the team."""
        if not self.get("TEAM_HUMANS"):
            return []
        return re.findall(r"\d+", self.need("TEAM_HUMANS", r"[\d\s,;]+"))

    def username(self, name: str) -> str:
        return self.need(f"{name}_USERNAME", r"@?\w+").lstrip("@")

    def topic(self, name: str) -> str:
        key = f"{name}_TOPIC_ID"
        return self.need(key, r"\d+") if self.get(key) else ""

    @property
    def topic_for_people(self) -> str:
        """Where I speak to people, if their task names no place: their own topic, or else mine."""
        return self.people_topic or self.topic(self.me)

    def bot_id(self, name: str) -> str:
        """The id that was set, or else the one that the token starts with, in digits or base64."""
        head = bot_of(self.get(f"{name}_BOT_TOKEN"))
        if not head.isdigit():
            with contextlib.suppress(ValueError):
                head = binascii.a2b_base64(head + "==").decode("ascii")
        if head.isdigit() and not self.get(f"{name}_BOT_ID"):
            return head
        return self.need(f"{name}_BOT_ID", r"\d+")

    def group_id(self) -> str:
        """The Telegram group's id, which changes when the group becomes a supergroup."""
        configured = self.need("TELEGRAM_GROUP_ID", r"-?\d+")
        moved = self.store.load("", f"moved{configured}")
        return str(moved["to"]) if moved else configured

    def follow_group(self, new_id: str | int) -> None:
        self.store.save("", {"key": f"moved{self.get('TELEGRAM_GROUP_ID')}", "to": new_id})


def bot_of(token: str | None) -> str:
    """The part of a token that names the bot, and so outlasts a reset."""
    return re.split("[:.]", token or "")[0]


def host_files(settings: Settings, me: str) -> Iterator[tuple[Path, str]]:
    """With their texts, which are read at each call, since a host renews its logins."""
    named = os.environ.get("HERMES_HOME")
    profile = os.path.join(named or "~/.hermes", "profiles", me)
    usual_home = named if named and not os.path.isdir(profile) else profile
    home = settings.resolve(settings.get(f"{me}_HOME", usual_home))
    for name in HOST_SETTINGS.get(settings.get(f"{me}_HOST", "hermes").lower(), ()):
        path = settings.resolve(str(home / os.path.expanduser(name)))
        is_astray = name.startswith("..") and home.parent.name != "profiles"  # it has no root
        if os.path.isfile(path) and not is_astray:
            with (
                contextlib.suppress(OSError),
                open(path, encoding="utf-8", errors="replace") as file,
            ):
                yield path, file.read(LARGEST_ENV_FILE)


def own_secrets(settings: Settings, me: str) -> Known:
    """Those in an agent's env file, in its host's files and in its environment."""
    files = (((path.name, text),) for path, text in host_files(settings, me))
    sources = [tuple(os.environ.items()), *files, tuple(settings.values.items())]
    return {value: kind for each in sources for value, kind in _secrets_once(each).items()}


_secrets_once = lru_cache(maxsize=64)(secrets_among)


def without_tokens(team: Team, text: str) -> str:
    """Mask every secret for which a send would be refused. Unlike `redact`, it spares the rest."""
    return masked(text, own_secrets(team, team.me))


def local_team(team: Team) -> Team:
    """The same team, as an object of this copy of the code.

    The package and each joined script have classes of their own. A team from another copy would
    raise that copy's errors, which a caller of this one does not catch.
    """
    if isinstance(team, Team):
        return team
    local = Team.__new__(Team)
    vars(local).update(vars(team), store=Store(team.store.root))
    return local
