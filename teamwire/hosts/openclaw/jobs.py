"""The commands that OpenClaw leaves in the background. Its own cancel does not reach them."""

from collections.abc import Callable

from teamwire.core.store import Record
from teamwire.hosts.listening import tether
from teamwire.protocol.origin import TURN_VARIABLE, mark_of
from teamwire.protocol.records import Turn


class Jobs:
    """They carry their turn's mark, and end with the gateway, so none is kept on disk."""

    def __init__(self) -> None:
        self._turns: list[Turn] = []  # that may have some

    def note(self, ended: Turn) -> None:
        self._turns = [turn for turn in [*self._turns, ended] if _has_jobs(turn)]

    def end(self, turn: Turn) -> None:
        tether.end_branded(mark_of(turn), variable=TURN_VARIABLE)

    def stop(self, is_cancelled: Callable[[Record], bool]) -> None:
        for turn in self._turns:
            if is_cancelled(turn.to_dict()):
                self.end(turn)

    def any_serves(self, request_key: str) -> bool:
        return any(turn.serves == request_key and _has_jobs(turn) for turn in self._turns)


def _has_jobs(turn: Turn) -> bool:
    return bool(tether.branded(mark_of(turn), TURN_VARIABLE))
