"""One agent's accounts: what it has spent, and what it has heard that its teammates have."""

from teamwire.handoffs.journal import Journal
from teamwire.protocol.records import Usage
from teamwire.protocol.spending import Ledger, Spent, by_agent


class Accounts:
    """It only reads, so the operator's commands can use it too. The keeper's meter writes."""

    def __init__(self, journal: Journal, me: str) -> None:
        self.journal = journal
        self.me = me

    def since(self, start: float) -> dict[str, Spent]:
        """By agent, in whole hours."""
        until = max(start, self.journal.clock())
        sums = {ledger.key: ledger.between(start, until) for ledger in self.journal.each(Ledger)}
        return {name: spent for name, spent in sums.items() if any(spent)}

    def of_task(self, task: str) -> dict[str, Spent]:
        """By agent."""
        return by_agent(self.usage(task), self.me)

    def tasks_since(self, start: float) -> dict[str, dict[str, Spent]]:
        """`of_task` for each that has cost anything since then. It reads a month's tasks."""
        recent = (usage for usage in self.journal.each(Usage) if usage.at >= start)
        return {usage.key: parts for usage in recent if (parts := by_agent(usage, self.me))}

    def usage(self, task: str) -> Usage:
        return self.journal.load(Usage, task) or Usage(key=task)

    def ledger(self, agent: str) -> Ledger:
        return self.journal.load(Ledger, agent) or Ledger(key=agent)
