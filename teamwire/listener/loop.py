"""The listener: polls the chat, has its program run each turn, and says the answer."""

import logging
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from teamwire.core.errors import NotDelivered, TeamError
from teamwire.core.records import Keyed, Record
from teamwire.core.secrets import redact
from teamwire.core.team import Team
from teamwire.core.text import digest
from teamwire.keeper.host import Conversation, Host, IsCancelled
from teamwire.keeper.keeper import Keeper
from teamwire.listener.approvals import Approvals
from teamwire.listener.chat_commands import ChatCommands, conversation_of
from teamwire.listener.program import Outcome, Program, Prompt
from teamwire.platforms.registry import editor_for, poller_for
from teamwire.protocol.phrases import without_silence
from teamwire.protocol.records import Kind, Received, Sent, Turn
from teamwire.protocol.wording import long_text_remark

log = logging.getLogger("teamwire")

LONGEST_PAUSE = 30  # seconds between tries, while the network or the disk is out
SOUND_SECONDS = 2  # a poll that held this long before it was cut shows no outage
FULL_PAGE = 100  # messages in one poll, after which more may be waiting
SECONDS_BEFORE_TYPING = 0.5  # the sign would outlast a quicker answer
TRY_AFRESH = "\n\nIf this keeps happening, send /new{} for a fresh session."
PASSING_FAULTS = (NotDelivered, OSError)  # of the network and the disk


class FailedStart(Keyed):
    """Tells `up` and `check` why the listener last gave up."""

    key: str = "failed-start"
    text: str = ""
    at: float = 0


def persist(
    action: Callable[[], None], despite: tuple[type[Exception], ...] = PASSING_FAULTS
) -> None:
    """Try until it is done, for as long as it fails in one of these ways."""
    pause = 1.0
    while True:
        began = time.monotonic()
        try:
            return action()
        except despite as error:
            if time.monotonic() - began > SOUND_SECONDS:
                pause = 1.0
            pause = max(pause, getattr(error, "retry_after", 0))
            log.warning("Trying again in %g s: %s", pause, explained(error))
        time.sleep(pause)
        pause = min(2 * pause, LONGEST_PAUSE)


def explained(error: Exception) -> str:
    """For the log. Of an error that nothing expects, it also says where it was raised."""
    if isinstance(error, TeamError | OSError):
        return redact(str(error))
    place = traceback.extract_tb(error.__traceback__)[-1]
    return redact(f"{error!r} at {place.filename}:{place.lineno}")


class Listener(Host):
    """Its session is a place: the `topic` to speak in, or a person's `private` chat."""

    marks_turns = True

    def __init__(self, team: Team, program: Program, bare: bool = False) -> None:
        self.team = team
        self.program = program
        self.bare = bare
        self.runs_a_model = program.runs_a_model
        self.keeps_histories_apart = program.runs_a_model or team.parallel(team.me) > 1
        self.poller = poller_for(team)
        self.keeper = Keeper(team.path, self, team.me)
        journal = self.keeper.journal
        self.poller.questions = lambda: journal.open_questions() + journal.open_approvals()
        self.approvals = Approvals(self.keeper)
        self.commands = ChatCommands(self.keeper)
        program.announce = self.keeper.courier.notices.announce
        self._has_caught_up = False
        self._heard_until = 0.0
        self._received = 0
        self._stopping = False
        self._programs = [program]  # one for each turn that may run at once
        self._running: dict[int, Prompt] = {}  # by the place of its program in that list

    def serve(self) -> NoReturn:
        try:
            self.program.open()
            self._programs += map(self.program.twin, range(1, self.team.parallel(self.team.me)))
            self._listen()
        finally:
            for program in self._programs:
                program.stop()

    def _listen(self) -> NoReturn:
        team = self.team
        persist(self.poller.open)
        self._offer_commands()
        self.keeper.start()
        self.program.await_earlier_runs()
        self.keeper.journal.drop(FailedStart())
        try:
            log.info("Listening as %s, with the settings in %s. Ctrl+C stops.", team.me, team.path)
            # Work that was cancelled or paused while this was down must not start again.
            persist(lambda: self.poller.catch_up(self._receive))
            self._has_caught_up = True
            while True:
                persist(self._poll)
        finally:
            self._stopping = True
            self.keeper.stop()
            for prompt in list(self._running.values()):
                prompt.withdrawn.set()

    def _poll(self) -> None:
        began, received = time.time(), self._received
        self.poller.poll(self._receive)
        if self._received - received < FULL_PAGE:
            self._heard_until = began

    def _offer_commands(self) -> None:
        try:
            self.poller.offer_commands()
        except TeamError as error:  # they still work when typed
            log.warning("Could not put the team's commands in the menu: %s", explained(error))

    def _receive(self, raw: Record) -> None:
        self._received += 1
        try:
            message = self.keeper.guard.read(raw)
            if message:
                message = self.commands.take(self.keeper.chooser.as_reply(message))
            if not message or self.approvals.take(message):
                return
            verdict = self.keeper.receive(message, queue_people=True)
            if verdict.action == "wake" and verdict.speaker == "person" and verdict.item:
                self.approvals.explain_wait(message, self._in_the_way_of(verdict.item))
        except OSError:
            raise  # so it is not confirmed, and the platform gives it again
        except Exception as error:  # it would be as unreadable the next time
            log.warning("Skipped a message: %s", explained(error))
            return
        if verdict.action == "hold":
            log.info("Held a message: %s.", verdict.reason)
        elif verdict.speaker == "stranger":
            log.info("Ignored a message: %s.", verdict.reason)

    def _in_the_way_of(self, item: Received) -> list[Turn]:
        turns = [prompt.turn for prompt in list(self._running.values())]
        name = self.conversation_for(item).name
        is_full = len(turns) >= len(self._programs)
        return [turn for turn in turns if is_full or turn.conversation == name]

    # --- What the keeper calls ---

    def conversation_for(self, item: Received) -> Conversation:
        private_chat = item.origin_chat  # a session that another host left does not name it
        if item.kind == Kind.PERSON:
            private_chat = "" if item.channel else item.chat
        usual_topic = self.team.topic(self.team.me) if item.serves else self.team.topic_for_people
        place = {"topic": item.channel or usual_topic, "private": private_chat}
        place |= item.session or {}
        name = conversation_of(place["private"], item.task)
        return Conversation(name if self.keeps_histories_apart else "listener", place)

    def is_idle(self, conversation: Conversation) -> bool:
        is_up = self._has_caught_up and not self._stopping
        return is_up and bool(self._free_slots(self.commands.session_of(conversation.name)))

    def _free_slots(self, session: str) -> list[int]:
        slots = range(len(self._programs))
        bound = [slot for slot in slots if self._programs[slot].alone_has(session)]
        return [slot for slot in bound or slots if slot not in self._running]

    def heard_until(self) -> float:
        return self._heard_until

    def start(self, turn: Turn, item: Received, text: str) -> None:
        private_chat = (turn.session or {}).get("private", "")
        session = self.commands.session_of(conversation_of(private_chat, turn.task))
        slot = self._free_slots(session)[0]
        self._running[slot] = Prompt(
            turn,
            text,
            session,
            self.program.timeout,
            self.approvals.ask,
            partial(self.keeper.note_work, turn),
            partial(self.keeper.take_corrections, turn),
        )
        threading.Thread(target=self._take_turn, args=(slot, item), daemon=True).start()

    def has_work_for(self, request_key: str) -> bool:
        return self.program.jobs.any_serves(request_key)

    def has_background_work(self) -> bool:
        return self.program.jobs.any_left()

    def stop_cancelled(self, is_cancelled: IsCancelled) -> None:
        """A running turn is ended by its program, which may first save a session."""
        running = {prompt.turn.id: prompt for prompt in list(self._running.values())}
        for prompt in running.values():
            if is_cancelled(prompt.turn):
                prompt.withdrawn.set()
        self.program.jobs.stop(lambda turn: turn.id not in running and is_cancelled(turn))

    # --- One turn ---

    def _take_turn(self, slot: int, item: Received) -> None:
        """Whatever goes wrong, the turn must end: until then it keeps another from starting."""
        prompt = self._running[slot]
        turn = prompt.turn
        log.info("Turn: %s.", turn.about)
        is_over = threading.Event()
        threading.Thread(target=self._show_typing, args=(prompt, is_over), daemon=True).start()
        outcome = self._run(self._programs[slot], prompt, item)
        is_over.set()
        del self._running[slot]
        self.approvals.end_turn(turn)
        if self._stopping:
            return  # the turn stays on disk, and the next start runs it again
        result = outcome.text
        if outcome.failed:
            log.warning("%s", result)
        if turn.serves and not (result or self.runs_a_model):
            result = f"{self.program.name} finished, and printed nothing."
        try:
            persist(lambda: self._say_unless_returned(turn, item, outcome, result))
        except Exception as error:
            log.error("Could not record this turn's answer: %s", explained(error))
        persist(
            lambda: self.keeper.end_turn(turn, result, failed=outcome.failed),
            despite=(Exception,),
        )

    def _show_typing(self, prompt: Prompt, is_over: threading.Event) -> None:
        editor = editor_for(self.team)
        session = prompt.turn.session or {}
        place = Sent(topic=session["topic"], private=session.get("private", ""), plain=True)
        pause = SECONDS_BEFORE_TYPING
        while not is_over.wait(pause):
            pause = SECONDS_BEFORE_TYPING
            if not self.approvals.waits(prompt.turn):
                try:
                    editor.poster.check_no_wait()
                    editor.show_typing(place)
                    pause = editor.typing_seconds
                except (TeamError, OSError):
                    pause = LONGEST_PAUSE

    def _run(self, program: Program, prompt: Prompt, item: Received) -> Outcome:
        try:
            prompt.text = self._input(item, prompt.text)
            outcome = self._run_once(program, prompt)
            while self.approvals.resume(prompt) or (not outcome.failed and prompt.go_on()):
                outcome = self._run_once(program, prompt)
        except TeamError as error:
            return Outcome(explained(error), failed=True)
        except Exception as error:
            log.error("Could not run %s: %s", self.program.name, explained(error))
            cause = getattr(error, "strerror", None) or "the listener's log says why"
            return Outcome(f"{self.program.name} could not be run: {cause}.", failed=True)
        return outcome

    def _run_once(self, program: Program, prompt: Prompt) -> Outcome:
        outcome = program.run(prompt)
        if any(outcome.spent) or not outcome.failed:
            with suppress(OSError):  # the answer matters more than its price
                self.keeper.note_usage(prompt.turn, outcome.spent)
        return outcome

    def _input(self, item: Received, briefing: str) -> str:
        text = item.text
        preface = briefing.removesuffix(text)
        if item.whole_text and self.program.takes_any_length:
            text = Path(item.whole_text).read_bytes().decode(errors="replace")
            preface = preface.replace(long_text_remark(len(text), item.whole_text), "")
        return text if self.bare else preface + text

    def _say_unless_returned(
        self, turn: Turn, item: Received, outcome: Outcome, result: str
    ) -> None:
        """What does not go back as a result is said in the chat."""
        answer = without_silence(outcome.text)
        if answer and not self.keeper.would_return(turn, result):
            words = self._failure(turn, item, answer) if outcome.failed else answer
            is_sequel = bool(turn.serves) and item.kind != Kind.PERSON
            is_for_teammate = item.kind == Kind.REQUEST or is_sequel
            self._say(turn, words, outcome.failed, quiet=is_for_teammate)

    def _failure(self, turn: Turn, item: Received, cause: str) -> str:
        """With the way out, if the turn went on in a session, which may be full or broken."""
        words = f"I could not do that: {cause}"
        is_private = (turn.session or {}).get("private")
        if self.runs_a_model and (is_private or item.continues or item.kind != Kind.PERSON):
            words += TRY_AFRESH.format("" if is_private else f"_{turn.task}")
        return words

    def _say(self, turn: Turn, words: str, has_failed: bool, quiet: bool) -> None:
        """Where the turn ran. Once, however often it runs, though a failed one may yet succeed."""
        session = turn.session or {}
        place = Turn(
            task=turn.task, origin_topic=session["topic"], origin_chat=session.get("private", "")
        )
        tell = partial(self.keeper.courier.answers.tell_person, place, digest(turn.id, has_failed))
        with self.keeper.journal.locked():
            try:
                tell(words, quiet=quiet)
            except TeamError as error:
                tell(f"My answer could not be sent: {error}")
