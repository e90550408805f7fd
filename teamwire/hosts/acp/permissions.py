"""Which requests for permission are granted at once, and how the rest are put to the person."""

import json

from teamwire.core.store import Record
from teamwire.hosts.listening.approvals import COMMANDS
from teamwire.hosts.listening.folders import Folders, is_inside
from teamwire.hosts.send_server import SERVER_NAME
from teamwire.hosts.shapes import list_at, record_at, text_at, value_at
from teamwire.hosts.tool import TOOL

READING_KINDS = ("read", "search")
WRITING_KINDS = ("edit", "delete", "move")
# What a person can allow for the rest of a task, by the kind of a call.
LASTING_KINDS = {"execute": COMMANDS, **dict.fromkeys(WRITING_KINDS, "changes to files")}
LONGEST_PREVIEW = 1000  # of a file's new text. A command is always shown whole


def is_our_tool(call: Record) -> bool:
    """By what the host says of the call. Its title and arguments are the model's to choose."""
    tool = TOOL["name"]
    if value_at(call, "_meta", "is_mcp_tool_call"):  # Codex, which wraps the arguments
        named = text_at(call, "rawInput", "server"), text_at(call, "rawInput", "tool")
        return named == (SERVER_NAME, tool)
    if server := record_at(call, "_meta", "gemini-cli", "mcp"):
        return (server.get("server_name"), server.get("tool_name")) == (SERVER_NAME, tool)
    return call.get("name") == f"mcp__{SERVER_NAME}__{tool}"


def keeps_to_its_folders(call: Record, folders: Folders, asks_for_folders: bool) -> bool:
    """Whether it only works on files in the shared folder, or reads those that it was sent."""
    kind = text_at(call, "kind")
    is_for_folder = asks_for_folders and kind == "other"
    if kind in READING_KINDS or is_for_folder:
        allowed = [folders.shared, folders.received]
    else:
        allowed = [folders.shared] if kind in WRITING_KINDS else []
    paths = paths_of(call)
    return bool(paths) and all(any(is_inside(path, each) for each in allowed) for path in paths)


def paths_of(call: Record) -> list[str]:
    places = [*list_at(call, "locations"), *_diffs(call)]
    return list(dict.fromkeys(text_at(place, "path") for place in places))


def described(call: Record) -> str:
    """All that the person must see to decide, each thing once."""
    title = text_at(call, "title")
    given = call.get("rawInput")
    if diffs := _diffs(call):
        details = [_preview(diff) for diff in diffs]
    elif command := text_at(given, "command"):
        details = [command]
    else:
        details = [json.dumps(given, ensure_ascii=False)] if given else []
    shown = "\n".join([title, *details])
    details += [path for path in paths_of(call) if path not in shown]
    return "\n".join(filter(None, dict.fromkeys([title, *details]))) or "something it does not name"


def answer_with(request: Record, kind: str) -> Record:
    """Never an option that lasts, since a host may write that into the user's settings."""
    for option in list_at(request, "options"):
        if text_at(option, "kind") == kind:
            return {"outcome": {"outcome": "selected", "optionId": option.get("optionId")}}
    return {"outcome": {"outcome": "cancelled"}}


def _diffs(call: Record) -> list[Record]:
    return [part for part in list_at(call, "content") if text_at(part, "type") == "diff"]


def _preview(diff: Record) -> str:
    text = text_at(diff, "newText")
    left_out = len(text) - LONGEST_PREVIEW
    more = f"\n[and {left_out} more characters]" if left_out > 0 else ""
    return f"{text_at(diff, 'path')}:\n{text[:LONGEST_PREVIEW]}{more}"
