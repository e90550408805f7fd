"""What Hermes itself posts and uploads. It teaches its model to send a file as MEDIA:/path."""

import asyncio
import functools
import inspect
import os
from collections.abc import Awaitable, Callable
from typing import Any

from teamwire.attachments import LARGEST_SEARCHED, left_out_remark, why_private
from teamwire.core.team import Team, own_secrets, without_tokens
from teamwire.core.text import read_file

Posting = Callable[..., Awaitable[Any]]

SHOWN_ARGUMENTS = "content", "caption", "question", "command", "description", "message"


def keep_secrets_out(adapter: Any, team: Team) -> None:
    """No hook sees a stream, a tool's progress, a prompt or a file, so wrap each way to post."""
    for name in dir(type(adapter)):
        post: Any = name.startswith(("send", "edit_message")) and getattr(adapter, name)
        if inspect.iscoroutinefunction(post):
            setattr(adapter, name, _without_secrets(post, adapter, team))


def _without_secrets(post: Posting, adapter: Any, team: Team) -> Posting:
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
