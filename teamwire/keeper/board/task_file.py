"""A task's folder, and its file there. Code owns the part between two marks, and nothing else."""

import contextlib
import fcntl
import logging
import os
import re
import time
from collections.abc import Iterable
from pathlib import Path

from teamwire.core.files import make_folder, open_private
from teamwire.core.team import Team
from teamwire.core.text import random_id
from teamwire.keeper.board import wording
from teamwire.keeper.board.tasks import Handoff, Task
from teamwire.protocol.commands import TASK_ID

log = logging.getLogger("teamwire")

BEGIN = b"<!-- teamwire:begin (this part is rewritten; put notes below it) -->\n"
END = b"<!-- teamwire:end -->\n"
FRESH_NOTES = b"\n## Notes\n\n"
OUR_PART = re.compile(
    rb"^<!-- teamwire:begin(?:(?!^<!--).)*^<!-- teamwire:end -->\r?\n?", re.S | re.M
)
MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~#$]")
NAME_ROOM = 40  # characters, each of up to four bytes
TRIES = 3


def write_task_files(team: Team, tasks: Iterable[Task]) -> None:
    """A folder that is missing or cannot be written stops nothing else."""
    for task in filter(_title, tasks):
        try:
            if folder := make_task_folder(team, task):
                file = folder / file_name(task)
                with contextlib.suppress(FileNotFoundError):  # where earlier releases kept it
                    if not file.exists():
                        (folder.parent / file.name).rename(file)
                _rewrite(file, page(task).encode())
        except OSError as error:
            log.warning("Teamwire could not write the file of task %s: %s", task.id, error)


def find_task_folder(team: Team, task_id: str) -> Path | None:
    """By the end of its name, since agents may know a task by different titles."""
    shared = _shared_folder(team, task_id)
    return min(shared.glob(f"*_{task_id}/"), default=None) if shared else None


def make_task_folder(team: Team, task: Task) -> Path | None:
    """Unless it exists. Agents take turns at this, so that no two make one each."""
    shared = _shared_folder(team, task.id)
    if not shared:
        return None
    lock = os.open(shared, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some network disks cannot lock a folder
            fcntl.flock(lock, fcntl.LOCK_EX)
        words = "" if task.is_private else _words(task.title)
        folder = find_task_folder(team, task.id) or shared / f"{words or 'task'}_{task.id}"
        make_folder(folder)
        return folder
    finally:
        os.close(lock)


def _shared_folder(team: Team, task_id: str) -> Path | None:
    """None for the task that all untracked messages share."""
    shared = team.get("TEAM_SHARED_DIR")
    return team.resolve(shared).absolute() if shared and re.fullmatch(TASK_ID, task_id) else None


def file_name(task: Task) -> str:
    return "_".join(filter(None, ["task", _words(_title(task)), task.id])) + ".md"


def _words(title: str) -> str:
    """Only the title's letters and digits, so that it can name no other place."""
    return "_".join(re.findall(r"[^\W_]+", title.lower()))[:NAME_ROOM].rstrip("_")


def _title(task: Task) -> str:
    """Every agent reads it, so a private task is named by what was handed on, once anything is."""
    handed_on = (handoff.text for handoff in task.handoffs if handoff.text)
    return next(handed_on, "") if task.is_private else task.title


def page(task: Task) -> str:
    facts = [
        f"Task {task.id}, given to {task.owner} on {_moment(task.began_at)}",
        "Open" if task.is_open else wording.ending(task),
        *(f"{agent} needs the person: {what}" for agent, what in task.waiting.items()),
        wording.tally(task),
        wording.usage(task),
    ]
    lines = [
        f"# {_escaped(_title(task))}",
        "",
        *(f"- {_escaped(fact)}" for fact in facts if fact),
        "",
        "| Asked | From | To | Subtask | Progress | Result |",
        "| --- | --- | --- | --- | --- | --- |",
        *map(_row, task.handoffs),
    ]
    return "\n".join(lines) + "\n\n"


def with_our_part(old: bytes, ours: bytes) -> bytes:
    """If the marks are gone, all that the file holds counts as notes."""
    block = BEGIN + ours + END
    if found := OUR_PART.search(old):
        return old[: found.start()] + block + old[found.end() :]
    return block + FRESH_NOTES + old


def _row(handoff: Handoff) -> str:
    asked = _moment(handoff.asked_at)
    cells = asked, handoff.sender, handoff.receiver, handoff.text, handoff.state, handoff.answer
    return f"| {' | '.join(map(_escaped, cells))} |"


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def _escaped(text: str) -> str:
    return MARKDOWN.sub(r"\\\g<0>", text)


def _rewrite(path: Path, ours: bytes) -> None:
    """The agent may add a note at any moment, so the file is read again just before the rename."""
    draft = path.with_name(f".{random_id(12)}.tmp")
    try:
        for _ in range(TRIES):
            old = _content(path)
            new = with_our_part(old, ours)
            if new == old:
                return
            with open_private(draft, "wb") as out:
                out.write(new)
                out.flush()
                os.fsync(out.fileno())
            if _content(path) == old:
                draft.replace(path)
                return
    finally:
        draft.unlink(missing_ok=True)


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""
