"""Which turn a tool call comes from, also when a subagent makes it after that turn has ended."""

from __future__ import annotations

import contextvars
from dataclasses import dataclass

from teamwire.core.store import Record
from teamwire.hosts.hermes.plugin.member import Member

MOST_KEPT = 1000  # Hermes does not report every end, so the oldest are forgotten


@dataclass
class Caller:
    member: Member
    turn: Record
    last_words: str = ""  # of its own model's latest answer, even one that calls a tool


# Set for as long as a tool runs.
current_caller: contextvars.ContextVar[Caller | None] = contextvars.ContextVar(
    "caller", default=None
)
# By Hermes's id for a turn, or for a subagent's session. A context variable could not do this:
# Hermes 0.19 gives a subagent's thread none, and later ones give each hook a copy.
_callers: dict[str, Caller] = {}


def remember_caller(hermes_id: str, caller: Caller | None) -> None:
    if hermes_id and caller:
        _callers[hermes_id] = caller
    for oldest in list(_callers)[:-MOST_KEPT]:
        _callers.pop(oldest, None)


def caller_of(hermes_id: str) -> Caller | None:
    """A call with no id was made by another tool, as `execute_code` does, and is that tool's."""
    return _callers.get(hermes_id) if hermes_id else current_caller.get()
