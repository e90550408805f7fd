"""`status`: print a snapshot of the team, once or until interrupted."""

import argparse
import json
import time
from collections.abc import Iterator
from contextlib import suppress

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from teamwire.core.records import Record
from teamwire.operator.status import view
from teamwire.operator.status.snapshot import Observer
from teamwire.operator.team_problems import read_team, with_tasks
from teamwire.operator.terminal import open_console

REFRESH_SECONDS = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", nargs="?", metavar="TASK", help="show this task's whole history")
    parser.add_argument("--watch", action="store_true", help="keep it up to date until Ctrl+C")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each look")
    parser.add_argument("--all", action="store_true", help="every task and handoff on record")


def run(args: argparse.Namespace) -> int:
    team = with_tasks(read_team(args.env))
    console = open_console()
    observer = Observer(team, args.all, args.task or "")
    if not args.watch:
        show(console, observer.look(), args)
        return 0
    with suppress(KeyboardInterrupt):
        if console.is_terminal and not args.json:
            with Live(console=console, screen=True, auto_refresh=False) as screen:
                for snapshot in looks(observer):
                    lines = list(fitted(console, snapshot, args.all))
                    screen.update(screenful(console, lines), refresh=True)
        else:
            for snapshot in looks(observer):
                show(console, snapshot, args)
    return 0


def looks(observer: Observer) -> Iterator[Record]:
    while True:
        yield observer.look()
        time.sleep(REFRESH_SECONDS)


def show(console: Console, snapshot: Record, args: argparse.Namespace) -> None:
    if args.json:
        print(json.dumps(snapshot), flush=True)
    elif console.is_terminal:
        console.print(Group(*fitted(console, snapshot, args.all)))
    else:
        print(*(line.plain for line in view.lines(snapshot, args.all)), sep="\n", flush=True)


def screenful(console: Console, lines: list[Text]) -> Group:
    heading = f"{time.strftime('%X')}  Ctrl+C ends."
    if len(lines) >= console.height:
        heading += " There is more than fits: run it without --watch."
    return Group(Text(heading, "dim"), *lines[: console.height])


def fitted(console: Console, snapshot: Record, in_full: bool) -> Iterator[Text]:
    for line in view.lines(snapshot, in_full):
        if line.no_wrap:
            line.truncate(console.width, overflow="ellipsis")
        yield line
