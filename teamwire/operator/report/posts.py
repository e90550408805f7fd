"""Reads each message as a move in the team's work: who speaks, to whom, and with what kind of content."""

import re
from dataclasses import dataclass

from teamwire.operator.report import progress, signs
from teamwire.operator.report.cast import Agent, Cast
from teamwire.operator.report.export import Chat, Message
from teamwire.protocol.envelope import parse_envelope

OPENING_MENTIONS = re.compile(r"\s*(?:@\w+[\s,:&]*)+")
WAKING_KINDS = ("", "request", "result")


@dataclass(slots=True, eq=False)
class Post:
    message: Message
    position: int  # in the chat
    author: str
    agent: Agent | None  # None for a person
    text: str  # without its envelope
    to: tuple[Agent, ...] = ()  # those it would wake, were there no guard
    addressed: tuple[Agent, ...] = ()  # those named in its envelope or its opening mentions
    kind: str = ""  # from the REF line, as are the next four
    ref: str = ""
    task: str = ""
    status: str = ""
    wants_reply: bool = True
    error: str = ""  # 401, 429 or other
    polite: bool = False
    parent: "Post | None" = None  # what it replies to

    @property
    def at(self) -> int:
        return self.message.at

    @property
    def is_empty(self) -> bool:
        """It moves no work forward."""
        return self.polite or bool(self.error or signs.GATEWAY_NOTICE.match(self.text))


def read_posts(chat: Chat, cast: Cast) -> list[Post]:
    posts: dict[int, Post] = {}
    names = {sender: cast.name_of(sender) for sender in cast.names}
    agents_names = tuple(agent.name.lower() for agent in cast.agents if agent.name.isalnum())
    tracked: set[tuple[str, str, str]] = set()
    for position, message in enumerate(progress.tracked("Following the handoffs", chat.messages)):
        post = Post(
            message, position, names[message.sender], cast.by_id.get(message.sender), message.text
        )
        post.parent = posts.get(message.reply_to or 0)
        post.to = mentioned(message.mentions, post, cast)
        if post.agent and not message.forwarded:
            read_address(post, cast)
            read_content(post, agents_names)
        if post.kind in ("request", "result"):
            if (key := (post.kind, message.sender + post.addressed[0].name, post.ref)) in tracked:
                post.kind = "repeat"
            tracked.add(key)
        if post.kind not in WAKING_KINDS:
            post.to = ()
        posts[message.id] = post
    return list(posts.values())


def mentioned(usernames: tuple[str, ...] | list[str], post: Post, cast: Cast) -> tuple[Agent, ...]:
    agents = (cast.find(f"@{username.lower()}") for username in usernames)
    return tuple(dict.fromkeys(agent for agent in agents if agent and agent is not post.agent))


def read_address(post: Post, cast: Cast) -> None:
    message, header = post.message, parse_envelope(post.text)
    opening = OPENING_MENTIONS.match(post.text)
    first = message.mentions[0] if opening and message.mentions else ""
    if "to" in header:
        post.text = header["text"]
        post.kind, post.ref, post.task, post.status = (
            header.get(key, "") for key in ("kind", "id", "task", "status")
        )
        post.wants_reply = not header.get("reply")
        receiver = cast.find(header["to"]) or cast.find(f"@{first}")
        if not receiver and post.kind in WAKING_KINDS:
            receiver = cast.silent(header["to"], first)
        post.to = post.addressed = (
            (receiver,) if receiver and (post.kind or receiver is not post.agent) else ()
        )
    elif opening:
        if first.endswith("bot") and cast.is_unclaimed(first, post.agent):
            post.to += (cast.silent(f"@{first}", first),)
        post.addressed = tuple(
            a for a in mentioned(re.findall(r"\w+", opening[0]), post, cast) if a in post.to
        )
    if not (post.to or post.kind) and post.parent and post.parent.agent not in (None, post.agent):
        post.to = tuple(filter(None, [post.parent.agent]))


def read_content(post: Post, agents_names: tuple[str, ...]) -> None:
    opening = OPENING_MENTIONS.match(post.text)
    words = post.text[opening.end() :] if opening else post.text
    post.error = signs.error_in(words)
    post.polite = not (post.message.file or post.kind or post.error) and signs.is_polite(
        words, agents_names
    )
