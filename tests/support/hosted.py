"""A team under a real `up`, in which pine has another host and the test plays oak."""

import os
import shlex
import subprocess
import sys
import textwrap
import time
from contextlib import ExitStack

import pytest

import relay_guard
from teamwire.operator.home.documents import env_value
from teamwire.operator.locks import start_time
from teamwire.testing.telegram import FakeTelegram
from tests.support.hermes import wait_until
from tests.support.teams import ROOT, ScriptTeam


class HostedTeam(ScriptTeam):
    def __init__(self, folder, chat, host, command=(), **settings):
        super().__init__(folder, chat, names=("oak", "pine"))
        self.user = folder / "user"
        self.home = folder / "pine"
        self.shared = folder / "shared"
        self.state = self.home / "scripts/teamwire-state/pine"
        for made in self.user, folder / "tmp":
            made.mkdir()
        self.environment = {
            "HOME": str(self.user),
            "TMPDIR": str(folder / "tmp"),
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
        }
        self.configure(
            OAK_HOST="command",
            OAK_HOME=folder / "oak",
            PINE_HOST=host,
            PINE_HOME=self.home,
            PINE_ROLE="programmer",
            PINE_COMMAND=env_value(shlex.join(map(str, command))) if command else None,
            TEAM_SHARED_DIR=self.shared,
            TEAM_POSTS_PER_MINUTE=600,
            **settings,
        )
        self.process = None
        self._woken = []

    def _command(self, *words):
        return [sys.executable, ROOT / "setup_team.py", "--env", self.env, *words]

    def operate(self, *words):
        """Its exit code and its output, on one line."""
        done = subprocess.run(
            self._command(*words), env=self.environment, capture_output=True, text=True, timeout=300
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done.returncode, " ".join((done.stdout + done.stderr).split())

    def up(self):
        with (self.folder / "up.log").open("w") as log:
            self.process = subprocess.Popen(
                self._command("up", "pine"), env=self.environment, stdout=log, stderr=log
            )
        wait_until(
            lambda: "logs follow" in self.output or self.process.poll() is not None, 400, "up"
        )
        assert "pine is up" in self.output, self.output

    def down(self):
        if self.process:
            self.process.terminate()
            self.process.wait(120)
            print(self.output)
            assert "Traceback" not in self.output
            self.process = None

    @property
    def output(self):
        return (self.folder / "up.log").read_text()

    def ask(self, text, **options):
        return self.send("oak", "pine", text, turn_id="new", **options)

    def hear(self):
        """The verdict on the next message that wakes oak."""

        def woken():
            guard = relay_guard.Guard(relay_guard.Team(self.env, "oak"))
            verdicts = map(guard.check, self.chat.take_updates(self.bots["oak"]))
            self._woken += [each for each in verdicts if each.action == "wake"]
            return self._woken

        return wait_until(woken, 240, "word from pine").pop(0)

    def result_of(self, text):
        self.ask(text)
        return self.hear().text

    def posts(self, words):
        """Those of pine's that hold these words."""
        is_telegram = isinstance(self.chat, FakeTelegram)
        author, text = ("from", "text") if is_telegram else ("author", "content")
        mine = [m for m in self.chat.messages if str(m[author]["id"]) == str(self.bots["pine"].id)]
        return [message for message in mine if words in message.get(text, "")]

    def post_with(self, words):
        return wait_until(lambda: self.posts(words), 240, f"a post with {words!r}")[-1]


@pytest.fixture
def hosted(tmp_path):
    """Makes a `HostedTeam`. Call its `up`."""
    with ExitStack() as stack:

        def make(host, command=(), chat=FakeTelegram, **settings):
            team = HostedTeam(tmp_path, stack.enter_context(chat()), host, command, **settings)
            stack.callback(team.down)
            return team

        yield make


class Listening:
    def __init__(self, command, folder, env=None):
        self.log_file = folder / f"listener-{time.monotonic_ns()}.log"
        env = env or {"HOME": str(folder), "PATH": os.defpath, "LANG": "C.UTF-8"}
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)
        wait_until(
            lambda: "Listening" in self.log or self.process.poll() is not None, 400, "the listener"
        )

    @property
    def log(self):
        return self.log_file.read_text()

    def stop(self):
        self.process.terminate()
        exit_code = self.process.wait(60)
        assert "Traceback" not in self.log, self.log
        assert "standin" not in self.log, self.log  # every token holds that word
        return exit_code


@pytest.fixture
def launch(tmp_path):
    with ExitStack() as stack:

        def start(*command, env=None):
            listener = Listening(command, tmp_path, env)
            stack.callback(listener.stop)
            return listener

        yield start


PATCHED_LISTENER = f"""
import os, sys
sys.path.insert(0, {str(ROOT)!r})
from teamwire.handoffs.journal import Journal
from teamwire.keeper.keeper import Keeper
from teamwire.listener import program
from teamwire.listener.acp import quirks
from teamwire.listener.command import Command
from teamwire.listener.openclaw import exchange
from teamwire.operator.cli import main
from teamwire.protocol.records import Cancel
{{}}
main(sys.argv[1:])
"""


@pytest.fixture
def patched(team, launch):
    """Starts a listener that runs some code first."""

    def start(code, *arguments, team=team):
        script = PATCHED_LISTENER.format(textwrap.dedent(code))
        words = "--env", team.env, "listen", "--as", "pine", *arguments
        return launch(sys.executable, "-c", script, *words, env=getattr(team, "environment", None))

    return start


def is_running(pid):
    return start_time(int(pid)) is not None
