"""The report as one page with no script. Of a long chat it shows only the passages that matter."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from teamwire.operator.report import replay
from teamwire.operator.report.analysis import Report
from teamwire.operator.report.finding import Finding
from teamwire.operator.report.handoffs import Handoff, Outcome
from teamwire.operator.report.posts import Post
from teamwire.operator.report.timeline import Lanes, timeline
from teamwire.setup.words import DAY, counted, listed, local_time, one_line, shown

MOST_CHATS = 5
MOST_FINDINGS = 20  # in each chat
LONGEST_WHOLE_CHAT = 400
# Of a longer chat: the messages around each piece of evidence, and at the end.
SHOWN_BEFORE = 2
SHOWN_AFTER = 4
SHOWN_AT_END = 30
FILTERS = (counted, listed, local_time, one_line, shown)


@dataclass
class Row:
    post: Post
    skipped: int  # messages left out above it
    new_day: bool
    lane: int
    arrows: list[int]  # the lanes that it calls
    tag: str  # such as request or result
    findings: list[int]  # the numbers of those that cite it


class ChatView:
    """What the template shows of one chat."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self.findings = report.largest_findings(MOST_FINDINGS)
        self.kinds = Counter(finding.kind for finding in report.findings)
        self.flagged = {post for finding in report.findings for post in finding.posts}
        self.lanes = Lanes(report.participants.agents, report.posts)
        self.timeline = timeline(report.posts, self.lanes, self.flagged) if report.posts else None
        self.shown = _passages(report.posts, self.findings)

    def rows(self) -> Iterator[Row]:
        handoff_tags = _handoff_tags(self.report.handoffs)
        citations = [_cited_by(finding) for finding in self.findings]
        next_position = 0
        last_day = None
        for post in sorted(self.shown, key=lambda post: post.position):
            day = post.message.local // DAY
            lane = self.lanes.of(post.agent)
            own_tag = "repeat" if post.is_repeat else str(post.envelope.kind)
            yield Row(
                post=post,
                skipped=post.position - next_position,
                new_day=day != last_day,
                lane=lane,
                arrows=sorted({self.lanes.of(agent) for agent in post.called} - {lane}),
                tag=handoff_tags.get(post, own_tag),
                findings=[number for number, cited in enumerate(citations, 1) if post in cited],
            )
            next_position = post.position + 1
            last_day = day


def render(reports: list[Report], chats_without_agents: int) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {function.__name__: function for function in FILTERS}
    return environment.get_template("page.html.j2").render(
        views=[ChatView(report) for report in reports[:MOST_CHATS]],
        more_chats=len(reports[MOST_CHATS:]),
        chats_without_agents=chats_without_agents,
        ADMITTED=replay.ADMITTED,
        REPLAY_CAVEAT=replay.CAVEAT,
    )


def _passages(posts: list[Post], findings: list[Finding]) -> set[Post]:
    if len(posts) <= LONGEST_WHOLE_CHAT:
        return set(posts)
    chosen = set(posts[-SHOWN_AT_END:])
    for finding in findings:
        for _, post in finding.evidence:
            start = max(0, post.position - SHOWN_BEFORE)
            chosen.update(posts[start : post.position + SHOWN_AFTER + 1])
    return chosen


def _cited_by(finding: Finding) -> set[Post | None]:
    return {finding.trigger, *(post for _, post in finding.evidence if post.agent)}


def _handoff_tags(handoffs: list[Handoff]) -> dict[Post, str]:
    """A post that both answers and asks is tagged as a request."""
    tags = {}
    for handoff in handoffs:
        answer = handoff.answer
        if answer and handoff.request.agent in answer.called and not answer.is_polite:
            tags[answer] = "result"
    for handoff in handoffs:
        is_answered = handoff.outcome == Outcome.ANSWERED
        tags[handoff.request] = "request" if is_answered else f"{handoff.outcome} request"
    return tags
