"""What a cancel covers, and the note that carries one to a peer."""

import re
from collections.abc import Collection

from teamwire.core.text import digest
from teamwire.protocol.records import Kind, Message, Sent, Turn, key_of

TASK_ID = "[0-9a-f]{8}"


def may_be_cancelled(subject: str) -> bool:
    """Not the task that all untracked messages share, which would silence their senders."""
    return bool(re.fullmatch(TASK_ID, subject)) or "." in subject


def subjects_of(work: Message | Turn) -> list[str]:
    """The keys under which a cancel covers it, the widest first."""
    if isinstance(work, Turn):
        subjects = [work.task, work.serves, work.item]
    elif work.kind in (Kind.RESULT, Kind.OVERDUE):
        asked = key_of(Kind.REQUEST, work.receiver, work.sender, work.id)
        subjects = [work.task, work.serves, asked, work.key]
    else:
        subjects = [work.task, work.serves, work.key]
    return [subject for subject in subjects if may_be_cancelled(subject)]


def covering(cancelled: Collection[str], work: Message | Turn) -> str:
    """The widest of these subjects that covers it, if any."""
    return next((subject for subject in subjects_of(work) if subject in cancelled), "")


def cancel_note(request: Sent, now: float, whole_task: bool = False) -> Sent:
    """A note, since a released guard would take any new kind with a mention for a result."""
    note_id = digest("cancel", request.id)
    what = f"Task {request.task} is cancelled, and with it" if whole_task else "I withdraw"
    return Sent(
        key=key_of(Kind.NOTE, request.sender, request.receiver, note_id),
        kind=Kind.NOTE,
        id=note_id,
        sender=request.sender,
        receiver=request.receiver,
        task=request.task,
        cancels=request.id,
        scope="task" if whole_task else "",
        channel=request.channel,
        text=f"{what} request {request.id}. Stop work on it.",
        at=now,
        attempts=0,
    )
