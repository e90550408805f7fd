"""The queue in a real redis-server. Each `machine` has its own file: only Redis joins them."""

import json
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rate_limit import Line, WaitTooLong
from teamwire.pacing import redis_queue as pacing_redis
from teamwire.pacing.queues import queue_for
from tests.scripts.test_rate_limit import assert_spaced, delay_of
from tests.support.hermes import wait_until

NEEDS_REDIS = pytestmark = pytest.mark.skipif(
    not shutil.which("redis-server"), reason="redis-server is not installed"
)
PASSWORD = "open-sesame"


class Server:
    def __init__(self, folder):
        self.folder = folder
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"
        self.client = pytest.importorskip("redis").Redis.from_url(self.url)

    def start(self):
        options = [
            "--bind",
            "127.0.0.1",
            "--port",
            str(self.port),
            "--save",
            "",
            "--requirepass",
            PASSWORD,
        ]
        self.process = subprocess.Popen(
            ["redis-server", *options], cwd=self.folder, stdout=subprocess.PIPE, text=True
        )
        assert any("Ready to accept" in line for line in self.process.stdout)

    def stop(self):
        with self.process:
            self.process.kill()

    def machine(self, name, rate="1/100s", **settings):
        base = {
            "AGENT_NAME": "oak",
            "TEAM_REDIS_URL": self.url,
            "TEAM_RATE_FILE": str(self.folder / name),
        }
        return queue_for({**base, "TEAM_RATE": rate, **settings})


@pytest.fixture
def server(tmp_path):
    server = Server(tmp_path)
    server.start()
    yield server
    server.stop()


def test_machines_share_one_budget(server):
    def call(number):
        queue = server.machine(f"m{number}", "20/s")
        queue.wait()
        assert not queue.problem
        return time.monotonic()

    started = time.monotonic()
    with ThreadPoolExecutor(8) as pool:
        assert_spaced(pool.map(call, range(16)), started, 0.05)


def test_a_cooldown_holds_another_machine_but_not_another_account(server):
    server.machine("a").cooldown(7200)
    with pytest.raises(WaitTooLong):
        server.machine("b").wait()
    assert delay_of(server.machine("b", OAK_ACCOUNT="other")) == 0
    server.client.delete("teamwire:rate")
    assert delay_of(server.machine("b")) == 0


def test_a_waiter_is_seen_from_another_machine(server):
    def look_and_give_up(_):
        raise InterruptedError(server.machine("b").status().waiting)

    server.machine("a").wait()
    with pytest.raises(InterruptedError, match="^1$"):
        server.machine("a").wait(sleep=look_and_give_up)


def test_only_the_servers_clock_counts(server, monkeypatch):
    server.machine("a").wait()
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + 86400)
    assert 90 < delay_of(server.machine("b")) <= 100


def test_a_garbled_key_does_not_wedge_the_queue(server):
    server.client.set("teamwire:rate", b"\xff junk")
    server.machine("a").wait()
    assert delay_of(server.machine("b")) > 90


def test_an_outage_warns_once_keeps_the_pace_and_ends(server, caplog, monkeypatch):
    monkeypatch.setattr(pacing_redis, "RETRY_AFTER", 0)
    server.machine("a").wait()
    server.stop()
    assert all(90 < delay_of(server.machine("a")) <= 100 for _ in range(3))
    assert len(caplog.messages) == 1
    assert f"Pacing by {server.folder}/a" in caplog.text
    server.start()
    server.machine("b").cooldown(300)
    wait_until(lambda: server.machine("a").status().cooldown)
    assert server.machine("a").problem == ""


def test_a_cooldown_set_in_an_outage_is_shared_afterwards_and_can_be_ended(server, monkeypatch):
    monkeypatch.setattr(pacing_redis, "RETRY_AFTER", 0)
    server.stop()
    server.machine("a").cooldown(7200, "api.example big")
    server.start()
    another_process = server.machine("a", rate="1/s")
    for queue in another_process, server.machine("b"):
        with pytest.raises(WaitTooLong):
            queue.wait()
    assert server.machine("b").status().cause == "api.example big"
    server.client.delete("teamwire:rate")
    assert server.machine("a").status().cooldown == 0


def test_a_hold_runs_on_after_the_servers_clock_is_set_back(server):
    server.machine("a").cooldown(700)
    saved = json.loads(server.client.get("teamwire:rate"))
    ahead = Line.load(json.dumps(saved).encode(), saved["now"] + 3600, saved["uptime"])
    ahead.uptime = ahead.now
    server.client.set("teamwire:rate", ahead.dump())
    with pytest.raises(WaitTooLong):
        server.machine("a").wait()
    assert json.loads(server.client.get("teamwire:rate"))["now"] < saved["now"] + 600


def test_no_password_is_shown(server, caplog):
    queue = server.machine("a", TEAM_REDIS_URL=server.url.replace(PASSWORD, "wrong-sesame"))
    queue.wait()
    assert queue.name == f"redis://127.0.0.1:{server.port}/0 teamwire:rate"
    assert "AuthenticationError" in caplog.text
    assert "sesame" not in caplog.text


def test_without_the_redis_package_the_file_paces(server, caplog, monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    server.machine("a").wait()
    assert delay_of(server.machine("a")) > 90
    assert "pip install redis" in caplog.text
