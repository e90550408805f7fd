"""Runs every search over one chat."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path

from teamwire.core.settings import Settings
from teamwire.core.team import Team
from teamwire.operator.words import counted, duration, listed, local_time, one_line
from teamwire.report.exports import ExportedChat
from teamwire.report.floods import find_bursts, find_storms
from teamwire.report.half_written import find_half_written
from teamwire.report.handoffs import Handoff, Outcome, find_unanswered, follow_handoffs
from teamwire.report.loops import find_loops
from teamwire.report.participants import Participants
from teamwire.report.posts import Finding, Post, read_posts
from teamwire.report.replay import Replay, replay

DEFAULT_SETTINGS = Settings(Path(), {})
NO_AGENT = "No agent was recognised here. If there are some, name their team file with --env FILE."
NAME_PEOPLE = "If one is a person, add their id to TEAM_HUMANS."
NAME_AGENTS = (
    "A team file that lists them (--env FILE) settles that, and adds a replay through the guard."
)


@dataclass
class Report:
    chat: ExportedChat
    participants: Participants
    posts: list[Post]
    handoffs: list[Handoff]
    findings: list[Finding]  # in order of time
    replay: Replay | None

    def handoff_counts(self) -> dict[str, int]:
        counts = Counter(handoff.outcome for handoff in self.handoffs)
        return {str(outcome): counts[outcome] for outcome in Outcome}

    def largest_findings(self, most: int) -> list[Finding]:
        """The largest of each kind, then the second largest, and so on. In order of time."""
        by_kind: defaultdict[str, list[Finding]] = defaultdict(list)
        for finding in sorted(self.findings, key=lambda finding: -len(finding.posts)):
            by_kind[finding.kind].append(finding)
        ranked = filter(None, chain(*zip_longest(*by_kind.values())))
        chosen = set(islice(ranked, most))
        return [finding for finding in self.findings if finding in chosen]

    def summary(self) -> str:
        if not self.posts:
            return "No messages."
        size = counted(len(self.posts), "message")
        seconds = self.posts[-1].at - self.posts[0].at
        if seconds:
            size += f" over {duration(seconds)}"
        start = local_time(self.posts[0].message.local, "%d %b %Y, %H:%M")
        return f"{size}, from {start}."

    def caveats(self) -> Iterator[str]:
        """What the reader should know before trusting the rest."""
        agents = self.participants.agents
        if not agents:
            yield NO_AGENT
        elif guessed := [agent.name for agent in agents if agent.guessed]:
            advice = NAME_PEOPLE if self.participants.team else NAME_AGENTS
            yield f"Taken for agents, by their messages: {listed(guessed)}. {advice}"
        if any(not handoff.answer for handoff in self.handoffs) and self._may_lack_topics():
            advice = self.chat.format.how_to_export
            yield f"An answer may be in a topic or thread that is not here. {advice}"
        if still_open := [handoff for handoff in self.handoffs if handoff.outcome == Outcome.OPEN]:
            receivers = dict.fromkeys(handoff.receiver.name for handoff in still_open)
            yield (
                f"The export ends with {counted(len(still_open), 'handoff')} still open, too "
                f"recent to judge. If the team has been silent since, look at {listed(receivers)}."
            )
        if skipped := self.chat.skipped:
            ids = (entry.get("id", "?") if isinstance(entry, dict) else "?" for entry in skipped)
            names = listed(f"#{one_line(str(number))}" for number in ids)
            count = counted(len(skipped), "message")
            yield f"Left out as unsupported or damaged: {count} ({names})."

    def _may_lack_topics(self) -> bool:
        if not self.chat.is_by_topic:
            return False
        present = {*self.chat.topics, *(message.topic for message in self.chat.messages)}
        if team := self.participants.team:
            return not present.issuperset(map(int, filter(None, map(team.topic, team.names))))
        return len(present) == 1


def analyse(chat: ExportedChat, team: Team | None) -> Report:
    if team and team.get("TEAM_PLATFORM") and team.platform != chat.format.name:
        team = None
    participants = Participants(chat, team)
    settings = team or DEFAULT_SETTINGS
    posts = read_posts(chat, participants)
    deadline = int(settings.number("TEAM_DEADLINE_SECONDS"))
    handoffs = follow_handoffs(posts, deadline, chat.behind_one_bot)
    findings = [
        *find_loops(posts, settings.task_budget),
        *find_bursts(posts, chat.format),
        *find_storms(posts),
        *find_half_written(posts),
        *find_unanswered(handoffs, posts, chat.format),
    ]
    findings.sort(key=lambda finding: min(post.position for _, post in finding.evidence))
    replayed = None
    if participants.team and not chat.is_with_bot:
        replayed = replay(chat, posts, participants, participants.team)
    return Report(chat, participants, posts, handoffs, findings, replayed)
