"""Why an agent does not work in Hermes, and the fix."""

import re
import time
from collections.abc import Iterator
from pathlib import Path

from teamwire.hosts.hermes import homes
from teamwire.hosts.hermes.gateways import MULTIPLEX, Gateway
from teamwire.hosts.hermes.homes import CONFIG, LOG, PARKED
from teamwire.hosts.runner import Problem

UP = "Run `setup_team.py up`."
THEN_UP = "then run `setup_team.py up`."
NO_GATE = "Its gateway runs without Teamwire's gate, so teammates cannot wake it."
LOAD_FAILURE = re.compile(
    r"^(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d).*?"
    r"(?:Failed to load plugin 'teamwire'|ERROR (?:\[\S+\] )?teamwire): (.*)",
    re.MULTILINE,
)


def no_model(home: Path) -> Iterator[Problem]:
    if not homes.has_model(home):
        yield Problem("No model was chosen for it.", f"Choose one:{homes.typed(home, 'model')}")


def paused(home: Path) -> Problem | None:
    file = homes.pause_file(home)
    if not file:
        return None
    fix = f"To go on:{homes.typed(file.parent, 'resume')}"
    return Problem(f"`hermes pause` holds it, so it starts no turn ({file}).", fix)


def plugin_obstacles(home: Path, gateway: Gateway | None) -> Iterator[Problem]:
    """What keeps the plugin out, however often the gateway is restarted."""
    disabled = homes.setting(home, "plugins.disabled")
    if isinstance(disabled, list) and "teamwire" in disabled:
        yield Problem(
            "The plugin is disabled, so teammates cannot wake it.",
            f"Take teamwire out of plugins.disabled in {home / CONFIG}, {THEN_UP}",
        )
    if homes.setting(home, "plugins.isolation") == "host":
        yield Problem(
            "Under plugins.isolation: host the plugin cannot load, so teammates cannot wake it.",
            f"Delete plugins.isolation from {home / CONFIG}, {THEN_UP}",
        )
    if gateway and _loads_only_its_own_plugins(gateway):
        launcher = gateway.home
        if not (launcher / "plugins/teamwire").is_dir():
            yield Problem(
                f"The gateway of {launcher} serves it, but loads plugins only from that home, "
                "which is not in the team. So teammates cannot wake it.",
                f"Set {MULTIPLEX} to false in {launcher / CONFIG}, restart that gateway, {THEN_UP}",
            )


def _loads_only_its_own_plugins(gateway: Gateway) -> bool:
    return not gateway.is_starting and not gateway.takes_requests and gateway.is_shared()


def why_no_gate(home: Path, gateway: Gateway) -> Problem:
    for obstacle in plugin_obstacles(home, gateway):
        return obstacle
    if gateway.is_starting:
        return Problem("Its gateway is still starting.", "Look again in a moment.", may_pass=True)
    failures = _load_failures(home, gateway)
    if not failures:
        cause = "The plugin is not loaded yet, as when the gateway started before apply."
        return Problem(f"{NO_GATE} {cause}", UP)
    fix = "Run `setup_team.py up`, which puts the plugin's files right and loads it again."
    if any("load timed out" in failure for failure in failures):
        fix = f"For a time-out, raise plugins.load_timeout_seconds in {home / CONFIG}. {fix}"
    quotes = " or ".join(f'"{failure}"' for failure in failures)
    return Problem(f"{NO_GATE} The plugin failed to load: {quotes}.", fix)


def _load_failures(home: Path, gateway: Gateway) -> list[str]:
    """Those of this run. As it starts, a shared gateway logs every profile's, and names none."""
    since = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(gateway.started_at))
    for log in filter(Path.exists, (home / LOG, gateway.home / LOG)):
        logged = LOAD_FAILURE.findall(log.read_text(errors="replace"))
        failures = [failure for at, failure in logged if at >= since]
        if failures:
            return list(dict.fromkeys(failures))
    return []


def not_served(home: Path, gateway: Gateway) -> Problem | None:
    if gateway.serves(home):
        return None
    if (home / PARKED).exists():
        return Problem("It is stopped: its profile is parked, and the gateway runs without it.", UP)
    reason = gateway.why_not_shared
    quote = f' Hermes says "{reason}".' if reason else ""
    return Problem(
        f"The gateway of {gateway.home} does not serve it.{quote}",
        f"See `setup_team.py logs`, {THEN_UP}",
        may_pass=gateway.is_starting or gateway.is_shared(),
    )


def not_connected(home: Path, gateway: Gateway, platform: str) -> Problem | None:
    link = gateway.link(home, platform)
    state = "starting" if gateway.is_starting else link.get("state")
    if state == "connected":
        return None
    said = link.get("error_message") or state
    quote = f' Hermes says "{said}".' if said else ""
    return Problem(
        f"Its gateway is not connected to {platform.title()}.{quote}",
        f"See `setup_team.py logs`, {THEN_UP}",
        may_pass=state != "fatal" or gateway.is_starting,
    )
