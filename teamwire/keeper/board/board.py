"""Follows every task, from the envelopes that this agent overhears and from its own records."""

import contextlib
import re
import threading
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from teamwire.core.records import Record
from teamwire.core.team import without_tokens
from teamwire.handoffs.inbox import Verdict
from teamwire.keeper.board import rules
from teamwire.keeper.board.tasks import Finished, Handoff, Progress, Task, excerpt, task_key
from teamwire.keeper.context import Context, Part
from teamwire.keeper.gather import Gathering
from teamwire.keeper.rounds import Alarm, Idler
from teamwire.protocol.addressing import Incoming, break_mentions
from teamwire.protocol.corrections import is_thanks, words_said
from teamwire.protocol.envelope import MENTION, read_envelope, with_present_names
from teamwire.protocol.phrases import is_question
from teamwire.protocol.records import (
    NEVER,
    Envelope,
    Kind,
    Received,
    Sent,
    State,
    Turn,
    Unreported,
    key_of,
)
from teamwire.protocol.turns import task_begun_by

WATCHED = ("sent", "inbox", "turns", "unsaid", "cancelled", "paused.json", "guard.json")
MOST_UNREAD = 10_000  # messages; a keeper that is stopped still receives
MOST_FINISHED = 5
MOST_REMARKS = 100
OPENING_MENTIONS = re.compile(rf"\A\s*+(?:{MENTION}[\s,:]*+)++")


class Heard(NamedTuple):
    message: Incoming
    verdict: Verdict
    at: float


class Board(Part):
    """Any thread may call it. It takes no other lock and uses no network, so none waits long."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._lock = threading.RLock()
        self._gathering = Gathering(context)
        self._idler = Idler(self.journal.root, *WATCHED)
        self._take_changes = [self.journal.folders[kind].follow() for kind in (Sent, Received)]
        self._unread: deque[Heard] = deque(maxlen=MOST_UNREAD)
        self._remarks: dict[str, Heard] = {}  # people's words to teammates, by their tasks' ids
        self._tasks: dict[str, Task] = {}  # the open ones, and those that this round has touched
        self._saved: dict[str, Record] = {}  # as each of those is on disk
        self._changed: set[str] = set()
        self._to_review: set[str] = set()
        self._in_hand: set[str] = set()  # those that had a turn or a last word at the last review
        self._silent_at: dict[str, float] = {}  # when silence would end each
        self._workload = rules.Workload()
        self._cancelled: set[str] = set()
        self._is_loaded = False
        self._needs_review = True
        self._resumed_at = 0.0
        self.is_paused = False
        self.has_unposted = False  # a message of mine waits for room in the chat

    # --- Questions. A task that they give is a copy. ---

    def open_tasks(self) -> list[Task]:
        """Oldest first: those with an open handoff, and mine while I work on them."""
        with self._lock:
            self.catch_up()
            return sorted(map(Task.snapshot, self._tasks.values()), key=lambda task: task.began_at)

    def find(self, task_id: str) -> Task | None:
        """A task, whether open or finished."""
        with self._lock:
            self.catch_up()
            return self.as_last_seen(task_id)

    def as_last_seen(self, task_id: str) -> Task | None:
        """The same without catching up, for a caller that has just done so."""
        with self._lock:
            task = self._tasks.get(task_id)
            return task.snapshot() if task else self._load(task_id)

    def last_finished(self) -> list[Task]:
        """Latest first, of those that had a handoff."""
        tasks = map(self.find, reversed(self._finished_ids()))
        return [task for task in tasks if task and not task.is_open]

    def take_changed(self) -> set[str]:
        """The ids of the tasks that have changed since the last call."""
        with self._lock:
            changed, self._changed = self._changed, set()
            return changed

    # --- News ---

    def overhear(self, heard: Heard) -> None:
        """It is only put aside here, so that it cannot hold up or spoil a delivery."""
        self._unread.append(heard)

    def note_waiting(self, task_id: str, agent: str, what: str) -> None:
        """`what` is the question, or a few words on what needs approval."""
        with self._changing(task_id) as task:
            task.waiting[agent] = self._excerpt(what)

    def note_waiting_over(self, task_id: str, agent: str) -> None:
        with self._changing(task_id) as task:
            task.waiting.pop(agent, None)

    def note_failure(self, task_id: str) -> None:
        """My own part in it has failed, or I have told the person that it has."""
        with self._changing(task_id) as task:
            task.failed_at = self.now()

    def note_usage(self, task_id: str) -> None:
        """Its figures in the accounts have changed."""
        with self._lock:
            self._task(task_id)
            self._needs_review = True

    @contextlib.contextmanager
    def _changing(self, task_id: str) -> Iterator[Task]:
        with self._lock:
            self.catch_up()
            task = self._task(task_id)
            task.heard_at = self.now()
            yield task
            self._needs_review = True
            self.catch_up()

    # --- Keeping up ---

    def catch_up(self) -> None:
        """Take in what was heard, and my records if they have changed. Else it reads nothing."""
        with self._lock:
            while self._unread:
                self._needs_review = True
                self._take_in(self._unread.popleft())
            if self._needs_review:
                self._idler.wake()
                self._needs_review = False
            self._idler.unless_idle(self._review)

    def _review(self, alarm: Alarm) -> None:
        """Only of the tasks that something has happened to."""
        self._load_open_tasks()
        now = self.now()
        self._follow_pause(now)
        cancelled = self.journal.cancelled()
        if cancelled != self._cancelled:
            self._to_review.update(self._tasks)
        self._cancelled = cancelled
        self._to_review |= {task for task, moment in self._silent_at.items() if moment <= now}
        self._follow_my_records(now)
        for task in self._under_review():
            if task.is_cancelled or task.id in cancelled:
                rules.cancel(task, now)
            for agent, spent in self.accounts.of_task(task.id).items():
                task.usage[agent] = list(spent)
            rules.end_orphans(task, self.me, now)
            self._heed_silence(task, now)
            self._workload.note(task)
        if not self.is_paused:
            self._to_review.update(self._workload.guess_who_works(now))
        for task in self._under_review():
            self._save(task, now)
        self._to_review.clear()
        alarm.set(min(self._silent_at.values(), default=NEVER))

    def _under_review(self) -> list[Task]:
        tasks = filter(None, map(self._tasks.get, self._to_review))
        return sorted(tasks, key=lambda task: task.began_at)

    def _heed_silence(self, task: Task, now: float) -> None:
        self._silent_at.pop(task.id, None)
        silent_at = rules.forgotten_at(task, self.me, self.schedule.deadline_seconds)
        if not task.is_open or self.is_paused or silent_at == NEVER:
            return
        if now >= silent_at:
            rules.forget(task)
        else:
            self._silent_at[task.id] = silent_at

    def _follow_pause(self, now: float) -> None:
        if self.journal.paused() != self.is_paused:
            self.is_paused = not self.is_paused
            self._changed.update(self._tasks)
            self._to_review.update(self._tasks)
        resumed_at = self.journal.counters().resumed
        if resumed_at == self._resumed_at:
            return
        self._resumed_at = resumed_at
        self._to_review.update(self._tasks)
        for task in self._tasks.values():
            task.heard_at = max(task.heard_at, resumed_at)  # a paused team is silent
            for handoff in task.handoffs:
                if handoff.heard_at < resumed_at:
                    rules.release(handoff, now)

    # --- What is overheard ---

    def _take_in(self, heard: Heard) -> None:
        self._load_open_tasks()
        if heard.verdict.speaker == "person":
            self._hear_person(heard)
            return
        envelope = read_envelope(without_tokens(self.team, heard.message.text))
        envelope = envelope and with_present_names(envelope, self.team.former_names)
        if not envelope or envelope.receiver not in self.team.names:
            return
        is_later_part = bool(envelope.part) and envelope.part[0] != 1
        is_genuine = envelope.sender == self.roster.by_id[heard.message.sender]
        if is_genuine and not is_later_part:
            self._hear_teammate(envelope, heard.at)

    def _hear_person(self, heard: Heard) -> None:
        said = heard.verdict.item
        if said and said.kind == Kind.PERSON and heard.verdict.action == "wake":
            self._own(said)
        elif not heard.message.private:
            self._remarks[task_begun_by(heard.message)] = heard
            if len(self._remarks) > MOST_REMARKS:
                del self._remarks[next(iter(self._remarks))]

    def _own(self, said: Received) -> None:
        """A later word changes neither whose task it is, nor its title."""
        task = self._task(said.task)
        is_another_try = not (is_thanks(said) or is_question(said.text))
        if is_another_try and 0 < task.failed_at < said.at:
            task.failed_at = 0
        is_anothers = said.continues and (said.amends or task.owner not in ("", self.me))
        if not (task.is_mine or is_anothers):
            task.is_mine = True
            task.owner = task.owner or self.me
            if not (said.continues and task.handoffs):
                task.words = self._excerpt(words_said(said))
            task.origin_topic = said.origin_topic
            task.origin_chat = said.origin_chat
            task.person = said.person

    def _hear_teammate(self, envelope: Envelope, now: float) -> None:
        if envelope.cancels:
            self._hear_cancel(envelope, now)
        elif envelope.kind == Kind.REQUEST and envelope.task and not envelope.amends:
            task = self._task(envelope.task)
            task.heard_at = now
            rules.hear_request(rules.enter(task, envelope, now), envelope, now)
        elif envelope.kind in (Kind.RESULT, Kind.RECEIPT):
            self._hear_answer(envelope, now)

    def _hear_cancel(self, note: Envelope, now: float) -> None:
        if note.scope == "task" and note.task:
            rules.cancel(self._task(note.task), now)
            return
        key = key_of(Kind.REQUEST, note.sender, note.receiver, note.cancels)
        for task in self._tasks.values():
            handoff = task.handoff(key)
            if handoff and handoff.is_open:
                handoff.move_to(Progress.CANCELLED, now)
                self._to_review.add(task.id)

    def _hear_answer(self, answer: Envelope, now: float) -> None:
        """Its request may have been missed, or be one of mine that another process sent."""
        key = key_of(Kind.REQUEST, answer.receiver, answer.sender, answer.id)
        mine = self.journal.find(Sent, key) if answer.receiver == self.me else None
        known_in = (task.id for task in self._tasks.values() if task.handoff(key))
        task_id = mine.task if mine else answer.task or next(known_in, "")
        if not task_id:
            return
        task = self._task(task_id)
        task.heard_at = now
        handoff = rules.enter(task, mine, mine.at) if mine else task.handoff(key)
        if not handoff:
            handoff = Handoff(sender=answer.receiver, receiver=answer.sender, id=answer.id)
            handoff.asked_at = handoff.since = now
            task.handoffs.append(handoff)
        if answer.kind == Kind.RECEIPT:
            rules.hear_receipt(handoff, answer.status, now)
        else:
            rules.hear_result(handoff, answer, now)
            self._note_free(answer.sender)

    def _note_free(self, agent: str) -> None:
        """It has finished something, so what it called queued may have begun."""
        for task in self._tasks.values():
            for handoff in task.handoffs:
                if handoff.receiver == agent and not handoff.is_guess and handoff.is_open:
                    handoff.is_guess = True
                    self._to_review.add(task.id)

    # --- My own records ---

    def _follow_my_records(self, now: float) -> None:
        """Work moves from `sent` to `inbox` to `turns`. Read in that order, none slips by."""
        self._to_review |= {each.task for take in self._take_changes for each in take()}
        self._to_review |= self._in_hand | self._tasks_in_hand()
        sent = self.journal.folders[Sent].of_tasks(self._to_review)
        inbox = self.journal.folders[Received].of_tasks(self._to_review)
        turns = self.journal.all(Turn)
        self._in_hand = self._tasks_in_hand()
        unposted = self.journal.each(Sent, state=State.UNPOSTED)
        self.has_unposted = any(map(rules.waits_to_be_posted, unposted))
        requests: dict[str, Sent | Received] = {}
        messages: list[Sent | Received] = [*sent, *inbox]
        for message in messages:
            is_between_agents = {message.sender, message.receiver} <= set(self.team.names)
            is_handoff = message.kind == Kind.REQUEST and not self.journal.is_joined(message)
            if is_handoff and message.task and is_between_agents:
                rules.enter(self._task(message.task), message, message.at)
                requests[message.key] = message
        self._follow_my_work(inbox, turns)
        for task in self._under_review():
            for handoff in task.handoffs:
                is_mine = self.me in (handoff.sender, handoff.receiver)
                if is_mine and (handoff.is_open or handoff.key in requests):
                    self._follow(handoff, requests.get(handoff.key), now)

    def _tasks_in_hand(self) -> set[str]:
        return {each.task for kind in (Turn, Unreported) for each in self.journal.each(kind)}

    def _follow(self, handoff: Handoff, request: Sent | Received | None, now: float) -> None:
        if not request:
            i_asked = handoff.sender == self.me
            find = self.journal.find
            request = find(Sent, handoff.key) if i_asked else find(Received, handoff.key)
        if not request:  # it was deleted, or my guard did not admit it
            handoff.move_to(Progress.ENDED, now)
        elif result := self._result_of(request):
            rules.hear_result(handoff, result, now)
        elif self.journal.cancel_of(request):
            handoff.move_to(Progress.CANCELLED, now)
        elif isinstance(request, Sent):
            rules.follow_sent(handoff, request, now)
        else:
            rules.follow_received(handoff, request, now)

    def _result_of(self, request: Sent | Received) -> Sent | Received | None:
        if isinstance(request, Sent):
            return self.journal.find(Received, request.result_key)
        return self.journal.find(Sent, request.result_key)

    def _follow_my_work(self, inbox: list[Received], turns: list[Turn]) -> None:
        """An owner's own part: what the person said, the results, and its words for the person."""
        work: dict[str, Progress] = {}
        for item in inbox:
            if item.kind == Kind.PERSON:
                self._own(item)
            is_work = item.kind != Kind.REQUEST and item.state in rules.BY_STATE
            if is_work and not (item.state == State.QUEUED and self._gathering.waits(item)):
                work.setdefault(item.task, rules.BY_STATE[item.state])
        work |= {turn.task: Progress.WORKING for turn in turns}
        ending = {unreported.task for unreported in self.journal.all(Unreported)}
        unposted = {words.task for words in self.journal.unposted_words()}
        for task_id in {*work, *ending, *unposted}:
            if task_id not in self._tasks and (task := self._load(task_id)):
                self._take_up(task)
        for task in self._under_review():
            is_owner = task.is_mine or task.owner == self.me
            if task.id in unposted or (task.id in ending and not task.open_handoffs):
                work.setdefault(task.id, Progress.WORKING)
            task.owners_work = work.get(task.id, "") if is_owner else ""

    # --- The store ---

    def _task(self, task_id: str) -> Task:
        """The task to change, which is made if it is new."""
        self._load_open_tasks()
        self._to_review.add(task_id)
        if task_id in self._tasks:
            return self._tasks[task_id]
        if task := self._load(task_id):
            return self._take_up(task)
        task = Task(key=task_key(task_id), id=task_id, began_at=self.now(), heard_at=self.now())
        if remark := self._remarks.pop(task_id, None):
            task.words = self._excerpt(remark.message.text or remark.message.content)
            task.began_at = remark.at
        self._tasks[task_id] = task
        return task

    def _take_up(self, task: Task) -> Task:
        self._tasks[task.id] = task
        self._saved[task.id] = task.to_dict()
        self._to_review.add(task.id)
        return task

    def _load_open_tasks(self) -> None:
        if self._is_loaded:
            return
        for task in self.journal.all(Task):
            self._take_up(task).ended_at = 0
            self._changed.add(task.id)
        self._is_loaded = True

    def _load(self, task_id: str) -> Task | None:
        is_an_id = task_id.replace("_", "").isalnum() and len(task_id) <= 32
        return self.journal.find(Task, task_key(task_id)) if is_an_id else None

    def _save(self, task: Task, now: float) -> None:
        """Write it if it has changed, and let go of it if it is finished."""
        is_open = task.is_open
        if is_open and task.ended_at:
            task.rested += max(now - task.ended_at, 0)
        has_just_ended = not is_open and not task.ended_at
        task.ended_at = 0 if is_open else task.ended_at or now
        record = task.to_dict()
        if record != self._saved.get(task.id):
            self._changed.add(task.id)
            if has_just_ended and task.handoffs:
                self._note_finished(task)
            write = self.journal.save if is_open else self.journal.close
            write(task)
            self._saved[task.id] = record
        if not is_open:
            del self._tasks[task.id], self._saved[task.id]

    def _finished_ids(self) -> list[str]:
        return [str(task_id) for task_id in (self.journal.load(Finished) or Finished()).ids or ()]

    def _note_finished(self, task: Task) -> None:
        earlier = [task_id for task_id in self._finished_ids() if task_id != task.id]
        self.journal.save(Finished(ids=[*earlier, task.id][-MOST_FINISHED:]))

    def _excerpt(self, text: str) -> str:
        """A mention by id reads better as a name, and one that opens a text is only an address."""
        unaddressed = OPENING_MENTIONS.sub("", without_tokens(self.team, text))
        return excerpt(break_mentions(unaddressed, self.roster.by_id, usernames=()))
