"""The queue of turns: in order and only so many at once, each settled however it ends."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

from teamwire.core.records import Keyed
from teamwire.core.text import digest
from teamwire.handoffs.journal import Journal
from teamwire.keeper.answers import SpeakingPart
from teamwire.keeper.board.cancel import CancelDesk
from teamwire.keeper.board.task_file import find_task_folder, make_task_folder
from teamwire.keeper.cancels import Cancels
from teamwire.keeper.context import Context
from teamwire.keeper.corrections import Corrections
from teamwire.keeper.gather import Gathering, additions_last
from teamwire.keeper.host import Conversation
from teamwire.keeper.results import FinalAnswers, FinalReports, Liveness, is_reminded, relay
from teamwire.keeper.rounds import Alarm, Faults, pause_after
from teamwire.protocol.commands import covering
from teamwire.protocol.lifecycle import Event
from teamwire.protocol.phrases import gives_up
from teamwire.protocol.records import PERSON, Kind, Preface, Received, Sent, State, Turn, key_of
from teamwire.protocol.turns import (
    MOST_STARTS,
    earlier_key,
    event_after_turn,
    is_ready,
    keeps_its_place,
    may_start,
    restart_delay,
    served_by,
    turn_id_for,
    waits_for_earlier,
    work_for,
)
from teamwire.protocol.wording import (
    GO_BY_THE_PERSON,
    PERSON_CORRECTED,
    briefing_of,
    cancelled_task_remark,
    failed_turn_result,
    gathered_text,
    lost_file_result,
    open_requests_reminder,
    opening_remark,
    owners_next_step,
    reminder_of,
    reported_failed_warning,
    restart_warning,
    restored_warning,
    still_out_remark,
    task_folder_remark,
    too_many_starts,
    too_many_starts_result,
)

RESTORED = (
    "My state was restored from a backup, moved, or given other permissions. If it is a backup, "
    "I may repeat work that I finished after it was made."
)
REPEATS_AFTER_RESTORE = 10  # for how long old messages may still come again


class Start(NamedTuple):
    turn: Turn
    item: Received  # as it was before this start
    briefing: str


class TurnQueue(SpeakingPart):
    def __init__(self, context: Context, liveness: Liveness, cancel_desk: CancelDesk) -> None:
        super().__init__(context)
        self.liveness = liveness
        self.final_reports = FinalReports(context)
        self.finals = FinalAnswers(context, liveness)
        self._cancel_desk = cancel_desk
        self.cancels = Cancels(context, self.warn)
        self.gathering = Gathering(context)
        self.corrections = Corrections(context)
        self.is_draining = False  # `up` waits to restart this agent
        self._read_early: dict[str, list[Received]] = {}  # results shown with a question, by turn
        self._most_turns = self.team.parallel(self.me)
        self._sent_looks = -1  # when answered requests were last closed
        self._close_at = self._close_pause = 0.0

    def recover(self) -> None:
        """Queue again what was running when the last keeper died."""
        with self.journal.locked():
            for turn in self.journal.all(Turn):
                self.journal.close_turn(turn)
            for item in self.journal.all(Received):
                if item.updates and not self.host.reads_updates:  # the agent has another host now
                    item.updates = ()
                    self.journal.save(item)
                if item.state == State.WORKING:
                    self._queue_again(item)
            if is_copy(self.journal):
                counters = self.journal.counters()
                counters.restored = self.now()
                self.journal.save(counters)
                self.notices.announce(RESTORED)
            stamp(self.journal)

    # --- Starting ---

    def begin_next(self, faults: Faults, alarm: Alarm) -> Start | None:
        """Record a turn for the oldest message whose conversation is free."""
        with faults.set_apart():
            self.cancels.carry_out(alarm)
        with self.journal.locked():
            for turn in self.journal.all(Turn):
                if alarm.has_come(turn.expires):
                    self.journal.close_turn(turn)
            paused = self.journal.paused()
            self._close_answered(alarm)
            for item in additions_last(
                self.journal.each(Received, relays=True, state=State.QUEUED)
            ):
                self._relay(item, paused, faults)
            for item in self.journal.each(Received, continues=True, starts=0):
                with faults.set_apart(item.key):
                    self.corrections.acknowledge(item)
            self.final_reports.send_due(faults)
            working = self.journal.all(Received, state=State.WORKING)
            blocked = {item.conversation for item in working}  # each takes its messages in order
            cancelled = self.journal.cancelled()
            for item in self._in_line(working, paused):
                if cancelled and covering(cancelled, item):
                    continue
                with faults.set_apart(item.key):
                    if not self.gathering.waits(item):
                        alarm.set(0)  # no file tells when the host is free
                        if start := self._try_to_begin(item, blocked):
                            return start
            return None

    def _close_answered(self, alarm: Alarm) -> None:
        """A script's result may have come and gone, so any change in `sent` may be one."""
        sent = self.journal.folders[Sent]
        sent.refresh()
        looks = sent.looks
        if looks != self._sent_looks and not alarm.still_waits(self._close_at, self._close_pause):
            self._close_pause = pause_after(len(self.inbox.close_settled()))
            self._close_at = self.now() + self._close_pause
            self._sent_looks = looks

    def _in_line(self, working: Sequence[Received], paused: bool) -> Iterator[Received]:
        """Those that may get a turn now, in order. A task has one turn at a time.

        But where conversations run side by side, a person waits for nothing but their own.
        """
        queued = partial(self.journal.each, Received, state=State.QUEUED)
        if paused:  # which stops teammates, and never a person
            queued = partial(queued, is_from_person=True)
        side_by_side = self.host.runs_side_by_side
        counted = [item.task for item in working if not (side_by_side and item.is_direct)]
        if len(counted) >= self._most_turns:
            return queued(is_direct=True) if side_by_side else iter(())
        if not side_by_side:
            return (item for item in queued() if item.task not in counted)
        line = chain(queued(goes_first=True), queued(goes_first=False))
        return (item for item in line if item.is_direct or item.task not in counted)

    def _relay(self, item: Received, paused: bool, faults: Faults) -> None:
        """It needs no turn, so it waits for none."""
        waits = item.awaits_download or self.gathering.is_ahead_of_result(item)
        if may_start(item, paused) and not (waits or self.journal.cancel_of(item)):
            with faults.set_apart(item.key):
                relay(self.journal, self.answers, item)

    def _try_to_begin(self, item: Received, blocked: set[str]) -> Start | None:
        if (
            self.corrections.waits(item)
            or self._end_without_turn(item)
            or self._has_overtaken(item)
        ):
            return None
        conversation = self.host.conversation_for(item)
        is_next = conversation.name not in blocked and not self.is_draining
        is_due = is_next and is_ready(item, self.schedule.repeat_seconds, self.now())
        if is_due and self.host.is_idle(conversation) and not self._may_be_cancelled(item):
            return None if self.meter.holds(item) else self.begin(item, conversation)
        if keeps_its_place(item):
            blocked.add(conversation.name)
        return None

    def _may_be_cancelled(self, item: Received) -> bool:
        """Asked last, since a host is idle only once it has read the cancels that it had missed."""
        return self._cancel_desk.is_undecided or bool(self.journal.cancel_of(item))

    def _end_without_turn(self, item: Received) -> bool:
        """Close a message that will never need one. False for any other."""
        if self._is_obsolete(item):
            self._end_turns_of(item)
        elif item.starts >= MOST_STARTS:
            result = too_many_starts_result(self.me, MOST_STARTS)
            self._give_up(item, result, too_many_starts(self.me, MOST_STARTS))
        elif item.fetch_problem and item.kind == Kind.REQUEST and not self.journal.is_joined(item):
            result = lost_file_result(self.me, item.fetch_problem)
            self._give_up(item, result, result)
        else:
            return False
        return True

    def _is_obsolete(self, item: Received) -> bool:
        """True for a request that I have answered, or word of a deadline that a result followed."""
        if item.kind == Kind.OVERDUE:
            late_result = key_of(Kind.RESULT, item.sender, self.me, item.id)
            return self.journal.find(Received, late_result) is not None
        if item.kind == Kind.REQUEST:
            return self.journal.is_answered(item)
        return self.corrections.was_quoted(item)

    def _has_overtaken(self, item: Received) -> bool:
        if not item.after:
            return False
        earlier = self.journal.find(Received, earlier_key(item))
        return waits_for_earlier(item, earlier, self.schedule.repeat_seconds, self.now())

    def _give_up(self, item: Received, for_asker: str, for_people: str) -> None:
        request = self.finals.request_due(Turn(item=item.key, serves=served_by(item)))
        if item.is_correction:  # or a later result would claim to have followed it
            request = request or self.journal.unanswered(item.serves)
        if request:
            self.answers.fail(request, for_asker)
        elif not self.final_reports.note_given_up(item, for_people):
            self.notices.announce(f"{for_people} It was for a message from {item.sender}.")
        if not request:
            self._cancel_desk.board.note_failure(item.task)
        self._finish(item, was_read=False)

    def begin(self, item: Received, conversation: Conversation) -> Start:
        """Whoever calls it holds the journal's lock."""
        item = self._with_corrections(item)
        self.gathering.join(item, conversation.name)
        self._give_notes(item, conversation)
        so_far = self._read_early[turn_id_for(item)] = self.gathering.results_so_far(item)
        results = "".join(f"{gathered_text(result)}\n\n" for result in so_far)
        is_handoff = item.kind in (Kind.REQUEST, Kind.RESULT) and not item.is_from_person
        is_opening = item.kind == Kind.PERSON and not item.continues
        folder = "" if is_opening else self._folder_of(item.task, make=is_handoff)
        may_be_new_here = item.continues or not item.is_from_person
        place = task_folder_remark(folder) if folder and may_be_new_here else ""
        briefing = briefing_of(item, results + place + self._warnings(item))
        turn = Turn.copy_of(
            work_for(item),
            key=turn_id_for(item),
            id=turn_id_for(item),
            about=f"handling {item.kind} {item.id} from {item.sender}",
            conversation=conversation.name,
            session=conversation.session,
            at=self.now(),
            workdir=folder,
        )
        stamp(self.journal)
        self.final_reports.note_start(item)
        self.journal.save(turn)
        if served := self.journal.unanswered(item.serves):
            self.journal.save(Received.copy_of(served, started_at=turn.at))
        begun = Received.copy_of(item, started_at=turn.at)
        begun.starts += 1
        begun.conversation = conversation.name
        self.journal.apply(begun, Event.TURN_STARTED)  # last, since it holds up every other turn
        return Start(turn, item, briefing)

    def _with_corrections(self, item: Received) -> Received:
        self.corrections.prepare(item)
        work = work_for(item)
        if not self.corrections.take(work):
            return item
        item = self.journal.load(Received, item.key) or item
        if not (item.is_correction or item.kind == Kind.PERSON):  # which are told so anyway
            item.preface += self.corrections.advice(work)
        return item

    def _folder_of(self, task_id: str, make: bool = False) -> str:
        """Only a handoff or `ask` makes one, so plain chat leaves none. A turn can do without."""
        if not self.team.get("TEAM_SHARED_DIR"):
            return ""
        with contextlib.suppress(OSError):
            folder = find_task_folder(self.team, task_id)
            if not folder and make and (task := self._cancel_desk.board.find(task_id)):
                folder = make_task_folder(self.team, task)
            return str(folder or "")
        return ""

    def _warnings(self, item: Received) -> str:
        warnings = ""
        if item.starts:
            warnings += restart_warning(self.journal.sent_by(turn_id_for(item), item.at))
        restored = self.journal.counters().restored
        if restored and item.at < restored + REPEATS_AFTER_RESTORE * self.schedule.repeat_seconds:
            warnings += restored_warning()
        if item.opening and not item.serves:
            warnings += opening_remark(item)
        if item.kind == Kind.PERSON and item.parent and (folder := self._folder_of(item.parent)):
            warnings += cancelled_task_remark(folder)
        if item.is_correction and item.serves:
            warnings += self.reminder(item.serves, item.key)
            warnings += self.corrections.advice(Turn(task=item.task, serves=item.serves))
        elif item.kind == Kind.PERSON:
            is_for_here = ("", item.origin_chat)
            awaited = [sent for sent in self.journal.awaited() if sent.origin_chat in is_for_here]
            warnings += open_requests_reminder(awaited)
        elif item.kind == Kind.REPORT:
            warnings += self.reminder(item.serves, item.key)
        elif item.kind in (Kind.RESULT, Kind.OVERDUE) or item.is_addition:
            warnings += self.reminder(item.serves, item.key) or self._next_step(item)
        if item.asked and PERSON_CORRECTED in item.text:
            work = Turn(task=item.task, serves=item.serves)
            warnings += GO_BY_THE_PERSON + self.corrections.advice(work)
        elif item.asked:
            awaited = self.journal.awaited(task=item.task)
            warnings += still_out_remark([sent for sent in awaited if not sent.overdue])
        return warnings

    def _next_step(self, item: Received) -> str:
        if not item.owns_task or item.serves:
            return ""
        open_work = self.journal.open_work(task=item.task)
        return owners_next_step(any(work.key != item.key for work in open_work))

    def warn(self, conversation: str, warning: str) -> None:
        """For its next turn. A warning quotes earlier work, so only that conversation is told."""
        key = digest(conversation)
        with self.journal.locked():
            preface = self.journal.load(Preface, key) or Preface(key=key)
            preface.text += warning
            self.journal.save(preface)

    def _give_notes(self, item: Received, conversation: Conversation) -> None:
        """They are saved with the message before they count as read, so a kill loses none."""
        keys = digest(conversation.name), digest("")
        own, common = (self.journal.load(Preface, key) or Preface(key=key) for key in keys)
        with self.inbox.taking_notes(wait_for_files=True) as notes:
            if own.text or common.text or notes:
                item.preface += own.text
                item.notes += common.text + notes
                self.journal.save(item)
                self.journal.drop(own)
                self.journal.drop(common)

    def reminder(self, request_key: str, woken_by: str = "") -> str:
        request = self.journal.unanswered(request_key)
        if not request:
            return ""
        is_due = self.finals.request_due(Turn(item=woken_by, serves=request_key))
        return reminder_of(request, answer_goes_back=bool(is_due))

    def take_corrections(self, turn: Turn) -> str:
        if not self.journal.corrections_for(turn):  # nearly always, and with no lock
            return ""
        with self.journal.locked():
            return self.corrections.hand_in(turn) if self.journal.has(Turn, turn.key) else ""

    # --- Ending ---

    def settle(
        self, turn: Turn, answer: str, failed: bool, interrupted: bool, attach: Sequence[str] = ()
    ) -> None:
        with self.journal.locked():
            if self.host.runs_a_model:  # a plain command may not have read what it was shown
                self.corrections.take(turn, only_shown=True)
            item = self.journal.load(Received, turn.item) if turn.item else None
            request = None if interrupted else self.finals.request_due(turn)
            if failed and request:
                self._fail(request, turn, answer)
            elif failed or interrupted:  # the work goes on in another turn
                if turn.serves and not (is_reminded(turn) or item and item.is_correction):
                    self.answers.forget_deferred(turn.serves)
            elif not self.finals.deliver(turn, answer, attach):
                self.final_reports.note_answer(turn, answer)
            read_early = self._read_early.pop(turn.id, [])
            if not (failed or interrupted or self.journal.cancel_of(turn)):
                for result in read_early:
                    self.journal.apply(result, Event.FINISHED)
            if item:
                nobody_knows = failed and not request and item.kind != Kind.PERSON
                if interrupted or nobody_knows or self.journal.cancel_of(turn):
                    delay = restart_delay(item, interrupted, self.schedule.repeat_seconds)
                    item.not_before = self.now() + delay
                    self._queue_again(item)
                else:
                    if (
                        turn.owns_task
                        and not turn.serves
                        and (failed or self._gave_up(turn, answer))
                    ):
                        self._cancel_desk.board.note_failure(turn.task)
                    self._finish(item, was_read=not failed)
            self.journal.close_turn(turn)
            self.finals.forget(turn)
            self.liveness.note_end_of_turn()

    def _gave_up(self, turn: Turn, answer: str) -> bool:
        told = self.journal.last_word(turn, PERSON) or Sent()
        return told.failed or gives_up(told.text) or gives_up(answer)

    def _queue_again(self, item: Received) -> None:
        """If a limit had just stopped its turn, what was to go on with that is not needed."""
        self.journal.drop(Received(key=key_of(Kind.REPORT, self.me, self.me, turn_id_for(item))))
        self.journal.apply(item, Event.TURN_LOST)

    def _finish(self, item: Received, was_read: bool) -> None:
        if item.notes and not was_read:
            self.warn("", item.notes)
        item.notes = item.preface = ""
        if item.is_from_person and not was_read:
            self.journal.apply(item, Event.FAILED)
        else:
            self._end_turns_of(item)

    def _end_turns_of(self, item: Received) -> None:
        is_answered = item.wants_result and self.journal.is_answered(item)
        self.journal.apply(item, Event.FINISHED if is_answered else event_after_turn(item))

    def _fail(self, request: Received, turn: Turn, cause: str) -> None:
        """What was kept back for a reminder is better than word of a failure."""
        if not (is_reminded(turn) and self.answers.give_deferred(request)):
            self.answers.fail(request, failed_turn_result(self.me, cause))
            self.warn(turn.conversation, reported_failed_warning(request))  # it may remember it


# --- Notices state that was restored from a backup, in which finished work looks unfinished ---


class Anchor(Keyed):
    """When the disk last changed the file of this name. No copy can keep that time."""

    key: str = "anchor"
    changed: int = 0


def stamp(journal: Journal) -> None:
    """It is touched anew each time, so that a tool which copies only changes brings it too."""
    journal.drop(Anchor())  # first, so that a kill in between is not taken for a restore
    file = journal.root / Anchor.key
    journal.root.mkdir(parents=True, exist_ok=True)
    file.touch()
    journal.save(Anchor(changed=file.stat().st_ctime_ns))


def is_copy(journal: Journal) -> bool:
    noted = journal.load(Anchor)
    file = journal.root / Anchor.key
    return noted is not None and (not file.exists() or file.stat().st_ctime_ns != noted.changed)
