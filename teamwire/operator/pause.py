"""`pause` and `resume`: reach every agent, on whatever machine, with no model call."""

import argparse
import time

import relay_guard
import send_to_agent
from send_to_agent import Record, TeamError
from teamwire.operator.teamfile import OWN_SETTINGS, Agent, TeamFile, name_problems

SAID = {
    "pause": "The operator paused the team. Messages between agents are held until /team resume.",
    "resume": "The operator resumed the team. What was held goes on, in order.",
}


def run(args: argparse.Namespace) -> int:
    team, verb = TeamFile.read(args.env), args.command
    team.refuse(list(name_problems(team)))
    stamp = str(time.time_ns() // 1_000_000)
    signatures = " ".join(
        relay_guard.signature(agent.token, verb, stamp) for agent in team.members if agent.token
    )
    order = {
        "key": f"control.{stamp}",
        "kind": "control",
        "id": stamp,
        "status": verb,
        "to": "everyone",
    }
    order |= {"text": f"{SAID[verb]}\n{signatures}"}
    reached = [agent.name for agent in team.members if obey_here(agent, order)]
    if reached:
        print(f"{verb.title()}d on this machine: {', '.join(reached)}.")
    post_to_all(team, order)
    print(
        f"Posted the {verb} in the chat, for agents on other machines. Send /team status there to confirm."
    )
    return 0


def obey_here(agent: Agent, order: Record) -> bool:
    """Apply the order to the agent's state on this machine, which works while its gateway is down too.

    The agent obeys the chat's copy as well, which puts the order after any older command that it has yet to read.
    """
    own = agent.home / OWN_SETTINGS
    views = [relay_guard.Team(own, agent.name)] if own.exists() else []
    if (by_hand := relay_guard.Team(agent.team.path, agent.name)).store.root.exists():
        views.append(by_hand)
    for view in views:
        has_keeper = (view.store.root / "keeper.lock").exists()  # running, or to run again
        if has_keeper or order["status"] == "pause":
            guard = relay_guard.Guard(view, queue=True)
            with guard.locked():
                guard.obey(order["status"], order)
        else:  # with no keeper, only the message in the chat can wake the agent for what was held
            view.store.drop("", "paused")
    return bool(views)


def post_to_all(team: TeamFile, order: Record) -> None:
    """Two bots post it, because a bot never receives its own messages."""
    needed, failures = min(2, len(team.members)), []
    for agent in team.members:
        try:
            view = send_to_agent.Team(team.path, agent.name)
            message = order | {"from": agent.name, "topic": agent.topic_id, "attempts": 1}
            send_to_agent.post(view, message, send_to_agent.LONGEST_WAIT)
            needed -= 1
        except TeamError as error:
            failures.append(error)
        if not needed or len(failures) == 3:
            break
    if needed:
        advice = f"Agents on other machines may not know. Run this again, or send /team {order['status']} in the chat."
        raise type(failures[0])(f"Could not post in the chat: {failures[0]} {advice}")
