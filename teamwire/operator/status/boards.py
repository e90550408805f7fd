"""What the keepers on this machine know of tasks: titles, and handoffs that they only overheard."""

from collections.abc import Sequence

from teamwire.agent.board.tasks import FOLDER, Progress, Task, task_key
from teamwire.core.store import Store
from teamwire.operator.status.handoffs import Handoff, Standing
from teamwire.protocol.records import Kind, Message

STANDINGS = {
    Progress.HELD: Standing.HELD,
    Progress.DONE: Standing.DONE,
    Progress.ENDED: Standing.DONE,
    Progress.FAILED: Standing.FAILED,
    Progress.OVERDUE: Standing.FAILED,
    Progress.CANCELLED: Standing.FAILED,
}


class Boards:
    def __init__(self, stores: Sequence[Store]) -> None:
        self._stores = stores

    def find(self, task_id: str) -> Task | None:
        """As the best informed has it: its owner, or else whoever heard of it last."""
        if not (task_id.isalnum() and len(task_id) <= 32):
            return None
        records = filter(None, (store.find(FOLDER, task_key(task_id)) for store in self._stores))
        views = filter(None, map(Task.from_dict, records))
        return max(views, key=lambda task: (task.is_mine, task.heard_at), default=None)

    def add_overheard(self, tasks: dict[str, list[Handoff]]) -> None:
        """Add the open tasks that no record here shows, or shows only in part."""
        keys = {key for store in self._stores for key in store.keys(FOLDER)}
        for key in sorted(keys):
            task = self.find(key.partition(".")[2])
            if task and task.is_open:
                add_handoffs(tasks, task)


def add_handoffs(tasks: dict[str, list[Handoff]], task: Task) -> None:
    """Records of an agent on this machine outrank what was overheard."""
    handoffs = tasks.setdefault(task.id, [])
    recorded = {handoff.request.key for handoff in handoffs}
    for heard in task.handoffs:
        if heard.key not in recorded:
            request = Message(
                key=heard.key,
                kind=Kind.REQUEST,
                id=heard.id,
                sender=heard.sender,
                receiver=heard.receiver,
                parent=heard.parent,
                text=heard.text,
                at=heard.asked_at,
            )
            standing = STANDINGS.get(heard.state, Standing.OPEN)
            handoffs.append(Handoff(request, standing, f"overheard: {heard.state}", heard.since))
    handoffs.sort(key=lambda handoff: handoff.request.at)
