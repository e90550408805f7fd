"""The command that does an agent's thinking: one run for each turn."""

import functools
import logging
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from teamwire.core.errors import ConfigError
from teamwire.core.processes import Finished, run_program, signal_group, stop_program
from teamwire.core.secrets import redact
from teamwire.core.store import Record
from teamwire.core.team import Team, without_tokens
from teamwire.hosts.command import tether
from teamwire.hosts.command.jobs import Jobs
from teamwire.protocol.origin import TURN_VARIABLE, mark_of
from teamwire.protocol.records import Turn

log = logging.getLogger("teamwire")

LOGGED_TAIL = 10_000  # characters of each output of a failed command


class Outcome(NamedTuple):
    text: str  # the output, or what went wrong. Either may be posted
    failed: bool = False


class Command:
    def __init__(self, words: Sequence[str], timeout: float, team: Team) -> None:
        self.words = words
        self.timeout = timeout
        self.team = team
        self.name = Path(words[0]).name
        self.jobs = Jobs(team.store)
        self._lock_file = team.store.root / "command.lock"
        env_file = team.path.absolute()
        path = os.pathsep.join([*os.get_exec_path(), str(env_file.parent)])  # for send_to_PEER.sh
        self.environment = os.environ | {"AGENTS_ENV": str(env_file), "PATH": path}
        self._running: tuple[Turn, subprocess.Popen[bytes]] | None = None
        self._is_cancelled: Callable[[Record], bool] = lambda turn: False
        if not shutil.which(words[0], path=path):
            raise ConfigError(
                f"{words[0]!r} is not a program that can be run. Check its name, path and mode."
            )

    def run(self, turn: Turn, text: str, longest_output: int) -> Outcome:
        self._lock_file.write_bytes(b"")  # so that a group that is named there is this turn's
        tethered = [sys.executable, "-IS", tether.__file__, str(os.getpid()), str(self._lock_file)]
        done = run_program(
            [*tethered, *self.words],
            self.timeout,
            stdin=text.encode(errors="replace"),
            env=self.environment | {TURN_VARIABLE: mark_of(turn)},
            most_bytes=longest_output,
            on_start=functools.partial(self._note_start, turn),
        )
        if group := self._lock_file.read_text():
            self._see_to_leftovers(int(group), turn, done.status)
        if done.status != 0:
            return self._failure(done)
        if done.output_was_cut:
            report = f"{self.name} printed over {longest_output // 2**20} MiB, too much to send."
            return Outcome(report, failed=True)
        return Outcome(done.output.decode("utf-8-sig", errors="replace").rstrip())

    def stop(self) -> None:
        if self._running:
            stop_program(self._running[1])

    def stop_cancelled(self, is_cancelled: Callable[[Record], bool]) -> None:
        self._is_cancelled = is_cancelled
        self._stop_if_cancelled()
        self.jobs.stop(is_cancelled)

    def _note_start(self, turn: Turn, process: subprocess.Popen[bytes]) -> None:
        self._running = turn, process
        self._stop_if_cancelled()  # the cancel may have come while it was being started

    def _stop_if_cancelled(self) -> None:
        if self._running:
            turn, process = self._running
            if self._is_cancelled(turn.to_dict()):
                process.terminate()  # the tether then ends the command, and all that it started

    def _see_to_leftovers(self, group: int, turn: Turn, status: int | None) -> None:
        """Only a command that ended by itself may leave jobs behind."""
        if status is None or status < 0:  # the tether may have been killed before it could act
            signal_group(group, signal.SIGKILL)
            return
        try:
            self.jobs.note(group, turn)
        except OSError as error:  # the answer matters more than a sign of life
            log.warning("Could not record this turn's background jobs: %s", error)

    def _failure(self, done: Finished) -> Outcome:
        """Its output stays out of the chat: it may be a transcript, with every file it read."""
        ending = f"{self.name} {self._problem(done.status)}."
        log.warning("%s", ending)
        for title, output in ("Its output", done.output), ("Its error output", done.errors):
            if last_words := self._masked_tail(output):
                log.warning("%s:\n%s", title, last_words)
        advice = f"The operator can read its output in the listener's log for {self.team.me}."
        return Outcome(f"{ending} {advice}", failed=True)

    def _problem(self, status: int | None) -> str:
        if status is None:
            return f"was stopped after {self.timeout:g} s (--timeout)"
        return f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"

    def _masked_tail(self, output: bytes) -> str:
        """It is cut after masking, since half a token is not recognised."""
        end = output.decode(errors="replace")[-2 * LOGGED_TAIL :]
        return redact(without_tokens(self.team, end)).strip()[-LOGGED_TAIL:]
