"""Passes the result of a forwarded request straight back to whoever asked it, with no turn."""

from teamwire.agent.answers import Answers
from teamwire.fetching import saved_whole
from teamwire.journal import Journal
from teamwire.protocol.lifecycle import Event
from teamwire.protocol.records import Received, Turn
from teamwire.protocol.turns import turn_id_for


def relay(journal: Journal, answers: Answers, item: Received) -> bool:
    """False if its asker is no longer known, so that it needs a turn after all."""
    request = journal.find(Received, item.serves)
    if not request:
        return False
    whole = saved_whole(journal.store, item)
    stand_in = Turn(id=turn_id_for(item), task=item.task)  # the same after a kill, as a turn's is
    result = journal.result_for(request)
    if result and result.turn != stand_in.id:
        answers.add(request, whole.text, stand_in, whole.paths)
    elif not result:
        answers.pass_back(request, item, whole, stand_in)
    journal.apply(item, Event.FINISHED)
    return True
