"""What every search of the chat reports."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from teamwire.operator.report.posts import Post
from teamwire.setup.words import counted, duration


class Evidence(NamedTuple):
    label: str  # what the post shows
    post: Post


@dataclass(kw_only=True)
class Finding:
    kind: str
    title: str
    detail: str
    remedy: str
    posts: list[Post]  # all that it is made of, in order
    evidence: list[Evidence]
    trigger: Post | None = None


def authors(posts: Iterable[Post]) -> list[str]:
    return list(dict.fromkeys(post.author for post in posts))


def time_taken(posts: Sequence[Post]) -> str:
    return duration(posts[-1].at - posts[0].at)


def size_in_words(posts: Sequence[Post]) -> str:
    return f"{counted(len(posts), 'message')} in {time_taken(posts)}"
