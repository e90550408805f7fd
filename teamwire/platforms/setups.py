"""The operator's role on each platform. It is apart from registry.py, which agents load."""

from teamwire.platforms.discord.setup import DiscordSetup
from teamwire.platforms.setup import PlatformSetup
from teamwire.platforms.telegram.setup import TelegramSetup

SETUPS: dict[str, type[PlatformSetup]] = {
    "telegram": TelegramSetup,
    "discord": DiscordSetup,
}
