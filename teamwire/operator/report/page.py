"""The report as one page with no script. A long chat shows only the passages that matter, so the page stays small."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from teamwire.operator.report import replay
from teamwire.operator.report.analysis import Report
from teamwire.operator.report.finding import Finding
from teamwire.operator.report.posts import Post
from teamwire.operator.report.timeline import Lanes, timeline
from teamwire.setup import words

MOST_CHATS = 5
MOST_FINDINGS = 20  # in each chat
WHOLE_UP_TO = 400  # messages
BEFORE, AFTER, ENDING = 2, 4, 30  # messages shown around each piece of evidence, and at the end


@dataclass
class Row:
    post: Post
    skipped: int  # messages left out above it
    new_day: bool
    lane: int
    arrows: list[int]  # the lanes that it calls
    role: str
    findings: list[int]  # the numbers of those that cite it


class ChatView:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.findings = report.largest_findings(MOST_FINDINGS)
        self.kinds = Counter(finding.kind for finding in report.findings)
        self.flagged = {post for finding in report.findings for post in finding.posts}
        self.lanes = Lanes(report.cast.agents, report.posts)
        self.timeline = timeline(report.posts, self.lanes, self.flagged) if report.posts else None
        self.shown = passages(report.posts, self.findings)

    def rows(self) -> list[Row]:
        roles, rows = self._roles(), []
        cited = [
            {post for _, post in finding.evidence if post.agent} | {finding.trigger}
            for finding in self.findings
        ]
        position, day = -1, -1
        for post in sorted(self.shown, key=lambda post: post.position):
            lane = self.lanes.of(post.agent)
            arrows = sorted({self.lanes.of(agent) for agent in post.to} - {lane})
            skipped, new_day = post.position - position - 1, post.message.local // 86400 != day
            numbers = [number for number, evidence in enumerate(cited, 1) if post in evidence]
            rows.append(
                Row(post, skipped, new_day, lane, arrows, roles.get(post, post.kind), numbers)
            )
            position, day = post.position, post.message.local // 86400
        return rows

    def _roles(self) -> dict[Post, str]:
        ledger = self.report.ledger
        roles = {
            h.answer: "result"
            for h in ledger.handoffs
            if h.answer and h.request.agent in h.answer.to
        }
        roles = {post: role for post, role in roles.items() if not post.polite}
        for handoff in ledger.handoffs:
            state = ledger.state(handoff)
            roles[handoff.request] = "request" if state == "answered" else f"{state} request"
        return roles


def passages(posts: list[Post], findings: list[Finding]) -> set[Post]:
    if len(posts) <= WHOLE_UP_TO:
        return set(posts)
    cited = [post.position for finding in findings for _, post in finding.evidence]
    return {
        *posts[-ENDING:],
        *(post for at in cited for post in posts[max(0, at - BEFORE) : at + AFTER + 1]),
    }


def render(reports: list[Report], chats_without_agents: int) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers = words.shown, words.one_line, words.counted, words.listed, words.clock
    environment.filters |= {helper.__name__: helper for helper in helpers}
    return environment.get_template("page.html.j2").render(
        views=list(map(ChatView, reports[:MOST_CHATS])),
        more_chats=max(0, len(reports) - MOST_CHATS),
        chats_without_agents=chats_without_agents,
        ADMITTED=replay.ADMITTED,
        REPLAY_CAVEAT=replay.CAVEAT,
    )
