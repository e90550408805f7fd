"""Finds agents that answered a message while it was still being written."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from teamwire.operator.words import duration, listed
from teamwire.protocol.waking import STREAMING_CURSORS
from teamwire.report.participants import ChatAgent
from teamwire.report.phrases import has_more_parts
from teamwire.report.posts import Evidence, Finding, Post, authors

LONGEST_WRITING_SECONDS = 600  # a later edit is a correction, not the end of a stream
MOST_EXAMPLES = 2
REMEDY = (
    "Turn streaming off for this agent, so that a message appears only when it is whole. "
    "`setup_team.py apply` does that, and sends a long message as one unit."
)


class Case(NamedTuple):
    draft: Post
    reply: Post


def find_half_written(posts: list[Post]) -> Iterator[Finding]:
    last_call_to: dict[ChatAgent, Post] = {}
    last_post_by: dict[ChatAgent, Post] = {}
    cases_by_writer: defaultdict[ChatAgent, list[Case]] = defaultdict(list)
    for post in posts:
        if not post.agent or post.is_tracked:
            continue
        last_call = last_call_to.pop(post.agent, None)
        draft = post.parent or last_call
        if draft and draft.agent and _answers(post, draft):
            has_sequel = last_post_by.get(draft.agent) is not draft
            if _was_unfinished(draft, post, has_sequel):
                cases_by_writer[draft.agent].append(Case(draft, post))
        for agent in post.called:
            last_call_to[agent] = post
        last_post_by[post.agent] = post
    for writer, cases in cases_by_writer.items():
        yield _finding(writer, cases)


def _answers(reply: Post, draft: Post) -> bool:
    if draft.agent is reply.agent:
        return False
    in_same_topic = draft.message.topic == reply.message.topic
    return draft is reply.parent or draft.agent in reply.called or in_same_topic


def _was_unfinished(draft: Post, reply: Post, has_sequel: bool) -> bool:
    finished_by = draft.at + LONGEST_WRITING_SECONDS
    if reply.at < draft.message.edited_at <= finished_by:
        return True
    ends_in_cursor = draft.text.endswith(STREAMING_CURSORS)
    lacks_part = not has_sequel and has_more_parts(draft.text)
    return (ends_in_cursor or lacks_part) and reply.at <= finished_by


def _finding(writer: ChatAgent, cases: list[Case]) -> Finding:
    replies = [case.reply for case in cases]
    evidence = []
    for draft, reply in cases[:MOST_EXAMPLES]:
        seconds_early = draft.message.edited_at - reply.at
        label = f"{duration(seconds_early)} too early" if seconds_early > 0 else "Answered by"
        evidence += [Evidence("Unfinished", draft), Evidence(label, reply)]
    how_often = f" {len(cases):,} times" if len(cases) > 1 else ""
    return Finding(
        kind="half_written",
        title=f"Replies to half-written messages from {writer.name}",
        detail=(
            f"{listed(authors(replies))} answered{how_often} before {writer.name} had finished, "
            "and so acted on part of the text. An export keeps only a message's last wording."
        ),
        remedy=REMEDY,
        posts=replies,
        evidence=evidence,
        trigger=cases[0].draft,
    )
