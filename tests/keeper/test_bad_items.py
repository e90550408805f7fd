"""One bad file, record or clock fails one item at most, and the rest goes on."""

import errno
import json
import shutil
import time
from pathlib import Path

import pytest

import send_to_agent
from teamwire.core.store import Store
from teamwire.keeper import courier, rounds
from tests.support.keepers import Keepers, ask, finish, last_lines

BAD_GATEWAY = (502, "Bad Gateway", None)
LONG_TEXT = "".join(f"Delete row {number}.\n" for number in range(900)) + "But only in staging."

# --- Downloads ---


def test_downloads_that_fail_for_five_minutes_only_delay_the_whole_text(crew):
    crew.team.chat.fail_next("download", BAD_GATEWAY, times=11)
    ask(crew, crew.oak, crew.pine, LONG_TEXT)
    crew.wait(300)
    assert not crew.pine.heard
    crew.wait(200)
    assert crew.pine.heard[0].endswith(LONG_TEXT)


def test_a_request_whose_text_never_comes_fails_and_others_pass_it(crew):
    crew.team.chat.fail_next("download", BAD_GATEWAY, times=999)
    ask(crew, crew.oak, crew.pine, LONG_TEXT)
    ask(crew, crew.oak, crew.pine, "What time is it?")
    crew.wait(30)
    finish(crew, crew.pine, "Noon.")
    finish(crew, crew.oak)
    crew.wait(1200, step=30)
    assert last_lines(crew.pine) == ["What time is it?"]
    assert "FAILED" in crew.oak.heard[1] and "could not fetch" in crew.oak.heard[1]


def test_an_order_whose_text_never_comes_is_told_in_the_chat(crew):
    crew.team.chat.fail_next("download", BAD_GATEWAY, times=999)
    ask(crew, crew.oak, crew.pine, LONG_TEXT, kind="no-reply")
    crew.wait(1200, step=30)
    assert not crew.pine.heard and len(crew.posts("could not fetch")) == 1


def test_a_result_whose_text_never_comes_is_a_failure_with_no_fragment(crew):
    ask(crew, crew.oak, crew.pine, "What shall I do?")
    crew.team.chat.fail_next("download", BAD_GATEWAY, times=999)
    finish(crew, crew.pine, LONG_TEXT)
    crew.wait(1200, step=30)
    assert "FAILED" in crew.oak.heard[0] and "Delete row" not in crew.oak.heard[0]


def test_a_file_too_big_for_the_disk_fails_alone(crew, monkeypatch, tmp_path):
    writes = []

    def no_space(path, content):
        writes.append(path)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("teamwire.handoffs.files.write_whole", no_space)
    (big := tmp_path / "big.bin").write_bytes(b"x" * 2000)
    ask(crew, crew.oak, crew.pine, "Read it", attach=[str(big)])
    crew.say("Are you there?", to="pine")
    crew.wait(30)
    assert last_lines(crew.pine) == ["Are you there?"]
    finish(crew, crew.pine)
    crew.wait(1200, step=30)
    assert "No space left" in crew.oak.heard[0] and len(writes) == courier.MOST_TRIES


def test_attachments_are_not_read_past_the_limit(team, tmp_path):
    (big := tmp_path / "big.bin").write_bytes(b"x" * 19 * 2**20)
    with pytest.raises(send_to_agent.ConfigError, match="over 20 MiB together"):
        team.send("oak", "pine", "All of them", attach=[str(big), str(big), "never-opened"])


# --- Records ---

BAD_RECORDS = {
    "bare": {},
    "wrong time": {"kind": "request", "from": "oak", "state": "queued", "at": "yesterday"},
    "wrong text": {"kind": "request", "from": "oak", "state": "queued", "text": ["a"]},
}


@pytest.mark.parametrize("fields", BAD_RECORDS.values(), ids=BAD_RECORDS)
def test_a_bad_record_in_any_folder_is_set_aside(crew, fields):
    root = crew.pine.keeper.team.store.root
    folders = ["inbox", "sent", "outbox", "notes", "parts", "turns"]
    for folder in folders:
        (root / folder / "folder.json").mkdir(parents=True)
        (root / folder / "bad.json").write_text(json.dumps({"format": 1, "key": "bad", **fields}))
    ask(crew, crew.oak, crew.pine, "Build it")
    finish(crew, crew.pine, "Built.")
    assert last_lines(crew.oak) == ["Built."]
    assert len(list(root.glob("damaged/bad.*"))) == len(folders)


def test_an_item_that_the_host_chokes_on_holds_up_no_other(crew, monkeypatch):
    def conversation_for(item):
        if item.text == "poison":
            raise KeyError("place")
        return usual(item)

    usual = crew.pine.conversation_for
    monkeypatch.setattr(crew.pine, "conversation_for", conversation_for)
    crew.oak.send("pine", "poison")
    crew.elm.send("pine", "Build it")
    with pytest.raises(KeyError, match="at request.oak.pine"):
        crew.pine.step()
    assert last_lines(crew.pine) == ["Build it"]


def test_a_post_that_cannot_be_made_holds_up_no_other(crew):
    odd = {"key": "odd", "kind": "result", "from": "pine", "to": "oak", "session": "not a place"}
    crew.pine.keeper.team.store.save("sent", odd | {"id": "1", "text": "odd"})
    ask_again = {"key": "next", "id": "2", "text": "plain", "session": None, "at": 1}
    crew.pine.keeper.team.store.save("sent", odd | ask_again)
    with pytest.raises(AttributeError, match="at odd"):
        crew.pine.step()
    assert crew.posts("plain")


def test_a_fault_that_lasts_is_shown_until_it_ends(tmp_path, monkeypatch):
    def job():
        if is_full:
            raise OSError(errno.ENOSPC, "No space left on device")

    is_full = True
    persistent = rounds.RetriedJob(job, tmp_path, "turns")
    persistent.run()
    assert rounds.lasting_faults(tmp_path) == []
    monkeypatch.setattr(rounds, "STUCK_SECONDS", 0)
    persistent.run()
    assert rounds.lasting_faults(tmp_path) == ["OSError: [Errno 28] No space left on device"]
    is_full = False
    persistent.run()
    assert rounds.lasting_faults(tmp_path) == []


# --- The clock ---


def test_a_clock_set_back_after_a_502_delays_no_post(crew):
    ask(crew, crew.oak, crew.pine, "Build it")
    crew.team.chat.fail_next("sendMessage", BAD_GATEWAY)
    finish(crew, crew.pine, "Built.")
    crew.now -= 3600
    crew.wait(10)
    assert last_lines(crew.oak) == ["Built."]


def test_a_clock_set_back_delays_no_repeat_download_or_rerun(crew):
    crew.elm.deaf = True
    ask(crew, crew.oak, crew.elm, "Lost on the way")
    crew.elm.deaf = False
    ask(crew, crew.oak, crew.pine, "Stopped once")
    finish(crew, crew.pine, interrupted=True)
    crew.team.chat.fail_next("download", BAD_GATEWAY)
    ask(crew, crew.elm, crew.oak, LONG_TEXT)
    crew.now -= 3600
    crew.wait(80)
    assert [len(agent.heard) for agent in crew.agents] == [1, 2, 1]


def test_a_clock_set_back_does_not_prolong_the_hourly_cap(team, monkeypatch):
    crew = Keepers(team, monkeypatch, TEAM_HOURLY_CAP=1)
    for text in "One", "Two":
        ask(crew, crew.oak, crew.pine, text, kind="no-reply")
        finish(crew, crew.pine)
        crew.now -= 86400
    assert last_lines(crew.pine) == ["One", "Two"]


# --- Backups ---


@pytest.mark.parametrize("copy_file", [shutil.copy, shutil.copy2])
@pytest.mark.parametrize("over_what_is_there", [True, False])
def test_state_from_a_backup_warns_of_work_that_may_be_done(
    crew, tmp_path, copy_file, over_what_is_there
):
    for text in "Pay Acme", "Pay Initech":
        ask(crew, crew.oak, crew.pine, text)
    root = crew.pine.keeper.team.store.root
    backup = shutil.copytree(root, tmp_path / "backup", copy_function=copy_file)
    for _ in range(2):
        finish(crew, crew.pine, "Paid.")
    shutil.rmtree(root / "closed" if over_what_is_there else root)
    shutil.copytree(backup, root, copy_function=copy_file, dirs_exist_ok=True)
    crew.pine.restart()
    crew.settle()
    finish(crew, crew.pine, "Paid.")
    assert last_lines(crew.pine)[3] == "Pay Initech"
    assert "you may have done this before" in crew.pine.heard[3]
    assert len(crew.posts("restored from a backup")) == 1

    finish(crew, crew.pine, "Paid.")
    crew.wait(1000, step=500)
    ask(crew, crew.oak, crew.pine, "Pay Hooli")
    assert "backup" not in crew.pine.heard[-1]


def test_a_restart_is_not_taken_for_a_restore(crew):
    for text in "Pay Acme", "Pay Initech":
        ask(crew, crew.oak, crew.pine, text)
    crew.pine.restart()
    crew.settle()
    finish(crew, crew.pine, "Paid.")
    assert "backup" not in "".join(crew.pine.heard) and not crew.posts("backup")


# --- Much open work ---


@pytest.fixture
def reads(monkeypatch):
    """The records that are read from now on."""
    loaded = []
    for store in Store, send_to_agent.Store:

        def load(self, folder, key, usual=store.load):
            loaded.append(Path(folder, key))
            return usual(self, folder, key)

        monkeypatch.setattr(store, "load", load)
    return loaded


def test_an_idle_keeper_reads_no_record_and_still_keeps_its_times(crew, reads):
    ask(crew, crew.oak, crew.pine, "Build it")
    finish(crew, crew.pine)
    for _ in range(2):
        time.sleep(rounds.FINE_TICK)
        crew.settle()
    reads.clear()
    crew.wait(40)
    assert reads == []
    crew.wait(10)
    assert len(crew.posts("status query")) == 1


def test_a_send_reads_no_more_with_much_open_work(team, monkeypatch, reads):
    crew = Keepers(team, monkeypatch, TEAM_POSTS_PER_MINUTE=100)
    counts = []
    for number in range(30):
        reads.clear()
        team.send("oak", "pine", f"job {number}")
        counts.append(len(reads))
    assert crew.oak.keeper.journal.awaited() and len(set(counts[1:])) == 1
