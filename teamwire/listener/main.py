"""Runs an agent: its host's program, or a command that reads a message and prints the answer."""

import argparse
import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

if not __package__:  # run as a file, from a home's scripts/lib/
    library = Path(__file__).resolve().parents[2]
    sys.path[0] = str(library)
    sys.path.append(str(library.parent))  # for rate_limit.py

from teamwire.core.errors import ConfigError, TeamError
from teamwire.core.processes import interrupt_on
from teamwire.core.secrets import redact
from teamwire.core.team import Team
from teamwire.handoffs.journal import Journal
from teamwire.keeper.jobs import leave_turn
from teamwire.listener.acp.agent import AcpAgent
from teamwire.listener.acp.quirks import QUIRKS
from teamwire.listener.command import Command
from teamwire.listener.loop import FailedStart, Listener
from teamwire.listener.openclaw.agent import OpenClaw
from teamwire.listener.program import Program

log = logging.getLogger("teamwire")

HOME_SETTINGS = Path(__file__).resolve().parents[2].parent / "agents.env"  # beside lib/


# By the value of NAME_HOST.
PROGRAMS: dict[str, Callable[[Team, float], Program]] = {
    **{name: partial(AcpAgent, quirks) for name, quirks in QUIRKS.items()},
    "openclaw": OpenClaw,
    "command": Command.from_settings,
}


def program_for(team: Team, timeout: float) -> Program:
    host = team.get(f"{team.me}_HOST").lower()
    if host not in PROGRAMS:
        raise ConfigError(
            f"Nothing says what {team.me} runs. End the line with -- COMMAND, "
            f"or give it one of these hosts: {', '.join(PROGRAMS)}."
        )
    return PROGRAMS[host](team, timeout)


def seconds(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise ValueError
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--env FILE] [--as NAME] [--timeout SECONDS] [--bare] [-- COMMAND...]"
    parser.add_argument(
        "--as", dest="me", metavar="NAME", help="the agent to be; stands in for AGENT_NAME"
    )
    parser.add_argument(
        "--timeout",
        type=seconds,
        metavar="SECONDS",
        help="for a turn (default: NAME_TIMEOUT_SECONDS, else while it shows progress)",
    )
    parser.add_argument(
        "--bare",
        action="store_true",
        help="give the message's text alone, with no heading or notes",
    )
    parser.add_argument(
        "words",
        metavar="COMMAND",
        nargs="*",
        help="the program and its arguments; no shell reads it (default: as NAME_HOST says)",
    )


def listen(env_file: str | Path | None, args: argparse.Namespace) -> int:
    """Serve until stopped, and return the exit code."""
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X")
    log.setLevel(logging.INFO)
    interrupt_on(signal.SIGHUP)
    leave_turn()
    try:
        serve(Team(env_file, args.me), args)
    except KeyboardInterrupt:
        log.info("Stopped. Unfinished work goes on at the next start.")
        return 0
    except (TeamError, OSError) as error:
        print(redact(str(error)), file=sys.stderr)
        return getattr(error, "exit_code", ConfigError.exit_code)


def serve(team: Team, args: argparse.Namespace) -> NoReturn:
    timeout = args.timeout or team.number(f"{team.me}_TIMEOUT_SECONDS", 0)
    try:
        program = Command(args.words, timeout, team) if args.words else program_for(team, timeout)
        Listener(team, program, args.bare).serve()
    except TeamError as error:
        if not args.words:
            with suppress(OSError):
                Journal(team.store).save(FailedStart(text=redact(str(error)), at=time.time()))
        raise


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--env", metavar="FILE", help="default: $AGENTS_ENV, else this home's scripts/agents.env"
    )
    add_arguments(parser)
    args = parser.parse_args(argv)
    return listen(args.env or os.environ.get("AGENTS_ENV") or HOME_SETTINGS, args)


if __name__ == "__main__":
    sys.exit(main())
