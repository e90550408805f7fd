"""A team that `apply` has set up and whose real keepers run, for `check` and `status` to see."""

import os
import threading
from contextlib import ExitStack, contextmanager

import pytest

from teamwire.core.settings import read_env
from teamwire.keeper.host import Conversation, Host
from teamwire.keeper.keeper import Keeper
from teamwire.operator.cli import main
from teamwire.testing.discord import FakeDiscord
from teamwire.testing.telegram import FakeTelegram
from tests.support.operator_site import Site


class Gateway(Host):
    """Feeds a keeper from the chat. Its turns last until a test ends them."""

    def __init__(self, site, name, gate="full"):
        self.chat, self.bot, self.turns = site.chat, site.bots[name], []
        self.gate = gate
        self.keeper = Keeper(site.home(name) / "scripts/agents.env", self)
        self._stopping, self._pump = threading.Event(), threading.Thread(target=self._feed)
        self.keeper.start()
        self._pump.start()

    def _feed(self):
        while not self._stopping.wait(0.02):
            for update in self.chat.take_updates(self.bot):
                self.keeper.receive(self.keeper.guard.read(update), queue_people=True)

    def stop(self):
        if not self._stopping.is_set():
            self._stopping.set()
            self._pump.join()
            self.keeper.stop()

    def conversation_for(self, item):
        return Conversation("topic", None)

    def is_idle(self, conversation):
        return True

    def start(self, turn, item, text):
        self.turns.append(turn)
        return True


class RunningSite(Site):
    def __init__(self, root):
        super().__init__(root, None)
        self.gateways, self.undo = {}, ExitStack()

    def start(self, *names, gate="full"):
        self.stop(*names)
        self.gateways |= {name: Gateway(self, name, gate) for name in names}

    def stop(self, *names):
        for name in self.gateways.keys() & names:
            self.gateways[name].stop()

    def state(self, name):
        return self.home(name) / "scripts/teamwire-state" / name

    def topic(self, name):
        return read_env(self.file)[f"{name.upper()}_TOPIC_ID"]

    @contextmanager
    def used_by(self, capsys):
        """For one test, after which what was changed through `spoil` and `alter` is as it was."""
        self._capsys = capsys
        capsys.readouterr()
        with self.undo:
            yield self

    def spoil(self, path, content=None, mode=None):
        """`content` is the new text, or a pair of old and new words.

        With no content and no mode, the file is deleted.
        """
        if path.exists():
            before = path.stat()
            self.undo.callback(os.utime, path, ns=(before.st_atime_ns, before.st_mtime_ns))
            self.undo.callback(path.chmod, before.st_mode)
            self.undo.callback(path.write_bytes, path.read_bytes())
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            self.undo.callback(path.unlink)
        if isinstance(content, tuple):
            assert content[0] in path.read_text()
            content = path.read_text().replace(*content)
        if mode:
            path.chmod(mode)
        elif content is None:
            path.unlink()
        else:
            path.write_text(content)

    def append(self, path, text):
        self.spoil(path, f"{path.read_text()}{text}\n")

    def alter(self, thing, **fields):
        for name, value in fields.items():
            self.undo.callback(setattr, thing, name, getattr(thing, name))
            setattr(thing, name, value)


@contextmanager
def running_site(root, platform, *lines, start=("oak", "pine", "elm")):
    site = RunningSite(root)
    with (
        pytest.MonkeyPatch.context() as patch,
        FakeTelegram(20) if platform == "telegram" else FakeDiscord() as chat,
    ):
        patch.setenv("HOME", str(root))
        patch.setenv("PATH", str(root / "bin"))
        for name in "AGENTS_ENV", "HERMES_REAL_HOME", "FORCE_COLOR":
            patch.delenv(name, raising=False)
        if platform == "telegram":
            place = [f"TELEGRAM_GROUP_ID={chat.group_id}"]
        else:
            place = [
                f"DISCORD_CHANNEL_ID={chat.channel_id}",
                f"ELM_TOPIC_ID={chat.create_thread('elm')}",
            ]
        site.write_team(
            chat,
            f"TEAM_PLATFORM={platform}",
            f"{platform.upper()}_API_URL={chat.url}",
            *place,
            *lines,
        )
        assert main(["apply", "--env", str(site.file)]) == 0
        try:
            site.start(*start)
            yield site
        finally:
            site.stop(*site.gateways)
