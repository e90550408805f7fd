"""`add`: put one more agent in the team file, set it up, and start it if the team runs."""

import argparse

from teamwire.core.errors import ConfigError
from teamwire.operator import roster, running
from teamwire.operator.commands import apply, up
from teamwire.operator.handover import Wish
from teamwire.operator.hosts.registry import HOSTS
from teamwire.operator.loading import checked, load_team
from teamwire.operator.platforms.interface import PlatformSetup
from teamwire.operator.teamfile import DEFAULT_HOST, LOCAL_AGENTS, ROLES, Agent, TeamFile
from teamwire.operator.terminal import without_echo


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "agent", metavar="NAME[:ROLE]", help=f"roles: {', '.join(ROLES)}, or a file"
    )
    parser.add_argument(
        "--host", type=str.lower, choices=HOSTS, help=f"what runs it (default: {DEFAULT_HOST})"
    )
    parser.add_argument(
        "--tokens", metavar="FILE", help="holds its bot's token; - is standard input"
    )


def run(args: argparse.Namespace) -> int:
    with without_echo():
        team, platform = load_team(args.env)
        name = put_in_team(team, platform, args)
    platform = checked(team)
    at_work = [agent for agent in team.members if running.is_looked_after(agent)]
    if not (at_work or running.ups_of(team)):
        apply.show_steps(platform, apply.carry_out(platform, apply.work_out(platform)))
        return 0
    names = [name, *(agent.name for agent in at_work)]
    has_services = [runner.service.exists() for runner in running.runners_for(at_work)]
    return up.bring_up(platform, Wish(names, as_service=bool(has_services) and all(has_services)))


def put_in_team(team: TeamFile, platform: PlatformSetup, args: argparse.Namespace) -> str:
    """Returns its name. The file is written only once the new team is known to be sound."""
    roles = roster.parse_agents(args.agent)
    if len(roles) != 1:
        raise ConfigError("Add one agent at a time, as in ash:tester.")
    [(name, role)] = roles.items()
    agent = Agent(team, name)
    if agent in team.agents:
        raise ConfigError(f"{name} is in the team already. To change it, edit {team.path}.")
    token = token_for(agent, platform, args.tokens)

    [(_, given_role)] = roster.named_values(args.agent)
    if agent.get("ROLE") and not given_role:  # the file counts for more than a guess
        role = agent.get("ROLE")
    changes = {
        "TEAM_AGENTS": ",".join([*team.items("TEAM_AGENTS"), name]),
        agent.key("BOT_TOKEN"): token,
        agent.key("ROLE"): role,
        agent.key("HOST"): args.host or agent.get("HOST") or roster.guess_host(name),
    }
    if team.get(LOCAL_AGENTS):
        changes[LOCAL_AGENTS] = ",".join([*team.items(LOCAL_AGENTS), name])
    team.change_later({key: value for key, value in changes.items() if value})
    return name


def token_for(agent: Agent, platform: PlatformSetup, file: str | None) -> str:
    if agent.team.bot_token or not agent.team.has_chat:
        if file:
            has = "one bot for all" if agent.team.bot_token else "only a mailbox"
            raise ConfigError(f"This team has {has}, so {agent.name} needs no --tokens.")
        return ""
    token = agent.token
    if file or not token:
        given = roster.read_tokens(file) if file else []
        token = roster.tokens_for(type(platform), [agent.name], given)[agent.name]
    if not token:
        advice = f"use --tokens FILE. {platform.token_help}"
        raise ConfigError(f"{agent.name} needs a bot's token: {advice}")
    return token
