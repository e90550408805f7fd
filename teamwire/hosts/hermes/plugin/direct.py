"""The full gate's host: it starts turns, and sees each one end, through Hermes's private names."""

from __future__ import annotations

import asyncio
import contextvars
import functools
from collections.abc import Awaitable, Callable
from typing import Any

from teamwire.agent.keeper import Conversation
from teamwire.core.secrets import redact
from teamwire.core.store import Record
from teamwire.hosts.hermes.plugin.adapter import AdapterHost, as_plain_text
from teamwire.hosts.hermes.plugin.run import current_run

Handler = Callable[[Any], Awaitable[Any]]

PRIVATE_NAMES = ("_active_sessions", "_message_handler", "_start_session_processing")


def missing_names(adapter: Any) -> list[str]:
    return [name for name in PRIVATE_NAMES if not hasattr(adapter, name)]


class DirectHost(AdapterHost):
    gate = "full"

    def conversation_of(self, source: Any) -> Conversation:
        session = source.to_dict()
        return Conversation(self._session_key(self._source(session)), session)

    def conversation_for(self, item: Record) -> Conversation:
        name = item["from"]  # who may have left the team since
        user_id = self.team.bot_id(name) if name in self.team.names else name
        sender = {"user_id": user_id, "user_name": name, "is_bot": True}
        asked_in = item.get("session")
        as_teammate = self.conversation_of(
            self._source((asked_in or self._place_of(item)) | sender)
        )
        if not asked_in:
            return as_teammate
        # Where Hermes keeps a session for each user, only the asker's id leads back into it.
        origin = self.conversation_of(self._source(asked_in))
        is_shared = as_teammate.name == origin.name and asked_in["chat_type"] != "dm"
        return as_teammate if is_shared else origin

    def is_idle(self, conversation: Conversation) -> bool:
        is_busy = conversation.name in self.adapter._active_sessions
        return self.member.may_start_turns() and self._is_running() and not is_busy

    def start(self, turn: Record, item: Record, text: str) -> bool:
        starting = self._start(turn, text)
        future = self._profile.copy().run(asyncio.run_coroutine_threadsafe, starting, self._loop)
        return future.result()

    def _session_key(self, source: Any) -> str:
        """With a wrong key, such as one that lacks the profile, a busy session looks idle."""
        if hasattr(self.adapter, "_source_session_key"):
            return str(self.adapter._source_session_key(source))
        from gateway.session import build_session_key

        settings = self.adapter.config.extra
        key = build_session_key(
            source,
            group_sessions_per_user=settings.get("group_sessions_per_user", True),
            thread_sessions_per_user=settings.get("thread_sessions_per_user", False),
            profile=source.profile,
        )
        return str(key)

    def _is_running(self) -> bool:
        gateway = getattr(self.adapter, "gateway_runner", None)
        transitions = "_draining", "_startup_restore_in_progress"
        in_transition = any(getattr(gateway, flag, False) for flag in transitions)
        return self.is_connected() and getattr(gateway, "_running", True) and not in_transition

    async def _start(self, turn: Record, text: str) -> bool:
        try:
            from gateway.platforms.event import MessageEvent
        except ImportError:
            from gateway.platforms.base import MessageEvent

        name = turn["conversation"]
        if not self.is_idle(Conversation(name, None)):
            return False
        # Internal, since the guard has authorised it, and Hermes's allow-lists hold no teammate.
        source = self._source(turn["session"])
        event = MessageEvent(text=as_plain_text(text), source=source, internal=True)
        event.allow_gateway_control = False
        event.reply_expected = False
        event.teamwire_turn = turn
        # With no await since the check, nothing else can slip in.
        self.adapter._start_session_processing(event, name)
        if task := getattr(self.adapter, "_session_tasks", {}).get(name):
            task.add_done_callback(lambda _: self._end_if_never_begun(event))
        return True

    def _end_if_never_begun(self, event: Any) -> None:
        """The handler takes the turn off the event. A task that was cancelled first leaves it."""
        if hasattr(event, "teamwire_turn"):
            self.member.keeper.end_turn(event.teamwire_turn, interrupted=True)

    def _wrap(self, adapter: Any) -> None:
        super()._wrap(adapter)
        self._loop = asyncio.get_running_loop()
        self._profile = contextvars.copy_context()  # how a shared gateway knows whose turn it is
        handler = adapter._message_handler
        adapter._message_handler = functools.partial(self._run_event, handler)
        # Hermes finds the gateway through this, to ask who may press an approval button.
        adapter._message_handler.__self__ = getattr(handler, "__self__", None)
        self._queue_reports_when_busy(adapter)
        self._hand_sessions_to_a_person(adapter)
        _skip_introduction(adapter)

    def _queue_reports_when_busy(self, adapter: Any) -> None:
        """Background work reports in the name of whoever began its session.

        A busy session of Hermes 0.19 checks that name even so, and would drop a teammate's.
        """
        on_busy = getattr(adapter, "_busy_session_handler", None)
        if not on_busy:
            return

        async def queue_or_ask_hermes(event: Any, *args: Any) -> Any:
            if event.internal and str(event.source.user_id) in self.member.teammate_ids:
                return False  # the adapter then queues it
            return await on_busy(event, *args)

        adapter.set_busy_session_handler(queue_or_ask_hermes)

    def _hand_sessions_to_a_person(self, adapter: Any) -> None:
        """After a restart, Hermes resumes a person's turn only if it allows the session's owner.

        That is whoever spoke first, and so, in a worker's topic, a teammate.
        """
        sessions = getattr(adapter, "_session_store", None)
        people = self.team.people()
        if not sessions or not people:
            return
        for entry in sessions.list_sessions():
            owner = entry.origin
            if owner and str(owner.user_id) in self.member.teammate_ids:
                as_person = self._source(owner.to_dict() | {"user_id": people[0]})
                if self._session_key(as_person) == entry.session_key:  # ours, and not one user's
                    owner.user_id = people[0]
                    owner.is_bot = False

    async def _run_event(self, handler: Handler, event: Any) -> Any:
        """Stands around Hermes's handler, so that a turn is settled however it ends."""
        run = self._new_run(event)
        run.turn = vars(event).pop("teamwire_turn", None)
        scope = current_run.set(run)
        try:
            response = await handler(event)
        except BaseException as error:
            run.was_cancelled = isinstance(error, asyncio.CancelledError)
            run.end_unreported_turn(redact(f"{type(error).__name__}: {error}")[:300])
            raise
        finally:
            run.is_over = True
            current_run.reset(scope)
        if run.turn:
            said = str(response or "")[:1000]
            await asyncio.to_thread(run.end_unreported_turn, said, not self._is_running())
        if run.was_returned:
            return None
        if response and run.model_started and run.channel:
            await self._wait_for_room()
        return response


def _skip_introduction(adapter: Any) -> None:
    """Hermes 0.19 has a profile introduce itself in its first answer, which may be a result.

    Later ones do that only in a private chat. Nothing else asks whether there are sessions.
    """
    sessions: Any = getattr(adapter, "_session_store", None)
    has_any = getattr(sessions, "has_any_sessions", None)
    if not has_any:
        return

    def has_any_or_is_in_group() -> bool:
        run = current_run.get()
        return bool(run and run.channel) or bool(has_any())

    sessions.has_any_sessions = has_any_or_is_in_group
