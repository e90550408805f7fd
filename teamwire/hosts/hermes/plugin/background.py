"""Ties Hermes's background work to the turn that began it, so its report continues that handoff."""

import re

from teamwire.core.store import Record

# By tool: how its result names what it left running. Hermes repeats that name in the message that
# reports the end.
WORK_IDS = {
    "delegate_task": re.compile(r'"delegation_id": "([\w-]{6,})"'),
    "terminal": re.compile(r'"session_id": "([\w-]{6,})"'),
}
MOST_KEPT = 200


class BackgroundWork:
    def __init__(self) -> None:
        self._begun_by: dict[str, Record] = {}
        self._subagents: set[str] = set()

    def note(self, turn: Record, tool: str, result: str) -> None:
        found = WORK_IDS[tool].search(result) if tool in WORK_IDS else None
        if not found:
            return
        work_id = found[1]
        # A new dict, since another thread may be reading the old one.
        entries = [*self._begun_by.items(), (work_id, turn)]
        self._begun_by = dict(entries[-MOST_KEPT:])
        if tool == "delegate_task":
            self._subagents.add(work_id)

    def reported_in(self, message: str) -> Record | None:
        """The turn whose work this message reports on."""
        work_id = next((work_id for work_id in self._begun_by if work_id in message[:500]), "")
        self._subagents.discard(work_id)
        return self._begun_by.get(work_id)

    def holds_up(self, turn: Record) -> bool:
        """Whether a subagent is still out for this turn's request.

        A subagent always reports. A process may never end, so none is waited for.
        """
        if not turn["serves"]:
            return False
        return any(
            work_id in self._subagents and begun_by["serves"] == turn["serves"]
            for work_id, begun_by in self._begun_by.items()
        )
