"""Posts a recorded message."""

from __future__ import annotations

import contextlib
import io
import json
import os
import re
import time
from collections.abc import Sequence
from typing import Any

from teamwire.core.errors import ConfigError, NotDelivered, OutcomeUnknown, Refused, TeamError
from teamwire.core.secrets import redact
from teamwire.core.store import STATE_FORMAT, Record
from teamwire.core.team import Team
from teamwire.core.text import clip, digest, split
from teamwire.core.version import VERSION
from teamwire.protocol.envelope import Upload, envelope, tail_of

LONGEST_WAIT = 30  # seconds that one command may spend on the platform's "retry after"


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
