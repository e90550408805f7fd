"""The page's chart: messages a minute, and under it a lane for each agent. Its size is the same for any chat."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from teamwire.operator.report.cast import Agent
from teamwire.operator.report.posts import Post
from teamwire.setup.words import clock, counted, duration

MOST_LANES = 8  # for agents; there are as many colours
MOST_COLUMNS = 96
STEPS = (1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400)


class Lanes:
    """People share the first lane. Past the busiest agents, the rest share the last."""

    def __init__(self, agents: list[Agent], posts: list[Post]) -> None:
        sent = Counter(post.agent for post in posts)
        busiest = set(
            sorted(agents, key=lambda agent: -sent[agent])[
                : MOST_LANES - (len(agents) > MOST_LANES)
            ]
        )
        own = [agent for agent in agents if agent in busiest]
        self.names = [
            "People",
            *(agent.name for agent in own),
            *["Other agents"] * (len(own) < len(agents)),
        ]
        self._index: dict[Agent | None, int] = {
            agent: index for index, agent in enumerate([None, *own])
        }

    def of(self, agent: Agent | None) -> int:
        return self._index.get(agent, len(self.names) - 1)


@dataclass
class Column:
    index: int
    rate: int  # messages in its busiest minute
    label: str
    flagged: bool
    first: Post


@dataclass
class Timeline:
    width: int
    step: str
    columns: list[Column]
    lanes: list[Counter[int]]  # messages by column
    ticks: list[str]

    @property
    def peak(self) -> int:
        return max(column.rate for column in self.columns)

    @property
    def densest(self) -> int:
        return max(count for lane in self.lanes for count in lane.values())


def timeline(posts: list[Post], lanes: Lanes, flagged: set[Post]) -> Timeline:
    start, seconds = posts[0].at, posts[-1].at - posts[0].at + 1
    whole_days = 86400 * math.ceil(seconds / MOST_COLUMNS / 86400)
    step = next((step for step in STEPS if step * MOST_COLUMNS >= seconds), whole_days)
    groups: defaultdict[int, list[tuple[Post, int]]] = defaultdict(list)
    by_lane: list[Counter[int]] = [Counter() for _ in lanes.names]
    oldest = 0
    for post in posts:
        while post.at - posts[oldest].at >= 60:
            oldest += 1
        index = (post.at - start) // step
        groups[index].append((post, post.position - oldest + 1))
        by_lane[lanes.of(post.agent)][index] += 1
    columns = [column(index, group, flagged) for index, group in groups.items()]
    width = max(groups) + 1
    pattern = (
        "%H:%M:%S"
        if step < 10
        else "%H:%M"
        if seconds < 86400
        else "%d %b %H:%M"
        if step < 7200
        else "%d %b %Y"
    )
    ticks = [clock(posts[0].message.local + width * step * half // 2, pattern) for half in range(3)]
    return Timeline(width, duration(step), columns, by_lane, ticks)


def column(index: int, group: list[tuple[Post, int]], flagged: set[Post]) -> Column:
    rate, first = max(rate for _, rate in group), group[0][0]
    label = (
        f"{clock(first.message.local)}: {counted(len(group), 'message')}, up to {rate:,} a minute"
    )
    return Column(index, rate, label, any(post in flagged for post, _ in group), first)
