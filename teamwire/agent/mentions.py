"""Keeps an agent's ordinary posts from waking its teammates."""

import re

from teamwire.core.team import Team


def without_mentions(team: Team, text: str) -> str:
    """The same words, with each mention of a teammate broken, since receivers search the raw text."""
    names = {team.bot_id(name): name for name in team.names}
    usernames = {team.get(f"{name}_USERNAME").lstrip("@").lower() for name in team.names}
    text = re.sub(r"<@!?(\d+)>", lambda found: names.get(found[1], found[0]), text)
    return re.sub(
        r"@(\w+)",
        lambda found: f"@\u2060{found[1]}" if found[1].lower() in usernames else found[0],
        text,
    )
