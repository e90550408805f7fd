"""`logs`: the end of each agent's log, each line after its agent's name, with no token in it."""

import argparse
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from teamwire.operator import running, supervisor
from teamwire.operator.hosts import switchboard
from teamwire.operator.hosts.interface import Runner, Supervised
from teamwire.operator.team_problems import read_team
from teamwire.operator.teamfile import TeamFile
from teamwire.operator.words import harmless

LAST_LINES = 40
LAST_BYTES = 256 * 1024
POLL_SECONDS = 0.5
SHARED = "shared"
TRACEBACK = "Traceback (most recent call last):"
BETWEEN_TRACEBACKS = ("During handling of the above exception", "The above exception was")
COMPLAINT = re.compile(r"[\d :,-]+ ((?:WARNING|ERROR) .*)")  # in Hermes's log
QUIET_SECONDS = 60  # before `up` shows the same complaint again


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="only this agent, or switchboard")
    parser.add_argument("-f", "--follow", action="store_true", help="go on until Ctrl+C")


def run(args: argparse.Namespace) -> int:
    team = read_team(args.env)
    if args.name == switchboard.NAME and switchboard.Switchboard(team).is_in_use:
        logs = team_logs(team, [])
    elif args.name:
        logs = logs_of(team, running.runners_for(running.chosen(team, [args.name])))
    else:
        logs = team_logs(team, running.runners_for(team.members))
    lines = [line for log in logs for line in log.last_lines()]
    if not lines:
        running.say("Nothing has been logged here yet. Start the team with `setup_team.py up`.")
    for line in lines:
        print(line, flush=True)
    with suppress(KeyboardInterrupt):
        while args.follow:
            for log in logs:
                for line in log.new_lines():
                    print(line, flush=True)
            time.sleep(POLL_SECONDS)
    return 0


class Log:
    """Follows a file that may not exist yet, and may be rotated."""

    def __init__(self, path: Path, prefix: str) -> None:
        self.path = path
        self._prefix = prefix
        self._inode = 0
        self._position = 0
        self._in_traceback = False
        self._shown_at: dict[str, float] = {}  # by complaint

    def last_lines(self, count: int = LAST_LINES) -> list[str]:
        with suppress(FileNotFoundError):
            status = self.path.stat()
            self._inode = status.st_ino
            self._position = max(0, status.st_size - LAST_BYTES)
        begins_mid_line = self._position > 0
        lines = self.new_lines()
        if begins_mid_line:
            lines = lines[1:]
        return lines[-count:]

    def new_lines(self) -> list[str]:
        """Whole lines only, since half a token would not be recognised."""
        try:
            with self.path.open("rb") as file:
                status = os.fstat(file.fileno())
                if status.st_ino != self._inode or status.st_size < self._position:
                    self._inode = status.st_ino
                    self._position = 0
                file.seek(self._position)
                whole, newline, _ = file.read().rpartition(b"\n")
        except FileNotFoundError:
            return []
        self._position += len(whole + newline)
        lines = whole.decode(errors="replace").split("\n")
        return [self._prefix + harmless(line) for line in lines if line]

    def in_brief(self, lines: Iterable[str], now: float) -> Iterator[str]:
        """For `up`: of a traceback only the error, and a complaint that repeats only once."""
        self._shown_at = {
            what: at for what, at in self._shown_at.items() if now - at < QUIET_SECONDS
        }
        for line in lines:
            text = line.removeprefix(self._prefix)
            if text == TRACEBACK or (self._in_traceback and text.startswith(" ")):
                self._in_traceback = True
                continue
            complaint = found[1] if (found := COMPLAINT.fullmatch(text)) else ""
            if self._in_traceback:
                self._in_traceback, complaint = False, text
                line += f" (the traceback is in {harmless(str(self.path))})"
            if complaint not in self._shown_at and not text.startswith(BETWEEN_TRACEBACKS):
                yield line
            if complaint:
                self._shown_at.setdefault(complaint, now)


def team_logs(team: TeamFile, runners: Iterable[Runner]) -> list[Log]:
    board = switchboard.Switchboard(team)
    return logs_of(team, [board, *runners] if board.is_in_use else runners)


def logs_of(team: TeamFile, runners: Iterable[Supervised]) -> list[Log]:
    names: dict[Path | None, str] = {agent.home: agent.name for agent in team.members}
    labels = {}
    for runner in runners:
        if not isinstance(runner, Runner):
            labels[supervisor.output_file(runner)] = switchboard.NAME
            continue
        files = runner.logs()
        whole_process = None if None in files.values() else runner.homes[0]
        files = {supervisor.output_file(runner): whole_process} | files
        for path, home in files.items():
            labels[path] = names.get(home, SHARED)
    width = max(map(len, labels.values()), default=0)
    return [Log(path, f"{label:{width}} | ") for path, label in labels.items()]
