"""Model calls and input tokens for one task on real Hermes, with Teamwire and with prompts alone.

The model is scripted and never slips, which is the best case for each.
"""

import io
import json
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

from teamwire.testing.telegram import FakeTelegram
from tests.support.hermes import HERMES, gateways, merge_config, merge_env, stock_home, wait_until
from tests.support.lean_task import REPORT, ROLES, TASK, answer_with_teamwire, step_for
from tests.support.standins.model import FakeModel, ToolCall
from tests.support.teams import PERSON, ROOT, HermesTeam

LEAST_CALLS = {True: 10, False: 7}  # by whether the programmer asks a question
CHARACTERS_PER_TOKEN = 4
QUIET_SECONDS = 10  # with no call for this long, a task is over
THINKING_SECONDS = 3  # or an answer would interrupt the turn of a stock agent that asked for it
TEAMWIRE = "Teamwire"
BY_MENTION = "stock, mentions in answers"
BY_SCRIPT = "stock, a send script"
STOCK_RULES = {
    BY_MENTION: "To reach a teammate, begin your answer with @NAME_bot. Mention nobody else.",
    BY_SCRIPT: "To reach a teammate, run `{script} NAME 'TEXT'`, then answer NO_REPLY.",
}
SEND_SCRIPT = """#!{python}
import json, sys, urllib.request
post = {place!r} | {{"text": f"@{{sys.argv[1]}}_bot {{sys.argv[2]}}"}}
headers = {{"Content-Type": "application/json"}}
urllib.request.urlopen(urllib.request.Request({url!r}, json.dumps(post).encode(), headers))
"""


class Cost(NamedTuple):
    team: str
    with_question: bool
    calls: int
    side_calls: int  # those of Hermes's own, as for a session's title
    tokens: int


def run_task(model: Any, chat: FakeTelegram, topic: int, opening: str) -> tuple[int, int, int]:
    """The calls, side calls and input tokens from the person's message until all is quiet."""
    earlier_calls, earlier_posts = len(model.calls), len(chat.messages)
    chat.say(PERSON, opening, topic=topic)
    wait_until(lambda: REPORT in str(chat.messages[earlier_posts:]), 600, "the report")
    wait_until(lambda: time.monotonic() > model.calls[-1].at + QUIET_SECONDS, what="silence")
    calls = model.calls[earlier_calls:]
    inputs = [[call.messages, call.body.get("tools", [])] for call in calls]
    characters = len(json.dumps(inputs, ensure_ascii=False))
    side_calls = sum(not call.tools for call in calls)
    return len(calls) - side_calls, side_calls, characters // CHARACTERS_PER_TOKEN


def with_teamwire(folder: Path, with_question: bool) -> Cost:
    def script(call: Any) -> Any:
        return answer_with_teamwire(call, with_question)

    folder.mkdir()
    with redirect_stdout(io.StringIO()), ExitStack() as stack:  # the harness prints Hermes's log
        chat = stack.enter_context(FakeTelegram())
        team = HermesTeam(folder, stack, chat, script, ROLES, TEAM_HUB="oak").start()
        counts = run_task(team.model, chat, team.topics["oak"], TASK)
    return Cost(TEAMWIRE, with_question, *counts)


def stock_script(folder: Path, way: str, with_question: bool) -> Callable[[Any], Any]:
    def script(call: Any) -> Any:
        if not call.tools:
            return "A dice page"
        step = step_for(call, with_question)
        if not step or call.tool_results:
            return "NO_REPLY"
        time.sleep(THINKING_SECONDS)
        if step.to == "person":
            return step.says
        if way == BY_MENTION:
            return f"@{step.to}_bot {step.says}"
        command = [str(folder / call.agent / "send"), step.to, step.says]
        return ToolCall("terminal", {"command": shlex.join(command)})

    return script


def instruct(home: Path, way: str, chat: FakeTelegram, token: str, topic: int) -> None:
    """The same role as with Teamwire, the roster, and one rule. A new topic is a new session."""
    script = home / "send"
    place = {"chat_id": chat.group_id, "message_thread_id": topic}
    url = f"{chat.url}/bot{token}/sendMessage"
    script.write_text(SEND_SCRIPT.format(python=sys.executable, place=place, url=url))
    script.chmod(0o700)
    role = (ROOT / f"teamwire/operator/roles/{ROLES[home.name]}.md").read_text()
    roster = ", ".join(f"{name} ({job})" for name, job in ROLES.items())
    rule = STOCK_RULES[way].format(script=script)
    (home / "SOUL.md").write_text(f"{role}\nYou are {home.name}. The team: {roster}.\n{rule}\n")


def with_prompts_alone(folder: Path) -> Iterator[Cost]:
    with FakeTelegram(posts_per_minute=100) as chat, FakeModel(None) as model:
        bots = [chat.add_bot(name) for name in ROLES]
        everybody = [PERSON, *(bot.id for bot in bots)]
        homes = [stock_home(folder / bot.name, bot, model, chat, everybody) for bot in bots]
        for home in homes:  # only a mention wakes an agent, and an answer is no reply
            merge_config(home, {"telegram": {"require_mention": True}})
            merge_config(home, {"platforms": {"telegram": {"reply_to_mode": "off"}}})
            merge_env(home, TELEGRAM_HOME_CHANNEL=chat.group_id)
        with gateways(homes):
            for way in STOCK_RULES:
                for with_question in LEAST_CALLS:
                    topic = chat.create_topic(f"{way} {with_question}")
                    for home, bot in zip(homes, bots, strict=True):
                        instruct(home, way, chat, bot.token, topic)
                    model.script = stock_script(folder, way, with_question)
                    counts = run_task(model, chat, topic, f"@oak_bot {TASK}")
                    yield Cost(way, with_question, *counts)


def main() -> int:
    """Exits 1 if Teamwire takes more calls than the least possible."""
    if not HERMES.exists():
        print(f"There is no Hermes at {HERMES}. Use ./run bench calls.")
        return 1
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        ours = {asks: with_teamwire(folder / f"team-{asks}", asks) for asks in LEAST_CALLS}
        costs = [*ours.values(), *with_prompts_alone(folder / "stock")]
    print(f"{'question':10}{'team':28}{'calls':>6}{'side calls':>12}{'tokens':>10}{'ratio':>7}")
    for cost in sorted(costs, key=lambda cost: not cost.with_question):
        label = f"{'one' if cost.with_question else 'none':10}{cost.team:28}"
        ratio = cost.tokens / ours[cost.with_question].tokens
        print(f"{label}{cost.calls:6}{cost.side_calls:12}{cost.tokens:10,}{ratio:7.2f}")
    is_met = all(cost.calls + cost.side_calls == LEAST_CALLS[asks] for asks, cost in ours.items())
    print(f"\nTarget of 10 and 7 calls: {'met' if is_met else 'MISSED'}")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
