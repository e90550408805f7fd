"""What a Hermes home says of itself, and how to run `hermes` for it."""

import os
import re
import shlex
import shutil
import subprocess
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from teamwire.core.errors import ConfigError, TeamError

ROOT_PROFILE = "default"
CONFIG, PARKED, LOG = "config.yaml", "gateway.parked", "logs/agent.log"
MADE_BY_HERMES = ("sessions", "gateway_state.json")
COMMAND_SECONDS = 180
# AGENTS_ENV would point an agent's scripts at the team file, which holds every token.
OPERATORS_OWN = ("AGENTS_ENV", "TEAMWIRE_RUN")
NOT_INSTALLED = (
    "There is no `hermes` on PATH. Install Hermes (https://github.com/NousResearch/hermes-agent), "
    "or add its folder to PATH. An agent that is not Hermes runs with `setup_team.py listen`."
)


def is_profile(home: Path) -> bool:
    return home.parent.name == "profiles"


def root_of(home: Path) -> Path:
    return home.parent.parent if is_profile(home) else home


def profile_name(home: Path) -> str:
    return home.name if is_profile(home) else ROOT_PROFILE


def is_usual(home: Path) -> bool:
    """Whether `hermes -p NAME` finds it."""
    return root_of(home) == Path.home() / ".hermes"


def is_used_by_hermes(home: Path) -> bool:
    return any((home / name).exists() for name in MADE_BY_HERMES)


def pause_file(home: Path) -> Path | None:
    """The file with which `hermes pause` holds this home, if there is one."""
    return next(filter(Path.exists, (home / "ESTOP", root_of(home) / "ESTOP")), None)


def setting(home: Path, name: str) -> Any:
    """The value of a dotted name in config.yaml, or None."""
    try:
        value = _parse((home / CONFIG).read_bytes())
    except (FileNotFoundError, YAMLError, ValueError):  # Hermes too falls back on its defaults
        return None
    for key in name.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


@lru_cache
def _parse(config: bytes) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.version = (1, 1)  # as Hermes reads it
    yaml.allow_duplicate_keys = True
    return yaml.load(config)


def has_model(home: Path) -> bool:
    model = setting(home, "model")
    if not isinstance(model, dict):
        return bool(model)
    has_provider = model.get("provider") not in (None, "", "auto")
    return has_provider or any(model.get(key) for key in ("default", "model", "name"))


def typed(home: Path, arguments: str) -> str:
    """An indented line with the command that a person would type."""
    if is_usual(home):
        return f"\n       hermes -p {shlex.quote(profile_name(home))} {arguments}"
    return f"\n       HERMES_HOME={shlex.quote(str(home))} hermes {arguments}"


def program() -> str:
    found = shutil.which("hermes")
    if not found:
        raise ConfigError(NOT_INSTALLED)
    return os.path.abspath(found)


def command(home: Path, *arguments: str) -> list[str]:
    # Without -p, a root's command goes to whichever profile `hermes profile use` chose.
    has_name = is_profile(home) or (home / "profiles").is_dir()
    selection = ["-p", profile_name(home)] if has_name else []
    return [program(), *selection, *arguments]


def environment(home: Path) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in OPERATORS_OWN}
    return {**inherited, "HERMES_HOME": str(home), "PYTHONUNBUFFERED": "1"}


def run(home: Path, *arguments: str) -> str:
    """Run one of Hermes's commands for a home, and return all that it said."""
    shown = typed(home, shlex.join(arguments)).strip()
    try:
        done = subprocess.run(
            command(home, *arguments),
            env=environment(home),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=COMMAND_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise TeamError(f"`{shown}` did not finish. Run it yourself to see why.") from None
    if done.returncode:
        raise TeamError(f"`{shown}` failed. Hermes says:\n{done.stdout.strip()[-2000:]}")
    return done.stdout


def wants_one_gateway(root: Path) -> bool:
    """Such a Hermes has `gateway migrate`, which folds profiles' gateways into the root's."""
    return bool(shutil.which("hermes")) and root.is_dir() and _can_migrate(root, program())


@cache
def _can_migrate(root: Path, _program: str) -> bool:
    return bool(re.search(r"[{,]migrate[,}]", run(root, "gateway", "--help")))
