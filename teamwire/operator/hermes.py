"""What a team needs of Hermes: its settings, and a profile for each agent."""

import os
import shutil
import subprocess
from pathlib import Path

import reaction_feedback
from teamwire.core.errors import ConfigError, TeamError
from teamwire.operator.chat import Platform
from teamwire.operator.documents import Document, TextFile, open_document
from teamwire.operator.record import Record
from teamwire.operator.settings import Setting, items, undo
from teamwire.operator.teamfile import NAME, Agent

CONFIG, ENV, SOUL = "config.yaml", ".env", "SOUL.md"
RESERVED_PROFILES = ("hermes", "default", "test", "tmp", "root", "sudo")
CREATE_TIMEOUT_SECONDS = 180


def settings_by_file(platform: Platform, agent: Agent) -> dict[str, list[Setting]]:
    # A cloned profile holds a teammate's token.
    teammates_tokens = tuple(mate.token for mate in agent.teammates if mate.token)
    config_lists, env_lists = _allow_lists(platform.name, agent)
    return {
        CONFIG: [*_config_settings(platform, agent), *config_lists],
        ENV: [
            Setting(token_key(platform), agent.token, never_kept=teammates_tokens),
            *env_lists,
            Setting(f"{platform.name.upper()}_ALLOW_BOTS", "none"),
            *platform.hermes_env(agent),
        ],
    }


def _allow_lists(platform: str, agent: Agent) -> tuple[list[Setting], list[Setting]]:
    """For config.yaml and .env: people are allowed, and teammates are not.

    The gate hands over a teammate's message itself, so where the gate is absent, none gets in.
    """
    people = agent.team.humans
    teammates = tuple(mate.bot_id for mate in agent.teammates)
    allowed_users = f"{platform.upper()}_ALLOWED_USERS"
    sections = platform, f"platforms.{platform}.extra"
    for_all_chats = [f"{section}.allow_from" for section in sections]
    for_groups = [f"{section}.group_allow_from" for section in sections]
    wider_lists = [f"{platform.upper()}_GROUP_ALLOWED_USERS", "GATEWAY_ALLOWED_USERS"]
    in_config = _their_values(agent.home, CONFIG, [*for_all_chats, *for_groups, allowed_users])
    in_env = _their_values(agent.home, ENV, [allowed_users, *wider_lists])

    # A list in .env hides those in config.yaml, so a new one starts with the people in them.
    hidden = [] if in_env.get(allowed_users) else [*for_all_chats, allowed_users]
    inherited = [str(user) for name in hidden for user in items(in_config.get(name))]
    allowed = [user for user in dict.fromkeys(inherited + people) if user not in teammates]

    config_names = [name for name in in_config if name != allowed_users]
    env_names = [name for name in wider_lists if name in in_env]
    return (
        [Setting(name, people, "add", without=teammates) for name in config_names],
        [
            Setting(allowed_users, allowed, "add", without=teammates),
            *(Setting(name, [], "add", without=teammates) for name in env_names),
        ],
    )


def _their_values(home: Path, file: str, names: list[str]) -> dict[str, object]:
    """Those of these settings that the user has made themselves."""
    text = TextFile(home / file).text
    if not any(name.rpartition(".")[2] in text for name in names):  # usual, and parsing is slow
        return {}
    document = _without_ours(home, file)
    values = {name: document.get(tuple(name.split("."))) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def _without_ours(home: Path, name: str) -> Document:
    document = open_document(home / name)
    undo(document, Record.read(home).changes.get(name, []))
    return document


def _config_settings(platform: Platform, agent: Agent) -> list[Setting]:
    name, humans = platform.name, agent.team.humans
    return [
        Setting("plugins.enabled", ["teamwire", reaction_feedback.PLUGIN], "add"),
        Setting("plugins.entries.teamwire.allow_gateway_injection", True),  # for the fallback gate
        *platform.hermes_config(agent),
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
        Setting("memory.nudge_interval", 0),
        Setting("skills.creation_nudge_interval", 0),
        Setting("onboarding.profile_build", "off"),
        # While clarify waits for a person, it would take a teammate's message as the answer.
        Setting("agent.disabled_toolsets", ["clarify"], "add"),
    ]


def token_key(platform: Platform) -> str:
    return f"{platform.name.upper()}_BOT_TOKEN"


def command() -> str | None:
    return shutil.which("hermes")


def is_profile(home: Path) -> bool:
    return home.parent.name == "profiles" and bool(NAME.fullmatch(home.name))


def needs_profile(agent: Agent) -> bool:
    """Whether Hermes itself should make this home. Any other missing home becomes a plain folder."""
    if agent.home.exists() or not is_profile(agent.home) or not command():
        return False
    if agent.home.name in RESERVED_PROFILES:
        raise ConfigError(
            f"Hermes reserves the profile name {agent.home.name!r}. Rename the agent, or set {agent.key('HOME')} "
            "to another folder (~/.hermes is Hermes's default profile)."
        )
    return True


def create_profile(home: Path) -> None:
    arguments = ["hermes", "profile", "create", home.name, "--no-alias"]
    environment = {**os.environ, "HERMES_HOME": str(home.parent.parent)}
    try:
        done = subprocess.run(
            arguments,
            env=environment,
            input="",
            capture_output=True,
            text=True,
            timeout=CREATE_TIMEOUT_SECONDS,
        )
        problem = (
            (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
            if done.returncode
            else None
        )
    except subprocess.TimeoutExpired:
        problem = "it did not finish"
    if problem is not None:
        raise TeamError(
            f"`{' '.join(arguments)}` failed: {problem}. Create {home} yourself, then run apply again."
        )
