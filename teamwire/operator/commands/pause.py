"""`pause` and `resume`: reach every agent, on whatever machine, with no model call."""

import argparse

from teamwire.operator.orders import give_order, signed_order
from teamwire.operator.team_problems import read_own_team, with_tasks

SAID = {
    "pause": "The operator paused the team. Messages between agents are held until /team resume.",
    "resume": "The operator resumed the team. What was held goes on, in order.",
}


def run(args: argparse.Namespace) -> int:
    team = with_tasks(read_own_team(args.env))
    verb = args.command
    give_order(team, signed_order(team, verb, SAID[verb]), f"{verb.title()}d")
    return 0
