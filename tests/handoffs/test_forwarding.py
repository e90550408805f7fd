"""A message is passed on unchanged, and the result of a relayed request comes straight back."""

import re
from pathlib import Path

import pytest

import send_to_agent
from teamwire.handoffs.tool import call_tool
from tests.support.keepers import Keepers, ask, finish, last_lines
from tests.support.teams import PERSON

AWKWARD = "  Which `colour`?\n\n$(rm -rf x) & <b>\t\n"
LONG = "A line of the specification.\n" * 5000  # too long to be handed over as text


@pytest.fixture(params=["team", "discord_team"])
def any_crew(request, monkeypatch):
    return Keepers(request.getfixturevalue(request.param), monkeypatch, TEAM_HUB="oak")


def forward(crew, agent, peer):
    message = send_to_agent.forward(agent.keeper.team, peer)
    crew.settle()
    return message


def files_in(briefing):
    paths = map(Path, re.findall(r"\[Attached file: (.*)\]", briefing))
    return [(path.name, path.read_bytes()) for path in paths]


def written(folder, files):
    for name, content in files:
        (folder / name).write_bytes(content)
    return [str(folder / name) for name, _ in files]


def question_at_the_hub(crew, text="Which colour?", **options):
    crew.say("Make the page", to="oak")
    ask(crew, crew.oak, crew.pine, "Build it")
    finish(crew, crew.oak)
    ask(crew, crew.pine, crew.oak, text, **options)
    finish(crew, crew.pine)


def test_a_relay_goes_there_and_back_with_its_files_and_no_turn_between(any_crew, tmp_path):
    crew = any_crew
    sketches = [(f"sketch {number}.png", bytes([number])) for number in range(11)]
    question_at_the_hub(crew, AWKWARD, attach=written(tmp_path, sketches))
    assert "goes straight back" in send_to_agent.describe(forward(crew, crew.oak, "elm"))
    finish(crew, crew.oak, "Passed on.")
    assert crew.elm.heard[0].endswith(AWKWARD) and files_in(crew.elm.heard[0]) == sketches
    crew.say("Something else", to="oak")  # so oak is busy
    palette = [(".palette", b"\x00blue")]
    crew.elm.send("oak", "Blue. ", attach=written(tmp_path, palette))
    crew.wait(10, step=2)
    assert crew.pine.heard[1].endswith("\nBlue. ") and files_in(crew.pine.heard[1]) == palette
    assert len(crew.oak.heard) == 3


def test_a_text_that_came_as_a_file_is_passed_on_whole(crew):
    question_at_the_hub(crew, LONG)
    forward(crew, crew.oak, "elm")
    finish(crew, crew.elm, LONG + "Agreed.")
    for agent, text in (crew.elm, LONG), (crew.pine, LONG + "Agreed."):
        assert Path(re.search(r"characters in (.*)\]", agent.heard[-1])[1]).read_text() == text


def test_a_failure_and_an_addition_are_relayed_too_even_across_a_restart(crew):
    question_at_the_hub(crew)
    forward(crew, crew.oak, "elm")
    finish(crew, crew.oak)
    crew.oak.restart()
    crew.elm.send("oak", "I cannot tell.", failed=True)
    crew.elm.send("oak", "Try blue.")
    crew.settle()
    finish(crew, crew.pine)
    assert "[FAILED result from oak" in crew.pine.heard[1]
    assert last_lines(crew.pine)[1:] == ["I cannot tell.", "Try blue."]
    assert len(crew.oak.heard) == 2


def test_a_keeper_killed_in_mid_relay_passes_the_result_back_once(crew, monkeypatch):
    question_at_the_hub(crew)
    forward(crew, crew.oak, "elm")
    finish(crew, crew.oak)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        answers = crew.oak.keeper.turns.answers
        pass_back = answers.pass_back

        def die_after(*arguments):
            pass_back(*arguments)
            raise KeyboardInterrupt

        patch.setattr(answers, "pass_back", die_after)
        finish(crew, crew.elm, "Blue.")
    crew.oak.restart()
    crew.wait(100)
    assert len(crew.posts("Blue.")) == 2 and len(crew.oak.heard) == 2


def test_a_relay_that_meets_silence_wakes_the_hub(crew):
    question_at_the_hub(crew)
    crew.elm.up = False
    forward(crew, crew.oak, "elm")
    finish(crew, crew.oak)
    crew.wait(4000, step=100)
    assert "FAILED result from elm" in crew.oak.heard[2] and "owe pine" in crew.oak.heard[2]


def test_a_question_is_relayed_to_the_person(crew):
    question_at_the_hub(crew)
    forward(crew, crew.oak, "person")
    finish(crew, crew.oak)
    question = next(m for m in crew.team.chat.messages if "Reply to answer" in m["text"])
    crew.team.chat.say(PERSON, "Green", reply_to=question)
    crew.settle()
    assert last_lines(crew.pine)[1:] == ["Green"] and len(crew.oak.heard) == 2


def test_a_persons_words_and_a_result_are_forwarded_as_ordinary_requests(crew):
    crew.say("Make the page", to="oak")
    forward(crew, crew.oak, "elm")
    finish(crew, crew.oak)
    finish(crew, crew.elm, "The design.")
    forward(crew, crew.oak, "pine")
    finish(crew, crew.oak)
    finish(crew, crew.pine, "Built.")
    assert last_lines(crew.elm) == ["Make the page"] and last_lines(crew.pine) == ["The design."]
    assert last_lines(crew.oak) == ["Make the page", "The design.", "Built."]


@pytest.mark.parametrize(("text", "notes"), [("", 0), ("Which colour?", 0), ("Be quick.", 1)])
def test_what_a_model_adds_in_the_tool_arrives_beside_the_message(crew, text, notes):
    question_at_the_hub(crew)
    arguments = {"peer": "elm", "kind": "forward", "text": text}
    assert call_tool(crew.oak.keeper.team, arguments, "").ok
    crew.settle()
    (heard,) = crew.elm.heard
    assert heard.endswith("]\nWhich colour?") and text in heard and heard.count("[Note") == notes


def test_with_no_keeper_the_hub_forwards_the_last_wake_both_ways(team, tmp_path):
    def run(*words):
        return send_to_agent.main(["--env", str(team.env), "--as", "oak", *words])

    attach = written(tmp_path, [("plan.txt", b"the plan")])
    question = team.send("pine", "oak", "Which colour?", attach=attach)
    team.wakes("oak")
    assert run("elm", "--forward") == 0
    assert team.chat.file_bytes(team.chat.messages[-1]["document"]["file_id"]) == b"the plan"
    team.wakes("elm")
    team.send("elm", "oak", "Blue. " * 100)
    team.wakes("oak")
    assert run("pine", "--forward") == 0
    (wake,) = team.wakes("pine")
    assert f"Result from oak for your request {question['id']}" in wake
    assert wake.endswith("Blue. " * 100)


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["elm", "--forward", "--turn", "new"], "no message woke"),
        (["pine", "--forward"], "came from pine"),
        (["elm", "--forward", "and hurry"], "adds nothing"),
    ],
)
def test_what_cannot_be_forwarded_is_refused(team, capsys, words, problem):
    team.send("pine", "oak", "Which colour?")
    team.wakes("oak")
    assert send_to_agent.main(["--env", str(team.env), "--as", "oak", *words]) == 2
    assert problem in capsys.readouterr().err and len(team.chat.messages) == 1


@pytest.mark.parametrize("has_question", [True, False])
def test_after_a_reminder_it_is_the_first_message_that_is_forwarded(crew, has_question):
    crew.oak.runs_a_model = True
    if has_question:
        question_at_the_hub(crew, AWKWARD * 20)
    else:
        crew.say("Make the page", to="oak")
    finish(crew, crew.oak, "@elm over to you")
    assert "it sent nothing" in crew.oak.heard[-1]
    forward(crew, crew.oak, "elm")
    finish(crew, crew.oak)
    assert crew.elm.heard[0].endswith(AWKWARD * 20 if has_question else "Make the page")
    finish(crew, crew.elm, "Blue.")
    assert last_lines(crew.pine if has_question else crew.oak)[-1] == "Blue."
