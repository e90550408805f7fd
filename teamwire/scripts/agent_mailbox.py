# /// script
# requires-python = ">=3.11"
# dependencies = ["filelock", "python-dotenv"]
# ///
#
# Command  agent_mailbox.py --as NAME send PEER --topic TOPIC TEXT
# Reads    the mailbox's folder, and agents.env if there is one. To keep keys out of letters, it
#          also reads its environment, and its host's settings and logins.
# Calls    nobody. With --git it runs git, which reaches the remote, and `watch` runs your COMMAND.
# Writes   the mailbox's folder: a Markdown file for each letter.

"""A mailbox of Markdown files, one a letter, for agents that share a folder or a git repository.

Exit: 0 done, 1 a COMMAND failed in `watch --once`, 2 bad input or configuration,
3 refused (a secret, or a chain of letters past its budget).
"""

from __future__ import annotations

import argparse
import io
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from teamwire.core.errors import ConfigError, TeamError
from teamwire.core.files import write_whole
from teamwire.core.version import VERSION, script_version
from teamwire.mailbox.box import Mailbox, sent_words
from teamwire.mailbox.commands import do_join, do_list, do_read, do_send, do_watch, without_dashes
from teamwire.mailbox.letters import BrokenLetter, lines_of, whole_number
from teamwire.mailbox.words import failure_words, name_list

# The first two are for programs, and the rest for mailbox_mcp.py.
__all__ = [
    "Mailbox",
    "TeamError",
    "VERSION",
    "BrokenLetter",
    "ConfigError",
    "add_mailbox_options",
    "failure_words",
    "lines_of",
    "mailbox_from",
    "name_list",
    "script_version",
    "sent_words",
    "whole_number",
    "write_whole",
]

SCRIPT = Path(__file__).resolve()
LIBRARY = SCRIPT.with_name("lib")  # where `apply` puts the dependencies
if LIBRARY.is_dir() and str(LIBRARY) not in sys.path:
    sys.path.append(str(LIBRARY))
Mailbox.default_env_file = SCRIPT.with_name("agents.env")


def main(argv: Sequence[str] | None = None) -> int:
    args = parse_arguments(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        exit_code = args.action(mailbox_from(args), args) or 0
        print(end="", flush=True)  # so that a closed pipe shows here
        return exit_code
    except BrokenPipeError:  # as in `list | head`
        sys.stdout = io.StringIO()
        return 141
    except ImportError as error:
        print(f"{error.name} is missing. Run: pip install filelock python-dotenv", file=sys.stderr)
        return ConfigError.exit_code
    except (TeamError, OSError) as error:
        print(failure_words(error), file=sys.stderr)
        return getattr(error, "exit_code", ConfigError.exit_code)
    except KeyboardInterrupt:
        return 130


def version() -> str:
    return script_version(Path(__file__))


def add_mailbox_options(parser: argparse.ArgumentParser) -> None:
    # With no defaults, they may stand before or after the subcommand.
    add = parser.add_argument_group("the mailbox", argument_default=argparse.SUPPRESS).add_argument
    add("--root", metavar="DIR", help="default: TEAM_MAILBOX, else ./agent-comms")
    add("--as", dest="me", metavar="NAME", help="stands in for AGENT_NAME")
    add("--env", metavar="FILE", help="default: $AGENTS_ENV, else the one beside this")
    add("--git", action="store_true", help="pull before reading, push after writing")


def mailbox_from(args: argparse.Namespace) -> Mailbox:
    given = {key: value for key, value in vars(args).items() if key in ("root", "me", "env", "git")}
    return Mailbox(**given)


def mailbox_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--version", action="version", version=version())
    add_mailbox_options(parser)
    subparsers = parser.add_subparsers(required=True, metavar="{send,list,read,watch,join}")

    def subcommand(name: str, meaning: str, action: object) -> Callable[..., object]:
        """Returns the function that adds an argument to it."""
        subparser = subparsers.add_parser(name, help=meaning, description=meaning)
        subparser.set_defaults(action=action)
        add_mailbox_options(subparser)
        return subparser.add_argument

    add = subcommand("send", "write a letter", do_send)
    add("peer", metavar="PEER")
    add("text", metavar="TEXT", nargs="?", help="with neither this nor --file: standard input")
    add("--topic", metavar="SLUG", required=True)
    add("--reply-to", metavar="SEQ", help="the number of PEER's letter that this answers")
    add("--file", help="read the text from this file")
    add("--json", action="store_true")

    add = subcommand("list", "list your mail", do_list)
    add("--pending", action="store_true", help="only what is unread")
    add("--all", action="store_true", help="everyone's mail")
    add("--json", action="store_true")

    add = subcommand("read", "print a letter", do_read)
    add("seq", metavar="SEQ")
    add("--from", dest="sender", metavar="NAME", default="", help="if two writers used that number")

    add = subcommand("watch", "run COMMAND with each new letter on its standard input", do_watch)
    seconds = {"metavar": "SECONDS", "type": float}
    add("--once", action="store_true", help="handle what is there, and exit")
    add("--interval", **seconds, default=5, help="between pulls, and before a retry (5)")
    add("--timeout", **seconds, default=1800, help="for one run of COMMAND (1800)")
    add("command", metavar="-- COMMAND", nargs=argparse.REMAINDER)

    subcommand("join", "create your folder, so that others can write to you", do_join)
    return parser


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    """An error quotes no stray argument, since that may be the text of a letter."""
    parser = mailbox_parser()
    args, extra = parser.parse_known_args(argv)
    extra = without_dashes(extra)
    # Before Python 3.13, argparse misses a TEXT that follows the options.
    lacks_text = "text" in args and args.text is None
    if lacks_text and len(extra) == 1 and not re.fullmatch(r"--\S+", extra[0]):
        args.text = extra.pop()
    for word in extra:
        if re.fullmatch(r"--[a-z-]{1,20}", word):
            parser.error(f"{word} is not an option here")
    if extra:
        parser.error("too many arguments. Put TEXT in quotes")
    return args


if __name__ == "__main__":
    sys.exit(main())
