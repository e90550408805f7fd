"""The settings that an agent's gateway runs with: the user's, less all that is their gateway's."""

from collections.abc import Mapping

from teamwire.core.store import Record
from teamwire.hosts.openclaw.installation import Installation
from teamwire.hosts.shapes import list_at, merged, record_at, text_at

PLUGIN = "teamwire"
PLUGIN_FOLDER = "scripts/openclaw-plugin"  # in a home
# What reaches the outside, starts turns of its own, or names the user's own state.
LEFT_OUT = {
    *("bindings", "broadcast", "channels", "cron", "discovery", "gateway", "hooks"),
    *("session", "talk"),
}
AGENT_KEYS_LEFT_OUT = {
    *("agentDir", "cwd", "default", "heartbeat", "id", "workspace"),
    *("authInheritance", "sessionStore", "systemAgent"),
}
# What these start would go on after the turn, where no answer is heard and no cancel reaches.
TOOLS_LEFT_OUT = ["ask_user", "automations", "message", "sessions_spawn", "sessions_yield"]


def agent_settings(settings: Record) -> Record:
    """The defaults for agents, overlaid with the user's main agent."""
    return merged(record_at(settings, "agents", "defaults"), _main_agent(settings))


def tool_settings(settings: Record) -> Record:
    return merged(record_at(settings, "tools"), record_at(agent_settings(settings), "tools"))


def is_sandboxed(settings: Record) -> bool:
    return text_at(agent_settings(settings), "sandbox", "mode") not in ("", "off")


def commands_to_ask_about(settings: Record) -> str:
    """Those for which our plugin asks: "all", "elevated", or none if the user has a policy.

    OpenClaw's own mode "ask" would refuse many, such as `cd` or a loop, with no question.
    """
    policy = record_at(tool_settings(settings), "exec")
    if policy.keys() & {"mode", "security", "ask"}:
        return ""
    stays_inside = is_sandboxed(settings) and policy.get("host") not in ("gateway", "node")
    return "elevated" if stays_inside else "all"


def gateway_settings(
    installation: Installation, port: int, token: str, base_urls: Mapping[str, str]
) -> Record:
    """`base_urls` has a new address for some providers."""
    users = installation.settings
    kept = _without(users, LEFT_OUT)
    kept["agents"] = {
        "defaults": _without(record_at(users, "agents", "defaults"), AGENT_KEYS_LEFT_OUT)
    }
    if main_agent := _without(_main_agent(users), AGENT_KEYS_LEFT_OUT):
        kept["agents"]["entries"] = {"main": main_agent}
    ours = {
        "gateway": {
            "mode": "local",
            "bind": "loopback",
            "port": port,
            "auth": {"mode": "token", "token": token},
            "controlUi": {"enabled": False},
            "http": {"endpoints": {"chatCompletions": {"enabled": True}}},
        },
        "agents": {
            "defaults": {
                "workspace": str(installation.home),
                "skipBootstrap": True,  # or its first turn is an interview about who it is
                "heartbeat": {"every": "0m"},
            }
        },
        "logging": {"file": str(installation.folder / "gateway.log")},
        "update": {"checkOnStart": False},
        "models": {"providers": {name: {"baseUrl": url} for name, url in base_urls.items()}},
        "plugins": _plugins(record_at(users, "plugins"), str(installation.home / PLUGIN_FOLDER)),
        "tools": _tools(record_at(users, "tools")),
    }
    return merged(kept, ours)


def _main_agent(settings: Record) -> Record:
    entries = record_at(settings, "agents", "entries")
    older = list_at(settings, "agents", "list")
    return record_at(entries.get("main") or next(iter([*entries.values(), *older]), None))


def _plugins(users: Record, folder: str) -> Record:
    plugins: Record = {
        "load": {"paths": [*list_at(users, "load", "paths"), folder]},
        "entries": {PLUGIN: {"enabled": True}},
    }
    if allowed := list_at(users, "allow"):
        plugins["allow"] = [*allowed, PLUGIN]
    return plugins


def _tools(users: Record) -> Record:
    return {
        "deny": [*list_at(users, "deny"), *TOOLS_LEFT_OUT],
        "exec": {"notifyOnExit": False},  # which would start a turn
        "sessions": {"visibility": "self"},  # so that no task reads a person's private chat
        # Any other mode of it hides the send tool behind a search.
        "toolSearch": users.get("toolSearch") is not False and {"mode": "directory"},
    }


def _without(settings: Record, keys: set[str]) -> Record:
    return {key: value for key, value in settings.items() if key not in keys}
