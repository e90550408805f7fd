"""Stored times, read so that a clock which is set back stops nothing."""

NEVER = float("inf")
SLACK = 5  # seconds by which another process's reading may be ahead of ours


def is_ahead(moment: float, now: float) -> bool:
    """True for a time that cannot have been yet. It was read before the clock was set back."""
    return moment > now + SLACK


def still_waits(until: float, longest: float, now: float) -> bool:
    """For a wait that lasts at most `longest`. One that seems longer is over."""
    return now < until and not is_ahead(until - longest, now)
