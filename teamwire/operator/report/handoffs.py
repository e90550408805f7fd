"""Pairs requests with their answers, and finds those that got none.

A REF line settles the matter. Without one, doubt counts as an answer, so that a healthy chat raises no alarm.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from teamwire.operator.report import signs
from teamwire.operator.report.cast import Agent
from teamwire.operator.report.finding import Finding, authors
from teamwire.operator.report.posts import Post
from teamwire.setup.words import counted, duration, listed, one_line

MOST_EXAMPLES = 3
PATIENCE_SECONDS = 600  # for a request that its receiver has not acknowledged


@dataclass(slots=True)
class Handoff:
    request: Post
    receiver: Agent
    answer: Post | None = None
    receipt: str = ""  # the receiver's last word on it, such as working or held


class Ledger:
    def __init__(self, posts: list[Post], deadline: int) -> None:
        self.handoffs: list[Handoff] = []
        self._deadline, self._end = deadline, posts[-1].at if posts else 0
        self._tracked: dict[tuple[Agent, Agent, str], Handoff] = {}  # by asker, receiver and id
        self._open: defaultdict[Agent, dict[Agent, list[Handoff]]] = defaultdict(
            dict
        )  # by receiver, then asker
        self._asked: set[tuple[Agent, Agent]] = set()  # who has asked whom since a person spoke
        for post in posts:
            if not post.agent:
                self._asked.clear()
            elif post.kind and post.addressed:
                self._add_tracked(post, post.agent, post.addressed[0])
            elif not post.kind:
                self._add_untracked(post, post.agent)

    def _add_tracked(self, post: Post, author: Agent, peer: Agent) -> None:
        if post.kind == "request" and post.wants_reply:
            self._tracked[author, peer, post.ref] = self._begin(post, author, peer)
        elif post.kind in ("result", "receipt"):
            handoff = self._tracked.get((peer, author, post.ref))
            if handoff and post.kind == "receipt":
                handoff.receipt = "" if post.status == "missing" else one_line(post.status)
            elif post.kind == "result":
                # A hand-made request has no id of its own, so its result names none that we know.
                for answered in [handoff] if handoff else self._open[author].pop(peer, []):
                    answered.answer = answered.answer or post

    def _add_untracked(self, post: Post, author: Agent) -> None:
        if post.is_empty and not post.polite:  # an error answers nothing
            return
        answered = [
            asker
            for asker, owed in self._open[author].items()
            if self._settle(post, owed, asker in post.to)
        ]
        if post.polite or signs.FOR_INFORMATION.search(post.text):
            return
        for peer in post.addressed:
            reports_back = peer in answered or (peer, author) in self._asked
            if not reports_back or post.text.endswith(("?", "？")):
                self._begin(post, author, peer)

    def _settle(self, post: Post, owed: list[Handoff], to_asker: bool) -> bool:
        """Close what this post may answer of one asker's requests. True if it closed any."""
        while owed and owed[-1].answer:
            owed.pop()
        if owed and post.polite and (owed[-1].request.kind or signs.PROMISE.search(post.text)):
            owed[-1].receipt = owed[-1].receipt or "acknowledged"
            return False
        before = len(owed)
        while owed and (
            to_asker
            or (not owed[-1].request.kind and post.at - owed[-1].request.at <= self._deadline)
        ):
            handoff = owed.pop()
            handoff.answer = handoff.answer or post
        return len(owed) < before

    def _begin(self, post: Post, author: Agent, peer: Agent) -> Handoff:
        handoff = Handoff(post, peer)
        self.handoffs.append(handoff)
        self._open[peer].setdefault(author, []).append(handoff)
        self._asked.add((author, peer))
        return handoff

    def state(self, handoff: Handoff) -> str:
        """answered, unanswered, or open: the export ends too soon to tell."""
        if handoff.answer:
            return "answered"
        patience = self._deadline if handoff.receipt else min(self._deadline, PATIENCE_SECONDS)
        return "unanswered" if self._end - handoff.request.at > patience else "open"

    def findings(self) -> Iterator[Finding]:
        by_receiver: defaultdict[Agent, list[Handoff]] = defaultdict(list)
        for handoff in self.handoffs:
            if self.state(handoff) == "unanswered":
                by_receiver[handoff.receiver].append(handoff)
        for receiver, handoffs in by_receiver.items():
            requests = [handoff.request for handoff in handoffs]
            title = f"No answer from {receiver.name} to {counted(len(handoffs), 'handoff')}"
            detail = (
                f"{listed(authors(requests))} asked, and got no result. When the export ends, the wait has lasted "
                f"{duration(self._end - requests[0].at)}."
            )
            evidence = [
                (f"Last heard: {h.receipt}" if h.receipt else "No answer", h.request)
                for h in handoffs
            ]
            remedy = remedy_for(handoffs[-1])
            yield Finding(
                "unanswered", title, detail, remedy, requests, evidence[:MOST_EXAMPLES], requests[0]
            )


def remedy_for(handoff: Handoff) -> str:
    if handoff.receipt in ("held", "paused"):
        return "The request is held, not lost. Send `/team resume` in the chat."
    if handoff.receipt:
        return (
            "The request arrived, and no result came back. Look in that agent's log, and at `setup_team.py status`. "
            "After `setup_team.py apply`, a turn's final answer goes back as the result by itself."
        )
    return (
        "The request may never have arrived. `setup_team.py check --live` shows who reaches whom. The usual causes "
        "are a gateway that is down, and bot-to-bot mode left off in BotFather."
    )
