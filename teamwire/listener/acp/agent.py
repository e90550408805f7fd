"""An ACP agent under the listener.

Each turn starts the program and reopens its conversation's session, so an idle agent takes no
memory and a turn's end leaves nothing running. Only a program that cannot reopen one is kept.
"""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Self

from teamwire.core.errors import ConfigError
from teamwire.core.records import Keyed, Record
from teamwire.core.team import Team
from teamwire.core.text import digest
from teamwire.listener.acp.client import Client, GiveUp, Modes, Refused
from teamwire.listener.acp.exchange import Exchange, spent_in
from teamwire.listener.acp.quirks import Quirks
from teamwire.listener.child import Broken, GaveUp
from teamwire.listener.folders import Folders
from teamwire.listener.program import Outcome, Program, Prompt, after, place_to_work, with_scripts
from teamwire.protocol.spending import Spent, sum_of

log = logging.getLogger("teamwire")

SECONDS_TO_START = 120
SECONDS_TO_CANCEL = 3
NO_BACKGROUND = "[Every process that you start ends with your turn: leave no work running.]"
LOST_HISTORY = "[Your earlier conversation on this could not be reopened. Ask for what you lack.]"
GO_ON = "[The person refused that. Go on without it, or say what is left undone.]"
ONLY_INTO_RUNNING_TURN = {"_meta": {"steering": {"idleBehavior": "promptRequired"}}}


class Session(Keyed):
    """The program's own session for the conversation whose name is the key."""

    FOLDER = "sessions"

    program: str = ""
    session: str = ""
    folder: str = ""  # where it works, since a program may find a session only there
    told: str = ""  # the digest of the instructions that its model has had
    microdollars: int = 0  # what the program last said that the session has cost


class AcpAgent(Program):
    def __init__(self, quirks: Quirks, team: Team, timeout: float) -> None:
        super().__init__(team, timeout)
        self.quirks = quirks
        self.folders = Folders.of(team)
        words, environment = line = quirks.command_line(team, team.me)
        self.line = line._replace(environment=with_scripts(team, environment))
        self.name = quirks.title or Path(words[0]).name
        self._client: Client | None = None
        self._modes = Modes()
        self._spent: list[Spent] = []  # in the current turn

    def open(self) -> None:
        """Start it once, so that whoever starts the listener learns at once what is wrong."""
        give_up = after(SECONDS_TO_START)
        try:
            client = self._start({}, give_up)
            folder = str(self.folders.work)
            client.new_session("Teamwire's test", self._instructions(), folder, give_up)
        except (Broken, GaveUp, Refused) as error:
            raise ConfigError(self._bad_start(error)) from None
        if client.why_unpaced:
            log.warning("Its model calls are not paced: %s.", client.why_unpaced.rstrip("."))
        self._modes = client.modes
        self.stays = not client.way_to_reopen
        self._end_run()

    def twin(self, number: int) -> Self:
        twin = super().twin(number)
        twin._client = None
        return twin

    def alone_has(self, conversation: str) -> bool:
        client = self._client
        stored = self.stays and client and self.journal.load(Session, conversation)
        return bool(client and stored and stored.session in client.sessions)

    def run(self, prompt: Prompt) -> Outcome:
        self._spent = []
        if self._client and not self._client.connection.is_ready:
            self.stop()
        earlier_calls = self._client.model_calls if self._client else 0
        try:
            outcome = self._take_turn(prompt)
            calls = self._client.model_calls - earlier_calls if self._client else 0
        finally:
            self._end_run()
        return outcome._replace(spent=sum_of([Spent.of(calls), *self._spent]))

    def stop(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close(at_once=True)

    def _end_run(self) -> None:
        client = self._client  # `stop` may take it at any moment
        if client and not (self.stays and client.connection.is_ready):
            client.close()
            self._client = None

    # --- Starting ---

    def _start(self, marks: dict[str, str], give_up: GiveUp) -> Client:
        line = self.line._replace(environment=self.line.environment | marks)
        client = Client(self.team, self.quirks, line, self.folders, self.account(), self.lock_file)
        self._client = client
        client.modes = self._modes
        client.greet(give_up)
        return client

    def _instructions(self) -> str:
        try:
            return self.folders.instructions.read_text("utf-8-sig", errors="replace").strip()
        except FileNotFoundError:
            raise ConfigError(
                f"{self.folders.instructions} is missing. Run `setup_team.py apply`."
            ) from None

    def _open_session(self, client: Client, prompt: Prompt, give_up: GiveUp) -> tuple[Session, str]:
        """The conversation's record, and what its model must be told before the message."""
        instructions = self._instructions()
        stored = self.journal.load(Session, prompt.conversation)
        earlier = stored.session if stored and stored.program == self.name else ""
        preface = []
        folder = (stored and stored.folder) or str(self.folders.work)
        if stored and earlier and client.reopen(earlier, instructions, folder, give_up):
            session = earlier
            is_told = stored.told == digest(instructions)  # a host may keep the old ones
        else:
            folder = str(place_to_work(self.team, self.folders.work, prompt.turn))
            session = client.new_session(prompt.conversation, instructions, folder, give_up)
            is_told = client.offers("systemPrompt") or self.quirks.reads_instructions
            preface += [LOST_HISTORY] if stored else []
            preface += [] if self.stays else [NO_BACKGROUND]
        record = Session(key=prompt.conversation, program=self.name, session=session)
        if stored and session == earlier:
            record.microdollars = stored.microdollars
        if folder != str(self.folders.work):  # which moves with its home
            record.folder = folder
        once_told = Session.copy_of(record, told=digest(instructions))
        self.journal.save(once_told if is_told else record)
        return once_told, "\n\n".join(preface if is_told else [instructions, *preface])

    # --- A turn ---

    def _take_turn(self, prompt: Prompt) -> Outcome:
        is_late = after(SECONDS_TO_START)

        def give_up() -> bool:
            return is_late() or prompt.must_stop()

        marks = {} if self.stays else self.jobs.variables(prompt.turn)
        try:
            client = self._client or self._start(marks, give_up)
            client.conversation = prompt.turn.conversation
            record, preface = self._open_session(client, prompt, give_up)
        except (Broken, GaveUp, Refused) as error:
            if prompt.must_stop():
                return self.stopped(prompt)
            return Outcome(self._bad_start(error), failed=True)
        text = f"{preface}\n\n{prompt.text}".strip()
        child = client.child
        older = child.processes()
        prompt.watch(lambda: child.cpu_seconds(but=older))
        try:
            outcome = self._converse(client, prompt, record, text)
        except GaveUp:
            self._cancel(client, record.session)
            child.end_all_but(older)  # the program itself may stay
            return self.stopped(prompt)
        except Refused as refusal:
            return self._failure(refusal)
        except Broken as error:
            return Outcome(f"{self.name} {error}. {self._log_output()}", failed=True)
        if self.stays and (jobs := child.processes() - older):
            self.jobs.adopt(prompt.turn, lambda: jobs & child.processes())
        with suppress(OSError):  # at worst, it is told its instructions again
            self.journal.save(record)
        return outcome

    def _converse(self, client: Client, prompt: Prompt, record: Session, text: str) -> Outcome:
        """After a refusal some hosts end the turn, so then the model is asked to go on."""
        session = record.session
        if text.startswith("/"):  # it would be taken for one of the host's own commands
            text = f"[Message]\n{text}"
        while True:
            exchange = Exchange(prompt, session, self.folders, self.quirks, client.program_name)
            ending: Record = {}
            try:
                ending = self._prompt(client, prompt, exchange, text)
            finally:
                self._spent.append(spent_in(ending) if any(spent_in(ending)) else exchange.spent)
                self._note_cost(record, exchange.sessions_cost)
            if exchange.answer or not exchange.was_refused:
                break
            text = f"{GO_ON}\n{prompt.untold}".strip()
            prompt.untold = ""
        if problem := exchange.problem(ending, bool(client.modes.offered)):
            return self.failed(problem)
        return Outcome(exchange.answer)

    def _prompt(self, client: Client, prompt: Prompt, exchange: Exchange, text: str) -> Record:
        """A correction is handed in while a tool runs, since a model call must follow that."""
        connection = client.connection
        handed_in: dict[int, str] = {}  # by the number of the call

        def must_stop() -> bool:
            if self.quirks.steering and exchange.runs_tool and (words := prompt.take_corrections()):
                params = exchange.params_for(words) | ONLY_INTO_RUNNING_TURN
                handed_in[connection.begin_call(self.quirks.steering, params)] = words
            return prompt.must_stop()

        first = connection.begin_call("session/prompt", exchange.params_for(text))
        ending = connection.await_answer(first, exchange.handle, must_stop)
        for number, words in handed_in.items():
            answer: Record = {}
            with suppress(Refused):
                answer = connection.await_answer(number, exchange.handle, prompt.must_stop)
            if answer.get("outcome") != "injected" and answer.get("stopReason") != "end_turn":
                prompt.untold += words
        return ending

    def _note_cost(self, record: Session, cost: int) -> None:
        """A sum that has fallen was begun afresh with the program."""
        if cost > 0:
            earlier = record.microdollars if record.microdollars <= cost else 0
            self._spent.append(Spent(microdollars=cost - earlier))
            record.microdollars = cost

    def _cancel(self, client: Client, session: str) -> None:
        """It gets a moment to leave its session in order."""

        def refuse_all(method: str, params: Record) -> Record | None:
            is_question = method == "session/request_permission"
            return {"outcome": {"outcome": "cancelled"}} if is_question else None

        client.child.note_processes()
        client.connection.notify("session/cancel", {"sessionId": session})
        give_up = after(SECONDS_TO_CANCEL)
        for number in client.connection.open_calls:
            with suppress(Broken, GaveUp, Refused):
                ending = client.connection.await_answer(number, refuse_all, give_up)
                self._spent.append(spent_in(ending))

    # --- Saying what went wrong ---

    def _failure(self, refusal: Refused) -> Outcome:
        if refusal.is_for_login:
            return Outcome(f"{self.name} is not logged in. {self.quirks.login}.", failed=True)
        return self.failed(str(refusal))

    def _bad_start(self, error: Broken | GaveUp | Refused) -> str:
        if isinstance(error, Refused):
            return self._failure(error).text
        problem = str(error) or f"did not start within {SECONDS_TO_START:g} s"
        if self._client and self._client.connection.speaks_something_else:
            problem = "printed something other than ACP"
        advice = f"{self.quirks.how_to_install()}, and see that it runs in a terminal."
        return f"{self.name} {problem}. {advice} {self._log_output()}"

    def _log_output(self) -> str:
        return self.log_output(self._client.child.errors) if self._client else ""
