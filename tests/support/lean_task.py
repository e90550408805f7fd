"""One task for four agents, by a model that wastes no call: design, build, test and report."""

from typing import NamedTuple

from tests.support.standins.model import ToolCall

ROLES = {"oak": "dispatcher", "ash": "designer", "pine": "programmer", "elm": "tester"}
TASK = "Make a page that rolls dice."
DESIGN = "Plan: pine writes dice.html with one button, then elm tests it."
BUILD = "Write dice.html, with a button that rolls."
QUESTION = "How many sides has a die?"
DECISION = "Six sides."
BUILT = "dice.html is in the shared folder."
TEST = "Check that dice.html shows only valid rolls."
PASSED = "Passed: 600 rolls, all valid."
REPORT = "The dice page is built and tested."


class Step(NamedTuple):
    agent: str
    hears: str
    says: str
    to: str
    kind: str = ""  # for the send tool. With none, it is a final answer


def story(with_question):
    question = [
        Step("pine", BUILD, QUESTION, "oak", "ask"),
        Step("oak", QUESTION, QUESTION, "ash", "forward"),
        Step("ash", QUESTION, DECISION, "oak"),
        Step("oak", DECISION, DECISION, "pine"),  # Teamwire does this without the model
    ]
    return [
        Step("oak", TASK, TASK, "ash", "forward"),
        Step("ash", TASK, DESIGN, "oak"),
        Step("oak", DESIGN, BUILD, "pine", "ask"),
        *(question if with_question else []),
        Step("pine", DECISION if with_question else BUILD, BUILT, "oak"),
        Step("oak", BUILT, TEST, "elm", "ask"),
        Step("elm", TEST, PASSED, "oak"),
        Step("oak", PASSED, REPORT, "person"),
    ]


def step_for(call, with_question):
    """The latest that fits, since a heading may quote what came before. None if none does."""
    steps = reversed(story(with_question))
    return next((s for s in steps if s.agent == call.agent and s.hears in call.last_user), None)


def answer_with_teamwire(call, with_question):
    step = step_for(call, with_question)
    if not step or call.tool_results:
        return "NO_REPLY"
    if not step.kind:
        return step.says
    text = {} if step.kind == "forward" else {"text": step.says}
    return ToolCall("send_to_agent", {"peer": step.to, "kind": step.kind, "end_turn": True, **text})
