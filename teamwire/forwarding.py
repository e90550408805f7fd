"""An agent passes on the message that woke its turn, unchanged and with its files."""

from collections.abc import Callable

from teamwire.core.errors import ConfigError, DownloadFailed, NotDelivered
from teamwire.core.store import Record
from teamwire.core.team import Team, local_team
from teamwire.fetching import Whole, fetch_whole, saved_whole
from teamwire.protocol.composing import Intent, forwarding_intent
from teamwire.protocol.records import Kind, Received, Turn
from teamwire.sender import Sender, peer_named, send


def forward(
    team: Team,
    peer: str,
    *,
    turn_id: str = "",
    dry_run: bool = False,
    tell: Callable[[Record], None] = lambda message: None,
) -> Record:
    """As `send`. A teammate's request is relayed: a keeper passes its result straight back."""
    team = local_team(team)
    sender = Sender(team)
    peer = peer_named(team, peer)
    turn = sender.current_turn(turn_id, "")
    item = what_woke(sender, turn)
    if item.kind == Kind.REQUEST and item.sender == peer:
        raise ConfigError(f"that message came from {peer}. Forward it to another, or answer it.")
    served = sender.journal.load(Received, turn.serves) if turn.serves else None
    is_owed = served and served.sender == peer and not sender.journal.is_answered(served)
    intent = forwarding_intent(item, peer not in team.names, bool(is_owed))
    whole = _whole_of(team, item)
    return send(
        team,
        peer,
        whole.text,
        kind=intent,
        failed=item.failed and intent == Intent.RESULT,
        attach=whole.paths,
        turn_id=turn.id or turn_id,
        dry_run=dry_run,
        tell=tell,
        relays=item.wants_result and sender.has_keeper,
    )


def what_woke(sender: Sender, turn: Turn) -> Received:
    if turn.woken_by:
        return Received.from_dict(turn.woken_by)
    item = sender.journal.load(Received, turn.item) if turn.item else None
    if item and item.kind == Kind.REMINDER:  # which is for this agent alone
        item = Received.from_dict(item.woken_by) if item.woken_by else None
    if not item:
        raise ConfigError("no message woke this turn, so there is none to forward. Send a text.")
    return item


def _whole_of(team: Team, item: Received) -> Whole:
    if item.fetch_problem:
        raise ConfigError("that message's file never came. Ask its sender for it again.")
    if item.fetched or not item.files:
        return saved_whole(team.store, item)
    try:
        return fetch_whole(team, item)
    except DownloadFailed as error:
        raise NotDelivered(f"its file could not be fetched ({error}). Try again.", 0) from None
