"""The operator's orders: obeyed at once on this machine, and signed and posted for the others."""

import time

from teamwire.core.errors import TeamError
from teamwire.core.team import Team
from teamwire.handoffs.guard import Guard
from teamwire.handoffs.posting import LONGEST_WAIT, post_message
from teamwire.operator.teamfile import OWN_SETTINGS, Agent, TeamFile
from teamwire.operator.words import listed
from teamwire.protocol.commands import signature
from teamwire.protocol.records import Kind, Pause, Sent, TeamCommand

POSTERS = 2  # because a bot never receives its own messages
MOST_FAILURES = 3


def give_order(team: TeamFile, order: Sent, done: str) -> None:
    """`done` says what it does, as in "Paused"."""
    reached = [agent.name for agent in team.members if obey_here(agent, order)]
    if reached:
        print(f"{done} on this machine: {', '.join(reached)}.")
    post_to_all(team, order)
    if not team.bot_token:
        say_who_heard(team, order)


def signed_order(team: TeamFile, verb: str, words: str) -> Sent:
    stamp = str(time.time_ns() // 1_000_000)
    signatures = [signature(agent.token, verb, stamp) for agent in team.with_tokens]
    return Sent(
        key=f"{Kind.CONTROL}.{stamp}",
        kind=Kind.CONTROL,
        id=stamp,
        status=verb,
        receiver="everyone",
        text=f"{words}\n{' '.join(signatures)}",
        attempts=1,
    )


def obey_here(agent: Agent, order: Sent) -> bool:
    """Apply the order to the agent's state on this machine, which works while it is down too.

    It obeys the chat's copy as well, which puts the order after any that it has yet to read.
    """
    own = agent.home / OWN_SETTINGS
    views = [Team(own, agent.name)] if own.exists() else []
    by_hand = agent.view()
    if by_hand.store.root.exists():
        views.append(by_hand)
    for view in views:
        has_keeper = (view.store.root / "keeper.lock").exists()  # running, or to run again
        guard = Guard(view, queue=True)
        if has_keeper or order.status != "resume":
            with guard.journal.locked():
                guard.people.obey(TeamCommand(id=order.id, verb=order.status, subject=order.task))
        else:  # with no keeper, only the message in the chat can wake the agent for what was held
            guard.journal.drop(Pause())
    return bool(views)


def post_to_all(team: TeamFile, order: Sent) -> None:
    needed = min(POSTERS, len(team.members))
    failures = []
    for agent in team.members:
        message = Sent.copy_of(order)
        message.sender = agent.name
        try:
            view = agent.view()
            message.topic = view.topic(agent.name)
            post_message(view, message, LONGEST_WAIT)
            needed -= 1
        except TeamError as error:
            failures.append(error)
        if not needed or len(failures) == MOST_FAILURES:
            break
    if needed and not team.bot_token:  # behind one bot, every agent is on this machine
        raise type(failures[0])(
            f"Could not post in the chat: {failures[0]} Agents on other machines may not know. "
            f"Run this again, or send /team {order.status} in the chat."
        )


def say_who_heard(team: TeamFile, order: Sent) -> None:
    """An agent obeys only an order that is signed with its own token."""
    unsigned = [one.name for one in team.agents if one.has_toolkit and not one.token]
    if unsigned:
        print(
            f"This file has no token for {listed(unsigned)}, who will not obey. "
            f"Send /team {order.status} in the chat, which reaches every agent."
        )
    else:
        print(
            f"Posted the {order.status} in the chat, for agents on other machines. "
            "Send /team status there to confirm."
        )
