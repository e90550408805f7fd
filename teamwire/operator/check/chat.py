"""An agent's bot, as far as every platform is alike."""

from collections.abc import Iterator

from teamwire.operator.chat import Platform
from teamwire.operator.check import discord, telegram
from teamwire.operator.check.findings import APPLY, Finding, fault
from teamwire.operator.discord import Discord
from teamwire.operator.teamfile import Agent
from teamwire.operator.telegram import Telegram


def examine(platform: Platform, agent: Agent) -> Iterator[Finding]:
    bot = platform.survey(agent)
    if agent.bot_id not in ("", bot.id):
        yield fault(
            f"{agent.key('BOT_ID')} is {agent.bot_id}, but the token is that of bot {bot.id}.",
            APPLY,
        )
    if platform.needs_usernames and agent.username.lower() not in ("", bot.username.lower()):
        yield fault(
            f"{agent.key('USERNAME')} is {agent.username}, but the bot is @{bot.username}.", APPLY
        )
    if isinstance(platform, Telegram):
        yield from telegram.examine(platform, agent, bot)
    elif isinstance(platform, Discord):
        yield from discord.examine(platform, agent, bot)
