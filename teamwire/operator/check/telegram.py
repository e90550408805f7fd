"""A bot's standing in the Telegram group. No call made here posts or takes an update."""

from collections.abc import Iterator

from teamwire.core.errors import TeamError
from teamwire.operator.chat import Bot
from teamwire.operator.check.findings import APPLY, Finding, fault, or_ok, warning
from teamwire.operator.documents import EnvDocument
from teamwire.operator.hermes import ENV
from teamwire.operator.teamfile import Agent
from teamwire.operator.telegram import Telegram, TelegramClient, TelegramRefusal


def examine(platform: Telegram, agent: Agent, bot: Bot) -> Iterator[Finding]:
    if not bot.in_chat:
        where = f"@{bot.username} is not in the group {platform.chat_id}."
        yield fault(where, f"{bot.todo[0]} If it is there already, correct {platform.chat_key}.")
        return
    client = platform.client(agent)
    problems = [*_voice(client, platform.chat_id, bot), *_hearing(bot), *_webhook(client, agent)]
    if not agent.topic_id:
        problems.append(
            fault(f"{agent.name} has no topic: {agent.key('TOPIC_ID')} is missing.", APPLY)
        )
    yield from or_ok(problems, f"@{bot.username} is an admin of the group, with privacy mode off.")


def _voice(client: TelegramClient, chat_id: str, bot: Bot) -> Iterator[Finding]:
    try:
        rights = client.call("getChatMember", chat_id=chat_id, user_id=int(bot.id))
    except TelegramRefusal:  # an answer is promised only to admins
        rights = {"status": "member"}
    if rights["status"] == "member":
        rights = client.call("getChat", chat_id=chat_id).get("permissions", {})
    for right, what in (
        ("can_send_messages", "messages"),
        ("can_send_documents", "files, as long messages need"),
    ):
        if rights.get(right) is False:
            yield fault(
                f"@{bot.username} is muted: it may not send {what}.",
                "Make it an admin, or lift that limit.",
            )
            return


def _hearing(bot: Bot) -> Iterator[Finding]:
    """The steps left to do are admin rights and privacy mode. Telegram's pages differ on whether one is enough."""
    if len(bot.todo) > 1:
        yield fault(
            f"@{bot.username} hears no teammate: it is not an admin, and has privacy mode on.",
            " ".join(bot.todo),
        )
    elif bot.todo:
        yield warning(
            f"@{bot.username} may not hear its teammates; `check --live` will tell.", bot.todo[0]
        )


def _webhook(client: TelegramClient, agent: Agent) -> Iterator[Finding]:
    try:
        url = client.call("getWebhookInfo").get(
            "url"
        )  # never shown, since such addresses often hold a secret
    except TeamError as error:  # a proxy may not pass this call
        yield warning(f"Whether a webhook takes its messages is not known. {error}")
        return
    if url and not EnvDocument(agent.home / ENV).get(("TELEGRAM_WEBHOOK_URL",)):
        yield fault(
            f"A webhook takes the messages of {agent.name}'s bot.",
            "Stop the service that set it, then restart the gateway, which deletes the webhook.",
        )
