"""Where each program sends its model calls, by its own settings, and how to send them by a proxy.

The settings are only read. Where they leave any doubt, the calls go unpaced, since a proxy to the
wrong address would give a key to the wrong provider.
"""

import json
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from teamwire.core.errors import ConfigError
from teamwire.core.records import Record
from teamwire.core.settings import read_env
from teamwire.core.shapes import merged, record_at, text_at, value_at

Environment = Mapping[str, str]

OPENAI = "https://api.openai.com/v1"
ANTHROPIC = "https://api.anthropic.com"
GOOGLE = "https://generativelanguage.googleapis.com"
OPENCODE_PROVIDERS = {
    "anthropic": f"{ANTHROPIC}/v1",
    "google": f"{GOOGLE}/v1beta",
    "openai": OPENAI,
    "openrouter": "https://openrouter.ai/api/v1",
}
JSON_STRING = r'("(?:\\.|[^"\\])*")'


class Untold(Exception):
    """The provider cannot be told. The text says why, as in "it uses a subscription"."""


class Detour(NamedTuple):
    """What makes a program call another address, for one run."""

    environment: dict[str, str]
    session_meta: Record = {}


class Provider(NamedTuple):
    address: str
    detour_to: Callable[[str], Detour]
    api_key: str = ""


def of_claude(environment: Environment, folder: Path) -> Provider:
    home = Path(environment.get("CLAUDE_CONFIG_DIR") or _home(environment) / ".claude")
    own = folder / ".claude"
    settings = _files(home / "settings.json", own / "settings.json", own / "settings.local.json")
    found = {**environment, **record_at(settings, "env")}
    if any(re.fullmatch("CLAUDE_CODE_USE_(BEDROCK|VERTEX|FOUNDRY)", name) for name in found):
        raise Untold("it is set to use a cloud's own API")
    address = text_at(found, "ANTHROPIC_BASE_URL")
    key = text_at(found, "ANTHROPIC_API_KEY") or text_at(found, "ANTHROPIC_AUTH_TOKEN")
    if not (address or key or settings.get("apiKeyHelper")):
        raise Untold("it has no ANTHROPIC_API_KEY, so it uses a subscription login")

    def detour_to(url: str) -> Detour:
        variables = {"ANTHROPIC_BASE_URL": url}
        # Its settings files would overrule the environment alone.
        return Detour(variables, {"claudeCode": {"options": {"settings": {"env": variables}}}})

    return Provider(address or ANTHROPIC, detour_to, key)


def of_codex(environment: Environment, folder: Path) -> Provider:
    home = Path(environment.get("CODEX_HOME") or _home(environment) / ".codex")
    given = json_variable(environment, "CODEX_CONFIG")
    settings = merged(_files(home / "config.toml"), given)
    settings = merged(settings, record_at(settings, "profiles", text_at(settings, "profile")))
    name = environment.get("MODEL_PROVIDER") or text_at(settings, "model_provider") or "openai"
    if name == "openai":
        key = text_at(_files(home / "auth.json"), "OPENAI_API_KEY")
        if not key:
            raise Untold("it has no stored API key, so it uses a subscription login")
        setting = "openai_base_url"
        address = text_at(settings, setting) or OPENAI
    else:
        provider = record_at(settings, "model_providers", name)
        key = environment.get(text_at(provider, "env_key"), "")
        setting = f"model_providers.{name}.base_url"
        address = text_at(given, setting) or text_at(provider, "base_url")
        if not address or "." in name:
            raise Untold(f"no base_url can be found for its provider {name}")
    return Provider(
        address, lambda url: Detour({"CODEX_CONFIG": json.dumps(given | {setting: url})}), key
    )


def of_gemini(environment: Environment, folder: Path) -> Provider:
    home = Path(environment.get("GEMINI_CLI_HOME") or _home(environment))
    settings = _files(home / ".gemini/settings.json", folder / ".gemini/settings.json")
    if text_at(settings, "security", "auth", "selectedType") != "gemini-api-key":
        raise Untold("its settings do not select the login by Gemini API key")
    places = folder, *folder.resolve().parents, home
    env_files = (place / name for place in places for name in (".gemini/.env", ".env"))
    nearest = next(filter(Path.is_file, env_files), None)
    try:
        found = {**(read_env(nearest) if nearest else {}), **environment}
    except ConfigError:
        raise Untold(f"{nearest} cannot be read") from None
    return Provider(
        found.get("GOOGLE_GEMINI_BASE_URL") or GOOGLE,
        lambda url: Detour({"GOOGLE_GEMINI_BASE_URL": url}),
        found.get("GEMINI_API_KEY", ""),
    )


def of_opencode(environment: Environment, folder: Path) -> Provider:
    given = json_variable(environment, "OPENCODE_CONFIG_CONTENT")
    settings = opencode_settings(environment, folder)
    name = text_at(settings, "model").partition("/")[0]
    if not name:
        raise Untold('its settings name no "model"')
    data = Path(environment.get("XDG_DATA_HOME") or _home(environment) / ".local/share")
    if value_at(_files(data / "opencode/auth.json"), name, "type") not in (None, "api"):
        raise Untold(f"it uses a subscription login for {name}")
    address = text_at(settings, "provider", name, "options", "baseURL")
    address = address or OPENCODE_PROVIDERS.get(name, "")
    address = re.sub(r"\{env:(\w+)\}", lambda found: environment.get(found[1], ""), address)
    if not address or "{" in address:
        raise Untold(f"its settings give no plain options.baseURL for the provider {name}")

    def detour_to(url: str) -> Detour:
        changed = merged(given, {"provider": {name: {"options": {"baseURL": url}}}})
        return Detour({"OPENCODE_CONFIG_CONTENT": json.dumps(changed)})

    return Provider(address, detour_to)


def of_any_program(environment: Environment, folder: Path) -> Provider:
    raise Untold("Teamwire does not know this program's settings")


def json_variable(environment: Environment, name: str) -> Record:
    try:
        return _json_object(environment.get(name) or "{}")
    except ValueError:
        raise ConfigError(f"The variable {name} is not a JSON object. Correct it.") from None


def opencode_settings(environment: Environment, folder: Path) -> Record:
    names = "opencode.json", "opencode.jsonc"
    home = Path(environment.get("XDG_CONFIG_HOME") or _home(environment) / ".config") / "opencode"
    files = [home / name for name in ("config.json", *names)]
    if named := environment.get("OPENCODE_CONFIG"):
        files.append(Path(named))
    projects = [*reversed(folder.resolve().parents), folder]
    places = [*projects, *(place / ".opencode" for place in [*projects, _home(environment)])]
    if named := environment.get("OPENCODE_CONFIG_DIR"):
        places.append(Path(named))
    files += [place / name for place in places for name in names]
    return merged(_files(*files), json_variable(environment, "OPENCODE_CONFIG_CONTENT"))


def _home(environment: Environment) -> Path:
    return Path(environment.get("HOME") or Path.home())


def _files(*paths: Path) -> Record:
    """The settings of those that exist. A later one overrules an earlier."""
    settings: Record = {}
    for path in paths:
        parse = tomllib.loads if path.suffix == ".toml" else _json_object
        try:
            settings = merged(settings, parse(path.read_text("utf-8-sig")))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            raise Untold(f"{path} cannot be read ({error.strerror})") from None
        except (ValueError, RecursionError):  # their text may quote a key
            raise Untold(f"{path} is not a {path.suffix[1:].upper()} object in UTF-8") from None
    return settings


def _json_object(text: str) -> Record:
    """These programs allow comments, and a comma after the last item."""
    for extra in r"//[^\n]*|/\*.*?\*/", r",(?=\s*[}\]])":
        text = re.sub(f"{JSON_STRING}|{extra}", lambda found: found[1] or "", text, flags=re.DOTALL)
    found = json.loads(text.strip() or "{}")
    if not isinstance(found, dict):
        raise ValueError
    return found
