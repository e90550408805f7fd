"""Answers a person's `/team cancel`, and tells them afterwards what had been done."""

import re
import time
from collections.abc import Sequence
from typing import NamedTuple

from teamwire.core.records import Keyed, Record
from teamwire.keeper.answers import SpeakingPart
from teamwire.keeper.board.board import Board, Heard
from teamwire.keeper.board.tasks import OPEN, Handoff, Progress, Task, shorten
from teamwire.keeper.board.wording import as_text, at_most, is_card, plain_post
from teamwire.keeper.context import Context
from teamwire.keeper.rounds import Alarm, Idler
from teamwire.protocol.addressing import Incoming, addressees
from teamwire.protocol.commands import TASK_ID, order_in, task_of
from teamwire.protocol.envelope import read_envelope
from teamwire.protocol.people import answer_in, notice_in
from teamwire.protocol.pieces import HOSTS_COMMAND, expects_more
from teamwire.protocol.records import (
    Cancel,
    Kind,
    OutboxPost,
    Received,
    Sent,
    Status,
    TeamCommand,
    still_waits,
)
from teamwire.protocol.turns import task_begun_by
from teamwire.protocol.waking import Roster, is_in_a_topic, is_in_my_topic
from teamwire.protocol.wording import NEVER_BEGUN

OWNERS_DELAY = 1  # seconds; a backlog may hold a teammate's answer to the same command
GUESS_DELAY = 2.5  # before "the only open one", since a teammate may know of another
UNSURE_DELAY = 3.5  # so that an agent that is sure comes first
OTHERS_DELAY = 4  # their view is hearsay, so they answer only if no owner has
SECONDS_TO_CONFIRM = 20
QUIET_SECONDS = 30  # after a report that rang, since one order may end many tasks
LONGEST_LONE_WORK = 3600  # seconds, since a teammate may have ended it in silence
MOST_GIVEN = 100
JUST_NOW = 5  # seconds, within which a task has ended because of the command itself


class Undecided(Keyed):
    """A cancel that names no task, until it is worked out. Or a restart would lose it."""

    FOLDER = "undecided"

    command: Record = {}
    begun_later: list[str] = []


class Pending(NamedTuple):
    command: TeamCommand
    at: float
    begun_later: set[str]  # tasks that it cannot mean, though a backlog brings them with it


def _gives_work(message: Incoming, roster: Roster) -> bool:
    """To a teammate. Of a message in pieces, only the last counts."""
    others = {*addressees(message), message.quoted_from} - {roster.me, ""}
    is_for_another = others or (
        is_in_a_topic(message, roster) and not is_in_my_topic(message, roster)
    )
    is_no_task = order_in(message) or answer_in(message) or HOSTS_COMMAND.fullmatch(message.text)
    return bool(is_for_another) and not (is_no_task or expects_more(message) or message.private)


class CancelDesk(SpeakingPart):
    """The guard records a cancel that names its task. Any other is worked out here."""

    def __init__(self, context: Context, board: Board) -> None:
        super().__init__(context)
        self.board = board
        self._pending = [
            Pending(TeamCommand.from_dict(kept.command), time.time(), set(kept.begun_later))
            for kept in self.journal.all(Undecided)
        ]
        self._confirmed: set[str] = set()  # tasks whose owner did not answer, so I report
        self._given_to_others: dict[str, Incoming] = {}  # by task, until answered or handed on
        self._rang_at = 0.0
        self._idler = Idler(self.journal.root, Cancel.FOLDER)

    @property
    def is_undecided(self) -> bool:
        """Whether a cancel that names no task has yet to be worked out."""
        return any(not pending.command.subject for pending in list(self._pending))

    def overhear(self, heard: Heard) -> None:
        command, item = heard.verdict.command, heard.verdict.item
        self._follow_lone_work(heard)
        if heard.verdict.speaker == "person" and command and command.verb == "cancel":
            self._pending.append(Pending(command, heard.at, set()))
            self._keep(self._pending[-1])
        elif heard.verdict.speaker == "person":
            for pending in list(self._pending):
                pending.begun_later.add(task_begun_by(heard.message))
                self._keep(pending)
        elif item and item.kind == Kind.NOTICE and item.status == Status.CANCELLED:
            self._withdraw_one(heard.message.topic, item.task)
        elif heard.message.text.startswith(REPORT_OPENING):
            self._rang_at = heard.at
            self._withdraw_report(task_of(heard.message.text.partition("\n")[0]))
        elif heard.message.text.startswith(REFUSAL_OPENING):
            self._withdraw_one(heard.message.topic)

    def _withdraw_one(self, topic: str, task: str | None = None) -> None:
        """A teammate has answered there: the command that names this task, or else the oldest."""
        there = [each for each in self._pending if each.command.channel == topic]
        named = [each for each in there if each.command.subject == task]
        queued = self.journal.each(OutboxPost, topic=topic, private="")
        refusals = [post for post in queued if post.text.startswith(REFUSAL_OPENING)]
        if refusals and not named:
            self.journal.drop(refusals[0])
        else:
            self._withdraw((named or there)[:1])

    def _withdraw_report(self, task_id: str) -> None:
        """A teammate has given it. Mine may be yet to write, or wait for room."""
        if task_id and (cancel := self.journal.load(Cancel, task_id)):
            self._note_reported(cancel)
            self.journal.drop(OutboxPost(key=f"cancelled.{task_id}"))

    def _keep(self, pending: Pending) -> None:
        command, begun_later = pending.command, sorted(pending.begun_later)
        if not command.subject:
            kept = Undecided(key=command.task, command=command.to_dict(), begun_later=begun_later)
            self.journal.save(kept)

    def _follow_lone_work(self, heard: Heard) -> None:
        message, given = heard.message, self._given_to_others
        if heard.verdict.speaker == "teammate":
            answered = (task for task, said in given.items() if said.topic == message.topic)
            is_answer = not any(
                tells(message.text) for tells in (read_envelope, notice_in, is_card)
            )
            given.pop(task_of(message.text) or (next(answered, "") if is_answer else ""), None)
        elif heard.verdict.action != "wake" and _gives_work(message, self.roster):
            given[task_begun_by(message)] = message._replace(at=heard.at)
            if len(given) > MOST_GIVEN:
                del given[next(iter(given))]

    def run_round(self) -> None:
        for pending in list(self._pending):
            meant = self._tasks_meant(pending)
            is_unsure = len(meant) == 1 and self._may_mean_another(pending, meant[0])
            delay = self._delay(pending.command, meant)
            delay = max(delay, UNSURE_DELAY) if is_unsure else delay
            if not still_waits(pending.at + delay, delay, self.now()):
                self._answer(pending.command, [] if is_unsure else meant)
                self._withdraw([pending])
        self._idler.unless_idle(self._report_cancels)

    def _withdraw(self, answered: list[Pending]) -> None:
        for pending in answered:
            if pending in self._pending:
                self._pending.remove(pending)
                self.journal.drop(Undecided(key=pending.command.task))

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
        return [task for task in tasks if task.is_mine or not command.origin_chat]

    def _may_mean_another(self, pending: Pending, task: Task) -> bool:
        """The only task that I know of is no safe guess while a teammate may work alone."""
        command = pending.command
        if command.subject or command.origin_chat:
            return False
        is_here = task.origin_topic == command.channel
        places = [
            given.topic
            for task_id, given in list(self._given_to_others.items())
            if task_id not in pending.begun_later and pending.at - given.at < LONGEST_LONE_WORK
        ]
        return command.channel in places if is_here else bool(places) or self._is_hidden(task)

    def _delay(self, command: TeamCommand, meant: list[Task]) -> float:
        sees_more = any(map(self._is_hidden, meant))
        if command.origin_chat or (len(meant) > 1 and sees_more):
            return OWNERS_DELAY
        if len(meant) == 1 and (meant[0].is_mine or sees_more):
            return OWNERS_DELAY if command.subject else GUESS_DELAY
        return OTHERS_DELAY + self.notices.delay

    def _is_hidden(self, task: Task) -> bool:
        """Teammates do not see an owner's own work, nor work on an order that wants no answer."""
        handoffs = [each for each in task.handoffs if each.state in (*OPEN, Progress.CANCELLED)]
        if not handoffs:
            return task.is_mine and not task.waiting.keys() - {self.me}
        requests = (self.journal.find(Received, each.key) for each in handoffs)
        return all(each and each.receiver == self.me and each.reply for each in requests)

    def _answer(self, command: TeamCommand, meant: list[Task]) -> None:
        if len(meant) != 1:
            words = refusal(command.subject, self._open_tasks(command), command.origin_chat)
            self._say(f"refusal.{command.task}", words, command.channel, command.origin_chat, True)
            return
        task = meant[0]
        self.journal.cancel(Cancel(key=task.id, by="person", said_to_all=not command.origin_chat))
        self._confirmed.add(task.id)
        self._idler.wake()
        if not command.origin_chat:
            self.notices.confirm_cancel(command, task.id, as_text(self.team, _line(task.title)))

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
        for handoff in filter(is_unconfirmed, task.handoffs):
            request = self.journal.find(Sent, handoff.key)
            if request and not request.attempts:  # its receiver never heard of it
                handoff.answer = NEVER_BEGUN
        is_unsure = any(map(is_unconfirmed, task.handoffs))
        give_up_at = cancel.at + SECONDS_TO_CONFIRM
        if is_unsure and still_waits(give_up_at, SECONDS_TO_CONFIRM, self.now()):
            alarm.set(0)  # no file of mine tells of a teammate's word
            return
        rings = abs(self.now() - self._rang_at) > QUIET_SECONDS
        self._rang_at = self.now()
        # Its owner may be back, and waits for the same last result.
        delay = 0 if task.is_mine else OTHERS_DELAY + self.notices.delay
        key = f"cancelled.{task.id}"
        self._say(key, report(task), task.origin_topic, task.origin_chat, rings, delay)
        self._note_reported(cancel)

    def _say(
        self, key: str, words: str, topic: str, private_chat: str, loud: bool, delay: float = 0
    ) -> None:
        post = plain_post(self.team, key, as_text(self.team, words), topic, private_chat)
        post.loud = loud
        post.retry_at += delay
        self.journal.save(post)

    def _note_reported(self, cancel: Cancel) -> None:
        cancel.reported = True
        self.journal.save(cancel)
        self._confirmed.discard(cancel.key)


# --- What a person reads about a cancel ---

REFUSAL_OPENING = "Nothing was cancelled"
REPORT_OPENING = "Cancelled: "
MOST_LINES = 8
LINE_ROOM = 60


def refusal(named: str, open_tasks: Sequence[Task], private_chat: str) -> str:
    if re.fullmatch(TASK_ID, named):
        reason = "that is no open task"
    elif named:
        reason = f"“{named}” is no open task"
    elif len(open_tasks) == 1:
        reason = "you may mean another task. Reply to its message with the command, or tap this one"
    else:
        reason = "several tasks are open" if open_tasks else "no task is open"
    choices = [
        f"{_line(task.title_in(private_chat))}\n/team_cancel_{task.id}" for task in open_tasks
    ]
    return "\n\n".join([f"{REFUSAL_OPENING}: {reason}.", *at_most(MOST_LINES, choices)])


def report(task: Task) -> str:
    task = task.as_shown_in(task.origin_chat)
    stopped = [each for each in task.handoffs if each.state == Progress.CANCELLED and each.answer]
    groups = {
        "Already done": [each for each in task.handoffs if each.state == Progress.DONE],
        "Stopped halfway": [each for each in stopped if NEVER_BEGUN not in each.answer],
        "Never begun": [each for each in stopped if NEVER_BEGUN in each.answer],
        "Not confirmed, and may go on": list(filter(is_unconfirmed, task.handoffs)),
    }
    paragraphs = [f"{REPORT_OPENING}{_line(task.title_in(task.origin_chat))} (task {task.id})"]
    for heading, handoffs in groups.items():
        lines = [f"• {each.receiver}: {_line(each.text)}".removesuffix(": ") for each in handoffs]
        if lines:
            paragraphs.append("\n".join([f"{heading}:", *at_most(MOST_LINES, lines)]))
    return "\n\n".join(paragraphs)


def is_unconfirmed(handoff: Handoff) -> bool:
    return handoff.state == Progress.CANCELLED and not handoff.answer


def _line(text: str) -> str:
    return shorten(text, LINE_ROOM)
