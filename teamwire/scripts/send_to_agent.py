# /// script
# requires-python = ">=3.11"
# dependencies = ["requests[socks]", "python-dotenv"]
# ///
#
# Command  send_to_agent.py PEER TEXT
# Reads    agents.env beside this file (or --env), and the files that you attach or name. To keep
#          keys out of the chat, it also reads its environment, and its host's settings and logins.
# Calls    api.telegram.org or discord.com, with this agent's token, and to forward a file, the
#          address that the chat gives for it. Nothing else.
# Writes   teamwire-state/NAME/ beside agents.env: a JSON file for each message, and its files.

"""Send one message to a teammate, or to the person who began this task.

With no kind given, the message is the result if this turn serves a request from PEER, else a
request. Give TEXT for a plain line. Use --file for anything else, since a shell alters arguments.
`person` is told, or with --ask is asked: their reply then wakes you.

Exit: 0 posted, 2 bad input or configuration, 3 refused, 4 not posted, 5 outcome unknown.
After 4 or 5 it is safe to run the same command again: the teammate wakes once.
"""

import argparse
import contextlib
import gc
import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from teamwire.core.errors import ConfigError, TeamError
from teamwire.core.records import Record
from teamwire.core.settings import add_team_options
from teamwire.core.team import Team, local_team
from teamwire.core.text import decode_text, read_input
from teamwire.core.version import script_version
from teamwire.handoffs.files import within_limit
from teamwire.handoffs.sender import NOT_TEXT, describe, forward, peer_named, send_message, withdraw
from teamwire.platforms.registry import poster_for
from teamwire.protocol.records import Sent
from teamwire.protocol.wording import explain

__all__ = ["Team", "send"]

SCRIPT = Path(__file__).resolve()
LIBRARY = SCRIPT.with_name("lib")  # where `apply` puts the dependencies
if LIBRARY.is_dir() and str(LIBRARY) not in sys.path:
    sys.path.append(str(LIBRARY))
Team.default_file = SCRIPT.with_name("agents.env")


def main(argv: Sequence[str] | None = None) -> int:
    args = parse_arguments(argv)
    try:
        send_as_asked(args)
        return 0
    except ImportError as error:
        missing = ConfigError(f"{error.name} is missing. Run: pip install requests python-dotenv")
        summary, code = explain(missing)
    except (TeamError, OSError) as error:
        summary, code = explain(error)
    except KeyboardInterrupt:
        return 130
    report(args, summary, code, Sent())
    return code


def send_as_asked(args: argparse.Namespace) -> None:
    team = Team(args.env, args.me)
    peer = peer_named(team, args.peer)
    if args.cancel is not None:
        note = withdraw(team, peer, args.cancel, args.dry_run)
        report(args, describe(note), 0, note)
        return

    def tell(message: Sent) -> None:
        report(args, describe(message), 0, message)

    if args.kind == "forward":
        if args.text or args.file or args.attach or args.failed:
            raise ConfigError("--forward adds nothing of yours. Send that first, with --note.")
        forward(team, peer, turn_id=args.turn, dry_run=args.dry_run, tell=tell, gather=args.gather)
        return
    kind = "amend" if args.amend is not None else args.kind if args.result is None else "result"
    text, request_id = text_and_request_id(args, team)
    send_message(
        team,
        peer,
        text,
        kind=kind,
        request_id=request_id,
        failed=args.failed,
        attach=args.attach,
        turn_id=args.turn,
        dry_run=args.dry_run,
        tell=tell,
        gather=args.gather,
    )


def send(team: Team, peer: str, text: str, **options: Any) -> Record:
    """For Python programs: `send_message`, with the record as a dict."""
    return send_message(local_team(team), peer, text, **options).to_dict()


def version() -> str:
    return script_version(Path(__file__))


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("peer", metavar="PEER", help="the teammate's name, or `person`")
    parser.add_argument(
        "text", metavar="TEXT", nargs="?", help="with neither this nor --file: standard input"
    )
    parser.add_argument("--file", help="read the text from this file")
    kinds = parser.add_mutually_exclusive_group()
    meanings = {
        "ask": "a request",
        "no-reply": "a request that wants no answer",
        "note": "wake nobody",
        "forward": "pass on the message that woke this turn, unchanged and with its files",
    }
    for kind, meaning in meanings.items():
        kinds.add_argument(
            f"--{kind}", dest="kind", action="store_const", const=kind, default="", help=meaning
        )
    meanings_with_id = {
        "result": "answer this turn's request, or request ID",
        "amend": "add to my open request to PEER, or request ID; one result answers both",
        "cancel": "withdraw my open request to PEER, or request ID, and all that was asked for it",
    }
    for kind, meaning in meanings_with_id.items():
        kinds.add_argument(f"--{kind}", metavar="ID", nargs="?", const="", help=meaning)
    parser.add_argument(
        "--gather",
        action="store_true",
        help="a request whose result waits for my other gathered ones, and wakes me with them",
    )
    parser.add_argument("--failed", action="store_true", help="the result is a failure")
    parser.add_argument(
        "--attach",
        metavar="FILE",
        action="append",
        default=[],
        help="hand over a file, or a folder as a zip; repeatable",
    )
    parser.add_argument(
        "--turn", metavar="ID", default="", help="which running turn this is; `new` starts a task"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON line")
    parser.add_argument("--dry-run", action="store_true", help="show the message, and send nothing")
    add_team_options(parser, version())
    return parser.parse_intermixed_args(argv)


def text_and_request_id(args: argparse.Namespace, team: Team) -> tuple[str, str]:
    """In `--result done`, with no other text, the word is the text and not an id."""
    word = args.result or args.amend or ""
    if args.text not in (None, "-"):
        if args.file:
            raise ConfigError("give TEXT or --file, not both.")
        return args.text, word
    data = b""
    is_piped = sys.stdin and not sys.stdin.isatty()
    if args.file or (is_piped and " " not in word):
        path, limit = args.file or "-", poster_for(team).limits.largest_file
        data = within_limit(path, read_input(path, limit + 1), limit)
    looks_like_id = re.fullmatch(r"[0-9a-f]{8,}|m\d+", word)
    if not (data or args.file or looks_like_id):
        return word, ""
    try:
        return decode_text(data), word
    except UnicodeError:
        raise ConfigError(NOT_TEXT) from None


def report(args: argparse.Namespace, summary: str, code: int, message: Sent) -> None:
    stream = sys.stderr if code and not args.json else sys.stdout
    if args.json:
        stored = message.to_dict()
        fields = {name: stored.get(name) for name in ("kind", "id", "task", "to", "message_ids")}
        line = json.dumps({"ok": not code, "exit_code": code, **fields, "summary": summary})
    else:
        line = summary.encode(stream.encoding, "backslashreplace").decode(stream.encoding)
    with contextlib.suppress(OSError):  # a closed pipe must not make a post read as a failure
        print(line, file=stream, flush=True)


if __name__ == "__main__":
    gc.disable()  # in so short a life, collecting during imports and at exit is a tenth of the time
    exit_code = main()
    gc.freeze()
    sys.exit(exit_code)
