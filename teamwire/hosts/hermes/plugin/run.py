"""One event's way through Hermes, and the turns that it holds."""

from __future__ import annotations

import contextvars
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from teamwire.agent.keeper import Conversation
from teamwire.core.store import Record
from teamwire.hosts.hermes.plugin.media import split_media
from teamwire.hosts.hermes.plugin.silence import for_keeper

if TYPE_CHECKING:
    from teamwire.hosts.hermes.plugin.member import Member

# What stands in for the answer when the model said nothing: after 0.19, and in it.
NO_ANSWER = "(empty)"
NO_ANSWER_EXPLAINED = "⚠️ No reply: "
# Hermes's reasons for ending a turn whose answer is the model's own words.
GOOD_ENDINGS = ("text_response", "fallback_prior_turn_content", "partial_stream_recovery")


@dataclass
class Run:
    """It has more than one turn when a message came in mid-turn, and Hermes queued it."""

    member: Member
    conversation: Conversation
    channel: str  # empty in a private chat
    unloads: int  # how often the plugin had been unloaded when it began
    event: Any  # the one that Hermes took up last, until its turn begins
    turn: Record | None = None
    model_started: bool = False
    answer: str = ""
    shown: str = ""  # the answer as Hermes was given it to post
    added: str = ""  # what Hermes then put after it
    was_returned: bool = False  # the last answer is a result, or cancelled: Hermes must not post it
    is_over: bool = False  # a stopped turn's thread may still call hooks
    was_cancelled: bool = False  # Hermes gave it up, which does not always stop that thread

    def note_addition(self, final_text: str) -> None:
        """Hermes may add to an answer after we have seen it: that a file was not written, say."""
        if self.shown and final_text.startswith(self.shown):
            self.added = final_text.removeprefix(self.shown)

    def end_answered_turn(self, completed: bool, reason: str) -> None:
        """For a turn whose end Hermes reported. Hermes 0.19 gives no `reason`."""
        self.answer = for_keeper(self.answer, self.added)
        if self.answer.startswith(NO_ANSWER) and not reason.startswith(GOOD_ENDINGS):
            self.answer = "its model gave no answer."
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
        if turn:
            self.was_returned |= self.member.is_cancelled(turn)
            self.member.keeper.end_turn(
                turn, self.answer, failed=failed, interrupted=interrupted, attach=attach
            )
        self.answer = self.shown = self.added = ""


# Hermes copies the context into the thread that runs a turn, so hooks find their run.
current_run: contextvars.ContextVar[Run | None] = contextvars.ContextVar("run", default=None)
# The turns of cron jobs, which pass no adapter and so have no run, by Hermes's session id.
scheduled_turns: dict[str, Record] = {}
