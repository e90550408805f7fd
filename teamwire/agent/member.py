"""One agent inside a Hermes gateway: its gate, its keeper, and the turns that Hermes runs for it."""

from __future__ import annotations

import asyncio
import contextvars
import logging
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from teamwire.agent import hermes_door
from teamwire.agent.background import BackgroundWork
from teamwire.agent.keeper import Conversation, Keeper
from teamwire.agent.mentions import without_mentions
from teamwire.core.secrets import redact
from teamwire.core.store import Record
from teamwire.core.team import Team, without_tokens
from teamwire.guard import Verdict
from teamwire.posting import take_slots

log = logging.getLogger("teamwire")

HERMES_GAVE_UP = "⚠️ No reply: "  # how Hermes words a turn in which the model said nothing


@dataclass
class Run:
    """One event's way through Hermes. A person's follow-up may add turns to it."""

    member: Member
    conversation: Conversation
    channel: str
    turn: Record | None
    model_started: bool = False
    answer: str = ""
    over: bool = False  # a stopped turn's thread may still call hooks

    def end_turn(self, *, failed: bool = False, interrupted: bool = False) -> None:
        turn, self.turn = self.turn, None
        if turn and self.member.keeper:
            failed = failed or self.answer.startswith(HERMES_GAVE_UP)
            answer = "" if not failed and self.member.background.holds_up(turn) else self.answer
            self.member.keeper.end_turn(turn, answer, failed=failed, interrupted=interrupted)
        self.answer = ""


# Hermes copies the context into the thread that runs the turn, so hooks and tools find their run here.
current_run: contextvars.ContextVar[Run | None] = contextvars.ContextVar(
    "teamwire_run", default=None
)


class Member:
    def __init__(self, env_file: Path) -> None:
        self.env_file = env_file
        self.team = Team(env_file)
        self.host = hermes_door.HermesHost(self.team, self._never_began)
        self.keeper: Keeper | None = None
        self.teammate_ids = {
            self.team.bot_id(name) for name in self.team.names if name != self.team.me
        }
        self.background = BackgroundWork()
        self._starting = threading.Lock()

    @property
    def has_gate(self) -> bool:
        return self.host.adapter is not None

    def running_keeper(self) -> Keeper:
        with self._starting:
            if self.keeper is None:
                keeper = Keeper(self.env_file, self.host if self.has_gate else None)
                keeper.start()
                self.keeper = keeper
                if not self.has_gate:
                    log.warning(
                        "Teamwire found no door in this Hermes: %s has only the fallback gate.",
                        self.team.me,
                    )
            return self.keeper

    def open_gate(self, adapter: Any, native: Any = None) -> None:
        try:
            self.host.attach(adapter, self.run_event)
            hermes_door.GATES[self.team.platform](adapter, self.judge, native)
        except (AttributeError, ImportError):
            self.host.adapter = None
            raise

    async def judge(self, raw: Record, from_bot: bool) -> str:
        try:
            return decision_for(await asyncio.to_thread(lambda: self.running_keeper().receive(raw)))
        except (
            Exception
        ) as error:  # a teammate will repeat its message; a person must never be locked out
            log.error(
                "Teamwire could not judge a message for %s: %s", self.team.me, redact(repr(error))
            )
            return "drop" if from_bot else "pass"

    async def run_event(self, handler: hermes_door.Handler, event: Any) -> Any:
        """Stands around Hermes's handler, so that a turn is settled however it ends."""
        if not self.has_gate:
            return await handler(event)
        source, turn = event.source, vars(event).pop("teamwire_turn", None)
        conversation = self.host.conversation_of(source)
        if not turn and self._is_unwanted(event, conversation):
            return None
        channel = "" if source.chat_type == "dm" else str(source.thread_id or source.chat_id)
        run = Run(self, conversation, channel, turn)
        scope = current_run.set(run)
        try:
            response = await handler(event)
        except BaseException as error:
            run.answer = redact(f"{type(error).__name__}: {error}")[:300]
            run.end_turn(failed=True, interrupted=isinstance(error, asyncio.CancelledError))
            raise
        finally:
            run.over = True
            current_run.reset(scope)
        if (
            run.turn
        ):  # no hook reported its end: the model call failed, or the gateway is going down
            run.answer = str(response or "")[:1000]
            await asyncio.to_thread(
                run.end_turn, failed=True, interrupted=not self.host.is_running()
            )
        if run.model_started and response and source.chat_type != "dm":
            await self._wait_for_room()
        return response

    def _never_began(self, turn: Record) -> None:
        self.running_keeper().end_turn(turn, interrupted=True)

    def _is_unwanted(self, event: Any, conversation: Conversation) -> bool:
        if not event.internal:
            return (
                str(event.source.user_id) in self.teammate_ids
            )  # it came round the gate, unjudged
        # After a restart, Hermes resumes a turn with an empty event.
        return (
            not event.text and self.keeper is not None and self.keeper.will_run_again(conversation)
        )

    async def _wait_for_room(self) -> None:
        """Hermes's own answer counts towards the same posts per minute as our messages."""
        for _ in range(65):
            try:
                if take_slots(self.team, 1):
                    return
            except OSError:
                return
            await asyncio.sleep(1)

    def final_post(self, run: Run, answer: str) -> str:
        """What the chat shows of a final answer: nothing if it travels as the result, and never a live mention."""
        run.answer = answer
        turn = run.turn if run.turn and not self.background.holds_up(run.turn) else None
        if turn and self.keeper and self.keeper.would_return(turn, answer):
            return "NO_REPLY"
        return without_mentions(self.team, without_tokens(self.team, answer))


def decision_for(verdict: Verdict) -> str:
    """Bots reach Hermes only through the keeper. People go on as before, but for what is the team's business."""
    if verdict.speaker in ("teammate", "bot", "me"):
        return "drop"
    if verdict.action == "wake":
        return "admit"
    return "drop" if verdict.about else "pass"
