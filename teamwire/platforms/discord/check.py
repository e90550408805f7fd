"""A bot's effective permissions in each Discord channel that it posts in."""

from collections.abc import Iterator
from datetime import UTC, datetime

from teamwire.core.store import Record
from teamwire.platforms.discord.client import NO_ACCESS, DiscordClient, DiscordRefusal
from teamwire.platforms.setup import Bot
from teamwire.setup.findings import Finding, fault, or_ok, warning
from teamwire.setup.teamfile import Agent
from teamwire.setup.words import listed

PERMISSION_BITS = {
    "Add Reactions": 6,  # Hermes marks the message that it is working on
    "View Channel": 10,
    "Send Messages": 11,
    "Attach Files": 15,
    "Read Message History": 16,
    "Send Messages in Threads": 38,
}
NEEDED_EVERYWHERE = ("View Channel", "Attach Files", "Read Message History")
ADMINISTRATOR = 1 << 3
EVERYTHING = -1


def examine(agent: Agent, bot: Bot, chat_id: str) -> list[Finding]:
    problems = [fault(step) for step in bot.todo]
    if bot.in_chat:
        client = DiscordClient(agent)
        channels = [chat_id, *(one.topic_id for one in [agent, *agent.peers])]
        for channel_id in dict.fromkeys(filter(None, channels)):
            problems += _channel_problems(client, bot, channel_id)
    all_is_well = f"{bot.username} has the intent and the permissions that it needs."
    return or_ok(dict.fromkeys(problems), all_is_well)


def _channel_problems(client: DiscordClient, bot: Bot, channel_id: str) -> Iterator[Finding]:
    try:
        channel = client.get(f"/channels/{channel_id}")
        is_thread = "thread_metadata" in channel
        ruling = client.get(f"/channels/{channel['parent_id']}") if is_thread else channel
    except DiscordRefusal as refusal:
        # Any other refusal is told under the agent whose channel it is.
        if refusal.code == NO_ACCESS:
            yield fault(
                f"{bot.username} has no access to channel {channel_id}, where a teammate listens.",
                "Add it there.",
            )
        return
    if "guild_id" not in channel:
        what = f"Channel {channel_id} is a direct chat, which teammates cannot share."
        yield fault(what, "Use one in a server.")
        return
    guild = f"/guilds/{channel['guild_id']}"
    member = client.get(f"{guild}/members/{bot.id}")
    until = member.get("communication_disabled_until")
    if until and datetime.fromisoformat(until) > datetime.now(UTC):
        fix = "Remove the timeout in the server's member list."
        yield fault(f"{bot.username} is timed out until {until}.", fix)

    granted = effective_permissions(bot.id, member["roles"], client.get(f"{guild}/roles"), ruling)
    lacking = [name for name, bit in PERMISSION_BITS.items() if not granted >> bit & 1]
    if is_thread and "Send Messages" in lacking:
        lacking.remove("Send Messages")
    needed = {*NEEDED_EVERYWHERE, "Send Messages in Threads" if is_thread else "Send Messages"}
    if lacking:
        finding = warning if needed.isdisjoint(lacking) else fault
        yield finding(
            f"{bot.username} lacks {listed(lacking, most=None)} in channel {channel_id}.",
            f"Allow that for the bot in #{ruling.get('name')}: Edit Channel, Permissions.",
        )


def effective_permissions(
    bot_id: str, role_ids: list[str], roles: list[Record], channel: Record
) -> int:
    """The roles', then the channel's overwrites: for everyone, for all its roles, for the bot."""
    everyone = [channel["guild_id"]]
    granted = _union(roles, everyone + role_ids, "permissions")
    if granted & ADMINISTRATOR:
        return EVERYTHING
    overwrites = channel.get("permission_overwrites") or []
    for ids in everyone, role_ids, [bot_id]:
        granted &= ~_union(overwrites, ids, "deny")
        granted |= _union(overwrites, ids, "allow")
    return granted


def _union(entries: list[Record], ids: list[str], field: str) -> int:
    bits = 0
    for entry in entries:
        if entry["id"] in ids:
            bits |= int(entry[field])
    return bits
