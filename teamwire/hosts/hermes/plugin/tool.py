"""The `send_to_agent` tool. It sends in the name of the turn that calls it, even an ended one."""

import json
import re
from typing import Any

from teamwire.core.errors import ConfigError, TeamError
from teamwire.core.store import Record
from teamwire.hosts.hermes.plugin.callers import current_caller
from teamwire.hosts.hermes.plugin.member import member_of
from teamwire.protocol.wording import explain
from teamwire.sender import describe, send
from teamwire.withdrawing import withdraw

TOOL = {
    "name": "send_to_agent",
    "description": (
        "Send one message to a teammate. After a request, end your turn: the result will wake you. "
        "Any text is safe here, code included."
    ),
    "parameters": {
        "type": "object",
        "properties": {
            "peer": {
                "type": "string",
                "description": (
                    "The teammate's name, or `person` for whoever began this task: tell them, "
                    "give them files, or with kind ask wait for their reply."
                ),
            },
            "text": {"type": "string"},
            "kind": {
                "type": "string",
                "enum": ["ask", "no-reply", "result", "note", "cancel"],
                "description": (
                    "Default: the result if this turn serves a request from the peer, else ask."
                ),
            },
            "id": {
                "type": "string",
                "description": "The request to cancel or answer, if it is not the obvious one.",
            },
            "failed": {
                "type": "boolean",
                "description": "For a result: the work could not be done.",
            },
            "attach": {
                "type": "array",
                "items": {"type": "string"},
                "description": "Full paths of files or folders to hand over.",
            },
        },
        "required": ["peer", "text"],
    },
}


def send_tool(arguments: Record, **_: Any) -> str:
    try:
        summary, exit_code = describe(_send(arguments)), 0
    except (TeamError, OSError) as error:
        summary, exit_code = explain(error)
    return json.dumps({"ok": not exit_code, "summary": _without_flags(summary)}, ensure_ascii=False)


def _send(arguments: Record) -> Record:
    """Models spell arguments loosely, so what can be understood is."""
    caller = current_caller.get()
    member = caller.member if caller else member_of()
    if not member:
        raise ConfigError("this profile is in no team. Run `setup_team.py apply`.")
    kind = str(arguments.get("kind") or "").lower().replace("_", "-")
    if kind == "cancel":
        peer = str(arguments.get("peer") or "")
        return withdraw(member.team, peer, str(arguments.get("id") or ""))
    attach = arguments.get("attach") or []
    paths = attach if isinstance(attach, list) else [attach]
    return send(
        member.team,
        str(arguments.get("peer") or ""),
        str(arguments.get("text") or ""),
        kind="ask" if kind == "request" else kind,
        request_id=str(arguments.get("id") or ""),
        failed=arguments.get("failed") in (True, "true"),
        attach=[str(path) for path in paths],
        turn_id=caller.turn["id"] if caller else "new",
    )


def _without_flags(summary: str) -> str:
    """The sender's advice names the script's flags, which are arguments here."""
    summary = re.sub("--(result|cancel) ID", "id", summary)
    return re.sub(r"--(ask|no-reply|result|note)\b", r'kind="\1"', summary)
