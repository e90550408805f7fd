"""Pure rules for how long a model provider's refusal asks us to wait. Each says it differently."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from rate_limit import LONGEST

DAY = 86400
PACIFIC_MIDNIGHT = 8 * 3600  # in UTC, in winter; in summer this errs an hour late
LONGEST_BODY = 65536
UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": DAY}
NUMBER = r"\d{1,16}(?:\.\d{1,16})?"
DURATION = rf"(?:{NUMBER} ?(?:ms|[smhd])[a-z]* ?){{1,5}}"
BUSY_STATUSES = {429, 503, 529}
BUSY_CODES = {
    "rate_limit_exceeded",
    "slow_down",
    "rate_limit_error",
    "overloaded_error",
    "resource_exhausted",
}
SPENT_CODES = {
    "insufficient_quota",
    "credit_balance_exhausted",
    "usage_limit_reached",
    "enforced_spend_limit_reached",
    "billing_error",
}
SPENT_WORDS = re.compile(
    r"spend(ing)? limit|api usage limits|out of extra usage|credit balance is too low"
)

Fields = list[tuple[str, str]]


@dataclass(frozen=True)
class Hint:
    seconds: float | None  # None when the provider did not say
    spent: bool = False  # a quota or credit is used up, so a short wait will not help


def read_hint(
    status: int | None, headers: Mapping[str, str], body: object, now: float
) -> Hint | None:
    """None unless this error is a limit, an overload or a spent quota.

    `body` is JSON, parsed or not, or text.
    """
    # OpenRouter repeats its headers in the body, so both are read as one list of names and values.
    fields = [(name.lower(), value.strip()) for name, value in headers.items()]
    fields += _flatten(_parse(body))
    now = _moment(_first(fields, "date")) or now  # the provider's clock, as ours may be off
    codes = {code.lower() for code in _values(fields, "type", "code", "error_code", "status")}
    message = " ".join(_values(fields, "message", "raw")).lower()
    if status in (None, 200):  # an error inside a stream carries its status in the body
        status = next((int(code) for code in codes if re.fullmatch(r"[45]\d\d", code)), None)

    if any("PerDay" in quota for quota in _values(fields, "quotaid")):
        return Hint(DAY - (now - PACIFIC_MIDNIGHT) % DAY, spent=True)
    if "free-models-per-day" in message:
        until_midnight = DAY - now % DAY
        return Hint(_reset(_first(fields, "x-ratelimit-reset"), now) or until_midnight, spent=True)
    says_spent = status == 400 and SPENT_WORDS.search(message)
    if status == 402 or codes & SPENT_CODES or says_spent:
        return Hint(_until_quota_returns(fields, now), spent=True)
    if status not in BUSY_STATUSES and not codes & BUSY_CODES:
        return None
    if hourly := _longest_reset(fields, now, hourly=True):
        return Hint(hourly, spent=True)
    told = _retry_after(fields, now) or _told_in_body(fields, message)
    return Hint(told or _longest_reset(fields, now))


def _until_quota_returns(fields: Fields, now: float) -> float | None:
    if stated := _duration(_first(fields, "resets_in_seconds")):
        return stated
    # A short Retry-After beside a spent quota only invites another refusal.
    told = _retry_after(fields, now) or 0
    return told if told > 60 else None


def _parse(body: object) -> object:
    if not isinstance(body, str):
        return body
    with suppress(ValueError, RecursionError):
        return json.loads(body[:LONGEST_BODY])
    return body[:LONGEST_BODY]


def _flatten(value: object, name: str = "message", depth: int = 8) -> Iterator[tuple[str, str]]:
    if not isinstance(value, dict | list):
        if value is not None:
            yield ("message" if name == "error" else name), str(value)
    elif depth:
        children = value.items() if isinstance(value, dict) else ((name, child) for child in value)
        for key, child in children:
            yield from _flatten(child, str(key).lower(), depth - 1)


def _values(fields: Fields, *names: str) -> list[str]:
    return [value for name, value in fields if name in names]


def _first(fields: Fields, name: str) -> str:
    return next(iter(_values(fields, name)), "")


def _usable(seconds: float) -> float | None:
    """Azure sends 0 and -1 to mean nothing."""
    return min(seconds, LONGEST) if seconds > 0 else None


def _duration(text: str, bare_unit: float = 1) -> float | None:
    """From `1.5`, `20ms`, `6m0s` or `2 minutes`."""
    if re.fullmatch(NUMBER, text):
        return _usable(float(text) * bare_unit)
    if not re.fullmatch(DURATION, text):
        return None
    parts = re.findall(rf"({NUMBER}) ?(ms|[smhd])", text.replace("milli", "m"))
    return _usable(sum(float(number) * UNITS[unit] for number, unit in parts))


def _moment(text: str) -> float | None:
    """From an RFC 3339 time or an HTTP date."""
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError, OverflowError, IndexError):
            moment = parse(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None


def _reset(text: str, now: float) -> float | None:
    """One header may hold seconds, a duration, an epoch time or a date, so its shape decides."""
    number = float(text) if re.fullmatch(NUMBER, text) else 0
    if number > 1e12:  # milliseconds since 1970
        return _usable(number / 1000 - now)
    if number > 1e9:  # seconds since 1970
        return _usable(number - now)
    return _duration(text) or _usable((_moment(text) or now) - now)


def _retry_after(fields: Fields, now: float) -> float | None:
    precise = _duration(_first(fields, "retry-after-ms"), UNITS["ms"])
    return precise or _reset(_first(fields, "retry-after"), now)


def _told_in_body(fields: Fields, message: str) -> float | None:
    told = re.search(rf"(?:try again|retry) (?:in|after) ({DURATION})", message)
    return _duration(_first(fields, "retrydelay")) or _duration(told[1] if told else "")


def _longest_reset(fields: Fields, now: float, hourly: bool = False) -> float | None:
    """A bucket with room left did not cause the refusal. An hourly one must be known as empty."""
    empty = ("0",) if hourly else ("0", "")
    resets = [
        _reset(value, now)
        for name, value in fields
        if re.search("ratelimit.*-reset", name)
        and name.endswith("-1h") == hourly
        and _first(fields, name.replace("reset", "remaining")) in empty
    ]
    return max(filter(None, resets), default=None)
