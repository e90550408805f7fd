"""`init`: write a commented team file from the bots' tokens, and find the rest in the chat."""

import argparse
import os
import sys
import time
from pathlib import Path

from teamwire.core.errors import ConfigError, NotDelivered, Refused, TeamError
from teamwire.core.files import write_whole
from teamwire.core.secrets import redact
from teamwire.core.settings import DEFAULTS, split_list
from teamwire.operator import notebook, roster
from teamwire.operator.home.contents import render
from teamwire.operator.hosts.registry import HOSTS
from teamwire.operator.loading import SETUPS, platform_of
from teamwire.operator.platforms.interface import Chat, PlatformSetup, Search
from teamwire.operator.running import say
from teamwire.operator.team_problems import read_team
from teamwire.operator.teamfile import DEFAULT_HOST, ONE_TOKEN, ROLES, Agent, TeamFile, is_id
from teamwire.operator.terminal import answer, without_echo
from teamwire.operator.words import one_line
from teamwire.platforms.proxies import checked_proxy

DEFAULT_PLATFORM = DEFAULTS["TEAM_PLATFORM"]
DEFAULT_AGENTS = "oak:dispatcher,pine:designer,elm:programmer,ash:tester"
WAIT_ON_A_TERMINAL = 600  # seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--platform", type=str.lower, choices=SETUPS, help=f"default: {DEFAULT_PLATFORM}"
    )
    parser.add_argument(
        "--agents",
        metavar="NAME[:ROLE],...",
        help=f"roles: {', '.join(ROLES)}, or a file (default: four roles, or by the bots' names)",
    )
    parser.add_argument(
        "--hosts",
        metavar="NAME:HOST,...",
        help=f"what runs each agent: {', '.join(HOSTS)} (default: {DEFAULT_HOST})",
    )
    parser.add_argument(
        "--group",
        "--channel",
        dest="chat",
        metavar="ID_OR_LINK",
        help="where the team meets (default: where its bots are)",
    )
    parser.add_argument(
        "--humans",
        metavar="ID,...",
        help="user ids of those who may instruct the team (default: the owner)",
    )
    parser.add_argument(
        "--hub",
        metavar="NAME",
        help="the others talk only to it (default: the dispatcher; '': none)",
    )
    parser.add_argument(
        "--tokens",
        metavar="FILE",
        help="one bot's token for the whole team (Telegram), or a line for each agent, in order; "
        "- is standard input",
    )
    parser.add_argument(
        "--api-url", metavar="URL", help="the platform's API, if not the official one"
    )
    parser.add_argument(
        "--wait",
        metavar="SECONDS",
        type=int,
        help=f"for the bots to be added (default: {WAIT_ON_A_TERMINAL} on a terminal, else 0)",
    )


@without_echo()
def run(args: argparse.Namespace) -> int:
    team = unfinished_team(args) if args.env.exists() else write_team(args)
    notebook.note_team(team.path)
    show_team(team)
    platform = platform_of(team)
    if all(agent.token for agent in team.members):
        usual_wait = WAIT_ON_A_TERMINAL if sys.stdin.isatty() else 0
        look_in_chat(platform, usual_wait if args.wait is None else args.wait)
    show_next_steps(platform)
    return 0


def unfinished_team(args: argparse.Namespace) -> TeamFile:
    """One with blanks, which the flags may fill. A value that it holds is never changed."""
    team = read_team(args.env)
    platform = SETUPS.get(team.platform)
    left_alone = f"{args.env} exists already, and was left alone."
    advice = "Edit it, delete it, or name a new file with --env."
    if not (platform and team.has_chat and blanks(platform(team))):
        raise ConfigError(f"{left_alone} {advice}")

    def fill(values: dict[str, str]) -> None:
        if differing := [key for key in values if team.get(key) not in ("", values[key])]:
            raise ConfigError(f"{left_alone} It holds another {', '.join(differing)}. {advice}")
        team.change_later({key: values[key] for key in values if values[key] != team.get(key)})

    fill({"TEAM_PLATFORM": args.platform} if args.platform else {})
    fill(values_of_flags(platform, team, args))
    fill(tokens_by_key(platform(team), args.tokens))
    team.save()
    return team


def values_of_flags(
    platform: type[PlatformSetup], team: TeamFile, args: argparse.Namespace
) -> dict[str, str]:
    roles = {} if args.agents is None else roster.parse_agents(args.agents)
    names = list(roles) or [agent.name for agent in team.agents]
    hosts = roster.parse_hosts(names, args.hosts or "")
    values = {
        "TEAM_AGENTS": ",".join(roles),
        "TEAM_HUMANS": parse_humans(args.humans or ""),
        "TEAM_PROXY": exported_proxy(),
        platform.chat_key: parse_chat(platform, args.chat or ""),
        platform.url_key: args.api_url,
        **{Agent(team, name).key("ROLE"): role for name, role in roles.items()},
        **{Agent(team, name).key("HOST"): host for name, host in hosts.items()},
    }
    given = {key: value for key, value in values.items() if value}
    if args.hub is not None:
        given["TEAM_HUB"] = roster.choose_hub(args.hub, dict.fromkeys(names, ""))
    return given


def tokens_by_key(platform: PlatformSetup, source: str | None) -> dict[str, str]:
    """Those given or, for a file that has none, those pasted on a terminal."""
    team = platform.team
    given = roster.read_tokens(source) if source else []
    most = 0 if team.with_tokens else len(team.members)
    tokens = roster.collect_tokens(type(platform), given, most)
    if tokens and (team.bot_token or (len(tokens) == 1 and ONE_TOKEN in blanks(platform))):
        return {ONE_TOKEN: ",".join(tokens)}  # several differ from the one that it holds
    keys = [agent.key("BOT_TOKEN") for agent in team.members]
    return roster.tokens_for(type(platform), keys, tokens) if tokens else {}


def exported_proxy() -> str:
    """There is no flag for it, since all users can see a command's words."""
    proxy = os.environ.get("TEAM_PROXY", "")
    if proxy:
        checked_proxy("TEAM_PROXY", proxy)
    return proxy


def write_team(args: argparse.Namespace) -> TeamFile:
    question = f"Platform ({' or '.join(SETUPS)})"
    platform = SETUPS[answer(args.platform, question, parse_platform, DEFAULT_PLATFORM)]
    chat = parse_chat(platform, (args.chat or "").strip())
    humans = parse_humans(args.humans or "")
    proxy = exported_proxy()
    roles, tokens = choose_agents(platform, args)
    found = [name for name, host in HOSTS.items() if host.is_installed()]
    hosts = roster.choose_hosts(args.hosts, list(roles), found)
    hub = roster.choose_hub(args.hub, roles)
    text = render(
        "agents.env.txt",
        platform=platform,
        roles=roles,
        tokens=tokens,
        one_token=tokens.get(ONE_TOKEN, ""),
        own_bots=not platform.can_share_a_bot or any(map(tokens.get, roles)),
        hosts=hosts,
        every_host=HOSTS,
        default_host=DEFAULT_HOST,
        hub=hub,
        chat=chat,
        humans=humans,
        url=args.api_url,
        proxy=proxy,
        defaults=DEFAULTS,
    )
    write_whole(args.env, text.encode())
    print(f"Wrote {args.env}.")
    if found and not hosts:
        print(f"Also found here: {', '.join(found)}. NAME_HOST in that file puts an agent on one.")
    return TeamFile.read(args.env)


def choose_agents(
    platform: type[PlatformSetup], args: argparse.Namespace
) -> tuple[dict[str, str], dict[str, str]]:
    """Their roles and their tokens, by name. One token for several agents is under ONE_TOKEN."""
    given = roster.read_tokens(args.tokens) if args.tokens else []
    most = -1 if args.agents is None else len(roster.parse_agents(args.agents))
    tokens = roster.collect_tokens(platform, given, most)
    may_share = platform.can_share_a_bot and len(tokens) == 1

    def parse(text: str) -> tuple[dict[str, str], dict[str, str]]:
        roles = roster.parse_agents(text)
        if may_share and len(roles) > 1:
            return roles, {ONE_TOKEN: tokens[0]}
        for_later = [] if given else [""] * (len(roles) - len(tokens))
        return roles, roster.tokens_for(platform, list(roles), tokens + for_later)

    if args.agents is not None:
        return parse(args.agents)
    order = "" if may_share else ", in the order of their tokens"
    question = f"Roles are {', '.join(ROLES)}.\nAgents, as NAME:ROLE{order}"
    return answer(None, question, parse, suggested_agents(platform, tokens, args.api_url))


def suggested_agents(platform: type[PlatformSetup], tokens: list[str], api_url: str | None) -> str:
    """After their bots. One bot, or four whose names tell no roles, give the usual four."""
    names: list[str] = []
    try:
        for number, token in enumerate(tokens, 1):
            name = roster.name_for_bot(bot_username(platform, token, number, api_url))
            names.append(name if roster.are_sound([*names, name]) else f"agent{number}")
    except NotDelivered as error:
        say(f"Could not learn the bots' names, which --agents can give: {redact(str(error))}")
    roles = [roster.guess_role(name) for name in names]
    are_usual = len(tokens) == len(split_list(DEFAULT_AGENTS)) and not all(roles)
    is_shared = platform.can_share_a_bot and len(tokens) == 1
    if are_usual or is_shared or not tokens or len(names) < len(tokens):
        return DEFAULT_AGENTS
    return ",".join(f"{name}:{role or 'peer'}" for name, role in zip(names, roles, strict=True))


def bot_username(
    platform: type[PlatformSetup], token: str, number: int, api_url: str | None
) -> str:
    """No file holds the token yet, so a refusal names it by its number."""
    values = {"TEAM_AGENTS": "new", "NEW_BOT_TOKEN": token, platform.url_key: api_url or ""}
    team = TeamFile(Path(), values)
    try:
        return platform(team).identify(team.agents[0]).username
    except Refused as refusal:
        raise Refused(str(refusal).replace("NEW_BOT_TOKEN", f"token {number}")) from None


def show_team(team: TeamFile) -> None:
    width = max(len(agent.name) for agent in team.agents)
    for agent in team.agents:
        hub = "; the others talk only to it" if agent.name == team.hub else ""
        say(f"  {agent.name:{width}}  {agent.role}, on {agent.host}{hub}")


def look_in_chat(platform: PlatformSetup, patience: float) -> None:
    """What is not found stays blank, and the file is good for another run."""
    try:
        if not platform.chat_id:
            fill_in_chat(platform, patience)
        if platform.chat_id and not platform.team.humans:
            fill_in_owner(platform)
    except TeamError as error:
        say(redact(str(error)))


def blanks(platform: PlatformSetup) -> list[str]:
    team = platform.team
    tokens = [agent.key("BOT_TOKEN") for agent in team.members]
    if platform.can_share_a_bot and not team.with_tokens:
        tokens = [ONE_TOKEN]
    return [key for key in [platform.chat_key, "TEAM_HUMANS", *tokens] if not team.as_told.get(key)]


def show_next_steps(platform: PlatformSetup) -> None:
    missing = blanks(platform)
    first = f"Fill in {', '.join(missing)}, then" if missing else "Next,"
    if platform.team.with_tokens and platform.chat_key in missing:
        say("Once a bot is in the chat, run `setup_team.py init` again, which finds the rest.")
        first = f"Or fill in {', '.join(missing)} yourself. Then"
    say(f"{first} run `setup_team.py up`. To only set the team up, run `setup_team.py apply`.")
    if not platform.team.with_tokens:
        say("Or run `setup_team.py init --tokens FILE`, which also finds the chat and its owner.")


def parse_platform(text: str) -> str:
    if text.lower() not in SETUPS:
        raise ConfigError(f"Choose one of: {', '.join(SETUPS)}.")
    return text.lower()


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


# --- Finding the chat ---
# The part of `init` that waits for the bots to be added to a chat, and notes it and its owner.

LOOK_SECONDS = 2


def fill_in_chat(platform: PlatformSetup, patience: float) -> None:
    """Writes the chat's id in the team file, if it is found in time."""
    print(platform.how_to_invite)
    for invitation in platform.invitations():
        print(f"  {invitation}")
    if patience > 0:
        print("Waiting for that. Ctrl+C stops, and init then goes on from here.", flush=True)
    search = _wait_for_bots(platform, patience)
    chat = _choose(search) if search.chats else None
    if chat:
        platform.chat_id = chat.id
        platform.team.remember({platform.chat_key: chat.id})
        print(f"The team meets in {one_line(chat.title)} ({chat.id}).")


def fill_in_owner(platform: PlatformSetup) -> None:
    owner = platform.find_owner()
    if not owner:
        return
    name = f"{one_line(owner.name)} ({owner.id})"
    # Anybody can add one bot to a group of theirs, so a person must see whose group it is.
    question = f"Its owner is {name}.\nUser ids of those who may instruct the team"
    humans = answer(None if platform.team.bot_token else owner.id, question, parse_humans, owner.id)
    platform.team.remember({"TEAM_HUMANS": humans})
    print(f"It takes orders from {f'the owner, {name}' if humans == owner.id else humans}.")


def _wait_for_bots(platform: PlatformSetup, patience: float) -> Search:
    deadline = time.monotonic() + patience
    last_hint = ""
    while True:
        search = platform.find_chats()
        if search.hint not in ("", last_hint):
            last_hint = search.hint
            print(search.hint, flush=True)
        if search.chats or time.monotonic() >= deadline:
            return search
        time.sleep(LOOK_SECONDS)


def _choose(search: Search) -> Chat | None:
    chats = search.chats
    if len(chats) == 1 and not (search.hint and sys.stdin.isatty()):  # the right one may be hidden
        return chats[0]
    by_number = {str(number): chat for number, chat in enumerate(chats, 1)}

    def parse(number: str) -> Chat | None:
        if number and number not in by_number:
            raise ConfigError(f"Give a number from 1 to {len(chats)}.")
        return by_number.get(number)

    print("The bots could meet in any of these:")
    for number, chat in by_number.items():
        print(f"  {number}. {one_line(chat.title)} ({chat.id})")
    return answer(None, "Number", parse)
