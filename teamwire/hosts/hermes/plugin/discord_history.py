"""Looks up what a bot has missed on Discord, which keeps no backlog, with Hermes's own client."""

from __future__ import annotations

import asyncio
import functools
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from teamwire.core.secrets import redact
from teamwire.core.team import Team

log = logging.getLogger("teamwire")

FindChannel = Callable[[], Awaitable[Any]]

MOST_FROM_ELSEWHERE = 500  # the latest messages of a channel that is not the team's
PAUSES_AFTER_FAULT = (1, 2, 4, 8, 15, 30)  # seconds


async def missed_messages(client: Any, team: Team, after: int) -> list[Any]:
    """From the team's places, every other open one that has news, and people's direct chats."""
    from discord import Object

    ours = {team.get("DISCORD_CHANNEL_ID"), *map(team.topic, team.names)} - {""}
    missed = []
    for channel_id in ours | _with_news(client, after):
        find = functools.partial(find_channel, client, int(channel_id))
        missed += await _read(find, after, None if channel_id in ours else MOST_FROM_ELSEWHERE)
    for person in team.people():
        missed += await _read(functools.partial(client.create_dm, Object(person)), after, None)
    # Hermes may have run without the gate, or the mark may come from a backup.
    replies = [each.reference for each in missed if each.author == client.user and each.reference]
    answered = {reply.message_id for reply in replies}
    return [message for message in missed if message.id not in answered]


def _with_news(client: Any, after: int) -> set[str]:
    return {
        str(channel.id)
        for guild in client.guilds
        for channel in (*guild.text_channels, *guild.threads)
        if (channel.last_message_id or 0) > after and _may_read(channel)
    }


def _may_read(channel: Any) -> bool:
    """Discord lists hidden channels too, and bans an address that is refused too often."""
    return bool(channel.permissions_for(channel.guild.me).read_message_history)


async def find_channel(client: Any, channel_id: int) -> Any:
    """The client knows no archived thread."""
    return client.get_channel(channel_id) or await client.fetch_channel(channel_id)


async def _read(find: FindChannel, after: int, limit: int | None) -> list[Any]:
    """A place that cannot be read must not cost the others."""
    from discord import Forbidden, NotFound, Object

    for pause in PAUSES_AFTER_FAULT:
        try:
            channel = await find()
            history = channel.history(limit=limit, after=Object(after), oldest_first=False)
            return [message async for message in history]
        except (Forbidden, NotFound):
            return []
        except Exception as error:
            log.warning("Teamwire could not read what it had missed: %s", redact(repr(error)))
            await asyncio.sleep(pause)
    return []
