# /// script
# requires-python = ">=3.11"
# dependencies = ["requests", "python-dotenv"]
# ///
"""Send one message to a teammate.

With no kind given, the message is the result if this turn serves a request from PEER, else a request.
Give TEXT for a plain line. Use --file for anything else, since a shell alters its arguments.

Exit: 0 posted, 2 bad input or configuration, 3 refused, 4 not posted, 5 outcome unknown.
After 4 or 5 it is safe to run the same command again: the teammate wakes once.
"""

from __future__ import annotations

import argparse
import gc
import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from teamwire.core.errors import ConfigError, NotDelivered, OutcomeUnknown, Refused, TeamError
from teamwire.core.files import write_whole
from teamwire.core.secrets import redact
from teamwire.core.settings import read_env
from teamwire.core.store import STATE_FORMAT, Record, Store
from teamwire.core.team import Team, without_tokens
from teamwire.core.text import clip, digest, split, units
from teamwire.core.version import VERSION, script_version
from teamwire.journal import live_keeper
from teamwire.posting import (
    LONGEST_WAIT,
    Chat,
    Discord,
    Telegram,
    chat_of,
    deliver,
    index_post,
    pack,
    post,
    take_slots,
)
from teamwire.protocol.courtesy import COURTESIES, PADDING, is_courtesy
from teamwire.protocol.envelope import REF_FIELDS, TAIL_LETTERS, Upload, envelope, tail_of
from teamwire.protocol.records import key_of, result_key
from teamwire.sender import (
    check_limits,
    choose_kind,
    compose,
    current_turn,
    describe,
    earlier_attempt,
    explain,
    prepare,
    read_limited,
    request_to_answer,
    send,
)

__all__ = [
    "COURTESIES",
    "Chat",
    "ConfigError",
    "Discord",
    "LIBRARY",
    "LONGEST_WAIT",
    "NotDelivered",
    "OutcomeUnknown",
    "PADDING",
    "REF_FIELDS",
    "Record",
    "Refused",
    "STATE_FORMAT",
    "Store",
    "TAIL_LETTERS",
    "Team",
    "TeamError",
    "Telegram",
    "Upload",
    "VERSION",
    "chat_of",
    "check_limits",
    "choose_kind",
    "clip",
    "compose",
    "current_turn",
    "deliver",
    "describe",
    "digest",
    "earlier_attempt",
    "envelope",
    "explain",
    "index_post",
    "is_courtesy",
    "key_of",
    "live_keeper",
    "main",
    "pack",
    "parse_arguments",
    "post",
    "prepare",
    "read_env",
    "read_limited",
    "read_text",
    "redact",
    "request_to_answer",
    "result_key",
    "send",
    "split",
    "tail_of",
    "take_slots",
    "units",
    "version",
    "without_tokens",
    "write_whole",
]

SCRIPT = Path(__file__).resolve()
LIBRARY = SCRIPT.with_name("lib")  # where `apply` puts the dependencies
if LIBRARY.is_dir() and str(LIBRARY) not in sys.path:
    sys.path.append(str(LIBRARY))
Team.default_file = SCRIPT.with_name("agents.env")


def version() -> str:
    return script_version(Path(__file__))


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("peer", metavar="PEER", help="the teammate's name")
    parser.add_argument(
        "text", metavar="TEXT", nargs="?", help="with neither this nor --file: standard input"
    )
    parser.add_argument("--file", help="read the text from this file")
    kinds = parser.add_mutually_exclusive_group()
    for kind, meaning in (
        ("ask", "a request"),
        ("no-reply", "a request that wants no answer"),
        ("note", "wake nobody"),
    ):
        kinds.add_argument(
            f"--{kind}", dest="kind", action="store_const", const=kind, default="", help=meaning
        )
    kinds.add_argument(
        "--result",
        metavar="ID",
        nargs="?",
        const="",
        help="answer this turn's request, or request ID",
    )
    parser.add_argument("--failed", action="store_true", help="the result is a failure")
    parser.add_argument(
        "--attach", metavar="FILE", action="append", default=[], help="hand over a file; repeatable"
    )
    parser.add_argument(
        "--turn", metavar="ID", default="", help="which running turn this is; `new` starts a task"
    )
    parser.add_argument(
        "--env", metavar="FILE", help="default: $AGENTS_ENV, else agents.env beside this script"
    )
    parser.add_argument("--as", dest="me", metavar="NAME", help="stands in for AGENT_NAME")
    parser.add_argument("--json", action="store_true", help="print one JSON line")
    parser.add_argument("--dry-run", action="store_true", help="show the message, and send nothing")
    parser.add_argument("--version", action="version", version=version())
    return parser.parse_intermixed_args(argv)


def read_text(args: argparse.Namespace, team: Team) -> str:
    if args.text not in (None, "-"):
        if args.file:
            raise ConfigError("give TEXT or --file, not both.")
        return str(args.text)
    word, data = args.result or "", b""
    if args.file or (sys.stdin and not sys.stdin.isatty() and " " not in word):
        data = read_limited(args.file or "-", chat_of(team).largest_file)
    if not (data or args.file or re.fullmatch(r"[0-9a-f]{8,}|m\d+|", word)):
        args.result = ""  # in `--result done`, with no other text, the word is the text
        return word
    if data[:2] in (b"\xff\xfe", b"\xfe\xff"):
        return data.decode("utf-16", errors="replace")
    return data.decode("utf-8-sig", errors="surrogateescape")


def main(argv: Sequence[str] | None = None) -> int:
    args, message = parse_arguments(argv), {}
    try:
        team = Team(args.env, args.me)
        peer, text = team.member(args.peer), read_text(args, team)
        options = {
            "failed": args.failed,
            "attach": args.attach,
            "turn_id": args.turn,
            "dry_run": args.dry_run,
        }
        kind = args.kind if args.result is None else "result"
        message = send(team, peer, text, kind=kind, request_id=args.result or "", **options)
        summary, code = describe(message), 0
    except ImportError as error:
        summary, code = (
            f"Nothing sent: {error.name} is missing. Run: pip install requests python-dotenv",
            2,
        )
    except (TeamError, OSError) as error:
        summary, code = explain(error)
    if args.json:
        fields = {name: message.get(name) for name in ("kind", "id", "task", "to", "message_ids")}
        print(json.dumps({"ok": not code, "exit_code": code, **fields, "summary": summary}))
    else:
        stream = sys.stderr if code else sys.stdout
        print(
            summary.encode(stream.encoding, "backslashreplace").decode(stream.encoding), file=stream
        )
    return code


if __name__ == "__main__":
    gc.disable()  # in so short a life, collecting during imports and at exit is a tenth of the time
    exit_code = main()
    gc.freeze()
    sys.exit(exit_code)
