"""An agent's store as typed records, and the questions that it answers about handoffs."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from teamwire.core.store import Record, Store
from teamwire.protocol.budgets import latest_entries
from teamwire.protocol.commands import covering, may_be_cancelled, subjects_of
from teamwire.protocol.lifecycle import Event, advance
from teamwire.protocol.records import (
    PERSON,
    SLACK,
    Cancel,
    Counters,
    Keyed,
    Latest,
    Message,
    Received,
    Sent,
    State,
    Turn,
    Usage,
)
from teamwire.protocol.turns import ended_key

KEEPER_SILENT_SECONDS = 30

Clock = Callable[[], float]
AnyRecord = TypeVar("AnyRecord", bound=Keyed)
Work = TypeVar("Work", bound=Message | Turn)


def wall_clock() -> float:
    return time.time()


def changed_at(file: Path) -> float:
    """0 if it is gone."""
    try:
        return file.stat().st_mtime
    except FileNotFoundError:
        return 0


def live_keeper(store: Store) -> Record | None:
    """The keeper's mark, if one runs beside this agent. It renews the mark all the time."""
    mark = store.load("", "keeper")
    silent_for = time.time() - changed_at(store.path("", "keeper"))
    return mark if silent_for < KEEPER_SILENT_SECONDS else None


class Journal:
    def __init__(self, store: Store, clock: Clock = wall_clock) -> None:
        self.store = store
        self.clock = clock

    # --- Reading ---

    def load(self, kind: type[AnyRecord], key: str) -> AnyRecord | None:
        """The record, if it is open."""
        return self._if_sound(kind, self.store.load(kind.FOLDER, key))

    def find(self, kind: type[AnyRecord], key: str) -> AnyRecord | None:
        """The record, whether open or closed."""
        if record := self.load(kind, key):
            return record
        stored = self.store.load("closed", key)
        return kind.from_dict(stored) if stored else None

    def all(self, kind: type[AnyRecord]) -> list[AnyRecord]:
        """The open records, oldest first."""
        records = (self._if_sound(kind, stored) for stored in self.store.all(kind.FOLDER))
        return [record for record in records if record]

    def _if_sound(self, kind: type[AnyRecord], stored: Record | None) -> AnyRecord | None:
        if not stored:
            return None
        if kind.is_sound(stored):
            return kind.from_dict(stored)
        self.store.set_aside(self.store.path(kind.FOLDER, stored["key"]))
        return None

    def find_turn(self, turn_id: str) -> Turn | None:
        """The turn with this id, whether it runs or has ended."""
        if not turn_id.isalnum():
            return None
        running = (turn for turn in self.all(Turn) if turn.id == turn_id)
        return next(running, None) or self.find(Turn, ended_key(turn_id))

    def counters(self) -> Counters:
        return Counters.from_dict(self.store.load("", "guard") or {})

    def paused(self) -> bool:
        return self.store.exists("", "paused")

    def is_answered(self, request: Sent | Received) -> bool:
        """Derived from the result's record, so that a kill between two writes loses nothing."""
        other_way = Received if isinstance(request, Sent) else Sent
        return self.store.find(other_way.FOLDER, request.result_key) is not None

    def result_for(self, request: Received) -> Sent | None:
        return self.find(Sent, request.result_key)

    def unanswered(self, request_key: str) -> Received | None:
        request = self.load(Received, request_key) if request_key else None
        return request if request and not self.is_answered(request) else None

    def last_word(self, turn: Turn, peer: str) -> Sent | None:
        """My latest message to this peer, if this turn sent it."""
        latest = self.load(Latest, peer)
        message = self.find(Sent, latest.message) if latest else None
        return message if message and message.turn == turn.id else None

    def sent_by(self, turn_id: str, since: float) -> list[Sent]:
        """All that a turn has sent, answered or not. It is slow, and only for one that was cut."""
        files = self.store.root.glob("closed/*/*.json")
        closed = [file.stem for file in files if changed_at(file) >= since - SLACK]
        found = (self.find(Sent, key) for key in {*self.store.keys(Sent.FOLDER), *closed})
        sent = [message for message in found if message and message.turn == turn_id]
        return sorted(sent, key=lambda message: message.at)

    def is_settled(self, item: Received) -> bool:
        """True for a request that has had its turn and its result, and only waits to be closed."""
        return item.state == State.OPEN and self.is_answered(item)

    def owed(self) -> list[Received]:
        """What waits for a turn or for my result, in order."""
        return [item for item in self.all(Received) if not self.is_settled(item)]

    def awaited(self, peer: str = "") -> list[Sent]:
        """My requests that have no result yet, oldest first."""
        requests = [sent for sent in self.all(Sent) if sent.wants_result]
        to_peer = [request for request in requests if peer in ("", request.receiver)]
        return [request for request in self.still_wanted(to_peer) if not self.is_answered(request)]

    def unposted_words(self) -> list[Sent]:
        """What I have said to a person, and is not in the chat yet."""
        keys = (key for key in self.store.keys(Sent.FOLDER) if f".{PERSON}." in key)
        words = filter(None, (self.load(Sent, key) for key in keys))
        return [each for each in words if each.is_for_person and each.state == State.UNPOSTED]

    def open_work(self) -> list[Received | Sent | Turn]:
        """All that a cancel would end."""
        return [
            *self.still_wanted(self.owed()),
            *self.awaited(),
            *self.still_wanted(self.all(Turn)),
        ]

    # --- Messages that have no id of ours ---

    def seen(self) -> dict[str, float]:
        """When each came, by its mark. Kept apart from the counters, which every wake rewrites."""
        stored = self.store.load("", "seen") or {}
        return dict(stored.get("marks", {}))

    def remember(self, *marks: str) -> None:
        seen = self.seen() | dict.fromkeys(marks, self.clock())
        self.store.save("", {"key": "seen", "marks": latest_entries(seen)})

    # --- Cancels ---

    def cancelled(self) -> set[str]:
        return set(self.store.keys(Cancel.FOLDER))

    def is_cancelled(self, subject: str) -> bool:
        return self.store.exists(Cancel.FOLDER, subject)

    def cancel_of(self, work: Message | Turn) -> Cancel | None:
        found = (self.load(Cancel, subject) for subject in subjects_of(work))
        return next(filter(None, found), None)

    def still_wanted(self, works: list[Work]) -> list[Work]:
        cancelled = self.cancelled()
        return [work for work in works if not (cancelled and covering(cancelled, work))]

    def cancel(self, cancel: Cancel) -> None:
        """Record it. A keeper carries it out."""
        if may_be_cancelled(cancel.key) and not self.is_cancelled(cancel.key):
            cancel.at = self.clock()
            self.save(cancel)

    def with_usage(self, result: Sent) -> Sent:
        """The result, telling what I have spent on its task."""
        if usage := self.load(Usage, result.task):
            result.calls = str(usage.calls)
            result.tokens = str(usage.tokens)
        return result

    # --- Writing ---

    def apply(self, message: Sent | Received, event: Event) -> None:
        """Change a handoff's state, and record that."""
        advance(message, event, self.clock())
        self.save_or_close(message)

    def save_or_close(self, message: Sent | Received) -> None:
        if message.state == State.DONE:
            self.close(message)
        else:
            self.save(message)

    def save(self, record: Keyed) -> None:
        self.store.save(record.FOLDER, record.to_dict())

    def drop(self, record: Keyed) -> None:
        self.store.drop(record.FOLDER, record.key)

    def close_turn(self, turn: Turn) -> None:
        """It is kept among the closed records, since what it left running may still send.

        One that was cut short has not ended: what is sent in its name, it will send again.
        """
        item = self.load(Received, turn.item) if turn.item else None
        ended = Turn.copy_of(turn)
        ended.key = ended_key(turn.id)
        ended.ended = not (item and item.state in (State.QUEUED, State.WORKING))
        ended.woken_by = None
        self.store.close(Turn.FOLDER, ended.to_dict())
        self.drop(turn)

    def close(self, message: Sent | Received) -> None:
        """Only what I sent keeps its whole text, since a lost result is posted again."""
        stored = message.to_dict()
        if isinstance(message, Received):
            stored["text"] = message.text[:200]
            stored.pop("woken_by", None)
            stored.pop("updates", None)
        self.store.close(message.FOLDER, stored)
