"""What becomes of a turn's final answer: a result, an addition to one, or the host's to post."""

import time
from collections.abc import Sequence

from teamwire.agent.answers import Answers
from teamwire.agent.life import Life
from teamwire.agent.slips import Slips
from teamwire.journal import Journal
from teamwire.protocol.courtesy import is_courtesy, is_promise, without_silence
from teamwire.protocol.records import Kind, Received, Turn
from teamwire.protocol.turns import has_more_to_hear


class FinalAnswers:
    """Whoever calls it holds the inbox's lock, except to `note_work`."""

    def __init__(self, journal: Journal, answers: Answers, life: Life) -> None:
        self.names = answers.team.names
        self.journal = journal
        self.answers = answers
        self.life = life
        self.slips = Slips(journal, answers, life.host)
        self._worked_at: dict[str, float] = {}  # by turn

    def note_work(self, turn: Turn) -> None:
        if turn.serves:
            self._worked_at[turn.id] = time.time()

    def forget(self, turn: Turn) -> None:
        self._worked_at.pop(turn.id, None)

    def request_due(self, turn: Turn) -> Received | None:
        """The request that this turn's final answer would be the result of."""
        request = self.journal.unanswered(turn.serves)
        return request if request and self._is_last_word(turn, request) else None

    def goes_to_asker(self, turn: Turn, answer: str) -> bool:
        said = without_silence(answer)
        return bool(said and (self.request_due(turn) or self._added_to(turn, said)))

    def deliver(self, turn: Turn, answer: str, attach: Sequence[str]) -> bool:
        """False if it is for no teammate."""
        if request := self.request_due(turn):
            self._return(request, turn, answer, attach)
            return True
        if turn.serves:  # it is answered, or the work goes on in another turn
            self.answers.forget_put_off(turn.serves)
        said = without_silence(answer)
        if said and (request := self._added_to(turn, said)):
            self.answers.add(request, said, turn, attach)
            return True
        if not self.journal.cancel_of(turn):
            self.slips.follow_up(turn, said)
        return False

    def _return(self, request: Received, turn: Turn, answer: str, attach: Sequence[str]) -> None:
        said = without_silence(answer)
        is_plain = said == answer and not (is_courtesy(said, self.names) or is_promise(said))
        if attach:
            self.answers.give(request, said, attach=attach)
        elif not is_plain and self.life.is_in_background(request):
            if said:
                self.answers.put_off(request, said, turn)
        elif not said:
            self.answers.give_put_off(request)
        elif not self.slips.hold_back(turn, request, said):
            self.answers.give(request, said, provisional=not is_plain)

    def _is_last_word(self, turn: Turn, request: Received) -> bool:
        if request.untracked or self.journal.cancel_of(turn):
            return False
        inbox = self.journal.still_wanted(self.journal.all(Received))
        # A job's report may tell nothing new, and its turn may then say nothing.
        unread = [item for item in inbox if item.kind != Kind.REPORT]
        return not has_more_to_hear(turn, self.journal.awaited(), unread)

    def _added_to(self, turn: Turn, said: str) -> Received | None:
        """The answered request that these words are news of, since the agent has worked on."""
        request = self.journal.find(Received, turn.serves) if turn.serves else None
        result = self.journal.result_for(request) if request else None
        if not (request and result) or is_courtesy(said, self.names):
            return None
        last_word = self.journal.last_word(turn, request.sender) or result
        worked_at = self._worked_at.get(turn.id, turn.at)
        is_news = last_word.provisional or worked_at > last_word.at
        is_new_text = said.strip() != last_word.text.strip()
        return request if is_news and is_new_text and self._is_last_word(turn, request) else None
