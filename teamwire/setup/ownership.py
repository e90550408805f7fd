"""A home belongs to one team at a time."""

from pathlib import Path

from teamwire.setup.teamfile import Agent, TeamFile


def other_team_of(agent: Agent) -> Path | None:
    """The file of another team that set up this home, and still counts it as its own."""
    path = agent.team.other_team_in(agent.home)
    if not path:
        return None
    homes = [member.home.resolve() for member in TeamFile.read(path).members]
    return path if agent.home.resolve() in homes else None
