"""The `send_to_agent` tool in Hermes. It sends in the name of the turn that calls it."""

import json
from typing import Any

from teamwire.core.errors import ConfigError, TeamError
from teamwire.core.store import Record
from teamwire.hosts.hermes.plugin.callers import current_caller
from teamwire.hosts.hermes.plugin.member import member_of
from teamwire.hosts.tool import TOOL, Outcome, call_tool, refusal

__all__ = ["TOOL", "send_tool"]


def send_tool(arguments: Record, **_: Any) -> str:
    try:
        outcome = _call_as_this_turn(arguments)
    except (TeamError, OSError) as error:
        outcome = refusal(error)
    return json.dumps({"ok": outcome.ok, "summary": outcome.summary}, ensure_ascii=False)


def _call_as_this_turn(arguments: Record) -> Outcome:
    if caller := current_caller.get():
        return call_tool(caller.member.team, arguments, caller.turn["id"])
    if member := member_of():
        return call_tool(member.team, arguments, "new")
    raise ConfigError("this profile is in no team. Run `setup_team.py apply`.")
