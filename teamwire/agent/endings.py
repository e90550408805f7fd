"""Every task ends where it began: a last result that its owner kept silent on is passed on."""

import contextlib
import os
import time
from pathlib import Path

from teamwire.agent.answers import Answers
from teamwire.agent.faults import Faults
from teamwire.core.errors import TeamError
from teamwire.core.text import digest
from teamwire.fetching import folder_of
from teamwire.journal import Journal
from teamwire.protocol.courtesy import without_silence
from teamwire.protocol.homes import inherit_home
from teamwire.protocol.records import Kind, Received, Sent, State, Turn, Unsaid
from teamwire.protocol.wording import without_advice


class Endings:
    """Whoever calls it holds the inbox's lock."""

    def __init__(self, journal: Journal, answers: Answers) -> None:
        self.journal = journal
        self.answers = answers

    def note_start(self, item: Received) -> None:
        """From the first turn for a result, the person is owed word of it."""
        is_news = not (item.starts or item.cancelled)
        if is_news and _is_result_for_owner(item):
            opening = (
                f"{item.sender} could not do it: " if item.failed else f"From {item.sender}:\n"
            )
            text = without_advice(item.text) if item.failed else item.text
            self._owe(item, opening + text, str(folder_of(self.journal.store, item)))

    def note_given_up(self, item: Received, why: str) -> bool:
        """True for a person's own message, whose failure they will hear of where they sent it."""
        is_theirs = item.owns_task and item.is_from_person
        if is_theirs:
            self._owe(item, why)
        return is_theirs

    def note_answer(self, turn: Turn, answer: str) -> None:
        """For a final answer that the host has posted."""
        if turn.owns_task and without_silence(answer):
            self.journal.drop(Unsaid(key=turn.task))

    def send_due(self, faults: Faults) -> None:
        owed = self.journal.all(Unsaid)
        open_tasks = self._open_tasks() if owed else set()
        for unsaid in owed:
            with faults.set_apart(unsaid.key):
                is_cancelled = any(map(self.journal.is_cancelled, (unsaid.key, unsaid.item)))
                if is_cancelled or self._was_handed_on(unsaid):
                    self.journal.drop(unsaid)
                elif unsaid.key not in open_tasks:
                    self._say(unsaid)
                    self.journal.drop(unsaid)

    def _was_handed_on(self, unsaid: Unsaid) -> bool:
        """Then it was only a step, even if the next one is cancelled."""
        asked = (sent for sent in self.journal.all(Sent) if sent.wants_result and not sent.serves)
        return any(sent.task == unsaid.task and sent.at > unsaid.at for sent in asked)

    def _owe(self, item: Received, text: str, folder: str = "") -> None:
        unsaid = Unsaid(key=item.task, item=item.key, text=text, folder=folder, at=time.time())
        unsaid.task = item.task
        inherit_home(unsaid, item)
        self.journal.save(unsaid)

    def _open_tasks(self) -> set[str]:
        """Those with more to come. What is overdue, or has had its turn, may never move again."""
        work = [
            each
            for each in self.journal.open_work()
            if isinstance(each, Turn) or each.state not in (State.OVERDUE, State.OPEN)
        ]
        return {each.task for each in [*work, *self.journal.unposted_words()]}

    def _say(self, unsaid: Unsaid) -> None:
        """With its files, else with their folder as a zip, else with where they are."""
        note_id = digest("ending", unsaid.item)
        files = sorted(map(str, Path(unsaid.folder).glob("**/*"))) if unsaid.folder else []
        for attach in list(filter(os.path.isfile, files)), [unsaid.folder]:
            with contextlib.suppress(TeamError):
                self.answers.tell_person(unsaid, note_id, unsaid.text, attach)
                return
        text = f"{unsaid.text}\n\nIts files could not be sent. They are in {unsaid.folder}"
        self.answers.tell_person(unsaid, note_id, text)


def _is_result_for_owner(item: Received) -> bool:
    """A late result may come as a message that wants no answer."""
    is_result = item.kind in (Kind.RESULT, Kind.OVERDUE) or item.reply == "no"
    return is_result and item.owns_task and not item.is_from_person
