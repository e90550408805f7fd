"""Which queue an agent's model calls wait in, according to its agents.env."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

import rate_limit
from rate_limit import BadRate, Queue, RateLimiter
from teamwire.pacing.redis_queue import RedisQueue, redis_queue

Settings = Mapping[str, str]
LONGEST_LABEL = 40


def queue_for(settings: Settings, provider: str = "") -> Queue | None:
    """The queue of the agent named by AGENT_NAME, or None when its rate is `off`. Opens no file and no connection.

    With `provider`, the spare queue for that host's calls while another provider's cooldown holds the main one.
    Raises BadRate, naming the key, for a setting that makes no sense.
    """
    agent = settings.get("AGENT_NAME", "").upper().replace("-", "_")
    interval = _interval(
        settings, f"{agent}_RATE" if settings.get(f"{agent}_RATE") else "TEAM_RATE"
    )
    if interval is None:
        return None
    labels = _label(settings, f"{agent}_ACCOUNT"), provider
    suffix = "".join(f"-{quote(label, safe='@').replace('.', '%2E')}" for label in labels if label)
    path = f"{_file(settings)}{suffix}"
    if url := settings.get("TEAM_REDIS_URL", "").strip():
        return redis_queue(url, f"teamwire:rate{suffix}", path, interval)
    return RateLimiter(path, interval)


def _interval(settings: Settings, key: str) -> float | None:
    rate = settings.get(key, "").strip() or rate_limit.DEFAULT_RATE
    try:
        return None if rate.lower() == "off" else rate_limit.parse_rate(rate)
    except BadRate as error:
        raise BadRate(f"{key}: {error} Or write off, for no pacing.") from None


def _label(settings: Settings, key: str) -> str:
    label = settings.get(key, "").strip().lower()
    if len(label) > LONGEST_LABEL:
        raise BadRate(
            f"{key} is too long. Give a label of up to {LONGEST_LABEL} characters, such as work; not a key."
        )
    return label


def _file(settings: Settings) -> Path:
    default = rate_limit.default_file()
    path = Path(settings.get("TEAM_RATE_FILE", "").strip() or default)
    if path.parts[:1] == ("~",):
        path = default.parent.parent.joinpath(
            *path.parts[1:]
        )  # the true home, as an agent's HOME may be its own
    if not path.is_absolute():
        raise BadRate(
            f"TEAM_RATE_FILE is {str(path)!r}. Give a full path, so that every agent means the same file."
        )
    return path


def clear_command(queue: Queue) -> str:
    if isinstance(queue, RedisQueue):
        return shlex.join(["redis-cli", "DEL", queue.key])
    return shlex.join([sys.executable, rate_limit.__file__, "clear", "--file", queue.name])
