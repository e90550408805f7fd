"""A bot's standing in the Telegram group."""

from collections.abc import Iterator

from teamwire.core.errors import TeamError
from teamwire.core.store import Record
from teamwire.platforms.setup import Bot
from teamwire.platforms.telegram.client import TelegramClient, TelegramRefusal
from teamwire.setup.documents import EnvDocument
from teamwire.setup.findings import APPLY, Finding, fault, or_ok, warning
from teamwire.setup.teamfile import Agent

RIGHTS = {"can_send_messages": "messages", "can_send_documents": "files, as long messages need"}


def examine(agent: Agent, bot: Bot, chat_id: str) -> list[Finding]:
    client = TelegramClient(agent)
    problems = [*_muting(client, chat_id, bot), *_hearing(bot), *_webhook(client, agent)]
    problems += _anonymous_people(client, chat_id, agent)
    if not agent.topic_id:
        what = f"{agent.name} has no topic: {agent.key('TOPIC_ID')} is missing."
        problems.append(fault(what, APPLY))
    return or_ok(problems, f"@{bot.username} is an admin of the group, with privacy mode off.")


def membership(client: TelegramClient, chat_id: str, bot: Bot) -> Record:
    try:
        return dict(client.call("getChatMember", chat_id=chat_id, user_id=int(bot.id)))
    except TelegramRefusal:  # an answer is promised only to admins
        return {"status": "member"}


def _muting(client: TelegramClient, chat_id: str, bot: Bot) -> Iterator[Finding]:
    rights = membership(client, chat_id, bot)
    if rights["status"] == "member":
        rights = client.call("getChat", chat_id=chat_id).get("permissions", {})
    for right, what in RIGHTS.items():
        if rights.get(right) is False:
            fix = "Make it an admin, or lift that limit."
            yield fault(f"@{bot.username} is muted: it may not send {what}.", fix)
            return


def _hearing(bot: Bot) -> Iterator[Finding]:
    """Telegram's pages differ on whether admin rights, or privacy mode off, is enough alone."""
    steps = " ".join(bot.todo)
    if len(bot.todo) > 1:
        what = f"@{bot.username} hears no teammate: it is not an admin, and has privacy mode on."
        yield fault(what, steps)
    elif bot.todo:
        what = f"@{bot.username} may not hear its teammates; `check --live` will tell."
        yield warning(what, steps)


def _anonymous_people(client: TelegramClient, chat_id: str, agent: Agent) -> Iterator[Finding]:
    """It is the same for every bot, so it is told under the first."""
    if agent.name != agent.team.agents[0].name:
        return
    try:
        admins = client.call("getChatAdministrators", chat_id=chat_id)
    except TeamError:  # a proxy may not pass this call
        return
    for admin in admins:
        user_id = str(admin["user"]["id"])
        if admin.get("is_anonymous") and user_id in agent.team.humans:
            yield warning(
                f"{user_id} posts as an anonymous admin, so agents obey only their /team pause.",
                "Switch off Remain Anonymous in that admin's rights.",
            )


def _webhook(client: TelegramClient, agent: Agent) -> Iterator[Finding]:
    """Its address is never shown, since those often hold a secret."""
    try:
        has_webhook = client.call("getWebhookInfo").get("url")
    except TeamError as error:  # a proxy may not pass this call
        yield warning(f"Whether a webhook takes its messages is not known. {error}")
        return
    is_its_own = EnvDocument(agent.home / ".env").get(("TELEGRAM_WEBHOOK_URL",))
    if has_webhook and not is_its_own:
        yield fault(
            f"A webhook takes the messages of {agent.name}'s bot.",
            "Stop the service that set it, then restart the gateway, which deletes the webhook.",
        )
