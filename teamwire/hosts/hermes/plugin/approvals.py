"""The approvals that turns wait for: the person is called, and only listed people can answer."""

import threading
from typing import Any, NamedTuple

from teamwire.agent.keeper import Keeper
from teamwire.core.store import Record
from teamwire.core.team import without_tokens
from teamwire.protocol.addressing import Incoming
from teamwire.protocol.records import Kind, Turn

CHOICES = {"approve": "once", "deny": "deny"}  # by command


class Wait(NamedTuple):
    turn: Record
    session_key: str


class Approvals:
    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        self._people = keeper.team.people()
        self._waits: list[Wait] = []  # a turn's subagents may wait beside it
        self._lock = threading.Lock()

    def begin(self, wait: Wait, reason: str) -> None:
        """The command is left to Hermes's prompt, which masks the secrets in it."""
        turn = Turn.from_dict(wait.turn)
        if is_own_turn(wait.turn) and not turn.person:
            return  # a user whom only Hermes allows answers for their own turn
        with self._lock:
            is_first = not self._holds_up(wait.turn)
            self._waits.append(wait)
            if is_first:
                text = f"I need your approval ({reason}). Answer my prompt with /approve or /deny."
                self._keeper.call_person(wait.turn, without_tokens(self._keeper.team, text))

    def end(self, wait: Wait) -> None:
        with self._lock:
            if wait in self._waits:
                self._waits.remove(wait)
                if not self._holds_up(wait.turn):
                    self._keeper.person_came(wait.turn)

    def waits_in(self, message: Incoming) -> bool:
        place = (message.chat, "" if message.private else message.topic)
        turns = [wait.turn for wait in self._waits.copy()]
        return place in [
            ((turn["session"] or {}).get("chat_id"), turn["channel"]) for turn in turns
        ]

    def may_press(self, user_id: str, chat_id: str) -> bool:
        """Whether this user's press of an approval's button may reach Hermes."""
        chats = [(wait.turn["session"] or {}).get("chat_id") for wait in self._waits.copy()]
        return user_id in self._people or chat_id not in chats

    def take_answer(self, event: Any) -> bool:
        """True if this message has answered an approval, so that Hermes need not see it."""
        waits = [wait for wait in self._waits.copy() if is_same_place(wait.turn, event.source)]
        if not waits:
            return False
        if str(event.source.user_id) not in self._people:
            event.text = f"\u2060{event.text}"  # to Hermes, neither a command nor a "yes"
            return False
        choice = CHOICES.get(event.get_command())
        if not choice or _shares_session(waits[0].turn, event.source):
            return False
        from tools.approval import resolve_gateway_approval

        return bool(resolve_gateway_approval(waits[0].session_key, choice))

    def _holds_up(self, turn: Record) -> bool:
        return any(wait.turn["id"] == turn["id"] for wait in self._waits)


def is_own_turn(turn: Record) -> bool:
    """Whether it works for a person or a scheduled job, and no teammate woke it."""
    known = Turn.from_dict(turn)
    return known.woken_by_kind in ("", Kind.PERSON, Kind.REPORT) and not known.serves


def is_same_place(turn: Record, source: Any) -> bool:
    """By chat and topic, since Hermes may keep a session there for each user."""
    session = turn.get("session") or {}
    return (session.get("chat_id"), session.get("thread_id")) == (source.chat_id, source.thread_id)


def _shares_session(turn: Record, source: Any) -> bool:
    """Outside a thread, Hermes has a session for each user, and looks only in the speaker's."""
    return bool(source.thread_id) or str(turn["session"].get("user_id")) == str(source.user_id)
