#!/usr/bin/env python3
# Generated from teamwire/scripts/send_to_agent.py and the modules named below.
# To change it, edit those and run tools/build_scripts.py.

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

from __future__ import annotations

import argparse
import binascii
import contextlib
import fnmatch
import gc
import hashlib
import io
import json
import math
import os
import re
import stat
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, IO, NamedTuple, Self, TypeVar, dataclass_transform
from urllib.parse import quote, unquote, unquote_to_bytes, urlsplit


# ==================================================================================================
# teamwire/scripts/send_to_agent.py
# ==================================================================================================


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


# ==================================================================================================
# teamwire/core/errors.py
# The errors. Each says what happened and what to do next, and has a command's exit code.
# ==================================================================================================


class TeamError(Exception):
    exit_code = 2


class ConfigError(TeamError):
    """Bad input or configuration."""


class Refused(TeamError):
    """The platform or the team's rules said no, and would again."""

    exit_code = 3


class PlaceGone(Refused):
    """The topic or channel does not exist."""


class NotDelivered(TeamError):
    """The message did not arrive, and may if it is tried again after `retry_after` seconds."""

    exit_code = 4

    def __init__(self, message: str, retry_after: float = 1) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Banned(NotDelivered):
    """Calls from this machine are blocked for a while, and trying again would prolong that."""


class ProxyFailed(NotDelivered):
    """Names the network proxy, without its password."""


class OutcomeUnknown(NotDelivered):
    """The message may or may not have arrived."""

    exit_code = 5


class DownloadFailed(TeamError):
    """Says why, without the address, which may hold a token."""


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
# teamwire/core/text.py
# Text: read, made from bytes, hashed into ids, and measured and cut as chat platforms do.
# ==================================================================================================


GIVEN_STREAM = r"-|/dev/(stdin|null|fd/\d+)|/proc/self/fd/\d+"  # as in `--file <(command)`


def read_input(path: str, size: int) -> bytes:
    """The start of a file, or of a stream that this process was given: "-" is standard input."""
    if not re.fullmatch(GIVEN_STREAM, path):
        return read_file(path, size)
    with open(0 if path == "-" else path, "rb") as source:
        return source.read(size)


def read_file(path: str, size: int) -> bytes:
    """The start of a regular file. A named pipe or a device might never end."""
    file = os.path.expanduser(path)
    if os.path.exists(file) and not (os.path.isfile(file) or os.path.isdir(file)):
        raise ConfigError(
            f"{path} is a pipe or a device. Save its output in a file, and name that."
        )
    try:
        with open(file, "rb") as source:
            return source.read(size)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise ConfigError(f"cannot read {path}: {cause}. Check the path.") from None


def encoding_of(data: bytes) -> str:
    """UTF-8, unless a byte order mark says UTF-16, as Windows saves it."""
    return {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}.get(data[:2], "utf-8")


def decode_text(data: bytes) -> str:
    """Raises UnicodeError."""
    return data.decode(encoding_of(data)).removeprefix("\ufeff")


def encodable(text: str) -> str:
    """With a ? for each byte that was no UTF-8, as in a file's name."""
    return text.encode(errors="replace").decode()


def digest(*parts: object) -> str:
    """A short hash that ids are made of. It hashes `repr`, so give it plain values, no enums."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:10]


def random_id(digits: int) -> str:
    return os.urandom(digits // 2).hex()


def units(text: str) -> int:
    """Length in UTF-16 units, the strictest way that a platform counts."""
    return len(text.encode("utf-16-le")) // 2


def clip(text: str, room: int) -> str:
    """The longest opening of at most `room` units."""
    return text[:room].encode("utf-16-le")[: room * 2].decode("utf-16-le", errors="ignore")


def split(text: str, room: int) -> list[str]:
    """Pieces that join back into the text, cut after a line where one ends late enough."""
    pieces = []
    while text:
        piece = clip(text, room)
        line_end = piece.rfind("\n")
        if piece != text and line_end > len(piece) * 0.9:
            piece = piece[: line_end + 1]
        pieces.append(piece)
        text = text[len(piece) :]
    return pieces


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
    def people_topic(self) -> str:
        """The topic in which people give tasks. Without a hub, nobody would answer there."""
        is_set = self.get("TEAM_HUB") and self.get("TEAM_TOPIC_ID")
        return self.need("TEAM_TOPIC_ID", r"\d+") if is_set else ""

    def lives_elsewhere(self, name: str) -> bool:
        local_agents = [local.lower() for local in self.items("TEAM_LOCAL_AGENTS")]
        return bool(local_agents) and name not in local_agents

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
PROXY_LOGIN = r"(?i)_proxy\W{1,4}(?:\w+://)?([^\s/@:]*:([^\s/]+)@)"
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


def secret_in(text: str, known: Known) -> str:
    """The kind and line of one secret in the text, if it has any."""
    for start, _, kind in _secrets(text, known):
        line = text.count("\n", 0, start) + 1
        return f"{kind} on line {line}"
    return ""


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


def secrets_among(settings: Iterable[tuple[str, str]]) -> Known:
    """A value may itself hold settings: it may be a command line, or all of a host's file."""
    known: dict[str, str] = {}
    for name, value in settings:
        if name.endswith("BOT_TOKEN"):
            known |= _forms_of_token(value)
        elif _is_named_secret(name) and _is_real(value):
            known[value] = f"the value of {name}"
        for password in filter(_is_real, re.findall(PASSWORD_IN_ADDRESS, value)):
            known[password] = f"a password from {name}"
        # A short password, or one like a word, is a secret only beside its user's name.
        for login, password in re.findall(PROXY_LOGIN, f"{name}={value}"):
            forms = [login, *filter(_is_real, [password, unquote(password)])]
            known |= dict.fromkeys(forms, f"a password from {name}")
        for inner_name, found in _assignments(value):
            # A host has keys that are no secrets, such as `record_key: ctrl+b`.
            if re.search(SURE_NAME, inner_name) or not re.fullmatch(ONLY_WORDS, found["value"]):
                known[found["value"]] = f"the value of {inner_name} in {name}"
    return known


def secret_of_token(token: str) -> str:
    """A bot token's last part. Those before it name the bot and a time, and can be guessed."""
    last_part = re.split("[:.]", token)[-1]
    return last_part if len(last_part) >= SHORTEST_SECRET else token


def without_token(text: str, token: str) -> str:
    return masked(text, _forms_of_token(token))


def _forms_of_token(token: str) -> Known:
    forms = token, secret_of_token(token)
    return {form: "a bot token" for form in forms if len(form) >= SHORTEST_TOKEN}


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


# ==================================================================================================
# teamwire/core/team.py
# The team as one agent sees it.
# ==================================================================================================


AGENT_NAME_PATTERN = r"[a-z][a-z0-9_-]{0,31}"
# Where each host keeps keys and logins. A path starts from the agent's home.
HOST_SETTINGS = {
    "hermes": (".env", "config.yaml", "auth.json", "../../.env", "../../auth.json"),
    "claude": ("~/.claude/settings.json", "~/.claude/.credentials.json"),
    "codex": ("~/.codex/config.toml", "~/.codex/auth.json"),
    "gemini": ("~/.gemini/.env", "~/.gemini/oauth_creds.json"),
    "opencode": ("~/.config/opencode/opencode.json", "~/.local/share/opencode/auth.json"),
    "openclaw": ("~/.openclaw/.env", "~/.openclaw/openclaw.json", "openclaw/openclaw.json"),
}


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


def host_files(settings: Settings, me: str) -> Iterator[tuple[Path, str]]:
    """With their texts, which are read at each call, since a host renews its logins."""
    named = os.environ.get("HERMES_HOME")
    profile = os.path.join(named or "~/.hermes", "profiles", me)
    usual_home = named if named and not os.path.isdir(profile) else profile
    home = settings.resolve(settings.get(f"{me}_HOME", usual_home))
    for name in HOST_SETTINGS.get(settings.get(f"{me}_HOST", "hermes").lower(), ()):
        path = settings.resolve(str(home / os.path.expanduser(name)))
        is_astray = name.startswith("..") and home.parent.name != "profiles"  # it has no root
        if os.path.isfile(path) and not is_astray:
            with (
                contextlib.suppress(OSError),
                open(path, encoding="utf-8", errors="replace") as file,
            ):
                yield path, file.read(LARGEST_ENV_FILE)


def own_secrets(settings: Settings, me: str) -> Known:
    """Those in an agent's env file, in its host's files and in its environment."""
    files = (((path.name, text),) for path, text in host_files(settings, me))
    sources = [tuple(os.environ.items()), *files, tuple(settings.values.items())]
    return {value: kind for each in sources for value, kind in _secrets_once(each).items()}


_secrets_once = lru_cache(maxsize=64)(secrets_among)


def without_tokens(team: Team, text: str) -> str:
    """Mask every secret for which a send would be refused. Unlike `redact`, it spares the rest."""
    return masked(text, own_secrets(team, team.me))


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
# teamwire/core/processes.py
# Other programs: running one with a time limit, and stopping this one on a signal.
# ==================================================================================================


def process_exists(pid: int) -> bool:
    if sys.platform == "win32":  # which has no such harmless question
        return False
    try:
        os.getpgid(pid)
    except ProcessLookupError:
        return False
    return True


# ==================================================================================================
# teamwire/protocol/addressing.py
# A chat message, whatever the platform, and whom it speaks to.
# ==================================================================================================


# Full-width forms, and other scripts' punctuation, as the ASCII that does the same job.
ASCII_FORMS = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}
ASCII_FORMS |= str.maketrans("。｡।۔…؟؛、､،・\u3000\xa0", ".....?;,,,,  ")


def in_ascii(text: str) -> str:
    """The text at the same length, for rules that look at punctuation."""
    return text.translate(ASCII_FORMS)


def break_mentions(text: str, names_by_id: Mapping[str, str], usernames: Collection[str]) -> str:
    """The same words, with no mention of these bots that a receiver would find in the raw text."""

    def broken(found: re.Match[str]) -> str:
        return f"@\u2060{found[1]}" if found[1].lower() in usernames else found[0]

    text = re.sub(r"<@!?(\d+)>", lambda found: names_by_id.get(found[1], found[0]), text)
    return re.sub(r"@(\w+)", broken, text, flags=re.ASCII)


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
    gathers: bool = False  # a request whose result waits for the other gathered ones
    outcome: str = ""  # done, failed or cancelled, of a closed request or an abandoned message


# --- What this agent sends. Each group of fields has one job; on disk they lie side by side. ---


class Placement(Stored):
    """Where and how it is shown."""

    topic: str | None = None  # if not in the receiver's topic
    private: str = ""  # a person's private chat, in place of any topic
    plain: bool = False  # it is for people to read, and has no envelope
    loud: bool = False  # it makes a person's phone ring
    formatted: bool = False  # its Markdown is shown as formatting, which only a keeper can do
    upload: str | None = None  # the name of its file
    file_names: Sequence[str] = ()  # for a person: what its upload holds, each posted by itself


class Attempts(Stored):
    """Getting it into the chat."""

    attempts: int = 0  # posts begun
    misses: int = 0  # attempts that certainly did not ring the person's phone
    retry_at: float = 0  # when to try next
    waiting: bool = False  # later posts to the same peer wait behind it
    undelivered: bool = False  # it certainly never arrived
    posted: float = 0  # when it was last posted
    message_ids: Sequence[str] = ()  # the chat's, one for each part


class FollowUp(Stored):
    """Waiting for a request's result."""

    unanswered: int | None = None  # posts since the last receipt
    receipt: Status = Status.NONE  # what the last one said
    missing: bool = False  # one asked for a repeat
    clock: float = 0  # when the time to its deadline began
    overdue: float = 0  # when the asker gave up


class SendReport(Stored):
    """What a send tells its caller. None of it is stored."""

    envelopes: Sequence[str] = ()  # of a dry run
    repeated: bool = False
    answered: bool = False
    has_no_keeper: bool = False  # so nothing wakes its sender
    left_out: Sequence[str] = ()  # files


class Sent(Message, Placement, Attempts, FollowUp, SendReport):
    """A message that this agent has recorded for posting."""

    FOLDER = "sent"

    digest: str = ""  # of what was given to send, to recognise the same message again
    turn: str | None = None  # the id of the turn that sent it
    provisional: bool = False  # a result made of words that may not have been one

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
    updates: Sequence[Record] = ()  # a person's message as it came, for a host that reads it itself


class Downloads(Stored):
    """Fetching its files."""

    files: Sequence[Record] = ()  # as the platform describes them
    fetched: bool = False  # fetching is over
    fetch_problem: str = ""  # why its file will never come
    remarks: str = ""  # what the model is told of them
    whole_text: str = ""  # the path of a text that is too long to hand over


class Queueing(Stored):
    """Its wait for a turn, and its turns."""

    state: State = State.NEW  # lifecycle.py has the moves
    held: Hold = Hold.NONE  # why, if it is
    order: float = 0  # its place in the queue


class Received(Message, Arrival, Downloads, Queueing):
    """A message that reached this agent."""

    FOLDER = "inbox"

    asked: str = ""  # the opening of my request that it answers, adds to or asks about
    context: str = ""  # of a person's message: the opening of `text` that shows what it replies to
    continues: bool = False  # a person's later word about its task: a correction or a follow-up
    persons_words: Sequence[str] = ()  # of a request: their corrections, for its asker
    handed_in: str = ""  # corrections that its turn was given while it ran
    woken_by: Record | None = None  # of a reminder: the message that woke the turn before it
    is_sequel: bool = False  # a report that goes on with a turn which a limit has ended

    @property
    def is_addition(self) -> bool:
        """It follows the result of a request of mine, and is owed nothing."""
        return self.kind == Kind.REQUEST and bool(self.reply and self.asked)

    @property
    def is_correction(self) -> bool:
        """It belongs in the turn of the work that it corrects, if there is one."""
        return self.continues or (self.kind == Kind.REQUEST and bool(self.amends and self.serves))


class Unconfirmed(Keyed):
    """What a command left behind when it could not confirm its post."""

    FOLDER = "unsure"
    REQUIRED = ("message", "at")

    message: Record
    at: float
    pid: int = 0  # of the command, until it learns what became of its post


class Latest(Keyed):
    """The keys of what was last sent to one peer, so that a send need not read all that is open."""

    FOLDER = "latest"

    message: str = ""
    request: str = ""


class DeferredResult(Keyed):
    """Words that become a request's result if nothing better comes. It has the request's key."""

    FOLDER = "put-off"
    REQUIRED = ("text",)

    text: str = ""
    at: float = 0


class Shown(Keyed):
    """The correction with this key was shown to a turn by the sender, which refused its result."""

    FOLDER = "shown"

    at: float = 0


class Consent(Keyed):
    """Whether the private task whose id is the key may go to the group."""

    FOLDER = "consents"

    is_given: bool = False


class Cancel(Keyed):
    """Its key is a task's id or a message's key. It covers that, and all that is done for it."""

    FOLDER = "cancelled"

    by: str = ""  # person or asker
    at: float = 0


class WithoutNulls(Keyed):
    """A null in any field makes it damaged."""

    @classmethod
    def is_sound(cls, stored: Record) -> bool:
        return super().is_sound(stored) and None not in stored.values()


class Usage(WithoutNulls):
    """What has been spent on the task whose id is the key, as far as the hosts tell."""

    FOLDER = "usage"

    # By this agent.
    calls: int = 0
    tokens: int = 0
    at: float = 0
    # By the team, with cached input as a tenth.
    fields: dict[str, str] = {}  # for the REF of my messages about it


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
    ended: bool = False  # what sends in its name is work that it left running

    @property
    def runs(self) -> bool:
        return bool(self.id) and not self.ended


class Unreported(Turn):
    """What a turn was woken by, until the task's person has had word. Its key is the task."""

    FOLDER = "unsaid"
    REQUIRED = ("text",)

    text: str = ""
    folder: str = ""  # of its files


class Counters(Keyed):
    """What the guard counts, and what else it keeps from one message to the next."""

    NAMES_ON_DISK = {"untracked_task": "loose"}

    key: str = "guard"
    untracked_task: str = "loose"  # the task that untracked messages share
    order: float = 0.0  # of the latest message
    turn: Record = {}  # with no keeper, the last wake

    @classmethod
    def is_sound(cls, stored: Record) -> bool:
        return True

    @classmethod
    def from_dict(cls, stored: Record) -> Self:
        """A field that is damaged starts afresh, and the others count on."""
        return super().from_dict({key: each for key, each in stored.items() if cls.fits(key, each)})


class Pause(Keyed):
    """While it exists, teammates' messages are held."""

    key: str = "paused"
    at: float = 0


class Heartbeat(Keyed):
    """The keeper that runs beside this agent. It keeps renewing the file's time."""

    key: str = "keeper"
    pid: int = 0
    version: str = ""
    at: float = 0  # when it read its settings
    marks_turns: bool = False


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
PROMISES = r"(?i)\b(on it|will do|standing by|сделаю)\b|马上处理"
OPENING_PROMISE = re.compile(
    r"\W*+(?:(?:ok|okay|sure|yes|got it|understood|thanks|好的|收到)\W++)*+"
    r"(?:(?:i'll|i will|i'm going to|let me(?! know)|starting (?:now|on)"
    r"|(?:i'm )?(?:working )?on it|will do|приступаю|сейчас сделаю)\b|我?(?:马上|这就))",
    re.I,
)
SAYS_FAILED = re.compile(r"[\s*_#\[❌]*+FAILED(?![a-zA-Z]| *+[:=]? *+0\b)")
THE_WORK = "(?:it|this|that|(?:the|this) (?:task|request|job))"
GIVES_UP = re.compile(
    r"(?:\A[\s*_]*+|[.!] )(?:(?:i'm )?sorry[ ,]++(?:but )?)?i"
    rf"(?:(?:(?:'m| am) giving| give| gave|(?:'ve| have) given) up(?: on {THE_WORK})?"
    rf"| (?:could not|couldn't|cannot|can't|was unable to|failed to)"
    rf" (?:do|finish|complete) {THE_WORK})"
    r"(?:[.!:;*]|,(?! so| but)| —| because|$)",
    re.I,
)
QUOTATION = re.compile(r'"[^"]*"|“[^”]*”|«[^»]*»|`[^`]*`')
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


def may_be_answer(courtesy: str) -> bool:
    """A bare "ok" may be all that there is to say. A promise or a silence never is."""
    return not (is_silence(courtesy) or re.search(PROMISES, courtesy))


def is_promise(text: str) -> bool:
    """A short text that opens with what will be done. It is a guess, and only saves a detour."""
    return len(text) <= LONGEST_COURTESY and bool(OPENING_PROMISE.match(text.replace("’", "'")))


def is_idle(text: str, names: Iterable[str] = ()) -> bool:
    """It holds no work."""
    return is_courtesy(text, names) or is_promise(text)


def gives_up(answer: str) -> bool:
    """It opens with FAILED, as agents are told, or its first or last line plainly says so."""
    lines = answer.strip().replace("’", "'").splitlines()
    ends = [line for line in lines[:1] + lines[-1:] if len(line) <= LONGEST_QUESTION]
    unquoted = (QUOTATION.sub("…", line) for line in ends)
    return bool(SAYS_FAILED.match(answer)) or any(map(GIVES_UP.search, unquoted))


def is_question(text: str) -> bool:
    return text.rstrip().rstrip("*_").endswith(("?", "？", "؟"))


def _without_phrases(text: str, phrases: Iterable[str]) -> str:
    for phrase in sorted(phrases, key=len, reverse=True):
        whole_words = f" {phrase} " if phrase.isascii() else phrase
        while whole_words in text:
            text = text.replace(whole_words, " ")
    return text


def is_silence(answer: str) -> bool:
    """True for an answer that is empty, or nothing but a token that stands for none."""
    return bool(SILENCE.fullmatch(answer))


def asking_turn_id(task: str) -> str:
    return digest("consent", task)


def asks_consent(question: Sent) -> bool:
    """The keeper's own question, whether a private task may go to the group."""
    return question.turn == asking_turn_id(question.task)


# --- Final answers that may not be what their author meant, and what the author is then told ---

LONGEST_QUESTION = 600  # a longer answer holds work, whatever its last sentence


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


def credit(request: Received, correction: Received) -> None:
    """The agent has read it, so the result will answer an amendment, or quote a person."""
    if correction.continues:
        if words_said(correction) not in request.persons_words[-1:]:
            request.persons_words = [*request.persons_words, words_said(correction)]
    elif not covers(request, correction) and len(request.covers) < MARK * MOST_AMENDMENTS:
        request.covers += correction.id[:MARK]


def is_plain_text(correction: Received) -> bool:
    """Its files, if it has any, are paths by now, so it can be read within another turn."""
    return correction.fetched or not correction.files


# ==================================================================================================
# teamwire/protocol/wording.py
# What a model is told. It acts on these words, so each says what to do next.
# ==================================================================================================


NEXT_STEPS = {
    Kind.REQUEST: (
        "End your turn now: {peer}'s result will wake you. Do not wait, poll or send it again."
    ),
    Kind.RESULT: "That closes the request, and no reply will come. Do not say it again.",
    Kind.NOTE: (
        "It wakes nobody: {peer} sees it on its next turn. To answer a request, use --result."
    ),
}
ONLY_A_YES = (
    "your handoffs wait until the person uses Reply on that question, with yes or no. "
    "Tell them so, and do not send them again."
)
MOST_LISTED = 10
LONGEST_START = 80
LONGEST_OPENING = 4000
PERSON_CORRECTED = "[The person corrected this request: "
CORRECTION_ON_ITS_WAY = "a correction is on its way to you. End your turn, and it will wake you."
NEXT_STEPS_FOR_PERSON = {
    Kind.REQUEST: "End your turn now: their reply will wake you. Do not wait or ask again.",
    Kind.NOTE: "Do not say it again. No reply will reach you: for one, use --ask.",
}
FAILURE_OPENINGS = {3: "Refused", 4: "Not posted", 5: "Delivery unknown"}  # by exit code


def summary_of_send(message: Sent) -> str:
    peer = message.receiver
    if message.envelopes:
        opening = f"Dry run, nothing sent. This {message.kind} would be posted for {peer}:"
        return "\n".join([opening, *message.envelopes])
    if message.cancels:
        return (
            f"Cancelled request {message.cancels} to {peer}, and all that was asked for it. "
            "No result will wake you."
        )
    if message.answered:
        step = "Its result has come, so nothing was sent. To ask anew, run the command once more."
    elif message.amends:
        step = (
            f"It amends {message.amends}. Send any others, and end your turn: "
            "the corrected result will wake you."
        )
    elif message.relays:
        step = "End your turn now: the answer goes straight back to who asked you, without you."
    elif message.gathers:
        step = "Send any others, and end your turn: their results will wake you together."
    elif message.adds:
        step = "It was added to your result, so no answer will come. To get one, use --ask."
    elif message.is_for_person:
        step = NEXT_STEPS_FOR_PERSON[message.kind]
    elif message.reply:
        step = "No answer will come, so do not wait for one."
    elif message.kind == Kind.REQUEST and message.has_no_keeper:
        step = (
            f"{peer}'s result will be posted in the chat. No keeper runs here to wake you for it."
        )
    else:
        step = NEXT_STEPS[message.kind].format(peer=peer)
    verb = "Already posted" if message.repeated else "Posted"
    kind = f"failed {message.kind}" if message.failed else message.kind
    return f"{verb} {kind} {message.id} for {peer}. {step}"


def explain(error: TeamError | OSError) -> tuple[str, int]:
    """The line for a send that failed, and its exit code."""
    if isinstance(error, OSError):
        place = error.filename or "the state folder"
        return f"Nothing sent: cannot use {place} ({error.strerror}). Fix that.", 2
    opening = FAILURE_OPENINGS.get(error.exit_code, "Nothing sent")
    return redact(f"{opening}: {error}"), error.exit_code


def advice_after_unconfirmed(peer: str, has_keeper: bool) -> str:
    if has_keeper:
        step = "It is saved, and will be posted for you: end your turn."
    else:
        step = "Run the same command again."
    return f"{step} {peer} will wake only once."


def in_quotes(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def start_of(text: str) -> str:
    """Enough to know it by. A cut falls between words, in a script that has spaces."""
    if len(text) <= LONGEST_START:
        return text
    space = text.rfind(" ", LONGEST_START // 2, LONGEST_START)
    return f"{text[: space if space > 0 else LONGEST_START]}…"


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


def correction_text(item: Received) -> str:
    """For one that is read in another message's turn."""
    return f"{_heading_of_correction(item)}{item.remarks}{words_said(item)}"


def correction_first(texts: Iterable[str]) -> str:
    advice = "a correction has come. Once your work includes it, send the whole result again."
    return "\n".join([advice, *texts])


def with_persons_words(answer: str, request: Received) -> str:
    """By code, since the asker would else have the work judged by what it had asked for."""
    quotes = (f"{PERSON_CORRECTED}{words}]" for words in request.persons_words)
    return "\n\n".join([answer, *quotes])


def list_of_requests(requests: Sequence[Sent]) -> str:
    return "".join(
        f"- {request.id} to {request.receiver}: {in_quotes(start_of(request.text))}\n"
        for request in requests[-MOST_LISTED:]
    )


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


def tail_of(piece: str) -> str:
    """Platforms trim the end of a message, so its last blanks travel in the header, as letters."""
    blanks = piece.removeprefix(piece.rstrip())
    return blanks.translate(str.maketrans(BLANKS, BLANK_LETTERS))


def write_envelope(message: Sent, mention: str, piece: str, label: str = "") -> str:
    fields = {word: getattr(message, name) for word, name in REF_FIELDS.items()}
    fields["tail"] = tail_of(piece)
    if message.attempts > 1:
        fields["attempt"] = message.attempts
    pairs = "".join(f" {name} {value}" for name, value in fields.items() if value)
    above = [mention, f"FROM: {message.sender}", f"TO: {message.receiver}"]
    ref = f"REF: {message.kind} {message.id}{pairs}"
    room = HEADER_ROOM - MOVED_ROOM - len("\n".join([*above, label, "CONTENT:\n\n"]))
    for word in SPENDING_WORDS:
        if (value := getattr(message, word)) and len(longer := f"{ref} {word} {value}") <= room:
            ref = longer
    return "\n".join(filter(None, [*above, ref, label, "CONTENT:", piece.rstrip()]))


def write_envelopes(message: Sent, mention: str, room: int) -> list[str]:
    """The text of each post that the message takes."""
    pieces = split(message.text, room)
    if len(pieces) <= 1:
        return [write_envelope(message, mention, message.text)]
    return [
        write_envelope(message, mention, piece, f"Part {number}/{len(pieces)}")
        for number, piece in enumerate(pieces, 1)
    ]


def with_ref_field(envelope_text: str, name: str, value: str) -> str:
    return re.sub(r"(?m)^REF: .*", rf"\g<0> {name} {value}", envelope_text, count=1)


def header_span(envelope_text: str) -> tuple[int, int] | None:
    """Where the header of a text from `write_envelope` starts and ends, without its mention."""
    header = re.search(r"(?ms)^FROM: .*?^CONTENT:", envelope_text)
    return header.span() if header else None


def start_of_header(text: str) -> re.Match[str] | None:
    return ENVELOPE_START.match(text.replace("\r\n", "\n", 3))


# --- Fitting any text and files into what a platform carries unchanged ---

Upload = tuple[str, bytes]  # a file's name and content
TEXT_FILE = "message.txt"
HEADER_ROOM = 330  # units that the longest header takes
MOVED_ROOM = 24  # of those, for the field that is added as it is posted
# Platforms cut and clean any other name of a file.
PLAIN_FILE_NAME = r"(?=.{1,64}$)(?!.*\.[^.]{17,}$)[A-Za-z0-9]+([._-][A-Za-z0-9]+)*"


class Limits(NamedTuple):
    text_room: int  # units in one post, beside the header
    caption_room: int  # the same for a post with a file
    most_parts: int
    largest_file: int  # what the peer's bot can download
    altered: str  # a pattern for the characters that the platform drops or changes


class Packed(NamedTuple):
    text: str
    body: str = ""  # what the upload is: text, file or zip
    upload: Upload | None = None
    file_names: Sequence[str] = ()  # for a person


def arrives_unchanged(text: str, limits: Limits, room: int, most_parts: int) -> bool:
    if len(text) > room * most_parts or re.search(limits.altered, text):
        return False
    pieces = split(text, room)
    tails_fit = all(re.fullmatch("[snt]{0,24}", tail_of(piece)) for piece in pieces)
    return len(pieces) <= most_parts and tails_fit


def pack_message(text: str, files: Sequence[Upload], limits: Limits) -> Packed:
    """One unit: a text, and at most one file, which carries what the chat would not."""
    if not files and arrives_unchanged(text, limits, limits.text_room, limits.most_parts):
        return Packed(text)
    is_one_plain_file = len(files) == 1 and re.fullmatch(PLAIN_FILE_NAME, files[0][0])
    if is_one_plain_file and arrives_unchanged(text, limits, limits.caption_room, 1):
        return Packed(text, "file", files[0])
    opening = re.sub(limits.altered, " ", clip(text, limits.caption_room // 2)).rstrip()
    if not files:
        return Packed(opening, "text", (TEXT_FILE, text.encode()))
    return Packed(opening, "zip", ("message.zip", zipped(text, files)))


def zipped(text: str, files: Sequence[Upload]) -> bytes:
    import zipfile  # slow to import, and seldom needed

    bundle = io.BytesIO()
    with zipfile.ZipFile(bundle, "w") as archive:
        archive.writestr(TEXT_FILE, text)
        for number, (name, content) in enumerate(files, 1):
            archive.writestr(f"{number}/{encodable(name)}", content)
    return bundle.getvalue()


def unpack_files(body: str, files: list[Upload], limit: int) -> tuple[bytes | None, list[Upload]]:
    """The whole text, if it travelled in the file, and the attachments."""
    if body and not files:
        raise DownloadFailed("the message came without its file")
    if body == "text":
        return files[0][1], []
    if body != "zip":
        return None, files
    try:
        return _unzipped(files[0][1], limit)
    except DownloadFailed:
        raise
    except Exception:  # zipfile and each of its decompressors have errors of their own
        raise DownloadFailed("it is damaged") from None


def _unzipped(bundle: bytes, limit: int) -> tuple[bytes, list[Upload]]:
    import zipfile

    with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
        if sum(member.file_size for member in archive.infolist()) > limit:
            raise DownloadFailed("it unpacks to more than a message may hold")
        members = [member for member in archive.infolist() if member.filename != TEXT_FILE]
        attachments = [(member.filename, archive.read(member)) for member in members]
        return archive.read(TEXT_FILE), attachments


# ==================================================================================================
# teamwire/protocol/people.py
# Posts for a person: where they go, how they read, and how a reply finds its question.
# ==================================================================================================


MOST_POSTS_OF_TEXT = 3  # a longer text goes as a file
MOST_FILES = 10  # each is a post
WORD_JOINER = "\u2060"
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


# A notice has no envelope either. These are the ones that teammates act on.
NOTICE_SIGN = "🔔 "


class KnownPost(Keyed):
    """What a Reply to a post of mine, or to a person's message, is about."""

    FOLDER = "replies"

    task: str = ""  # none for a message in my topic that was another agent's
    question: str = ""  # its id, if it is one


def post_key(chat: str, message_id: str) -> str:
    return digest(chat, message_id)


# --- Writing ---


def address_to_person(message: Sent, turn: Turn, usual_topic: str, people: Sequence[str]) -> None:
    """Where the task began. If this bot cannot know or reach that place, in the usual one."""
    message.private = turn.origin_chat
    message.topic = turn.origin_topic if turn.origin_topic.isdecimal() else usual_topic
    message.person = turn.person if turn.person in people else next(iter(people), "")


def word_as_withdrawn_question(note: Sent, question: Sent) -> None:
    note.plain = True
    note.topic = question.topic
    note.private = question.private
    note.status = Need.NO_MORE
    note.text = "Never mind my question."


def pack_for_person(text: str, files: Sequence[Upload], limits: Limits) -> Packed:
    """The files are kept as one upload, and each is posted by itself."""
    if len(files) > MOST_FILES:
        raise ConfigError(f"a person gets up to {MOST_FILES} files at once. Attach their folder.")
    for name, content in files:
        if not content:
            raise ConfigError(f"{name} is empty, and a chat takes no empty file. Leave it out.")
    if units(text) > MOST_POSTS_OF_TEXT * limits.text_room:
        files = [*files, (TEXT_FILE, text.encode())]
        text = f"{clip(text, limits.caption_room // 2).rstrip()}…"
    if not files:
        return Packed(text)
    names = [encodable(name) for name, _ in files]
    return Packed(text, "zip", ("files.zip", zipped("", files)), names)


def texts_for_person(message: Sent, pieces: list[str], mention: str, limits: Limits) -> list[str]:
    """One for each post: first the captions of its files, then its words."""
    captions = list(message.file_names)
    pieces = list(filter(str.strip, pieces))
    if len(captions) == len(pieces) == 1 and units(pieces[0]) <= limits.caption_room:
        captions = []  # the words are the caption
    texts = [_unlike_an_envelope(text) for text in captions + pieces] or [""]
    need = need_of(message)
    if not need:
        return texts
    if message.loud and message.person and not message.private:
        texts[-1] = f"{mention} {texts[-1]}"
    last_line = _last_line_for(message, need).format(task=message.task)
    return [f"{text}\n\n{last_line}".lstrip() for text in texts]


def _last_line_for(message: Sent, need: Need) -> str:
    if need != Need.ANSWER:
        return LAST_LINES[need]
    if message.id.startswith(APPROVAL_PREFIX):
        return PERMISSION_QUESTION
    return OWNERS_QUESTION if message.owns_task else WORKERS_QUESTION


def need_of(message: Sent) -> Need | None:
    if message.wants_result:
        return Need.ANSWER
    return Need(message.status) if message.status in LAST_LINES else None


def _unlike_an_envelope(text: str) -> str:
    return WORD_JOINER + text if start_of_header(text) or text.startswith(NOTICE_SIGN) else text


# ==================================================================================================
# teamwire/protocol/commands.py
# Orders to the whole team: a person's /team command, and the operator's signed one.
# ==================================================================================================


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


def cancel_note(request: Sent, now: float, whole_task: bool = False) -> Sent:
    """A note, since a released guard would take any new kind with a mention for a result."""
    note_id = digest("cancel", request.id)
    what = f"Task {request.task} is cancelled, and with it" if whole_task else "I withdraw"
    return Sent(
        key=key_of(Kind.NOTE, request.sender, request.receiver, note_id),
        kind=Kind.NOTE,
        id=note_id,
        sender=request.sender,
        receiver=request.receiver,
        task=request.task,
        cancels=request.id,
        scope="task" if whole_task else "",
        channel=request.channel,
        text=f"{what} request {request.id}. Stop work on it.",
        at=now,
        attempts=0,
    )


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


def inherit_origin(heir: Origin, source: Origin) -> None:
    for name in "origin_topic", "person", "origin_chat", "owns_task", "opening":
        if value := getattr(source, name):
            setattr(heir, name, value)


# --- Marks ---
# Which turn a send comes from. A host marks what a turn runs, and the sender reads the mark.

TURN_VARIABLE = "TEAMWIRE_TURN"


def marked_turn(mark: str) -> Turn:
    """As much of a turn as its mark tells. Anything that is no mark stands for no turn."""
    found = re.fullmatch(r"(\w{1,32})\.(\w{1,32})", mark, re.ASCII)
    return Turn(id=found[1], task=found[2]) if found else Turn()


def ended_key(turn_id: str) -> str:
    """Of the closed record that a turn leaves, for the work that it started."""
    return f"turn.{turn_id}"


def guess_turn(running: Sequence[Turn], turn_id: str, names_request: bool) -> Turn:
    """For a sender with no mark: the turn that it names, or else the only one that runs."""
    candidates = [turn for turn in running if turn_id in ("", turn.id)]
    if len(candidates) == 1:
        return candidates[0]
    if names_request or not (running or turn_id):
        return Turn()
    choices = "; ".join(f"--turn {turn.id} if you are {turn.about}" for turn in running)
    raise ConfigError(
        "cannot tell which of your running turns this is. "
        f"Run it again with {choices or '--turn new'}."
    )


# ==================================================================================================
# teamwire/protocol/composing.py
# What a message to send is: its kind, its id and its task.
# ==================================================================================================


class Intent(StrEnum):
    """What the agent says that its message is."""

    UNSTATED = ""
    ASK = "ask"
    NO_REPLY = "no-reply"
    RESULT = "result"
    NOTE = "note"
    AMEND = "amend"
    ADDITION = "addition"  # to a result; never stated


def stated_intent(
    kind: str, failed: bool, request_id: str, gather: bool, to_person: bool
) -> Intent:
    allowed = {Intent.UNSTATED, Intent.RESULT} if failed else set(Intent) - {Intent.ADDITION}
    if kind not in allowed:
        raise ConfigError(
            "the kind is ask, amend, no-reply, result or note, and only a result can fail."
        )
    stated = Intent.RESULT if not kind and (failed or request_id) else Intent(kind)
    if stated == Intent.AMEND:
        if to_person:
            raise ConfigError("only a request to a teammate can be amended. Just tell the person.")
        return stated
    if gather and (to_person or stated not in (Intent.UNSTATED, Intent.ASK)):
        raise ConfigError("only a request to a teammate can be gathered. Leave gather out.")
    if gather or stated == Intent.ASK:
        return Intent.ASK
    return Intent.NOTE if to_person else stated  # a person sends no requests to answer


def settle_intent(
    stated: Intent, text: str, only_courtesy: bool, owes_result: bool, may_add: bool = False
) -> Intent:
    """`may_add`: this turn runs for a request of the receiver's."""
    if only_courtesy and stated not in (Intent.ASK, Intent.RESULT, Intent.AMEND):
        return Intent.NOTE
    if stated != Intent.UNSTATED:
        return stated
    if not owes_result:
        return Intent.ADDITION if may_add and not is_question(text) else Intent.ASK
    if is_question(text):
        raise ConfigError(
            "this reads as a question. Add --ask if it is one, or --result if it is your answer."
        )
    return Intent.RESULT


def forwarding_intent(item: Received, to_person: bool, is_owed: bool) -> Intent:
    """`is_owed`: this turn owes the receiver a result, which another's answer can only be."""
    if item.wants_result:
        return Intent.ASK
    if to_person:
        return Intent.NOTE
    if is_owed:
        return Intent.RESULT
    is_order = item.kind == Kind.REQUEST and not item.is_addition
    return Intent.NO_REPLY if is_order else Intent.ASK


def served_id(turn: Turn, draft: Sent) -> str:
    """The id of the request that this turn serves, if the draft's receiver sent it."""
    prefix = key_of(Kind.REQUEST, draft.receiver, draft.sender, "")
    return turn.serves.removeprefix(prefix) if turn.serves.startswith(prefix) else ""


def as_result(draft: Sent, request: Received, turn: Turn) -> Sent:
    result = _identified(draft, Kind.RESULT, request.id, turn)
    result.task = request.task
    result.channel = request.channel
    if request.covers:
        result.covers = request.covers
    return result


def as_new_message(draft: Sent, intent: Intent, turn: Turn) -> Sent:
    """A request or a note. A turn that is run again gives the same text the same id."""
    handoff_id = digest(turn.id, intent.value, draft.digest) if turn.runs else random_id(10)
    kind = Kind.NOTE if intent == Intent.NOTE else Kind.REQUEST
    message = _identified(draft, kind, handoff_id, turn)
    message.task = turn.task or random_id(8)
    message.channel = turn.channel
    if kind == Kind.REQUEST:
        inherit_origin(message, turn)
        message.serves = turn.serves
        message.parent = turn.serves.rpartition(".")[2]
        message.reply = "no" if intent == Intent.NO_REPLY else ""
    return message


def as_amendment(draft: Sent, request: Sent, turn: Turn) -> Sent:
    """It belongs to the request's work, whichever turn sends it."""
    work = Turn(id=turn.id, ended=turn.ended, task=request.task, serves=request.serves)
    work.channel, work.session = request.channel, request.session
    inherit_origin(work, request)
    amendment = as_new_message(draft, Intent.AMEND, work)
    amendment.amends = request.id
    amendment.gathers = request.gathers
    amendment.turn = amendment.turn or request.turn  # so that it too waits for consent
    return amendment


def as_addition(draft: Sent, request: Received, turn: Turn) -> Sent:
    """What follows a result. It wakes the asker where that did, and is owed nothing."""
    origin = Turn.copy_of(turn)
    origin.task = request.task
    origin.serves = request.key
    addition = as_new_message(draft, Intent.NO_REPLY, origin)
    addition.adds = request.id
    return addition


def _identified(draft: Sent, kind: Kind, handoff_id: str, turn: Turn) -> Sent:
    message = Sent.copy_of(draft)
    message.kind = kind
    message.id = handoff_id
    message.key = key_of(kind, draft.sender, draft.receiver, handoff_id)
    message.session = turn.session
    message.turn = turn.id or None
    return message


def means_earlier(earlier: Sent, is_answered: bool, turn: Turn) -> bool:
    """With no keeper: whether a command means the message that it could not confirm before."""
    if earlier.kind == Kind.RESULT:
        return _means_earlier_result(earlier, turn)
    is_open_request = earlier.kind == Kind.REQUEST and not is_answered
    return is_open_request or turn.task in ("", earlier.task)


def _means_earlier_result(earlier: Sent, turn: Turn) -> bool:
    served = served_id(turn, earlier)
    if served in ("", earlier.id):
        return True
    if earlier.posted:
        return False
    raise ConfigError(
        "the same words, as an earlier result, were never confirmed. "
        f"Add --result {earlier.id} to repeat it, or --result {served}."
    )


def means_kept(earlier: Sent, is_answered: bool, turn: Turn, is_recent: bool) -> bool:
    """The same where a keeper posts what is left. Then the same words are soon a new message."""
    is_pending = not earlier.posted or (is_recent and not turn.runs)
    if earlier.kind == Kind.RESULT:
        return is_pending and served_id(turn, earlier) in ("", earlier.id)
    if not turn.runs:
        is_same_origin = turn.task in ("", earlier.task) and turn.id in ("", earlier.turn)
        return is_pending and is_same_origin
    if turn.id == earlier.turn:  # sent by its background job, perhaps, between two of its starts
        return True
    is_awaited = earlier.wants_result and not is_answered
    return is_awaited and (turn.task, turn.serves) == (earlier.task, earlier.serves)


def is_unconfirmed(request: Sent) -> bool:
    """Whether a new request to the same peer might overtake this one."""
    return not (request.receipt or request.overdue)


# ==================================================================================================
# teamwire/protocol/retries.py
# When a message is asked about or posted again, and when its sender stops waiting.
# ==================================================================================================


SENDERS_HEAD_START = 120  # seconds before a keeper takes over a post that a sender began


# ==================================================================================================
# teamwire/platforms/proxies.py
# Which network proxy leads to the chat or a provider, and what to say when it fails.
# ==================================================================================================


LOOPBACK_HOST = r"(.*\.)?localhost\.?|(::ffff:)?127(\.\d+){3}|0\.0\.0\.0|::1"
PROXY_ADDRESS = (
    r"(?!.*\$\{)(https?|socks5h|socks4a?)://([^\s/\\?#\[\]]*@)?([\w.-]+|\[[\da-fA-F:]+\])"
    r"(:0*([1-5]?\d{1,4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5]))?/?"
)
NOT_ASCII = r"%[89a-fA-F][\da-fA-F]|[^\0-\x7f]"
PROXY_NAME = r"(?i:https?|all|no|telegram|discord)_(?i:proxy)"
PROXY_SETTING = rf"\b({PROXY_NAME})\"? *[=:] *[\"']?((?:, |[^\s\"'])+)"
IN_HERMES_CONFIG = r"(?m)^( *)telegram:.*\n(?:\1 .*\n|\n)*?\1 +proxy_url: *[\"']?(\w[^\s\"']+)"
PASSWORD_REFUSED = "refuses the user name or password. Correct them in its address"
PROXY_FAULTS = {  # by a sign in the error. The first that matches counts
    "SOCKS5AuthError|Tunnel connection failed: 40[17]": PASSWORD_REFUSED,
    "SOCKS[45]Error|Tunnel connection failed": "works, but cannot reach {}. Try again later",
    "SSLCertVerificationError": "leads to a certificate that is not trusted. If it is the proxy's "
    "own, name it in REQUESTS_CA_BUNDLE and SSL_CERT_FILE",
    "GeneralProxyError|'_tunnel'": "opens no way to {}. Check its scheme, and its own network",
    "'_new_conn'|'_connect_tls_proxy'": "does not answer. Start it, or correct its address",
}

Files = Callable[[Settings, str], Iterable[tuple[Path, str]]]


def proxy_for(url: str, variables: Callable[[], Mapping[str, str]], service: str = "") -> str:
    """Empty if there is none. `variables` gives those of the team and the host, in upper case."""
    from requests.utils import getproxies, should_bypass_proxies  # type: ignore[attr-defined]

    if is_loopback(url):
        return ""
    usual = {f"{scheme.upper()}_PROXY": proxy for scheme, proxy in getproxies().items()}
    own = dict(variables())
    found = usual | own
    names = [f"{kind.upper()}_PROXY" for kind in ("team", service, urlsplit(url).scheme, "all")]
    names += [name for name in ("HTTPS_PROXY", "HTTP_PROXY") if name in own]  # as Hermes does
    name = next(filter(found.get, names), "")
    direct = ",".join(split_list(f"{own.get('NO_PROXY', '')} {own.get('OUR_NO_PROXY', '')}"))
    if not name or any(should_bypass_proxies(url, hosts) for hosts in {None, direct or None}):
        return ""
    proxy = checked_proxy(name, found[name])
    if proxy.startswith("socks"):
        _load_socks(name)
        return proxy
    # A password goes as UTF-8, as other programs send it, though requests writes only Latin-1.
    return re.sub(NOT_ASCII, lambda part: quote(unquote_to_bytes(part[0]).decode("latin-1")), proxy)


def is_loopback(url: str) -> bool:
    return bool(re.fullmatch(LOOPBACK_HOST, urlsplit(url).hostname or ""))


def checked_proxy(name: str, address: str) -> str:
    """Names are left to a SOCKS proxy, since a network that needs one may resolve them wrongly."""
    if "://" not in address and name != "TEAM_PROXY":
        address = f"http://{address}"
    scheme, colon, rest = address.partition(":")
    address = re.sub("^socks5?$", "socks5h", scheme.lower()) + colon + rest
    if not re.fullmatch(PROXY_ADDRESS, address, re.ASCII):
        raise ConfigError(
            f"{name} is not a proxy's address. Write http://, https:// or socks5h://, then any "
            "USER:PASSWORD@, then HOST:PORT. Percent-encode signs in a password, as %23 for #."
        )
    return address


def _load_socks(name: str) -> None:
    import requests.adapters

    try:
        from urllib3.contrib.socks import SOCKSProxyManager
    except ImportError:
        raise ConfigError(f"{name} is a SOCKS proxy. Run `pip install PySocks` for it.") from None
    # requests looks only once, and Hermes imports it before a home's packages can be found.
    vars(requests.adapters).update(SOCKSProxyManager=SOCKSProxyManager)


def team_variables(settings: Settings) -> dict[str, str]:
    found = {"TEAM_PROXY": settings.get("TEAM_PROXY"), "OUR_NO_PROXY": settings.get("NO_PROXY")}
    return {name: value for name, value in found.items() if value}


def variables_of(settings: Settings, me: str, files: Files = host_files) -> dict[str, str]:
    """Those of the team, and the proxies in the settings of this agent's host."""
    from urllib.request import getproxies

    sources = [dict(re.findall(PROXY_SETTING, settings.get(f"{me}_COMMAND")))]
    found = {}
    for path, text in files(settings, me):  # in other files, a proxy may be one tool's
        if path.name == "config.yaml":
            found["HTTP_PROXY"] = getproxies().get("http", "")  # which Hermes takes for all
            sources += [{"TELEGRAM_PROXY": url} for _, url in re.findall(IN_HERMES_CONFIG, text)]
        elif path.name == "settings.json":
            sources.append(dict(re.findall(PROXY_SETTING, text)))
        elif path.name == ".env":
            sources.append(proxies_in_env(text))
    for source in reversed(sources):
        found |= {name.upper(): value for name, value in source.items() if value}
    return {name: value for name, value in found.items() if value} | team_variables(settings)


def proxies_in_env(text: str) -> dict[str, str]:
    """As `dotenv_values`, which would log each line that it cannot read, at every call."""
    from dotenv.main import resolve_variables
    from dotenv.parser import parse_stream

    lines = parse_stream(io.StringIO(text.lstrip("\ufeff") if "_PROXY" in text.upper() else ""))
    values = resolve_variables([(line.key, line.value) for line in lines if line.key], True)
    return {name: value or "" for name, value in values.items() if re.fullmatch(PROXY_NAME, name)}


def proxy_fault(proxy: str, service: str, error: BaseException | None) -> ProxyFailed | None:
    """Why no connection came about. None if one did, or if the proxy has no part in it."""
    from traceback import walk_tb

    story = ""  # only the errors behind it tell, and where they arose. It may hold the password
    while error and not isinstance(error, TeamError):
        steps = [frame.f_code.co_name for frame, _ in walk_tb(error.__traceback__)]
        story += f"{error!r} in {steps}"
        error = error.__context__
    for sign, words in PROXY_FAULTS.items():
        if re.search(sign, story):
            return proxy_failed(proxy, words.format(service))
    return None


def proxy_failed(proxy: str, words: str) -> ProxyFailed:
    return ProxyFailed(f"The proxy at {urlsplit(proxy).netloc.rpartition('@')[2]} {words}.")


# ==================================================================================================
# teamwire/platforms/http.py
# Calls by requests. Its errors and logs may hold a token, so none is passed on as it is.
# ==================================================================================================


CONNECT_SECONDS = 10
SECONDS_AFTER_FAULT = 5
LOGGERS_OF_ADDRESSES = ("connection", "connectionpool", "poolmanager", "util.retry")  # urllib3's


class Answer(NamedTuple):
    status: int
    body: Any  # None if it was not JSON
    retry_after: int | None = None  # by the header

    @property
    def fields(self) -> Record:
        """The body, if it is a JSON object."""
        return self.body if isinstance(self.body, dict) else {}


class Http:
    """Calls to one service. What it refuses is an `Answer`; a fault on the way is an error."""

    def __init__(
        self, settings: Settings, service: str, variables: Callable[[], Mapping[str, str]] = dict
    ) -> None:
        """`variables` gives the proxies of the team and the host."""
        self.settings = settings
        self.service = service
        self._by_switchboard = bool(settings.get("TEAM_SWITCHBOARD"))
        self.variables = variables

    def _proxies(self, url: str) -> dict[str, str]:
        """Either way, it leaves requests no choice of its own."""
        if proxy := proxy_for(url, self.variables, self.service):
            return {"http": proxy, "https": proxy}
        return {"no_proxy": urlsplit(url).hostname or ""}

    def _patience(self, with_file: bool) -> float:
        """A switchboard is silent for as long as the whole file takes between it and Telegram."""
        factor = 10 if with_file and self._by_switchboard else 1
        return factor * self.settings.number("TEAM_HTTP_TIMEOUT")

    def ask(self, method: str, url: str, **options: Any) -> Answer:
        """For a call that can be made again with no harm. Any fault raises NotDelivered."""
        try:
            answer = self.request(method, url, **options)
        except OutcomeUnknown:
            raise NotDelivered(f"{self.service} gave no answer.") from None
        if answer.status >= 500:
            raise NotDelivered(f"{self.service} failed (HTTP {answer.status}).")
        return answer

    def post(self, url: str, **options: Any) -> Answer:
        """Raises NotDelivered if nothing can have arrived, and else OutcomeUnknown."""
        answer = self.request("POST", url, allow_redirects=False, **options)
        if self._by_switchboard and answer.status == 503:  # which it says only of what it kept back
            raise NotDelivered(f"{answer.fields.get('description')}.", SECONDS_AFTER_FAULT)
        is_garbled = answer.status < 300 and not isinstance(answer.body, dict)
        if answer.status >= 500 or is_garbled:
            raise OutcomeUnknown(
                f"{self.service} failed (HTTP {answer.status}), and may have the message.",
                SECONDS_AFTER_FAULT,
            )
        return answer

    def download(self, url: str, most_bytes: int) -> bytes:
        """Stops reading once it has more than `most_bytes`."""
        import requests

        _mask_urllib3_logs()
        timeout = self._patience(with_file=True)
        content = bytearray()
        try:
            with _call("GET", url, self._proxies(url), timeout=timeout, stream=True) as response:
                if not response.ok:
                    raise DownloadFailed(f"HTTP {response.status_code}")
                response.raw.enforce_content_length = True  # which urllib3 1 does not by itself
                for chunk in response.iter_content(2**16):
                    content += chunk
                    if len(content) > most_bytes:
                        break
        except requests.exceptions.ChunkedEncodingError:
            raise DownloadFailed("the download broke off") from None
        except (requests.RequestException, ValueError):
            raise DownloadFailed("the chat service did not answer") from None
        return bytes(content)

    def request(self, method: str, url: str, **options: Any) -> Answer:
        """Any answer at all. Raises NotDelivered, or OutcomeUnknown, where there is none."""
        # Importing requests is most of the time that a send takes, so only a call does it.
        import requests
        from requests.exceptions import ProxyError
        from urllib3.exceptions import MaxRetryError

        _mask_urllib3_logs()
        seconds = self._patience(with_file="files" in options)
        timeout = (min(seconds, CONNECT_SECONDS), seconds)
        try:
            proxies = self._proxies(url)
            response = _call(method, url, proxies, timeout=timeout, **options)
        except ValueError:
            raise ConfigError(
                f"{self.service.upper()}_API_URL in {self.settings.path} is not a web address."
            ) from None
        except requests.RequestException as error:
            never_connected = error.args and isinstance(error.args[0], MaxRetryError)
            if "http" in proxies:
                if fault := proxy_fault(proxies["http"], self.service, error):
                    raise fault from None
                # urllib3 may blame the proxy too for a connection that breaks after the request.
                never_connected = never_connected and not isinstance(error, ProxyError)
            if never_connected and self._by_switchboard:
                raise NotDelivered(
                    "the team's switchboard is not running. The operator starts it with "
                    "`setup_team.py up`."
                ) from None
            if never_connected:
                raise NotDelivered(f"could not connect to {self.service}.") from None
            if self._by_switchboard:  # which `up` starts again within a second
                raise OutcomeUnknown("the team's switchboard gave no answer.") from None
            raise OutcomeUnknown(
                f"{self.service} gave no answer, and may or may not have the message.",
                SECONDS_AFTER_FAULT,
            ) from None
        except OSError as error:  # the one fault that requests leaves bare
            raise NotDelivered(f"{error}. Correct REQUESTS_CA_BUNDLE or CURL_CA_BUNDLE.") from None
        body = None
        retry_after = None
        with contextlib.suppress(ValueError):
            body = response.json()
        has_no_tunnel = url.startswith("http:") and proxies.get("http", "").startswith("http")
        if has_no_tunnel and response.status_code in (401, 407) and body is None:
            raise proxy_failed(proxies["http"], PASSWORD_REFUSED)
        with contextlib.suppress(KeyError, ValueError):
            retry_after = int(response.headers["Retry-After"])
        return Answer(response.status_code, body, retry_after)


def _call(method: str, url: str, proxies: dict[str, str], **options: Any) -> Any:
    import requests

    class ByProxy(requests.adapters.HTTPAdapter):
        """On the way to plain HTTP, requests would trust any certificate of an https:// proxy."""

        def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
            super().cert_verify(conn, proxies.get("http", url), verify, cert)  # type: ignore

    with requests.Session() as session:
        session.mount("http://", ByProxy())
        if "Authorization" in options.get("headers", ()):
            session.auth = lambda call: call  # or a login in ~/.netrc would take its place
        return session.request(method, url, proxies=proxies, **options)


def _mask_urllib3_logs() -> None:
    """It logs addresses, and Telegram's hold the token."""
    import logging

    for name in LOGGERS_OF_ADDRESSES:
        logging.getLogger(f"urllib3.{name}").addFilter(_mask_log_entry)


def _mask_log_entry(entry: Any) -> bool:
    text = entry.getMessage()
    masked = redact(text)
    if masked != text:
        entry.msg = masked
        entry.args = ()
        entry.exc_info = None  # its traceback would quote the same
    return True


# ==================================================================================================
# teamwire/platforms/rate_limits.py
# The waits that a platform asks of a bot, on disk so that all of the bot's processes keep them.
# ==================================================================================================


EVERY_CHANNEL = ""


def note_wait(team: Team, seconds: float, channel: str) -> None:
    if seconds <= wait_left(team, channel):
        return
    wait = {
        "key": _wait_key(team, channel),
        "seconds": seconds,
        "at": time.time(),
        "uptime": time.monotonic(),
    }
    with contextlib.suppress(OSError):  # the platform will tell the others itself
        team.store.save("waits", wait)


def wait_left(team: Team, channel: str = EVERY_CHANNEL) -> float:
    """Seconds until this bot may post in a channel. With none named, in any."""
    longest = 0.0
    for scope in {EVERY_CHANNEL, channel}:
        if wait := team.store.load("waits", _wait_key(team, scope)):
            left = _left_of(wait)
            longest = max(longest, left)
            if left <= 0:
                team.store.drop("waits", wait["key"])
    return longest


def _wait_key(team: Team, channel: str) -> str:
    return digest(bot_of(team.get(f"{team.me}_BOT_TOKEN")), channel)


def _left_of(wait: Record) -> float:
    """The clock may be set back, and the uptime misses a sleep or a restart. Either may end it."""
    try:
        by_clock = time.time() - wait["at"]
        by_uptime = time.monotonic() - wait["uptime"]
        return float(wait["seconds"] - max(by_clock, by_uptime)) if by_clock >= 0 else 0
    except (KeyError, TypeError):
        return 0


# ==================================================================================================
# teamwire/platforms/interface.py
# What a platform must do, in five roles.
#
# They are apart so that a script holds only the role that it needs: the guard has no network code.
# ==================================================================================================


CHECK_BY_HAND = "Check the settings, and this bot's rights in the chat."
NEW_TOPIC = "Delete {}_TOPIC_ID and run `setup_team.py apply`."
NEW_TOPIC_BY_HAND = "Make a new one, and put its id in {}_TOPIC_ID."
LONGEST_LIMIT = 86400  # seconds, after which the platform is asked again, whatever it said


class Platform(ABC):
    """One role on one chat service, for one agent."""

    title: str

    def __init__(self, team: Team) -> None:
        self.team = team


class Poster(Platform):
    """Posts as this agent's bot."""

    limits: Limits
    fixes: dict[str, str]  # advice, by a word or code in the platform's error
    place_gone: str  # the one of those words that says that a topic or channel does not exist
    drops_doubles = False  # the platform keeps a post once, however often it is tried

    def __init__(self, team: Team) -> None:
        super().__init__(team)
        self.token = team.need(f"{team.me}_BOT_TOKEN", r"[\w:.=-]+")
        self.http = Http(team, self.title, lambda: variables_of(team, team.me))

    @abstractmethod
    def mention(self, name: str) -> str:
        """The words that wake this agent."""

    @abstractmethod
    def mention_person(self, user_id: str) -> str:
        """The words that call a person, at the start of a post."""

    @abstractmethod
    def post(self, message: Sent, text: str, upload: Upload | None) -> str:
        """One attempt to post in the receiver's topic. Returns the chat's id for the post."""

    @abstractmethod
    def common_ground(self) -> tuple[str, str]:
        """The id of the team's group, if topics need one, and of the topic that is everyone's."""

    def post_or_move(self, message: Sent, text: str, upload: Upload | None) -> str:
        """As `post`. What is for people goes to my own topic, if the one for it is gone."""
        try:
            return self.post(message, text, upload)
        except PlaceGone:
            own_topic = self.team.topic(self.team.me)
            is_in_own_topic = message.topic == own_topic and (own_topic or not message.channel)
            if not message.plain or message.private or is_in_own_topic:
                raise
        moved = Sent.copy_of(message)
        moved.topic = own_topic
        moved.channel = ""
        return self.post(moved, text, upload)

    def channel_of(self, message: Sent) -> str:
        """Where it will be posted, if the platform limits each channel apart."""
        return EVERY_CHANNEL

    def envelopes(self, message: Sent) -> list[str]:
        if message.is_for_person:
            return self._texts_for_person(message)
        if message.plain:
            return split(message.text, self.limits.text_room)
        mention = self.mention(message.receiver) if message.kind in WAKING_KINDS else ""
        return write_envelopes(message, mention, self.limits.text_room)

    def _texts_for_person(self, message: Sent) -> list[str]:
        shown = Sent.copy_of(message)
        pieces = split(without_mentions(self.team, message.text), self.limits.text_room)
        shown.file_names = [without_mentions(self.team, name) for name in message.file_names]
        return texts_for_person(shown, pieces, self.mention_person(message.person), self.limits)

    def rate_limit(self, seconds: float, channel: str = EVERY_CHANNEL) -> NotDelivered:
        """The error for a wait that the platform asks for. All of the bot's processes keep it."""
        note_wait(self.team, seconds, channel)
        return self._waiting(seconds)

    def check_no_wait(self, channel: str = EVERY_CHANNEL) -> None:
        """Raises NotDelivered during a wait that any of this bot's processes was asked for."""
        if seconds := wait_left(self.team, channel):
            raise self._waiting(math.ceil(seconds * 10) / 10)

    def _waiting(self, seconds: float) -> NotDelivered:
        shown = round(seconds) if seconds > 10 else seconds
        return NotDelivered(
            f"{self.title} limits this bot's posts, and asks for a wait of {shown:g} s.", seconds
        )

    def refusal(self, said: str, peer: str, place: str) -> Refused:
        """What the platform said, with the fix for it."""
        fitting = (fix for sign, fix in self.fixes.items() if sign in said.lower())
        has_setup = self.team.has_setup
        fix = next(fitting, "Run `setup_team.py check`." if has_setup else CHECK_BY_HAND).format(
            peer=peer,
            place=place,
            PEER=setting_name(peer),
            ME=setting_name(self.team.me),
            new_topic=(NEW_TOPIC if has_setup else NEW_TOPIC_BY_HAND).format(setting_name(peer)),
        )
        one_line = " ".join(without_token(said, self.token).split())
        error = PlaceGone if self.place_gone in said.lower() else Refused
        return error(f'{self.title} said "{redact(one_line)[:200]}". {fix}')


def asked_wait(answer: Answer, stated: object = None) -> float:
    """The seconds that a 429 asks for, in its body or else its header."""
    if not isinstance(stated, int | float):
        stated = SECONDS_AFTER_FAULT if answer.retry_after is None else answer.retry_after
    return min(max(0.1, stated), LONGEST_LIMIT)


class Downloader(Platform):
    """Fetches the files that a `Reader` found in a message."""

    poster: Poster

    @abstractmethod
    def fetch(self, file: Record) -> tuple[bytes, object]:
        """What came, and the size that the platform stated, if any. Raises DownloadFailed."""

    def download(self, file: Record) -> bytes:
        """The whole file. Raises DownloadFailed."""
        content, stated_size = self.fetch(file)
        largest = self.poster.limits.largest_file
        if len(content) > largest:
            raise DownloadFailed(f"it is over {largest // 2**20} MiB")
        if isinstance(stated_size, int) and len(content) < stated_size:
            raise DownloadFailed(f"only {len(content)} of its {stated_size} bytes came")
        return content


# --- Keeps an agent's ordinary posts from waking its teammates ---


def without_mentions(team: Team, text: str) -> str:
    names_by_id = {team.bot_id(name): name for name in team.names}
    usernames = {team.get(f"{name}_USERNAME").lstrip("@").lower() for name in team.names}
    return break_mentions(text, names_by_id, usernames)


# ==================================================================================================
# teamwire/platforms/discord/bot.py
# What a bot does on Discord: post, edit, delete and download.
# ==================================================================================================


# --- Posting on Discord ---

NO_LINK_PREVIEWS = 4  # a message's flag
SILENT = 4096  # another
BLOCKED_BY_CLOUDFLARE = 40333  # an error's code
BLOCKING = "Cloudflare is blocking this address."


def bot_headers(token: str) -> dict[str, str]:
    return {"Authorization": f"Bot {token}", "User-Agent": f"DiscordBot (teamwire, {VERSION})"}


class DiscordPoster(Poster):
    title = "Discord"
    drops_doubles = True
    limits = Limits(
        text_room=2000 - HEADER_ROOM,
        caption_room=2000 - HEADER_ROOM,
        most_parts=5,
        largest_file=20 * 2**20,  # a post has one, so it is under the 25 MiB of a request
        altered="[\x00-\x08\x0b-\x1f\u2028-\u202e]",
    )
    place_gone = "code 10003"
    fixes = {
        "http 401": "{ME}_BOT_TOKEN is wrong or revoked. Reset it in the Developer Portal.",
        place_gone: (
            "Channel {place} does not exist. Check DISCORD_CHANNEL_ID and {PEER}_TOPIC_ID."
        ),
        "code 50001": (
            "This bot has no access to channel {place}. Invite it, and give it View Channel there."
        ),
        "code 50013": (
            "Give this bot Send Messages, Send Messages in Threads and Attach Files "
            "in channel {place}."
        ),
        "code 50083": "Thread {place} is archived or locked. Reopen it, or change {PEER}_TOPIC_ID.",
        "code 160005": "Thread {place} is locked. Unlock it, or change {PEER}_TOPIC_ID.",
        "code 50008": (
            "{place} is a forum or no text channel. "
            "Set DISCORD_CHANNEL_ID to a text channel or one post."
        ),
        "code 40058": (
            "{place} is a forum channel. "
            "Set DISCORD_CHANNEL_ID to a text channel or one forum post."
        ),
        "not from the api": "Check DISCORD_API_URL.",
        "cloudflare": f"{BLOCKING} Do not retry for an hour, which would prolong the ban.",
    }

    def mention(self, name: str) -> str:
        return f"<@{self.team.bot_id(name)}>"

    def mention_person(self, user_id: str) -> str:
        return f"<@{user_id}>"

    def common_ground(self) -> tuple[str, str]:
        return "", self.team.get("DISCORD_CHANNEL_ID")

    def call(self, method: str, route: str, **options: Any) -> Answer:
        """Raises NotDelivered for a fault. A refusal is an answer, which `error_of` explains."""
        url = f"{self.team.value('DISCORD_API_URL').rstrip('/')}/{route}"
        if method == "POST":
            return self.http.post(url, headers=bot_headers(self.token), **options)
        return self.http.ask(method, url, headers=bot_headers(self.token), **options)

    def channel_of(self, message: Sent) -> str:
        thread = self.team.topic(message.receiver) if message.topic is None else message.topic
        is_peoples = message.channel == self.team.people_topic and not message.plain
        chosen = message.private or thread or ("" if is_peoples else message.channel)
        return chosen or self.team.need("DISCORD_CHANNEL_ID", r"\d+")

    def post(self, message: Sent, text: str, upload: Upload | None) -> str:
        peer = message.receiver
        channel = self.channel_of(message)
        fields = {
            "content": text,
            "nonce": _nonce_of(message, text),
            "enforce_nonce": True,
            "flags": NO_LINK_PREVIEWS if message.loud else NO_LINK_PREVIEWS | SILENT,
            "allowed_mentions": {
                "parse": [],
                "users": self._pinged(message, text),
                "replied_user": False,
            },
        }
        content: Record = {"json": fields}
        if upload:
            content = {"data": {"payload_json": json.dumps(fields)}, "files": {"files[0]": upload}}
        answer = self.call("POST", f"channels/{channel}/messages", **content)
        if answer.status >= 300:
            raise self.error_of(answer, peer, channel, is_post=True)
        return str(answer.fields.get("id", ""))

    def _pinged(self, message: Sent, text: str) -> list[str]:
        if message.plain:
            return [message.person] if message.loud and message.person else []
        return [self.team.bot_id(message.receiver)] if text.startswith("<@") else []

    def error_of(self, answer: Answer, peer: str, channel: str, is_post: bool = False) -> TeamError:
        """A limit that is not global is about one kind of call in one channel."""
        status = answer.status
        if status == 429:
            wait = asked_wait(answer, answer.fields.get("retry_after"))
            is_global = answer.fields.get("global") or is_from_cloudflare(answer)
            if not (is_global or is_post):
                return NotDelivered(f"Discord asks for a wait of {wait:g} s.", wait)
            limit = self.rate_limit(wait, EVERY_CHANNEL if is_global else channel)
            return Banned(BLOCKING, limit.retry_after) if is_from_cloudflare(answer) else limit
        if is_from_cloudflare(answer):
            said = f"HTTP {status}, from Cloudflare"
        elif not isinstance(answer.body, dict):
            said = f"HTTP {status}, not from the API"
        else:
            code = answer.fields.get("code")
            said = f"{answer.fields.get('message')} (HTTP {status}, code {code})"
        return self.refusal(said, peer, channel)


def is_from_cloudflare(answer: Answer) -> bool:
    if answer.status == 429:  # its ban may be a page or JSON, but never has this field
        return "retry_after" not in answer.fields
    is_blocking_page = answer.status == 403 and not isinstance(answer.body, dict)
    return is_blocking_page or answer.fields.get("code") == BLOCKED_BY_CLOUDFLARE


def _nonce_of(message: Sent, text: str) -> str:
    """A retry keeps it, so Discord stores the post once. A repeat of a post needs a new one."""
    without_ref = re.sub(r"(?m)^REF: .*", "", text, count=1)  # which differs between attempts
    return digest(message.key, message.posted or None, without_ref)


# --- Fetching a file from Discord, whose messages hold each file's address ---


class DiscordDownloader(Downloader):
    def __init__(self, team: Team) -> None:
        super().__init__(team)
        self.poster = DiscordPoster(team)

    def fetch(self, file: Record) -> tuple[bytes, object]:
        url = str(file.get("url", ""))
        return self.poster.http.download(url, self.poster.limits.largest_file), file.get("size")


# ==================================================================================================
# teamwire/platforms/telegram/read.py
# Reading Telegram's updates and messages.
# ==================================================================================================


GENERAL_TOPIC = "1"


# ==================================================================================================
# teamwire/platforms/telegram/bot.py
# What a bot does on Telegram: post, edit, delete and download.
# ==================================================================================================


# --- Style ---
# How an envelope looks on Telegram. Entities leave its text as it is, for any guard to read.

LONGEST_UNFOLDED = 300  # characters
MOST_UNFOLDED_LINES = 4
MOST_FALSE_LINKS = 40  # Telegram keeps 100 entities, its own included
# A whole web address is matched first, so that it stays a link.
LINK = re.compile(
    r"(?P<address>\bhttps?://\S+)"
    r"|(?<!\w)[@/]\w+(?:[@./-]\w+)*"  # @property, /new
    r"|(?<![\w-])(?<![\w-][.@/])[\w-]+(?:[.@/][\w-]+)*\.[A-Za-z]\w+",  # setup.py
    re.ASCII,
)


def entities_of(message: Sent, text: str) -> list[Record]:
    """The mention stays outside them all, since guards ignore one in code."""
    header = None if message.plain else header_span(text)
    if not header:
        return []
    entities = [_entity("code", text, *header)]
    body_start = header[1] + 1
    if _is_long(text[body_start:]):
        entities.append(_entity("expandable_blockquote", text, body_start, len(text)))
    return entities + [_entity("code", text, *span) for span in _false_links(text, body_start)]


def _is_long(body: str) -> bool:
    return len(body) > LONGEST_UNFOLDED or body.count("\n") >= MOST_UNFOLDED_LINES


def _false_links(text: str, body_start: int) -> list[tuple[int, int]]:
    """What Telegram would take for a mention, a command or a site, unless it is set as code."""
    spans = [found.span() for found in LINK.finditer(text, body_start) if not found["address"]]
    return spans if len(spans) <= MOST_FALSE_LINKS else [(body_start, len(text))]


def _entity(kind: str, text: str, start: int, end: int) -> Record:
    return {"type": kind, "offset": units(text[:start]), "length": units(text[start:end])}


# --- Posting on Telegram ---

YOU = "@you"  # too short to be anyone's username. An entity makes it a mention by id
COUNTED_AS_POSTS = ("sendMessage", "sendDocument", "editMessageText")


class TelegramRefusal(Refused):
    """The Bot API's answer in place of a result."""

    def __init__(self, method: str, answer: Answer, token: str) -> None:
        said = answer.fields.get("description", f"HTTP {answer.status}")
        hints = answer.fields.get("parameters") or {}
        self.method = method
        self.status = answer.status
        self.description = without_token(str(said), token)[:200]
        self.wait = asked_wait(answer, hints.get("retry_after"))  # of a 429
        self.moved_to = hints.get("migrate_to_chat_id")
        super().__init__(f"Telegram refused {method}: {self.description}.")


def result_of(method: str, answer: Answer, token: str) -> Any:
    if not answer.fields.get("ok"):
        raise TelegramRefusal(method, answer, token)
    return answer.fields.get("result")


class TelegramPoster(Poster):
    title = "Telegram"
    limits = Limits(
        text_room=4096 - HEADER_ROOM,
        caption_room=1024 - HEADER_ROOM,
        most_parts=1,
        largest_file=20 * 2**20,
        altered="[\x00-\x09\x0b-\x1f\u2028-\u202e\u030a\u0333\u033f\u200e\u200f]",
    )
    place_gone = "thread not found"
    fixes = {
        place_gone: "{peer}'s topic {place} is gone. {new_topic}",
        "topic_closed": "{peer}'s topic {place} is closed. Reopen it, or change {PEER}_TOPIC_ID.",
        "chat not found": "Check TELEGRAM_GROUP_ID, and add this bot to the group.",
        "unauthorized": "{ME}_BOT_TOKEN is wrong or revoked. Copy it again from BotFather.",
        "not found": "Check {ME}_BOT_TOKEN and TELEGRAM_API_URL.",
        "rights": "Allow this bot to send messages and files in the group.",
        "forbidden": "Add this bot to the group again, with the right to post.",
    }

    def mention(self, name: str) -> str:
        return f"@{self.team.username(name)}"

    def mention_person(self, user_id: str) -> str:
        return YOU

    def common_ground(self) -> tuple[str, str]:
        return self.team.group_id(), GENERAL_TOPIC

    def url(self, route: str, prefix: str = "") -> str:
        base = self.team.value("TELEGRAM_API_URL").rstrip("/")
        return f"{base}/{prefix}bot{self.token}/{route}"

    def call(self, method: str, **options: Any) -> Any:
        """The result. Raises NotDelivered, or a TelegramRefusal, which `explain` puts in words."""
        return result_of(method, self.http.post(self.url(method), **options), self.token)

    def post(self, message: Sent, text: str, upload: Upload | None) -> str:
        peer = message.receiver
        group = self.team.group_id()
        topic = self.team.topic(peer) if message.topic is None else message.topic
        first_group = self.team.get("TELEGRAM_GROUP_ID")
        if group != first_group and not message.plain:  # tell a peer that missed the move
            text = with_ref_field(text, "moved", first_group.lstrip("-"))
        place = {"chat_id": int(message.private or group)}
        # The API accepts General only as no topic.
        in_topic = topic not in ("", GENERAL_TOPIC) and not message.private
        if in_topic:
            place["message_thread_id"] = int(topic)
        try:
            result = self._send(place, message, text, upload)
        except TelegramRefusal as refusal:
            if refusal.moved_to and str(refusal.moved_to) != group:
                self.team.follow_group(refusal.moved_to)
                raise NotDelivered("the group has become a supergroup, with a new id.", 0) from None
            raise self.explain(refusal, peer, topic) from None
        posted = result if isinstance(result, dict) else {}
        missed_topic = in_topic and "chat" in posted and not posted.get("message_thread_id")
        if missed_topic and self._is_no_forum(group):
            raise Refused(
                f"the group is not a forum, so this was posted outside {peer}'s topic. "
                "Turn on Topics."
            )
        return str(posted.get("message_id", ""))

    def explain(self, refusal: TelegramRefusal, peer: str = "", topic: str = "") -> TeamError:
        if refusal.status == 429 and refusal.method in COUNTED_AS_POSTS:
            return self.rate_limit(refusal.wait)
        if refusal.status == 429:  # which has a limit of its own, so posts may go on
            return NotDelivered(f"Telegram limits this bot's {refusal.method}.", refusal.wait)
        # The server remembers a topic for a minute, and until then has other words for its loss.
        said = refusal.description.replace("TOPIC_DELETED", "message thread not found")
        return self.refusal(said, peer or self.team.me, topic)

    def _send(self, place: Record, message: Sent, text: str, upload: Upload | None) -> Any:
        entities = self._entities_for_person(message, text) or entities_of(message, text)
        is_silent = not message.loud
        if upload:
            form = {
                "caption": text,
                "caption_entities": json.dumps(entities),
                "disable_notification": json.dumps(is_silent),
                "disable_content_type_detection": "true",
            }
            return self.call("sendDocument", data=place | form, files={"document": upload})
        fields = {
            "text": text,
            "entities": entities,
            "disable_notification": is_silent,
            "link_preview_options": {"is_disabled": True},
        }
        return self.call("sendMessage", json=place | fields)

    def _is_no_forum(self, group: str) -> bool:
        try:
            chat = self.call("getChat", json={"chat_id": int(group)})
        except TelegramRefusal:
            return False
        return isinstance(chat, dict) and "type" in chat and not chat.get("is_forum")

    def _entities_for_person(self, message: Sent, text: str) -> list[Record]:
        if not (message.is_for_person and message.person and text.startswith(f"{YOU} ")):
            return []
        user = {"id": int(message.person), "is_bot": False, "first_name": YOU}
        return [{"type": "text_mention", "offset": 0, "length": len(YOU), "user": user}]


# --- Fetching a file from Telegram, which gives a path for its id ---

UNREADABLE_FOLDER = (
    "the Bot API server keeps it in a folder that this agent cannot read. "
    "Let the agent read the server's --dir, under the same path"
)
SERVES_NO_FILES = (
    "A Bot API server of your own serves no files: start it with --local on the agents' machine, "
    "or put a web server in front that serves /file/"
)


class TelegramDownloader(Downloader):
    poster: TelegramPoster

    def __init__(self, team: Team) -> None:
        super().__init__(team)
        self.poster = TelegramPoster(team)

    def fetch(self, file: Record) -> tuple[bytes, object]:
        found = self._look_up(file["id"])
        path = found["file_path"]
        content = self._read_from_disk(Path(path))
        if content is None:
            content = self._read_from_web(path)
        return content, found.get("file_size")

    def _look_up(self, file_id: str) -> Record:
        try:
            found = self.poster.call("getFile", json={"file_id": file_id})
        except TelegramRefusal as refusal:
            raise DownloadFailed(without_tokens(self.team, refusal.description)) from None
        except TeamError:
            raise DownloadFailed("the chat service did not answer") from None
        if not (isinstance(found, dict) and isinstance(found.get("file_path"), str)):
            raise DownloadFailed("the chat service gave no address for it")
        return found

    def _read_from_disk(self, path: Path) -> bytes | None:
        """A server with --local names a file in the bot's own folder. No other file is read."""
        secret = secret_of_token(self.poster.token)
        in_bots_folder = secret in str(path.parent) and ".." not in path.parts
        try:
            if not (path.is_absolute() and in_bots_folder and path.is_file()):
                return None
            with open(path, "rb") as source:
                return source.read(self.poster.limits.largest_file + 1)
        except OSError:
            return None

    def _read_from_web(self, path: str) -> bytes:
        url = self.poster.url(path, "file/")
        try:
            return self.poster.http.download(url, self.poster.limits.largest_file)
        except DownloadFailed as error:
            if Path(path).is_absolute():
                raise DownloadFailed(f"{error}, and {UNREADABLE_FOLDER}") from None
            is_self_hosted = not url.startswith(f"{DEFAULTS['TELEGRAM_API_URL']}/")
            if is_self_hosted and "404" in str(error):
                raise DownloadFailed(f"{error}. {SERVES_NO_FILES}") from None
            raise


# ==================================================================================================
# teamwire/platforms/registry.py
# The platforms, by the value of TEAM_PLATFORM. Nothing else asks which one a team is on.
# ==================================================================================================


POSTERS: dict[str, Callable[[Team], Poster]] = {
    "telegram": TelegramPoster,
    "discord": DiscordPoster,
}
DOWNLOADERS: dict[str, Callable[[Team], Downloader]] = {
    "telegram": TelegramDownloader,
    "discord": DiscordDownloader,
}


def poster_for(team: Team) -> Poster:
    return POSTERS[team.platform](team)


def downloader_for(team: Team) -> Downloader:
    return DOWNLOADERS[team.platform](team)


# ==================================================================================================
# teamwire/handoffs/files.py
# The files of a message: read for sending, and fetched on arrival.
# ==================================================================================================


# --- Attaching ---
# Reads what an agent names for sending: files as they are, a folder as a zip, and no secret.

VERSION_CONTROL = r"\.(git|hg|svn|bzr|jj)"
PLACE_FOR_SECRETS = (
    r"\.env(\.(?!.*(example|sample|template|dist)$).*)?|agents\.env|\.envrc|\.dev\.vars"
    r"|\.(ssh|aws|gnupg|kube|netrc|pgpass|pypirc|htpasswd|git-credentials)"
    r"|id_(rsa|dsa|ecdsa|ed25519)|.*\.(p12|pfx|jks|keystore|kdbx)"
)
TAR = rb"(?s)\x1f\x8b|BZh|\xfd7zXZ|.{257}ustar"  # how one starts, compressed or not
LARGEST_SEARCHED = 100 * 2**20  # bytes, of all that an archive unpacks to
MOST_LEFT_OUT_NAMED = 20
TASK_FILE = r".*_([0-9a-f]{8})/task_(.*_)?\1\.md"  # the team's record, which is no deliverable


class Attachments:
    """The files of one message, and what was left out of them."""

    def __init__(self, team: Team) -> None:
        self.team = team
        self.known = own_secrets(team, team.me)
        self.limit = poster_for(team).limits.largest_file
        self.files: list[Upload] = []
        self.left_out: list[str] = []
        self._added: set[str] = set()

    def add(self, path: str, must_go: bool = False) -> None:
        """A secret is left out, and refused only if it `must_go` and the agent can correct that."""
        is_folder = os.path.isdir(os.path.expanduser(path))
        content = b"" if is_folder else self._read(path)
        real = Path(os.path.realpath(os.path.expanduser(path)))
        name = real.name if is_folder else Path(path).name
        self._added.add(str(real))
        if reason := _private_name(str(real)) or why_private(name, content, self.known):
            if must_go:
                raise Refused(f"{path} {reason}. Send a copy with placeholders, or only its path.")
            self.left_out.append(f"{name} ({reason})")
            return
        self.files.append((f"{name}.zip", self._zipped(real)) if is_folder else (name, content))
        if sum(len(content) for _, content in self.files) > self.limit:
            raise ConfigError(
                f"the files are over {self.limit // 2**20} MiB together, "
                "which a peer cannot download. Send fewer, or their paths."
            )

    def add_named(self, peer: str, text: str) -> None:
        """A teammate on another machine cannot open the shared folder, so it gets what is named."""
        team = self.team
        name = team.known_as(peer)
        if not (name and team.lives_elsewhere(name) and team.get("TEAM_SHARED_DIR")):
            return
        shared = team.resolve(team.get("TEAM_SHARED_DIR"))
        named = re.findall(re.escape(f"{shared}/") + r"""[^\s\0`'"<>()\[\]*,;]+""", text)
        for path in dict.fromkeys(os.path.realpath(path.rstrip(".:!?")) for path in named):
            is_there = os.path.isfile(path) or os.path.isdir(path)
            if not is_there or path in self._added or shared.resolve() not in Path(path).parents:
                continue
            inner = Path(path).relative_to(shared.resolve())
            if any(part.startswith(".") for part in inner.parts):
                self.left_out.append(f"{inner} (is hidden, and was not attached)")
            elif os.path.isfile(path) or any(map(_is_work, Path(path).rglob("*"))):
                self.add(path)

    def _read(self, path: str) -> bytes:
        return within_limit(path, read_file(path, self.limit + 1), self.limit)

    def _zipped(self, folder: Path) -> bytes:
        """It has no dates, so that the same files make the same message."""
        import zipfile  # slow to import, and seldom needed

        bundle = io.BytesIO()
        with zipfile.ZipFile(bundle, "w") as archive:
            for path in self._files_within(folder):
                name = path.relative_to(folder.parent).as_posix()
                content = self._read(str(path))
                target = path.resolve().relative_to(folder).as_posix()
                if reason := _private_name(target) or why_private(name, content, self.known):
                    self.left_out.append(f"{name} ({reason})")
                    continue
                member = zipfile.ZipInfo(encodable(name))
                member.external_attr = path.stat().st_mode << 16
                archive.writestr(member, content, zipfile.ZIP_DEFLATED)
                if bundle.tell() > self.limit:
                    raise ConfigError(
                        f"{folder} is over {self.limit // 2**20} MiB as a zip. Send less."
                    )
            if not archive.namelist():
                raise ConfigError(f"{folder} holds no files that may be sent. Check the path.")
        return bundle.getvalue()

    def _files_within(self, folder: Path) -> Iterator[Path]:
        """A link counts only if it leads to a file in the folder."""
        for parent, folders, names in os.walk(folder, onerror=_refuse_unreadable):
            for name in sorted(filter(_private_name, folders)):
                folders.remove(name)
                shown = Path(parent, name).relative_to(folder.parent).as_posix()
                self.left_out.append(f"{shown}/ ({_private_name(name)})")
            folders.sort()
            for name in sorted(names):
                path = Path(parent, name)
                if _is_work(path) and path.resolve().is_relative_to(folder):
                    yield path


def _is_work(path: Path) -> bool:
    return os.path.isfile(path) and not re.fullmatch(TASK_FILE, str(path))


def left_out_remark(files: Sequence[str]) -> str:
    listed = encodable(", ".join(files[:MOST_LEFT_OUT_NAMED]))
    more = len(files) - MOST_LEFT_OUT_NAMED
    return f"[Left out: {listed}, and {more} more.]" if more > 0 else f"[Left out: {listed}.]"


def within_limit(path: str, content: bytes, limit: int) -> bytes:
    if len(content) > limit:
        raise ConfigError(
            f"{path} is over {limit // 2**20} MiB, which a peer cannot download. Send its path."
        )
    return content


def why_private(name: str, content: bytes, known: Known) -> str:
    """Why a file must stay out of the chat, in words that follow its name. Empty if it may go."""
    for inner, data in _unpacked(content):
        if reason := _why_private(inner or name, data, known):
            return f"contains {inner}, which {reason}" if inner else reason
    return ""


def _why_private(name: str, content: bytes, known: Known) -> str:
    if secret_in(name, known):
        return "has a secret in its name"
    text = content.replace(b"\0", b"").decode(errors="replace")  # which reads UTF-16 too
    return _private_name(name) or ((secret := secret_in(text, known)) and f"holds {secret}")


def _private_name(path: str) -> str:
    for part in path.lower().split("/"):
        if re.fullmatch(VERSION_CONTROL, part):
            return "is version-control data"
        if re.fullmatch(PLACE_FOR_SECRETS, part):
            return "is a place for secrets"
    return ""


def _unpacked(content: bytes) -> Iterator[Upload]:
    """The files in a zip or a tar, and then, with no name, the file itself."""
    room = LARGEST_SEARCHED
    with contextlib.suppress(Exception):  # each format and compressor has errors of its own
        for name, member in _members(content):
            data = member.read(room) if member else b""
            room -= len(data)
            yield name, data
    yield "", content


def _members(content: bytes) -> Iterator[tuple[str, IO[bytes] | None]]:
    if content.startswith(b"PK"):
        import zipfile

        with zipfile.ZipFile(io.BytesIO(content)) as zipped:
            yield from ((each.filename, zipped.open(each)) for each in zipped.infolist())
    elif re.match(TAR, content):
        import tarfile

        with tarfile.open(fileobj=io.BytesIO(content)) as tar:
            yield from ((each.name, tar.extractfile(each)) for each in tar if each.isfile())


def _refuse_unreadable(error: OSError) -> None:
    raise ConfigError(f"cannot read {error.filename}: {error.strerror}. Check the path.")


# --- Fetches the files that a message came with, and saves them where the agent can use them ---


class Whole(NamedTuple):
    """All that a message holds."""

    text: str
    paths: list[str]  # of its attachments


def safe_name(name: str) -> str:
    """A bare file name: the sender's choice never picks the folder."""
    last_part = re.split(r"[/\\]", name)[-1]
    bare = re.sub(r'[\x00-\x1f<>:"|?*\ud800-\udfff]', "_", last_part).lstrip(" ").rstrip(" .")
    return bare.encode()[-150:].decode(errors="ignore") or "file"


def folder_of(team: Team, item: Received) -> Path:
    return team.store.root / "files" / digest(item.key)


def fetch_whole(team: Team, item: Received) -> Whole:
    downloader = downloader_for(team)
    files = [(file["name"], downloader.download(file)) for file in item.files]
    body, attachments = unpack_files(item.body, files, downloader.poster.limits.largest_file)
    text = item.text if body is None else body.decode(errors="replace")
    return Whole(text, save_files(team, item, attachments))


def save_files(team: Team, item: Received, files: Sequence[Upload]) -> list[str]:
    paths = []
    for number, (name, content) in enumerate(files, 1):
        path = folder_of(team, item) / str(number) / safe_name(name)
        write_whole(path, content)
        paths.append(str(path))
    return paths


def saved_whole(team: Team, item: Received) -> Whole:
    """The same, of a message that a keeper has fetched."""
    folder = folder_of(team, item)
    text = (folder / TEXT_FILE).read_bytes().decode() if item.whole_text else item.text
    paths = sorted(folder.glob("[0-9]*/*"), key=lambda path: path.parent.name.zfill(9))
    return Whole(text, list(map(str, paths)))


# ==================================================================================================
# teamwire/handoffs/journal.py
# An agent's state as typed records, and the questions that it answers about handoffs.
# ==================================================================================================


KEEPER_SILENT_SECONDS = 30

Clock = Callable[[], float]
AnyRecord = TypeVar("AnyRecord", bound=Keyed)
AnyMessage = TypeVar("AnyMessage", bound=Message)
Work = TypeVar("Work", bound=Message | Turn)


def wall_clock() -> float:
    return time.time()


def changed_at(file: Path | os.DirEntry[str]) -> float:
    """0 if it is gone."""
    try:
        return file.stat().st_mtime
    except FileNotFoundError:
        return 0


def place_in_line(record: Keyed) -> tuple[float, float]:
    return getattr(record, "order", 0) or 0, getattr(record, "at", 0) or 0


class Journal:
    def __init__(self, store: Store, clock: Clock = wall_clock) -> None:
        self.store = store
        self.root = store.root
        self.clock = clock
        self._lock: contextlib.AbstractContextManager[object] | None = None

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

    def live_keeper(self) -> Heartbeat | None:
        """The keeper's heartbeat, if one runs beside this agent."""
        heartbeat = self.load(Heartbeat)
        silent_for = time.time() - changed_at(self.store.path("", Heartbeat.key))
        return heartbeat if silent_for < KEEPER_SILENT_SECONDS else None

    def find_turn(self, turn_id: str) -> Turn | None:
        """The turn with this id, whether it runs or has ended."""
        if not turn_id.isalnum():
            return None
        return next(self.each(Turn, id=turn_id), None) or self.find(Turn, ended_key(turn_id))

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

    def corrections_for(self, turn: Turn) -> list[Received]:
        """Those of this turn's work that no turn has been given."""
        unread = [
            item
            for item in self.each(Received, is_correction=True, task=turn.task, serves=turn.serves)
            if item.key != turn.item and item.origin_chat in ("", turn.origin_chat)
        ]
        is_too_late = unread and turn.serves and not self.unanswered(turn.serves)
        return [] if is_too_late else self.still_wanted(unread)

    def unanswered(self, request_key: str) -> Received | None:
        request = self.load(Received, request_key) if request_key else None
        return request if request and not self.is_answered(request) else None

    def with_deferred(self, request: Received, said: str, names: Sequence[str]) -> str:
        """Idle words follow an answer that was kept back, and never take its place."""
        kept = self.load(DeferredResult, request.key) if said and is_idle(said, names) else None
        return f"{kept.text}\n\n{said}" if kept and not is_idle(kept.text, names) else said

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

    def add_usage(self, message: Sent) -> None:
        """Have it tell what has been spent on its task by now."""
        usage = self.load(Usage, message.task) if message.task else None
        if usage and message.kind in (Kind.REQUEST, Kind.RESULT):
            vars(message).update(usage.fields)
            if message.kind == Kind.RESULT and (usage.calls or usage.tokens):
                message.calls, message.tokens = str(usage.calls), str(usage.tokens)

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
# teamwire/handoffs/posting.py
# Posting a recorded message, within the platform's limits.
# ==================================================================================================


LONGEST_WAIT = 30  # seconds that one command may spend on the platform's "retry after"
TRIES = 3
SLOT_SECONDS = 62  # a minute, and a margin for rounding


def take_slots(team: Team, count: int, leaving: int = 0) -> bool:
    """Claim room in this minute's posts. Claiming before counting, two senders need no lock.

    There is none while the platform has asked this bot to wait. What is not urgent is `leaving`
    some room for what is.
    """
    if wait_left(team):
        return False
    folder = team.store.root / "posts"
    folder.mkdir(parents=True, exist_ok=True)
    claims = [folder / f"{time.time():.0f}-{random_id(8)}" for _ in range(count)]
    for claim in claims:
        claim.touch()
    taken = 0
    for slot in fnmatch.filter(os.listdir(folder), "[0-9]*-*"):
        claimed_at = int(slot.split("-")[0])
        if abs(time.time() - claimed_at) > SLOT_SECONDS:
            (folder / slot).unlink(missing_ok=True)
        else:
            taken += 1
    if taken <= max(count, team.count("TEAM_POSTS_PER_MINUTE") - leaving):
        return True
    for claim in claims:
        claim.unlink(missing_ok=True)
    return False


def post_message(
    team: Team,
    message: Sent,
    patience: float = 0,
    upload: Upload | None = None,
    poster: Poster | None = None,
) -> None:
    """Post every part of a message, and mark it as posted. The caller saves it.

    Its file comes from the store, unless it is given.
    """
    poster = poster or poster_for(team)
    journal = Journal(team.store)
    give_up_at = time.time() + patience
    if message.upload:
        upload = (message.upload, journal.upload_path(message).read_bytes())
    if message.is_for_person:
        _post_for_person(poster, message, upload, give_up_at)
        _note_word_to_person(journal, message)
    else:
        _wait_if_asked(poster, message, give_up_at)
        journal.add_usage(message)
        message.message_ids = _post_parts(poster, message, upload, give_up_at)
    message.waiting = False
    advance(message, Event.POSTED, time.time())
    if message.plain:
        index_for_replies(team, message)
    if (message.session or message.kind == Kind.RESULT) and not message.private:
        with contextlib.suppress(OSError, TeamError):  # only a reaction's way back is at stake
            index_for_reactions(team, message)


def _post_parts(
    poster: Poster, message: Sent, upload: Upload | None, give_up_at: float
) -> list[str]:
    texts = poster.envelopes(message)
    message_ids: list[str] = []
    for text in texts:
        with _telling_progress(len(message_ids), len(texts)):
            message_ids.append(_post_part(poster, message, text, upload, give_up_at))
    return message_ids


@contextlib.contextmanager
def _telling_progress(posted: int, total: int) -> Iterator[None]:
    """Adds to an error which parts of a message stand in the chat."""
    try:
        yield
    except TeamError as error:
        if posted:
            went = "Part 1" if posted == 1 else f"Parts 1 to {posted}"
            error.args = (f"{error} {went} of {total} went, and this was part {posted + 1}.",)
        raise


def _post_for_person(
    poster: Poster, message: Sent, upload: Upload | None, give_up_at: float
) -> None:
    """No guard hides a double from a person, so this goes on after the parts that were confirmed.

    Only the last part rings, and not if an earlier attempt may have rung.
    """
    texts = poster.envelopes(message)
    files = unpack_files(message.body, [upload], poster.limits.largest_file)[1] if upload else []
    may_ring = poster.drops_doubles or message.attempts <= message.misses + 1
    for number in range(len(message.message_ids), len(texts)):
        is_last = number == len(texts) - 1
        part = Sent.copy_of(message)
        part.key = f"{message.key}.{number}"  # two parts may read alike
        part.loud = message.loud and is_last and may_ring
        file = (message.file_names[number], files[number][1]) if number < len(files) else None
        try:
            _wait_if_asked(poster, part, give_up_at)
            with _telling_progress(number, len(texts)):
                message_id = _post_part(poster, part, texts[number], file, give_up_at)
        except NotDelivered as error:
            if not (is_last and isinstance(error, OutcomeUnknown)):
                message.misses += 1
            raise
        message.message_ids = [*message.message_ids, message_id]


def _note_word_to_person(journal: Journal, message: Sent) -> None:
    """What the agent has told or asked since a result takes that result's place."""
    with contextlib.suppress(OSError):  # it is posted: a full disk must not read as a failure
        unreported = journal.load(Unreported, message.task)
        is_report = message.status not in (*LAST_LINES, "heard")
        if unreported and unreported.at <= message.at and is_report:
            journal.drop(unreported)


def _wait_if_asked(poster: Poster, message: Sent, give_up_at: float) -> None:
    try:
        poster.check_no_wait(poster.channel_of(message))
    except NotDelivered as error:
        _sit_out(error, give_up_at)


def _post_part(
    poster: Poster, message: Sent, text: str, upload: Upload | None, give_up_at: float
) -> str:
    for _ in range(TRIES - 1):
        try:
            return poster.post_or_move(message, text, upload)
        except NotDelivered as error:
            _sit_out(error, give_up_at)
    return poster.post_or_move(message, text, upload)


def _sit_out(error: NotDelivered, give_up_at: float) -> None:
    """Wait for another try, or raise. Only what certainly did not arrive is tried again."""
    if isinstance(error, OutcomeUnknown | Banned) or time.time() + error.retry_after > give_up_at:
        raise error
    time.sleep(error.retry_after)


def index_for_replies(team: Team, message: Sent) -> None:
    """A post for people does not name its task, so a Reply finds that by the post's id."""
    poster = poster_for(team)
    chat = message.private or poster.common_ground()[0] or poster.channel_of(message)
    known = KnownPost(task=message.task)
    if need_of(message) == Need.ANSWER:
        known.question = message.id
    with contextlib.suppress(OSError):  # it is posted: a full disk must not read as a failure
        for message_id in message.message_ids if message.task else ():
            known.key = post_key(chat, message_id)
            Journal(team.store).save(known)


def index_for_reactions(team: Team, message: Sent) -> None:
    """Tell reaction_feedback.py, by the chat's id for a post, which conversation it came from."""
    group, general_topic = poster_for(team).common_ground()
    # The keeper's results have no session. They come from where the request was served.
    origin = message.session or {
        "chat_id": group,
        "thread_id": message.channel or team.topic(team.me) or general_topic,
        "user_id": team.bot_id(message.receiver),
    }
    entry = {
        "format": STATE_FORMAT,
        "group": group,
        "text": message.text[:200],
        "origin": {name: origin.get(name) for name in ("chat_id", "thread_id", "user_id")},
        "kind": message.kind,
        "to": message.receiver,
        "at": message.at,
    }
    folder = team.store.root / "posted"
    folder.mkdir(mode=0o700, exist_ok=True)
    for message_id in filter(str.isdigit, message.message_ids):
        (folder / f"{message_id}.json").write_text(json.dumps(entry))
    for old in surplus_files(folder, most=250, keep=200):
        old.unlink(missing_ok=True)


# ==================================================================================================
# teamwire/handoffs/sender.py
# The sender: works out what one message is, records it, and posts it.
# ==================================================================================================


RERUN_SECONDS = 86400  # for which a command that is run again means the same message
NOT_TEXT = "the text is not UTF-8. Save it as UTF-8, or send the file with --attach."


def send_message(
    team: Team,
    peer: str,
    text: str,
    *,
    kind: str = "",
    request_id: str = "",
    failed: bool = False,
    attach: Sequence[str] = (),
    turn_id: str = "",
    dry_run: bool = False,
    tell: Callable[[Sent], None] = lambda message: None,
    gather: bool = False,
    relays: bool = False,
    poster: Poster | None = None,
) -> Sent:
    """Send one message, and return its record.

    `kind` is ask, amend, no-reply, result or note. If it is empty, the current turn decides.
    `tell` is given the record while a rerun still means this message, so that a caller who is
    killed before it has told anybody can run again. With `gather`, it is a request whose
    result waits for my other gathered ones. `relays` is for `forward`. A `poster` shows a person
    Markdown as formatting.
    """
    sender = Sender(team, poster)
    peer = reachable_peer(team, peer)
    stated = stated_intent(kind, failed, request_id, gather, to_person=peer not in team.names)
    if stated not in (Intent.RESULT, Intent.AMEND):
        request_id = ""  # small models fill in every argument
    attached = _checked_attachments(team, peer, text, attach)
    draft, upload = make_draft(team, peer, text, attached, failed)
    turn = sender.current_turn(turn_id, request_id)
    sender.check_wanted(turn)

    # What it is, and which request it is about.
    amended = None
    if stated == Intent.AMEND:
        amended = sender.request_to_amend(peer, request_id, turn)
        draft.digest, request_id = digest(draft.digest, amended.id), ""
    request = sender.request_to_answer(draft, request_id, turn)
    only_courtesy = not attached.files and is_courtesy(text, team.names)
    owes_result = sender.owes_result(request, draft)
    intent = settle_intent(stated, text, only_courtesy, owes_result, bool(request and turn.runs))

    # What it says, and where.
    if request and intent == Intent.RESULT:
        sender.check_corrections(request, turn, dry_run)
    if request and intent in (Intent.RESULT, Intent.ADDITION):
        draft, upload = _as_answer(draft, upload, request, text, attached)
    elif intent in (Intent.ASK, Intent.NO_REPLY) and not turn.task:
        draft.opening = text[: LONGEST_OPENING + 1]
    if gather:
        draft.gathers = True
    elif relays:
        draft.relays = True
    sender.place(draft, turn)

    # Its record, which a rerun of the same command finds again.
    command = digest(str(kind), request_id, draft.digest)
    earlier = None if request_id else sender.earlier_attempt(command, turn)
    message = earlier or sender.compose(draft, intent, turn, request, amended)
    sender.check_allowed(message, draft)
    left_out = [masked(file, attached.known) for file in attached.left_out]
    if dry_run:
        report = Sent.copy_of(sender.rehearse(message), left_out=left_out)
        tell(report)
        return report
    if request and owes_result and only_courtesy and stated == Intent.UNSTATED:
        sender.defer(request, text)
    with sender.remembering(command, message):
        sender.post_once(message, upload)
        report = Sent.copy_of(message, left_out=left_out, has_no_keeper=not sender.has_keeper)
        tell(report)
    return report


def _checked_attachments(team: Team, peer: str, text: str, paths: Sequence[str]) -> Attachments:
    attached = Attachments(team)
    if secret := secret_in(text, attached.known):
        raise Refused(
            f"the message holds {secret}, which must stay out of the chat. "
            "Put a placeholder there, or say where it is kept, and send the rest again."
        )
    for path in paths:
        attached.add(str(path), must_go=True)
    attached.add_named(peer, text)
    return attached


def _as_answer(
    draft: Sent, upload: Upload | None, request: Received, text: str, attached: Attachments
) -> tuple[Sent, Upload | None]:
    """With the person's corrections. It keeps its digest, so that a rerun is the same message."""
    if request.persons_words:
        whole_text = with_persons_words(text, request)
        quoting, upload = make_draft(attached.team, draft.receiver, whole_text, attached)
        draft = Sent.copy_of(quoting, digest=draft.digest, status=draft.status)
    if gives_up(text):
        draft.status = "failed"
    return draft, upload


def describe(message: Sent) -> str:
    """One line for the agent on what a send returned: what happened, and what to do next."""
    summary = summary_of_send(message)
    return f"{summary} {left_out_remark(message.left_out)}" if message.left_out else summary


def make_draft(
    team: Team,
    peer: str,
    text: str,
    attached: Attachments,
    failed: bool = False,
    for_person: bool = False,
) -> tuple[Sent, Upload | None]:
    """A message within the platform's limits and with no secret, and with no kind or id yet.

    With `for_person`, it reaches a person whatever teammates are named, and may have no words.
    """
    limits = poster_for(team).limits
    files = attached.files
    if re.search("[\ud800-\udfff]", text):
        raise ConfigError(NOT_TEXT)
    if attached.left_out:
        text = f"{text}\n\n{left_out_remark(attached.left_out)}".lstrip("\n")
    if not (text.strip() or files or for_person):
        raise ConfigError(
            "the text is empty. Give it as TEXT, with --file FILE, or on standard input."
        )
    text = masked(text, attached.known)
    for_person = for_person or peer not in team.names
    pack = pack_for_person if for_person else pack_message
    packed = pack(text, files, limits)
    if packed.upload and not 0 < len(packed.upload[1]) <= limits.largest_file:
        raise ConfigError(
            f"a peer can download 1 byte to {limits.largest_file // 2**20} MiB. "
            "Send less, or a path."
        )
    file_hashes = [(name, hashlib.sha256(content).digest()) for name, content in files]
    draft = Sent(
        sender=team.me,
        receiver=peer,
        text=packed.text,
        status="failed" if failed else "",
        upload=packed.upload[0] if packed.upload else None,
        digest=digest(peer, text, file_hashes, failed),
        at=time.time(),
        attempts=0,
    )
    if packed.body:
        draft.body = packed.body
    if for_person:
        draft.plain = True
        draft.loud = True
        draft.file_names = packed.file_names
    return draft, packed.upload


def peer_named(team: Team, name: str) -> str:
    """A teammate's name as the team spells it, or else the person."""
    peer = team.known_as(name)
    if not peer and name.strip().lstrip("@").lower() != PERSON:
        raise ConfigError(f"No agent is named {name[:40]!r}. {_choice_of_peers(team)}")
    return peer or PERSON


def _choice_of_peers(team: Team) -> str:
    peers = [*filter(team.may_talk_to, team.names), *{PERSON}.difference(team.names)]
    return f"Choose one of: {', '.join(peers)}."


def reachable_peer(team: Team, name: str) -> str:
    peer = peer_named(team, name)
    if peer not in team.names:  # the person, whom any agent may reach
        return peer
    if peer == team.me:
        raise ConfigError(f"you are {peer}. {_choice_of_peers(team)}")
    if not team.may_talk_to(peer):
        raise Refused(
            f"members talk only to the hub, {team.hub}. Ask {team.hub} to pass it on to {peer}."
        )
    return peer


def save_upload(journal: Journal, message: Sent, upload: Upload | None) -> None:
    if upload:
        write_whole(journal.upload_path(message), upload[1])


class Sender:
    """The steps of one send that read or write the agent's state. It takes no lock."""

    def __init__(self, team: Team, poster: Poster | None = None) -> None:
        self.team = team
        self.poster = poster
        self.journal = Journal(team.store)
        heartbeat = self.journal.live_keeper()
        self.has_keeper = bool(heartbeat)
        self.turns_are_marked = bool(heartbeat and heartbeat.marks_turns)

    def current_turn(self, turn_id: str, request_id: str) -> Turn:
        if turn_id == "new":
            return Turn()
        marked = marked_turn(os.environ.get(TURN_VARIABLE, ""))
        if turn := self.journal.find_turn(turn_id or marked.id):
            return turn
        if not turn_id and (marked.task or self.turns_are_marked):
            return Turn(task=marked.task)
        if self.has_keeper:
            return guess_turn(self.journal.all(Turn), turn_id, bool(request_id))
        return Turn.from_dict(self.journal.counters().turn)

    def place(self, draft: Sent, turn: Turn) -> None:
        team = self.team
        if draft.is_for_person:
            draft.formatted = bool(self.poster)
            address_to_person(draft, turn, team.topic_for_people, team.people())
        elif turn.origin_chat:  # so that it waits for consent
            inherit_origin(draft, turn)

    def request_to_answer(self, draft: Sent, request_id: str, turn: Turn) -> Received | None:
        """An id that is of no request means this turn's, if the peer awaits no other result."""
        served = self._request_from(draft.receiver, served_id(turn, draft))
        if not request_id:
            return served
        if named := self._request_from(draft.receiver, request_id):
            is_joined = self.journal.is_joined(named)
            return self._request_from(draft.receiver, named.amends) if is_joined else named
        owed = self.journal.owed(sender=draft.receiver, wants_result=True, is_correction=False)
        if served and turn.runs and [item.key for item in owed] == [served.key]:
            return served
        if self.my_request(draft.receiver, request_id):
            raise ConfigError(
                f"{request_id} is your own request, which {draft.receiver} answers. "
                "To correct it, use --amend. For new work, use --ask with no id."
            )
        return None

    def _request_from(self, peer: str, request_id: str) -> Received | None:
        key = key_of(Kind.REQUEST, peer, self.team.me, request_id)
        return self.journal.find(Received, key) if re.fullmatch(r"\w+", request_id) else None

    def request_to_amend(self, peer: str, request_id: str, turn: Turn) -> Sent:
        """It may have its result by now. The amendment then gets one of its own."""
        journal = self.journal
        ids = [request_id] if request_id else self._ids_to_amend(peer, turn)
        request = self.my_request(peer, ids[0]) if len(ids) == 1 else None
        if request and journal.is_joined(request):
            request = self.my_request(peer, request.amends)
        if not (request and request.wants_result):
            raise _no_request_meant(journal, peer, request_id, "--amend")
        result = journal.find(Received, request.result_key)
        if journal.cancel_of(request) or (result and result.cancelled):
            raise ConfigError(f"request {request.id} was cancelled. Send a new one with --ask.")
        if len(journal.all(Sent, amends=request.id)) >= MOST_AMENDMENTS:
            raise Refused(
                f"request {request.id} has {MOST_AMENDMENTS} amendments. "
                "Wait for its result, or cancel it and send the whole of it anew."
            )
        return request

    def _ids_to_amend(self, peer: str, turn: Turn) -> list[str]:
        """Only words that begin a task, such as a person's "no, green", can mean another's."""
        results = self.journal.each(Received, kind=Kind.RESULT, sender=peer)
        unread = [result for result in results if result.state != State.WORKING]
        found = [*self.journal.awaited(receiver=peer), *unread]
        crossed = {each.amends for each in found}
        found = [each for each in found if each.id not in crossed]
        in_task = [each.id for each in found if each.task == turn.task]
        begins_task = not turn.item or turn.item.endswith(turn.task)
        return [each.id for each in found] if begins_task and not in_task else in_task

    def my_request(self, peer: str, request_id: str) -> Sent | None:
        key = key_of(Kind.REQUEST, self.team.me, peer, request_id)
        return self.journal.find(Sent, key) if request_id.isalnum() else None

    def check_corrections(self, request: Received, turn: Turn, dry_run: bool) -> None:
        """A result must not pass a correction. Once that is shown, the next try answers it."""
        if not (turn.runs and turn.serves == request.key) or self.journal.is_answered(request):
            return
        unread = self.journal.corrections_for(turn)
        new = [each for each in unread if not self.journal.has(Shown, each.key)]
        if not all(each.state == State.QUEUED and is_plain_text(each) for each in new):
            raise Refused(CORRECTION_ON_ITS_WAY)
        texts = {}  # by the key under which each counts as shown
        # What the host was given between two of the model's calls may be unread too.
        given = (self.journal.load(Received, turn.item) or Received()).handed_in
        if given and not self.journal.has(Shown, digest(given)):
            texts[digest(given)] = given
        texts |= {each.key: correction_text(each) for each in new}
        if texts:
            for key in [] if dry_run else texts:
                self.journal.save(Shown(key=key, at=time.time()))
            raise Refused(correction_first(texts.values()))
        for correction in unread:
            credit(request, correction)

    def owes_result(self, request: Received | None, draft: Sent) -> bool:
        """Also true if the draft is the result that was given, so that it is not sent twice."""
        if not request:
            return False
        result = self.journal.find(Sent, request.result_key)
        return not result or result.provisional or result.digest == draft.digest

    def earlier_attempt(self, command: str, turn: Turn) -> Sent | None:
        """The message that this same command could not confirm, if it can still mean that."""
        left = self.journal.load(Unconfirmed, command)
        if not left or time.time() - left.at > RERUN_SECONDS:
            return None
        if left.pid not in (0, os.getpid()) and process_exists(left.pid):  # it runs beside me
            return None
        message = self.as_recorded(Sent.from_dict(left.message))
        if self.journal.is_cancelled(message.key):
            return None
        is_answered = self._has_result(message)
        if not self.has_keeper:
            return message if means_earlier(message, is_answered, turn) else None
        is_prompt = abs(time.time() - left.at) < self.team.number("TEAM_REPEAT_SECONDS")
        is_recent = bool(left.pid) or is_prompt
        return message if means_kept(message, is_answered, turn, is_recent) else None

    def compose(
        self,
        draft: Sent,
        intent: Intent,
        turn: Turn,
        request: Received | None,
        amended: Sent | None,
    ) -> Sent:
        if amended:
            return self.as_recorded(as_amendment(draft, amended, turn))
        if request and intent == Intent.ADDITION:
            return self.as_recorded(as_addition(draft, request, turn))
        if intent != Intent.RESULT:
            return self.as_recorded(as_new_message(draft, intent, turn))
        if request:
            result = as_result(draft, request, turn)
            if self.has_keeper and is_promise(draft.text):
                result.provisional = True
            result = self.as_recorded(result)
            if result.provisional and result.digest != draft.digest:
                return self.as_recorded(as_addition(draft, request, turn))
            return result
        owed = self.journal.each(
            Received, sender=draft.receiver, kind=Kind.REQUEST, is_correction=False
        )
        ids = [item.id for item in owed]
        if ids:
            advice = f"Name one with --result ID: {', '.join(ids[:20])}."
        else:
            advice = "Send it with --ask or --no-reply."
        raise ConfigError(f"there is no such request from {draft.receiver} to answer. {advice}")

    def check_allowed(self, message: Sent, draft: Sent) -> None:
        if message.digest != draft.digest:
            raise Refused(
                f"request {message.id} already has your result. Send anything more with --no-reply."
            )
        if self.journal.is_cancelled(message.key):  # within a turn, the same words have one id
            raise Refused(f"request {message.id} was cancelled. To ask anew, change the words.")
        if message.is_for_person and message.wants_result and not self.team.people():
            raise ConfigError("TEAM_HUMANS is empty, so nobody could answer. Decide it yourself.")

    def check_wanted(self, turn: Turn) -> None:
        if self.journal.cancel_of(turn):
            raise Refused("this work was cancelled. Stop it, send nothing, and end your turn.")

    def rehearse(self, message: Sent) -> Sent:
        message.envelopes = poster_for(self.team).envelopes(message)
        return message

    def defer(self, request: Received, courtesy: str) -> None:
        """It goes as a note, and the keeper makes it the result if nothing better comes."""
        if self.has_keeper and may_be_answer(courtesy):
            text = self.journal.with_deferred(request, courtesy, self.team.names)
            self.journal.save(DeferredResult(key=request.key, text=text, at=time.time()))

    @contextlib.contextmanager
    def remembering(self, command: str, message: Sent) -> Iterator[None]:
        """Until the post is confirmed, the command is remembered, so that a rerun keeps the id."""
        left = Unconfirmed(key=command, message=message.to_dict(), at=time.time(), pid=os.getpid())
        self.journal.save(left)
        try:
            yield
        except TeamError:
            left.pid = 0
            left.at = time.time()
            with contextlib.suppress(OSError):  # the caller must hear of the post
                self.journal.save(left)
            raise
        self.journal.drop(left)

    def post_once(self, message: Sent, upload: Upload | None) -> None:
        has_result = self._has_result(message)
        if message.posted or has_result:
            message.repeated = True
            message.answered = has_result
        else:
            save_upload(self.journal, message, upload)
            self._deliver(message)

    def as_recorded(self, message: Sent) -> Sent:
        return self.journal.find(Sent, message.key) or message

    def _has_result(self, message: Sent) -> bool:
        return message.kind == Kind.REQUEST and self.journal.is_answered(message)

    def _deliver(self, message: Sent) -> None:
        """Record, post, and record the outcome. What is left unposted is the keeper's to finish."""
        if message.needs_consent:
            self._check_consent(message)
        is_in_line = self.has_keeper and self._take_place_in_line(message)
        message.attempts += 1
        message.retry_at = time.time() + SENDERS_HEAD_START
        self.journal.save(message)
        try:
            if is_in_line or not self._has_room_for(message):
                message.attempts -= 1
                poster_for(self.team).check_no_wait()  # which says for how long
                raise NotDelivered("it waits in line behind this bot's other posts.", 0)
            self._post(message)
        except NotDelivered as error:
            self._leave_for_later(message, error)
            error.args = (f"{error} {advice_after_unconfirmed(message.receiver, self.has_keeper)}",)
            raise
        except TeamError:
            if message.attempts == 1:
                self.journal.drop(message)
                self.journal.upload_path(message).unlink(missing_ok=True)
            raise
        with contextlib.suppress(OSError):  # it is posted: a full disk must not read as a failure
            self._record_post(message)

    def _check_consent(self, message: Sent) -> None:
        consent = self.journal.load(Consent, message.task)
        if not consent:
            self.journal.save(message)  # the keeper asks
            raise NotDelivered(
                "this task began in a private chat, so it waits until the person lets it go to "
                "the group. It is saved, and will be posted then. "
                "Send anything else that you need, and end your turn."
            )
        if not consent.is_given:
            self.journal.upload_path(message).unlink(missing_ok=True)
            raise Refused("the person wants this task kept private. Do it without teammates.")

    def _post(self, message: Sent) -> None:
        try:
            post_message(self.team, message, LONGEST_WAIT, poster=self.poster)
        except Banned as ban:
            if self.has_keeper:  # which waits it out, where an agent would try again at once
                raise
            raise Refused(f"{ban} Do not retry for an hour.") from None

    def _take_place_in_line(self, message: Sent) -> bool:
        """Put it after the last message to its peer. True if it must wait for the keeper."""
        if message.attempts or message.waiting:  # it has its place from an earlier run
            return not message.attempts
        latest = self.journal.load(Latest, message.receiver) or Latest(key=message.receiver)
        ahead = self.journal.load(Sent, latest.message)
        latest.message = message.key
        if message.kind == Kind.REQUEST:
            previous = self.journal.load(Sent, latest.request)
            message.after = previous.id if previous and is_unconfirmed(previous) else ""
            latest.request = message.key
        self.journal.save(latest)
        return bool(ahead and ahead.waiting)

    def _has_room_for(self, message: Sent) -> bool:
        if not self.has_keeper:  # nobody would post what waited
            return True
        return take_slots(self.team, len(poster_for(self.team).envelopes(message)))

    def _leave_for_later(self, message: Sent, error: NotDelivered) -> None:
        message.waiting = True
        message.undelivered = message.attempts <= 1 and not isinstance(error, OutcomeUnknown)
        message.retry_at = time.time() + error.retry_after
        with contextlib.suppress(OSError):  # it is recorded, and the caller must hear of the post
            self.journal.save(message)

    def _record_post(self, message: Sent) -> None:
        if message.kind != Kind.REQUEST:
            self.journal.close(message)
        elif message.wants_result or self.journal.has(Heartbeat):
            self.journal.save(message)
        else:  # only a keeper would hear the receipt that closes it
            self.journal.apply(message, Event.FINISHED)


# --- An agent passes on the message that woke its turn, unchanged and with its files ---


def forward(
    team: Team,
    peer: str,
    *,
    turn_id: str = "",
    dry_run: bool = False,
    tell: Callable[[Sent], None] = lambda message: None,
    gather: bool = False,
    poster: Poster | None = None,
) -> Sent:
    """A teammate's request is relayed: a keeper passes its result straight back."""
    sender = Sender(team)
    peer = peer_named(team, peer)
    turn = sender.current_turn(turn_id, "")
    item = what_woke(sender, turn)
    if item.kind == Kind.REQUEST and item.sender == peer:
        raise ConfigError(f"that message came from {peer}. Forward it to another, or answer it.")
    served = sender.journal.load(Received, turn.serves) if turn.serves else None
    is_owed = served and served.sender == peer and not sender.journal.is_answered(served)
    intent = forwarding_intent(item, peer not in team.names, bool(is_owed))
    whole = _whole_of(team, item)
    return send_message(
        team,
        peer,
        whole.text,
        kind=intent,
        failed=item.failed and intent == Intent.RESULT,
        attach=whole.paths,
        turn_id=turn.id or turn_id,
        dry_run=dry_run,
        tell=tell,
        gather=gather,
        relays=item.wants_result and sender.has_keeper,
        poster=poster,
    )


def what_woke(sender: Sender, turn: Turn) -> Received:
    if turn.woken_by:
        return Received.from_dict(turn.woken_by)
    item = sender.journal.load(Received, turn.item) if turn.item else None
    if item and (item.kind == Kind.REMINDER or item.is_sequel):  # for this agent alone
        item = Received.from_dict(item.woken_by) if item.woken_by else None
    if not item:
        raise ConfigError("no message woke this turn, so there is none to forward. Send a text.")
    return item


def _whole_of(team: Team, item: Received) -> Whole:
    if item.fetch_problem:
        raise ConfigError("that message's file never came. Ask its sender for it again.")
    if item.fetched or not item.files:
        return saved_whole(team, item)
    try:
        return fetch_whole(team, item)
    except DownloadFailed as error:
        raise NotDelivered(f"its file could not be fetched ({error}). Try again.", 0) from None


# --- An agent withdraws a request of its own ---


def withdraw(team: Team, peer: str, request_id: str = "", dry_run: bool = False) -> Sent:
    """Cancel my open request to a peer, and all that was asked for it. Returns the note."""
    sender = Sender(team)
    request = _request_meant(sender, peer_named(team, peer), request_id)
    if asks_consent(request):
        raise ConfigError(ONLY_A_YES)
    note = cancel_note(request, time.time())
    if request.is_for_person:
        word_as_withdrawn_question(note, request)
    if dry_run:
        return sender.rehearse(note)
    sender.journal.cancel(Cancel(key=request.key, by="asker"))
    note = sender.as_recorded(note)
    if not request.needs_consent:  # else the group has never heard of it
        sender.post_once(note, None)
    if not sender.has_keeper:  # which would wait for the peer's word that it has stopped
        sender.journal.apply(request, Event.CANCELLED)
    return note


def _request_meant(sender: Sender, peer: str, request_id: str) -> Sent:
    journal = sender.journal
    named = sender.my_request(peer, request_id)
    if named and journal.is_joined(named):  # it may have been read, so it cannot be taken back
        raise ConfigError(f"that amends request {named.amends}. Amend that again, or cancel it.")
    # An order that wants no answer is closed once it has arrived, and may still be at work.
    if named and (journal.cancel_of(named) or not journal.is_answered(named)):
        return named
    # With none open, this may be the rerun of a cancel that was recorded and not posted.
    asked = journal.each(Sent, receiver=peer, wants_result=True)
    withdrawn = (each for each in asked if journal.is_cancelled(each.key))
    still_open = journal.awaited(receiver=peer) or list(withdrawn)
    if len(still_open) == 1 and not request_id:
        return still_open[0]
    if named:
        raise ConfigError(f"request {request_id} has its result already.")
    raise _no_request_meant(journal, peer, request_id, "--cancel")


def _no_request_meant(journal: Journal, peer: str, request_id: str, flag: str) -> ConfigError:
    count = len(journal.awaited(receiver=peer))
    if request_id:
        problem = f"you sent {peer} no request {request_id[:40]!r}."
    elif count == 1:
        problem = f"your open request to {peer} is not of this task. For new work, use --ask."
    else:
        problem = f"you have {count or 'no'} open requests to {peer}."
    if choices := list_of_requests(journal.awaited()):
        return ConfigError(f"{problem} Name one with {flag} ID:\n{choices}")
    return ConfigError(f"{problem} For new work, use --ask." if flag == "--amend" else problem)


# ==================================================================================================
# teamwire/scripts/send_to_agent.py, continued
# ==================================================================================================


__all__ = ["Team", "send"]

SCRIPT = Path(__file__).resolve()
LIBRARY = SCRIPT.with_name("lib")  # where `apply` puts the dependencies
if LIBRARY.is_dir() and str(LIBRARY) not in sys.path:
    sys.path.append(str(LIBRARY))
Team.default_file = SCRIPT.with_name("agents.env")


if __name__ == "__main__":
    gc.disable()  # in so short a life, collecting during imports and at exit is a tenth of the time
    exit_code = main()
    gc.freeze()
    sys.exit(exit_code)
