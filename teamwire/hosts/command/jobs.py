"""What turns have left running in the background. It is on disk, since jobs outlive a listener."""

import signal
from collections.abc import Callable

from teamwire.core.processes import group_is_alive, process_exists, signal_group
from teamwire.core.store import Record, Store
from teamwire.protocol.records import Turn

FOLDER = "jobs"


class Jobs:
    """A record's key is the process group of a turn that has ended. It holds what that served."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def note(self, group: int, turn: Turn) -> None:
        """Remember the group of a turn that has just ended, if anything is left of it."""
        for job in self.store.all(FOLDER):
            self._keep_if_alive(job)
        if group_is_alive(group):
            origin = {"task": turn.task, "serves": turn.serves, "item": turn.item}
            self.store.save(FOLDER, {"key": str(group), **origin})

    def stop(self, is_cancelled: Callable[[Record], bool]) -> None:
        for job in self.store.all(FOLDER):
            if is_cancelled(job) and self._keep_if_alive(job):
                signal_group(int(job["key"]), signal.SIGKILL)

    def any_serves(self, request_key: str) -> bool:
        jobs = (job for job in self.store.all(FOLDER) if job.get("serves") == request_key)
        return any(map(self._keep_if_alive, jobs))

    def _keep_if_alive(self, job: Record) -> bool:
        if job["key"].isdecimal() and still_runs(int(job["key"])):
            return True
        self.store.drop(FOLDER, job["key"])
        return False


def still_runs(group: int) -> bool:
    """Its leader ended with the turn, so a process with that number shows that it was reused."""
    return not process_exists(group) and group_is_alive(group)
