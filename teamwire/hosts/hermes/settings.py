"""What a team needs in a Hermes home's config.yaml and .env."""

from pathlib import Path

import reaction_feedback
from teamwire.hosts.hermes.homes import CONFIG, ENV
from teamwire.hosts.hermes.platforms import adapter_settings
from teamwire.hosts.hermes.profiles import root_of
from teamwire.setup.documents import TextFile, open_document
from teamwire.setup.merging import Setting, items, undo
from teamwire.setup.record import SetupRecord
from teamwire.setup.teamfile import Agent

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


def token_key(agent: Agent) -> str:
    return f"{agent.team.platform.upper()}_BOT_TOKEN"


def may_be_another_program(agent: Agent) -> bool:
    """The first release had no NAME_HOST, and gave such an agent only a NAME_HOME of its own."""
    return not agent.get("HOST") and root_of(agent.home).name != ".hermes"


def settings_by_file(agent: Agent) -> dict[str, list[Setting]]:
    platform = agent.team.platform
    # A cloned profile holds a teammate's token.
    teammates_tokens = tuple(mate.token for mate in agent.teammates if mate.token)
    config_lists, env_lists = _allow_lists(platform, agent)
    adapter = adapter_settings(agent)
    return {
        CONFIG: [
            *_plugins(),
            *adapter.config,
            *_behaviour(agent),
            *_patience(agent),
            *_hidden_skill(agent),
            *config_lists,
        ],
        ENV: [
            Setting(token_key(agent), agent.token, never_kept=teammates_tokens),
            *env_lists,
            Setting(f"{platform.upper()}_ALLOW_BOTS", "none"),
            *adapter.env,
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
    document = open_document(home / file)
    undo(document, SetupRecord.read(home).changes.get(file, []))
    values = {name: document.get(tuple(name.split("."))) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def _patience(agent: Agent) -> list[Setting]:
    """Time for a person to answer an approval. Where the user allows more, that stays."""
    approval, inactivity = "approvals.timeout", "agent.gateway_timeout"
    theirs = _their_values(agent.home, CONFIG, [approval, inactivity])
    their_env = _their_values(agent.home, ENV, ["HERMES_AGENT_TIMEOUT"])
    their_inactivity = _seconds(theirs.get(inactivity, their_env.get("HERMES_AGENT_TIMEOUT")))
    settings = []
    if _seconds(theirs.get(approval)) < APPROVAL_SECONDS:
        settings.append(Setting(approval, APPROVAL_SECONDS))
    if their_inactivity != 0 and their_inactivity < INACTIVITY_SECONDS:  # 0 is no limit
        settings.append(Setting(inactivity, INACTIVITY_SECONDS))
    return settings


def _seconds(value: object) -> float:
    """Negative for what is unset, or no number."""
    try:
        return float(str(value))
    except ValueError:
        return -1


def _hidden_skill(agent: Agent) -> list[Setting]:
    """If it is Hermes after all, its model would spend a call to read what SOUL.md has said."""
    hidden = Setting("skills.disabled", ["teamwire"], "add")
    return [hidden] if may_be_another_program(agent) else []


def _plugins() -> list[Setting]:
    return [
        Setting("plugins.enabled", ["teamwire", reaction_feedback.PLUGIN], "add"),
        Setting("plugins.entries.teamwire.allow_gateway_injection", True),  # for the fallback gate
    ]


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
