"""The ways to start a turn in Hermes: the full gate's, and the fallback's."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from teamwire.core.records import Record
from teamwire.hermes import sessions
from teamwire.hermes.adapter import AdapterHost
from teamwire.hermes.commands import NEW_COMMANDS
from teamwire.hermes.gate import attempt
from teamwire.hermes.patches import patch
from teamwire.hermes.run import Delivery, Run, current_run
from teamwire.hermes.sessions import LastWords, Sessions, in_task, is_at, task_in, task_replied_to
from teamwire.keeper.board.task_file import find_task_folder
from teamwire.keeper.board.tasks import Handoff
from teamwire.keeper.host import Conversation
from teamwire.protocol.records import NEVER, PERSON, Kind, Received, Turn, key_of
from teamwire.protocol.wording import in_quotes

# --- Direct ---
# The full gate's host: it starts turns, and sees each one end, through Hermes's private names.


class DirectHost(AdapterHost):
    def _name_of(self, source: Any) -> str:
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

    def _is_busy(self, name: str) -> bool:
        return name in self.adapter._active_sessions or self._runs_a_turn(name)

    async def _hand_over(self, event: Any, name: str) -> None:
        """With no await since the session was seen to be free, nothing else can slip in."""
        self.adapter._start_session_processing(event, name)

    def _wrap(self, adapter: Any) -> None:
        super()._wrap(adapter)
        patch(adapter, "_message_handler", self.run_event)
        patch(getattr(adapter, "_session_store", None), "has_any_sessions", _has_any_or_is_in_group)


def _has_any_or_is_in_group(has_any_sessions: Callable[[], bool]) -> bool:
    """Hermes 0.19 has a profile introduce itself in its first answer, which may be a result.

    Later ones do that only in a private chat. Nothing else asks whether there are sessions.
    """
    run = current_run.get()
    return bool(run and run.channel) or has_any_sessions()


# --- By task ---
# The same, with a session for each task. A person's words find the one that they mean.

WORKERS = "designer", "programmer", "tester"  # in a team with no hub
MOST_RECALLED = 3


class TaskHost(DirectHost):
    def conversation_for(self, item: Received) -> Conversation:
        usual = super().conversation_for(item)
        place = usual.session or {}
        if item.session or place["chat_type"] == "dm":
            return usual
        is_persons = item.kind == Kind.PERSON
        if is_persons and not task_replied_to(item):
            return self._conversation_in(self._task_of_words(item, place), place)
        if item.untracked:
            return usual
        task = task_replied_to(item) or item.task
        opening = key_of(Kind.PERSON, PERSON, self.team.me, task)
        given_to_me = self.member.keeper.journal.find(Received, opening)
        task = task_in(given_to_me.conversation) if given_to_me else task
        if given_to_me and is_persons and not task:
            return super().conversation_for(given_to_me)
        return self._conversation_in(task, place)

    def _conversation_in(self, task: str, place: Record) -> Conversation:
        return self.conversation_of(self._source(in_task(place, task)))

    def is_idle(self, conversation: Conversation) -> bool:
        """In a topic a person's turn counts too, since it may work on the same files."""
        place = conversation.session or {}
        running = self._running_tasks(place) if place.get("thread_id") else []
        return len(running) < self.team.parallel(self.team.me) and super().is_idle(conversation)

    def _task_of_words(self, said: Received, place: Record) -> str:
        if said.conversation:
            return task_in(said.conversation)
        task = self._task_meant(place)
        if self._running_tasks(place):  # what they said in mid-turn still means that work
            said.conversation = self._conversation_in(task, place).name
            self.member.keeper.journal.save(said)
        return task

    def _task_meant(self, place: Record) -> str:
        team = self.team
        role = team.get(f"{team.me}_ROLE").lower()
        is_worker = team.hub != team.me if team.hub else role in WORKERS
        running = list(filter(None, self._running_tasks(place)))
        ages = self._sessions.ages(place)
        return sessions.task_meant(ages, self._last_words(place), running, is_worker)

    def _last_words(self, place: Record) -> LastWords:
        key = sessions.topic_key(place)
        return self.member.keeper.journal.load(LastWords, key) or LastWords(key=key)

    def _note_words(self, place: Record, task: str) -> None:
        last = self._last_words(place)
        last.task, last.at, last.has_own = task, time.time(), last.has_own or not task
        with contextlib.suppress(OSError):  # only their next words' way is at stake
            self.member.keeper.journal.save(last)

    def _running_tasks(self, place: Record) -> list[str]:
        """Of each session that has a turn there."""
        source = self._source(place)
        turns = self.member.keeper.journal.all(Turn)
        return [task_in(turn.conversation) for turn in turns if is_at(turn.session, source)]

    async def _is_for_hermes(self, event: Any) -> bool:
        """A command goes where words would, unless it is about work that is under way."""
        source, command = event.source, event.get_command()
        is_listed = str(source.user_id) in self.team.people()
        if command and is_listed and source.chat_type != "dm" and not event.internal:
            if command in NEW_COMMANDS:
                self._note_words(source.to_dict(), "")
            sessions.move_to(source, in_task({}, self._task_meant(source.to_dict())))
        return await super()._is_for_hermes(event)

    async def _event_for(self, delivery: Delivery, briefing: str) -> Any:
        is_new = delivery.item.kind == Kind.PERSON and not task_replied_to(delivery.item)
        if is_new and not task_in(delivery.turn.conversation):
            briefing = await asyncio.to_thread(self._work_since, delivery.turn) + briefing
        return await super()._event_for(delivery, briefing)

    def _work_since(self, turn: Turn) -> str:
        """A person who has a conversation of their own may still mean the last task."""
        ages = self._sessions.ages(turn.session or {})
        task = self.member.keeper.board.find(sessions.last_task(ages, ages.get("", NEVER)))
        if not task:
            return ""
        mine = [each for each in task.handoffs if self.team.me in (each.sender, each.receiver)]
        folder = find_task_folder(self.team, task.id)
        place = f"[Its folder: {folder}]\n" if folder else ""
        return "".join(map(_recalled, mine[-MOST_RECALLED:])) + place

    async def _see_it_begin(self, delivery: Delivery, event: Any) -> None:
        opening = partial(asyncio.to_thread, self._open_session, delivery.turn, event.source)
        await attempt(opening, "open a task's session")
        if delivery.item.kind == Kind.PERSON:
            self._note_words(delivery.turn.session or {}, task_in(delivery.turn.conversation))
        await super()._see_it_begin(delivery, event)

    def _open_session(self, turn: Turn, source: Any) -> None:
        open_tasks = {work.task for work in self.member.keeper.journal.open_work()}
        self._sessions.open(turn.session or {}, source, open_tasks)
        folder = find_task_folder(self.team, task_in(turn.conversation))
        is_here = self.marks_turns  # and not in a sandbox, which has other paths
        if folder and is_here and not sessions.works_in_own_project(self.team):
            self._sessions.enter(turn.session or {}, str(folder))

    def _wrap(self, adapter: Any) -> None:
        super()._wrap(adapter)
        sessions.key_sessions_by_task()
        self._sessions = Sessions(adapter._session_store, self._source)


def _recalled(handoff: Handoff) -> str:
    asked = f"{handoff.sender} asked {handoff.receiver} {in_quotes(handoff.text)}"
    end = f"The answer: {in_quotes(handoff.answer)}" if handoff.answer else f"It is {handoff.state}"
    return f"[In another session of yours, {asked}. {end}.]\n"


# --- Fallback ---
# The fallback gate's host: it starts turns as a platform does, and needs no private name.
#
# Hermes does not say whether a session is busy, so this counts the events that are under way, and
# starts a turn only when there is none.

SETTLING_SECONDS = 1  # Hermes frees a session a moment after it reports the end


class FallbackHost(AdapterHost):
    gate = "fallback"
    runs_side_by_side = False

    def _name_of(self, source: Any) -> str:
        return f"{source.chat_id}:{source.thread_id or source.user_id}"

    def _is_busy(self, name: str) -> bool:
        return bool(self._runs) or time.monotonic() < self._idle_from

    async def _hand_over(self, event: Any, name: str) -> None:
        await self._handle_message(event)

    def _wrap(self, adapter: Any) -> None:
        super()._wrap(adapter)
        self._runs: dict[object, tuple[Any, Run]] = {}  # with its event, by task
        self._idle_from = 0.0
        on_start = adapter.on_processing_start
        on_complete = adapter.on_processing_complete

        async def on_processing_start(event: Any) -> None:
            self._open_run(event)
            await on_start(event)

        async def on_processing_complete(event: Any, outcome: Any) -> None:
            self._close_run(event, was_cancelled=outcome.name == "CANCELLED")
            await on_complete(event, outcome)

        adapter.on_processing_start = on_processing_start
        adapter.on_processing_complete = on_processing_complete

    def _open_run(self, event: Any) -> None:
        task = asyncio.current_task()
        if task not in self._runs:  # else a queued message, which the same run takes on
            run = self._new_run(event)
            self._runs[task] = event, run
            current_run.set(run)

    def _close_run(self, event: Any, was_cancelled: bool) -> None:
        task = asyncio.current_task()
        first_event, run = self._runs.get(task, (None, None))
        if not run or event is not first_event:
            return
        run.is_over = True
        self._idle_from = time.monotonic() + SETTLING_SECONDS
        del self._runs[task]
        run.was_cancelled = was_cancelled
        run.end_unreported_turn("", not self._is_running())
