"""Finds agents that keep each other awake.

A long job is no loop, so length alone proves little. A loop is a chain of messages that bring nothing new, each
called forth by the one before, or a stretch that calls on one agent more often than a task's budget allows.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from teamwire.operator.report.cast import Agent
from teamwire.operator.report.finding import Finding, authors, span
from teamwire.operator.report.posts import Post
from teamwire.setup.words import counted, duration, listed

SHORTEST_CHAIN = 5  # "done", "thanks", "you're welcome" and a 👍 are still good manners
QUIET_SECONDS = 900  # ends a stretch, so that a scheduled job does not add up to a loop
UNPROMPTED_SECONDS = 30  # within which a message with no mention is taken to answer the one above
SAME_LOOP_SECONDS = 60
WORD = re.compile(r"(?<![@\w])\w+")


class Call(NamedTuple):
    post: Post
    to: tuple[Agent, ...]


@dataclass
class Loop:
    trigger: Post
    request: Post | None  # the last thing that a person said before it
    posts: list[Post]
    over_budget: bool = False


class Link(NamedTuple):
    """A call as its receiver has it."""

    post: Post
    depth: int = 0  # empty messages in a row, this one included
    loop: Loop | None = None


def find_loops(posts: list[Post], budget: int) -> Iterator[Finding]:
    loops: list[Loop] = []
    for request, calls in stretches(posts):
        loops += empty_chains(request, calls)
        loops += overruns(request, calls, budget)
    return (finding_of(loop, budget) for loop in merged(loops))


def stretches(posts: list[Post]) -> Iterator[tuple[Post | None, list[Call]]]:
    """Runs of calls between agents, with no person's message and no long silence in them."""
    request: Post | None = None
    calls: list[Call] = []
    above: dict[int, Post] = {}
    for post in posts:
        to = (
            (post.to or unnamed_listener(post, above.get(post.message.topic))) if post.agent else ()
        )
        above[post.message.topic] = post
        if not post.agent or (to and calls and post.at - calls[-1].post.at > QUIET_SECONDS):
            yield request, calls
            request, calls = None if post.agent else post, []
        if to:
            calls.append(Call(post, to))
    yield request, calls


def unnamed_listener(post: Post, above: Post | None) -> tuple[Agent, ...]:
    """Bots that wake on every message need no mention to loop."""
    if not above or not above.agent or above.agent is post.agent or post.kind or above.kind:
        return ()
    return (above.agent,) if post.at - above.at <= UNPROMPTED_SECONDS else ()


def empty_chains(request: Post | None, calls: list[Call]) -> list[Loop]:
    said: set[object] = set()
    heard: dict[Agent | None, Link] = {}  # the deepest call to each agent since it last spoke
    answered: set[Agent | None] = set()
    loops: dict[int, Loop] = {}
    for post, to in calls:
        saying = post.agent, to, " ".join(WORD.findall(post.text.lower()))
        link = Link(post)
        if post.is_empty or (saying in said and not post.message.file):
            cause = heard.get(post.agent) or Link(request or post)
            loop = cause.loop or Loop(cause.post, request, [])
            loop.posts.append(post)
            link = Link(post, cause.depth + 1, loop)
            if link.depth >= SHORTEST_CHAIN:
                loops[id(loop)] = loop
        said.add(saying)
        answered.add(post.agent)
        for agent in to:
            if agent in answered or agent not in heard or link.depth >= heard[agent].depth:
                heard[agent] = link
            answered.discard(agent)
    return [with_side_branches(loop, calls) for loop in loops.values()]


def with_side_branches(loop: Loop, calls: list[Call]) -> Loop:
    """In a crowd, short chains run beside the long one, and are the same loop to whoever watches."""
    start, end = (
        bisect_left(calls, loop.posts[at].position, key=lambda call: call.post.position)
        for at in (0, -1)
    )
    agents, members = {post.agent for post in loop.posts}, set(loop.posts)
    between = (call.post for call in calls[start : end + 1])
    loop.posts = [
        post for post in between if post in members or (post.agent in agents and post.is_empty)
    ]
    return loop


def overruns(request: Post | None, calls: list[Call], budget: int) -> Iterator[Loop]:
    if len(calls) <= budget:
        return
    callers = {post.agent for post, _ in calls}
    wakes = Counter(
        (post.task, agent)
        for post, to in calls
        for agent in to
        if agent in callers and not post.is_empty
    )
    spent = {task for (task, _), count in wakes.items() if count > budget}
    if posts := [post for post, _ in calls if post.task in spent]:
        yield Loop(request or posts[0], request, posts, over_budget=True)


def merged(loops: list[Loop]) -> list[Loop]:
    """Loops that share an agent and run on into each other are one, as when a person's "stop" is ignored."""
    whole: list[Loop] = []
    latest: dict[
        Agent | None, tuple[Loop, int]
    ] = {}  # each agent's last loop, and when it last spoke there
    for loop in sorted(loops, key=lambda loop: loop.posts[0].position):
        agents, start = dict.fromkeys(post.agent for post in loop.posts), loop.posts[0].at
        running = (latest[agent] for agent in agents if agent in latest)
        host, end = next(
            ((host, end) for host, end in running if start - end <= SAME_LOOP_SECONDS), (loop, 0)
        )
        if host is loop:
            whole.append(loop)
        else:
            host.posts += loop.posts
        latest |= dict.fromkeys(agents, (host, max(end, loop.posts[-1].at)))
    for loop in whole:
        loop.posts = sorted(set(loop.posts), key=lambda post: post.position)
    return whole


def finding_of(loop: Loop, budget: int) -> Finding:
    posts, polite = loop.posts, sum(post.polite for post in loop.posts)
    size = f"{counted(len(posts), 'message')} in {duration(span(posts))}"
    if 2 * polite > len(posts):
        share = "all" if polite == len(posts) else f"{polite:,}"
        detail = f"A cascade of {size}, {share} of them only courtesy. Each woke an agent, who answered in kind."
        remedy = (
            "Put the guard in front of each agent with `setup_team.py apply`. Plain courtesy then wakes nobody, "
            "and a task's budget ends any loop that is left."
        )
    elif loop.over_budget:
        detail = f"A cascade of {size} with no word from a person. One agent was called over {budget} times."
        remedy = (
            "With the guard (`setup_team.py apply`), a task is held at its budget until a person resumes it. "
            "If this was real work, raise TEAM_TASK_BUDGET."
        )
    else:
        detail = f"A cascade of {size} that said nothing new. Each woke an agent, who repeated what had been said."
        remedy = (
            "With the guard (`setup_team.py apply`), a result is owed no reply and a task is held at its budget. "
            "Lower TEAM_TASK_BUDGET to end such a loop sooner."
        )
    evidence = (
        [("A person asked", loop.request)]
        if loop.request and loop.request is not loop.trigger
        else []
    )
    evidence += [
        ("Set off by", loop.trigger),
        *(("Then", post) for post in posts[:3] if post is not loop.trigger),
    ]
    evidence += [("Last", post) for post in posts[3:][-1:]]
    return Finding(
        "loop",
        f"Loop between {listed(authors(posts))}",
        detail,
        remedy,
        posts,
        evidence,
        loop.trigger,
    )
