"""Pairs requests with their answers, and finds those that got none.

A REF line settles the matter. Without one, doubt counts as an answer, so that a healthy chat
raises no alarm.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import StrEnum

from teamwire.operator.words import counted, duration, listed, one_line
from teamwire.protocol.corrections import covers
from teamwire.protocol.records import Kind, Status
from teamwire.protocol.retries import STOPPED_STATUSES
from teamwire.report import phrases
from teamwire.report.exports import ExportFormat
from teamwire.report.participants import ChatAgent
from teamwire.report.posts import Evidence, Finding, Post, authors

MOST_EXAMPLES = 3
PATIENCE_SECONDS = 600  # for a request that its receiver has not acknowledged
QUESTION_MARKS = ("?", "？")

Key = tuple[ChatAgent, ChatAgent, str]  # a request's asker, receiver and id


class Outcome(StrEnum):
    ANSWERED = "answered"
    UNANSWERED = "unanswered"
    OPEN = "open"  # the export ends too soon to tell


@dataclass(slots=True)
class Handoff:
    request: Post
    receiver: ChatAgent
    answer: Post | None = None
    receipt: str = ""  # the receiver's last word on it, such as working or held
    outcome: Outcome = Outcome.OPEN


def follow_handoffs(
    posts: list[Post], deadline_seconds: int, behind_one_bot: Collection[str]
) -> list[Handoff]:
    """Every handoff in the chat, as it stands at the end."""
    tracker = _Tracker(deadline_seconds)
    for post in posts:
        tracker.add(post)
    for handoff in tracker.handoffs:
        if handoff.request.message.sender in behind_one_bot:  # where no receipt is posted
            handoff.receipt = "passed on"
        handoff.outcome = _outcome(handoff, deadline_seconds, end=posts[-1].at)
    return tracker.handoffs


def _outcome(handoff: Handoff, deadline_seconds: int, end: int) -> Outcome:
    if handoff.answer:
        return Outcome.ANSWERED
    patience = deadline_seconds if handoff.receipt else min(deadline_seconds, PATIENCE_SECONDS)
    return Outcome.UNANSWERED if end - handoff.request.at > patience else Outcome.OPEN


class _Tracker:
    """Takes a chat's posts in order."""

    def __init__(self, deadline_seconds: int) -> None:
        self.handoffs: list[Handoff] = []
        self._deadline_seconds = deadline_seconds
        self._tracked: dict[Key, Handoff] = {}
        # By the request that they correct.
        self._amendments: defaultdict[Key, list[Handoff]] = defaultdict(list)
        # By receiver, then by asker.
        self._owed: defaultdict[ChatAgent, dict[ChatAgent, list[Handoff]]] = defaultdict(dict)
        # Who has asked whom since a person spoke.
        self._asked: set[tuple[ChatAgent, ChatAgent]] = set()

    def add(self, post: Post) -> None:
        if not post.agent:
            self._asked.clear()
        elif not post.is_tracked:
            self._add_untracked(post, post.agent)
        elif post.addressed and not post.is_repeat:
            self._add_tracked(post, post.agent, post.addressed[0])

    def _add_tracked(self, post: Post, author: ChatAgent, peer: ChatAgent) -> None:
        envelope = post.envelope
        handoff = self._tracked.get((peer, author, envelope.id))
        if envelope.wants_result:
            handoff = self._tracked[author, peer, envelope.id] = self._begin(post, author, peer)
            if envelope.amends:
                self._amendments[author, peer, envelope.amends].append(handoff)
        elif envelope.kind == Kind.RECEIPT and handoff:
            never_came = envelope.status == Status.MISSING
            handoff.receipt = "" if never_came else one_line(envelope.status)
        elif envelope.kind == Kind.RESULT:
            # A hand-made request has no id of its own, so its result names none that we know.
            answered = [handoff] if handoff else self._owed[author].pop(peer, [])
            amendments = self._amendments.get((peer, author, envelope.id), [])
            answered += (each for each in amendments if covers(envelope, each.request.envelope))
            for each in answered:
                each.answer = each.answer or post

    def _add_untracked(self, post: Post, author: ChatAgent) -> None:
        is_error_or_notice = post.says_nothing and not post.is_polite
        if is_error_or_notice:
            return
        askers_answered = set()
        for asker, owed in self._owed[author].items():
            if self._settle(post, owed, to_asker=asker in post.called):
                askers_answered.add(asker)
        if post.is_polite or phrases.FOR_INFORMATION.search(post.text):
            return
        for peer in post.addressed:
            reports_back = peer in askers_answered or (peer, author) in self._asked
            if not reports_back or post.text.endswith(QUESTION_MARKS):
                self._begin(post, author, peer)

    def _settle(self, post: Post, owed: list[Handoff], to_asker: bool) -> bool:
        """Close what this post may answer of one asker's requests. True if it closed any."""
        while owed and owed[-1].answer:
            owed.pop()
        if owed and _only_acknowledges(post, owed[-1].request):
            owed[-1].receipt = owed[-1].receipt or "acknowledged"
            return False
        owed_before = len(owed)
        while owed and (to_asker or self._any_word_answers(owed[-1].request, post.at)):
            handoff = owed.pop()
            handoff.answer = handoff.answer or post
        return len(owed) < owed_before

    def _any_word_answers(self, request: Post, now: int) -> bool:
        return not request.is_tracked and now - request.at <= self._deadline_seconds

    def _begin(self, request: Post, asker: ChatAgent, receiver: ChatAgent) -> Handoff:
        handoff = Handoff(request, receiver)
        self.handoffs.append(handoff)
        self._owed[receiver].setdefault(asker, []).append(handoff)
        self._asked.add((asker, receiver))
        return handoff


def _only_acknowledges(post: Post, request: Post) -> bool:
    return post.is_polite and (request.is_tracked or bool(phrases.PROMISE.search(post.text)))


# --- Findings ---


def find_unanswered(
    handoffs: list[Handoff], posts: list[Post], platform: ExportFormat
) -> Iterator[Finding]:
    by_receiver: defaultdict[ChatAgent, list[Handoff]] = defaultdict(list)
    for handoff in handoffs:
        if handoff.outcome == Outcome.UNANSWERED:
            by_receiver[handoff.receiver].append(handoff)
    for receiver, unanswered in by_receiver.items():
        requests = [handoff.request for handoff in unanswered]
        wait = duration(posts[-1].at - requests[0].at)
        yield Finding(
            kind="unanswered",
            title=f"No answer from {receiver.name} to {counted(len(requests), 'handoff')}",
            detail=(
                f"{listed(authors(requests))} asked, and got no result. "
                f"When the export ends, the wait has lasted {wait}."
            ),
            remedy=_remedy(unanswered[-1], platform),
            posts=requests,
            evidence=[_evidence(handoff) for handoff in unanswered[:MOST_EXAMPLES]],
            trigger=requests[0],
        )


def _evidence(handoff: Handoff) -> Evidence:
    label = f"Last heard: {handoff.receipt}" if handoff.receipt else "No answer"
    return Evidence(label, handoff.request)


def _remedy(handoff: Handoff, platform: ExportFormat) -> str:
    if handoff.receipt in STOPPED_STATUSES:
        return "The request is held, not lost. Send `/team resume` in the chat."
    if handoff.receipt:
        return (
            "The request arrived, and no result came back. "
            "Look in that agent's log, and at `setup_team.py status`. "
            "After `setup_team.py apply`, a turn's final answer goes back as the result by itself."
        )
    return (
        "The request may never have arrived. `setup_team.py check --live` shows who reaches whom. "
        f"The usual causes are a gateway that is down, and {platform.usual_blocker}."
    )
