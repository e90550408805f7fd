"""Tells the board who waits for a person: from my own records, and from what teammates post."""

from collections import deque

from teamwire.agent.board.board import Board
from teamwire.agent.rest import Alarm, Rest
from teamwire.guard import Guard
from teamwire.platforms.questions import open_questions
from teamwire.protocol.addressing import Incoming
from teamwire.protocol.people import Need, answer_in, last_line_of, words_of
from teamwire.protocol.records import Call, Sent

MOST_UNREAD = 10_000  # messages; a keeper that is stopped still receives


class Waits:
    def __init__(self, guard: Guard, board: Board) -> None:
        self.team = guard.team
        self.me = guard.me
        self.by_id = guard.roster.by_id
        self.journal = guard.journal
        self.board = board
        self._unread: deque[Incoming] = deque(maxlen=MOST_UNREAD)
        self._rest = Rest([guard.store.root / kind.FOLDER for kind in (Sent, Call)])
        self._mine: dict[str, str] | None = None  # as the board has them, by task

    def overhear(self, message: Incoming) -> None:
        """Of a teammate or a listed person. It is only put aside here."""
        self._unread.append(message)

    def catch_up(self) -> None:
        while self._unread:
            self._take_in(self._unread.popleft())
        self._rest.unless_resting(self._follow_mine)

    def _take_in(self, message: Incoming) -> None:
        teammate = self.by_id.get(message.sender)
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
        waits = {question.task: question.text for question in open_questions(self.team)}
        waits |= {call.task: call.about for call in self.journal.all(Call)}
        for task in self._mine.keys() - waits.keys():
            self.board.note_waiting_over(task, self.me)
        for task, what in waits.items() - self._mine.items():
            self.board.note_waiting(task, self.me, what)
        self._mine = waits
