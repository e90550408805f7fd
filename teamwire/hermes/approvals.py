"""The approvals that turns wait for: the person is called, and only listed people can answer."""

import re
import threading
from collections import deque
from typing import Any, NamedTuple

from teamwire.core.team import without_tokens
from teamwire.hermes.events import words_of
from teamwire.hermes.sessions import is_same_session
from teamwire.keeper.keeper import Keeper
from teamwire.protocol.addressing import Incoming
from teamwire.protocol.envelope import MENTION
from teamwire.protocol.records import Kind, Received, State, Turn
from teamwire.protocol.turns import served_by

CHOICES = {"approve": "once", "deny": "deny"}  # by command


class PendingApproval(NamedTuple):
    turn: Turn
    session_key: str


class Approvals:
    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        self._people = keeper.team.people()
        self._waits: list[PendingApproval] = []  # a turn's subagents may wait beside it
        self._lock = threading.Lock()

    def begin(self, wait: PendingApproval, reason: str) -> None:
        """The command is left to Hermes's prompt, which masks the secrets in it."""
        turn = wait.turn
        if is_own_turn(wait.turn) and not turn.person:
            return  # a user whom only Hermes allows answers for their own turn
        with self._lock:
            is_first = not self._holds_up(wait.turn)
            self._waits.append(wait)
            if is_first:
                text = f"I need your approval ({reason}). Answer my prompt with /approve or /deny."
                self._keeper.call_person(wait.turn, without_tokens(self._keeper.team, text))

    def end(self, wait: PendingApproval) -> None:
        with self._lock:
            if wait in self._waits:
                self._waits.remove(wait)
                if not self._holds_up(wait.turn):
                    self._keeper.person_came(wait.turn)

    def waiting_turns(self) -> list[Turn]:
        return [wait.turn for wait in self._waits.copy()]

    def waits_in(self, message: Incoming) -> bool:
        place = (message.chat, "" if message.private else message.topic)
        turns = self.waiting_turns()
        return place in [((turn.session or {}).get("chat_id"), turn.channel) for turn in turns]

    def may_press(self, user_id: str, chat_id: str) -> bool:
        """Whether this user's press of an approval's button may reach Hermes."""
        chats = [(turn.session or {}).get("chat_id") for turn in self.waiting_turns()]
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

    def _holds_up(self, turn: Turn) -> bool:
        return any(wait.turn.id == turn.id for wait in self._waits)


def is_own_turn(turn: Turn) -> bool:
    """Whether it works for a person or a scheduled job, and no teammate woke it."""
    return turn.woken_by_kind in ("", Kind.PERSON, Kind.REPORT) and not turn.serves


def is_same_place(turn: Turn, source: Any) -> bool:
    """By chat and topic, since Hermes may keep a session there for each user."""
    session = turn.session or {}
    return (session.get("chat_id"), session.get("thread_id")) == (source.chat_id, source.thread_id)


def _shares_session(turn: Turn, source: Any) -> bool:
    """Outside a thread, Hermes has a session for each user, and looks only in the speaker's."""
    return bool(source.thread_id) or str((turn.session or {}).get("user_id")) == str(source.user_id)


# --- Commands ---
# What a person says to Hermes itself, which must not wait for a turn: commands and approvals.

OPENING_MENTIONS = re.compile(rf"\A\s*+(?:{MENTION}[\s,:]*+)*+")
COMMAND = re.compile(r"/([\w-]+)(?:@\w+)?(?:\s|\Z)")
MOST_STOPS_KEPT = 100
STOP_COMMANDS = "stop", "new", "reset"
WORDS_BY_COMMAND = {
    "/approve": "approve,yes,ok,okay,confirm,y,👍",
    "/deny": "deny,no,reject,cancel,n,👎",
    "/approve always": "always,approve always,always approve",
    "/approve session": "session,approve session,session approve",
}


def is_hermes_command(text: str) -> bool:
    """Not /queue or a skill's command, which are words for a turn."""
    command = COMMAND.match(text)
    if not command:
        return False
    try:
        from hermes_cli.commands import resolve_command
    except ImportError:
        return True
    known = resolve_command(command[1].lower())
    return bool(known) and known.name != "queue"


class Commands:
    def __init__(self, keeper: Keeper, approvals: Approvals) -> None:
        self._keeper = keeper
        self._approvals = approvals
        self._journal = keeper.journal
        self._stops: deque[object] = deque(maxlen=MOST_STOPS_KEPT)

    def command_in(self, message: Incoming, gateway: Any) -> str:
        """The command that this message is, or that it means while an approval waits there."""
        words = OPENING_MENTIONS.sub("", message.text)
        if is_hermes_command(words):
            return words_of(Received(text=OPENING_MENTIONS.sub("", message.content)))
        if not self._approvals.waits_in(message):
            return ""
        translated: dict[str, tuple[str, str]] = getattr(
            gateway, "_plaintext_approval_words", dict
        )()
        commands = {word: f"/{' '.join(command)}".strip() for word, command in translated.items()}
        for command, listed in WORDS_BY_COMMAND.items():
            commands |= dict.fromkeys(listed.split(","), command)
        return commands.get(words.strip().lower(), "")

    def take(self, event: Any) -> bool:
        """Note what the keeper must know of an event. True if Hermes need not see it."""
        is_listed = str(event.source.user_id) in self._keeper.team.people()
        if is_listed and event.get_command() in STOP_COMMANDS:
            self._note_stop(event)
        return self._approvals.take_answer(event)

    def _note_stop(self, event: Any) -> None:
        """Only this tells a person's stop from a shutdown, after which the turn runs again."""
        source = event.source
        identity = source.chat_id, event.message_id or event.timestamp
        if identity in self._stops:  # what comes while Hermes starts, it hands over once more
            return
        self._stops.append(identity)
        # Outside a thread, Hermes has a session for each person.
        others = set() if source.thread_id else {*self._keeper.team.people()} - {source.user_id}
        stopped = [
            turn
            for turn in self._journal.all(Turn)
            if is_same_place(turn, source)
            and is_same_session(turn.session, source)
            and (turn.session or {}).get("user_id") not in others
        ]
        if not stopped and event.get_command() == "stop":
            first = self._waiting_there(event, others)[:1]
            stopped = [Turn(item=item.key, serves=served_by(item)) for item in first]
        for turn in stopped:
            self._keeper.note_stop(turn)

    def _waiting_there(self, event: Any, others: set[str]) -> list[Received]:
        """The first would be running, but for a restart."""
        source = event.source
        there = [
            item
            for item in self._journal.each(Received, state=State.QUEUED)
            if (item.channel or item.origin_chat) == (source.thread_id or source.chat_id)
            and not (item.kind == Kind.PERSON and item.person in others)
        ]
        said = (item for item in there if item.kind == Kind.PERSON)
        last = int(event.message_id or 0)
        earlier = [item for item in said if not last or int(item.message_id or 0) < last]
        return [item for item in there if item.starts] or earlier
