"""The agent's open questions to a person, found without reading its other requests."""

from teamwire.core.team import Team
from teamwire.protocol.records import PERSON, Call, Kind, Sent, key_of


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
