"""All that was said for one task, in order."""

from collections.abc import Iterator, Mapping

from teamwire.agent.board.tasks import Task
from teamwire.core.store import Record
from teamwire.operator.status.boards import Boards
from teamwire.operator.status.messages import KEPT_TEXT, Messages
from teamwire.protocol.records import Kind, Message, key_of
from teamwire.setup.words import one_line


def history_of(task_id: str, by_agent: Mapping[str, Messages], boards: Boards) -> list[Record]:
    """Where several know of a message, its sender's record counts, and then its receiver's."""
    task = boards.find(task_id)
    events = dict(_overheard(task)) if task else {}
    received = [message for own in by_agent.values() for message in own.received.values()]
    sent = [message for own in by_agent.values() for message in own.sent.values()]
    for message in [*received, *sent]:
        if message.task == task_id:
            ends = message.sender, message.receiver
            events[message.key] = _event(message.at, *ends, _what(message), message.text)
    return sorted(events.values(), key=lambda event: event["at"])


def _overheard(task: Task) -> Iterator[tuple[str, Record]]:
    if task.words:
        yield task.id, _event(task.began_at, "person", task.owner, "task", task.words)
    for handoff in task.handoffs:
        asker, worker = handoff.sender, handoff.receiver
        yield handoff.key, _event(handoff.asked_at, asker, worker, "request", handoff.text)
        if not handoff.is_open:
            ending = _event(handoff.since, worker, asker, str(handoff.state), handoff.answer)
            yield key_of(Kind.RESULT, worker, asker, handoff.id), ending


def _what(message: Message) -> str:
    if message.kind == Kind.REQUEST:
        return "request"
    if message.cancelled:
        return "cancelled"
    return "failed" if message.failed else "done"


def _event(at: float, sender: str, receiver: str, what: str, text: str) -> Record:
    shown = one_line(text, KEPT_TEXT - 1)  # so that a text that was cut says so
    return {"at": at, "from": sender, "to": receiver, "what": what, "text": shown}
