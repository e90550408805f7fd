"""What Hermes itself posts: no token such as NO_REPLY, and no secret in a text or a file."""

import asyncio
import functools
import inspect
import os
import re
from collections.abc import Awaitable, Callable
from typing import Any

from teamwire.core.team import Team, own_secrets, without_tokens
from teamwire.core.text import read_file
from teamwire.handoffs.files import LARGEST_SEARCHED, left_out_remark, why_private
from teamwire.protocol.phrases import is_silence, without_silence

# --- Silence ---
# Keeps tokens such as NO_REPLY out of the chat, and lets all else that a model says through.

HERMES_SILENCE = "NO_REPLY"  # it posts nothing for this, in a chat's turn or a cron job's
HERMES_WARNING = "\n\n⚠️"  # Hermes 0.19 adds one before any hook sees the answer
WORDS_TAKEN_FOR_SILENCE = re.compile(r"^[^\w\n]*(?:no +reply|silent)\W*\Z", re.I | re.M)
STREAM_CURSOR = " ▉"
UNFINISHED_TOKEN = re.compile(rf"^[A-Z_\[\]*` ]*(?={STREAM_CURSOR}\Z)", re.M)
UNFINISHED_WORD = re.compile(rf"(?<![!-~])[!-~]{{9,}}+(?={STREAM_CURSOR}\Z)")  # maybe half a secret


def without_token(answer: str) -> str:
    """Also where a warning from Hermes has come to stand after the token."""
    said, start, warning = answer.removeprefix(f"{HERMES_SILENCE}\n\n").partition(HERMES_WARNING)
    return without_silence(_joined(said, start + warning))


def _joined(said: str, addition: str) -> str:
    kept = without_silence(said)
    return kept + addition if kept else addition.lstrip()


def for_hermes(answer: str) -> str:
    """The answer in a form that Hermes posts if, and only if, it says something."""
    said = without_token(answer)
    if not said:
        return HERMES_SILENCE
    if WORDS_TAKEN_FOR_SILENCE.search(said):
        return f"{said.rstrip()}\u2060"  # an invisible joiner
    return said


def for_keeper(answer: str, added_later: str) -> str:
    """As the model wrote it, unless what Hermes added would hide its token from the keeper."""
    said, start, warning = answer.partition(HERMES_WARNING)
    addition = start + warning + added_later
    return _joined(said, addition) if addition and not is_silence(said) else said


def for_chat(text: str) -> str:
    """For text that has not passed `for_hermes`: what is streamed, or was added to afterwards."""
    if not text.endswith(STREAM_CURSOR):
        return without_token(text)
    text = UNFINISHED_WORD.sub("…", UNFINISHED_TOKEN.sub("", text))
    so_far = without_token(text.removesuffix(STREAM_CURSOR))
    return so_far and so_far.rstrip() + STREAM_CURSOR


# --- What Hermes itself posts and uploads. It teaches its model to send a file as MEDIA:/path ---

Post = Callable[..., Awaitable[Any]]

SHOWN_ARGUMENTS = "content", "caption", "question", "command", "description", "message"


def keep_secrets_out(adapter: Any, team: Team) -> None:
    """No hook sees a stream, a tool's progress, a prompt or a file, so wrap each way to post."""
    wrap_posting(adapter, lambda post: _without_secrets(post, adapter, team))


def wrap_posting(adapter: Any, wrap: Callable[[Post], Post]) -> None:
    for name in dir(type(adapter)):
        post: Any = name.startswith(("send", "edit_message")) and getattr(adapter, name)
        if inspect.iscoroutinefunction(post):
            setattr(adapter, name, wrap(post))


def _without_secrets(post: Post, adapter: Any, team: Team) -> Post:
    signature = inspect.signature(post)

    @functools.wraps(post)
    async def post_checked(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        given = call.arguments
        for name in SHOWN_ARGUMENTS:
            if isinstance(given.get(name), str):
                given[name] = without_tokens(team, given[name])
        path = given.get("file_path")
        if path and (remark := await asyncio.to_thread(_remark_on, team, str(path))):
            words = f"{given.get('caption') or ''}\n{remark}".lstrip()
            return await adapter.send(given["chat_id"], words, metadata=given.get("metadata"))
        return await post(*call.args, **call.kwargs)

    return post_checked


def _remark_on(team: Team, path: str) -> str:
    """What is posted in place of a file that must not be."""
    name = os.path.basename(path)
    content = read_file(path, LARGEST_SEARCHED) if os.path.isfile(path) else b""
    reason = why_private(os.path.realpath(path), content, own_secrets(team, team.me))
    return reason and left_out_remark([f"{name} ({reason})"])


def split_media(answer: str) -> tuple[str, list[str]]:
    """The answer's words, and the files that it names. Hermes's own rules say which may be sent."""
    if "MEDIA:" not in answer:
        return answer, []
    from gateway.platforms.base import BasePlatformAdapter

    named, words = BasePlatformAdapter.extract_media(answer)
    paths = [path for path, _is_voice in BasePlatformAdapter.filter_media_delivery_paths(named)]
    if not paths or len(paths) < len(named):  # the reader must see what else was named
        return answer, paths
    return words.strip() or ", ".join(map(os.path.basename, paths)), paths
