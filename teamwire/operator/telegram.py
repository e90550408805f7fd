"""Setting a team up on Telegram."""

import re
from typing import Any

from teamwire.core.errors import Refused
from teamwire.operator.chat import Bot, Client, Platform, Unreachable
from teamwire.operator.settings import Setting
from teamwire.operator.teamfile import Agent

SUPERGROUP_BASE = 10**12
NOT_A_FORUM = (
    "The group has no topics, and each agent needs one. Switch on Topics in the group's settings. "
    "If that gives the group a new id, put it in TELEGRAM_GROUP_ID."
)


class TelegramRefusal(Refused):
    def __init__(self, method: str, status: int, description: str, moved_to: int | None) -> None:
        super().__init__(f"Telegram refused {method}: {description}.")
        self.status, self.description, self.moved_to = status, description, moved_to


class TelegramClient(Client):
    url_key = "TELEGRAM_API_URL"

    def call(self, method: str, **parameters: Any) -> Any:
        status, answer = self.request("POST", f"/bot{self.token}/{method}", json=parameters)
        if not isinstance(answer, dict) or "ok" not in answer:
            raise Unreachable(
                f"What answers at {self.url_key} is not the Bot API. Correct that address."
            )
        if not answer["ok"]:
            moved_to = answer.get("parameters", {}).get("migrate_to_chat_id")
            raise TelegramRefusal(
                method, status, self.scrub(answer.get("description", status)), moved_to
            )
        return answer["result"]

    def retry_after(self, answer: dict[str, Any]) -> float:
        return float(answer.get("parameters", {}).get("retry_after", 1))


class Telegram(Platform):
    name = "telegram"
    chat_key = "TELEGRAM_GROUP_ID"
    chat_help = "Give the link of any message in the group (Copy Message Link), or its id, like -1001234567890."
    token_help = (
        "Copy it whole from @BotFather (/newbot or /mybots): digits, a colon, then letters."
    )
    humans_help = "@userinfobot tells you yours."
    default_api_url = "https://api.telegram.org"
    client_class = TelegramClient
    needs_usernames = True
    token_pattern = r"([1-9][0-9]{0,19}):[\w-]+"

    @staticmethod
    def parse_chat(text: str) -> str | None:
        if re.fullmatch(r"-[1-9][0-9]{0,18}", text):
            return text
        if private := re.match(
            r"(?:https?://)?(?:t|telegram)\.me/c/([0-9]{1,12})\b", text, re.IGNORECASE
        ):
            return str(-(SUPERGROUP_BASE + int(private[1])))
        if web := re.match(r"https://web\.telegram\.org/a/#(-[0-9]{1,19})", text):
            return web[1]
        public = re.match(
            r"(?:@|(?:https?://)?(?:t|telegram)\.me/)(?!joinchat\b)([a-z]\w{3,31})\b", text, re.I
        )
        return f"@{public[1]}" if public else None

    @staticmethod
    def bot_id_in(token: str) -> str | None:
        match = re.fullmatch(Telegram.token_pattern, token, re.ASCII)
        return match[1] if match else None

    def client(self, agent: Agent) -> TelegramClient:
        return TelegramClient(self.api_url, agent.token, self.timeout)

    def survey(self, agent: Agent) -> Bot:
        client = self.client(agent)
        try:
            me = client.call("getMe")
        except TelegramRefusal as refusal:
            raise Refused(
                f"Telegram does not accept {agent.key('BOT_TOKEN')} ({refusal.description}). {self.token_help}"
            ) from None
        bot = Bot(str(me["id"]), me["username"])
        status = self._status_in_group(client, bot)
        if status in ("left", "kicked"):
            bot.in_chat = False
            bot.todo.append(f"Add @{bot.username} to the group, as an admin.")
        elif status != "administrator":
            bot.todo.append(
                f"Make @{bot.username} an admin of the group, so that it hears its teammates."
            )
        if not me.get("can_read_all_group_messages"):
            bot.todo.append(
                f"Turn off Group Privacy for @{bot.username} (@BotFather, /setprivacy), "
                "then remove it from the group and add it again."
            )
        return bot

    def _status_in_group(self, client: TelegramClient, bot: Bot) -> str:
        try:
            chat = client.call("getChat", chat_id=self.chat_id)
        except TelegramRefusal as refusal:
            if refusal.moved_to:
                raise Refused(
                    f"The group has a new id. Set {self.chat_key}={refusal.moved_to}."
                ) from None
            if refusal.status == 403 or "chat not found" in refusal.description.lower():
                return "left"
            raise
        if not chat.get("is_forum"):
            raise Refused(NOT_A_FORUM)
        self.chat_id = str(chat["id"])  # a public group may have been given by name
        try:
            return str(
                client.call("getChatMember", chat_id=self.chat_id, user_id=int(bot.id))["status"]
            )
        except TelegramRefusal:  # an answer is promised only to admins
            return "member"

    def check_bots(self, bots: list[Bot]) -> None:
        if not any(bot.in_chat for bot in bots):
            names = ", ".join(f"@{bot.username}" for bot in bots)
            raise Refused(
                f"No bot can see the group {self.chat_id}. Add {names} as admins, or correct {self.chat_key}."
            )

    def lacking_topics(self) -> list[Agent]:
        return [agent for agent in self.team.agents if not agent.topic_id]

    def create_topic(self, agent: Agent) -> str:
        """Any bot with the right will do. Its own is best, as posts in a topic count as replies to the creator."""
        for creator in sorted(self.team.members, key=lambda member: member.name != agent.name):
            try:
                topic = self.client(creator).call(
                    "createForumTopic", chat_id=self.chat_id, name=agent.name
                )
                return str(topic["message_thread_id"])
            except TelegramRefusal as refusal:
                reason = refusal.description
            except Unreachable as error:
                raise Unreachable(
                    f"{error} If a topic named {agent.name} has appeared, first put its id in {agent.key('TOPIC_ID')}."
                ) from None
        raise Refused(
            f"No bot could create a topic for {agent.name} ({reason}). Make one of them an admin with the "
            f"Manage Topics right, or create the topic yourself and put its id in {agent.key('TOPIC_ID')}."
        )

    def manual_steps(self) -> list[str]:
        names = ", ".join(f"@{agent.username}" for agent in self.team.agents)
        return [
            f"In @BotFather, switch on Bot-to-Bot Communication Mode for {names}. Without it no bot hears another."
        ]

    def hermes_config(self, agent: Agent) -> list[Setting]:
        settings = [
            Setting("telegram.allowed_topics", [int(agent.topic_id)], "add"),
            Setting("telegram.require_mention", False),
            Setting("telegram.exclusive_bot_mentions", False),
            Setting("platforms.telegram.extra.drop_pending_on_cold_boot", False),
        ]
        if self.api_url != self.default_api_url:
            settings += [
                Setting("platforms.telegram.extra.base_url", f"{self.api_url}/bot"),
                Setting("platforms.telegram.extra.base_file_url", f"{self.api_url}/file/bot"),
            ]
        return settings

    def hermes_env(self, agent: Agent) -> list[Setting]:
        return [Setting("TELEGRAM_HOME_CHANNEL", self.chat_id, "default")]
