"""The board: what each keeper knows of every task, and how that heals."""

from teamwire.keeper.board.tasks import Progress
from teamwire.protocol.records import Cancel
from tests.support.keepers import ask, finish


def states(agent):
    return [
        (handoff.sender, handoff.receiver, handoff.state)
        for task in agent.keeper.board.open_tasks()
        for handoff in task.handoffs
    ]


def test_every_keeper_follows_a_task_from_the_person_to_its_end(crew):
    crew.say("Make a page", to="oak")
    [task] = crew.oak.keeper.board.open_tasks()
    assert (task.title, task.owner, task.person) == ("Make a page", "oak", "42")
    ask(crew, crew.oak, crew.pine, "build it")
    ask(crew, crew.oak, crew.pine, "polish it")
    finish(crew, crew.oak)
    for agent in crew.agents:
        agent.keeper.board.catch_up()
        [seen] = agent.keeper.board.open_tasks()
        assert (seen.id, seen.title, seen.owner) == (task.id, "Make a page", "oak")
        assert states(agent) == [("oak", "pine", "working"), ("oak", "pine", "queued")]
    finish(crew, crew.pine, "built")
    finish(crew, crew.pine, "polished")
    finish(crew, crew.oak)
    assert crew.oak.keeper.board.find(task.id).is_open  # it has the second result to read
    finish(crew, crew.oak, "Here it is.")
    for agent in crew.agents:
        assert agent.keeper.board.open_tasks() == []
        assert agent.keeper.board.find(task.id).outcome == Progress.DONE


def test_a_task_that_the_board_gave_stays_as_it_was(crew):
    task = ask(crew, crew.oak, crew.pine, "build it")["task"]
    board = crew.oak.keeper.board
    given = board.find(task)
    before = given.to_dict()
    board.note_waiting(task, "oak", "Which colour?")
    ask(crew, crew.pine, crew.elm, "test it")
    finish(crew, crew.pine, "FAILED: no room")
    assert given.to_dict() == before != board.find(task).to_dict()


def test_a_cancelled_task_stays_closed_through_repeats_and_restarts(crew):
    crew.pine.up = False
    task = ask(crew, crew.oak, crew.pine, "build it")["task"]
    crew.elm.keeper.journal.cancel(Cancel(key=task, by="person"))
    crew.elm.step()
    crew.elm.restart()
    crew.wait(300)
    assert crew.elm.keeper.board.open_tasks() == []
    assert crew.elm.keeper.board.find(task).outcome == Progress.CANCELLED
    assert crew.elm.keeper.board.find("../../keeper") is None


def test_a_closed_parent_closes_a_child_whose_result_was_not_overheard(crew):
    crew.say("Make a page", to="oak")
    ask(crew, crew.oak, crew.pine, "build it")
    finish(crew, crew.oak)
    ask(crew, crew.pine, crew.elm, "test it")
    finish(crew, crew.pine)
    crew.oak.deaf = True
    finish(crew, crew.elm, "it works")
    crew.oak.deaf = False
    assert states(crew.oak) == [("oak", "pine", "working"), ("pine", "elm", "working")]
    finish(crew, crew.pine, "built")
    assert states(crew.oak) == [("oak", "pine", "done"), ("pine", "elm", "ended")]


def test_silence_ends_a_task_for_a_bystander_and_never_for_its_owner(crew):
    ask(crew, crew.oak, crew.pine, "build it")
    crew.elm.deaf = True
    crew.wait(3000, step=100)
    assert states(crew.elm) == [("oak", "pine", "working")]
    crew.wait(900, step=100)
    assert states(crew.elm) == []
    assert states(crew.oak) == states(crew.pine) == [("oak", "pine", "working")]


def test_a_damaged_task_is_set_aside_and_made_again_from_my_own_records(crew):
    task = ask(crew, crew.oak, crew.pine, "build it")["task"]
    crew.oak.keeper.team.store.save("tasks", {"key": f"task.{task}", "id": task, "handoffs": [7]})
    crew.oak.restart()
    assert states(crew.oak) == [("oak", "pine", "working")]
    assert list(crew.oak.keeper.team.store.root.glob("damaged/task.*"))
