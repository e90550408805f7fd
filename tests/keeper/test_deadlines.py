"""A failure is reported on evidence: the deadline counts from the last sign of life."""

import contextlib
from unittest import mock

import pytest

import send_to_agent
from teamwire.keeper import courier
from tests.support.keepers import Keepers, ask, finish, last_lines
from tests.support.simulation import Killed

HOUR = 3600


def test_a_job_that_runs_for_hours_is_not_failed(crew):
    ask(crew, crew.oak, crew.pine, "Train it")
    crew.wait(5 * HOUR, step=120)
    finish(crew, crew.pine, "Trained.")
    assert last_lines(crew.oak) == ["Trained."]


def test_a_queue_that_moves_is_not_failed(team, monkeypatch):
    crew = Keepers(team, monkeypatch, TEAM_POSTS_PER_MINUTE=100, TEAM_DEADLINE_SECONDS=600)
    for number in range(15):
        crew.oak.send("pine", f"job {number}")
    for number in range(15):
        crew.wait(120, step=60)
        finish(crew, crew.pine, f"done {number}")
        finish(crew, crew.oak)
    assert last_lines(crew.oak) == [f"done {number}" for number in range(15)]


def test_a_queue_that_stands_still_is_failed(crew, monkeypatch):
    monkeypatch.setattr(crew.pine, "is_idle", lambda conversation: False)
    ask(crew, crew.oak, crew.pine, "Build it")
    crew.wait(HOUR + 1200, step=60)
    assert "pine was last queued, and has not moved" in crew.oak.heard[0]


def test_a_wait_for_a_child_is_life(crew):
    ask(crew, crew.oak, crew.pine, "Build it")
    ask(crew, crew.pine, crew.elm, "Test it")
    finish(crew, crew.pine)
    crew.wait(3 * HOUR, step=120)
    finish(crew, crew.elm, "Passed.")
    finish(crew, crew.pine, "Built and tested.")
    assert last_lines(crew.oak) == ["Built and tested."]


def test_background_work_is_life_for_a_day_since_it_may_be_a_server(crew):
    crew.pine.background.add(ask(crew, crew.oak, crew.pine, "Serve it")["key"])
    finish(crew, crew.pine)
    crew.wait(23 * HOUR, step=900)
    assert not crew.oak.heard
    crew.wait(3 * HOUR, step=900)
    assert "FAILED" in crew.oak.heard[0]


@pytest.mark.parametrize("wait", ["pause", "question"])
def test_a_background_jobs_day_does_not_include_the_wait_before_it(crew, wait):
    if wait == "pause":
        crew.say("/team pause")
    key = ask(crew, crew.oak, crew.pine, "Train it")["key"]
    question = None
    if wait == "question":
        crew.pine.send("person", "Which data?", kind="ask")
        question = crew.team.chat.messages[-1]
        finish(crew, crew.pine)
    crew.wait(30 * HOUR, step=15 * HOUR)
    crew.say("The new" if question else "/team resume", reply_to=question)
    crew.pine.background.add(key)
    finish(crew, crew.pine)
    crew.wait(2 * HOUR, step=900)
    assert not crew.oak.heard


@pytest.mark.parametrize("is_paused", [False, True])
def test_a_promise_is_not_the_result_while_the_turn_after_it_works(crew, is_paused):
    crew.pine.runs_a_model = True
    ask(crew, crew.oak, crew.pine, "Build it")
    if is_paused:
        crew.say("/team pause")
    finish(crew, crew.pine, "I'll start on that now.")
    crew.wait(2 * HOUR, step=1800)
    crew.say("/team resume")
    finish(crew, crew.pine, "Built.")
    assert last_lines(crew.oak) == ["Built."]


@pytest.mark.parametrize("network_returns_after", [0, 600])
def test_a_laptops_sleep_fails_nothing(crew, network_returns_after):
    ask(crew, crew.oak, crew.pine, "Train it")
    ask(crew, crew.oak, crew.pine, "Then test it")
    crew.wait(100)
    crew.now += 8 * HOUR
    crew.team.chat.fail_next("sendMessage", (502, "Bad Gateway", None), network_returns_after // 40)
    crew.wait(1500, step=30)
    assert not crew.oak.heard


def test_a_peer_that_wakes_ten_minutes_after_its_asker_is_not_failed(crew):
    ask(crew, crew.oak, crew.pine, "Train it")
    crew.wait(100)
    crew.now += 2 * HOUR
    crew.pine.deaf = True
    crew.wait(600)
    crew.pine.deaf = False
    crew.wait(1200, step=30)
    assert not crew.oak.heard


@pytest.mark.parametrize("minutes_away", [17, 30])
def test_an_askers_absence_never_brings_a_deadline_forward(crew, minutes_away):
    crew.pine.deaf = True
    ask(crew, crew.oak, crew.pine, "Train it")
    crew.now += 60 * minutes_away
    crew.wait(60 * (58 - minutes_away), step=30)
    assert not crew.oak.heard
    crew.wait(300, step=30)
    assert "FAILED" in crew.oak.heard[0]


def test_a_peer_that_dies_in_mid_turn_is_failed_a_deadline_after_its_last_word(crew):
    ask(crew, crew.oak, crew.pine, "Train it")
    crew.wait(700, step=20)
    crew.pine.up = False
    crew.wait(HOUR - 120, step=60)
    assert not crew.oak.heard
    crew.wait(240, step=60)
    assert "pine was last working, then fell silent" in crew.oak.heard[0]


def test_the_person_hears_once_that_a_peer_is_down_and_the_work_waits(crew):
    crew.pine.up = False
    crew.say("Get it built", to="oak")
    for text in "Build it", "Pack it":
        ask(crew, crew.oak, crew.pine, text)
    ask(crew, crew.elm, crew.pine, "Sign it")
    finish(crew, crew.oak)
    crew.wait(300)
    assert len(crew.posts("pine does not answer")) == 1
    crew.wait(600, step=30)
    (notice,) = [post for post in crew.team.chat.messages if "does not answer" in post["text"]]
    assert str(notice["message_thread_id"]) == str(crew.team.topics["oak"])

    crew.pine.restart()
    crew.wait(1000, step=50)
    for _ in range(3):
        finish(crew, crew.pine, "done")
    assert sorted(last_lines(crew.pine)) == ["Build it", "Pack it", "Sign it"]
    assert len(crew.posts("does not answer")) == 1

    crew.pine.up = False
    ask(crew, crew.elm, crew.pine, "Sign it again")
    crew.wait(300)
    assert len(crew.posts("pine does not answer")) == 2, "a new outage is news"


def test_an_agent_that_only_overheard_an_outage_tells_of_the_next(crew):
    for outage, asker in enumerate([crew.oak, crew.elm], 1):
        crew.pine.up = False
        ask(crew, asker, crew.pine, "Build it")
        crew.wait(300)
        assert len(crew.posts("pine does not answer")) == outage
        crew.pine.restart()
        crew.wait(300)
        finish(crew, crew.pine, "Built.")


def test_failures_spend_no_budget_and_asking_a_dead_peer_again_ends(team, monkeypatch):
    crew = Keepers(team, monkeypatch, TEAM_TASK_BUDGET=2, TEAM_DEADLINE_SECONDS=100)
    crew.pine.up = False
    crew.say("Get it built", to="oak")
    for _ in range(2):
        ask(crew, crew.oak, crew.pine, "Build it")
        finish(crew, crew.oak)
        crew.wait(200)
        assert "FAILED" in crew.oak.heard[-1]
    ask(crew, crew.oak, crew.pine, "Build it")
    ask(crew, crew.oak, crew.elm, "Build it")
    finish(crew, crew.oak)
    crew.wait(200)
    assert len(crew.oak.heard) == 3 and len(crew.posts("Held:")) == 1
    finish(crew, crew.elm, "Built.")
    assert last_lines(crew.oak)[3:] == ["Built."]


def test_a_repeat_fetches_a_result_whose_sender_was_killed_before_its_post(team, monkeypatch):
    crew = Keepers(team, monkeypatch, TEAM_REPEAT_SECONDS=5, TEAM_DEADLINE_SECONDS=20)
    ask(crew, crew.oak, crew.pine, "Build it")
    with mock.patch("send_to_agent.post_message", side_effect=Killed), pytest.raises(Killed):
        crew.pine.send("oak", "Built.")
    crew.wait(40, step=2)
    assert last_lines(crew.oak) == ["Built."]


def test_a_peer_that_shows_life_after_the_deadline_is_asked_again_for_a_lost_result(crew):
    crew.pine.up = False
    ask(crew, crew.oak, crew.pine, "Build it")
    crew.wait(HOUR + 300, step=300)
    finish(crew, crew.oak)
    crew.pine.restart()
    crew.pine.receive(next(m for m in crew.team.chat.messages if "attempt" in m["text"]))
    crew.settle()
    crew.oak.deaf = True
    finish(crew, crew.pine, "Built.")
    crew.oak.deaf = False
    crew.wait(900, step=100)
    assert last_lines(crew.oak)[1:] == ["Built."]


@pytest.mark.parametrize("hours_later", [0.1, 30])
def test_a_result_that_is_lost_after_word_of_a_failure_is_fetched(crew, hours_later):
    ask(crew, crew.oak, crew.pine, "Build it")
    crew.pine.deaf = True
    crew.wait(HOUR + 300, step=100)
    finish(crew, crew.oak)
    crew.wait(int(hours_later * HOUR), step=300)
    crew.oak.deaf = True
    finish(crew, crew.pine, "Built.")
    crew.oak.deaf = crew.pine.deaf = False
    crew.wait(7 * HOUR, step=600)
    assert "FAILED" in crew.oak.heard[0] and last_lines(crew.oak)[1:] == ["Built."]
    assert len(crew.pine.heard) == 1


def test_what_was_given_up_is_not_ordered_again(crew):
    crew.pine.up = False
    ask(crew, crew.oak, crew.pine, "Pay it")
    crew.wait(HOUR + 300, step=100)
    finish(crew, crew.oak)
    crew.pine.restart()
    ask(crew, crew.oak, crew.pine, "Count them")
    finish(crew, crew.pine, "Three.")
    crew.wait(24 * HOUR, step=900)
    assert last_lines(crew.pine) == ["Count them"]
    queries = [fields for _, _, fields in crew.team.chat.calls if "status query" in str(fields)]
    assert len(queries) == 2, "one before the first repeat, and one that learns that it never came"


def test_time_in_which_the_asker_could_not_hear_counts_against_nobody(crew, monkeypatch):
    ask(crew, crew.oak, crew.pine, "Train it")
    with monkeypatch.context() as deaf:
        went_deaf_at, take_updates = crew.now, crew.team.chat.take_updates
        deaf.setattr(crew.oak, "heard_until", lambda: went_deaf_at, raising=False)
        deaf.setattr(
            crew.team.chat,
            "take_updates",
            lambda bot: [] if bot.name == "oak" else take_updates(bot),
        )
        crew.wait(3 * HOUR, step=120)
    crew.wait(HOUR, step=120)
    finish(crew, crew.pine, "Trained.")
    assert last_lines(crew.oak) == ["Trained."] and not crew.posts("does not answer")


def test_a_peer_that_is_far_behind_in_its_reading_is_not_failed(team, monkeypatch):
    crew = Keepers(team, monkeypatch, TEAM_POSTS_PER_MINUTE=100, TEAM_DEADLINE_SECONDS=600)
    crew.pine.deaf = True
    jobs = [f"job {number}" for number in range(8)]
    for job in jobs:
        ask(crew, crew.oak, crew.pine, job)
    for post in [post for post in team.chat.messages if "REF: request" in post.get("text", "")]:
        crew.wait(300, step=50)
        crew.pine.receive(post)
        crew.settle()
        finish(crew, crew.pine, f"did {last_lines(crew.pine)[-1]}")
        finish(crew, crew.oak)
    assert last_lines(crew.oak) == [f"did {job}" for job in jobs]


def test_a_result_that_waits_in_a_long_line_of_posts_is_not_called_failed(team, monkeypatch):
    crew = Keepers(team, monkeypatch, TEAM_DEADLINE_SECONDS=300, TEAM_POSTS_PER_MINUTE=4)
    ask(crew, crew.oak, crew.pine, "build it")
    for number in range(40):  # ten minutes of posts, which no later one to oak may overtake
        with contextlib.suppress(send_to_agent.NotDelivered):
            crew.pine.send("oak", f"step {number}", kind="note")
    finish(crew, crew.pine, "built")
    crew.wait(330)
    assert not crew.posts("built") and not crew.oak.heard
    assert not crew.posts("pine does not answer")
    crew.wait(3000, step=30)
    assert last_lines(crew.oak) == ["built"] and len(crew.posts("CONTENT:\nbuilt")) == 1


def test_a_result_that_can_never_be_posted_is_no_sign_of_life(crew, monkeypatch):
    post = courier.post_message

    def fail_results(team, message, **options):
        if message.kind == "result":
            crew.team.chat.fail_next("sendMessage", (502, "Bad Gateway"))
        post(team, message, **options)

    monkeypatch.setattr(courier, "post_message", fail_results)
    ask(crew, crew.oak, crew.pine, "build it")
    finish(crew, crew.pine, "built")
    crew.wait(4500, step=30)
    [word] = crew.oak.heard
    assert "FAILED" in word
