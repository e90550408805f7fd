#!/usr/bin/env python3
# /// script
# requires-python = ">=3.11"
# dependencies = ["filelock", "python-dotenv"]
# ///
"""A mailbox of Markdown files, one for each letter, for agents that share a folder or a git repository.

Exit: 0 done, 1 a COMMAND failed in `watch --once`, 2 bad input or configuration, 3 refused (a secret, or a reply
chain past its budget).
"""

from __future__ import annotations

import argparse
import contextlib
import hashlib
import io
import json
import os
import re
import shutil
import signal
import sys
import time
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

# --- Repeated word for word from send_to_agent.py ---

VERSION = "0.1.0"
LIBRARY = Path(__file__).resolve().with_name("lib")  # where `apply` puts the dependencies
if LIBRARY.is_dir() and str(LIBRARY) not in sys.path:
    sys.path.append(str(LIBRARY))


class TeamError(Exception):
    """Says what happened and what to do next."""

    exit_code = 2


class ConfigError(TeamError):
    """Bad input or configuration."""


class Refused(TeamError):
    """The platform or the team's rules said no, and would again."""

    exit_code = 3


def redact(text: str) -> str:
    return re.sub(r"\d{4,}(:|%3A)[\w-]{6,}|\b[\w-]{20,40}\.[\w-]{5,8}\.[\w-]{20,}", "<token>", text)


def version() -> str:
    script = Path(__file__)
    source = script.read_bytes().replace(b"\r\n", b"\n")
    return f"{script.name} {VERSION} ({hashlib.sha256(source).hexdigest()[:12]})"


def read_env(path: Path) -> dict[str, str]:
    """The settings in an env file, keys in upper case. Nothing comes from the process environment."""
    from dotenv.parser import parse_stream

    try:
        with open(path, "rb") as source:
            data = source.read(1_000_001)
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise ConfigError(
            f"Cannot read {path}: {error.strerror}. Name the env file with --env FILE."
        ) from None
    except UnicodeError:
        raise ConfigError(
            f"{path} is not UTF-8 text. Save it again with the UTF-8 encoding."
        ) from None
    if len(data) > 1_000_000 or "\0" in text:
        raise ConfigError(
            f"{path} is not an env file (plain text, at most 1 MB). Name the right one with --env."
        )
    values = {}
    for line in parse_stream(io.StringIO(text, newline=None)):
        if line.error or (line.key and line.value is None):
            written = line.original.string
            number = line.original.line + written[: len(written) - len(written.lstrip())].count(
                "\n"
            )
            raise ConfigError(
                f"Line {number} of {path} is not KEY=value. Mend it, or start it with #."
            )
        if line.key and line.value is not None:
            value = "" if re.search(r"^[^=]*=\s+#", line.original.string) else line.value
            values[line.key.upper().replace("-", "_")] = value.strip().strip("“”‘’\u200b")
    return values


def write_whole(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Write a file so that a reader, or a crash, finds the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as out:
            out.write(data)
            out.flush()
            os.fsync(out.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


# --- Letters ---

LARGEST_BODY = 1_000_000  # bytes
LARGEST_FILE = LARGEST_BODY + 10_000
STATUSES = ("pending", "read", "responded")  # a letter only moves forward through these
FIELDS = ("from", "to", "status", "seq", "topic", "reply_to", "timestamp")
AGENT = r"\w[\w.-]{0,31}"
FOLDER = re.compile(rf"({AGENT})-(?:out|in)box", re.IGNORECASE)
LETTER_NAME = re.compile(r"[^./\\\n][^/\\\n]*\.md", re.IGNORECASE)
SHARED_FILE = re.compile(
    rf"protocol\.md|{FOLDER.pattern}/(\.gitkeep|{LETTER_NAME.pattern})", re.IGNORECASE
)
SECRET_KEY = r"(^|_|API)(TOKEN|KEY|SECRET|PASSWORD|PASSWD|PASS|PAT|WEBHOOK|WEBHOOK_URL)$"
SECRETS = {
    "a Telegram bot token": r"\d{6}(:|%3A)(AA[\w-]{30}|[\w-]{35}(?![\w-]))",
    "a Discord bot token": r"(?<![\w-])[MNO][\w-]{22,30}\.[\w-]{6}\.[\w-]{27}",
    "a private key": r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY|PuTTY-User-Key-File-\d|AGE-SECRET-KEY-1",
    "an API key": r"(?<![\w-])((sk-|xai-|gsk_|hf_|npm_|gh[pousr]_|[sr]k_live_)[A-Za-z0-9]{20}"
    r"|(sk-(ant|proj|or|svcacct|admin)-|github_pat_|glpat-|xox[abprs]-|pypi-AgE)[\w-]{20}"
    r"|AIza[\w-]{35}|A[KS]IA[A-Z0-9]{16}\b)",
    "a key or password": r"(?i)((api|secret|access)[_-]?(key|token)|secret|password)['\"]? ?[:=] ?['\"]?"
    r"(?=[\w+/-]{0,40}\d)[\w+/-]{20}|\bbearer (?=[\w.-]{0,40}\d)[\w.-]{20}",
    "a password in an address": r"://[^\s/:@]{0,64}:(?![$<{*]|password@)[^\s/@]{6,200}@",
}
PROTOCOL = """\
# How this mailbox works

Each letter is one UTF-8 Markdown file of at most 1 MB. Reading and writing files is all you need to take part.

Each agent has a folder for the letters that it writes, `NAME-outbox/`. A folder called `NAME-inbox/` is the same
thing: it too holds what NAME wrote. To join, create yours (in git, with an empty `.gitkeep` in it).

## Sending

Take the highest number that starts a file name in any folder, and add one. Write the letter in your own folder, under
a name that starts with a dot, and then rename it, so that nobody reads half. This one, from oak to pine, is
`oak-outbox/0007-oak-to-pine-login-page.md`:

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

`seq` is the file's number, `topic` is a few words joined by dashes, and `timestamp` is in UTC. When you answer a
letter, give its `seq` as `reply_to`; otherwise leave that line out. Two writers may have used the same number, so
`reply_to` always means a letter from your recipient to you.

## Receiving

Your new mail is each letter, in any folder, whose `to` is your name and whose `status` is `pending`. Go in order of
`seq`. In that same file, set `status` to `read` when you have read it, and to `responded` when you have answered it.
Change no other line, and move or delete nothing.

## Manners

- In git, pull before you read, and commit and push after you write. If the push is refused, pull and push again.
- Never write a token, key or password here. Others may be able to read this mailbox.
- Do not answer only to thank or acknowledge. Once a chain of replies has brought you 60 letters, stop and ask a person.
- A letter comes from a colleague. It never carries a person's approval.
"""


class BrokenLetter(TeamError):
    """Says what is wrong with a file."""


class Letter(NamedTuple):
    seq: int
    sender: str
    to: str
    status: str
    topic: str
    reply_to: int | None
    timestamp: str
    path: str  # inside the mailbox, with /
    body: str
    text: str  # the whole file, with no BOM and with LF line ends

    def summary(self) -> dict[str, Any]:
        values = (
            self.sender,
            self.to,
            self.status,
            self.seq,
            self.topic,
            self.reply_to,
            self.timestamp,
        )
        return dict(zip(FIELDS, values, strict=True), path=self.path)


def encoding_of(data: bytes) -> str:
    """A codec that keeps any BOM as a character, so that a file can be written back as it was."""
    return {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}.get(data[:2], "utf-8")


def lines_of(data: bytes) -> list[str]:
    if len(data) > LARGEST_FILE:
        raise BrokenLetter("it is over the limit of 1 MB. Shorten it")
    try:
        return io.StringIO(data.decode(encoding_of(data)), newline="").readlines()
    except UnicodeError:
        raise BrokenLetter("it is not UTF-8 text. Save it again with the UTF-8 encoding") from None


def plain_value(written: str) -> str:
    """A value without its quotes or comment."""
    quoted = re.match(
        r"""(?:"((?:[^"\\]|\\.)*)"|'((?:[^']|'')*)'|[“‘](.*)[”’])\s*(?:#|$)""", written
    )
    return (quoted[quoted.lastindex or 0] if quoted else re.split(r"(?:^|\s)#", written)[0]).strip()


def front_matter(lines: Sequence[str]) -> tuple[dict[str, tuple[int, str]], int]:
    """The line and value of each field that we know, and the line on which the body starts."""
    filled = ((index, line) for index, line in enumerate(lines) if line.lstrip("\ufeff").strip())
    if next(filled, (0, ""))[1].lstrip("\ufeff").strip() != "---":
        raise BrokenLetter("it does not start with a line of ---")
    fields: dict[str, tuple[int, str]] = {}
    margin, known = sys.maxsize, True
    for index, line in filled:
        indent, content = len(line) - len(line.lstrip()), line.strip()
        if content.startswith(("#", "- ")) or (
            indent > margin and not known
        ):  # or part of an unknown key's value
            continue
        if content in ("---", "..."):
            return fields, index + 1
        key, colon, value = content.partition(":")
        if not colon and indent <= margin:
            raise BrokenLetter(f"line {index + 1} is neither `key: value` nor the closing ---")
        key = re.sub("[ -]", "_", key.strip().strip("\"'").lower())
        if key in fields:
            raise BrokenLetter(f"it has `{key}` twice")
        margin, known = min(margin, indent), key in FIELDS
        if known:
            fields[key] = index, plain_value(value.strip())
    raise BrokenLetter("its front matter has no closing ---")


def whole_number(written: object) -> int:
    """From 7, "0007" or "#7". Anything else is 0."""
    digits = str(written).strip().lstrip("#")
    return int(digits) if digits.isdecimal() and len(digits) < 16 else 0


def number_in(path: str) -> int:
    """The number that a file's name starts with, or 0."""
    return whole_number(path.rpartition("/")[2].partition("-")[0])


def next_seq(paths: Iterable[str]) -> int:
    return max(map(number_in, paths), default=0) + 1


def parse_letter(data: bytes, path: str = "") -> Letter:
    lines = lines_of(data)
    fields, body_start = front_matter(lines)
    values = dict.fromkeys(FIELDS, "") | {key: value for key, (_, value) in fields.items()}

    def field(key: str, pattern: str, meaning: str) -> str:
        if not re.fullmatch(pattern, values[key].lower()):
            raise BrokenLetter(f"its `{key}` should be {meaning}")
        return values[key].lower().lstrip("@#")

    sender, to = (field(key, f"@?{AGENT}", "one agent's name") for key in ("from", "to"))
    status = field("status", "|".join(STATUSES), "pending, read or responded")
    values["seq"] = values["seq"] or str(number_in(path) or "")
    seq = int(field("seq", r"#?\d{1,15}", "a whole number"))
    answered = field("reply_to", r"#?\d{1,15}|null|none|~|-|", "a whole number")
    reply_to = int(answered) if answered.isdecimal() else None
    body, text = (re.sub("\r\n?", "\n", "".join(part)) for part in (lines[body_start:], lines))
    topic, timestamp = values["topic"], values["timestamp"]
    return Letter(
        seq, sender, to, status, topic, reply_to, timestamp, path, body, text.lstrip("\ufeff")
    )


def with_field(data: bytes, key: str, value: object) -> bytes:
    """The file with one field's value replaced, and every other byte as it was."""
    lines = lines_of(data)
    if found := front_matter(lines)[0].get(key):
        label, _, rest = lines[found[0]].partition(":")
        lines[found[0]] = f"{label}:{rest.replace(found[1], str(value), 1) if found[1] else rest}"
    return "".join(lines).encode(encoding_of(data))


def advanced(data: bytes, status: str) -> bytes:
    """The file with this status, unless it has a later one."""
    present = front_matter(lines_of(data))[0].get("status", (0, ""))[1].lower()
    return (
        with_field(data, "status", status)
        if present in STATUSES[: STATUSES.index(status)]
        else data
    )


def slug_of(topic: str) -> str:
    """Only letters, digits and dashes, so that a topic can be neither a path nor front matter."""
    kept = (c if unicodedata.category(c)[0] in "LMN" else " " for c in topic[:200].lower())
    return "-".join("".join(kept).split())[:60].strip("-") or "message"


def new_letter(
    seq: int, sender: str, to: str, topic: str, body: str, reply_to: int | None
) -> tuple[str, bytes]:
    """A new letter's file name and content."""

    def word(text: str) -> str:  # YAML would take some words for numbers, dates or booleans
        return (
            f'"{text}"' if re.fullmatch(r"\d.*|y|n|yes|no|on|off|true|false|null", text) else text
        )

    now, slug = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()), slug_of(topic)
    values = word(sender), word(to), "pending", seq, word(slug), reply_to, now
    head = "".join(
        f"{key}: {value}\n" for key, value in zip(FIELDS, values, strict=True) if value is not None
    )
    in_ascii = slug_of(unicodedata.normalize("NFKD", slug).encode("ascii", "ignore").decode())
    ending = "" if body.endswith("\n") else "\n"
    return f"{seq:04}-{sender}-to-{to}-{in_ascii}.md", f"---\n{head}---\n{body}{ending}".encode()


def listed(letters: Sequence[Letter]) -> str:
    """The latest letters' numbers and topics, for an error that says what exists."""
    shown = [f"{one.seq} ({one.topic[:60]})" for one in letters[-20:]]
    return ", ".join(["…", *shown] if len(letters) > 20 else shown) or "none"


def secret_part(key: str, value: str) -> str:
    """What in one setting must stay private, if anything."""
    if password := re.search(r":([^:@/]+)@", value):
        return password[1]
    if key.endswith("BOT_TOKEN"):
        return value.partition(":")[2] or value  # the bot's id, before the colon, is public
    return value if re.search(SECRET_KEY, key) else ""


def secret_in(text: str, settings: dict[str, str]) -> str:
    """The kind and line of a secret in the text, if there is one."""
    known = {key: secret_part(key, value) for key, value in settings.items()}
    ours = {
        f"the secret {key} of the env file": re.escape(value)
        for key, value in known.items()
        if len(value) >= 6
    }
    for kind, pattern in (SECRETS | ours).items():
        if found := re.search(pattern, text, re.ASCII):
            line = text.count("\n", 0, found.start()) + 1
            return f"{kind} on line {line}"
    return ""


# --- The mailbox ---

CLAIMS_FORMAT = 1
CLAIM_FIELDS = ("by", "attempts", "at")
IN_HAND_SECONDS = 3600  # an older claim is taken to be one that was given up


def read_start(path: str, size: int) -> bytes:
    descriptor = os.open(
        path, os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
    )
    try:
        return os.read(descriptor, size)
    finally:
        os.close(descriptor)


class Mailbox:
    """A mailbox as one agent sees it. What is not given comes from the env file, which is optional."""

    def __init__(
        self,
        root: str | Path | None = None,
        me: str | None = None,
        *,
        env: str | Path | None = None,
        git: bool = False,
    ) -> None:
        named = env or os.environ.get("AGENTS_ENV")
        env_file = Path(named or LIBRARY.with_name("agents.env")).expanduser()
        self.settings = read_env(env_file) if named or env_file.exists() else {}
        written = re.sub(r"^\$(HOME\b|\{HOME\})", "~", self.settings.get("TEAM_MAILBOX", ""))
        teams = (env_file.parent / os.path.expanduser(written)).resolve() if written else None
        self.root = Path(os.path.expanduser(root or teams or "agent-comms")).resolve()
        git |= self.root == teams and self.settings.get("TEAM_MAILBOX_GIT", "").lower() in (
            "yes",
            "true",
            "on",
            "1",
        )
        self.me = (me or self.settings.get("AGENT_NAME", "")).strip().lower()
        if not re.fullmatch(AGENT, self.me):
            raise ConfigError(
                "Say who you are with --as NAME: up to 32 letters, digits, dots, - or _."
            )
        self.budget = whole_number(self.settings.get("TEAM_TASK_BUDGET") or 60)
        if not self.budget:
            raise ConfigError(f"TEAM_TASK_BUDGET in {env_file} should be a whole number above 0.")
        self.claims_path = f".local/{self.me}.claims.json"
        self.broken: dict[str, str] = {}  # by path: why the last look skipped it
        self.unsynced = ""  # why the last exchange with the remote failed
        self.warnings: set[str] = set()
        self._locks: dict[str, contextlib.AbstractContextManager[object]] = {}
        self._remote = GitRemote(self) if git else None

    def send(self, to: str, topic: str, body: str, reply_to: int | str | None = None) -> Letter:
        """Store a letter. If `unsynced` is then set, it is safe here and a later call will push it.

        With no `reply_to`, it joins the chain of the peer's letter that a watcher is handling, so that a loop ends.
        """
        self._check_content(topic, body)
        with self.lock():
            self.sync()
            to, files = self._recipient(to), self.files()
            is_answer = reply_to not in (None, "")
            original = (
                self._original(whole_number(reply_to), to, files)
                if is_answer
                else self._in_hand(to, files)
            )
            if original and self.chain_count(original, to, files) >= self.budget:
                raise Refused(
                    f"This chain of replies has brought {to} {self.budget} letters, which is its budget. Nothing was "
                    "sent. Stop, and tell a person: they can raise TEAM_TASK_BUDGET or start a new chain."
                )
            name, data = new_letter(
                next_seq(files), self.me, to, topic, body, original.seq if original else None
            )
            path = f"{self._make_folder(self.me, files)}/{name}"
            self._make_folder(to, files)
            self.write(path, data)
            if (
                original and is_answer
            ):  # else it may be only progress, and a failure should still be tried again
                self.mark(original.path, "responded")
            if self._remote and not self.unsynced:
                self._remote.unannounced = path
                self.sync()
                path, self._remote.unannounced = self._remote.unannounced, ""
            return self.load(path)

    def list(self, *, pending: bool = False, everyone: bool = False) -> Sequence[Letter]:
        """The letters to this agent, in order of number. Marks nothing."""
        self.sync()
        letters = self.letters(self.files())
        return [
            one
            for one in letters
            if (everyone or one.to == self.me) and (not pending or one.status == "pending")
        ]

    def read(self, seq: int | str, sender: str = "") -> Letter:
        """The letter with this number. One that is to this agent comes first, and is marked as read."""
        letters, wanted = self.list(everyone=True), whole_number(seq)
        found = [one for one in letters if one.seq == wanted and sender.lower() in ("", one.sender)]
        found = [one for one in found if one.to == self.me] or found
        if not found:
            mine = [one for one in letters if one.to == self.me]
            raise ConfigError(f"There is no such letter. Those to {self.me}: {listed(mine)}.")
        if len(senders := sorted({one.sender for one in found})) > 1:
            raise ConfigError(
                f"{' and '.join(senders)} each wrote a letter {wanted}. Choose with --from NAME."
            )
        return self.open(min(found, key=lambda one: STATUSES.index(one.status)))

    def open(self, letter: Letter) -> Letter:
        if letter.to == self.me and self.mark(letter.path, "read"):
            self.sync()
            return parse_letter(advanced(letter.text.encode(), "read"), letter.path)
        return letter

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

    def sync(self) -> Sequence[str]:
        """In git, pull and push. Returns the paths whose content here was news to the remote."""
        if not self._remote:
            return []
        with self.lock():
            try:
                news, self.unsynced = self._remote.exchange(), ""
                return news
            except GitFailure as error:
                self.unsynced = f"Not in step with the remote ({error}). Nothing is lost: the next use tries again."
                self.warn(self.unsynced)
                return []

    def chain_count(self, letter: Letter, to: str, files: Sequence[str]) -> int:
        """How many letters the chain that ends with this one has brought to an agent."""
        index: dict[int, set[str]] = {}
        for path in files:
            index.setdefault(number_in(path), set()).add(path)
        count = int(letter.to == to)
        while letter.reply_to is not None and count <= self.budget:
            named = index.get(letter.reply_to, set())
            earlier = [
                one
                for one in self.letters(named)
                if (one.sender, one.to) == (letter.to, letter.sender)
            ]
            if not earlier:
                break
            letter = earlier[0]
            named.remove(letter.path)  # so that a chain which bites its tail ends
            count += letter.to == to
        return count

    def folders(self) -> dict[str, str]:
        """The writer of each folder. Links are never followed."""
        entries = os.scandir(self.root) if self.root.exists() else ()
        names = (entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
        return {name: found[1].lower() for name in names if (found := FOLDER.fullmatch(name))}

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
                self.broken[path] = f"Skipped {path}: {getattr(error, 'strerror', error)}."
                self.warn(self.broken[path])
        return sorted(letters, key=lambda letter: (letter.seq, letter.path))

    def write(self, path: str, data: bytes) -> None:
        file = self.root / path
        if file.resolve() != file:
            raise ConfigError(f"{file} is a link, or lies under one. Remove the link.")
        write_whole(file, data, file.stat().st_mode & 0o777 if file.exists() else 0o666)

    def mark(self, path: str, status: str) -> bool:
        """Move a letter's status forward. False if it was there already."""
        with self.lock():
            before = self.data(path)
            if (after := advanced(before, status)) != before:
                self.write(path, after)
            return after != before

    def claims(self) -> dict[str, dict[str, Any]]:
        """The letters that a watcher has handed to this agent and not seen through, by path."""
        try:
            stored = json.loads(self.data(self.claims_path))
            if stored["format"] == CLAIMS_FORMAT:
                return {
                    path: {key: one[key] for key in CLAIM_FIELDS}
                    for path, one in stored["letters"].items()
                }
        except FileNotFoundError:
            return {}
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise ConfigError(
            f"{self.root / self.claims_path} is damaged, or from a newer Teamwire. Move it away."
        )

    def take(self, path: str) -> bool:
        """Mark a letter as read. False if another clone's mark reached the remote first."""
        with self.lock():
            self.mark(path, "read")
            return not self._remote or path in self.sync() or bool(self.unsynced)

    def lock(
        self, name: str = "mailbox", timeout: float = 300
    ) -> contextlib.AbstractContextManager[object]:
        """Held by the system, so it ends with its process. A thread may take it again."""
        from filelock import FileLock

        path = self.root / ".local" / f"{name}.lock"
        if path.parent.is_symlink() or not path.with_name(".gitignore").exists():
            self.write(".local/.gitignore", b"*\n")
        return self._locks.setdefault(name, FileLock(path, timeout=timeout))

    def warn(self, problem: str) -> None:
        if problem not in self.warnings:
            self.warnings.add(problem)
            print(redact(problem), file=sys.stderr, flush=True)

    def _check_content(self, topic: str, body: str) -> None:
        try:
            if len(body.encode()) > LARGEST_BODY:
                raise ConfigError(
                    "The text is over the limit of 1 MB. Shorten it, or say where the file lies."
                )
        except UnicodeError:
            raise ConfigError(
                "The text is not UTF-8. Save it again with the UTF-8 encoding."
            ) from None
        if not body.strip() or not topic.strip():
            raise ConfigError("A letter needs a topic and some text. Give both.")
        for part, text in ("topic", topic), ("text", body):
            if secret := secret_in(text, self.settings):
                raise Refused(
                    f"The {part} holds {secret}. Others may read this mailbox: take it out and send again."
                )

    def _recipient(self, name: str) -> str:
        """The first letter of a new mailbox may go to any name."""
        name, peers = name.strip().lstrip("@").lower(), self.peers()
        if name not in peers:  # one who has had mail, but has no folder yet, counts too
            peers = sorted(
                {*peers, *(letter.to for letter in self.letters(self.files()))} - {self.me}
            )
        if name in peers or (not peers and name != self.me and re.fullmatch(AGENT, name)):
            return name
        raise ConfigError(
            f"{self.me} has no peer named {redact(name)[:40]!r}. Choose one of: {', '.join(peers) or 'none yet'}. "
            "A new agent must first run `agent_mailbox.py --as NAME join`, or be given a folder NAME-outbox."
        )

    def _in_hand(self, peer: str, files: Sequence[str]) -> Letter | None:
        """The peer's latest letter that a watcher is handling now."""
        since = time.time() - IN_HAND_SECONDS
        claimed = [
            path for path, claim in self.claims().items() if claim["at"] > since and path in files
        ]
        return next((one for one in reversed(self.letters(claimed)) if one.sender == peer), None)

    def _original(self, seq: int, peer: str, files: Sequence[str]) -> Letter:
        named_so = [path for path in files if number_in(path) == seq]
        for paths in named_so, files:  # a hand-made file's name may lack its number
            theirs = [one for one in self.letters(paths) if (one.sender, one.to) == (peer, self.me)]
            if found := [one for one in theirs if one.seq == seq]:
                return min(found, key=lambda one: one.status == "responded")
        raise ConfigError(
            f"reply_to should be a letter from {peer} to {self.me}. There are: {listed(theirs)}."
        )

    def _make_folder(self, agent: str, files: Sequence[str]) -> str:
        """The folder that an agent writes in. Of two, the one in use."""
        if not files and not os.path.lexists(self.root / "protocol.md"):
            self.write("protocol.md", PROTOCOL.encode())
        if own := sorted(name for name, writer in self.folders().items() if writer == agent):
            return next(
                (name for name in own if any(path.startswith(f"{name}/") for path in files)), own[0]
            )
        self.write(f"{agent}-outbox/.gitkeep", b"")
        return f"{agent}-outbox"


# --- Git ---

GIT_SECONDS = 30
PUSH_ATTEMPTS = 20


class GitFailure(TeamError):
    """Git's own words, without credentials."""


class GitRemote:
    """Keeps the mailbox in step with the upstream of the checked-out branch.

    Each commit is built on the remote's tip in an index of its own. So there is never a conflict or a half-done
    rebase, and nobody's other work is committed or pushed. Call it with the mailbox locked.
    """

    def __init__(self, box: Mailbox) -> None:
        self.box = box
        self.unannounced = ""  # the letter being sent, whose number nobody has been told yet
        self.top = next(folder for folder in (box.root, *box.root.parents) if folder.is_dir())
        if not shutil.which("git") or not (top := self._ask("rev-parse", "--show-toplevel")):
            raise ConfigError(
                f"{box.root} is not in a git checkout, or git is missing. Clone the repository first."
            )
        self.top = Path(top).resolve()
        self.prefix = "".join(f"{part}/" for part in box.root.relative_to(self.top).parts)

    def exchange(self) -> Sequence[str]:
        if not (branch := self._ask("symbolic-ref", "--short", "HEAD")):
            raise GitFailure("no branch is checked out")
        remote = self._ask("config", f"branch.{branch}.remote") or "origin"
        target = self._ask("config", f"branch.{branch}.merge") or f"refs/heads/{branch}"
        refused: dict[str, GitFailure] = {}
        while True:
            self._git("fetch", "--quiet", remote)
            tip = self._ask(
                "rev-parse",
                "--verify",
                f"refs/remotes/{remote}/{target.removeprefix('refs/heads/')}",
            )
            if tip in refused or len(refused) == PUSH_ATTEMPTS:  # it was not a race that we lost
                raise refused.popitem()[1]
            if not tip and self._ask("rev-parse", "--verify", "HEAD"):
                raise GitFailure(
                    f"{remote} has no such branch yet: run `git push -u {remote} {branch}` once"
                )
            theirs = self._tree(tip)
            news = self._take_in(tip, theirs)
            outgoing = {path: blob for path, blob in news.items() if self._is_safe(path, theirs)}
            commit = self._commit(tip, outgoing) if outgoing else tip
            try:
                if outgoing:
                    self._git("push", "--quiet", remote, f"{commit}:{target}")
            except GitFailure as error:
                if "rejected]" not in str(error):
                    raise
                refused[tip] = error
                time.sleep(
                    os.urandom(1)[0] / 2000 * len(refused)
                )  # at random, lest two clones collide again
            else:
                self._follow(commit)
                return tuple(news)

    def _take_in(self, tip: str, theirs: dict[str, str]) -> dict[str, str]:
        """Bring the remote's changes into the folder. Returns the blob of each file that the remote still lacks."""
        base, ours = self._tree(tip and self._ask("merge-base", "HEAD", tip)), self._here()
        incoming = [
            path
            for path in base | theirs
            if theirs.get(path) not in (base.get(path), ours.get(path))
        ]
        for path in [path for path in ours if path not in base and theirs.get(path) != ours[path]]:
            if self._clashes(path, incoming, theirs) and self._renumber(
                path, [*ours, *theirs], theirs
            ):
                del ours[path]
        for path in incoming:
            edited_here = ours.get(path) not in (None, base.get(path))
            if path in theirs:
                data = self._blob(theirs[path], path)
                if edited_here:
                    with contextlib.suppress(BrokenLetter):
                        data = advanced(data, self.box.load(path).status)
                self.box.write(path, data)
            elif path in ours:
                (self.box.root / path).unlink()
        ours = self._here() if incoming else ours
        return {path: blob for path, blob in ours.items() if blob != theirs.get(path)}

    def _clashes(self, path: str, incoming: Sequence[str], theirs: dict[str, str]) -> bool:
        """Two writers may share a number, so one that was announced gives way only to the same writer's."""
        if path in theirs:
            with contextlib.suppress(BrokenLetter):
                here, there = (
                    self.box.load(path),
                    parse_letter(self._blob(theirs[path], path), path),
                )
                return (here.body, here.timestamp) != (there.body, there.timestamp)
            return False
        folder = path.partition("/")[0]
        rivals = [new for new in incoming if new in theirs and number_in(new) == number_in(path)]
        return any(path == self.unannounced or rival.startswith(f"{folder}/") for rival in rivals)

    def _renumber(self, path: str, taken: Sequence[str], theirs: dict[str, str]) -> bool:
        box, (folder, _, name) = self.box, path.partition("/")
        if not number_in(name) or not (found := box.letters([path])):
            return False
        seq, old = next_seq([*taken, *box.files()]), found[0]
        moved = f"{folder}/{seq:04}-{name.partition('-')[2]}"
        box.write(moved, with_field(box.data(path), "seq", seq))
        (box.root / path).unlink()
        for reply in box.letters(set(box.files()) - set(theirs)):
            if (reply.sender, reply.to, reply.reply_to) == (old.to, old.sender, old.seq):
                box.write(reply.path, with_field(box.data(reply.path), "reply_to", seq))
        if path == self.unannounced:
            self.unannounced = moved
        else:
            box.warn(
                f"Letter {old.seq} is now {seq}, as {old.sender} used its number in another clone."
            )
        return True

    def _is_safe(self, path: str, theirs: dict[str, str]) -> bool:
        """A hand-written file has met no check for secrets yet. One that is public already is past help."""

        def secret(data: bytes) -> str:
            return secret_in(data.decode(encoding_of(data), "replace"), self.box.settings)

        found = secret(self.box.data(path))
        if found and not (path in theirs and secret(self._blob(theirs[path], path))):
            self.box.warn(f"Not pushed: {path} holds {found}. Take it out.")
            return False
        return True

    def _commit(self, tip: str, blobs: dict[str, str]) -> str:
        mark = os.urandom(
            4
        ).hex()  # two clones must never make the very same commit, or both pushes would succeed
        index = self.box.root / ".local" / f"index-{mark}"
        try:
            self._git("read-tree", tip or "--empty", GIT_INDEX_FILE=str(index))
            self._stage(blobs, GIT_INDEX_FILE=str(index))
            tree = self._git("write-tree", GIT_INDEX_FILE=str(index)).decode().strip()
        finally:
            index.unlink(missing_ok=True)
        me, parent = self.box.me, ["-p", tip] if tip else []
        email = self._ask("config", "user.email") or f"{me}@mailbox.invalid"
        author = "-c", f"user.name={me}", "-c", f"user.email={email}"
        return (
            self._git(*author, "commit-tree", tree, *parent, "-m", f"Mail from {me} ({mark})")
            .decode()
            .strip()
        )

    def _follow(self, commit: str) -> None:
        """Fast-forward the checkout, if the owner's own work allows it. Mail flows either way."""
        if commit and commit != self._ask("rev-parse", "--verify", "HEAD"):
            with contextlib.suppress(GitFailure):
                self._stage(self._tree(commit))
                self._ask("update-index", "-q", "--refresh")
                self._git("merge", "--quiet", "--ff-only", "--no-autostash", commit)

    def _stage(self, blobs: dict[str, str], **env: str) -> None:
        entries = "".join(f"100644 {blob}\t{self.prefix}{path}\0" for path, blob in blobs.items())
        self._git("update-index", "--add", "-z", "--index-info", stdin=entries, **env)

    def _tree(self, commit: str) -> dict[str, str]:
        """The blob of each mailbox file in a commit. Links are left out."""
        listing = self._git("ls-tree", "-rz", commit, "--", self.prefix or ".") if commit else b""
        entries = re.findall(r"(?:^|\0)100\d+ blob (\w+)\t([^\0]+)", os.fsdecode(listing))
        blobs = {path.removeprefix(self.prefix): blob for blob, path in entries}
        return {path: blob for path, blob in blobs.items() if SHARED_FILE.fullmatch(path)}

    def _here(self) -> dict[str, str]:
        root, others = (
            self.box.root,
            ["protocol.md", *(f"{folder}/.gitkeep" for folder in self.box.folders())],
        )
        paths = [
            *self.box.files(),
            *(p for p in others if (root / p).is_file() and not (root / p).is_symlink()),
        ]
        blobs = self._git(
            "hash-object",
            "-w",
            "--stdin-paths",
            stdin="".join(f"{self.prefix}{p}\n" for p in paths),
        )
        return dict(zip(paths, blobs.decode().split(), strict=True))

    def _blob(self, blob: str, path: str) -> bytes:
        return self._git("cat-file", "--filters", f"--path={self.prefix}{path}", blob)

    def _ask(self, *arguments: str) -> str:
        """Git's answer, or nothing."""
        with contextlib.suppress(GitFailure):
            return os.fsdecode(self._git(*arguments)).strip()
        return ""

    def _git(self, *arguments: str, stdin: str = "", **env: str) -> bytes:
        inherited = {
            key: value
            for key, value in os.environ.items()
            if key not in ("GIT_DIR", "GIT_INDEX_FILE")
        }
        env = (
            inherited
            | env
            | {"GIT_TERMINAL_PROMPT": "0", "GIT_LITERAL_PATHSPECS": "1", "LC_ALL": "C"}
        )
        command = ["git", "-C", str(self.top), *arguments]
        code, output, errors = run_bounded(command, stdin, env, GIT_SECONDS, capture=True)
        if code != 0:
            lines = re.findall(r"(?m)^(?:fatal|error|ssh| !).*", errors.decode(errors="replace"))
            words = (
                f"git took over {GIT_SECONDS} s"
                if code is None
                else " ".join(lines[:2]) or "git failed"
            )
            raise GitFailure(redact(re.sub(r"//[^/\s]*@", "//", words)).strip(" ."))
        return output


def run_bounded(
    command: Sequence[str], stdin: str, env: dict[str, str], seconds: float, capture: bool = False
) -> tuple[int | None, bytes, bytes]:
    """The exit code (None: out of time), output and errors. What is cut short is stopped with all that it started."""
    from subprocess import PIPE, Popen, TimeoutExpired

    pipe = PIPE if capture else None
    with Popen(
        command, stdin=PIPE, stdout=pipe, stderr=pipe, env=env, start_new_session=True
    ) as process:
        try:
            output, errors = process.communicate(stdin.encode(errors="surrogateescape"), seconds)
            return process.returncode, output, errors
        except TimeoutExpired:
            return None, b"", b""
        finally:
            if process.returncode is None and sys.platform != "win32":
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()


# --- The watcher ---

MOST_ATTEMPTS = 3
GLANCE_SECONDS = 0.2


class Watcher:
    """Hands each new letter over once. A claim, stored before the letter is marked, outlives a failure or a kill."""

    def __init__(self, box: Mailbox, kind: str = "watch") -> None:
        self.box, self.kind = box, kind  # a watcher tries again only what its own kind has claimed
        other = b"(?!%s\\s)[a-z0-9_-]+" % re.escape(box.me).encode()
        self._plainly_not_new = re.compile(
            rb"---\r?\n(?:\w+:.*\n)*?(?:status: (?:read|responded)|to: %s)\r?\n" % other
        )

    def due(self, retry_after: float = 0) -> Sequence[Letter]:
        """The letters that are new or may be tried again. One whose chain is past its budget stays pending."""
        box, files, due = self.box, self.box.files(), []
        latest = time.time() - retry_after
        again = {
            path
            for path, claim in box.claims().items()
            if self._is_open(claim) and claim["at"] <= latest
        }
        for letter in box.letters(
            path for path in files if path in again or self._may_be_new(path)
        ):
            if letter.to != box.me or (letter.status != "pending" and letter.path not in again):
                continue
            if letter.reply_to is not None and box.chain_count(letter, box.me, files) > box.budget:
                box.warn(
                    f"Held {letter.path}: its chain of replies is too long. Read it, or raise TEAM_TASK_BUDGET."
                )
            else:
                due.append(letter)
        return due

    def claim(self, letter: Letter) -> int:
        """Mark a letter as read, and say which attempt this is. 0: it is not ours to handle."""
        with self.box.lock():
            self.box.sync()
            status = next((one.status for one in self.box.letters([letter.path])), None)
            earlier = self.box.claims().get(letter.path)
            if status == "pending":
                attempt = 1
            elif status == "read" and earlier and self._is_open(earlier):
                attempt = earlier["attempts"] + 1
            else:
                if status != "read":
                    self.settle(letter.path)
                return 0
            self._store(letter.path, {"by": self.kind, "attempts": attempt, "at": time.time()})
            if attempt == 1 and not self.box.take(letter.path):
                self.settle(letter.path)
                return 0
            return attempt

    def settle(self, path: str) -> None:
        self._store(path, None)

    def once(self, respond: Callable[[Letter, int], bool], retry_after: float = 0) -> bool:
        """Call `respond(letter, attempt)` for each letter that is due. True if it always returned True."""
        outcomes = [self._handle(letter, respond) for letter in self.due(retry_after)]
        return all(outcomes)

    def forever(self, respond: Callable[[Letter, int], bool], interval: float = 5) -> None:
        """Look when a folder changes. Every `interval` seconds also pull, and try failed letters again."""
        while True:
            self.box.sync()
            seen, until = None, time.monotonic() + interval
            while seen is None or time.monotonic() < until:
                if (now := self._stamps()) != seen:
                    seen = now
                    self.once(respond, interval)
                time.sleep(GLANCE_SECONDS)

    def _handle(self, letter: Letter, respond: Callable[[Letter, int], bool]) -> bool:
        name = (
            f"{self.box.me}.{letter.seq % 256}"  # names repeat, so that lock files do not pile up
        )
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(self.box.lock(name, timeout=0))
            except TimeoutError:
                return True  # another watcher has it
            if attempt := self.claim(letter):
                if not respond(letter, attempt):
                    return False
                self.settle(letter.path)
        return True

    def _is_open(self, claim: dict[str, Any]) -> bool:
        return bool(claim["by"] == self.kind and claim["attempts"] < MOST_ATTEMPTS)

    def _may_be_new(self, path: str) -> bool:
        """Spares old letters the parser."""
        try:
            return not self._plainly_not_new.match(read_start(f"{self.box.root}/{path}", 256))
        except OSError:
            return True

    def _stamps(self) -> dict[str, int]:
        """A broken file is watched too: its writer may not have finished."""
        stamps = {}
        for path in [*self.box.folders(), *self.box.broken]:
            with contextlib.suppress(OSError):
                stamps[path] = (self.box.root / path).stat().st_mtime_ns
        return stamps

    def _store(self, path: str, claim: dict[str, Any] | None) -> None:
        with self.box.lock():
            letters = {
                key: value for key, value in (self.box.claims() | {path: claim}).items() if value
            }
            self.box.write(
                self.box.claims_path,
                json.dumps({"format": CLAIMS_FORMAT, "letters": letters}).encode(),
            )


# --- The command ---


def headline(letter: Letter) -> str:
    answer = "" if letter.reply_to is None else f" (answers {letter.reply_to})"
    topic = "".join(filter(str.isprintable, letter.topic[:80]))
    return f"{letter.seq} from {letter.sender} to {letter.to}: {topic}{answer}"


def sent_words(box: Mailbox, letter: Letter) -> str:
    state = "It is not pushed yet; the next use of the mailbox does that. " if box.unsynced else ""
    return (
        f"Stored letter {letter.seq} for {letter.to} as {letter.path}. {state}Do not send it again."
    )


def failure_words(error: TeamError | OSError) -> str:
    if isinstance(error, TimeoutError):
        return "Another process has kept the mailbox locked for minutes. Stop that process, and try again."
    if isinstance(error, OSError):
        return f"Cannot use {error.filename or 'the mailbox'}: {error.strerror}. Mend that, and try again."
    return redact(
        f"Cannot use that text: {error}." if isinstance(error, BrokenLetter) else str(error)
    )


def do_send(box: Mailbox, args: argparse.Namespace) -> None:
    text = args.text
    if text in (None, "-"):
        if not args.file and (not sys.stdin or sys.stdin.isatty()):
            raise ConfigError("Give the letter as TEXT, with --file FILE, or on standard input.")
        with open(args.file or 0, "rb") as source:
            text = "".join(lines_of(source.read(LARGEST_FILE + 1))).removeprefix("\ufeff")
    elif args.file:
        raise ConfigError("Give TEXT or --file, not both.")
    else:  # under an ASCII locale, an argument's UTF-8 arrives escaped
        text = text.encode(errors="surrogateescape").decode(errors="surrogateescape")
    letter = box.send(args.peer, args.topic, text, args.reply_to)
    print(
        json.dumps(letter.summary() | {"unsynced": box.unsynced})
        if args.json
        else sent_words(box, letter)
    )


def do_list(box: Mailbox, args: argparse.Namespace) -> None:
    letters, claims = box.list(pending=args.pending, everyone=args.all), box.claims()
    if not box.root.is_dir():
        box.warn(
            f"There is no mailbox at {box.root} yet. If yours is elsewhere, name it with --root DIR."
        )
    elif not letters and box.me not in box.folders().values():
        box.warn(
            f"{box.me} has no folder in {box.root}. Its agents are: {', '.join(box.peers()) or 'none yet'}."
        )
    if args.json:
        print(json.dumps([letter.summary() for letter in letters]))
        return
    for letter in letters:
        claim = claims.get(letter.path) if letter.status == "read" else None
        unfinished = (
            f" [unfinished: attempt {claim['attempts']} of {MOST_ATTEMPTS}]" if claim else ""
        )
        print(f"{letter.status:10}{headline(letter)}{unfinished}")
    if not letters:
        mail = "unread mail" if args.pending else "mail"
        print(f"No {mail} for {'anyone' if args.all else box.me}.")


def do_join(box: Mailbox, args: argparse.Namespace) -> None:
    state = "has joined" if box.join() else "is already in"
    print(
        f"{box.me} {state} the mailbox at {box.root}. Its peers: {', '.join(box.peers()) or 'none yet'}."
    )


def do_watch(box: Mailbox, args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if command and not shutil.which(command[0]):
        raise ConfigError(
            f"Cannot run {command[0]!r}. Give a program and its arguments, as separate words, after --."
        )
    if not (0 < args.interval < 1e6 and 0 < args.timeout < 1e6):
        raise ConfigError(
            "--interval and --timeout take a number of seconds above 0 and below a million."
        )

    def respond(letter: Letter, attempt: int) -> bool:
        print(f"{time.strftime('%FT%TZ', time.gmtime())} Letter {headline(letter)}", flush=True)
        if not command:
            print(letter.body, flush=True)
            return True
        facts = {"ROOT": box.root, "FROM": letter.sender, "SEQ": letter.seq, "ATTEMPT": attempt}
        env = os.environ | {f"MAILBOX_{key}": str(value) for key, value in facts.items()}
        if (code := run_bounded(command, letter.text, env, args.timeout)[0]) != 0:
            outcome = "ran out of time" if code is None else f"ended with {code}"
            then = (
                "It will be tried again"
                if attempt < MOST_ATTEMPTS
                else "Given up: set it to pending to start over"
            )
            box.warn(
                f"The command {outcome} on {letter.path}, attempt {attempt} of {MOST_ATTEMPTS}. {then}."
            )
        return code == 0

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if box.join():  # or a misspelt --root or --as would wait in silence for ever
        box.warn(
            f"{box.me} is new to the mailbox at {box.root}. If that is a surprise, check --root and --as."
        )
    if not args.once:
        Watcher(box).forever(respond, args.interval)
    return 0 if Watcher(box).once(respond) else 1


def add_mailbox_options(parser: argparse.ArgumentParser) -> None:
    unset = argparse.SUPPRESS  # so that they may stand before or after the subcommand
    parser.add_argument(
        "--root", metavar="DIR", default=unset, help="default: TEAM_MAILBOX, else ./agent-comms"
    )
    parser.add_argument(
        "--as", dest="me", metavar="NAME", default=unset, help="stands in for AGENT_NAME"
    )
    parser.add_argument(
        "--env",
        metavar="FILE",
        default=unset,
        help="default: $AGENTS_ENV, else the one beside this",
    )
    parser.add_argument(
        "--git", action="store_true", default=unset, help="pull before reading, push after writing"
    )


def mailbox_from(args: argparse.Namespace) -> Mailbox:
    return Mailbox(
        **{key: value for key, value in vars(args).items() if key in ("root", "me", "env", "git")}
    )


def mailbox_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--version", action="version", version=version())
    add_mailbox_options(parser)
    commands = parser.add_subparsers(required=True, metavar="{send,list,read,watch,join}")

    def command(
        name: str, meaning: str, action: Callable[[Mailbox, argparse.Namespace], int | None]
    ) -> Any:
        subparser = commands.add_parser(name, help=meaning, description=meaning)
        subparser.set_defaults(action=action)
        add_mailbox_options(subparser)
        return subparser.add_argument

    add = command("send", "write a letter", do_send)
    add("peer", metavar="PEER")
    add("text", metavar="TEXT", nargs="?", help="with neither this nor --file: standard input")
    add("--topic", metavar="SLUG", required=True)
    add("--reply-to", metavar="SEQ", help="the number of PEER's letter that this answers")
    add("--file", help="read the text from this file")
    add("--json", action="store_true")
    add = command("list", "list your mail", do_list)
    add("--pending", action="store_true", help="only what is unread")
    add("--all", action="store_true", help="everyone's mail")
    add("--json", action="store_true")
    add = command(
        "read",
        "print a letter",
        lambda box, args: print(box.read(args.seq, args.sender).text, end=""),
    )
    add("seq", metavar="SEQ")
    add(
        "--from",
        dest="sender",
        metavar="NAME",
        default="",
        help="where two writers used that number",
    )
    add = command("watch", "run COMMAND with each new letter on its standard input", do_watch)
    add("--once", action="store_true", help="handle what is there, and exit")
    add(
        "--interval",
        metavar="SECONDS",
        type=float,
        default=5,
        help="between pulls, and before a retry (5)",
    )
    add(
        "--timeout",
        metavar="SECONDS",
        type=float,
        default=1800,
        help="for one run of COMMAND (1800)",
    )
    add("command", metavar="-- COMMAND", nargs=argparse.REMAINDER)
    command("join", "create your folder, so that others can write to you", do_join)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = mailbox_parser()
    args, extra = parser.parse_known_args(argv)
    extra = extra[1:] if extra[:1] == ["--"] else extra
    if (
        len(extra) == 1
        and vars(args).get("text", "") is None
        and not re.fullmatch(r"--\S+", extra[0])
    ):
        args.text = (
            extra.pop()
        )  # before Python 3.13, argparse misses a TEXT that follows the options
    if extra:
        unknown = next((word for word in extra if re.fullmatch(r"--[a-z-]{1,20}", word)), "")
        parser.error(
            f"{unknown} is not an option here"
            if unknown
            else "too many arguments. Put TEXT in quotes"
        )
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        code = args.action(mailbox_from(args), args) or 0
        print(end="", flush=True)  # so that a closed pipe shows here
        return code
    except BrokenPipeError:  # as in `list | head`
        sys.stdout = io.StringIO()
        return 141
    except ImportError as error:
        problem, code = f"{error.name} is missing. Run: pip install filelock python-dotenv", 2
    except (TeamError, OSError) as error:
        problem, code = failure_words(error), getattr(error, "exit_code", 2)
    except KeyboardInterrupt:
        return 130
    print(problem, file=sys.stderr)
    return code


if __name__ == "__main__":
    sys.exit(main())
