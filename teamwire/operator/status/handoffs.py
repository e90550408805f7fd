"""Join both ends' records into handoffs, and the handoffs into a tree for each task. Reads nothing itself."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from teamwire.operator.status.ledger import Entry
from teamwire.protocol.records import key_of

FINISHED = ("done", "failed")
HELD_BY = {"pause": "paused", "paused": "paused", "budget": "budget spent", "hourly": "hourly cap"}

Books = Mapping[str, Mapping[str, Entry]]  # by agent, then by key


@dataclass
class Handoff:
    request: Entry
    state: str  # open, done, failed, held or overdue
    detail: str
    last_at: float

    @property
    def place(self) -> tuple[str, str]:
        """How its children name it: they are sent by its receiver, and carry its id."""
        return self.request.receiver, self.request.id

    @property
    def parent_place(self) -> tuple[str, str]:
        return self.request.sender, self.request.flags.get("parent", "")


def tasks_in(books: Books, paused: Collection[str]) -> dict[str, list[Handoff]]:
    """Each task's handoffs, oldest first."""
    requests: dict[str, Entry] = {}
    for owner, book in books.items():
        for key, entry in book.items():
            if entry.kind == "request" and (
                entry.sender == owner or key not in requests
            ):  # the sender's time counts
                requests[key] = entry
    tasks = defaultdict(list)
    for key, request in sorted(requests.items(), key=lambda pair: pair[1].at):
        ours, theirs = books.get(request.sender, {}), books.get(request.receiver, {})
        answer = key_of("result", request.receiver, request.sender, request.id)
        sides = Sides(ours.get(key), theirs.get(key), theirs.get(answer), ours.get(answer))
        state, detail = (
            sides.stopped(request, paused) or sides.finished() or ("open", sides.progress())
        )
        last_at = max(entry.at for entry in (request, sides.answered, sides.returned) if entry)
        tasks[request.task].append(Handoff(request, state, detail, last_at))
    return tasks


@dataclass
class Sides:
    """The four records that a handoff leaves, in order. One is None if it is yet to come, or on another machine."""

    sent: Entry | None
    received: Entry | None
    answered: Entry | None
    returned: Entry | None

    def stopped(self, request: Entry, paused: Collection[str]) -> tuple[str, str] | None:
        for item, prefix in (self.returned, "result: "), (self.received, ""):
            state = item.flags.get("state") if item else ""
            if item and (state == "held" or (state == "queued" and item.receiver in paused)):
                return "held", prefix + HELD_BY.get(item.flags.get("held", ""), "paused")
        if not self.sent or self.sent.closed or self.returned:
            return None
        if "overdue" in self.sent.flags:
            return "overdue", self.progress()
        if not self.received and self.sent.flags.get("receipt") in ("held", "paused"):
            return "held", f"says {request.receiver}"
        return None

    def finished(self) -> tuple[str, str] | None:
        result = self.returned or (
            self.answered if not self.sent and self.answered and self.answered.closed else None
        )
        if result:
            return "failed" if result.flags.get("status") == "failed" else "done", ""
        # Closed with no result in sight: it wanted none, was given up, or the result's record has been pruned.
        unanswerable = self.received and self.received.flags.keys() & {"reply", "untracked"}
        last_word = self.sent if self.sent and not unanswerable else self.received
        if last_word and last_word.closed:
            return "failed" if last_word.flags.get("outcome") == "failed" else "done", ""
        return None

    def progress(self) -> str:
        if self.answered:
            return "result not received" if "posted" in self.answered.flags else "result not posted"
        if self.received:
            state = self.received.flags.get("state", "")
            return state if state in ("queued", "working") else "no result yet"
        flags = self.sent.flags if self.sent else {}
        return flags.get("receipt", "not confirmed") if "posted" in flags else "not posted"


def in_tree_order(handoffs: list[Handoff]) -> Iterator[tuple[int, Handoff]]:
    """Each handoff with its depth, after its parent. A loop makes a tree too deep for recursion."""
    places = {handoff.place for handoff in handoffs}
    children = defaultdict(list)
    for handoff in handoffs:
        children[handoff.parent_place].append(handoff)
    shown: set[int] = set()
    # Those that have a parent come last, and so are roots only if they are their own ancestors.
    for root in sorted(handoffs, key=lambda handoff: handoff.parent_place in places):
        stack = [(0, root)]
        while stack:
            depth, handoff = stack.pop()
            if id(handoff) not in shown:
                shown.add(id(handoff))
                yield depth, handoff
                stack += [(depth + 1, child) for child in reversed(children[handoff.place])]
