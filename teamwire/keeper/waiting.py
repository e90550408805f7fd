"""Work that waits for a person."""

from collections import deque

from teamwire.core.text import clip, random_id
from teamwire.keeper.answers import SpeakingPart
from teamwire.keeper.board.board import Board
from teamwire.keeper.context import Context, Part
from teamwire.keeper.rounds import Alarm, Rest
from teamwire.platforms.registry import poster_for
from teamwire.protocol.addressing import Incoming
from teamwire.protocol.people import Need, answer_in, last_line_of, runs_at_home, words_of
from teamwire.protocol.records import PERSON, Call, Kind, Sent, Turn, key_of

# --- Calls the person to a turn that waits for their approval, and says when the wait is over ---

LONGEST_CALL = 600  # the rest is where the link leads


class Calls(SpeakingPart):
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


# --- Tells the board who waits for a person: from my own records, and from what teammates post ---

MOST_UNREAD = 10_000  # messages; a keeper that is stopped still receives


class Waits(Part):
    def __init__(self, context: Context, board: Board) -> None:
        super().__init__(context)
        self.board = board
        self._unread: deque[Incoming] = deque(maxlen=MOST_UNREAD)
        self._rest = Rest(self.journal.root, Sent.FOLDER, Call.FOLDER)
        self._mine: dict[str, str] | None = None  # as the board has them, by task

    def overhear(self, message: Incoming) -> None:
        """Of a teammate or a listed person. It is only put aside here."""
        self._unread.append(message)

    def catch_up(self) -> None:
        while self._unread:
            self._take_in(self._unread.popleft())
        self._rest.unless_resting(self._follow_mine)

    def _take_in(self, message: Incoming) -> None:
        teammate = self.roster.by_id.get(message.sender)
        if not teammate:
            answer = answer_in(message)
            if answer and answer.receiver != self.me:
                self.board.note_waiting_over(answer.task, answer.receiver)
        elif line := last_line_of(message.text):
            if line.need == Need.NO_MORE:
                self.board.note_waiting_over(line.task, teammate)
            else:
                self.board.note_waiting(
                    line.task, teammate, words_of(message.text) or line.need.value
                )

    def _follow_mine(self, _: Alarm) -> None:
        if self._mine is None:
            tasks = self.board.open_tasks()
            self._mine = {
                each.id: each.waiting[self.me] for each in tasks if self.me in each.waiting
            }
        waits = {question.task: question.text for question in self.journal.open_questions()}
        waits |= {call.task: call.about for call in self.journal.all(Call)}
        for task in self._mine.keys() - waits.keys():
            self.board.note_waiting_over(task, self.me)
        for task, what in waits.items() - self._mine.items():
            self.board.note_waiting(task, self.me, what)
        self._mine = waits
