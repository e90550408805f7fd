"""Gives each task a session of its own in Hermes, so that it does not pay for earlier ones.

Hermes keys a session by chat and topic. A source that names a task gets a longer key.
"""

import sys
import time
from collections.abc import Callable, Collection, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from teamwire.core.records import Keyed, Record
from teamwire.core.team import Team
from teamwire.core.text import digest
from teamwire.hermes.patches import patch
from teamwire.protocol.budgets import DAY, HOUR

FIELD = "chat_id_alt"  # of a source. Neither platform uses it, and Hermes stores it
MARK = "task-"
BUILDERS_OF_KEYS = "gateway.session", "gateway.platforms.base", "gateway.run"
TALKING_SECONDS = 15 * 60  # a person who spoke so lately is still in that conversation
FOLLOW_UP_SECONDS = HOUR
KEPT_SECONDS = 30 * DAY
MOST_KEPT = 100  # in one topic. Hermes rewrites its whole list of sessions at each new one
NO_FOLDER = (None, "", ".", "auto", "cwd")  # in Hermes's settings
CENTURY = 36500  # days


def in_task(session: Record, task: str) -> Record:
    return session | {FIELD: f"{MARK}{task}"} if task else session


def move_to(source: Any, session: Record | None) -> None:
    """Hermes made this source of a person's message, and knows nothing of tasks."""
    setattr(source, FIELD, (session or {}).get(FIELD))


def is_same_session(session: Record | None, source: Any) -> bool:
    """For two of one topic."""
    return (session or {}).get(FIELD) == getattr(source, FIELD, None)


def task_in(conversation: str) -> str:
    """By a session's key. Empty for a person's own conversation."""
    return conversation.partition(f":{MARK}")[2]


def key_sessions_by_task() -> None:
    for module in map(sys.modules.get, BUILDERS_OF_KEYS):
        patch(module, "build_session_key", _key_with_task)


def _key_with_task(build_key: Callable[..., str], source: Any, **options: Any) -> str:
    """A task's session is the same whoever speaks in it."""
    mark = str(getattr(source, FIELD, ""))
    if not mark.startswith(MARK):
        return build_key(source, **options)
    return f"{build_key(source, **options | {'group_sessions_per_user': False})}:{mark}"


class LastWords(Keyed):
    """Where a person last spoke in a topic. The key stands for that topic."""

    FOLDER = "last-words"

    task: str = ""  # whose session it was, if not their own
    at: float = 0
    has_own: bool = False  # they have a conversation of their own there


def topic_key(place: Record) -> str:
    """Outside a thread, Hermes has a conversation for each person."""
    return digest(str(place["chat_id"]), str(place.get("thread_id") or place.get("user_id")))


def task_meant(
    ages: Mapping[str, float], last: LastWords, quoted: str, running: str, is_worker: bool
) -> str:
    """The task in whose session a person's words belong. Empty for their own conversation.

    `ages` has the seconds since each session in that topic was used, by task.
    """
    if replied_to := next((task for task in ages if task and task in quoted), ""):
        return replied_to
    latest = last_task(ages, FOLLOW_UP_SECONDS)
    is_talking = abs(time.time() - last.at) < TALKING_SECONDS
    if is_talking and (not last.task or quoted or (is_worker and last.task == latest)):
        return last.task
    if not is_worker:
        return ""
    return running if last.has_own else running or latest


def last_task(ages: Mapping[str, float], within: float) -> str:
    recent = (task for task in ages if task and ages[task] < within)
    return min(recent, key=ages.__getitem__, default="")


class Sessions:
    """Hermes's own store is the only record of them, so they outlast a restart."""

    def __init__(self, store: Any, source_of: Callable[[Record], Any]) -> None:
        self._store = store
        self._source_of = source_of

    def ages(self, place: Record) -> dict[str, float]:
        return {task: _age_of(entry) for task, entry in self._entries(place).items()}

    def open(self, session: Record, source: Any, open_tasks: Collection[str]) -> None:
        """For a key that it does not know, Hermes would revive its user's last session there."""
        name = self._name_of(session)
        entries = self._entries(session)
        if task_in(name) in entries:
            self._store.update_session(name)
        elif task_in(name) or entries:
            self._store.get_or_create_session(source, force_new=True)
            self._clear([entries[task] for task in entries if task and task not in open_tasks])

    def enter(self, session: Record, folder: str) -> None:
        """Relative paths start there, until a `cd`. The file tools look it up by another name."""
        from tools.terminal_tool import get_session_cwd, record_session_cwd

        key = self._name_of(session)
        folder = get_session_cwd(key) or folder
        for name in key, self._store.peek_session_id(key):
            record_session_cwd(name, folder)

    def _name_of(self, session: Record) -> str:
        """In a shared gateway of 0.19, the adapter's name for it lacks the profile."""
        return str(self._store._generate_session_key(self._source_of(session)))

    def _entries(self, place: Record) -> dict[str, Any]:
        """Of one topic, by task, the latest first."""
        own = self._name_of(place | {FIELD: None})
        of_tasks = self._name_of(place | {FIELD: MARK})
        return {
            task_in(entry.session_key): entry
            for entry in self._store.list_sessions()
            if entry.session_key == own or entry.session_key.startswith(of_tasks)
        }

    def _clear(self, finished: list[Any]) -> None:
        """Once a session has ended, Hermes's own settings say how long its transcript is kept."""
        for place_in_line, entry in enumerate(finished, 1):
            if place_in_line >= MOST_KEPT or _age_of(entry) > KEPT_SECONDS:
                entry.updated_at = datetime(1900, 1, 1)  # Hermes drops a session only by its age
                if self._store.prune_old_entries(CENTURY) and self._store._db:
                    self._store._db.end_session(entry.session_id, "task_finished")


def works_in_own_project(team: Team) -> bool:
    """Whether the user has told Hermes where to work."""
    from hermes_cli.config import load_config, load_env

    env = load_env()
    terminal = load_config().get("terminal") or {}
    named = terminal.get("cwd"), env.get("TERMINAL_CWD"), env.get("MESSAGING_CWD")
    shared = team.resolve(team.get("TEAM_SHARED_DIR"))
    return any(name not in NO_FOLDER and Path(name).expanduser() != shared for name in named)


def _age_of(entry: Any) -> float:
    return float(time.time() - entry.updated_at.timestamp())
