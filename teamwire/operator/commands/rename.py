"""`rename`: give an agent a new name. It keeps its bot, home, history and open work."""

import argparse

from teamwire.core.errors import ConfigError
from teamwire.core.settings import setting_name
from teamwire.operator import running
from teamwire.operator.commands import apply, down
from teamwire.operator.loading import checked, load_team
from teamwire.operator.local_agents import find_local
from teamwire.operator.teamfile import LOCAL_AGENTS, TEAM_PREFIXES, Agent, TeamFile
from teamwire.operator.words import listed
from teamwire.protocol.records import PERSON


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", type=str.lower)
    parser.add_argument("new", metavar="NEW", type=str.lower)


def run(args: argparse.Namespace) -> int:
    team, _ = load_team(args.env)
    agent = team.agent_named(args.old)
    if PERSON in (args.old, args.new):
        raise ConfigError(f"{PERSON!r} stands for people, so no agent is renamed to or from it.")
    if args.new in (one.name for one in team.agents):
        raise ConfigError(f"The team has an agent named {args.new} already. Choose another name.")
    refuse_leftovers(agent, args.new)
    refuse_while_up(team)
    team.change_later(changes_for(agent, args.new))
    platform = checked(team)
    apply.show_steps(platform, apply.carry_out(platform, apply.work_out(platform)))
    print(f"\n{args.old} is now {args.new}. Its bot and its topic keep their names in the chat.")
    if any(one.lives_elsewhere for one in team.agents):
        print("Rename it on the other machines too, before you start the team.")
    if team.get("TEAM_MAILBOX"):
        print(f"Letters to {args.old} no longer reach it. Tell those who write to it.")
    return 0


def refuse_leftovers(agent: Agent, new: str) -> None:
    """Or it would take over what an earlier agent of that name left behind."""
    team = agent.team
    prefix = setting_name(f"{new}_")
    keys = [key for key in team.values if key.startswith(prefix) and not team.owner(key)]
    if keys and prefix[:-1] not in TEAM_PREFIXES:
        raise ConfigError(f"{team.path} still has {listed(keys)}. Delete those lines first.")
    local = find_local(agent)
    if local:
        folder = local.store.root.parent / new
        if folder.name == new and folder.exists() and not folder.is_symlink():
            raise ConfigError(f"{folder} holds another agent's state. Move it away first.")


def refuse_while_up(team: TeamFile) -> None:
    """A service bears its agent's name, and would be left behind."""
    has_up = any(map(running.up_process, team.members))
    if has_up or any(map(down.has_something_to_stop, running.runners_for(team.members))):
        raise ConfigError(
            "Nothing was changed, since the team is running. "
            "Run `setup_team.py down`, then this again, and then `setup_team.py up`."
        )


def changes_for(agent: Agent, new: str) -> dict[str, str | None]:
    """To the team file. None deletes a line."""
    team = agent.team
    own_keys = [key for key in team.values if team.owner(key) == agent]
    own = {key.removeprefix(agent.key("")): team.values[key] for key in own_keys}
    # By default these follow from the name.
    if agent.has_toolkit and not agent.get("HOME"):
        own["HOME"] = agent.default_home
    own["ROLE"] = agent.get("ROLE") or agent.role
    former_names = [*team.items(agent.key("FORMERLY")), agent.name]
    own["FORMERLY"] = ",".join(name for name in former_names if name != new)

    changes: dict[str, str | None] = dict.fromkeys(own_keys)
    changes |= {setting_name(f"{new}_{suffix}"): value for suffix, value in own.items()}
    for key in "TEAM_AGENTS", "TEAM_HUB", LOCAL_AGENTS:
        names = [name.lower() for name in team.items(key)]
        if agent.name in names:
            changes[key] = ",".join(new if name == agent.name else name for name in names)
    return changes
