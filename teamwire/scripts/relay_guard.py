# /// script
# requires-python = ">=3.11"
# dependencies = ["filelock", "python-dotenv"]
# ///
#
# Command  relay_guard.py check < message.json
# Reads    agents.env beside this file (or --env), and standard input.
# Calls    nobody.
# Writes   teamwire-state/NAME/ beside agents.env: a small JSON file for each message it admits.

"""Decide whether a chat message wakes this agent. Uses no network.

check  reads Telegram updates or Discord messages from standard input, one or as JSON Lines, and
       prints a JSON line for each: `action` (wake, ignore or hold), `reason`, and for wake, `text`
       for the model. Exit: 0 if any woke, else 2 if any input was bad, else 1.
open   lists the handoffs that this agent owes and awaits.
"""

import argparse
import json
import re
import sys
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO

from teamwire.core.errors import ConfigError, TeamError
from teamwire.core.records import Record
from teamwire.core.secrets import redact
from teamwire.core.settings import add_team_options
from teamwire.core.team import Team
from teamwire.core.version import script_version
from teamwire.handoffs.guard import Guard
from teamwire.protocol.addressing import Incoming
from teamwire.protocol.pieces import WAIT_FOR_PIECE, expects_more
from teamwire.protocol.records import Kind, Message, State

__all__ = ["Guard", "Team"]

LONGEST_INPUT = 1_000_000  # bytes of JSON for one message
MOST_SKIPPED_MB = 200  # of one line. A longer one may never end
BYTE_ORDER_MARK = b"\xef\xbb\xbf"
JSON_STRING = re.compile(rb'"(?:[^"\\]|\\.)*+"?')
PRINTED_FIELDS = ("kind", "id", "task", "from", "files", "released")

SCRIPT = Path(__file__).resolve()
LIBRARY = SCRIPT.with_name("lib")  # where `apply` puts the dependencies
if LIBRARY.is_dir() and str(LIBRARY) not in sys.path:
    sys.path.append(str(LIBRARY))
Team.default_file = SCRIPT.with_name("agents.env")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=["check", "open"])
    parser.add_argument("--dry-run", action="store_true", help="judge, and record nothing")
    parser.add_argument("--json", action="store_true", help="for open: one JSON line per handoff")
    add_team_options(parser, version())
    args = parser.parse_args(argv)
    try:
        guard = Guard(Team(args.env, args.me), dry_run=args.dry_run)
        if args.command == "check":
            return run_check(guard, sys.stdin.buffer)
        return run_open(guard, args.json)
    except ImportError as error:
        problem = f"{error.name} is missing. Run: pip install filelock python-dotenv"
    except TeamError as error:
        problem = str(error)
    except OSError as error:
        place = error.filename or "the state folder"
        problem = f"Cannot use {place} ({error.strerror or error}). Fix that, and retry."
    except KeyboardInterrupt:
        return 130
    print(redact(problem), file=sys.stderr)
    return 2


def run_check(guard: Guard, stream: IO[bytes]) -> int:
    outcomes = set()
    readings = (read_value(guard, value) for value in json_values(stream))
    for reading, following in with_following(guard, readings):
        line = verdict_line(guard, reading, following)
        outcomes.add("error" if line.get("error") else line["action"])
        print(json.dumps(line), flush=True)
    if not outcomes:
        raise ConfigError("No message on standard input. Run: relay_guard.py check < message.json")
    if "wake" in outcomes:
        return 0
    return 2 if "error" in outcomes else 1


def version() -> str:
    return script_version(Path(__file__))


class PartialJson:
    """The lines of one value so far."""

    def __init__(self) -> None:
        self.data = bytearray()
        self._open_brackets = 0
        self._parsed_bytes = 0

    def add(self, line: bytes) -> None:
        self.data += line.removeprefix(BYTE_ORDER_MARK)
        bare = JSON_STRING.sub(b"", line)
        self._open_brackets += sum(map(bare.count, b"{[")) - sum(map(bare.count, b"}]"))

    def messages(self) -> list[object] | None:
        """None if more must come. Raises ValueError or RecursionError for what is not JSON."""
        # While a bracket is open, parsing can only find a mistake, so it is done ever more seldom.
        if self._open_brackets > 0 and len(self.data) < 2 * self._parsed_bytes:
            return None
        self._parsed_bytes = len(self.data)
        try:
            return _messages_in(json.loads(self.data))
        except json.JSONDecodeError as error:
            ends_early = error.pos >= len(error.doc.rstrip())
            if ends_early:
                return None
            raise


def json_values(stream: IO[bytes]) -> Iterator[object]:
    """Each JSON value of a stream, on one line or several. What is not JSON is a ConfigError."""
    broken = ConfigError("This is not valid JSON. Give one message per line.")
    too_long = ConfigError(
        f"This is over {LONGEST_INPUT} bytes, more than any message. Give one per line."
    )
    pending = PartialJson()
    while line := stream.readline(LONGEST_INPUT + 1):
        if pending.data and line.startswith(b"{"):  # a new message, so the last one never ended
            yield broken
            pending = PartialJson()
        if not line.strip() and len(line) <= LONGEST_INPUT:
            continue
        pending.add(line)
        values: list[object] | None
        if len(pending.data) > LONGEST_INPUT:
            if not (line.endswith(b"\n") or _skip_line(stream)):
                yield ConfigError(
                    f"A line is over {MOST_SKIPPED_MB} MB, so reading stops. "
                    "Give one message per line."
                )
                return
            values = [too_long]
        else:
            try:
                values = pending.messages()
            except (ValueError, RecursionError):
                values = [broken]
        if values is not None:
            yield from values
            pending = PartialJson()
    if pending.data:
        yield broken


def _skip_line(stream: IO[bytes]) -> bool:
    """False if it does not end."""
    pieces = (stream.readline(1_000_000) for _ in range(MOST_SKIPPED_MB))
    return any(not piece or piece.endswith(b"\n") for piece in pieces)


def _messages_in(value: object) -> list[object]:
    """A list holds several, and so may an API's whole answer."""
    if isinstance(value, dict) and "ok" in value and "result" in value:
        value = value["result"]
    return value if isinstance(value, list) else [value]


Reading = Incoming | ConfigError | None  # a message, bad input, or an update with no message


def read_value(guard: Guard, value: object) -> Reading:
    try:
        return value if isinstance(value, ConfigError) else guard.read(value)
    except ConfigError as error:
        return error


def with_following(
    guard: Guard, readings: Iterator[Reading]
) -> Iterator[tuple[Reading, Incoming | None]]:
    """Each reading, and the next message if that may be the rest of it and comes in time."""
    ahead = list(islice(readings, 1))
    while ahead:
        current = ahead[0]
        message = current if isinstance(current, Incoming) else None
        if not (message and message.sender in guard.roster.people and expects_more(message)):
            yield current, None
            ahead = list(islice(readings, 1))
            continue
        from concurrent.futures import ThreadPoolExecutor, wait  # slow to import

        with ThreadPoolExecutor() as reader:
            coming = reader.submit(lambda: list(islice(readings, 1)))
            in_time = coming.result() if wait([coming], WAIT_FOR_PIECE).done else []
            yield current, next((each for each in in_time if isinstance(each, Incoming)), None)
            ahead = coming.result()


def verdict_line(guard: Guard, reading: Reading, following: Incoming | None) -> Record:
    try:
        if isinstance(reading, ConfigError):
            raise reading
        verdict = guard.judge(reading, following=following)
    except ConfigError as error:
        problem = redact(str(error))
        print(problem, file=sys.stderr)
        return {"action": "ignore", "reason": f"bad input: {problem}", "error": True}
    line: Record = {"action": verdict.action, "reason": verdict.reason}
    if verdict.action == "wake":
        line["text"] = verdict.text
    about = verdict.item or verdict.command
    fields = about.to_dict() | {"kind": about.kind} if about else {}
    return line | {name: fields[name] for name in PRINTED_FIELDS if fields.get(name)}


def open_row(role: str, peer: str, state: State, request: Message) -> Record:
    return {
        "role": role,
        "peer": peer,
        "id": request.id,
        "task": request.task,
        "state": state,
        "age": int(time.time() - request.at),
        "text": request.text[:80],
    }


def run_open(guard: Guard, as_json: bool) -> int:
    with guard.journal.locked():
        inbox = guard.journal.owed()
    owed = [item for item in inbox if item.kind == Kind.REQUEST]
    rows = [open_row("owe", item.sender, item.state, item) for item in owed]
    for request in guard.journal.awaited():
        state = State.OVERDUE if request.overdue else State.OPEN
        rows.append(open_row("await", request.receiver, state, request))
    for item in inbox:
        if item.kind == Kind.RESULT and item.state != State.WORKING:
            rows.append(open_row("unread", item.sender, item.state, item))
    for line in map(json.dumps, rows) if as_json else open_lines(rows):
        print(line)
    return 0


def open_lines(rows: list[Record]) -> Iterator[str]:
    openings = {"owe": "You owe", "await": "You await", "unread": "A result has come from"}
    for row in rows:
        details = f"{row['id']}, {row['state']}, {row['age'] // 60} min old, {row['text']!r}"
        yield f"{openings[row['role']]} {row['peer']}: {details}"
    if not rows:
        yield "You owe nothing and await nothing."
    if any(row["role"] != "owe" for row in rows):
        yield "A result reaches you only in a new turn. End this one, and do not look again."


if __name__ == "__main__":
    sys.exit(main())
