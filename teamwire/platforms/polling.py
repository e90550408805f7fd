"""What both platforms' pollers need: the open questions, and which obstacles last."""

import time

from teamwire.core.errors import NotDelivered, Refused, TeamError
from teamwire.core.team import Team
from teamwire.protocol.records import PERSON, Call, Kind, Sent, key_of

# --- Telling an obstacle to reading the chat that passes from one that lasts ---


class Setbacks:
    """Counts how often a poller has met one obstacle. It is gone after `calm_seconds` without."""

    def __init__(self, most: int, first_pause: float, calm_seconds: float = 0) -> None:
        self._most = most
        self._first_pause = first_pause
        self._calm_seconds = calm_seconds
        self._count = 0
        self._latest = 0.0

    def error_for(self, obstacle: str, advice: str, asked_pause: float = 0) -> TeamError:
        """One that asks for ever longer pauses, and in the end a refusal."""
        self._count += 1
        self._latest = time.monotonic()
        if self._count > self._most:
            return Refused(f"{obstacle}, so this listener steps back. {advice}")
        pause = self._first_pause * 2 ** (self._count - 1)
        return NotDelivered(f"{obstacle}.", max(pause, asked_pause))

    def note_success(self) -> None:
        if time.monotonic() - self._latest >= self._calm_seconds:
            self._count = 0


# --- The agent's open questions to a person, found without reading its other requests ---


def open_questions(team: Team) -> list[Sent]:
    """Oldest first."""
    store = team.store
    prefix = key_of(Kind.REQUEST, team.me, PERSON, "")
    keys = [key for key in store.keys(Sent.FOLDER) if key.startswith(prefix)]
    stored = filter(None, (store.load(Sent.FOLDER, key) for key in keys))
    requests = map(Sent.from_dict, filter(Sent.is_sound, stored))
    questions = [each for each in requests if each.is_for_person and not each.overdue]
    return sorted(questions, key=lambda question: question.at)


def open_approvals(team: Team) -> list[Sent]:
    """The questions that a running turn waits for. They are notes, and start no turn."""
    keys = [call["question"] for call in team.store.all(Call.FOLDER) if call.get("question")]
    stored = filter(None, (team.store.find(Sent.FOLDER, key) for key in keys))
    return [Sent.from_dict(question) for question in stored]
