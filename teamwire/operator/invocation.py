"""How the operator called us, so that a message can name a command that works for them.

Messages, the agent-side scripts' too, are written with `setup_team.py`. `as_typed` is applied
where they are printed.
"""

import os
import shlex
import shutil
import sys
from contextvars import ContextVar

WRITTEN = "`setup_team.py "
_typed = ContextVar("typed", default=WRITTEN)


def program() -> list[str]:
    """`./run`, `teamwire` or `python3 setup_team.py`."""
    run = os.environ.get("TEAMWIRE_RUN")
    if run:
        return [run if os.sep in run else f"./{run}"]
    if sys.argv[0].endswith(".py"):
        return [_shortest(sys.executable), sys.argv[0]]
    return [_shortest(sys.argv[0]) if is_installed() else "setup_team.py"]


def is_installed() -> bool:
    """A checkout has a team of its own, and must not act on another's."""
    return os.path.basename(sys.argv[0]) == "teamwire"


def _shortest(path: str) -> str:
    name = os.path.basename(path)
    return name if shutil.which(name) == path else path


def remember(team_file: str | None) -> None:
    words = program()
    if team_file:
        words += ["--env", team_file]
    _typed.set(f"`{shlex.join(words)} ")


def as_typed(message: str) -> str:
    return message.replace(WRITTEN, _typed.get())
