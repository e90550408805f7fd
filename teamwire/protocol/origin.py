"""Which turn a send comes from. A host marks what a turn runs, and the sender reads the mark."""

import re
from collections.abc import Sequence

from teamwire.core.errors import ConfigError
from teamwire.protocol.records import Turn

TURN_VARIABLE = "TEAMWIRE_TURN"


def mark_of(turn: Turn) -> str:
    """The variable's value. It holds the task too, which so outlasts the turn's record."""
    return f"{turn.id}.{turn.task}"


def marked_turn(mark: str) -> Turn:
    """As much of a turn as its mark tells. Anything that is no mark stands for no turn."""
    found = re.fullmatch(r"(\w{1,32})\.(\w{1,32})", mark, re.ASCII)
    return Turn(id=found[1], task=found[2]) if found else Turn()


def ended_key(turn_id: str) -> str:
    """Of the closed record that a turn leaves, for the work that it started."""
    return f"turn.{turn_id}"


def guess_turn(running: Sequence[Turn], turn_id: str, names_request: bool) -> Turn:
    """For a sender with no mark: the turn that it names, or else the only one that runs."""
    candidates = [turn for turn in running if turn_id in ("", turn.id)]
    if len(candidates) == 1:
        return candidates[0]
    if names_request or not (running or turn_id):
        return Turn()
    choices = "; ".join(f"--turn {turn.id} if you are {turn.about}" for turn in running)
    raise ConfigError(
        "cannot tell which of your running turns this is. "
        f"Run it again with {choices or '--turn new'}."
    )
