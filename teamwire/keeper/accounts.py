"""One agent's accounts: what it has spent, and what it has heard that its teammates have."""

from teamwire.handoffs.journal import Journal
from teamwire.protocol.budgets import DAY
from teamwire.protocol.records import Envelope, Usage
from teamwire.protocol.spending import (
    Ledger,
    Spent,
    by_agent,
    own_part,
    packed,
    senders_part,
    sum_of,
    unpacked,
)


class Accounts:
    """It keeps nothing in memory, so the operator's commands can read through it too."""

    def __init__(self, journal: Journal, me: str) -> None:
        self.journal = journal
        self.me = me

    # --- Reading ---

    def since(self, start: float) -> dict[str, Spent]:
        """By agent, from the hour that `start` falls in."""
        now = self.journal.clock()
        sums = {ledger.key: ledger.between(start, now) for ledger in self.journal.each(Ledger)}
        return {name: spent for name, spent in sums.items() if any(spent)}

    def of_task(self, task: str) -> dict[str, Spent]:
        """By agent."""
        return by_agent(self._usage(task), self.me)

    def tasks_since(self, start: float) -> dict[str, dict[str, Spent]]:
        """`of_task` for each that has cost anything since then. It reads a month's tasks."""
        recent = (usage for usage in self.journal.each(Usage) if usage.at >= start)
        return {usage.key: parts for usage in recent if (parts := by_agent(usage, self.me))}

    # --- Writing ---

    def add(self, task: str, spent: Spent) -> None:
        """My own spending."""
        with self.journal.locked():
            usage, ledger = self._usage(task), self._ledger(self.me)
            ledger.add(spent, self.journal.clock())
            self.journal.save(ledger)
            mine = sum_of([own_part(usage), spent])
            usage.calls, usage.tokens, usage.cached, usage.microdollars = mine
            self._save(usage)

    def hear(self, envelope: Envelope) -> None:
        """What a teammate tells, to whomever."""
        part = senders_part(envelope)
        if not (envelope.task and any(part)):
            return
        with self.journal.locked():
            usage, ledger = self._usage(envelope.task), self._ledger(envelope.sender)
            day, *counts = unpacked(envelope.today, 5)
            if ledger.hear(day, Spent.of(*counts), self.journal.clock()):
                self.journal.save(ledger)
            if part > by_agent(usage, self.me).get(envelope.sender, Spent()):
                usage.teammates[envelope.sender] = list(part)
                self._save(usage)

    def _usage(self, task: str) -> Usage:
        return self.journal.load(Usage, task) or Usage(key=task)

    def _ledger(self, agent: str) -> Ledger:
        return self.journal.load(Ledger, agent) or Ledger(key=agent)

    def _save(self, usage: Usage) -> None:
        """With what its messages are to tell, so that a sender has only to copy that."""
        usage.at = self.journal.clock()
        day = int(usage.at // DAY)
        today = self._ledger(self.me).on_day(day)
        usage.fields = {
            "spent": packed(*own_part(usage)),
            "today": packed(day, *today) if any(today) else "",
        }
        self.journal.save(usage)
