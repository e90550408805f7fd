"""A short run of the simulation, and proof that each of its checks can fail."""

import pytest

from teamwire.handoffs import sender
from teamwire.handoffs.guard import Guard
from teamwire.handoffs.journal import Journal
from teamwire.keeper import cleanup, courier
from teamwire.keeper.results import Liveness
from teamwire.protocol import budgets
from teamwire.protocol.records import Turn
from tests.support.simulation import World

EVERY_FAULT = (
    "kills",
    "drops",
    "duplicates",
    "429s",
    "5xx",
    "questions back",
    "questions to the person",
    "answers after the deadline",
    "cancels",
    "turns stopped",
    "relays",
    "repeated texts",
    "sends outside a turn",
    "sends after a turn",
    "long turns",
    "failed downloads",
    "full disks",
    "clock steps",
)


@pytest.mark.slow
def test_a_short_simulation_loses_nothing(tmp_path):
    world = World(tmp_path, seed=1)
    faults = world.run(handoffs=200)
    assert {kind: cases for kind, cases in faults.items() if cases} == {}
    assert [fault for fault in EVERY_FAULT if not world.counts[fault]] == []
    assert world.ledger.handoffs >= 200 and world.ledger.loops


def test_a_sweep_in_every_round_loses_and_doubles_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(cleanup, "HOUR", 0)
    faults = World(tmp_path, seed=2, size=3).run(handoffs=25)
    assert {kind: cases for kind, cases in faults.items() if cases} == {}


def admit_anyway(guard, item):
    return guard._admit(item)


def forget_the_turn(sender, turn_id, request_id, usual=sender.Sender.current_turn):
    turn = usual(sender, turn_id, request_id)
    return turn if turn_id else Turn(serves=turn.serves)


def run_on_the_opening(team, item):
    return courier.Fetched(item.text, "")


BREAKS = {
    "admitted twice": (Guard, "_check_tracked", admit_anyway),
    "lost their task": (sender.Sender, "current_turn", forget_the_turn),
    "loops not held": (budgets, "is_spent", lambda *_: False),
    "run on a fragment": (courier, "_try_fetch", run_on_the_opening),
    "run when cancelled": (Journal, "cancel", lambda *_: None),
    "called failed": (Liveness, "is_alive", lambda *_: False),
}
OF_THE_FIRST_TASKS_LOOP = "lost their task", "loops not held"


@pytest.mark.parametrize("fault", BREAKS)
@pytest.mark.slow
def test_the_simulation_notices(tmp_path_factory, monkeypatch, fault):
    monkeypatch.setattr(*BREAKS[fault])
    handoffs = 1 if fault in OF_THE_FIRST_TASKS_LOOP else 25
    # Only a run's one long turn shows a false failure, and another fault may cut that short.
    seeds = range(1, 5) if fault == "called failed" else [1]
    worlds = (World(tmp_path_factory.mktemp("world"), seed, size=3) for seed in seeds)
    assert any(world.run(handoffs, until=fault)[fault] for world in worlds)
