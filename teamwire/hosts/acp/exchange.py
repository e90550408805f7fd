"""What an agent says and asks during one prompt, and what that comes to."""

import logging
import math

from teamwire.core.secrets import redact
from teamwire.core.store import Record
from teamwire.hosts.acp import permissions
from teamwire.hosts.acp.quirks import FAIL_WITHOUT_USAGE, SECONDS_OF_PATIENCE, Quirks
from teamwire.hosts.listening.folders import Folders
from teamwire.hosts.listening.prompt import Prompt
from teamwire.hosts.shapes import merged, record_at, text_at, value_at
from teamwire.protocol.consent import is_yes

log = logging.getLogger("teamwire")

WORKING_KINDS = (*permissions.READING_KINDS, *permissions.WRITING_KINDS, "execute", "fetch")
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
        self.refusals: list[str] = []  # in the person's words
        self.tokens = 0  # by its updates. Other programs tell them with their answer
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

    def handle(self, method: str, params: Record) -> Record | None:
        if method == "session/request_permission":
            is_allowed = self._may(self._note_call(record_at(params, "toolCall")))
            if self._prompt.must_stop():
                return {"outcome": {"outcome": "cancelled"}}
            return permissions.answer_with(params, "allow_once" if is_allowed else "reject_once")
        if method == "session/update":
            self._prompt.note_progress()  # a subagent's counts too
            if params.get("sessionId") == self._session:
                self._take_in(record_at(params, "update"))
        return None

    def problem(self, ending: Record) -> str:
        """Why the turn failed, or nothing. Several hosts end a failed turn as a success."""
        has_usage = bool(ending.get("usage") or self.tokens)
        if self._has_failed or (self._program in FAIL_WITHOUT_USAGE and not has_usage):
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
                self.tokens += tokens_in(update)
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
            if text_at(update, "kind") in WORKING_KINDS and not permissions.is_our_tool(update):
                self._prompt.note_work()
        known = self._calls.get(call_id, {})
        call = known | {name: value for name, value in update.items() if value is not None}
        call["_meta"] = merged(record_at(known, "_meta"), record_at(update, "_meta"))
        self._calls[call_id] = call
        return call

    def _may(self, call: Record) -> bool:
        if permissions.is_our_tool(call):
            return True
        if permissions.keeps_to_its_folders(call, self._folders, self._quirks.asks_for_folders):
            return True
        if self._allowed_call == (this_call := (call.get("toolCallId"), text_at(call, "title"))):
            self._allowed_call = None
            return True
        kind = text_at(call, "kind")
        is_for_folder = self._quirks.asks_for_folders and kind == "other"
        if is_for_folder and text_at(call, "rawInput", "command"):
            kind = "execute"
        reply = self._prompt.ask_permission(
            permissions.described(call),
            permissions.LASTING_KINDS.get(kind, ""),
            SECONDS_OF_PATIENCE.get(self._program, math.inf),
        )
        if not is_yes(reply):
            self.refusals.append(reply)
        elif is_for_folder and kind == "execute":
            self._allowed_call = this_call
        return is_yes(reply)


def tokens_in(message: Record) -> int:
    total = value_at(message, "usage", "totalTokens")
    return total if isinstance(total, int) else 0
