"""A bot's effective permissions in each Discord channel that it posts in."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import reduce
from operator import or_

from teamwire.core.store import Record
from teamwire.operator.chat import Bot
from teamwire.operator.check.findings import Finding, fault, or_ok, warning
from teamwire.operator.discord import (
    NO_ACCESS,
    PERMISSION_BITS,
    Discord,
    DiscordClient,
    DiscordRefusal,
)
from teamwire.operator.teamfile import Agent
from teamwire.operator.words import listed

ADMINISTRATOR, EVERYTHING = 1 << 3, -1
NEEDED_EVERYWHERE = ("View Channel", "Attach Files", "Read Message History")


def examine(platform: Discord, agent: Agent, bot: Bot) -> Iterator[Finding]:
    problems = [fault(step) for step in bot.todo]
    if bot.in_chat:
        client = platform.client(agent)
        channels = dict.fromkeys(
            filter(None, [platform.chat_id, *(one.topic_id for one in [agent, *agent.peers])])
        )
        problems += [
            problem
            for channel_id in channels
            for problem in _channel_problems(client, bot, channel_id)
        ]
    yield from or_ok(
        dict.fromkeys(problems), f"{bot.username} has the intent and the permissions that it needs."
    )


def _channel_problems(client: DiscordClient, bot: Bot, channel_id: str) -> Iterator[Finding]:
    try:
        channel = client.get(f"/channels/{channel_id}")
        is_thread = "thread_metadata" in channel
        ruling = client.get(f"/channels/{channel['parent_id']}") if is_thread else channel
    except DiscordRefusal as refusal:
        if (
            refusal.code == NO_ACCESS
        ):  # any other refusal is told under the agent whose channel it is
            yield fault(
                f"{bot.username} has no access to channel {channel_id}, where a teammate listens.",
                "Add it there.",
            )
        return
    if "guild_id" not in channel:
        yield fault(
            f"Channel {channel_id} is a direct chat, which teammates cannot share.",
            "Use one in a server.",
        )
        return
    guild = f"/guilds/{channel['guild_id']}"
    member = client.get(f"{guild}/members/{bot.id}")
    if (until := member.get("communication_disabled_until")) and datetime.fromisoformat(
        until
    ) > datetime.now(UTC):
        yield fault(
            f"{bot.username} is timed out until {until}.",
            "Remove the timeout in the server's member list.",
        )
    granted = effective_permissions(bot.id, member["roles"], client.get(f"{guild}/roles"), ruling)
    lacking = [name for name, bit in PERMISSION_BITS.items() if not granted >> bit & 1]
    needed = (*NEEDED_EVERYWHERE, "Send Messages in Threads" if is_thread else "Send Messages")
    if lacking := [name for name in lacking if not (is_thread and name == "Send Messages")]:
        yield (fault if set(lacking) & set(needed) else warning)(
            f"{bot.username} lacks {listed(lacking, most=None)} in channel {channel_id}.",
            f"Allow that for the bot in #{ruling.get('name')}: Edit Channel, Permissions.",
        )


def effective_permissions(
    bot_id: str, role_ids: list[str], roles: list[Record], channel: Record
) -> int:
    """The roles' permissions, then the channel's overwrites: for everyone, for all roles at once, for the bot."""

    def union(entries: list[Record], ids: list[str], field: str) -> int:
        return reduce(or_, (int(entry[field]) for entry in entries if entry["id"] in ids), 0)

    everyone, overwrites = [channel["guild_id"]], channel.get("permission_overwrites") or []
    granted = union(roles, everyone + role_ids, "permissions")
    if granted & ADMINISTRATOR:
        return EVERYTHING
    for ids in everyone, role_ids, [bot_id]:
        granted = granted & ~union(overwrites, ids, "deny") | union(overwrites, ids, "allow")
    return granted
