"""What the team has spent, as `/team cost` and the shell's `cost` both tell it."""

import time
from collections.abc import Callable, Mapping, Sequence
from datetime import date, timedelta
from typing import NamedTuple

from teamwire.keeper.accounts import Accounts
from teamwire.keeper.board.tasks import shorten
from teamwire.keeper.board.wording import TEXT_ROOM, at_most, spending
from teamwire.protocol.spending import Spent, sum_of

HEADING = "💰 Team cost"
WEEK = 7
MOST_TASKS = 5

ByAgent = dict[str, Spent]


class Bill(NamedTuple):
    days: int
    today: ByAgent
    period: ByAgent  # of those days, today among them
    tasks: dict[str, ByAgent]  # the whole cost of each that spent in the period, the dearest first


def bill_of(books: Sequence[Accounts], days: int) -> Bill:
    """Days begin at this machine's midnight."""
    today = date.fromtimestamp(time.time())
    midnight, start = (time.mktime((today - timedelta(back)).timetuple()) for back in (0, days - 1))
    ids = {task for book in books for task in book.tasks_since(start)}
    tasks = {task: _merged({book.me: book.of_task(task) for book in books}) for task in sorted(ids)}
    return Bill(
        days,
        _merged({book.me: book.since(midnight) for book in books}),
        _merged({book.me: book.since(start) for book in books}),
        dict(sorted(tasks.items(), key=lambda pair: -sum_of(pair[1].values()).weight)),
    )


def _merged(views: Mapping[str, ByAgent]) -> ByAgent:
    """The dearest agent first. What one knows of itself outranks what others have heard."""
    best: ByAgent = {}
    for knower, view in views.items():
        for agent, spent in view.items():
            if agent == knower or agent not in views:
                best[agent] = max(spent, best.get(agent, spent))
    return dict(sorted(best.items(), key=lambda pair: -pair[1].weight))


def cost_text(bill: Bill, title_of: Callable[[str], str], most_agents: int) -> str:
    if not bill.period:
        return f"{HEADING}: no agent has reported a model call in this time."
    periods = {"Today": bill.today}
    periods |= {f"Last {bill.days} days": bill.period} if bill.days > 1 else {}
    blocks = [[HEADING]]
    for name, parts in periods.items():
        rows = [f"• {agent}: {spending([spent])}" for agent, spent in parts.items()]
        total = spending(parts.values()) if parts else "nothing"
        blocks.append([f"{name}: {total}", *at_most(most_agents, rows)])
    dearest = [
        f"• {shorten(title_of(task), TEXT_ROOM)} · task {task}\n  {spending(parts.values())}"
        for task, parts in list(bill.tasks.items())[:MOST_TASKS]
    ]
    blocks += [["Dearest tasks:", *dearest]] if dearest else []
    return "\n\n".join("\n".join(block) for block in blocks)
