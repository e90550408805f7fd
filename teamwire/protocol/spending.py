"""What model calls have cost: by task, by hour, and as it is told on the wire."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from teamwire.protocol.budgets import DAY, HOUR
from teamwire.protocol.records import Envelope, Usage, WithoutNulls

DAYS_KEPT = 30
CACHED_PER_FRESH = 10  # tokens of cached input that count as one
MICRO = 1_000_000
DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"
LONGEST_WORD = 32  # of a REF line


class Spent(NamedTuple):
    calls: int = 0
    tokens: int = 0  # input and output, cached or not
    cached: int = 0  # of those, the input that the provider read from its cache
    microdollars: int = 0  # as far as the host gives a price

    @classmethod
    def of(cls, *counts: object) -> "Spent":
        """From a host, the wire or the disk. What is no count is taken for 0."""
        calls, tokens, cached, money = (
            max(count, 0) if isinstance(count, int) else 0 for count in (*counts, 0, 0, 0, 0)[:4]
        )
        return cls(calls, tokens, min(cached, tokens), money)

    @property
    def fresh(self) -> int:
        return self.tokens - self.cached

    @property
    def weight(self) -> int:
        """What the limits count."""
        return self.fresh + self.cached // CACHED_PER_FRESH

    @property
    def dollars(self) -> float:
        return self.microdollars / MICRO


def sum_of(amounts: Iterable[Spent]) -> Spent:
    return Spent(*map(sum, zip(*amounts, strict=True)))


def _stored(counts: object) -> Spent:
    return Spent.of(*counts) if isinstance(counts, list) else Spent()


# --- By time ---


class Ledger(WithoutNulls):
    """What the agent whose name is the key has spent. A teammate's is dated as it was heard."""

    FOLDER = "ledgers"

    hours: dict[str, list[int]] = {}  # by the hour since 1970
    is_uncounted: bool = False  # its host told no tokens the last time

    def between(self, start: float, end: float) -> Spent:
        """In the hours that these times fall in, and all between."""
        hours = map(str, range(int(start // HOUR), int(end // HOUR) + 1))
        return sum_of(_stored(self.hours[hour]) for hour in hours if hour in self.hours)

    def on_day(self, day: int) -> Spent:
        return self.between(day * DAY, (day + 1) * DAY - 1)

    def add(self, spent: Spent, at: float) -> None:
        self.hours[str(int(at // HOUR))] = list(sum_of([self.between(at, at), spent]))
        oldest = (at - (DAYS_KEPT + 1) * DAY) / HOUR
        for hour in list(self.hours):
            if not hour.isdecimal() or int(hour) < oldest:
                del self.hours[hour]

    def hear(self, day: int, spent: Spent, now: float) -> bool:
        """An agent tells its sums for a day, so what is lost or repeated does no harm.

        True if that was news.
        """
        news = Spent.of(*map(int.__sub__, spent, self.on_day(day)))
        if not any(news) or not now - DAYS_KEPT * DAY < day * DAY < now + HOUR:
            return False
        self.add(news, min(max(now, day * DAY), (day + 1) * DAY - 1))
        return True


# --- By task ---


def own_part(usage: Usage) -> Spent:
    return Spent.of(usage.calls, usage.tokens, usage.cached, usage.microdollars)


def by_agent(usage: Usage, me: str) -> dict[str, Spent]:
    """Without those whose hosts have told nothing."""
    parts = {name: _stored(counts) for name, counts in usage.teammates.items()}
    return {name: part for name, part in (parts | {me: own_part(usage)}).items() if any(part)}


# --- On the wire ---


def packed(*numbers: int) -> str:
    """In base 36, since people see it too. Nothing if all are 0, or too long for a REF."""
    word = re.sub(r"(_0)+$", "", "_".join(map(_in_base_36, numbers)))
    return word if any(numbers) and len(word) <= LONGEST_WORD else ""


def unpacked(word: str, count: int) -> list[int]:
    """0 for each that is missing."""
    numbers = word.split("_") if re.fullmatch(r"[0-9a-z]+(_[0-9a-z]+)*", word) else []
    return [int(number, len(DIGITS)) for number in [*numbers, *"0" * count][:count]]


def _in_base_36(number: int) -> str:
    rest, digit = divmod(max(int(number), 0), len(DIGITS))
    return (_in_base_36(rest) if rest else "") + DIGITS[digit]


def senders_part(envelope: Envelope) -> Spent:
    """Of its task. Earlier releases tell only calls and tokens."""
    if not envelope.spent and envelope.calls.isdecimal() and envelope.tokens.isdecimal():
        return Spent(int(envelope.calls), int(envelope.tokens))
    return Spent.of(*unpacked(envelope.spent, 4))
