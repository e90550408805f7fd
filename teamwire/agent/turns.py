"""The queue of turns: one at a time and in order, each settled however it ends."""

import time
from typing import NamedTuple

from teamwire.agent import restores
from teamwire.agent.cancels import Cancels
from teamwire.agent.courier import Courier
from teamwire.agent.endings import Endings
from teamwire.agent.faults import Faults
from teamwire.agent.host import Conversation, Host
from teamwire.agent.rest import Alarm
from teamwire.core.text import digest
from teamwire.guard import Guard
from teamwire.protocol.courtesy import is_courtesy, without_silence
from teamwire.protocol.homes import inherit_home
from teamwire.protocol.lifecycle import Event
from teamwire.protocol.records import Kind, Received, State, Turn, key_of
from teamwire.protocol.turns import (
    MOST_STARTS,
    earlier_key,
    ending_of,
    has_more_to_hear,
    is_ready,
    keeps_its_place,
    may_start,
    restart_delay,
    served_by,
    turn_id_for,
    waits_for_earlier,
)
from teamwire.protocol.wording import (
    briefing_of,
    failed_turn_result,
    lost_file_result,
    open_requests_reminder,
    reminder_of,
    reported_failed_warning,
    restart_warning,
    restored_warning,
    too_many_starts,
    too_many_starts_result,
)

RESTORED = (
    "My state was restored from a backup, moved, or given other permissions. If it is a backup, "
    "I may repeat work that I finished after it was made."
)
LONGEST_WARNING = 2000
REPEATS_AFTER_RESTORE = 10  # for how long old messages may still come again


class Start(NamedTuple):
    turn: Turn
    item: Received  # as it was before this start
    briefing: str


class TurnQueue:
    def __init__(self, guard: Guard, courier: Courier) -> None:
        self.me = guard.me
        self.names = guard.roster.names
        self.journal = guard.journal
        self.inbox = guard.inbox
        self.notices = courier.notices
        self.answers = courier.answers
        self.life = courier.life
        self.endings = Endings(self.journal, self.answers)
        self._repeat_seconds = courier.schedule.repeat_seconds
        self._files_are_fetched = guard.queue
        self._warning = ""  # for the next turn
        self.cancels = Cancels(guard, self.answers, courier.schedule, self.life.host, self._warn)

    def recover(self) -> None:
        """Queue again what was running when the last keeper died."""
        with self.inbox.locked():
            for turn in self.journal.all(Turn):
                self.journal.close_turn(turn)
            for item in self.journal.all(Received):
                if item.state == State.WORKING:
                    self.journal.apply(item, Event.TURN_LOST)
            if restores.is_copy(self.journal.store):
                counters = self.journal.counters()
                counters.restored = time.time()
                self.journal.save(counters)
                self.notices.announce(RESTORED)
            restores.stamp(self.journal.store)

    # --- Starting ---

    def begin_next(self, host: Host, faults: Faults, alarm: Alarm) -> Start | None:
        """Record a turn for the oldest message whose conversation is free."""
        with faults.set_apart():
            self.cancels.carry_out(alarm)
        with self.inbox.locked():
            for turn in self.journal.all(Turn):
                if alarm.has_come(turn.expires):
                    self.journal.close_turn(turn)
            items = self.inbox.close_settled()
            self.endings.send_due(faults)
            if any(item.state == State.WORKING for item in items):
                return None
            paused = self.journal.paused()
            blocked: set[str] = set()  # a conversation takes its messages in order
            for item in self.journal.still_wanted(items):
                if may_start(item, paused):
                    alarm.set(0)  # no file tells when the host is free
                    with faults.set_apart(item.key):
                        if start := self._try_to_begin(host, item, blocked):
                            return start
            return None

    def take_back(self, start: Start) -> None:
        """The host was busy after all, so this start does not count."""
        with self.inbox.locked():
            if begun := self.journal.load(Received, start.item.key):
                begun.starts = start.item.starts
                begun.conversation = start.item.conversation
                self.journal.apply(begun, Event.TURN_LOST)
            self.journal.drop(start.turn)

    def _try_to_begin(self, host: Host, item: Received, blocked: set[str]) -> Start | None:
        if self._end_without_turn(item) or self._has_overtaken(item):
            return None
        conversation = host.conversation_for(item.to_dict())
        is_next = conversation.name not in blocked
        is_due = is_next and is_ready(item, self._repeat_seconds, time.time())
        if is_due and host.is_idle(conversation):
            return self._begin(item, conversation)
        if keeps_its_place(item):
            blocked.add(conversation.name)
        return None

    def _end_without_turn(self, item: Received) -> bool:
        """Close a message that will never need one. False for any other."""
        if self._is_obsolete(item):
            self.journal.apply(item, ending_of(item))
        elif item.starts >= MOST_STARTS:
            result = too_many_starts_result(self.me, MOST_STARTS)
            self._give_up(item, result, too_many_starts(self.me, MOST_STARTS))
        elif item.fetch_problem and item.kind == Kind.REQUEST:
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
        return item.kind == Kind.REQUEST and self.journal.is_answered(item)

    def _has_overtaken(self, item: Received) -> bool:
        if not item.after:
            return False
        earlier = self.journal.find(Received, earlier_key(item))
        return waits_for_earlier(item, earlier, self._repeat_seconds, time.time())

    def _give_up(self, item: Received, for_asker: str, for_people: str) -> None:
        request = self.request_due(Turn(item=item.key, serves=served_by(item)))
        if request:
            self.answers.fail(request, for_asker)
        elif not self.endings.note_given_up(item, for_people):
            self.notices.announce(f"{for_people} It was for {name_of(item)}.")
        self.journal.apply(item, ending_of(item))

    def _begin(self, item: Received, conversation: Conversation) -> Start:
        item.notes += self.take_notes()
        briefing = briefing_of(item, self._warnings(item))
        turn = Turn(
            key=digest(conversation.name),
            id=turn_id_for(item),
            task=item.task,
            item=item.key,
            serves=served_by(item),
            about=f"handling {name_of(item)}",
            channel=item.channel,
            conversation=conversation.name,
            session=conversation.session,
            at=time.time(),
        )
        inherit_home(turn, item)
        restores.stamp(self.journal.store)
        self.endings.note_start(item)
        self.journal.save(turn)
        begun = Received.copy_of(item)
        begun.starts += 1
        begun.conversation = conversation.name
        self.journal.apply(begun, Event.TURN_STARTED)  # last, since it holds up every other turn
        return Start(turn, item, briefing)

    def _warnings(self, item: Received) -> str:
        warnings = ""
        if item.starts:
            turn_id = turn_id_for(item)
            already_sent = [sent for sent in self.journal.awaited() if sent.turn == turn_id]
            warnings += restart_warning(already_sent)
        restored = self.journal.counters().restored
        if restored and item.at < restored + REPEATS_AFTER_RESTORE * self._repeat_seconds:
            warnings += restored_warning()
        if item.kind == Kind.PERSON:
            warnings += open_requests_reminder(self.journal.awaited())
        elif item.kind != Kind.REQUEST:
            warnings += self.reminder(served_by(item))
        return warnings

    def _warn(self, warning: str) -> None:
        self._warning = (self._warning + warning)[-LONGEST_WARNING:]

    def take_notes(self) -> str:
        with self.inbox.locked():
            notes = self._warning + self.inbox.take_notes(wait_for_files=self._files_are_fetched)
            self._warning = ""
            return notes

    def reminder(self, request_key: str) -> str:
        request = self._unanswered(request_key)
        return reminder_of(request) if request else ""

    # --- Ending ---

    def request_due(self, turn: Turn) -> Received | None:
        """The request that this turn's final answer would be the result of."""
        request = self._unanswered(turn.serves)
        if not request or request.untracked or self.journal.cancel_of(turn):
            return None
        inbox = self.journal.still_wanted(self.journal.all(Received))
        if has_more_to_hear(turn, self.journal.awaited(), inbox):
            return None
        return request

    def settle(self, turn: Turn, answer: str, failed: bool, interrupted: bool) -> None:
        with self.inbox.locked():
            item = self.journal.load(Received, turn.item) if turn.item else None
            request = None if interrupted else self.request_due(turn)
            if request:
                self._return(request, turn, answer, failed)
            elif turn.serves:  # it is answered, or the work goes on in another turn
                self.answers.forget_put_off(turn.serves)
            if not (request or failed or interrupted):
                self.endings.note_answer(turn, answer)
            if item:
                nobody_knows = failed and not request and item.kind != Kind.PERSON
                if interrupted or nobody_knows or self.journal.cancel_of(turn):
                    delay = restart_delay(item, interrupted, self._repeat_seconds)
                    item.not_before = time.time() + delay
                    self.journal.apply(item, Event.TURN_LOST)
                else:
                    item.notes = ""
                    self.journal.apply(item, ending_of(item))
            self.journal.close_turn(turn)
            self.life.note_end_of_turn()

    def _return(self, request: Received, turn: Turn, answer: str, failed: bool) -> None:
        if failed:
            self.answers.fail(request, failed_turn_result(self.me, answer))
            self._warn(reported_failed_warning(request))  # it may stand in the model's history
            return
        said = without_silence(answer)
        is_plain_answer = bool(said) and said == answer and not is_courtesy(said, self.names)
        if is_plain_answer:
            self.answers.give(request, said)
        elif self.life.is_in_background(request):
            if said:
                self.answers.put_off(request, said, turn)
        elif said:
            self.answers.give(request, said, provisional=True)
        else:
            self.answers.give_put_off(request)

    def _unanswered(self, request_key: str) -> Received | None:
        request = self.journal.load(Received, request_key) if request_key else None
        return request if request and not self.journal.is_answered(request) else None


def name_of(item: Received) -> str:
    return f"{item.kind} {item.id} from {item.sender}"
