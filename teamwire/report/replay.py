"""Plays a chat to each agent's real guard, with its state in memory and the chat's own clock."""

import copy
from collections import Counter
from dataclasses import dataclass, field

from teamwire.core.records import Record
from teamwire.core.settings import setting_name
from teamwire.core.store import MemoryStore
from teamwire.core.team import Team
from teamwire.handoffs.guard import Guard
from teamwire.handoffs.inbox import Verdict
from teamwire.handoffs.journal import Journal
from teamwire.protocol.lifecycle import Event
from teamwire.protocol.records import Kind, Parts, Received, Sent, State, key_of
from teamwire.report import progress
from teamwire.report.exports import ExportedChat
from teamwire.report.participants import Participants
from teamwire.report.posts import Post

CAVEAT = (
    "The replay takes the chat as it was. A guarded team would not have written the replies to "
    "what is stopped here, and would have sent its real answers to the right agent and topic."
)
ADMITTED = "admitted"
HELD = "held by a pause, a budget or the hourly cap"
# By the opening of the guard's own reason, which may go on to quote the chat.
REASONS = {
    "addressed to": "addressed to another agent",
    "a forged": "a forged or malformed header",
    "part ": "one part of a longer message",
    "a note": "a note",
    "a team command": "a team command",
}
CAPACITY = {
    # The guard reads these two whole, and no keeper is here to prune them.
    Sent.FOLDER: 32,
    Parts.FOLDER: 32,
    "closed": 8192,  # about as many as on disk
}
KEPT_WHEN_CLOSED = ("key", "kind", "from", "task", "serves", "channel")


@dataclass
class Replay:
    """A verdict here is ADMITTED, or the reason why a call was stopped."""

    counts: Counter[str] = field(default_factory=Counter)  # by verdict
    verdicts: dict[int, list[str]] = field(default_factory=dict)  # by a post's position

    @property
    def calls(self) -> int:
        """The turns of a team in which every mention wakes its agent."""
        return self.counts.total()

    @property
    def turns(self) -> int:
        return self.counts[ADMITTED]

    @property
    def stopped(self) -> dict[str, int]:
        commonest = self.counts.most_common()
        return {reason: count for reason, count in commonest if count and reason != ADMITTED}


def replay(chat: ExportedChat, posts: list[Post], participants: Participants, team: Team) -> Replay:
    player = _Player(chat, participants, _completed(team, chat, participants))
    for post in progress.over("Replaying through the guard", posts):
        player.play(post)
    return player.replay


def _completed(team: Team, chat: ExportedChat, participants: Participants) -> Team:
    """The team, with what its file leaves out taken from the chat."""
    senders = participants.display_names
    others = (sender for sender in senders if sender not in participants.agents_by_id)
    people = [sender for sender in others if sender.isdecimal() and sender.isascii()]
    values = {**team.values, **chat.format.group_settings}
    values["TEAM_HUMANS"] = team.get("TEAM_HUMANS") or ",".join(people)
    for agent in participants.agents:
        if not agent.guessed:
            is_usable = agent.username and agent.username.isascii()
            username = agent.username if is_usable else f"bot{agent.id}"
            values[setting_name(f"{agent.name}_USERNAME")] = username
    completed = copy.copy(team)
    completed.values = values
    completed.platform = chat.format.name
    return completed


class _SmallStore(MemoryStore):
    """Of a closed record it keeps only what the guard reads again."""

    def close(self, folder: str, record: Record) -> None:
        super().close(folder, {name: record.get(name) for name in KEPT_WHEN_CLOSED})


class _Player:
    """Takes a chat's posts in order, and does around each guard what a keeper and a sender do."""

    def __init__(self, chat: ExportedChat, participants: Participants, team: Team) -> None:
        self.replay = Replay()
        self._format = chat.format
        self._participants = participants
        self._now = 0
        self._guards = {name: self._make_guard(team, name) for name in team.names}
        self._known_topics = {chat.format.general_topic, *chat.topics}
        self._known_topics.update(int(team.topic(name)) for name in team.names if team.topic(name))

    def play(self, post: Post) -> None:
        self._now = post.at
        is_teammate = post.agent and not post.agent.guessed
        sender = self._guards.get(post.author) if is_teammate else None
        mentioned = self._mentioned_guards(post)
        # An agent's message can wake only those it mentions, so the others need not judge it.
        concerns_all = not post.agent or post.envelope.kind == Kind.CONTROL
        judges = list(self._guards.values()) if concerns_all else mentioned
        for guard in judges:
            if guard is not sender:
                self._judge(post, guard, sender, is_mentioned=guard in mentioned)

    def _make_guard(self, team: Team, name: str) -> Guard:
        own = copy.copy(team)
        own.me = name
        return Guard(own, queue=True, journal=Journal(_SmallStore(CAPACITY), lambda: self._now))

    def _mentioned_guards(self, post: Post) -> list[Guard]:
        agents = (self._participants.find(f"@{username}") for username in post.message.mentions)
        return [self._guards[agent.name] for agent in agents if agent and not agent.guessed]

    def _judge(self, post: Post, guard: Guard, sender: Guard | None, is_mentioned: bool) -> None:
        verdict = guard.check(self._as_received(post, guard))
        released = len(verdict.command.released) if verdict.command else 0
        if released:
            self.replay.counts.update({ADMITTED: released, HELD: -released})
            _finish_queued(guard)
        elif verdict.action == "wake" or is_mentioned:
            words = _in_words(verdict)
            self.replay.counts[words] += 1
            self.replay.verdicts.setdefault(post.position, []).append(words)
        if sender and verdict.item:
            _record_handoff(verdict.item, sender, guard)

    def _as_received(self, post: Post, guard: Guard) -> Record:
        """Where its topic is unknown, a mention is taken to be in the right one."""
        message = post.message
        topic = message.topic
        mentions_it = guard.me in map(guard.reader.by_username.get, message.mentions)
        if mentions_it and topic not in self._known_topics:
            topic = int(guard.roster.topic or self._format.general_topic)
        parent = post.parent.message if post.parent else None
        return self._format.as_received(message, parent, topic, from_bot=bool(post.agent))


def _in_words(verdict: Verdict) -> str:
    if verdict.action == "wake":
        return ADMITTED
    if verdict.action == "hold" and verdict.item:
        return HELD
    if verdict.speaker in ("bot", "stranger"):
        return "from someone outside the team"
    for opening, words in REASONS.items():
        if verdict.reason.startswith(opening):
            return words
    return verdict.reason


def _finish_queued(guard: Guard) -> None:
    for item in guard.journal.all(Received, state=State.QUEUED):
        guard.journal.apply(item, Event.FINISHED)


def _record_handoff(item: Received, sender: Guard, receiver: Guard) -> None:
    """The receiver has its turn at once, and the sender of a request awaits the result."""
    never_reached_inbox = item.state == State.NEW
    if never_reached_inbox:
        return
    if item.state == State.QUEUED:
        receiver.journal.apply(item, Event.FINISHED)
    if item.wants_result:
        request = Sent(
            key=key_of(Kind.REQUEST, sender.me, receiver.me, item.id),
            kind=Kind.REQUEST,
            id=item.id,
            sender=sender.me,
            receiver=receiver.me,
            task=item.task,
            at=item.at,
        )
        sender.journal.save(request)
