"""What turns have left running in the background. It is on disk, since jobs outlive a listener."""

from teamwire.core.processes import group_is_alive, process_exists
from teamwire.core.store import Record, Store

FOLDER = "jobs"


class Jobs:
    """A record's key is the process group of a turn that has ended. Nothing here stops a job."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def note(self, group: int, request_key: str) -> None:
        """Remember the group of a turn that has just ended, if anything is left of it."""
        for job in self.store.all(FOLDER):
            self._keep_if_alive(job)
        if request_key and group_is_alive(group):
            self.store.save(FOLDER, {"key": str(group), "serves": request_key})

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
