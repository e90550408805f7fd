"""All that can be wrong in a team file, whatever its platform and hosts."""

import os
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from rate_limit import parse_rate
from teamwire.core.errors import ConfigError
from teamwire.core.settings import (
    POSITIVE_NUMBER,
    POSITIVE_WHOLE_NUMBER,
    TOKENS_OR_OFF,
    WORDS_FOR_NO,
    WORDS_FOR_YES,
    setting_name,
)
from teamwire.core.team import AGENT_NAME_PATTERN
from teamwire.operator.home.drift import other_team_of
from teamwire.operator.home.plan import RECORD
from teamwire.operator.teamfile import (
    COUNT_KEYS,
    LOCAL_AGENTS,
    ONE_TOKEN,
    PEOPLE_TOPIC,
    ROLES,
    SECONDS_KEYS,
    TEAM_PREFIXES,
    URL_SCHEMES,
    Agent,
    TeamFile,
    is_id,
)
from teamwire.platforms.proxies import team_proxy

YES_OR_NO = ("", *WORDS_FOR_YES, *WORDS_FOR_NO)


def read_team(path: Path) -> TeamFile:
    """For commands that must work although other settings are wrong, such as `down`."""
    team = TeamFile.read(path)
    team.refuse(name_problems(team))
    return team


def read_own_team(path: Path) -> TeamFile:
    """For commands that act on agents. A second team with the same names has the same homes."""
    team = read_team(path)
    owners = []
    with suppress(ConfigError, OSError):  # a damaged record must not keep a team from stopping
        owners = [other_team_of(agent) for agent in team.members if (agent.home / RECORD).exists()]
    if owners and all(owners):
        raise ConfigError(
            f"Nothing was done: the agents that {path} names belong to another team file. "
            f"If you mean them, use --env {shlex.quote(str(owners[0]))}"
        )
    return team


def with_tasks(team: TeamFile) -> TeamFile:
    if not team.has_chat:
        raise ConfigError(
            "This team has only a mailbox, so it has no tasks. `setup_team.py check` says whether "
            "its agents run, `setup_team.py down` stops them, and `agent_mailbox.py` sends and "
            "lists its letters."
        )
    return team


def name_problems(team: TeamFile) -> Iterator[str]:
    if not team.agents:
        yield "TEAM_AGENTS is missing or empty. List the agents' names, as in TEAM_AGENTS=oak,pine."
    for agent in team.agents:
        if not re.fullmatch(AGENT_NAME_PATTERN, agent.name):
            yield (
                f"{agent.name!r} cannot be a name. "
                "Use up to 32 of a-z, 0-9, - and _, starting with a letter."
            )
        elif setting_name(agent.name) in TEAM_PREFIXES:
            yield (
                f"{agent.name!r} cannot be a name, since {agent.key('')}* keys belong to the team. "
                "Choose another."
            )
    for first, second in _sharing(team.agents, lambda agent: setting_name(agent.name)):
        spellings = ""
        if first.name != second.name:
            spellings = f" (as {first.name} and {second.name}, which have the same keys)"
        yield (
            f"TEAM_AGENTS names {second.name} twice{spellings}. Give each agent a name of its own."
        )


def team_problems(team: TeamFile, can_share_a_bot: bool = False) -> Iterator[str]:
    """Given that the names are sound."""
    names = [agent.name for agent in team.agents]
    if team.hub and team.hub not in names:
        choices = ", ".join(names)
        yield f"TEAM_HUB is {team.hub!r}, who is not in the team. Choose one of: {choices}."
    for name in team.items(LOCAL_AGENTS):
        if name.lower() not in names:
            yield f"{LOCAL_AGENTS} holds {name!r}, who is not in the team. Take that name out."
    for former, present in team.former_names.items():
        if former in names:
            key = Agent(team, present).key("FORMERLY")
            yield f"{former} is a former name of {present}. To use it again, take it out of {key}."
    if not team.members:
        yield (
            "Every agent here has TOOLKIT=no, so there is nothing to set up. "
            "Delete that line for at least one."
        )
    for human in team.humans:
        if not is_id(human):
            yield (
                f"TEAM_HUMANS holds {human!r}. Give people's numeric user ids, not their usernames."
            )
    yield from _value_problems(team)
    yield from _mailbox_problems(team)
    yield from _missing_tokens(team, can_share_a_bot)
    for agent in team.agents:
        yield from _agent_problems(agent)
    yield from _clashes(team)


def _missing_tokens(team: TeamFile, can_share_a_bot: bool) -> Iterator[str]:
    lacking = [agent for agent in team.agents if not (agent.token or agent.must_be_described)]
    if not (team.has_chat and lacking):
        return
    if can_share_a_bot and lacking == team.agents:
        yield f"{ONE_TOKEN} is missing. Add one bot's token, or give each agent a NAME_BOT_TOKEN."
        return
    for agent in lacking:
        yield (
            f"{agent.key('BOT_TOKEN')} is missing. Add the token of {agent.name}'s bot. "
            "If it lives elsewhere, name this machine's agents: `setup_team.py apply NAME...`"
        )


def _agent_problems(agent: Agent) -> Iterator[str]:
    if agent.get("TOOLKIT").lower() not in YES_OR_NO:
        yield f"{agent.key('TOOLKIT')} should be yes or no."
    if agent.team.has_chat and agent.must_be_described and not agent.bot_id:
        yield (
            f"{agent.key('BOT_ID')} is missing. "
            f"{agent.must_be_described} needs its bot's numeric id."
        )
    if agent.topic_id and agent.topic_id == agent.team.get(PEOPLE_TOPIC):
        yield (
            f"{PEOPLE_TOPIC} is {agent.name}'s topic, where handoffs are posted. "
            "Delete that line, and apply makes a topic for people."
        )
    if not agent.role_file.is_file():
        yield (
            f"{agent.key('ROLE')} is neither a role ({', '.join(ROLES)}) nor a Markdown file: "
            f"{agent.role_file} was not found."
        )
    if agent.bot_id and agent.bot_id in agent.team.humans:
        yield f"TEAM_HUMANS holds {agent.bot_id}, which is {agent.name}'s bot. List people only."


def _mailbox_problems(team: TeamFile) -> Iterator[str]:
    given = team.get("TEAM_MAILBOX")
    if not given:
        return
    root = team.resolve(given)
    uses_git = team.get("TEAM_MAILBOX_GIT").lower()
    in_checkout = any((folder / ".git").exists() for folder in (root, *root.resolve().parents))
    if root.is_file() or "://" in given:
        yield (
            "TEAM_MAILBOX should be a folder. "
            "For a git repository, clone it and name a folder in the clone."
        )
    elif uses_git not in YES_OR_NO:
        yield "TEAM_MAILBOX_GIT should be yes or no."
    elif uses_git in WORDS_FOR_YES and not in_checkout:
        yield (
            f"TEAM_MAILBOX_GIT is on, but {root} is not in a git checkout. "
            "Clone the repository first."
        )


def _clashes(team: TeamFile) -> Iterator[str]:
    for first, second in _sharing(team.agents, lambda agent: agent.token):
        yield (
            f"{first.key('BOT_TOKEN')} and {second.key('BOT_TOKEN')} are the same. "
            "Each agent needs its own bot."
        )
    for first, second in _sharing(team.agents, lambda agent: agent.bot_id):
        yield (
            f"{first.name} and {second.name} are the same bot ({first.bot_id}). "
            "Each agent needs its own."
        )
    for first, second in _sharing(team.members, lambda agent: os.path.realpath(agent.home)):
        yield (
            f"{first.name} and {second.name} have the same home, {first.home}. "
            f"Change {second.key('HOME')}."
        )
    for first, second in _sharing(team.members, lambda agent: agent.topic_id):
        yield (
            f"{first.name} and {second.name} have the same topic. "
            f"Change or delete {second.key('TOPIC_ID')}."
        )


def _sharing(agents: list[Agent], trait: Callable[[Agent], str]) -> Iterator[tuple[Agent, Agent]]:
    first_with: dict[str, Agent] = {}
    for agent in agents:
        value = trait(agent)
        if value and first_with.setdefault(value, agent) is not agent:
            yield first_with[value], agent


def _value_problems(team: TeamFile) -> Iterator[str]:
    ids = (agent.key(suffix) for agent in team.agents for suffix in ("BOT_ID", "TOPIC_ID"))
    for key in PEOPLE_TOPIC, *ids:
        if team.get(key) and not is_id(team.get(key)):
            yield f"{key} should be a positive whole number. Correct it, or delete the line."
    for key in *COUNT_KEYS, *filter(team.get, (agent.key("PARALLEL") for agent in team.agents)):
        if not re.fullmatch(POSITIVE_WHOLE_NUMBER, team.value(key), re.ASCII):
            yield f"{key} is {team.get(key)!r}. Give a whole number above 0."
    for key in "TEAM_TASK_TOKENS", "TEAM_DAILY_TOKENS":
        if not re.fullmatch(TOKENS_OR_OFF, team.value(key), re.ASCII):
            yield f"{key} is {team.get(key)!r}. Give a number of tokens, in digits alone, or off."
    timeouts = filter(team.get, (agent.key("TIMEOUT_SECONDS") for agent in team.agents))
    for key in *SECONDS_KEYS, *timeouts:
        if not re.fullmatch(POSITIVE_NUMBER, team.value(key), re.ASCII):
            yield f"{key} is {team.get(key)!r}. Give a number of seconds above 0."
    for key, schemes in URL_SCHEMES.items():
        if team.get(key) and not _is_url(team.get(key), schemes):
            yield f"{key} should be an address that starts with {schemes[0]}://."
    try:
        team_proxy(team, {})
    except ConfigError as problem:
        yield str(problem)
    for key in "TEAM_RATE", *(agent.key("RATE") for agent in team.agents):
        try:
            if team.get(key).lower() not in ("", "off"):
                parse_rate(team.get(key))
        except ValueError:
            yield f"{key} is {team.get(key)!r}. Give a rate such as 30/min, or off."


def _is_url(text: str, schemes: tuple[str, ...]) -> bool:
    try:
        url = urlsplit(text)
        has_place = bool(url.hostname) or url.scheme == "unix"
        return url.scheme in schemes and url.port != 0 and has_place
    except ValueError:
        return False
