"""The page's chart: messages a minute, above a lane for each agent. Any chat gives one size."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from teamwire.operator.report.floods import posts_per_minute
from teamwire.operator.report.participants import ChatAgent
from teamwire.operator.report.posts import Post
from teamwire.setup.words import DAY, HOUR, counted, duration, local_time

MOST_LANES = 8  # for agents; there are as many colours
MOST_COLUMNS = 96
COLUMN_SECONDS = (1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, DAY)


class Lanes:
    """People share the first lane. Past the busiest agents, the rest share the last."""

    def __init__(self, agents: list[ChatAgent], posts: list[Post]) -> None:
        is_crowded = len(agents) > MOST_LANES
        room = MOST_LANES - 1 if is_crowded else MOST_LANES
        posts_by = Counter(post.agent for post in posts)
        busiest = sorted(agents, key=lambda agent: -posts_by[agent])[:room]
        self.names = ["People"]
        self._lanes: dict[ChatAgent | None, int] = {None: 0}
        for agent in agents:
            if agent in busiest:
                self._lanes[agent] = len(self.names)
                self.names.append(agent.name)
        if is_crowded:
            self.names.append("Other agents")

    def of(self, agent: ChatAgent | None) -> int:
        return self._lanes.get(agent, len(self.names) - 1)


@dataclass
class Column:
    index: int
    rate: int  # messages in its busiest minute
    label: str
    flagged: bool
    first: Post


@dataclass
class Timeline:
    width: int  # in columns, of which the empty ones are not listed
    step: str  # the time that a column covers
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
    start = posts[0]
    seconds = posts[-1].at - start.at + 1
    step = _column_seconds(seconds)
    by_column: defaultdict[int, list[Post]] = defaultdict(list)
    by_lane: list[Counter[int]] = [Counter() for _ in lanes.names]
    for post in posts:
        index = (post.at - start.at) // step
        by_column[index].append(post)
        by_lane[lanes.of(post.agent)][index] += 1
    rates = list(posts_per_minute(posts))
    width = max(by_column) + 1
    pattern = _tick_pattern(step, seconds)
    tick_offsets = 0, width * step // 2, width * step
    return Timeline(
        width=width,
        step=duration(step),
        columns=[_column(index, group, rates, flagged) for index, group in by_column.items()],
        lanes=by_lane,
        ticks=[local_time(start.message.local + offset, pattern) for offset in tick_offsets],
    )


def _column_seconds(seconds: int) -> int:
    for step in COLUMN_SECONDS:
        if step * MOST_COLUMNS >= seconds:
            return step
    return DAY * math.ceil(seconds / MOST_COLUMNS / DAY)


def _tick_pattern(step: int, seconds: int) -> str:
    if step < 10:
        return "%H:%M:%S"
    if seconds < DAY:
        return "%H:%M"
    if step < 2 * HOUR:
        return "%d %b %H:%M"
    return "%d %b %Y"


def _column(index: int, posts: list[Post], rates: list[int], flagged: set[Post]) -> Column:
    rate = max(rates[post.position] for post in posts)
    start = local_time(posts[0].message.local)
    return Column(
        index=index,
        rate=rate,
        label=f"{start}: {counted(len(posts), 'message')}, up to {rate:,} a minute",
        flagged=not flagged.isdisjoint(posts),
        first=posts[0],
    )
