# /// script
# requires-python = ">=3.11"
# dependencies = ["filelock", "python-dotenv"]
# ///
"""Decide whether a chat message wakes this agent. Uses no network.

check  reads Telegram updates or Discord messages from standard input, one or as JSON Lines, and prints a JSON
       line for each: `action` (wake, ignore or hold), `reason`, and for wake, `text` for the model.
       Exit: 0 if any woke, else 2 if any input was bad, else 1.
open   lists the handoffs that this agent owes and awaits.
"""

from __future__ import annotations

import argparse
import json
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from teamwire.core.errors import ConfigError, TeamError
from teamwire.core.files import write_whole
from teamwire.core.secrets import redact
from teamwire.core.settings import read_env
from teamwire.core.store import STATE_FORMAT, Record, Store, UnwrittenStore
from teamwire.core.team import Team
from teamwire.core.text import digest
from teamwire.core.version import VERSION, script_version
from teamwire.guard import (
    Guard,
    Incoming,
    Verdict,
    addressees,
    heading,
    read_discord,
    read_telegram,
    text_of,
    words,
)
from teamwire.protocol.addressing import CODE_AND_LINKS, LONGEST_TEXT, blank_out, index_at
from teamwire.protocol.commands import signature
from teamwire.protocol.courtesy import COURTESIES, PADDING, is_courtesy
from teamwire.protocol.envelope import (
    ENVELOPE_REST,
    ENVELOPE_START,
    MENTION,
    OUR_REF,
    PART,
    REF,
    REF_FIELDS,
    parse_envelope,
)
from teamwire.protocol.records import key_of, result_key

__all__ = [
    "CODE_AND_LINKS",
    "COURTESIES",
    "ConfigError",
    "ENVELOPE_REST",
    "ENVELOPE_START",
    "Guard",
    "Incoming",
    "LIBRARY",
    "LONGEST_INPUT",
    "LONGEST_TEXT",
    "MENTION",
    "OUR_REF",
    "PADDING",
    "PART",
    "REF",
    "REF_FIELDS",
    "Record",
    "STATE_FORMAT",
    "Store",
    "Team",
    "TeamError",
    "UnwrittenStore",
    "VERSION",
    "Verdict",
    "addressees",
    "blank_out",
    "digest",
    "heading",
    "index_at",
    "is_courtesy",
    "json_values",
    "key_of",
    "main",
    "parse_envelope",
    "read_discord",
    "read_env",
    "read_telegram",
    "redact",
    "result_key",
    "run_check",
    "run_open",
    "signature",
    "text_of",
    "version",
    "words",
    "write_whole",
]

SCRIPT = Path(__file__).resolve()
LIBRARY = SCRIPT.with_name("lib")  # where `apply` puts the dependencies
if LIBRARY.is_dir() and str(LIBRARY) not in sys.path:
    sys.path.append(str(LIBRARY))
Team.default_file = SCRIPT.with_name("agents.env")


def version() -> str:
    return script_version(Path(__file__))


LONGEST_INPUT = 1_000_000  # bytes of JSON for one message


def json_values(stream: IO[bytes]) -> Iterator[object]:
    """Each JSON value of a stream, on one line or several. What is not JSON is given as a ConfigError."""
    broken, pending = ConfigError("This is not valid JSON. Give one message per line."), b""
    while line := stream.readline(LONGEST_INPUT + 1):
        if pending and line.startswith(b"{"):
            yield broken
            pending = b""
        pending += line.removeprefix(b"\xef\xbb\xbf") if pending or line.strip() else b""
        if len(pending) > LONGEST_INPUT:
            while line and not line.endswith(b"\n"):
                line = stream.readline(LONGEST_INPUT)
            yield ConfigError(
                f"This is over {LONGEST_INPUT} bytes, more than any message. Give one per line."
            )
            pending = b""
        elif pending and (pending == line or line.rstrip().endswith((b"}", b"]"))):
            try:
                value = json.loads(pending)
            except (ValueError, RecursionError) as error:
                if isinstance(error, json.JSONDecodeError) and error.pos >= len(error.doc.rstrip()):
                    continue  # it may go on in the next line
                value = broken
            pending = b""
            value = (
                value["result"]
                if isinstance(value, dict) and "ok" in value and "result" in value
                else value
            )
            yield from value if isinstance(value, list) else [value]
    if pending:
        yield broken


def run_check(guard: Guard, stream: IO[bytes]) -> int:
    outcomes = set()
    for value in json_values(stream):
        try:
            if isinstance(value, ConfigError):
                raise value
            verdict = guard.check(value)
            about = verdict.about or {}
            line: Record = {"action": verdict.action, "reason": verdict.reason}
            line |= {"text": verdict.text} if verdict.action == "wake" else {}
            line |= {
                name: about[name]
                for name in ("kind", "id", "task", "from", "files", "released")
                if about.get(name)
            }
        except ConfigError as error:
            print(redact(str(error)), file=sys.stderr)
            line = {"action": "ignore", "reason": f"bad input: {error}", "error": True}
        outcomes.add("error" if line.get("error") else line["action"])
        print(redact(json.dumps(line)) if line.get("error") else json.dumps(line), flush=True)
    if not outcomes:
        raise ConfigError("No message on standard input. Run: relay_guard.py check < message.json")
    return 0 if "wake" in outcomes else 2 if "error" in outcomes else 1


def run_open(guard: Guard, as_json: bool) -> int:
    with guard.locked():
        owes = [item for item in guard.owed() if item["kind"] == "request"]
    rows = [("owe", item["from"], item["state"], item) for item in owes]
    rows += [
        ("await", sent["to"], "overdue" if sent.get("overdue") else "open", sent)
        for sent in guard.awaited()
    ]
    for role, peer, state, item in rows:
        age, text = int(time.time() - item["at"]), item["text"][:80]
        row = {
            "role": role,
            "peer": peer,
            "id": item["id"],
            "task": item["task"],
            "state": state,
            "age": age,
            "text": text,
        }
        print(
            json.dumps(row)
            if as_json
            else f"You {role} {peer}: {item['id']}, {state}, {age // 60} min old, {text!r}"
        )
    if not (rows or as_json):
        print("You owe nothing and await nothing.")
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=["check", "open"])
    parser.add_argument(
        "--env", metavar="FILE", help="default: $AGENTS_ENV, else agents.env beside this script"
    )
    parser.add_argument("--as", dest="me", metavar="NAME", help="stands in for AGENT_NAME")
    parser.add_argument("--dry-run", action="store_true", help="judge, and record nothing")
    parser.add_argument("--json", action="store_true", help="for open: one JSON line per handoff")
    parser.add_argument("--version", action="version", version=version())
    args = parser.parse_args(argv)
    try:
        guard = Guard(Team(args.env, args.me), dry_run=args.dry_run)
        return (
            run_check(guard, sys.stdin.buffer)
            if args.command == "check"
            else run_open(guard, args.json)
        )
    except ImportError as error:
        problem = f"{error.name} is missing. Run: pip install filelock python-dotenv"
    except TeamError as error:
        problem = str(error)
    except OSError as error:
        place = error.filename or "the state folder"
        problem = f"Cannot use {place} ({error.strerror or error}). Mend that, and retry."
    print(redact(problem), file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
