"""A team file in a temporary folder, and the operator's command run on it."""

import os
import subprocess
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

from teamwire.core.settings import read_env
from teamwire.operator.cli import main
from teamwire.testing.telegram import FakeTelegram

ROLES = {"oak": "dispatcher", "pine": "designer", "elm": "programmer"}


class Site:
    """The operator's machine: `root` is their home folder."""

    def __init__(self, root, capsys):
        self.root, self._capsys = root, capsys
        self.file = root / "agents.env"
        self.chat, self.bots = None, {}

    def write_team(self, chat, *lines):
        self.chat = chat
        self.bots = {name: chat.add_bot(name) for name in ROLES}
        self.file.write_text("# Our team\nTEAM_AGENTS=oak,pine,elm  # three\nTEAM_HUMANS=42,43\n")
        for name, bot in self.bots.items():
            self.add(f"{name.upper()}_BOT_TOKEN={bot.token}", f"{name.upper()}_ROLE={ROLES[name]}")
        self.add(*lines)

    def add(self, *lines):
        with open(self.file, "a") as file:
            file.writelines(f"{line}\n" for line in lines)

    def run(self, *arguments, expect=0):
        """Returns all that it printed, which never holds a token."""
        code = main([*arguments, "--env", str(self.file)])
        output = "".join(self._capsys.readouterr())
        assert code == expect, output
        assert not any(bot.token in output for bot in self.bots.values())
        return output

    def refuses(self, *arguments, expect=2):
        before = self.snapshot()
        output = self.run(*arguments, expect=expect)
        assert self.snapshot() == before
        return output

    def home(self, name):
        return self.root / ".hermes/profiles" / name

    def put(self, name, file, content):
        path = self.home(name) / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def config(self, name):
        yaml = YAML(typ="safe", pure=True)
        yaml.version = (1, 1)  # as Hermes reads it
        return yaml.load(self.home(name) / "config.yaml")

    def env(self, name, file=".env"):
        return read_env(self.home(name) / file)

    def snapshot(self, folder=None):
        return {
            path: path.is_file() and path.read_bytes() for path in (folder or self.root).rglob("*")
        }

    def script(self, name, script, *arguments, stdin="", env=None):
        command = [self.home(name) / "scripts" / script, *arguments]
        env = {"PATH": os.defpath, **(env or {})}
        done = subprocess.run(
            command, input=stdin, capture_output=True, text=True, env=env, cwd="/", timeout=120
        )
        return SimpleNamespace(code=done.returncode, output=done.stdout + done.stderr)


@pytest.fixture
def bare_site(tmp_path, monkeypatch, capsys):
    """No team file yet, and no Hermes on PATH."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    for name in "AGENTS_ENV", "HERMES_HOME", "XDG_STATE_HOME":
        monkeypatch.delenv(name, raising=False)
    return Site(tmp_path, capsys)


@pytest.fixture
def site(bare_site):
    with FakeTelegram() as chat:
        bare_site.write_team(
            chat, f"TELEGRAM_GROUP_ID={chat.group_id}", f"TELEGRAM_API_URL={chat.url}"
        )
        yield bare_site
