"""Finds too much at once: bursts of messages, and storms of a model provider's errors."""

from collections.abc import Iterator

from teamwire.operator.words import listed
from teamwire.report.exports import ExportFormat
from teamwire.report.posts import Evidence, Finding, Post, authors, size_in_words, time_taken

BURST_REMEDY = (
    "End the loop behind it, if there is one. `setup_team.py apply` also turns off progress posts, "
    "and paces each agent's messages (TEAM_POSTS_PER_MINUTE) and model calls (TEAM_RATE)."
)
SMALLEST_STORM = 3
STORM_GAP_SECONDS = 600
STORM_MEANINGS = {
    "401": "The model provider refused the login",
    "429": "The model provider refused calls over its limit",
}
STORM_REMEDIES = {
    "401": (
        "If these agents have copies of one OAuth login, its single-use refresh token is spent: "
        "give each profile its own (`hermes auth add PROVIDER`) or an API key. "
        "A wrong or revoked key looks the same. Waiting does not help. "
        "`setup_team.py check` finds copied logins."
    ),
    "429": (
        "Put all agents on one account in one queue: set TEAM_RATE below the provider's limit and "
        "run `setup_team.py apply`. If the account's quota or credit is spent, no pacing helps."
    ),
}


def posts_per_minute(posts: list[Post]) -> Iterator[int]:
    """For each post, how many fall in the minute that ends with it."""
    oldest = 0
    for index, post in enumerate(posts):
        while post.at - posts[oldest].at >= 60:
            oldest += 1
        yield index - oldest + 1


def find_bursts(posts: list[Post], platform: ExportFormat) -> Iterator[Finding]:
    by_agents = [post for post in posts if post.agent and post.may_wake]
    for burst in _bursts(by_agents, platform.posts_per_minute):
        flood = by_agents[burst]
        yield Finding(
            kind="burst",
            title=f"Burst of {max(posts_per_minute(flood)):,} messages in a minute",
            detail=(
                f"{listed(authors(flood))} posted {size_in_words(flood)}. "
                f"Nobody can follow that, and {platform.name.title()} starts to refuse a bot "
                f"at about {platform.posts_per_minute} a minute."
            ),
            remedy=BURST_REMEDY,
            posts=flood,
            evidence=_samples(flood),
        )


def _bursts(posts: list[Post], limit: int) -> list[slice]:
    """Minutes over the limit that overlap are one burst."""
    bursts: list[slice] = []
    for stop, count in enumerate(posts_per_minute(posts), 1):
        if count > limit:
            overlaps = bursts and stop - count < bursts[-1].stop
            bursts.append(slice(bursts.pop().start if overlaps else stop - count, stop))
    return bursts


def find_storms(posts: list[Post]) -> Iterator[Finding]:
    for code, meaning in STORM_MEANINGS.items():
        errors = [post for post in posts if post.error == code and not post.is_repeat]
        for storm in _storms(errors):
            yield Finding(
                kind=f"storm_{code}",
                title=f"Storm of {code} errors",
                detail=(
                    f"{meaning}: {len(storm):,} errors in {time_taken(storm)}, "
                    f"from {listed(authors(storm))}."
                ),
                remedy=STORM_REMEDIES[code],
                posts=storm,
                evidence=_samples(storm),
            )


def _storms(errors: list[Post]) -> list[list[Post]]:
    groups: list[list[Post]] = []
    for error in errors:
        if not groups or error.at - groups[-1][-1].at > STORM_GAP_SECONDS:
            groups.append([])
        groups[-1].append(error)
    return [group for group in groups if len(group) >= SMALLEST_STORM]


def _samples(posts: list[Post]) -> list[Evidence]:
    return [Evidence("First", posts[0]), Evidence("Second", posts[1]), Evidence("Last", posts[-1])]
