"""A scripted model behind the chat completions, Anthropic Messages, Responses and Gemini APIs."""

import json
import math
import re
import threading
import time
import traceback
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile

from teamwire.testing.loopback import LoopbackService, Response
from tests.support.standins.dialects import DIALECTS, MODEL_NAME, ToolCall, text_of

KEY_PREFIX = "key-of-"  # Hermes takes a key as short as "oak" for no key at all


@dataclass
class HttpError:
    status: int
    headers: dict = field(default_factory=dict)
    body: dict | str | bytes | None = None


def unified_headers(now, *rejected):
    """What Anthropic adds to every response to a subscription. Only `rejected` ones are spent."""
    hours_left = {"5h": 1, "7d": 144, "7d_opus": 48, "overage": 400}
    headers = {}
    for window, hours in hours_left.items():
        prefix = f"anthropic-ratelimit-unified-{window}"
        headers[f"{prefix}-status"] = "rejected" if window in rejected else "allowed"
        headers[f"{prefix}-reset"] = str(int(now + hours * 3600))
    return headers


def _text(message):
    return text_of(message.get("content"))


@dataclass
class Call:
    agent: str
    body: dict = field(repr=False)
    at: float  # time.monotonic() on arrival
    dialect: object = field(repr=False)
    is_retry: bool = False
    answer: str | ToolCall | list | HttpError | None = None  # None while the script runs

    @cached_property
    def messages(self):
        """In the chat completions form, whatever the dialect."""
        return self.dialect.messages(self.body)

    @property
    def last_user(self):
        return next(
            (_text(message) for message in reversed(self.messages) if message["role"] == "user"), ""
        )

    @property
    def tool_results(self):
        """The text of each tool result since the last user message, oldest first."""
        recent = takewhile(lambda message: message["role"] != "user", reversed(self.messages))
        return [_text(message) for message in recent if message["role"] == "tool"][::-1]

    @property
    def tools(self):
        """The names of the tools on offer. Hermes offers none in a side call, as for a title."""
        return self.dialect.tools(self.body)

    @property
    def deferred_tools(self):
        """The names in the catalog that Hermes puts in the description of `tool_search`."""
        catalog = json.dumps(self.body.get("tools")).partition("Deferred tool catalog")[2]
        return re.findall(r"\\n- (\w+): ", catalog.partition('"parameters"')[0])

    def is_taught(self, tool):
        """Whether the system prompt says how to use this tool through `tool_call`."""
        paragraphs = _text(self.messages[0]).split("\n\n")
        return any("`tool_call`" in text and f"`{tool}`" in text for text in paragraphs)

    @property
    def starts_turn(self):
        roles = [message["role"] for message in self.messages if message["role"] != "system"]
        return bool(self.tools) and roles[-1] == "user" and not self.is_retry


def _error_response(error):
    body = error.body or f"Scripted error {error.status}"
    if isinstance(body, str):
        body = {
            "type": "error",
            "error": {
                "message": body,
                "type": "rate_limit_error" if error.status == 429 else "api_error",
            },
        }
    return Response(error.status, body, error.headers)


def _as_offered(call, answer):
    """Hermes may hide a tool behind `tool_call`. A model goes that way only if it is told to.

    Hermes's catalog tells it of Hermes's own tools. Of ours, our instructions must.
    """
    if not isinstance(answer, ToolCall) or answer.name in call.tools:
        return answer
    is_in_catalog = answer.name != "send_to_agent" and answer.name in call.deferred_tools
    is_told = is_in_catalog or call.is_taught(answer.name)
    return ToolCall("tool_call", {"calls": [vars(answer)]}) if is_told else answer


class FakeModel(LoopbackService):
    """Answers each call with `script(call)`, which runs in the request's thread and may block.

    A script returns a text, a `ToolCall`, a list of those for one answer, or an `HttpError`.
    The API key names the agent. A call that comes within `min_interval` seconds of the last
    admitted one gets a 429. If the script raises, the call gets a 400 and the error is raised
    again when the `with` block ends.
    """

    def __init__(self, script, min_interval=0.0):
        super().__init__()
        self.script = script
        self.min_interval = min_interval
        self.calls = []
        self.refused = 0
        self._next_slot = 0.0
        self._script_errors = []
        self._lock = threading.Lock()

    @property
    def url(self):
        """For OpenAI's clients. Anthropic's take `origin`."""
        return f"{self.origin}/v1"

    @property
    def turns(self):
        return [call for call in self.calls if call.starts_turn]

    def respond(self, request):
        if request.path == "/v1/models":
            return Response(
                200, {"object": "list", "data": [{"id": MODEL_NAME, "object": "model"}]}
            )
        dialect = next((DIALECTS[end] for end in DIALECTS if request.path.endswith(end)), None)
        if not dialect:
            return _error_response(HttpError(404))
        call = self._record(request, dialect)
        call.answer = call.answer or self._run_script(call)
        if isinstance(call.answer, HttpError):
            return _error_response(call.answer)
        parts = call.answer if isinstance(call.answer, list) else [call.answer]
        return dialect.response(call.body, [_as_offered(call, part) for part in parts])

    def _record(self, request, dialect):
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        key = request.headers.get("x-api-key") or request.headers.get("x-goog-api-key") or bearer
        agent = key.removeprefix(KEY_PREFIX) or request.params["model"]
        with self._lock:
            call = Call(agent, request.params, time.monotonic(), dialect)
            same = (
                old
                for old in reversed(self.calls)
                if old.agent == agent and old.messages == call.messages
            )
            call.is_retry = isinstance(next(same, call).answer, HttpError)
            self.calls.append(call)
            if call.at < self._next_slot:
                self.refused += 1
                wait = math.ceil(self._next_slot - call.at)
                call.answer = HttpError(
                    429, {"Retry-After": str(wait)}, "Rate limit reached for requests"
                )
            else:
                self._next_slot = call.at + self.min_interval
        return call

    def _run_script(self, call):
        try:
            return self.script(call)
        except Exception as error:
            traceback.print_exc()
            self._script_errors.append(error)
            return HttpError(400, body=f"The test's script raised {error!r}")

    def __exit__(self, *exc_info):
        super().__exit__(*exc_info)
        if self._script_errors:
            raise self._script_errors[0]
