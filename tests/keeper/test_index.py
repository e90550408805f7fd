"""The keeper's journal answers as the disk would, and reads only what has changed."""

import os
import random

import pytest

from teamwire.core.store import Store
from teamwire.handoffs.journal import Journal
from teamwire.handoffs.posting import take_slots
from teamwire.keeper.index import Agenda, IndexedJournal
from teamwire.keeper.rounds import Alarm
from teamwire.protocol.records import Kind, OutboxPost, Received, Sent
from tests.support.keepers import Keepers, ask, finish, last_lines
from tests.support.teams import PERSON


def message(kind, key, at=1, **fields):
    return kind(key=key, kind=Kind.REQUEST, sender="oak", at=at, **fields)


def refuse(*_, **__):
    raise PermissionError


@pytest.mark.parametrize("may_set_times", [True, False])
@pytest.mark.parametrize("kind", [Sent, Received, OutboxPost])
def test_it_agrees_with_the_disk_whoever_writes(tmp_path, monkeypatch, kind, may_set_times):
    if not may_set_times:
        monkeypatch.setattr(os, "utime", refuse)
    chance = random.Random(1)
    indexed, plain = IndexedJournal(Store(tmp_path)), Journal(Store(tmp_path))
    for step in range(600):
        record = message(kind, f"k{chance.randrange(8)}", step, task=chance.choice("abc"))
        writer = chance.choice([indexed, plain])
        chance.choice([writer.save, writer.save, writer.drop, writer.close])(record)
        if chance.random() < 0.5:
            wanted = chance.choice([{}, {"task": "a"}, {"task": "b", "sender": "oak"}])
            found = [[vars(each) for each in way.all(kind, **wanted)] for way in (indexed, plain)]
            assert found[0] == found[1]


def test_a_change_that_is_not_saved_changes_nothing(tmp_path):
    journal = IndexedJournal(Store(tmp_path))
    journal.save(message(Received, "a", text="as sent"))
    journal.all(Received)[0].text = "changed"
    assert journal.all(Received)[0].text == "as sent"


def test_a_postponed_record_is_due_again_for_each_of_its_reasons(tmp_path, monkeypatch):
    now = [1000]
    monkeypatch.setattr("time.time", lambda: now[0])
    journal = IndexedJournal(Store(tmp_path))
    agenda = Agenda(journal, Sent)
    for key in "ab":
        journal.save(message(Sent, key))

    def due(context="same", postpone=True):
        alarm = Alarm()
        records = agenda.due(alarm, context)
        for record in records if postpone else []:
            agenda.postpone(record, now[0] + {"a": 100, "b": 500}[record.key])
        return "".join(record.key for record in records), alarm.rings_at

    assert due(postpone=False)[0] == due()[0] == "ab"
    assert due() == ("", 1100)
    now[0] = 1100
    assert due()[0] == "a"
    Journal(Store(tmp_path)).save(message(Sent, "b", text="changed"))
    assert due()[0] == "b"
    now[0] = 900
    assert due()[0] == "ab"
    assert due("another")[0] == "ab"


def test_a_handoff_reads_no_more_records_beside_much_held_work(team, monkeypatch):
    crew = Keepers(team, monkeypatch, TEAM_POSTS_PER_MINUTE=1000, TEAM_TASK_BUDGET=1)
    load, loaded = Store.load, []
    monkeypatch.setattr(Store, "load", lambda *given: loaded.append(given) or load(*given))

    def records_read():
        loaded.clear()
        ask(crew, crew.oak, crew.pine, "Build it")
        finish(crew, crew.pine, "Built.")
        finish(crew, crew.oak)
        return len(loaded)

    records_read()
    with_none = records_read()
    for number in range(204):
        header = f"FROM: elm\nTO: pine\nREF: request {number:010x} task {number // 51:08x}"
        crew.pine.receive(team.post("elm", f"@pine_bot\n{header}\nCONTENT:\nAgain", to="pine"))
    while crew.settle() or crew.pine.turn:
        finish(crew, crew.pine, "Done.")
    crew.wait(20)
    assert len(crew.pine.keeper.journal.all(Received, state="held")) == 200
    records_read()  # which takes in the look for answered requests, due every few seconds
    assert records_read() < 1.5 * with_none


def test_a_message_is_kept_beside_a_file_that_cannot_be_read(crew):
    crew.say("one", to="pine")
    finish(crew, crew.pine)
    of_a_later_version = crew.pine.keeper.journal.root / "inbox/x.json"
    of_a_later_version.write_text('{"format": 2, "key": "x"}')
    crew.pine.receive(
        crew.team.chat.say(PERSON, "two", crew.team.topics["pine"]), queue_people=True
    )
    of_a_later_version.unlink()
    crew.wait(10)
    assert last_lines(crew.pine) == ["one", "two"]


def test_the_board_learns_of_a_scripts_result_for_a_request_that_still_waits(crew):
    ask(crew, crew.oak, crew.pine, "first")
    second = ask(crew, crew.elm, crew.pine, "second")
    crew.team.send("pine", "elm", "Done.", request_id=second["id"])
    crew.wait(10)
    assert [task.title for task in crew.pine.keeper.board.open_tasks()] == ["first"]


def test_a_post_that_needs_much_room_holds_up_no_short_one(crew):
    keeper = crew.pine.keeper
    take_slots(keeper.team, keeper.team.count("TEAM_POSTS_PER_MINUTE") - 1)
    long = OutboxPost(key="a", kind=Kind.NOTE, sender="pine", receiver="oak", text="word " * 1500)
    keeper.journal.save(long)
    keeper.courier.notices.announce("Look here.")
    crew.wait(10)
    assert crew.posts("Look here.") and not crew.posts("word word")


def test_a_request_that_a_full_disk_left_open_is_closed_once_there_is_room(crew, monkeypatch):
    ask(crew, crew.oak, crew.pine, "Build it")
    crew.wait(150)
    crew.pine.finish("Built.")
    crew.pine.step()
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(Store, "close", refuse)
        crew.oak.step()
    crew.wait(10)
    assert not crew.oak.keeper.journal.keys(Sent) and len(crew.oak.heard) == 1
