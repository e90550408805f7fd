"""What the keeper says to people. Every agent hears the same events, so they take care to say each thing once."""

from __future__ import annotations

import os
import time

from teamwire.core.secrets import redact
from teamwire.core.store import Record
from teamwire.core.text import digest
from teamwire.guard import Guard

TURN_TO_SPEAK = 2  # seconds between agents, in roster order: time enough to see another's notice
TOLD_FOR = 86400  # seconds after which a hold that still stands is told again
HOW_TO_GO_ON = "Nothing is lost. Reply to this message, or send /team resume, to go on."


class Notices:
    def __init__(self, guard: Guard) -> None:
        self.guard, self.store, self.me = guard, guard.store, guard.me
        self.delay = guard.team.names.index(self.me) % 15 * TURN_TO_SPEAK

    def announce(self, text: str, notice_id: str = "", *, delay: float = 0, **fields: str) -> None:
        """Queue a notice for my own topic. It is withdrawn if a teammate first posts one with the same id."""
        notice_id = notice_id or os.urandom(5).hex()
        notice = {
            "key": f"notice.{notice_id}",
            "kind": "notice",
            "id": notice_id,
            "from": self.me,
            "to": "everyone",
        }
        timing = {
            "attempts": 0,
            "at": time.time(),
            "posted": time.time(),
            "retry_at": time.time() + delay,
        }
        self.store.save(
            "outbox",
            {**notice, **timing, "topic": self.guard.topic, "text": redact(text)[:1500], **fields},
        )

    def announce_once(self, subject: str, text: str) -> None:
        """Say that work is held, unless people have heard so since the last resume."""
        if not self._told(subject):
            self.announce(f"{text} Send /team resume to go on.")
            self.guard.mark_told(subject)

    def _told(self, subject: str) -> bool:
        return bool(time.time() - self.guard.counters()["told"].get(subject, 0) < TOLD_FOR)

    def announce_holds(self) -> None:
        for item in self.store.all("inbox"):
            if item["held"] not in ("budget", "hourly"):
                continue
            if item["held"] == "budget":
                subject = item["task"]
                cause = f"task {subject} has woken {self.me} {self.guard.budget} times (TEAM_TASK_BUDGET)"
            else:
                subject = "hourly"
                cause = f"{self.me} was woken {self.guard.hourly_cap} times within an hour (TEAM_HOURLY_CAP)"
            if time.time() >= item["at"] + self.delay and not self._told(subject):
                text = f"Held: {cause}, which may be a loop. {HOW_TO_GO_ON}"
                self.announce(
                    text, digest(subject), task=subject, status="held", channel=item["channel"]
                )
                self.guard.mark_told(subject)

    def react(self, about: Record) -> None:
        """Answer a person's command, or withdraw my notice on hearing a teammate's."""
        if about["kind"] == "notice":
            self.store.drop("outbox", f"notice.{about['id']}")
        if "verb" not in about or about.get("quiet"):
            return
        verb, place = (
            about["verb"],
            {"topic": about["channel"] or self.guard.topic, "channel": about["channel"]},
        )
        if verb == "status":
            self.announce(self.status(), **place)
            return
        answers = {
            "pause": "Paused. Running turns finish, and messages between agents are held until /team resume.",
            "resume": "Resumed. What was held goes on, in order.",
            "release": "The team is paused. Send /team resume."
            if self.guard.paused()
            else "That work goes on.",
        }
        usage = "The commands are /team pause, /team resume and /team status."
        reach = (
            ""
            if about["channel"]
            else f" Only {self.me} heard that: send it in the group to reach everyone."
        )
        self.announce(answers.get(verb, usage) + reach, about["task"], delay=self.delay, **place)

    def status(self) -> str:
        with self.guard.locked():
            states = [item["state"] for item in self.guard.owed()]
        awaited = self.guard.awaited()
        counts = {state: states.count(state) for state in ("working", "queued", "held")}
        counts |= {"unanswered": states.count("open"), "awaited": len(awaited)}
        counts |= {"overdue": sum(bool(sent.get("overdue")) for sent in awaited)}
        summary = (
            ", ".join(f"{count} {state}" for state, count in counts.items() if count)
            or "no open handoffs"
        )
        return f"{self.me}{' (paused)' if self.guard.paused() else ''}: {summary}."
