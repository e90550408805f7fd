"""`add`: put one more agent in the team file, and set it up."""

import argparse

from teamwire.core.errors import ConfigError
from teamwire.operator import roster
from teamwire.operator.commands import apply
from teamwire.operator.hosts.registry import HOSTS
from teamwire.operator.loading import checked, load_team
from teamwire.operator.teamfile import DEFAULT_HOST, LOCAL_AGENTS, ROLES, Agent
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


@without_echo()
def run(args: argparse.Namespace) -> int:
    team, platform = load_team(args.env)
    roles = roster.parse_agents(args.agent)
    if len(roles) != 1:
        raise ConfigError("Add one agent at a time, as in ash:tester.")
    [(name, role)] = roles.items()
    agent = Agent(team, name)
    if agent in team.agents:
        raise ConfigError(f"{name} is in the team already. To change it, edit {team.path}.")
    token = agent.token
    if args.tokens or not token:
        given = roster.read_tokens(args.tokens) if args.tokens else []
        token = roster.tokens_for(type(platform), [name], given)[name]
    if not token:
        raise ConfigError(f"{name} needs a bot's token: use --tokens FILE. {platform.token_help}")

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
    platform = checked(team)
    apply.show_steps(platform, apply.carry_out(platform, apply.work_out(platform)))
    return 0
