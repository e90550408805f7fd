"""Keeps trying to fetch the files that a message came with, and records how that went."""

import shutil
import time
from pathlib import Path
from typing import NamedTuple

from teamwire.agent.rest import Alarm
from teamwire.core.errors import TeamError
from teamwire.core.files import write_whole
from teamwire.core.team import Team
from teamwire.fetching import Whole, fetch_whole, folder_of
from teamwire.guard import Guard
from teamwire.protocol.packing import TEXT_FILE
from teamwire.protocol.records import Kind, Received
from teamwire.protocol.wording import attachment_remark, long_text_remark, lost_file_remark

LONGEST_INLINE = 100_000  # characters; more would fill a model's context, so it is given as a file
OPENING_OF_LONG_TEXT = 4000
MOST_TRIES = 20  # about a quarter of an hour
MOST_TRIES_FOR_PERSON = 6  # who is waiting, and can send it again


class Fetched(NamedTuple):
    text: str
    remarks: str
    whole_text: str = ""  # its path, if `text` is only the opening


def fetch_if_due(guard: Guard, item: Received, alarm: Alarm) -> bool:
    """One try for a message that waits for its file. True if it waits no longer."""
    longest_wait = guard.team.number("TEAM_REPEAT_SECONDS")
    if alarm.still_waits(item.fetch_at, longest_wait):
        return False
    outcome = _try_fetch(guard.team, item)
    with guard.locked():
        latest = guard.journal.load(type(item), item.key)
        if not latest or latest.text != item.text:  # more of it has come meanwhile
            return False
        if isinstance(outcome, Fetched):
            _note_success(latest, outcome)
        else:
            _note_failure(latest, outcome, longest_wait)
        guard.journal.save(latest)
    return latest.fetched


def _try_fetch(team: Team, item: Received) -> Fetched | str:
    """What was fetched, or else why not."""
    folder = folder_of(team.store, item)
    try:
        return _as_handed_over(fetch_whole(team, item), folder)
    except TeamError as error:
        return str(error)
    except OSError as error:
        shutil.rmtree(folder, ignore_errors=True)  # the room is needed to record this
        return f"it could not be saved: {error.strerror}"


def _as_handed_over(whole: Whole, folder: Path) -> Fetched:
    remarks = "".join(map(attachment_remark, whole.paths))
    if len(whole.text) <= LONGEST_INLINE:
        return Fetched(whole.text, remarks)
    path = folder / TEXT_FILE
    write_whole(path, whole.text.encode())
    remarks = long_text_remark(len(whole.text), str(path)) + remarks
    return Fetched(whole.text[:OPENING_OF_LONG_TEXT], remarks, str(path))


def _note_success(item: Received, fetched: Fetched) -> None:
    item.fetched = True
    item.text = fetched.text
    item.remarks = fetched.remarks
    if fetched.whole_text:
        item.whole_text = fetched.whole_text


def _note_failure(item: Received, cause: str, longest_wait: float) -> None:
    item.fetches += 1
    if item.fetches < (MOST_TRIES_FOR_PERSON if item.is_from_person else MOST_TRIES):
        item.fetch_at = time.time() + min(2**item.fetches, longest_wait)
        return
    item.fetched = True
    item.fetch_problem = cause
    # The opening of a text must never pass for the whole. The remark is made part of the text,
    # since some hosts hand over nothing else.
    whole_text = "" if item.body in ("text", "zip") else item.text
    item.text = lost_file_remark(cause) + whole_text
    if item.kind == Kind.RESULT and not item.is_from_person:
        item.status = "failed"
