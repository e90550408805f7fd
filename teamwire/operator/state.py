"""How an agent on this machine stands, by its keeper and by its host."""

from typing import Literal

from teamwire.hosts.setups import host_of
from teamwire.journal import live_keeper
from teamwire.setup.residents import find_resident
from teamwire.setup.teamfile import Agent

Standing = Literal["full", "fallback", "frozen", "stopped", "disconnected", "down"]
GATED = ("full", "fallback")


def standing_of(agent: Agent) -> Standing:
    resident = find_resident(agent)
    if not resident:
        return "down"
    keeper_runs = resident.keeper_runs()
    if keeper_runs and not live_keeper(resident.store):
        return "frozen"
    outage, _ = host_of(agent).outage(resident)  # a keeper may outlive its bot's connection
    if outage:
        return outage
    if not keeper_runs:
        return "down"
    return "full" if resident.keeper_mark.get("gate") == "full" else "fallback"


def runs_as_listener(agent: Agent) -> bool:
    resident = find_resident(agent)
    return bool(resident and host_of(agent).is_listener(resident))


def has_run_here(agent: Agent) -> bool:
    """A home proves nothing, since `apply` makes every home unless it is given names."""
    resident = find_resident(agent)
    return bool(resident and resident.has_had_keeper) or host_of(agent).has_run(agent)
