"""`pause` and `resume`: reach every agent, on whatever machine, with no model call."""

import argparse

from teamwire.operator.orders import obey_here, post_to_all, say_who_heard, signed_order
from teamwire.operator.team_problems import read_team

SAID = {
    "pause": "The operator paused the team. Messages between agents are held until /team resume.",
    "resume": "The operator resumed the team. What was held goes on, in order.",
}


def run(args: argparse.Namespace) -> int:
    team = read_team(args.env)
    verb = args.command
    order = signed_order(team, verb, SAID[verb])
    reached = [agent.name for agent in team.members if obey_here(agent, order)]
    if reached:
        print(f"{verb.title()}d on this machine: {', '.join(reached)}.")
    post_to_all(team, order)
    say_who_heard(team, order)
    return 0
