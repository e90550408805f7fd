"""What the keeper says to people. All agents hear the same events, and say each thing once."""

import time
from collections import Counter

from teamwire.core.secrets import redact
from teamwire.core.text import digest, random_id
from teamwire.guard import Guard
from teamwire.protocol.budgets import subject_of, was_told
from teamwire.protocol.records import Hold, Kind, OutboxPost, Received, State, Status, TeamCommand

TURN_TO_SPEAK = 2  # seconds between agents, in roster order: time enough to see another's notice
LONGEST_NOTICE = 1500
HOW_TO_GO_ON = "Nothing is lost. Reply to this message, or send /team resume, to go on."
USAGE = "The commands are /team pause, /team resume and /team status."
CONFIRMATIONS = {
    "pause": (
        "Paused. Running turns finish, and messages between agents are held until /team resume."
    ),
    "resume": "Resumed. What was held goes on, in order.",
    "release": "That work goes on.",
}


class Notices:
    def __init__(self, guard: Guard) -> None:
        self.me = guard.me
        self.topic = guard.roster.topic
        self.journal = guard.journal
        self.inbox = guard.inbox
        self.delay = guard.roster.names.index(self.me) % 15 * TURN_TO_SPEAK

    def announce(self, text: str) -> None:
        """Queue a notice for my own topic."""
        self.journal.save(self._notice(text))

    def announce_for_all(self, text: str) -> None:
        """The same for news that teammates have too. Whoever's turn comes first says it."""
        notice = self._notice(text, digest(text))
        notice.retry_at += self.delay
        self.journal.save(notice)

    def withdraw(self, notice_id: str) -> None:
        """A teammate has posted a notice with this id, and so with the same news as mine."""
        self.journal.drop(OutboxPost(key=f"notice.{notice_id}"))

    def announce_once(self, subject: str, text: str) -> None:
        """Say that work is held, unless people have heard so since the last resume."""
        if not self._was_told(subject):
            self.announce(f"{text} Send /team resume to go on.")
            self.inbox.mark_told(subject)

    def announce_holds(self) -> None:
        for item in self.journal.all(Received):
            if item.held not in (Hold.BUDGET, Hold.HOURLY):
                continue
            subject = subject_of(item)
            if time.time() < item.at + self.delay or self._was_told(subject):
                continue
            text = f"Held: {self._cause_of_hold(item)}, which may be a loop. {HOW_TO_GO_ON}"
            notice = self._notice(text, digest(subject))
            notice.task = subject
            notice.status = Status.HELD
            notice.channel = item.channel
            self.journal.save(notice)
            self.inbox.mark_told(subject)

    def answer_command(self, command: TeamCommand) -> None:
        """Every agent gives its own status. Any other answer is given by one for all."""
        if command.quiet:
            return
        if command.verb == "status":
            notice = self._notice(self.status())
        else:
            notice = self._notice(self._confirmation(command), command.task)
            notice.retry_at += self.delay
        notice.topic = command.channel or self.topic
        notice.channel = command.channel
        self.journal.save(notice)

    def status(self) -> str:
        with self.inbox.locked():
            states = Counter(item.state for item in self.journal.owed())
        awaited = self.journal.awaited()
        counts = {
            "working": states[State.WORKING],
            "queued": states[State.QUEUED],
            "held": states[State.HELD],
            "unanswered": states[State.OPEN],
            "awaited": len(awaited),
            "overdue": sum(request.state == State.OVERDUE for request in awaited),
        }
        summary = ", ".join(f"{count} {word}" for word, count in counts.items() if count)
        name = f"{self.me} (paused)" if self.journal.paused() else self.me
        return f"{name}: {summary or 'no open handoffs'}."

    def _notice(self, text: str, notice_id: str = "") -> OutboxPost:
        notice_id = notice_id or random_id(10)
        now = time.time()
        return OutboxPost(
            key=f"notice.{notice_id}",
            kind=Kind.NOTICE,
            id=notice_id,
            sender=self.me,
            receiver="everyone",
            text=redact(text)[:LONGEST_NOTICE],
            topic=self.topic,
            at=now,
            attempts=0,
            retry_at=now,
            posted=now,  # so that Discord does not take it for an earlier one with the same words
        )

    def _was_told(self, subject: str) -> bool:
        return was_told(self.journal.counters(), subject, time.time())

    def _cause_of_hold(self, item: Received) -> str:
        budget = self.inbox.budget
        if item.held == Hold.BUDGET:
            return (
                f"task {item.task} has woken {self.me} {budget.per_task} times (TEAM_TASK_BUDGET)"
            )
        return f"{self.me} was woken {budget.per_hour} times within an hour (TEAM_HOURLY_CAP)"

    def _confirmation(self, command: TeamCommand) -> str:
        if command.verb == "release" and self.journal.paused():
            text = "The team is paused. Send /team resume."
        else:
            text = CONFIRMATIONS.get(command.verb, USAGE)
        if not command.channel:
            text += f" Only {self.me} heard that: send it in the group to reach everyone."
        return text
