"""Hermes writes its bot's menu anew at each start, so the team's commands go in through Hermes."""

import contextlib
import functools
from pathlib import Path
from typing import Any

from teamwire.core.errors import TeamError
from teamwire.core.team import Team
from teamwire.hosts.hermes.plugin.gates import GATES
from teamwire.platforms.menu import MENU


def offer_commands(ctx: Any, home: Path) -> None:
    with contextlib.suppress(TeamError, OSError):  # the gate reports a broken env file
        if GATES[Team(home / "scripts/agents.env").platform].hears_menu:
            for name, description in MENU.items():
                hermes_name = name.replace("_", "-")  # it turns them back for the menu
                ctx.register_command(hermes_name, functools.partial(redirect, name), description)


def redirect(name: str, _arguments: str) -> str:
    """The gate takes the command in the team's chat. This answers it anywhere else."""
    return f"Send /{name} in the team's group, from an account in TEAM_HUMANS."
