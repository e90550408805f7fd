#!/usr/bin/env python3
# Generated from teamwire/scripts/relay_guard.py and the modules named below.
# To change it, edit those and run tools/build_scripts.py.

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
import binascii
import contextlib
import hashlib
import io
import json
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, IO, NamedTuple


# ==================================================================================================
# teamwire/core/errors.py
# The errors. Each says what happened and what to do next, and has a command's exit code.
# ==================================================================================================


class TeamError(Exception):
    exit_code = 2


class ConfigError(TeamError):
    """Bad input or configuration."""


# ==================================================================================================
# teamwire/core/files.py
# Writing and pruning files safely beside other processes.
# ==================================================================================================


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


def surplus_files(folder: Path, most: int, keep: int) -> list[Path]:
    """Once a folder holds over `most` files, all but the newest `keep`."""
    if len(os.listdir(folder)) > most:
        with contextlib.suppress(FileNotFoundError):  # another process is pruning it
            return sorted(folder.iterdir(), key=os.path.getmtime)[:-keep]
    return []


# ==================================================================================================
# teamwire/core/secrets.py
# What a secret looks like, so that none is shown.
# ==================================================================================================


SECRET_PATTERNS = {
    "API key": (
        r"(?<![A-Za-z0-9])"
        r"(?:sk-|sk_live_|gsk_|xai-|gh[pousr]_|github_pat_|glpat-|hf_|xox[a-z]-|xapp-|AIza|AKIA)"
        r"[\w-]{16,}"
    ),
    "JSON web token": r"eyJ[\w-]{8,}\.[\w.-]{8,}",
    "bearer token": r"(?<=[Bb]earer )[\w.~+/=-]{20,}",
    "Telegram bot token": r"\d{4,}(?::|%3A)[\w-]{6,}",
    "Discord bot token": r"\b[\w-]{20,40}\.[\w-]{5,8}\.[\w-]{20,}",
}
MASK = "<token>"


def redact(text: str) -> str:
    """Mask all that looks like a secret. For errors and logs, since it may mask innocent text."""
    for pattern in SECRET_PATTERNS.values():
        text = re.sub(pattern, MASK, text, flags=re.ASCII)
    return text


# ==================================================================================================
# teamwire/core/text.py
# Turning bytes into text, and measuring and cutting text as chat platforms do.
# ==================================================================================================


def decode_text(data: bytes) -> str:
    """UTF-8, or UTF-16 with a byte order mark, as Windows saves it. Raises UnicodeError."""
    return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")


def digest(*parts: object) -> str:
    """A short hash that ids are made of. It hashes `repr`, so give it plain values, no enums."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:10]


# ==================================================================================================
# teamwire/core/settings.py
# The one reader of agents.env: its syntax, every default, and what numbers and paths mean.
# ==================================================================================================


DEFAULTS = {
    "AGENT_STATE_DIR": "teamwire-state",
    "DISCORD_API_URL": "https://discord.com/api/v10",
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
    "TELEGRAM_API_URL": "https://api.telegram.org",
}
PLATFORM_NAMES = ("telegram", "discord")
WORDS_FOR_NO = ("no", "false", "off", "0")
POSITIVE_NUMBER = r"(?=.*[1-9])\d{1,9}(\.\d+)?"
POSITIVE_WHOLE_NUMBER = r"(?=.*[1-9])\d{1,9}(\.0+)?"
LARGEST_ENV_FILE = 1_000_000


def setting_name(key: str) -> str:
    return key.upper().replace("-", "_")


def read_env(path: Path) -> dict[str, str]:
    """The settings in an env file, keys in upper case. None comes from the process environment."""
    from dotenv.parser import parse_stream

    values = {}
    for line in parse_stream(io.StringIO(_env_text(path), newline=None)):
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
            raise ConfigError(
                f"{setting_name(key)} is {problem} in {self.path}. "
                "Fix the team file, and run setup_team.py apply."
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
        """A list, set apart by commas, semicolons or blanks."""
        return re.findall(r"[^\s,;]+", self.value(key))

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

    def has_toolkit(self, name: str) -> bool:
        return self.get(f"{name}_TOOLKIT").lower() not in WORDS_FOR_NO


# ==================================================================================================
# teamwire/core/store.py
# Where an agent keeps its state: a JSON file for each record, in folders by purpose.
# ==================================================================================================


STATE_FORMAT = 1
FULL_SHARD = 48  # a folder of closed records that passes this is cut to...
PRUNED_SHARD = 32

Record = dict[str, Any]  # a JSON object


def oldest_first(records: Iterable[Record]) -> list[Record]:
    return sorted(records, key=lambda record: (record.get("order", 0), record.get("at", 0)))


class Store:
    """A record has a `key`, which names its file. When its work is over it moves to `closed`."""

    needs_lock = True  # other processes write here too

    def __init__(self, root: Path) -> None:
        self.root = root

    def path(self, folder: str, key: str) -> Path:
        # Closed records lie in 256 shards, so that finding and pruning cost the same at any age.
        shard = digest(key)[:2] if folder == "closed" else ""
        return self.root.joinpath(folder, shard, f"{key}.json")

    def upload_path(self, key: str) -> Path:
        """The file that is posted with a message. It is kept as long as the message's record."""
        return self.root / "uploads" / key

    def exists(self, folder: str, key: str) -> bool:
        return self.path(folder, key).exists()

    def load(self, folder: str, key: str) -> Record | None:
        path = self.path(folder, key)
        try:
            record = json.loads(path.read_bytes())
        except FileNotFoundError:
            return None
        except (ValueError, RecursionError):
            record = None
        stored_format = record.get("format") if isinstance(record, dict) else None
        if isinstance(stored_format, int) and stored_format > STATE_FORMAT:
            raise ConfigError(
                f"{path} has state format {stored_format}, but this script reads format "
                f"{STATE_FORMAT}. Upgrade Teamwire and run `setup_team.py apply`."
            )
        if stored_format == STATE_FORMAT and record.get("key") == key:
            return dict(record)
        self.set_aside(path)
        return None

    def set_aside(self, path: Path) -> None:
        aside = self.root / "damaged" / f"{path.name}.{os.urandom(3).hex()}"
        aside.parent.mkdir(exist_ok=True)
        path.replace(aside)
        print(f"Warning: {path} is damaged or not ours. It was moved to {aside}.", file=sys.stderr)

    def find(self, folder: str, key: str) -> Record | None:
        """The record, whether open or closed."""
        return self.load(folder, key) or self.load("closed", key)

    def all(self, folder: str) -> list[Record]:
        loaded = (self.load(folder, path.stem) for path in (self.root / folder).glob("*.json"))
        return oldest_first(filter(None, loaded))

    def save(self, folder: str, record: Record) -> None:
        line = json.dumps({"format": STATE_FORMAT, **record}, ensure_ascii=False) + "\n"
        write_whole(self.path(folder, record["key"]), line.encode(errors="backslashreplace"))

    def drop(self, folder: str, key: str) -> None:
        self.path(folder, key).unlink(missing_ok=True)

    def close(self, folder: str, record: Record) -> None:
        self.save("closed", record)
        self.drop(folder, record["key"])
        shard = self.path("closed", record["key"]).parent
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
        file = Path(path or os.environ.get("AGENTS_ENV") or self.default_file).expanduser()
        super().__init__(file, read_env(file))
        self.names = self._read_names()
        me = me or self.get("AGENT_NAME")
        if not me:
            raise ConfigError(f"{file} has no AGENT_NAME. Say who you are with --as NAME.")
        self.me = self.member(me)
        self.hub = self.member(self.get("TEAM_HUB")) if self.get("TEAM_HUB") else ""
        self.platform = self.value("TEAM_PLATFORM").lower()
        if self.platform not in PLATFORM_NAMES:
            choices = " or ".join(PLATFORM_NAMES)
            raise ConfigError(f"TEAM_PLATFORM in {file} is {self.platform!r}. Set it to {choices}.")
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

    def bot_id(self, name: str) -> str:
        """The id that was set, or else the one that the token starts with, in digits or base64."""
        head = re.split("[:.]", self.get(f"{name}_BOT_TOKEN"))[0]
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


# ==================================================================================================
# teamwire/core/version.py
# The version number.
# ==================================================================================================


VERSION = "0.1.0"


def script_version(script: Path) -> str:
    """What --version prints. The hash tells whether two agents have the same copy."""
    source = script.read_bytes().replace(b"\r\n", b"\n")
    return f"{script.name} {VERSION} ({hashlib.sha256(source).hexdigest()[:12]})"


# ==================================================================================================
# teamwire/protocol/addressing.py
# Mentions.
# ==================================================================================================


LONGEST_TEXT = 65_536  # twice what any platform delivers
CODE_AND_LINKS = re.compile(
    r"```.*?(?:```|\Z)|`[^`\n]*`|\[[^\[\]\n]{0,200}\]\([^()\s]{1,500}\)|(?:://|www\.|\.[a-z]{2,6}/)\S*",
    re.DOTALL,
)


def blank_out(text: str, entities: Iterable[Record] = ()) -> str:
    """The text at the same length, with code and links blanked. Entities count UTF-16 units."""
    wide = text.encode("utf-16-le", errors="surrogatepass")
    for entity in entities:
        if entity["type"] in ("code", "pre", "url", "text_link", "email"):
            start, end = (
                index_at(wide, entity["offset"] + extra) for extra in (0, entity["length"])
            )
            text = text[:start] + " " * (end - start) + text[end:]
    return CODE_AND_LINKS.sub(lambda found: " " * len(found[0]), text)


def index_at(wide: bytes, offset: int) -> int:
    return len(wide[: max(offset, 0) * 2].decode("utf-16-le", errors="replace"))


# ==================================================================================================
# teamwire/protocol/envelope.py
# The text on the wire.
# ==================================================================================================


REF_FIELDS = ("task", "parent", "after", "status", "reply", "body", "moved")
MENTION = r"(?:@\w+|<@!?\d+>)"
ENVELOPE_START = re.compile(rf"\s*(?:{MENTION}\s*)?FROM: *(.*)\nTO: *(.*)\n")
ENVELOPE_REST = re.compile(r"((?:(?!CONTENT:).{0,300}\n){0,8})CONTENT: ?\n?")
OUR_REF = r"^REF: (request|result|note|receipt|notice|control|probe|echo) "
REF = re.compile(OUR_REF + r"(\w{1,32})((?: \w+ \w{1,32})*) *$", re.M)
PART = re.compile(
    r"^[\[(*_ ]{0,4}Part (\d\d?)(?:/| of (?=\d+(?:[\])*:]|$)))(\d\d?)\b[\])*_:.]{0,5} ?\n?",
    re.I | re.M,
)


def parse_envelope(text: str) -> Record:
    """The header's fields and the content, as `text`. Without a REF line there is no `kind`."""
    start = ENVELOPE_START.match(text.replace("\r\n", "\n", 3))
    if not start:
        return {"text": text}
    text = text.replace("\r\n", "\n") if "\r\n" in text[: start.end() + 3] else text
    rest = ENVELOPE_REST.match(text, start.end())
    ref = REF.search(rest[1]) if rest else None
    if len(start[0]) > 300 or not rest or (not ref and re.search(OUR_REF, rest[1], re.M)):
        return {"text": text, "malformed": "\nREF:" in text or "\nCONTENT:" in text}
    header: Record = {
        "from": start[1].strip().lower(),
        "to": start[2].strip().lower(),
        "text": text[rest.end() :],
    }
    if ref:
        fields = dict(re.findall(r" (\w+) (\w+)", ref[3]))
        header["text"] += fields.get("tail", "").translate(str.maketrans("snt", " \n\t"))
        header |= {name: fields.get(name, "") for name in REF_FIELDS}
        header |= {"kind": ref[1], "id": ref[2], "attempt": fields.get("attempt", "1")}
    if part := PART.search(rest[1]):
        header["part"] = [int(part[1]), int(part[2])]
    return header


# ==================================================================================================
# teamwire/protocol/commands.py
# Team commands.
# ==================================================================================================


TEAM_COMMAND = re.compile(rf"\s*(?:{MENTION}\s*)*[/!]team(?:@\w+)?(?:\s+(\w+)|\s*$)", re.I)


def signature(token: str, verb: str, stamp: str) -> str:
    """Proof that a pause or resume comes from the operator, the only other holder of this agent's token."""
    import hmac

    return hmac.new(token.encode(), f"{verb} {stamp}".encode(), "sha256").hexdigest()[:10]


# ==================================================================================================
# teamwire/protocol/courtesy.py
# Words that say nothing.
# ==================================================================================================


COURTESIES = (
    "thank you|thanks|thx|ty|cheers|much appreciated|appreciate it|appreciated|you're welcome|you are welcome|"
    "thanks again|thank you again|thanks all|thank you all|my pleasure|no problem|no worries|anytime|noted|got it|"
    "understood|acknowledged|ack|roger|copy that|received|working on it|on it|will do|sure thing|okay|ok|sounds good|"
    "sounds great|great|perfect|awesome|nice|cool|good job|great job|nice job|good work|great work|nice work|"
    "well done|goodbye|bye|see you|take care|standing by|staying quiet|staying silent|nothing to add|no reply|silent|"
    "happy to help|glad to help|收到|好的|谢谢|謝謝|多谢|感谢|明白|了解|辛苦了|不客气|再见|спасибо|gracias|merci|"
    "danke|👍|👌|🙏|🤝|👋|🙂|😊|🎉|🫡|❤"
)
PADDING = "a lot|very much|so much|for now|for the update|for the help|for your help|for that|team|everyone|too|and|i'm"


def is_courtesy(text: str, names: Iterable[str] = ()) -> bool:
    """True for thanks, acknowledgements and announced silence, with nothing else in them."""
    if len(text) > 200:
        return False

    def without(phrases: Iterable[str], words: str) -> str:
        for phrase in sorted(phrases, key=len, reverse=True):
            spaced = f" {phrase} " if phrase.isascii() else phrase
            while spaced in words:
                words = words.replace(spaced, " ")
        return words

    plain = re.sub(
        r"@\w+bot\b|<@!?\d+>|[\ufe0f\U0001f3fb-\U0001f3ff]", " ", text.lower().replace("’", "'")
    )
    words = (
        " "
        + re.sub(r"[\s.,!…;:()*_~\"—–。，！、]+|\[(?=silent)|(?<=silent)\]| - ", " ", plain)
        + " "
    )
    rest = without(COURTESIES.split("|"), words)
    return not (without([*PADDING.split("|"), *names], rest) if rest != words else rest).strip()


# ==================================================================================================
# teamwire/protocol/records.py
# The keys of records.
# ==================================================================================================


def key_of(kind: str, sender: str, receiver: str, handoff_id: str) -> str:
    return f"{kind}.{sender}.{receiver}.{handoff_id}"


def result_key(request: Record) -> str:
    return key_of("result", request["to"], request["from"], request["id"])


# ==================================================================================================
# teamwire/guard.py
# Judges one message.
# ==================================================================================================


class Incoming(NamedTuple):
    """A chat message, whatever the platform."""

    id: str
    chat: str
    topic: str
    sender: str
    is_bot: bool
    private: bool
    in_group: bool
    edited: bool
    text: str
    mentions: list[tuple[str, int, int]]  # teammate, start, end; none from code or links
    quoted: str  # the text of the team's message that this replies to
    files: list[Record]


class Verdict(NamedTuple):
    action: str  # wake, ignore or hold
    reason: str
    text: str = ""  # what the model should see
    about: Record | None = None  # the message as understood: its kind, id, task and so on
    speaker: str = ""  # teammate, person, bot (not ours), stranger or me


def text_of(node: object) -> str:
    """The words of a rich message, whose blocks nest strings, lists and objects."""
    if isinstance(node, dict):
        return "\n".join(
            filter(None, (text_of(node.get(part)) for part in ("text", "blocks", "items")))
        )
    if isinstance(node, list):
        return "".join(
            text_of(child) + "\n" * (isinstance(child, dict) and "paragraph" in child.values())
            for child in node
        )
    return node if isinstance(node, str) else ""


def addressees(message: Incoming) -> list[str]:
    """Whom a person speaks to: the first mention, any that opens a sentence, and those listed with them.

    In "@oak ask @pine", that is oak alone.
    """
    names, previous_end, previous_counts = [], 0, True
    for name, start, end in message.mentions:
        between = message.text[previous_end:start]
        listed = previous_counts and re.fullmatch(r"(?:[\s,&+/]|and)*", between)
        if previous_counts := bool(
            not previous_end or listed or between.rstrip(" -*").endswith((*".!?;。\n",))
        ):
            names.append(name)
        previous_end = end
    return names


def heading(item: Record, automatic: bool) -> str:
    """The line that tells the model what woke it."""
    peer, handoff = item["from"], item["id"]
    if item["kind"] == "person":
        return ""
    if item["kind"] != "request":
        outcome = "FAILED result" if item.get("status") == "failed" else "Result"
        asked = (
            json.dumps(item["asked"], ensure_ascii=False)
            if item.get("asked")
            else "not in your records"
        )
        return (
            f"[{outcome} from {peer} for your request {handoff} ({asked}). It is owed no reply.]\n"
        )
    if item.get("reply") == "no":
        return f"[Message {handoff} from your teammate {peer}, who wants no answer.]\n"
    if automatic and not item.get("untracked"):
        return f"[Request {handoff} from your teammate {peer}. Your final answer goes back as the result.]\n"
    return f"[Request {handoff} from your teammate {peer}. To answer, send {peer} --result {handoff}.]\n"


def words(value: object) -> str:
    """A field that should hold text, if anything."""
    if not isinstance(value, str | None) or len(value or "") > LONGEST_TEXT:
        raise ConfigError(
            f"A field is not text of up to {LONGEST_TEXT} characters. Pass the message as received."
        )
    return value or ""


def read_telegram(guard: Guard, raw: Record) -> Incoming | None:
    message = raw.get("message") or raw.get("edited_message") or raw
    if "update_id" in message:
        return None
    chat, author, group = (
        str(message["chat"]["id"]),
        message.get("from") or {},
        guard.team.group_id(),
    )
    text = words(
        message.get("text") or message.get("caption") or text_of(message.get("rich_message"))
    )
    # A group that becomes a supergroup gets a new id. Telegram says so once, and teammates in each header.
    told = (
        chat != group
        and str(author.get("id")) in guard.by_id
        and parse_envelope(text).get("moved") == group[1:]
    )
    moved_to = str(message.get("migrate_to_chat_id", chat))
    if moved_to != group and (told or group in (chat, str(message.get("migrate_from_chat_id")))):
        guard.store.save(
            "", {"key": f"moved{guard.team.get('TELEGRAM_GROUP_ID')}", "to": (group := moved_to)}
        )
    entities = (
        (message.get("entities") or message.get("caption_entities") or [])[:200]
        if "@" in text
        else []
    )
    found = (
        re.finditer(r"(?:(?<![\w/@])|(?<=^/)\w+)@(\w+)", blank_out(text, entities))
        if "@" in text
        else ()
    )
    mentions = [
        (guard.by_username[m[1].lower()], *m.span())
        for m in found
        if m[1].lower() in guard.by_username
    ]
    in_topic = message.get("is_topic_message") or message["chat"].get("is_forum", True)
    quoted = message.get("reply_to_message") or {}
    file = message.get("document") or (message.get("photo") or [None])[-1]
    return Incoming(
        id=str(int(message["message_id"])),
        chat=chat,
        topic=str(in_topic and message.get("message_thread_id") or 1),
        sender=str(author.get("id")),
        is_bot=bool(author.get("is_bot")),
        private=message["chat"].get("type") == "private",
        in_group=chat == group,
        edited="edited_message" in raw or "edit_date" in message,
        text=text,
        mentions=mentions,
        quoted=words(quoted.get("text"))
        if str(quoted.get("from", {}).get("id")) in guard.by_id
        else "",
        files=[{"name": words(file.get("file_name")), "id": words(file["file_id"])}]
        if file
        else [],
    )


def read_discord(guard: Guard, raw: Record) -> Incoming | None:
    if raw.get("t", "MESSAGE_CREATE") not in ("MESSAGE_CREATE", "MESSAGE_UPDATE"):
        return None
    message = raw.get("d", raw)
    author, text = message["author"], words(message.get("content"))
    found = re.finditer(r"(?<!\\)<@!?(\d+)>", blank_out(text))
    quoted = message.get("referenced_message") or {}
    return Incoming(
        id=str(int(message["id"])),
        chat=str(int(message["channel_id"])),
        topic=str(int(message["channel_id"])),
        sender=str(author["id"]),
        is_bot=bool(author.get("bot") or message.get("webhook_id")),
        private=message.get("channel_type") in (1, 3),
        in_group=message.get("channel_type") not in (1, 3),
        edited=raw.get("t") == "MESSAGE_UPDATE" or bool(message.get("edited_timestamp")),
        text=text,
        mentions=[(guard.by_id[m[1]], *m.span()) for m in found if m[1] in guard.by_id],
        quoted=words(quoted.get("content"))
        if str(quoted.get("author", {}).get("id")) in guard.by_id
        else "",
        files=[
            {"name": words(file["filename"]), "url": words(file["url"])}
            for file in message.get("attachments") or []
        ],
    )


class Guard:
    """Judges messages for one agent. With `queue`, what it admits waits on disk for a keeper to start the turn."""

    def __init__(self, team: Team, *, dry_run: bool = False, queue: bool = False) -> None:
        self.team, self.me, self.queue = team, team.me, queue
        self.store = UnwrittenStore(team.store.root) if dry_run else team.store
        self.by_id = {team.bot_id(name): name for name in team.names}
        self.people = (
            re.findall(r"\d+", team.need("TEAM_HUMANS", r"[\d\s,;]+"))
            if team.get("TEAM_HUMANS")
            else []
        )
        self.budget = team.task_budget
        self.hourly_cap = team.hourly_cap
        if team.platform == "discord":
            self.read, self.general, self.by_username = (
                read_discord,
                team.get("DISCORD_CHANNEL_ID"),
                {},
            )
        else:
            self.read, self.general = read_telegram, "1"
            named = [name for name in team.names if name == self.me or team.get(f"{name}_USERNAME")]
            self.by_username = {team.username(name).lower(): name for name in named}
        self.topic = team.topic(self.me)
        self.others_topics = {team.topic(name) for name in team.names if name != self.me}
        self.lock: Any = contextlib.nullcontext() if dry_run else None

    def locked(self) -> contextlib.AbstractContextManager[object]:
        if self.lock is None:
            from filelock import FileLock

            self.store.root.mkdir(parents=True, exist_ok=True)
            self.lock = FileLock(self.store.root / "guard.lock", timeout=20)
        return self.lock  # type: ignore[no-any-return]

    def check(self, raw: object, *, queue_people: bool = False) -> Verdict:
        """The verdict on one raw update or message. Raises ConfigError for what is neither.

        A person's message is left to the caller to deliver, unless `queue_people`.
        """
        try:
            message = self.read(self, raw)  # type: ignore[arg-type]
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError):
            raise ConfigError(
                f"This is not a {self.team.platform.title()} message. Pass it as received."
            ) from None
        if message is None:
            return Verdict("ignore", "not a message")
        peer = self.by_id.get(message.sender)
        if peer == self.me:
            return Verdict("ignore", "my own message", speaker="me")
        outsider = "bot" if message.is_bot and message.in_group else "stranger"
        speaker = "teammate" if peer else "person" if message.sender in self.people else outsider
        if speaker in ("bot", "stranger"):
            verdict = Verdict(
                "ignore", f"from {message.sender}, who is neither a teammate nor in TEAM_HUMANS"
            )
        elif message.edited:
            verdict = Verdict("ignore", "an edit")
        elif not (message.text or message.files) and self.team.platform == "discord":
            verdict = Verdict(
                "ignore",
                "blank; if all are, turn on the Message Content intent in the Developer Portal",
            )
        elif not (message.in_group or (message.private and not peer)):
            verdict = Verdict("ignore", "outside the team's group")
        else:
            verdict = (
                self.check_teammate(message, peer)
                if peer
                else self.check_person(message, queue_people)
            )
        return verdict._replace(speaker=speaker)

    def check_person(self, message: Incoming, queue_people: bool) -> Verdict:
        mark = digest(message.chat, message.id)
        about: Record = {
            "kind": "person",
            "id": f"m{message.id}",
            "task": mark[:8],
            "chat": message.chat,
        }
        about["channel"] = "" if message.private else message.topic
        command, quoted = TEAM_COMMAND.match(message.text), parse_envelope(message.quoted)
        answers_notice = (quoted.get("kind"), quoted.get("status")) == ("notice", "held")
        in_my_topic = message.topic == self.topic and not (
            self.topic in self.others_topics and message.mentions
        )
        if not (
            command
            or answers_notice
            or message.private
            or in_my_topic
            or self.me in addressees(message)
        ):
            self.renew_loose_task(about["task"])
            if any(name == self.me for name, _, _ in message.mentions):
                return Verdict("ignore", "about me, but said to another", about=about)
            return Verdict("ignore", "not in my topic, and no mention of me")
        with self.locked():
            if mark in self.seen():
                return Verdict("ignore", "a repeat", about=about)
            if command:
                verdict = self.obey((command[1] or "help").lower().replace("stop", "pause"), about)
            elif answers_notice:
                verdict = self.obey("release", about, quoted["task"])
            else:
                verdict = self.admit_person(
                    about | {"text": message.text, "files": message.files}, queue_people
                )
            self.remember(mark)
            return verdict

    def admit_person(self, about: Record, queue_people: bool) -> Verdict:
        item: Record = about | {"from": "person", "at": time.time()}
        item["key"] = key_of("person", "person", self.me, item["task"])
        if queue_people and not self.store.find("inbox", item["key"]):
            self.store.save("inbox", item | {"state": "queued", "held": "", "order": time.time()})
        self.renew_loose_task(item["task"])
        return Verdict("wake", "a person", "" if self.queue else self.begin_turn([item]), item)

    def check_teammate(self, message: Incoming, peer: str) -> Verdict:
        header = parse_envelope(message.text)
        kind, claimed, target = (
            header.get("kind"),
            header.get("from", peer),
            header.get("to", self.me),
        )
        if header.get("malformed") or (claimed != peer and (kind or claimed in self.team.names)):
            return Verdict("ignore", f"a forged or malformed header from {peer}")
        header |= {
            "from": peer,
            "channel": message.topic,
            "message_id": message.id,
            "files": message.files,
        }
        if kind == "control":
            return self.check_control(header)
        if kind == "notice":
            if header["status"] == "held":
                self.mark_told(header["task"])
            return Verdict("ignore", "a notice for people", about=header)
        if target != self.me and (kind or target in self.team.names):
            return Verdict("ignore", f"addressed to {target}")
        if not self.team.may_talk_to(peer):
            return Verdict("ignore", f"members talk only to the hub, {self.team.hub}")
        if kind in ("receipt", "probe", "echo"):
            return Verdict("ignore", f"a {kind}", about=header)
        if kind == "note":
            return self.keep_note(header)
        mine = [(start, end) for name, start, end in message.mentions if name == self.me]
        if not mine:
            return Verdict("ignore", "no explicit mention of me")
        in_common_ground = message.topic == self.general and self.general not in self.others_topics
        if self.topic and message.topic != self.topic and not in_common_ground:
            return Verdict("ignore", "in someone else's topic")
        if "to" not in header and not message.text[: mine[0][0]].strip():
            header["text"] = message.text[mine[0][1] :].lstrip(" ,:\n")
        if not kind and message.text.endswith(("▉", "▌")):
            return Verdict("ignore", "half-streamed")
        whole = not (header.get("part") or message.files or kind == "result")
        if whole and is_courtesy(
            header["text"].replace(message.text[slice(*mine[0])], ""), self.team.names
        ):
            return Verdict("ignore", "only courtesy or silence")
        with self.locked():
            return self.check_tracked(header) if kind else self.check_untracked(header)

    def check_control(self, header: Record) -> Verdict:
        verb, token = header["status"], self.team.get(f"{self.me}_BOT_TOKEN")
        if not token or signature(token, verb, header["id"]) not in header["text"]:
            return Verdict("ignore", "a forged control message")
        with self.locked():
            if digest(verb, header["id"]) in self.seen():
                return Verdict("ignore", "a repeat")
            verdict = self.obey(verb, {"id": header["id"], "quiet": True})
            self.remember(digest(verb, header["id"]))
            return verdict

    def check_tracked(self, header: Record) -> Verdict:
        header["key"] = key_of(header["kind"], header["from"], self.me, header["id"])
        known = self.store.find("inbox", header["key"])
        if known and known.get(
            "untracked"
        ):  # an aside was taken for the result, and this is the real one
            header["key"] += "_tracked"
            known = self.store.find("inbox", header["key"])
        if known:
            return Verdict("ignore", "a repeat", about=header | {"repeat": True})
        return self.add_part(header, header["key"], "") if "part" in header else self.admit(header)

    def check_untracked(self, header: Record) -> Verdict:
        """A hand-made message is known by its chat id, and briefly by its text: gateways do post twice."""
        peer, seen = header["from"], self.seen()
        by_id, by_text = (
            digest(header["channel"], header["message_id"]),
            digest(peer, header["text"], header["files"]),
        )
        last_asked = max((request["at"] for request in self.awaited(peer)), default=0)
        admitted = self.store.find(
            "inbox", key_of("request", peer, self.me, f"m{header['message_id']}")
        )
        if admitted or by_id in seen or seen.get(by_text, 0) > max(time.time() - 60, last_asked):
            return Verdict("ignore", "a repeat")
        if part := "part" not in header and PART.search(header["text"][:200]):
            text = header["text"][: part.start()] + header["text"][part.end() :]
            header |= {"part": [int(part[1]), int(part[2])], "text": text}
        if "part" in header and 1 <= header["part"][0] <= header["part"][1] <= 20:
            verdict = self.add_part(header, self.series_of(header), "\n")
        else:
            verdict = self.admit(header)
        self.remember(by_id, by_text)
        return verdict

    def series_of(self, header: Record) -> str:
        """Hand-written parts have no id. Each joins its sender's latest series that lacks its number."""
        number, total = header["part"]
        prefix = f"parts.{header['from']}.{total}."
        recent = (
            kept for kept in reversed(self.store.all("parts")) if kept["at"] > time.time() - 600
        )
        fitting = (
            kept["key"]
            for kept in recent
            if kept["key"].startswith(prefix) and str(number) not in kept["pieces"]
        )
        return str(next(fitting, prefix + header["message_id"]))

    def add_part(self, header: Record, key: str, joint: str) -> Verdict:
        number, total = header["part"]
        if not 1 <= number <= total <= 20:
            return Verdict("ignore", "a malformed part number")
        kept = self.store.load("parts", key) or {
            "key": key,
            "header": header,
            "pieces": {},
            "at": time.time(),
        }
        pieces = kept["pieces"] = kept["pieces"] | {str(number): header["text"]}
        if any(str(n) not in pieces for n in range(1, total + 1)):
            self.store.save("parts", kept)
            return Verdict("hold", f"part {number} of {total}; waiting for the rest")
        verdict = self.admit(
            header | {"text": joint.join(pieces[str(n)] for n in range(1, total + 1))}
        )
        self.store.drop("parts", key)
        return verdict

    def keep_note(self, header: Record) -> Verdict:
        key = key_of(
            "note", header["from"], self.me, f"{header['id']}{header.get('part', [''])[0]}"
        )
        with self.locked():
            if not self.store.find("notes", key):
                self.store.save("notes", header | {"key": key, "at": time.time()})
                for old in self.store.all("notes")[:-20]:  # they stay visible in the chat
                    self.store.drop("notes", old["key"])
        return Verdict("ignore", "a note, kept for my next turn")

    # --- Admitting and holding. Callers hold the lock. ---

    def counters(self) -> Record:
        fresh: Record = {
            "key": "guard",
            "order": 0.0,
            "resumed": 0.0,
            "tidied": 0.0,
            "loose": "loose",
            "wakes": [],
        }
        fresh |= {"tasks": {}, "told": {}, "turn": {}}
        stored = self.store.load("", "guard") or {}
        return fresh | {
            name: value for name, value in stored.items() if type(value) is type(fresh.get(name))
        }

    def mark_told(self, task: str) -> None:
        """People have heard that this task is held, from me or a teammate."""
        with self.locked():
            counters = self.counters()
            self.store.save(
                "",
                counters | {"told": dict([*counters["told"].items(), (task, time.time())][-200:])},
            )

    def seen(self) -> dict[str, float]:
        """When each recent message without an id of ours came. Apart from the counters, which every wake rewrites."""
        return dict((self.store.load("", "seen") or {}).get("marks", {}))

    def remember(self, *marks: str) -> None:
        seen = self.seen() | dict.fromkeys(marks, time.time())
        self.store.save("", {"key": "seen", "marks": dict(list(seen.items())[-200:])})

    def renew_loose_task(self, persons_task: str) -> None:
        """Untracked messages share one task, and so one budget, until a person speaks."""
        counters = self.counters()
        if counters["loose"] in counters["tasks"]:
            with self.locked():
                self.store.save("", self.counters() | {"loose": f"u{persons_task}"})

    def awaited(self, peer: str = "") -> list[Record]:
        """My requests that have no result yet, oldest first."""
        requests = [
            sent
            for sent in self.store.all("sent")
            if sent["kind"] == "request" and peer in ("", sent["to"])
        ]
        return [
            sent
            for sent in requests
            if not sent["reply"] and not self.store.find("inbox", result_key(sent))
        ]

    def admit(self, header: Record) -> Verdict:
        """Record a whole message as queued or held, tied to the request that it answers."""
        peer, counters = header["from"], self.counters()
        if "kind" not in header:
            reached = [
                sent
                for sent in self.awaited(peer)
                if sent.get("posted") or not sent.get("undelivered")
            ]
            oldest = min(reached, key=lambda sent: bool(sent.get("overdue")), default=None)
            fields = (
                {"kind": "result", "id": oldest["id"]}
                if oldest
                else {"kind": "request", "id": f"m{header['message_id']}"}
            )
            header = header | fields | {"untracked": True}
        item: Record = header | {"to": self.me, "at": time.time()}
        item.setdefault("key", key_of(item["kind"], peer, self.me, item["id"]))
        item |= {
            "task": header.get("task") or counters["loose"],
            "order": max(counters["order"] + 0.001, time.time()),
        }
        origin_id = header.get("parent", "") if item["kind"] == "request" else item["id"]
        origin = self.store.find("sent", key_of("request", self.me, peer, origin_id)) or {}
        item["session"] = origin.get("session")
        if origin and item["kind"] != "request":
            item |= {name: origin[name] for name in ("task", "serves", "channel")} | {
                "asked": origin["text"][:80]
            }
        held = self.reason_to_hold(counters, item["task"])
        self.store.save(
            "inbox", item := item | {"state": "held" if held else "queued", "held": held}
        )
        if origin and item["kind"] == "result":
            self.store.close("sent", origin | {"outcome": item.get("status") or "done"})
        self.store.save(
            "", self.counted(counters, [] if held else [item]) | {"order": item["order"]}
        )
        if held:
            reasons = {
                "pause": "the team is paused",
                "budget": "its task's budget is spent",
                "hourly": "hourly cap reached",
            }
            return Verdict("hold", f"{reasons[held]}; /team resume releases it", about=item)
        return Verdict(
            "wake",
            f"a {item['kind']} from {peer}",
            "" if self.queue else self.begin_turn([item]),
            item,
        )

    def reason_to_hold(self, counters: Record, task: str) -> str:
        if self.paused():
            return "pause"
        if counters["tasks"].get(task, 0) >= self.budget:
            return "budget"
        return (
            "hourly"
            if sum(wake > time.time() - 3600 for wake in counters["wakes"]) >= self.hourly_cap
            else ""
        )

    def counted(self, counters: Record, items: list[Record]) -> Record:
        tasks = dict(counters["tasks"])
        for item in items:
            tasks[item["task"]] = (
                tasks.pop(item["task"], 0) + 1
            )  # the busiest tasks stay last, and so are kept
        wakes = [wake for wake in counters["wakes"] if wake > time.time() - 3600] + [
            int(time.time())
        ] * len(items)
        return counters | {
            "tasks": dict(list(tasks.items())[-200:]),
            "wakes": wakes[-self.hourly_cap :],
        }

    def paused(self) -> bool:
        return self.store.path("", "paused").exists()

    def obey(self, verb: str, about: Record, task: str = "") -> Verdict:
        """Carry out pause, resume, or release: a reply to a notice, which frees its task and lifts no pause."""
        about, freed = about | {"kind": "command", "verb": verb}, []
        if verb == "pause":
            self.store.save("", {"key": "paused", "at": time.time()})
        elif verb == "resume":
            freed = self.release()
            self.store.drop("", "paused")
        elif verb == "release" and task and not self.paused():
            freed = self.release(task)
        about["released"] = [item["id"] for item in freed]
        if freed and not self.queue:
            return Verdict(
                "wake", f"resumed, releasing {len(freed)} held", self.begin_turn(freed), about
            )
        return Verdict("ignore", f"a team command: {verb}", about=about)

    def release(self, task: str = "") -> list[Record]:
        """Renew the limits and queue what is held: of one task, of the cap named `hourly`, or of all."""
        held = [item for item in self.store.all("inbox") if item["state"] == "held"]
        freed = [item for item in held if task in ("", item["task"], item["held"])]
        counters = self.counters()
        for by_task in "tasks", "told":
            counters[by_task] = {
                name: value for name, value in counters[by_task].items() if task not in ("", name)
            }
        self.store.save("", self.counted(counters | {"wakes": [], "resumed": time.time()}, freed))
        for item in freed:
            self.store.save("inbox", item | {"state": "queued", "held": ""})
        return freed

    # --- Turns ---

    def notes(self) -> str:
        """Teammates' notes since the last turn, each given out once."""
        notes = [
            note
            for note in self.store.all("notes")
            if note.get("fetched") or not (self.queue and note["files"])
        ]
        for note in notes:
            self.store.close("notes", note | {"text": note["text"][:200]})
        return "".join(
            f"[Note from {n['from']}, owed no reply]\n{n.get('remarks', '')}{n['text']}\n\n"
            for n in notes
        )

    def served_by(self, item: Record) -> str:
        """The key of the request that a turn woken by this item serves."""
        if item["kind"] == "request":
            return "" if item.get("reply") else str(item["key"])
        return str(item.get("serves") or "")

    def finish(self, item: Record) -> None:
        """After its turn, a request stays open until it is answered. All else is closed."""
        if item["kind"] == "request" and not (item.get("reply") or item.get("untracked")):
            self.store.save("inbox", item | {"state": "open"})
        else:
            self.close(item)

    def close(self, item: Record) -> None:
        self.store.close("inbox", item | {"state": "done", "text": item["text"][:200]})

    def owed(self) -> list[Record]:
        """What waits for a turn or for my result, in order. Closes what has been answered meanwhile."""
        waiting = []
        for item in self.store.all("inbox"):
            if item["state"] == "open" and self.store.find("sent", result_key(item)):
                self.close(item)
            else:
                waiting.append(item)
        return waiting

    def begin_turn(self, items: list[Record]) -> str:
        """With no keeper, a wake is the turn: the sender takes its task from here."""
        texts, counters = [], self.counters()
        for item in items:
            carried = "\n[The whole of it is in the message's file.]" * (
                item.get("body") in ("text", "zip")
            )
            texts.append(heading(item, automatic=False) + item["text"] + carried)
            if item["kind"] != "person":
                self.finish(item)
        serves = self.served_by(items[0]) if len(items) == 1 else ""
        turn = {"task": items[-1]["task"], "serves": serves, "channel": items[-1]["channel"]}
        if abs(time.time() - counters["tidied"]) > 60:
            counters["tidied"] = time.time()
            self.owed()
        self.store.save("", counters | {"turn": turn})
        return self.notes() + "\n\n".join(texts)


# ==================================================================================================
# teamwire/scripts/relay_guard.py
# ==================================================================================================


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
