"""Making a Hermes profile for an agent that has none. What it starts with is then the user's."""

import re
import shutil
from pathlib import Path

from dotenv import dotenv_values

from teamwire.core.errors import ConfigError, TeamError
from teamwire.core.files import write_whole
from teamwire.core.team import AGENT_NAME_PATTERN
from teamwire.hosts.hermes import homes
from teamwire.hosts.hermes.homes import CONFIG, ENV
from teamwire.hosts.hermes.profiles import is_profile, root_of
from teamwire.setup.documents import Document, EnvDocument, YamlDocument
from teamwire.setup.merging import Setting, merge
from teamwire.setup.teamfile import Agent

RESERVED_PROFILES = ("hermes", "default", "test", "tmp", "root", "sudo")
MODEL_SECTIONS = ("model", "custom_providers", "providers")
MODEL_VARIABLES = ("_API_KEY", "_BASE_URL", "HF_TOKEN")  # by their endings
# Learning spends model calls that nobody asked for.
NO_LEARNING = [Setting("memory.nudge_interval", 0), Setting("skills.creation_nudge_interval", 0)]


def needs_profile(agent: Agent) -> bool:
    home = agent.home
    can_be_profile = is_profile(home) and re.fullmatch(AGENT_NAME_PATTERN, home.name)
    if home.exists() or not can_be_profile or not shutil.which("hermes"):
        return False
    if home.name in RESERVED_PROFILES:
        raise ConfigError(
            f"Hermes reserves the profile name {home.name!r}. Rename the agent, or set "
            f"{agent.key('HOME')} to another folder (~/.hermes is Hermes's default profile)."
        )
    return True


def create_profile(home: Path) -> None:
    root = root_of(home)
    try:
        homes.run(root, "profile", "create", home.name, "--no-alias")
    except TeamError as error:
        raise TeamError(f"{error}\nCreate {home} yourself, then run apply again.") from None
    config = YamlDocument(home / CONFIG)
    merge(config, NO_LEARNING, [])
    if homes.has_model(root):
        _copy_model(root, home, config)
    _save(config)


def _copy_model(root: Path, home: Path, config: Document) -> None:
    """Never auth.json: a login's refresh token works once, so a copy would log one of them out.

    Hermes lets a profile with no login of its own use the default profile's.
    """
    sections = {name: value for name in MODEL_SECTIONS if (value := homes.setting(root, name))}
    for name, value in sections.items():
        config.set((name,), value)
    named = re.findall(r"\b[A-Z][A-Z0-9_]+\b", str(sections))  # as in `key_env` or ${NAME}
    env = EnvDocument(home / ENV)
    for name, value in dotenv_values(root / ENV, interpolate=False).items():
        if value and (name.endswith(MODEL_VARIABLES) or name in named):
            env.set((name,), value)
    _save(env)


def _save(document: Document) -> None:
    write_whole(document.file.path, document.file.encode(document.text()))
