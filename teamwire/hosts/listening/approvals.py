"""Puts a running turn's request for permission to the person, and hands it their reply."""

import logging
import threading
import time
from dataclasses import dataclass, field

from teamwire.agent.keeper import Keeper
from teamwire.core.store import Record
from teamwire.core.text import digest, random_id
from teamwire.hosts.listening.program import Prompt
from teamwire.protocol.addressing import Incoming, in_ascii
from teamwire.protocol.commands import order_in
from teamwire.protocol.people import APPROVAL_PREFIX, answer_in
from teamwire.protocol.records import Turn
from teamwire.protocol.waking import speaker_of

log = logging.getLogger("teamwire")

WORDS_FOR_YES = (
    *("yes", "y", "yes please", "ok", "okay", "allow", "approve", "approved", "👍"),
    *("да", "разрешаю", "是", "好", "好的", "可以", "同意", "允许", "允許", "はい"),
)
QUESTION = "May I do this?\n\n{}\n\nAnswer yes to allow it once. Anything else refuses it."
TOO_LATE = "That question is no longer open, so your answer changed nothing."


def is_yes(reply: str) -> bool:
    """The whole reply, since "yes, but not that file" allows less than was asked."""
    words = in_ascii(reply).lower().replace(",", " ").split()
    return " ".join(words).rstrip(".!") in WORDS_FOR_YES


@dataclass
class Question:
    id: str
    answered: threading.Event = field(default_factory=threading.Event)
    reply: str = ""


class Approvals:
    def __init__(self, keeper: Keeper, patience: float) -> None:
        self.keeper = keeper
        self.patience = patience  # in seconds, for each question
        self._open: Question | None = None

    def ask(self, prompt: Prompt, what: str) -> str:
        """Wait for the person's words. If none come, the prompt must stop."""
        turn = prompt.turn.to_dict()
        question = self._open = Question(APPROVAL_PREFIX + random_id(8))
        time_left = prompt.deadline - time.monotonic()
        prompt.deadline = time.monotonic() + self.patience
        log.info("Waiting for the person's permission (question %s).", question.id)
        try:
            self.keeper.ask_approval(turn, question.id, QUESTION.format(what))
            is_answered = prompt.wait_for(question.answered)
        finally:
            self._open = None
        if is_answered:
            prompt.deadline = time.monotonic() + time_left
            self.keeper.approval_answered(turn)
        prompt.went_unanswered = not is_answered
        return question.reply

    def take(self, raw: Record) -> bool:
        """Whether this is a listed person's reply to such a question. It then starts no turn."""
        guard = self.keeper.guard
        message = guard.reader.read(raw)
        if not message or speaker_of(message, guard.roster) != "person" or order_in(message):
            return False
        answer = answer_in(message)
        if not (answer and answer.receiver == guard.me and answer.id.startswith(APPROVAL_PREFIX)):
            return False
        question = self._open
        if question and question.id == answer.id and not question.answered.is_set():
            question.reply = message.text
            question.answered.set()
        elif not message.edited:
            self._say_too_late(message, answer.task)
        return True

    def _say_too_late(self, reply: Incoming, task: str) -> None:
        place = Turn(task=task, person=reply.sender)
        place.home, place.home_chat = ("", reply.chat) if reply.private else (reply.topic, "")
        with self.keeper.guard.locked():
            self.keeper.courier.answers.tell_person(place, digest(reply.chat, reply.id), TOO_LATE)
