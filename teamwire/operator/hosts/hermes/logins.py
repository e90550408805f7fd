"""OAuth logins copied between homes. Refresh tokens are only compared: never shown, never used."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from teamwire.core.records import Record
from teamwire.core.shapes import record_at
from teamwire.hermes.profiles import root_of
from teamwire.operator.findings import Finding, fault, or_ok, warning
from teamwire.operator.hosts.hermes.homes import typed
from teamwire.operator.locks import read_json
from teamwire.operator.teamfile import Agent
from teamwire.operator.words import listed

AUTH = "auth.json"
ANTHROPIC_AUTH = ".anthropic_oauth.json"
NOUS_SHARED = "shared/nous_auth.json"


def examine(agents: list[Agent]) -> Iterator[Finding]:
    members = {agent.home: agent for agent in agents}
    holders = _holders(agents)
    copies = dict.fromkeys((provider, homes) for (provider, _), homes in holders.items())
    problems = []
    for provider, homes in copies:
        is_ours = not members.keys().isdisjoint(homes)
        if len(homes) > 1 and is_ours and not _in_step(provider, homes):
            problems.append(_copied(provider, homes, members))
    for agent in agents:
        problems += [*_revoked(agent), *_unreadable(agent.home)]
    if problems or holders:
        yield from or_ok(problems, "No OAuth login is a copy of another.")


def _holders(agents: list[Agent]) -> dict[tuple[str, str], tuple[Path, ...]]:
    """The homes that hold each provider's refresh token. A link to a file is no copy of it."""
    homes = [agent.home for agent in agents]
    homes += [other for agent in agents for other in _neighbours(agent.home)]
    by_real_file: dict[tuple[str, str], dict[Path, Path]] = defaultdict(dict)
    for home in dict.fromkeys(homes):
        for path, provider, token in _logins(home):
            by_real_file[provider, token].setdefault(path.resolve(), home)
    return {login: tuple(dict.fromkeys(files.values())) for login, files in by_real_file.items()}


def _neighbours(home: Path) -> list[Path]:
    """The homes that `hermes profile create --clone-all` could have copied from."""
    return [root_of(home), *sorted(root_of(home).glob("profiles/*"))]


def _in_step(provider: str, homes: tuple[Path, ...]) -> bool:
    """Under one root, Hermes itself shares a Nous login safely."""
    root, *others = {root_of(home) for home in homes}
    return provider == "nous" and not others and (root / NOUS_SHARED).exists()


def _parse(path: Path) -> Record | None:
    with suppress(OSError, ValueError, TypeError, RecursionError):
        return dict(json.loads(path.read_bytes()))
    return None


def _unreadable(home: Path) -> Iterator[Finding]:
    for path in home / AUTH, home / ANTHROPIC_AUTH:
        if path.exists() and _parse(path) is None:
            yield warning(
                f"{path} cannot be read as JSON, so its logins were not compared.",
                "Fix it, or log in again.",
            )


def _logins(home: Path) -> Iterator[tuple[Path, str, str]]:
    store = read_json(home / AUTH)
    for section in "providers", "credential_pool":
        for provider, state in record_at(store, section).items():
            for token in _refresh_tokens(state):
                yield home / AUTH, provider, token
    for token in _refresh_tokens(read_json(home / ANTHROPIC_AUTH)):
        yield home / ANTHROPIC_AUTH, "anthropic", token


def _refresh_tokens(node: object) -> Iterator[str]:
    if isinstance(node, list):
        for entry in node:
            yield from _refresh_tokens(entry)
    # An entry that Hermes reads from another program's store is renewed there, for all borrowers.
    elif isinstance(node, dict) and node.get("source") != "claude_code":
        yield from (str(node[name]) for name in ("refresh_token", "refreshToken") if node.get(name))
        yield from _refresh_tokens(node.get("tokens"))


def _log_in(agent: Agent, provider: str) -> str:
    return typed(agent.home, f"auth add {shlex.quote(provider)}")


def _copied(provider: str, homes: tuple[Path, ...], members: dict[Path, Agent]) -> Finding:
    names = [members[home].name if home in members else str(home) for home in homes]
    agents = [members[home] for home in homes if home in members]
    commands = "".join(_log_in(agent, provider) for agent in agents)
    return fault(
        f"{listed(names, most=None)} hold copies of one {provider} OAuth login. "
        "Its refresh token works once, so the first to use it leaves the others with 401s.",
        "Use API keys, or delete the copies with `hermes auth remove` "
        f"and give each a login of its own:{commands}",
    )


def _revoked(agent: Agent) -> Iterator[Finding]:
    """Once a copy has been spent it equals no other, but Hermes notes the refusal."""
    store = read_json(agent.home / AUTH)
    provider = str(store.get("active_provider"))
    state = record_at(store, "providers", provider)
    renewed = any(name == provider for _, name, _ in _logins(agent.home))
    if record_at(state, "last_auth_error").get("relogin_required") and not renewed:
        yield fault(
            f"{agent.name}'s {provider} login was revoked, as happens when a copy of it is used.",
            "Log in again:" + _log_in(agent, provider),
        )
