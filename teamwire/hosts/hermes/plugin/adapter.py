"""What both ways of starting a turn in Hermes share: one agent's use of its platform adapter."""

from __future__ import annotations

import asyncio
import functools
import inspect
import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from teamwire.agent.keeper import Conversation
from teamwire.core.store import Record
from teamwire.hosts.hermes.plugin.gates import Gate
from teamwire.hosts.hermes.plugin.marking import start_marking
from teamwire.hosts.hermes.plugin.run import Run, current_run
from teamwire.hosts.hermes.plugin.silence import for_chat
from teamwire.posting import take_slots

if TYPE_CHECKING:
    from teamwire.hosts.hermes.plugin.member import Member

Post = Callable[..., Awaitable[Any]]

WAYS_TO_POST = "send", "edit_message", "send_draft"
CONTEXT_REFERENCE = re.compile(r"@(?=(?:diff|staged)\b|(?:file|folder|git|url):)")
LONGEST_WAIT_FOR_ROOM = 65  # seconds: the limit on posts counts one minute


def as_plain_text(text: str) -> str:
    """Hermes would read a local file for `@file:x`. An invisible joiner after the @ stops that."""
    return CONTEXT_REFERENCE.sub("@\u2060", text)


class AdapterHost:
    """A keeper's host, in whichever adapter now serves the agent. It uses public names only."""

    gate = ""  # as the keeper's mark names it

    def __init__(self, member: Member) -> None:
        self.member = member
        self.team = member.team
        self.adapter: Any = None
        self.marks_turns = start_marking()

    def attach(self, gate: Gate) -> None:
        """Use this gate's adapter from now on."""
        self._place = functools.partial(gate.place, self.team)
        if gate.adapter is not self.adapter:
            self.adapter = gate.adapter
            self._wrap(gate.adapter)

    def is_connected(self) -> bool:
        return bool(self.adapter.is_connected)

    def has_work_for(self, request_key: str) -> bool:
        return self.member.background.runs_for(request_key)

    def tend(self) -> None:
        """Called twice a second."""

    def claim(self, message: str) -> Record | None:
        """The keeper's turn that this message begins, if its run does not have it already."""
        return None

    def conversation_of(self, source: Any) -> Conversation:
        raise NotImplementedError

    def conversation_for(self, item: Record) -> Conversation:
        raise NotImplementedError

    def is_idle(self, conversation: Conversation) -> bool:
        raise NotImplementedError

    def start(self, turn: Record, item: Record, text: str) -> bool:
        raise NotImplementedError

    def _place_of(self, item: Record) -> Record:
        """Where a message that continues no conversation is served."""
        return self._place(item["channel"] or self.team.topic(self.team.me))

    def _source(self, session: Record) -> Any:
        """Built afresh, since a stored one may name the profile as another gateway knew it."""
        known = inspect.signature(self.adapter.build_source).parameters
        return self.adapter.build_source(
            **{name: session[name] for name in known if name in session}
        )

    def _new_run(self, source: Any) -> Run:
        channel = "" if source.chat_type == "dm" else str(source.thread_id or source.chat_id)
        return Run(self.member, self.conversation_of(source), channel, self.member.unloads)

    def _wrap(self, adapter: Any) -> None:
        handle_message = adapter.handle_message
        send = adapter.send

        async def handle_wanted(event: Any) -> None:
            event.reply_expected = False  # or NO_REPLY, in a person's turn, would post a warning
            if not self._resumes_our_turn(event):
                await handle_message(event)

        @functools.wraps(send)
        async def send_unless_returned(*args: Any, **kwargs: Any) -> Any:
            from gateway.platforms.base import SendResult

            run = current_run.get()
            if run and run.was_returned and not run.is_over:
                run.was_returned = False  # what follows, such as an error, is for people
                return SendResult(success=True)
            return await send(*args, **kwargs)

        adapter.handle_message = handle_wanted
        adapter.send = send_unless_returned
        for name in WAYS_TO_POST:
            if hasattr(adapter, name):
                setattr(adapter, name, _hiding_tokens(getattr(adapter, name)))
        _mute_busy_notices(adapter)

    def _resumes_our_turn(self, event: Any) -> bool:
        """After a restart, Hermes resumes a turn with an empty event. Ours, the keeper repeats."""
        if not event.internal or event.text:
            return False
        return self.member.keeper.will_run_again(self.conversation_of(event.source))

    async def _wait_for_room(self) -> None:
        """Hermes's own answer counts towards the same posts per minute as our messages."""
        for _ in range(LONGEST_WAIT_FOR_ROOM):
            try:
                if take_slots(self.team, 1):
                    return
            except OSError:
                return
            await asyncio.sleep(1)


def _hiding_tokens(post: Post) -> Post:
    """No hook sees an answer while it is streamed, or can change it once Hermes adds to it."""
    signature = inspect.signature(post)

    @functools.wraps(post)
    async def post_without_token(*args: Any, **kwargs: Any) -> Any:
        from gateway.platforms.base import SendResult

        call = signature.bind(*args, **kwargs)
        if call.arguments.get("content"):
            call.arguments["content"] = for_chat(call.arguments["content"])
            if not call.arguments["content"]:
                return SendResult(success=True)
        return await post(*call.args, **call.kwargs)

    return post_without_token


def _mute_busy_notices(adapter: Any) -> None:
    """A shared gateway reads `busy_ack_enabled` from its root alone, which is not ours to set."""
    adapter.teamwire_is_quiet = True
    gateway = getattr(adapter, "gateway_runner", None)
    send_notice = getattr(gateway, "_send_busy_ack_reply", None)
    if not gateway or not send_notice or hasattr(send_notice, "teamwire"):
        return

    async def send_unless_quiet(event: Any, through: Any, *args: Any, **kwargs: Any) -> None:
        if not hasattr(through, "teamwire_is_quiet"):
            await send_notice(event, through, *args, **kwargs)

    send_unless_quiet.teamwire = True  # type: ignore[attr-defined]
    gateway._send_busy_ack_reply = send_unless_quiet
