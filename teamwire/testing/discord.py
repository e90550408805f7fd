"""A stand-in for Discord's REST API, with its limits, its quirks and its error codes."""

import copy
import json
import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from teamwire.testing.discord_guild import (
    OWNER_ID,
    Bot,
    ChannelType,
    DiscordGuild,
    Permission,
    is_thread,
    person,
)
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

__all__ = ["Bot", "FakeDiscord", "Permission"]

API_PATH = "/api/v10"
MAX_CONTENT = 2000
MAX_NONCE = 25
MAX_FILES = 10
MAX_UPLOAD = 20 * 2**20
MAX_REQUEST = 25 * 2**20
NONCE_SECONDS = 180  # Discord says only "the past few minutes"
_CONTENT_INTENT_FLAG = 1 << 19
_VIA = {"Via": "1.1 google"}  # on every answer that is Discord's own, and not Cloudflare's
_CLOUDFLARE_PAGE = Response(
    429,
    b"<!DOCTYPE html><html><head><title>Access denied | Cloudflare</title></head>"
    b"<body>Error 1015</body></html>",
    {"Content-Type": "text/html; charset=UTF-8", "Retry-After": "3600"},
)
_BAN_AS_JSON = Response(
    429, {"message": "You are being blocked from our API.", "code": 0}, {"Retry-After": "3600"}
)

_MY_REACTION = "/channels/{channel_id}/messages/{message_id}/reactions/{emoji}/@me"
# Named as in Discord's OpenAPI file. The method `_NAME` serves each.
OPERATIONS = {
    "get_my_user": "GET /users/@me",
    "get_my_application": "GET (/oauth2)?/applications/@me",
    "list_my_guilds": "GET /users/@me/guilds",
    "get_guild": "GET /guilds/{guild_id}",
    "get_guild_member": "GET /guilds/{guild_id}/members/{user_id}",
    "list_guild_roles": "GET /guilds/{guild_id}/roles",
    "list_guild_channels": "GET /guilds/{guild_id}/channels",
    "get_active_guild_threads": "GET /guilds/{guild_id}/threads/active",
    "create_dm": "POST /users/@me/channels",
    "get_channel": "GET /channels/{channel_id}",
    "update_channel": "PATCH /channels/{channel_id}",
    "trigger_typing_indicator": "POST /channels/{channel_id}/typing",
    "list_messages": "GET /channels/{channel_id}/messages",
    "create_message": "POST /channels/{channel_id}/messages",
    "get_message": "GET /channels/{channel_id}/messages/{message_id}",
    "update_message": "PATCH /channels/{channel_id}/messages/{message_id}",
    "delete_message": "DELETE /channels/{channel_id}/messages/{message_id}",
    "add_my_message_reaction": f"PUT {_MY_REACTION}",
    "delete_my_message_reaction": f"DELETE {_MY_REACTION}",
    "create_thread": "POST /channels/{channel_id}/threads",
    "create_thread_from_message": "POST /channels/{channel_id}/messages/{message_id}/threads",
    "list_application_commands": "GET /applications/{application_id}/commands",
    "create_application_command": "POST /applications/{application_id}/commands",
}
_ROUTES = {
    name: re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", route))
    for name, route in OPERATIONS.items()
}


class Refusal(Exception):
    def __init__(self, status: int, message: str, details: Json | None = None) -> None:
        body = {"message": message, "code": 0, **(details or {})}
        headers = dict(_VIA)
        if status == 429:
            scope = body.pop("scope", "global" if body.get("global") else "user")
            body = {"retry_after": 1.0, **body, "global": scope == "global"}
            headers |= {
                "Retry-After": str(math.ceil(body["retry_after"])),
                "X-RateLimit-Scope": scope,
            }
            if scope == "global":
                headers["X-RateLimit-Global"] = "true"
            else:
                remaining, reset = (1, 0.001) if scope == "shared" else (0, body["retry_after"])
                headers |= {
                    "X-RateLimit-Remaining": str(remaining),
                    "X-RateLimit-Reset-After": str(reset),
                }
        self.response = Response(status, body, headers)


def _cleaned_name(name: str) -> str:
    kept = re.sub(r"[^\w.-]", "", name.replace(" ", "_"), flags=re.ASCII)
    return kept.lstrip("_") or "unknown"


def _refuse(status: int, code: int, message: str) -> Refusal:
    return Refusal(status, message, {"code": code})


def _invalid(field: str, code: str, message: str) -> Refusal:
    errors = {field: {"_errors": [{"code": code, "message": message}]}}
    return Refusal(400, "Invalid Form Body", {"code": 50035, "errors": errors})


def _check_length(params: Json, field: str, limit: int) -> None:
    if len(str(params.get(field) or "")) > limit:
        raise _invalid(field, "BASE_TYPE_MAX_LENGTH", f"Must be {limit} or fewer in length.")


def _check_message(params: Json, files: Mapping[str, Upload]) -> None:
    _check_length(params, "content", MAX_CONTENT)
    _check_length(params, "nonce", MAX_NONCE)
    allowed = params.get("allowed_mentions") or {}
    if allowed.get("users") and "users" in (allowed.get("parse") or []):
        reason = 'parse:["users"] and users: [ids...] are mutually exclusive.'
        raise _invalid("allowed_mentions", "MESSAGE_ALLOWED_MENTIONS_PARSE_EXCLUSIVE", reason)
    if len(files) > MAX_FILES:
        raise _invalid(
            "attachments", "BASE_TYPE_MAX_LENGTH", f"Must be {MAX_FILES} or fewer in length."
        )
    sizes = [len(upload.data) for upload in files.values()]
    if max(sizes, default=0) > MAX_UPLOAD or sum(sizes) > MAX_REQUEST:
        raise _refuse(413, 40005, "Request entity too large")
    if not (str(params.get("content") or "").strip() or files or params.get("embeds")):
        raise _refuse(400, 50006, "Cannot send an empty message")


def _read_params(request: Request) -> Json:
    params = dict(request.params)
    if not request.malformed:
        with suppress(ValueError, TypeError):
            params.update(json.loads(params.pop("payload_json", "{}")))
            return params
    raise _refuse(400, 50109, "The request body contains invalid JSON.")


def _route(request: Request) -> tuple[str, Json]:
    for name, route in _ROUTES.items():
        if found := route.fullmatch(f"{request.verb} {request.path.removeprefix(API_PATH)}"):
            return name, found.groupdict()
    raise _refuse(404, 0, "404: Not Found")


@dataclass
class _Call:
    bot: Bot
    params: Json  # the body, the query and the ids in the path
    files: Mapping[str, Upload]
    lost: bool


class FakeDiscord(DiscordGuild, LoopbackService):
    """One guild and its bots: over HTTP inside a `with` block, or serverless through `call`.

    `posts_per_five_seconds=5` turns on Discord's usual limit for each bot in each channel.
    """

    def __init__(
        self, posts_per_five_seconds: int | None = None, clock: Callable[[], float] = time.time
    ) -> None:
        DiscordGuild.__init__(self, clock)
        LoopbackService.__init__(self)
        self.posts_per_five_seconds = posts_per_five_seconds
        self.gateway_url = ""  # set by whatever serves the gateway socket
        self.calls: list[tuple[str, str, Json]] = []
        self._faults = Faults("cloudflare", "banned")
        self._post_times: dict[tuple[str, str], list[float]] = defaultdict(list)
        self._nonces: dict[tuple[str, str], tuple[float, Json]] = {}

    @property
    def url(self) -> str:
        return self.origin + API_PATH

    def fail_next(self, method: str, fault: Fault, times: int = 1, bot: Bot | None = None) -> None:
        """Spoil the next calls of one of OPERATIONS, such as "create_message", or of "download".

        A tuple's third item joins the error's body:
        {"code": 50013}, or {"retry_after": 1.5, "scope": "shared"}.
        """
        if method not in (*OPERATIONS, "download"):
            raise ValueError(
                f"No operation named {method!r}. Choose one of: download, {', '.join(OPERATIONS)}."
            )
        with self._lock:
            self._faults.plan(method, bot.id if bot else None, fault, times)

    def call(
        self,
        token: str,
        route: str,
        params: Json | None = None,
        files: Mapping[str, tuple[Any, ...]] | None = None,
    ) -> tuple[int, Any]:
        """One call, such as "GET /users/@me".

        A withheld answer raises TimeoutError or ConnectionError.
        """
        verb, path = route.split()
        headers = {"authorization": f"Bot {token}", "user-agent": "DiscordBot (teamwire, 1)"}
        uploads = {field: Upload(*upload) for field, upload in (files or {}).items()}
        return self.respond(Request(verb, path, headers, params or {}, uploads))[:2]

    def respond(self, request: Request) -> Response:
        try:
            with self._lock:
                if request.path.startswith("/attachments/"):
                    return self._download(request)
                return self._serve(request)
        except Refusal as refusal:
            return refusal.response

    def bot_with(self, token: str) -> Bot | None:
        return next((bot for bot in self.bots.values() if bot.token == token), None)

    # What calls have in common

    def _serve(self, request: Request) -> Response:
        if not request.headers.get("user-agent", "").startswith("DiscordBot ("):
            return Response(403, {"message": "internal network error", "code": 40333})
        operation, ids = _route(request)
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        bot = self.bot_with(token)
        if scheme != "Bot" or bot is None:
            raise _refuse(401, 0, "401: Unauthorized")
        params = _read_params(request) | ids
        self.calls.append((bot.username, operation, params))

        def perform(lost: bool) -> Response:
            result = getattr(self, f"_{operation}")(_Call(bot, params, request.files, lost))
            if result is None:
                return Response(204, b"", _VIA)
            status = 201 if operation.startswith("create_thread") else 200
            return Response(status, copy.deepcopy(result), _VIA)

        return self._unless_spoiled(self._faults.take(operation, bot.id), perform)

    def _download(self, request: Request) -> Response:
        attachment = re.fullmatch(r"/attachments/\d+/(\d+)/.+", request.path)
        if not attachment or attachment[1] not in self._files or "hm" not in request.params:
            return Response(404, b"This content is no longer available.")
        fault = self._faults.take("download", "")
        content = as_downloaded(self.file_bytes(attachment[1]), fault)
        return self._unless_spoiled(fault, lambda _: Response(200, content))

    def _unless_spoiled(self, fault: Fault | None, perform: Callable[[bool], Response]) -> Response:
        if fault in ("cloudflare", "banned"):
            return _CLOUDFLARE_PAGE if fault == "cloudflare" else _BAN_AS_JSON
        if isinstance(fault, tuple):
            raise Refusal(*fault)
        response = perform(fault == "lost")
        withhold_answer(fault)
        return response

    def _check_guild(self, call: _Call) -> None:
        if call.params["guild_id"] != self.guild_id or not call.bot.member:
            raise _refuse(404, 10004, "Unknown Guild")

    def _may(self, call: _Call, permission: Permission) -> bool:
        return permission in self.permissions(call.bot, self._get_channel(call)["id"])

    def _require(self, call: _Call, permission: Permission) -> None:
        if not self._may(call, permission):
            raise _refuse(403, 50013, "Missing Permissions")

    def _stored(self, call: _Call, message_id: object) -> Json | None:
        message = self._by_id.get(str(message_id))
        if message and message["channel_id"] == self._get_channel(call)["id"]:
            return message
        return None

    # Reading

    def _get_my_user(self, call: _Call) -> Json:
        return call.bot.user

    def _get_my_application(self, call: _Call) -> Json:
        return {
            "id": call.bot.id,
            "name": call.bot.name,
            "description": "",
            "icon": None,
            "verify_key": "0" * 64,
            "bot_public": False,
            "bot_require_code_grant": False,
            "owner": person(OWNER_ID),
            "bot": call.bot.user,
            "flags": _CONTENT_INTENT_FLAG if call.bot.message_content else 0,
        }

    def _list_my_guilds(self, call: _Call) -> list[Json]:
        permissions = str(call.bot.permissions.value)
        guild = {"id": self.guild_id, "name": "Team", "permissions": permissions}
        return [guild] if call.bot.member else []

    def _get_guild(self, call: _Call) -> Json:
        self._check_guild(call)
        members = 1 + self.bystanders + sum(bot.member for bot in self.bots.values())
        counts = {"approximate_member_count": members} if call.params.get("with_counts") else {}
        return {"id": self.guild_id, "name": "Team", "owner_id": OWNER_ID} | counts

    def _get_guild_member(self, call: _Call) -> Json:
        self._check_guild(call)
        user_id = call.params["user_id"]
        if user_id in self.bots and not self.bots[user_id].member:
            raise _refuse(404, 10007, "Unknown Member")
        return self.member(user_id)

    def _list_guild_roles(self, call: _Call) -> list[Json]:
        self._check_guild(call)
        return self.roles()

    def _list_guild_channels(self, call: _Call) -> list[Json]:
        self._check_guild(call)
        return [each for each in self.guild_channels() if self.can_see(call.bot, each["id"])]

    def _get_active_guild_threads(self, call: _Call) -> Json:
        self._check_guild(call)
        return {"threads": self.active_threads(call.bot), "members": [], "has_more": False}

    def _get_channel(self, call: _Call) -> Json:
        channel = self.channels.get(call.params["channel_id"])
        if channel is None:
            raise _refuse(404, 10003, "Unknown Channel")
        if not self.can_see(call.bot, channel["id"]):
            raise _refuse(403, 50001, "Missing Access")
        return channel

    def _get_message(self, call: _Call) -> Json:
        message = self._stored(call, call.params["message_id"])
        if message is None:
            raise _refuse(404, 10008, "Unknown Message")
        return self._as_seen_by(call.bot, message)

    def _list_messages(self, call: _Call) -> list[Json]:
        if not self._may(call, Permission.READ_MESSAGE_HISTORY):
            return []
        after = int(call.params.get("after", 0))
        before = int(call.params.get("before", 2**64))
        limit = int(call.params.get("limit", 50))
        channel_id = call.params["channel_id"]
        here = (message for message in self.messages if message["channel_id"] == channel_id)
        found = [message for message in here if after < int(message["id"]) < before]
        page = found[:limit] if "after" in call.params else found[-limit:]
        return [self._as_seen_by(call.bot, message) for message in reversed(page)]

    def _list_application_commands(self, call: _Call) -> list[Json]:
        return []

    # Writing

    def _create_application_command(self, call: _Call) -> Json:
        return call.params | {"id": self._new_id(), "version": "1"}

    def _create_dm(self, call: _Call) -> Json:
        return self.channels[self._direct_chat(str(call.params["recipient_id"]), call.bot)]

    def _trigger_typing_indicator(self, call: _Call) -> None:
        self._get_channel(call)

    def _update_channel(self, call: _Call) -> Json:
        channel = self._get_channel(call)
        channel["name"] = call.params.get("name", channel["name"])
        return channel

    def _create_message(self, call: _Call) -> Json:
        params = call.params
        self._check_writable(call)
        _check_message(params, call.files)
        nonce = (call.bot.id, str(params.get("nonce")))
        used_at, earlier = self._nonces.get(nonce, (-math.inf, {}))
        if params.get("enforce_nonce") and self._clock() - used_at < NONCE_SECONDS:
            return earlier
        target = self._reply_target(call)
        self._count_post(call)
        extra = {
            key: params[key]
            for key in ("nonce", "flags", "embeds", "components")
            if params.get(key)
        }
        extra["attachments"] = [
            self._attach(params["channel_id"], upload) for upload in call.files.values()
        ]
        text = str(params.get("content") or "")
        allowed = params.get("allowed_mentions")
        message = self._post(
            call.bot.user, params["channel_id"], text, target, allowed, extra, call.lost
        )
        if "nonce" in extra:
            self._nonces[nonce] = (self._clock(), message)
        return message

    def _check_writable(self, call: _Call) -> None:
        channel = self._get_channel(call)
        if channel["type"] == ChannelType.FORUM:
            raise _refuse(400, 50008, "Cannot send messages in a non-text channel")
        if is_thread(channel):
            self._require(call, Permission.SEND_MESSAGES_IN_THREADS)
        else:
            self._require(call, Permission.SEND_MESSAGES)
        if call.files:
            self._require(call, Permission.ATTACH_FILES)
        is_locked = is_thread(channel) and channel["thread_metadata"]["locked"]
        if is_locked and not self._may(call, Permission.MANAGE_THREADS):
            raise _refuse(403, 160005, "Thread is locked")

    def _reply_target(self, call: _Call) -> Json | None:
        reference = call.params.get("message_reference")
        if not reference:
            return None
        if not self._may(call, Permission.READ_MESSAGE_HISTORY):
            raise _refuse(403, 160002, "Cannot reply without permission to read message history")
        target = self._stored(call, reference.get("message_id"))
        if target is None and reference.get("fail_if_not_exists", True):
            raise _invalid(
                "message_reference", "MESSAGE_REFERENCE_UNKNOWN_MESSAGE", "Unknown message"
            )
        return target

    def _count_post(self, call: _Call) -> None:
        if self.posts_per_five_seconds is None:
            return
        now = self._clock()
        bucket = (call.bot.id, call.params["channel_id"])
        recent = self._post_times[bucket] = [at for at in self._post_times[bucket] if at > now - 5]
        if len(recent) >= self.posts_per_five_seconds:
            wait = round(recent[0] + 5.001 - now, 3)
            raise Refusal(429, "You are being rate limited.", {"retry_after": wait})
        recent.append(now)

    def _attach(self, channel_id: str, upload: Upload) -> Json:
        file_id = self._new_id()
        self._files[file_id] = upload.data
        origin = self.origin if self._server else ""
        name = _cleaned_name(upload.name)
        path = f"/attachments/{channel_id}/{file_id}/{name}"
        url = f"{origin}{path}?ex=0&is=0&hm=signature"
        return {
            "id": file_id,
            "filename": name,
            "size": len(upload.data),
            "content_type": upload.content_type,
            "url": url,
            "proxy_url": url,
        }

    def _update_message(self, call: _Call) -> Json:
        message = self._get_message(call)
        if message["author"]["id"] != call.bot.id:
            raise _refuse(403, 50005, "Cannot edit a message authored by another user")
        _check_length(call.params, "content", MAX_CONTENT)
        return self.edit(message, call.params.get("content", message["content"]) or "")

    def _delete_message(self, call: _Call) -> None:
        message = self._get_message(call)
        if message["author"]["id"] != call.bot.id:
            raise _refuse(403, 50013, "Missing Permissions")
        self.messages.remove(self._by_id.pop(message["id"]))
        gone = {"id": message["id"], **self._location(message["channel_id"])}
        self._announce("MESSAGE_DELETE", gone, message["channel_id"])

    def _add_my_message_reaction(self, call: _Call) -> None:
        self._require(call, Permission.ADD_REACTIONS)
        message = self._get_message(call)
        emojis = self.reactions(call.bot.id, message) | {call.params["emoji"]}
        self.react(call.bot.id, message, emojis)

    def _delete_my_message_reaction(self, call: _Call) -> None:
        message = self._get_message(call)
        emojis = self.reactions(call.bot.id, message) - {call.params["emoji"]}
        self.react(call.bot.id, message, emojis)

    def _create_thread(self, call: _Call) -> Json:
        is_private = call.params.get("type") != ChannelType.PUBLIC_THREAD
        return self._start_thread(call, private=is_private)

    def _create_thread_from_message(self, call: _Call) -> Json:
        message_id = self._get_message(call)["id"]
        if message_id in self.channels:
            raise _refuse(400, 160004, "A thread has already been created for this message")
        return self._start_thread(call, thread_id=message_id)

    def _start_thread(self, call: _Call, private: bool = False, thread_id: str = "") -> Json:
        self._require(call, Permission.CREATE_PUBLIC_THREADS)
        if self._get_channel(call)["type"] != ChannelType.TEXT:
            raise _refuse(400, 50024, "Cannot execute action on this channel type")
        name = call.params.get("name") or ""
        if not 1 <= len(name) <= 100:
            raise _invalid("name", "BASE_TYPE_BAD_LENGTH", "Must be between 1 and 100 in length.")
        parent_id = call.params["channel_id"]
        thread_id = self._open_thread(name, parent_id, call.bot.id, private, thread_id)
        return self.channels[thread_id]
