"""What a gate does: get in front of one of Hermes's platform adapters, and name a place."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple

from teamwire.core.store import Record
from teamwire.core.team import Team
from teamwire.hosts.hermes.plugin.backlog import Backlog

# `admit` is for a command, and also overrules Hermes's own filter of topics.
Decision = Literal["drop", "pass", "admit"]


class Ruling(NamedTuple):
    decision: Decision
    content: str = ""  # of what is admitted: the words that Hermes is to read


Judge = Callable[[Record, bool], Awaitable[Ruling]]  # the raw message, and whether a bot sent it
MayPress = Callable[[str, str], bool]  # an approval's button, by the ids of the user and the chat


class Gate:
    """Shows `judge` each message before Hermes sees it.

    `client` is the platform library's own. It is None on Hermes 0.19, which has yet to build it.
    """

    hears_menu = False  # whether a command from the bot's menu is a message that every agent gets

    def __init__(
        self,
        team: Team,
        adapter: Any,
        client: Any,
        judge: Judge,
        may_press: MayPress,
        backlog: Backlog,
    ) -> None:
        self.team = team
        self.adapter = adapter
        self.client = client
        self.judge = judge
        self.may_press = may_press
        self.backlog = backlog

    def install(self) -> None:
        raise NotImplementedError

    def place(self, channel: str) -> Record:
        """The fields of Hermes's session source for a topic or channel of the team."""
        raise NotImplementedError

    async def read_backlog(self) -> None:
        """Return once all that was posted while the bot was down has been judged."""
        raise NotImplementedError

    async def wait_for_quiet(self) -> None:
        """Return once all that has been posted so far has been judged."""
        raise NotImplementedError

    async def replay(self, update: Record, words: str) -> bool:
        """Have the adapter read a person's message, with these words. False if it declines."""
        raise NotImplementedError

    def is_in_journal(self, event: Any) -> bool:
        """Whether Hermes made this event of a message that came before the gate was in place."""
        return False
