"""An agent withdraws a request of its own."""

import time

from teamwire.core.errors import ConfigError
from teamwire.core.store import Record
from teamwire.core.team import Team, local_team
from teamwire.protocol.cancelling import cancel_note
from teamwire.protocol.consent import asks_consent
from teamwire.protocol.lifecycle import Event
from teamwire.protocol.people import word_as_withdrawn_question
from teamwire.protocol.records import Cancel, Kind, Sent, key_of
from teamwire.protocol.wording import ONLY_A_YES, list_of_requests
from teamwire.sender import Sender, peer_named


def withdraw(team: Team, peer: str, request_id: str = "", dry_run: bool = False) -> Record:
    """Cancel my open request to a peer, and all that was asked for it. Returns the note."""
    team = local_team(team)
    sender = Sender(team)
    request = _request_meant(sender, peer_named(team, peer), request_id)
    if asks_consent(request):
        raise ConfigError(ONLY_A_YES)
    note = cancel_note(request, time.time())
    if request.is_for_person:
        word_as_withdrawn_question(note, request)
    if dry_run:
        return sender.rehearse(note).to_dict()
    sender.journal.cancel(Cancel(key=request.key, by="asker"))
    note = sender.as_recorded(note)
    if not request.needs_consent:  # else the group has never heard of it
        sender.post_once(note, None)
    if not sender.has_keeper:  # which would wait for the peer's word that it has stopped
        sender.journal.apply(request, Event.CANCELLED)
    return note.to_dict()


def _request_meant(sender: Sender, peer: str, request_id: str) -> Sent:
    journal = sender.journal
    is_id = request_id.isalnum()
    key = key_of(Kind.REQUEST, sender.team.me, peer, request_id)
    named = journal.find(Sent, key) if is_id else None
    # An order that wants no answer is closed once it has arrived, and may still be at work.
    if named and (journal.cancel_of(named) or not journal.is_answered(named)):
        return named
    still_open = journal.awaited(peer)
    if len(still_open) == 1 and not request_id:
        return still_open[0]
    if named:
        problem = f"request {request_id} has its result already."
    elif request_id:
        problem = f"you sent {peer} no request {request_id[:40]!r}."
    else:
        problem = f"you have {len(still_open) or 'no'} open requests to {peer}."
    choices = list_of_requests(journal.awaited())
    raise ConfigError(f"{problem} Name one with --cancel ID:\n{choices}" if choices else problem)
