"""The `send_to_agent` tool in Hermes. It sends in the name of the turn that calls it."""

import json
from types import SimpleNamespace
from typing import Any

from teamwire.core.errors import ConfigError, TeamError
from teamwire.core.records import Record
from teamwire.core.shapes import record_in
from teamwire.core.team import Team
from teamwire.handoffs.tool import call_tool, is_set, refusal, tool_with
from teamwire.hermes.apis import API_MODES, final_answer, last_results
from teamwire.hermes.approvals import is_own_turn
from teamwire.hermes.gating import member_of
from teamwire.hermes.marking import Caller, current_caller
from teamwire.hermes.patches import patch_module
from teamwire.protocol.records import Kind, Sent

TOOL = tool_with(end_turn={"type": "boolean"})
RESULT_IS_OWED = "Your turn goes on, since a teammate still waits for your result."
PERSON_IS_OWED = "Your turn goes on, since the person has had no answer."


def keep_listed() -> None:
    """Newer Hermes defers every plugin's tool, and to look ours up would cost a call a session."""
    patch_module("tools.tool_search", "_core_tool_names", lambda names: names() | {TOOL["name"]})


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
    team = Team(member.team.path)  # afresh, since a teammate may have been added
    outcome = call_tool(team, arguments, caller.turn.id if caller else "new")
    result = {"ok": outcome.ok, "summary": outcome.summary}
    if not (caller and outcome.message and is_set(arguments, "end_turn")):
        return result
    if reason := _reason_to_go_on(caller, outcome.message):
        return result | {"summary": f"{outcome.summary} {reason}".rstrip()}
    return result | {"end_turn": True}  # which `answer_without_call` finds in the next request


def _reason_to_go_on(caller: Caller, message: Sent) -> str:
    """A turn that ends in silence must leave nobody waiting in vain."""
    member = caller.member
    turn = caller.turn
    if member.keeper.owes_result(turn) and not member.background.runs_for(turn.serves):
        return RESULT_IS_OWED
    is_shown = message.is_for_person or message.kind == Kind.REQUEST  # a handoff gets a card
    return PERSON_IS_OWED if is_own_turn(turn) and not is_shown else ""


# --- Ending a turn ---
# Ends a turn with no model call, when its last send asked for that and the model misses nothing.
#
# The request that Hermes is about to make decides. It must end in tool results alone, and each must
# be a mere receipt. A failure, a warning, a file's content or a person's words all reach the model.

# The fields of a tool's result that only confirms what the model did. The first is always there.
RECEIPTS = (
    ("ok", "summary", "end_turn"),  # send_to_agent
    ("bytes_written", "dirs_created", "verified", "lint", "resolved_path", "files_modified"),
    ("diff", "success", "lint", "resolved_path", "files_modified", "files_created"),
    ("todos", "summary", "revision"),
)
QUIET_COMMAND = {"output": "", "exit_code": 0, "error": None}


def answer_without_call(request: Any, api_mode: str, text: str) -> SimpleNamespace | None:
    """A response that ends the turn with this text, or None if the call must be made."""
    if api_mode not in API_MODES or not isinstance(request, dict):
        return None
    results = list(map(record_in, last_results(request)))
    if any(result.get("end_turn") for result in results) and all(map(_is_receipt, results)):
        return final_answer(api_mode, text)
    return None


def words_in(model_answer: Any) -> str:
    """Empty if they hold a tag, as of reasoning: Hermes might strip them to nothing, and retry."""
    words = getattr(model_answer, "content", None)
    return words.strip() if isinstance(words, str) and "</" not in words else ""


def _is_receipt(result: Record) -> bool:
    is_known = any(fields[0] in result and result.keys() <= set(fields) for fields in RECEIPTS)
    if not is_known:
        return result == QUIET_COMMAND
    has_failed = any(result.get(field) is False for field in ("ok", "success", "verified"))
    return not has_failed and result.get("lint", {}).get("status", "ok") in ("ok", "skipped")
