"""The command that does an agent's thinking: one run for each turn."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from teamwire.core.errors import ConfigError
from teamwire.core.processes import run_program, stop_program
from teamwire.core.secrets import redact
from teamwire.protocol.origin import TURN_VARIABLE

ERROR_TAIL = 1000  # characters of a failed command's output that are passed on


class Outcome(NamedTuple):
    text: str  # the output, or what went wrong
    failed: bool = False


class Command:
    def __init__(self, words: Sequence[str], timeout: float, env_file: Path) -> None:
        self.words = words
        self.timeout = timeout
        self.name = Path(words[0]).name
        path = os.pathsep.join([*os.get_exec_path(), str(env_file.parent)])  # for send_to_PEER.sh
        self.environment = os.environ | {"AGENTS_ENV": str(env_file), "PATH": path}
        self._process: subprocess.Popen[bytes] | None = None
        if not shutil.which(words[0], path=path):
            raise ConfigError(
                f"{words[0]!r} is not a program that can be run. Check its name, path and mode."
            )

    def run(self, text: str, mark: str, longest_output: int) -> Outcome:
        done = run_program(
            self.words,
            self.timeout,
            stdin=text.encode(errors="replace"),
            env=self.environment | {TURN_VARIABLE: mark},
            most_bytes=longest_output,
            on_start=self._note_start,
        )
        if done.status != 0:
            last_words = tail(done.errors) or tail(done.output)
            report = f"{self.name} {self._problem(done.status)}.\n{last_words}"
            return Outcome(report.strip(), failed=True)
        if done.output_was_cut:
            report = f"{self.name} printed over {longest_output // 2**20} MiB, too much to send."
            return Outcome(report, failed=True)
        return Outcome(done.output.decode("utf-8-sig", errors="replace").rstrip())

    def stop(self) -> None:
        if self._process:
            stop_program(self._process)

    def _note_start(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process

    def _problem(self, status: int | None) -> str:
        if status is None:
            return f"was stopped after {self.timeout:g} s (--timeout)"
        return f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"


def tail(output: bytes) -> str:
    """The end of an output. It is cut after masking, since half a token is not recognised."""
    end = output[-2 * ERROR_TAIL :].decode(errors="replace")
    return redact(end).strip()[-ERROR_TAIL:]
