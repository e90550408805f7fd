"""An agent's state as typed records, and the questions that it answers about handoffs."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from teamwire.core.records import Keyed, Record
from teamwire.core.store import CLOSED, Store
from teamwire.protocol.budgets import latest_entries
from teamwire.protocol.commands import covering, may_be_cancelled, subjects_of
from teamwire.protocol.corrections import amended_key, amended_result_key, covers
from teamwire.protocol.lifecycle import Event, advance
from teamwire.protocol.phrases import is_idle
from teamwire.protocol.records import (
    SLACK,
    ApprovalWait,
    Cancel,
    Counters,
    DeferredResult,
    Heartbeat,
    Kind,
    Latest,
    Message,
    Pause,
    Received,
    Seen,
    Sent,
    State,
    Turn,
    Usage,
)
from teamwire.protocol.turns import ended_key

KEEPER_SILENT_SECONDS = 30
LOCK_SECONDS = 20

Clock = Callable[[], float]
AnyRecord = TypeVar("AnyRecord", bound=Keyed)
AnyMessage = TypeVar("AnyMessage", bound=Message)
Work = TypeVar("Work", bound=Message | Turn)


def wall_clock() -> float:
    return time.time()


def changed_at(file: Path | os.DirEntry[str]) -> float:
    """0 if it is gone."""
    try:
        return file.stat().st_mtime
    except FileNotFoundError:
        return 0


def place_in_line(record: Keyed) -> tuple[float, float]:
    return getattr(record, "order", 0) or 0, getattr(record, "at", 0) or 0


class Journal:
    def __init__(self, store: Store, clock: Clock = wall_clock) -> None:
        self.store = store
        self.root = store.root
        self.clock = clock
        self._lock: contextlib.AbstractContextManager[object] | None = None

    def locked(self) -> contextlib.AbstractContextManager[object]:
        """Whoever changes the inbox holds it. Its holder may take it again."""
        if not self.store.needs_lock:
            return contextlib.nullcontext()
        if self._lock is None:
            from filelock import FileLock

            self.root.mkdir(parents=True, exist_ok=True)
            self._lock = FileLock(self.root / "guard.lock", timeout=LOCK_SECONDS)
        return self._lock

    # --- Reading. A damaged record is moved aside, and reads as none. ---

    def load(self, kind: type[AnyRecord], key: str = "") -> AnyRecord | None:
        """The record, if it is open."""
        return self._if_sound(kind, kind.FOLDER, self.store.load(kind.FOLDER, key or kind.key))

    def load_listed(self, kind: type[AnyRecord], key: str) -> AnyRecord | None:
        """The same for a file that was merely found there, which may be of no use to anybody."""
        try:
            return self.load(kind, key)
        except (IsADirectoryError, PermissionError):  # left by a command run as root, say
            self.store.set_aside(self.store.path(kind.FOLDER, key))
            return None

    def load_closed(self, kind: type[AnyRecord], key: str) -> AnyRecord | None:
        return self._if_sound(kind, CLOSED, self.store.load(CLOSED, key))

    def find(self, kind: type[AnyRecord], key: str) -> AnyRecord | None:
        """The record, whether open or closed."""
        return self.load(kind, key) or self.load_closed(kind, key)

    def has(self, kind: type[Keyed], key: str = "") -> bool:
        return self.store.exists(kind.FOLDER, key or kind.key)

    def keys(self, kind: type[Keyed]) -> list[str]:
        return self.store.keys(kind.FOLDER)

    def each(self, kind: type[AnyRecord], /, **wanted: object) -> Iterator[AnyRecord]:
        """The open records that have these values, oldest first."""
        records = filter(None, (self.load_listed(kind, key) for key in self.keys(kind)))
        for record in sorted(records, key=place_in_line):
            if all(getattr(record, name) == value for name, value in wanted.items()):
                yield record

    def all(self, kind: type[AnyRecord], /, **wanted: object) -> list[AnyRecord]:
        return list(self.each(kind, **wanted))

    def closed_files(self) -> Iterator[tuple[str, os.DirEntry[str]]]:
        """By key. There are thousands."""
        for shard in self.root.glob(f"{CLOSED}/*/"):
            files = (file for file in list(os.scandir(shard)) if file.name.endswith(".json"))
            yield from ((file.name.removesuffix(".json"), file) for file in files)

    def closed_since(self, since: float, key_start: str = "") -> Iterator[str]:
        """The keys of what was closed since then, and perhaps a moment before."""
        for key, file in self.closed_files():
            if key.startswith(key_start) and changed_at(file) >= since - SLACK:
                yield key

    def _if_sound(
        self, kind: type[AnyRecord], folder: str, stored: Record | None
    ) -> AnyRecord | None:
        if not stored:
            return None
        if kind.is_sound(stored):
            return kind.from_dict(stored)
        self.store.set_aside(self.store.path(folder, stored["key"]))
        return None

    def upload_path(self, message: Sent) -> Path:
        return self.store.upload_path(message.key)

    # --- The agent ---

    def counters(self) -> Counters:
        return self.load(Counters) or Counters.from_dict({})

    def paused(self) -> bool:
        return self.has(Pause)

    def live_keeper(self) -> Heartbeat | None:
        """The keeper's heartbeat, if one runs beside this agent."""
        heartbeat = self.load(Heartbeat)
        silent_for = time.time() - changed_at(self.store.path("", Heartbeat.key))
        return heartbeat if silent_for < KEEPER_SILENT_SECONDS else None

    def renew_heartbeat(self) -> None:
        """Raises FileNotFoundError if there is none."""
        now = time.time()
        os.utime(self.store.path("", Heartbeat.key), (now, now))

    def find_turn(self, turn_id: str) -> Turn | None:
        """The turn with this id, whether it runs or has ended."""
        if not turn_id.isalnum():
            return None
        return next(self.each(Turn, id=turn_id), None) or self.find(Turn, ended_key(turn_id))

    # --- Handoffs ---

    def is_answered(self, request: Sent | Received) -> bool:
        """Derived from the result's record, so that a kill between two writes loses nothing."""
        other_way = Received if isinstance(request, Sent) else Sent
        has_own = self.store.find(other_way.FOLDER, request.result_key) is not None
        return has_own or bool(self._covering_result(other_way, request))

    def result_for(self, request: Received) -> Sent | None:
        return self.find(Sent, request.result_key) or self._covering_result(Sent, request)

    def _covering_result(self, kind: type[AnyMessage], request: Message) -> AnyMessage | None:
        result = self.find(kind, amended_result_key(request)) if request.amends else None
        return result if result and covers(result, request) else None

    def is_joined(self, message: Sent | Received) -> bool:
        """True for an amendment, unless its request's result has crossed it."""
        if not (message.wants_result and message.amends):
            return False
        is_mine = isinstance(message, Sent)
        key = amended_result_key(message)
        if result := self.find(Received, key) if is_mine else self.find(Sent, key):
            return covers(result, message)
        return self.has(Sent, amended_key(message)) if is_mine else bool(message.serves)

    def corrections_for(self, turn: Turn) -> list[Received]:
        """Those of this turn's work that no turn has been given."""
        unread = [
            item
            for item in self.each(Received, is_correction=True, task=turn.task, serves=turn.serves)
            if item.key != turn.item and item.origin_chat in ("", turn.origin_chat)
        ]
        is_too_late = unread and turn.serves and not self.unanswered(turn.serves)
        return [] if is_too_late else self.still_wanted(unread)

    def unanswered(self, request_key: str) -> Received | None:
        request = self.load(Received, request_key) if request_key else None
        return request if request and not self.is_answered(request) else None

    def with_deferred(self, request: Received, said: str, names: Sequence[str]) -> str:
        """Idle words follow an answer that was kept back, and never take its place."""
        kept = self.load(DeferredResult, request.key) if said and is_idle(said, names) else None
        return f"{kept.text}\n\n{said}" if kept and not is_idle(kept.text, names) else said

    def last_word(self, turn: Turn, peer: str) -> Sent | None:
        """My latest message to this peer, if this turn sent it."""
        latest = self.load(Latest, peer)
        message = self.find(Sent, latest.message) if latest else None
        return message if message and message.turn == turn.id else None

    def sent_by(self, turn_id: str, since: float) -> list[Sent]:
        """All that a turn has sent, answered or not. It is slow, and only for one that was cut."""
        keys = {*self.keys(Sent), *self.closed_since(since)}
        stored = (self.store.find(Sent.FOLDER, key) for key in keys)
        sent = [Sent.from_dict(each) for each in stored if each and each.get("turn") == turn_id]
        return sorted(sent, key=lambda message: message.at)

    def is_settled(self, item: Received) -> bool:
        """True for a request that has had its turn and its result, and only waits to be closed."""
        return item.state == State.OPEN and self.is_answered(item)

    def owed(self, **wanted: object) -> list[Received]:
        """What waits for a turn or for my result, in order."""
        return [item for item in self.each(Received, **wanted) if not self.is_settled(item)]

    def awaited(self, **wanted: object) -> list[Sent]:
        """My requests that have no result yet, oldest first. Their amendments are part of them."""
        requests = self.still_wanted(self.all(Sent, wants_result=True, **wanted))
        return [each for each in requests if not (self.is_answered(each) or self.is_joined(each))]

    def open_work(self, **wanted: object) -> list[Received | Sent | Turn]:
        """All that a cancel would end."""
        return [
            *self.still_wanted(self.owed(**wanted)),
            *self.awaited(**wanted),
            *self.still_wanted(self.all(Turn, **wanted)),
        ]

    def has_work_ahead(self, task: str) -> bool:
        """What is overdue, or has had its turn, does not count, since it may never move again."""
        return any(
            isinstance(work, Turn) or work.state not in (State.OVERDUE, State.OPEN)
            for work in self.open_work(task=task)
        )

    # --- People ---

    def unposted_words(self) -> list[Sent]:
        """What I have said to a person, and is not in the chat yet."""
        return self.all(Sent, is_for_person=True, state=State.UNPOSTED)

    def open_questions(self) -> list[Sent]:
        asked = self.each(Sent, is_for_person=True, kind=Kind.REQUEST)
        return [question for question in asked if not question.overdue]

    def open_approvals(self) -> list[Sent]:
        """The questions that a running turn waits for. They are notes, and start no turn."""
        asked = (
            self.find(Sent, call.question) for call in self.each(ApprovalWait) if call.question
        )
        return list(filter(None, asked))

    # --- Messages that have no id of ours ---

    def seen(self) -> dict[str, float]:
        return (self.load(Seen) or Seen()).fingerprints

    def remember(self, *fingerprints: str) -> None:
        seen = self.seen() | dict.fromkeys(fingerprints, self.clock())
        self.save(Seen(fingerprints=latest_entries(seen)))

    # --- Cancels ---

    def cancelled(self) -> set[str]:
        return set(self.keys(Cancel))

    def is_cancelled(self, subject: str) -> bool:
        return self.has(Cancel, subject)

    def cancel_of(self, work: Message | Turn) -> Cancel | None:
        found = (self.load(Cancel, subject) for subject in subjects_of(work))
        return next(filter(None, found), None)

    def still_wanted(self, works: list[Work]) -> list[Work]:
        cancelled = self.cancelled() if works else None
        return [work for work in works if not (cancelled and covering(cancelled, work))]

    def cancel(self, cancel: Cancel) -> None:
        """Record it. A keeper carries it out."""
        if may_be_cancelled(cancel.key) and not self.is_cancelled(cancel.key):
            cancel.at = self.clock()
            self.save(cancel)

    def add_usage(self, message: Sent) -> None:
        """Have it tell what has been spent on its task by now."""
        usage = self.load(Usage, message.task) if message.task else None
        if usage and message.kind in (Kind.REQUEST, Kind.RESULT):
            vars(message).update(usage.fields)
            if message.kind == Kind.RESULT and (usage.calls or usage.tokens):
                message.calls, message.tokens = str(usage.calls), str(usage.tokens)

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
        with self._writing(record):
            self.store.save(record.FOLDER, record.to_dict() | {"key": record.key})

    def drop(self, record: Keyed) -> None:
        with self._writing(record):
            self.store.drop(record.FOLDER, record.key)

    def close(self, record: Keyed) -> None:
        """A lost result is posted again, and a request may be amended. The rest is cut short."""
        stored = record.to_dict()
        if isinstance(record, Received):
            room = None if record.wants_result else len(record.context) + 200
            stored["text"] = record.text[:room]
            stored.pop("woken_by", None)
            stored.pop("updates", None)
        with self._writing(record):
            self.store.close(record.FOLDER, stored)

    def _writing(self, record: Keyed) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def close_turn(self, turn: Turn) -> None:
        """It is kept among the closed records, since what it left running may still send.

        One that was cut short has not ended: what is sent in its name, it will send again.
        """
        item = self.load(Received, turn.item) if turn.item else None
        runs_again = item and item.state in (State.QUEUED, State.WORKING)
        self.close(Turn.copy_of(turn, key=ended_key(turn.id), ended=not runs_again, woken_by=None))
        self.drop(turn)
