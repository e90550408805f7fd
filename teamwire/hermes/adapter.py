"""What both ways of starting a turn in Hermes share: one agent's use of its platform adapter."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import inspect
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

from teamwire.core.records import Keyed, Record
from teamwire.core.secrets import redact
from teamwire.core.text import digest
from teamwire.handoffs.posting import take_slots
from teamwire.hermes import events
from teamwire.hermes.gate import Gate
from teamwire.hermes.marking import start_marking
from teamwire.hermes.member import Member
from teamwire.hermes.output import Post, for_chat, keep_secrets_out, wrap_posting
from teamwire.hermes.patches import patch
from teamwire.hermes.run import Delivery, Run, current_run, note_post
from teamwire.hermes.sessions import move_to, place_of, task_replied_to
from teamwire.keeper.host import Conversation, Host, IsCancelled
from teamwire.protocol.records import Kind, Received, Turn
from teamwire.protocol.wording import lost_file_remark

log = logging.getLogger("teamwire")

Handler = Callable[[Any], Awaitable[Any]]

WAYS_TO_POST = "send", "edit_message", "send_draft"
LONGEST_WAIT_FOR_ROOM = 65  # seconds: the limit on posts counts one minute
POLL_SECONDS = 0.1
BEGINNING_SECONDS = 10  # of idleness, after which an event that Hermes took is known to be lost
PROCESS_NOTICE = "[Background process "  # Hermes 0.19 posts one for a process that was killed


class LastTurn(Keyed):
    """Release 0.2 kept a person's turn here, by conversation, for Hermes to resume."""

    FOLDER = "last-turns"

    turn: Record = {}
    stopped: bool = False


class AdapterHost(Host):
    """A keeper's host, in whichever adapter now serves the agent."""

    runs_a_model = True
    runs_side_by_side = True
    reads_updates = True

    def __init__(self, member: Member) -> None:
        self.member = member
        self.team = member.team
        self.adapter: Any = None
        self.marks_turns = start_marking()

    def attach(self, gate: Gate) -> None:
        """Use this gate's adapter from now on."""
        self._gate = gate
        if gate.adapter is not self.adapter:
            self.adapter = gate.adapter
            self._loop = asyncio.get_running_loop()
            self._profile = contextvars.copy_context()  # how a shared gateway knows whose it is
            self._wrap(gate.adapter)
        self.member.backlog.begin(functools.partial(self._read_backlog, gate))

    def is_connected(self) -> bool:
        return bool(self.adapter.is_connected)

    def heard_until(self) -> float:
        return self.member.backlog.heard_until(self._gate.wait_for_quiet, self._loop)

    def stop_cancelled(self, is_cancelled: IsCancelled) -> None:
        self.member.background.stop(is_cancelled)
        self.member.interrupts.interrupt(is_cancelled)
        self.member.jobs.stop(is_cancelled)

    def has_work_for(self, request_key: str) -> bool:
        member = self.member
        return member.background.runs_for(request_key) or member.jobs.any_serves(request_key)

    def has_background_work(self) -> bool:
        return self.member.background.any_runs() or self.member.jobs.any_left()

    # --- Conversations ---

    def conversation_of(self, source: Any) -> Conversation:
        session = source.to_dict()
        return Conversation(self._name_of(self._source(session)), session)

    def conversation_for(self, item: Received) -> Conversation:
        private = {"chat_id": item.origin_chat, "chat_type": "dm", "user_id": item.person}
        if "topic" in (item.session or {}):  # a listener's, from before this was the agent's host
            item.session = private if item.origin_chat else None
        asked_in = item.session
        if asked_in and item.kind in (Kind.PERSON, Kind.REPORT):
            return self.conversation_of(self._source(asked_in))
        if item.kind == Kind.PERSON:
            place = private if item.origin_chat else self._place_of(item)
            return self.conversation_of(self._source(place | {"user_id": item.person}))
        if self._is_news_for_people(item):
            item.channel = self.team.people_topic
        name = item.sender  # who may have left the team since
        user_id = self.team.bot_id(name) if name in self.team.names else name
        sender = {"user_id": user_id, "user_name": name, "is_bot": True}
        as_teammate = self.conversation_of(
            self._source((asked_in or self._place_of(item)) | sender)
        )
        if not asked_in:
            return as_teammate
        # Where Hermes keeps a session for each user, only the asker's id leads back into it.
        origin = self.conversation_of(self._source(asked_in))
        is_shared = as_teammate.name == origin.name and asked_in["chat_type"] != "dm"
        return as_teammate if is_shared else origin

    def _is_news_for_people(self, item: Received) -> bool:
        """What the hub makes of a result for a cron job or a script, which have no topic."""
        is_result = item.kind in (Kind.RESULT, Kind.OVERDUE) and not (item.session or item.serves)
        return is_result and self.team.hub == self.team.me and bool(self.team.people_topic)

    def is_idle(self, conversation: Conversation) -> bool:
        return self._takes_turns() and not self._is_busy(conversation.name)

    def _name_of(self, source: Any) -> str:
        raise NotImplementedError

    def _is_busy(self, name: str) -> bool:
        raise NotImplementedError

    def _takes_turns(self) -> bool:
        return self.member.may_start_turns() and self._is_running()

    def _is_running(self) -> bool:
        gateway = self.adapter.gateway_runner
        transitions = "_draining", "_startup_restore_in_progress"
        in_transition = any(getattr(gateway, flag, False) for flag in transitions)
        return self.is_connected() and getattr(gateway, "_running", True) and not in_transition

    def _runs_a_turn(self, name: str) -> bool:
        """One from the queue of Hermes 0.23 passes no adapter, so only the gateway knows of it."""
        is_running = getattr(self.adapter.gateway_runner, "_is_session_running", None)
        return bool(is_running and is_running(name))

    def _place_of(self, item: Received) -> Record:
        """Where a message that continues no conversation is served."""
        return self._gate.place(item.channel or self.team.topic(self.team.me))

    def _source(self, session: Record) -> Any:
        """Built afresh, since a stored one may name the profile as another gateway knew it."""
        known = inspect.signature(self.adapter.build_source).parameters
        return self.adapter.build_source(
            **{name: session[name] for name in known if name in session}
        )

    # --- Starting a turn ---

    def start(self, turn: Turn, item: Received, text: str) -> None:
        delivering = self._deliver(Delivery(turn, item), text)
        self._profile.copy().run(asyncio.run_coroutine_threadsafe, delivering, self._loop)

    async def _hand_over(self, event: Any, name: str) -> None:
        raise NotImplementedError

    async def _deliver(self, delivery: Delivery, briefing: str) -> None:
        """A turn that Hermes does not begin is left for the keeper to start again."""
        is_declined = False
        try:
            event = await self._event_for(delivery, briefing)
            is_declined = event is None
            if event:
                event.reply_expected = False  # or NO_REPLY would post a warning
                event.teamwire = delivery
                await self._see_it_begin(delivery, event)
        except Exception as error:
            log.error("Teamwire could not start a turn: %s", redact(repr(error)))
        finally:
            if not delivery.is_claimed:
                delivery.is_claimed = True
                self.member.keeper.end_turn(delivery.turn, failed=True, interrupted=not is_declined)

    async def _event_for(self, delivery: Delivery, briefing: str) -> Any:
        item = delivery.item
        if item.updates:
            try:
                return await self._persons_event(delivery, briefing.removesuffix(item.text))
            except Exception as error:  # it may have been deleted, and the journal has its words
                log.warning("Hermes could not read a person's message: %s", redact(repr(error)))
                briefing += lost_file_remark("Hermes could not read it") if item.files else ""
        return events.plain_event(briefing, self._source(delivery.turn.session or {}))

    async def _persons_event(self, delivery: Delivery, preface: str) -> Any:
        from gateway.platforms.base import coerce_plaintext_gateway_command

        event = await events.persons_event(delivery.item, self._gate.replay)
        if event:
            coerce_plaintext_gateway_command(event)
            move_to(event.source, delivery.turn.session)
            planned = self._source(delivery.turn.session or {})
            if task_replied_to(delivery.item) and place_of(planned) != place_of(event.source):
                event.source, event.message_id = planned, None  # where its task began
        if event and self._gate.client and not event.get_command():
            event = await events.past_hermes_queue(event, self.adapter.gateway_runner)
        if event:
            delivery.preface = events.as_plain_text(preface)
            conversation = self.conversation_of(event.source)
            delivery.turn = self.member.keeper.move_turn(delivery.turn, conversation)
        return event

    async def _see_it_begin(self, delivery: Delivery, event: Any) -> None:
        name = delivery.turn.conversation
        while self._takes_turns() and self._is_busy(name):
            await asyncio.sleep(POLL_SECONDS)
        if not self._takes_turns():
            return
        await self._hand_over(event, name)
        idle_since = time.monotonic()
        while not delivery.has_begun and time.monotonic() < idle_since + BEGINNING_SECONDS:
            await asyncio.sleep(POLL_SECONDS)
            if delivery.is_claimed or self._is_busy(name):
                idle_since = time.monotonic()

    # --- Following a turn ---

    def _new_run(self, event: Any) -> Run:
        source = event.source
        channel = "" if source.chat_type == "dm" else place_of(source)
        run = Run(
            self.member,
            self.conversation_of,
            self.conversation_of(source),
            channel,
            self.member.unloads,
            event,
        )
        run.claim(event)
        return run

    async def run_event(self, handler: Handler, event: Any) -> Any:
        """Stands around Hermes's handler, so that a turn is settled however it ends."""
        run = self._new_run(event)
        is_keepers = bool(run.turn)
        if is_keepers:  # or after a crash, Hermes would post an answer that the keeper has
            event._turn_marker_handoff = False
        scope = current_run.set(run)
        try:
            response = await handler(event)
        except BaseException as error:
            run.was_cancelled = isinstance(error, asyncio.CancelledError)
            run.end_unreported_turn(redact(f"{type(error).__name__}: {error}")[:300])
            raise
        finally:
            run.is_over = True
            if not is_keepers:  # whose task goes on to post the answer
                current_run.reset(scope)
        if not (response or run.model_started) and self._runs_a_turn(run.conversation.name):
            run.give_back()
        if run.turn:
            said = str(response or "")[:1000]
            await asyncio.to_thread(run.end_unreported_turn, said, not self._is_running())
        if run.was_returned:
            return None
        if response and run.model_started and run.channel:
            await self._wait_for_room()
        return response

    async def _read_backlog(self, gate: Gate) -> None:
        while not self.is_connected():
            await asyncio.sleep(POLL_SECONDS)
        await gate.read_backlog()

    def _wrap(self, adapter: Any) -> None:
        self._handle_message = handle_message = adapter.handle_message
        take_queued = adapter.get_pending_message
        on_start = adapter.on_processing_start
        on_complete = adapter.on_processing_complete

        async def handle_wanted(event: Any) -> None:
            event.reply_expected = False  # or NO_REPLY, in a person's turn, would post a warning
            if not events.take_if_replayed(event) and await self._is_for_hermes(event):
                await handle_message(event)
            else:
                event._gateway_accepted = True  # or Hermes would offer it again

        def take_queued_into_run(*args: Any, **kwargs: Any) -> Any:
            """Hermes takes a message that came in mid-turn into the same run."""
            event = take_queued(*args, **kwargs)
            if run := current_run.get():
                run.event = event
            return event

        async def on_processing_start(event: Any) -> None:
            await on_start(event)  # first, so that the reactions plugin quotes the person alone
            delivery = getattr(event, "teamwire", None)
            if delivery and not event.get_command():
                event.text, delivery.preface = delivery.preface + event.text, ""

        async def on_processing_complete(event: Any, outcome: Any) -> None:
            if run := current_run.get():  # the answer was streamed, or was never offered to `send`
                run.release_backup(was_posted=outcome.name == "SUCCESS" and not run.has_failed)
                run.answers_task = ""
            await on_complete(event, outcome)

        adapter.handle_message = handle_wanted
        adapter.get_pending_message = take_queued_into_run
        adapter.on_processing_start = on_processing_start
        adapter.on_processing_complete = on_processing_complete
        adapter.send = _sending_for_keeper(adapter.send)
        wrap_posting(adapter, _noting_for_replies)
        keep_secrets_out(adapter, self.team)
        for name in WAYS_TO_POST:
            if hasattr(adapter, name):
                setattr(adapter, name, _rewording(getattr(adapter, name), self._for_chat))
        patch(adapter, "send_exec_approval", self._ask_naming_task)
        adapter.teamwire_is_quiet = True
        events.skip_batching(adapter)

    async def _ask_naming_task(self, ask: Post, **prompt: Any) -> Any:
        label = await asyncio.to_thread(self.member.approvals.label, prompt["session_key"])
        return await ask(**prompt | {"description": label + prompt["description"]})

    async def _is_for_hermes(self, event: Any) -> bool:
        """For an event that the keeper did not hand over."""
        if not event.internal:
            return not (self._gate.is_in_journal(event) or self.member.commands.take(event))
        await self.member.backlog.wait()
        if event.text:
            return not self.member.take_report(event.text)
        return self._was_cut_by_upgrade(self.conversation_of(event.source))

    def _was_cut_by_upgrade(self, conversation: Conversation) -> bool:
        """Hermes resumes a turn with an empty event. The keeper repeats its own turns itself."""
        journal = self.member.keeper.journal
        last = journal.load(LastTurn, digest(conversation.name))
        if not last:
            return False
        journal.drop(last)
        turn = Turn.from_dict(last.turn)
        return not (last.stopped or turn.item or self.member.is_cancelled(turn))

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


def _sending_for_keeper(send: Post) -> Post:
    """A result is not posted as chat, and an answer that fails to post is left to the keeper."""

    @functools.wraps(send)
    async def send_for_keeper(*args: Any, **kwargs: Any) -> Any:
        from gateway.platforms.base import SendResult

        run = current_run.get()
        if run and run.was_returned and not run.is_over:
            run.was_returned = False  # what follows, such as an error, is for people
            return SendResult(success=True)
        result = await send(*args, **kwargs)
        if not (run and run.backup):
            return result
        run.release_backup(result.success)
        return result if result.success else SendResult(success=True)

    return send_for_keeper


def _noting_for_replies(post: Post) -> Post:
    """An answer may be streamed, or have files. A Reply to any of its posts finds its task."""

    @functools.wraps(post)
    async def post_noted(*args: Any, **kwargs: Any) -> Any:
        result = await post(*args, **kwargs)
        for message_id in _ids_in(result) if getattr(result, "success", False) else ():
            note_post(str(args[0] if args else kwargs.get("chat_id")), message_id)
        return result

    return post_noted


def _ids_in(sent: Any) -> list[str]:
    """A long answer takes several posts."""
    parts = sent.raw_response if isinstance(sent.raw_response, dict) else {}
    ids = parts.get("message_ids") or [*sent.continuation_message_ids, sent.message_id]
    return [str(each) for each in ids if each]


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
