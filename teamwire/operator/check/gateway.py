"""What runs for an agent on this machine: its gateway or listener, its gate, and what stops its work."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from teamwire.core.store import Record
from teamwire.operator import hermes
from teamwire.operator.check.findings import Finding, fault, ok, warning
from teamwire.operator.documents import YamlDocument
from teamwire.operator.hermes import CONFIG, ENV, is_profile
from teamwire.operator.record import RECORD
from teamwire.operator.state import Resident, find_resident, is_locked
from teamwire.operator.teamfile import OWN_SETTINGS, Agent
from teamwire.operator.words import duration, listed, one_line

HERMES_LOCK = "gateway.lock"
READ_AT_START = (
    OWN_SETTINGS,
    RECORD,
    "scripts/*.py",
    "scripts/lib/teamwire/**/*.py",
    "plugins/teamwire/*.py",
)


def examine(agent: Agent) -> Iterator[Finding]:
    resident = find_resident(agent)
    keeper = resident.keeper() if resident else "down"
    restart = f"Restart it:{hermes.commands([agent], 'gateway restart')}"
    if not resident or keeper == "down":
        yield _absent_keeper(agent, resident, restart)
    elif keeper == "frozen":
        yield fault(
            "Its gateway is frozen: the process exists, but has done nothing for 30 s.", restart
        )
    else:
        started = float((resident.store.load("", "keeper") or {}).get("at", 0))
        yield from _gate(keeper, started)
        yield from _connection(agent, restart)
        yield from _staleness(agent.home, started, restart)
    if running_gateway(agent) is not None and not YamlDocument(agent.home / CONFIG).get(("model",)):
        yield warning(
            "No model was chosen for it.",
            f"Choose one, then restart:{hermes.commands([agent], 'model')}",
        )
    if resident:
        yield from _obstacles(resident)


def running_gateway(agent: Agent) -> Record | None:
    """What the Hermes gateway that serves this home says of itself, if one runs. It may be the root home's."""
    if is_locked(agent.home / HERMES_LOCK):
        return _hermes_state(agent.home)
    root = agent.home.parent.parent
    if is_profile(agent.home) and is_locked(root / HERMES_LOCK):
        return {} if agent.home.name in (_hermes_state(root).get("served_profiles") or ()) else None
    return None


def has_run_here(agent: Agent, resident: Resident | None) -> bool:
    """Whether a gateway or listener ever ran. `apply` makes every home on every machine, so a home proves nothing."""
    return hermes.has_run(agent.home) or bool(resident and resident.has_had_keeper)


def _hermes_state(home: Path) -> Record:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((home / hermes.GATEWAY_STATE).read_bytes()))
    return {}


def _absent_keeper(agent: Agent, resident: Resident | None, restart: str) -> Finding:
    listen = f"`setup_team.py listen --as {agent.name} -- COMMAND`"
    start = (
        f"Start it (if it is not Hermes, with {listen}):{hermes.commands([agent], 'gateway run')}"
    )
    if running_gateway(agent) is not None:
        return fault(
            "Its gateway runs without Teamwire's gate. It started before apply or is still starting, the plugin "
            f"failed (see {agent.home / 'logs/gateway.log'}), or it has the fallback gate and no message yet.",
            restart,
        )
    if has_run_here(agent, resident):
        return fault("Its gateway is down.", start)
    return warning(
        "No gateway has run for it here. That is right if it lives elsewhere, or uses the scripts alone.",
        start,
    )


def _gate(keeper: str, started: float) -> Iterator[Finding]:
    if keeper == "full":
        yield ok(f"It has been running for {duration(time.time() - started)}, with the full gate.")
    else:
        yield warning(
            "Its gateway has only the fallback gate: messages that arrive in mid-turn are not judged, "
            "and nothing is queued, repeated or answered automatically.",
            "Upgrade Teamwire and apply again, or go back to the Hermes that gave the full gate.",
        )


def _connection(agent: Agent, restart: str) -> Iterator[Finding]:
    link = ((running_gateway(agent) or {}).get("platforms") or {}).get(agent.team.platform) or {}
    if link.get("state") not in (None, "connected"):
        said = one_line(str(link.get("error_message") or link["state"]), 300)
        yield fault(
            f'Its gateway is not connected to {agent.team.platform.title()}. Hermes says "{said}".',
            restart,
        )


def _staleness(home: Path, started: float, restart: str) -> Iterator[Finding]:
    def changed(*patterns: str) -> list[str]:
        paths = (path for pattern in patterns for path in home.glob(pattern))
        return [str(path.relative_to(home)) for path in paths if path.stat().st_mtime > started]

    if ours := changed(*READ_AT_START):
        yield fault(
            f"Its gateway is older than its configuration: {listed(ours)} changed since it started.",
            restart,
        )
    elif shared := changed(CONFIG, ENV):
        what = f"Its gateway is older than {listed(shared)}. That is harmless if only Hermes itself wrote there."
        yield warning(what, restart)


def _obstacles(resident: Resident) -> Iterator[Finding]:
    store, resume = resident.store, "Run `setup_team.py resume`, or send /team resume in the chat."
    if not os.access(store.root, os.W_OK | os.X_OK):
        yield fault(
            f"Its state folder, {store.root}, cannot be written.",
            "Give it back to the agent's user.",
        )
    if resident.paused:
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
