"""Setting a team up on Telegram."""

import re
from collections.abc import Iterator

from teamwire.core.errors import NotDelivered, Refused
from teamwire.platforms.setup import Bot, Owner, PlatformSetup, Search
from teamwire.platforms.telegram import check, discovery
from teamwire.platforms.telegram.client import TelegramClient, TelegramRefusal
from teamwire.setup.findings import Finding, fault
from teamwire.setup.teamfile import Agent
from teamwire.setup.words import listed

SUPERGROUP_BASE = 10**12
SITE = r"(?:https?://)?(?:t|telegram)\.me"
INVITATION = "https://t.me/{}?startgroup&admin=manage_topics"
BOT_TO_BOT = (
    "In BotFather's Mini App (https://t.me/BotFather?startapp), open each bot's settings and "
    "switch on Bot-to-Bot Communication Mode for {}."
)
NOT_A_FORUM = (
    "The group has no topics, and each agent needs one. Switch on Topics in the group's settings. "
    "If that gives the group a new id, put it in TELEGRAM_GROUP_ID."
)


class TelegramSetup(PlatformSetup):
    name = "telegram"
    url_key = TelegramClient.url_key
    chat_key = "TELEGRAM_GROUP_ID"
    chat_help = (
        "Give the link of any message in the group (Copy Message Link), "
        "or its id, like -1001234567890."
    )
    token_help = (
        "Copy it whole from @BotFather (/newbot or /mybots): digits, a colon, then letters."
    )
    humans_help = "@userinfobot tells you yours."
    how_to_invite = "Make a group, switch on its Topics, and add each bot as an admin by its link:"
    needs_usernames = True
    token_pattern = r"([1-9][0-9]{0,19}):[\w-]+"

    @staticmethod
    def parse_chat(text: str) -> str | None:
        if re.fullmatch(r"-[1-9][0-9]{0,18}", text):
            return text
        private = re.match(SITE + r"/c/([0-9]{1,12})\b", text, re.IGNORECASE)
        if private:
            return str(-(SUPERGROUP_BASE + int(private[1])))
        web = re.match(r"https://web\.telegram\.org/a/#(-[0-9]{1,19})", text)
        if web:
            return web[1]
        public = re.match(rf"(?:@|{SITE}/)(?!joinchat\b)([a-z]\w{{3,31}})\b", text, re.IGNORECASE)
        return f"@{public[1]}" if public else None

    @staticmethod
    def bot_id_in(token: str) -> str | None:
        match = re.fullmatch(TelegramSetup.token_pattern, token, re.ASCII)
        return match[1] if match else None

    def identify(self, agent: Agent) -> Bot:
        try:
            me = TelegramClient(agent).call("getMe")
        except TelegramRefusal as refusal:
            raise Refused(
                f"Telegram does not accept {agent.key('BOT_TOKEN')} ({refusal.description}). "
                f"{self.token_help}"
            ) from None
        bot = Bot(str(me["id"]), me["username"])
        if not me.get("can_read_all_group_messages"):
            bot.todo.append(
                f"Turn off Group Privacy for @{bot.username} (@BotFather, /setprivacy), "
                "then remove it from the group and add it again."
            )
        return bot

    def invitation(self, agent: Agent) -> str:
        return INVITATION.format(self.identify(agent).username)

    def find_chats(self) -> Search:
        return discovery.find_groups(self.team.members)

    def find_owner(self) -> Owner | None:
        client = TelegramClient(self.team.members[0])
        for admin in client.call("getChatAdministrators", chat_id=self.chat_id):
            if admin["status"] == "creator":
                return Owner(str(admin["user"]["id"]), admin["user"]["first_name"])
        return None

    def survey(self, agent: Agent) -> Bot:
        bot = self.identify(agent)
        status = self._status_in_group(TelegramClient(agent), bot)
        if status in ("left", "kicked"):
            bot.in_chat = False
            link = INVITATION.format(bot.username)
            bot.todo.insert(0, f"Add @{bot.username} to the group, as an admin: {link}")
        elif status != "administrator":
            bot.todo.insert(
                0, f"Make @{bot.username} an admin of the group, so that it hears its teammates."
            )
        return bot

    def _status_in_group(self, client: TelegramClient, bot: Bot) -> str:
        try:
            chat = client.call("getChat", chat_id=self.chat_id)
        except TelegramRefusal as refusal:
            if refusal.moved_to:
                fix = f"Set {self.chat_key}={refusal.moved_to}."
                raise Refused(f"The group has a new id. {fix}") from None
            if refusal.status == 403 or "chat not found" in refusal.description.lower():
                return "left"
            raise
        if not chat.get("is_forum"):
            raise Refused(NOT_A_FORUM)
        self.chat_id = str(chat["id"])  # a public group may have been given by name
        return str(check.membership(client, self.chat_id, bot)["status"])

    def check_bots(self, bots: list[Bot]) -> None:
        if not any(bot.in_chat for bot in bots):
            names = ", ".join(f"@{bot.username}" for bot in bots)
            raise Refused(
                f"No bot can see the group {self.chat_id}. "
                f"Add {names} as admins, or correct {self.chat_key}."
            )

    def lacking_topics(self) -> list[Agent]:
        return [agent for agent in self.team.agents if not agent.topic_id]

    def create_topic(self, agent: Agent) -> str:
        """Any bot with the right will do. Its own is best: posts there count as replies to it."""
        key = agent.key("TOPIC_ID")
        for creator in sorted(self.team.with_tokens, key=lambda member: member.name != agent.name):
            client = TelegramClient(creator)
            try:
                topic = client.call("createForumTopic", chat_id=self.chat_id, name=agent.name)
                return str(topic["message_thread_id"])
            except TelegramRefusal as refusal:
                reason = refusal.description
            except NotDelivered as error:
                raise NotDelivered(
                    f"{error} If a topic named {agent.name} has appeared, "
                    f"first put its id in {key}."
                ) from None
        raise Refused(
            f"No bot could create a topic for {agent.name} ({reason}). Make one of them an admin "
            f"with the Manage Topics right, or create the topic yourself and put its id in {key}."
        )

    def steps_for(self, agents: list[Agent]) -> list[str]:
        names = ", ".join(f"@{agent.username}" for agent in agents)
        return [f"{BOT_TO_BOT.format(names)} Without it no bot hears another."]

    def examine_standing(self, agent: Agent, bot: Bot) -> Iterator[Finding]:
        if bot.in_chat:
            yield from check.examine(agent, bot, self.chat_id)
        else:
            yield fault(
                f"@{bot.username} is not in the group {self.chat_id}.",
                f"{bot.todo[0]} If it is there already, correct {self.chat_key}.",
            )

    def fix_for_deafness(self, agents: list[Agent]) -> str:
        names = listed(f"@{agent.username}" for agent in agents)
        return (
            f"{BOT_TO_BOT.format(names)} "
            "If it is on, see that no other program polls with the same token."
        )
