"""Runs an agent: its host's program, or a command that reads a message and prints the answer."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

if not __package__:  # run as a file, from a home's scripts/lib/
    sys.path[0] = str(Path(__file__).resolve().parents[3])

from teamwire.core.errors import ConfigError, TeamError
from teamwire.core.secrets import redact
from teamwire.core.team import Team
from teamwire.hosts.command.program import Command
from teamwire.hosts.listening.listener import Listener
from teamwire.hosts.listening.program import DEFAULT_TIMEOUT
from teamwire.hosts.programs import program_for

log = logging.getLogger("teamwire")

HOME_SETTINGS = Path(__file__).resolve().parents[3].parent / "agents.env"  # beside lib/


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
        help=f"for a turn (default: NAME_TIMEOUT_SECONDS, else {DEFAULT_TIMEOUT})",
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
    for stop in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(stop) != signal.SIG_IGN:  # as under nohup
            signal.signal(stop, signal.default_int_handler)
    try:
        team = Team(env_file, args.me)
        timeout = args.timeout or team.number(f"{team.me}_TIMEOUT_SECONDS", DEFAULT_TIMEOUT)
        program = Command(args.words, timeout, team) if args.words else program_for(team, timeout)
        Listener(team, program, args.bare).serve()
    except KeyboardInterrupt:
        log.info("Stopped. Unfinished work goes on at the next start.")
        return 0
    except (TeamError, OSError) as error:
        print(redact(str(error)), file=sys.stderr)
        return getattr(error, "exit_code", ConfigError.exit_code)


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
