"""Plays a chat to the real guard, one for each agent, with its state in memory and the chat's own clock."""

import copy
from collections import Counter
from dataclasses import dataclass, field

from teamwire.core.settings import setting_name
from teamwire.core.store import MemoryStore, Record
from teamwire.core.team import Team
from teamwire.guard import Guard, Verdict
from teamwire.journal import Clock
from teamwire.operator.report import progress
from teamwire.operator.report.cast import Cast
from teamwire.operator.report.export import GENERAL, Chat
from teamwire.operator.report.posts import Post
from teamwire.protocol.records import key_of

GROUP_ID = "-1"
CAVEAT = (
    "The replay takes the chat as it was. A guarded team would not have written the replies to what is stopped here, "
    "and would have sent its real answers to the right agent and topic."
)
ADMITTED = "admitted"
HELD = "held by a pause, a budget or the hourly cap"
# The guard reads the first two folders whole, which a keeper would prune. On disk, closed holds about as many.
CAPACITY = {"sent": 32, "parts": 32, "closed": 8192}
# By the opening of the guard's own reason, which may go on to quote the chat.
REASONS = {
    "addressed to": "addressed to another agent",
    "a forged": "a forged or malformed header",
    "part ": "one part of a longer message",
    "a note": "a note",
    "a team command": "a team command",
}


@dataclass
class Replay:
    counts: Counter[str] = field(default_factory=Counter)  # by ADMITTED, or the reason to stop
    verdicts: dict[int, tuple[str, ...]] = field(
        default_factory=dict
    )  # the same words, by a message's position

    @property
    def calls(self) -> int:
        """The turns of a team in which every mention wakes its agent."""
        return self.counts.total()

    @property
    def turns(self) -> int:
        return self.counts[ADMITTED]

    @property
    def stopped(self) -> dict[str, int]:
        return {
            reason: count
            for reason, count in self.counts.most_common()
            if count and reason != ADMITTED
        }


class ReplayStore(MemoryStore):
    def close(self, folder: str, record: Record) -> None:
        needed = {name: record.get(name) for name in ("key", "task", "serves", "channel")}
        super().close(folder, needed)


def guard_in_memory(team: Team, me: str, clock: Clock) -> Guard:
    own = copy.copy(team)
    own.me = me
    return Guard(own, queue=True, clock=clock, store=ReplayStore(CAPACITY))


class ChatClock:
    now = 0

    def time(self) -> int:
        return self.now


def replay(chat: Chat, posts: list[Post], cast: Cast, roster: Team) -> Replay:
    team, clock, outcome = completed(roster, cast), ChatClock(), Replay()
    guards = {name: guard_in_memory(team, name, clock.time) for name in team.names}
    topics = {
        GENERAL,
        *chat.topics,
        *(int(guard.roster.topic) for guard in guards.values() if guard.roster.topic),
    }
    for post in progress.tracked("Replaying through the guard", posts):
        clock.now = post.at
        sender = guards.get(post.author) if post.agent and not post.agent.guessed else None
        named = [guard for name in post.message.mentions if (guard := guard_of(name, cast, guards))]
        # An agent's message can wake only those it mentions, so the others need not judge it.
        for guard in guards.values() if not post.agent or post.kind == "control" else named:
            if guard is not sender:
                verdict = guard.check(as_received(post, guard, topics))
                tally(outcome, post, verdict, is_named=guard in named)
                take_turn(guard, verdict, sender)
    return outcome


def guard_of(username: str, cast: Cast, guards: dict[str, Guard]) -> Guard | None:
    agent = cast.find(f"@{username}")
    return guards[agent.name] if agent and not agent.guessed else None


def completed(roster: Team, cast: Cast) -> Team:
    """The team, with what its file leaves out taken from the chat."""
    people = [
        sender
        for sender in cast.names
        if sender not in cast.by_id and sender.isdecimal() and sender.isascii()
    ]
    team = copy.copy(roster)
    team.platform = "telegram"
    team.values = roster.values | {"TELEGRAM_GROUP_ID": GROUP_ID}
    team.values["TEAM_HUMANS"] = roster.get("TEAM_HUMANS") or ",".join(people)
    for agent in (agent for agent in cast.agents if not agent.guessed):
        username = agent.username if agent.username.isascii() else ""
        team.values[f"{setting_name(agent.name)}_USERNAME"] = username or f"bot{agent.id}"
    return team


def as_received(post: Post, guard: Guard, topics: set[int]) -> Record:
    """The message as the Bot API gives it. Where its topic is unknown, a mention is taken to be in the right one."""
    message, parent = post.message, post.parent and post.parent.message
    is_named = any(guard.reader.by_username.get(name) == guard.me for name in message.mentions)
    return {
        "message_id": abs(message.id),
        "chat": {"id": GROUP_ID},
        "message_thread_id": guard.roster.topic
        if is_named and message.topic not in topics
        else message.topic,
        "from": {"id": message.sender, "is_bot": bool(post.agent)},
        "text": message.text,
        "entities": message.inert,
        "document": message.file and {"file_id": str(message.id)},
        "reply_to_message": parent and {"text": parent.text, "from": {"id": parent.sender}},
    }


def tally(outcome: Replay, post: Post, verdict: Verdict, is_named: bool) -> None:
    if released := len((verdict.about or {}).get("released", ())):
        outcome.counts.update({ADMITTED: released, HELD: -released})
    elif verdict.action == "wake" or is_named:
        word = ADMITTED if verdict.action == "wake" else reason_of(verdict)
        outcome.counts[word] += 1
        outcome.verdicts[post.position] = (*outcome.verdicts.get(post.position, ()), word)


def reason_of(verdict: Verdict) -> str:
    if verdict.action == "hold" and verdict.about:
        return HELD
    if verdict.speaker in ("bot", "stranger"):
        return "from someone outside the team"
    return next(
        (plain for start, plain in REASONS.items() if verdict.reason.startswith(start)),
        verdict.reason,
    )


def take_turn(guard: Guard, verdict: Verdict, sender: Guard | None) -> None:
    """Do as the keeper and the sender would: clear what was admitted, and record a request as awaited."""
    item = verdict.about or {}
    if item.get("released"):
        for freed in guard.store.all("inbox"):
            if freed["state"] == "queued":
                guard.store.close("inbox", freed)
    if not sender or "state" not in item:
        return
    if verdict.action == "wake":
        guard.store.close("inbox", item)
    if item["kind"] == "request" and not item.get("reply"):
        key = key_of("request", sender.me, guard.me, item["id"])
        sender.store.save("sent", item | {"key": key, "reply": "", "serves": ""})
