"""Where a task began, and who began it. Every request and every turn of the task carries that."""

from teamwire.core.text import digest
from teamwire.protocol.addressing import Incoming
from teamwire.protocol.records import Message, Turn


def fingerprint_of(message: Incoming) -> str:
    """A person's private chats with two bots have one id, and may number their messages alike."""
    mark = digest(message.chat, message.id)
    return digest(mark, message.numbered_by) if message.numbered_by else mark


def task_begun_by(message: Incoming) -> str:
    """The id of a person's task. In the group, every agent works out the same."""
    return fingerprint_of(message)[:8]


def inherit_home(heir: Message | Turn, source: Message | Turn) -> None:
    for name in "home", "person", "home_chat", "owns_task":
        if value := getattr(source, name):
            setattr(heir, name, value)
