"""`init`: write a commented team file, from flags or from answers given on a terminal."""

import argparse
import getpass
import os
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from teamwire.core.errors import ConfigError
from teamwire.core.files import write_whole
from teamwire.core.secrets import redact
from teamwire.core.settings import DEFAULTS, setting_name, split_list
from teamwire.hosts.setups import HOSTS
from teamwire.operator.generated import render
from teamwire.operator.invocation import as_typed
from teamwire.platforms.setup import PlatformSetup
from teamwire.platforms.setups import SETUPS
from teamwire.setup.documents import TextFile
from teamwire.setup.team_problems import name_problems
from teamwire.setup.teamfile import DEFAULT_HOST, ROLES, TeamFile, is_id

DEFAULT_PLATFORM = DEFAULTS["TEAM_PLATFORM"]
DEFAULT_AGENTS = "oak:dispatcher,pine:designer,elm:programmer,ash:tester"
T = TypeVar("T")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--platform", type=str.lower, choices=SETUPS, help=f"default: {DEFAULT_PLATFORM}"
    )
    parser.add_argument(
        "--agents",
        metavar="NAME[:ROLE],...",
        help=f"roles: {', '.join(ROLES)}, or a file (default: {DEFAULT_AGENTS})",
    )
    parser.add_argument(
        "--hosts",
        metavar="NAME:HOST,...",
        help=f"what runs each agent: {', '.join(HOSTS)} (default: {DEFAULT_HOST})",
    )
    parser.add_argument(
        "--group", "--channel", dest="chat", metavar="ID_OR_LINK", help="where the team meets"
    )
    parser.add_argument(
        "--humans", metavar="ID,...", help="user ids of the people who may instruct the team"
    )
    parser.add_argument(
        "--hub",
        metavar="NAME",
        help="the others talk only to it (default: the dispatcher; '': none)",
    )
    parser.add_argument(
        "--tokens",
        metavar="FILE",
        help="the bots' tokens, one a line in the agents' order; - is standard input",
    )
    parser.add_argument(
        "--api-url", metavar="URL", help="the platform's API, if not the official one"
    )


def run(args: argparse.Namespace) -> int:
    if args.env.exists():
        raise ConfigError(
            f"{args.env} exists already, and was left alone. "
            "Edit it, or name a new file with --env."
        )
    question = f"Platform ({' or '.join(SETUPS)})"
    platform = SETUPS[answer(args.platform, question, parse_platform, DEFAULT_PLATFORM)]
    question = f"Roles are {', '.join(ROLES)}.\nAgents, as NAME:ROLE"
    roles = answer(args.agents, question, parse_agents, DEFAULT_AGENTS)
    found = [name for name, host in HOSTS.items() if host.is_installed()]
    hosts = choose_hosts(args.hosts, list(roles), found)
    hub = choose_hub(args.hub, roles)
    question = f"{platform.chat_help}\nId or link"
    chat = answer(args.chat, question, partial(parse_chat, platform))
    question = f"Who may instruct the team? {platform.humans_help}\nUser ids"
    humans = answer(args.humans, question, parse_humans)
    tokens = collect_tokens(platform, list(roles), args.tokens)
    agents = [
        {
            "name": name,
            "prefix": setting_name(name),
            "role": role,
            "token": tokens[name],
            "host": hosts.get(name, DEFAULT_HOST),
        }
        for name, role in roles.items()
    ]
    text = render(
        "agents.env.txt",
        platform=platform,
        agents=agents,
        hosts=list(HOSTS),
        default_host=DEFAULT_HOST,
        hub=hub,
        chat=chat,
        humans=humans,
        url=args.api_url,
        defaults=DEFAULTS,
    )
    args.env.parent.mkdir(parents=True, exist_ok=True)
    write_whole(args.env, text.encode())

    needed = {platform.chat_key: chat, "TEAM_HUMANS": humans}
    needed |= {setting_name(f"{name}_BOT_TOKEN"): token for name, token in tokens.items()}
    blanks = [key for key, value in needed.items() if not value]
    first = f"Fill in {', '.join(blanks)}, then" if blanks else "Next,"
    steps = "run `setup_team.py up` to start the team. To only set it up, run `setup_team.py apply`"
    print(as_typed(f"Wrote {args.env}. {first} {steps}."))
    if found and not hosts:
        print(f"Also found here: {', '.join(found)}. NAME_HOST in that file puts an agent on one.")
    return 0


def answer(
    given: str | None,
    question: str,
    parse: Callable[[str], T],
    default: str = "",
    secret: bool = False,
) -> T:
    """The flag's value. Without one: on a terminal an answer that parses, elsewhere the default."""
    if given is not None:
        return parse(given.strip())
    if not sys.stdin.isatty():
        return parse(default)
    *explanation, label = question.split("\n")
    for line in explanation:
        print(line)
    prompt = f"{label} [{default or 'fill in later'}]: "
    ask = getpass.getpass if secret else input
    while True:
        try:
            return parse(ask(prompt).strip() or default)
        except ConfigError as error:
            print(redact(str(error)))
        except EOFError:
            raise ConfigError("\nThe input ended, so nothing was written.") from None


def parse_platform(text: str) -> str:
    if text.lower() not in SETUPS:
        raise ConfigError(f"Choose one of: {', '.join(SETUPS)}.")
    return text.lower()


def named_values(text: str) -> list[tuple[str, str]]:
    """Of a list of NAME:VALUE."""
    with_colons = re.sub(r"\s*[:=]\s*", ":", text)
    entries = (entry.partition(":") for entry in split_list(with_colons))
    return [(name, value) for name, _, value in entries]


def parse_agents(text: str) -> dict[str, str]:
    """Each agent's role, by name. It is empty where none was given."""
    entries = named_values(text)
    names = [name.lower() for name, _ in entries]
    team = TeamFile(Path(), {"TEAM_AGENTS": ",".join(names)})
    problems = list(name_problems(team))
    if problems:
        raise ConfigError(" ".join(problems))
    if "" in names:
        raise ConfigError(
            "A role has no name before it. Write each agent as NAME:ROLE, as in oak:dispatcher."
        )
    return {name: parse_role(role) for name, (_, role) in zip(names, entries, strict=True)}


def parse_role(text: str) -> str:
    if text.lower() in ("", *ROLES):
        return text.lower()
    path = os.path.expanduser(text)
    if not os.path.isfile(path):
        raise ConfigError(
            f"{text!r} is neither a role nor a file. "
            f"Give a Markdown file or one of: {', '.join(ROLES)}."
        )
    return os.path.abspath(path)


def choose_hosts(given: str | None, names: list[str], found: list[str]) -> dict[str, str]:
    """By name, for those that have not the default. It asks only if another host was found."""
    if given is not None or not found:
        return parse_hosts(names, given or "")
    question = (
        f"Agents run on {DEFAULT_HOST}. Also found here: {', '.join(found)}.\n"
        f"Agents to run on those, as in {names[-1]}:{found[0]}"
    )
    return answer(None, question, partial(parse_hosts, names), default="none")


def parse_hosts(names: list[str], text: str) -> dict[str, str]:
    entries = [] if text.lower() == "none" else named_values(text.lower())
    for name, host in entries:
        if name not in names or host not in HOSTS:
            raise ConfigError(
                f"Write each host as NAME:HOST. The names are {', '.join(names)}, "
                f"and the hosts {', '.join(HOSTS)}."
            )
    return {name: host for name, host in entries if host != DEFAULT_HOST}


def choose_hub(given: str | None, roles: dict[str, str]) -> str:
    if given is None:
        dispatchers = [name for name, role in roles.items() if (role or name) == "dispatcher"]
        return dispatchers[0] if len(dispatchers) == 1 else ""
    if given and given.lower() not in roles:
        raise ConfigError(
            f"The hub {given!r} is not in the team. Choose one of: {', '.join(roles)}."
        )
    return given.lower()


def parse_chat(platform: type[PlatformSetup], text: str) -> str:
    chat = platform.parse_chat(text)
    if text and not chat:
        raise ConfigError(
            f"No id can be read from that (an invitation holds none). {platform.chat_help}"
        )
    return chat or ""


def parse_humans(text: str) -> str:
    if not all(map(is_id, split_list(text))):
        raise ConfigError(
            "People are given by their numeric user ids, as in 42,43, not by their usernames."
        )
    return ",".join(split_list(text))


def collect_tokens(
    platform: type[PlatformSetup], names: list[str], source: str | None
) -> dict[str, str]:
    tokens: dict[str, str] = {}

    def parse(name: str, token: str) -> str:
        if token and not platform.bot_id_in(token):
            raise ConfigError(
                f"{name}'s token is not a {platform.name.title()} bot token. {platform.token_help}"
            )
        if token and token in tokens.values():
            raise ConfigError(
                f"{name}'s token is the same as another agent's. Each agent needs its own bot."
            )
        return token

    from_file = [] if source is None else read_tokens(source, len(names))
    given = dict(zip(names, from_file, strict=False))
    for name in names:
        question = f"Token of {name}'s bot (not shown)"
        tokens[name] = answer(given.get(name), question, partial(parse, name), secret=True)
    return tokens


def read_tokens(source: str, count: int) -> list[str]:
    if source == "-":
        text = sys.stdin.read().removeprefix("\ufeff")
    elif Path(source).exists():
        text = TextFile(Path(source)).text
    else:
        raise ConfigError(
            "--tokens takes a file, or - for standard input, and that file was not found."
        )
    tokens = text.split()
    if len(tokens) != count:
        raise ConfigError(
            f"There are {count} agents but {len(tokens)} tokens. "
            "Give one a line, in the agents' order."
        )
    return tokens
