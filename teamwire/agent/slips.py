"""Deals with a final answer that reads as a handoff, a question or a promise.

Its author gets one more turn, with a reminder. That turn earns none, so no loop can start here.
"""

from teamwire.agent.answers import Answers
from teamwire.agent.host import Host
from teamwire.core.text import digest
from teamwire.journal import Journal
from teamwire.protocol.lifecycle import Event
from teamwire.protocol.records import Kind, Received, Turn
from teamwire.protocol.slips import (
    Reading,
    Slip,
    doubt_about_result,
    misdirected_question_notice,
    reminder_text,
    teammates_addressed,
    unsent_handoff_notice,
)
from teamwire.protocol.turns import sequel_of


def is_reminded(turn: Turn) -> bool:
    return turn.woken_by_kind == Kind.REMINDER


class Slips:
    """Whoever calls it holds the inbox's lock."""

    def __init__(self, journal: Journal, answers: Answers, host: Host) -> None:
        self.team = answers.team
        self.journal = journal
        self.answers = answers
        self.host = host

    def hold_back(self, turn: Turn, request: Received, answer: str) -> bool:
        """True if this answer is not to be the request's result yet."""
        slip = self._unsent_handoff(turn, answer, request)
        slip = slip or doubt_about_result(answer, request.sender)
        if not slip:
            return False
        if self._may_remind(turn):
            self.answers.keep_back(request, answer)
            self._remind(turn, reminder_text(slip, request))
            return True
        # A worker's question was met with a question, by the agent that speaks with the person.
        if slip.reads_as != Reading.QUESTION or not (turn.owns_task and request.asked):
            return False
        if is_reminded(turn):
            self.answers.ask_person(turn, answer)
            return True
        self._tell_person(turn, misdirected_question_notice(request.sender, answer))
        return False

    def follow_up(self, turn: Turn, answer: str) -> None:
        """For an answer that the host has posted."""
        slip = self._unsent_handoff(turn, answer, None)
        if slip and self._may_remind(turn):
            self._remind(turn, reminder_text(slip, None))
        elif slip:
            self._tell_person(turn, unsent_handoff_notice(self.team.me, slip.peer))

    def _unsent_handoff(self, turn: Turn, answer: str, request: Received | None) -> Slip | None:
        for peer in teammates_addressed(answer, self.team.known_as, is_result=bool(request)):
            if request and (peer == request.sender or not self.team.may_talk_to(peer)):
                continue
            is_at_work = any(sent.task == turn.task for sent in self.journal.awaited(peer))
            if not (peer == self.team.me or is_at_work or self.journal.last_word(turn, peer)):
                return Slip(Reading.HANDOFF, peer)
        return None

    def _may_remind(self, turn: Turn) -> bool:
        """A scheduled job has no conversation to go on with."""
        has_conversation = bool(turn.item or turn.session)
        is_model = getattr(self.host, "runs_a_model", False)
        return is_model and has_conversation and not is_reminded(turn)

    def _remind(self, turn: Turn, text: str) -> None:
        item = self.journal.load(Received, turn.item) if turn.item else None
        reminder = sequel_of(turn, Kind.REMINDER, turn.id, self.team.me, text)
        reminder.woken_by = item.to_dict() if item else turn.woken_by
        reminder.at = self.journal.clock()
        reminder.order = 1  # first in the queue, while the answer is still the last thing said
        self.journal.apply(reminder, Event.ADMITTED)

    def _tell_person(self, turn: Turn, text: str) -> None:
        self.answers.tell_person(turn, digest("slip", turn.id), text)
