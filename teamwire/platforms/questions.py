"""The agent's open questions to a person, found without reading its other requests."""

from teamwire.core.team import Team
from teamwire.protocol.records import PERSON, Kind, Sent, key_of


def open_questions(team: Team) -> list[Sent]:
    """Oldest first."""
    store = team.store
    prefix = key_of(Kind.REQUEST, team.me, PERSON, "")
    keys = [key for key in store.keys(Sent.FOLDER) if key.startswith(prefix)]
    stored = filter(None, (store.load(Sent.FOLDER, key) for key in keys))
    requests = map(Sent.from_dict, filter(Sent.is_sound, stored))
    questions = [each for each in requests if each.is_for_person and not each.overdue]
    return sorted(questions, key=lambda question: question.at)
