"""`cancel`: end one task, or all, on whatever machine their agents are, with no model call."""

import argparse
import re

from teamwire.core.errors import ConfigError
from teamwire.operator.local_agents import find_local
from teamwire.operator.orders import give_order, signed_order
from teamwire.operator.team_problems import read_own_team, with_tasks
from teamwire.operator.teamfile import TeamFile
from teamwire.operator.words import one_line
from teamwire.protocol.commands import TASK_ID


def add_arguments(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument(
        "task", metavar="TASK", nargs="?", help="as `status` shows it (default: the only open one)"
    )
    which.add_argument("--all", action="store_true", help="every open task")


def run(args: argparse.Namespace) -> int:
    team = with_tasks(read_own_team(args.env))
    task = "" if args.all else _task_meant(team, (args.task or "").lower())
    what = f"task {task}" if task else "every open task"
    order = signed_order(team, "cancel", f"The operator cancelled {what}.")
    order.task = task
    give_order(team, order, f"Cancelled {what}")
    return 0


def _task_meant(team: TeamFile, named: str) -> str:
    local_agents = [find_local(agent) for agent in team.agents if agent.has_toolkit]
    openings: dict[str, str] = {}  # by task
    for local in filter(None, local_agents):
        for work in local.journal.open_work():
            openings.setdefault(work.task, getattr(work, "text", "") or getattr(work, "about", ""))
    may_be_elsewhere = not all(local_agents) and re.fullmatch(TASK_ID, named)
    if named in openings or may_be_elsewhere:
        return named
    if len(openings) == 1 and not named:
        return next(iter(openings))
    if not openings:
        raise ConfigError("No task is open on this machine, so nothing was cancelled.")
    problem = f"Task {named[:40]!r} is unknown or finished" if named else "Several tasks are open"
    rows = [f"  {task}  {one_line(text, 60)}" for task, text in openings.items()]
    raise ConfigError("\n".join([f"{problem}, so nothing was cancelled. Name one:", *rows]))
