"""The task that `tokens` measures, and a scripted model that does it from its input alone.

A page is designed, built and tested in eight tool calls, which read and write 24 kB.
"""

import random
import re
from typing import Any, NamedTuple

from tests.support.standins.dialects import ToolCall, text_of

FOLDER_LINE = "[This task's folder: {}]"
WORDS = "the page has one button that shows each new value and keeps its last state in a list"
STYLE_BYTES = 6000
FILE_BYTES = {"design.md": 2000, "index.html": 4500}
REQUEST_BYTES, RESULT_BYTES, REPORT_BYTES = 600, 1000, 700
READ_BEFORE = '"dedup": true'  # Hermes does not give one session the same file twice
SCHEMAS = '{"tools": {'  # how the result of a look-up begins


class Job(NamedTuple):
    peer: str
    request: str
    result: str


JOBS = [
    Job("ash", "Design page {}.", "Page {} is designed."),
    Job("pine", "Build page {}.", "Page {} is built."),
    Job("elm", "Test page {}.", "Page {} is tested."),
]
TASK = "Make page {}."
REPORT = "Page {} is ready."


def text(opening: str, size: int) -> str:
    """Lines of words that differ with the opening, so that no cache knows them."""
    words = random.Random(opening)
    lines = (" ".join(words.choices(WORDS.split(), k=14)) for _ in range(size // 30))
    return "\n".join([opening, *lines])[:size]


def content(name: str, page: str) -> str:
    return text(f"{name} of page {page}", FILE_BYTES[name])


def found(template: str, where: str) -> str:
    """What stands in the template's gap where it last occurs, or nothing."""
    matches = re.findall(re.escape(template).replace(r"\{\}", r"(\S+?)"), where)
    return matches[-1] if matches else ""


class Turn:
    """What the model can tell from one call's input."""

    def __init__(self, call: Any) -> None:
        self.heard: str = call.last_user
        self._said = [text_of(m["content"]) for m in call.messages if m["role"] == "user"]
        self.style = found("Follow {} closely.", self.heard)
        self.results = [result for result in call.tool_results if not result.startswith(SCHEMAS)]

    @property
    def folder(self) -> str:
        folder = found(FOLDER_LINE, "\n".join(self._said))
        assert folder, f"No folder was named for: {self.heard}"
        return folder

    def work(self, page: str, jobs: list[Job], last_words: str) -> Any:
        """The next tool call of these jobs. Each earlier one must have worked."""
        steps = [step for job in jobs for step in self._steps(page)[job.peer]]
        for (_, expected), result in zip(steps, self.results, strict=False):
            assert expected in result or READ_BEFORE in result, f"No {expected!r} in {result[:500]}"
        return steps[len(self.results)][0] if len(self.results) < len(steps) else last_words

    def _steps(self, page: str) -> dict[str, list[tuple[ToolCall, str]]]:
        """Each peer's tool calls, with what their results should hold."""

        def read(name: str) -> tuple[ToolCall, str]:
            return ToolCall("read_file", {"path": f"{self.folder}/{name}"}), f"{name} of page"

        def write(name: str) -> tuple[ToolCall, str]:
            file = {"path": f"{self.folder}/{name}", "content": content(name, page)}
            return ToolCall("write_file", file), "bytes_written"

        def run(output_bytes: int) -> tuple[ToolCall, str]:
            command = f"head -c {output_bytes} {self.folder}/index.html"
            return ToolCall("terminal", {"command": command}), f"index.html of page {page}"

        read_style = ToolCall("read_file", {"path": self.style}), "Style guide"
        return {
            "ash": [read_style, write("design.md")],
            "pine": [read("design.md"), write("index.html"), run(500)],
            "elm": [read("design.md"), read("index.html"), run(2500)],
        }

    def report(self, page: str) -> str:
        return f"{text(REPORT.format(page), REPORT_BYTES)}\nMEDIA:{self.folder}/index.html"


def alone(call: Any) -> Any:
    turn = Turn(call)
    page = found(TASK, turn.heard)
    return turn.work(page, JOBS, turn.report(page))


def in_a_team(call: Any) -> Any:
    """The dispatcher, a teammate or a subagent. A result may quote what came before it."""
    turn = Turn(call)
    for job, following in reversed(list(zip(JOBS, [*JOBS[1:], None], strict=True))):
        if page := found(job.result, turn.heard):
            return hand_on(call, turn, following, page) if following else turn.report(page)
        if page := found(job.request, turn.heard):
            return turn.work(page, [job], text(job.result.format(page), RESULT_BYTES))
    return hand_on(call, turn, JOBS[0], found(TASK, turn.heard))


def hand_on(call: Any, turn: Turn, job: Job, page: str) -> Any:
    if turn.results:  # delegate_task works in the background, and leaves the turn to be ended
        return "It is under way."
    style = f" Follow {turn.style} closely." if job == JOBS[0] else ""
    request = text(job.request.format(page) + style, REQUEST_BYTES)
    if "send_to_agent" in call.tools + call.deferred_tools:
        return ToolCall("send_to_agent", {"peer": job.peer, "text": request, "end_turn": True})
    goal = f"{request}\n{FOLDER_LINE.format(turn.folder)}"
    return ToolCall("delegate_task", {"tasks": [{"goal": goal}]})


def after_looking_up(call: Any, answer: Any) -> Any:
    """A deferred tool costs a call first, unless the input already has its schema."""
    if not isinstance(answer, ToolCall) or answer.name in call.tools:
        return answer
    schema = f'{SCHEMAS}"{answer.name}"'
    has_schema = any(str(message["content"]).startswith(schema) for message in call.messages)
    if has_schema:
        return answer
    return ToolCall("tool_describe", {"names": [answer.name]})
