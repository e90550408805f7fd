"""Setting a team up on Discord."""

import base64
import re
from collections.abc import Iterator

from teamwire.core.errors import Refused
from teamwire.platforms.discord import check, discovery
from teamwire.platforms.discord.check import PERMISSION_BITS
from teamwire.platforms.discord.client import (
    NO_ACCESS,
    UNKNOWN_CHANNEL,
    DiscordClient,
    DiscordRefusal,
)
from teamwire.platforms.setup import Bot, Owner, PlatformSetup, Search
from teamwire.setup.findings import Finding
from teamwire.setup.teamfile import Agent, is_id

MESSAGE_CONTENT_FLAGS = 1 << 18 | 1 << 19
HOLDS_NO_MESSAGES = {4: "a category", 15: "a forum channel", 16: "a media channel"}
CHANNEL_LINK = r"(?:https?://)?(?:\w+\.)?discord(?:app)?\.com/channels/[0-9]+/([0-9]+)"


def invite_link(application_id: str) -> str:
    permissions = sum(1 << bit for bit in PERMISSION_BITS.values())
    query = f"client_id={application_id}&scope=bot&permissions={permissions}"
    return f"https://discord.com/oauth2/authorize?{query}"


class DiscordSetup(PlatformSetup):
    name = "discord"
    url_key = DiscordClient.url_key
    chat_key = "DISCORD_CHANNEL_ID"
    chat_help = "Give the channel's id, or its link (right-click the channel, Copy Link)."
    token_help = (
        "Copy it whole from the Bot page of the Developer Portal (Reset Token): "
        "three parts joined by dots."
    )
    humans_help = "With Developer Mode on, right-click a person and choose Copy User ID."
    how_to_invite = "Invite each bot to your server by its link:"
    needs_usernames = False
    token_pattern = r"[\w.=-]+"  # the exact shape is not documented, so Discord is left to judge it

    @staticmethod
    def parse_chat(text: str) -> str | None:
        link = re.match(CHANNEL_LINK, text, re.IGNORECASE)
        channel = link[1] if link else text.removeprefix("<#").removesuffix(">")
        return channel if is_id(channel) else None

    @staticmethod
    def bot_id_in(token: str) -> str | None:
        match = re.fullmatch(r"([\w-]+)=*\.[\w-]+\.[\w-]+", token, re.ASCII)
        if not match:
            return None
        try:
            bot_id = base64.urlsafe_b64decode(match[1] + "==").decode()
        except ValueError:
            return None
        return bot_id if is_id(bot_id) else None

    def identify(self, agent: Agent) -> Bot:
        try:
            me = DiscordClient(agent).get("/users/@me")
        except DiscordRefusal as refusal:
            key = agent.key("BOT_TOKEN")
            raise Refused(f"{key} does not work. {refusal} {self.token_help}") from None
        return Bot(str(me["id"]), me["username"])

    def invitation(self, agent: Agent) -> str:
        return invite_link(self.identify(agent).id)

    def find_chats(self) -> Search:
        return discovery.find_channels(self.team.members)

    def find_owner(self) -> Owner | None:
        """Of the bot, and not of the server, which may be someone else's."""
        application = DiscordClient(self.team.members[0]).get("/applications/@me")
        if application.get("team"):  # its `owner` is then no person
            return Owner(str(application["team"]["owner_user_id"]), application["team"]["name"])
        owner = application.get("owner")
        return Owner(str(owner["id"]), owner["username"]) if owner else None

    def survey(self, agent: Agent) -> Bot:
        client = DiscordClient(agent)
        bot = self.identify(agent)
        try:
            application = client.get("/applications/@me")
        except DiscordRefusal:  # a proxy may not pass this call, which only gives advice
            application = {"id": bot.id, "flags": MESSAGE_CONTENT_FLAGS}
        channels = {self.chat_key: self.chat_id, agent.key("TOPIC_ID"): agent.topic_id}
        for key, channel_id in channels.items():
            if channel_id and bot.in_chat and not self._can_see(client, key, channel_id):
                bot.in_chat = False
                bot.todo.append(
                    f"{agent.name}'s bot has no access to channel {channel_id}. Invite it, and if "
                    f"the channel is private, add it there too: {invite_link(application['id'])}"
                )
        if not application.get("flags", 0) & MESSAGE_CONTENT_FLAGS:
            page = f"https://discord.com/developers/applications/{application['id']}/bot"
            bot.todo.append(
                f"Switch on Message Content Intent for {agent.name}'s bot, "
                f"or its gateway cannot connect: {page}"
            )
        return bot

    def _can_see(self, client: DiscordClient, key: str, channel_id: str) -> bool:
        try:
            channel = client.get(f"/channels/{channel_id}")
        except DiscordRefusal as refusal:
            if refusal.code == NO_ACCESS:
                return False
            if refusal.code == UNKNOWN_CHANNEL:
                raise Refused(
                    f"Discord has no channel {channel_id}. Correct {key}. {self.chat_help}"
                ) from None
            raise
        if channel["type"] in HOLDS_NO_MESSAGES:
            raise Refused(
                f"{key} is {HOLDS_NO_MESSAGES[channel['type']]}, which takes no messages. "
                "Give a text channel, a thread or a forum post."
            )
        if (channel.get("thread_metadata") or {}).get("locked"):
            raise Refused(
                f"{key} is a locked thread, where bots cannot post. Unlock it, or give another."
            )
        return True

    def steps_for(self, agents: list[Agent]) -> list[str]:
        rights = ", ".join(PERMISSION_BITS)
        ours = [agent for agent in agents if agent.has_toolkit]
        links = "".join(f"\n       {one.name}: {invite_link(one.bot_id)}" for one in ours)
        if not links:
            return []
        return [f"See that each bot may: {rights}. These links grant just that:{links}"]

    def examine_standing(self, agent: Agent, bot: Bot) -> Iterator[Finding]:
        yield from check.examine(agent, bot, self.chat_id)

    def fix_for_deafness(self, agents: list[Agent]) -> str:
        logs = f"`setup_team.py logs {agents[0].name}`"
        return f"Look in {logs} for a lost connection, and restart its gateway."

    def posts_since(self, author: Agent, topic: str, message_id: str) -> list[str]:
        path = f"/channels/{topic or self.chat_id}/messages?after={message_id}&limit=100"
        messages = DiscordClient(author).get(path)
        return [one["content"] for one in messages if one["author"]["id"] == author.bot_id]
