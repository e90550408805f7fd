"""The sums of benchmarks/tokens.py, and what its model pays for a deferred tool."""

import pytest

from benchmarks import tokens, workload
from tests.support.standins.dialects import ChatCompletions
from tests.support.standins.model import Call, ToolCall


def call_with(*messages, system="You are oak."):
    said = [{"role": role, "content": text} for role, text in [("system", system), *messages]]
    body = {"messages": said, "tools": [{"function": {"name": "read_file"}}]}
    return Call("oak", body, 0, ChatCompletions())


def test_each_cache_lasts_as_long_as_it_should():
    prompt = "p" * 400_000  # 100,000 tokens, beside which the rest is nothing

    def turn(words):
        first = ("user", words)
        return [call_with(first, system=prompt), call_with(first, ("tool", "ok"), system=prompt)]

    cost = tokens.cost_of([turn("a") + turn("b"), turn("c") + turn("d")])
    fresh_calls = {"all": 8, "warm": 1, "apart": 2, "turn": 4}
    wanted = {name: fresh * 100_000 + (8 - fresh) * 10_000 for name, fresh in fresh_calls.items()}
    assert cost.calls == 8 and cost.totals == pytest.approx(wanted, rel=0.01)


def test_a_deferred_tool_is_looked_up_once_in_a_session_whatever_the_prompt_says():
    listed, deferred = ToolCall("read_file", {}), ToolCall("terminal", {})
    fresh = call_with(("user", "Go"))
    assert workload.after_looking_up(fresh, listed) == listed
    assert workload.after_looking_up(fresh, deferred).name == "tool_describe"
    later = call_with(("tool", '{"tools": {"terminal": {}}}'), ("user", "Again"))
    assert workload.after_looking_up(later, deferred) == deferred
    assert workload.after_looking_up(later, ToolCall("patch", {})).name == "tool_describe"
    taught = call_with(("user", "Go"), system="Reach `terminal` through `tool_call`.")
    assert workload.after_looking_up(taught, deferred).name == "tool_describe"
