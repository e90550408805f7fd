"""Who speaks in a chat, and which of them are agents: by the team file, or else by a guess."""

import re
from dataclasses import dataclass

from teamwire.core.team import Team
from teamwire.operator.report import guesses
from teamwire.platforms.exports import Account, ExportedChat
from teamwire.setup.words import one_line

LONGEST_NAME = 40


@dataclass(eq=False)
class ChatAgent:
    name: str
    id: str  # empty for one that is called and never speaks
    username: str = ""
    guessed: bool = True


class Participants:
    """An alias is a way to call an agent: its @username, or its name in an envelope."""

    def __init__(self, chat: ExportedChat, team: Team | None) -> None:
        self.display_names = {message.sender: message.sender_name for message in chat.messages}
        self.agents_by_id: dict[str, ChatAgent] = {}
        self._agents_by_alias: dict[str, ChatAgent] = {}
        self.team: Team | None = None  # only if one of its bots speaks here
        if team and any(team.bot_id(name) in self.display_names for name in team.names):
            self.team = team
            self._add_team(team)
        people = re.findall(r"\d+", team.get("TEAM_HUMANS")) if team else []
        if chat.accounts is None:
            self._add_guesses(chat, people)
        else:
            self._add_bots(chat, chat.accounts, people)
        for agent in self.agents_by_id.values():
            self._agents_by_alias.setdefault(agent.name.lower(), agent)

    @property
    def agents(self) -> list[ChatAgent]:
        return list(dict.fromkeys([*self.agents_by_id.values(), *self._agents_by_alias.values()]))

    def name_of(self, sender: str) -> str:
        if sender in self.agents_by_id:
            return self.agents_by_id[sender].name
        display_name = one_line(self.display_names[sender], LONGEST_NAME)
        return display_name or f"Account {one_line(sender, LONGEST_NAME)}".strip()

    def find(self, alias: str) -> ChatAgent | None:
        return self._agents_by_alias.get(alias)

    def is_unclaimed(self, username: str, caller: ChatAgent | None) -> bool:
        """True if the username cannot be that of any agent who speaks."""
        others = (agent for agent in self.agents_by_id.values() if agent is not caller)
        return not self.find(f"@{username}") and all(agent.username for agent in others)

    def add_silent_agent(self, alias: str, username: str) -> ChatAgent:
        """Add one that is known only from being called."""
        agent = self.find(f"@{username}") or ChatAgent(one_line(alias, LONGEST_NAME), "", username)
        self._agents_by_alias[alias] = agent
        if username:
            self._agents_by_alias[f"@{username}"] = agent
        return agent

    def _add_team(self, team: Team) -> None:
        for name in team.names:
            agent = ChatAgent(name, team.bot_id(name), guessed=False)
            self.agents_by_id[agent.id] = agent
            self._add_alias(name, agent)
            if team.get(f"{name}_USERNAME"):
                self._add_alias(f"@{team.username(name).lower()}", agent)

    def _add_guesses(self, chat: ExportedChat, people: list[str]) -> None:
        aliases = guesses.senders_by_alias(chat, self.display_names)
        new_aliases = {alias: sender for alias, sender in aliases.items() if not self.find(alias)}
        bots = guesses.evident_bots(chat, self.display_names) | set(new_aliases.values())
        for sender in self.display_names:
            is_settled = sender in people or sender in self.agents_by_id
            if sender in bots and not is_settled:
                self.agents_by_id[sender] = ChatAgent(self.name_of(sender), sender)
        for alias, sender in new_aliases.items():
            if sender in self.agents_by_id:
                self._add_alias(alias, self.agents_by_id[sender])

    def _add_bots(
        self, chat: ExportedChat, accounts: dict[str, Account], people: list[str]
    ) -> None:
        """The export says who is a bot. Only the names in envelopes are left to guess."""
        for user_id, account in accounts.items():
            if account.is_bot and user_id not in people and user_id not in self.agents_by_id:
                name = one_line(account.name, LONGEST_NAME) or f"Account {user_id}"
                self.agents_by_id[user_id] = ChatAgent(name, user_id)
            if user_id in self.agents_by_id:
                self._add_alias(f"@{account.username}", self.agents_by_id[user_id])
        for alias, sender in guesses.aliases_by_envelopes(chat.messages):
            if sender in self.agents_by_id and not self.find(alias):
                self._add_alias(alias, self.agents_by_id[sender])

    def _add_alias(self, alias: str, agent: ChatAgent) -> None:
        self._agents_by_alias[alias] = agent
        if alias.startswith("@") and not agent.username:
            agent.username = alias.removeprefix("@")
