"""Telling an obstacle to reading the chat that passes from one that lasts."""

import time

from teamwire.core.errors import NotDelivered, Refused, TeamError


class Backoff:
    """Counts how often a poller has met one obstacle. It is gone after `calm_seconds` without."""

    def __init__(self, most: int, first_pause: float, calm_seconds: float = 0) -> None:
        self._most = most
        self._first_pause = first_pause
        self._calm_seconds = calm_seconds
        self._count = 0
        self._latest = 0.0

    def error_for(self, obstacle: str, advice: str, asked_pause: float = 0) -> TeamError:
        """One that asks for ever longer pauses, and in the end a refusal."""
        self._count += 1
        self._latest = time.monotonic()
        if self._count > self._most:
            return Refused(f"{obstacle}, so this listener steps back. {advice}")
        pause = self._first_pause * 2 ** (self._count - 1)
        return NotDelivered(f"{obstacle}.", max(pause, asked_pause))

    def note_success(self) -> None:
        if time.monotonic() - self._latest >= self._calm_seconds:
            self._count = 0
