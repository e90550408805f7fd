"""Keeps an agent's ordinary posts from waking its teammates."""

from teamwire.core.team import Team
from teamwire.protocol.addressing import break_mentions


def without_mentions(team: Team, text: str) -> str:
    names_by_id = {team.bot_id(name): name for name in team.names}
    usernames = {team.get(f"{name}_USERNAME").lstrip("@").lower() for name in team.names}
    return break_mentions(text, names_by_id, usernames)
