"""Which providers an OpenClaw agent calls, and which of them the proxy can stand in front of."""

import re
from string import Template
from typing import NamedTuple

from teamwire.core.errors import ConfigError
from teamwire.core.store import Record
from teamwire.hosts.openclaw.installation import Installation
from teamwire.hosts.openclaw.settings import agent_settings
from teamwire.hosts.shapes import list_at, record_at, value_at
from teamwire.pacing.upstream import Upstream

USUAL_URLS = {"anthropic": "https://api.anthropic.com", "openai": "https://api.openai.com/v1"}
PLAIN_APIS = ("anthropic-messages", "openai-completions", "openai-responses", "ollama")


class Provider(NamedTuple):
    name: str
    has_login: bool  # as far as files show
    url: str = ""  # only if the proxy can take its place
    why_unpaced: str = ""


def providers_of(installation: Installation) -> list[Provider]:
    """That of the agent's model first, then those of its fallbacks. None if it names no model."""
    model = agent_settings(installation.settings).get("model")
    models = [value_at(model, "primary") or model, *list_at(model, "fallbacks")]
    names = [name.partition("/")[0] for name in models if isinstance(name, str) and "/" in name]
    return [_provider(installation, name) for name in dict.fromkeys(names)]


def login_command(installation: Installation) -> str:
    named = [provider.name for provider in providers_of(installation)]
    return installation.command("models", "auth", "login", "--provider", next(iter(named), "NAME"))


def _provider(installation: Installation, name: str) -> Provider:
    settings = installation.settings
    own = record_at(settings, "models", "providers", name)
    variables = record_at(settings, "env", "vars") | installation.environment
    profiles = map(record_at, record_at(settings, "auth", "profiles").values())
    logins = {str(profile.get("mode")) for profile in profiles if profile.get("provider") == name}
    key_variable = re.sub(r"\W", "_", name).upper() + "_API_KEY"
    has_key = bool(own.get("apiKey") or variables.get(key_variable) or "api_key" in logins)
    has_login = has_key or bool(logins or own.get("baseUrl"))
    if logins - {"api_key"}:
        return Provider(name, has_login, why_unpaced="it has a subscription login")
    usual_url = USUAL_URLS.get(name, "") if has_key else ""
    url = Template(str(own.get("baseUrl") or usual_url)).safe_substitute(variables)
    if problem := _obstacle(own, url):
        return Provider(name, has_login, why_unpaced=problem)
    return Provider(name, has_login, url)


def _obstacle(provider: Record, url: str) -> str:
    if not url:
        return "its settings have no baseUrl"
    request = record_at(provider, "request")
    has_own_way = request.get("proxy") or request.get("tls")
    if has_own_way or provider.get("api", PLAIN_APIS[0]) not in PLAIN_APIS:
        return "it has its own way to connect"
    if any(value_at(model, "baseUrl") for model in list_at(provider, "models")):
        return "its models have addresses of their own"
    try:
        Upstream(url)
    except ConfigError:
        return "its baseUrl is not a plain address"
    return ""
