"""Whether anything is at work for a request that I owe. Its asker's deadline counts from that."""

import time
from collections.abc import Sequence

from teamwire.agent.host import Host
from teamwire.journal import Journal
from teamwire.protocol.records import Received, Sent, State, Turn
from teamwire.protocol.retries import Schedule
from teamwire.protocol.turns import has_more_to_hear, is_ready


class Life:
    def __init__(self, journal: Journal, schedule: Schedule, host: Host) -> None:
        self.journal = journal
        self.schedule = schedule
        self.host = host
        self._moved_at = time.time()

    def note_end_of_turn(self) -> None:
        self._moved_at = time.time()

    def is_in(self, request: Received, inbox: Sequence[Received], awaited: Sequence[Sent]) -> bool:
        turns = self.journal.all(Turn)
        if request.state == State.QUEUED:
            return bool(turns) or self._queue_moves(request, inbox)
        has_turn = any(turn.serves == request.key for turn in turns)
        waits = has_more_to_hear(Turn(serves=request.key), awaited, inbox)
        return request.state != State.OPEN or has_turn or waits or self.is_in_background(request)

    def is_in_background(self, request: Received) -> bool:
        has_work_for = getattr(self.host, "has_work_for", None)
        if not has_work_for or not self.schedule.trusts_weak_sign(request.at, time.time()):
            return False
        return bool(has_work_for(request.key))

    def _queue_moves(self, request: Received, inbox: Sequence[Received]) -> bool:
        """Between two turns. A wait for a file or for another try ends by itself."""
        now = time.time()
        repeat_seconds = self.schedule.repeat_seconds
        longest_gap = self.schedule.deadline_seconds / 2  # an overloaded machine takes its time
        has_just_moved = now < max(self._moved_at, request.at) + longest_gap
        queued = (item for item in inbox if item.state == State.QUEUED)
        return has_just_moved or not all(is_ready(item, repeat_seconds, now) for item in queued)
