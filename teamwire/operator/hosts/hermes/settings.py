"""What a team needs in a Hermes home's config.yaml and .env."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import reaction_feedback
from teamwire.core.settings import DEFAULTS
from teamwire.hermes.profiles import root_of
from teamwire.operator.home.documents import open_document
from teamwire.operator.home.merging import Setting, items, undo
from teamwire.operator.home.plan import SetupRecord
from teamwire.operator.hosts.hermes import tools
from teamwire.operator.hosts.hermes.homes import CONFIG, ENV
from teamwire.operator.teamfile import Agent
from teamwire.platforms.interface import MENU
from teamwire.platforms.proxies import LOOPBACK_NAMES, PROXY_VARIABLES, team_proxy

ONLY_PEOPLE = "Hermes should admit the team's people, and leave teammates to the gate"
# What it means when a setting has drifted, by a part of its name. The first match counts.
DRIFT_MEANINGS = {
    "plugins.enabled": "The plugin is not enabled, so teammates cannot wake this agent",
    "streaming": "Streaming is not off, so half-written answers are posted",
    "_BOT_TOKEN": "Hermes does not have this agent's bot token",
    "_ALLOWED_USERS": ONLY_PEOPLE,
    "allow_from": ONLY_PEOPLE,
    "_ALLOW_BOTS": "Hermes should leave bots to the gate",
    "allowed_topics": "Hermes does not listen in this agent's topic",
}
APPROVAL_SECONDS = 12 * 3600  # long enough for someone who is asleep
# Hermes 0.19 gives a turn up at ten times this age, even one that waits for an approval.
INACTIVITY_SECONDS = 90 * 60
READ_IN_ANY_BLOCK = {"enabled", "token", "home_channel", "extra"}


def token_key(agent: Agent) -> str:
    return f"{agent.team.platform.upper()}_BOT_TOKEN"


def may_be_another_program(agent: Agent) -> bool:
    """The first release had no NAME_HOST, and gave such an agent only a NAME_HOME of its own."""
    return not agent.get("HOST") and root_of(agent.home).name != ".hermes"


class Theirs:
    """The settings that the user has made themselves. A name in upper case is one of .env."""

    def __init__(self, agent: Agent) -> None:
        self.platform = platform = agent.team.platform
        record = SetupRecord.read(agent.home)
        self.files = {name: open_document(agent.home / name) for name in (CONFIG, ENV)}
        changes = record.changes.get(CONFIG, [])
        self.left_to_us = [each.name for each in changes if self.get(each.name) == each.after]
        for name, document in self.files.items():
            undo(document, record.changes.get(name, []))
        # Hermes takes many of a platform's settings only from the first of these that exists.
        self.blocks = [platform, f"gateway.platforms.{platform}", f"platforms.{platform}"]

    def get(self, name: str) -> Any:
        return self.files[file_of(name)].get(tuple(name.split(".")))

    def block(self) -> str:
        """Where the platform's settings go, so as to hide none of the user's."""
        for name in self.blocks:
            if isinstance(block := self.get(name), dict):
                return name if block.keys() - READ_IN_ANY_BLOCK else self.platform
        return self.platform

    def places(self, key: str) -> list[str]:
        """Each name under which they have this setting of the platform."""
        blocks = [*self.blocks, f"gateway.{self.platform}"]
        names = [f"{block}{part}.{key}" for block in blocks for part in ("", ".extra")]
        names.append(f"{self.platform}_{key}".upper())
        return [name for name in names if self.get(name) is not None]

    def first_list(self, names: list[str]) -> list[Any]:
        return next(filter(None, (items(self.get(name)) for name in names)), [])


def file_of(name: str) -> str:
    return ENV if name.isupper() else CONFIG


def settings_by_file(agent: Agent) -> dict[str, list[Setting]]:
    theirs = Theirs(agent)
    of_tools = [*_hidden_skill(agent), *tools.for_role(agent, theirs.left_to_us)]
    if not agent.team.has_chat:  # the plugins would have no bot to serve
        return {CONFIG: of_tools}
    # A cloned profile holds a teammate's token, or that of the team's one bot.
    others_tokens = agent.team.bot_token, *(mate.token for mate in agent.teammates)
    plugins = ["teamwire", reaction_feedback.PLUGIN]
    wanted = [*adapter_settings(agent).settings, *_behaviour(agent)]
    settings = [
        Setting(token_key(agent), agent.token, never_kept=others_tokens),
        *_allow_lists(agent, theirs),
        Setting(f"{agent.team.platform.upper()}_ALLOW_BOTS", "none"),
        Setting("plugins.enabled", plugins, "add", may_be_text=False),
        *(each for setting in wanted for each in _beside_theirs(setting, theirs)),
        *_proxy(agent, theirs),
        *_patience(theirs),
        *_plain_cron_reports(agent),
        *of_tools,
    ]
    return {
        file: [each for each in settings if file_of(each.name) == file] for file in theirs.files
    }


def _beside_theirs(setting: Setting, theirs: Theirs) -> list[Setting]:
    """A platform's list can stand in several places, and releases differ on which one counts.

    So ours joins it in each, and a new place starts with the user's items.
    """
    of_platform = re.fullmatch(rf"{theirs.platform}[._](\w+)", setting.name.lower())
    if not of_platform:
        return [setting]
    key = of_platform[1]
    name = setting.name if file_of(setting.name) == ENV else f"{theirs.block()}.{key}"
    places = theirs.places(key) if setting.how == "add" and setting.value else []
    settings = [replace(setting, name=place) for place in places or [name]]
    if places and name not in places:
        joined = {str(item): item for item in theirs.first_list(places) + setting.value}
        settings.append(replace(setting, name=name, value=list(joined.values())))
    return settings


def _allow_lists(agent: Agent, theirs: Theirs) -> list[Setting]:
    """People are allowed, and teammates are not.

    The gate hands over a teammate's message itself, so where the gate is absent, none gets in.
    """
    people = agent.team.humans
    teammates = tuple(mate.bot_id for mate in agent.teammates)
    prefix = agent.team.platform.upper()
    allowed_users = f"{prefix}_ALLOWED_USERS"
    for_all_chats = theirs.places("allow_from")
    in_config = for_all_chats + theirs.places("group_allow_from")
    wider_lists = filter(theirs.get, [f"{prefix}_GROUP_ALLOWED_USERS", "GATEWAY_ALLOWED_USERS"])

    # A list in .env hides those in config.yaml, so a new one starts with the people in them.
    hidden = theirs.first_list(for_all_chats) + items(theirs.files[CONFIG].get((allowed_users,)))
    inherited = [] if theirs.get(allowed_users) else list(map(str, hidden))
    allowed = [user for user in dict.fromkeys(inherited + people) if user not in teammates]
    return [
        *(Setting(name, people, "add", without=teammates) for name in in_config),
        Setting(allowed_users, allowed, "add", without=teammates),
        *(Setting(name, [], "add", without=teammates) for name in wider_lists),
    ]


def _proxy(agent: Agent, theirs: Theirs) -> Iterator[Setting]:
    """The plugin sets the usual variables, but those in .env would outrank it."""
    if proxy := team_proxy(agent.team, {}):
        # Discord's library knows no socks5h, and Hermes leaves names to the proxy anyway.
        address = re.sub("^socks5h:", "socks5:", proxy)
        if not agent.team.bot_token:
            yield Setting(f"{agent.team.platform.upper()}_PROXY", address)
        for name in filter(theirs.get, PROXY_VARIABLES):
            yield Setting(name, address)
        if theirs.get("NO_PROXY") not in (None, "*"):
            yield Setting("NO_PROXY", [*agent.team.items("NO_PROXY"), *LOOPBACK_NAMES], "add")


def packages(agent: Agent) -> tuple[str, ...]:
    """Without these, Hermes would ignore a SOCKS proxy on Discord."""
    needs_them = agent.team.platform == "discord" and team_proxy(agent.team, {})[:5] == "socks"
    return ("aiohttp_socks", "python_socks") if needs_them else ()


def _patience(theirs: Theirs) -> Iterator[Setting]:
    """Time for a person to answer an approval. Where the user allows more, that stays."""
    approval, inactivity = "approvals.timeout", "agent.gateway_timeout"
    if _seconds(theirs.get(approval)) < APPROVAL_SECONDS:
        yield Setting(approval, APPROVAL_SECONDS)
    in_config = theirs.get(inactivity)
    limit = _seconds(theirs.get("HERMES_AGENT_TIMEOUT") if in_config is None else in_config)
    if 0 < limit < INACTIVITY_SECONDS:  # 0 or less is no limit
        yield Setting(inactivity, INACTIVITY_SECONDS)


def _seconds(value: object) -> float:
    """Short for what is unset, or no number. Long for ${VARIABLE} and 24:00:00, which may be."""
    try:
        return float(str(value))
    except ValueError:
        return math.inf if re.search("[$:]", str(value)) else 1


def _plain_cron_reports(agent: Agent) -> list[Setting]:
    """Hermes would put a job's id above its report, in the people's topic."""
    is_hub = agent.name == agent.team.hub
    return [Setting("cron.wrap_response", False, "default")] if is_hub else []


def _hidden_skill(agent: Agent) -> list[Setting]:
    """If it is Hermes after all, its model would spend a call to read what SOUL.md has said."""
    hidden = Setting("skills.disabled", ["teamwire"], "add")
    return [hidden] if may_be_another_program(agent) else []


def _behaviour(agent: Agent) -> list[Setting]:
    name = agent.team.platform
    humans = agent.team.humans
    return [
        # Only people may run slash commands.
        Setting(f"{name}.allow_admin_from", humans, "add"),
        Setting(f"{name}.group_allow_admin_from", humans, "add"),
        # Only final answers are posted.
        Setting(f"{name}.gateway_restart_notification", False),
        Setting("streaming.enabled", False),
        Setting("display.busy_ack_enabled", False),
        Setting("display.memory_notifications", "off"),
        Setting(f"display.platforms.{name}.streaming", False),
        Setting(f"display.platforms.{name}.tool_progress", "off"),
        Setting(f"display.platforms.{name}.interim_assistant_messages", False),
        Setting(f"display.platforms.{name}.long_running_notifications", False),
        Setting(f"display.platforms.{name}.suppress_warning_notifications", True),
        # Together these two give each waiting message a turn of its own.
        Setting("display.busy_input_mode", "queue"),
        Setting("display.busy_text_mode", "interrupt"),
        # No model calls that nobody asked for.
        Setting("auxiliary.title_generation.enabled", False),
        Setting("onboarding.profile_build", "off"),
        # While clarify waits for a person, it would take a teammate's message as the answer.
        Setting("agent.disabled_toolsets", ["clarify"], "add"),
    ]


# --- What Hermes's adapter for each platform must be told. hermes/gating.py has its other half ---


class AdapterSettings(NamedTuple):
    settings: list[Setting]
    cron_target: str  # where a scheduled job's answer is posted


def for_telegram(agent: Agent) -> AdapterSettings:
    group = agent.team.get("TELEGRAM_GROUP_ID")
    settings = [
        Setting("telegram.allowed_topics", [int(agent.topic_id)], "add"),
        Setting("telegram.require_mention", False),
        Setting("telegram.exclusive_bot_mentions", False),
        Setting("platforms.telegram.extra.drop_pending_on_cold_boot", False),
        # Hermes cuts its menu at 60 commands, and a plugin's come after its own.
        Setting("platforms.telegram.extra.command_menu.priority", list(MENU), "add"),
        Setting("TELEGRAM_HOME_CHANNEL", group, "default"),
    ]
    api_url = agent.team.as_told.value("TELEGRAM_API_URL").rstrip("/")
    if api_url != DEFAULTS["TELEGRAM_API_URL"]:
        settings += [
            Setting("platforms.telegram.extra.base_url", f"{api_url}/bot"),
            Setting("platforms.telegram.extra.base_file_url", f"{api_url}/file/bot"),
        ]
    if agent.team.bot_token:
        # Hermes takes the switchboard for Telegram, and would reach it through the user's proxy.
        # Only this setting outranks that for one profile alone.
        settings += [
            Setting("TELEGRAM_PROXY", api_url),
            Setting("HERMES_TELEGRAM_DISABLE_FALLBACK_IPS", "1"),
        ]
    in_general = agent.topic_id == "1"  # whose thread id Telegram refuses
    return AdapterSettings(settings, group if in_general else f"{group}:{agent.topic_id}")


def for_discord(agent: Agent) -> AdapterSettings:
    """Most are in .env, because there they outrank the same settings in config.yaml."""
    channel = agent.team.get("DISCORD_CHANNEL_ID")
    own_threads = [agent.topic_id] if agent.topic_id else []
    settings = [
        Setting("DISCORD_HOME_CHANNEL", channel, "default"),
        Setting("DISCORD_REQUIRE_MENTION", "true"),
        Setting("DISCORD_THREAD_REQUIRE_MENTION", "true"),
        Setting("DISCORD_IGNORE_NO_MENTION", "true"),
        Setting("DISCORD_BOTS_REQUIRE_INLINE_MENTION", "true"),
        Setting("DISCORD_ALLOW_MENTION_REPLIED_USER", "false"),
        Setting("DISCORD_AUTO_THREAD", "false"),
        Setting("DISCORD_FREE_RESPONSE_CHANNELS", own_threads, "add"),
    ]
    if agent.team.humans:
        settings.append(Setting("platforms.discord.extra.require_admin_for_exec_approval", True))
    return AdapterSettings(settings, agent.topic_id or channel)


ADAPTER_SETTINGS: dict[str, Callable[[Agent], AdapterSettings]] = {
    "telegram": for_telegram,
    "discord": for_discord,
}


def adapter_settings(agent: Agent) -> AdapterSettings:
    return ADAPTER_SETTINGS[agent.team.platform](agent)
