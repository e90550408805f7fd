"""Cost on the open card, in the chat and in the shell."""

import json
import shutil
import time

import pytest

from teamwire.keeper.board import wording
from teamwire.operator.cli import main
from teamwire.platforms.registry import poster_for
from teamwire.protocol.budgets import DAY
from teamwire.protocol.commands import task_of
from teamwire.protocol.spending import Ledger, Spent
from tests.keeper.board.test_cards import begin, card, cards_in
from tests.support.keepers import Keepers, ask, finish
from tests.support.teams import PERSON


@pytest.fixture(params=["team", "discord_team"])
def either_crew(request, monkeypatch):
    return Keepers(request.getfixturevalue(request.param), monkeypatch)


def spend(agent, *counts):
    agent.keeper.note_usage(agent.turn, Spent(*counts))


def whole_task(crew, words, tokens):
    task = begin(crew, words)
    spend(crew.pine, 2, tokens, tokens // 2, 250_000)
    finish(crew, crew.pine, "built")
    spend(crew.oak, 1, 100)
    finish(crew, crew.oak, "Here it is.")
    return task


def two_tasks(crew):
    """One three days ago, and a cheaper one at noon, so that no run crosses midnight."""
    noon = time.mktime((*time.localtime()[:3], 12, 0, 0, 0, 0, -1))
    crew.now = noon - 3 * DAY
    old = whole_task(crew, "Make a page", 9000)
    crew.now = noon
    return old, whole_task(crew, "Make a logo", 1000)


def cost(crew, command="/team cost", seconds=12, **options):
    before = len(crew.posts("Team cost"))
    crew.say(command, **options)
    crew.wait(seconds, step=1)
    [answer] = crew.posts("Team cost")[before:]
    print(answer)
    return answer.replace("\\", "")


def test_the_open_card_shows_cost_without_an_edit_for_each_call(either_crew):
    crew = either_crew
    crew.say("Make a page", to="oak")
    ask(crew, crew.oak, crew.pine, "build it")
    shown = set()
    for _ in range(20):
        spend(crew.oak, 1, 1000, 600)
        crew.wait(5, step=5)
        shown.update(cards_in(crew))
    assert len(shown) == 2
    crew.wait(60)
    assert "At least 20 model calls, 20,000 tokens (8,000 fresh, 12,000 cached)\n" in card(crew)
    spend(crew.oak, 1, 1000)
    finish(crew, crew.pine, "built")
    assert "21 model calls" in card(crew) and "pine: working" not in card(crew)


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ([Spent(1)], "1 model call"),
        ([Spent(0, 1500)], "1,500 tokens"),
        ([Spent(2, 10, 4, 90)], "2 model calls, 10 tokens (6 fresh, 4 cached), $0.00009"),
        ([Spent(1, 5, 0, 1_500_000), Spent(1, 5)], "2 model calls, 10 tokens, at least $1.50"),
    ],
)
def test_only_what_hosts_tell_is_shown(parts, words):
    assert wording.spending(parts) == words


def test_one_agent_answers_with_today_the_week_and_the_dearest_tasks(either_crew):
    crew = either_crew
    assert "no agent has reported" in cost(crew)
    old, new = two_tasks(crew)
    turns = [len(agent.heard) for agent in crew.agents]
    answer = cost(crew)
    _, today, week, tasks, _ = answer.split("\n\n")
    assert today.splitlines() == [
        "Today: 3 model calls, 1,100 tokens (600 fresh, 500 cached), at least $0.25",
        "• pine: 2 model calls, 1,000 tokens (500 fresh, 500 cached), $0.25",
        "• oak: 1 model call, 100 tokens",
    ]
    assert week.startswith("Last 7 days: 6 model calls, 10,200 tokens")
    assert tasks.splitlines()[1::2] == [
        f"• Make a page · task {old}",
        f"• Make a logo · task {new}",
    ]
    assert not task_of(answer)
    crew.oak.up = False
    answer = cost(crew, "/team_cost", seconds=72)  # oak may have been busy
    assert "pine's teammates" in answer and f"• Make a page · task {old}" in answer
    assert [len(agent.heard) for agent in crew.agents] == turns


def test_status_and_cost_asked_together_are_both_answered(crew):
    for command in "/team status", "/team cost":
        crew.team.chat.say(PERSON, command)
    crew.wait(12, step=1)
    assert [len(crew.posts(heading)) for heading in ("Team status", "Team cost")] == [1, 1]


def test_a_private_title_is_shown_only_in_its_chat(crew):
    in_private = {"private_to": crew.team.bots["oak"]}
    crew.say("My secret plan", **in_private)
    spend(crew.oak, 1, 100)
    finish(crew, crew.oak, "Noted.")
    answer = cost(crew)
    assert "A private task" in answer and "secret" not in answer
    assert "My secret plan" in cost(crew, **in_private)


def test_a_large_team_fits_one_post(discord_team, monkeypatch):
    crew = Keepers(discord_team, monkeypatch)
    for number in range(40):
        ledger = Ledger(key=f"agent{number}")
        ledger.add(Spent(1000, 10**8, 10**7, 10**8), crew.now)
        crew.oak.keeper.journal.save(ledger)
    answer = cost(crew)
    assert "40,000 model calls" in answer and "more" in answer and "oak's teammates" in answer
    assert len(answer) <= poster_for(crew.oak.keeper.team).limits.text_room


def test_the_shell_reads_each_agents_own_accounts(crew, capsys):
    def run(*flags):
        assert main(["--env", str(crew.team.env), "cost", *flags]) == 0
        return capsys.readouterr().out

    old, new = two_tasks(crew)
    crew.say("Hello", to="elm")
    spend(crew.elm, 1, 7)  # which no teammate hears of
    finish(crew, crew.elm, "Hello to you.")
    week = json.loads(run("--json"))
    assert [task["id"] for task in week["tasks"]][:2] == [old, new]
    assert [task["title"] for task in week["tasks"]] == ["Make a page", "Make a logo", "Hello"]
    pine = {"calls": 4, "tokens": 10_000, "fresh": 5000, "cached": 5000, "dollars": 0.5}
    assert week["agents"]["pine"] == pine and week["agents"]["elm"]["dollars"] is None
    assert (week["total"]["tokens"], week["today"]["total"]["tokens"]) == (10_207, 1107)
    shutil.rmtree(crew.pine.keeper.journal.root)
    text = run("--days", "3")
    assert "Last 3 days: 4 model calls, 1,107 tokens" in text and "Make a page" not in text
    assert "• elm: 1 model call, 7 tokens" in text and "as last heard: pine." in text


@pytest.mark.parametrize("days", ["0", "31", "-1", "many"])
def test_the_shell_refuses_days_that_it_has_no_accounts_for(team, days):
    done = team.operate("cost", "--days", days)
    assert done.returncode == 2 and "--days" in done.stderr and "Traceback" not in done.stderr
