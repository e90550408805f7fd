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
from teamwire.hosts.hermes.plugin.gate import Gate
from teamwire.hosts.hermes.plugin.interrupts import IsCancelled
from teamwire.hosts.hermes.plugin.marking import start_marking
from teamwire.hosts.hermes.plugin.origins import is_resumption, is_same_place
from teamwire.hosts.hermes.plugin.run import Run, current_run
from teamwire.hosts.hermes.plugin.silence import for_chat
from teamwire.posting import take_slots

if TYPE_CHECKING:
    from teamwire.hosts.hermes.plugin.member import Member

Post = Callable[..., Awaitable[Any]]

WAYS_TO_POST = "send", "edit_message", "send_draft"
CONTEXT_REFERENCE = re.compile(r"@(?=(?:diff|staged)\b|(?:file|folder|git|url):)")
LONGEST_WAIT_FOR_ROOM = 65  # seconds: the limit on posts counts one minute
STOP_COMMANDS = "stop", "new", "reset"
PROCESS_NOTICE = "[Background process "  # Hermes 0.19 posts one for a process that was killed


def as_plain_text(text: str) -> str:
    """Hermes would read a local file for `@file:x`. An invisible joiner after the @ stops that."""
    return CONTEXT_REFERENCE.sub("@\u2060", text)


class AdapterHost:
    """A keeper's host, in whichever adapter now serves the agent. It uses public names only."""

    gate = ""  # as the keeper's mark names it
    runs_a_model = True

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
        self.member.backlog.begin(functools.partial(self._read_backlog, gate))

    def is_connected(self) -> bool:
        return bool(self.adapter.is_connected)

    def stop_cancelled(self, is_cancelled: IsCancelled) -> None:
        self.member.background.stop(is_cancelled)
        self.member.interrupts.interrupt(is_cancelled)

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

    async def _read_backlog(self, gate: Gate) -> None:
        while not self.is_connected():
            await asyncio.sleep(0.1)
        await gate.read_backlog()

    def _new_run(self, event: Any) -> Run:
        source = event.source
        channel = "" if source.chat_type == "dm" else str(source.thread_id or source.chat_id)
        return Run(self.member, self.conversation_of(source), channel, self.member.unloads, event)

    def _wrap(self, adapter: Any) -> None:
        handle_message = adapter.handle_message
        take_queued = adapter.get_pending_message
        send = adapter.send

        async def handle_wanted(event: Any) -> None:
            event.reply_expected = False  # or NO_REPLY, in a person's turn, would post a warning
            if await self._is_for_hermes(event):
                await handle_message(event)
            else:
                event._gateway_accepted = True  # or Hermes would offer it again

        def take_queued_into_run(*args: Any, **kwargs: Any) -> Any:
            """Hermes takes a message that came in mid-turn into the same run."""
            event = take_queued(*args, **kwargs)
            if run := current_run.get():
                run.event = event
            return event

        @functools.wraps(send)
        async def send_unless_returned(*args: Any, **kwargs: Any) -> Any:
            from gateway.platforms.base import SendResult

            run = current_run.get()
            if run and run.was_returned and not run.is_over:
                run.was_returned = False  # what follows, such as an error, is for people
                return SendResult(success=True)
            return await send(*args, **kwargs)

        adapter.handle_message = handle_wanted
        adapter.get_pending_message = take_queued_into_run
        adapter.send = send_unless_returned
        for name in WAYS_TO_POST:
            if hasattr(adapter, name):
                setattr(adapter, name, _rewording(getattr(adapter, name), self._for_chat))
        _mute_busy_notices(adapter)

    async def _is_for_hermes(self, event: Any) -> bool:
        """Also takes from an event what the keeper must know of it."""
        if not event.internal:
            self._note_stop(event)
            return not self.member.approvals.take_answer(event)
        await self.member.backlog.wait()
        if is_resumption(event):
            return self._may_resume(self.conversation_of(event.source))
        self.member.background.stop(self.member.is_cancelled)
        return not self.member.background.is_only_about_cancelled(event.text)

    def _note_stop(self, event: Any) -> None:
        """Only this tells a person's stop from a shutdown, after which the turn runs again."""
        is_listed = str(event.source.user_id) in self.team.people()
        if is_listed and event.get_command() in STOP_COMMANDS:
            for turn in self.team.store.all("turns"):
                if is_same_place(turn, event.source):
                    self.member.keeper.note_stop(turn)
                    self.member.origins.note_turn(turn, was_stopped=True)

    def _may_resume(self, conversation: Conversation) -> bool:
        """Not what was stopped, nor a turn of the keeper's, which it repeats itself if need be.

        After a crash, Hermes resumes every recent session, even one whose turn had ended.
        """
        last_turn = self.member.origins.last_turn(conversation)
        if last_turn and (last_turn["item"] or self.member.is_cancelled(last_turn)):
            return False
        was_stopped = self.member.origins.was_stopped(conversation)
        return not (was_stopped or self.member.keeper.will_run_again(conversation))

    def _for_chat(self, text: str) -> str:
        is_notice = text.startswith(PROCESS_NOTICE)
        if is_notice and self.member.background.is_only_about_cancelled(text):
            return ""
        return for_chat(text)

    async def _wait_for_room(self) -> None:
        """Hermes's own answer counts towards the same posts per minute as our messages."""
        for _ in range(LONGEST_WAIT_FOR_ROOM):
            try:
                if take_slots(self.team, 1):
                    return
            except OSError:
                return
            await asyncio.sleep(1)


def _rewording(post: Post, reword: Callable[[str], str]) -> Post:
    """No hook sees an answer while it is streamed, or can change it once Hermes adds to it."""
    signature = inspect.signature(post)

    @functools.wraps(post)
    async def post_reworded(*args: Any, **kwargs: Any) -> Any:
        from gateway.platforms.base import SendResult

        call = signature.bind(*args, **kwargs)
        if call.arguments.get("content"):
            call.arguments["content"] = reword(call.arguments["content"])
            if not call.arguments["content"]:
                return SendResult(success=True)
        return await post(*call.args, **call.kwargs)

    return post_reworded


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
