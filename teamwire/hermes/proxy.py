"""Sends a Hermes process through TEAM_PROXY, and keeps its password out of Hermes's logs.

Hermes takes its models' proxy from the process's variables alone, even where it serves several
profiles. The commands that it runs keep the variables that they had.
"""

import logging
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from teamwire.core.errors import ConfigError
from teamwire.core.settings import DEFAULTS, Settings, read_env
from teamwire.hermes.patches import patch_module
from teamwire.platforms.proxies import for_programs, is_loopback, team_proxy

LAUNCHERS = {
    "tools.environments.local": "_make_run_env",
    "tools.process_registry": "_sanitize_subprocess_env",
}
TELEGRAM_HOST = urlsplit(DEFAULTS["TELEGRAM_API_URL"]).hostname

_earlier: dict[str, str] = {}  # each variable that was set here, as it was before
_logins: set[str] = set()


def use_team_proxy(home: Path) -> None:
    with suppress(ConfigError):  # the gate reports a broken env file, and a send a broken address
        team = _settings_of(home)
        if proxy := team_proxy(team, os.environ):
            ours = for_programs(team, os.environ)
            for name in ours:
                _earlier.setdefault(name, os.environ.get(name, ""))
            os.environ.update(ours)
            _hide_login(proxy)
            for module, name in LAUNCHERS.items():
                patch_module(module, name, _as_before)
            patch_module("gateway.platforms.base", "should_bypass_proxy", _spare_loopback)


def _settings_of(home: Path) -> Settings:
    path = home / "scripts/agents.env"
    return Settings(path, read_env(path))


def _as_before(make: Callable[..., Mapping[str, str]], *args: Any, **kwargs: Any) -> dict[str, str]:
    """pip, for one, stops at a SOCKS proxy."""
    variables = {**make(*args, **kwargs), **_earlier}
    return {name: value for name, value in variables.items() if value or name not in _earlier}


def _spare_loopback(should_bypass: Callable[[Any], bool], hosts: Any) -> bool:
    """Hermes asks about Telegram's own host, also for a Bot API server on this machine."""
    from hermes_constants import get_hermes_home

    with suppress(ConfigError):  # a profile that is in no team
        api_url = _settings_of(Path(get_hermes_home())).value("TELEGRAM_API_URL")
        if TELEGRAM_HOST in list(hosts or ()) and is_loopback(api_url):
            return True
    return should_bypass(hosts)


def _hide_login(proxy: str) -> None:
    """Hermes logs the whole address each time that it connects."""
    make_record = logging.getLogRecordFactory()

    def make_masked_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if isinstance(record.args, tuple):
            record.args = tuple(
                each.replace(f"{login}@", "") if type(each) is str else each for each in record.args
            )
        return record

    login = urlsplit(proxy).netloc.rpartition("@")[0]
    if login and login not in _logins:
        _logins.add(login)
        logging.setLogRecordFactory(make_masked_record)
