"""Puts a running turn's request for permission to the person, and hands it their reply."""

import logging
import math
import re
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from teamwire.core.records import Keyed
from teamwire.core.text import random_id
from teamwire.keeper.choosing import UNCLEAR, words_for_agents
from teamwire.keeper.keeper import Keeper
from teamwire.listener.program import SECONDS_BETWEEN_LOOKS, Prompt
from teamwire.protocol.addressing import Incoming
from teamwire.protocol.commands import TASK_ID, order_in
from teamwire.protocol.people import APPROVAL_PREFIX, answer_in
from teamwire.protocol.phrases import is_always, is_no, is_yes
from teamwire.protocol.records import Turn
from teamwire.protocol.turns import fingerprint_of
from teamwire.protocol.waking import speaker_of

log = logging.getLogger("teamwire")

COMMANDS = "commands"
QUESTION = "May I do this?\n\n{}\n\nAnswer yes to allow it once{}. Anything else refuses it."
OFFER = ", or always to allow all my {} for the rest of this task"
TOO_LATE = "That question is no longer open, so your answer changed nothing."
STILL_WAITING = (
    "I will get to that, but I am waiting for your permission in task {0}. "
    "Answer my question, or send /stop_{0} to give that up."
)
STOPPED_TO_WAIT = "[You were stopped to wait for the person's permission. This has not run:\n{}\n"
ALLOWED_SINCE = "They have now allowed it. Do exactly that again, and go on with your work.]"
REFUSED_SINCE = "They refused it, saying: {}\nGo on without it, or say what is left undone.]"
REFUSED_WITH_WORDS = "[The person refused this:\n{}\nThey said: {}]\n"


class Allowed(Keyed):
    """What a person has allowed for the rest of the task whose id is the key."""

    FOLDER = "allowed"

    kinds: list[str] = []


@dataclass
class Question:
    id: str
    what: str
    kind: str  # which "always" allows, if any
    answered: threading.Event = field(default_factory=threading.Event)
    reply: str = ""
    is_explained: bool = False  # the person has been told that other work waits for it


class Approvals:
    """A person may take any time to answer, and that time counts against no turn."""

    def __init__(self, keeper: Keeper) -> None:
        self.keeper = keeper
        self.journal = keeper.journal
        self._latest: dict[str, Question] = {}  # by the id of a running turn
        self._allowed_late: dict[str, str] = {}  # the same: what it need not ask again

    def ask(self, prompt: Prompt, what: str, kind: str, patience: float) -> str:
        """Wait for the person's words. If none come, the prompt must stop."""
        turn = prompt.turn
        if self._allowed_late.get(turn.id) == what:
            del self._allowed_late[turn.id]
            return "yes"
        kind = kind if re.fullmatch(TASK_ID, turn.task) else ""  # untracked messages share a task
        if kind and kind in self._kinds_allowed(turn.task):
            return "yes"
        question = self._latest[turn.id] = Question(APPROVAL_PREFIX + random_id(8), what, kind)
        log.info("Waiting for the person's permission (question %s).", question.id)
        words = QUESTION.format(what, kind and OFFER.format(kind))
        self.keeper.ask_approval(turn, question.id, words)
        reply = question.reply if self._wait(prompt, question, patience) else ""
        if reply and not (is_yes(reply) or is_no(reply)):  # a program passes on only yes or no
            prompt.untold += REFUSED_WITH_WORDS.format(what, reply)
        return reply

    def resume(self, prompt: Prompt) -> bool:
        """If the prompt is suspended, wait on. True once it has the person's reply as its text."""
        question = self._latest.get(prompt.turn.id)
        if not (prompt.is_suspended and question and self._wait(prompt, question, math.inf)):
            return False
        verdict = REFUSED_SINCE.format(question.reply or "nothing")
        if is_yes(question.reply):
            self._allowed_late[prompt.turn.id] = question.what
            verdict = ALLOWED_SINCE
        prompt.text = STOPPED_TO_WAIT.format(question.what) + verdict
        return True

    def waits(self, turn: Turn) -> bool:
        question = self._latest.get(turn.id)
        return bool(question and not question.answered.is_set())

    def explain_wait(self, message: Incoming, in_the_way: Sequence[Turn]) -> None:
        """Or a person's message would meet silence, for as long as they overlook a question."""
        for turn in in_the_way:
            question = self._latest.get(turn.id)
            if question and self.waits(turn) and not question.is_explained:
                question.is_explained = True
                self.keeper.chooser.say(message, STILL_WAITING.format(turn.task))
                return

    def end_turn(self, turn: Turn) -> None:
        self._latest.pop(turn.id, None)
        self._allowed_late.pop(turn.id, None)

    def _wait(self, prompt: Prompt, question: Question, patience: float) -> bool:
        gives_up_at = time.monotonic() + patience  # the program's own timer allows for no stall
        while not (prompt.withdrawn.is_set() or question.answered.wait(SECONDS_BETWEEN_LOOKS)):
            if time.monotonic() >= gives_up_at:
                break
        prompt.clock.skip()
        prompt.is_suspended = prompt.withdrawn.is_set() or time.monotonic() >= gives_up_at
        if not prompt.is_suspended:
            prompt.note_progress()
            self.keeper.approval_answered(prompt.turn)
        return not prompt.is_suspended

    def take(self, message: Incoming) -> bool:
        """Whether this is a listed person's reply to such a question. It then starts no turn."""
        self._forget_finished_tasks()
        guard = self.keeper.guard
        if speaker_of(message, guard.roster) != "person" or order_in(message):
            return False
        answer = answer_in(message)
        if not (answer and answer.receiver == guard.me and answer.id.startswith(APPROVAL_PREFIX)):
            return False
        question = next((q for q in list(self._latest.values()) if q.id == answer.id), None)
        if answer.id == UNCLEAR:
            asked = [Turn(task=each.task) for each in self.keeper.chooser.questions_above(message)]
            self.keeper.chooser.ask(message, asked, "", post="question")
        elif question and not question.answered.is_set():
            names_only_me = all(mention.name == guard.me for mention in message.mentions)
            question.reply = (names_only_me and words_for_agents(message)) or message.text
            if question.kind and is_always(question.reply):
                kinds = [*self._kinds_allowed(answer.task), question.kind]
                self.journal.save(Allowed(key=answer.task, kinds=kinds))
            question.answered.set()
        elif not message.edited:
            self.keeper.chooser.say(message, TOO_LATE)
        with self.journal.locked():  # given again after a kill, a bare yes would become a task
            self.journal.remember(fingerprint_of(message))
        return True

    def _kinds_allowed(self, task_id: str) -> list[str]:
        return (self.journal.load(Allowed, task_id) or Allowed()).kinds

    def _forget_finished_tasks(self) -> None:
        """Only a task's owner sees its end. To others, it may rest between two handoffs."""
        rest = self.keeper.team.number("TEAM_DEADLINE_SECONDS")
        for task_id in self.journal.keys(Allowed):
            task = self.keeper.board.find(task_id)
            may_go_on = task and not task.is_mine and time.time() < task.ended_at + rest
            if not (task and task.is_open or may_go_on):
                self.journal.drop(Allowed(key=task_id))
