"""Why every loop ends: each agent counts its own wakes, by task, hour and day."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from teamwire.protocol.records import SLACK, Counters, Hold, Received, State

HOUR = 3600
DAY = 24 * HOUR
CAPS = (Hold.HOURLY, Hold.DAILY, Hold.DAILY_TOKENS)
TOKEN_LIMITS = (Hold.TASK_TOKENS, Hold.DAILY_TOKENS)
MOST_REMEMBERED = 200
TELL_AGAIN_SECONDS = DAY

Value = TypeVar("Value")


class Budget(NamedTuple):
    per_task: int
    per_hour: int
    per_day: int


def latest_entries(entries: dict[str, Value]) -> dict[str, Value]:
    return dict(list(entries.items())[-MOST_REMEMBERED:])


def wakes_within(counters: Counters, seconds: float, now: float) -> list[int]:
    return [wake for wake in counters.wakes if now - seconds < wake <= now + SLACK]


def is_spent(counters: Counters, task: str, per_task: int) -> bool:
    return counters.tasks.get(task, 0) >= per_task


def reason_to_hold(counters: Counters, task: str, budget: Budget, paused: bool, now: float) -> Hold:
    if paused:
        return Hold.PAUSE
    if is_spent(counters, task, budget.per_task):
        return Hold.BUDGET
    if len(wakes_within(counters, HOUR, now)) >= budget.per_hour:
        return Hold.HOURLY
    if len(wakes_within(counters, DAY, now)) >= budget.per_day:
        return Hold.DAILY
    return Hold.NONE


def count_wakes(counters: Counters, tasks: Sequence[str], budget: Budget, now: float) -> None:
    """Count one wake for each of `tasks`."""
    by_task = dict(counters.tasks)
    for task in tasks:
        by_task[task] = by_task.pop(task, 0) + 1  # a busy task moves to the end, and so is kept
    counters.tasks = latest_entries(by_task)
    wakes = wakes_within(counters, DAY, now) + [int(now) for _ in tasks]
    counters.wakes = wakes[-budget.per_day :]


def count_failure(counters: Counters, task: str, budget: Budget, paused: bool) -> Hold:
    """The keeper's word of a failure spends no budget. It has an allowance of the same size,
    or an agent that asks a dead peer again at each failure would never stop.
    """
    if paused:
        return Hold.PAUSE
    by_task = dict(counters.failures)
    by_task[task] = by_task.pop(task, 0) + 1
    counters.failures = latest_entries(by_task)
    return Hold.BUDGET if by_task[task] > budget.per_task else Hold.NONE


def subject_of(item: Received) -> str:
    """What the notice of a hold is about, and a reply to it releases: a task, or a cap."""
    return str(item.held) if item.held in CAPS else item.task


def is_released_by(subject: str, item: Received) -> bool:
    """An empty subject stands for everything."""
    return item.state == State.HELD and subject in ("", item.task, item.held)


def renew(counters: Counters, subject: str, now: float) -> None:
    """Start counting afresh: for the caps, and for one subject or for all."""
    if subject:
        counters.tasks.pop(subject, None)
        counters.failures.pop(subject, None)
        counters.told.pop(subject, None)
    else:
        counters.tasks = {}
        counters.failures = {}
        counters.told = {}
    counters.wakes = []
    counters.resumed = now


def note_renewed(counters: Counters, subject: str, released: Sequence[Received], at: float) -> None:
    """Only what stood at a limit gets more tokens: a second Reply gives none, nor does a pause."""
    told = [each for each in counters.told if at < tell_again_at(counters, each)]
    subjects = {*told, *map(subject_of, released)}
    renewed = {each: at for each in subjects if subject in ("", each)}
    counters.renewed = latest_entries(counters.renewed | renewed)


def note_told(counters: Counters, subject: str, now: float) -> None:
    counters.told = latest_entries(counters.told | {subject: now})


def tell_again_at(counters: Counters, subject: str) -> float:
    return counters.told.get(subject, 0) + TELL_AGAIN_SECONDS
