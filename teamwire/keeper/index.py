"""The keeper's journal. It has the open messages in memory, so a round costs what has changed."""

import contextlib
import heapq
import os
import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from teamwire.core.records import Keyed
from teamwire.core.store import Store
from teamwire.handoffs.journal import AnyRecord, Journal, place_in_line
from teamwire.keeper.rounds import LONG_AGO_NS, SECOND_IN_NS, Alarm, change_stamp
from teamwire.protocol.records import NEVER, Message, OutboxPost, Received, Sent, TemporaryPost

AnyMessage = TypeVar("AnyMessage", bound=Message)
Entry = tuple[float, float, str, AnyMessage]  # it sorts oldest first, and its key is unique
TICK_IN_NS = 2 * SECOND_IN_NS  # of the coarsest disk. Two writes within one may look alike


class Folder(Generic[AnyMessage]):
    """The open records of one kind, indexed by each field that has been asked about.

    Other processes write there too. So the folder's time is set to a random one in the past, and
    while it keeps that, nobody else has written. Otherwise the files that differ are read again.
    """

    def __init__(self, journal: Journal, kind: type[AnyMessage]) -> None:
        self.looks = 0  # how often it has had to look for changes
        self._journal = journal
        self._kind = kind
        self._path = os.path.join(journal.root, kind.FOLDER)
        self._lock = threading.RLock()
        self._stamp: int | None = None
        self._versions: dict[str, object] = {}  # of the files, by key
        self._entries: dict[str, Entry[AnyMessage]] = {}
        self._indexes: dict[str, defaultdict[object, set[Entry[AnyMessage]]]] = {}
        self._followers: list[list[AnyMessage]] = []

    def each(self, **wanted: object) -> Iterator[AnyMessage]:
        with self._lock:
            self.refresh()
            groups = [self._index(name).get(value, set()) for name, value in wanted.items()]
            groups.sort(key=len)
            found = list(groups[0].intersection(*groups[1:]) if groups else self._entries.values())
        heapq.heapify(found)
        while found:
            yield self._kind.copy_of(heapq.heappop(found)[-1])

    def of_tasks(self, task_ids: Iterable[str]) -> list[AnyMessage]:
        with self._lock:
            self.refresh()
            by_task = self._index("task")
            return self.pick({entry[2] for task in task_ids for entry in by_task.get(task, ())})

    def pick(self, keys: set[str]) -> list[AnyMessage]:
        """Those that are still open, oldest first."""
        entries = filter(None, map(self._entries.get, keys))
        return [self._kind.copy_of(entry[-1]) for entry in sorted(entries)]

    def follow(self) -> Callable[[], list[AnyMessage]]:
        """A function that gives each record that has come, changed or gone since its last call."""
        with self._lock:
            changed = [entry[-1] for entry in self._entries.values()]
            self._followers.append(changed)

        def take_changes() -> list[AnyMessage]:
            with self._lock:
                self.refresh()
                taken = changed.copy()
                changed.clear()
                return taken

        return take_changes

    @contextlib.contextmanager
    def writing(self, key: str) -> Iterator[None]:
        """Around a write of this process's, while no other can write."""
        with self._lock:
            is_current = change_stamp(self._path) == self._stamp
            self._stamp = None
            self._versions.pop(key, None)
            yield
            if is_current:
                self._read(key)
                self._stamp = self._backdate()

    def refresh(self) -> None:
        with self._lock:
            if change_stamp(self._path) == self._stamp:
                return
            self.looks += 1
            self._stamp = None
            stamp = self._backdate()
            versions = dict(self._list())
            for key in versions.keys() | self._entries.keys():
                if not versions.get(key) or versions[key] != self._versions.get(key):
                    self._read(key)
            self._versions, self._stamp = versions, stamp

    def _backdate(self) -> int | None:
        """None if that cannot be done, as in another user's folder. Then it always looks."""
        stamp = random.randrange(TICK_IN_NS, LONG_AGO_NS, TICK_IN_NS)
        try:
            os.utime(self._path, ns=(stamp, stamp))
        except OSError:
            return None if change_stamp(self._path) else 0
        return stamp

    def _list(self) -> Iterator[tuple[str, object]]:
        """A file that has just been written has no version yet, and so is read again next time."""
        settled_at = time.time_ns() - TICK_IN_NS
        for key in self._journal.keys(self._kind):
            with contextlib.suppress(FileNotFoundError):
                file = os.stat(f"{self._path}/{key}.json")
                yield key, file.st_mtime_ns < settled_at and (file.st_mtime_ns, file.st_ino)

    def _read(self, key: str) -> None:
        record = self._journal.load_listed(self._kind, key)
        old = self._entries.get(key)
        if (record and vars(record)) == (old and vars(old[-1])):
            return
        if old:
            del self._entries[key]
            for name, index in self._indexes.items():
                value = getattr(old[-1], name)
                index[value].discard(old)
                if not index[value]:
                    del index[value]
        if record:
            entry = self._entries[key] = *place_in_line(record), key, record
            for name, index in self._indexes.items():
                index[getattr(record, name)].add(entry)
        for changed in self._followers:
            changed += filter(None, [old and old[-1], record])

    def _index(self, name: str) -> defaultdict[object, set[Entry[AnyMessage]]]:
        if name not in self._indexes:
            self._indexes[name] = defaultdict(set)
            for entry in self._entries.values():
                self._indexes[name][getattr(entry[-1], name)].add(entry)
        return self._indexes[name]


class IndexedJournal(Journal):
    def __init__(self, store: Store) -> None:
        super().__init__(store)
        kinds = Sent, Received, OutboxPost, TemporaryPost
        self.folders: dict[type, Folder[Any]] = {kind: Folder(self, kind) for kind in kinds}

    def each(self, kind: type[AnyRecord], /, **wanted: object) -> Iterator[AnyRecord]:
        folder = self.folders.get(kind)
        return folder.each(**wanted) if folder else super().each(kind, **wanted)

    @contextlib.contextmanager
    def _writing(self, record: Keyed) -> Iterator[None]:
        """Senders take no lock, so a write in `sent` is found as theirs are."""
        folder = None if type(record) is Sent else self.folders.get(type(record))
        with contextlib.ExitStack() as stack:
            if folder and isinstance(record, Received):
                stack.enter_context(self.locked())
            if folder:
                stack.enter_context(folder.writing(record.key))
            yield


class Agenda(Generic[AnyMessage]):
    """The open records that one job must look at. A record is due until the job postpones it.

    It is due again when it changes, when its time comes, or when the clock is set back.
    """

    def __init__(self, journal: IndexedJournal, kind: type[AnyMessage]) -> None:
        self._folder: Folder[AnyMessage] = journal.folders[kind]
        self._take_changes = self._folder.follow()
        self._due: set[str] = set()
        self._wakes: dict[str, float] = {}  # when those that are postponed are due, by key
        self._first_wake = NEVER
        self._context: object = None
        self._looked_at = 0.0

    def due(self, alarm: Alarm, context: object) -> list[AnyMessage]:
        """`context` is all else that the job goes by. When that changes, every record is due."""
        changed = self._take_changes()
        now = time.time()
        if context != self._context or now < self._looked_at:
            changed = list(self._folder.each())
        self._context, self._looked_at = context, now
        self._due |= {record.key for record in changed}
        if now >= self._first_wake:
            self._due |= {key for key, moment in self._wakes.items() if moment <= now}
            self._wakes = {key: moment for key, moment in self._wakes.items() if moment > now}
            self._first_wake = min(self._wakes.values(), default=NEVER)
        alarm.set(self._first_wake)
        records = self._folder.pick(self._due)
        self._due = {record.key for record in records}
        return records

    def make_due(self, key: str) -> None:
        self._due.add(key)

    def postpone(self, record: AnyMessage, until: float = NEVER) -> None:
        self._due.discard(record.key)
        if until < NEVER:
            self._wakes[record.key] = until
            self._first_wake = min(self._first_wake, until)
