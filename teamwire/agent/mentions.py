"""For hosts: keeps an agent's ordinary posts from waking its teammates."""

from teamwire.platforms.mentions import without_mentions

__all__ = ["without_mentions"]
