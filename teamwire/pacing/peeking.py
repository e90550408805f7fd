"""A look at a queue that changes nothing in it, for `check` and `status`."""

import time
from pathlib import Path

from rate_limit import Line, Queue, RateLimitError, Status, uptime
from teamwire.pacing.redis_queue import TIMEOUT, RedisQueue


def peek_at(queue: Queue, redis_url: str) -> Status:
    """`queue.status()` without its write. Raises RateLimitError if the queue cannot be read."""
    if isinstance(queue, RedisQueue):
        return _line_in_redis(queue, redis_url).status(queue.interval)
    return _line_in_file(queue).status(queue.interval)


def _line_in_file(queue: Queue) -> Line:
    try:
        saved = Path(f"{queue.name}.queue").read_bytes()
    except FileNotFoundError:
        saved = b""
    except OSError as error:
        raise RateLimitError(f"Cannot read {error.filename}: {error.strerror}.") from None
    return Line.load(saved, time.time(), uptime())


def _line_in_redis(queue: RedisQueue, url: str) -> Line:
    try:
        from redis import Redis, RedisError
        from redis.backoff import NoBackoff
        from redis.retry import Retry
    except ImportError:
        raise RateLimitError(f"Cannot read {queue.name} without the redis package.") from None
    try:
        options = {
            "socket_timeout": TIMEOUT,
            "socket_connect_timeout": TIMEOUT,
            "retry": Retry(NoBackoff(), 0),
        }
        with Redis.from_url(url, **options) as client:
            saved, (seconds, microseconds) = client.pipeline().get(queue.key).time().execute()
    except (RedisError, OSError, TypeError, ValueError) as error:  # its text may quote the password
        raise RateLimitError(f"Cannot reach {queue.name} ({type(error).__name__}).") from None
    now = seconds + microseconds / 1e6
    return Line.load(saved or b"", now, now)
