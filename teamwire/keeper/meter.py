"""Counts what is spent and what teammates tell, and says when a limit on tokens is reached."""

import contextlib
import copy
from collections.abc import Iterator

from teamwire.keeper.context import Context, Part
from teamwire.protocol.budgets import DAY, HOUR
from teamwire.protocol.lifecycle import Event
from teamwire.protocol.records import (
    Envelope,
    Hold,
    Kind,
    Received,
    Sent,
    Status,
    Turn,
    Usage,
    WithoutNulls,
    key_of,
)
from teamwire.protocol.spending import (
    Spent,
    by_agent,
    own_part,
    packed,
    senders_part,
    sum_of,
    unpacked,
)
from teamwire.protocol.turns import put_first, sequel_of
from teamwire.protocol.waking import asking_key


class FreshStart(WithoutNulls):
    """A person allowed as much again at the daily limit, so earlier spending does not count."""

    key: str = "fresh-start"
    at: int = 0  # by the chat's clock, so that it is the same for every agent
    before: int = 0  # what was already counted in that hour and later ones
    heard_from: list[str] = []


class Meter(Part):
    """Each figure that it is told is a lower bound, so the highest is the best."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.per_task = self.team.token_limit("TEAM_TASK_TOKENS")
        self.per_day = self.team.token_limit("TEAM_DAILY_TOKENS")

    # --- Counting ---

    def add(self, task: str, spent: Spent) -> None:
        """My own spending."""
        with self._changing(task) as usage:
            ledger = self.accounts.ledger(self.me)
            if any(spent) or not ledger.is_uncounted:
                ledger.is_uncounted = not spent.tokens
                ledger.add(spent, self.now())
                self.journal.save(ledger)
            if any(spent):
                mine = sum_of([own_part(usage), spent])
                usage.calls, usage.tokens, usage.cached, usage.microdollars = mine
                usage.total += spent.weight
                usage.at = self.now()

    def hear(self, envelope: Envelope, sent_at: float) -> None:
        """What a teammate tells, to whomever."""
        part = senders_part(envelope)
        task = self._task_of(envelope) if envelope.team or any(part) else ""
        if not task:
            return
        total, used_today, base, started_at = unpacked(envelope.team, 4)
        with self._changing(task) as usage:
            if part > by_agent(usage, self.me).get(envelope.sender, Spent()):
                usage.teammates[envelope.sender] = list(part)
                usage.at = self.now()
            # The team's sums cover what I did not overhear: others' spending, and a person's Reply.
            usage.total = max(usage.total, total)
            if base > usage.base:
                usage.base = base
                self._follow_reply(task)
            if self._fresh_start().at < started_at and abs(self.now() - started_at) < DAY:
                self._start_afresh(started_at)
                self._follow_reply(Hold.DAILY_TOKENS)
            is_same_count = started_at == self._fresh_start().at
            self._hear_day(envelope, used_today if is_same_count else 0)
            if is_same_count:
                usage.unheard = max(used_today - self._counted_today(), 0)
                usage.unheard_at = sent_at
                usage.unheard_since = started_at

    def _hear_day(self, envelope: Envelope, used_today: int) -> None:
        """An agent's first news after a fresh start may be of what it spent before that."""
        start = self._fresh_start()
        is_first = start.at and envelope.today and envelope.sender not in start.heard_from
        at_most = max(self._counted_today(), used_today) if is_first else 0
        ledger = self.accounts.ledger(envelope.sender)
        day, *counts = unpacked(envelope.today, 5)
        if ledger.hear(day, Spent.of(*counts), self.now()):
            self.journal.save(ledger)
        if is_first:
            start.before += max(self._counted_today() - at_most, 0)
            start.heard_from.append(envelope.sender)
            self.journal.save(start)

    def _task_of(self, envelope: Envelope) -> str:
        """A query or a receipt names only its request."""
        if envelope.kind != Kind.RECEIPT:
            return envelope.task
        if envelope.status == Status.QUERY:
            key = key_of(Kind.REQUEST, envelope.sender, envelope.receiver, envelope.id)
            return (self.journal.load(Received, key) or Received()).task
        return (self.journal.load(Sent, asking_key(envelope)) or Sent()).task

    def _follow_reply(self, subject: str) -> None:
        if not self.journal.paused():  # else the resume releases it
            self.inbox.release(subject)

    def fields_for(self, task: str) -> dict[str, str]:
        """Brings up to date what a message about it tells."""
        with self._changing(task) as usage:
            pass
        return usage.fields

    @contextlib.contextmanager
    def _changing(self, task: str) -> Iterator[Usage]:
        with self.journal.locked():
            self._give_as_much_again()
            self._forget_lapsed_limit()
            usage = self.accounts.usage(task)
            before = copy.deepcopy(usage.to_dict())
            yield usage
            self._sum_up(usage)
            if usage.to_dict() != before:
                self.journal.save(usage)

    def _sum_up(self, usage: Usage) -> None:
        """With what its messages are to tell, so that a sender has only to copy that."""
        if (total := sum_of(by_agent(usage, self.me).values()).weight) > usage.total:
            usage.total = total
        day = int(self.now() // DAY)
        today = self.accounts.ledger(self.me).on_day(day)
        fields = {
            "team": packed(
                usage.total, self._used_today(usage), usage.base, self._fresh_start().at
            ),
            "spent": packed(*own_part(usage)),
            "today": packed(day, *today) if any(today) else "",
        }
        usage.fields = fields if any(fields.values()) else {}

    # --- The last 24 hours ---

    def _used_today(self, usage: Usage) -> int:
        """Of the daily limit. A teammate's word soon lapses, since the 24 hours move on."""
        is_recent = abs(self.now() - usage.unheard_at) < HOUR
        is_current = is_recent and usage.unheard_since == self._fresh_start().at
        return self._counted_today() + (usage.unheard if is_current else 0)

    def _counted_today(self) -> int:
        start = self._fresh_start()
        spent = self.accounts.since(start.at or self.now() - DAY)
        return max(sum_of(spent.values()).weight - start.before, 0)

    def _fresh_start(self) -> FreshStart:
        """It lasts as long as its hour is counted."""
        start = self.journal.load(FreshStart) or FreshStart()
        return start if abs(self.now() // HOUR - start.at // HOUR) <= DAY / HOUR else FreshStart()

    def _start_afresh(self, at: int) -> None:
        at = max(at, self._fresh_start().at + 1)
        before = sum_of(self.accounts.since(at).values()).weight
        self.journal.save(FreshStart(at=at, before=before))

    # --- Holding ---

    def _give_as_much_again(self) -> None:
        """For what a person has released since I last counted, perhaps while I was not running."""
        counters = self.journal.counters()
        for subject, at in counters.renewed.items():
            if subject == Hold.DAILY_TOKENS:
                self._start_afresh(int(at))
            elif self._is_spent(usage := self.accounts.usage(subject)):
                usage.base = usage.total
                self.journal.save(usage)
        if counters.renewed:
            counters.renewed = {}
            self.journal.save(counters)

    def _forget_lapsed_limit(self) -> None:
        """Once the 24 hours have left room and nothing is held, to reach the limit is news."""
        told_at = self.journal.counters().told.get(Hold.DAILY_TOKENS, self.now())
        has_room = told_at // HOUR < self.now() // HOUR and self._counted_today() < self.per_day
        if has_room and not self.journal.all(Received, held=Hold.DAILY_TOKENS):
            self.inbox.forget_told(Hold.DAILY_TOKENS)

    def _is_spent(self, usage: Usage) -> bool:
        return 0 < self.per_task <= usage.total - usage.base

    def _reason_to_hold(self, task: str, for_person: bool) -> Hold:
        with self._changing(task) as usage:
            if self._is_spent(usage):
                return Hold.TASK_TOKENS
            is_used_up = not for_person and 0 < self.per_day <= self._used_today(usage)
            return Hold.DAILY_TOKENS if is_used_up else Hold.NONE

    def holds(self, item: Received) -> bool:
        """Before its turn. True if it is held instead. A person is always heard."""
        hold = self._reason_to_hold(item.task, item.is_from_person)
        if not hold or (item.is_from_person and not item.starts):
            return False
        item.starts = min(item.starts, 1)  # a turn that the limit cut short has not failed
        self._hold(item, hold)
        return True

    def reason_to_stop(self, turn: Turn, has_called: bool) -> Hold:
        """Before each model call. Even in a task that is spent, a person's words get one."""
        item = self.journal.find(Received, turn.item) if turn.item else None
        for_person = bool(item and item.is_from_person)
        if for_person and not has_called:
            return Hold.NONE
        return self._reason_to_hold(turn.task, for_person)

    def hold_rest(self, turn: Turn, hold: Hold, sequel_id: str, text: str) -> None:
        """The turn is about to end unfinished. A held message, with this text, goes on with it."""
        with self.journal.locked():
            item = self.journal.load(Received, turn.item) if turn.item else None
            sequel = sequel_of(turn, Kind.REPORT, sequel_id, self.me, text)
            sequel.is_sequel = True
            put_first(sequel, item, self.now())
            if not self.journal.has(Received, sequel.key):
                self._hold(sequel, hold)

    def _hold(self, item: Received, hold: Hold) -> None:
        if hold == Hold.DAILY_TOKENS:  # its notice names no task, and must stop the others too
            self.fields_for(str(hold))
        item.held = hold
        item.held_at = self.now()
        self.journal.apply(item, Event.HELD)
