"""What the keeper needs of whatever runs an agent's turns."""

from typing import NamedTuple, Protocol

from teamwire.core.store import Record


class Conversation(NamedTuple):
    name: str  # equal for messages that share a history
    session: Record | None  # what the host needs to deliver into it later


class Host(Protocol):
    """`item` is a message's record, and `turn` a turn's, as docs/formats.md gives them.

    A host may have these further members:

    `runs_a_model` is true if a conversation has a model that remembers it. A final answer that
    looks like a slip then earns it a reminder. Such a host should call `Keeper.note_work`.

    `runs_side_by_side` is true if a person's turn can run beside that of another conversation.

    `reads_updates` is true if it wants a person's message as the platform gave it, in
    `item["updates"]`. It then fetches that message's files itself.

    `marks_turns` is true if every program that a turn runs gets the turn's mark, as
    `protocol/origin.py` has it. A send with no mark then belongs to no turn. Without it, the
    sender can only take the turn that happens to run.

    `has_work_for(request_key)` says whether something that a turn for this request left in the
    background still runs. It is called from the keeper's threads, and must be quick.

    `heard_until()` gives a time before which every message in the chat has been given to the
    keeper. No teammate is called silent for a later time. It must be quick.

    `stop_cancelled(is_cancelled)` stops every turn, and all that a turn left in the background,
    for whose turn's record that function is true. It may be called again at any time, and must not
    wait. The host ends a stopped turn as usual. Without it, the turn runs to its end, unheard.
    """

    def conversation_for(self, item: Record) -> Conversation:
        """Where a message belongs. `item["session"]`, if set, is the conversation that asked."""

    def is_idle(self, conversation: Conversation) -> bool: ...

    def start(self, turn: Record, item: Record, text: str) -> None:
        """Begin the turn without waiting, and call `Keeper.end_turn` later."""
