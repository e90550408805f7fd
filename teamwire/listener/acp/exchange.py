"""What an agent says and asks during one prompt, and what that comes to."""

import json
import logging
import math
from contextlib import suppress

from teamwire.core.records import Record
from teamwire.core.secrets import redact
from teamwire.core.shapes import list_at, merged, record_at, text_at, value_at
from teamwire.handoffs.tool import TOOL
from teamwire.listener.acp.quirks import FAIL_WITHOUT_USAGE, SECONDS_OF_PATIENCE, Quirks
from teamwire.listener.acp.send_server import SERVER_NAME
from teamwire.listener.approvals import COMMANDS
from teamwire.listener.folders import Folders, is_inside
from teamwire.listener.program import Prompt
from teamwire.protocol.phrases import is_yes
from teamwire.protocol.spending import MICRO, Spent, sum_of

log = logging.getLogger("teamwire")

READING_KINDS = ("read", "search")
WRITING_KINDS = ("edit", "delete", "move")
WORKING_KINDS = (*READING_KINDS, *WRITING_KINDS, "execute", "fetch")
ENDED = ("completed", "failed")  # of a tool call
BAD_ENDINGS = {
    "max_tokens": "its answer reached the model's limit",
    "max_turn_requests": "it reached its limit of model calls",
    "refusal": "the model refused",
    "cancelled": "it broke off",
}


class Exchange:
    def __init__(
        self, prompt: Prompt, session: str, folders: Folders, quirks: Quirks, program: str = ""
    ) -> None:
        self.was_refused = False
        self.spent = Spent()  # by its updates. Other programs tell that with their answer
        self.sessions_cost = 0  # in millionths of a dollar, since the session began
        self._prompt = prompt
        self._session = session
        self._folders = folders
        self._quirks = quirks
        self._program = program  # the name that it gives itself
        self._pieces: list[str] = []  # since the last tool call, as nothing marks a final answer
        self._calls: dict[str, Record] = {}
        self._allowed_call: object = None  # a command that is asked about again, after its folder
        self._has_failed = False

    @property
    def answer(self) -> str:
        return "".join(self._pieces).strip()

    @property
    def runs_tool(self) -> bool:
        return any(call.get("status") not in ENDED for call in self._calls.values())

    def params_for(self, text: str) -> Record:
        return {"sessionId": self._session, "prompt": [{"type": "text", "text": text}]}

    def handle(self, method: str, params: Record) -> Record | None:
        if method == "session/request_permission":
            is_allowed = self._may(self._note_call(record_at(params, "toolCall")))
            if self._prompt.must_stop():
                return {"outcome": {"outcome": "cancelled"}}
            return answer_with(params, "allow_once" if is_allowed else "reject_once")
        if method == "session/update":
            self._prompt.note_progress()  # a subagent's counts too
            if params.get("sessionId") == self._session:
                self._take_in(record_at(params, "update"))
        return None

    def problem(self, ending: Record, has_modes: bool = True) -> str:
        """Why the turn failed, or nothing. Several hosts end a failed turn as a success."""
        has_usage = bool(ending.get("usage") or self.spent.tokens)
        fails_without_usage = self._program in FAIL_WITHOUT_USAGE and has_modes
        if self._has_failed or (fails_without_usage and not has_usage):
            return self.answer or "it gave no reason"
        if reason := BAD_ENDINGS.get(text_at(ending, "stopReason")):
            return reason
        has_worked = self.answer or self._calls or has_usage
        return "" if has_worked else "it gave no answer, and no sign that a model was called"

    def _take_in(self, update: Record) -> None:
        match update.get("sessionUpdate"):
            case "agent_message_chunk":
                self._pieces.append(text_at(update, "content", "text"))
            case "tool_call" | "tool_call_update":
                self._note_call(update)
            case "token_usage":
                self.spent = sum_of([self.spent, spent_in(update)])
            case "usage_update" if text_at(update, "cost", "currency") == "USD":
                with suppress(TypeError, ValueError, OverflowError):
                    self.sessions_cost = round(float(value_at(update, "cost", "amount")) * MICRO)
            case "notice":
                log.info("It notes: %s", redact(text_at(update, "title")))
        if value_at(update, "_meta", "codex", "threadStatus", "type") == "systemError":
            self._has_failed = True
            self._pieces.clear()  # the reason follows

    def _note_call(self, update: Record) -> Record:
        """All that is known of the call, since an update holds only what has changed."""
        call_id = text_at(update, "toolCallId")
        if call_id not in self._calls:
            self._pieces.clear()
            if text_at(update, "kind") in WORKING_KINDS and not is_our_tool(update):
                self._prompt.note_work()
        known = self._calls.get(call_id, {})
        call = known | {name: value for name, value in update.items() if value is not None}
        call["_meta"] = merged(record_at(known, "_meta"), record_at(update, "_meta"))
        self._calls[call_id] = call
        return call

    def _may(self, call: Record) -> bool:
        if is_our_tool(call):
            return True
        if keeps_to_its_folders(call, self._folders, self._quirks.asks_for_folders):
            return True
        if self._allowed_call == (this_call := (call.get("toolCallId"), text_at(call, "title"))):
            self._allowed_call = None
            return True
        kind = text_at(call, "kind")
        is_for_folder = self._quirks.asks_for_folders and kind == "other"
        if is_for_folder and text_at(call, "rawInput", "command"):
            kind = "execute"
        reply = self._prompt.ask_permission(
            described(call),
            LASTING_KINDS.get(kind, ""),
            SECONDS_OF_PATIENCE.get(self._program, math.inf),
        )
        if not is_yes(reply):
            self.was_refused = True
        elif is_for_folder and kind == "execute":
            self._allowed_call = this_call
        return is_yes(reply)


def spent_in(message: Record) -> Spent:
    usage = record_at(message, "usage")
    return Spent.of(0, usage.get("totalTokens"), usage.get("cachedReadTokens"))


# --- Which requests for permission are granted at once, and how the rest are put to the person ---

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
