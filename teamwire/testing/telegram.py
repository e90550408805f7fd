"""A stand-in for Telegram's Bot API, with its limits, its quirks and its exact refusals."""

import copy
import json
import math
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Self

from teamwire.testing.loopback import (
    Fault,
    Faults,
    Json,
    LoopbackService,
    Request,
    Response,
    Upload,
    as_downloaded,
    withhold_answer,
)
from teamwire.testing.telegram_group import OWNER_ID, Bot, Post, TelegramGroup, person, text_fields
from teamwire.testing.telegram_text import MarkupError, is_blank, render

__all__ = ["Bot", "FakeTelegram"]

MAX_LENGTH = {"text": 4096, "caption": 1024}
MAX_TEXT_BYTES = 32768
MAX_WITH_LINKS = 9500  # roughly, by the maintainer's word
MAX_COMMANDS = 100
MAX_DESCRIPTION = 256
TOPIC_CACHE_SECONDS = 60
MAX_UPLOAD = 50 * 2**20
MAX_DOWNLOAD = 20 * 2**20
# The method `_NAME` serves each.
_METHODS = """
    get_me get_chat get_chat_member_count get_chat_member get_chat_administrators get_file
    get_webhook_info set_webhook delete_webhook get_updates set_my_commands
    create_forum_topic reopen_forum_topic send_message send_document
    edit_message_text delete_message
"""
_ADMIN_RIGHTS = """
    can_be_edited is_anonymous can_manage_chat can_delete_messages can_manage_video_chats
    can_restrict_members can_promote_members can_change_info can_invite_users can_post_stories
    can_edit_stories can_delete_stories
"""
_GIFT_TYPES = "unlimited_gifts limited_gifts unique_gifts premium_subscription gifts_from_channels"
_SECOND_POLLER = (
    "Conflict: terminated by other getUpdates request; "
    "make sure that only one bot instance is running"
)
_WEBHOOK_SET = (
    "Conflict: can't use getUpdates method while webhook is active; "
    "use deleteWebhook to delete the webhook first"
)


class Refusal(Exception):
    def __init__(self, status: int, description: str, parameters: Json | None = None) -> None:
        self.status = status
        self.body: Json = {"ok": False, "error_code": status, "description": description}
        if parameters:
            self.body["parameters"] = parameters


def _bad(reason: str, **parameters: int) -> Refusal:
    return Refusal(400, f"Bad Request: {reason}", parameters)


@dataclass
class _Call:
    """One call's arguments. A form carries only strings, so each is read as its type."""

    bot: Bot
    params: Json
    files: Mapping[str, Upload]
    lost: bool

    def number(self, name: str) -> int:
        value = str(self.params.get(name, ""))
        return int(value) if re.fullmatch(r"-?\d+", value) else 0

    def flag(self, name: str) -> bool:
        return str(self.params.get(name)).lower() in ("true", "yes", "1")

    def structure(self, name: str) -> Any:
        value = self.params.get(name)
        try:
            return json.loads(value) if isinstance(value, str) else value
        except ValueError:
            raise _bad(f"can't parse {name.replace('_', ' ')} JSON object") from None

    def scope(self) -> str:
        """The type of the scope of a menu. There is one group, so its id adds nothing."""
        return str((self.structure("scope") or {}).get("type", "default"))

    def content(self, key: str) -> Json:
        source = str(self.params.get(key) or "")
        if re.search("[\ud800-\udfff]", source):
            raise _bad("strings must be encoded in UTF-8")
        if len(source.encode()) > MAX_TEXT_BYTES:
            raise _bad("text is too long")
        explicit = self.structure("entities" if key == "text" else "caption_entities")
        try:
            text, entities = render(source, self.params.get("parse_mode") or "", explicit)
        except MarkupError as error:
            raise _bad(f"can't parse entities: {error}") from None
        if key == "text" and is_blank(text):
            raise _bad("text must be non-empty" if source else "message text is empty")
        if len(text) > MAX_LENGTH[key]:
            raise _bad("message is too long" if key == "text" else "message caption is too long")
        if len(text) + sum(len(entity.get("url", "")) for entity in entities) > MAX_WITH_LINKS:
            raise _bad("ENTITIES_TOO_LONG")
        for url in (entity["url"] for entity in explicit or [] if entity["type"] == "text_link"):
            if re.match(r"https?://[^./?#\[]*([/?#]|$)", url):  # a host with no dot
                raise _bad(f"entity URL '{url}' is invalid: Wrong HTTP URL")
        markup = self.structure("reply_markup")
        return text_fields(text, entities, key) | ({"reply_markup": markup} if markup else {})


def _cleaned_name(name: str) -> str:
    stem, dot, extension = name.rpartition(".")
    if not stem:
        stem, extension = name, ""
    spaced = (re.sub(r"""[<>:"/\\|?*&`']""", " ", part) for part in (stem, extension))
    stem, extension = (part.strip(" .") for part in spaced)
    return dot.join(filter(None, (stem[:64], extension[:16])))


def _membership(bot: Bot) -> Json:
    if bot.banned:
        return {"status": "kicked", "user": bot.user, "until_date": 0}
    if not bot.member:
        return {"status": "left", "user": bot.user}
    if bot.muted:
        return {
            "status": "restricted",
            "user": bot.user,
            "is_member": True,
            "can_send_messages": False,
        }
    if not bot.admin:
        return {"status": "member", "user": bot.user}
    return _as_admin(bot.user) | {"can_manage_topics": bot.can_manage_topics}


def _as_admin(user: Json) -> Json:
    rights = dict.fromkeys(_ADMIN_RIGHTS.split(), False) | {"can_manage_chat": True}
    return {"status": "administrator", "user": user, **rights}


class FakeTelegram(TelegramGroup, LoopbackService):
    """One group and its bots: over HTTP inside a `with` block, or serverless through `call`.

    `posts_per_minute=20` turns on Telegram's flood limit for each bot in the group. Edits and
    new topics count as posts.
    """

    def __init__(
        self, posts_per_minute: int | None = None, clock: Callable[[], float] = time.time
    ) -> None:
        TelegramGroup.__init__(self, clock)
        LoopbackService.__init__(self)
        self.posts_per_minute = posts_per_minute
        self.longest_poll: float = 50  # seconds; Telegram may answer before a poll's timeout
        self.calls: list[tuple[str, str, Json]] = []
        self._serves_files = True
        self._local_folder: Path | None = None
        self._faults = Faults()
        self._post_times: dict[Bot, list[float]] = defaultdict(list)
        self._topics_looked_up: dict[tuple[Bot, int], float] = defaultdict(lambda: -math.inf)
        self._waiting_polls: Counter[Bot] = Counter()
        self._methods: dict[str, Callable[[_Call], Any]] = {
            **{name.replace("_", ""): getattr(self, f"_{name}") for name in _METHODS.split()},
            "answercallbackquery": lambda call: True,
            "setmessagereaction": lambda call: bool(
                self._named_post(call, "message to react not found")
            ),
            "sendchataction": lambda call: bool(self._reach(call)),  # true even for a deleted topic
            "getmycommands": lambda call: call.bot.menus.get(call.scope(), []),
            "setmyshortdescription": lambda call: True,
        }

    @property
    def url(self) -> str:
        return self.origin

    @classmethod
    def for_one_bot(cls) -> tuple[Self, Bot]:
        """With the flood limit, and an admin bot as BotFather makes it: it hears no other bot."""
        chat = cls(posts_per_minute=20)
        bot = chat.add_bot("team")
        bot.privacy, bot.bot_to_bot = True, False
        return chat, bot

    def self_host(self, local_folder: Path | None = None) -> None:
        """Serve no files, like a server of one's own. With `--local`, that leaves them on disk."""
        self._serves_files = False
        self._local_folder = local_folder

    def fail_next(self, method: str, fault: Fault, times: int = 1, bot: Bot | None = None) -> None:
        """Spoil the next calls of a method. The method "download" stands for fetching a file."""
        with self._changed:
            self._faults.plan(method, bot.id if bot else None, fault, times)

    def call(
        self,
        token: str,
        method: str,
        params: Json | None = None,
        files: Mapping[str, tuple[Any, ...]] | None = None,
    ) -> tuple[int, Json]:
        """One Bot API call, with files as (name, bytes).

        A withheld answer raises TimeoutError or ConnectionError.
        """
        params = params or {}
        uploads = {field: Upload(*upload) for field, upload in (files or {}).items()}
        try:
            with self._changed:
                bot = self._authorize(token)
                fault = self._begin(bot, method, params)
                if method.lower() not in self._methods:
                    raise Refusal(404, "Not Found: method not found")
                call = _Call(bot, params, uploads, lost=fault == "lost")
                result = copy.deepcopy(self._methods[method.lower()](call))
        except Refusal as refusal:
            return refusal.status, refusal.body
        withhold_answer(fault)
        return 200, {"ok": True, "result": result}

    def respond(self, request: Request) -> Response:
        if route := re.fullmatch(r"/bot([^/]*)/(\w+)", request.path):
            status, body = self.call(route[1], route[2], request.params, request.files)
            wait = body.get("parameters", {}).get("retry_after")
            return Response(status, body, {"Retry-After": str(wait)} if wait else {})
        try:
            return Response(200, self._download(request.path))
        except Refusal as refusal:
            return Response(refusal.status, refusal.body)

    # What calls have in common

    def _authorize(self, token: str) -> Bot:
        bot_id, colon, _ = token.partition(":")
        if not colon or len(token) > 80 or token.startswith("0"):
            raise Refusal(401, "Unauthorized: invalid token specified")
        if not bot_id.isdecimal():
            raise Refusal(421, "Misdirected Request: unallowed token specified")
        bot = self.bots.get(int(bot_id))
        if bot is None or bot.token != token:
            raise Refusal(401, "Unauthorized")
        return bot

    def _begin(self, bot: Bot, method: str, params: Json) -> Fault | None:
        self.calls.append((bot.username, method, params))
        fault = self._faults.take(method, bot.id)
        if isinstance(fault, tuple):
            raise Refusal(*fault)
        return fault

    def _reach(self, call: _Call) -> Json:
        """The chat that a call names, if its bot may use it."""
        chat_id = call.number("chat_id")
        if not call.params.get("chat_id"):
            raise _bad("chat_id is empty")
        if chat_id in self._former_ids:
            raise _bad(
                "group chat was upgraded to a supergroup chat", migrate_to_chat_id=self.group_id
            )
        if chat_id != self.group_id:
            private = (post for (scope, _), post in self._posts.items() if scope == call.bot.id)
            if not any(post.message["chat"]["id"] == chat_id for post in private):
                raise _bad("chat not found")
        elif call.bot.banned:
            raise Refusal(403, "Forbidden: bot was kicked from the supergroup chat")
        elif not call.bot.member:
            raise Refusal(403, "Forbidden: bot is not a member of the supergroup chat")
        return self._chat(chat_id)

    def _post_in(self, chat: Json, bot: Bot, message_id: int) -> Post | None:
        return self._posts.get((bot.id if chat["type"] == "private" else 0, message_id))

    def _named_post(self, call: _Call, missing: str) -> Post:
        post = self._post_in(self._reach(call), call.bot, call.number("message_id"))
        if post is None:
            raise _bad(missing)
        return post

    # Reading

    def _get_me(self, call: _Call) -> Json:
        reads_all = not call.bot.privacy
        return call.bot.user | {"can_join_groups": True, "can_read_all_group_messages": reads_all}

    def _get_chat(self, call: _Call) -> Json:
        gifts = dict.fromkeys(_GIFT_TYPES.split(), False)
        return self._reach(call) | {
            "accent_color_id": 0,
            "max_reaction_count": 11,
            "accepted_gift_types": gifts,
        }

    def _get_chat_member_count(self, call: _Call) -> int:
        self._reach(call)
        return 1 + self.bystanders + sum(bot.in_group for bot in self.bots.values())

    def _get_chat_member(self, call: _Call) -> Json:
        self._reach(call)
        user_id = call.number("user_id")
        if user_id <= 0:
            raise _bad("invalid user_id specified")
        if user_id in self.bots:
            return _membership(self.bots[user_id])
        return {"status": "member", "user": person(user_id)}

    def _get_chat_administrators(self, call: _Call) -> list[Json]:
        self._reach(call)
        is_anonymous = OWNER_ID in self.anonymous_admins
        owner = {"status": "creator", "user": person(OWNER_ID), "is_anonymous": is_anonymous}
        members = [_membership(call.bot)]  # other bots are not listed
        members += [
            _as_admin(person(user_id)) | {"is_anonymous": True}
            for user_id in self.anonymous_admins - {OWNER_ID}
        ]
        admins = [member for member in members if member["status"] == "administrator"]
        return [*admins, owner]

    def _get_webhook_info(self, call: _Call) -> Json:
        bot = call.bot
        info = {
            "url": bot.webhook_url,
            "has_custom_certificate": False,
            "pending_update_count": len(bot.updates),
        }
        return info | ({"allowed_updates": bot.allowed_updates} if bot.allowed_updates else {})

    def _get_file(self, call: _Call) -> Json:
        file_id = str(call.params.get("file_id"))
        if file_id not in self._files:
            raise _bad("invalid file_id")
        if len(self.file_bytes(file_id)) > MAX_DOWNLOAD:
            raise _bad("file is too big")
        path = Path("documents", file_id)
        if self._local_folder:
            path = self._local_folder / call.bot.token / path
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self.file_bytes(file_id))
        return self._describe_file(file_id) | {"file_path": path.as_posix()}

    def _download(self, path: str) -> bytes:
        route = re.fullmatch(r"/file/bot([^/]*)/documents/(.+)", path)
        if not (self._serves_files and route and route[2] in self._files):
            raise Refusal(404, "Not Found")
        with self._changed:
            bot = self._authorize(route[1])
            fault = self._begin(bot, "download", {"file_id": route[2]})
        withhold_answer(fault)
        return as_downloaded(self.file_bytes(route[2]), fault)

    # Polling

    def _set_webhook(self, call: _Call) -> bool:
        """Nothing is pushed: the updates wait for whoever plays Telegram's part in that."""
        self._delete_webhook(call)
        call.bot.webhook_url = str(call.params.get("url", ""))
        return True

    def _delete_webhook(self, call: _Call) -> bool:
        call.bot.webhook_url = ""
        if call.flag("drop_pending_updates"):
            call.bot.updates.clear()
        return True

    def _get_updates(self, call: _Call) -> list[Json]:
        bot = call.bot
        offset = call.number("offset")
        if bot.webhook_url:
            raise Refusal(409, _WEBHOOK_SET)
        allowed = call.structure("allowed_updates")
        if allowed is not None:
            bot.allowed_updates = allowed
        while bot.updates and bot.updates[0]["update_id"] < offset:
            bot.updates.popleft()
        if not bot.updates and call.number("timeout"):
            self._wait_for_updates(bot, call.number("timeout"))
        return list(islice(bot.updates, call.number("limit") or 100))

    def _wait_for_updates(self, bot: Bot, seconds: int) -> None:
        self._waiting_polls[bot] += 1
        mine = self._waiting_polls[bot]
        self._changed.notify_all()
        longest = min(seconds, self.longest_poll)
        self._changed.wait_for(lambda: bot.updates or self._waiting_polls[bot] != mine, longest)
        if self._waiting_polls[bot] != mine:
            raise Refusal(409, _SECOND_POLLER)

    # Writing

    def _set_my_commands(self, call: _Call) -> bool:
        commands = call.structure("commands")
        if len(commands) > MAX_COMMANDS:
            raise _bad("BOT_COMMANDS_TOO_MUCH")
        if not all(re.fullmatch("[a-z0-9_]{1,32}", entry["command"]) for entry in commands):
            raise _bad("BOT_COMMAND_INVALID")
        lengths = [len(entry["description"].strip()) for entry in commands]
        if 0 in lengths:
            raise _bad("command description must be non-empty")
        if max(lengths, default=0) > MAX_DESCRIPTION:
            raise _bad(f"command description length must not exceed {MAX_DESCRIPTION}")
        call.bot.menus[call.scope()] = commands
        return True

    def _create_forum_topic(self, call: _Call) -> Json:
        if not self._reach(call).get("is_forum"):
            raise _bad("the chat is not a forum")
        if not (call.bot.admin and call.bot.can_manage_topics):
            raise _bad("not enough rights to create a topic")
        name = str(call.params.get("name", "")).strip()[:128]
        if not name:
            raise _bad("title must be non-empty")
        self._count_post(call.bot)
        topic = self._open_topic(name, call.bot.user)
        return {"message_thread_id": topic, **self.topics[topic].creation["forum_topic_created"]}

    def _reopen_forum_topic(self, call: _Call) -> bool:
        self._reach(call)
        topic = self.topics.get(call.number("message_thread_id"))
        if topic and not topic.is_managed_by(call.bot):
            raise _bad("not enough rights to close or open the topic")
        if not (topic and topic.closed):
            raise _bad("TOPIC_NOT_MODIFIED" if topic else "TOPIC_ID_INVALID")
        topic.closed = False
        return True

    def _send_message(self, call: _Call) -> Json:
        return self._send(call, self._reach(call), call.content("text"))

    def _send_document(self, call: _Call) -> Json:
        chat = self._reach(call)
        field = str(call.params.get("document", "document")).removeprefix("attach://")
        upload = call.files.get(field)
        if upload is None:
            raise _bad("there is no document in the request")
        if not upload.data:
            raise _bad("file must be non-empty")
        if len(upload.data) > MAX_UPLOAD:
            raise Refusal(413, "Request Entity Too Large")
        document = {
            "file_name": _cleaned_name(upload.name),
            "mime_type": upload.content_type,
            **self.upload(upload.data),
        }
        return self._send(call, chat, {"document": document, **call.content("caption")})

    def _send(self, call: _Call, chat: Json, content: Json) -> Json:
        topic = self._topic(call, chat)
        target = self._reply_target(call, chat)
        is_private = chat["type"] == "private"
        if not is_private:
            if call.bot.muted:
                what = "documents" if "document" in content else "text messages"
                raise _bad(f"not enough rights to send {what} to the chat")
            self._count_post(call.bot)
        private_with = call.bot if is_private else None
        post = self._post(call.bot.user, chat, content, topic, target, private_with, call.lost)
        return post.message

    def _topic(self, call: _Call, chat: Json) -> int | None:
        topic = call.number("message_thread_id")
        if not topic or not chat.get("is_forum"):
            return None
        is_cached = self._clock() - self._topics_looked_up[call.bot, topic] < TOPIC_CACHE_SECONDS
        if topic not in self.topics:
            raise _bad("TOPIC_DELETED" if is_cached else "message thread not found")
        if not is_cached:
            self._topics_looked_up[call.bot, topic] = self._clock()
        if self.topics[topic].closed and not self.topics[topic].is_managed_by(call.bot):
            raise _bad("TOPIC_CLOSED")
        return topic

    def _reply_target(self, call: _Call, chat: Json) -> Json | None:
        reply = call.structure("reply_parameters") or {}
        message_id = int(reply.get("message_id", call.number("reply_to_message_id")))
        if post := self._post_in(chat, call.bot, message_id):
            return post.message
        option = "allow_sending_without_reply"
        may_be_missing = reply.get(option, call.flag(option))
        if message_id and not may_be_missing:
            raise _bad("message to be replied not found")
        return None

    def _count_post(self, bot: Bot) -> None:
        if self.posts_per_minute is None:
            return
        now = self._clock()
        recent = self._post_times[bot] = [at for at in self._post_times[bot] if at > now - 60]
        if len(recent) >= self.posts_per_minute:
            wait = math.ceil(recent[0] + 60 - now)
            raise Refusal(429, f"Too Many Requests: retry after {wait}", {"retry_after": wait})
        recent.append(now)

    def _edit_message_text(self, call: _Call) -> Json:
        post = self._named_post(call, "message to edit not found")
        content = call.content("text")
        if post.message["from"]["id"] != call.bot.id:
            raise _bad("message can't be edited")
        editable = ("text", "entities", "reply_markup")
        if all(post.message.get(key) == content.get(key) for key in editable):
            raise _bad(
                "message is not modified: specified new message content and reply markup are "
                "exactly the same as a current content and reply markup of the message"
            )
        if post.message["chat"]["type"] != "private":
            self._count_post(call.bot)
        return self._rewrite(post, content)

    def _delete_message(self, call: _Call) -> bool:
        gone = self._named_post(call, "message to delete not found")
        self._posts = {key: post for key, post in self._posts.items() if post is not gone}
        self.messages[:] = [message for message in self.messages if message is not gone.message]
        return True
