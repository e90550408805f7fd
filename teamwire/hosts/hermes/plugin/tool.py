"""The `send_to_agent` tool in Hermes. It sends in the name of the turn that calls it."""

import json
from typing import Any

from teamwire.core.errors import ConfigError, TeamError
from teamwire.core.store import Record
from teamwire.hosts.hermes.plugin.approvals import is_own_turn
from teamwire.hosts.hermes.plugin.callers import Caller, current_caller
from teamwire.hosts.hermes.plugin.gating import member_of
from teamwire.hosts.tool import call_tool, is_set, refusal, tool_with
from teamwire.protocol.records import Kind, Sent

TOOL = tool_with(end_turn={"type": "boolean"})
RESULT_IS_OWED = "Your turn goes on, since a teammate still waits for your result."
PERSON_IS_OWED = "Your turn goes on, since the person has had no answer."


def send_tool(arguments: Record, **_: Any) -> str:
    try:
        result = _call_as_this_turn(arguments)
    except (TeamError, OSError) as error:
        result = {"ok": False, "summary": refusal(error).summary}
    return json.dumps(result, ensure_ascii=False)


def _call_as_this_turn(arguments: Record) -> Record:
    caller = current_caller.get()
    member = caller.member if caller else member_of()
    if not member:
        raise ConfigError("this profile is in no team. Run `setup_team.py apply`.")
    outcome = call_tool(member.team, arguments, caller.turn["id"] if caller else "new")
    result = {"ok": outcome.ok, "summary": outcome.summary}
    if not (caller and outcome.message and is_set(arguments, "end_turn")):
        return result
    if reason := _reason_to_go_on(caller, Sent.from_dict(outcome.message)):
        return result | {"summary": f"{outcome.summary} {reason}".rstrip()}
    return result | {"end_turn": True}  # which end_turn.py finds in the next request


def _reason_to_go_on(caller: Caller, message: Sent) -> str:
    """A turn that ends in silence must leave nobody waiting in vain."""
    member = caller.member
    turn = caller.turn
    if member.keeper.owes_result(turn) and not member.background.runs_for(turn["serves"]):
        return RESULT_IS_OWED
    is_shown = message.is_for_person or message.kind == Kind.REQUEST  # a handoff gets a card
    return PERSON_IS_OWED if is_own_turn(turn) and not is_shown else ""
