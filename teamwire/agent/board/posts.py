"""Makes the board's words into a post for people, which wakes no agent and rings no phone."""

import re
import time

from teamwire.core.team import Team
from teamwire.platforms.registry import editor_for
from teamwire.protocol.records import Kind, OutboxPost

WORD_JOINER = "\u2060"


def as_text(team: Team, words: str) -> str:
    """They quote people and models, so nothing in them may mention anybody or act as markup."""
    return editor_for(team).literal(re.sub(r"@(?=[\w!&])", f"@{WORD_JOINER}", words))


def plain_post(team: Team, key: str, text: str, topic: str, private_chat: str) -> OutboxPost:
    now = time.time()
    return OutboxPost(
        key=key,
        kind=Kind.NOTICE,
        sender=team.me,
        receiver=team.me,
        plain=True,
        text=text,
        topic=topic or team.topic(team.me),
        private=private_chat,
        at=now,
        attempts=0,
        retry_at=now,
    )
