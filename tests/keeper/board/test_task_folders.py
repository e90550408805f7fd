"""Each task has one folder, which all its agents are told."""

import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from teamwire.keeper.board import task_file
from teamwire.keeper.board.tasks import Task
from tests.keeper.board.test_cards import begin
from tests.support.keepers import Keepers, ask, finish


@pytest.fixture
def shared(tmp_path):
    (tmp_path / "shared").mkdir()
    return tmp_path / "shared"


@pytest.fixture(params=["team", "discord_team"])
def crew(request, monkeypatch, shared):
    return Keepers(request.getfixturevalue(request.param), monkeypatch, TEAM_SHARED_DIR=shared)


def test_every_agent_is_told_the_one_folder_and_plain_chat_makes_none(crew, shared):
    crew.say("Good morning", to="oak")
    finish(crew, crew.oak, "Good morning to you.")
    assert not list(shared.iterdir())
    crew.elm.deaf = True
    task = begin(crew)
    crew.elm.deaf = False
    ask(crew, crew.pine, crew.elm, "test it")
    folder = shared / f"make_a_page_{task}"
    assert crew.elm.turn.workdir == str(folder)
    finish(crew, crew.elm, "it works")
    finish(crew, crew.pine)
    finish(crew, crew.pine, "built")
    for agent in crew.agents:
        assert f"[This task's folder: {folder}]\n" in agent.heard[-1]
    assert list(shared.iterdir()) == [folder] and "folder" not in crew.oak.heard[1]


def test_a_folder_that_stays_empty_goes_a_day_after_its_task(crew, shared):
    for name in "quiet", "fruitful":
        ask(crew, crew.oak, crew.pine, f"{name} check")
        if name == "fruitful":
            Path(crew.pine.turn.workdir, "findings.txt").touch()
        finish(crew, crew.pine, "checked")
        finish(crew, crew.oak)
    crew.wait(23 * 3600, step=23 * 3600)
    assert len(list(shared.iterdir())) == 2
    crew.wait(7200, step=7200)
    assert [folder.name[:-9] for folder in shared.iterdir()] == ["fruitful_check"]


def test_a_persons_reply_works_in_the_folder_and_has_no_line_before_it(team, monkeypatch, shared):
    crew = Keepers(team, monkeypatch, TEAM_SHARED_DIR=shared)
    task = begin(crew)
    crew.pine.send("person", "Which colour?", kind="ask")
    question = team.chat.messages[-1]
    finish(crew, crew.pine)
    crew.say("Blue", to="oak", reply_to=question)
    assert crew.pine.heard[-1].endswith("Blue") and "folder" not in crew.pine.heard[-1]
    assert crew.pine.turn.workdir.endswith(task)


def test_agents_that_know_different_titles_make_one_folder(team, monkeypatch, shared):
    keepers_team = Keepers(team, monkeypatch, TEAM_SHARED_DIR=shared).oak.keeper.team
    monkeypatch.setattr(
        task_file, "make_folder", lambda path: (time.sleep(0.05), path.mkdir(exist_ok=True))
    )
    tasks = [Task(id="0123abcd", words=words) for words in ("one", "two", "three")]
    with ThreadPoolExecutor(3) as pool:
        made = set(pool.map(lambda task: task_file.make_task_folder(keepers_team, task), tasks))
    assert len(made) == 1 and made == set(shared.iterdir())


def test_a_released_task_file_moves_in_with_its_notes(crew, shared):
    begin(crew)
    [file] = shared.glob("*/*")
    file.write_text(file.read_text() + "We chose green.\n")
    file.rename(shared / file.name)
    file.parent.rmdir()
    crew.oak.restart()
    crew.settle()
    assert file.read_text().endswith("We chose green.\n") and not list(shared.glob("*.md"))


def test_naming_the_folder_to_another_machine_brings_only_work(team, monkeypatch, shared):
    crew = Keepers(team, monkeypatch, TEAM_SHARED_DIR=shared, TEAM_LOCAL_AGENTS="pine")
    begin(crew)
    folder = Path(crew.pine.turn.workdir)
    assert not crew.pine.send("elm", f"I will save it in {folder}.", kind="note")["upload"]
    (folder / "index.html").write_text("<h1>")
    ask(crew, crew.pine, crew.elm, f"Test what is in {folder}")
    [sent] = crew.elm.keeper.journal.root.glob("files/*/*/*.zip")
    with zipfile.ZipFile(sent) as archive:
        assert archive.namelist() == [f"{folder.name}/index.html"]
