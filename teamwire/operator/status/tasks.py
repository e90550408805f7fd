"""The tasks in a snapshot: which are shown, and each as the data that `status --json` prints."""

import time
from collections.abc import Mapping

from teamwire.agent.board.tasks import Task
from teamwire.core.store import Record
from teamwire.operator.status.handoffs import UNFINISHED, Handoff, Standing, in_tree_order
from teamwire.protocol.records import Counters
from teamwire.setup.words import one_line

RECENT_TASKS = 5
EXCERPT = 120


def choose_tasks(tasks: Mapping[str, list[Handoff]], every_task: bool) -> list[str]:
    """Unfinished tasks, then finished ones; of each, the latest first."""
    unfinished = []
    finished = []
    for task in sorted(tasks, key=lambda task: -_last_at(tasks[task])):
        if _most_pressing(tasks[task]) or not tasks[task]:
            unfinished.append(task)
        else:
            finished.append(task)
    return unfinished + (finished if every_task else finished[:RECENT_TASKS])


def describe_task(
    task: str, handoffs: list[Handoff], counters: Mapping[str, Counters], known: Task | None
) -> Record:
    """`counters` are each agent's, by its name. `known` is what a board here has of the task."""
    tree = list(in_tree_order(handoffs))
    # The last root gives the outcome, since an earlier failure may have been made good.
    roots = [handoff.standing for depth, handoff in tree if depth == 0] or [Standing.DONE]
    outcome = Standing.OPEN if known and (known.owners_work or known.waiting) else roots[-1]
    rows = [_describe_handoff(handoff, depth) for depth, handoff in tree]
    return {
        "id": task,
        "state": str(_most_pressing(handoffs) or outcome),
        "age": max((row["age"] for row in rows), default=_age(known.began_at) if known else 0),
        "wakes": {name: own.tasks[task] for name, own in counters.items() if task in own.tasks},
        "handoffs": rows,
        **_describe_known(known or Task(task)),
    }


def _describe_known(task: Task) -> Record:
    return {
        "title": one_line(task.words, EXCERPT),
        "owner": task.owner,
        "cancelled": task.is_cancelled,
        "waiting": task.waiting,
        "usage": {
            agent: {"calls": sums[0], "tokens": sums[1]} for agent, sums in task.usage.items()
        },
    }


def _age(moment: float) -> int:
    return max(0, int(time.time() - moment))


def _last_at(handoffs: list[Handoff]) -> float:
    """A task with no handoff is listed only while its owner is at work on it."""
    return max((handoff.last_at for handoff in handoffs), default=time.time())


def _most_pressing(handoffs: list[Handoff]) -> Standing | None:
    """None if all are finished."""
    standings = {handoff.standing for handoff in handoffs}
    return next((standing for standing in UNFINISHED if standing in standings), None)


def _describe_handoff(handoff: Handoff, depth: int) -> Record:
    request = handoff.request
    return {
        "id": request.id,
        "parent": request.parent or None,
        "depth": depth,
        "from": request.sender,
        "to": request.receiver,
        "state": str(handoff.standing),
        "detail": handoff.detail,
        "age": _age(request.at),
        "text": one_line(request.text, EXCERPT),
    }
