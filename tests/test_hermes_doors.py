"""The ways into Hermes other than 0.19's own: the newer public handler, no door at all, and one gateway for all."""

import json
import threading
import time

from tests.hermes import HERMES_MARKS, Gateway, keep_offline, merge_config, wait_until
from tests.test_hermes_faults import PAIR, send_by_hand
from tests.test_hermes_team import steps, tool

pytestmark = HERMES_MARKS

# Gives Hermes 0.19 the documented `register_platform_handler`: the factory gets the application and the adapter
# when the client is built, before Hermes adds its own handlers.
WITH_NATIVE_HANDLERS = """
register_on_019 = register

def register(ctx):
    from gateway.platforms.base import BasePlatformAdapter
    from telegram.ext import ApplicationBuilder

    factories, adapters, build, init = {}, [], ApplicationBuilder.build, BasePlatformAdapter.__init__

    def build_and_offer(builder):
        application = build(builder)
        factories["telegram"](application, adapters[-1])
        return application

    BasePlatformAdapter.__init__ = lambda adapter, *a, **k: adapters.append(adapter) or init(adapter, *a, **k)
    ApplicationBuilder.build = build_and_offer
    ctx.register_platform_handler = factories.__setitem__
    register_on_019(ctx)
"""
WITH_NO_DOOR = """
register_on_019 = register

def register(ctx):
    ctx.register_platform_handler = lambda platform, factory: None
    register_on_019(ctx)
"""


def amend_plugin(team, name, code):
    with open(team.homes[name] / "plugins/teamwire/__init__.py", "a") as plugin:
        plugin.write(code)


def gate_of(team, name):
    return json.loads(
        (team.homes[name] / f"scripts/teamwire-state/{name}/keeper.json").read_text()
    )["gate"]


def test_the_public_platform_handler_gives_the_full_gate(hermes_team):
    go_on = threading.Event()
    team = hermes_team(
        lambda call: go_on.wait(120) and f"done: {call.last_user.splitlines()[1]}", PAIR
    )
    amend_plugin(team, "pine", WITH_NATIVE_HANDLERS)
    team.start("pine")
    for number in range(3):
        send_by_hand(team, "oak", "pine", f"job {number}")
    go_on.set()
    team.wait_for_post("pine", "done: job 2")
    assert [post.splitlines()[-1] for post in team.posts("pine")] == [
        f"done: job {number}" for number in range(3)
    ]
    assert gate_of(team, "pine") == "full"


def test_with_no_door_the_hooks_judge_and_the_sender_enforces_the_budget(hermes_team):
    def mind(call):
        return steps(call, tool("oak", "and one more thing", kind="ask"), "NO_REPLY")

    team = hermes_team(mind, PAIR, TEAM_TASK_BUDGET=1)
    amend_plugin(team, "pine", WITH_NO_DOOR)
    team.start("pine")
    send_by_hand(team, "oak", "pine", "build it")
    wait_until(lambda: len(team.model.calls) == 2)
    assert (
        "Request" in team.turns("pine")[0]
        and "budget is spent" in team.model.calls[1].tool_results[0]
    )
    assert gate_of(team, "pine") == "fallback" and "fallback gate" in team.gateways["pine"].log()

    wait_until(lambda: "silence" in team.gateways["pine"].log(), what="the end of the turn")
    fields = {
        "chat_id": team.chat.group_id,
        "message_thread_id": team.topics["pine"],
        "text": "@pine_bot thanks",
    }
    team.chat.call(team.bots["oak"].token, "sendMessage", fields)
    wait_until(lambda: "only courtesy" in team.gateways["pine"].log())
    assert len(team.model.turns) == 1


def test_a_broken_env_file_stops_bots_and_not_people(hermes_team):
    team = hermes_team(lambda call: "Here I am.", PAIR)
    (team.homes["pine"] / "scripts/agents.env").write_text("this is not KEY=value 'at all\n")
    team.start("pine")
    send_by_hand(team, "oak", "pine", "build it")
    team.say("are you there?", to="pine")
    team.wait_for_post("pine", "Here I am.")
    assert len(team.model.turns) == 1 and "build it" not in team.turns("pine")[0]
    assert "lets no bot through" in team.gateways["pine"].log()


def test_one_gateway_serves_two_members(hermes_team, tmp_path):
    def mind(call):
        if "You are pine" in str(call.messages[0]):
            return "built"
        return (
            "Finished."
            if "Result from pine" in call.last_user
            else steps(call, tool("pine", "build it"), "Asked.")
        )

    root = tmp_path / ".hermes"
    root.mkdir()
    team = hermes_team(mind, PAIR, OAK_HOME=root)
    for name, home in ("oak", root), ("pine", team.homes["pine"]):
        keep_offline(home, name, team.model, team.chat)
    merge_config(root, {"gateway": {"multiplex_profiles": True}})
    with Gateway(root):
        team.say("a task", to="oak")
        team.wait_for_post("oak", "Finished.")
        time.sleep(2)
    assert len(team.model.turns) == 3 and team.posts("pine")[0].endswith("CONTENT:\nbuilt")
