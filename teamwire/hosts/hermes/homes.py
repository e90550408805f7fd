"""What a Hermes home says of itself, and how to run `hermes` for it."""

import os
import re
import shlex
import shutil
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ruamel.yaml.error import YAMLError

from teamwire.core.errors import ConfigError, TeamError
from teamwire.core.processes import run_program
from teamwire.core.settings import setting_name
from teamwire.hosts.hermes.profiles import is_profile, profile_name, root_of
from teamwire.setup.documents import EnvDocument, parse_as_hermes
from teamwire.setup.teamfile import hermes_root

CONFIG = "config.yaml"
ENV = ".env"
PARKED = "gateway.parked"
LOG = "logs/agent.log"
STATE = "gateway_state.json"
MADE_BY_HERMES = ("sessions", STATE)
COMMAND_SECONDS = 180
# AGENTS_ENV would point an agent's scripts at the team file, which holds every token.
OPERATORS_OWN = ("AGENTS_ENV", "TEAMWIRE_RUN")
NOT_INSTALLED = (
    "There is no `hermes` on PATH. Install Hermes (https://github.com/NousResearch/hermes-agent), "
    "or add its folder to PATH. An agent that is not Hermes runs with `setup_team.py listen`."
)


def is_used_by_hermes(home: Path) -> bool:
    return any((home / name).exists() for name in MADE_BY_HERMES)


def setting(home: Path, name: str) -> Any:
    """The value of a dotted name in config.yaml, or None."""
    try:
        value = parse_as_hermes((home / CONFIG).read_bytes())
    except (FileNotFoundError, YAMLError, ValueError):  # Hermes too falls back on its defaults
        return None
    for key in name.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def has_model(home: Path) -> bool:
    model = setting(home, "model")
    if not isinstance(model, dict):
        return bool(model)
    has_provider = model.get("provider") not in (None, "", "auto")
    return has_provider or any(model.get(key) for key in ("default", "model", "name"))


def provider_and_key(home: Path) -> tuple[str, str]:
    """The model's provider, by its name or else its address, and the API key for it."""
    name = str(setting(home, "model.provider") or "").lower()
    env = EnvDocument(home / ENV)
    key = str(setting(home, "model.api_key") or "")
    key = re.sub(r"\$\{(\w+)\}", lambda found: env.get((found[1],)) or "", key)
    key = key or env.get((f"{setting_name(name)}_API_KEY",)) or ""
    if name not in ("", "auto", "custom"):
        return name, key
    try:
        address = urlsplit(str(setting(home, "model.base_url") or ""))
    except ValueError:
        return "", key
    return address.netloc.rpartition("@")[2].lower(), key


def typed(home: Path, arguments: str) -> str:
    """An indented line with the command that a person would type."""
    if root_of(home) == hermes_root():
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
    done = run_program(command(home, *arguments), COMMAND_SECONDS, env=environment(home))
    said = (done.output + done.errors).decode(errors="replace")
    if done.status is None:
        raise TeamError(f"`{shown}` did not finish. Run it yourself to see why.")
    if done.status:
        raise TeamError(f"`{shown}` failed. Hermes says:\n{said.strip()[-2000:]}")
    return said


def wants_one_gateway(root: Path) -> bool:
    """Such a Hermes has `gateway migrate`, which folds profiles' gateways into the root's."""
    return bool(shutil.which("hermes")) and root.is_dir() and _can_migrate(root, program())


@cache
def _can_migrate(root: Path, _program: str) -> bool:
    return bool(re.search(r"[{,]migrate[,}]", run(root, "gateway", "--help")))
