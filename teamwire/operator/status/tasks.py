"""The tasks in a snapshot: which are shown, and each as the data that `status --json` prints."""

import time
from collections.abc import Mapping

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
    for task in sorted(tasks, key=lambda task: -max(handoff.last_at for handoff in tasks[task])):
        if _most_pressing(tasks[task]):
            unfinished.append(task)
        else:
            finished.append(task)
    return unfinished + (finished if every_task else finished[:RECENT_TASKS])


def describe_task(task: str, handoffs: list[Handoff], counters: Mapping[str, Counters]) -> Record:
    """`counters` are each agent's, by its name."""
    tree = list(in_tree_order(handoffs))
    # The last root gives the outcome, since an earlier failure may have been made good.
    roots = [handoff for depth, handoff in tree if depth == 0]
    standing = _most_pressing(handoffs) or roots[-1].standing
    rows = [_describe_handoff(handoff, depth) for depth, handoff in tree]
    return {
        "id": task,
        "state": str(standing),
        "age": max(row["age"] for row in rows),
        "wakes": {name: own.tasks[task] for name, own in counters.items() if task in own.tasks},
        "handoffs": rows,
    }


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
        "age": max(0, int(time.time() - request.at)),
        "text": one_line(request.text, EXCERPT),
    }
