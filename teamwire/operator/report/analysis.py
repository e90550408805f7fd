"""Runs every search over one chat, and gives the outcome as data."""

from collections import Counter
from dataclasses import dataclass

from teamwire.core.store import Record
from teamwire.core.team import Team
from teamwire.operator.report.cast import Cast
from teamwire.operator.report.early import find_early_replies
from teamwire.operator.report.export import Chat
from teamwire.operator.report.finding import Finding, authors
from teamwire.operator.report.floods import find_bursts, find_storms
from teamwire.operator.report.handoffs import Ledger
from teamwire.operator.report.loops import find_loops
from teamwire.operator.report.posts import Post, read_posts
from teamwire.operator.report.replay import Replay, replay
from teamwire.setup.words import clock, counted, duration, listed, one_line, shown

JSON_FORMAT = 1
DEFAULT_LIMITS = {"TEAM_TASK_BUDGET": 60, "TEAM_DEADLINE_SECONDS": 3600}


@dataclass
class Report:
    chat: Chat
    cast: Cast
    posts: list[Post]
    ledger: Ledger
    findings: list[Finding]  # in order of time
    replay: Replay | None

    def handoff_counts(self) -> dict[str, int]:
        states = Counter(map(self.ledger.state, self.ledger.handoffs))
        return {state: states[state] for state in ("answered", "unanswered", "open")}

    def largest_findings(self, most: int) -> list[Finding]:
        """The largest of each kind, then the second largest of each, and so on. In order of time."""
        seen: Counter[str] = Counter()
        ranked = []
        for index, finding in sorted(
            enumerate(self.findings), key=lambda entry: -len(entry[1].posts)
        ):
            seen[finding.kind] += 1
            ranked.append((seen[finding.kind], index))
        return [
            self.findings[index] for index in sorted(index for _, index in sorted(ranked)[:most])
        ]

    def summary(self) -> str:
        if not self.posts:
            return "No messages."
        first, last = self.posts[0].message, self.posts[-1].message
        over = f" over {duration(last.at - first.at)}" * (last.at > first.at)
        return f"{counted(len(self.posts), 'message')}{over}, from {clock(first.local, '%d %b %Y, %H:%M')}."

    def caveats(self) -> list[str]:
        """What the reader should know before trusting the rest."""
        notes = []
        guessed = [agent.name for agent in self.cast.agents if agent.guessed]
        if not self.cast.agents:
            notes.append(
                "No agent was recognised here. If there are some, name their team file with --env FILE."
            )
        elif guessed:
            advice = (
                "If one is a person, add their id to TEAM_HUMANS."
                if self.cast.team
                else "A team file that lists them (--env FILE) settles that, and adds a replay through the guard."
            )
            notes.append(f"Taken for agents, by their messages: {listed(guessed)}. {advice}")
        if still_open := [
            h.receiver.name for h in self.ledger.handoffs if self.ledger.state(h) == "open"
        ]:
            notes.append(
                f"The export ends with {counted(len(still_open), 'handoff')} still open, too recent to judge. "
                f"If the team has been silent since, look at {listed(dict.fromkeys(still_open))}."
            )
        if self.chat.skipped:
            notes.append(
                f"Left out as unsupported, damaged or doubled: {counted(self.chat.skipped, 'message')}."
            )
        return notes


def analyse(chat: Chat, team: Team | None) -> Report:
    cast = Cast(chat, team)
    budget, deadline = (
        int(team.number(key, usual)) if team else usual for key, usual in DEFAULT_LIMITS.items()
    )
    posts = read_posts(chat, cast)
    ledger = Ledger(posts, deadline)
    findings = [
        *find_loops(posts, budget),
        *find_bursts(posts),
        *find_storms(posts),
        *find_early_replies(posts),
    ]
    findings += ledger.findings()
    findings.sort(key=lambda finding: min(post.position for _, post in finding.evidence))
    replayed = (
        replay(chat, posts, cast, cast.team) if cast.team and chat.kind != "bot_chat" else None
    )
    return Report(chat, cast, posts, ledger, findings, replayed)


def as_json(reports: list[Report], chats_without_agents: int) -> Record:
    findings = [
        {"chat": report.chat.id} | finding_json(finding)
        for report in reports
        for finding in report.findings
    ]
    chats = list(map(chat_json, reports))
    return {
        "format": JSON_FORMAT,
        "findings": findings,
        "chats": chats,
        "chats_without_agents": chats_without_agents,
    }


def chat_json(report: Report) -> Record:
    chat, replayed = report.chat, report.replay
    sent = Counter(post.agent for post in report.posts)
    return {
        "id": chat.id,
        "name": chat.name,
        "type": chat.kind,
        "messages": len(report.posts),
        "skipped": chat.skipped,
        "agents": [
            {
                "name": a.name,
                "id": one_line(a.id),
                "username": one_line(a.username),
                "guessed": a.guessed,
            }
            | {"messages": sent[a]}
            for a in report.cast.agents
        ],
        "handoffs": report.handoff_counts(),
        "replay": replayed
        and {"calls": replayed.calls, "turns": replayed.turns, "stopped": replayed.stopped},
        "notes": report.caveats(),
    }


def finding_json(finding: Finding) -> Record:
    return {
        "kind": finding.kind,
        "title": finding.title,
        "detail": finding.detail,
        "remedy": finding.remedy,
        "agents": authors(finding.posts),
        "trigger": finding.trigger and finding.trigger.message.id,
        "message_ids": [post.message.id for post in finding.posts],
        "evidence": [
            {
                "label": label,
                "id": post.message.id,
                "date": clock(post.message.local, "%Y-%m-%dT%H:%M:%S"),
            }
            | {"from": post.author, "text": shown(post.text, 300)}
            for label, post in finding.evidence
        ],
    }
