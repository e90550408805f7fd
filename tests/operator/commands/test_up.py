"""The supervisor's rules on small real processes, and what `up`, `down` and `logs` refuse."""

import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from teamwire.operator import locks, running, supervisor
from teamwire.operator.commands.logs import Log
from teamwire.operator.handover import Wish, hand_over, tray_beside, waiting_beside
from teamwire.operator.hosts.interface import Launch
from teamwire.operator.teamfile import TeamFile
from tests.operator.test_people_topic import without_library
from tests.support.hermes import merge_config, wait_until
from tests.support.teams import ROOT

SLEEP = "import time; print('ready', flush=True); time.sleep(300)"
TOKEN = "7000000001:AAmade-up-token-made-up-token-made"


class Program:
    """A runner for a line of Python, with a supervisor whose clock the test moves."""

    name = "the program"

    def __init__(self, folder, code):
        self.log_folder, self.code = folder, code
        self.runs_elsewhere, self.now, self.said = False, 0, []
        self.supervisor = supervisor.Supervisor(self, self.said.append, lambda: self.now)

    def launch(self):
        return Launch([sys.executable, "-c", self.code], {}, restart_code=75)

    def is_running(self):
        return self.runs_elsewhere

    def starts(self):
        return sum(line.startswith("Started") for line in self.said)

    def start(self):
        self.supervisor.step()
        wait_until(lambda: "ready" in supervisor.output_file(self).read_text())
        return supervisor.started_by_up(self)

    def next_delay(self):
        """Wait for the process to end, and count the seconds until it is started again."""
        wait_until(lambda: self.supervisor.step() or "again" in self.said[-1])
        ended, starts = self.now, self.starts()
        while self.starts() == starts:
            self.now += 1
            self.supervisor.step()
        return self.now - ended


@pytest.fixture
def program(tmp_path):
    yield lambda code: Program(tmp_path, code)
    process = locks.holder(tmp_path / "teamwire-up.lock")
    if process:
        process.send(signal.SIGKILL)


def test_the_delay_doubles_up_to_a_minute_and_a_steady_run_resets_it(program):
    crashing = program("raise SystemExit(1)")
    assert [crashing.next_delay() for _ in range(8)] == [1, 2, 4, 8, 16, 32, 60, 60]
    crashing.now += supervisor.STEADY_SECONDS
    assert crashing.next_delay() == 1


def test_a_restart_that_was_asked_for_is_no_crash(program):
    asking = program("raise SystemExit(75)")
    assert [asking.next_delay() for _ in range(3)] == [1, 1, 1]
    assert asking.supervisor.crashes == 0


def test_what_runs_already_is_replaced_only_once_it_has_gone(program):
    first, second = program(SLEEP), program(SLEEP)
    first.runs_elsewhere = True
    first.supervisor.step()
    assert first.starts() == 0
    first.runs_elsewhere = False
    process = first.start()
    second.supervisor.step()
    assert second.starts() == 0
    process.end()
    second.supervisor.step()
    assert second.starts() == 1


def test_a_process_that_ignores_the_request_to_stop_is_killed(program):
    process = program(f"import signal; signal.signal(15, signal.SIG_IGN); {SLEEP}").start()
    process.send(signal.SIGTERM)
    assert process.is_alive()
    process.end(grace=1)
    wait_until(lambda: not process.is_alive(), 10)


def test_an_id_that_has_passed_to_another_process_is_not_believed(tmp_path):
    path = tmp_path / "a.lock"
    with locks.claim(path) as lock:
        locks.record_holder(lock, os.getpid())
        record = path.read_text()
        assert locks.holder(path).pid == os.getpid() and not locks.claim(path)
        path.write_text(json.dumps({"pid": os.getpid(), "start_time": 1}))
        assert not locks.holder(path)
    path.write_text(record)
    assert not locks.holder(path)


def test_a_log_is_followed_through_half_lines_and_rotation_with_no_token(tmp_path):
    path = tmp_path / "agent.log"
    log = Log(path, "oak | ")
    assert log.last_lines() == []
    path.write_text(f"  one\x1b[2J\nPOST /bot{TOKEN[:14]}")
    assert log.new_lines() == ["oak |   one[2J"]
    with path.open("a") as file:
        file.write(f"{TOKEN[14:]}/getMe with sk-{'k' * 30}\n")
    assert log.new_lines() == ["oak | POST /bot<token>/getMe with <token>"]
    path.rename(tmp_path / "agent.log.1")
    path.write_text("new\n" * 100)
    assert len(log.new_lines()) == 100 and len(Log(path, "").last_lines()) == 40


def test_up_shows_a_traceback_as_its_error_and_a_repeated_complaint_once_a_minute(tmp_path):
    path = tmp_path / "agent.log"
    log = Log(path, "oak | ")

    def shown_of(text, now):
        with path.open("a") as file:
            file.write(text)
        return [line.removeprefix("oak | ") for line in log.in_brief(log.new_lines(), now)]

    died = "2026-01-02 12:37:41,319 ERROR gateway.run: A worker died"
    frames = 'Traceback (most recent call last):\n  File "run.py", line 1\n    work()\n'
    where = f" (the traceback is in {path})"
    assert shown_of(f"{died}\n{frames}", now=0) == [died]
    rest = '  File "worker.py", line 2\nKeyError: 1\n\nThe above exception was the direct cause\n\n'
    assert shown_of(f"{rest}{frames}NameError: Path\n  kept\n", now=1) == [
        f"KeyError: 1{where}",
        f"NameError: Path{where}",
        "  kept",
    ]
    again = f"{died.replace('41', '42')}\n{frames}NameError: Path\n"
    assert shown_of(f"{again}{died} for good\nTurn.\nTurn.\n", now=59) == [
        f"{died} for good",
        "Turn.",
        "Turn.",
    ]
    assert len(shown_of(again, now=61)) == 2
    assert Log(path, "").last_lines().count("    work()") == 4


@pytest.mark.parametrize("exit_code", [0, 1, None])
def test_a_second_command_shows_what_the_running_up_says_and_ends_as_it_does(tmp_path, exit_code):
    path, heard, wish = tmp_path / "up.lock", [], Wish(["ash"], as_service=True)
    tray_beside(path).mkdir()
    is_alive = threading.Event()
    is_alive.set()
    up = SimpleNamespace(pid=7, lock=path, is_alive=is_alive.is_set)
    with ThreadPoolExecutor() as pool:
        second = pool.submit(hand_over, wish, up, heard.append)
        handover = wait_until(lambda: next(waiting_beside(path), None))
        handover.write("ash is up.")
        if exit_code is not None:
            handover.finish(exit_code)
        is_alive.clear()
    assert (handover.wish, heard) == (wish, ["ash is up."]) and not any(tray_beside(path).iterdir())
    if exit_code is None:
        assert "may not be in force" in str(second.exception())
    else:
        assert second.result() == exit_code


def test_who_has_left_the_team_or_its_host_is_known_unless_another_team_has_the_home(site):
    def left_after(*lines):
        site.add(*lines)
        return [agent.name for agent in running.those_who_left(TeamFile.read(site.file)).members]

    site.run("apply")
    team = TeamFile.read(site.file)
    running.note_started(team, team.members)
    assert left_after() == []
    assert left_after("TEAM_AGENTS=oak,pine", "PINE_HOST=claude") == ["pine", "elm"]
    record, other = site.home("elm") / "teamwire-setup.json", site.put("x", "agents.env", "")
    record.write_text(record.read_text().replace(str(site.file), str(other)))
    assert left_after() == ["pine"]


def add_a_broken_hermes(site):
    """It answers --help, and fails at all else."""
    site.run("apply")
    for name in site.bots:
        merge_config(site.home(name), {"model": "some-model"})
    hermes = site.root / "bin/hermes"
    hermes.parent.mkdir()
    complaint = f"echo no good: ${{AGENTS_ENV}}{site.bots['oak'].token}; exit 78"
    hermes.write_text(f'#!/bin/sh\ncase "$*" in *--help) ;; *) {complaint};; esac\n')
    hermes.chmod(0o755)


def test_bad_input_gets_its_cause_and_fix(site):
    assert "no `hermes` on PATH" in site.refuses("up")
    assert "Choose from: oak, pine, elm" in site.refuses("up", "fir")
    assert "Choose from: oak, pine, elm" in site.refuses("logs", "fir")
    assert "Nothing of this team is running" in site.refuses("down", expect=0)
    assert "Nothing has been logged" in site.refuses("logs", expect=0)
    add_a_broken_hermes(site)
    assert "Neither systemd nor launchd" in site.run("up", "--service", expect=2)
    site.bots["pine"].token += "new"
    refusal = site.refuses("up", expect=3)
    assert "does not accept PINE_BOT_TOKEN" in refusal and "@BotFather" in refusal


def add_a_service(site, home, monkeypatch):
    """For a Hermes that wants one gateway, beside a profile with a bot that is in no team."""
    add_a_broken_hermes(site)
    hermes = site.root / "bin/hermes"
    hermes.write_text(hermes.read_text().replace("*--help)", "*--help) echo '{run,migrate}'"))
    site.put("diary", ".env", f"TELEGRAM_BOT_TOKEN={TOKEN}\n")
    site.put("notes", "SOUL.md", "A profile for the command line alone.")
    merge_config(site.root / ".hermes", {"gateway": {"multiplex_profiles": True}})
    monkeypatch.setenv("XDG_CONFIG_HOME", str(site.root))
    (site.root / "systemd/user").mkdir(parents=True)
    unit = site.root / "systemd/user/hermes-gateway.service"
    unit.write_text(f'Environment="HERMES_HOME={home}"\n')


def test_down_leaves_a_stopped_service_that_others_need(site, monkeypatch):
    add_a_service(site, site.root / ".hermes", monkeypatch)
    assert "Stopped oak, pine and elm. For diary, the shared" in site.run("down")
    parked = sorted(path.parent.name for path in site.root.rglob("gateway.parked"))
    assert parked == ["elm", "oak", "pine"]
    assert "Nothing of this team is running" in site.run("down")


def test_a_second_team_with_the_same_names_cannot_stop_or_order_the_first(site, monkeypatch):
    without_library(monkeypatch)
    add_a_service(site, site.root / ".hermes", monkeypatch)
    first, site.file = site.file, site.put("x", "agents.env", site.file.read_text())
    for command in ["down"], ["pause"], ["cancel", "--all"], ["ask", "--to", "oak", "A page"]:
        assert f"--env {first}" in site.refuses(*command)
    site.file = first
    site.put("oak", "teamwire-setup.json", "{")
    assert "Stopped oak, pine and elm" in site.run("down")


def test_up_names_a_profile_that_keeps_hermes_from_sharing_a_gateway(site, monkeypatch):
    add_a_service(site, site.home("diary"), monkeypatch)
    refusal = site.run("up", expect=2)
    assert "as diary has" in refusal and "hermes -p default gateway migrate --multiplex" in refusal


def test_a_program_that_is_missing_for_a_while_is_tried_again(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    missing = Program(tmp_path, "")
    for missing.now in range(4):
        missing.supervisor.step()
    assert [line[:6] for line in missing.said] == ["In 1 s", "In 2 s", "In 4 s"]
    assert all("could not be started" in line for line in missing.said)


@pytest.mark.slow
def test_a_gateway_that_never_starts_ends_up_with_its_last_words(site, monkeypatch):
    monkeypatch.setenv("AGENTS_ENV", str(site.file))  # which a gateway must not inherit
    add_a_broken_hermes(site)
    command = [sys.executable, ROOT / "setup_team.py", "--env", site.file, "up", "oak"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and done.stdout.count("Started oak's gateway") == 3
    assert "oak | no good: <token>" in done.stdout and "oak is not up" in done.stdout
    assert "pine's gateway" not in done.stdout
