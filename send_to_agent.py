#!/usr/bin/env python3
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
import binascii
import contextlib
import gc
import hashlib
import io
import json
import os
import re
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

# --- Shared: send_to_agent.py and relay_guard.py repeat this section word for word ---

VERSION = "0.1.0"
STATE_FORMAT = 1
LIBRARY = Path(__file__).resolve().with_name("lib")  # where `apply` puts the dependencies
if LIBRARY.is_dir() and str(LIBRARY) not in sys.path:
    sys.path.append(str(LIBRARY))

Record = dict[str, Any]
REF_FIELDS = ("task", "parent", "after", "status", "reply", "body", "moved")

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


class TeamError(Exception):
    """Says what happened and what to do next."""

    exit_code = 2


class ConfigError(TeamError):
    """Bad input or configuration."""


def redact(text: str) -> str:
    return re.sub(r"\d{4,}(:|%3A)[\w-]{6,}|\b[\w-]{20,40}\.[\w-]{5,8}\.[\w-]{20,}", "<token>", text)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:10]


def version() -> str:
    script = Path(__file__)
    source = script.read_bytes().replace(b"\r\n", b"\n")
    return f"{script.name} {VERSION} ({hashlib.sha256(source).hexdigest()[:12]})"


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


def key_of(kind: str, sender: str, receiver: str, handoff_id: str) -> str:
    return f"{kind}.{sender}.{receiver}.{handoff_id}"


def result_key(request: Record) -> str:
    return key_of("result", request["to"], request["from"], request["id"])


class Store:
    """One agent's state: a JSON file per record, with open work kept apart from closed."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def path(self, folder: str, key: str) -> Path:
        # Closed records are spread over 256 folders, so that finding and pruning cost the same at any age.
        return self.root.joinpath(
            folder, digest(key)[:2] if folder == "closed" else "", f"{key}.json"
        )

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
                f"{path} has state format {stored_format}, but this script reads format {STATE_FORMAT}. "
                "Upgrade Teamwire and run `setup_team.py apply`."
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
        return self.load(folder, key) or self.load("closed", key)

    def all(self, folder: str) -> list[Record]:
        """The records of a folder, oldest first."""
        loaded = (self.load(folder, path.stem) for path in (self.root / folder).glob("*.json"))
        return sorted(
            filter(None, loaded), key=lambda record: (record.get("order", 0), record.get("at", 0))
        )

    def save(self, folder: str, record: Record) -> None:
        text = json.dumps({"format": STATE_FORMAT, **record}, ensure_ascii=False)
        write_whole(self.path(folder, record["key"]), f"{text}\n".encode(errors="backslashreplace"))

    def drop(self, folder: str, key: str) -> None:
        self.path(folder, key).unlink(missing_ok=True)

    def close(self, folder: str, record: Record) -> None:
        self.save("closed", record)
        self.drop(folder, record["key"])
        shelf = self.path("closed", record["key"]).parent
        if len(os.listdir(shelf)) > 48:
            with contextlib.suppress(FileNotFoundError):  # another process is pruning too
                for old in sorted(shelf.iterdir(), key=os.path.getmtime)[:-32]:
                    (self.root / "uploads" / old.stem).unlink(missing_ok=True)
                    old.unlink()


class Team:
    """The team as one agent sees it, read from an env file."""

    def __init__(self, path: str | Path | None = None, me: str | None = None) -> None:
        self.path = Path(
            path or os.environ.get("AGENTS_ENV") or LIBRARY.with_name("agents.env")
        ).expanduser()
        self.values = read_env(self.path)
        self.names = self.need("TEAM_AGENTS").lower().replace(",", " ").replace(";", " ").split()
        for name in self.names:
            if not re.fullmatch(r"[a-z][a-z0-9_-]{0,31}", name) or self.names.count(name) > 1:
                raise ConfigError(
                    f"TEAM_AGENTS in {self.path} cannot hold {name!r}. Give each agent a name of its own: "
                    "up to 32 letters, digits, - or _, starting with a letter."
                )
        if not (me or self.get("AGENT_NAME")):
            raise ConfigError(f"{self.path} has no AGENT_NAME. Say who you are with --as NAME.")
        self.me = self.member(me or self.get("AGENT_NAME"))
        self.hub = self.member(self.get("TEAM_HUB")) if self.get("TEAM_HUB") else ""
        self.platform = self.get("TEAM_PLATFORM", "telegram").lower()
        if self.platform not in ("telegram", "discord"):
            raise ConfigError(
                f"TEAM_PLATFORM in {self.path} is {self.platform!r}. Set it to telegram or discord."
            )
        states = (
            self.path.absolute().parent
            / Path(self.get("AGENT_STATE_DIR", "teamwire-state")).expanduser()
        )
        self.store = Store(states / self.me)

    def get(self, key: str, default: str = "") -> str:
        return self.values.get(key.upper().replace("-", "_")) or default

    def need(self, key: str, pattern: str = r".+") -> str:
        value, setting = self.get(key), key.upper().replace("-", "_")
        if not re.fullmatch(pattern, value, re.ASCII):
            problem = "malformed" if value else "missing"
            raise ConfigError(
                f"{setting} is {problem} in {self.path}. Mend the team file, and run setup_team.py apply."
            )
        return value

    def number(self, key: str, default: float) -> float:
        return float(self.need(key, r"(?=.*[1-9])\d{1,9}(\.\d+)?")) if self.get(key) else default

    def member(self, name: str) -> str:
        if name.strip().lower() not in self.names:
            raise ConfigError(
                f"No agent is named {name[:40]!r}. Choose one of: {', '.join(self.names)}."
            )
        return name.strip().lower()

    def may_talk_to(self, peer: str) -> bool:
        return peer != self.me and self.hub in ("", self.me, peer)

    def username(self, name: str) -> str:
        return self.need(f"{name}_USERNAME", r"@?\w+").lstrip("@")

    def topic(self, name: str) -> str:
        return self.need(f"{name}_TOPIC_ID", r"\d+") if self.get(f"{name}_TOPIC_ID") else ""

    def bot_id(self, name: str) -> str:
        """The id that was set, else the one that a token starts with: in digits on Telegram, base64 on Discord."""
        head = re.split("[:.]", self.get(f"{name}_BOT_TOKEN"))[0]
        if not head.isdigit():
            with contextlib.suppress(ValueError):
                head = binascii.a2b_base64(head + "==").decode("ascii")
        return (
            head
            if head.isdigit() and not self.get(f"{name}_BOT_ID")
            else self.need(f"{name}_BOT_ID", r"\d+")
        )

    def group_id(self) -> str:
        """The Telegram group's id, which changes when the group becomes a supergroup."""
        configured = self.need("TELEGRAM_GROUP_ID", r"-?\d+")
        moved = self.store.load("", f"moved{configured}")
        return str(moved["to"]) if moved else configured


# --- End of the shared section ---

LONGEST_WAIT = 30  # seconds that one command may spend on the platform's "retry after"
TAIL_LETTERS = str.maketrans(" \n\t", "snt")

Upload = tuple[str, bytes]  # a file's name and content


class Refused(TeamError):
    """The platform or the team's rules said no, and would again."""

    exit_code = 3


class NotDelivered(TeamError):
    exit_code = 4

    def __init__(self, message: str, retry_after: float = 1) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class OutcomeUnknown(NotDelivered):
    exit_code = 5


# --- The envelope ---


def units(text: str) -> int:
    """Length in UTF-16 units, the strictest way that a platform counts."""
    return len(text.encode("utf-16-le")) // 2


def clip(text: str, room: int) -> str:
    return text[:room].encode("utf-16-le")[: room * 2].decode("utf-16-le", errors="ignore")


def split(text: str, room: int) -> list[str]:
    """Pieces that join back into the text, cut after a line where one ends late enough."""
    pieces = []
    while text:
        piece = clip(text, room)
        if piece != text and piece.rfind("\n") > len(piece) * 0.9:
            piece = piece[: piece.rfind("\n") + 1]
        pieces.append(piece)
        text = text[len(piece) :]
    return pieces


def tail_of(piece: str) -> str:
    """Platforms trim the end of a message, so its last blanks travel in the header, as letters."""
    return piece[len(piece.rstrip()) :].translate(TAIL_LETTERS)


def envelope(mention: str, message: Record, piece: str, part: str = "") -> str:
    fields = {name: message.get(name) for name in REF_FIELDS}
    fields |= {
        "tail": tail_of(piece),
        "attempt": message["attempts"] if message["attempts"] > 1 else "",
    }
    ref = "".join(f" {name} {value}" for name, value in fields.items() if value)
    lines = [
        mention,
        f"FROM: {message['from']}",
        f"TO: {message['to']}",
        f"REF: {message['kind']} {message['id']}{ref}",
    ]
    return "\n".join(filter(None, [*lines, part, "CONTENT:", piece.rstrip()]))


def pack(chat: Chat, text: str, files: Sequence[Upload]) -> tuple[Record, Upload | None]:
    """Make one unit of a message: its fields, and the one file that carries what the chat would not."""
    if not files and chat.carries(text, chat.text_room, chat.most_parts):
        return {"text": text}, None
    opening = chat.altered.sub(" ", clip(text, chat.caption_room // 2)).rstrip()
    if not files:
        return {"text": opening, "body": "text"}, ("message.txt", text.encode())
    if len(files) == 1 and chat.carries(text, chat.caption_room, 1):
        return {"text": text, "body": "file"}, files[0]
    import zipfile

    bundle = io.BytesIO()
    with zipfile.ZipFile(bundle, "w") as archive:
        archive.writestr("message.txt", text)
        for number, (name, content) in enumerate(files, 1):
            archive.writestr(f"{number}/{name}", content)
    return {"text": opening, "body": "zip"}, ("message.zip", bundle.getvalue())


# --- The platforms ---


class Chat:
    """What differs between platforms. Each room leaves 330 units for the longest header."""

    text_room: int
    caption_room: int
    most_parts: int
    largest_file: int  # what the peer's bot can download
    altered: re.Pattern[str]  # characters that the platform drops or changes
    fixes: dict[str, str]  # by a word or code in the platform's error

    def __init__(self, team: Team) -> None:
        self.team = team
        self.token = team.need(f"{team.me}_BOT_TOKEN", r"[\w:.=-]+")
        self.retry_after = 5.0  # by the last answer's header, for a 429 whose body does not say

    def mention(self, name: str) -> str:
        raise NotImplementedError

    def post(self, message: Record, text: str, upload: Upload | None) -> str:
        """One attempt to post in the receiver's topic. Returns the chat's id for the message."""
        raise NotImplementedError

    def carries(self, text: str, room: int, parts: int) -> bool:
        if len(text) > room * parts or self.altered.search(text):
            return False
        pieces = split(text, room)
        return len(pieces) <= parts and all(
            re.fullmatch("[snt]{0,24}", tail_of(piece)) for piece in pieces
        )

    def texts(self, message: Record) -> list[str]:
        mention = self.mention(message["to"]) if message["kind"] in ("request", "result") else ""
        pieces = split(message["text"], self.text_room) or [""]
        labels = [
            f"Part {n}/{len(pieces)}" if len(pieces) > 1 else "" for n in range(1, len(pieces) + 1)
        ]
        return [
            envelope(mention, message, piece, label)
            for piece, label in zip(pieces, labels, strict=True)
        ]

    def call(self, url: str, **options: Any) -> tuple[int, Record | None]:
        """The status and JSON body of one POST. No text of an exception is passed on: it may hold the token."""
        import requests
        from urllib3.exceptions import MaxRetryError

        service, timeout = self.team.platform.title(), self.team.number("TEAM_HTTP_TIMEOUT", 30)
        try:
            response = requests.post(
                url, timeout=(min(timeout, 10), timeout), allow_redirects=False, **options
            )
        except ValueError:
            raise ConfigError(
                f"{service.upper()}_API_URL in {self.team.path} is not a web address."
            ) from None
        except requests.RequestException as error:
            if error.args and isinstance(
                error.args[0], MaxRetryError
            ):  # urllib3's word for "never connected"
                raise NotDelivered(f"could not connect to {service}.") from None
            raise OutcomeUnknown(
                f"{service} gave no answer, and may or may not have the message.", 5
            ) from None
        with contextlib.suppress(KeyError, ValueError):
            self.retry_after = int(response.headers["Retry-After"])
        try:
            body = dict(response.json())
        except (ValueError, TypeError):
            body = None
        if response.status_code >= 500 or (response.status_code < 300 and body is None):
            raise OutcomeUnknown(
                f"{service} failed (HTTP {response.status_code}), and may have the message.", 5
            )
        return response.status_code, body

    def failure(self, status: int, said: str, wait: object, peer: str, place: str) -> TeamError:
        service = self.team.platform.title()
        if status == 429:
            seconds = max(0.1, wait if isinstance(wait, int | float) else self.retry_after)
            return NotDelivered(
                f"{service} limits this bot's posts, and asks for a wait of {seconds:g} s.", seconds
            )
        fix = next(
            (fix for sign, fix in self.fixes.items() if sign in said.lower()),
            "Run `setup_team.py check`.",
        )
        keys = {
            "ME": self.team.me.upper().replace("-", "_"),
            "PEER": peer.upper().replace("-", "_"),
        }
        said = redact(" ".join(said.replace(self.token, "<token>").split()))[:200]
        return Refused(f'{service} said "{said}". ' + fix.format(peer=peer, place=place, **keys))


class Telegram(Chat):
    text_room, caption_room, most_parts, largest_file = 4096 - 330, 1024 - 330, 1, 20 * 2**20
    altered = re.compile("[\x00-\x09\x0b-\x1f\u2028-\u202e\u030a\u0333\u033f\u200e\u200f]")
    fixes = {
        "thread not found": "{peer}'s topic {place} is gone. Delete {PEER}_TOPIC_ID and run `setup_team.py apply`.",
        "topic_closed": "{peer}'s topic {place} is closed. Reopen it, or change {PEER}_TOPIC_ID.",
        "chat not found": "Check TELEGRAM_GROUP_ID, and add this bot to the group.",
        "unauthorized": "{ME}_BOT_TOKEN is wrong or revoked. Copy it again from BotFather.",
        "not found": "Check {ME}_BOT_TOKEN and TELEGRAM_API_URL.",
        "rights": "Allow this bot to send messages and files in the group.",
        "forbidden": "Add this bot to the group again, with the right to post.",
    }

    def mention(self, name: str) -> str:
        return f"@{self.team.username(name)}"

    def url(self, route: str, prefix: str = "") -> str:
        base = self.team.get("TELEGRAM_API_URL", "https://api.telegram.org").rstrip("/")
        return f"{base}/{prefix}bot{self.token}/{route}"

    def post(self, message: Record, text: str, upload: Upload | None) -> str:
        peer, group = message["to"], self.team.group_id()
        topic = message.get("topic", self.team.topic(peer))
        if group != (
            configured := self.team.get("TELEGRAM_GROUP_ID")
        ):  # tell a peer that missed the move
            text = re.sub(
                r"(?m)^REF: .*",
                lambda ref: f"{ref[0]} moved {configured.lstrip('-')}",
                text,
                count=1,
            )
        fields: Record = {"chat_id": int(group)}
        if topic not in ("", "1"):  # General is topic 1, which the API accepts only as no topic
            fields["message_thread_id"] = int(topic)
        if upload:
            fields |= {"caption": text, "disable_content_type_detection": "true"}
            status, body = self.call(
                self.url("sendDocument"), data=fields, files={"document": upload}
            )
        else:
            fields |= {"text": text, "link_preview_options": {"is_disabled": True}}
            status, body = self.call(self.url("sendMessage"), json=fields)
        body = body or {}
        hints: Record = body.get("parameters") or {}
        posted: Record = body["result"] if isinstance(body.get("result"), dict) else {}
        if str(hints.get("migrate_to_chat_id", group)) != group:
            moved = {
                "key": f"moved{self.team.get('TELEGRAM_GROUP_ID')}",
                "to": hints["migrate_to_chat_id"],
            }
            self.team.store.save("", moved)
            raise NotDelivered("the group has become a supergroup, with a new id.", 0)
        if not body.get("ok"):
            said = str(body.get("description", f"HTTP {status}"))
            raise self.failure(status, said, hints.get("retry_after"), peer, topic)
        if (
            "message_thread_id" in fields
            and "chat" in posted
            and not posted.get("message_thread_id")
        ):
            chat = (self.call(self.url("getChat"), json={"chat_id": int(group)})[1] or {}).get(
                "result"
            )
            if isinstance(chat, dict) and "type" in chat and not chat.get("is_forum"):
                raise Refused(
                    f"the group is not a forum, so this was posted outside {peer}'s topic. Turn on Topics."
                )
        return str(posted.get("message_id", ""))


class Discord(Chat):
    text_room, caption_room, most_parts, largest_file = 2000 - 330, 2000 - 330, 5, 10 * 2**20
    altered = re.compile("[\x00-\x08\x0b-\x1f\u2028-\u202e]")
    fixes = {
        "http 401": "{ME}_BOT_TOKEN is wrong or revoked. Reset it in the Developer Portal.",
        "code 10003": "Channel {place} does not exist. Check DISCORD_CHANNEL_ID and {PEER}_TOPIC_ID.",
        "code 50001": "This bot has no access to channel {place}. Invite it, and give it View Channel there.",
        "code 50013": "Give this bot Send Messages, Send Messages in Threads and Attach Files in channel {place}.",
        "code 50083": "Thread {place} is archived or locked. Reopen it, or change {PEER}_TOPIC_ID.",
        "code 160005": "Thread {place} is locked. Unlock it, or change {PEER}_TOPIC_ID.",
        "code 50008": "{place} is a forum or no text channel. Set DISCORD_CHANNEL_ID to a text channel or one post.",
        "code 40058": "{place} is a forum channel. Set DISCORD_CHANNEL_ID to a text channel or one forum post.",
        "not from the api": "Check DISCORD_API_URL.",
        "cloudflare": "Cloudflare is blocking this address. Do not retry for an hour, which would prolong the ban.",
    }

    def mention(self, name: str) -> str:
        return f"<@{self.team.bot_id(name)}>"

    def messages_url(self, channel: str) -> str:
        base = self.team.get("DISCORD_API_URL", "https://discord.com/api/v10").rstrip("/")
        return f"{base}/channels/{channel}/messages"

    def headers(self) -> dict[str, str]:
        return {
            "Authorization": f"Bot {self.token}",
            "User-Agent": f"DiscordBot (teamwire, {VERSION})",
        }

    def post(self, message: Record, text: str, upload: Upload | None) -> str:
        peer = message["to"]
        channel = message.get("topic", self.team.topic(peer)) or message.get("channel")
        channel = channel or self.team.need("DISCORD_CHANNEL_ID", r"\d+")
        pinged = [self.team.bot_id(peer)] if text.startswith("<@") else []
        # A retry keeps its nonce, so Discord stores it once. A repeat of what was posted needs a new one.
        nonce = digest(
            message["key"], message.get("posted"), re.sub(r" attempt \d+", "", text, count=1)
        )
        fields = {"content": text, "nonce": nonce, "enforce_nonce": True, "flags": 4}
        fields["allowed_mentions"] = {"parse": [], "users": pinged, "replied_user": False}
        url, headers = self.messages_url(channel), self.headers()
        if upload:
            form = {"payload_json": json.dumps(fields)}
            status, body = self.call(url, headers=headers, data=form, files={"files[0]": upload})
        else:
            status, body = self.call(url, headers=headers, json=fields)
        if body is None or body.get("code") == 40333:
            said = (
                f"HTTP {status}, from Cloudflare"
                if status in (403, 429)
                else f"HTTP {status}, not from the API"
            )
            raise self.failure(403, said, None, peer, channel)
        if status >= 300:
            said = f"{body.get('message')} (HTTP {status}, code {body.get('code')})"
            raise self.failure(status, said, body.get("retry_after"), peer, channel)
        return str(body.get("id", ""))


def chat_of(team: Team) -> Chat:
    return Discord(team) if team.platform == "discord" else Telegram(team)


# --- What this message is: its turn, kind and id ---


def live_keeper(store: Store) -> Record | None:
    """The keeper's mark, if one runs beside this agent. It renews the mark every few seconds."""
    keeper = store.load("", "keeper")
    return (
        keeper if keeper and time.time() - store.path("", "keeper").stat().st_mtime < 30 else None
    )


def current_turn(store: Store, keeper: Record | None, turn_id: str, request_id: str) -> Record:
    if turn_id == "new":
        return {}
    if not keeper:
        return dict((store.load("", "guard") or {}).get("turn") or {})
    running = store.all("turns")
    named = [turn for turn in running if turn["id"] == turn_id or not turn_id]
    if request_id or len(named) == 1 or not (running or turn_id):
        return named[0] if len(named) == 1 else {}
    choices = (
        "; ".join(f"--turn {turn['id']} if you are {turn['about']}" for turn in running)
        or "--turn new"
    )
    raise ConfigError(
        f"cannot tell which of your running turns this is. Run it again with {choices}."
    )


def request_to_answer(team: Team, peer: str, turn: Record, request_id: str) -> Record | None:
    key = key_of("request", peer, team.me, request_id) if request_id else turn.get("serves") or ""
    ours = re.fullmatch(re.escape(key_of("request", peer, team.me, "")) + r"\w+", key)
    return team.store.find("inbox", key) if ours else None


def choose_kind(team: Team, text: str, kind: str, has_files: bool, owed: bool) -> str:
    if kind != "result" and not has_files and is_courtesy(text, team.names):
        return "note"
    if not kind and owed and text.rstrip().endswith(("?", "？")):
        raise ConfigError(
            "this reads as a question. Add --ask if it is one, or --result if it is your answer."
        )
    return kind or ("result" if owed else "ask")


def compose(team: Team, draft: Record, kind: str, turn: Record, request: Record | None) -> Record:
    """Give a draft its kind, id and task."""
    peer = draft["to"]
    if kind == "result" and not request:
        inbox = team.store.all("inbox")
        owed = [item["id"] for item in inbox if (item["kind"], item["from"]) == ("request", peer)]
        advice = (
            f"Name one with --result ID: {', '.join(owed[:20])}."
            if owed
            else "Send it with --ask or --no-reply."
        )
        raise ConfigError(f"there is no such request from {peer} to answer. {advice}")
    if kind == "result" and request:
        fields = {
            "kind": "result",
            "id": request["id"],
            "task": request["task"],
            "channel": request.get("channel"),
        }
    else:
        # A turn that is run again after a crash gives the same text the same id.
        handoff_id = (
            digest(turn["id"], kind, draft["digest"]) if turn.get("id") else os.urandom(5).hex()
        )
        fields = {
            "kind": "note" if kind == "note" else "request",
            "id": handoff_id,
            "channel": turn.get("channel"),
        }
        fields["task"] = turn.get("task") or os.urandom(4).hex()
    fields["session"] = turn.get("session")
    if fields["kind"] == "request":
        served = turn.get("serves") or ""
        fields |= {"serves": served, "parent": served.rpartition(".")[2]}
        fields |= {"turn": turn.get("id"), "reply": "no" if kind == "no-reply" else ""}
    return {"key": key_of(fields["kind"], team.me, peer, fields["id"]), **fields, **draft}


def earlier_attempt(store: Store, command: str, turn: Record) -> Record | None:
    """What this same command left behind when it could not confirm its post, if it can still mean that."""
    unsure = store.load("unsure", command)
    if not unsure or time.time() - unsure["at"] > 86400:
        return None
    message = store.find("sent", unsure["message"]["key"]) or dict(unsure["message"])
    if message["kind"] == "result":
        served = (turn.get("serves") or "").removeprefix(
            key_of("request", message["to"], message["from"], "")
        )
        if (
            not served.isalnum() or served == message["id"]
        ):  # this turn serves no other request from that peer
            return message
        if turn.get("id") or message.get("posted"):
            return None  # the earlier result is posted, or a keeper will see to it
        ids = f"--result {message['id']} to repeat it, or --result {served}"
        raise ConfigError(f"the same words, as an earlier result, were never confirmed. Add {ids}.")
    if message["kind"] == "request" and not store.find("inbox", result_key(message)):
        return message if not turn.get("id") or turn["serves"] == message["serves"] else None
    return (
        message
        if not turn.get("id") and turn.get("task", message["task"]) == message["task"]
        else None
    )


def check_limits(team: Team, task: str) -> None:
    """Where Hermes gives the guard no door, the sender is what stops a loop."""
    wakes = (team.store.load("", "guard") or {}).get("tasks", {}).get(task, 0)
    if team.store.load("", "paused") or wakes >= team.number("TEAM_TASK_BUDGET", 60):
        raise Refused(
            "the team is paused or this task's budget is spent. End your turn; a person can /team resume."
        )


# --- Sending ---


def take_slots(team: Team, count: int) -> bool:
    """Claim room in this minute's posts. Claims come before counting, so that two senders need no lock."""
    folder = team.store.root / "posts"
    folder.mkdir(parents=True, exist_ok=True)
    claims = [folder / f"{time.time():.0f}-{os.urandom(4).hex()}" for _ in range(count)]
    for claim in claims:
        claim.touch()
    slots = list(folder.glob("[0-9]*-*"))
    expired = [slot for slot in slots if abs(time.time() - int(slot.name.split("-")[0])) > 62]
    fits = len(slots) - len(expired) <= max(count, team.number("TEAM_POSTS_PER_MINUTE", 18))
    for slot in expired + ([] if fits else claims):
        slot.unlink(missing_ok=True)
    return fits


def index_post(team: Team, message: Record) -> None:
    """Tell reaction_feedback.py, by the chat's message id, which conversation a handoff was sent from."""
    group, folder = (
        team.group_id() if team.platform == "telegram" else "",
        team.store.root / "posted",
    )
    channel = (
        message.get("channel")
        or team.topic(team.me)
        or ("1" if group else team.get("DISCORD_CHANNEL_ID"))
    )
    # The keeper's results have no session. They come from where the asker's request was served.
    origin = message.get("session") or {
        "chat_id": group,
        "thread_id": channel,
        "user_id": team.bot_id(message["to"]),
    }
    entry = {"format": STATE_FORMAT, "group": group, "text": message["text"][:200]}
    entry |= {"origin": {name: origin.get(name) for name in ("chat_id", "thread_id", "user_id")}}
    folder.mkdir(mode=0o700, exist_ok=True)
    for message_id in filter(str.isdigit, message["message_ids"]):
        (folder / f"{message_id}.json").write_text(
            json.dumps(entry | {k: message[k] for k in ("kind", "to", "at")})
        )
    if len(os.listdir(folder)) > 250:
        for old in sorted(folder.iterdir(), key=os.path.getmtime)[:-200]:
            old.unlink()


def post(team: Team, message: Record, patience: float = 0) -> None:
    """Post a recorded message. Only what certainly did not arrive is tried again, for `patience` seconds."""
    chat, upload, give_up = chat_of(team), None, time.time() + patience
    if message.get("upload"):
        upload = (message["upload"], (team.store.root / "uploads" / message["key"]).read_bytes())
    posted = []
    for text in chat.texts(message):
        for tries_left in (2, 1, 0):
            try:
                posted.append(chat.post(message, text, upload))
                break
            except NotDelivered as error:
                if (
                    isinstance(error, OutcomeUnknown)
                    or not tries_left
                    or time.time() + error.retry_after > give_up
                ):
                    raise
                time.sleep(error.retry_after)
    message |= {"posted": time.time(), "message_ids": posted, "waiting": False}
    if message.get("session") or message["kind"] == "result":
        with contextlib.suppress(
            OSError, TeamError
        ):  # it is posted, and only a reaction's way back is at stake
            index_post(team, message)


def deliver(team: Team, message: Record, keeper: Record | None) -> None:
    """Record, post, and record the outcome. What is left unposted is the keeper's to finish."""
    store = team.store
    earlier = [sent for sent in store.all("sent") if sent["to"] == message["to"]] if keeper else []
    earlier = [sent for sent in earlier if sent["key"] != message["key"]]
    if message["kind"] == "request" and not message["attempts"]:
        requests = [sent for sent in earlier if sent["kind"] == "request"]
        unseen = [
            sent["id"] for sent in requests if not (sent.get("receipt") or sent.get("overdue"))
        ]
        message["after"] = unseen[-1] if unseen else ""
    message |= {"attempts": message["attempts"] + 1, "retry_at": time.time() + 120}
    store.save("sent", message)
    try:
        parts = len(chat_of(team).texts(message))
        if keeper and (any(sent.get("waiting") for sent in earlier) or not take_slots(team, parts)):
            message["attempts"] -= 1
            raise NotDelivered("it waits in line behind this bot's other posts.", 0)
        post(team, message, LONGEST_WAIT)
    except NotDelivered as error:
        undelivered = message["attempts"] <= 1 and not isinstance(error, OutcomeUnknown)
        message |= {
            "waiting": True,
            "undelivered": undelivered,
            "retry_at": time.time() + error.retry_after,
        }
        with contextlib.suppress(
            OSError
        ):  # it is recorded already, and the caller must hear of the post's fate
            store.save("sent", message)
        advice = (
            "It is saved, and will be posted for you: end your turn."
            if keeper
            else "Run the same command again."
        )
        error.args = (f"{error} {advice} {message['to']} will wake only once.",)
        raise
    except TeamError:
        if message["attempts"] == 1:
            store.drop("sent", message["key"])
            (store.root / "uploads" / message["key"]).unlink(missing_ok=True)
        raise
    # Only a keeper would hear the receipt that closes a --no-reply request.
    stays_open = message["kind"] == "request" and (not message["reply"] or store.load("", "keeper"))
    with contextlib.suppress(OSError):  # it is posted: a full disk now must not read as a failure
        (store.save if stays_open else store.close)("sent", message)


def read_limited(path: str, limit: int) -> bytes:
    try:
        with open(0 if path == "-" else os.path.expanduser(path), "rb") as source:
            content = source.read(limit + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if len(content) > limit:
        raise ConfigError(
            f"{path} is over {limit // 2**20} MiB, which a peer cannot download. Send its path."
        )
    return content


def without_tokens(team: Team, text: str) -> str:
    """Masks the tokens that this agent knows, and so, unlike `redact`, nothing that only looks like one."""
    for token in (
        value for key, value in team.values.items() if key.endswith("_BOT_TOKEN") and len(value) > 8
    ):
        text = text.replace(token, "<token>")
    return text


def prepare(
    team: Team, peer: str, text: str, attach: Sequence[str], failed: bool
) -> tuple[Record, Upload | None]:
    """Check a message against the team's rules and the platform's limits, and make its draft."""
    chat, peer = chat_of(team), team.member(peer)
    if peer == team.me:
        raise ConfigError(
            f"you are {peer}. Choose one of: {', '.join(filter(team.may_talk_to, team.names))}."
        )
    if not team.may_talk_to(peer):
        raise Refused(
            f"members talk only to the hub, {team.hub}. Ask {team.hub} to pass it on to {peer}."
        )
    if not text.strip() and not attach:
        raise ConfigError(
            "the text is empty. Give it as TEXT, with --file FILE, or on standard input."
        )
    if re.search("[\ud800-\udfff]", text):
        raise ConfigError(
            "the text is not UTF-8. Save it as UTF-8, or send the file with --attach."
        )
    files = [(Path(path).name, read_limited(path, chat.largest_file)) for path in attach]
    if any(
        without_tokens(team, part) != part
        for part in [text, *(data.decode("latin-1") for _, data in files)]
    ):
        raise Refused("the message holds a bot token, which must stay out of the chat. Remove it.")
    fields, upload = pack(chat, text, files)
    if upload and not 0 < len(upload[1]) <= chat.largest_file:
        raise ConfigError(
            f"a peer can download 1 byte to {chat.largest_file // 2**20} MiB. Send less, or a path."
        )
    contents = [(name, hashlib.sha256(content).digest()) for name, content in files]
    fields |= {
        "from": team.me,
        "to": peer,
        "status": "failed" if failed else "",
        "upload": upload and upload[0],
    }
    return fields | {
        "digest": digest(peer, text, contents, failed),
        "at": time.time(),
        "attempts": 0,
    }, upload


def send(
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
) -> Record:
    """Send one message and return its record. `kind` is ask, no-reply, result, note, or empty to work it out."""
    store, mark = team.store, live_keeper(team.store)
    keeper = mark if mark and mark.get("runs_turns", mark["gate"] == "full") else None
    if kind not in ("", "ask", "no-reply", "result", "note") or (
        (failed or request_id) and kind not in ("", "result")
    ):
        raise ConfigError(
            "the kind is ask, no-reply, result or note, and only a result can fail or name an id."
        )
    draft, upload = prepare(team, peer, text, attach, failed)
    command, turn = (
        digest(kind, request_id, draft["digest"]),
        current_turn(store, keeper, turn_id, request_id),
    )
    request = request_to_answer(team, draft["to"], turn, request_id)
    answer = request and store.find("sent", result_key(request))
    owed = request is not None and (not answer or answer["digest"] == draft["digest"])
    kind = choose_kind(team, text, "result" if failed or request_id else kind, bool(attach), owed)
    message = (not request_id and earlier_attempt(store, command, turn)) or compose(
        team, draft, kind, turn, request
    )
    message = store.find("sent", message["key"]) or message
    if message["digest"] != draft["digest"]:
        raise Refused(
            f"request {message['id']} already has your result. Send anything more with --no-reply."
        )
    if mark and not keeper and message["kind"] == "request":
        check_limits(team, message["task"])
    if dry_run:
        return message | {"envelopes": chat_of(team).texts(message)}
    answered = message["kind"] == "request" and store.find("inbox", result_key(message))
    if message.get("posted") or answered:
        message |= {"repeated": True, "answered": bool(answered)}
    else:
        store.save("unsure", {"key": command, "message": message, "at": time.time()})
        if upload:
            write_whole(store.root / "uploads" / message["key"], upload[1])
        deliver(team, message, keeper)
    store.drop("unsure", command)
    return message


def describe(message: Record) -> str:
    """One line for the agent: what happened, and what to do next."""
    peer, kind = message["to"], message["kind"]
    if "envelopes" in message:
        return "\n".join(
            [
                f"Dry run, nothing sent. This {kind} would be posted for {peer}:",
                *message["envelopes"],
            ]
        )
    advice = {
        "request": f"End your turn now: {peer}'s result will wake you. Do not wait, poll or send it again.",
        "result": "That closes the request, and no reply will come. Send nothing more about it.",
        "note": f"It wakes nobody: {peer} sees it on its next turn. It answers no request; --result does.",
    }
    next_step = (
        "No answer will come, so do not wait for one." if message.get("reply") else advice[kind]
    )
    if message.get("answered"):
        next_step = (
            "Its result has come, so nothing was sent. To ask anew, run the command once more."
        )
    verb = "Already posted" if message.get("repeated") else "Posted"
    return f"{verb} {'failed ' if message['status'] else ''}{kind} {message['id']} for {peer}. {next_step}"


def explain(error: TeamError | OSError) -> tuple[str, int]:
    """The same for a failure, with its exit code."""
    if isinstance(error, OSError):
        return (
            f"Nothing sent: cannot use {error.filename or 'the state folder'} ({error.strerror}). Mend that.",
            2,
        )
    opening = {3: "Refused", 4: "Not posted", 5: "Delivery unknown"}.get(
        error.exit_code, "Nothing sent"
    )
    return redact(f"{opening}: {error}"), error.exit_code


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
