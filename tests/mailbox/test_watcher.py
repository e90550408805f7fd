"""The watcher, as real processes."""

import contextlib
import shlex
import subprocess
import sys
import time
from functools import partial

import pytest

from agent_mailbox import Mailbox, Refused, Watcher
from tests.mailbox.test_box import SCRIPT, mail, put, typed
from tests.support.hermes import wait_until


@pytest.fixture
def oak(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log").touch()
    return Mailbox(tmp_path / "mail", "oak")


@pytest.fixture
def watcher(oak):
    started = []

    def start(script, *options):
        command = [sys.executable, SCRIPT, "--root", oak.root, "--as", "pine", "watch", *options]
        started.append(subprocess.Popen([*command, "--", "sh", "-c", script]))
        return started[-1]

    yield start
    for process in started:
        process.terminate()
        process.wait()


def once(oak, script, *options, expect=0):
    return mail(
        oak.root, "pine", "watch", "--once", *options, "--", "sh", "-c", script, expect=expect
    )


def log(oak):
    return (oak.root.parent / "log").read_text()


def test_the_command_gets_each_letter_once_already_marked(oak):
    letter = oak.send("pine", "task", "build $(it)")
    assert (
        "Letter 1 from oak to pine: task"
        in once(oak, 'cat >>log; cat "$MAILBOX_ROOT"/oak*/0* >marked').stdout
    )
    assert once(oak, "cat >>log").stdout == ""
    assert log(oak) == letter.text and "status: read" in (oak.root.parent / "marked").read_text()


def test_the_command_writes_to_the_watchers_own_outputs(oak):
    oak.send("pine", "task", "x")
    done = once(oak, "echo progress; echo trouble >&2")
    assert done.stdout.endswith("progress\n") and done.stderr == "trouble\n"


def test_with_no_command_it_prints_the_letter(oak):
    oak.send("pine", "task", "build it")
    assert "build it" in mail(oak.root, "pine", "watch", "--once").stdout
    assert oak.read(1).status == "read"


def test_a_failing_letter_is_tried_three_times_and_blocks_nothing(oak):
    bad, _ = oak.send("pine", "t", "poison"), oak.send("pine", "t", "fine")
    script = 'echo "$MAILBOX_SEQ.$MAILBOX_ATTEMPT" >>log; ! grep -q poison'
    assert "Given up" in [once(oak, script, expect=1) for _ in range(3)][-1].stderr
    once(oak, script)
    assert log(oak).split() == ["1.1", "2.1", "1.2", "1.3"]
    assert "attempt 3 of 3" in mail(oak.root, "pine", "list").stdout
    put(oak.root, bad.path, bad.text)
    once(oak, script, expect=1)
    assert log(oak).split()[4:] == ["1.1"]


def test_a_letter_answered_before_the_failure_is_not_tried_again(oak):
    oak.send("pine", "t", "x")
    once(oak, "exit 1", expect=1)
    Mailbox(oak.root, "pine").send("oak", "t", "done", 1)
    assert once(oak, "exit 1").stdout == ""


def test_two_watchers_that_never_set_reply_to_still_stop(oak):
    def chat(box):
        def answer(letter, _):
            with contextlib.suppress(Refused):
                Mailbox(box.root, box.me).send(letter.sender, "thanks", "And thank you.")
            return True

        Watcher(box).once(answer)

    pine = Mailbox(oak.root, "pine")
    oak.send("pine", "task", "x")
    for box in [pine, oak] * 65:
        chat(box)
    assert len(oak.list()) == len(pine.list()) == 60 and not pine.list(pending=True)
    assert oak.send("pine", "another task", "x").reply_to is None


def ring_of(size, tmp_path):
    env = put(tmp_path, "agents.env", "TEAM_TASK_BUDGET=5\nTEAM_MAILBOX=mail\n")
    boxes = [Mailbox(me=f"agent{number}", env=env) for number in range(size)]
    for box in boxes:
        box.join()
    boxes[0].send("agent1", "task", "x")
    return boxes


@pytest.mark.parametrize("size", [2, 3, 7])
@pytest.mark.parametrize("readers", [0, 1, 7])  # those who have no watcher, as over MCP
def test_a_ring_of_any_size_ends_at_the_budget(tmp_path, size, readers):
    boxes = ring_of(size, tmp_path)

    def take_turn(number):
        def pass_on(*_):
            with contextlib.suppress(Refused):
                Mailbox(me=box.me, env=tmp_path / "agents.env").send(following, "more", "x")
            return True

        box, following = boxes[number], boxes[(number + 1) % size].me
        if number < readers:
            for letter in box.list(pending=True):
                pass_on(box.read(letter.seq))
        else:
            Watcher(box).once(pass_on)

    for number in list(range(size)) * 9:
        take_turn(number)
    assert [len(box.list()) for box in boxes] == [5] * size


def test_agents_that_each_write_to_all_others_end_at_the_budget(tmp_path):
    boxes = ring_of(3, tmp_path)

    def tell_all(box, *_):
        for peer in box.peers():
            with contextlib.suppress(Refused):
                box.send(peer, "news", "x")
        return True

    for box in boxes * 3:
        Watcher(box).once(partial(tell_all, box))
    assert [len(box.list()) for box in boxes] == [5] * 3
    assert not any(Watcher(box).due() for box in boxes)


def test_many_errands_are_no_ring(tmp_path):
    client, hub, worker = ring_of(3, tmp_path)
    job = hub.read(1)
    for _ in range(12):
        errand = worker.read(hub.send(worker.me, "errand", "x").seq)
        hub.read(worker.send(hub.me, "done", "x", errand.seq).seq)
    assert hub.send(client.me, "done", "x", job.seq).reply_to == 1


def test_progress_joins_the_chain_but_is_no_answer(oak):
    oak.send("pine", "t", "x")
    Mailbox(oak.root, "elm").join()
    send = shlex.join(
        [sys.executable, str(SCRIPT), "--root", "mail", "--as", "pine", "send", "--topic", "t"]
    )
    once(oak, f"{send} oak started; {send} elm help; exit 1", expect=1)
    assert [(one.status, one.reply_to) for one in oak.list(everyone=True)] == [
        ("read", None),
        ("pending", 1),
        ("pending", None),
    ]
    assert "Letter 1" in once(oak, "true").stdout


def test_a_command_that_hangs_is_stopped(oak):
    oak.send("pine", "t", "x" * 500_000)
    assert "ran out of time" in once(oak, "sleep 600; true", "--timeout", "0.3", expect=1).stderr


def test_a_killed_watchers_letter_is_tried_again_but_a_live_ones_is_not(oak, watcher):
    oak.send("pine", "t", "x")
    first = watcher("echo first >>log; while kill -0 $PPID; do sleep 0.1; done")
    wait_until(lambda: log(oak))
    assert once(oak, "echo early >>log").stdout == ""
    first.kill()
    first.wait()
    once(oak, "echo $MAILBOX_ATTEMPT >>log")
    assert log(oak).split() == ["first", "2"]


def test_watchers_never_take_the_same_letter(oak, watcher):
    for _ in range(40):
        oak.send("pine", "t", "x")
    assert [
        one.wait(120) for one in [watcher("echo $MAILBOX_SEQ >>log", "--once") for _ in range(3)]
    ] == [0, 0, 0]
    assert sorted(map(int, log(oak).split())) == list(range(1, 41))


def test_new_mail_is_noticed_without_waiting_for_the_interval(oak, watcher):
    watcher("echo $MAILBOX_SEQ >>log", "--interval", "9999")
    wait_until(oak.peers)
    oak.send("pine", "t", "x")
    wait_until(lambda: log(oak) == "1\n")
    put(oak.root, "elm-inbox/0002-slowly-written.md", "---\nfrom: elm\n")
    time.sleep(0.6)
    put(oak.root, "elm-inbox/0002-slowly-written.md", typed(2, "elm", "pine"))
    wait_until(lambda: log(oak) == "1\n2\n")


def test_a_running_watcher_tries_again_by_itself(oak, watcher):
    oak.send("pine", "t", "x")
    watcher("echo $MAILBOX_ATTEMPT >>log; exit 1", "--interval", "0.2")
    wait_until(lambda: log(oak) == "1\n2\n3\n")
