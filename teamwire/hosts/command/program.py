"""The command that does an agent's thinking: one run for each turn."""

import functools
import logging
import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from teamwire.core.errors import ConfigError
from teamwire.core.processes import Finished, run_program, signal_group, stop_program
from teamwire.core.store import Record
from teamwire.core.team import Team
from teamwire.hosts.command.jobs import Jobs
from teamwire.hosts.listening import tether
from teamwire.hosts.listening.program import (
    Outcome,
    Program,
    Prompt,
    command_line,
    home_of,
    with_scripts,
)
from teamwire.platforms.registry import poster_for
from teamwire.protocol.origin import TURN_VARIABLE, mark_of
from teamwire.protocol.records import Turn

log = logging.getLogger("teamwire")

CONVERSATION_VARIABLE = "TEAMWIRE_CONVERSATION"


class Command(Program):
    runs_a_model = False
    takes_any_length = True  # it has no context to fill

    def __init__(
        self,
        words: Sequence[str],
        timeout: float,
        team: Team,
        environment: Mapping[str, str] = os.environ,
        folder: Path | None = None,
    ) -> None:
        super().__init__(team, timeout)
        self.words = words
        self.name = Path(words[0]).name
        self.jobs = Jobs(team.store)
        self.environment = with_scripts(team, environment)
        self.environment.pop(tether.BRAND_VARIABLE, None)  # its jobs may outlive its turn
        self.folder = folder
        self._lock_file = team.store.root.absolute() / "command.lock"
        self._running: tuple[Prompt, subprocess.Popen[bytes]] | None = None
        program = str(folder / words[0]) if folder and os.sep in words[0] else words[0]
        if not shutil.which(program, path=self.environment["PATH"]):
            raise ConfigError(
                f"{words[0]!r} is not a program that can be run. Check its name, path and mode."
            )

    @classmethod
    def from_settings(cls, team: Team, timeout: float) -> Self:
        words, environment = command_line(team, team.me)
        return cls(words, timeout, team, environment, home_of(team))

    def run(self, prompt: Prompt) -> Outcome:
        turn = prompt.turn
        longest_output = poster_for(self.team).limits.largest_file
        marks = {TURN_VARIABLE: mark_of(turn), CONVERSATION_VARIABLE: prompt.conversation}
        self._lock_file.write_bytes(b"")  # so that a group that is named there is this turn's
        done = run_program(
            tether.command_for(self.words, self._lock_file),
            self.timeout,
            stdin=prompt.text.encode(errors="replace"),
            env=self.environment | marks,
            cwd=self.folder,
            most_bytes=longest_output,
            on_start=functools.partial(self._note_start, prompt),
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
        self._stop_if_cancelled()
        self.jobs.stop(is_cancelled)

    def has_work_for(self, request_key: str) -> bool:
        return self.jobs.any_serves(request_key)

    def _note_start(self, prompt: Prompt, process: subprocess.Popen[bytes]) -> None:
        self._running = prompt, process
        self._stop_if_cancelled()  # the cancel may have come while it was being started

    def _stop_if_cancelled(self) -> None:
        if self._running:
            prompt, process = self._running
            if prompt.withdrawn.is_set():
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
            if last_words := self.masked_tail(output):
                log.warning("%s:\n%s", title, last_words)
        advice = f"The operator can read its output in the listener's log for {self.team.me}."
        return Outcome(f"{ending} {advice}", failed=True)

    def _problem(self, status: int | None) -> str:
        if status is None:
            return f"was stopped after {self.timeout:g} s (--timeout)"
        return f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
