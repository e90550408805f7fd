"""What the listener needs of whatever does an agent's thinking, and what it gives in return."""

from __future__ import annotations

import os
import re
import shlex
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple

from rate_limit import RateLimitError
from teamwire.core.errors import ConfigError
from teamwire.core.secrets import redact
from teamwire.core.settings import Settings, setting_name
from teamwire.core.store import Record
from teamwire.core.team import Team, without_tokens
from teamwire.pacing.calls import Account
from teamwire.pacing.queues import clear_command, queue_for
from teamwire.protocol.records import Turn

DEFAULT_TIMEOUT = 1800
LOGGED_TAIL = 10_000  # characters of a failed program's output
SECONDS_BETWEEN_LOOKS = 0.1
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.ASCII | re.DOTALL)


class Outcome(NamedTuple):
    text: str  # the answer, or what went wrong. Either may be posted, so never a transcript
    failed: bool = False
    calls: int = 0  # to the model
    tokens: int = 0


@dataclass
class Prompt:
    """One turn, as a program gets it."""

    turn: Turn
    text: str
    conversation: str  # the same for all turns of one task, or of one private chat
    deadline: float  # by the monotonic clock
    ask: Callable[[Prompt, str], str]
    note_work: Callable[[], None]  # as `Keeper` has it
    went_unanswered: bool = False  # a question to the person
    withdrawn: threading.Event = field(default_factory=threading.Event)  # by a cancel or a stop

    def ask_permission(self, what: str) -> str:
        """Waits for the person's reply, while the turn's own time stands still."""
        return self.ask(self, what)

    def must_stop(self) -> bool:
        return self.withdrawn.is_set() or time.monotonic() >= self.deadline

    def wait_for(self, event: threading.Event) -> bool:
        """False if the turn must stop first."""
        while not event.wait(SECONDS_BETWEEN_LOOKS):
            if self.must_stop():
                return False
        return True


class Program(ABC):
    """It runs one turn at a time. A TeamError from `run` fails the turn, in its own words."""

    name: str  # as people are told of it
    runs_a_model: ClassVar[bool] = True  # with a history for each conversation
    takes_any_length: ClassVar[bool] = False  # else a very long text comes as a file's path

    def __init__(self, team: Team, timeout: float) -> None:
        self.team = team
        self.timeout = timeout
        self.announce: Callable[[str], object] | None = None  # in the chat; the listener sets it

    def open(self) -> None:  # noqa: B027
        """Before the chat is read. A ConfigError ends the listener, and requests wait for it."""

    @abstractmethod
    def run(self, prompt: Prompt) -> Outcome:
        """Once the prompt must stop, end all its work and return `self.stopped(prompt)`."""

    @abstractmethod
    def stop(self) -> None:
        """The listener ends, perhaps in mid-turn or after a failed `open`. Leave no process."""

    def stop_cancelled(self, is_cancelled: Callable[[Record], bool]) -> None:  # noqa: B027
        """As `Host` has it, for what turns have left in the background."""

    def has_work_for(self, request_key: str) -> bool:
        """As `Host` has it."""
        return False

    def account(self) -> Account | None:
        """For a proxy in front of its provider. None if its rate is off."""
        try:
            queue = queue_for(self.team.values | {"AGENT_NAME": self.team.me})
        except RateLimitError as error:
            raise ConfigError(str(error)) from None
        return Account(lambda host: queue, clear_command, self.announce) if queue else None

    def stopped(self, prompt: Prompt) -> Outcome:
        if prompt.withdrawn.is_set():
            why = ""
        elif prompt.went_unanswered:
            why = f", since nobody answered its request for permission in {self.timeout:g} s"
        else:
            why = f" after {self.timeout:g} s, its time limit"
        return Outcome(f"{self.name} was stopped{why}.", failed=True)

    def masked_tail(self, output: bytes) -> str:
        """For the log. It is cut after masking, since half a token is not recognised."""
        end = output.decode(errors="replace")[-2 * LOGGED_TAIL :]
        return redact(without_tokens(self.team, end)).strip()[-LOGGED_TAIL:]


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


def home_of(team: Team) -> Path:
    """With a team file that names none, the current folder."""
    home = team.get(f"{team.me}_HOME")
    return team.resolve(home) if home else Path.cwd()
