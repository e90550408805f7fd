"""What Hermes's adapter for each platform must be told. plugin/gates.py has its other half."""

from collections.abc import Callable
from typing import NamedTuple

from teamwire.core.settings import DEFAULTS
from teamwire.platforms.menu import MENU
from teamwire.setup.merging import Setting
from teamwire.setup.teamfile import Agent


class AdapterSettings(NamedTuple):
    config: list[Setting]
    env: list[Setting]
    cron_target: str  # where a scheduled job's answer is posted


def for_telegram(agent: Agent) -> AdapterSettings:
    group = agent.team.get("TELEGRAM_GROUP_ID")
    config = [
        Setting("telegram.allowed_topics", [int(agent.topic_id)], "add"),
        Setting("telegram.require_mention", False),
        Setting("telegram.exclusive_bot_mentions", False),
        Setting("platforms.telegram.extra.drop_pending_on_cold_boot", False),
        # Hermes cuts its menu at 60 commands, and a plugin's come after its own.
        Setting("platforms.telegram.extra.command_menu.priority", list(MENU), "add"),
    ]
    api_url = agent.team.value("TELEGRAM_API_URL").rstrip("/")
    if api_url != DEFAULTS["TELEGRAM_API_URL"]:
        config += [
            Setting("platforms.telegram.extra.base_url", f"{api_url}/bot"),
            Setting("platforms.telegram.extra.base_file_url", f"{api_url}/file/bot"),
        ]
    env = [Setting("TELEGRAM_HOME_CHANNEL", group, "default")]
    in_general = agent.topic_id == "1"  # whose thread id Telegram refuses
    return AdapterSettings(config, env, group if in_general else f"{group}:{agent.topic_id}")


def for_discord(agent: Agent) -> AdapterSettings:
    """Most are in .env, because there they outrank the same settings in config.yaml."""
    channel = agent.team.get("DISCORD_CHANNEL_ID")
    own_threads = [agent.topic_id] if agent.topic_id else []
    env = [
        Setting("DISCORD_HOME_CHANNEL", channel, "default"),
        Setting("DISCORD_REQUIRE_MENTION", "true"),
        Setting("DISCORD_THREAD_REQUIRE_MENTION", "true"),
        Setting("DISCORD_IGNORE_NO_MENTION", "true"),
        Setting("DISCORD_BOTS_REQUIRE_INLINE_MENTION", "true"),
        Setting("DISCORD_ALLOW_MENTION_REPLIED_USER", "false"),
        Setting("DISCORD_AUTO_THREAD", "false"),
        Setting("DISCORD_FREE_RESPONSE_CHANNELS", own_threads, "add"),
    ]
    only_admins_approve = Setting("platforms.discord.extra.require_admin_for_exec_approval", True)
    config = [only_admins_approve] if agent.team.humans else []
    return AdapterSettings(config, env, agent.topic_id or channel)


ADAPTER_SETTINGS: dict[str, Callable[[Agent], AdapterSettings]] = {
    "telegram": for_telegram,
    "discord": for_discord,
}


def adapter_settings(agent: Agent) -> AdapterSettings:
    return ADAPTER_SETTINGS[agent.team.platform](agent)
