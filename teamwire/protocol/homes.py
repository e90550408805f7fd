"""Where a task began, and who began it. Every request and every turn of the task carries that."""

from teamwire.protocol.records import Message, Turn


def inherit_home(heir: Message | Turn, source: Message | Turn) -> None:
    for name in "home", "person", "home_chat":
        if value := getattr(source, name):
            setattr(heir, name, value)
