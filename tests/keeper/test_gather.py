"""A fan-out wakes its asker once, unless something needs it sooner."""

import contextlib
import itertools
from pathlib import Path
from unittest import mock

import pytest

import send_to_agent
from teamwire.core.store import Store
from teamwire.handoffs.tool import call_tool
from teamwire.keeper import rounds
from teamwire.keeper.answers import Answers
from teamwire.protocol.records import Received
from tests.keeper.board.test_cards import card
from tests.support.keepers import Keepers, ask, finish
from tests.support.simulation import Killed


@pytest.fixture(params=["team", "discord_team"])
def either_crew(request, monkeypatch):
    return Keepers(request.getfixturevalue(request.param), monkeypatch)


def fan_out(crew, *peers, gather=True):
    """A person asks oak, who asks these. Returns the requests' ids."""
    crew.say("Compare prices", to="oak")
    peers = peers or (crew.pine, crew.elm)
    asked = [ask(crew, crew.oak, peer, f"shop {n}", gather=gather) for n, peer in enumerate(peers)]
    finish(crew, crew.oak)
    crew.oak.heard.clear()
    return [request["id"] for request in asked]


def test_one_turn_has_every_result_and_its_files(either_crew, tmp_path):
    crew = either_crew
    fan_out(crew)
    for agent in crew.pine, crew.elm:
        assert not crew.oak.heard
        file = tmp_path / "prices.txt"
        file.write_text(f"list of {agent.name}")
        finish(crew, agent, f"{agent.name} found it", attach=[str(file)])
    [briefing] = crew.oak.heard
    print(briefing)
    assert briefing.count("pine found it") == briefing.count("elm found it") == 1
    assert "You await nothing else" in briefing and "Still out" not in briefing
    paths = [line[16:-1] for line in briefing.splitlines() if line.startswith("[Attached file: ")]
    assert [Path(path).read_text() for path in paths] == ["list of pine", "list of elm"]
    finish(crew, crew.oak)  # it keeps silent, so the person gets it all
    [report] = crew.posts("From pine")
    assert "elm found it" in report and len(crew.oak.heard) == 1
    passed_on = crew.oak.keeper.journal.store.root.glob("closed/*/note.oak.person.*")
    assert [file.read_text().count("prices") > 2 for file in passed_on] == [True]


def test_the_card_does_not_call_a_waiting_result_queued(crew):
    fan_out(crew)
    finish(crew, crew.pine, "3 coins")
    assert "elm: working" in card(crew) and "oak" not in card(crew)


def test_the_gathered_turn_answers_the_request_that_it_serves(crew):
    ask(crew, crew.elm, crew.oak, "compare")
    for shop in "north", "south":
        ask(crew, crew.oak, crew.pine, shop, gather=True)
    finish(crew, crew.oak)
    finish(crew, crew.pine, "3 coins")
    finish(crew, crew.pine, "4 coins")
    assert "your final answer goes back to elm" in crew.oak.heard[-1]
    finish(crew, crew.oak, "north is cheaper")
    assert len(crew.oak.heard) == 2 and crew.elm.heard[-1].endswith("north is cheaper")


def test_without_gather_each_result_wakes_and_tells_who_is_out(crew):
    _, to_elm = fan_out(crew, gather=False)
    finish(crew, crew.pine, "3 coins")
    assert f"[Still out: elm ({to_elm}).]" in crew.oak.heard[0]


@pytest.mark.parametrize("trouble", ["failure", "question"])
def test_trouble_wakes_at_once_with_the_results_so_far(either_crew, trouble):
    crew = either_crew
    *_, last = fan_out(crew, crew.pine, crew.elm, crew.pine)
    finish(crew, crew.pine, "3 coins")
    if trouble == "failure":
        finish(crew, crew.elm, "it is shut", failed=True)
    else:
        ask(crew, crew.elm, crew.oak, "it is shut, so which one?")
        finish(crew, crew.elm)
    [briefing] = crew.oak.heard
    assert "3 coins" in briefing and "it is shut" in briefing and f"pine ({last})" in briefing
    finish(crew, crew.oak, "the next one" if trouble == "question" else "NO_REPLY")
    if trouble == "question":
        finish(crew, crew.elm, "5 coins")
    finish(crew, crew.pine, "4 coins")
    [_, rest] = crew.oak.heard
    assert "4 coins" in rest and "3 coins" not in rest
    assert ("5 coins" in rest) == (trouble == "question")


def test_a_deadline_wakes_with_the_results_so_far_and_a_late_result_still_comes(team, monkeypatch):
    crew = Keepers(team, monkeypatch, TEAM_DEADLINE_SECONDS=300)
    fan_out(crew)
    crew.elm.up = False
    finish(crew, crew.pine, "3 coins")
    crew.wait(900, step=30)
    [briefing] = crew.oak.heard
    assert "3 coins" in briefing and "[FAILED result from elm" in briefing
    finish(crew, crew.oak)
    crew.elm.up = True
    finish(crew, crew.elm, "4 coins")
    assert crew.oak.heard[1].endswith("4 coins")


def test_cancelling_the_last_one_out_gives_the_others(crew):
    fan_out(crew)
    finish(crew, crew.pine, "3 coins")
    assert call_tool(crew.oak.keeper.team, {"peer": "elm", "kind": "cancel"}, "new").ok
    crew.settle()
    [briefing] = crew.oak.heard
    assert briefing.endswith("3 coins") and "Still out" not in briefing


def test_results_shown_with_a_question_outlast_its_withdrawal(crew):
    fan_out(crew)
    finish(crew, crew.pine, "3 coins")
    ask(crew, crew.elm, crew.oak, "which one?")
    assert call_tool(crew.elm.keeper.team, {"peer": "oak", "kind": "cancel"}, "").ok
    crew.settle()
    finish(crew, crew.elm, "4 coins")
    assert crew.oak.stopped and all(f"{n} coins" in crew.oak.heard[-1] for n in (3, 4))


@pytest.mark.parametrize("stop", ["pause", "budget"])
def test_a_held_result_is_waited_for(team, monkeypatch, stop):
    crew = Keepers(team, monkeypatch, TEAM_TASK_BUDGET=1 if stop == "budget" else 60)
    fan_out(crew)
    finish(crew, crew.pine, "3 coins")
    if stop == "pause":
        crew.say("/team pause")
    finish(crew, crew.elm, "4 coins")
    assert not crew.oak.heard
    crew.say("/team resume")
    [briefing] = crew.oak.heard
    assert "3 coins" in briefing and "4 coins" in briefing


def test_a_waiting_result_holds_up_nothing_and_lets_the_keeper_rest(crew, monkeypatch):
    monkeypatch.setattr(rounds, "FINE_TICK", 0)
    fan_out(crew)
    finish(crew, crew.pine, "3 coins")
    with mock.patch.object(crew.oak.keeper.turns, "begin_next") as begin_next:
        crew.oak.keeper.run_turns()
    assert not begin_next.called
    ask(crew, crew.pine, crew.oak, "something else")
    [briefing] = crew.oak.heard
    assert briefing.endswith("something else") and "3 coins" not in briefing


@pytest.mark.parametrize("fails", [False, True])
def test_a_kill_at_any_write_loses_and_doubles_nothing(crew, fails):
    oak, save = crew.oak, Store.save
    for fatal in itertools.count():
        writes = itertools.count()

        def save_or_die(store, folder, record, writes=writes, fatal=fatal):
            if next(writes) == fatal:
                raise Killed
            save(store, folder, record)

        fan_out(crew, crew.pine, crew.elm, crew.pine)
        finish(crew, crew.pine, "3 coins")
        finish(crew, crew.elm, "4 coins")
        with mock.patch.object(oak.keeper, "run_turns"):
            finish(crew, crew.pine, "5 coins", failed=fails)
        with mock.patch.object(Store, "save", save_or_die), contextlib.suppress(Killed):
            oak.keeper.run_turns()
        had_begun = bool(oak.turn)
        oak.restart()
        crew.settle()
        assert [oak.heard[-1].count(f"{n} coins") for n in (3, 4, 5)] == [1, 1, 1]
        finish(crew, oak, "Here they are.")
        assert not oak.turn and not oak.keeper.journal.all(Received)
        crew.wait(60, step=60)
        if had_begun:
            break
    assert fatal > 5


def test_the_script_and_the_tool_gather_only_requests(crew, capsys):
    def run(*words):
        return send_to_agent.main(["--env", str(crew.team.env), "--as", "oak", *words])

    crew.say("Compare prices", to="oak")
    assert run("pine", "--gather", "shop 1") == 0
    arguments = {"peer": "elm", "kind": "forward", "gather": "true"}
    assert "together" in call_tool(crew.oak.keeper.team, arguments, "").summary
    assert run("pine", "--gather", "--note", "hello") == run("person", "--gather", "hello") == 2
    assert capsys.readouterr().err.count("only a request to a teammate") == 2
    finish(crew, crew.oak)
    finish(crew, crew.elm, "4 coins")
    finish(crew, crew.pine, "3 coins")
    [_, briefing] = crew.oak.heard
    assert "3 coins" in briefing and "4 coins" in briefing


@pytest.mark.parametrize(
    "texts", [("3 coins " * 20_000, "4 coins"), ("3 coins", "4 coins " * 20_000)]
)
def test_a_very_long_result_costs_the_person_none_of_the_others(crew, texts):
    fan_out(crew)
    for agent, text in zip((crew.pine, crew.elm), texts, strict=True):
        finish(crew, agent, text.strip())
    with mock.patch.object(Answers, "tell_person", autospec=True) as tell:
        finish(crew, crew.oak)
    *_, words, files = tell.call_args.args
    passed_on = words + "".join(Path(file).read_text() for file in files)
    assert all(text.strip() in passed_on for text in texts)
