"""Setting a team up on Discord."""

import base64
import re
from typing import Any

from send_to_agent import Refused
from teamwire import __version__
from teamwire.operator.chat import Bot, Client, Platform, Unreachable
from teamwire.operator.settings import Setting
from teamwire.operator.teamfile import Agent, is_id

PERMISSION_BITS = {
    "Add Reactions": 6,  # Hermes marks the message that it is working on
    "View Channel": 10,
    "Send Messages": 11,
    "Attach Files": 15,
    "Read Message History": 16,
    "Send Messages in Threads": 38,
}
MESSAGE_CONTENT_FLAGS = 1 << 18 | 1 << 19
HOLDS_NO_MESSAGES = {4: "a category", 15: "a forum channel", 16: "a media channel"}
UNKNOWN_CHANNEL, NO_ACCESS, CLOUDFLARE = 10003, 50001, 40333


class DiscordRefusal(Refused):
    def __init__(self, status: int, code: int, description: str) -> None:
        super().__init__(f"Discord refused: {description} (code {code}).")
        self.status, self.code = status, code


class DiscordClient(Client):
    url_key = "DISCORD_API_URL"

    def get(self, path: str) -> Any:
        headers = {
            "Authorization": f"Bot {self.token}",
            "User-Agent": f"DiscordBot (teamwire, {__version__})",
        }
        status, answer = self.request("GET", path, headers=headers)
        if status < 400:
            return answer
        if answer.get("code") == CLOUDFLARE:
            raise Unreachable(
                "Cloudflare is blocking this machine's calls to Discord. Wait an hour, then try again."
            )
        raise DiscordRefusal(
            status, answer.get("code", 0), self.scrub(answer.get("message", status))
        )

    def retry_after(self, answer: dict[str, Any]) -> float:
        return float(answer.get("retry_after", 1))


def invite_link(application_id: str) -> str:
    permissions = sum(1 << bit for bit in PERMISSION_BITS.values())
    return f"https://discord.com/oauth2/authorize?client_id={application_id}&scope=bot&permissions={permissions}"


class Discord(Platform):
    name = "discord"
    chat_key = "DISCORD_CHANNEL_ID"
    chat_help = "Give the channel's id, or its link (right-click the channel, Copy Link)."
    token_help = "Copy it whole from the Bot page of the Developer Portal (Reset Token): three parts joined by dots."
    humans_help = "With Developer Mode on, right-click a person and choose Copy User ID."
    default_api_url = "https://discord.com/api/v10"
    client_class = DiscordClient
    needs_usernames = False
    token_pattern = r"[\w.=-]+"  # the exact shape is not documented, so Discord is left to judge it

    @staticmethod
    def parse_chat(text: str) -> str | None:
        link = re.match(
            r"(?:https?://)?(?:\w+\.)?discord(?:app)?\.com/channels/[0-9]+/([0-9]+)",
            text,
            re.IGNORECASE,
        )
        channel = link[1] if link else text.removeprefix("<#").removesuffix(">")
        return channel if is_id(channel) else None

    @staticmethod
    def bot_id_in(token: str) -> str | None:
        match = re.fullmatch(r"([\w-]+)=*\.[\w-]+\.[\w-]+", token, re.ASCII)
        try:
            bot_id = base64.urlsafe_b64decode(match[1] + "==").decode() if match else ""
        except ValueError:
            return None
        return bot_id if is_id(bot_id) else None

    def client(self, agent: Agent) -> DiscordClient:
        return DiscordClient(self.api_url, agent.token, self.timeout)

    def survey(self, agent: Agent) -> Bot:
        client = self.client(agent)
        try:
            me = client.get("/users/@me")
        except DiscordRefusal as refusal:
            raise Refused(
                f"{agent.key('BOT_TOKEN')} does not work. {refusal} {self.token_help}"
            ) from None
        bot = Bot(str(me["id"]), me["username"])
        try:
            application = client.get("/applications/@me")
        except (
            DiscordRefusal
        ):  # a proxy may not pass this call, and the advice that it gives is not essential
            application = {"id": bot.id, "flags": MESSAGE_CONTENT_FLAGS}
        channels = {self.chat_key: self.chat_id, agent.key("TOPIC_ID"): agent.topic_id}
        for key, channel_id in channels.items():
            if channel_id and bot.in_chat and not self._can_see(client, key, channel_id):
                bot.in_chat = False
                bot.todo.append(
                    f"{agent.name}'s bot has no access to channel {channel_id}. Invite it, and if the channel is "
                    f"private, add it there too: {invite_link(application['id'])}"
                )
        if not application.get("flags", 0) & MESSAGE_CONTENT_FLAGS:
            bot.todo.append(
                f"Switch on Message Content Intent for {agent.name}'s bot, or its gateway cannot connect: "
                f"https://discord.com/developers/applications/{application['id']}/bot"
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
        if kind := HOLDS_NO_MESSAGES.get(channel["type"]):
            raise Refused(
                f"{key} is {kind}, which takes no messages. Give a text channel, a thread or a forum post."
            )
        if (channel.get("thread_metadata") or {}).get("locked"):
            raise Refused(
                f"{key} is a locked thread, where bots cannot post. Unlock it, or give another."
            )
        return True

    def manual_steps(self) -> list[str]:
        links = [
            f"\n       {agent.name}: {invite_link(agent.bot_id)}" for agent in self.team.members
        ]
        return [
            f"See that each bot may: {', '.join(PERMISSION_BITS)}. These links grant just that:{''.join(links)}"
        ]

    def hermes_config(self, agent: Agent) -> list[Setting]:
        return []

    def hermes_env(self, agent: Agent) -> list[Setting]:
        # In .env, because there these outrank the same settings in config.yaml.
        return [
            Setting("DISCORD_HOME_CHANNEL", self.chat_id, "default"),
            Setting("DISCORD_REQUIRE_MENTION", "true"),
            Setting("DISCORD_THREAD_REQUIRE_MENTION", "true"),
            Setting("DISCORD_IGNORE_NO_MENTION", "true"),
            Setting("DISCORD_BOTS_REQUIRE_INLINE_MENTION", "true"),
            Setting("DISCORD_ALLOW_MENTION_REPLIED_USER", "false"),
            Setting("DISCORD_AUTO_THREAD", "false"),
            Setting(
                "DISCORD_FREE_RESPONSE_CHANNELS", [agent.topic_id] if agent.topic_id else [], "add"
            ),
        ]
