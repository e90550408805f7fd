"""One event's way through Hermes, and the turns that it holds."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from teamwire.hermes.member import Member
from teamwire.hermes.output import for_keeper, split_media, without_token
from teamwire.keeper.host import Conversation
from teamwire.protocol.people import KnownPost, post_key
from teamwire.protocol.records import Kind, Received, Turn

# What stands in for the answer when the model said nothing: after 0.19, and in it.
NO_ANSWER = "(empty)"
NO_ANSWER_EXPLAINED = "⚠️ No reply: "
SAID_NOTHING = "its model gave no answer."
# Hermes's reasons for ending a turn whose answer is the model's own words.
GOOD_ENDINGS = ("text_response", "fallback_prior_turn_content", "partial_stream_recovery")


@dataclass
class Delivery:
    """One of the keeper's turns, on the event that is to begin it, as `event.teamwire`."""

    turn: Turn
    item: Received
    preface: str = ""  # what its model must be told, if the event's text does not hold that
    is_claimed: bool = False  # a run has it
    has_begun: bool = False  # it has reached the model, or has ended


@dataclass
class Run:
    """It has more than one turn when a message came in mid-turn, and Hermes queued it."""

    member: Member
    conversation_of: Callable[[Any], Conversation]  # by an event's source
    conversation: Conversation
    channel: str  # empty in a private chat
    unloads: int  # how often the plugin had been unloaded when it began
    event: Any  # the one that Hermes took up last, until its turn begins
    task: object = field(default_factory=asyncio.current_task)
    turn: Turn | None = None
    delivery: Delivery | None = None  # of that turn, if it is the keeper's
    model_started: bool = False
    answer: str = ""
    shown: str = ""  # the answer as Hermes was given it to post
    added: str = ""  # what Hermes then put after it
    backup: str = ""  # the key of the keeper's copy of that, until Hermes has posted it
    answers_task: str = ""  # the task of what Hermes posts now, if that is for people
    has_failed: bool = False  # Hermes may then post nothing
    was_returned: bool = False  # the last answer is a result, or cancelled: Hermes must not post it
    is_over: bool = False  # a stopped turn's thread may still call hooks
    was_cancelled: bool = False  # Hermes gave it up, which does not always stop that thread

    def claim(self, event: Any) -> None:
        """Take the keeper's turn, if this event brings one."""
        delivery = getattr(event, "teamwire", None)
        if delivery and not delivery.is_claimed:
            delivery.is_claimed = True
            self.delivery, self.turn = delivery, delivery.turn
            self.answers_task = "" if delivery.turn.serves else delivery.turn.task

    def give_back(self) -> None:
        """Hermes has put the event aside, and will offer it again."""
        if self.delivery:
            self.delivery.is_claimed = False
            self.delivery = self.turn = None

    def note_addition(self, final_text: str) -> None:
        """Hermes may add to an answer after we have seen it: that a file was not written, say."""
        if self.shown and final_text.startswith(self.shown):
            self.added = final_text.removeprefix(self.shown)

    def end_answered_turn(self, completed: bool, reason: str) -> None:
        """For a turn whose end Hermes reported. Hermes 0.19 gives no `reason`."""
        self.answer = for_keeper(self.answer, self.added)
        if self.answer.startswith(NO_ANSWER) and not reason.startswith(GOOD_ENDINGS):
            self.answer = SAID_NOTHING
        ended_badly = bool(reason) and not reason.startswith(GOOD_ENDINGS)
        failed = ended_badly or not completed or self.answer.startswith(NO_ANSWER_EXPLAINED)
        if self.turn and not failed and self.member.background.holds_up(self.turn):
            self.answer = ""  # it is no result yet, so Hermes posts it
        if self.turn:
            self.was_returned = self.member.keeper.would_return(self.turn, self.answer)
        self.answer, paths = split_media(self.answer)
        self.end_turn(failed=failed, attach=paths)

    def end_unreported_turn(self, said: str, is_going_down: bool = False) -> None:
        """No hook told of its end. That is a failure, unless it was cut short or went unheard."""
        went_unheard = not self.member.has_hooks or self.member.unloads != self.unloads
        self.answer = said
        self.end_turn(failed=True, interrupted=self.was_cancelled or is_going_down or went_unheard)

    def end_turn(
        self, *, failed: bool = False, interrupted: bool = False, attach: Sequence[str] = ()
    ) -> None:
        turn, self.turn = self.turn, None
        delivery, self.delivery = self.delivery, None
        if delivery:
            delivery.has_begun = True
        if turn:
            self.was_returned |= self.member.is_cancelled(turn)
            if delivery and self.model_started and not (interrupted or self.was_returned):
                self._back_up(delivery, failed, attach)
            self.member.keeper.end_turn(
                turn, self.answer, failed=failed, interrupted=interrupted, attach=attach
            )
        self.answer = self.shown = self.added = ""

    def release_backup(self, was_posted: bool) -> None:
        key, self.backup = self.backup, ""
        if key:
            self.member.keeper.release_answer(key, was_posted)

    def _back_up(self, delivery: Delivery, failed: bool, attach: Sequence[str]) -> None:
        """Of failures, only a person's own turn is not tried again."""
        words = without_token(self.answer)
        if failed:
            is_final = delivery.item.kind == Kind.PERSON
            words = f"I could not do that: {words or SAID_NOTHING}" if is_final else ""
        self.release_backup(was_posted=False)
        if words and not delivery.turn.serves:
            self.backup = self.member.keeper.back_up_answer(delivery.turn, words, attach)
            self.has_failed = failed


# Hermes copies the context into the thread that runs a turn, so hooks find their run.
current_run: contextvars.ContextVar[Run | None] = contextvars.ContextVar("run", default=None)
# The turns of cron jobs, which pass no adapter and so have no run, by Hermes's session id.
scheduled_turns: dict[str, Turn] = {}
# While Hermes posts a cron job's report: whose job it is, and the task of that run.
current_report: contextvars.ContextVar[tuple[Member, str] | None] = contextvars.ContextVar(
    "report", default=None
)


def run_on(platform: str) -> Run | None:
    """None for a subagent, and for a turn outside the team's chat service."""
    run = current_run.get()
    return run if run and platform == run.member.team.platform else None


def note_post(chat: str, message_id: str) -> None:
    """Hermes has posted this. If it is part of an answer or a report, a Reply finds that task."""
    run = current_run.get()
    member, task = current_report.get() or (None, "")
    if run and run.answers_task and chat == (run.conversation.session or {}).get("chat_id"):
        member, task = run.member, run.answers_task
    known = KnownPost(key=post_key(chat, message_id), task=task)
    with contextlib.suppress(OSError):  # a full disk must not read as a failed post
        if member and task and not member.keeper.journal.has(KnownPost, known.key):
            member.keeper.journal.save(known)  # once, though a stream edits it many times
