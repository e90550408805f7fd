"""A command that is run again wakes once, and the same words in a new message wake again."""

import contextlib
import os
from unittest import mock

import pytest

import send_to_agent
from tests.support.keepers import Keepers, ask, finish, last_lines
from tests.support.simulation import Killed
from tests.support.teams import PERSON, records_in

BAD_GATEWAY = (502, "Bad Gateway", None)
ORDERS = [f"Re-index shard {number}" for number in range(25)]


def order(agent, text, kind="no-reply"):
    """True if it was posted at once."""
    with contextlib.suppress(send_to_agent.NotDelivered):
        return not agent.send("pine", text, kind=kind).get("repeated")
    return False


def work_off(crew, seconds):
    for _ in range(0, seconds, 10):
        crew.wait(10)
        while crew.pine.turn:
            finish(crew, crew.pine)


@pytest.mark.parametrize("in_turns", [True, False])
def test_orders_that_waited_behind_the_limit_wake_again_in_another_task(crew, in_turns):
    for _ in range(2):
        if in_turns:
            crew.say("re-index", to="oak")
        assert sum(order(crew.oak, text) for text in ORDERS) < 25, "some must wait"
        if in_turns:
            finish(crew, crew.oak)
        work_off(crew, 300)
    assert last_lines(crew.pine) == ORDERS * 2


@pytest.mark.parametrize("kind", ["no-reply", "ask"])
def test_the_same_order_in_another_task_is_new_even_while_the_first_waits(team, monkeypatch, kind):
    crew = Keepers(team, monkeypatch, TEAM_POSTS_PER_MINUTE=1)
    order(crew.oak, "Use up the minute")
    for _ in range(2):
        crew.say("re-index", to="oak")
        assert not order(crew.oak, "Re-index", kind)
        finish(crew, crew.oak)
    work_off(crew, 600)
    assert last_lines(crew.pine).count("Re-index") == 2


@pytest.mark.parametrize("seconds_between", [0, 10])
@pytest.mark.parametrize("kind", ["no-reply", "ask"])
def test_one_502_does_not_swallow_the_same_order_in_the_next_task(crew, kind, seconds_between):
    crew.team.chat.fail_next("sendMessage", BAD_GATEWAY)
    for _ in range(2):
        crew.say("re-index", to="oak")
        order(crew.oak, "Re-index", kind)
        finish(crew, crew.oak)
        work_off(crew, seconds_between)
    work_off(crew, 20)
    assert last_lines(crew.pine) == ["Re-index"] * 2


@pytest.mark.parametrize("kind", ["no-reply", "ask"])
@pytest.mark.parametrize(("seconds_later", "wakes"), [(30, 1), (300, 2)])
def test_outside_a_turn_only_a_prompt_rerun_is_the_same(crew, seconds_later, wakes, kind):
    crew.team.chat.fail_next("sendMessage", BAD_GATEWAY)
    order(crew.oak, "The disk is full", kind)
    work_off(crew, seconds_later)
    order(crew.oak, "The disk is full", kind)
    work_off(crew, 10)
    assert len(crew.pine.heard) == wakes


def test_a_background_jobs_rerun_is_the_same_when_its_turn_has_begun_again(crew, monkeypatch):
    crew.say("watch the build", to="oak")
    monkeypatch.setenv("TEAMWIRE_TURN", f"{crew.oak.turn.id}.{crew.oak.turn.task}")
    crew.oak.finish(interrupted=True)
    crew.team.chat.fail_next("sendMessage", BAD_GATEWAY)
    order(crew.oak, "Still red", "no-reply")
    crew.wait(40)
    assert crew.oak.turn
    order(crew.oak, "Still red", "no-reply")
    assert len(crew.posts("Still red")) == 1


@pytest.mark.parametrize("dies_in", ["Sender._record_post", "report"])
@pytest.mark.parametrize("flag", ["--ask", "--no-reply"])
def test_a_sender_killed_after_its_post_and_run_again_wakes_once(crew, dies_in, flag):
    command = ["--env", str(crew.team.env), "--as", "oak", "pine", flag, "Deploy"]
    with mock.patch(f"send_to_agent.{dies_in}", side_effect=Killed), pytest.raises(Killed):
        send_to_agent.main(command)
    crew.settle()
    finish(crew, crew.pine, "deployed")
    if crew.oak.turn:
        finish(crew, crew.oak)
    work_off(crew, 600)
    assert send_to_agent.main(command) == 0
    work_off(crew, 10)
    assert len(crew.pine.heard) == 1


@pytest.mark.parametrize("cut_by", ["a kill", "an interruption"])
def test_what_a_cut_turn_sends_before_it_runs_again_is_sent_once(crew, monkeypatch, cut_by):
    crew.say("re-index", to="oak")
    monkeypatch.setenv("TEAMWIRE_TURN", f"{crew.oak.turn.id}.{crew.oak.turn.task}")
    if cut_by == "a kill":
        crew.oak.restart()
    else:
        crew.oak.finish(interrupted=True)
    send_to_agent.send(crew.oak.keeper.team, "pine", "Re-index", kind="ask")
    crew.wait(120)
    assert not order(crew.oak, "Re-index", "ask")
    work_off(crew, 20)
    assert last_lines(crew.pine) == ["Re-index"]


def test_work_that_a_turn_left_running_may_say_the_same_thing_twice(crew, monkeypatch):
    crew.say("watch the build", to="oak")
    turn = crew.oak.turn
    finish(crew, crew.oak)
    monkeypatch.setenv("TEAMWIRE_TURN", f"{turn.id}.{turn.task}")
    ticks = [crew.oak.send("pine", "Still red", kind="no-reply") for _ in range(2)]
    assert ticks[0]["id"] != ticks[1]["id"]
    assert [tick["task"] for tick in ticks] == [turn.task] * 2


@pytest.mark.parametrize("kind", ["", "no-reply"])
def test_background_jobs_that_end_in_the_same_words_are_all_heard(team, monkeypatch, kind):
    crew = Keepers(team, monkeypatch, TEAM_POSTS_PER_MINUTE=3)
    crew.say("index", to="oak")
    marks = []
    for shard in range(5):
        with contextlib.suppress(send_to_agent.NotDelivered):
            crew.oak.send("pine", f"Index shard {shard}")
    finish(crew, crew.oak)
    while len(marks) < 5:
        crew.wait(10)
        if turn := crew.pine.turn:
            marks.append(f"{turn.id}.{turn.task}")
            finish(crew, crew.pine)
    for mark in marks:
        monkeypatch.setenv("TEAMWIRE_TURN", mark)
        with contextlib.suppress(send_to_agent.NotDelivered):
            crew.pine.send("oak", "Indexed.", kind=kind)
    for _ in range(40):
        crew.wait(10)
        if crew.oak.turn:
            finish(crew, crew.oak)
    assert last_lines(crew.oak).count("Indexed.") == 5


def test_a_command_that_still_runs_is_not_taken_for_one_that_was_killed(crew):
    with mock.patch("send_to_agent.Sender._record_post", side_effect=Killed), pytest.raises(Killed):
        send_to_agent.send(crew.oak.keeper.team, "pine", "Tick", kind="no-reply")
    (left,) = records_in(crew.oak.keeper.team.store, "unsure")
    crew.oak.keeper.team.store.save("unsure", left | {"pid": os.getppid()})
    order(crew.oak, "Tick")
    work_off(crew, 10)
    assert last_lines(crew.pine) == ["Tick"] * 2


def test_a_mark_keeps_its_task_when_its_turn_is_forgotten(crew, monkeypatch):
    ask(crew, crew.oak, crew.pine, "What is 6 x 7?")
    monkeypatch.setenv("TEAMWIRE_TURN", "0123456789.5be01c77")
    sent = crew.pine.send("oak", "The old job has ended.")
    assert (sent["kind"], sent["task"]) == ("request", "5be01c77")


def test_a_cron_job_that_sends_every_five_minutes_is_never_held(team, monkeypatch):
    crew = Keepers(team, monkeypatch, TEAM_TASK_BUDGET=3, TEAM_HOURLY_CAP=13)
    crew.oak.marks_turns = True
    crew.oak.keeper.recover()
    crew.say("a long job, which the cron job must not be taken for", to="oak")
    for _ in range(30):
        assert order(crew.oak, "Check the queue")
        crew.wait(300, step=300)
        finish(crew, crew.pine)
    assert len(crew.pine.heard) == 30 and not crew.posts("Held")


def test_private_messages_with_one_number_to_two_bots_are_two_tasks(crew):
    message = {
        "message_id": 7,
        "chat": {"id": PERSON, "type": "private"},
        "from": {"id": PERSON},
        "text": "hello",
    }
    tasks = {agent.receive(message).item.task for agent in (crew.oak, crew.pine)}
    assert len(tasks) == 2


def test_a_new_request_names_the_one_before_it_until_that_is_confirmed(crew):
    first = crew.oak.send("pine", "one")
    crew.oak.send("pine", "an aside", kind="note")
    second = crew.oak.send("pine", "two")
    assert (first["after"], second["after"]) == ("", first["id"])
    crew.wait(70)
    assert crew.oak.send("pine", "three")["after"] == ""


def test_a_turn_that_repeats_what_it_cancelled_is_not_told_to_await_it(crew):
    crew.say("re-index", to="oak")
    order(crew.oak, "Re-index", "ask")
    send_to_agent.withdraw(crew.oak.keeper.team, "pine")
    with pytest.raises(send_to_agent.Refused, match="To ask anew, change the words"):
        crew.oak.send("pine", "Re-index", kind="ask")


def test_the_words_of_a_cancelled_request_that_was_never_confirmed_are_a_new_one(team):
    team.chat.fail_next("sendMessage", BAD_GATEWAY)
    with pytest.raises(send_to_agent.OutcomeUnknown):
        team.send("oak", "pine", "Re-index")
    send_to_agent.withdraw(send_to_agent.Team(team.env, "oak"), "pine")
    team.send("oak", "pine", "Re-index")
    assert len(team.wakes("pine")) == 1
