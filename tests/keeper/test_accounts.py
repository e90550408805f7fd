"""What each agent knows of its own spending, and of its teammates'."""

from teamwire.handoffs.journal import Journal
from teamwire.keeper.accounts import Accounts
from teamwire.protocol.budgets import DAY, HOUR
from teamwire.protocol.envelope import HEADER_ROOM, read_envelope, write_envelope
from teamwire.protocol.records import Kind, Sent
from teamwire.protocol.spending import Ledger, Spent, packed, senders_part
from tests.support.keepers import ask, finish


def spend(agent, *counts):
    agent.keeper.note_usage(agent.turn, Spent(*counts))


def test_cached_input_counts_a_tenth():
    assert Spent(1, 1100, 1000).weight == 200


def test_every_agent_knows_what_each_has_spent_on_a_task_and_on_the_day(crew):
    crew.now += HOUR if -crew.now % DAY < 60 else 0  # all on one day
    crew.say("something for pine alone", to="pine")
    spend(crew.pine, 1, 5)
    finish(crew, crew.pine, "Done.")
    crew.say("make a page", to="oak")
    spend(crew.oak, 1, 100, 60, 7)
    task = ask(crew, crew.oak, crew.pine, "build it")["task"]
    spend(crew.pine, 2, 3000, 1000, 90)
    finish(crew, crew.pine, "built")
    for agent in crew.agents:
        accounts = Accounts(Journal(agent.keeper.team.store), agent.name)
        parts = {"oak": Spent(1, 100, 60, 7), "pine": Spent(2, 3000, 1000, 90)}
        assert accounts.of_task(task) == accounts.tasks_since(0)[task] == parts
        assert agent.keeper.board.find(task).spent == parts
        assert accounts.since(crew.now - DAY)["oak"] == parts["oak"]
    assert crew.elm.keeper.meter.accounts.since(crew.now - DAY)["pine"] == Spent(3, 3005, 1000, 90)


def test_what_is_told_twice_counts_once_and_on_its_own_day():
    ledger, now = Ledger(), 100 * DAY + HOUR
    for day, told in (99, Spent(1, 10)), (99, Spent(3, 50)), (99, Spent(1, 10)), (500, Spent(9)):
        ledger.hear(day, told, now)
    assert ledger.on_day(99) == ledger.between(0, 600 * DAY) == Spent(3, 50)


def test_a_ledger_keeps_a_month():
    ledger = Ledger()
    for hour in range(40 * 24):
        ledger.add(Spent(1), hour * HOUR)
    assert 30 * 24 < len(ledger.hours) < 32 * 24
    assert ledger.between(10 * DAY, 40 * DAY).calls == 30 * 24


def test_figures_never_spoil_a_header():
    big = packed(*[36**7 - 1] * 4)
    assert len(big) == 31 and packed(*[36**8] * 4) == ""
    for length in range(1, 33):
        name = "n" * length
        fields = {"task": "t" * 8, "parent": "p" * 10, "origin_topic": "1" * 19, "person": "2" * 19}
        message = Sent(kind=Kind.REQUEST, id="i" * 10, sender=name, receiver=name, **fields)
        message.spent = message.today = big
        post = write_envelope(message, f"@{name}", "x")
        assert len(post + " moved 1001234567890") <= HEADER_ROOM + 1
        assert read_envelope(post).spent == big


def test_an_earlier_release_tells_calls_and_tokens():
    result = "FROM: pine\nTO: oak\nREF: result 1 task 2 calls 3 tokens 40\nCONTENT:\nbuilt"
    assert senders_part(read_envelope(result)) == Spent(3, 40)
    garbled = result.replace("calls 3", "spent é__ calls 3")
    assert senders_part(read_envelope(garbled)) == Spent()
