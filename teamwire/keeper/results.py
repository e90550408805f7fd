"""How a turn's work gets back to whoever asked for it."""

import contextlib
import os
import time
from collections.abc import Sequence
from pathlib import Path

from teamwire.core.errors import TeamError
from teamwire.core.text import digest
from teamwire.handoffs.files import folder_of, saved_whole
from teamwire.handoffs.journal import Journal
from teamwire.keeper.answers import Answers, SpeakingPart
from teamwire.keeper.context import Context, Part
from teamwire.keeper.gather import PARTLY_FAILED
from teamwire.keeper.rounds import Faults
from teamwire.protocol.lifecycle import Event
from teamwire.protocol.phrases import (
    Reading,
    Slip,
    doubt_about_result,
    gives_up,
    is_courtesy,
    is_idle,
    is_question,
    misdirected_question_notice,
    reminder_text,
    teammates_addressed,
    unsent_handoff_notice,
    without_silence,
)
from teamwire.protocol.records import Kind, Received, Sent, State, Turn, Unreported
from teamwire.protocol.turns import (
    has_more_to_hear,
    inherit_origin,
    is_ready,
    put_first,
    sequel_of,
    turn_id_for,
)
from teamwire.protocol.wording import (
    BEFORE_CORRECTION,
    in_quotes,
    with_persons_words,
    without_advice,
)

# --- Liveness ---
# Whether anything is at work for a request that I owe. Its asker's deadline counts from that.


class Liveness(Part):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._moved_at = time.time()

    def note_end_of_turn(self) -> None:
        self._moved_at = self.now()

    def is_alive(self, request: Received) -> bool:
        turns = self.journal.all(Turn)
        if request.state == State.QUEUED:
            return bool(turns) or self._queue_moves(request)
        has_turn = any(turn.serves == request.key for turn in turns)
        awaited = self.journal.awaited(serves=request.key)
        unread = self.journal.all(Received, serves=request.key)
        waits = has_more_to_hear(Turn(serves=request.key), awaited, unread)
        return request.state != State.OPEN or has_turn or waits or self.is_in_background(request)

    def is_in_background(self, request: Received) -> bool:
        """Its time counts from the last turn, since a hold or a question may have taken days."""
        is_trusted = self.schedule.trusts_weak_sign(request.started_at or request.at, self.now())
        return is_trusted and self.host.has_work_for(request.key)

    def _queue_moves(self, request: Received) -> bool:
        """Between two turns. A wait for a file or for another try ends by itself."""
        now = self.now()
        repeat_seconds = self.schedule.repeat_seconds
        longest_gap = self.schedule.deadline_seconds / 2  # an overloaded machine takes its time
        has_just_moved = now < max(self._moved_at, request.at) + longest_gap
        queued = self.journal.each(Received, state=State.QUEUED)
        return has_just_moved or not all(is_ready(item, repeat_seconds, now) for item in queued)


# --- Slips ---
# Deals with a final answer that reads as a handoff, a question or a promise.
#
# Its author gets one more turn, with a reminder. That turn earns none, so no loop can start here.


def is_reminded(turn: Turn) -> bool:
    return turn.woken_by_kind == Kind.REMINDER


class Slips(SpeakingPart):
    """Whoever calls it holds the journal's lock."""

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
            is_at_work = self.journal.awaited(receiver=peer, task=turn.task)
            if not (peer == self.team.me or is_at_work or self.journal.last_word(turn, peer)):
                return Slip(Reading.HANDOFF, peer)
        return None

    def _may_remind(self, turn: Turn) -> bool:
        """A scheduled job has no conversation to go on with."""
        has_conversation = bool(turn.item or turn.session)
        return self.host.runs_a_model and has_conversation and not is_reminded(turn)

    def _remind(self, turn: Turn, text: str) -> None:
        item = self.journal.load(Received, turn.item) if turn.item else None
        reminder = sequel_of(turn, Kind.REMINDER, turn.id, self.team.me, text)
        put_first(reminder, item, self.now())
        self.journal.apply(reminder, Event.ADMITTED)

    def _tell_person(self, turn: Turn, text: str) -> None:
        self.answers.tell_person(turn, digest("slip", turn.id), text)


# --- Final answers ---
# What becomes of a turn's final answer: a result, an addition to one, or the host's to post.


class FinalAnswers(SpeakingPart):
    """Whoever calls it holds the journal's lock, except to `note_work`."""

    def __init__(self, context: Context, liveness: Liveness) -> None:
        super().__init__(context)
        self.liveness = liveness
        self.slips = Slips(context)
        self._worked_at: dict[str, float] = {}  # by turn

    def note_work(self, turn: Turn) -> None:
        if turn.serves:
            self._worked_at[turn.id] = self.now()

    def forget(self, turn: Turn) -> None:
        self._worked_at.pop(turn.id, None)

    def request_due(self, turn: Turn) -> Received | None:
        """The request that this turn's final answer would be the result of."""
        request = self.journal.unanswered(turn.serves)
        return request if request and self._is_last_word(turn, request) else None

    def goes_to_asker(self, turn: Turn, answer: str) -> bool:
        """And to nobody else. Who replies to an answered request sees the answer there too."""
        said = without_silence(answer)
        is_for_person = turn.woken_by_kind == Kind.PERSON
        return bool(
            said and (self.request_due(turn) or not is_for_person and self._added_to(turn, said))
        )

    def deliver(self, turn: Turn, answer: str, attach: Sequence[str]) -> bool:
        """False if it is for no teammate."""
        if request := self.request_due(turn):
            self._return(request, turn, answer, attach)
            return True
        if turn.serves:  # it is answered, or the work goes on in another turn
            self.answers.forget_deferred(turn.serves)
        said = without_silence(answer)
        if said and (request := self._added_to(turn, said)):
            was_asked = turn.woken_by_kind == Kind.PERSON and is_question(
                "".join(request.persons_words)
            )
            self.answers.add(request, said, turn, attach, wakes=not was_asked)
            return True
        if not self.journal.cancel_of(turn):
            self.slips.follow_up(turn, said)
        return False

    def _return(self, request: Received, turn: Turn, answer: str, attach: Sequence[str]) -> None:
        said = without_silence(answer)
        holds_work = not is_idle(said, self.team.names)
        is_plain = said == answer and holds_work
        whole = self.answers.with_deferred(request, said)
        if self.journal.corrections_for(turn):  # which get a turn first
            remark = BEFORE_CORRECTION if holds_work and not gives_up(said) else ""
            if said:
                self.answers.keep_back(request, said + remark)
        elif attach:
            self.answers.give(request, whole, attach=attach)
        elif not is_plain and self.liveness.is_in_background(request):
            if said:
                self.answers.defer(request, said, turn)
        elif not said:
            self.answers.give_deferred(request)
        elif not self.slips.hold_back(turn, request, said):
            self.answers.give(request, whole, provisional=not is_plain)

    def _is_last_word(self, turn: Turn, request: Received) -> bool:
        if request.untracked or self.journal.cancel_of(turn):
            return False
        related = self.journal.all(Received, serves=turn.serves, is_correction=False)
        inbox = self.journal.still_wanted(related)
        # A job's report may tell nothing new, and its turn may then say nothing.
        unread = [item for item in inbox if item.kind != Kind.REPORT or item.is_sequel]
        return not has_more_to_hear(turn, self.journal.awaited(serves=turn.serves), unread)

    def _added_to(self, turn: Turn, said: str) -> Received | None:
        """The answered request that these words are news of, since the agent has worked on."""
        request = self.journal.find(Received, turn.serves) if turn.serves else None
        result = self.journal.result_for(request) if request else None
        if not (request and result) or is_courtesy(said, self.team.names):
            return None
        last_word = self.journal.last_word(turn, request.sender) or result
        worked_at = self._worked_at.get(turn.id, turn.at)
        is_corrected = bool(request.covers or request.persons_words)
        is_earlier_jobs = is_corrected and last_word.turn != turn.id and last_word.at >= turn.at
        is_news = last_word.provisional or worked_at > last_word.at or is_earlier_jobs
        is_new_text = with_persons_words(said.strip(), request) != last_word.text.strip()
        return request if is_news and is_new_text and self._is_last_word(turn, request) else None


# --- Every task ends where it began: a last result that its owner kept silent on is passed on ---


class FinalReports(SpeakingPart):
    """Whoever calls it holds the journal's lock."""

    def note_start(self, item: Received) -> None:
        """From the first turn for a result, the person is owed word of it.

        Of a job's or a script's task, which they did not begin, only if something has failed.
        """
        if item.starts or item.cancelled or item.serves or not _is_result(item):
            return
        if item.owns_task:
            heading = "That has failed. " if item.failed else ""
        elif item.opening and (item.failed or item.status == PARTLY_FAILED):
            heading = f"A job has failed: {in_quotes(item.asked)}\n"
        else:
            return
        words = without_advice(item.text) if item.failed else item.text
        self._owe(item, f"{heading}From {item.sender}:\n{words}", str(folder_of(self.team, item)))

    def note_given_up(self, item: Received, why: str) -> bool:
        """True for a person's own message, whose failure they will hear of where they sent it."""
        is_theirs = item.owns_task and item.is_from_person
        if is_theirs:
            self._owe(item, why)
        return is_theirs

    def note_answer(self, turn: Turn, answer: str) -> None:
        """For a final answer that the host has posted."""
        is_seen = turn.opening and turn.item and self.team.people_topic in ("", turn.channel)
        if (turn.owns_task or is_seen) and not turn.serves and without_silence(answer):
            self.journal.drop(Unreported(key=turn.task))

    def send_due(self, faults: Faults) -> None:
        for unreported in self.journal.all(Unreported):
            with faults.set_apart(unreported.key):
                is_cancelled = any(
                    map(self.journal.is_cancelled, (unreported.key, unreported.item))
                )
                if is_cancelled or self._was_handed_on(unreported):
                    self.journal.drop(unreported)
                elif not self._has_more_to_come(unreported.key):
                    self._say(unreported)
                    self.journal.drop(unreported)

    def _was_handed_on(self, unreported: Unreported) -> bool:
        """Then it was only a step, even if the next one is cancelled."""
        asked = self.journal.each(Sent, task=unreported.task, wants_result=True)
        return any(not sent.serves and sent.at > unreported.at for sent in asked)

    def _owe(self, item: Received, text: str, folder: str = "") -> None:
        unreported = Unreported(
            key=item.task, item=item.key, text=text, folder=folder, at=self.now()
        )
        unreported.task = item.task
        inherit_origin(unreported, item)
        self.journal.save(unreported)

    def _has_more_to_come(self, task: str) -> bool:
        is_unposted = any(words.task == task for words in self.journal.unposted_words())
        return is_unposted or self.journal.has_work_ahead(task)

    def _say(self, unreported: Unreported) -> None:
        """With its files, else with their folder as a zip, else with where they are."""
        note_id = digest("ending", unreported.item)
        files = sorted(map(str, Path(unreported.folder).glob("**/*"))) if unreported.folder else []
        for attach in list(filter(os.path.isfile, files)), [unreported.folder]:
            with contextlib.suppress(TeamError):
                self.answers.tell_person(unreported, note_id, unreported.text, attach)
                return
        text = f"{unreported.text}\n\nIts files could not be sent. They are in {unreported.folder}"
        self.answers.tell_person(unreported, note_id, text)


def _is_result(item: Received) -> bool:
    """A late result may come as a message that wants no answer."""
    is_result = item.kind in (Kind.RESULT, Kind.OVERDUE) or item.reply == "no"
    return is_result and not item.is_from_person


# --- Passes the result of a forwarded request straight back to whoever asked it, with no turn ---


def relay(journal: Journal, answers: Answers, item: Received) -> None:
    """If its asker is no longer known, it is left for a turn after all."""
    request = journal.find(Received, item.serves)
    if not request:
        return
    whole = saved_whole(answers.team, item)
    stand_in = Turn(id=turn_id_for(item), task=item.task)  # the same after a kill, as a turn's is
    result = journal.result_for(request)
    if result and result.turn != stand_in.id:
        answers.add(request, whole.text, stand_in, whole.paths)
    elif not result:
        answers.pass_back(request, item, whole, stand_in)
    journal.apply(item, Event.FINISHED)
