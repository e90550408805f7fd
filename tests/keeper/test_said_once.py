"""What one agent says for the team is said once, also when its post has had to wait."""

import pytest

from teamwire.handoffs.posting import take_slots
from tests.keeper.test_cancels import begin, said
from tests.support.keepers import Keepers, ask


def say_while_without_room(crew, text, *agents):
    """They may post again only after a minute."""
    for agent in agents:
        while take_slots(agent.keeper.team, 1):
            pass
    crew.say(text)
    crew.wait(12, step=1)
    crew.wait(120, step=20)


@pytest.mark.parametrize(
    ("fixture", "command"), [("team", "/team cancel {task}"), ("discord_team", "/team cancel")]
)
def test_a_cancel_whose_owner_has_no_room(request, monkeypatch, fixture, command):
    crew = Keepers(request.getfixturevalue(fixture), monkeypatch)
    task = begin(crew)["task"]
    say_while_without_room(crew, command.format(task=task), crew.oak)
    assert len(crew.posts("Cancelling: ")) == len(said(crew, "Cancelled: ")) == 1


def test_a_cancel_that_teammates_know_by_another_title(crew):
    crew.pine.deaf = True
    crew.say("Make the page", to="oak")
    crew.pine.deaf = False
    crew.oak.send("pine", "Design it", kind="ask")
    say_while_without_room(crew, "/team cancel", crew.oak)
    assert len(crew.posts("Cancelling: ")) == len(said(crew, "Cancelled: ")) == 1


@pytest.mark.parametrize("seconds_late", [7, 30])
def test_a_cancel_that_its_owner_reads_late(crew, seconds_late):
    task = begin(crew)["task"]
    step, crew.oak.step = crew.oak.step, lambda: None
    crew.elm.can_stop = False
    crew.say(f"/team cancel {task}")
    crew.wait(seconds_late, step=1)
    crew.oak.step = step
    crew.settle()
    crew.elm.finish(interrupted=True)
    crew.elm.step()
    crew.elm.step()
    for agent in crew.oak, crew.pine:  # both post before either hears the other
        for update in crew.team.chat.take_updates(crew.team.bots[agent.name]):
            agent.receive(update)
    for agent in crew.oak, crew.pine:
        agent.keeper.run_posts()
    crew.wait(60, step=5)
    assert len(crew.posts("Cancelling: ")) == len(said(crew, "Cancelled: ")) == 1


@pytest.mark.parametrize(
    ("command", "answer"),
    [
        ("/team cancel", "Nothing was cancelled"),
        ("/team cost", "Team cost"),
        ("/team pause", "Paused."),
    ],
)
def test_an_answer_whose_first_speakers_have_no_room(crew, command, answer):
    say_while_without_room(crew, command, crew.oak, crew.pine)
    assert len(crew.posts(answer)) == 1


@pytest.mark.parametrize("is_up", [True, False])
def test_a_busy_first_speaker_gets_a_minute_to_find_room(crew, is_up):
    for number in range(6):
        ask(crew, crew.oak, crew.pine, f"job {number}")
    crew.oak.up = is_up
    say_while_without_room(crew, "/team status", crew.oak)
    [status] = crew.posts("Team status")
    assert ("may be down: oak" in status) != is_up


def test_a_status_that_was_withdrawn_still_adds_what_only_its_speaker_knows(crew):
    crew.say("Write a poem", to="oak")
    say_while_without_room(crew, "/team status", crew.oak)
    assert len(crew.posts("Team status")) == len(crew.posts("Write a poem")[1:]) == 1
