"""`cost`: what the agents have spent, from the accounts of those on this machine."""

import argparse
import json
from collections.abc import Mapping

from teamwire.core.errors import ConfigError
from teamwire.core.records import Record
from teamwire.keeper.accounts import Accounts
from teamwire.keeper.board.cost import WEEK, bill_of, cost_text
from teamwire.keeper.board.tasks import Task
from teamwire.operator.local_agents import find_local
from teamwire.operator.status.history import Boards
from teamwire.operator.team_problems import read_team
from teamwire.operator.terminal import open_console
from teamwire.operator.words import listed
from teamwire.protocol.spending import DAYS_KEPT, Spent, sum_of

FORMAT = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--days", metavar="N", type=int, default=WEEK, help=f"counting today (default: {WEEK})"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON line, with every task")


def run(args: argparse.Namespace) -> int:
    if not 1 <= args.days <= DAYS_KEPT:
        raise ConfigError(f"Accounts are kept for {DAYS_KEPT} days. Give --days 1 to {DAYS_KEPT}.")
    team = read_team(args.env)
    found = {agent.name: find_local(agent) for agent in team.agents if agent.has_toolkit}
    books = [Accounts(local.journal, local.settings.me) for local in found.values() if local]
    overheard = [name for name, local in found.items() if not local]
    boards = Boards([book.journal for book in books])
    bill = bill_of(books, args.days)

    def title_of(task_id: str) -> str:
        task = boards.find(task_id) or Task()
        return task.title_in(task.origin_chat)

    if args.json:
        tasks = [
            {"id": task, "title": title_of(task), **_figures(parts)}
            for task, parts in bill.tasks.items()
        ]
        about = {"version": FORMAT, "days": bill.days, "overheard": overheard}
        sums = {**_figures(bill.period), "today": _figures(bill.today), "tasks": tasks}
        print(json.dumps(about | sums))
        return 0
    text = cost_text(bill, title_of, len(bill.period))
    if overheard:
        text += f"\n\nNot on this machine, so counted only as last heard: {listed(overheard)}."
    open_console().out(text, highlight=False)
    return 0


def _figures(parts: Mapping[str, Spent]) -> Record:
    agents = {agent: _counts(spent) for agent, spent in parts.items()}
    return {"total": _counts(sum_of(parts.values())), "agents": agents}


def _counts(spent: Spent) -> Record:
    counts = {name: getattr(spent, name) for name in ("calls", "tokens", "fresh", "cached")}
    return counts | {"dollars": spent.dollars or None}
