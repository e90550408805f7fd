#!/usr/bin/env python3
# Generated from teamwire/scripts/relay_guard.py and the modules named below.
# To change it, edit those and run tools/build_scripts.py.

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

from __future__ import annotations

import argparse
import binascii
import contextlib
import copy
import hashlib
import io
import json
import os
import re
import stat
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar, IO, Literal, NamedTuple, Self, TypeVar, dataclass_transform


# ==================================================================================================
# teamwire/scripts/relay_guard.py
# ==================================================================================================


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


# ==================================================================================================
# teamwire/core/errors.py
# The errors. Each says what happened and what to do next, and has a command's exit code.
# ==================================================================================================


class TeamError(Exception):
    exit_code = 2


class ConfigError(TeamError):
    """Bad input or configuration."""


# ==================================================================================================
# teamwire/core/records.py
# Records: JSON objects with typed fields, which scripts of different ages can share.
# ==================================================================================================


Record = dict[str, Any]  # a JSON object, as it is stored or sent


def _sort_of(default: object) -> type | tuple[type, ...]:
    if isinstance(default, str):
        return str
    if isinstance(default, list | tuple):
        return list, tuple
    if isinstance(default, dict):
        return dict
    return (int, float) if type(default) in (int, float) else object


@dataclass_transform(kw_only_default=True, eq_default=False)
class Stored:
    """To mypy it is a dataclass, which is too slow to import.

    Only the fields that were read or set are written, and those include any that this version
    does not know. A field whose default is a list or a dict starts with one of its own.
    """

    REQUIRED: ClassVar[Sequence[str]] = ()  # by their names on disk
    NAMES_ON_DISK: ClassVar[dict[str, str]] = {}  # of the fields that have another name there

    _SWAPPED: ClassVar[dict[str, str]] = {}  # both ways, so that no stored key can clash
    _SORTS: ClassVar[dict[str, type | tuple[type, ...]]] = {}
    _ENUMS: ClassVar[dict[str, dict[str, StrEnum]]] = {}
    _CONTAINERS: ClassVar[dict[str, type]] = {}

    def __init_subclass__(cls) -> None:
        defaults = {name: getattr(cls, name) for name in dir(cls) if name[0].islower()}
        names = [
            pair for base in cls.__mro__ for pair in vars(base).get("NAMES_ON_DISK", {}).items()
        ]
        cls._SWAPPED = dict(names) | {on_disk: name for name, on_disk in names}
        cls._SORTS, cls._ENUMS, cls._CONTAINERS = {}, {}, {}
        for name, default in defaults.items():
            cls._SORTS[cls._SWAPPED.get(name, name)] = _sort_of(default)
            if isinstance(default, StrEnum):
                cls._ENUMS[name] = {str(member): member for member in type(default)}
            elif isinstance(default, list | dict):
                cls._CONTAINERS[name] = type(default)

    def __init__(self, **fields: object) -> None:
        vars(self).update({name: empty() for name, empty in self._CONTAINERS.items()}, **fields)

    @classmethod
    def from_dict(cls, stored: Record) -> Self:
        fields = {
            cls._SWAPPED.get(name, name): value
            for name, value in stored.items()
            if value is not None or cls.fits(name, None)
        }
        for name in fields.keys() & cls._ENUMS.keys():
            word = fields[name]
            fields[name] = cls._ENUMS[name].get(str(word), word)  # a later version's word is kept
        return cls(**fields)

    @classmethod
    def fits(cls, name: str, value: object) -> bool:
        """Whether a stored value is of the same sort as its field's default."""
        return isinstance(value, cls._SORTS.get(name, object))

    @classmethod
    def is_sound(cls, stored: Record) -> bool:
        if not all(value is None or cls.fits(name, value) for name, value in stored.items()):
            return False
        return all(stored.get(name) is not None for name in cls.REQUIRED)

    @classmethod
    def copy_of(cls, other: Stored, **changes: object) -> Self:
        return cls(**vars(other) | changes)

    def to_dict(self) -> Record:
        return {
            self._SWAPPED.get(name, name): str(value) if isinstance(value, StrEnum) else value
            for name, value in vars(self).items()
        }


class Keyed(Stored):
    """A record with a file of its own. One of a kind has its key as the default, and no FOLDER."""

    FOLDER: ClassVar[str] = ""

    key: str = ""  # the name of its file


# ==================================================================================================
# teamwire/core/secrets.py
# What a secret looks like, so that none is shown or sent.
# ==================================================================================================


MASK = "<token>"
SHORTEST_SECRET = 6
SHORTEST_TOKEN = 9  # a shorter one is a placeholder, which innocent text may hold

# No pattern may search one long run again from each of its characters. Most open with a literal,
# which is found fastest. If one has a group, that alone is the secret.
SECRET_SHAPES = {
    "a Telegram bot token": r"(?<!\d)\d{6,}+(?::|%3[Aa])(?:AA[\w-]{30,}|[\w-]{35}(?![\w-]))",
    "a Telegram bot token's last part": r"AA(?<![\w+/-]AA)(?!AA)[\w-]{33}(?![\w+/=-])",
    "a Discord bot token": r"[MNO](?<![\w-].)[\w-]{22,30}\.[\w-]{6}\.[\w-]{27,}",
    "a private key": (
        r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----(?![\"'`]|(?:\s|\\n){0,9}\.\.\.)"
        r"(?:(?:[^-]|-(?!----))*+-----END [A-Z0-9 ]{1,40}-----|(?:(?:\s|\\n)++[\w+/=]{16,})*+)"
    ),
    "a PuTTY key": r"PuTTY-User-Key-File-\d: .*(?:\n(?:[\w-]+: .*|[\w+/=]+\r?(?!.)))*+",
    "an API key": (
        r"(?<![A-Za-z0-9-])(?![\w-]{0,16}[xX]{12})"
        r"(?:(?:sk-|xai-|gsk_|hf_|npm_|gh[pousr]_|[sr]k_live_|whsec_)[A-Za-z0-9]{20}"
        r"|(?:sk-(?:ant|proj|or|svcacct|admin)-|github_pat_|glpat-|xox[abeprs]-|xapp-\d|pypi-AgE"
        r"|nvapi-|pplx-|tvly-|GOCSPX-|ya29\.|AGE-SECRET-KEY-1)[\w-]{20}"
        r"|SG\.[\w-]{22}\.[\w-]{43}"
        r"|AIza[\w-]{35}|A[KS]IA[A-Z0-9]{16}\b|[0-9a-f]{32}\.[A-Za-z0-9]{16}\b)[\w-]*"
    ),
    "a JSON web token": r"eyJ(?<![\w-]eyJ)[\w-]{8,}+\.[\w-]{8,}+\.[\w-]{8,}",
    "a webhook's address": (
        r"/(?:hooks\.slack\.com/\w+|discord(?:app)?\.com/api/webhooks)/\w+/([\w/-]{20,})"
    ),
}
ESCAPES = r"\\[nrt]|\[[\d;]{1,12}m"  # of JSON and of colours, which end a word as a space does
# What these find is a secret only if it is a real value, and no word, name or placeholder.
PASSWORD_IN_ADDRESS = r"://[\w.%+-]{0,64}:([^\s/@,]{6,200})@"
AUTHORIZATION = r"(?:Bearer|bearer|Basic) ([\w.~+/-]{20,}+=*)"
ASSIGNMENT_TO_SECRET = (
    r"(?:KEY(?:_BASE)?|Key|key|TOKEN|Token|token|SECRET|Secret|secret|PAT|PWD"
    r"|PASS(?:WORD|WD|PHRASE)?|Password|pass(?:word|wd|phrase))"
    r"(?P<sign>\\?[\"'*`]{0,3}\]?[ \t]{0,40}(?:: \w{1,20} =|=>|:=|[:=])(?:\*\*)?[ \t]{0,40})"
    r"(?P<quote>\\?[\"'`])?"
    r"(?P<value>(?(quote)[^\s\"'`\\]{6,}+|(?:(?!&&|&\w{1,30}=)[^\s\"'`,;|\\]){6,}+))"
)

SURE_NAME = (
    r"(?i)(?:(?:api|access|secret|private|auth|master|signing|encryption|account)[_-]?key(?:_base)?"
    r"|(?:api|access|auth|refresh|bot|session)[_-]?token|secret|passw(?:or)?d|passphrase|_pass)$"
)
LIKELY_NAME = r"^(?:.*_)?(?:KEY|TOKEN|PAT|WEBHOOK(?:_URL)?)$|_PWD$|^(?:key|token)$"
PUBLIC_NAME = r"(?i)public|publishable|anon_key|site_key|gpg_key|session_key|cache_key"
NO_VALUE = (
    r"^[<{\[]|^(?:~|\.*)/[a-z._-]+/|^\$(?:[A-Za-z_]+|[A-Z][A-Z\d_]+)$|[$%][({]|\.\.\.|\*\*\*"
    r"|(?i:your|change.?me|^(?:\w{1,9}[_-]){0,2}x+$)"
)
SAMPLE_VALUE = (
    r"(?i)p.ssw.rd|placeholder|dummy|redacted"
    r"|^(?:example|test|not?-|lm.studio|develop|localhost|postgres|production)"
)
ADDRESS_OR_MEASURE = r"\w+://.*|[a-z\d_.-]*+(?:/[a-z\d_.-]++)++(?::\d+)?|\d+[-+][a-z]+"
ONLY_WORDS = r"(?:[A-Z]?[a-z]{2,23}+(?![a-z])|[A-Z]{2,19}+(?![A-Za-z])|[\W_])*+"
EXPRESSION = (
    r"[\W_]{0,2}[A-Za-z_][\w.?]*+[(\[<]|[\w.]++[)\]}:]+$|\w++\??\.[A-Za-z_]\w{0,30}(?:\W|$)"
)

# For errors and logs, where innocent text may be masked too.
MAYBE_SECRETS = (
    r"(?<![A-Za-z0-9])"
    r"(?:sk-|sk_live_|gsk_|xai-|gh[pousr]_|github_pat_|glpat-|hf_|xox[a-z]-|xapp-|AIza|AKIA)"
    r"[\w-]{16,}",
    r"eyJ(?:(?!eyJ)[\w-]){8,}\.[\w.-]{8,}",
    r"(?<=://)[^\s/@:]{0,64}:[^\s/]{1,200}(?=@)",
    r"(?<=[Bb]earer )[\w.~+/=-]{20,}",
    r"(?<!\d)\d{4,}(?::|%3[Aa])[\w-]{6,}",
    r"(?<![\w-])AA[\w-]{33}(?![\w-])",
    r"\b[\w-]{20,40}\.[\w-]{5,8}\.[\w-]{20,}",
)

Known = Mapping[str, str]  # what each of an agent's own secrets is, by its value
Found = tuple[int, int, str]  # a secret's start, end and kind


def masked(text: str, known: Known) -> str:
    """The text without all that `secret_in` would find."""
    pieces, done = [], 0
    for start, end, _ in sorted(_secrets(text, known)):
        if start >= done:
            pieces += [text[done:start], MASK]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def redact(text: str) -> str:
    """Mask all that looks like a secret. For errors and logs, since it may mask innocent text."""
    text = masked(text, {})
    for pattern in MAYBE_SECRETS:
        text = re.sub(pattern, MASK, text, flags=re.ASCII)
    return text


def _secrets(text: str, known: Known) -> Iterator[Found]:
    for value, kind in known.items():
        for form in value, "\0".join(value):  # the second is UTF-16 that was read bytewise
            if form in text:
                yield from ((*found.span(), kind) for found in re.finditer(re.escape(form), text))
    spaced = re.sub(ESCAPES, lambda escape: " " * len(escape[0]), text)
    for kind, pattern in SECRET_SHAPES.items():
        for found in re.finditer(pattern, spaced, re.ASCII):
            yield *found.span(found.lastindex or 0), kind
    for found in re.finditer(PASSWORD_IN_ADDRESS, text):
        if _is_real(found[1]):
            yield *found.span(1), "a password in an address"
    for found in re.finditer(AUTHORIZATION, text, re.ASCII):
        if _is_real(found[1]) and _is_random(found[1]):
            yield *found.span(1), "a key or password"
    for name, found in _assignments(text):
        if _is_secret_value(name, found["value"], bool(found["quote"])):
            yield *found.span("value"), "a key or password"


def _assignments(text: str) -> Iterator[tuple[str, re.Match[str]]]:
    """Each name like a secret's that is given a real value, in any language of settings."""
    for found in re.finditer(ASSIGNMENT_TO_SECRET, text):
        before = text[max(0, found.start() - 40) : found.start("sign")]
        name = re.split(r"[^\w-]", before.replace("API ", "API_"))[-1]
        if _is_named_secret(name) and _is_real(found["value"]):
            yield name, found


def _is_named_secret(name: str) -> bool:
    is_likely = re.search(SURE_NAME, name) or re.search(LIKELY_NAME, name)
    return bool(is_likely) and not re.search(PUBLIC_NAME, name)


def _is_real(value: str) -> bool:
    """Not a reference to a secret, nor a word such as `postgres`, which innocent text holds."""
    if len(value) < SHORTEST_SECRET or re.search(NO_VALUE, value):
        return False
    is_common = len(value) < SHORTEST_TOKEN or re.search(SAMPLE_VALUE, value)
    return not (is_common and (value.isdecimal() or re.fullmatch(ONLY_WORDS, value)))


def _is_secret_value(name: str, value: str, is_quoted: bool) -> bool:
    """Code is full of names and sample passwords, so there a value must look random."""
    is_code = (not is_quoted and re.match(EXPRESSION, value)) or re.fullmatch(
        ADDRESS_OR_MEASURE, value
    )
    if is_code or not value.isascii() or re.fullmatch(ONLY_WORDS, value):
        return False
    if not re.search(SURE_NAME, name):
        return name.isupper() and len(value) >= 16 and _is_random(value)
    if name.isupper() or not (is_quoted or value.isidentifier()):
        return len(value) >= 8 and (_is_random(value) or not re.search(SAMPLE_VALUE, value))
    return len(value) >= 12 and _is_random(value) and not re.search(SAMPLE_VALUE, value)


def _is_random(value: str) -> bool:
    """Whether letters, capitals, digits and signs change often, or one run is very long."""
    parts = re.findall(r"[^_./:-]+", value)
    pieces = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+|[^_./:-]", value)
    changes_often = len(pieces) >= len(parts) + 4 and len(value) < 3.5 * len(pieces)
    return changes_often or bool(re.search("[A-Za-z0-9]{24}", value))


# ==================================================================================================
# teamwire/core/text.py
# Text: read, made from bytes, hashed into ids, and measured and cut as chat platforms do.
# ==================================================================================================


def encoding_of(data: bytes) -> str:
    """UTF-8, unless a byte order mark says UTF-16, as Windows saves it."""
    return {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}.get(data[:2], "utf-8")


def decode_text(data: bytes) -> str:
    """Raises UnicodeError."""
    return data.decode(encoding_of(data)).removeprefix("\ufeff")


def digest(*parts: object) -> str:
    """A short hash that ids are made of. It hashes `repr`, so give it plain values, no enums."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:10]


def random_id(digits: int) -> str:
    return os.urandom(digits // 2).hex()


# ==================================================================================================
# teamwire/core/settings.py
# The one reader of agents.env: its syntax, every default, and what numbers and paths mean.
# ==================================================================================================


DEFAULTS = {
    "AGENT_STATE_DIR": "teamwire-state",
    "DISCORD_API_URL": "https://discord.com/api/v10",
    "TEAM_DAILY_CAP": "1000",  # or eight times the hourly cap, if that is more
    "TEAM_DAILY_TOKENS": "20000000",
    "TEAM_DEADLINE_SECONDS": "3600",
    "TEAM_HOURLY_CAP": "120",  # or twice the budget, if that is more
    "TEAM_HTTP_TIMEOUT": "30",
    "TEAM_MAILBOX_MINUTES": "5",
    "TEAM_PLATFORM": "telegram",
    "TEAM_POSTS_PER_MINUTE": "18",
    "TEAM_RATE": "30/min",
    "TEAM_RATE_FILE": "~/.hermes/api_rate_limit",
    "TEAM_REPEAT_SECONDS": "60",
    "TEAM_TASK_BUDGET": "60",
    "TEAM_TASK_TOKENS": "2000000",
    "TELEGRAM_API_URL": "https://api.telegram.org",
}
PLATFORM_NAMES = ("telegram", "discord")
POSITIVE_NUMBER = r"(?=.*[1-9])\d{1,9}(\.\d+)?"
POSITIVE_WHOLE_NUMBER = r"(?=.*[1-9])\d{1,9}(\.0+)?"
LARGEST_ENV_FILE = 1_000_000


def setting_name(key: str) -> str:
    return key.upper().replace("-", "_")


def split_list(text: str) -> list[str]:
    """Items are set apart by commas, semicolons or blanks."""
    return re.findall(r"[^\s,;]+", text)


def read_env(path: Path) -> dict[str, str]:
    """The settings in an env file, keys in upper case. None comes from the process environment."""
    return dict(_parsed_env(_env_text(path), path))


@lru_cache  # `up` reads each agent's file twice a second, and parsing is slow
def _parsed_env(text: str, path: Path) -> dict[str, str]:
    from dotenv.parser import parse_stream

    values = {}
    for line in parse_stream(io.StringIO(text, newline=None)):
        written = line.original.string
        if line.error or (line.key and line.value is None):
            blanks_before = written.removesuffix(written.lstrip())
            number = line.original.line + blanks_before.count("\n")
            raise ConfigError(
                f"Line {number} of {path} is not KEY=value. Fix it, or start it with #."
            )
        if line.key and line.value is not None:
            only_a_comment = re.search(r"^[^=]*=\s+#", written)
            value = "" if only_a_comment else line.value
            values[setting_name(line.key)] = value.strip().strip("“”‘’\u200b")
    return values


def _env_text(path: Path) -> str:
    try:
        with open(path, "rb") as source:
            data = source.read(LARGEST_ENV_FILE + 1)
        text = decode_text(data)
    except OSError as error:
        raise ConfigError(
            f"Cannot read {path}: {error.strerror}. Name the env file with --env FILE."
        ) from None
    except UnicodeError:
        raise ConfigError(
            f"{path} is not UTF-8 text. Save it again with the UTF-8 encoding."
        ) from None
    if len(data) > LARGEST_ENV_FILE or "\0" in text:
        raise ConfigError(
            f"{path} is not an env file (plain text, at most 1 MB). Name the right one with --env."
        )
    return text


class Settings:
    """The values of one env file. A value is checked when it is asked for."""

    def __init__(self, path: Path, values: Mapping[str, str]) -> None:
        self.path = path
        self.values = dict(values)

    @property
    def has_setup(self) -> bool:
        """Whether advice may name setup_team.py, which someone who copied one script lacks."""
        is_in_package = __name__.startswith("teamwire.")
        return is_in_package or self.path.with_name("lib").joinpath("teamwire").is_dir()

    def get(self, key: str, default: str = "") -> str:
        """What the file itself says."""
        return self.values.get(setting_name(key)) or default

    def value(self, key: str) -> str:
        """What the file says, or else the default."""
        return self.get(key, DEFAULTS.get(key, ""))

    def need(self, key: str, pattern: str = r".+") -> str:
        value = self.value(key)
        if not re.fullmatch(pattern, value, re.ASCII):
            problem = "malformed" if value else "missing"
            fix = "Fix the team file, and run setup_team.py apply."
            raise ConfigError(
                f"{setting_name(key)} is {problem} in {self.path}. "
                + (fix if self.has_setup else "Set it there, as agents.env.example shows.")
            )
        return value

    def number(self, key: str, default: float | None = None) -> float:
        """A number above 0, such as of seconds."""
        if default is not None and not self.get(key):
            return default
        return float(self.need(key, POSITIVE_NUMBER))

    def count(self, key: str) -> int:
        """A whole number above 0."""
        return int(float(self.need(key, POSITIVE_WHOLE_NUMBER)))

    def items(self, key: str) -> list[str]:
        return split_list(self.value(key))

    def resolve(self, path: str) -> Path:
        """A path starts from the file's folder, or from the home folder as ~, $HOME or ${HOME}."""
        expanded = os.path.expanduser(re.sub(r"^\$(HOME\b|\{HOME\})", "~", path))
        return Path(os.path.abspath(self.path.parent / expanded))

    @property
    def task_budget(self) -> int:
        return self.count("TEAM_TASK_BUDGET")

    @property
    def hourly_cap(self) -> int:
        cap = self.count("TEAM_HOURLY_CAP")
        return cap if self.get("TEAM_HOURLY_CAP") else max(cap, 2 * self.task_budget)

    @property
    def daily_cap(self) -> int:
        cap = self.count("TEAM_DAILY_CAP")
        return cap if self.get("TEAM_DAILY_CAP") else max(cap, 8 * self.hourly_cap)

    @property
    def people_topic(self) -> str:
        """The topic in which people give tasks. Without a hub, nobody would answer there."""
        is_set = self.get("TEAM_HUB") and self.get("TEAM_TOPIC_ID")
        return self.need("TEAM_TOPIC_ID", r"\d+") if is_set else ""

    @property
    def former_names(self) -> dict[str, str]:
        """The present name of each agent that was renamed, by each name that it has had."""
        names = [name.lower() for name in self.items("TEAM_AGENTS")]
        return {old.lower(): name for name in names for old in self.items(f"{name}_FORMERLY")}


# --- The options that every script of a team has ---


def add_team_options(parser: argparse.ArgumentParser, version: str) -> None:
    parser.add_argument(
        "--env", metavar="FILE", help="default: $AGENTS_ENV, else agents.env beside this script"
    )
    parser.add_argument("--as", dest="me", metavar="NAME", help="stands in for AGENT_NAME")
    parser.add_argument("--version", action="version", version=version)


# ==================================================================================================
# teamwire/core/files.py
# Writing and pruning files safely beside other processes, and out of other users' reach.
# ==================================================================================================


def rights_in(place: Path) -> int:
    """The owner's, and those of users who may write there, with whom it is shared on purpose."""
    mode = place.stat().st_mode
    if mode & stat.S_IWOTH:
        return 0o700 if mode & stat.S_ISVTX else 0o777  # nobody chose to share /tmp
    return 0o770 if mode & stat.S_IWGRP else 0o700


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(rights_in(path.parent), exist_ok=True)


def make_private(path: Path) -> None:
    """Close what exists to other users. What is missing, or is another's, stays so."""
    with contextlib.suppress(OSError):
        mode = stat.S_IMODE(path.stat().st_mode)
        surplus = mode & 0o077 & ~rights_in(path) & ~rights_in(path.parent)
        if surplus and not mode & stat.S_ISVTX:  # root could else close /tmp to everybody
            path.chmod(mode & ~surplus)


def open_private(path: Path, how: str, mode: int = 0o666) -> IO[bytes]:
    """Open a file to write bytes. Other users get `mode` only in a folder shared with them."""
    make_private(path)
    mode &= rights_in(path.parent)
    return open(path, how, opener=lambda name, flags: os.open(name, flags, mode))


def write_whole(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Write a file so that a reader, or a crash, finds the old content or the new."""
    make_folder(path.parent)
    draft = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        with open_private(draft, "xb", mode) as out:
            out.write(data)
            out.flush()
            os.fsync(out.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def surplus_files(folder: Path, most: int, keep: int) -> list[Path]:
    """Once a folder holds over `most` files, all but the newest `keep`."""
    if len(os.listdir(folder)) > most:
        with contextlib.suppress(FileNotFoundError):  # another process is pruning it
            return sorted(folder.iterdir(), key=os.path.getmtime)[:-keep]
    return []


# ==================================================================================================
# teamwire/core/store.py
# Where an agent keeps its state: a JSON file for each record, in folders by purpose.
# ==================================================================================================


STATE_FORMAT = 1
FULL_SHARD = 48  # a folder of closed records that passes this is cut to...
PRUNED_SHARD = 32
CLOSED = "closed"


class Store:
    """A record has a `key`, which names its file. When its work is over it moves to `closed`."""

    needs_lock = True  # other processes write here too

    def __init__(self, root: Path) -> None:
        self.root = root

    def path(self, folder: str, key: str) -> Path:
        return Path(self._file_name(folder, key))

    def _file_name(self, folder: str, key: str) -> str:
        """Plain text, since a keeper reads all the time and making a Path costs as much."""
        # Closed records lie in 256 shards, so that finding and pruning cost the same at any age.
        shard = digest(key)[:2] if folder == CLOSED else ""
        return os.path.join(self.root, folder, shard, f"{key}.json")

    def upload_path(self, key: str) -> Path:
        """The file that is posted with a message. It is kept as long as the message's record."""
        return self.root / "uploads" / key

    def exists(self, folder: str, key: str) -> bool:
        return self.path(folder, key).exists()

    def load(self, folder: str, key: str) -> Record | None:
        path = self._file_name(folder, key)
        try:
            with open(path, "rb", buffering=0) as file:
                record = json.loads(file.read(), parse_constant=int)  # which refuses NaN
        except FileNotFoundError:
            return None
        except (ValueError, RecursionError):
            record = None
        stored_format = record.get("format") if isinstance(record, dict) else None
        if isinstance(stored_format, int) and stored_format > STATE_FORMAT:
            raise ConfigError(
                f"{path} has state format {stored_format}, but this script reads format "
                f"{STATE_FORMAT}. Upgrade Teamwire, and every copy of its scripts."
            )
        if stored_format == STATE_FORMAT and record.get("key") == key:
            return dict(record)
        self.set_aside(Path(path))
        return None

    def set_aside(self, path: Path) -> None:
        aside = self.root / "damaged" / f"{path.name}.{random_id(6)}"
        aside.parent.mkdir(exist_ok=True)
        try:
            path.replace(aside)
        except FileNotFoundError:  # another reader was quicker
            return
        print(f"Warning: {path} is damaged or not ours. It was moved to {aside}.", file=sys.stderr)

    def find(self, folder: str, key: str) -> Record | None:
        """The record, whether open or closed."""
        return self.load(folder, key) or self.load(CLOSED, key)

    def keys(self, folder: str) -> list[str]:
        try:
            names = os.listdir(os.path.join(self.root, folder))
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return []
        return [name.removesuffix(".json") for name in names if name.endswith(".json")]

    def save(self, folder: str, record: Record) -> None:
        line = json.dumps({"format": STATE_FORMAT, **record}, ensure_ascii=False) + "\n"
        write_whole(self.path(folder, record["key"]), line.encode(errors="backslashreplace"))
        make_private(self.root)  # and with it the locks, and the names of files

    def drop(self, folder: str, key: str) -> None:
        self.path(folder, key).unlink(missing_ok=True)

    def close(self, folder: str, record: Record) -> None:
        self.save(CLOSED, record)
        self.drop(folder, record["key"])
        shard = self.path(CLOSED, record["key"]).parent
        for old in surplus_files(shard, FULL_SHARD, PRUNED_SHARD):
            self.upload_path(old.stem).unlink(missing_ok=True)
            old.unlink(missing_ok=True)


class UnwrittenStore(Store):
    """Reads the disk and changes nothing there, for --dry-run."""

    needs_lock = False

    def save(self, folder: str, record: Record) -> None: ...
    def drop(self, folder: str, key: str) -> None: ...
    def close(self, folder: str, record: Record) -> None: ...
    def set_aside(self, path: Path) -> None: ...


# ==================================================================================================
# teamwire/core/team.py
# The team as one agent sees it.
# ==================================================================================================


AGENT_NAME_PATTERN = r"[a-z][a-z0-9_-]{0,31}"


class Team(Settings):
    """The settings in an env file, with `me`, the agent that reads it, and that agent's store."""

    default_file = Path("agents.env")  # a script sets this to the file beside it

    def __init__(self, path: str | Path | None = None, me: str | None = None) -> None:
        file = Path(os.path.expanduser(path or os.environ.get("AGENTS_ENV") or self.default_file))
        super().__init__(file, read_env(file))
        self.names = self._read_names()
        me = me or self.get("AGENT_NAME")
        if not me:
            raise ConfigError(f"{file} has no AGENT_NAME. Say who you are with --as NAME.")
        self.me = self.member(me)
        self.hub = self.member(self.get("TEAM_HUB")) if self.get("TEAM_HUB") else ""
        self.platform = self.value("TEAM_PLATFORM").lower()
        if self.platform not in PLATFORM_NAMES:
            written, choices = self.get("TEAM_PLATFORM"), " or ".join(PLATFORM_NAMES)
            raise ConfigError(f"TEAM_PLATFORM in {file} is {written!r}. Set it to {choices}.")
        self.store = Store(self.resolve(self.value("AGENT_STATE_DIR")) / self.me)

    def _read_names(self) -> list[str]:
        self.need("TEAM_AGENTS")
        names = [name.lower() for name in self.items("TEAM_AGENTS")]
        for name in names:
            if not re.fullmatch(AGENT_NAME_PATTERN, name) or names.count(name) > 1:
                raise ConfigError(
                    f"TEAM_AGENTS in {self.path} cannot hold {name!r}. Give each agent a name of "
                    "its own: up to 32 letters, digits, - or _, starting with a letter."
                )
        return names

    def member(self, name: str) -> str:
        """The name as the team spells it."""
        spelling = name.strip().lower()
        if spelling not in self.names:
            choices = ", ".join(self.names)
            raise ConfigError(f"No agent is named {name[:40]!r}. Choose one of: {choices}.")
        return spelling

    def known_as(self, handle: str) -> str:
        """The agent with this name, or this bot's name or mention. Empty if there is none."""
        bare = handle.strip().lower().removeprefix("<").removesuffix(">").lstrip("@!")
        if bare in self.names:
            return bare
        if renamed := self.former_names.get(bare):  # a model's history still holds the old name
            return renamed
        for name in self.names if bare else ():
            username = self.get(f"{name}_USERNAME").lstrip("@").lower()
            with contextlib.suppress(ConfigError):  # a lone sender needs no teammate's id
                if bare == username or bare == self.bot_id(name):
                    return name
        return ""

    def may_talk_to(self, peer: str) -> bool:
        return peer != self.me and self.hub in ("", self.me, peer)

    def people(self) -> list[str]:
        """The user ids of those who may instruct the team."""
        if not self.get("TEAM_HUMANS"):
            return []
        return re.findall(r"\d+", self.need("TEAM_HUMANS", r"[\d\s,;]+"))

    def username(self, name: str) -> str:
        return self.need(f"{name}_USERNAME", r"@?\w+").lstrip("@")

    def topic(self, name: str) -> str:
        key = f"{name}_TOPIC_ID"
        return self.need(key, r"\d+") if self.get(key) else ""

    @property
    def topic_for_people(self) -> str:
        """Where I speak to people, if their task names no place: their own topic, or else mine."""
        return self.people_topic or self.topic(self.me)

    def bot_id(self, name: str) -> str:
        """The id that was set, or else the one that the token starts with, in digits or base64."""
        head = bot_of(self.get(f"{name}_BOT_TOKEN"))
        if not head.isdigit():
            with contextlib.suppress(ValueError):
                head = binascii.a2b_base64(head + "==").decode("ascii")
        if head.isdigit() and not self.get(f"{name}_BOT_ID"):
            return head
        return self.need(f"{name}_BOT_ID", r"\d+")

    def group_id(self) -> str:
        """The Telegram group's id, which changes when the group becomes a supergroup."""
        configured = self.need("TELEGRAM_GROUP_ID", r"-?\d+")
        moved = self.store.load("", f"moved{configured}")
        return str(moved["to"]) if moved else configured

    def follow_group(self, new_id: str | int) -> None:
        self.store.save("", {"key": f"moved{self.get('TELEGRAM_GROUP_ID')}", "to": new_id})


def bot_of(token: str | None) -> str:
    """The part of a token that names the bot, and so outlasts a reset."""
    return re.split("[:.]", token or "")[0]


def local_team(team: Team) -> Team:
    """The same team, as an object of this copy of the code.

    The package and each joined script have classes of their own. A team from another copy would
    raise that copy's errors, which a caller of this one does not catch.
    """
    if isinstance(team, Team):
        return team
    local = Team.__new__(Team)
    vars(local).update(vars(team), store=Store(team.store.root))
    return local


# ==================================================================================================
# teamwire/core/version.py
# The version number.
# ==================================================================================================


VERSION = "0.3.0"


def script_version(script: Path) -> str:
    """What --version prints. The hash tells whether two agents have the same copy."""
    source = script.read_bytes().replace(b"\r\n", b"\n")
    return f"{script.name} {VERSION} ({hashlib.sha256(source).hexdigest()[:12]})"


# ==================================================================================================
# teamwire/protocol/records.py
# What an agent knows of a handoff, as typed records. Times are seconds since 1970.
# ==================================================================================================


PERSON = "person"  # in place of an agent's name: whoever began the task


class Kind(StrEnum):
    NONE = ""  # a message with no REF line, until the guard decides what it is
    REQUEST = "request"
    RESULT = "result"
    NOTE = "note"
    RECEIPT = "receipt"
    NOTICE = "notice"
    CONTROL = "control"
    PROBE = "probe"
    ECHO = "echo"
    # These never travel between agents.
    PERSON = "person"
    COMMAND = "command"
    OVERDUE = "overdue"
    REMINDER = "reminder"
    REPORT = "report"  # of work that a turn left in the background


class State(StrEnum):
    # Of a message that this agent received.
    NEW = "new"
    HELD = "held"
    QUEUED = "queued"
    WORKING = "working"
    OPEN = "open"  # its turn is over, and a result is owed
    # Of a request that this agent sent.
    UNPOSTED = "unposted"
    POSTED = "posted"
    OVERDUE = "overdue"
    # Of both.
    DONE = "done"


class Hold(StrEnum):
    """Why a message is held."""

    NONE = ""
    PAUSE = "pause"
    BUDGET = "budget"
    HOURLY = "hourly"
    DAILY = "daily"
    TASK_TOKENS = "task_tokens"
    DAILY_TOKENS = "daily_tokens"


class Status(StrEnum):
    """What a receipt says of a request, or a notice of its subject."""

    NONE = ""
    QUEUED = "queued"
    WORKING = "working"
    OPEN = "open"  # its turn is over, and nothing is at work for it
    HELD = "held"
    PAUSED = "paused"
    MISSING = "missing"  # it never came, so repeat it at once
    QUERY = "query"  # from the asker, who wants to know how it stands
    DOWN = "down"
    CANCELLED = "cancelled"


def key_of(kind: str, sender: str, receiver: str, handoff_id: str) -> str:
    return f"{kind}.{sender}.{receiver}.{handoff_id}"


class Origin(Stored):
    """Where a task began, and who began it. Every request and every turn of it carries that."""

    NAMES_ON_DISK = {"origin_topic": "home", "origin_chat": "home_chat"}

    origin_topic: str = ""  # the topic or channel, if it was in the group
    origin_chat: str = ""  # the private chat, if it was this bot's
    person: str = ""  # their user id
    owns_task: bool = False  # the person gave it to this agent
    opening: str = ""  # the words of a cron job or a script, where no person began it


class Envelope(Keyed, Origin):
    """A message as it is on the wire. docs/formats.md explains each field."""

    NAMES_ON_DISK = {"sender": "from", "receiver": "to"}

    kind: Kind = Kind.NONE
    id: str = ""
    sender: str = ""
    receiver: str = ""
    text: str = ""
    # Its place in a task.
    task: str = ""
    parent: str = ""
    after: str = ""
    amends: str = ""  # the id of the request that it corrects
    covers: str = ""  # of a result: the first four characters of each amendment that it answers
    adds: str = ""  # the id of the request whose result it follows
    # What it asks for, or reports.
    reply: str = ""
    status: str = ""
    alive: str = ""
    # What has been spent.
    calls: str = ""
    tokens: str = ""
    spent: str = ""
    today: str = ""
    team: str = ""
    # A cancel.
    cancels: str = ""
    scope: str = ""
    cancelled: str = ""
    # How it travels.
    body: str = ""
    moved: str = ""
    attempt: str = "1"
    part: Sequence[int] = ()  # its number, and how many there are
    malformed: bool = False

    @property
    def wants_result(self) -> bool:
        return self.kind == Kind.REQUEST and not self.reply

    @property
    def failed(self) -> bool:
        return self.status == "failed"

    @property
    def result_key(self) -> str:
        """Of a request: a record with this key exists exactly when it is answered."""
        return key_of(Kind.RESULT, self.receiver, self.sender, self.id)


class Message(Envelope):
    """What both ends record of a message."""

    REQUIRED: ClassVar[Sequence[str]] = ("kind", "from")

    at: float = 0  # when it was recorded
    channel: str | None = None  # where in the chat it belongs; empty for a private chat
    session: Record | None = None  # the host's address of the conversation that asked
    serves: str = ""  # the key of the request that the asking turn served
    relays: bool = False  # a forwarded request, or an answer to one, which goes straight back
    outcome: str = ""  # done, failed or cancelled, of a closed request or an abandoned message


# --- What this agent sends. Each group of fields has one job; on disk they lie side by side. ---


class Placement(Stored):
    """Where and how it is shown."""

    topic: str | None = None  # if not in the receiver's topic
    private: str = ""  # a person's private chat, in place of any topic
    plain: bool = False  # it is for people to read, and has no envelope


class Attempts(Stored):
    """Getting it into the chat."""

    attempts: int = 0  # posts begun
    failures: int = 0  # attempts in a row that the platform did not confirm
    undelivered: bool = False  # it certainly never arrived
    posted: float = 0  # when it was last posted


class FollowUp(Stored):
    """Waiting for a request's result."""

    unanswered: int | None = None  # posts since the last receipt
    receipt: Status = Status.NONE  # what the last one said
    missing: bool = False  # one asked for a repeat
    clock: float = 0  # when the time to its deadline began
    overdue: float = 0  # when the asker gave up


class SendReport(Stored):
    """What a send tells its caller. None of it is stored."""


class Sent(Message, Placement, Attempts, FollowUp, SendReport):
    """A message that this agent has recorded for posting."""

    FOLDER = "sent"

    turn: str | None = None  # the id of the turn that sent it

    @property
    def is_for_person(self) -> bool:
        """The name alone does not tell, since a teammate may have it."""
        return self.plain and self.receiver == PERSON

    @property
    def needs_consent(self) -> bool:
        """It would take a private task to the group. With no keeper's turn, nobody could ask."""
        return bool(self.origin_chat and self.turn) and not (self.plain or self.attempts)

    @property
    def state(self) -> State:
        """Derived, since scripts of every age write these three fields."""
        if self.outcome:
            return State.DONE
        if self.overdue:
            return State.OVERDUE
        return State.POSTED if self.posted else State.UNPOSTED


# --- What this agent receives, in the same way. ---


class Arrival(Stored):
    """How it came."""

    chat: str = ""  # the id of the group or private chat
    message_id: str = ""  # the chat's
    untracked: bool = False  # it had no REF line, so its kind and id are the guard's guess
    repeat: bool = False  # it had come before; never stored
    updates: Sequence[Record] = ()  # a person's message as it came, for a host that reads it itself


class Downloads(Stored):
    """Fetching its files."""

    files: Sequence[Record] = ()  # as the platform describes them
    fetched: bool = False  # fetching is over
    remarks: str = ""  # what the model is told of them


class Queueing(Stored):
    """Its wait for a turn, and its turns."""

    state: State = State.NEW  # lifecycle.py has the moves
    held: Hold = Hold.NONE  # why, if it is
    order: float = 0  # its place in the queue
    starts: int = 0  # turns begun
    not_before: float = 0  # the earliest time for the next
    notes: str = ""  # kept until a turn ends, so that a second start is told them too
    preface: str = ""  # the same, of what only its conversation may hear


class Received(Message, Arrival, Downloads, Queueing):
    """A message that reached this agent."""

    FOLDER = "inbox"

    asked: str = ""  # the opening of my request that it answers, adds to or asks about
    answered_by: str = ""  # of a result that is a person's reply: their id
    context: str = ""  # of a person's message: the opening of `text` that shows what it replies to
    continues: bool = False  # a person's later word about its task: a correction or a follow-up
    persons_words: Sequence[str] = ()  # of a request: their corrections, for its asker
    woken_by: Record | None = None  # of a reminder: the message that woke the turn before it

    @property
    def is_from_person(self) -> bool:
        return self.kind == Kind.PERSON or bool(self.answered_by)

    @property
    def is_addition(self) -> bool:
        """It follows the result of a request of mine, and is owed nothing."""
        return self.kind == Kind.REQUEST and bool(self.reply and self.asked)

    @property
    def is_correction(self) -> bool:
        """It belongs in the turn of the work that it corrects, if there is one."""
        return self.continues or (self.kind == Kind.REQUEST and bool(self.amends and self.serves))

    @property
    def awaits_download(self) -> bool:
        return bool(self.files) and not (self.fetched or self.updates)


class Note(Received):
    FOLDER = "notes"


# --- All else that is stored ---


class Parts(Keyed):
    """The parts that have come of one long message."""

    FOLDER = "parts"
    REQUIRED = ("header", "pieces", "at")

    header: Record  # the first of them
    pieces: dict[str, str]  # by number
    at: float


class Pieces(Keyed):
    """A person's latest message, in case their app sends more of it. The key is their id."""

    FOLDER = "pieces"

    chat: str = ""
    channel: str = ""
    message_id: str = "0"
    at: float = 0
    album: str = ""
    expects_more: bool = False
    joint: str = ""
    quoted: str = ""
    quoted_from: str = ""
    has_mention: bool = False
    is_for_me: bool = False
    item: str = ""  # the key of the message that the pieces so far became
    # What has not been handed on.
    context: str = ""
    text: str = ""
    files: Sequence[Record] = ()
    updates: Sequence[Record] = ()


class Cancel(Keyed):
    """Its key is a task's id or a message's key. It covers that, and all that is done for it."""

    FOLDER = "cancelled"

    by: str = ""  # person or asker
    at: float = 0
    said_to_all: bool = False  # every agent that is up has heard it


class Turn(Keyed, Origin):
    """One run of the agent. With no fields set, it stands for a send from outside any turn."""

    FOLDER = "turns"
    REQUIRED = ("id",)

    id: str = ""  # what --turn and TEAMWIRE_TURN name
    task: str = ""  # which its sends inherit
    item: str = ""  # the key of the message that woke it
    woken_by: Record | None = None  # that message itself, if it is not in the inbox
    serves: str = ""  # the key of the request that its answer is for
    about: str = ""  # a few words to tell it by
    channel: str | None = None  # where in the chat it runs
    session: Record | None = None  # the host's address of that conversation
    at: float = 0  # when it began


class ApprovalWait(Turn):
    """A turn that waits for a person's approval. Its key is the turn's id."""

    FOLDER = "calls"

    question: str = ""  # the key of the post that the person is to reply to, if any


class TeamCommand(Stored):
    """A person's or the operator's order, as the guard understood it."""

    NAMES_ON_DISK = Origin.NAMES_ON_DISK

    kind: Kind = Kind.COMMAND
    verb: str = ""
    id: str = ""
    task: str = ""
    channel: str = ""
    subject: str = ""  # the task that it is about
    origin_chat: str = ""  # the private chat in which it was given
    text: str = ""  # its answer, if it is not carried out
    quiet: bool = False  # it gets no answer in the chat
    released: Sequence[str] = ()
    at: float = 0  # when it was given, by the chat's clock. The operator's has that as its id


class Counters(Keyed):
    """What the guard counts, and what else it keeps from one message to the next."""

    NAMES_ON_DISK = {"untracked_task": "loose"}

    key: str = "guard"
    wakes: list[int] = []  # when, in the last 24 hours
    tasks: dict[str, int] = {}  # wakes by task
    failures: dict[str, int] = {}  # wakes by task for the keeper's own word of a failure
    told: dict[str, float] = {}  # when people heard of a hold, by its subject
    renewed: dict[str, float] = {}  # when they released one, until the keeper has followed that
    untracked_task: str = "loose"  # the task that untracked messages share
    order: float = 0.0  # of the latest message
    resumed: float = 0.0  # when a person last resumed the team
    tidied: float = 0.0  # with no keeper, when the inbox last was
    turn: Record = {}  # with no keeper, the last wake

    @classmethod
    def is_sound(cls, stored: Record) -> bool:
        return True

    @classmethod
    def from_dict(cls, stored: Record) -> Self:
        """A field that is damaged starts afresh, and the others count on."""
        return super().from_dict({key: each for key, each in stored.items() if cls.fits(key, each)})


class Seen(Keyed):
    """Messages that have no id of ours. Kept apart from the counters, which every wake rewrites."""

    NAMES_ON_DISK = {"fingerprints": "marks"}

    key: str = "seen"
    fingerprints: dict[str, float] = {}  # when each came


class Pause(Keyed):
    """While it exists, teammates' messages are held."""

    key: str = "paused"
    at: float = 0
    by_host: bool = False  # it follows `hermes pause`


SLACK = 5  # seconds by which another process's reading may be ahead of ours


# ==================================================================================================
# teamwire/protocol/budgets.py
# Why every loop ends: each agent counts its own wakes, by task, hour and day.
# ==================================================================================================


HOUR = 3600
DAY = 24 * HOUR
CAPS = (Hold.HOURLY, Hold.DAILY, Hold.DAILY_TOKENS)
MOST_REMEMBERED = 200
TELL_AGAIN_SECONDS = DAY

Value = TypeVar("Value")


class Budget(NamedTuple):
    per_task: int
    per_hour: int
    per_day: int


def latest_entries(entries: dict[str, Value]) -> dict[str, Value]:
    return dict(list(entries.items())[-MOST_REMEMBERED:])


def wakes_within(counters: Counters, seconds: float, now: float) -> list[int]:
    return [wake for wake in counters.wakes if now - seconds < wake <= now + SLACK]


def is_spent(counters: Counters, task: str, per_task: int) -> bool:
    return counters.tasks.get(task, 0) >= per_task


def reason_to_hold(counters: Counters, task: str, budget: Budget, paused: bool, now: float) -> Hold:
    if paused:
        return Hold.PAUSE
    if is_spent(counters, task, budget.per_task):
        return Hold.BUDGET
    if len(wakes_within(counters, HOUR, now)) >= budget.per_hour:
        return Hold.HOURLY
    if len(wakes_within(counters, DAY, now)) >= budget.per_day:
        return Hold.DAILY
    return Hold.NONE


def count_wakes(counters: Counters, tasks: Sequence[str], budget: Budget, now: float) -> None:
    """Count one wake for each of `tasks`."""
    by_task = dict(counters.tasks)
    for task in tasks:
        by_task[task] = by_task.pop(task, 0) + 1  # a busy task moves to the end, and so is kept
    counters.tasks = latest_entries(by_task)
    wakes = wakes_within(counters, DAY, now) + [int(now) for _ in tasks]
    counters.wakes = wakes[-budget.per_day :]


def count_failure(counters: Counters, task: str, budget: Budget, paused: bool) -> Hold:
    """The keeper's word of a failure spends no budget. It has an allowance of the same size,
    or an agent that asks a dead peer again at each failure would never stop.
    """
    if paused:
        return Hold.PAUSE
    by_task = dict(counters.failures)
    by_task[task] = by_task.pop(task, 0) + 1
    counters.failures = latest_entries(by_task)
    return Hold.BUDGET if by_task[task] > budget.per_task else Hold.NONE


def subject_of(item: Received) -> str:
    """What the notice of a hold is about, and a reply to it releases: a task, or a cap."""
    return str(item.held) if item.held in CAPS else item.task


def is_released_by(subject: str, item: Received) -> bool:
    """An empty subject stands for everything."""
    return item.state == State.HELD and subject in ("", item.task, item.held)


def renew(counters: Counters, subject: str, now: float) -> None:
    """Start counting afresh: for the caps, and for one subject or for all."""
    if subject:
        counters.tasks.pop(subject, None)
        counters.failures.pop(subject, None)
        counters.told.pop(subject, None)
    else:
        counters.tasks = {}
        counters.failures = {}
        counters.told = {}
    counters.wakes = []
    counters.resumed = now


def note_renewed(counters: Counters, subject: str, released: Sequence[Received], at: float) -> None:
    """Only what stood at a limit gets more tokens: a second Reply gives none, nor does a pause."""
    told = [each for each in counters.told if at < tell_again_at(counters, each)]
    subjects = {*told, *map(subject_of, released)}
    renewed = {each: at for each in subjects if subject in ("", each)}
    counters.renewed = latest_entries(counters.renewed | renewed)


def note_told(counters: Counters, subject: str, now: float) -> None:
    counters.told = latest_entries(counters.told | {subject: now})


def tell_again_at(counters: Counters, subject: str) -> float:
    return counters.told.get(subject, 0) + TELL_AGAIN_SECONDS


# ==================================================================================================
# teamwire/protocol/addressing.py
# A chat message, whatever the platform, and whom it speaks to.
# ==================================================================================================


LONGEST_TEXT = 65_536  # twice what any platform delivers
CODE_AND_LINKS = re.compile(
    r"```.*?(?:```|\Z)|`[^`\n]*`|^>>> .*|^> [^\n]*"
    r"|\[[^\[\]\n]{0,200}\]\([^()\s]{1,500}\)"
    r"|(?:://|www\.|\.[a-z]{2,6}/)[^\s，。、；！？）」]*",
    re.DOTALL | re.MULTILINE,
)
INERT_ENTITIES = ("code", "pre", "url", "text_link", "email", "blockquote", "expandable_blockquote")
# Full-width forms, and other scripts' punctuation, as the ASCII that does the same job.
ASCII_FORMS = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}
ASCII_FORMS |= str.maketrans("。｡।۔…؟؛、､،・\u3000\xa0", ".....?;,,,,  ")
SENTENCE_ENDS = tuple(".!?;\n")
OPENING_MARKS = " -*#—–•·¿¡«「("
LIST_MARKER = re.compile(r"\n *+(?:\W|\d){1,4}\Z")  # such as "2)", or an emoji
LISTING = re.compile(
    r"(?i)(?:[\s,&+/]|and|und|et|[eiyиійو]|та|还有|以及|[和与與及跟とや와과]|および)*+"
)


class Mention(NamedTuple):
    name: str  # the teammate's
    start: int
    end: int


class Incoming(NamedTuple):
    id: str
    chat: str
    topic: str
    sender: str
    is_bot: bool
    private: bool
    in_group: bool
    edited: bool
    text: str  # the sender's own words
    mentions: list[Mention]  # none from code, links or quotations
    quoted: str  # the text of the team's message that this replies to
    files: list[Record]
    new_group_id: str = ""  # if this message shows that the team's group has moved
    quoted_from: str = ""  # the teammate who wrote what is quoted
    replies_to: str = ""  # the id of the message in this chat that it replies to
    content: str = ""  # all that a person can see in it, in words for a model
    context: str = ""  # the same for what it replies to
    at: float = 0  # when it was sent, by the chat's clock
    is_service: bool = False  # it tells of something that happened, which nobody said
    anonymous: bool = False  # `sender` is a group or channel, in whose name somebody wrote
    forwarded: bool = False
    album: str = ""  # shared by files that were sent together
    may_be_cut: bool = False  # it is so long that it may be a piece of a longer text
    joint: str = "\n"  # what stood between it and the next piece
    numbered_by: str = ""  # the bot, where each counts the messages of one chat for itself
    updates: Sequence[Record] = ()  # as it came, for a host that reads it itself


def in_ascii(text: str) -> str:
    """The text at the same length, for rules that look at punctuation."""
    return text.translate(ASCII_FORMS)


def blank_out(text: str, entities: Iterable[Record] = ()) -> str:
    """The text at the same length, with code, links and quotations blanked."""
    text = without_entities(text, entities, INERT_ENTITIES)
    return CODE_AND_LINKS.sub(lambda found: " " * len(found[0]), text)


def without_entities(text: str, entities: Iterable[Record], types: Collection[str]) -> str:
    """Blanks stand in their place."""
    for start, end in [span_of(entity, text) for entity in entities if entity["type"] in types]:
        text = text[:start] + " " * (end - start) + text[end:]
    return text


def span_of(entity: Record, text: str) -> tuple[int, int]:
    """Entities count UTF-16 units."""
    wide = text.encode("utf-16-le", errors="surrogatepass")
    return index_at(wide, entity["offset"]), index_at(wide, entity["offset"] + entity["length"])


def index_at(wide: bytes, offset: int) -> int:
    return len(wide[: max(offset, 0) * 2].decode("utf-16-le", errors="replace"))


def addressees(message: Incoming, after_mention: bool = False) -> list[str]:
    """Whom a person speaks to: the first mention, any that opens a sentence, and those listed
    with them. In "@oak ask @pine", that is oak alone. `after_mention` is for a piece of a text
    whose first mention came in an earlier piece.
    """
    names = []
    previous_end = 0
    is_addressed = False
    for name, start, end in message.mentions:
        between = in_ascii(message.text[previous_end:start])
        is_first = previous_end == 0 and not (after_mention and between)
        is_listed = is_addressed and bool(LISTING.fullmatch(between))
        before = between.rstrip(OPENING_MARKS)
        opens_sentence = before.endswith(SENTENCE_ENDS) or bool(LIST_MARKER.search(before))
        is_addressed = is_first or is_listed or opens_sentence
        if is_addressed:
            names.append(name)
        previous_end = end
    return names


# --- How all that a person can see in a message is put into words for a model ---

PLACEHOLDER = re.compile(r"\{([>=]?)(\w*)\}")
RUNNING_TEXT = ("text", "caption", "summary", "credit", "[]")  # lists that are not one to a line
GOES_ON = "[This goes on from the person's last message.]\n"


def quotation(text: str) -> str:
    return "\n".join(f"> {line}" for line in text.splitlines())


def in_words(value: object, name: str, templates: Mapping[str, str]) -> str:
    """A platform's field, by the template for its name. What no template asks for is left out.

    In a template, `{key}` is one of the value's fields, `{>key}` the same as a quotation, and
    `{=key}` the same without its own template. `{}` is the value itself: an object by the template
    for its `type:`, and a list member by member, each named `name[]`.
    """
    if value is None or value is False or value in ("", []):
        return ""
    fields = value if isinstance(value, dict) else {}

    def filled(placeholder: re.Match[str]) -> str:
        manner, key = placeholder.groups()
        if key:
            words = in_words(fields.get(key), "" if manner == "=" else key, templates)
        elif isinstance(value, dict):
            by_type = templates.get(f"type:{value.get('type')}", "{text}{blocks}")
            words = PLACEHOLDER.sub(filled, by_type)
        elif isinstance(value, list):
            members = [in_words(member, f"{name}[]", templates) for member in value]
            words = "".join(members) if name.endswith(RUNNING_TEXT) else as_lines(*members)
        else:
            words = str(value)
        return quotation(words) if manner == ">" else words

    return PLACEHOLDER.sub(filled, templates.get(name, "{}"))


def as_lines(*texts: str) -> str:
    return "\n".join(text.strip("\n") for text in texts if text)


def as_forwarded(author: str, content: str) -> str:
    source = f" from {author}" if author else ""
    return f"[Forwarded{source}. These are not the sender's own words.]\n{quotation(content)}"


def as_replied_to(author: str, content: str, picked: str = "") -> str:
    """What stands before a reply. `picked` is the part that the person chose to quote."""
    whose = f"{author}'s" if author else "a"
    lines = [f"[In reply to {whose} message:]", quotation(content)]
    if picked:
        lines += ["[The reply quotes this part:]", quotation(picked)]
    return f"{as_lines(*lines)}\n\n"


# ==================================================================================================
# teamwire/protocol/phrases.py
# What plain words amount to: a courtesy, a person's consent, or a model's slip.
# ==================================================================================================


# --- Recognising words that say nothing, and so must wake nobody ---

COURTESIES = (
    "thank you|thanks|thx|ty|cheers|much appreciated|appreciate it|appreciated|you're welcome|"
    "you are welcome|thanks again|thank you again|thanks all|thank you all|my pleasure|no problem|"
    "no worries|anytime|noted|got it|understood|acknowledged|ack|roger|copy that|received|"
    "working on it|on it|will do|sure thing|okay|ok|sounds good|sounds great|great|perfect|awesome|"
    "nice|cool|good job|great job|nice job|good work|great work|nice work|well done|goodbye|bye|"
    "see you|take care|standing by|staying quiet|staying silent|nothing to add|no reply|silent|"
    "happy to help|glad to help|收到|好的|谢谢|謝謝|多谢|感谢|明白|了解|辛苦了|不客气|再见|"
    "没问题|沒問題|知道了|不用谢|不客氣|感謝|再見|马上处理|ありがとう|了解です|了解しました|承知しました|"
    "承知いたしました|わかりました|分かりました|お疲れ様|お疲れさま|どういたしまして|감사합니다|알겠습니다|"
    "спасибо|благодарю|не за что|принято|принял|приняла|понял|поняла|понятно|хорошо|ок|отлично|"
    "сделаю|до свидания|дякую|gracias|de nada|entendido|obrigado|obrigada|merci|danke|verstanden|"
    "👍|👌|🙏|🤝|👋|🙂|😊|🎉|🫡|❤"
)
PADDING = (
    "a lot|very much|so much|for now|for the update|for the help|for your help|for that|"
    "team|everyone|too|and|i'm|большое|всем|вам|тебе|非常|大家|你|您|ございます|ございました|です|でした|"
    "muchas|beaucoup"
)
MENTIONS_AND_SKIN_TONES = r"(?a:@\w+bot\b)|<@!?\d+>|[\ufe0f\U0001f3fb-\U0001f3ff]"
PUNCTUATION = r"[\s.,!…;:()*_~\"—–«»「」¡〜]+| - "
LONGEST_COURTESY = 200
# What models and their hosts write in place of an answer. None of it is plain words.
SILENCE_TOKEN = (
    r"NO[_ ]REPLY|(?i:no_reply|heartbeat_ok"
    r"|[\[(<](?:silent|silence|no[_ ](?:reply|response|answer))[\])>])"
)
SILENCE = re.compile(rf"[\s*_`.]*+(?:(?:{SILENCE_TOKEN})[\s*_`.]*+)*+")


def is_courtesy(text: str, names: Iterable[str] = ()) -> bool:
    """True for thanks, acknowledgements and announced silence, with nothing else in them."""
    if len(text) > LONGEST_COURTESY:
        return False
    said = re.sub(SILENCE_TOKEN, " bye ", text)  # it is as idle as any courtesy
    plain = re.sub(MENTIONS_AND_SKIN_TONES, " ", in_ascii(said).lower().replace("’", "'"))
    spaced = f" {re.sub(PUNCTUATION, ' ', plain)} "
    rest = _without_phrases(spaced, COURTESIES.split("|"))
    if rest != spaced:  # padding and names are idle only beside a courtesy
        rest = _without_phrases(rest, [*PADDING.split("|"), *names])
    return not rest.strip()


def _without_phrases(text: str, phrases: Iterable[str]) -> str:
    for phrase in sorted(phrases, key=len, reverse=True):
        whole_words = f" {phrase} " if phrase.isascii() else phrase
        while whole_words in text:
            text = text.replace(whole_words, " ")
    return text


def is_silence(answer: str) -> bool:
    """True for an answer that is empty, or nothing but a token that stands for none."""
    return bool(SILENCE.fullmatch(answer))


# ==================================================================================================
# teamwire/protocol/corrections.py
# A correction stays with the request that it corrects.
#
# An amendment is a request of its own, so it is delivered as surely as any. The result of the
# amended request answers it too, and says so. If that result crossed it, it gets its own.
# ==================================================================================================


MARK = 4  # characters of an amendment's id by which a result names it
MOST_AMENDMENTS = 8  # of one request, so that their marks fit into one field


def amended_key(amendment: Envelope) -> str:
    return key_of(Kind.REQUEST, amendment.sender, amendment.receiver, amendment.amends)


def amended_result_key(amendment: Envelope) -> str:
    return key_of(Kind.RESULT, amendment.receiver, amendment.sender, amendment.amends)


def covers(result: Envelope, amendment: Envelope) -> bool:
    """What ends a request by a cancel ends its amendments too."""
    marks = [result.covers[start : start + MARK] for start in range(0, len(result.covers), MARK)]
    return bool(result.cancelled) or amendment.id[:MARK] in marks


def words_said(item: Received) -> str:
    """Without what it replies to."""
    return item.text.removeprefix(item.context)


def is_thanks(said: Received) -> bool:
    return not said.files and is_courtesy(words_said(said))


def may_correct_request(said: Received) -> bool:
    """Then the person's words go to the asker, and so to the group."""
    return said.continues and not (said.origin_chat or is_thanks(said))


def credit(request: Received, correction: Received) -> None:
    """The agent has read it, so the result will answer an amendment, or quote a person."""
    if correction.continues:
        if words_said(correction) not in request.persons_words[-1:]:
            request.persons_words = [*request.persons_words, words_said(correction)]
    elif not covers(request, correction) and len(request.covers) < MARK * MOST_AMENDMENTS:
        request.covers += correction.id[:MARK]


# ==================================================================================================
# teamwire/protocol/wording.py
# What a model is told. It acts on these words, so each says what to do next.
# ==================================================================================================


LONGEST_START = 80
LONGEST_AMENDMENT = 500  # characters of which its sender is reminded


def in_quotes(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def start_of(text: str) -> str:
    """Enough to know it by. A cut falls between words, in a script that has spaces."""
    if len(text) <= LONGEST_START:
        return text
    space = text.rfind(" ", LONGEST_START // 2, LONGEST_START)
    return f"{text[: space if space > 0 else LONGEST_START]}…"


def heading_of(item: Received, answer_goes_back: bool) -> str:
    """The line that tells the model what woke it."""
    peer = item.sender
    if item.is_correction and item.serves:
        return _heading_of_correction(item)
    if item.kind in (Kind.PERSON, Kind.REMINDER, Kind.REPORT):
        return ""
    if item.answered_by:
        return _heading_of_answer(item)
    if item.kind != Kind.REQUEST or item.is_addition:
        return _heading_of_result(item)
    if item.reply == "no":
        what = "Word of a FAILURE" if item.failed else "Message"
        return f"[{what} {item.id} from your teammate {peer}, who wants no answer.]\n"
    if not answer_goes_back or item.untracked:
        how_to_answer = f"To answer, send {peer} --result {item.id}."
    elif item.asked:
        how_to_answer = (
            f"It is about your request {in_quotes(item.asked)}. Your final answer goes to {peer} "
            "alone. If another must answer, forward it to that teammate, or to person."
        )
    else:
        how_to_answer = "Your final answer goes back as the result, unless you ask something first."
    if item.amends:
        how_to_answer = f"It corrects your work on request {item.amends}. {how_to_answer}"
    return f"[Request {item.id} from your teammate {peer}. {how_to_answer}]\n"


def _heading_of_correction(item: Received) -> str:
    """Each has its id, since the same words may come again after others."""
    if not item.continues:
        what = f"Correction {item.id} from your teammate {item.sender}"
        return f"[{what}. It outranks request {item.amends}, and one result answers both.]\n"
    source = f"in chat message {item.id.removeprefix('m')}"
    if not item.serves:
        return f"[The person adds this to their task, {source}.]\n"
    _, asker, *_, request_id = item.serves.split(".")
    what = f"The person corrects request {request_id} from your teammate {asker}, {source}"
    return f"[{what}. Follow the person. {asker} gets their words with your answer.]\n"


def amended_remark(amendment: Sent, result: Received) -> str:
    """The turn that reads the result may not be the one that sent the amendment."""
    words = "" if amendment.needs_consent else f" {in_quotes(amendment.text[:LONGEST_AMENDMENT])}"
    if covers(result, amendment):
        return f"[The next result also answers your correction{words}.]\n"
    if result.untracked:
        return f"[Check the next result: it may be older than your correction{words}.]\n"
    return f"[The next result is OUTDATED: it lacks your correction {amendment.id}{words}.]\n"


def _heading_of_result(item: Received) -> str:
    peer = item.sender
    what = "FAILED result" if item.failed else "Result"
    if item.cancelled:
        what = "CANCELLED: last word"
    if item.is_addition:
        what = "Word of a FAILURE, after the result" if item.failed else "Addition to the result"
    asked = in_quotes(item.asked) if item.asked else "not in your records"
    request_id = item.parent if item.is_addition else item.id
    advice = "" if item.failed else f" For anything more, {peer} needs a new request."
    return f"[{what} from {peer} for your request {request_id} ({asked}).{advice}]\n"


def _heading_of_answer(answer: Received) -> str:
    question = f"your question {answer.id} ({in_quotes(answer.asked)})"
    is_first = answer.key.endswith(f".{answer.id}")
    if is_first:
        return f"[The person replies to {question}.]\n"
    return (
        f"[The person replies again to {question}. "
        "If that changes a result that you have sent, tell its asker.]\n"
    )


def briefing_without_keeper(item: Received) -> str:
    briefing = item.preface + heading_of(item, answer_goes_back=False) + item.text
    if item.body in ("text", "zip"):
        briefing += "\n[The whole of it is in the message's file.]"
    return briefing


def text_of_notes(notes: Iterable[Note]) -> str:
    return "".join(
        f"[Note from {note.sender}, owed no reply]\n{note.remarks}{note.text}\n\n" for note in notes
    )


def notes_in_file_remark(count: int, path: str) -> str:
    return f"[You have {count} notes. The last one follows. Read them all in {path}]\n"


def missing_part_remark(number: int, total: int) -> str:
    return f"[Part {number} of {total} never arrived. Ask for it if you need it.]"


# ==================================================================================================
# teamwire/protocol/envelope.py
# The text on the wire: a message's header, and how a long message is split and joined.
# ==================================================================================================


# --- The text on the wire: writing a message's header, and reading one ---

REF_WORDS = (
    "task parent after status reply body moved alive calls "
    "tokens home person cancels scope cancelled amends covers adds"
)
SPENDING_WORDS = ("team", "spent", "today")  # the most needed first: long names leave less room
REF_FIELDS = {word: "origin_topic" if word == "home" else word for word in REF_WORDS.split()}
WAKING_KINDS = (Kind.REQUEST, Kind.RESULT)  # only these carry a mention
BLANKS = " \n\t"
BLANK_LETTERS = "snt"

MENTION = r"(?:@\w+|<@!?\d+>)"
ENVELOPE_START = re.compile(rf"\s*+(?:{MENTION}\s*+)?FROM: *+(.*+)\nTO: *+(.*+)\n")
ENVELOPE_REST = re.compile(r"((?:(?!CONTENT:).{0,300}\n){0,8})CONTENT: ?\n?")
OUR_REF = r"^REF: (request|result|note|receipt|notice|control|probe|echo) "
REF = re.compile(OUR_REF + r"(\w{1,32})((?: \w+ \w{1,32})*) *$", re.M)
PART = re.compile(
    r"^[\[(*_ ]{0,4}Part (\d\d?)(?:/| of (?=\d+(?:[\])*:]|$)))(\d\d?)\b[\])*_:.]{0,5} ?\n?",
    re.I | re.M,
)


def with_present_names(envelope: Envelope, former_names: Mapping[str, str]) -> Envelope:
    """For one that was posted before an agent was renamed."""
    envelope.sender = former_names.get(envelope.sender, envelope.sender)
    envelope.receiver = former_names.get(envelope.receiver, envelope.receiver)
    return envelope


def start_of_header(text: str) -> re.Match[str] | None:
    return ENVELOPE_START.match(text.replace("\r\n", "\n", 3))


def read_envelope(text: str) -> Envelope | None:
    """The header and content, or None for a text that has no header."""
    start = start_of_header(text)
    if not start:
        return None
    if "\r\n" in text[: start.end() + 3]:
        text = text.replace("\r\n", "\n")
    rest = ENVELOPE_REST.match(text, start.end())
    lines = rest[1] if rest else ""
    ref = REF.search(lines)
    has_broken_ref = not ref and re.search(OUR_REF, lines, re.M)
    if not rest or has_broken_ref or len(start[0]) > 300:
        meant_as_header = "\nREF:" in text or "\nCONTENT:" in text
        return Envelope(text=text, malformed=True) if meant_as_header else None
    envelope = Envelope(
        sender=start[1].strip().lower(),
        receiver=start[2].strip().lower(),
        text=text[rest.end() :],
    )
    if ref:
        _read_ref(envelope, ref)
    if label := PART.search(lines):
        envelope.part = [int(label[1]), int(label[2])]
    return envelope


def _read_ref(envelope: Envelope, ref: re.Match[str]) -> None:
    fields = dict(re.findall(r" (\w+) (\w+)", ref[3]))
    envelope.kind = Kind(ref[1])
    envelope.id = ref[2]
    envelope.attempt = fields.get("attempt", "1")
    envelope.text += fields.get("tail", "").translate(str.maketrans(BLANK_LETTERS, BLANKS))
    for word, name in REF_FIELDS.items():
        setattr(envelope, name, fields.get(word, ""))
    for word in fields.keys() & SPENDING_WORDS:
        setattr(envelope, word, fields[word])


# --- Joining a message that comes in several posts ---

MOST_PARTS = 20
SERIES_SECONDS = 600  # for which hand-written parts may belong together


def has_valid_part(item: Received) -> bool:
    return bool(item.part) and 1 <= item.part[0] <= item.part[1] <= MOST_PARTS


def lift_part_label(item: Received) -> None:
    """A hand-written "Part 2/3" may stand in the content, and not in the header."""
    label = PART.search(item.text[:200])
    if label and not item.part:
        item.part = [int(label[1]), int(label[2])]
        item.text = item.text[: label.start()] + item.text[label.end() :]


def series_key(item: Received, kept: Sequence[Parts], now: float) -> str:
    """A hand-written part has no id. It joins its sender's latest series that lacks its number."""
    number, total = item.part
    prefix = f"parts.{item.sender}.{total}."
    for series in reversed(kept):
        is_recent = series.at > now - SERIES_SECONDS
        if is_recent and series.key.startswith(prefix) and str(number) not in series.pieces:
            return series.key
    return prefix + item.message_id


def is_complete(series: Parts, total: int) -> bool:
    return all(str(number) in series.pieces for number in range(1, total + 1))


def joined_text(series: Parts, item: Received) -> str:
    """Our own parts join exactly, and hand-written ones as lines. A gap is pointed out."""
    total = item.part[1]
    joint = "\n" if item.kind == Kind.NONE else ""
    numbers = range(1, total + 1)
    return joint.join(series.pieces.get(str(n), missing_part_remark(n, total)) for n in numbers)


# ==================================================================================================
# teamwire/protocol/people.py
# Posts for a person: where they go, how they read, and how a reply finds its question.
# ==================================================================================================


APPROVAL_PREFIX = "may"  # opens the id of a question that a running turn waits for


class Need(StrEnum):
    """What a post says that an agent needs of the person."""

    ANSWER = "answer"
    APPROVAL = "approval"
    NO_MORE = "no_more"


# Such a post ends with one of these lines. With no envelope, that is all that agents read of it.
LAST_LINES = {
    Need.ANSWER: "Reply to answer (question {id}, task {task})",
    Need.APPROVAL: "Waiting for approval (task {task})",
    Need.NO_MORE: "No longer waiting (task {task})",
}
# In the chat a question shows less. Its asker knows it by its post, and the task is named only for
# teammates that must follow it.
OWNERS_QUESTION = "Reply to answer."
WORKERS_QUESTION = "Reply to answer (task {task})"
PERMISSION_QUESTION = "Reply to answer yes or no (task {task})"


class LastLine(NamedTuple):
    need: Need
    task: str = ""
    id: str = ""  # of a question


# A notice has no envelope either. These are the ones that teammates act on.
NOTICE_SIGN = "🔔 "
CAPS_BY_SETTING = {
    "TEAM_HOURLY_CAP": Hold.HOURLY,
    "TEAM_DAILY_CAP": Hold.DAILY,
    "TEAM_DAILY_TOKENS": Hold.DAILY_TOKENS,
}
HELD = re.compile(
    rf"Held: (?:task (?P<task>\w{{1,32}}) has |.*\((?P<cap>{'|'.join(CAPS_BY_SETTING)})\))",
    re.ASCII,
)
DOWN = re.compile(r"(?P<peer>\S+) does not answer\b")
CANCELLING = re.compile(r"Cancelling: .* \(task (?P<task>[0-9a-f]{8})\)")


class KnownPost(Keyed):
    """What a Reply to a post of mine, or to a person's message, is about."""

    FOLDER = "replies"

    task: str = ""  # none for a message in my topic that was another agent's
    question: str = ""  # its id, if it is one


def post_key(chat: str, message_id: str) -> str:
    return digest(chat, message_id)


# --- Reading ---


def last_line_of(text: str) -> LastLine | None:
    """Of a teammate's post, if that is for a person and says what is needed of them."""
    line = text.rpartition("\n")[2]
    if not line:  # as for every message that is no Reply
        return None
    meanings = {template: LastLine(need) for need, template in LAST_LINES.items()}
    meanings |= dict.fromkeys((OWNERS_QUESTION, WORKERS_QUESTION), LastLine(Need.ANSWER))
    meanings[PERMISSION_QUESTION] = LastLine(Need.ANSWER, id=APPROVAL_PREFIX)
    for template, meaning in meanings.items():
        pattern = re.sub(r"\\{(\w+)\\}", r"(?P<\1>\\w{0,32})", re.escape(template))
        if (found := re.fullmatch(pattern, line, re.ASCII)) and not read_envelope(text):
            return LastLine(meaning.need, **{"id": meaning.id} | found.groupdict())
    return None


def notice_in(text: str, sender: str = "") -> Envelope | None:
    """What a notice means to teammates, which its sign and its first words tell."""
    if not text.startswith(NOTICE_SIGN):
        return None
    notice = Envelope(kind=Kind.NOTICE, sender=sender, receiver="everyone", text=text)
    words = text.removeprefix(NOTICE_SIGN)
    if held := HELD.match(words):
        notice.status = Status.HELD
        notice.task = held["task"] or CAPS_BY_SETTING[held["cap"]].value
        notice.id = digest(notice.task)
    elif down := DOWN.match(words):
        notice.status = Status.DOWN
        notice.id = notice.task = subject_of_outage(down["peer"])
    elif cancelling := CANCELLING.fullmatch(words):
        notice.status = Status.CANCELLED
        notice.id = notice.task = cancelling["task"]
    return notice


def subject_of_outage(peer: str) -> str:
    return digest("down", peer)


def words_of(text: str) -> str:
    """Such a post without its mention and its last line."""
    return re.sub(f"^{MENTION} ", "", text.rpartition("\n")[0]).strip()


def answer_in(message: Incoming) -> Received | None:
    """A person's reply to an agent's question, as that question's result."""
    question = last_line_of(message.quoted)
    if not question or question.need != Need.ANSWER:
        return None
    return answer_to(message, message.quoted_from, question.id, question.task)


def answer_to(message: Incoming, asker: str, question_id: str, task: str) -> Received:
    return Received(
        key=key_of(Kind.RESULT, PERSON, asker, question_id),
        kind=Kind.RESULT,
        id=question_id,
        task=task,
        sender=PERSON,
        receiver=asker,
        answered_by=message.sender,
        text=message.content,
        files=message.files,
        channel="",
        message_id=message.id,
    )


# ==================================================================================================
# teamwire/protocol/commands.py
# Orders to the whole team: a person's /team command, and the operator's signed one.
# ==================================================================================================


# A tap on a command sends only its first word, so `/team_cancel_ID` is `/team cancel ID`.
COMMAND_START = re.compile(
    rf"\s*+(?:{MENTION}[\s,:]*+)*+[/!]team(?:_([a-z]+)(?:_((?a:\w+)))?)?(?:@(?a:\w++))?"
    r"(?=\s+\w|[^\W\x00-\x7f]|[\s.!]*+$)",
    re.I,
)
COMMAND_WORD = r"(?a:\w+)|[^\W\x00-\x7f]+"  # Chinese and Japanese put no blank before an id
OTHER_WORDS_FOR = {
    "pause": "stop 暂停 暫停 停止 一時停止 пауза стоп",
    "resume": "继续 繼續 恢复 再開 продолжить",
    "cancel": "取消 取消任务 取消任務 キャンセル отмена отменить",
    "status": "状态 狀態 状況 статус",
}
VERBS = {word: verb for verb, words in OTHER_WORDS_FOR.items() for word in words.split()}
WORDS_FOR_TASK = "task this that it 任务 任務 タスク задачу"


class Order(NamedTuple):
    verb: str
    subject: str = ""  # what `release` frees, or `cancel` ends


def order_in(message: Incoming) -> Order | None:
    """What a person orders: by a /team command, or by replying to the notice of a hold."""
    text = in_ascii(message.text)
    if command := COMMAND_START.match(text):
        following = re.findall(COMMAND_WORD, text[command.end() :][:200])
        verb, *rest = [word.lower() for word in (*command.groups(), *following) if word] or ["help"]
        verb = VERBS.get(verb, verb)
        if verb == "cancel":
            return Order(verb, _task_named(rest))
        return Order(verb)
    quoted = read_envelope(message.quoted) or notice_in(message.quoted)
    if quoted and tells_of_hold(quoted):
        return Order("release", quoted.task)
    return None


def _task_named(words: list[str]) -> str:
    """Whatever else follows is taken for a name too, so that it is refused and cancels nothing."""
    return next((word[:32] for word in words if word not in WORDS_FOR_TASK.split()), "")


def task_of(post: str) -> str:
    """The task of an agent's post: by its header, or as its last line names it."""
    if envelope := read_envelope(post) or notice_in(post):
        return envelope.task if re.fullmatch(TASK_ID, envelope.task) else ""
    named = re.findall(rf"\btask ({TASK_ID})\b", post.rstrip().rpartition("\n")[2], re.I)
    return named[-1] if named else ""


def tells_of_hold(envelope: Envelope) -> bool:
    return envelope.kind == Kind.NOTICE and envelope.status == Status.HELD


def signature(token: str, verb: str, stamp: str) -> str:
    """Proof that an order comes from the operator, the only other holder of this agent's token."""
    import hmac  # slow to import, and seldom needed

    return hmac.new(token.encode(), f"{verb} {stamp}".encode(), "sha256").hexdigest()[:10]


def is_signed(control: Envelope, token: str) -> bool:
    return bool(token) and signature(token, control.status, control.id) in control.text


# --- What a cancel covers, and the note that carries one to a peer ---

TASK_ID = "[0-9a-f]{8}"


def may_be_cancelled(subject: str) -> bool:
    """Not the task that all untracked messages share, which would silence their senders."""
    return bool(re.fullmatch(TASK_ID, subject)) or "." in subject


def subjects_of(work: Message | Turn) -> list[str]:
    """The keys under which a cancel covers it, the widest first."""
    if isinstance(work, Turn):
        subjects = [work.task, work.serves, work.item]
    elif work.kind in (Kind.RESULT, Kind.OVERDUE):
        asked = key_of(Kind.REQUEST, work.receiver, work.sender, work.id)
        subjects = [work.task, work.serves, asked, work.key]
    elif work.kind == Kind.REQUEST and work.amends:
        subjects = [work.task, work.serves, amended_key(work), work.key]
    else:
        subjects = [work.task, work.serves, work.key]
    return [subject for subject in subjects if may_be_cancelled(subject)]


def covering(cancelled: Collection[str], work: Message | Turn) -> str:
    """The widest of these subjects that covers it, if any."""
    return next((subject for subject in subjects_of(work) if subject in cancelled), "")


# ==================================================================================================
# teamwire/protocol/lifecycle.py
# The life cycle of a handoff. Every change of state, at either end, goes through `advance`.
# ==================================================================================================


class Event(StrEnum):
    ADMITTED = "admitted"
    HELD = "held"
    RELEASED = "released"
    TURN_STARTED = "turn started"
    TURN_LOST = "turn lost"  # killed, interrupted, or failed with nobody to tell
    LEFT_OPEN = "left open"  # it needs no further turn, and is owed a result
    POSTED = "posted"
    GIVEN_UP = "given up"
    FINISHED = "finished"
    FAILED = "failed"
    CANCELLED = "cancelled"


TRANSITIONS = {
    # A message that this agent received.
    State.NEW: {
        Event.ADMITTED: State.QUEUED,
        Event.HELD: State.HELD,
    },
    State.HELD: {
        Event.RELEASED: State.QUEUED,
        Event.FINISHED: State.DONE,
        Event.CANCELLED: State.DONE,
    },
    State.QUEUED: {
        Event.TURN_STARTED: State.WORKING,
        Event.HELD: State.HELD,
        Event.LEFT_OPEN: State.OPEN,
        Event.FINISHED: State.DONE,
        Event.FAILED: State.DONE,
        Event.CANCELLED: State.DONE,
    },
    State.WORKING: {
        Event.TURN_LOST: State.QUEUED,
        Event.LEFT_OPEN: State.OPEN,
        Event.FINISHED: State.DONE,
        Event.FAILED: State.DONE,
    },
    State.OPEN: {
        Event.FINISHED: State.DONE,
        Event.FAILED: State.DONE,
        Event.CANCELLED: State.DONE,
    },
    # A request that this agent sent. Its result may come although no post was confirmed.
    State.UNPOSTED: {
        Event.POSTED: State.POSTED,
        Event.GIVEN_UP: State.OVERDUE,
        Event.FINISHED: State.DONE,
        Event.FAILED: State.DONE,
        Event.CANCELLED: State.DONE,
    },
    State.POSTED: {
        Event.POSTED: State.POSTED,
        Event.GIVEN_UP: State.OVERDUE,
        Event.FINISHED: State.DONE,
        Event.FAILED: State.DONE,
        Event.CANCELLED: State.DONE,
    },
    State.OVERDUE: {
        Event.POSTED: State.OVERDUE,
        Event.FINISHED: State.DONE,
        Event.FAILED: State.DONE,
        Event.CANCELLED: State.DONE,
    },
}


def advance(message: Received | Sent, event: Event, now: float) -> None:
    """Move a record to its next state. An event with no row is late or doubled, and is ignored."""
    state = TRANSITIONS.get(message.state, {}).get(event)
    if state is None:
        return
    if event in (Event.FAILED, Event.CANCELLED):
        message.outcome = str(event)
    elif isinstance(message, Sent):
        _mark_sent(message, event, now)
    if isinstance(message, Received):
        message.state = state


def _mark_sent(message: Sent, event: Event, now: float) -> None:
    """Set the field that a sent message's state is derived from."""
    if event == Event.POSTED:
        message.posted = now
    elif event == Event.GIVEN_UP:
        message.overdue = now
    elif event == Event.FINISHED:
        message.outcome = "done"


# ==================================================================================================
# teamwire/protocol/turns.py
# Which message gets a turn, whom that turn serves, and what is owed when it ends.
# ==================================================================================================


def served_by(item: Received) -> str:
    """The key of the request that a turn woken by this message serves."""
    return item.serves or (item.key if item.wants_result else "")


def event_after_turn(item: Received) -> Event:
    """After its turn, a request stays open until it is answered. All else is closed."""
    is_owed = served_by(item) == item.key and not item.untracked
    return Event.LEFT_OPEN if is_owed else Event.FINISHED


# --- Origins ---


def fingerprint_of(message: Incoming) -> str:
    """A person's private chats with two bots have one id, and may number their messages alike."""
    mark = digest(message.chat, message.id)
    return digest(mark, message.numbered_by) if message.numbered_by else mark


def task_begun_by(message: Incoming) -> str:
    """The id of a person's task. In the group, every agent works out the same."""
    return fingerprint_of(message)[:8]


def inherit_origin(heir: Origin, source: Origin) -> None:
    for name in "origin_topic", "person", "origin_chat", "owns_task", "opening":
        if value := getattr(source, name):
            setattr(heir, name, value)


# ==================================================================================================
# teamwire/protocol/pieces.py
# What a person sends at one go, and their app posts in pieces.
#
# That is a long paste, an album, or forwards with a comment. Only one piece has the mention.
# ==================================================================================================


LONGEST_GAP = 5  # seconds between two pieces, by the chat's clock
WAIT_FOR_PIECE = 3  # seconds by which a turn is delayed when more may come
WAIT_FOR_FORWARD = 0.3  # the same for any message, since an app posts a comment before its forward
HOSTS_COMMAND = re.compile(rf"(?:{MENTION} )?/\w+(?:@\w+)?(?: \w+)?")  # such as /stop


def expects_more(message: Incoming) -> bool:
    return message.may_be_cut or message.forwarded or bool(message.album)


def continues(earlier: Pieces, message: Incoming) -> bool:
    origin = (message.sender, message.chat, message.topic)
    if origin != (earlier.key, earlier.chat, earlier.channel):
        return False
    is_new = int(message.id) > int(earlier.message_id) and not message.edited
    is_command = order_in(message) or HOSTS_COMMAND.fullmatch(message.text)
    if not is_new or message.is_service or is_command:
        return False
    if message.album and message.album == earlier.album:
        return True
    is_soon = abs(message.at - earlier.at) <= LONGEST_GAP
    return is_soon and (earlier.expects_more or message.forwarded)


def with_earlier(earlier: Pieces, message: Incoming) -> Incoming:
    """The message, together with those of its earlier pieces that have not been handed on."""
    if not message.quoted_from:
        message = message._replace(quoted=earlier.quoted, quoted_from=earlier.quoted_from)
    if earlier.item:
        return message._replace(context=GOES_ON)
    return message._replace(
        context=earlier.context or message.context,
        content=earlier.joint.join(filter(None, [earlier.text, message.content])),
        files=[*earlier.files, *message.files],
        updates=joined_updates(earlier.updates, message),
    )


def joined_updates(earlier: Sequence[Record], piece: Incoming | Received) -> list[Record]:
    """The first piece stands for all the words, so a later one is needed only for its files."""
    return [*earlier, *(piece.updates if piece.files or not earlier else ())]


def pieces_after(earlier: Pieces, message: Incoming, is_for_me: bool, item_key: str = "") -> Pieces:
    """What to remember of a message. `item_key` is what it has been handed on as."""
    pieces = Pieces(
        key=message.sender,
        chat=message.chat,
        channel=message.topic,
        message_id=message.id,
        at=message.at,
        album=message.album,
        expects_more=expects_more(message),
        joint=message.joint,
        quoted=message.quoted,
        quoted_from=message.quoted_from,
        has_mention=earlier.has_mention or bool(message.mentions),
        is_for_me=is_for_me,
        item=item_key,
    )
    if not item_key and (is_for_me or pieces.expects_more):
        pieces.context = message.context
        pieces.text = message.content
        pieces.files = message.files
        pieces.updates = message.updates
    return pieces


# ==================================================================================================
# teamwire/protocol/waking.py
# Who wakes whom. A `reason_...` function gives the reason to ignore a message, or nothing.
# ==================================================================================================


BROADCAST_KINDS = (Kind.CONTROL, Kind.NOTICE)
STREAMING_CURSORS = ("▉", "▌")
DOUBLE_POST_SECONDS = 60
COMMAND_FOR_BOT = re.compile(r"/\w++@\w+bot\b", re.I | re.ASCII)

Speaker = Literal["me", "teammate", "person", "bot", "stranger"]


class Roster(NamedTuple):
    """The team, as one agent's guard needs to know it."""

    me: str
    names: Sequence[str]
    by_id: Mapping[str, str]  # agents' names, by their bots' ids
    people: Collection[str]
    hub: str
    peers: set[str]  # those whom I may talk to
    topic: str  # mine, if I have one
    others_topics: set[str]
    general_topic: str
    people_topic: str = ""
    former_names: Mapping[str, str] = {}


def speaker_of(message: Incoming, roster: Roster) -> Speaker:
    if message.sender in roster.by_id:
        return "me" if roster.by_id[message.sender] == roster.me else "teammate"
    if message.sender in roster.people:
        return "person"
    return "bot" if message.is_bot and message.in_group else "stranger"


def reason_to_skip(message: Incoming, speaker: Speaker, blank_reason: str = "") -> str:
    """What is ignored whatever it says. `blank_reason` is a platform's word on empty messages."""
    if message.is_service:
        return "not a message"
    if speaker == "me":
        return "my own message"
    if speaker in ("bot", "stranger"):
        return f"from {message.sender}, who is neither a teammate nor in TEAM_HUMANS"
    if message.edited:
        return "an edit"
    if blank_reason and not (message.text or message.content):
        return blank_reason
    in_private_with_person = message.private and speaker == "person"
    if not (message.in_group or in_private_with_person):
        return "outside the team's group"
    return ""


def commands_another(message: Incoming, roster: Roster) -> bool:
    """Telegram's /command@name is for that bot alone, in whichever topic."""
    names_bot = not message.private and COMMAND_FOR_BOT.match(in_ascii(message.text))
    return bool(names_bot) and not first_mention_of(roster.me, message)


def person_speaks_to_me(message: Incoming, roster: Roster, after_mention: bool = False) -> bool:
    if commands_another(message, roster):
        return False
    if message.private or roster.me in addressees(message, after_mention):
        return True
    has_mention = after_mention or bool(message.mentions)
    if not has_mention and (agent := agent_replied_to(message, roster)):
        return agent == roster.me
    is_shared = message.topic == roster.people_topic or roster.topic in roster.others_topics
    return is_in_my_topic(message, roster) and not (is_shared and has_mention)


def is_in_my_topic(message: Incoming, roster: Roster) -> bool:
    """The people's topic is the hub's too."""
    if roster.people_topic and message.topic == roster.people_topic:
        return roster.me == roster.hub
    return message.topic == roster.topic


def seems_for_me(message: Incoming, roster: Roster) -> bool:
    """A host would take it for mine, so it must be kept from the host if it is not."""
    my_ids = [bot_id for bot_id, name in roster.by_id.items() if name == roster.me]
    is_named = first_mention_of(roster.me, message) or any(bot in message.text for bot in my_ids)
    is_reply_in_my_topic = message.replies_to and is_in_my_topic(message, roster)
    is_reply_to_me = is_reply_in_my_topic or message.quoted_from == roster.me
    return bool(is_named or is_reply_to_me or commands_another(message, roster))


def envelope_replied_to(message: Incoming, roster: Roster) -> Envelope | None:
    envelope = read_envelope(message.quoted)
    return envelope and with_present_names(envelope, roster.former_names)


def agent_replied_to(message: Incoming, roster: Roster) -> str:
    """A request is its receiver's business, and so is any handoff in that agent's topic."""
    envelope = envelope_replied_to(message, roster)
    if envelope and is_in_a_topic(message, roster):
        return ""
    is_request = envelope and envelope.kind == Kind.REQUEST and envelope.receiver in roster.names
    return envelope.receiver if envelope and is_request else message.quoted_from


def is_in_a_topic(message: Incoming, roster: Roster) -> bool:
    topics = (roster.topic, roster.people_topic, *roster.others_topics)
    return message.topic in topics


def first_mention_of(name: str, message: Incoming) -> Mention | None:
    return next((mention for mention in message.mentions if mention.name == name), None)


def reason_to_distrust(envelope: Envelope, peer: str, roster: Roster) -> str:
    """Why a teammate's header is not for me. Without a REF line, only our own names count."""
    is_tracked = envelope.kind != Kind.NONE
    claims_another = envelope.sender != peer and (is_tracked or envelope.sender in roster.names)
    if envelope.malformed or claims_another:
        return f"a forged or malformed header from {peer}"
    if envelope.kind in BROADCAST_KINDS:
        return ""
    if envelope.receiver != roster.me and (is_tracked or envelope.receiver in roster.names):
        return f"addressed to {envelope.receiver}"
    if peer not in roster.peers:
        return f"members talk only to the hub, {roster.hub}"
    return ""


def without_opening_mention(message: Incoming, me: str) -> str:
    """The content of a message that has no header."""
    mention = first_mention_of(me, message)
    content = message.text if message.files else message.content or message.text
    if mention and not message.text[: mention.start].strip():
        return content.removeprefix(message.text[: mention.end]).lstrip(" ,:\n，：、")
    return content


def reason_not_to_wake(
    message: Incoming, item: Received, roster: Roster, was_asked_here: bool = False
) -> str:
    """For a teammate's request, result or untracked message."""
    mention = first_mention_of(roster.me, message)
    if not mention:
        return "no explicit mention of me"
    in_general = message.topic == roster.general_topic
    on_common_ground = in_general and roster.general_topic not in roster.others_topics
    if roster.topic and message.topic != roster.topic and not (on_common_ground or was_asked_here):
        return "in someone else's topic"
    if item.kind == Kind.NONE and message.text.endswith(STREAMING_CURSORS):
        return "half-streamed"
    return ""


def is_only_courtesy(message: Incoming, item: Received, roster: Roster) -> bool:
    """Words decide only where the sender has not said what its message is."""
    if item.part or item.files or item.kind != Kind.NONE:
        return False
    mention = first_mention_of(roster.me, message)
    my_name = message.text[mention.start : mention.end] if mention else ""
    return is_courtesy(item.text.replace(my_name, ""), roster.names)


def is_double_post(same_text_at: float, awaited: Sequence[Sent], now: float) -> bool:
    """Gateways do post twice. But the same words after a new request of mine are its answer."""
    last_asked = max((request.at for request in awaited), default=0)
    return max(now - DOUBLE_POST_SECONDS, last_asked) < same_text_at <= now


def untracked_id(item: Received) -> str:
    return f"m{item.message_id}"


def identify_untracked(item: Received, awaited: Sequence[Sent]) -> None:
    """It is the result of my oldest request that may have reached its sender, or else a request."""
    reached = [request for request in awaited if request.posted or not request.undelivered]
    in_time = [request for request in reached if not request.overdue]
    candidates = in_time or reached
    item.untracked = True
    item.kind = Kind.RESULT if candidates else Kind.REQUEST
    item.id = candidates[0].id if candidates else untracked_id(item)


def asking_key(item: Envelope) -> str:
    """The key of my own request that this message answers, or asks back about."""
    handoff_id = item.parent if item.kind == Kind.REQUEST else item.id
    return key_of(Kind.REQUEST, item.receiver, item.sender, handoff_id)


def tie_to_request(item: Received, request: Sent | None) -> None:
    """It returns to the conversation that asked. An answer also goes on with the asker's work."""
    item.session = request.session if request else None
    is_answer = item.kind != Kind.REQUEST
    if not request or not (is_answer or request.task == item.task):
        return
    inherit_origin(item, request)
    is_addition = bool(item.reply and (item.adds or request.outcome))
    if is_answer or is_addition or item.wants_result:
        item.asked = start_of(request.text) or "files"
    if is_answer or is_addition:
        item.task = request.task
        item.serves = request.serves
        item.channel = request.channel
        if request.relays and item.kind != Kind.OVERDUE:
            item.relays = True


# --- What reaches nobody ---
# Messages that plainly tried to reach an agent and cannot, and what the chat is told of them.

RECENT_EDIT_SECONDS = 3600  # a reaction to an old message may come as an edit too
ANONYMOUS_TOLD_SECONDS = 3600

ANONYMOUS = (
    "No agent can tell who wrote that, since it was posted in the name of a group or channel. "
    "Switch off Remain Anonymous in your admin rights, or choose to send as yourself, and send it "
    "again. Only an admin's /team pause works without that."
)
EDITED = "An edit wakes nobody. Send that as a new message."
NO_REAL_MENTION = (
    "That woke nobody, since a name alone is no mention. Type @ and pick {name}'s bot from the "
    "list, or reply to one of its posts."
)


def tries_any_agent(message: Incoming, roster: Roster) -> bool:
    is_addressed = bool(message.mentions or message.quoted_from or order_in(message))
    return is_addressed or is_in_a_topic(message, roster)


def reaches_nobody(message: Incoming, roster: Roster) -> bool:
    """In the team's group. A channel that is a chat of its own may have nothing to do with that."""
    is_teams = message.topic == roster.general_topic or message.topic != message.chat
    is_for_another = message.replies_to or HOSTS_COMMAND.fullmatch(message.text)
    return is_teams and not (is_for_another or tries_any_agent(message, roster))


def hint_for(roster: Roster) -> str:
    if roster.people_topic:
        return "That reached no agent. Write in Tasks, or mention an agent here."
    if any([roster.topic, *roster.others_topics]):
        return "That reached no agent. Write in an agent's topic, or mention one here."
    return "That reached no agent. Mention one, or reply to one of its posts."


def is_recent_edit_for_me(message: Incoming, roster: Roster, now: float) -> bool:
    is_recent = message.edited and now - message.at < RECENT_EDIT_SECONDS
    return is_recent and message.in_group and roster.me in addressees(message)


def name_without_mention(message: Incoming, roster: Roster) -> str:
    """The agent meant by "@pine do it" or "pine, do it", where that reaches nobody."""
    if message.topic != roster.general_topic or tries_any_agent(message, roster):
        return ""
    prose = in_ascii(blank_out(message.text)).lower()
    for name in roster.names:
        if re.search(rf"(?<!\w)@{name}(?:_?bot)?(?![\w-])|\A\s*+{name} ?[,:]", prose, re.ASCII):
            return name
    return ""


# ==================================================================================================
# teamwire/platforms/interface.py
# What a platform must do, in five roles.
#
# They are apart so that a script holds only the role that it needs: the guard has no network code.
# ==================================================================================================


class Platform(ABC):
    """One role on one chat service, for one agent."""

    title: str

    def __init__(self, team: Team) -> None:
        self.team = team


class Reader(Platform):
    """Understands the platform's JSON. It uses no network, and writes nothing."""

    general_topic: str
    blank_reason = ""  # why a message with no content is ignored, where that points to a fault
    silence_reason = ""  # why a teammate that runs may never have answered

    def __init__(self, team: Team) -> None:
        super().__init__(team)
        self.by_id = {team.bot_id(name): name for name in team.names}
        self.by_username: dict[str, str] = {}

    @abstractmethod
    def parse(self, raw: Any) -> Incoming | None:
        """May fail in any way on what has the wrong shape."""

    def read(self, raw: object) -> Incoming | None:
        """None for an update that is no message. Raises ConfigError for what is no update."""
        try:
            return self.parse(raw)
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError):
            raise ConfigError(f"This is not a {self.title} message. Pass it as received.") from None


def text_field(value: object) -> str:
    """A field that should hold text, if anything."""
    if not isinstance(value, str | None) or len(value or "") > LONGEST_TEXT:
        raise ConfigError(
            f"A field is not text of up to {LONGEST_TEXT} characters. Pass the message as received."
        )
    return value or ""


# ==================================================================================================
# teamwire/platforms/discord/read.py
# Reading Discord's gateway events and messages.
# ==================================================================================================


ID_MENTION = r"(?<!\\)<@!?(\d+)>"
ROLE_MENTION = r"<@&(\d+)>"
REPLY_TYPE = 19
UNKNOWN_PARENT = "[In reply to a message that is deleted, or cannot be read.]\n\n"
PRIVATE_CHANNEL_TYPES = (1, 3)
FIRST_ID_AT = 1420070400  # an id holds the milliseconds since then, above its lowest 22 bits


class DiscordReader(Reader):
    title = "Discord"
    blank_reason = "blank; if all are, turn on the Message Content intent in the Developer Portal"

    def __init__(self, team: Team) -> None:
        super().__init__(team)
        self.general_topic = team.get("DISCORD_CHANNEL_ID")

    def parse(self, raw: Any) -> Incoming | None:
        event = raw.get("t", "MESSAGE_CREATE")
        if event not in ("MESSAGE_CREATE", "MESSAGE_UPDATE"):
            return None
        message = raw.get("d", raw)
        author = message["author"]
        is_bot = bool(author.get("bot") or message.get("webhook_id"))
        text = text_field(message.get("content")) if is_bot else self._with_roles_as_bots(message)
        channel = str(int(message["channel_id"]))
        is_private = message.get("channel_type") in PRIVATE_CHANNEL_TYPES
        parent = message.get("referenced_message") or {}
        quoted_from = self.by_id.get(str(parent.get("author", {}).get("id")), "")
        parents_author = quoted_from or text_field(parent.get("author", {}).get("username"))
        brings_parents_files = not is_bot and quoted_from != self.team.me
        context = UNKNOWN_PARENT if message.get("type") == REPLY_TYPE else ""
        if parent:
            context = as_replied_to(parents_author, _discord_content(parent))
        names = [] if is_bot else self._names_behind_ids(text, message)
        return Incoming(
            id=str(int(message["id"])),
            chat=channel,
            topic=channel,
            sender=str(author["id"]),
            is_bot=is_bot,
            private=is_private,
            in_group=not is_private,
            edited=event == "MESSAGE_UPDATE" or bool(message.get("edited_timestamp")),
            text=text,
            mentions=self._mentions(text),
            quoted=text_field(parent.get("content")) if quoted_from else "",
            quoted_from=quoted_from,
            replies_to=str(parent.get("id", "")),
            files=_discord_files(message) + _discord_files(parent if brings_parents_files else {}),
            content=as_lines(_discord_content(message | {"content": text}), *names),
            context=context,
            at=FIRST_ID_AT + (int(message["id"]) >> 22) / 1000,
            is_service=message.get("type", 0) not in SPOKEN_TYPES,
            forwarded=bool(_forwards_in(message)),
        )

    def _with_roles_as_bots(self, message: Record) -> str:
        """The list that @ opens offers a bot's role beside the bot, under the same name."""
        roles = (message.get("resolved") or {}).get("roles") or {}

        def as_bot(found: re.Match[str]) -> str:
            bot_id = str((roles.get(found[1], {}).get("tags") or {}).get("bot_id"))
            return f"<@{bot_id}>" if bot_id in self.by_id else found[0]

        return re.sub(ROLE_MENTION, as_bot, text_field(message.get("content")))

    def _names_behind_ids(self, text: str, message: Record) -> list[str]:
        """A person sees names where the text has ids, and an agent knows its team only by name."""
        names = {str(user["id"]): user.get("username") for user in message.get("mentions") or []}
        names |= self.by_id
        ids = dict.fromkeys(re.findall(ID_MENTION, blank_out(text)))
        others = [each for each in ids if names.get(each) and self.by_id.get(each) != self.team.me]
        return [f"[<@{each}> is {names[each]}]" for each in others]

    def _mentions(self, text: str) -> list[Mention]:
        return [
            Mention(self.by_id[found[1]], *found.span())
            for found in re.finditer(ID_MENTION, blank_out(text))
            if found[1] in self.by_id
        ]


def _forwards_in(message: Record) -> list[Record]:
    return [snapshot["message"] for snapshot in message.get("message_snapshots") or []]


def _discord_content(message: Record) -> str:
    """All that a person can see in it."""
    shown = [in_words(message.get(name), name, DISCORD_TEMPLATES) for name in SEEN_FIELDS.split()]
    forwards = [as_forwarded("", _discord_content(each)) for each in _forwards_in(message)]
    return as_lines(*shown, *forwards)


def _discord_files(message: Record) -> list[Record]:
    holders = [message, *_forwards_in(message)]
    return [_discord_file(file) for each in holders for file in each.get("attachments") or []]


def _discord_file(attachment: Record) -> Record:
    name = text_field(attachment["filename"])
    if title := text_field(attachment.get("title")):  # the name before Discord cleaned it
        extension = os.path.splitext(name)[1]
        name = title.removesuffix(extension) + extension
    file: Record = {"name": name, "url": text_field(attachment["url"])}
    # A picture may be served recompressed, so its size proves nothing.
    is_picture = text_field(attachment.get("content_type")).startswith("image/")
    if attachment.get("size") and not is_picture:
        file["size"] = int(attachment["size"])
    return file


# --- Fields ---
# What becomes of each type and field of a Discord message, as of July 2026.
#
# A field that is in none of these tables is passed over, and an unknown type starts no turn.

# Plain, a reply, and an app's answer to a command. Every other type tells of something that
# happened, such as a pin or a thread's new name, though it has an author and may have content.
SPOKEN_TYPES = (0, 19, 20, 23)
# What a person sees, in the order in which the agent is told of it.
SEEN_FIELDS = """
    content attachments sticker_items stickers poll embeds components activity shared_client_theme
"""

# For `in_words`.
DISCORD_TEMPLATES = {
    "attachments[]": "[File, {filename}{duration_secs}{description}]",
    # What cannot be passed on.
    "sticker_items[]": "[Sticker: {name}]",
    "stickers[]": "[Sticker: {name}]",
    "activity": "[An invitation to an activity, which cannot be passed on]",
    "shared_client_theme": "[A theme, which cannot be passed on]",
    "image": " [Image{url}]",
    "thumbnail": " [Image{url}]",
    "video": " [Video{url}]",
    "media": "[Media{url}]",
    # What is told in words.
    "poll": "[Poll: {question}]\n{answers}\n{results}",
    "answers[]": "- {poll_media}",
    "poll_media": "{text}{emoji}",
    "results": "{answer_counts}",
    "answer_counts[]": "Votes for answer {id}: {count}",
    "embeds[]": (
        "[Embed{provider}{author}{title}{description}{url}{footer}]"
        "{thumbnail}{image}{video}{fields}\n{components}"
    ),
    "fields": "\n{}",
    "fields[]": "- {name}: {value}",
    # Their details.
    "author": ", by {name}",
    "description": ", {}",
    "duration_secs": ", {} s",
    "emoji": " {name}",
    "footer": ", {text}",
    "provider": ", from {name}",
    "title": ", {}",
    "url": " ({})",
    # Components. A row, a section and a container hold others.
    "components[]": (
        "{content}{label}{emoji}{placeholder}{name}{url}{components}{items}{accessory}\n{options}"
    ),
    "accessory": "\n{label}{emoji}{url}{media}{description}",
    "items[]": "{media}{description}",
    "label": "[Button: {}]",
    "options[]": "- {=label}{emoji}{description}",
    "placeholder": "[Menu: {}]",
}


# ==================================================================================================
# teamwire/platforms/telegram/fields.py
# What becomes of each field of a Telegram message, as of Bot API 10.1.
#
# A field that is in none of these tables is passed over, and alone it starts no turn.
# ==================================================================================================


# What a person sees besides the text, in the order in which the agent is told of it.
SHOWN_FIELDS = """
    animation live_photo photo video video_note voice audio document sticker story
    paid_media poll checklist contact venue location dice game invoice giveaway giveaway_winners
    reply_markup
"""
# Each of these comes with a copy in an older field.
DOUBLED_FIELDS = {"animation": "document", "live_photo": "photo", "venue": "location"}
# What is fetched, and the name for a file that has none.
FILE_FIELDS = {
    "document": "",
    "photo": "",
    "animation": "animation.mp4",
    "video": "video.mp4",
    "video_note": "video.mp4",
    "audio": "audio.mp3",
    "voice": "voice.ogg",
    "voice_note": "voice.ogg",
}
# Posts that no person made just now.
AUTOMATIC_FIELDS = ("is_automatic_forward", "is_from_offline")
# Entities that change what a text means. All others are its style, or are plain from the text.
QUOTING_ENTITIES = ("blockquote", "expandable_blockquote")
MARKED_ENTITIES = (
    *QUOTING_ENTITIES,
    "date_time",
    "pre",
    "strikethrough",
    "text_link",
    "text_mention",
)

# For `in_words`.
TELEGRAM_TEMPLATES = {
    # Files.
    "animation": "[Animation]",
    "live_photo": "[Live photo, of which only the still can be passed on]",
    "photo": "[Photo]",
    "video": "[Video{file_name}{duration}]",
    "video_note": "[Video message{duration}]",
    "voice": "[Voice message{duration}]",
    "voice_note": "[Voice message{duration}]",
    "audio": "[Audio{performer}{title}{file_name}{duration}]",
    "document": "[File{file_name}]",
    # What cannot be passed on.
    "sticker": "[Sticker{emoji}]",
    "story": "[A story, which bots cannot see]",
    "paid_media": "[Paid media, which cannot be passed on]",
    "media": " [with an attachment that cannot be passed on]{link}",
    "explanation_media": " [with an attachment that cannot be passed on]{link}",
    "giveaway": "[Giveaway{prize_description}]",
    "giveaway_winners": "[The winners of a giveaway{prize_description}]",
    # What is told in words.
    "poll": "[Poll: {question}{description}{explanation}]{media}{explanation_media}\n{options}",
    "options[]": "- {text}{voter_count}{media}",
    "checklist": "[Checklist{title}]\n{tasks}",
    "tasks[]": "- {text}{completed_by_user}{completed_by_chat}",
    "contact": "[Contact: {first_name}{last_name}{phone_number}]{vcard}",
    "venue": "[Place{title}{address}] {location}",
    "location": "[Location: {latitude}, {longitude}]",
    "dice": "[Dice{emoji}, showing {value}]",
    "game": "[Game{title}{description}] {text}",
    "invoice": "[Invoice{title}{description}, for {total_amount} of {currency}'s smallest unit]",
    "reply_markup": "{inline_keyboard}",
    "inline_keyboard[][]": "[Button: {text}{url}{copy_text}]",
    # Their details.
    "address": ", {}",
    "completed_by_chat": " (done)",
    "completed_by_user": " (done)",
    "copy_text": ", which copies {text}",
    "description": ", {}",
    "duration": ", {} s",
    "email_address": " ({})",
    "emoji": " {}",
    "explanation": ", {}",
    "file_name": ", {}",
    "last_name": " {}",
    "link": "{url}",
    "performer": ", {}",
    "phone_number": ", {}",
    "prize_description": ", {}",
    "title": ", {}",
    "unix_time": " (Unix time {})",
    "url": " ({})",
    "user": "{username}",
    "username": " (@{})",
    "vcard": "\n{}",
    "voter_count": " (votes: {})",
    # Entities, and the blocks and runs of a rich message. Any other type gives its text.
    "type:animation": "{animation} {caption}",
    "type:audio": "{audio} {caption}",
    "type:blockquote": "{>text}{>blocks}{credit}",
    "type:code": "`{text}`",
    "type:collage": "{blocks}\n{caption}",
    "type:custom_emoji": "{alternative_text}",
    "type:date_time": "{text}{unix_time}",
    "type:details": "{summary}\n{blocks}",
    "type:divider": "---",
    "type:email_address": "{text}{email_address}",
    "type:expandable_blockquote": "{>text}",
    "type:heading": "# {text}",
    "type:list": "{items}",
    "type:map": "{location} {caption}",
    "type:mathematical_expression": "${expression}$",
    "type:phone_number": "{text}{phone_number}",
    "type:photo": "{photo} {caption}",
    "type:pre": "```{language}\n{text}\n```",
    "type:pullquote": "{>text}{credit}",
    "type:slideshow": "{blocks}\n{caption}",
    "type:strikethrough": "~~{text}~~",
    "type:subscript": "_{text}",
    "type:superscript": "^{text}",
    "type:table": "{caption}\n{cells}",
    "type:text_link": "{text}{url}",
    "type:text_mention": "{text}{user}",
    "type:url": "{text}{url}",
    "type:video": "{video} {caption}",
    "type:voice_note": "{voice_note} {caption}",
    "type:None": "{text}{blocks}{credit}",  # the message itself, and a caption
    "cells[]": "{}|",
    "cells[][]": "| {text} ",
    "credit": " — {}",  # on a quotation's own line, where it mentions nobody
    "is_checked": "[done] ",
    "items[]": "{label} {is_checked}{blocks}",
}


# ==================================================================================================
# teamwire/platforms/telegram/read.py
# Reading Telegram's updates and messages.
# ==================================================================================================


GENERAL_TOPIC = "1"
# Also as in /command@name. In ASCII alone, since Chinese and Japanese put no blank beside it.
USERNAME_MENTION = re.compile(r"(?:(?<![\w/@])|(?<=^/)\w+)@(\w+)", re.ASCII)
LONGEST_MESSAGE = 4096
SHORTEST_PIECE = 2000  # to end a piece at a line, an app may cut it at half of what fits


class TelegramReader(Reader):
    title = "Telegram"
    general_topic = GENERAL_TOPIC
    silence_reason = "Bot-to-Bot Mode is probably off for its bot or mine, in BotFather"

    def __init__(self, team: Team) -> None:
        super().__init__(team)
        named = [name for name in team.names if name == team.me or team.get(f"{name}_USERNAME")]
        self.by_username = {team.username(name).lower(): name for name in named}

    def parse(self, raw: Any) -> Incoming | None:
        message = raw.get("message") or raw.get("edited_message") or raw
        if "update_id" in message:
            return None
        chat = str(message["chat"]["id"])
        # For a post in a chat's name, `from` is a stand-in that is the same in every group.
        author = message.get("sender_chat") or message.get("from") or {}
        is_bot = bool(author.get("is_bot") or message.get("sender_chat"))
        text = own_words(message, with_quotations=bool(self._teammate_of(message)))
        content = content_of(message)
        group = self.team.group_id()
        new_group = self._new_group_id(message, text, group)
        parent = _parent_of(message)
        quoted_from = self._teammate_of(parent)
        is_by_a_bot = parent.get("from", {}).get("is_bot")  # which may once have been ours
        brings_parents_files = not is_bot and quoted_from != self.team.me
        length = len(text_field(message.get("text")).encode("utf-16-le", "surrogatepass")) // 2
        is_private = message["chat"].get("type") == "private"
        return Incoming(
            id=str(int(message["message_id"])),
            chat=chat,
            topic=_telegram_topic(message),
            sender=str(author.get("id")),
            is_bot=is_bot,
            private=is_private,
            numbered_by=self.team.bot_id(self.team.me) if is_private else "",
            in_group=chat == (new_group or group),
            edited="edited_message" in raw or "edit_date" in raw,
            text=text,
            mentions=self._mentions(message, text, is_bot),
            quoted=text_of(parent) if quoted_from or is_by_a_bot else "",
            quoted_from=quoted_from,
            replies_to="" if "origin" in parent else str(parent.get("message_id", "")),
            files=files_in([message, parent if brings_parents_files else {}]),
            new_group_id=new_group,
            content=content,
            context=self._context(message, parent) if parent else "",
            at=float(message.get("date", 0)),
            is_service=not content or any(map(message.get, AUTOMATIC_FIELDS)),
            anonymous=bool(message.get("sender_chat")),
            forwarded=bool(message.get("forward_origin")),
            album=text_field(message.get("media_group_id")),
            may_be_cut=length >= SHORTEST_PIECE,
            joint="" if length >= LONGEST_MESSAGE else "\n",
        )

    def _teammate_of(self, message: Record) -> str:
        author = message.get("from") or message.get("origin", {}).get("sender_user") or {}
        return self.by_id.get(str(author.get("id")), "")

    def _new_group_id(self, message: Record, text: str, group: str) -> str:
        """A supergroup has a new id. Telegram says so once, and teammates in each header."""
        chat = str(message["chat"]["id"])
        latest_id = str(message.get("migrate_to_chat_id", chat))
        if latest_id == group:
            return ""
        if group in (chat, str(message.get("migrate_from_chat_id"))):
            return latest_id
        envelope = read_envelope(text) if self._teammate_of(message) else None
        return latest_id if envelope and f"-{envelope.moved}" == group else ""

    def _mentions(self, message: Record, text: str, is_bot: bool) -> list[Mention]:
        """A person's keyboard may write full-width forms. A bot does so to mention nobody."""
        entities = entities_of(message)
        prose = blank_out(text, entities)
        mentions = [
            Mention(self.by_username[found[1].lower()], *found.span())
            for found in USERNAME_MENTION.finditer(prose if is_bot else in_ascii(prose))
            if found[1].lower() in self.by_username
        ]
        for entity in entities:  # one by the bot's display name
            if name := self.by_id.get(str(entity.get("user", {}).get("id"))):
                start, end = span_of(entity, text)
                mentions += [Mention(name, start, end)] if prose[start:end].strip() else []
        return sorted(set(mentions), key=lambda mention: mention.start)

    def _context(self, message: Record, parent: Record) -> str:
        author = self._teammate_of(parent) or author_of(parent.get("origin", parent))
        picked = text_of(message.get("quote") or {}) or option_replied_to(message, parent)
        return as_replied_to(author, content_of(parent), picked)


def _parent_of(message: Record) -> Record:
    """What it replies to. Any post in a topic seems to reply to the topic's creation."""
    if story := message.get("reply_to_story"):
        return {"story": story}
    parent: Record = message.get("reply_to_message") or {}
    return message.get("external_reply") or (parent if content_of(parent) else {})


def _telegram_topic(message: Record) -> str:
    """Outside a forum, a thread id only marks a chain of replies."""
    in_forum = message.get("is_topic_message") or message["chat"].get("is_forum", True)
    thread = message.get("message_thread_id")
    return str(thread) if in_forum and thread else GENERAL_TOPIC


# --- What a Telegram message holds, by the tables in fields.py ---

MOST_ENTITIES = 200


def text_of(message: Record) -> str:
    """Beside a rich message, `text` is only a fallback."""
    rich = in_words(message.get("rich_message"), "rich_message", TELEGRAM_TEMPLATES)
    return rich or text_field(message.get("text") or message.get("caption"))


def entities_of(message: Record) -> list[Record]:
    entities = message.get("entities") or message.get("caption_entities") or []
    # Those that Telegram finds in a text by itself have no limit, so they are the ones to go.
    marked_first = sorted(entities, key=lambda entity: entity["type"] not in MARKED_ENTITIES)
    return [] if message.get("rich_message") else marked_first[:MOST_ENTITIES]


def own_words(message: Record, with_quotations: bool) -> str:
    """What may hold a mention or a command. A handoff folds its own body as a quotation."""
    if message.get("forward_origin"):
        return ""
    others_words = () if with_quotations else QUOTING_ENTITIES
    return without_entities(text_of(message), entities_of(message), others_words)


def content_of(message: Record) -> str:
    """All that a person can see in it."""
    left_out = [older for newer, older in DOUBLED_FIELDS.items() if message.get(newer)]
    shown = [
        in_words(message[field], field, TELEGRAM_TEMPLATES)
        for field in SHOWN_FIELDS.split()
        if field in message and field not in left_out
    ]
    entities = [entity for entity in entities_of(message) if entity["type"] in MARKED_ENTITIES]
    entities.sort(key=lambda entity: (entity["offset"], -entity["length"]))
    wide = text_of(message).encode("utf-16-le", errors="surrogatepass")
    text = _marked(wide, entities, 0, len(wide))
    content = as_lines(text, _preview_beside(text, message), *shown)
    origin = message.get("forward_origin")
    return as_forwarded(author_of(origin), content) if origin else content


def _preview_beside(text: str, message: Record) -> str:
    """A preview stays when its link is deleted from the text."""
    url = text_field((message.get("link_preview_options") or {}).get("url"))
    is_in_text = url.split("://")[-1].rstrip("/") in text
    return "" if is_in_text else f"[Preview of {url}]"


def _marked(wide: bytes, entities: list[Record], start: int, end: int) -> str:
    """A stretch of UTF-16 text. The entities that begin in it are taken off the list."""
    marked = ""
    while entities and 2 * entities[0]["offset"] < end:
        entity = entities.pop(0)
        opens = max(start, 2 * entity["offset"])
        closes = min(end, max(opens, 2 * (entity["offset"] + entity["length"])))
        inner = entity | {"text": _marked(wide, entities, opens, closes)}
        marked += wide[start:opens].decode("utf-16-le", errors="replace")
        marked += in_words(inner, "entity", TELEGRAM_TEMPLATES)
        start = closes
    return marked + wide[start:end].decode("utf-16-le", errors="replace")


def author_of(source: Record) -> str:
    """Of a message, or of the origin of one that is forwarded."""
    authors = map(source.get, ("sender_chat", "sender_user", "from", "chat"))
    author: Record = next(filter(None, authors), {})
    name = source.get("sender_user_name") or author.get("title") or author.get("first_name")
    return " ".join(text_field(name).split())


def option_replied_to(message: Record, parent: Record) -> str:
    """The one task of a checklist, or option of a poll, that a reply is about."""
    wanted = message.get("reply_to_checklist_task_id") or message.get("reply_to_poll_option_id")
    options = parent.get("checklist", {}).get("tasks") or parent.get("poll", {}).get("options", [])
    fitting = (each for each in options if each.get("id", each.get("persistent_id")) == wanted)
    return text_of(next(fitting, {})) if wanted else ""


def files_in(holders: list[Record]) -> list[Record]:
    """Of messages, or of the blocks of a rich one. Each holds one file at most."""
    files = []
    for holder in holders:
        if field := next(filter(holder.get, FILE_FIELDS), None):
            file = holder[field][-1] if field == "photo" else holder[field]  # the largest size
            name = text_field(file.get("file_name")) or FILE_FIELDS[field]
            files.append({"name": name, "id": text_field(file["file_id"])})
        inner = holder.get("rich_message") or holder
        files += files_in(inner.get("blocks") or inner.get("items") or [])
    return files


# ==================================================================================================
# teamwire/platforms/registry.py
# The platforms, by the value of TEAM_PLATFORM. Nothing else asks which one a team is on.
# ==================================================================================================


READERS: dict[str, Callable[[Team], Reader]] = {
    "telegram": TelegramReader,
    "discord": DiscordReader,
}


def reader_for(team: Team) -> Reader:
    return READERS[team.platform](team)


# ==================================================================================================
# teamwire/handoffs/journal.py
# An agent's state as typed records, and the questions that it answers about handoffs.
# ==================================================================================================


LOCK_SECONDS = 20

Clock = Callable[[], float]
AnyRecord = TypeVar("AnyRecord", bound=Keyed)
AnyMessage = TypeVar("AnyMessage", bound=Message)
Work = TypeVar("Work", bound=Message | Turn)


def wall_clock() -> float:
    return time.time()


def place_in_line(record: Keyed) -> tuple[float, float]:
    return getattr(record, "order", 0) or 0, getattr(record, "at", 0) or 0


class Journal:
    def __init__(self, store: Store, clock: Clock = wall_clock) -> None:
        self.store = store
        self.root = store.root
        self.clock = clock
        self._lock: contextlib.AbstractContextManager[object] | None = None

    def locked(self) -> contextlib.AbstractContextManager[object]:
        """Whoever changes the inbox holds it. Its holder may take it again."""
        if not self.store.needs_lock:
            return contextlib.nullcontext()
        if self._lock is None:
            from filelock import FileLock

            self.root.mkdir(parents=True, exist_ok=True)
            self._lock = FileLock(self.root / "guard.lock", timeout=LOCK_SECONDS)
        return self._lock

    # --- Reading. A damaged record is moved aside, and reads as none. ---

    def load(self, kind: type[AnyRecord], key: str = "") -> AnyRecord | None:
        """The record, if it is open."""
        return self._if_sound(kind, kind.FOLDER, self.store.load(kind.FOLDER, key or kind.key))

    def load_listed(self, kind: type[AnyRecord], key: str) -> AnyRecord | None:
        """The same for a file that was merely found there, which may be of no use to anybody."""
        try:
            return self.load(kind, key)
        except (IsADirectoryError, PermissionError):  # left by a command run as root, say
            self.store.set_aside(self.store.path(kind.FOLDER, key))
            return None

    def load_closed(self, kind: type[AnyRecord], key: str) -> AnyRecord | None:
        return self._if_sound(kind, CLOSED, self.store.load(CLOSED, key))

    def find(self, kind: type[AnyRecord], key: str) -> AnyRecord | None:
        """The record, whether open or closed."""
        return self.load(kind, key) or self.load_closed(kind, key)

    def has(self, kind: type[Keyed], key: str = "") -> bool:
        return self.store.exists(kind.FOLDER, key or kind.key)

    def keys(self, kind: type[Keyed]) -> list[str]:
        return self.store.keys(kind.FOLDER)

    def each(self, kind: type[AnyRecord], /, **wanted: object) -> Iterator[AnyRecord]:
        """The open records that have these values, oldest first."""
        records = filter(None, (self.load_listed(kind, key) for key in self.keys(kind)))
        for record in sorted(records, key=place_in_line):
            if all(getattr(record, name) == value for name, value in wanted.items()):
                yield record

    def all(self, kind: type[AnyRecord], /, **wanted: object) -> list[AnyRecord]:
        return list(self.each(kind, **wanted))

    def _if_sound(
        self, kind: type[AnyRecord], folder: str, stored: Record | None
    ) -> AnyRecord | None:
        if not stored:
            return None
        if kind.is_sound(stored):
            return kind.from_dict(stored)
        self.store.set_aside(self.store.path(folder, stored["key"]))
        return None

    def upload_path(self, message: Sent) -> Path:
        return self.store.upload_path(message.key)

    # --- The agent ---

    def counters(self) -> Counters:
        return self.load(Counters) or Counters.from_dict({})

    def paused(self) -> bool:
        return self.has(Pause)

    # --- Handoffs ---

    def is_answered(self, request: Sent | Received) -> bool:
        """Derived from the result's record, so that a kill between two writes loses nothing."""
        other_way = Received if isinstance(request, Sent) else Sent
        has_own = self.store.find(other_way.FOLDER, request.result_key) is not None
        return has_own or bool(self._covering_result(other_way, request))

    def _covering_result(self, kind: type[AnyMessage], request: Message) -> AnyMessage | None:
        result = self.find(kind, amended_result_key(request)) if request.amends else None
        return result if result and covers(result, request) else None

    def is_joined(self, message: Sent | Received) -> bool:
        """True for an amendment, unless its request's result has crossed it."""
        if not (message.wants_result and message.amends):
            return False
        is_mine = isinstance(message, Sent)
        key = amended_result_key(message)
        if result := self.find(Received, key) if is_mine else self.find(Sent, key):
            return covers(result, message)
        return self.has(Sent, amended_key(message)) if is_mine else bool(message.serves)

    def unanswered(self, request_key: str) -> Received | None:
        request = self.load(Received, request_key) if request_key else None
        return request if request and not self.is_answered(request) else None

    def is_settled(self, item: Received) -> bool:
        """True for a request that has had its turn and its result, and only waits to be closed."""
        return item.state == State.OPEN and self.is_answered(item)

    def owed(self, **wanted: object) -> list[Received]:
        """What waits for a turn or for my result, in order."""
        return [item for item in self.each(Received, **wanted) if not self.is_settled(item)]

    def awaited(self, **wanted: object) -> list[Sent]:
        """My requests that have no result yet, oldest first. Their amendments are part of them."""
        requests = self.still_wanted(self.all(Sent, wants_result=True, **wanted))
        return [each for each in requests if not (self.is_answered(each) or self.is_joined(each))]

    def open_work(self, **wanted: object) -> list[Received | Sent | Turn]:
        """All that a cancel would end."""
        return [
            *self.still_wanted(self.owed(**wanted)),
            *self.awaited(**wanted),
            *self.still_wanted(self.all(Turn, **wanted)),
        ]

    def open_questions(self) -> list[Sent]:
        asked = self.each(Sent, is_for_person=True, kind=Kind.REQUEST)
        return [question for question in asked if not question.overdue]

    def open_approvals(self) -> list[Sent]:
        """The questions that a running turn waits for. They are notes, and start no turn."""
        asked = (
            self.find(Sent, call.question) for call in self.each(ApprovalWait) if call.question
        )
        return list(filter(None, asked))

    # --- Messages that have no id of ours ---

    def seen(self) -> dict[str, float]:
        return (self.load(Seen) or Seen()).fingerprints

    def remember(self, *fingerprints: str) -> None:
        seen = self.seen() | dict.fromkeys(fingerprints, self.clock())
        self.save(Seen(fingerprints=latest_entries(seen)))

    # --- Cancels ---

    def cancelled(self) -> set[str]:
        return set(self.keys(Cancel))

    def is_cancelled(self, subject: str) -> bool:
        return self.has(Cancel, subject)

    def cancel_of(self, work: Message | Turn) -> Cancel | None:
        found = (self.load(Cancel, subject) for subject in subjects_of(work))
        return next(filter(None, found), None)

    def still_wanted(self, works: list[Work]) -> list[Work]:
        cancelled = self.cancelled() if works else None
        return [work for work in works if not (cancelled and covering(cancelled, work))]

    def cancel(self, cancel: Cancel) -> None:
        """Record it. A keeper carries it out."""
        if may_be_cancelled(cancel.key) and not self.is_cancelled(cancel.key):
            cancel.at = self.clock()
            self.save(cancel)

    # --- Writing ---

    def apply(self, message: Sent | Received, event: Event) -> None:
        """Change a handoff's state, and record that."""
        advance(message, event, self.clock())
        self.save_or_close(message)

    def save_or_close(self, message: Sent | Received) -> None:
        if message.state == State.DONE:
            self.close(message)
        else:
            self.save(message)

    def save(self, record: Keyed) -> None:
        with self._writing(record):
            self.store.save(record.FOLDER, record.to_dict() | {"key": record.key})

    def drop(self, record: Keyed) -> None:
        with self._writing(record):
            self.store.drop(record.FOLDER, record.key)

    def close(self, record: Keyed) -> None:
        """A lost result is posted again, and a request may be amended. The rest is cut short."""
        stored = record.to_dict()
        if isinstance(record, Received):
            room = None if record.wants_result else len(record.context) + 200
            stored["text"] = record.text[:room]
            stored.pop("woken_by", None)
            stored.pop("updates", None)
        with self._writing(record):
            self.store.close(record.FOLDER, stored)

    def _writing(self, record: Keyed) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()


# ==================================================================================================
# teamwire/handoffs/inbox.py
# The inbox: admits whole messages, holds them past a limit, and releases them.
# ==================================================================================================


LONGEST_NOTES = 20_000  # characters that a turn is given. Older notes go to a file
TIDY_SECONDS = 60


class Inbox:
    """Shared by the guard and the keeper. Whoever changes it holds the journal's lock."""

    def __init__(self, journal: Journal, me: str, peers: Sequence[str], budget: Budget) -> None:
        self.journal = journal
        self.me = me
        self.peers = peers
        self.budget = budget

    # --- Admitting ---

    def admit(self, item: Received) -> None:
        """Record a teammate's message as queued or held, tied to the request that it answers."""
        journal = self.journal
        now = journal.clock()
        counters = journal.counters()
        if item.kind == Kind.NONE:
            identify_untracked(item, journal.awaited(receiver=item.sender))
        item.receiver = self.me
        item.key = item.key or key_of(item.kind, item.sender, self.me, item.id)
        item.at = now
        item.task = item.task or counters.untracked_task
        item.order = max(counters.order + 0.001, now)
        request = journal.find(Sent, asking_key(item))
        tie_to_request(item, request)
        amendments = self._tie_amendments(item, request)
        item.held = self._count_or_hold(item, counters)

        journal.apply(item, Event.HELD if item.held else Event.ADMITTED)
        if request and item.kind == Kind.RESULT:
            journal.apply(request, Event.FAILED if item.failed else Event.FINISHED)
        for amendment in amendments:
            if covers(item, amendment) or item.untracked:
                journal.apply(amendment, Event.FINISHED)
            else:
                amendment.clock = now  # its own deadline begins
                journal.save(amendment)
        counters.order = item.order
        journal.save(counters)

    def _tie_amendments(self, item: Received, request: Sent | None) -> list[Sent]:
        """An amendment joins its request. For a result, returns mine, of which it reminds me."""
        if item.wants_result:
            if item.amends and not self.journal.find(Sent, amended_result_key(item)):
                item.serves = amended_key(item)
            return []
        if not request or item.kind == Kind.REQUEST:
            return []
        if request.amends:
            item.amends = request.amends
        amendments = self.journal.all(Sent, amends=item.id) if item.kind == Kind.RESULT else []
        for amendment in amendments:
            item.preface += amended_remark(amendment, item)
            item.relays = item.relays and covers(item, amendment)
        return amendments

    def _count_or_hold(self, item: Received, counters: Counters) -> Hold:
        if self.journal.cancel_of(item):  # it will wake nobody
            return Hold.NONE
        paused = self.journal.paused()
        if item.is_from_person:
            return Hold.NONE
        if item.kind == Kind.OVERDUE:
            return count_failure(counters, item.task, self.budget, paused)
        hold = reason_to_hold(counters, item.task, self.budget, paused, item.at)
        count_wakes(counters, [] if hold else [item.task], self.budget, item.at)
        return hold

    def admit_person(self, item: Received) -> None:
        """A person is never held, and never counted."""
        if not self.journal.find(Received, item.key):
            item.held = Hold.NONE
            item.order = self.journal.clock()
            if request := self._request_corrected_by(item):
                item.serves = request.key
                item.session = request.session
                item.origin_topic, item.owns_task = request.origin_topic, request.owns_task
            self.journal.apply(item, Event.ADMITTED)

    def _request_corrected_by(self, item: Received) -> Received | None:
        """The one that the person replied to, or else the one that I owe in that task."""
        if item.serves or not may_correct_request(item):
            return None
        keys = (key_of(Kind.REQUEST, peer, self.me, item.amends) for peer in self.peers)
        named = (self.journal.find(Received, key) for key in keys if item.amends)
        is_owner = self.journal.find(Received, key_of(Kind.PERSON, PERSON, self.me, item.task))
        owed = [] if is_owner else self.journal.owed(task=item.task, asked="")
        for found in filter(None, chain(named, owed)):
            request = self.journal.find(Received, found.serves) if found.amends else None
            request = request or found
            if request.wants_result and not (request.untracked or self.journal.cancel_of(request)):
                return request
        return None

    def admit_answer(self, answer: Received) -> bool:
        """Each further reply to a question is one more result. False for one that I have had."""
        first = self.journal.find(Received, answer.key)
        if first and first.message_id != answer.message_id:
            answer.key += f"_m{answer.message_id}"
        if self.journal.find(Received, answer.key):
            return False
        self.admit(answer)
        return True

    def extend(self, key: str, more: Received, joint: str) -> bool:
        """Add a piece to a person's message. False if that no longer waits for its first turn."""
        item = self.journal.load(Received, key) if key else None
        if not item or item.state != State.QUEUED or item.starts:
            return False
        if item.message_id != more.message_id:  # or I was killed just after adding it
            item.message_id = more.message_id
            item.text += joint + words_said(more)
            item.files = [*item.files, *more.files]
            item.updates = joined_updates(item.updates, more)
            item.fetched = item.fetched and not more.files
            item.not_before = more.not_before
            self.journal.save(item)
        return True

    def renew_untracked_task(self, persons_task: str) -> None:
        """Untracked messages share one task, and so one budget, until a person speaks."""
        counters = self.journal.counters()
        if counters.untracked_task not in counters.tasks:
            return
        with self.journal.locked():
            counters = self.journal.counters()
            counters.untracked_task = f"u{persons_task}"
            self.journal.save(counters)

    # --- Holding ---

    def pause(self, by_host: bool = False) -> None:
        self.journal.save(Pause(at=self.journal.clock(), by_host=by_host))

    def resume(self, subject: str = "", ordered_at: float = 0) -> list[Received]:
        released = self.release(subject, ordered_at)
        self.journal.drop(Pause())
        return released

    def release(self, subject: str = "", ordered_at: float = 0) -> list[Received]:
        """Renew the limits, and queue what is held: for one subject, or for all.

        Those on tokens are renewed only if a person or the operator has `ordered_at` some time.
        """
        now = self.journal.clock()
        held = self.journal.each(Received, state=State.HELD)
        released = [item for item in held if is_released_by(subject, item)]
        counters = self.journal.counters()
        if ordered_at:
            note_renewed(counters, subject, released, ordered_at)
        renew(counters, subject, now)
        tasks = [item.task for item in released if item.kind != Kind.OVERDUE]
        count_wakes(counters, tasks, self.budget, now)
        self.journal.save(counters)
        for item in released:
            item.held = Hold.NONE
            self.journal.apply(item, Event.RELEASED)
        return released

    def record_told(self, subject: str) -> None:
        """People have heard of this hold, from me or from a teammate."""
        with self.journal.locked():
            counters = self.journal.counters()
            note_told(counters, subject, self.journal.clock())
            self.journal.save(counters)

    # --- Cancelling ---

    def note_withdrawal(self, note: Received) -> None:
        """It counts even if the request has yet to come."""
        if note.scope == "task":
            self.journal.cancel(Cancel(key=note.task, by="person"))
        request_key = key_of(Kind.REQUEST, note.sender, self.me, note.cancels)
        self.journal.cancel(Cancel(key=request_key, by="asker"))

    def cancel_all(self, begun_before: float) -> None:
        """The order may come late, or twice, and must not catch what began after it."""
        for work in self.journal.open_work():
            widest = next(iter(subjects_of(work)), "")
            if work.at <= begun_before:
                self.journal.cancel(Cancel(key=widest, by="person", said_to_all=True))

    # --- Notes ---

    def keep_note(self, note: Note) -> None:
        number = note.part[0] if note.part else ""
        note.key = key_of(Kind.NOTE, note.sender, self.me, f"{note.id}{number}")
        note.at = self.journal.clock()
        if not self.journal.find(Note, note.key):
            self.journal.save(note)

    def unread_notes(self, wait_for_files: bool) -> list[Note]:
        notes = self.journal.all(Note)
        return [note for note in notes if not (wait_for_files and note.awaits_download)]

    @contextlib.contextmanager
    def taking_notes(self, wait_for_files: bool) -> Iterator[str]:
        """Teammates' notes since the last turn. They count as read once the block has ended."""
        notes = self.unread_notes(wait_for_files)
        text = text_of_notes(notes)
        if len(text) > LONGEST_NOTES and len(notes) > 1 and self.journal.store.needs_lock:
            path = self.journal.root / "files" / digest(notes[-1].key) / "notes.txt"
            write_whole(path, text.encode(errors="replace"))
            text = notes_in_file_remark(len(notes), str(path)) + text_of_notes(notes[-1:])
        yield text
        for note in notes:
            self.journal.close(note)

    # --- After admission ---

    def close_settled(self) -> list[Received]:
        """Close the requests that have been answered meanwhile. Returns those still owed."""
        owed = []
        for item in self.journal.all(Received, wants_result=True):
            if item.state != State.WORKING and self.journal.is_answered(item):
                self.journal.apply(item, Event.FINISHED)
            else:
                owed.append(item)
        return owed

    def hand_over(self, items: Sequence[Received]) -> str:
        """With no keeper, a wake is the turn. Records it for the sender, and returns its text."""
        for item in items:
            if item.kind == Kind.PERSON:
                continue
            if item.is_correction and (request := self.journal.unanswered(item.serves)):
                credit(request, item)
                self.journal.save(request)
            elif item.is_correction:
                item.serves = ""
            self.journal.apply(item, event_after_turn(item))
        counters = self.journal.counters()
        now = self.journal.clock()
        if abs(now - counters.tidied) > TIDY_SECONDS:
            counters.tidied = now
            self.close_settled()
        last = items[-1]
        serves = served_by(last) if len(items) == 1 else ""
        turn = Turn(task=last.task, serves=serves, channel=last.channel)
        if len(items) == 1:
            turn.woken_by = last.to_dict()
        inherit_origin(turn, last)
        counters.turn = turn.to_dict()
        self.journal.save(counters)
        with self.taking_notes(wait_for_files=False) as notes:
            return notes + "\n\n".join(map(briefing_without_keeper, items))


# --- What the guard says of a message ---


class Verdict(NamedTuple):
    action: Literal["wake", "ignore", "hold"]
    reason: str
    text: str = ""  # what the model should see
    item: Received | None = None  # the message as understood, if it is the team's business
    command: TeamCommand | None = None  # in its place, for an order
    speaker: str = ""  # teammate, person, bot (not ours), stranger or me

    @property
    def files(self) -> Sequence[Record]:
        """With no keeper, these are the caller's to fetch."""
        return self.item.files if self.item else ()


def ignored(reason: str, item: Received | None = None) -> Verdict:
    return Verdict("ignore", reason, item=item)


def woken(reason: str, item: Received, inbox: Inbox, queue: bool) -> Verdict:
    """With `queue`, a keeper starts the turn. Without, this verdict is the turn."""
    return Verdict("wake", reason, "" if queue else inbox.hand_over([Received.copy_of(item)]), item)


# ==================================================================================================
# teamwire/handoffs/people.py
# The guard's half for people: their messages, their answers and their orders.
# ==================================================================================================


OPENING_OF_QUESTION = 60  # letters and digits


class People:
    def __init__(self, roster: Roster, inbox: Inbox, queue: bool) -> None:
        self.me = roster.me
        self.roster = roster
        self.inbox = inbox
        self.journal = inbox.journal
        self.queue = queue

    def check(self, message: Incoming, queue_people: bool, following: Incoming | None) -> Verdict:
        """For a listed person's message."""
        with self.journal.locked():
            if fingerprint_of(message) in self.journal.seen():
                return ignored("a repeat", self._item_of(message))
            if order := order_in(message):
                return self._check_order(message, order)
            return self._check_piece(message, queue_people, following)

    def _item_of(self, message: Incoming) -> Received:
        return Received(
            kind=Kind.PERSON,
            id=f"m{message.id}",
            task=task_begun_by(message),
            chat=message.chat,
            channel="" if message.private else message.topic,
            origin_topic="" if message.private else message.topic,
            origin_chat=message.chat if message.private else "",
            person=message.sender,
            owns_task=True,
        )

    # --- Messages and answers ---

    def _check_piece(
        self, message: Incoming, queue_people: bool, following: Incoming | None
    ) -> Verdict:
        """Most messages are their own only piece."""
        earlier = self.journal.load(Pieces, message.sender)
        if earlier and continues(earlier, message):
            message = with_earlier(earlier, message)
        else:
            earlier = Pieces()
        pieces = pieces_after(earlier, message, self._is_for_me(message, earlier))
        if not pieces.is_for_me:
            verdict = self._leave_to_others(message, earlier)
        elif following and continues(pieces, following):
            verdict = Verdict("hold", "a piece of a message; waiting for the rest")
        else:
            verdict, key = self._admit(message, earlier, queue_people)
            pieces = pieces_after(earlier, message, is_for_me=True, item_key=key)
        with contextlib.suppress(OSError):  # a full disk must not hold up what is for others
            self.journal.save(pieces)
            self._note_for_replies(message, pieces.item)
        return verdict

    def _is_for_me(self, message: Incoming, earlier: Pieces) -> bool:
        if answer := answer_in(message):
            return answer.receiver == self.me
        if commands_another(message, self.roster):
            return False
        is_unaddressed = not (message.mentions or message.private or earlier.key)
        if is_unaddressed and (known := self._post_replied_to(message)):
            return bool(known.task)
        return earlier.is_for_me or person_speaks_to_me(message, self.roster, earlier.has_mention)

    def _leave_to_others(self, message: Incoming, earlier: Pieces) -> Verdict:
        if answer := answer_in(message):
            return ignored(f"an answer to {answer.receiver}'s question", answer)
        item = self._item_of(message)
        self.inbox.renew_untracked_task(item.task)
        if seems_for_me(message, self.roster):
            return ignored("about me, but said to another", item)
        if not earlier.key and (name := name_without_mention(message, self.roster)):
            self.journal.remember(fingerprint_of(message))
            return self._explained(
                "a name, but no mention", message, NO_REAL_MENTION.format(name=name)
            )
        if not earlier.key and reaches_nobody(message, self.roster):
            hinted = KnownPost(key=digest("hint", message.chat, message.topic))
            if not self.journal.has(KnownPost, hinted.key):
                self.journal.save(hinted)
                return self._explained("it reaches nobody", message, hint_for(self.roster))
        return ignored("not in my topic, and no mention of me")

    def _admit(self, message: Incoming, earlier: Pieces, queue_people: bool) -> tuple[Verdict, str]:
        """The verdict, and the key of the message that a further piece would join."""
        answer = answer_in(message)
        item = answer or self._as_message_for_me(message)
        if expects_more(message):
            item.not_before = self.journal.clock() + WAIT_FOR_PIECE
        elif message.updates:  # such a host would have waited for it too
            item.not_before = self.journal.clock() + WAIT_FOR_FORWARD
        if self.inbox.extend(earlier.item, item, earlier.joint):
            self.journal.remember(fingerprint_of(message))
            return ignored("added to the message that it goes on from", item), earlier.item
        verdict = self._admit_answer(answer) if answer else self._admit_message(item, queue_people)
        self.journal.remember(fingerprint_of(message))
        return verdict, item.key

    def _as_message_for_me(self, message: Incoming) -> Received:
        item = self._item_of(message)
        item.key = key_of(Kind.PERSON, "person", self.me, item.task)
        item.sender = "person"
        item.message_id = message.id
        item.context = message.context
        item.text = message.context + message.content
        item.files = message.files
        item.at = self.journal.clock()
        if message.updates:
            item.updates = message.updates
        self._tie_to_task(item, message)
        return item

    def _admit_message(self, item: Received, queue_people: bool) -> Verdict:
        if queue_people:
            self.inbox.admit_person(Received.copy_of(item))
        self.inbox.renew_untracked_task(item.task)
        return woken("a person", item, self.inbox, self.queue)

    def _admit_answer(self, answer: Received) -> Verdict:
        """A keeper starts its turn, as for any result, so the host must not deliver it too."""
        if not self.inbox.admit_answer(answer):
            return ignored("a repeat", answer)
        if self.queue:
            return ignored("an answer, queued for its turn", answer)
        return woken("a person's answer", answer, self.inbox, self.queue)

    # --- Replies ---

    def _note_for_replies(self, message: Incoming, item_key: str) -> None:
        item = self.journal.find(Received, item_key) if item_key else None
        if item or (
            is_in_my_topic(message, self.roster) and not self._is_for_me(message, Pieces())
        ):
            key = post_key(message.chat, message.id)
            self.journal.save(KnownPost(key=key, task=item.task if item else ""))

    def _post_replied_to(self, message: Incoming) -> KnownPost | None:
        key = post_key(message.chat, message.replies_to)
        return self.journal.load(KnownPost, key) if message.replies_to else None

    def with_question(self, message: Incoming) -> Incoming:
        """A question of mine shows no id, so a Reply to it gets that put back in what it quotes."""
        known = self._post_replied_to(message) or KnownPost()
        line = last_line_of(message.quoted) if message.quoted_from == self.me else None
        is_unnamed = line and line.need == Need.ANSWER and line.id in ("", APPROVAL_PREFIX)
        if not (known.question or is_unnamed):
            return message
        known = known if known.key else self._question_quoted(message)
        quoted = message.quoted.rpartition("\n")[0]
        if known.question:
            quoted += "\n" + LAST_LINES[Need.ANSWER].format(id=known.question, task=known.task)
        return message._replace(quoted=quoted, quoted_from=self.me)

    def _question_quoted(self, message: Incoming) -> KnownPost:
        """By its words, for a post that the platform never confirmed."""
        quoted = re.sub(r"[\W_]", "", words_of(message.quoted))
        for question in self.journal.open_approvals() + self.journal.open_questions():
            is_here = question.private == (message.chat if message.private else "")
            is_exact = question.id.startswith(APPROVAL_PREFIX)  # two commands may open alike
            words = quoted if is_exact else quoted[:OPENING_OF_QUESTION]
            if is_here and words in re.sub(r"[\W_]", "", question.text):
                return KnownPost(task=question.task, question=question.id)
        return KnownPost()

    def task_replied_to(self, message: Incoming) -> str:
        """The task of the post that a message replies to, if I can tell. It changes nothing."""
        about = self._request_replied_to(message) or self._post_replied_to(message)
        task = about.task if about else task_of(message.quoted)
        return task if re.fullmatch(TASK_ID, task) else ""

    def _tie_to_task(self, item: Received, message: Incoming) -> None:
        """A Reply goes on with its task, where I have had a part in that."""
        task = self.task_replied_to(message)
        request = self._request_replied_to(message)
        is_mine = request or message.quoted_from in ("", self.me)
        opening = self.journal.find(Received, key_of(Kind.PERSON, PERSON, self.me, task))
        # The session of a private task must not answer in the group.
        is_elsewhere = any(
            each.origin_chat not in ("", item.origin_chat) for each in (request, opening) if each
        )
        if not (task and is_mine) or is_elsewhere:
            return
        if self.journal.is_cancelled(task):  # every teammate would refuse its id
            item.parent = task
            return
        item.task = task
        item.continues = True
        if isinstance(request, Received):
            item.amends = request.id
            item.owns_task = request.owns_task or not self.journal.unanswered(request.key)
            if request.state == State.NEW and may_correct_request(item):  # it will wait for that
                item.serves = request.key
                item.origin_topic, item.owns_task = request.origin_topic, False

    def _request_replied_to(self, message: Incoming) -> Received | Sent | None:
        """My record of it, also for a Reply to its result or to a receipt."""
        post = envelope_replied_to(message, self.roster)
        if not post or self.me not in (post.sender, post.receiver):
            return None
        peer = post.receiver if post.sender == self.me else post.sender
        if peer not in self.roster.names:
            return None
        request_id = post.amends or post.id
        key = key_of(Kind.REQUEST, peer, self.me, request_id)
        to_me = self.journal.find(Received, key)
        if not to_me and post.wants_result and post.sender == peer == message.quoted_from:
            return Received.copy_of(post, key=key, id=request_id)  # I missed it. It comes again
        return to_me or self.journal.find(Sent, key_of(Kind.REQUEST, self.me, peer, request_id))

    # --- What reaches nobody ---

    def check_skipped(self, message: Incoming, speaker: Speaker) -> Verdict | None:
        """None, unless the chat should hear why it is skipped, or a host must not act on it."""
        if message.is_service or not (message.in_group or message.private):
            return None
        if message.edited:
            return self._check_edit(message) if speaker == "person" else None
        if message.anonymous and message.in_group and tries_any_agent(message, self.roster):
            return self._check_anonymous(message)
        return None

    def _check_edit(self, message: Incoming) -> Verdict:
        """Left to itself, Hermes would run the order again."""
        if is_recent_edit_for_me(message, self.roster, self.journal.clock()):
            with self.journal.locked():
                # If it is new to me, the edit brought the mention.
                if fingerprint_of(message) not in self.journal.seen():
                    self.journal.remember(fingerprint_of(message))
                    return self._explained("an edit", message, EDITED)
        return ignored("an edit", self._item_of(message))

    def _check_anonymous(self, message: Incoming) -> Verdict:
        """Only an admin can write in the group's name, and stopping is safe whoever asks."""
        reason = "from a group or channel, which may be anybody"
        told_mark = digest("anonymous", message.sender)
        with self.journal.locked():
            seen = self.journal.seen()
            if fingerprint_of(message) in seen:
                return ignored("a repeat")
            if message.sender == message.chat and order_in(message) == Order("pause"):
                return self._check_order(message, Order("pause"))
            if 0 <= self.journal.clock() - seen.get(told_mark, 0) < ANONYMOUS_TOLD_SECONDS:
                return ignored(reason)
            self.journal.remember(told_mark, fingerprint_of(message))
            return self._explained(reason, message, ANONYMOUS)

    def _explained(self, reason: str, message: Incoming, answer: str) -> Verdict:
        """A keeper answers it as it does a command: one agent for all."""
        task = task_begun_by(message)
        command = TeamCommand(task=task, channel=message.topic, text=answer)
        return Verdict("ignore", reason, command=command)

    # --- Orders ---

    def _check_order(self, message: Incoming, order: Order) -> Verdict:
        said = self._item_of(message)
        command = TeamCommand(id=said.id, task=said.task, verb=order.verb, subject=order.subject)
        if order == Order("cancel"):
            command.subject = self.task_replied_to(message) or self._stand_in_for_task(message)
        command.at = message.at
        command.channel = said.origin_topic
        command.origin_chat = said.origin_chat
        verdict = self.obey(command)
        self.journal.remember(fingerprint_of(message))
        return verdict

    def _stand_in_for_task(self, message: Incoming) -> str:
        """Another may know the post that it replies to, so I must not guess at an open task."""
        if not message.replies_to or message.quoted_from == self.me:
            return ""
        return task_begun_by(message._replace(id=message.replies_to))

    def obey(self, command: TeamCommand) -> Verdict:
        """Carry out pause, resume, or release, which frees one task and lifts no pause.

        A cancel is only recorded. One that names no task is left to the keeper, unless it is the
        operator's, which means all.
        """
        verb, task = command.verb, command.subject
        at = int(command.id) / 1000 if command.id.isdecimal() else command.at
        released = []
        if verb == "pause":
            self.inbox.pause()
        elif verb == "resume":
            released = self.inbox.resume(ordered_at=at)
        elif verb == "release" and task and not self.journal.paused():
            released = self.inbox.release(task, at)
        elif verb == "cancel" and re.fullmatch(TASK_ID, task):
            self.journal.cancel(Cancel(key=task, by="person", said_to_all=not command.origin_chat))
        elif verb == "cancel" and not task and command.id.isdecimal():
            self.inbox.cancel_all(begun_before=at)
        command.released = [item.id for item in released]
        if released and not self.queue:
            reason = f"resumed, releasing {len(released)} held"
            return Verdict("wake", reason, self.inbox.hand_over(released), command=command)
        return Verdict("ignore", f"a team command: {verb}", command=command)


# ==================================================================================================
# teamwire/handoffs/guard.py
# The guard: one verdict on one chat message, with no network.
# ==================================================================================================


HOLD_REASONS = {
    Hold.PAUSE: "the team is paused",
    Hold.BUDGET: "its task's budget is spent",
    Hold.HOURLY: "hourly cap reached",
    Hold.DAILY: "daily cap reached",
}


class Guard:
    """Judges messages for one agent.

    With `queue`, what it admits waits for a keeper to start the turn. Given a `journal` with a
    clock and a store of its own, it can judge a chat of the past.
    """

    def __init__(
        self,
        team: Team,
        *,
        dry_run: bool = False,
        queue: bool = False,
        journal: Journal | None = None,
    ) -> None:
        team = copy.copy(local_team(team))
        self.journal = journal or Journal(
            UnwrittenStore(team.store.root) if dry_run else team.store
        )
        team.store = self.journal.store
        self.team = team
        self.me = team.me
        self.queue = queue
        self.keeps_updates = False  # of people, for a host that reads them itself
        self.reader = reader_for(team)
        self.roster = Roster(
            me=team.me,
            names=team.names,
            by_id=self.reader.by_id,
            people=team.people(),
            hub=team.hub,
            peers=set(filter(team.may_talk_to, team.names)),
            topic=team.topic(team.me),
            others_topics={team.topic(name) for name in team.names if name != team.me},
            general_topic=self.reader.general_topic,
            people_topic=team.people_topic,
            former_names=team.former_names,
        )
        budget = Budget(team.task_budget, team.hourly_cap, team.daily_cap)
        self.inbox = Inbox(self.journal, team.me, team.names, budget)
        self.people = People(self.roster, self.inbox, queue)
        self._handlers: dict[Kind, Callable[[Received], Verdict]] = {
            Kind.REQUEST: self._check_tracked,
            Kind.RESULT: self._check_tracked,
            Kind.NONE: self._check_untracked,
            Kind.NOTE: self._keep_note,
            Kind.CONTROL: self._check_control,
            Kind.NOTICE: self._hear_notice,
            Kind.RECEIPT: self._leave_to_keeper,
            Kind.PROBE: self._leave_to_keeper,
            Kind.ECHO: self._leave_to_keeper,
        }

    def check(self, raw: object, *, followed_by: object = None) -> Verdict:
        """The verdict on one raw update or message. Raises ConfigError for what is neither.

        Given the update that will be checked next, a piece of a message is held if that update
        goes on from it.
        """
        following = None
        with contextlib.suppress(ConfigError):  # which its own check will raise
            following = self.read(followed_by) if followed_by else None
        return self.judge(self.read(raw), following=following)

    def read(self, raw: object) -> Incoming | None:
        """None for an update that holds no message."""
        message = self.reader.read(raw)
        message = message and self.people.with_question(message)
        if message and self.keeps_updates and isinstance(raw, dict):
            return message._replace(updates=[raw])
        return message

    def judge(
        self,
        message: Incoming | None,
        queue_people: bool = False,
        following: Incoming | None = None,
    ) -> Verdict:
        """A person's message is left to the caller to deliver, unless `queue_people`."""
        if message is None:
            return ignored("not a message")
        if message.new_group_id:
            self.team.follow_group(message.new_group_id)
        speaker = speaker_of(message, self.roster)
        if reason := reason_to_skip(message, speaker, self.reader.blank_reason):
            verdict = self.people.check_skipped(message, speaker) or ignored(reason)
        elif speaker == "person":
            verdict = self.people.check(message, queue_people, following)
        else:
            verdict = self._check_teammate(message)
        return verdict._replace(speaker=speaker)

    # --- Teammates ---

    def _check_teammate(self, message: Incoming) -> Verdict:
        peer = self.roster.by_id[message.sender]
        notice = None if message.mentions else notice_in(message.text, peer)
        envelope = read_envelope(message.text) or notice
        envelope = envelope or Envelope(
            sender=peer, receiver=self.me, text=without_opening_mention(message, self.me)
        )
        envelope = with_present_names(envelope, self.roster.former_names)
        if reason := reason_to_distrust(envelope, peer, self.roster):
            return ignored(reason)
        item = Received.copy_of(envelope)
        item.sender = peer
        item.chat = message.chat
        item.channel = message.topic
        item.message_id = message.id
        item.files = message.files
        if item.kind in (*WAKING_KINDS, Kind.NONE):
            was_asked_here = item.kind == Kind.NONE and self._was_asked_in(message.topic, peer)
            if reason := reason_not_to_wake(message, item, self.roster, was_asked_here):
                return ignored(reason)
            if is_only_courtesy(message, item, self.roster):
                return self._keep_courtesy(item)
        return self._handlers[item.kind](item)

    def _was_asked_in(self, topic: str, peer: str) -> bool:
        """A teammate without Teamwire answers where my request stands, outside my topic."""
        awaited = [] if self.roster.topic in ("", topic) else self.journal.awaited(receiver=peer)
        return any(topic == (self.team.topic(peer) or request.channel) for request in awaited)

    def _check_tracked(self, item: Received) -> Verdict:
        item.key = key_of(item.kind, item.sender, self.me, item.id)
        with self.journal.locked():
            known = self.journal.find(Received, item.key)
            if known and known.untracked:  # an aside was taken for the result, and this is it
                item.key += "_tracked"
                known = self.journal.find(Received, item.key)
            if known:
                item.repeat = True
                return ignored("a repeat", item)
            return self._add_part(item, item.key) if item.part else self._admit(item)

    def _check_untracked(self, item: Received) -> Verdict:
        """A hand-made message is known by its id in the chat, and briefly by its text."""
        by_id = digest(item.chat, item.channel, item.message_id)
        by_id_in_0_1 = digest(item.channel, item.message_id)  # as release 0.1 stored it
        by_text = digest(item.sender, item.text, item.files)
        with self.journal.locked():
            now = self.journal.clock()
            seen = self.journal.seen()
            awaited = self.journal.awaited(receiver=item.sender) if by_text in seen else []
            known = self._as_request(item)
            if known and known.chat not in ("", item.chat):  # a new group counts from the start
                item.message_id += item.chat.lstrip("-")
                known = self._as_request(item)
            is_known = known or by_id in seen or by_id_in_0_1 in seen
            if is_known or is_double_post(seen.get(by_text, 0), awaited, now):
                return ignored("a repeat")
            lift_part_label(item)
            if has_valid_part(item):
                verdict = self._add_part(item, series_key(item, self.journal.all(Parts), now))
            else:
                verdict = self._admit(item)
            self.journal.remember(by_id, by_text)
            return verdict

    def _as_request(self, item: Received) -> Received | None:
        key = key_of(Kind.REQUEST, item.sender, self.me, untracked_id(item))
        return self.journal.find(Received, key)

    def _add_part(self, item: Received, key: str) -> Verdict:
        if not has_valid_part(item):
            return ignored("a malformed part number")
        number, total = item.part
        series = self.journal.load(Parts, key)
        if not series:
            series = Parts(key=key, header=item.to_dict(), pieces={}, at=self.journal.clock())
        series.pieces[str(number)] = item.text
        if not is_complete(series, total):
            self.journal.save(series)
            return Verdict("hold", f"part {number} of {total}; waiting for the rest")
        item.text = joined_text(series, item)
        verdict = self._admit(item)
        self.journal.drop(series)
        return verdict

    def _admit(self, item: Received) -> Verdict:
        self.inbox.admit(item)
        if self.journal.cancel_of(item):
            if not self.queue:  # a keeper also tells the asker
                self.journal.apply(item, Event.CANCELLED)
            return ignored("it was cancelled", item)
        if item.held:
            reason = f"{HOLD_REASONS[item.held]}; /team resume releases it"
            return Verdict("hold", reason, item=item)
        return woken(f"a {item.kind} from {item.sender}", item, self.inbox, self.queue)

    def _keep_note(self, item: Received) -> Verdict:
        if item.cancels:
            self.inbox.note_withdrawal(item)
            if self.queue:  # without a keeper, only the agent can stop its work
                return ignored("a cancel", item)
        if item.body in ("text", "zip") and not self.queue:  # so the caller must fetch it
            item.remarks = "[This is its start. The whole of it is in the note's file.]\n"
        with self.journal.locked():
            self.inbox.keep_note(Note.copy_of(item))
        return ignored("a note, kept for my next turn", None if self.queue else item)

    def _keep_courtesy(self, item: Received) -> Verdict:
        """That it says nothing is a guess, so it only waits for my next turn."""
        if not is_silence(item.text):
            item.kind = Kind.NOTE
            item.id = untracked_id(item)
            self._keep_note(item)
        return ignored("only courtesy or silence")

    def _check_control(self, item: Received) -> Verdict:
        if not is_signed(item, self.team.get(f"{self.me}_BOT_TOKEN")):
            return ignored("a forged control message")
        fingerprint = digest(item.status, item.id)
        command = TeamCommand(id=item.id, verb=item.status, subject=item.task, quiet=True)
        with self.journal.locked():
            if fingerprint in self.journal.seen():
                return ignored("a repeat")
            verdict = self.people.obey(command)
            self.journal.remember(fingerprint)
            return verdict

    def _hear_notice(self, item: Received) -> Verdict:
        if item.status in (Status.HELD, Status.DOWN):
            self.inbox.record_told(item.task)
        elif item.status == Status.CANCELLED:
            self.journal.cancel(Cancel(key=item.task, by="person", said_to_all=True))
        return ignored("a notice for people", item)

    def _leave_to_keeper(self, item: Received) -> Verdict:
        return ignored(f"a {item.kind}", item)


# ==================================================================================================
# teamwire/scripts/relay_guard.py, continued
# ==================================================================================================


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


Reading = Incoming | ConfigError | None  # a message, bad input, or an update with no message


if __name__ == "__main__":
    sys.exit(main())
