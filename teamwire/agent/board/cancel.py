"""Answers a person's `/team cancel`, and tells them afterwards what had been done."""

import time
from typing import NamedTuple

from teamwire.agent.board import cancel_wording as wording
from teamwire.agent.board.board import Board, Heard
from teamwire.agent.board.posts import as_text, plain_post
from teamwire.agent.board.tasks import OPEN, Progress, Task
from teamwire.agent.notices import Notices
from teamwire.agent.rest import Alarm, Rest
from teamwire.protocol.clock import still_waits
from teamwire.protocol.homes import task_begun_by
from teamwire.protocol.records import Cancel, Kind, Received, Status, TeamCommand

OWNERS_DELAY = 1  # seconds; a backlog may hold a teammate's answer to the same command
GUESS_DELAY = 2.5  # before "the only open one", since a teammate may know of another
OTHERS_DELAY = 4  # their view is hearsay, so they answer only if no owner has
SECONDS_TO_CONFIRM = 20
JUST_NOW = 5  # seconds, within which a task has ended because of the command itself


class Pending(NamedTuple):
    command: TeamCommand
    at: float
    begun_later: set[str]  # tasks that it cannot mean, though a backlog brings them with it


class CancelDesk:
    """The guard records a cancel that names its task. Any other is worked out here."""

    def __init__(self, board: Board, notices: Notices) -> None:
        self.board = board
        self.team = board.team
        self.journal = board.journal
        self.notices = notices
        self._pending: list[Pending] = []
        self._confirmed: set[str] = set()  # tasks whose owner did not answer, so I report
        self._rest = Rest([board.store.root / Cancel.FOLDER])

    @property
    def is_undecided(self) -> bool:
        """Whether a cancel that names no task has yet to be worked out."""
        return any(not pending.command.subject for pending in list(self._pending))

    def overhear(self, heard: Heard) -> None:
        about = heard.verdict.about or {}
        if heard.verdict.speaker == "person" and about.get("verb") == "cancel":
            self._pending.append(Pending(TeamCommand.from_dict(about), heard.at, set()))
        elif heard.verdict.speaker == "person":
            for pending in list(self._pending):
                pending.begun_later.add(task_begun_by(heard.message))
        elif about.get("kind") == Kind.NOTICE and about.get("status") == Status.CANCELLED:
            self._withdraw([each for each in self._pending if each.command.task == about["id"]])
        elif heard.message.text.startswith(wording.REFUSAL_OPENING):
            topic = heard.message.topic
            self._withdraw([each for each in self._pending if each.command.channel == topic][:1])

    def run_round(self) -> None:
        for pending in list(self._pending):
            meant = self._tasks_meant(pending)
            delay = self._delay(pending.command, meant)
            if not still_waits(pending.at + delay, delay, time.time()):
                self._answer(pending.command, meant)
                self._withdraw([pending])
        self._rest.unless_resting(self._report_cancels)

    def _withdraw(self, answered: list[Pending]) -> None:
        for pending in answered:
            if pending in self._pending:
                self._pending.remove(pending)

    # --- The command ---

    def _tasks_meant(self, pending: Pending) -> list[Task]:
        if not pending.command.subject:
            tasks = self._open_tasks(pending.command)
            return [task for task in tasks if task.id not in pending.begun_later]
        task = self.board.find(pending.command.subject)
        if not task:
            return []
        was_open = task.is_cancelled and task.ended_at > pending.at - JUST_NOW
        return [task] if was_open else []

    def _open_tasks(self, command: TeamCommand) -> list[Task]:
        tasks = self.board.open_tasks()
        return [task for task in tasks if task.is_mine or not command.home_chat]

    def _delay(self, command: TeamCommand, meant: list[Task]) -> float:
        sees_more = any(map(self._is_hidden, meant))
        if command.home_chat or (len(meant) > 1 and sees_more):
            return OWNERS_DELAY
        if len(meant) == 1 and (meant[0].is_mine or sees_more):
            return OWNERS_DELAY if command.subject else GUESS_DELAY
        return OTHERS_DELAY + self.notices.delay

    def _is_hidden(self, task: Task) -> bool:
        """Teammates do not see an owner's own work, nor work on an order that wants no answer."""
        handoffs = [each for each in task.handoffs if each.state in (*OPEN, Progress.CANCELLED)]
        if not handoffs:
            return task.is_mine and not task.waiting
        requests = (self.journal.find(Received, each.key) for each in handoffs)
        return all(each and each.receiver == self.board.me and each.reply for each in requests)

    def _answer(self, command: TeamCommand, meant: list[Task]) -> None:
        if len(meant) != 1:
            words = wording.refusal(command.subject, self._open_tasks(command), command.home_chat)
            self._say(f"refusal.{command.task}", words, command.channel, command.home_chat)
            return
        task = meant[0]
        self.journal.cancel(Cancel(key=task.id, by="person", said_to_all=not command.home_chat))
        self._confirmed.add(task.id)
        self._rest.cut_short()
        if not command.home_chat:
            words = as_text(self.team, wording.confirmation(task))
            self.notices.confirm_cancel(command, task.id, words)

    # --- The report ---

    def _report_cancels(self, alarm: Alarm) -> None:
        if self._pending:  # the confirmation comes first
            alarm.set(0)
            return
        self.board.catch_up()
        for cancel in self.journal.all(Cancel):
            task = None if cancel.reported else self.board.as_last_seen(cancel.key)
            is_mine_to_tell = task and (task.is_mine or task.id in self._confirmed)
            if task and task.is_cancelled and is_mine_to_tell:
                self._report(task, cancel, alarm)

    def _report(self, task: Task, cancel: Cancel, alarm: Alarm) -> None:
        is_unsure = any(map(wording.is_unconfirmed, task.handoffs))
        give_up_at = cancel.at + SECONDS_TO_CONFIRM
        if is_unsure and still_waits(give_up_at, SECONDS_TO_CONFIRM, time.time()):
            alarm.set(0)  # no file of mine tells of a teammate's word
            return
        self._say(f"cancelled.{task.id}", wording.report(task), task.home, task.home_chat)
        cancel.reported = True
        self.journal.save(cancel)
        self._confirmed.discard(task.id)

    def _say(self, key: str, words: str, topic: str, private_chat: str) -> None:
        post = plain_post(self.team, key, as_text(self.team, words), topic, private_chat)
        post.loud = True
        self.journal.save(post)
