"""The limits on tokens. A model call is played as Hermes makes it, and costs 100."""

import contextlib
import json
from types import SimpleNamespace

import pytest

from teamwire.core.errors import ConfigError
from teamwire.core.text import random_id
from teamwire.handoffs.sender import forward
from teamwire.hermes.limits import GO_ON, UNFINISHED, stop_at_limit
from teamwire.hermes.marking import Caller, remember_caller
from teamwire.keeper.host import Conversation
from teamwire.protocol.budgets import DAY, HOUR, note_renewed
from teamwire.protocol.records import Counters, Hold, Received, State, TeamCommand
from teamwire.protocol.spending import Spent
from teamwire.protocol.turns import MOST_STARTS
from tests.keeper.board.test_cards import card
from tests.keeper.test_privacy import confide, hand_on
from tests.support.keepers import Keepers, ask, finish, last_lines
from tests.support.teams import PERSON

CALL = Spent(1, 100)
TASK = {"TEAM_TASK_TOKENS": 500}
DAILY = {"TEAM_DAILY_TOKENS": 500}
either_limit = pytest.mark.parametrize("limit", [TASK, DAILY], ids=["task", "daily"])


@pytest.fixture
def limited(team, monkeypatch):
    def make(limit, team=team):
        crew = Keepers(team, monkeypatch, TEAM_POSTS_PER_MINUTE=999, **limit)
        crew.now += HOUR - crew.now % HOUR  # so that each run counts the same hours
        monkeypatch.setattr(team.chat, "_clock", lambda: crew.now)
        return crew

    return make


def call(agent, turn, has_called=True, **how):
    """The text with which the turn is ended, or None if the call is made."""
    hermes_id = random_id(8)
    remember_caller(
        hermes_id, Caller(SimpleNamespace(keeper=agent.keeper), turn, has_called=has_called)
    )
    how = {"platform": "telegram", "api_mode": "chat_completions"} | how
    response = stop_at_limit({}, lambda _: None, hermes_id, **how)
    if response:
        return response.choices[0].message.content
    agent.keeper.note_usage(turn, CALL)
    return None


def work(crew, agent, calls=20):
    """How many it could make. If it was stopped, its turn is over."""
    for made in range(calls):
        if answer := call(agent, agent.turn, has_called=made > 0):
            finish(crew, agent, answer)
            crew.wait(10)
            return made
    return calls


def begin(crew, **options):
    """Oak has spent 200 on a person's task, and handed it to pine."""
    crew.say("make a page", **(options or {"to": "oak"}))
    work(crew, crew.oak, 2)
    task = ask(crew, crew.oak, crew.pine, "build it")["task"]
    finish(crew, crew.oak)
    return task


def notices(crew):
    messages = crew.team.chat.messages
    return [each for each in messages if "Held:" in (each.get("text") or each.get("content", ""))]


def reply(crew, **options):
    crew.say("go on", reply_to=notices(crew)[-1], **options)


@contextlib.contextmanager
def deaf(*agents):
    for agent in agents:
        agent.deaf = True
    yield
    for agent in agents:
        agent.deaf = False


@either_limit
def test_a_loop_stops_rings_once_and_a_reply_gives_as_much_again(limited, limit):
    crew = limited(limit)
    task = begin(crew)
    assert work(crew, crew.pine) == 3
    (ring,) = [fields for _, _, fields in crew.team.chat.calls if "Held:" in str(fields)]
    assert "Spent: 500 (pine 300, oak 200)" in ring["text"] and next(iter(limit)) in ring["text"]
    assert ring["text"].endswith(f"/team_cancel_{task}") == ("TEAM_TASK_TOKENS" in limit)
    assert not ring.get("disable_notification")
    assert int(ring["message_thread_id"]) == crew.team.topics["oak"], "where the person asked"
    assert crew.oak.keeper.board.find(task).open_handoffs[0].state == "held"

    for agent in crew.agents:
        agent.restart()
    crew.wait(2 * HOUR, step=300)
    assert len(notices(crew)) == len(crew.oak.heard) == len(crew.pine.heard) == 1
    reply(crew)
    assert crew.pine.heard[-1].endswith(GO_ON) and "You still owe oak" in crew.pine.heard[-1]
    assert work(crew, crew.pine, 2) == 2
    reply(crew)  # a second time, to the same notice
    assert work(crew, crew.pine) == 3 and len(notices(crew)) == 2
    reply(crew)
    work(crew, crew.pine, 1)
    finish(crew, crew.pine, "built")
    assert last_lines(crew.oak) == ["make a page", "built"] and work(crew, crew.oak) == 4


@either_limit
def test_a_reply_goes_on_on_discord(limited, discord_team, limit):
    crew = limited(limit, discord_team)
    begin(crew)
    assert work(crew, crew.pine) == 3
    reply(crew)
    assert work(crew, crew.pine) == 5 and len(notices(crew)) == 2


@either_limit
def test_work_in_sequence_is_counted_by_an_agent_that_overheard_none_of_it(limited, limit):
    crew = limited(limit)
    with deaf(crew.elm):
        begin(crew)
    work(crew, crew.pine, 2)
    ask(crew, crew.pine, crew.elm, "test it")
    finish(crew, crew.pine)
    crew.elm.restart()
    crew.wait(60)
    assert work(crew, crew.elm) == 1
    assert "Spent: 500 (pine 200, others 200, elm 100)" in notices(crew)[0]["text"]


@either_limit
def test_an_agent_that_missed_the_reply_learns_it_from_a_request(limited, limit):
    crew = limited(limit)
    begin(crew)
    work(crew, crew.pine)
    with deaf(crew.elm):
        reply(crew)
    ask(crew, crew.pine, crew.elm, "test it")
    assert work(crew, crew.elm) == 5 and len(notices(crew)) == 2


@either_limit
def test_a_held_agent_that_missed_the_reply_learns_it_from_a_query(limited, limit):
    crew = limited(limit)
    begin(crew)
    work(crew, crew.pine)
    with deaf(crew.pine):
        reply(crew)
    crew.wait(900, step=30)
    assert work(crew, crew.pine) == 5


@either_limit
def test_a_reply_that_is_read_late_gives_no_more(limited, limit):
    crew = limited(limit)
    begin(crew)
    work(crew, crew.pine)
    crew.agents.remove(crew.elm)
    reply(crew)
    crew.wait(60)
    work(crew, crew.pine, 3)
    ask(crew, crew.pine, crew.elm, "test it")
    crew.agents.append(crew.elm)
    crew.settle()
    assert work(crew, crew.elm) == 2


@either_limit
def test_parallel_work_rings_once_and_all_of_it_goes_on(limited, limit):
    crew = limited(limit)
    crew.say("make a page", to="oak")
    for peer in crew.pine, crew.elm:
        ask(crew, crew.oak, peer, "build it")
    finish(crew, crew.oak)
    crew.wait(30)
    for peer in crew.pine, crew.elm:
        while not (answer := call(peer, peer.turn)):
            pass
        peer.finish(answer)
    crew.wait(20, step=1)
    assert len(notices(crew)) == 1
    reply(crew)
    assert last_lines(crew.pine)[-1] == last_lines(crew.elm)[-1] == GO_ON


@either_limit
@pytest.mark.parametrize("by_operator", [False, True])
def test_a_host_that_tells_of_whole_turns_is_held_between_them(limited, limit, by_operator):
    crew = limited(limit)
    task = begin(crew)
    crew.pine.keeper.note_usage(crew.pine.turn, Spent(9, 4000, 2000, 1_500_000))
    finish(crew, crew.pine, "built")
    assert len(crew.oak.heard) == 1 and crew.oak.keeper.board.find(task).is_open
    assert "Spent: 2,400, about $1.50 (pine 2,200, oak 200)" in notices(crew)[0]["text"]
    if by_operator:
        order = TeamCommand(id=str(int(crew.now * 1000)), verb="resume")
        crew.oak.keeper.guard.people.obey(order)
        crew.settle()
    else:
        crew.say("/team resume")
    assert last_lines(crew.oak)[-1] == "built" and work(crew, crew.oak) == 5


@either_limit
def test_a_resume_after_a_pause_gives_no_tokens(limited, limit):
    crew = limited(limit)
    begin(crew)
    crew.say("/team pause")
    crew.say("/team resume")
    assert work(crew, crew.pine) == 3


def test_a_person_can_talk_at_the_daily_limit_within_their_tasks_limit(limited):
    crew = limited(DAILY | {"TEAM_TASK_TOKENS": 800})
    begin(crew)
    work(crew, crew.pine)
    crew.say("what happened?", to="pine")
    assert work(crew, crew.pine) == 8
    assert "TEAM_TASK_TOKENS" in notices(crew)[-1]["text"]


def test_a_persons_answer_in_a_spent_task_gets_one_call(limited):
    crew = limited(TASK)
    begin(crew)
    work(crew, crew.pine, 3)
    crew.pine.send("person", "Green or blue?", kind="ask")
    finish(crew, crew.pine)
    crew.say("Green", reply_to=crew.team.chat.messages[-1])
    assert work(crew, crew.pine) == 1


def test_other_tasks_go_on_and_a_held_one_can_be_cancelled(limited):
    crew = limited(TASK)
    task = begin(crew)
    work(crew, crew.pine)
    begin(crew)
    assert work(crew, crew.pine, 2) == 2
    finish(crew, crew.pine, "built")
    crew.say(f"/team cancel {task}")
    reply(crew)
    assert not crew.pine.turn and not crew.pine.keeper.journal.all(Received)


def test_the_owners_own_loop_keeps_its_task_open_and_can_still_forward(limited):
    crew = limited(TASK)
    task = begin(crew)
    finish(crew, crew.pine, "built")
    for _ in range(2):
        work(crew, crew.oak)
        assert crew.oak.keeper.board.find(task).owners_work == "held"
        assert not crew.posts("From pine") and not crew.posts("Done in")
        reply(crew)
    assert forward(crew.oak.keeper.team, "elm").text == "built"


def test_a_private_task_is_told_of_in_its_own_chat(limited):
    crew = limited(TASK)
    private = {"private_to": crew.team.bots["oak"]}
    crew.say("my diary", **private)
    assert work(crew, crew.oak) == 5
    (notice,) = notices(crew)
    assert notice["chat"]["id"] == PERSON
    reply(crew, **private)
    assert work(crew, crew.oak) == 5


def test_what_was_spent_a_day_ago_no_longer_counts(limited):
    crew = limited(DAILY)
    begin(crew)
    work(crew, crew.pine, 2)
    finish(crew, crew.pine, "built")
    finish(crew, crew.oak, "Done.")
    crew.now += DAY + HOUR
    begin(crew)
    assert work(crew, crew.pine) == 3


def test_a_request_that_waited_a_day_for_its_post_does_not_tell_of_that_days_spending(limited):
    crew = limited(DAILY)
    crew.team.chat.bystanders = 1
    confide(crew, "make a page")
    work(crew, crew.oak, 6)
    hand_on(crew, "build it")
    finish(crew, crew.oak)
    crew.now += DAY + 2 * HOUR
    confide(crew, "yes")
    crew.wait(10)
    assert last_lines(crew.pine) == ["build it"] and not notices(crew)


def test_a_subagent_is_stopped_and_its_parent_after_it(limited):
    crew = limited(TASK)
    begin(crew)
    answers = [call(crew.pine, crew.pine.turn, platform="subagent") for _ in range(4)]
    assert answers == [None, None, None, UNFINISHED]
    assert work(crew, crew.pine) == 0 and len(notices(crew)) == 1


def test_hermes_does_not_learn_from_a_turn_that_was_stopped(limited):
    crew = limited(TASK)
    begin(crew)
    remember_caller("session", Caller(SimpleNamespace(keeper=crew.pine.keeper), crew.pine.turn))
    review = {"turn_id": "unknown", "session_id": "session", "api_mode": "chat_completions"}
    assert stop_at_limit({}, lambda _: "called", **review) == "called"
    work(crew, crew.pine)
    assert stop_at_limit({}, lambda _: "called", **review) != "called"


def test_a_scheduled_job_is_held_once_however_often_it_runs(limited):
    crew = limited(DAILY)
    oak = crew.oak
    for minute in range(9):
        turn = oak.keeper.begin_turn(Conversation(f"cron_ab12_20270102_050{minute}00", None), "")
        assert call(oak, turn, False, platform="cron") == ("NO_REPLY" if minute >= 5 else None)
        oak.keeper.end_turn(turn)
        crew.settle()
    assert len(oak.keeper.journal.all(Received, state=State.HELD)) == len(notices(crew)) == 1
    reply(crew)
    assert "scheduled job ab12," in oak.heard[-1]


def test_in_an_unknown_api_mode_the_turn_is_interrupted_and_runs_again(limited):
    crew = limited(TASK)
    crew.say("make a page", to="oak")
    work(crew, crew.oak, 5)
    with pytest.raises(InterruptedError):
        call(crew.oak, crew.oak.turn, api_mode="bedrock_converse")
    finish(crew, crew.oak, interrupted=True)
    assert len(crew.oak.heard) == len(notices(crew)) == 1
    reply(crew)
    assert last_lines(crew.oak) == ["make a page"] * 2


def test_off_is_no_limit_and_any_other_word_is_refused(limited):
    crew = limited({"TEAM_TASK_TOKENS": "off", "TEAM_DAILY_TOKENS": "OFF"})
    begin(crew)
    crew.pine.keeper.note_usage(crew.pine.turn, Spent(1, 10**9))
    assert work(crew, crew.pine) == 20
    with pytest.raises(ConfigError, match="TEAM_TASK_TOKENS is malformed"):
        limited({"TEAM_TASK_TOKENS": "2M"})


def test_the_daily_limit_that_one_agent_reached_alone_stops_the_others(limited):
    crew = limited(DAILY)
    begin(crew)
    work(crew, crew.pine)
    crew.say("make another", to="oak")
    ask(crew, crew.oak, crew.elm, "build it")
    assert not crew.elm.turn and len(notices(crew)) == 1
    reply(crew)
    assert work(crew, crew.elm) == 5


@either_limit
def test_the_card_shows_what_held_work_has_cost(limited, limit):
    crew = limited(limit)
    begin(crew)
    work(crew, crew.pine)
    crew.wait(60, step=30)
    assert "pine: held" in card(crew) and "5 model calls, 500 tokens" in card(crew)


def test_a_reply_about_one_task_leaves_another_shown_as_held(limited):
    crew = limited(TASK)
    tasks = []
    for _ in range(2):
        tasks.append(begin(crew))
        work(crew, crew.pine)
    reply(crew)
    states = [crew.oak.keeper.board.find(task).open_handoffs[0].state for task in tasks]
    assert states == ["held", "working"]


def test_the_daily_limit_rings_again_if_there_was_room_in_between(limited):
    crew = limited(DAILY)
    task = begin(crew)
    work(crew, crew.pine, 2)
    finish(crew, crew.pine, "built")
    crew.now += 20 * HOUR
    work(crew, crew.oak)
    crew.say(f"/team cancel {task}")
    crew.now += 6 * HOUR
    begin(crew)
    assert work(crew, crew.pine) == 2 and len(notices(crew)) == 2


def test_the_reminder_of_a_hold_rings_once_and_tells_what_was_spent(limited):
    crew = limited(DAILY)
    crew.say("make a page", to="oak")
    for peer in crew.pine, crew.elm:
        ask(crew, crew.oak, peer, "build it")
    finish(crew, crew.oak)
    assert [work(crew, peer) for peer in (crew.pine, crew.elm)] == [5, 0]
    for count in 2, 3:
        told = [agent.keeper.journal.counters().told[Hold.DAILY_TOKENS] for agent in crew.agents]
        crew.now = max(told) + DAY + 2.5
        for agent in [crew.pine, crew.elm] * 2:  # neither has heard the other yet
            agent.keeper.run_posts()
        crew.wait(6, step=2)
        assert len(notices(crew)) == count
        assert "Spent: 500 (pine 500)" in notices(crew)[-1]["text"]
    crew.wait(70)
    assert not crew.posts("REF: notice")


@pytest.mark.parametrize("limit", [DAILY, {"TEAM_HOURLY_CAP": 1}], ids=["tokens", "wakes"])
@pytest.mark.parametrize("held_before_the_cancel", [False, True])
def test_a_cancel_of_held_work_leaves_no_other_held_in_silence(
    limited, limit, held_before_the_cancel
):
    crew = limited(limit)

    def hand_on():
        crew.say("make a page", to="oak")
        task = ask(crew, crew.oak, crew.pine, "build it")["task"]
        finish(crew, crew.oak)
        crew.wait(10, step=5)
        return task

    first = hand_on()
    work(crew, crew.pine, 6)
    if crew.pine.turn:  # the cap holds only the next request
        first = hand_on()
    if held_before_the_cancel:
        hand_on()
    assert len(notices(crew)) == 1
    crew.say(f"/team cancel {first}")
    crew.wait(10, step=5)
    if not held_before_the_cancel:
        assert len(notices(crew)) == 1
        hand_on()
    crew.wait(20)
    assert len(notices(crew)) == 2
    reply(crew)
    assert not crew.pine.keeper.journal.all(Received, state=State.HELD)


def test_a_restart_does_not_repeat_the_reminder_of_a_hold(limited):
    crew = limited(DAILY)
    begin(crew)
    work(crew, crew.pine)
    crew.wait(DAY + 2 * HOUR, step=DAY + 2 * HOUR)
    assert len(notices(crew)) == 2
    crew.now += HOUR
    crew.pine.restart()
    crew.wait(20)
    assert len(notices(crew)) == 2


def test_what_a_reply_has_forgiven_does_not_count_again_a_day_later(limited):
    crew = limited(DAILY)
    begin(crew)
    work(crew, crew.pine)
    reply(crew)
    finish(crew, crew.pine, "built")
    finish(crew, crew.oak, "Done.")
    crew.now += DAY + 600
    begin(crew)
    assert work(crew, crew.pine) == 3


def test_a_resume_gives_no_tokens_for_a_notice_of_days_ago():
    counters = Counters(told={"daily_tokens": 1000.0, "5be01c77": 2.0 * DAY})
    note_renewed(counters, "", [], at=2 * DAY + 60)
    assert list(counters.renewed) == ["5be01c77"]


@pytest.mark.parametrize(
    ("folder", "damage"),
    [("usage", {"total": None}), ("usage", {"base": 1e3}), ("ledgers", {"hours": None})],
)
def test_accounts_that_were_edited_by_hand_hold_up_no_result(limited, folder, damage):
    crew = limited(TASK)
    begin(crew)
    for agent in crew.agents:
        for file in (agent.keeper.journal.root / folder).glob("*.json"):
            file.write_text(json.dumps(json.loads(file.read_text()) | damage))
    finish(crew, crew.pine, "built")
    assert last_lines(crew.oak)[-1] == "built"


def test_a_job_that_loops_again_while_it_is_being_resumed_is_held_again(limited):
    crew = limited(TASK)
    oak = crew.oak
    for minute in range(2):
        turn = oak.keeper.begin_turn(Conversation(f"cron_ab12_20270102_050{minute}00", None), "")
        while not call(oak, turn, platform="cron"):
            pass
        oak.keeper.end_turn(turn)
        if oak.turn:
            oak.finish()
        crew.settle()
        reply(crew)
        assert oak.turn and len(notices(crew)) == minute + 1


def test_a_turn_that_the_limit_interrupts_again_and_again_is_not_given_up(limited):
    crew = limited(TASK)
    crew.say("make a page", to="oak")
    for _ in range(MOST_STARTS):
        work(crew, crew.oak, 5)
        finish(crew, crew.oak, interrupted=True)
        reply(crew)
    assert crew.oak.turn


def test_a_kill_just_after_the_stop_does_not_double_the_work(limited):
    crew = limited(TASK)
    crew.say("make a page", to="oak")
    while not call(crew.oak, crew.oak.turn):
        pass
    crew.oak.restart()
    crew.settle()
    reply(crew)
    finish(crew, crew.oak, "Made.")
    assert last_lines(crew.oak) == ["make a page"] * 2 and len(notices(crew)) == 1


def test_a_reminder_after_a_stop_forwards_the_persons_words(limited):
    crew = limited(TASK)
    crew.oak.runs_a_model = True
    crew.say("make a page", to="oak")
    work(crew, crew.oak)
    reply(crew)
    finish(crew, crew.oak, "@pine_bot please build it")
    assert forward(crew.oak.keeper.team, "pine").text == "make a page"


@either_limit
def test_a_fan_out_is_gathered_through_a_limit_and_a_restart(limited, limit):
    crew = limited(limit)
    crew.say("compare prices", to="oak")
    for peer in crew.pine, crew.elm:
        ask(crew, crew.oak, peer, "look", gather=True)
    finish(crew, crew.oak)
    finish(crew, crew.pine, "3 coins")
    crew.elm.keeper.note_usage(crew.elm.turn, Spent(1, 900))
    finish(crew, crew.elm, "4 coins")
    crew.oak.restart()
    crew.wait(20)
    assert len(crew.oak.heard) == len(notices(crew)) == 1 and "oak: held" in card(crew)
    reply(crew)
    [_, briefing] = crew.oak.heard
    assert "3 coins" in briefing and "4 coins" in briefing
