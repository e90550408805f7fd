"""Calls the person to a turn that waits for their approval, and says when the wait is over."""

from teamwire.agent.answers import Answers
from teamwire.core.team import Team
from teamwire.core.text import clip, random_id
from teamwire.journal import Journal
from teamwire.platforms.registry import poster_for
from teamwire.protocol.people import Need, runs_at_home
from teamwire.protocol.records import PERSON, Call, Kind, Turn, key_of

LONGEST_CALL = 600  # the rest is where the link leads


class Calls:
    def __init__(self, team: Team, journal: Journal, answers: Answers) -> None:
        self.team = team
        self.journal = journal
        self.answers = answers

    def begin(self, turn: Turn, text: str) -> None:
        call = self._record(turn, text)
        if not runs_at_home(turn):
            link = poster_for(self.team).link_to(turn.channel) if turn.channel else ""
            words = f"{call.about}\n{link}".strip()
            self.answers.tell_person(turn, random_id(10), words, need=Need.APPROVAL)
        else:  # the host's own prompt calls them
            self._tell_owner(turn, Need.APPROVAL)

    def ask(self, turn: Turn, question_id: str, text: str) -> None:
        """Where a host has no prompt of its own, the call is a question."""
        self._record(turn, text, key_of(Kind.NOTE, self.team.me, PERSON, question_id))
        self.answers.tell_person(turn, question_id, text, need=Need.ANSWER)

    def note_answer(self, turn: Turn) -> None:
        """Teammates have seen the reply too, so they need no word of it."""
        self.journal.drop(Call(key=turn.id))

    def end(self, turn: Turn) -> None:
        if call := self.journal.load(Call, turn.id):
            self._tell_owner(call, Need.NO_MORE)
            self.journal.drop(call)

    def end_abandoned(self) -> None:
        """A turn that is over, or was killed, waits for nobody."""
        for call in self.journal.all(Call):
            if not any(turn.id == call.id for turn in self.journal.all(Turn)):
                self.end(call)

    def _record(self, turn: Turn, text: str, question: str = "") -> Call:
        call = Call.copy_of(turn)
        call.key = turn.id
        call.question = question
        call.about = clip(self.answers.sendable(text), LONGEST_CALL)
        self.journal.save(call)
        return call

    def _tell_owner(self, turn: Turn, need: Need) -> None:
        """The agent that keeps the task's card reads this line, wherever it runs."""
        if turn.person and not turn.owns_task:
            self.answers.tell_person(turn, random_id(10), "", need=need)
