"""What open work costs: a send and an idle keeper with 10,000 open or held items, beside none."""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest import mock

import send_to_agent
from benchmarks.timing import apply, medians, write_team
from teamwire.core.store import Record
from teamwire.handoffs.journal import Journal
from teamwire.keeper.host import Conversation
from teamwire.keeper.keeper import Keeper
from teamwire.keeper.rounds import FINE_TICK
from teamwire.protocol.records import Hold, Kind, Received, Sent, State, Status, key_of
from teamwire.testing.telegram import FakeTelegram

ITEMS = 10_000
TARGET = 1.5


class IdleHost:
    def conversation_for(self, item: Record) -> Conversation:
        return Conversation("topic", None)

    def is_idle(self, conversation: Conversation) -> bool:
        return True

    def start(self, turn: Record, item: Record, text: str) -> None:
        raise SystemExit("Nothing here should start a turn.")


def request(number: int, sender: str, receiver: str) -> Record:
    return {
        "key": key_of(Kind.REQUEST, sender, receiver, f"{number:010x}"),
        "kind": Kind.REQUEST,
        "id": f"{number:010x}",
        "from": sender,
        "to": receiver,
        "task": f"{number // 60:08x}",
        "text": "build the page " * 10,
        "at": time.time(),
    }


def awaited(number: int) -> Sent:
    now = time.time()
    confirmed = {"posted": now, "receipt": Status.QUEUED, "receipts": 1, "unanswered": 0}
    return Sent.from_dict(request(number, "a1", "a0") | confirmed)


def owed(number: int) -> Received:
    return Received.from_dict(request(number, "a0", "a1") | {"state": State.OPEN})


def held(number: int) -> Received:
    hold = {"state": State.HELD, "held": Hold.HOURLY}
    return Received.from_dict(request(number, "a0", "a1") | hold)


LOADS: dict[str, Callable[[int], Sent | Received] | None] = {
    "none": None,
    "awaited": awaited,
    "owed": owed,
    "held": held,
}


def keeper_with(load: str, team_file: Path) -> Keeper:
    env = team_file.with_name(f"{load}.env")
    env.write_text(f"{team_file.read_text()}AGENT_STATE_DIR={load}\nTEAM_POSTS_PER_MINUTE=9999\n")
    keeper = Keeper(env, IdleHost(), "a1")
    make_item = LOADS[load]
    if make_item:
        with mock.patch.object(os, "fsync"):
            for number in range(ITEMS):
                Journal(keeper.store).save(make_item(number))
    keeper.guard.inbox.mark_told(Hold.HOURLY)
    keeper.recover()
    return keeper


def run_round(keeper: Keeper) -> None:
    keeper.run_turns()
    keeper.run_posts()
    keeper.run_board()


def send_beside(keeper: Keeper, team: send_to_agent.Team) -> None:
    os.utime(keeper.store.path("", "keeper"))  # or the sender would take it for gone
    send_to_agent.send(team, "a0", "test the page")


def round_after_a_change(keeper: Keeper) -> None:
    keeper.store.save("inbox", request(ITEMS, "a0", "a1") | {"state": State.OPEN})
    run_round(keeper)


def show(title: str, seconds: dict[str, float]) -> float:
    """Returns the worst ratio."""
    ratios = [seconds[load] / seconds["none"] for load in LOADS if load != "none"]
    print(f"{title:24}{seconds['none'] * 1000:8.3f} ms", *(f"{ratio:8.2f}" for ratio in ratios))
    return max(ratios)


def main() -> int:
    """Exits 1 if a send or an idle round costs over 1.5 times what it does with none."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        team_file = write_team(folder, stack.enter_context(FakeTelegram()), ["a0", "a1"])
        apply(team_file)
        keepers = {load: keeper_with(load, team_file) for load in LOADS}
        print(f"{f'With {ITEMS:,} items':24}{'none':>11}", *(f"{n:>8}" for n in list(LOADS)[1:]))

        changes = {load: partial(round_after_a_change, keeper) for load, keeper in keepers.items()}
        show("a round after a change", medians(changes, rounds=3))

        rounds = {load: partial(run_round, keeper) for load, keeper in keepers.items()}
        for _ in range(3):  # a keeper rests once it has seen the same folders twice
            time.sleep(FINE_TICK)
            medians(rounds, rounds=1)
        idle = show("an idle round", medians(rounds, rounds=2000))

        sends = {
            load: partial(send_beside, keeper, send_to_agent.Team(keeper.team.path, "a1"))
            for load, keeper in keepers.items()
        }
        sending = show("a send", medians(sends, rounds=200))
    met = max(idle, sending) <= TARGET
    print(f"Target (an idle round and a send, {TARGET}): {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
