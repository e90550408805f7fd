"""What a person says to Hermes itself, which must not wait for a turn: commands and approvals."""

import re
from typing import Any

from teamwire.agent.keeper import Keeper
from teamwire.hosts.hermes.plugin.approvals import Approvals, is_same_place
from teamwire.hosts.hermes.plugin.events import words_of
from teamwire.protocol.addressing import Incoming
from teamwire.protocol.envelope import MENTION
from teamwire.protocol.records import Kind, Received, State, Turn
from teamwire.protocol.turns import served_by

OPENING_MENTIONS = re.compile(rf"\A\s*+(?:{MENTION}[\s,:]*+)*+")
COMMAND = re.compile(r"/([\w-]+)(?:@\w+)?(?:\s|\Z)")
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
        self._journal = keeper.guard.journal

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
        # Outside a thread, Hermes has a session for each person.
        others = set() if source.thread_id else {*self._keeper.team.people()} - {source.user_id}
        stopped = [
            turn.to_dict()
            for turn in self._journal.all(Turn)
            if is_same_place(turn.to_dict(), source)
            and (turn.session or {}).get("user_id") not in others
        ]
        if not stopped and event.get_command() == "stop":
            first = self._waiting_there(event, others)[:1]
            stopped = [{"item": item.key, "serves": served_by(item)} for item in first]
        for turn in stopped:
            self._keeper.note_stop(turn)

    def _waiting_there(self, event: Any, others: set[str]) -> list[Received]:
        """The first would be running, but for a restart."""
        source = event.source
        there = [
            item
            for item in self._journal.all(Received)
            if item.state == State.QUEUED
            and (item.channel or item.home_chat) == (source.thread_id or source.chat_id)
            and not (item.kind == Kind.PERSON and item.person in others)
        ]
        said = (item for item in there if item.kind == Kind.PERSON)
        last = int(event.message_id or 0)
        earlier = [item for item in said if not last or int(item.message_id or 0) < last]
        return [item for item in there if item.starts] or earlier
