"""Busy, down, killed, forgetful and runaway agents, on real Hermes."""

import re
import threading
import time
from datetime import UTC, datetime

import pytest

from tests.hermes import HERMES, HERMES_MARKS, IS_NEWER, newer_only, wait_until
from tests.standins.model import HttpError, ToolCall
from tests.teams import PERSON
from tests.test_hermes_team import steps, tool

pytestmark = HERMES_MARKS

PAIR = {"oak": "dispatcher", "pine": "programmer"}


def send_by_hand(team, sender, peer, text):
    script = team.homes[sender] / "scripts" / f"send_to_{peer}.sh"
    done = team.shell(script, "--ask", stdin=text)
    assert done.returncode == 0, done.stderr


def results_of(team, name):
    return [post for post in team.posts(name) if "REF: result" in post]


@pytest.mark.parametrize("shared", [True, False], ids=["one gateway", "its own gateway"])
def test_ten_messages_during_a_turn_give_ten_turns_in_order(hermes_team, tmp_path, shared):
    go_on = threading.Event()

    def script(call):
        assert go_on.wait(120)
        return "NO_REPLY"

    # A shared gateway of Hermes 0.19 has only its root's plugins, so there the root is a member.
    in_root = {"ASH_HOME": tmp_path / ".hermes"} if shared and not IS_NEWER else {}
    team = hermes_team(script, PAIR | {"elm": "tester", "ash": "peer"}, **in_root)
    team.start("pine", shared=shared)
    team.say("a long job", to="pine")
    wait_until(lambda: team.turns("pine"))
    senders = ["oak", "elm"] * 5
    for number, sender in enumerate(senders):
        send_by_hand(team, sender, "pine", f"job number {number}")
    team.say("/team status", to="elm")
    team.wait_for_post("pine", "pine: 10 queued")
    assert len(team.model.calls) == 1

    go_on.set()
    wait_until(lambda: len(team.turns("pine")) == 11)
    seen = [
        re.match(r"\[(\w+)\] .*\njob number (\d)$", turn).groups()
        for turn in team.turns("pine")[1:]
    ]
    assert seen == [(sender, str(number)) for number, sender in enumerate(senders)]
    assert not results_of(team, "pine")


def test_only_answers_are_posted_and_the_model_remembers_its_results(hermes_team):
    go_on = threading.Event()

    def script(call):
        assert go_on.wait(120)
        if "count the trees" in call.last_user:
            return "There are 42."
        return "Here I am." if "still there" in call.last_user else "NO_REPLY"

    team = hermes_team(script, PAIR).start("pine")
    send_by_hand(team, "oak", "pine", "count the trees")
    wait_until(lambda: team.turns("pine"))
    team.say("said in mid-turn", to="pine")
    time.sleep(2)
    go_on.set()
    wait_until(lambda: len(team.turns("pine")) == 2)
    time.sleep(1)
    team.say("said while idle", to="pine")
    wait_until(lambda: len(team.turns("pine")) == 3)
    time.sleep(1)
    team.say("still there?", to="pine")
    team.wait_for_post("pine", "Here I am.")
    assert team.posts("pine") == [*results_of(team, "pine"), "Here I am."]
    assert [post.splitlines()[-1] for post in results_of(team, "pine")] == ["There are 42."]
    assert {"role": "assistant", "content": "There are 42."} in team.model.calls[-1].messages


@newer_only
def test_a_profile_that_is_paused_parked_or_restarted_loses_nothing(hermes_team):
    def finishes(job):
        team.wait_for_post("pine", f"done: {job}")

    team = hermes_team(lambda call: f"done: {call.last_user.splitlines()[1]}", PAIR).start("pine")
    team.hermes("default", "pause")
    send_by_hand(team, "oak", "pine", "while paused")
    team.wait_for_post("pine", "until `hermes resume`")
    team.wait_for_post("pine", "status paused")
    assert not team.model.calls
    team.hermes("default", "resume")
    finishes("while paused")

    team.hermes("pine", "gateway", "stop")
    wait_until(lambda: not team.keeper_of("pine"), what="the keeper to stop")
    send_by_hand(team, "oak", "pine", "while parked")
    team.hermes("pine", "gateway", "start")
    finishes("while parked")

    team.hermes("pine", "gateway", "restart")
    send_by_hand(team, "oak", "pine", "after a restart")
    finishes("after a restart")
    team.reload_plugins("pine")
    send_by_hand(team, "oak", "pine", "after a reload")
    finishes("after a reload")
    assert len(team.turns("pine")) == len(results_of(team, "pine")) == 4


def test_a_session_that_a_teammate_began_gets_its_reports_and_is_resumed(hermes_team):
    """Hermes checks the session's owner for both, and allows no teammate."""
    reported, killed = threading.Event(), threading.Event()

    def script(call):
        heard = call.last_user
        if heard.startswith("tally"):
            assert reported.wait(120)
            return "42 trees"
        if "DELEGATION" in heard:
            return "There are 42."
        if "count the trees" in heard:
            return steps(call, ToolCall("delegate_task", {"goal": "tally"}), "It is counting.")
        if "keep busy" in heard:
            reported.set()
            time.sleep(8)  # the report comes in this turn
            return "Not busy any more."
        if killed.is_set():
            return "Back again."
        assert killed.wait(120)
        return "too late"

    team = hermes_team(script, PAIR).start("pine")
    send_by_hand(team, "oak", "pine", "count the trees")
    team.wait_for_post("pine", "It is counting.")
    team.say("keep busy", to="pine")
    assert "REF: result" in team.wait_for_post("pine", "There are 42.", timeout=60)

    time.sleep(1)
    team.say("a long question", to="pine")
    wait_until(lambda: "a long question" in team.turns("pine")[-1])
    team.gateways["pine"].kill()
    killed.set()
    team.start("pine").wait_for_post("pine", "Back again.", timeout=60)


@newer_only
def test_a_turn_whose_profile_is_parked_uses_no_more_tools_and_runs_again(hermes_team):
    parked = threading.Event()

    def script(call):
        assert parked.wait(120)
        return steps(call, tool("elm", "test it"), "NO_REPLY")

    team = hermes_team(script, PAIR | {"elm": "tester"}, TEAM_REPEAT_SECONDS=2).start("pine")
    send_by_hand(team, "oak", "pine", "build it")
    wait_until(lambda: team.turns("pine"))
    team.hermes("pine", "gateway", "stop")
    wait_until(lambda: not team.keeper_of("pine"), what="the keeper to stop")
    parked.set()
    time.sleep(5)
    assert not [post for post in team.posts("pine") if "test it" in post]
    team.hermes("pine", "gateway", "start")
    assert " parent " in team.wait_for_post("pine", "test it")


def test_work_survives_a_stopped_and_a_killed_gateway(hermes_team):
    killed, answer = threading.Event(), "the answer:\n\tindented 🌲\n" * 400

    def script(call):
        if call.agent == "oak":
            return (
                "Finished."
                if "Result from" in call.last_user
                else steps(call, tool("pine", "count them"), "Asked.")
            )
        if "started this before" in call.last_user:
            return answer  # pine never calls the script
        assert killed.wait(120)
        return "too late"

    team = hermes_team(script, PAIR, TEAM_REPEAT_SECONDS=3).start("oak")
    team.chat.say(PERSON, "how many trees?", private_to=team.bots["oak"])
    team.wait_for_post("oak", "count them")
    team.chat.take_updates(team.bots["pine"])  # as if Telegram had given up on them

    team.start("pine")
    wait_until(lambda: team.turns("pine"))
    team.gateways["pine"].kill()
    killed.set()
    team.start("pine")
    team.wait_for_post("oak", "Finished.")
    time.sleep(4)

    assert len(team.turns("pine")) == 2 and len(team.turns("oak")) == 2
    assert answer.strip() in team.turns("oak")[1]
    assert "how many trees?" in str(team.model.turns[-1].messages)
    assert [
        m["chat"]["type"] for m in team.chat.messages if m.get("text", "").startswith("Finished")
    ] == ["private"]


def test_an_endless_asker_is_held_with_one_notice_and_resumes(hermes_team):
    def script(call):
        if call.agent == "pine":
            return f"answer {len(team.turns('pine'))}"
        return steps(call, tool("pine", f"question {len(team.turns('oak'))}"), "NO_REPLY")

    team = hermes_team(script, PAIR, TEAM_TASK_BUDGET=3).start()
    team.say("ask for ever", to="oak")
    team.wait_for_post("pine", "Held:")
    time.sleep(5)
    assert (len(team.turns("oak")), len(team.turns("pine"))) == (4, 3)
    notices = [message for message in team.chat.messages if "Held:" in message.get("text", "")]
    assert len(notices) == 1

    team.chat.say(PERSON, "go on", reply_to=notices[0])
    wait_until(lambda: sum("Held:" in post for post in team.posts()) == 2, what="the second hold")
    assert (len(team.turns("oak")), len(team.turns("pine"))) == (7, 6)
    assert "question 4" in team.turns("pine")[3]


def test_a_pause_outlives_a_restart(hermes_team):
    team = hermes_team(lambda call: "NO_REPLY", PAIR).start("pine")
    team.say("/team pause", to="oak")
    team.wait_for_post("pine", "Paused.")
    team.gateways["pine"].stop()
    send_by_hand(team, "oak", "pine", "first job")
    send_by_hand(team, "oak", "pine", "second job")
    team.start("pine")
    team.say("/team status", to="pine")
    team.wait_for_post("pine", "pine (paused): 2 held")
    assert not team.model.calls

    assert team.operate("resume").returncode == 0
    wait_until(lambda: len(team.turns("pine")) == 2)
    assert [turn.splitlines()[1] for turn in team.turns("pine")] == ["first job", "second job"]


def test_a_dead_turn_is_a_failure_and_a_stopped_one_runs_again(hermes_team):
    stopped = threading.Event()

    def script(call):
        if "doomed" in call.last_user and "slow job" not in call.last_user:
            return HttpError(429, {"Retry-After": "1"})
        if "started this before" in call.last_user:
            return "slow job done"
        assert stopped.wait(120)
        return "never heard"

    team = hermes_team(script, PAIR, TEAM_REPEAT_SECONDS=4).start("pine")
    send_by_hand(team, "oak", "pine", "doomed")
    assert "pine's turn failed" in team.wait_for_post("pine", "status failed")

    send_by_hand(team, "oak", "pine", "slow job")
    wait_until(lambda: any("slow job" in turn for turn in team.turns("pine")))
    team.say("/stop", to="pine")
    assert "REF: result" in team.wait_for_post("pine", "slow job done")
    stopped.set()
    assert sum("REF: result" in post for post in team.posts("pine")) == 2


def test_background_work_and_an_empty_answer_reach_the_asker(hermes_team):
    def script(call):
        heard = call.last_user
        if heard.startswith("tally"):
            time.sleep(2)
            return "42 trees"
        if "DELEGATION" in heard:
            return "There are 42."
        if "Background process" in heard:
            return steps(call, tool("oak", "The build is green."), "NO_REPLY")
        if "count the trees" in heard:
            return steps(
                call, ToolCall("delegate_task", {"goal": "tally"}), "A subagent is counting."
            )
        if "build it" in heard:
            job = {"command": "sleep 2", "background": True, "notify_on_complete": True}
            return steps(call, ToolCall("terminal", job), "NO_REPLY")
        return ""

    def results():
        return results_of(team, "pine")

    team = hermes_team(script, PAIR).start("pine")
    for number, job in enumerate(["count the trees", "build it", "say nothing"], 1):
        send_by_hand(team, "oak", "pine", job)
        wait_until(lambda wanted=number: len(results()) == wanted, what=f"the result of: {job}")
    assert results()[0].endswith("There are 42.") and results()[1].endswith("The build is green.")
    assert not [post for post in team.posts("pine") if "NO_REPLY" in post or "(empty)" in post]
    assert "status failed" in results()[2] and not any(
        "REF: request" in post for post in team.posts("pine")
    )


def test_a_cron_job_starts_a_task_whose_result_comes_to_the_agents_topic(hermes_team):
    def script(call):
        if call.agent == "pine":
            return "the build is green"
        if "Result from pine" in call.last_user:
            return "All is well."
        return steps(call, tool("pine", "check the build"), "[SILENT]")

    team = hermes_team(script, PAIR)
    job = ["cron", "create", "1m", "Have the build checked.", "--deliver", "local"]
    assert team.shell(HERMES, "-p", "oak", *job).returncode == 0
    jobs = team.homes["oak"] / "cron/jobs.json"
    jobs.write_text(
        re.sub(
            r'("next_run_at": ")[^"]*', rf"\g<1>{datetime.now(UTC).isoformat()}", jobs.read_text()
        )
    )
    team.start("pine").start("oak")
    team.wait_for_post("oak", "All is well.")
    assert [call.agent for call in team.model.turns] == ["oak", "pine", "oak"]
    assert team.chat.messages[-1]["message_thread_id"] == team.topics["oak"]
    wait_until(
        lambda: not list(team.homes["oak"].glob("scripts/teamwire-state/oak/turns/*")),
        what="the turns' end",
    )
