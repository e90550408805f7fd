"""Finds too much at once: bursts of messages, and storms of a model provider's errors."""

from collections.abc import Iterator

from teamwire.operator.report.finding import Finding, authors, first_and_last, span
from teamwire.operator.report.posts import WAKING_KINDS, Post
from teamwire.setup.words import counted, duration, listed

GROUP_LIMIT = 20  # messages a minute that Telegram allows a bot in a group
SMALLEST_STORM = 3
STORM_GAP_SECONDS = 600
STORMS = {
    "401": (
        "The model provider refused the login",
        "If these agents have copies of one OAuth login, its single-use refresh token is spent: give each profile "
        "its own (`hermes auth add PROVIDER`) or an API key. A wrong or revoked key looks the same. Waiting does not "
        "help. `setup_team.py check` finds copied logins.",
    ),
    "429": (
        "The model provider refused calls over its limit",
        "Put all agents on one account in one queue: set TEAM_RATE below the provider's limit and run "
        "`setup_team.py apply`. If the account's quota or credit is spent, no pacing helps.",
    ),
}


def find_bursts(posts: list[Post]) -> Iterator[Finding]:
    spoken = [post for post in posts if post.agent and post.kind in WAKING_KINDS]
    bursts: list[list[int]] = []  # first, last, and the most in one minute
    first = 0
    for last, post in enumerate(spoken):
        while post.at - spoken[first].at >= 60:
            first += 1
        if (count := last - first + 1) > GROUP_LIMIT:
            if not bursts or first > bursts[-1][1]:
                bursts.append([first, last, count])
            bursts[-1][1:] = last, max(count, bursts[-1][2])
    for first, last, peak in bursts:
        burst = spoken[first : last + 1]
        detail = (
            f"{listed(authors(burst))} posted {counted(len(burst), 'message')} in {duration(span(burst))}. "
            f"Nobody can follow that, and Telegram starts to refuse a bot at about {GROUP_LIMIT} a minute."
        )
        remedy = (
            "End the loop behind it, if there is one. `setup_team.py apply` also turns off progress posts, and "
            "paces each agent's messages (TEAM_POSTS_PER_MINUTE) and model calls (TEAM_RATE)."
        )
        yield Finding(
            "burst",
            f"Burst of {peak:,} messages in a minute",
            detail,
            remedy,
            burst,
            first_and_last(burst),
        )


def find_storms(posts: list[Post]) -> Iterator[Finding]:
    for code, (meaning, remedy) in STORMS.items():
        storms: list[list[Post]] = []
        for post in (post for post in posts if post.error == code and post.kind != "repeat"):
            if not storms or post.at - storms[-1][-1].at > STORM_GAP_SECONDS:
                storms.append([])
            storms[-1].append(post)
        for storm in (storm for storm in storms if len(storm) >= SMALLEST_STORM):
            detail = f"{meaning}: {len(storm):,} errors in {duration(span(storm))}, from {listed(authors(storm))}."
            yield Finding(
                f"storm_{code}",
                f"Storm of {code} errors",
                detail,
                remedy,
                storm,
                first_and_last(storm),
            )
