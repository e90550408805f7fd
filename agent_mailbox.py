#!/usr/bin/env python3
# Generated from teamwire/scripts/agent_mailbox.py and the modules named below.
# To change it, edit those and run tools/build_scripts.py.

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
import contextlib
import hashlib
import io
import json
import os
import random
import re
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import threading
import time
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, IO, NamedTuple, TypedDict
from urllib.parse import unquote


# ==================================================================================================
# teamwire/scripts/agent_mailbox.py
# ==================================================================================================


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
WORDS_FOR_YES = ("yes", "true", "on", "1")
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


# ==================================================================================================
# teamwire/core/team.py
# The team as one agent sees it.
# ==================================================================================================


# Where each host keeps keys and logins. A path starts from the agent's home.
HOST_SETTINGS = {
    "hermes": (".env", "config.yaml", "auth.json", "../../.env", "../../auth.json"),
    "claude": ("~/.claude/settings.json", "~/.claude/.credentials.json"),
    "codex": ("~/.codex/config.toml", "~/.codex/auth.json"),
    "gemini": ("~/.gemini/.env", "~/.gemini/oauth_creds.json"),
    "opencode": ("~/.config/opencode/opencode.json", "~/.local/share/opencode/auth.json"),
    "openclaw": ("~/.openclaw/.env", "~/.openclaw/openclaw.json", "openclaw/openclaw.json"),
}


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


# ==================================================================================================
# teamwire/core/processes.py
# Other programs: running one with a time limit, and stopping this one on a signal.
# ==================================================================================================


# --- Running another program with a time limit, and seeing what is left of it ---

SECONDS_TO_STOP = 3


class Finished(NamedTuple):
    status: int | None  # None if the time ran out; negative if a signal ended the program
    output: bytes
    errors: bytes


def run_program(
    command: Sequence[str | Path],
    seconds: float,
    *,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    capture: bool = True,
    most_bytes: int = 2**24,
) -> Finished:
    """Run a program to its end, and give the last `most_bytes` of each of its outputs.

    Files stand in for pipes, so that a flood costs no memory and a child that is left running
    holds nothing up. Without `capture`, its outputs go where ours do. Raises OSError if the
    program cannot be started.
    """
    with (
        tempfile.TemporaryFile() as given,
        tempfile.TemporaryFile() as output,
        tempfile.TemporaryFile() as errors,
    ):
        given.write(stdin)
        given.seek(0)
        process = subprocess.Popen(
            command,
            stdin=given,
            stdout=output if capture else None,
            stderr=errors if capture else None,
            env=env,
            cwd=cwd,
            start_new_session=True,
        )
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            stop_program(process)
        return Finished(status, end_of(output, most_bytes), end_of(errors, most_bytes))


def stop_program(process: subprocess.Popen[bytes]) -> None:
    """End a running program and whatever it started: first by asking."""
    if process.poll() is not None:
        return
    if sys.platform == "win32":  # which has no process groups to signal
        process.kill()
        return
    for how in signal.SIGTERM, signal.SIGKILL:
        signal_group(process.pid, how)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(SECONDS_TO_STOP)


def signal_group(group: int, how: int) -> bool:
    """False if the process group has no member that we may signal. Signal 0 only asks that."""
    try:
        os.killpg(group, how)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def end_of(file: IO[bytes], most_bytes: int) -> bytes:
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - most_bytes))
    return file.read(min(size, most_bytes))


# --- Makes a signal stop a program as Ctrl+C does, so that its clean-up runs ---

SECONDS_TO_LEAVE_A_FINALIZER = 0.05


def interrupt_on(*stops: signal.Signals) -> None:
    """From now on, these and SIGTERM raise KeyboardInterrupt in the main thread."""
    for stop in stops:
        if signal.getsignal(stop) != signal.SIG_IGN:  # as under nohup
            signal.signal(stop, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.unraisablehook = _interrupt_again


def _interrupt_again(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops an exception that is raised in a finalizer, and the program would run on."""
    if lost.exc_type is not KeyboardInterrupt:
        sys.__unraisablehook__(lost)
        return
    again = threading.Timer(SECONDS_TO_LEAVE_A_FINALIZER, os.kill, [os.getpid(), signal.SIGTERM])
    again.daemon = True
    again.start()


# ==================================================================================================
# teamwire/mailbox/letters.py
# One letter: its number, its file's name, its front matter and its status. No disk is touched.
# ==================================================================================================


# --- The `key: value` lines at the top of a letter, read leniently and changed in place ---

LARGEST_BODY = 1_000_000  # bytes
LARGEST_FILE = LARGEST_BODY + 10_000
FIELDS = ("from", "to", "status", "seq", "topic", "reply_to", "follows", "timestamp")
BOM = "\ufeff"
QUOTED_VALUE = r"""(?:"((?:[^"\\]|\\.)*)"|'((?:[^']|'')*)'|[“‘](.*)[”’])\s*(?:#|$)"""


class BrokenLetter(TeamError):
    """Says what is wrong with a file."""


class Field(NamedTuple):
    line: int
    value: str


def lines_of(data: bytes) -> list[str]:
    if len(data) > LARGEST_FILE:
        raise BrokenLetter("it is over the limit of 1 MB. Shorten it")
    try:
        text = data.decode(encoding_of(data))
    except UnicodeError:
        raise BrokenLetter("it is not UTF-8 text. Save it again with the UTF-8 encoding") from None
    return io.StringIO(text, newline="").readlines()


def plain_value(written: str) -> str:
    """A value without its quotes or comment."""
    quoted = re.match(QUOTED_VALUE, written)
    if quoted:
        return quoted[quoted.lastindex or 0].strip()
    return re.split(r"^#(?!\d)|\s#", written)[0].strip()  # but #6 is a letter's number


def front_matter(lines: Sequence[str]) -> tuple[dict[str, Field], int]:
    """Those of FIELDS that it has, and the line at which the body starts."""
    filled = ((index, line) for index, line in enumerate(lines) if line.lstrip(BOM).strip())
    _, opening = next(filled, (0, ""))
    if opening.lstrip(BOM).strip() != "---":
        raise BrokenLetter("it does not start with a line of ---")
    fields: dict[str, Field] = {}
    margin = sys.maxsize  # the least indent of any key so far
    after_unknown_key = False
    for index, line in filled:
        content = line.strip()
        indent = len(line) - len(line.lstrip())
        is_unknown_value = after_unknown_key and indent > margin
        if is_unknown_value or content.startswith(("#", "- ")):
            continue
        if content in ("---", "..."):
            return fields, index + 1
        key, colon, value = content.partition(":")
        if not colon and indent <= margin:
            raise BrokenLetter(f"line {index + 1} is neither `key: value` nor the closing ---")
        key = re.sub("[ -]", "_", key.strip().strip("\"'").lower())
        if key in fields:
            raise BrokenLetter(f"it has `{key}` twice")
        if key in FIELDS:
            fields[key] = Field(index, plain_value(value.strip()))
        margin = min(margin, indent)
        after_unknown_key = key not in FIELDS
    raise BrokenLetter("its front matter has no closing ---")


def with_field(data: bytes, key: str, value: object) -> bytes:
    """The file with one field's value replaced, and every other byte as it was."""
    lines = lines_of(data)
    fields, _ = front_matter(lines)
    if (old := fields.get(key)) and old.value:
        label, colon, rest = lines[old.line].partition(":")
        lines[old.line] = label + colon + rest.replace(old.value, str(value), 1)
    return "".join(lines).encode(encoding_of(data))


# --- The letter ---

STATUSES = ("pending", "read", "responded")  # a letter only moves forward through these
HIGHEST_SEQ = 10**15 - 1
AGENT = r"\w[\w.-]{0,31}"
NOT_TEXT_TO_YAML = r"\d.*|y|n|yes|no|on|off|true|false|null"


class Letter(NamedTuple):
    seq: int
    sender: str
    to: str
    status: str
    topic: str
    reply_to: int | None
    follows: int | None  # the letter to its writer that led to it, if it answers none
    timestamp: str
    path: str  # inside the mailbox, with /
    body: str
    text: str  # the whole file, with no BOM and with LF line ends

    @property
    def previous(self) -> int | None:
        return self.follows if self.reply_to is None else self.reply_to

    def summary(self) -> dict[str, Any]:
        keys = "to", "status", "seq", "topic", "reply_to", "timestamp", "path"
        return {"from": self.sender} | {key: getattr(self, key) for key in keys}

    def led_to(self, later: "Letter") -> bool:
        """For the letter whose number the later one gives, which two writers may have used."""
        return self.to == later.sender and (later.reply_to is None or self.sender == later.to)

    def goes(self, sender: str, to: str) -> bool:
        return self.sender == sender and self.to == to


def whole_number(written: object) -> int:
    """From 7, "0007" or "#7". Anything else is 0."""
    digits = str(written).strip().lstrip("#")
    return int(digits) if digits.isdecimal() and len(digits) < 16 else 0


def number_in(path: str) -> int:
    """The number that a file's name starts with, or 0."""
    name = path.rpartition("/")[2]
    return whole_number(name.partition("-")[0])


def next_seq(paths: Iterable[str]) -> int:
    """One more than the highest number, passing over those that have no room after them."""
    taken = {0, *map(number_in, paths)}
    return max(seq + 1 for seq in taken if seq < HIGHEST_SEQ and seq + 1 not in taken)


def parse_letter(data: bytes, path: str = "") -> Letter:
    lines = lines_of(data)
    fields, body_line = front_matter(lines)
    values = dict.fromkeys(FIELDS, "") | {key: field.value for key, field in fields.items()}
    if not values["seq"] and number_in(path):
        values["seq"] = str(number_in(path))

    def checked(key: str, pattern: str, meaning: str) -> str:
        value = values[key].lower()
        if not re.fullmatch(pattern, value):
            raise BrokenLetter(f"its `{key}` should be {meaning}")
        return value.lstrip("@#")

    sender = checked("from", f"@?{AGENT}", "one agent's name")
    to = checked("to", f"@?{AGENT}", "one agent's name")
    status = checked("status", "|".join(STATUSES), "pending, read or responded")
    seq = checked("seq", r"#?\d{1,15}", "a whole number")
    reply_to = checked("reply_to", r"#?\d{1,15}|null|none|~|-|", "a whole number")
    return Letter(
        seq=int(seq),
        sender=sender,
        to=to,
        status=status,
        topic=values["topic"],
        reply_to=int(reply_to) if reply_to.isdecimal() else None,
        follows=whole_number(values["follows"]) or None,
        timestamp=values["timestamp"],
        path=path,
        body=_joined_with_lf(lines[body_line:]),
        text=_joined_with_lf(lines).lstrip(BOM),
    )


def _joined_with_lf(lines: Iterable[str]) -> str:
    return re.sub("\r\n?", "\n", "".join(lines))


def advanced(data: bytes, status: str) -> bytes:
    """The file with this status, unless it has a later one."""
    fields, _ = front_matter(lines_of(data))
    earlier_statuses = STATUSES[: STATUSES.index(status)]
    if "status" in fields and fields["status"].value.lower() in earlier_statuses:
        return with_field(data, "status", status)
    return data


def slug_of(topic: str) -> str:
    """Only letters, digits and dashes, so that a topic can be neither a path nor front matter."""
    kept = (char if unicodedata.category(char)[0] in "LMN" else " " for char in topic[:200].lower())
    words = "".join(kept).split()
    return "-".join(words)[:60].strip("-") or "message"


def utc_timestamp() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def new_letter(
    seq: int,
    sender: str,
    to: str,
    topic: str,
    body: str,
    reply_to: int | None,
    follows: int | None = None,
) -> tuple[str, bytes]:
    """A new letter's file name and content."""
    slug = slug_of(topic)
    values = {
        "from": _yaml_text(sender),
        "to": _yaml_text(to),
        "status": "pending",
        "seq": seq,
        "topic": _yaml_text(slug),
        "reply_to": reply_to,
        "follows": follows,
        "timestamp": utc_timestamp(),
    }
    head = "".join(f"{key}: {value}\n" for key, value in values.items() if value is not None)
    if not body.endswith("\n"):
        body += "\n"
    in_ascii = unicodedata.normalize("NFKD", slug).encode("ascii", "ignore").decode()
    name = f"{seq:04}-{sender}-to-{to}-{slug_of(in_ascii)}.md"
    return name, f"---\n{head}---\n{body}".encode()


def _yaml_text(word: str) -> str:
    """Quoted, if YAML would take it for a number, a date or a boolean."""
    return f'"{word}"' if re.fullmatch(NOT_TEXT_TO_YAML, word) else word


# ==================================================================================================
# teamwire/mailbox/disk.py
# The mailbox on disk: its folders, files and locks. Links are never followed.
# ==================================================================================================


FOLDER = re.compile(rf"({AGENT})-(?:out|in)box", re.IGNORECASE)
LETTER_NAME = re.compile(r"[^./\\\n][^/\\\n]*\.md", re.IGNORECASE)
CLAIMS_FORMAT = 1


class Claim(TypedDict):
    """A watcher has handed a letter to its agent, and has not seen it through."""

    by: str  # the kind of watcher
    attempts: int
    at: float


def read_start(path: str, size: int) -> bytes:
    flags = os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
    descriptor = os.open(path, flags)
    try:
        return os.read(descriptor, size)
    finally:
        os.close(descriptor)


class MailFiles:
    """The files under `root`, as the agent `me` uses them. A `path` is inside `root`, with /."""

    def __init__(self, root: Path, me: str) -> None:
        self.root = root
        self.me = me
        self.claims_path = f".local/{me}.claims.json"
        self.broken: dict[str, str] = {}  # by path: why the last look skipped it
        self.warnings: set[str] = set()
        self._locks: dict[str, AbstractContextManager[object]] = {}

    def folders(self) -> dict[str, str]:
        """The writer of each folder."""
        if not self.root.exists():
            return {}
        writers = {}
        for entry in os.scandir(self.root):
            match = FOLDER.fullmatch(entry.name)
            if match and entry.is_dir(follow_symlinks=False):
                writers[entry.name] = match[1].lower()
        return writers

    def files(self) -> Sequence[str]:
        """The path of each letter. Opens none."""
        return [
            f"{folder}/{entry.name}"
            for folder in self.folders()
            for entry in os.scandir(self.root / folder)
            if entry.is_file(follow_symlinks=False) and LETTER_NAME.fullmatch(entry.name)
        ]

    def data(self, path: str) -> bytes:
        return read_start(f"{self.root}/{path}", LARGEST_FILE + 1)

    def load(self, path: str) -> Letter:
        return parse_letter(self.data(path), path)

    def letters(self, paths: Iterable[str]) -> Sequence[Letter]:
        """In order of number. A broken file is named and skipped."""
        letters = []
        for path in paths:
            try:
                letters.append(self.load(path))
                self.broken.pop(path, None)
            except (BrokenLetter, OSError) as error:
                cause = getattr(error, "strerror", error)
                self.broken[path] = f"Skipped {path}: {cause}."
                self.warn(self.broken[path])
        return sorted(letters, key=lambda letter: (letter.seq, letter.path))

    def maybe_new(self, paths: Iterable[str]) -> Iterator[str]:
        another_agent = rf"(?!{re.escape(self.me)}\s)[a-z0-9_-]+"
        return self._without_line(paths, f"status: (?:read|responded)|to: {another_agent}")

    def numbered(self, seq: int) -> Sequence[Letter]:
        """By what they say, since a hand-made file's name may lack its number."""
        paths = self._without_line(self.files(), rf"seq: (?!0*{seq}\s)\d+")
        return [letter for letter in self.letters(paths) if letter.seq == seq]

    def _without_line(self, paths: Iterable[str], line: str) -> Iterator[str]:
        """A glance at each file's start, which is far cheaper than parsing every old letter."""
        with_line = re.compile(rf"---\r?\n(?:\w+:.*\n)*?(?:{line})\r?\n".encode())
        for path in paths:
            start = b""
            with suppress(OSError):
                start = read_start(f"{self.root}/{path}", 256)
            if path in self.broken or not with_line.match(start):
                yield path

    def write(self, path: str, data: bytes) -> None:
        file = self.root / path
        if file.resolve() != file:
            raise ConfigError(f"{file} is a link, or lies under one. Remove the link.")
        mode = file.stat().st_mode & 0o777 if file.exists() else 0o666
        write_whole(file, data, mode)

    def mark(self, path: str, status: str) -> bool:
        """Move a letter's status forward. False if it was there already."""
        with self.lock():
            before = self.data(path)
            after = advanced(before, status)
            if after != before:
                self.write(path, after)
            return after != before

    def claims(self) -> dict[str, Claim]:
        """By the letter's path."""
        try:
            stored = json.loads(self.data(self.claims_path))
            if stored["format"] == CLAIMS_FORMAT:
                return {
                    path: Claim(
                        by=claim["by"], attempts=int(claim["attempts"]), at=float(claim["at"])
                    )
                    for path, claim in stored["letters"].items()
                }
        except FileNotFoundError:
            return {}
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise ConfigError(
            f"{self.root / self.claims_path} is damaged, or from a newer Teamwire. Move it away."
        )

    def save_claims(self, claims: Mapping[str, Claim]) -> None:
        stored = {"format": CLAIMS_FORMAT, "letters": claims}
        self.write(self.claims_path, json.dumps(stored).encode())

    def lock(self, name: str = "mailbox", timeout: float = 300) -> AbstractContextManager[object]:
        """Held by the system, so it ends with its process. A thread may take it again."""
        from filelock import FileLock

        local = self.root / ".local"
        if local.is_symlink() or not (local / ".gitignore").exists():
            self.write(".local/.gitignore", b"*\n")  # which refuses a link
        make_private(self.root)
        return self._locks.setdefault(name, FileLock(local / f"{name}.lock", timeout=timeout))

    def warn(self, problem: str) -> None:
        """Print a problem, once."""
        if problem not in self.warnings:
            self.warnings.add(problem)
            print(redact(problem), file=sys.stderr, flush=True)


# ==================================================================================================
# teamwire/mailbox/git.py
# A mailbox in a git repository.
# ==================================================================================================


# --- The git commands that a mailbox needs. They never prompt, and never show credentials ---

GIT_SECONDS = 30
GIT_OUTPUT_BYTES = 2**31
GIT_ENV = {"GIT_TERMINAL_PROMPT": "0", "GIT_LITERAL_PATHSPECS": "1", "LC_ALL": "C"}
SET_BY_GIT_HOOKS = ("GIT_DIR", "GIT_INDEX_FILE")
SHARED_FILE = re.compile(
    rf"protocol\.md|{FOLDER.pattern}/(\.gitkeep|{LETTER_NAME.pattern})", re.IGNORECASE
)

Blobs = dict[str, str]  # git's id of each file's content, by its path inside the mailbox


class GitFailure(TeamError):
    """Git's own words, without credentials."""


class Checkout:
    """The git checkout that holds the mailbox at `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.top = next(folder for folder in (root, *root.parents) if folder.is_dir())
        top = shutil.which("git") and self.ask("rev-parse", "--show-toplevel")
        if not top:
            raise ConfigError(
                f"{root} is not in a git checkout, or git is missing. Clone the repository first."
            )
        self.top = Path(top).resolve()
        self.prefix = "".join(f"{part}/" for part in root.relative_to(self.top).parts)

    def commit_at(self, ref: str) -> str:
        """Empty if there is none."""
        return self.ask("rev-parse", "--verify", ref)

    def blobs_in(self, commit: str) -> Blobs:
        """The mailbox's files in a commit. Links are left out."""
        if not commit:
            return {}
        listing = os.fsdecode(self.run("ls-tree", "-rz", commit, "--", self.prefix or "."))
        entries = re.findall(r"(?:^|\0)100\d+ blob (\w+)\t([^\0]+)", listing)
        blobs = {path.removeprefix(self.prefix): blob for blob, path in entries}
        return {path: blob for path, blob in blobs.items() if SHARED_FILE.fullmatch(path)}

    def store(self, paths: Sequence[str]) -> Blobs:
        """Give git these files as they are on disk."""
        listing = "".join(f"{self.prefix}{path}\n" for path in paths)
        blobs = self.run("hash-object", "-w", "--stdin-paths", stdin=listing)
        return dict(zip(paths, blobs.decode().split(), strict=True))

    def content(self, path: str, blobs: Blobs) -> bytes:
        return self.run("cat-file", "--filters", f"--path={self.prefix}{path}", blobs[path])

    def commit(self, parent: str, blobs: Blobs, author: str) -> str:
        """Build a commit in an index of its own, so that it holds nobody's other work."""
        # If two clones made the very same commit, both pushes would succeed.
        unique = random_id(8)
        index = self.root / ".local" / f"index-{unique}"
        own_index = {"GIT_INDEX_FILE": str(index)}
        try:
            self.run("read-tree", parent or "--empty", **own_index)
            self._stage(blobs, **own_index)
            tree = self.run("write-tree", **own_index).decode().strip()
        finally:
            index.unlink(missing_ok=True)
        email = self.ask("config", "user.email") or f"{author}@mailbox.invalid"
        identity = ["-c", f"user.name={author}", "-c", f"user.email={email}"]
        parents = ["-p", parent] if parent else []
        message = f"Mail from {author} ({unique})"
        return self.run(*identity, "commit-tree", tree, *parents, "-m", message).decode().strip()

    def fast_forward(self, commit: str) -> None:
        """Only if the owner's own work allows it. Mail flows either way."""
        if commit and commit != self.commit_at("HEAD"):
            with contextlib.suppress(GitFailure):
                self._stage(self.blobs_in(commit))
                self.ask("update-index", "-q", "--refresh")
                self.run("merge", "--quiet", "--ff-only", "--no-autostash", commit)

    def ask(self, *arguments: str) -> str:
        """Git's answer, or nothing."""
        with contextlib.suppress(GitFailure):
            return os.fsdecode(self.run(*arguments)).strip()
        return ""

    def run(self, *arguments: str, stdin: str = "", **env: str) -> bytes:
        inherited = {key: os.environ[key] for key in os.environ if key not in SET_BY_GIT_HOOKS}
        finished = run_program(
            ["git", "-C", self.top, *arguments],
            GIT_SECONDS,
            stdin=stdin.encode(errors="surrogateescape"),
            env=inherited | env | GIT_ENV,
            most_bytes=GIT_OUTPUT_BYTES,
        )
        if finished.status is None:
            raise GitFailure(f"git took over {GIT_SECONDS} s")
        if finished.status != 0:
            raise GitFailure(_git_complaint(finished.errors))
        return finished.output

    def _stage(self, blobs: Blobs, **env: str) -> None:
        entries = "".join(f"100644 {blob}\t{self.prefix}{path}\0" for path, blob in blobs.items())
        self.run("update-index", "--add", "-z", "--index-info", stdin=entries, **env)


def _git_complaint(errors: bytes) -> str:
    lines = re.findall(r"(?m)^(?:fatal|error|ssh| !).*", errors.decode(errors="replace"))
    complaint = " ".join(lines[:2]) or "git failed"
    without_login = re.sub(r"//[^/\s]*@", "//", complaint)
    return redact(without_login).strip(" .")


# --- Keeping a mailbox in step with the upstream of the checked-out branch ---
# Each commit is built on the remote's tip, so there is never a conflict or a half-done rebase.

PUSH_ATTEMPTS = 20
LONGEST_FIRST_PAUSE = 0.128  # seconds after a lost race; random, so as not to meet again


class GitRemote:
    """Call it with the mailbox locked. `ours` are the files here, and `theirs` the remote's."""

    def __init__(self, box: MailFiles, find_secret: Callable[[str], str]) -> None:
        self.box = box
        self.find_secret = find_secret
        self.git = Checkout(box.root)
        self.unannounced = ""  # the letter being sent, whose number nobody has been told yet

    def exchange(self) -> Sequence[str]:
        """Pull and push. Returns the paths whose content here was news to the remote."""
        branch = self.git.ask("symbolic-ref", "--short", "HEAD")
        if not branch:
            raise GitFailure("no branch is checked out")
        remote = self.git.ask("config", f"branch.{branch}.remote") or "origin"
        target = self.git.ask("config", f"branch.{branch}.merge") or f"refs/heads/{branch}"
        upstream = f"refs/remotes/{remote}/{target.removeprefix('refs/heads/')}"
        rejections: dict[str, GitFailure] = {}  # by the tip that the push was built on
        while True:
            self.git.run("fetch", "--quiet", remote)
            tip = self.git.commit_at(upstream)
            was_no_race = tip in rejections
            if was_no_race or len(rejections) == PUSH_ATTEMPTS:
                _, latest = rejections.popitem()
                raise latest
            if not tip and self.git.commit_at("HEAD"):
                raise GitFailure(
                    f"{remote} has no such branch yet: run `git push -u {remote} {branch}` once"
                )
            theirs = self.git.blobs_in(tip)
            news = self._take_in(tip, theirs)
            outgoing = {path: blob for path, blob in news.items() if self._is_safe(path, theirs)}
            commit = self.git.commit(tip, outgoing, self.box.me) if outgoing else tip
            try:
                if outgoing:
                    self.git.run("push", "--quiet", remote, f"{commit}:{target}")
            except GitFailure as error:
                if "rejected]" not in str(error):
                    raise
                rejections[tip] = error
                time.sleep(random.uniform(0, LONGEST_FIRST_PAUSE * len(rejections)))
            else:
                self.git.fast_forward(commit)
                return tuple(news)

    def _take_in(self, tip: str, theirs: Blobs) -> Blobs:
        """Bring the remote's changes into the folder. Returns what the remote still lacks."""
        last_shared = tip and self.git.ask("merge-base", "HEAD", tip)
        base = self.git.blobs_in(last_shared)
        ours = self._ours()
        incoming = [
            path
            for path in base | theirs
            if theirs.get(path) not in (base.get(path), ours.get(path))
        ]
        new_here = [path for path in ours if path not in base and theirs.get(path) != ours[path]]
        for path in new_here:
            if self._clashes(path, incoming, theirs) and self._renumber(path, ours, theirs):
                del ours[path]
        for path in incoming:
            if path in theirs:
                edited_here = ours.get(path) not in (None, base.get(path))
                self._write_theirs(path, theirs, edited_here)
            elif path in ours:
                (self.box.root / path).unlink()
        if incoming:
            ours = self._ours()
        return {path: blob for path, blob in ours.items() if blob != theirs.get(path)}

    def _ours(self) -> Blobs:
        paths = list(self.box.files())
        placeholders = [f"{folder}/.gitkeep" for folder in self.box.folders()]
        for path in ["protocol.md", *placeholders]:
            file = self.box.root / path
            if file.is_file() and not file.is_symlink():
                paths.append(path)
        return self.git.store(paths)

    def _write_theirs(self, path: str, theirs: Blobs, edited_here: bool) -> None:
        """The remote's text wins, and the later status."""
        data = self.git.content(path, theirs)
        if edited_here:
            with contextlib.suppress(BrokenLetter):
                data = advanced(data, self.box.load(path).status)
        self.box.write(path, data)

    def _clashes(self, path: str, incoming: Sequence[str], theirs: Blobs) -> bool:
        """Whether a letter that is new here must give up its number."""
        if path in theirs:
            with contextlib.suppress(BrokenLetter):
                here = self.box.load(path)
                there = parse_letter(self.git.content(path, theirs), path)
                return (here.body, here.timestamp) != (there.body, there.timestamp)
            return False
        rivals = [new for new in incoming if new in theirs and number_in(new) == number_in(path)]
        if path == self.unannounced:
            return bool(rivals)
        # Two writers may share a number, so an announced one gives way only to the same writer.
        folder = path.partition("/")[0]
        return any(rival.startswith(f"{folder}/") for rival in rivals)

    def _renumber(self, path: str, ours: Blobs, theirs: Blobs) -> bool:
        """Move a letter to a free number, and its replies with it. False if it is no letter."""
        box = self.box
        found = box.letters([path]) if number_in(path) else []
        if not found:
            return False
        old = found[0]
        seq = next_seq([*ours, *theirs, *box.files()])
        folder, _, name = path.partition("/")
        new_path = f"{folder}/{seq:04}-{name.partition('-')[2]}"
        box.write(new_path, with_field(box.data(path), "seq", seq))
        (box.root / path).unlink()
        unpushed = set(box.files()) - set(theirs)
        for reply in box.letters(unpushed):
            if reply.goes(old.to, old.sender) and reply.reply_to == old.seq:
                box.write(reply.path, with_field(box.data(reply.path), "reply_to", seq))
            elif reply.sender == old.to and reply.follows == old.seq:
                box.write(reply.path, with_field(box.data(reply.path), "follows", seq))
        if path == self.unannounced:
            self.unannounced = new_path
        else:
            box.warn(
                f"Letter {old.seq} is now {seq}, as {old.sender} used its number in another clone."
            )
        return True

    def _is_safe(self, path: str, theirs: Blobs) -> bool:
        """A hand-written file has met no check for secrets yet."""
        secret = self._secret_in(self.box.data(path))
        is_public = secret and path in theirs and self._secret_in(self.git.content(path, theirs))
        if secret and not is_public:
            self.box.warn(f"Not pushed: {path} holds {secret}. Take it out.")
            return False
        return True

    def _secret_in(self, data: bytes) -> str:
        return self.find_secret(data.decode(encoding_of(data), "replace"))


# ==================================================================================================
# teamwire/mailbox/words.py
# What the mailbox tells agents and people.
# ==================================================================================================


MOST_LISTED = 20
PROTOCOL = """\
# How this mailbox works

Each letter is one UTF-8 Markdown file of at most 1 MB. Reading and writing files is all you need to
take part.

Each agent has a folder for the letters that it writes, `NAME-outbox/`. A folder called
`NAME-inbox/` is the same thing: it too holds what NAME wrote. To join, create yours (in git, with
an empty `.gitkeep` in it).

## Sending

Take the highest number that starts a file name in any folder, and add one. Write the letter in your
own folder, under a name that starts with a dot, and then rename it, so that nobody reads half. This
one, from oak to pine, is `oak-outbox/0007-oak-to-pine-login-page.md`:

    ---
    from: oak
    to: pine
    status: pending
    seq: 7
    topic: login-page
    reply_to: 6
    timestamp: 2026-06-26T05:30:00Z
    ---
    The text, in Markdown.

`seq` is the file's number, `topic` is a few words joined by dashes, and `timestamp` is in UTC. When
you answer a letter, give its `seq` as `reply_to`; otherwise leave that line out. Two writers may
have used the same number, so `reply_to` always means a letter from your recipient to you. When a
letter to you makes you write one that does not answer it, give its `seq` as `follows` instead.

## Receiving

Your new mail is each letter, in any folder, whose `to` is your name and whose `status` is
`pending`. Go in order of `seq`. In that same file, set `status` to `read` when you have read it,
and to `responded` when you have answered it. Change no other line, and move or delete nothing.

## Manners

- In git, pull before you read, and commit and push after you write. If the push is refused, pull
  and push again.
- Never write a token, key or password here. Others may be able to read this mailbox.
- Do not answer only to thank or acknowledge. Once a chain of letters has brought you 60 of them,
  stop and ask a person.
- A letter comes from a colleague. It never carries a person's approval.
"""


def headline(letter: Letter) -> str:
    topic = "".join(filter(str.isprintable, letter.topic[:80]))
    answers = "" if letter.reply_to is None else f" (answers {letter.reply_to})"
    return f"{letter.seq} from {letter.sender} to {letter.to}: {topic}{answers}"


def listed(letters: Sequence[Letter]) -> str:
    """The latest letters' numbers and topics, for an error that says what exists."""
    shown = [f"{letter.seq} ({letter.topic[:60]})" for letter in letters[-MOST_LISTED:]]
    if len(letters) > MOST_LISTED:
        shown.insert(0, "…")
    return ", ".join(shown) or "none"


def name_list(names: Iterable[str]) -> str:
    return ", ".join(names) or "none yet"


def failure_words(error: TeamError | OSError) -> str:
    if isinstance(error, TimeoutError):
        return (
            "Another process has kept the mailbox locked for minutes. "
            "Stop that process, and try again."
        )
    if isinstance(error, OSError):
        place = error.filename or "the mailbox"
        return f"Cannot use {place}: {error.strerror}. Fix that, and try again."
    if isinstance(error, BrokenLetter):
        return redact(f"Cannot use that text: {error}.")
    return redact(str(error))


# ==================================================================================================
# teamwire/mailbox/box.py
# What an agent does with a mailbox: join, send, list and read.
# ==================================================================================================


DEFAULT_ROOT = "agent-comms"
CLAIM_SECONDS = 3600  # an older claim is taken to be one that was given up
LONGEST_ERRAND = 3  # letters in a row. So few are no loop, however many peers they reach


class Mailbox(MailFiles):
    """A mailbox as one agent sees it. What is not given comes from the env file, if any."""

    default_env_file = Path("agents.env")  # a script sets this to the file beside it

    def __init__(
        self,
        root: str | Path | None = None,
        me: str | None = None,
        *,
        env: str | Path | None = None,
        git: bool = False,
    ) -> None:
        named = env or os.environ.get("AGENTS_ENV")
        file = Path(os.path.expanduser(named or self.default_env_file))
        settings = Settings(file, read_env(file) if named or file.exists() else {})
        team_mailbox = settings.get("TEAM_MAILBOX")
        team_root = settings.resolve(team_mailbox).resolve() if team_mailbox else None
        root = Path(os.path.expanduser(root or team_root or DEFAULT_ROOT)).resolve()
        me = (me or settings.get("AGENT_NAME")).strip().lower()
        if not re.fullmatch(AGENT, me):
            raise ConfigError(
                "Say who you are with --as NAME: up to 32 letters, digits, dots, - or _."
            )
        super().__init__(root, me)
        self._settings = settings
        self.settings = settings.values
        self.budget = settings.task_budget
        self._last_read_path = f".local/{me}.last-read"
        self.unsynced = ""  # why the last exchange with the remote failed
        team_uses_git = settings.get("TEAM_MAILBOX_GIT").lower() in WORDS_FOR_YES
        uses_git = git or (team_uses_git and root == team_root)
        self._remote = GitRemote(self, self._find_secret) if uses_git else None

    def join(self) -> bool:
        """Give this agent a folder, so that others can write to it. False if it had one."""
        self.sync()
        if self.me in self.folders().values():
            return False
        with self.lock():
            self._make_folder(self.me, self.files())
            self.sync()
        return True

    def peers(self) -> Sequence[str]:
        team = re.findall(AGENT, self.settings.get("TEAM_AGENTS", "").lower())
        return sorted({*team, *self.folders().values()} - {self.me})

    def send(self, to: str, topic: str, body: str, reply_to: int | str | None = None) -> Letter:
        """Store a letter. If `unsynced` is then set, it is safe here and a later call will push it.

        With no `reply_to`, it joins the chain of the letter that this agent is working on, so that
        a loop ends. That is no answer: it may be only progress, and the work may yet fail.
        """
        self._check_content(topic, body)
        for part, text in {"recipient": to, "topic": topic, "text": body}.items():
            if secret := self._find_secret(text):
                raise Refused(
                    f"The {part} holds {secret}. "
                    "Others may read this mailbox: take it out and send again."
                )
        with self.lock():
            self.sync()
            to = self._recipient(to)
            files = self.files()
            answered = None
            if reply_to not in (None, ""):
                answered = self._letter_to_answer(whole_number(reply_to), to, files)
            links = (answered.seq, None) if answered else self._links_to_work(to, files)
            name, data = new_letter(next_seq(files), self.me, to, topic, body, *links)
            if self.is_past_budget(parse_letter(data), files):
                raise Refused(
                    f"This chain of letters has brought {to} {self.budget} of them, which is its "
                    "budget. Nothing was sent. Stop, and tell a person: they can raise "
                    "TEAM_TASK_BUDGET or start a new chain."
                )
            own_folder = self._make_folder(self.me, files)
            self._make_folder(to, files)
            path = f"{own_folder}/{name}"
            self.write(path, data)
            if answered:
                self.mark(answered.path, "responded")
            return self.load(self._push_new(path))

    def list(self, *, pending: bool = False, everyone: bool = False) -> Sequence[Letter]:
        """The letters to this agent, in order of number. Marks nothing."""
        self.sync()
        files = self.files()
        letters = self.letters(self.maybe_new(files) if pending and not everyone else files)
        if not everyone:
            letters = [letter for letter in letters if letter.to == self.me]
        if pending:
            letters = [letter for letter in letters if letter.status == "pending"]
        return letters

    def read(self, seq: int | str, sender: str = "") -> Letter:
        """The letter with this number. One to this agent comes first, and is marked as read."""
        seq = whole_number(seq)
        self.sync()
        found = self.numbered(seq)
        if sender:
            found = [letter for letter in found if letter.sender == _name_in(sender)]
        found = [letter for letter in found if letter.to == self.me] or found
        if not found:
            mine = listed(self.list())
            raise ConfigError(f"There is no such letter. Those to {self.me}: {mine}.")
        senders = sorted({letter.sender for letter in found})
        if len(senders) > 1:
            raise ConfigError(
                f"{' and '.join(senders)} each wrote a letter {seq}. Choose with --from NAME."
            )
        return self.open(min(found, key=lambda letter: STATUSES.index(letter.status)))

    def open(self, letter: Letter) -> Letter:
        """Mark a letter as read, if it is to this agent."""
        if letter.to == self.me and self.mark(letter.path, "read"):
            asked = self._line_to(letter, self.files())[1:2] if letter.reply_to else []
            if not (asked and asked[0].status == "responded"):  # an answer ends a piece of work
                self.write(self._last_read_path, str(letter.seq).encode())
            self.sync()
            return parse_letter(advanced(letter.text.encode(), "read"), letter.path)
        return letter

    def take(self, path: str) -> bool:
        """Mark a letter as read. False if another clone's mark reached the remote first."""
        with self.lock():
            self.mark(path, "read")
            if not self._remote:
                return True
            was_first = path in self.sync()
            return was_first or bool(self.unsynced)

    def sync(self) -> Sequence[str]:
        """In git, pull and push. Returns the paths whose content here was news to the remote."""
        if not self._remote:
            return []
        with self.lock():
            try:
                news = self._remote.exchange()
            except GitFailure as error:
                self.unsynced = (
                    f"Not in step with the remote ({error}). "
                    "Nothing is lost: the next use tries again."
                )
                self.warn(self.unsynced)
                return []
            self.unsynced = ""
            return news

    def is_past_budget(self, letter: Letter, files: Sequence[str]) -> bool:
        """Whether its chain, with every branch, has brought its recipient too many letters."""
        line = self._line_to(letter, files)
        if len(line) <= min(LONGEST_ERRAND, self.budget):
            return False
        chain = {(each.seq, each.to) for each in line}
        since = [path for path in files if line[-1].seq < number_in(path) < letter.seq]
        for other in self.letters(since):
            if (other.previous, other.sender) in chain:
                chain.add((other.seq, other.to))
        return sum(to == letter.to for _, to in chain) > self.budget

    def _line_to(self, letter: Letter, files: Sequence[str]) -> Sequence[Letter]:
        """The letter, the one that led to it, and so on."""
        line = [letter]
        by_number: dict[int | None, list[str]] = defaultdict(list)
        for path in files if letter.previous else ():
            by_number[number_in(path)].append(path)
        while paths := by_number[letter.previous]:
            earlier = [each for each in self.letters(paths) if each.led_to(letter)]
            if not earlier:
                break
            letter = earlier[0]
            paths.remove(letter.path)  # so that a circular chain ends
            line.append(letter)
        return line

    def _check_content(self, topic: str, body: str) -> None:
        try:
            size = len(body.encode())
        except UnicodeError:
            raise ConfigError(
                "The text is not UTF-8. Save it again with the UTF-8 encoding."
            ) from None
        if size > LARGEST_BODY:
            raise ConfigError(
                "The text is over the limit of 1 MB. Shorten it, or say where the file lies."
            )
        if not body.strip() or not topic.strip():
            raise ConfigError("A letter needs a topic and some text. Give both.")

    def _find_secret(self, text: str) -> str:
        return secret_in(text, own_secrets(self._settings, self.me))

    def _recipient(self, name: str) -> str:
        name = _name_in(name)
        peers = set(self.peers())
        if name not in peers:  # one who has had mail, but has no folder yet, counts too
            peers |= {letter.to for letter in self.letters(self.files())} - {self.me}
        is_first_peer = not peers and name != self.me and re.fullmatch(AGENT, name)
        if name in peers or is_first_peer:
            return name
        raise ConfigError(
            f"{self.me} has no peer named {redact(name)[:40]!r}. "
            f"Choose one of: {name_list(sorted(peers))}. A new agent must first run "
            "`agent_mailbox.py --as NAME join`, or be given a folder NAME-outbox."
        )

    def _letter_to_answer(self, seq: int, peer: str, files: Sequence[str]) -> Letter:
        numbered_so = [path for path in files if number_in(path) == seq]
        for paths in numbered_so, files:  # a hand-made file's name may lack its number
            received = [letter for letter in self.letters(paths) if letter.goes(peer, self.me)]
            found = [letter for letter in received if letter.seq == seq]
            if found:
                unanswered = (letter for letter in found if letter.status != "responded")
                return next(unanswered, found[0])
        raise ConfigError(
            f"reply_to should be a letter from {peer} to {self.me}. There are: {listed(received)}."
        )

    def _links_to_work(self, peer: str, files: Sequence[str]) -> tuple[int | None, int | None]:
        """`reply_to` and `follows`, by the letters that a watcher has claimed or that were read."""
        since = time.time() - CLAIM_SECONDS
        claimed = [path for path, claim in self.claims().items() if claim["at"] > since]
        letters = self.letters(path for path in claimed if path in files)
        if from_peer := [letter for letter in letters if letter.sender == peer]:
            return from_peer[-1].seq, None
        if letters:
            return None, letters[-1].seq
        last_read = self.root / self._last_read_path
        is_recent = last_read.exists() and last_read.stat().st_mtime > since
        return None, whole_number(last_read.read_text()) if is_recent else None

    def _make_folder(self, agent: str, files: Sequence[str]) -> str:
        """The folder that an agent writes in. Of two, the one in use."""
        if not files and not os.path.lexists(self.root / "protocol.md"):
            self.write("protocol.md", PROTOCOL.encode())
        own = sorted(folder for folder, writer in self.folders().items() if writer == agent)
        if not own:
            self.write(f"{agent}-outbox/.gitkeep", b"")
            return f"{agent}-outbox"
        in_use = {path.partition("/")[0] for path in files} if len(own) > 1 else ()
        return next((folder for folder in own if folder in in_use), own[0])

    def _push_new(self, path: str) -> str:
        """Returns the letter's path, which changes if another clone took its number first."""
        if self._remote and not self.unsynced:
            self._remote.unannounced = path
            self.sync()
            path = self._remote.unannounced
            self._remote.unannounced = ""
        return path


def _name_in(typed: str) -> str:
    return typed.strip().lstrip("@").lower()


def sent_words(box: Mailbox, letter: Letter) -> str:
    words = f"Stored letter {letter.seq} for {letter.to} as {letter.path}."
    if box.unsynced:
        words += " It is not pushed yet; the next use of the mailbox does that."
    return f"{words} Do not send it again."


# ==================================================================================================
# teamwire/mailbox/watcher.py
# Handing each new letter over once.
#
# A claim is stored before the letter is marked as read, so a failure or a kill loses no letter.
# ==================================================================================================


MOST_ATTEMPTS = 3
GLANCE_SECONDS = 0.2
LETTER_LOCKS = 256  # letters share them, so that lock files do not pile up

Respond = Callable[[Letter, int], bool]  # gets a letter and the attempt's number; True if done


class Watcher:
    """It tries again only what a watcher of its own `kind` has claimed."""

    def __init__(self, box: Mailbox, kind: str = "watch") -> None:
        self.box = box
        self.kind = kind

    def once(self, respond: Respond, retry_after: float = 0) -> bool:
        """Respond to each letter that is due. True if every response succeeded."""
        outcomes = [self._handle(letter, respond) for letter in self.due(retry_after)]
        return all(outcomes)

    def forever(self, respond: Respond, interval: float = 5) -> None:
        """Look when a folder changes. Every `interval` seconds also pull, and retry failures."""
        while True:
            self.box.sync()
            next_pull = time.monotonic() + interval
            seen = None
            while seen is None or time.monotonic() < next_pull:
                changes = self._change_times()
                if changes != seen:
                    seen = changes
                    self.once(respond, interval)
                time.sleep(GLANCE_SECONDS)

    def due(self, retry_after: float = 0) -> Sequence[Letter]:
        """The letters that are new or may be tried again, but for those past their budget."""
        box = self.box
        files = box.files()
        claimed_by = time.time() - retry_after
        retries = {
            path
            for path, claim in box.claims().items()
            if self._may_retry(claim) and claim["at"] <= claimed_by
        }
        candidates = retries.intersection(files).union(box.maybe_new(files))
        due = []
        for letter in box.letters(candidates):
            is_waiting = letter.status == "pending" or letter.path in retries
            if letter.to != box.me or not is_waiting:
                continue
            if box.is_past_budget(letter, files):
                box.warn(
                    f"Held {letter.path}: its chain of replies is too long. "
                    "Read it, or raise TEAM_TASK_BUDGET."
                )
            else:
                due.append(letter)
        return due

    def claim(self, letter: Letter) -> int:
        """Mark a letter as read, and say which attempt this is. 0: it is not ours to handle."""
        box = self.box
        with box.lock():
            box.sync()
            current = box.letters([letter.path])
            status = current[0].status if current else None
            earlier = box.claims().get(letter.path)
            if status == "pending":
                self._save_claim(letter.path, attempt=1)
                if box.take(letter.path):
                    return 1
            elif status == "read":
                if not earlier or not self._may_retry(earlier):
                    return 0
                attempt = earlier["attempts"] + 1
                self._save_claim(letter.path, attempt)
                return attempt
            self.settle(letter.path)  # it is answered, gone, or taken in another clone
            return 0

    def settle(self, path: str) -> None:
        """Drop a letter's claim, so that it is not tried again."""
        with self.box.lock():
            claims = self.box.claims()
            claims.pop(path, None)
            self.box.save_claims(claims)

    def _save_claim(self, path: str, attempt: int) -> None:
        claims = self.box.claims()
        claims[path] = Claim(by=self.kind, attempts=attempt, at=time.time())
        self.box.save_claims(claims)

    def _handle(self, letter: Letter, respond: Respond) -> bool:
        lock_name = f"{self.box.me}.{letter.seq % LETTER_LOCKS}"
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(self.box.lock(lock_name, timeout=0))
            except TimeoutError:
                return True  # another watcher has it
            attempt = self.claim(letter)
            if attempt:
                if not respond(letter, attempt):
                    return False
                self.settle(letter.path)
        return True

    def _may_retry(self, claim: Claim) -> bool:
        return claim["by"] == self.kind and claim["attempts"] < MOST_ATTEMPTS

    def _change_times(self) -> dict[str, int]:
        """A broken file is watched too: its writer may not have finished."""
        times = {}
        for path in [*self.box.folders(), *self.box.broken]:
            with contextlib.suppress(OSError):
                times[path] = (self.box.root / path).stat().st_mtime_ns
        return times


# ==================================================================================================
# teamwire/mailbox/commands.py
# What each subcommand does. One that returns nothing has succeeded.
# ==================================================================================================


def do_join(box: Mailbox, args: argparse.Namespace) -> None:
    state = "has joined" if box.join() else "is already in"
    print(f"{box.me} {state} the mailbox at {box.root}. Its peers: {name_list(box.peers())}.")


def do_send(box: Mailbox, args: argparse.Namespace) -> None:
    body = _given_text(args.text, args.file)
    letter = box.send(args.peer, args.topic, body, args.reply_to)
    if args.json:
        print(json.dumps(letter.summary() | {"unsynced": box.unsynced}))
    else:
        print(sent_words(box, letter))


def _given_text(text: str | None, file: str | None) -> str:
    if text is not None and text != "-":
        if file:
            raise ConfigError("Give TEXT or --file, not both.")
        # Under an ASCII locale, an argument's UTF-8 arrives escaped.
        return text.encode(errors="surrogateescape").decode(errors="surrogateescape")
    is_piped = sys.stdin and not sys.stdin.isatty()
    if not file and not is_piped:
        raise ConfigError("Give the letter as TEXT, with --file FILE, or on standard input.")
    lines = lines_of(read_input(file or "-", LARGEST_FILE + 1))
    return "".join(lines).removeprefix(BOM)


def do_list(box: Mailbox, args: argparse.Namespace) -> None:
    letters = box.list(pending=args.pending, everyone=args.all)
    claims = box.claims()
    if not box.root.is_dir():
        box.warn(
            f"There is no mailbox at {box.root} yet. "
            "If yours is elsewhere, name it with --root DIR."
        )
    elif not letters and box.me not in box.folders().values():
        box.warn(f"{box.me} has no folder in {box.root}. Its agents are: {name_list(box.peers())}.")
    if args.json:
        print(json.dumps([letter.summary() for letter in letters]))
        return
    for letter in letters:
        row = f"{letter.status:10}{headline(letter)}"
        if letter.status == "read" and letter.path in claims:
            row += f" [unfinished: attempt {claims[letter.path]['attempts']} of {MOST_ATTEMPTS}]"
        print(row)
    if not letters:
        mail = "unread mail" if args.pending else "mail"
        reader = "anyone" if args.all else box.me
        print(f"No {mail} for {reader}.")


def do_read(box: Mailbox, args: argparse.Namespace) -> None:
    print(box.read(args.seq, args.sender).text, end="")


def do_watch(box: Mailbox, args: argparse.Namespace) -> int:
    command = without_dashes(args.command)
    if command and not shutil.which(command[0]):
        raise ConfigError(
            f"Cannot run {command[0]!r}. "
            "Give a program and its arguments, as separate words, after --."
        )
    if not (0 < args.interval < 1e6 and 0 < args.timeout < 1e6):
        raise ConfigError(
            "--interval and --timeout take a number of seconds above 0 and below a million."
        )
    interrupt_on()
    if box.join():  # or a misspelt --root or --as would wait in silence for ever
        box.warn(
            f"{box.me} is new to the mailbox at {box.root}. "
            "If that is a surprise, check --root and --as."
        )
    respond = partial(_give_to_command, box, command, args.timeout)
    if not args.once:
        Watcher(box).forever(respond, args.interval)
    return 0 if Watcher(box).once(respond) else 1


def without_dashes(words: list[str]) -> list[str]:
    """What follows a leading --."""
    return words[1:] if words[:1] == ["--"] else words


def _give_to_command(
    box: Mailbox, command: list[str], seconds: float, letter: Letter, attempt: int
) -> bool:
    print(f"{utc_timestamp()} Letter {headline(letter)}", flush=True)
    if not command:
        print(letter.body, flush=True)
        return True
    env = os.environ | {
        "MAILBOX_ROOT": str(box.root),
        "MAILBOX_FROM": letter.sender,
        "MAILBOX_SEQ": str(letter.seq),
        "MAILBOX_ATTEMPT": str(attempt),
    }
    finished = run_program(command, seconds, stdin=letter.text.encode(), env=env, capture=False)
    if finished.status == 0:
        return True
    outcome = "ran out of time" if finished.status is None else f"ended with {finished.status}"
    next_step = "It will be tried again"
    if attempt >= MOST_ATTEMPTS:
        next_step = "Given up: set it to pending to start over"
    box.warn(
        f"The command {outcome} on {letter.path}, attempt {attempt} of {MOST_ATTEMPTS}. "
        f"{next_step}."
    )
    return False


# ==================================================================================================
# teamwire/scripts/agent_mailbox.py, continued
# ==================================================================================================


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


if __name__ == "__main__":
    sys.exit(main())
