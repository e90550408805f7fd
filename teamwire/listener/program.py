"""What the listener needs of whatever does an agent's thinking, and what it gives in return."""

from __future__ import annotations

import copy
import fcntl
import logging
import math
import os
import re
import shlex
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, ClassVar, NamedTuple, Self

from rate_limit import RateLimitError
from teamwire.core.errors import ConfigError
from teamwire.core.processes import end_of
from teamwire.core.secrets import redact
from teamwire.core.settings import Settings, setting_name
from teamwire.core.team import Team, without_tokens
from teamwire.core.text import clip
from teamwire.handoffs.journal import Journal
from teamwire.keeper.jobs import Jobs
from teamwire.pacing.calls import Account
from teamwire.pacing.queues import clear_command, queue_for
from teamwire.platforms.proxies import for_programs, team_proxy, variables_of
from teamwire.protocol.records import Turn
from teamwire.protocol.spending import Spent

# --- One turn as a program gets it, and when that turn must stop ---

# With no time limit of the user's, a turn ends at either of these.
QUIET_SECONDS = 1800  # with no progress
LONGEST_TURN = 86400  # since a loop without end looks like progress
SAMPLES = 30  # of its processes, in one quiet time
BUSY_SHARE = 0.02  # of a core. A process that only waits uses less
SECONDS_BETWEEN_LOOKS = 0.1
LONGEST_STEP = 2  # seconds
ANSWER_AGAIN = "[Your last answer was not sent. Give it again, whole, with this taken in.]"


class Stopwatch:
    """Read it often. A long gap shows that the machine slept or stalled, and hardly counts."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._read_at = time.monotonic()

    def read(self) -> float:
        now = time.monotonic()
        self._seconds += min(now - self._read_at, LONGEST_STEP)
        self._read_at = now
        return self._seconds

    def skip(self) -> None:
        """The time since the last reading does not count."""
        self._read_at = time.monotonic()


def after(seconds: float) -> Callable[[], bool]:
    watch = Stopwatch()
    return lambda: watch.read() >= seconds


@dataclass
class Prompt:
    turn: Turn
    text: str
    conversation: str  # the same for all turns of one task or one private chat, until a /new
    timeout: float  # the user's limit on the turn's own time, or 0
    ask: Callable[[Prompt, str, str, float], str]  # as `Approvals` has it
    note_work: Callable[[], None]  # as `Keeper` has it
    take_corrections: Callable[[], str] = str  # the same
    untold: str = ""  # corrections and words of refusal that have not reached the model
    withdrawn: threading.Event = field(default_factory=threading.Event)  # by a cancel or a stop
    is_suspended: bool = False  # until the person answers, which the program cannot wait for
    why_stopped: str = ""  # once it has run out of time

    def __post_init__(self) -> None:
        self.clock = Stopwatch()
        self._progress_at = self._sampled_at = self._cpu_used = 0.0
        self._cpu_seconds: Callable[[], float] = float

    def ask_permission(self, what: str, kind: str = "", patience: float = math.inf) -> str:
        """The person's reply. They may allow a whole `kind`, such as "commands".

        `patience` is for how many seconds the program can wait. Then the prompt must stop, and
        the program is run again with the reply.
        """
        return self.ask(self, what, kind, patience)

    def go_on(self) -> bool:
        """If a correction came too late for the last run, it becomes the text of another."""
        untold, self.untold = self.untold, ""
        if untold:
            self.text = f"{untold}\n\n{ANSWER_AGAIN}"
        return bool(untold)

    def note_progress(self) -> None:
        self._progress_at = self.clock.read()

    def watch(self, cpu_seconds: Callable[[], float]) -> None:
        """A command that prints nothing makes progress for as long as it computes."""
        self._cpu_seconds = cpu_seconds

    def must_stop(self) -> bool:
        self.why_stopped = self.why_stopped or self._why_overdue(self.clock.read())
        return self.withdrawn.is_set() or self.is_suspended or bool(self.why_stopped)

    def _why_overdue(self, now: float) -> str:
        if now >= (limit := self.timeout or LONGEST_TURN):
            return f"after {limit:g} s, its time limit"
        if self.timeout:
            return ""
        if now - self._sampled_at >= QUIET_SECONDS / SAMPLES:
            used = self._cpu_seconds()
            if abs(used - self._cpu_used) > BUSY_SHARE * (now - self._sampled_at):
                self._progress_at = now
            self._sampled_at, self._cpu_used = now, used
        is_stuck = now - self._progress_at >= QUIET_SECONDS
        return f"after {QUIET_SECONDS:g} s with no sign of progress" if is_stuck else ""


log = logging.getLogger("teamwire")

LOGGED_TAIL = 10_000  # characters of a failed program's output
LONGEST_REASON = 400
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.ASCII | re.DOTALL)


class Outcome(NamedTuple):
    text: str  # the answer, or what went wrong. Either may be posted, so never a transcript
    failed: bool = False
    spent: Spent = Spent()


class Program(ABC):
    """It runs one turn at a time. A TeamError from `run` fails the turn, in its own words."""

    name: str  # as people are told of it
    runs_a_model: ClassVar[bool] = True  # with a history for each conversation
    takes_any_length: ClassVar[bool] = False  # else a very long text comes as a file's path
    stays = False  # whether it runs on between turns

    def __init__(self, team: Team, timeout: float) -> None:
        self.team = team
        self.timeout = timeout  # the user's limit on a turn, or 0
        self.journal = Journal(team.store)
        self.jobs = Jobs(self.journal)
        self.announce: Callable[[str], object] | None = None  # in the chat; the listener sets it
        self.lock_file = team.store.root.absolute() / "command.lock"  # for the tether

    def open(self) -> None:  # noqa: B027
        """Before the chat is read. A ConfigError ends the listener, and requests wait for it."""

    def twin(self, number: int) -> Self:
        """After `open`: one that can run another turn at the same time."""
        twin = copy.copy(self)
        twin.lock_file = self.lock_file.with_name(f"command.{number}.lock")
        return twin

    def await_earlier_runs(self) -> None:
        """A dead listener's may still be stopping, and their turns may go to any twin."""
        held_by_me = {self.lock_file} if self.stays else set()
        for lock_file in set(self.lock_file.parent.glob("command*.lock")) - held_by_me:
            with lock_file.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)

    def alone_has(self, conversation: str) -> bool:
        """Whether no twin could go on with it."""
        return False

    @abstractmethod
    def run(self, prompt: Prompt) -> Outcome:
        """Once the prompt must stop, end all its work and return `self.stopped(prompt)`."""

    @abstractmethod
    def stop(self) -> None:
        """The listener ends, perhaps in mid-turn or after a failed `open`. Leave no process."""

    def account(self) -> Account | None:
        """For a proxy in front of its provider. None if its rate is off."""
        try:
            queue = queue_for(self.team.values | {"AGENT_NAME": self.team.me})
        except RateLimitError as error:
            raise ConfigError(str(error)) from None
        proxies = partial(variables_of, self.team, self.team.me)
        return Account(lambda: queue, clear_command, self.announce, proxies) if queue else None

    def stopped(self, prompt: Prompt) -> Outcome:
        return Outcome(f"{self.name} was stopped {prompt.why_stopped}".strip() + ".", failed=True)

    def failed(self, reason: str) -> Outcome:
        """Only the first line, since a transcript may follow."""
        first_line = redact(reason).partition("\n")[0]
        words = f"{self.name} failed: {clip(first_line, LONGEST_REASON).rstrip('.')}."
        return Outcome(words, failed=True)

    def log_output(self, *outputs: IO[bytes]) -> str:
        """It stays out of the chat, as it may be a transcript. Returns where to find it."""
        for output in outputs:
            end = end_of(output, 2 * LOGGED_TAIL).decode(errors="replace")
            # It is cut after masking, since half a token is not recognised.
            if tail := redact(without_tokens(self.team, end)).strip()[-LOGGED_TAIL:]:
                log.warning("The output of %s:\n%s", self.name, tail)
        return f"Its output is in the listener's log: `setup_team.py logs {self.team.me}`."


class CommandLine(NamedTuple):
    words: list[str]
    environment: dict[str, str]  # all of it


def command_line(settings: Settings, name: str, usual: str = "") -> CommandLine:
    """An agent's NAME_COMMAND, or else `usual`. It may open with variables, or be only those."""
    key = setting_name(f"{name}_COMMAND")
    try:
        words = shlex.split(settings.get(key))
    except ValueError as error:
        raise ConfigError(f"{key} cannot be read: {str(error).lower()}. Correct it.") from None
    environment = dict(os.environ)
    while words and (assignment := ASSIGNMENT.fullmatch(words[0])):
        environment[assignment[1]] = os.path.expanduser(assignment[2])
        del words[0]
    words = words or shlex.split(usual)
    if not words:
        raise ConfigError(f"{key} names no program. Set it to the command that {name} runs.")
    return CommandLine([os.path.expanduser(word) for word in words], environment)


def with_scripts(team: Team, environment: Mapping[str, str]) -> dict[str, str]:
    """An environment in which send_to_PEER.sh works by its bare name."""
    env_file = team.path.absolute()
    path = os.pathsep.join([*os.get_exec_path(environment), str(env_file.parent)])
    return {**environment, "AGENTS_ENV": str(env_file), "PATH": path}


def with_proxy(team: Team, environment: Mapping[str, str], is_paced: bool) -> dict[str, str]:
    """Even a paced program calls its provider by itself, as to renew a login.

    It is not told of a SOCKS proxy, which would stop pip among its commands.
    """
    told = for_programs(team, environment)
    if is_paced and team_proxy(team, environment).startswith("socks"):
        told = {name: told[name] for name in ("NO_PROXY", "no_proxy")}
    return {**environment, **told}


def place_to_work(team: Team, usual: Path, turn: Turn) -> Path:
    """Its task's folder takes the place of the shared one, and never that of a project."""
    shared = team.resolve(team.get("TEAM_SHARED_DIR"))
    return Path(turn.workdir) if turn.workdir and usual.resolve() == shared.resolve() else usual


def home_of(team: Team) -> Path:
    """With a team file that names none, the current folder."""
    home = team.get(f"{team.me}_HOME")
    return team.resolve(home) if home else Path.cwd()
