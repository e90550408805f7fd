"""`remove`: take out of each home what apply put there, going by the home's own record. Uses no network."""

import argparse

from teamwire.operator import edits, mailbox
from teamwire.operator.drift import find_drift
from teamwire.operator.invocation import as_typed
from teamwire.operator.plan import HomePlan
from teamwire.operator.state import LAST_APPLY
from teamwire.operator.teamfile import Agent, TeamFile, name_problems


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="only these agents, who may have left TEAM_AGENTS"
    )
    parser.add_argument("--dry-run", action="store_true", help="show the changes and make none")


def run(args: argparse.Namespace) -> int:
    team = TeamFile.read(args.env)
    if args.names:
        team = TeamFile(team.path, team.values | {"TEAM_AGENTS": ",".join(args.names)})
    team.refuse(list(name_problems(team)))
    agents = team.agents if args.names else team.members
    drifts = [find_drift(HomePlan(agent.home)) for agent in agents]
    for agent, drift in zip(agents, drifts, strict=True):
        job_change = mailbox.set_job(
            agent.home, None, args.dry_run
        )  # first: without its script it wakes the agent
        if not drift.edits and not job_change:
            print(f"{agent.name}: nothing of Teamwire's in {agent.home}")
            continue
        if not args.dry_run:
            edits.carry_out(drift)
            (agent.home / LAST_APPLY).unlink(missing_ok=True)
        print(
            f"{agent.name}: {'would be removed' if args.dry_run else 'removed'} from {agent.home}"
        )
        if args.dry_run:
            print(*edits.describe(drift, in_full=True), sep="\n")
        print(job_change, end="")
        mention_state(agent)
    if args.dry_run:
        print("This was a dry run: nothing was changed.")
    elif any(drift.edits for drift in drifts):
        print(
            as_typed(
                "The profiles, the topics, the deliverables and the team file are kept. "
                "If the agents are running, stop them with `setup_team.py down`."
            )
        )
    return 0


def mention_state(agent: Agent) -> None:
    if (state := agent.home / "scripts" / "teamwire-state").exists():
        print(f"  kept {state}, which holds its open and held handoffs")
