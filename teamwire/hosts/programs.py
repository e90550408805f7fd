"""The programs that the listener runs, by the value of NAME_HOST."""

from collections.abc import Callable
from functools import partial

from teamwire.core.errors import ConfigError
from teamwire.core.team import Team
from teamwire.hosts.acp.agent import AcpAgent
from teamwire.hosts.acp.quirks import QUIRKS
from teamwire.hosts.command.program import Command
from teamwire.hosts.listening.program import Program
from teamwire.hosts.openclaw.agent import OpenClaw

PROGRAMS: dict[str, Callable[[Team, float], Program]] = {
    **{name: partial(AcpAgent, quirks) for name, quirks in QUIRKS.items()},
    "openclaw": OpenClaw,
    "command": Command.from_settings,
}


def program_for(team: Team, timeout: float) -> Program:
    host = team.get(f"{team.me}_HOST").lower()
    if host not in PROGRAMS:
        raise ConfigError(
            f"Nothing says what {team.me} runs. End the line with -- COMMAND, "
            f"or give it one of these hosts: {', '.join(PROGRAMS)}."
        )
    return PROGRAMS[host](team, timeout)
