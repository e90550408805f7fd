"""`up`, `down` and `logs` with real Hermes, as an operator would use them."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import pytest

from send_to_agent import read_env
from teamwire.demo.telegram import FakeTelegram
from teamwire.hosts import processes
from tests.hermes import (
    HERMES,
    HERMES_MARKS,
    IS_NEWER,
    Gateway,
    keep_offline,
    keep_root_offline,
    merge_config,
    newer_only,
    offline_environment,
    older_only,
    stock_home,
    wait_until,
)
from tests.standins.model import FakeModel
from tests.teams import PERSON, ROOT
from tests.test_hermes_team import steps, tool

pytestmark = HERMES_MARKS


class Machine:
    """An operator's machine with Hermes on it, and a team file that `init` wrote."""

    def __init__(self, folder, stack, script, agents):
        self.folder, self.root, self._stack = folder, folder / ".hermes", stack
        self.chat = stack.enter_context(FakeTelegram())
        self.model = stack.enter_context(FakeModel(script))
        self.bots = {name: self.chat.add_bot(name) for name in re.findall(r"(\w+):", agents)}
        self.homes = {name: self.root / "profiles" / name for name in self.bots}
        self.env = offline_environment(folder) | {"PATH": f"{HERMES.parent}:/usr/bin:/bin"}
        self.command = [sys.executable, ROOT / "setup_team.py", "--env", folder / "agents.env"]
        self._ups = 0
        stack.callback(self._kill_gateways)
        keep_root_offline(self.root)
        flags = f"--group={self.chat.group_id} --humans {PERSON} --api-url {self.chat.url}"
        tokens = "\n".join(bot.token for bot in self.bots.values())
        self.run("init", "--agents", agents, "--tokens", "-", *flags.split(), stdin=tokens)
        with open(folder / "agents.env", "a") as team_file:
            team_file.write("TEAM_RATE=20/s\n")

    def run(self, *arguments, expect=0, stdin=""):
        return self._run([*self.command, *arguments], expect, stdin)

    def hermes(self, *arguments):
        return self._run([HERMES, *arguments], 0, "")

    def _run(self, command, expect, stdin):
        done = subprocess.run(
            command, env=self.env, input=stdin, capture_output=True, text=True, timeout=300
        )
        output = done.stdout + done.stderr
        assert done.returncode == expect and "Traceback" not in done.stderr, output
        assert not any(bot.token in output for bot in self.bots.values())
        return output

    def choose_models(self):
        for name, home in self.homes.items():
            keep_offline(home, name, self.model, self.chat)

    def up(self, *arguments):
        """Start `up`, and wait until all its agents are up. `said` gives its output so far."""
        self._ups += 1
        path = self.folder / f"up-{self._ups}.out"
        with path.open("w") as output:
            up = subprocess.Popen(
                [*self.command, "up", *arguments], env=self.env, stdout=output, stderr=output
            )
        up.said = path.read_text
        self._stack.callback(lambda: (up.kill(), up.wait(), print(up.said()[-5000:])))
        wait_until(lambda: "logs follow" in up.said() or up.poll() is not None, 240, "up")
        assert "All are up" in up.said()
        return up

    def by_hand(self, home):
        return self._stack.enter_context(Gateway(home))

    def gateways(self):
        """The id of each gateway's process, by the name of its home."""
        found = map(processes.holder, self.root.rglob("gateway.lock"))
        return {process.lock.parent.name: process.pid for process in found if process}

    def _kill_gateways(self):
        for process in filter(None, map(processes.holder, self.root.rglob("teamwire-up.lock"))):
            process.send(signal.SIGKILL)

    def agents(self, field="keeper"):
        agents = json.loads(self.run("status", "--json"))["agents"]
        return {agent["name"]: agent[field] for agent in agents}

    def say(self, text, to):
        topic = read_env(self.folder / "agents.env")[f"{to.upper()}_TOPIC_ID"]
        self.chat.say(PERSON, text, topic=int(topic))

    def wait_for_post(self, words):
        wait_until(
            lambda: any(words in post.get("text", "") for post in self.chat.messages), 180, words
        )


def ask_pine(call):
    if call.agent == "pine":
        return "It is built."
    if "Result" in call.last_user:
        return "All done."
    return steps(call, tool("pine", "Build the page"), "Asked.")


@pytest.fixture
def machine(tmp_path):
    with ExitStack() as stack:

        def make(script=ask_pine, agents="oak:dispatcher,pine:programmer", folder=tmp_path):
            return Machine(folder, stack, script, agents)

        yield make


def test_init_and_up_take_four_agents_through_a_task_in_seven_turns(machine):
    order = {"New task": "ash", "Result from ash": "pine", "Result from pine": "elm"}

    def script(call):
        if call.agent != "oak":
            return steps(call, tool("oak", "Here it is."), tool("oak", "Thanks!"), "Thanks, oak!")
        for heard, peer in order.items():
            if heard in call.last_user:
                return steps(call, tool(peer, "Do your part."), f"Thanks, @{peer}_bot!")
        return "The page is finished. Thanks @elm_bot!"

    here = machine(script, "oak:dispatcher,ash:designer,pine:programmer,elm:tester")
    refusal = here.run("up", expect=2)
    assert all(f"hermes -p {name} model" in refusal for name in here.bots) and not here.gateways()
    assert here.run("check", expect=1).count("No model was chosen") == 4
    here.choose_models()
    up = here.up()
    assert set(here.gateways()) == ({".hermes"} if IS_NEWER else set(here.bots))
    assert up.said().count("connected, with the full gate") == 4

    here.say("New task: a page that generates random passwords", to="oak")
    here.wait_for_post("The page is finished")
    calls = len(here.model.calls)
    time.sleep(5)
    assert f"(process {up.pid})" in here.run("up", expect=2)
    assert "No faults" in here.run("check")
    assert " ".join(call.agent for call in here.model.turns) == "oak ash oak pine oak elm oak"
    assert len(here.model.calls) == calls
    assert re.search(r"^elm +\| ", up.said(), re.M)
    assert re.search(r"^elm +\| ", here.run("logs", "elm"), re.M)

    up.send_signal(signal.SIGINT)
    assert up.wait(120) == 0 and not here.gateways()
    assert "Nothing of this team is running" in here.run("down")


def test_a_killed_gateway_finishes_its_work_and_a_killed_up_doubles_nothing(machine):
    killed = threading.Event()

    def script(call):
        if call.agent == "pine":
            killed.wait(120)
        return ask_pine(call)

    here = machine(script)
    here.run("apply")
    here.choose_models()
    up = here.up()
    here.say("New task", to="oak")
    here.wait_for_post("Asked")
    wait_until(lambda: any(call.agent == "pine" for call in here.model.calls))
    os.kill(here.gateways()[".hermes" if IS_NEWER else "pine"], signal.SIGKILL)
    killed.set()
    here.wait_for_post("All done")
    assert "died of signal 9" in up.said()

    wait_until(lambda: up.said().count("oak is up") == (2 if IS_NEWER else 1))
    ups_so_far = up.said().count("oak is up")
    here.say("/restart", to="oak")
    wait_until(lambda: up.said().count("oak is up") > ups_so_far)
    assert "asked for a restart" in up.said()

    wait_until(lambda: set(here.agents().values()) == {"full"})
    before = here.gateways()
    up.kill()
    up.wait()
    second = here.up()
    assert "running already" in second.said() and here.gateways() == before
    second.kill()
    second.wait()
    here.run("down")
    assert not here.gateways()


def test_a_gateway_started_by_hand_is_used_and_restarted_only_for_a_change(machine):
    here = machine(agents="oak:peer")
    here.run("apply")
    here.choose_models()
    by_hand = here.by_hand(here.root if IS_NEWER else here.homes["oak"])
    up = here.up()
    up.terminate()
    assert up.wait(60) == 0 and "did not start it" in up.said()
    assert list(here.gateways().values()) == [by_hand.process.pid]

    with open(here.folder / "agents.env", "a") as team_file:
        team_file.write("TEAM_TASK_BUDGET=5\n")
    assert "A gateway is running for oak without these changes" in here.run("apply")
    up = here.up()
    assert "Restarting" in up.said() and by_hand.process.poll() is not None
    assert "No faults" in here.run("check")
    here.run("down")
    assert up.wait(10) == 0 and not here.gateways()


def start_a_strangers_gateway(here):
    """One gateway, from the root, for a profile that is in no team."""
    here.hermes("profile", "create", "diary", "--no-alias")
    bot = here.chat.add_bot("diary")
    stock_home(here.root / "profiles/diary", bot, here.model, here.chat, [PERSON])
    merge_config(here.root, {"gateway": {"multiplex_profiles": True}})
    return here.by_hand(here.root)


@newer_only
def test_a_shared_gateway_takes_up_the_team_and_lets_it_go_without_a_restart(machine):
    here = machine()
    gateway = start_a_strangers_gateway(here)
    assert "teammates may wake nobody" in here.run("apply")
    here.choose_models()
    wait_until(lambda: gateway.is_connected("oak"))
    assert "not loaded yet" in here.run("check", expect=1)
    up = here.up()
    here.say("New task", to="oak")
    here.wait_for_post("All done")

    here.hermes("-p", "pine", "gateway", "stop")
    here.hermes("-p", "default", "pause")
    wait_until(lambda: here.agents() == {"oak": "full", "pine": "stopped"})
    assert here.agents("host_paused") == {"oak": True, "pine": True}
    checked = here.run("check", expect=1)
    assert checked.count("parked") == 1 and "hermes -p default resume" in checked
    here.hermes("-p", "default", "resume")

    assert "For diary, the shared gateway goes on" in here.run("down")
    wait_until(lambda: set(here.agents().values()) == {"stopped"})
    assert up.wait(10) == 0 and gateway.is_connected("diary")
    up = here.up("pine")
    assert here.agents() == {"oak": "stopped", "pine": "full"}
    assert here.gateways() == {".hermes": gateway.process.pid}


@newer_only
def test_check_says_why_the_plugin_is_absent_and_its_fixes_work(machine):
    here = machine(agents="oak:peer,pine:peer,elm:peer")
    here.run("apply")
    here.choose_models()
    merge_config(here.homes["oak"], {"plugins": {"load_timeout_seconds": 0.001}})
    merge_config(here.homes["pine"], {"plugins": {"isolation": "host"}})
    (here.homes["elm"] / "plugins/teamwire/__init__.py").write_text("import no_such_module\n")
    here.by_hand(here.root)
    causes = "(?s)took too long.*plugins.isolation: host.*no_such_module"
    assert re.search(causes, here.run("check", expect=1))
    assert "Delete plugins.isolation" in here.run("up", expect=2)

    merge_config(here.homes["oak"], {"plugins": {"load_timeout_seconds": 60}})
    config = here.homes["pine"] / "config.yaml"
    config.write_text(re.sub(r" *isolation: host\n", "", config.read_text()))
    here.up()
    assert "No faults" in here.run("check")


@older_only
def test_a_multiplexer_that_cannot_load_the_plugin_is_named_and_not_doubled(machine):
    here = machine(agents="oak:peer")
    here.run("apply")
    here.choose_models()
    gateway = start_a_strangers_gateway(here)
    assert "loads plugins only from that home" in here.run("check", expect=1)
    assert "multiplex_profiles to false" in here.run("up", expect=2)
    assert "Could not stop oak alone" in here.run("down", expect=1)
    assert here.gateways() == {".hermes": gateway.process.pid}

    merge_config(here.root, {"gateway": {"multiplex_profiles": False}})
    gateway.stop()
    gateway.start().wait_ready()
    here.up()
    assert set(here.gateways()) == {".hermes", "oak"}
