"""All that shows the board to people."""

import contextlib
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from teamwire.core.text import units
from teamwire.handoffs.posting import SLOT_SECONDS
from teamwire.keeper.answers import SpeakingPart
from teamwire.keeper.board import cost, wording
from teamwire.keeper.board.board import Board, Heard
from teamwire.keeper.board.cancel import CancelDesk
from teamwire.keeper.board.cards import Cards
from teamwire.keeper.board.task_file import find_task_folder, write_task_files
from teamwire.keeper.board.tasks import Task
from teamwire.keeper.board.wording import as_text, plain_post
from teamwire.keeper.context import Context
from teamwire.keeper.rounds import Faults
from teamwire.platforms.registry import poster_for
from teamwire.protocol.budgets import DAY
from teamwire.protocol.records import OutboxPost, still_waits


class Display:
    def __init__(self, context: Context, board: Board) -> None:
        self.board = board
        self.status = StatusDesk(context, board)
        self.cancels = CancelDesk(context, board)
        self.cards = Cards(context, board)
        self._ended: deque[tuple[float, str]] = deque()  # when tasks did, with their ids

    def overhear(self, heard: Heard) -> None:
        self.board.overhear(heard)
        self.status.overhear(heard)
        self.cancels.overhear(heard)

    def answer_commands(self) -> None:
        with Faults() as faults:
            for desk in self.cancels, self.status:
                with faults.set_apart():
                    desk.run_round()

    def show_changes(self) -> None:
        """A task gets a card and a file from the agent that was given it, at its first handoff."""
        self.board.catch_up()
        changed = list(filter(None, map(self.board.as_last_seen, self.board.take_changed())))
        mine = [task for task in changed if task.is_mine and task.owner == self.board.me]
        shown = sorted((task for task in mine if task.handoffs), key=lambda task: task.began_at)
        write_task_files(self.board.team, shown)
        self.cards.run_round(shown)
        self._ended.extend((self.board.now(), task.id) for task in changed if not task.is_open)
        self._remove_empty_folders()

    def _remove_empty_folders(self) -> None:
        """Or each run of a cron job leaves one. It waits, since work may go on there unheard."""
        while self._ended and self._ended[0][0] + DAY < self.board.now():
            task = self.board.as_last_seen(self._ended.popleft()[1])
            if task and not task.is_open and (folder := find_task_folder(self.board.team, task.id)):
                with contextlib.suppress(OSError):
                    folder.rmdir()


# --- Answers `/team status` and `/team cost`. Agents take turns, so one that is down is skipped ---

HEADINGS = {"status": wording.STATUS_HEADING, "cost": cost.HEADING}  # of the answers, by verb
HEARSAY = "The latest calls of {}'s teammates may be missing here."


class Question(NamedTuple):
    key: str  # of my answer
    verb: str
    topic: str
    private_chat: str
    at: float


class StatusDesk(SpeakingPart):
    """It keeps questions only in memory: if this agent dies, the next one answers."""

    def __init__(self, context: Context, board: Board) -> None:
        super().__init__(context)
        self.board = board
        self._unanswered: dict[str, Question] = {}  # the latest, by its verb and its place
        self._latest: dict[str, Question] = {}  # the same, answered or not
        self._answered_by_teammate: deque[tuple[Question, str]] = deque()  # with its answer
        # When each teammate made its last posts: as many as show that it is busy.
        many = max(1, self.team.count("TEAM_POSTS_PER_MINUTE") // 3)
        self._posted_at = defaultdict[str, deque[float]](lambda: deque([0] * many, many))

    def overhear(self, heard: Heard) -> None:
        message = heard.message
        place = message.chat if message.private else message.topic
        command = heard.verdict.command
        if heard.verdict.speaker == "teammate":
            self._posted_at[self.roster.by_id[message.sender]].append(heard.at)
            for verb, heading in HEADINGS.items():
                if message.text.startswith(heading):
                    self._withdraw(f"{verb} {place}", message.text)
        elif command and (verb := command.verb) in HEADINGS:
            private_chat = message.chat if message.private else ""
            key, subject = f"{verb}.{command.task}", f"{verb} {place}"
            question = Question(key, verb, command.channel, private_chat, heard.at)
            self._unanswered[subject] = self._latest[subject] = question

    def run_round(self) -> None:
        while self._answered_by_teammate:
            self._add_to(*self._answered_by_teammate.popleft())
        for subject, question in list(self._unanswered.items()):
            before_me = [] if question.private_chat else self.notices.before_me
            delay = self.notices.delay + self._time_for_room(question) if before_me else 0
            if still_waits(question.at + delay, delay, self.now()):
                continue
            if self._unanswered.pop(subject, None):  # unless it was withdrawn just now
                self._answer(question, before_me)

    def _time_for_room(self, question: Question) -> float:
        """One before me that is busy may only be waiting for room, and know more than I do."""
        ages = (question.at - self._posted_at[name][0] for name in self.notices.before_me)
        return max((SLOT_SECONDS - age for age in ages if 0 <= age < SLOT_SECONDS), default=0)

    def _withdraw(self, subject: str, answer: str) -> None:
        """Mine may be yet to write, or wait for room."""
        is_unanswered = self._unanswered.pop(subject, None)
        question = self._latest.pop(subject, None)
        if question and (is_unanswered or self.journal.has(OutboxPost, question.key)):
            self.journal.drop(OutboxPost(key=question.key))
            if question.verb == "status":
                self._answered_by_teammate.append((question, answer))

    def _add_to(self, question: Question, answer: str) -> None:
        """No teammate knows of the tasks that I work on alone."""
        board = self.board
        mine = (task for task in board.open_tasks() if task.is_mine and task.id not in answer)
        if alone := [task for task in mine if not task.open_handoffs]:
            words = wording.left_out(board.me, alone, board.is_paused, self.now())
            key, text = f"{question.key}.more", as_text(self.team, words)
            self.journal.save(plain_post(self.team, key, text, question.topic, ""))

    def _answer(self, question: Question, before_me: list[str]) -> None:
        """With as much as fits into one post."""
        is_cost = question.verb == "cost"
        for words in self._costs(question) if is_cost else self._statuses(question, before_me):
            text = as_text(self.team, words)
            if units(text) <= poster_for(self.team).limits.text_room:
                break
        answer = plain_post(self.team, question.key, text, question.topic, question.private_chat)
        self.journal.save(answer)

    def _statuses(self, question: Question, before_me: list[str]) -> Iterator[str]:
        """Ever shorter."""
        silent = [name for name in before_me if self._posted_at[name][-1] < question.at]
        down = [
            name for name in self.team.names if name in silent or self.notices.is_known_down(name)
        ]
        board = self.board
        facts = board.open_tasks(), board.last_finished(), down, board.is_paused
        for most_listed in range(wording.MOST_LISTED, -1, -1):
            yield wording.team_status(*facts, question.private_chat, self.now(), most_listed)

    def _costs(self, question: Question) -> Iterator[str]:
        """Ever shorter."""

        def title_of(task_id: str) -> str:
            return (self.board.find(task_id) or Task()).title_in(question.private_chat)

        bill = cost.bill_of([self.accounts], cost.WEEK)
        for most_agents in range(len(bill.period), -1, -1):
            yield f"{cost.cost_text(bill, title_of, most_agents)}\n\n{HEARSAY.format(self.me)}"
