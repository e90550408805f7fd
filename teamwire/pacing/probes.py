"""Testing a long hold with one call, so that a misread refusal cannot stop a team for days."""

from rate_limit import LONG_COOLDOWN, Line

PROBE_SCOPE = "(probe)"  # no host has this name, so only a cooldown set by hand covers it


def begin_probe(line: Line, scope: str) -> list[str]:
    """The causes of the holds that this caller is now to test. None if it must keep to them."""
    holds = [hold for hold in line.holds if hold.covers(scope)]
    if not all(hold.cause and hold.test_at <= line.now for hold in holds):
        return []
    # Put off at once, so that a probe is alone, and one that dies costs only its own turn.
    next_test = line.now + LONG_COOLDOWN
    line.holds = [
        hold._replace(test_at=next_test) if hold in holds else hold for hold in line.holds
    ]
    return [hold.cause for hold in holds]


def lift(line: Line, causes: list[str]) -> None:
    line.holds = [hold for hold in line.holds if hold.cause not in causes]
