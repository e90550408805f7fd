"""Finds agents that keep each other awake.

A long job is no loop, so length alone proves little. A loop is a chain of messages that bring
nothing new, each called forth by the one before. Or it is a stretch that calls on one agent more
often than a task's budget allows.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from teamwire.operator.words import listed
from teamwire.protocol.records import Kind
from teamwire.report.participants import ChatAgent
from teamwire.report.posts import Evidence, Finding, Post, authors, size_in_words

SHORTEST_CHAIN = 5  # "done", "thanks", "you're welcome" and a 👍 are still good manners
QUIET_SECONDS = 900  # ends a stretch, so that a scheduled job does not add up to a loop
UNPROMPTED_SECONDS = 30  # within which a message with no mention is taken to answer the one above
SAME_LOOP_SECONDS = 60
FIRST_EXAMPLES = 3
WORD = re.compile(r"(?<![@\w])\w+")


class Call(NamedTuple):
    post: Post
    listeners: tuple[ChatAgent, ...]


class Stretch(NamedTuple):
    """Calls between agents, with no person's message and no long silence among them."""

    persons_post: Post | None  # the one that began it
    calls: list[Call]


@dataclass(eq=False)
class Loop:
    trigger: Post
    persons_post: Post | None
    posts: list[Post]
    over_budget: bool = False


class Link(NamedTuple):
    """A call's place in a chain of calls that bring nothing new."""

    post: Post
    depth: int = 0  # such calls in a row, this one included
    loop: Loop | None = None


def find_loops(posts: list[Post], budget: int) -> list[Finding]:
    loops: list[Loop] = []
    for stretch in _stretches(posts):
        loops += _idle_chains(stretch)
        loops += _overruns(stretch, budget)
    return [_finding(loop, budget) for loop in _merged(loops)]


def _stretches(posts: list[Post]) -> Iterator[Stretch]:
    stretch = Stretch(None, [])
    last_in_topic: dict[int, Post] = {}
    for post in posts:
        above = last_in_topic.get(post.message.topic)
        last_in_topic[post.message.topic] = post
        if not post.agent:
            yield stretch
            stretch = Stretch(post, [])
            continue
        listeners = post.called or _unnamed_listener(post, above)
        if not listeners:
            continue
        if stretch.calls and post.at - stretch.calls[-1].post.at > QUIET_SECONDS:
            yield stretch
            stretch = Stretch(None, [])
        stretch.calls.append(Call(post, listeners))
    yield stretch


def _unnamed_listener(post: Post, above: Post | None) -> tuple[ChatAgent, ...]:
    """Bots that wake on every message need no mention to loop."""
    if not above or not above.agent or above.agent is post.agent:
        return ()
    if post.is_tracked or above.is_tracked or post.at - above.at > UNPROMPTED_SECONDS:
        return ()
    return (above.agent,)


def _idle_chains(stretch: Stretch) -> list[Loop]:
    said: set[object] = set()
    deepest_call_to: dict[ChatAgent | None, Link] = {}
    have_answered: set[ChatAgent | None] = set()  # their latest call, so the next one replaces it
    loops: dict[Loop, None] = {}  # an ordered set
    for post, listeners in stretch.calls:
        saying = post.agent, listeners, " ".join(WORD.findall(post.text.lower()))
        is_said_again = saying in said and not post.message.file
        said.add(saying)
        link = Link(post)
        cause = deepest_call_to.get(post.agent) or Link(stretch.persons_post or post)
        if (post.says_nothing or is_said_again) and not _begins_anew(post, cause.post):
            loop = cause.loop or Loop(cause.post, stretch.persons_post, [])
            loop.posts.append(post)
            link = Link(post, cause.depth + 1, loop)
            if link.depth >= SHORTEST_CHAIN:
                loops[loop] = None
        have_answered.add(post.agent)
        for agent in listeners:
            earlier = deepest_call_to.get(agent)
            if not earlier or agent in have_answered or link.depth >= earlier.depth:
                deepest_call_to[agent] = link
            have_answered.discard(agent)
    for loop in loops:
        _add_side_branches(loop, stretch.calls)
    return list(loops)


def _begins_anew(post: Post, last_call: Post) -> bool:
    """A result does not cause a request in another task, such as a scheduled job's next run."""
    heard, said = last_call.envelope, post.envelope
    return heard.kind == Kind.RESULT and said.kind == Kind.REQUEST and heard.task != said.task


def _add_side_branches(loop: Loop, calls: list[Call]) -> None:
    """In a crowd, short chains run beside the long one. To whoever watches they are one loop."""

    def index_of(post: Post) -> int:
        return bisect_left(calls, post.position, key=lambda call: call.post.position)

    chain = set(loop.posts)
    agents = {post.agent for post in chain}
    meanwhile = calls[index_of(loop.posts[0]) : index_of(loop.posts[-1]) + 1]
    loop.posts = [
        post
        for post, _ in meanwhile
        if post in chain or (post.agent in agents and post.says_nothing)
    ]


def _overruns(stretch: Stretch, budget: int) -> Iterator[Loop]:
    if len(stretch.calls) <= budget:
        return
    callers = {call.post.agent for call in stretch.calls}
    wakes: Counter[tuple[str, ChatAgent]] = Counter()
    for post, listeners in stretch.calls:
        if not post.says_nothing:
            wakes.update((post.envelope.task, agent) for agent in listeners if agent in callers)
    spent_tasks = {task for (task, _), count in wakes.items() if count > budget}
    posts = [post for post, _ in stretch.calls if post.envelope.task in spent_tasks]
    if posts:
        trigger = stretch.persons_post or posts[0]
        yield Loop(trigger, stretch.persons_post, posts, over_budget=True)


def _merged(loops: list[Loop]) -> list[Loop]:
    """Loops that share an agent and run on into each other are one, as when "stop" is ignored."""
    merged: list[Loop] = []
    last_loop_of: dict[ChatAgent | None, Loop] = {}
    busy_until: dict[ChatAgent | None, int] = {}  # in that loop
    for loop in sorted(loops, key=lambda loop: loop.posts[0].position):
        agents = dict.fromkeys(post.agent for post in loop.posts)
        lately = loop.posts[0].at - SAME_LOOP_SECONDS
        busy = [agent for agent in agents if agent in busy_until and busy_until[agent] >= lately]
        end = loop.posts[-1].at
        if busy:
            whole = last_loop_of[busy[0]]
            whole.posts += loop.posts
            end = max(end, busy_until[busy[0]])
        else:
            whole = loop
            merged.append(loop)
        for agent in agents:
            last_loop_of[agent] = whole
            busy_until[agent] = end
    for loop in merged:
        loop.posts = sorted(set(loop.posts), key=lambda post: post.position)
    return merged


# --- Findings ---


def _finding(loop: Loop, budget: int) -> Finding:
    detail, remedy = _detail_and_remedy(loop, budget)
    return Finding(
        kind="loop",
        title=f"Loop between {listed(authors(loop.posts))}",
        detail=detail,
        remedy=remedy,
        posts=loop.posts,
        evidence=list(_evidence(loop)),
        trigger=loop.trigger,
    )


def _detail_and_remedy(loop: Loop, budget: int) -> tuple[str, str]:
    cascade = f"A cascade of {size_in_words(loop.posts)}"
    polite = sum(post.is_polite for post in loop.posts)
    if polite > len(loop.posts) / 2:
        share = "all" if polite == len(loop.posts) else f"{polite:,}"
        return (
            f"{cascade}, {share} of them only courtesy. Each woke an agent, who answered in kind.",
            "Put the guard in front of each agent with `setup_team.py apply`. "
            "Plain courtesy then wakes nobody, and a task's budget ends any loop that is left.",
        )
    if loop.over_budget:
        return (
            f"{cascade} with no word from a person. One agent was called over {budget} times.",
            "With the guard (`setup_team.py apply`), a task is held at its budget until a person "
            "resumes it. If this was real work, raise TEAM_TASK_BUDGET.",
        )
    return (
        f"{cascade} that said nothing new. Each woke an agent, who repeated what had been said.",
        "With the guard (`setup_team.py apply`), a result is owed no reply and a task is held at "
        "its budget. Lower TEAM_TASK_BUDGET to end such a loop sooner.",
    )


def _evidence(loop: Loop) -> Iterator[Evidence]:
    if loop.persons_post and loop.persons_post is not loop.trigger:
        yield Evidence("A person asked", loop.persons_post)
    yield Evidence("Set off by", loop.trigger)
    for post in loop.posts[:FIRST_EXAMPLES]:
        if post is not loop.trigger:
            yield Evidence("Then", post)
    if len(loop.posts) > FIRST_EXAMPLES:
        yield Evidence("Last", loop.posts[-1])
