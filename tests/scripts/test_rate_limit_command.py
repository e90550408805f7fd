"""rate_limit.py as a command, copied alone into an empty folder and run with no packages."""

import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from subprocess import PIPE

import pytest

import rate_limit
from teamwire.core.version import VERSION
from tests.scripts.test_rate_limit import assert_spaced
from tests.support.hermes import wait_until

CLOCK = ["--", sys.executable, "-c", "import time; print(time.time())"]


class Command:
    def __init__(self, folder):
        self.folder = folder
        self.script = shutil.copy(rate_limit.__file__, folder)
        self.started = []

    def start(self, *arguments, profile="oak"):
        env = {
            "PATH": os.defpath,
            "HOME": f"{self.folder}/{profile}/home",
            "HERMES_REAL_HOME": str(self.folder),
        }
        command = [sys.executable, "-I", "-S", self.script, *arguments]
        self.started.append(
            subprocess.Popen(
                command, env=env, cwd=self.folder, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True
            )
        )
        return self.started[-1]

    def run(self, *arguments, stdin=""):
        process = self.start(*arguments)
        out, err = process.communicate(stdin, timeout=60)
        return process.returncode, out, err

    def status(self):
        return json.loads(self.run("status", "--json")[1])


@pytest.fixture
def command(tmp_path):
    command = Command(tmp_path)
    yield command
    for process in command.started:
        with process:
            process.kill()


def test_three_profiles_share_one_budget(command):
    started = time.time()
    calls = [
        command.start("run", "--interval", "1", *CLOCK, profile=name)
        for name in ("oak", "pine", "elm")
    ]
    assert_spaced([float(call.communicate(timeout=60)[0]) for call in calls], started, 1)
    assert (command.folder / ".hermes/api_rate_limit.lock").exists()


POLLING_LOOP = """
import fcntl, sys, time
while True:
    with open(sys.argv[1] + ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        left = float(open(sys.argv[1]).read()) + 0.1 - time.time()
        if left <= 0:
            open(sys.argv[1], "w").write(str(time.time()))
            print(time.time(), flush=True)
    time.sleep(max(left, 0))
"""


def test_a_busy_polling_loop_shares_the_limit_and_does_not_starve_us(command):
    (command.folder / "limit").write_text("0")
    started = time.time()
    loop = subprocess.Popen(
        [sys.executable, "-c", POLLING_LOOP, "limit"], cwd=command.folder, stdout=PIPE, text=True
    )
    command.started.append(loop)
    times = [loop.stdout.readline()]
    calls = [command.start("run", "--interval", "0.1", "--file", "limit", *CLOCK) for _ in range(5)]
    times += [call.communicate(timeout=60)[0] for call in calls]
    loop.kill()
    assert_spaced(map(float, times + loop.stdout.readlines()), started, 0.1)


def test_everybody_waits_out_a_429_and_resumes_one_at_a_time(command):
    started = time.time()
    assert "cooldown ends at" in command.run("cooldown", "1.5")[1]
    calls = [command.start("run", "--rate", "4/s", *CLOCK) for _ in range(3)]
    assert_spaced([float(call.communicate(timeout=60)[0]) for call in calls], started + 1.5, 0.25)


def test_a_wait_of_hours_says_when_to_try_again(command):
    command.run("cooldown", "7200")
    code, out, err = command.run("run", "--", "echo", "ran")
    assert (code, out) == (75, "")
    assert re.search(r"Try again at \d{4}-\d\d-\d\d \d\d:\d\d.*\(in (2 h 0|1 h 59) min\)", err)
    assert "no cooldown" in command.run("clear")[1]
    assert command.run("run", "--", "echo", "ran") == (0, "ran\n", "")


def test_max_wait_refuses_at_once_and_takes_no_place(command):
    assert command.run("wait", "--interval", "500", "--max-wait", "0") == (0, "", "")
    assert command.run("wait", "--max-wait", "300")[0] == 75
    assert command.status()["waiting"] == 0


def test_status_lists_a_hold_for_a_provider(command):
    path = command.folder / "queue"
    rate_limit.RateLimiter(path, 1).update(lambda line: line.hold(500, "api.example small"))
    status = json.loads(command.run("status", "--json", "--file", path)[1])
    seconds = pytest.approx(450, abs=50)
    assert status["holds"] == [{"cause": "api.example small", "seconds": seconds, "test_in": None}]


def test_status_and_an_interrupted_wait(command):
    command.run("cooldown", "500")
    waiter = command.start("wait", "--rate", "6/min")
    wait_until(lambda: command.status()["waiting"] == 1)
    assert command.status() == {
        "interval": 10,
        "waiting": 1,
        "cooldown": pytest.approx(450, abs=50),
        "cause": "",
    }
    assert command.run("status")[1].startswith(
        "interval 10 s (6/min), 1 waiting, cooldown ends at "
    )
    waiter.terminate()
    assert waiter.communicate(timeout=60) == ("", "")
    assert command.status()["waiting"] == 0


def test_run_passes_streams_arguments_and_the_exit_status(command):
    script = 'cat; printf "%s|" "$@" >&2; exit 7'
    done = command.run(
        "run", "--", "sh", "-c", script, "sh", "--rate", "--", "$HOME `x`", stdin="héllo\n"
    )
    assert done == (7, "héllo\n", "--rate|--|$HOME `x`|")


def test_run_passes_signals(command):
    trapping = command.start(
        "run", "--", "sh", "-c", "trap 'exit 9' TERM; echo ready; while :; do sleep 0.1; done"
    )
    trapping.stdout.readline()
    trapping.terminate()
    assert trapping.wait(60) == 9
    assert (
        command.run("run", "--rate", "99/s", "--", "sh", "-c", "kill -PIPE $$")[0]
        == -signal.SIGPIPE
    )


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["wait", "--rate", "0/min"], 2, "as in 30/min"),
        (["wait", "--rate", "-5/min"], 2, "as in 30/min"),
        (["wait", "--rate", ""], 2, "as in 30/min"),
        (["wait", "--interval", "nan"], 2, "as in 2 or 0.5"),
        (["wait", "--interval", "-1"], 2, "as in 2 or 0.5"),
        (["wait", "--max-wait", "nan"], 2, "as in 0, 30 or inf"),
        (["wait", "--file", "rate_limit.py/below"], 2, "choose another file"),
        (["wait", "--file", "."], 2, "is no queue"),
        (["cooldown", "soon"], 2, "as in 2 or 0.5"),
        (["--interval", "1", "wait"], 2, "Put the action first"),
        (["run"], 2, "run -- COMMAND"),
        (["run", "--", "no-such-program"], 127, "was not found"),
    ],
)
def test_bad_input(command, arguments, code, words):
    done = command.run(*arguments)
    assert done[:2] == (code, "")
    assert words in done[2]
    assert "Traceback" not in done[2]


def test_version(command):
    digest = hashlib.sha256((command.folder / "rate_limit.py").read_bytes()).hexdigest()[:12]
    assert command.run("--version")[1] == f"rate_limit.py {VERSION} ({digest})\n"
