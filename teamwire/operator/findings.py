"""What a look at a team yields."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from rate_limit import RateLimitError
from teamwire.core.errors import TeamError

APPLY = "Run `setup_team.py apply`."
ON_ANOTHER_HERMES = (
    "Upgrade Teamwire, go back to the Hermes that you had, or run this agent as `hermes acp`: "
    "see Hermes over ACP in docs/other-agents.md."
)
UP = "Run `setup_team.py up`."


class Finding(NamedTuple):
    """A fault keeps the team from working as promised. A warning may be meant, or is in doubt."""

    level: Literal["ok", "warning", "fault"]
    what: str
    fix: str = ""  # its indented lines are commands
    may_pass: bool = False  # whether waiting can help


def ok(what: str) -> Finding:
    return Finding("ok", what)


def warning(what: str, fix: str = "") -> Finding:
    return Finding("warning", what, fix)


def fault(what: str, fix: str = "", may_pass: bool = False) -> Finding:
    return Finding("fault", what, fix, may_pass)


def or_ok(problems: Iterable[Finding], all_is_well: str) -> list[Finding]:
    return list(problems) or [ok(all_is_well)]


def guarded(findings: Iterable[Finding]) -> Iterator[Finding]:
    """What stops one examination is a finding too, and the others go on."""
    try:
        yield from findings
    except (TeamError, RateLimitError) as error:
        yield fault(str(error))
    except OSError as error:
        fix = "Run check as the user who runs the agents."
        yield fault(f"Cannot read {error.filename}: {error.strerror}.", fix)
