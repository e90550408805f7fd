"""A task from a private chat goes to a group that others read only if its person agrees."""

import contextlib
import threading

from teamwire.core.errors import NotDelivered, TeamError
from teamwire.keeper.answers import SpeakingPart
from teamwire.keeper.context import Context
from teamwire.platforms.registry import editor_for
from teamwire.protocol.addressing import Incoming
from teamwire.protocol.commands import order_in
from teamwire.protocol.lifecycle import Event
from teamwire.protocol.people import answer_in, answer_to, was_shown_before
from teamwire.protocol.phrases import asking_turn_id, asks_consent, is_always, is_no, is_yes
from teamwire.protocol.records import PERSON, Consent, Kind, Message, Received, Sent, Turn, key_of
from teamwire.protocol.turns import fingerprint_of, inherit_origin

QUESTION = (
    "To do this I need my teammates, and I reach them in the group, which others can read. "
    "They would see what I hand on, its files, and my teammates' questions and results.\n\n"
    "May I? Answer yes for this task, always for all that you give me here, or no."
)
REFUSED = (
    "\n[So nothing of this task has gone to your teammates, and none may. "
    "Do it yourself, or say that you cannot.]"
)


KEPT_PRIVATE = "The answer comes from a private chat, and the person wants it kept there."


def standing_key(private_chat: str) -> str:
    return f"always.{private_chat}"


class Privacy(SpeakingPart):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        # Held while the question is posted, since its answer can come before the post is confirmed.
        self.asking = threading.Lock()

    def _prepare(self, message: Message) -> None:
        """Consent for its task, if that needs no question. Raises NotDelivered."""
        if self.journal.load(Consent, message.task):
            return
        if standing := self.journal.load(Consent, standing_key(message.origin_chat)):
            self.journal.save(standing)  # so that it does not age away
        if standing or self._is_alone():
            self.journal.save(Consent(key=message.task, is_given=True, is_assumed=True))

    def on_words(self, item: Message) -> None:
        """A person's, in private. Since their last, a reader may have joined the group."""
        consent = self.journal.load(Consent, item.task)
        if consent and consent.is_assumed:
            self.journal.drop(consent)
        with contextlib.suppress(NotDelivered):
            self._prepare(item)  # now, so that the next handoff need not wait

    def may_post(self, message: Sent) -> bool:
        """If nobody has decided yet, the person is asked, once. Raises NotDelivered."""
        has_asked = any(each.turn == asking_turn_id(message.task) for each in self._questions())
        if not has_asked:
            self._prepare(message)
        consent = self.journal.load(Consent, message.task)
        if self.journal.cancel_of(message) or (consent and not consent.is_given):
            self._keep_back(message)
            return False
        if not (consent or has_asked):
            turn = Turn(id=asking_turn_id(message.task), task=message.task, channel="")
            turn.session = message.session
            inherit_origin(turn, message)
            self.answers.ask_person(turn, QUESTION)
        return bool(consent)

    def take(self, message: Incoming, may_guess: bool) -> bool:
        """Whether this answers the open question. With `may_guess`, a bare yes or no does too."""
        if not message.private or message.edited:
            return False
        with self.asking, self.journal.locked():
            question = self._question_meant(message, may_guess)
            if not question or order_in(message) or fingerprint_of(message) in self.journal.seen():
                return False
            self._note_answer(question.task, message)
            if question.outcome:  # a change of mind, which the agent must hear
                return False
            if is_yes(message.text):
                self.journal.apply(question, Event.FINISHED)
            else:
                for held in self._held(question.task):  # now, so that nobody is told to wait
                    self._keep_back(held)
                answer = answer_to(message, self.team.me, question.id, question.task)
                answer.text += REFUSED
                self.inbox.admit_answer(answer)
            self.journal.remember(fingerprint_of(message))
        return True

    def is_moot(self, question: Sent) -> bool:
        """All that waited for it has been withdrawn."""
        return asks_consent(question) and not self._held(question.task)

    def _held(self, task: str) -> list[Sent]:
        return self.journal.all(Sent, task=task, needs_consent=True)

    def _keep_back(self, message: Sent) -> None:
        """A teammate who waits for it as a result gets a failure instead."""
        key = key_of(Kind.REQUEST, message.receiver, self.team.me, message.id)
        if message.kind == Kind.RESULT and (request := self.journal.find(Received, key)):
            self.journal.drop(message)
            self.answers.fail(request, KEPT_PRIVATE)
        else:
            self.journal.apply(message, Event.CANCELLED)

    def _note_answer(self, task: str, reply: Incoming) -> None:
        standing = Consent(key=standing_key(reply.chat), is_given=True)
        if is_always(reply.text):
            self.journal.save(standing)
        elif is_no(reply.text):
            self.journal.drop(standing)
        self.journal.save(Consent(key=task, is_given=is_yes(reply.text)))

    def _question_meant(self, message: Incoming, may_guess: bool) -> Sent | None:
        if answer := answer_in(message):
            asked = self.journal.find(Sent, key_of(Kind.REQUEST, self.team.me, PERSON, answer.id))
            return (
                asked if asked and asks_consent(asked) and asked.private == message.chat else None
            )
        is_bare = not message.context and (is_yes(message.text) or is_no(message.text))
        here = [
            each
            for each in self._questions()
            if each.private == message.chat and each.posted and was_shown_before(each, message)
        ]
        is_only_one = len(here) == 1 and asks_consent(here[0])
        return here[0] if may_guess and is_bare and is_only_one else None

    def _questions(self) -> list[Sent]:
        return self.journal.still_wanted(self.journal.open_questions())

    def _is_alone(self) -> bool:
        """With the team's bots. If the platform will not say, that must not be assumed."""
        try:
            return editor_for(self.team).count_readers() <= len(self.team.names) + 1
        except NotDelivered:
            raise
        except TeamError:
            return False
