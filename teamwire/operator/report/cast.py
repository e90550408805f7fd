"""Who is an agent. An export has no usernames and no bot flag, so what the team file leaves open is guessed."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from teamwire.core.team import Team
from teamwire.operator.report.export import Chat, Message
from teamwire.operator.report.signs import CURSORS, GATEWAY_NOTICE
from teamwire.protocol.envelope import parse_envelope
from teamwire.setup.words import one_line

BOT_NAME = re.compile(r"(?:[\s_-][Bb]ot|[a-z0-9]Bot|[\s_-]BOT)$")  # and not Talbot
ANSWER_SECONDS, ANSWER_MESSAGES = 300, 8  # how soon a bot speaks after its mention
MOST_MENTIONS = 50  # read from one message


@dataclass(eq=False)
class Agent:
    name: str
    id: str  # empty for one that is called and never speaks
    username: str = ""
    guessed: bool = True


class Cast:
    def __init__(self, chat: Chat, team: Team | None) -> None:
        self.names = {message.sender: message.sender_name for message in chat.messages}
        self.by_id: dict[str, Agent] = {}
        self._by_alias: dict[str, Agent] = {}  # by @username, and by the name in an envelope
        self.team = (
            team if team and any(team.bot_id(name) in self.names for name in team.names) else None
        )
        if self.team:
            self._add_roster(self.team)
        self._add_guesses(chat, re.findall(r"\d+", team.get("TEAM_HUMANS")) if team else [])

    @property
    def agents(self) -> list[Agent]:
        return list(dict.fromkeys([*self.by_id.values(), *self._by_alias.values()]))

    def name_of(self, sender: str) -> str:
        if sender in self.by_id:
            return self.by_id[sender].name
        return one_line(self.names[sender], 40) or f"Account {one_line(sender, 40)}".strip()

    def find(self, alias: str) -> Agent | None:
        return self._by_alias.get(alias)

    def is_unclaimed(self, username: str, caller: Agent | None) -> bool:
        """True if the username cannot be that of any agent who speaks."""
        others = (agent for agent in self.by_id.values() if agent is not caller)
        return not self.find(f"@{username}") and all(agent.username for agent in others)

    def silent(self, alias: str, username: str) -> Agent:
        """Add an agent that is known only from being called."""
        agent = self.find(f"@{username}") or Agent(one_line(alias, 40), "", username)
        self._by_alias |= dict.fromkeys([alias, f"@{username}"] if username else [alias], agent)
        return agent

    def _add_roster(self, team: Team) -> None:
        for name in team.names:
            agent = self._by_alias[name] = self.by_id[team.bot_id(name)] = Agent(
                name, team.bot_id(name), guessed=False
            )
            if team.get(f"{name}_USERNAME"):
                self._add_alias(f"@{team.username(name).lower()}", agent)

    def _add_guesses(self, chat: Chat, people: list[str]) -> None:
        aliases = dict(aliases_by_habits(chat.messages, self.names)) | dict(
            aliases_by_envelopes(chat.messages)
        )
        aliases = {
            alias: sender for alias, sender in aliases.items() if alias not in self._by_alias
        }
        bots = {
            *aliases.values(),
            *gateways(chat.messages),
            chat.id if chat.kind == "bot_chat" else None,
        }
        for sender, name in self.names.items():
            if (
                (sender in bots or BOT_NAME.search(name))
                and sender not in people
                and sender not in self.by_id
            ):
                self.by_id[sender] = Agent(self.name_of(sender), sender)
        for alias, sender in aliases.items():
            if sender in self.by_id:
                self._add_alias(alias, self.by_id[sender])
        for agent in self.by_id.values():
            self._by_alias.setdefault(agent.name.lower(), agent)

    def _add_alias(self, alias: str, agent: Agent) -> None:
        self._by_alias[alias] = agent
        if alias.startswith("@") and not agent.username:
            agent.username = alias[1:]


def aliases_by_envelopes(messages: list[Message]) -> Iterator[tuple[str, str]]:
    """FROM names its sender, and the mention above TO is that name's username."""
    claims: defaultdict[str, Counter[str]] = defaultdict(Counter)
    usernames = {}
    for message in messages:
        header = (
            parse_envelope(message.text)
            if "FROM:" in message.text[:80] and not message.forwarded
            else {}
        )
        if "from" in header:
            claims[header["from"]][message.sender] += 1
            if message.mentions and message.text.startswith("@"):
                usernames[header["to"]] = message.mentions[0]
    for name, senders in claims.items():
        sender = senders.most_common(1)[0][0]
        yield name, sender
        if name in usernames:
            yield f"@{usernames[name]}", sender


class Habits:
    """Who writes each bot's username, and who speaks soon after."""

    def __init__(self, messages: list[Message]) -> None:
        self.calls: Counter[str] = Counter()
        self.written: Counter[tuple[str, str]] = (
            Counter()
        )  # by username and sender, as are the next two
        self.answers: Counter[tuple[str, str]] = Counter()
        self.debuts: set[tuple[str, str]] = (
            set()
        )  # the answer was the sender's first message, and called a bot
        first_message = {message.sender: message for message in reversed(messages)}
        for position, message in enumerate(messages, 1):
            for username in bots_in(message):
                self.calls[username] += 1
                self.written[username, message.sender] += 1
                following = messages[position : position + ANSWER_MESSAGES]
                soon = [
                    m
                    for m in following
                    if m.at - message.at <= ANSWER_SECONDS and m.sender != message.sender
                ]
                self.answers.update(list(dict.fromkeys((username, m.sender) for m in soon)))
                self.debuts.update(
                    (username, m.sender)
                    for m in soon
                    if first_message[m.sender] is m and bots_in(m)
                )


def bots_in(message: Message) -> list[str]:
    return [username for username in message.mentions[:MOST_MENTIONS] if username.endswith("bot")]


def aliases_by_habits(messages: list[Message], names: dict[str, str]) -> Iterator[tuple[str, str]]:
    """A bot's username belongs to someone who hardly ever writes it, and speaks after it or has a name like it."""
    habits, ranked = Habits(messages), []
    callers = {stem(names[sender]): sender for _, sender in habits.written}
    namesakes = [
        (username, callers[stem(username)])
        for username in habits.calls
        if stem(username) in callers
    ]
    for pair in dict.fromkeys([*habits.answers, *namesakes]):
        (username, sender), count = pair, habits.answers[pair]
        alike = likeness(username, names[sender])
        enough = (
            10 if sender == messages[0].sender else 1 if pair in habits.debuts else 3
        )  # people open a chat
        if (alike or count >= max(enough, 0.6 * habits.calls[username])) and habits.written[
            pair
        ] <= count // 10:
            ranked.append((alike, count, username, sender))
    taken: set[str] = set()
    for _, _, username, sender in sorted(ranked, key=lambda entry: entry[:2], reverse=True):
        if not taken & {username, sender}:
            taken |= {username, sender}
            yield f"@{username}", sender


def stem(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower()).removesuffix("bot")


def likeness(username: str, name: str) -> int:
    """2 for "Oak Bot" and @oak_bot, 1 for "Oak" and @acme_oak_bot, else 0."""
    if stem(name) and stem(name) == stem(username):
        return 1 + bool(BOT_NAME.search(name))
    return int(len(stem(name)) > 2 and stem(name) in username.removesuffix("bot").split("_"))


def gateways(messages: list[Message]) -> Iterator[str]:
    """Those who post a gateway's own notices too often to be pasting them."""
    own = [message for message in messages if not message.forwarded]
    posts = Counter(message.sender for message in own)
    notices = Counter(
        m.sender for m in own if GATEWAY_NOTICE.match(m.text) or m.text.endswith(CURSORS)
    )
    return (sender for sender, count in notices.items() if count >= 3 or 4 * count >= posts[sender])
