"""After each slip of a model's, the work goes on or someone is told."""

import random

import pytest

import relay_guard
import send_to_agent
from teamwire.handoffs.sender import describe
from teamwire.protocol import phrases
from teamwire.protocol.records import Sent
from tests.support.keepers import ask, finish, last_lines
from tests.support.teams import PERSON

HAND_WRITTEN = "```\nFROM: oak\nTO: pine\nCONTENT:\nBuild it\n```"


@pytest.fixture
def models(crew):
    for agent in crew.agents:
        agent.runs_a_model = True
    return crew


def hand_down(crew):
    crew.say("Make the page", to="oak")
    ask(crew, crew.oak, crew.pine, "Build it")
    finish(crew, crew.oak)


def for_person(crew, words):
    return [post for post in crew.posts(words) if "REF:" not in post]


# --- An answer that reads as a handoff ---


@pytest.mark.parametrize(
    "answer", ["@pine please build it", "Good plan. **@Pine_bot**, build it.", HAND_WRITTEN]
)
def test_a_handoff_in_an_answer_earns_one_reminder(models, answer):
    crew = models
    crew.say("Make the page", to="oak")
    task = crew.oak.turn.task
    finish(crew, crew.oak, answer)
    assert "speaks to pine, but it sent nothing" in crew.oak.heard[1]
    assert crew.oak.turn.task == task
    finish(crew, crew.oak, answer)
    crew.wait(300)
    assert len(crew.oak.heard) == 2 and len(for_person(crew, "pine has not been woken")) == 1


def test_with_no_model_to_remind_the_person_is_told_at_once(crew):
    crew.say("Make the page", to="oak")
    finish(crew, crew.oak, "@pine please build it")
    assert len(crew.oak.heard) == 1 and for_person(crew, "pine has not been woken")


@pytest.mark.parametrize("answer", ["Ask @pine later.", "`@pine` is a decorator", "@oak, @nobody"])
def test_a_mere_mention_earns_none(models, answer):
    models.say("Hello", to="oak")
    finish(models, models.oak, answer)
    assert len(models.oak.heard) == 1


def test_a_handoff_that_was_sent_earns_none(models):
    models.say("Make the page", to="oak")
    ask(models, models.oak, models.pine, "Build it")
    ask(models, models.oak, models.elm, "Stand by for it", kind="no-reply")
    finish(models, models.oak, "@pine please build it. @elm stand by.")
    assert len(models.oak.heard) == 1


def test_a_handoff_does_not_go_back_as_the_answer_to_a_question(models):
    crew = models
    hand_down(crew)
    ask(crew, crew.pine, crew.oak, "Which colour?")
    finish(crew, crew.pine)
    finish(crew, crew.oak, "@elm which colour? Tell me.")
    send_to_agent.forward(crew.oak.keeper.team, "elm")
    finish(crew, crew.oak)
    finish(crew, crew.elm, "@oak Blue.")
    assert last_lines(crew.elm) == ["Which colour?"]
    assert last_lines(crew.pine) == ["Build it", "@oak Blue."]


# --- A promise or a question in place of a result ---


@pytest.mark.parametrize(
    "answer", ["I'll start on that now.", "On it!", "Which colour?", "好的，我马上做"]
)
def test_a_promise_or_a_question_leaves_the_request_open(models, answer):
    crew = models
    hand_down(crew)
    finish(crew, crew.pine, answer)
    assert "it has not been sent" in crew.pine.heard[1] and len(crew.oak.heard) == 1
    finish(crew, crew.pine, "Built.")
    assert last_lines(crew.oak)[1:] == ["Built."]


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [("NO_REPLY", {}), ("Why is the sky blue?", {}), ("429", {"failed": True})],
)
def test_a_question_that_is_the_result_is_only_put_off(models, answer, outcome):
    crew = models
    ask(crew, crew.oak, crew.pine, "Write a quiz question")
    crew.pine.finish("Why is the sky blue?")
    crew.pine.restart()
    crew.settle()
    finish(crew, crew.pine, answer, **outcome)
    crew.wait(300)
    assert last_lines(crew.oak) == ["Why is the sky blue?"] and len(crew.pine.heard) == 2


def test_a_programs_question_is_its_result(crew):
    ask(crew, crew.oak, crew.pine, "Write a quiz question")
    finish(crew, crew.pine, "Why is the sky blue?")
    assert last_lines(crew.oak) == ["Why is the sky blue?"] and len(crew.pine.heard) == 1


def test_a_question_for_the_person_never_goes_to_the_worker_as_its_answer(models):
    crew = models
    hand_down(crew)
    ask(crew, crew.pine, crew.oak, "May I drop the table?")
    finish(crew, crew.pine)
    for _ in range(2):
        finish(crew, crew.oak, "Owner, may pine drop the table?")
    question = next(m for m in crew.team.chat.messages if "Reply to answer" in m["text"])
    assert "Owner, may pine" in question["text"] and len(crew.pine.heard) == 1
    crew.team.chat.say(PERSON, "No.", reply_to=question)
    crew.settle()
    finish(crew, crew.oak, "They say no.")
    assert last_lines(crew.pine) == ["Build it", "They say no."]


def test_with_no_model_to_remind_the_person_sees_such_a_question_too(crew):
    hand_down(crew)
    ask(crew, crew.pine, crew.oak, "May I drop the table?")
    finish(crew, crew.oak, "Owner, may pine drop the table?")
    assert for_person(crew, "may be a question for you:\nOwner, may pine")


def test_a_cancel_drops_the_reminder_and_what_was_kept_back(models):
    crew = models
    hand_down(crew)
    task = crew.pine.turn.task
    crew.pine.finish("Which colour?")
    crew.say(f"/team cancel {task}")
    crew.wait(100)
    assert len(crew.pine.heard) == 1 and not crew.posts("Which colour?")


# --- Words after a result ---


@pytest.mark.parametrize(
    ("early", "works_on"), [("I'll start now.", False), ("Half is done.", True)]
)
def test_what_follows_an_early_result_reaches_the_asker_and_so_the_person(crew, early, works_on):
    hand_down(crew)
    ask(crew, crew.pine, crew.oak, early, kind="")
    finish(crew, crew.oak, "pine has begun.")
    if works_on:
        crew.pine.keeper.note_work(crew.pine.turn)
    assert crew.pine.keeper.would_return(crew.pine.turn, "All is built.")
    finish(crew, crew.pine, "All is built.")
    assert "[Addition to the result from pine" in crew.oak.heard[2]
    finish(crew, crew.oak)
    assert for_person(crew, "All is built.") and len(crew.pine.heard) == 1


def test_a_remark_on_having_sent_the_result_wakes_nobody(crew):
    hand_down(crew)
    crew.pine.keeper.note_work(crew.pine.turn)
    ask(crew, crew.pine, crew.oak, "Built.", kind="")
    finish(crew, crew.oak, "It is built.")
    finish(crew, crew.pine, "I have sent oak my result.")
    assert len(crew.oak.heard) == 2


def test_a_forgotten_path_is_an_addition_and_gets_no_answer(crew):
    hand_down(crew)
    ask(crew, crew.pine, crew.oak, "Built.", kind="")
    addition = ask(crew, crew.pine, crew.oak, "Forgot the path: /srv/page", kind="")
    assert "added to your result" in describe(Sent.from_dict(addition))
    finish(crew, crew.pine, "Sent.")
    finish(crew, crew.oak, "It is built.")
    assert "report to the person" in crew.oak.heard[2]
    assert not crew.oak.keeper.would_return(crew.oak.turn, "It is in /srv/page.")
    finish(crew, crew.oak, "It is in /srv/page.")
    assert len(crew.pine.heard) == 1 and len(crew.oak.heard) == 3


def test_an_addition_travels_up_one_step_at_a_time_and_ends(crew):
    ask(crew, crew.oak, crew.pine, "Build it")
    ask(crew, crew.pine, crew.elm, "Draw the logo")
    finish(crew, crew.pine)
    ask(crew, crew.elm, crew.pine, "Drawn.", kind="")
    finish(crew, crew.pine, "Built.")
    finish(crew, crew.oak, "Good.")
    ask(crew, crew.elm, crew.pine, "The logo was upside down.", kind="")
    finish(crew, crew.pine, "Built again.")
    finish(crew, crew.oak, "Better.")
    assert last_lines(crew.oak) == ["Built.", "Built again."] and len(crew.pine.heard) == 3


def test_with_no_keeper_a_message_after_a_result_is_still_a_request(team):
    team.send("oak", "pine", "Build it")
    team.wakes("pine")
    team.send("pine", "oak", "Built.")
    assert not team.send("pine", "oak", "Review the page")["reply"]


def test_files_that_an_answer_names_go_with_it_and_never_cost_its_words(crew, tmp_path):
    (tmp_path / "page.html").write_text("<h1>")
    for name in "page.html", "gone.html":
        ask(crew, crew.oak, crew.pine, f"Build {name}")
        finish(crew, crew.pine, "Built.", attach=[str(tmp_path / name)])
        finish(crew, crew.oak)
    assert "/page.html]\nBuilt." in crew.oak.heard[0]
    assert "Built.\n\n[Its files could not be sent: cannot read" in crew.oak.heard[1]


# --- What a model is told ---


def test_the_owner_is_told_whether_to_wait_or_to_report(crew):
    crew.say("Make the page", to="oak")
    ask(crew, crew.oak, crew.pine, "Build it")
    ask(crew, crew.oak, crew.elm, "Draw it")
    for agent in crew.oak, crew.pine, crew.oak, crew.elm:
        finish(crew, agent, "NO_REPLY" if agent is crew.oak else "Finished.")
    assert "To wait, end with NO_REPLY" in crew.oak.heard[1]
    assert "report to the person" in crew.oak.heard[2]


def test_a_worker_is_told_that_its_answer_goes_back_only_when_it_does(crew):
    ask(crew, crew.oak, crew.pine, "Build it")
    for part in "logo", "icons":
        ask(crew, crew.pine, crew.elm, f"Draw the {part}")
    for agent in crew.pine, crew.elm, crew.pine, crew.elm:
        finish(crew, agent, "NO_REPLY" if agent is crew.pine else "Drawn.")
    assert ["goes back to oak" in text for text in crew.pine.heard[1:]] == [False, True]


@pytest.mark.parametrize("platform", ["team", "discord_team"])
def test_a_peer_may_be_named_as_in_the_chat(request, platform):
    team = request.getfixturevalue(platform)
    handle = "@Pine_bot" if platform == "team" else f"<@{team.bots['pine'].id}>"
    assert [team.send("oak", name, "Build it")["to"] for name in ("@pine", handle)] == ["pine"] * 2


def test_an_unknown_peer_is_refused_with_only_those_that_can_be_reached(team):
    team.configure(TEAM_HUB="oak")
    with pytest.raises(send_to_agent.ConfigError, match=r"Choose one of: oak, person\.$"):
        team.send("pine", "@birch", "Build it")


def test_an_agent_that_polls_is_told_to_end_its_turn(crew, capsys):
    def listing():
        assert relay_guard.main(["open", "--env", str(crew.team.env), "--as", "oak"]) == 0
        return capsys.readouterr().out

    crew.say("Make the page", to="oak")
    request = ask(crew, crew.oak, crew.pine, "Build it")
    assert "End this one" in listing()
    finish(crew, crew.pine, "Built.")
    assert f"A result has come from pine: {request['id']}" in listing()
    assert "End this one" in listing()


def test_only_a_teammate_that_an_answer_names_is_ever_found_in_it():
    pieces = ["@pine", "@elm", "`", "\n", ". ", " ", "*", "FROM: a\nTO: ", "pine", "？", "<@1>"]
    choose = random.Random(16)
    found = set()
    for _ in range(2000):
        answer = "".join(choose.choices(pieces, k=choose.randrange(8)))
        anywhere = phrases.teammates_addressed(answer, {"@pine": "pine"}.get, is_result=False)
        at_opening = phrases.teammates_addressed(answer, {"@pine": "pine"}.get, is_result=True)
        assert set(at_opening) <= set(anywhere) and all(f"@{name}" in answer for name in anywhere)
        found.add((bool(at_opening), bool(anywhere)))
    assert len(found) == 3
