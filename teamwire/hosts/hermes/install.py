"""The plugins that go into a Hermes home, and whether the home is free for the agent's bot."""

import os
from pathlib import Path

import reaction_feedback
from teamwire.core.errors import ConfigError
from teamwire.core.version import VERSION
from teamwire.hosts.hermes.homes import CONFIG, ENV
from teamwire.hosts.hermes.profiles import root_of
from teamwire.hosts.hermes.settings import token_key
from teamwire.platforms.setup import PlatformSetup
from teamwire.setup.documents import EnvDocument
from teamwire.setup.plan import File
from teamwire.setup.record import SetupRecord
from teamwire.setup.teamfile import Agent

TEMPLATES = Path(__file__).with_name("templates")
# It tells our copy from that of the plugin's own `install`, which `remove` then puts back.
MARK = "# Written by Teamwire: apply replaces any edits.\n"


def plugin_files() -> dict[str, File]:
    reactions = f"plugins/{reaction_feedback.PLUGIN}"
    texts = {
        "plugins/teamwire/plugin.yaml": _read(TEMPLATES / "plugin.yaml").format(version=VERSION),
        "plugins/teamwire/__init__.py": _read(TEMPLATES / "plugin_init.py.txt"),
        f"{reactions}/plugin.yaml": reaction_feedback.MANIFEST + MARK,
        f"{reactions}/__init__.py": _read(Path(reaction_feedback.__file__)) + MARK,
    }
    return {name: File.of_text(text) for name, text in texts.items()}


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def refuse_another_user(home: Path) -> None:
    """In Hermes's Docker image, `docker exec` runs as root and the gateway does not."""
    config = root_of(home) / CONFIG
    owner = config.lstat().st_uid if config.exists() else 0
    if owner and not os.geteuid():
        raise ConfigError(
            f"Nothing was changed: {config} belongs to user {owner}, whose Hermes could not read "
            f"what root writes. Run this as that user, as with `docker exec --user {owner}`."
        )


def refuse_another_bot(platform: PlatformSetup, agent: Agent) -> None:
    """A home runs one bot, so replacing its token would silence one that someone may rely on."""
    token = EnvDocument(agent.home / ENV).get((token_key(agent),))
    record = SetupRecord.read(agent.home)
    we_wrote_it = any(token == change.after for change in record.changes.get(ENV, []))
    if we_wrote_it and record.team_file == str(agent.team.path):
        return
    present = platform.bot_id_in(token or "")
    ours = [one.bot_id for one in agent.team.agents if one.has_toolkit]
    if present and present not in ours:
        raise ConfigError(
            f"Nothing was changed: {agent.home} already runs another bot (id {present}), which "
            f"would go silent. To keep that bot as {agent.name}, copy its token from {ENV} there "
            f"to {agent.key('BOT_TOKEN')}. To leave that home alone, set {agent.key('HOME')}. "
            "To switch bots, run `setup_team.py apply --replace-token`."
        )
