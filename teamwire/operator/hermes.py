"""What a team needs of Hermes: its settings, and a profile for each agent."""

import os
import shutil
import subprocess
from pathlib import Path

import reaction_feedback
from send_to_agent import ConfigError, TeamError
from teamwire.operator.chat import Platform
from teamwire.operator.documents import Document, TextFile, open_document
from teamwire.operator.record import Record
from teamwire.operator.settings import Setting, items, undo
from teamwire.operator.teamfile import NAME, Agent

CONFIG, ENV, SOUL = "config.yaml", ".env", "SOUL.md"
RESERVED_PROFILES = ("hermes", "default", "test", "tmp", "root", "sudo")
CREATE_TIMEOUT_SECONDS = 180


def settings_by_file(platform: Platform, agent: Agent) -> dict[str, list[Setting]]:
    admitted = agent.team.humans + [mate.bot_id for mate in agent.teammates]
    allowed_users = f"{platform.name.upper()}_ALLOWED_USERS"
    # Where config.yaml has a list of its own, it must admit the team too, and the one in .env must not hide it.
    theirs = _allow_lists(agent.home, platform.name, allowed_users)
    inherited = [str(user) for listed in theirs.values() for user in items(listed)]
    if inherited and _without_ours(agent.home, ENV).get((allowed_users,)):
        inherited = []  # their own list in .env hid it already
    teammates_tokens = tuple(
        mate.token for mate in agent.teammates if mate.token
    )  # a cloned profile holds one
    return {
        CONFIG: [
            *_config_settings(platform, agent),
            *(Setting(name, admitted, "add") for name in theirs if name != allowed_users),
        ],
        ENV: [
            Setting(token_key(platform), agent.token, never_kept=teammates_tokens),
            Setting(allowed_users, list(dict.fromkeys(inherited + admitted)), "add"),
            *platform.hermes_env(agent),
        ],
    }


def _allow_lists(home: Path, platform_name: str, allowed_users: str) -> dict[str, object]:
    """The user's own lists of allowed people in config.yaml, by setting."""
    text = TextFile(home / CONFIG).text
    if (
        "allow_from" not in text and allowed_users not in text
    ):  # the usual case, and parsing is slow
        return {}
    config = _without_ours(home, CONFIG)
    names = (
        f"{platform_name}.allow_from",
        f"platforms.{platform_name}.extra.allow_from",
        allowed_users,
    )
    return {
        name: listed for name in names if (listed := config.get(tuple(name.split(".")))) is not None
    }


def _without_ours(home: Path, name: str) -> Document:
    document = open_document(home / name)
    undo(document, Record.read(home).changes.get(name, []))
    return document


def _config_settings(platform: Platform, agent: Agent) -> list[Setting]:
    name, humans = platform.name, agent.team.humans
    out_of_the_way = 2 * agent.team.hourly_cap
    return [
        Setting("plugins.enabled", ["teamwire", reaction_feedback.PLUGIN], "add"),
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
        # Newer Hermes drops bot messages without a word. Our limits, which hold and tell, must come first.
        Setting("gateway.bot_loop_guard.bot_replies_expect_reply", True),
        Setting("gateway.bot_loop_guard.max_hops", out_of_the_way),
        Setting("gateway.bot_loop_guard.max_events", out_of_the_way),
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
