"""Finds agents that answered a message while it was still being written."""

from collections import defaultdict
from collections.abc import Iterator

from teamwire.operator.report import signs
from teamwire.operator.report.cast import Agent
from teamwire.operator.report.finding import Evidence, Finding, authors
from teamwire.operator.report.posts import Post
from teamwire.setup.words import duration, listed

LONGEST_WRITING_SECONDS = 600  # a later edit is a correction, not the end of a stream
REMEDY = (
    "Turn streaming off for this agent, so that a message appears only when it is whole. `setup_team.py apply` does "
    "that, and sends a long message as one unit."
)


def find_early_replies(posts: list[Post]) -> Iterator[Finding]:
    last_call: dict[Agent, Post] = {}
    last_post: dict[Agent, Post] = {}
    cases: defaultdict[Agent, list[tuple[Post, Post]]] = defaultdict(list)
    for post in posts:
        if not post.agent or post.kind:
            continue
        call = last_call.pop(post.agent, None)
        draft = post.parent or call
        if draft and draft.agent and draft.agent is not post.agent:
            answers_it = (
                draft is post.parent
                or draft.agent in post.to
                or draft.message.topic == post.message.topic
            )
            if answers_it and was_unfinished(
                draft, post, is_latest=last_post.get(draft.agent) is draft
            ):
                cases[draft.agent].append((draft, post))
        last_call |= dict.fromkeys(post.to, post)
        last_post[post.agent] = post
    return (finding_of(writer, pairs) for writer, pairs in cases.items())


def was_unfinished(draft: Post, reply: Post, is_latest: bool) -> bool:
    if reply.at < draft.message.edited <= draft.at + LONGEST_WRITING_SECONDS:
        return True
    cut_off = draft.text.endswith(signs.CURSORS) or (is_latest and signs.has_more_parts(draft.text))
    return cut_off and reply.at - draft.at <= LONGEST_WRITING_SECONDS


def finding_of(writer: Agent, pairs: list[tuple[Post, Post]]) -> Finding:
    replies = [reply for _, reply in pairs]
    evidence: list[Evidence] = []
    for draft, reply in pairs[:2]:
        lead = draft.message.edited - reply.at
        evidence += [
            ("Unfinished", draft),
            (f"{duration(lead)} too early" if lead > 0 else "Answered by", reply),
        ]
    often = f" {len(pairs):,} times" if len(pairs) > 1 else ""
    detail = (
        f"{listed(authors(replies))} answered{often} before {writer.name} had finished, and so "
        "acted on part of the text. An export keeps only a message's last wording."
    )
    title = f"Replies to half-written messages from {writer.name}"
    return Finding("half_written", title, detail, REMEDY, replies, evidence, pairs[0][0])
