"""What runs for an agent on this machine: its gateway or listener, its gate, and what stops its work."""

import os
import time
from collections.abc import Iterator

from teamwire.hosts.hermes import gateways, homes, problems
from teamwire.hosts.hermes.gateways import Gateway
from teamwire.hosts.runner import Problem
from teamwire.operator.check.findings import Finding, fault, ok, warning
from teamwire.operator.hermes import CONFIG, ENV
from teamwire.operator.running import up_process
from teamwire.operator.state import GATED, Resident, find_resident, runs_as_listener
from teamwire.operator.teamfile import Agent
from teamwire.operator.words import duration, listed, one_line

LONGEST_FINDING = 600


def examine(agent: Agent) -> Iterator[Finding]:
    resident = find_resident(agent)
    is_listener = runs_as_listener(agent)
    for finding in _process(agent, resident):
        yield finding._replace(fix=_fix_that_works(agent, finding.fix, is_listener))
    yield from map(_fault, problems.plugin_obstacles(agent.home, _gateway(agent)))
    if homes.is_used_by_hermes(agent.home) and not is_listener:
        yield from map(_fault, problems.no_model(agent.home))
    if resident:
        yield from _obstacles(resident)


def _gateway(agent: Agent) -> Gateway | None:
    return Gateway.responsible_for(agent.home)


def is_served(agent: Agent) -> bool:
    gateway = _gateway(agent)
    return bool(gateway and gateway.serves(agent.home))


def has_run_here(agent: Agent, resident: Resident | None) -> bool:
    """Whether a gateway or listener ever ran. `apply` makes every home on every machine."""
    return gateways.has_run(agent.home) or bool(resident and resident.has_had_keeper)


def _fault(problem: Problem) -> Finding:
    return fault(one_line(problem.what, LONGEST_FINDING), problem.fix)


def _fix_that_works(agent: Agent, fix: str, is_listener: bool) -> str:
    if is_listener and fix == problems.UP:
        return f"{fix} If it is a listener, start that again instead."
    if "`setup_team.py up`" in fix and up_process(agent):
        return f"{fix} One is running now, so stop that first with `setup_team.py down`."
    return fix


def _process(agent: Agent, resident: Resident | None) -> Iterator[Finding]:
    if not resident or not resident.keeper_runs():
        yield from _absent_keeper(agent, resident)
        return
    keeper = resident.keeper()
    if keeper == "frozen":
        what = "Its gateway is frozen: the process exists, but has done nothing for 30 s."
        yield fault(what, problems.UP)
        return
    if keeper in GATED:
        yield _gate(keeper, resident.started_at)
    gateway = resident.gateway()
    if gateway:
        not_served = problems.not_served(agent.home, gateway)
        problem = not_served or problems.not_connected(agent.home, gateway, agent.team.platform)
        if problem:
            yield _fault(problem)
    yield from _staleness(resident)


def _absent_keeper(agent: Agent, resident: Resident | None) -> Iterator[Finding]:
    gateway = _gateway(agent)
    listen = f"`setup_team.py listen --as {agent.name} -- COMMAND`"
    start = f"{problems.UP} If it is not Hermes, start it with {listen}."
    if gateway and gateway.serves(agent.home):
        has_tried = bool(gateway.link(agent.home, agent.team.platform))
        not_connected = problems.not_connected(agent.home, gateway, agent.team.platform)
        if has_tried and not_connected:  # a keeper stops while its bot is away
            yield _fault(not_connected)
        elif not any(problems.plugin_obstacles(agent.home, gateway)):  # `examine` names those
            yield _fault(problems.why_no_gate(agent.home, gateway))
    elif has_run_here(agent, resident):
        not_served = problems.not_served(agent.home, gateway) if gateway else None
        yield _fault(not_served or Problem("Its gateway is down.", start))
    else:
        yield warning(
            "No gateway has run for it here. "
            "That is right if it lives elsewhere, or uses the scripts alone.",
            start,
        )


def _gate(keeper: str, started: float) -> Finding:
    if keeper == "full":
        return ok(f"It has been running for {duration(time.time() - started)}, with the full gate.")
    return warning(
        "Its gateway has only the fallback gate. Handoffs work, but a turn may start just as a "
        "person's does, and some endings are noticed only by a time-out. See docs/trust.md.",
        "Upgrade Teamwire and apply again, or go back to the Hermes that gave the full gate.",
    )


def _staleness(resident: Resident) -> Iterator[Finding]:
    if ours := resident.changed_since_start():
        yield fault(
            "Its gateway is older than its configuration: "
            f"{listed(ours)} changed since it started.",
            problems.UP,
        )
    elif shared := resident.changed_since_start((CONFIG, ENV)):
        yield warning(
            f"Its gateway is older than {listed(shared)}. "
            "That is harmless if only Hermes itself wrote there.",
            "If you changed a setting, send /restart to its bot.",
        )


def _obstacles(resident: Resident) -> Iterator[Finding]:
    store, resume = resident.store, "Run `setup_team.py resume`, or send /team resume in the chat."
    if not os.access(store.root, os.W_OK | os.X_OK):
        yield fault(
            f"Its state folder, {store.root}, cannot be written.",
            "Give it back to the agent's user.",
        )
    hermes_pause = problems.paused(resident.agent.home)
    if hermes_pause:
        yield warning(hermes_pause.what, hermes_pause.fix)
    elif resident.paused:
        yield warning("It is paused, so its teammates' messages are held.", resume)
    elif held := sum(item.get("state") == "held" for item in store.all("inbox")):
        yield warning(
            f"Messages held by a budget or the hourly cap: {held}. See `setup_team.py status`.",
            resume,
        )
    if damaged := [str(path) for path in sorted([*store.damaged, *store.root.glob("damaged/*")])]:
        yield warning(
            f"Damaged state, which it does without: {listed(damaged, 2)}.",
            "Look at it, then delete it.",
        )
