"""Runs real Hermes gateways, offline, against the stand-ins."""

import json
import os
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
from dotenv import set_key
from ruamel.yaml import YAML

from teamwire.testing.telegram import FakeTelegram
from tests.support.standins.model import KEY_PREFIX, MODEL_NAME

TESTS = Path(__file__).resolve().parents[1]
HERMES = Path(
    os.environ.get("TEAMWIRE_HERMES") or TESTS.parent / ".venv-hermes/bin/hermes"
).absolute()
READY = "Press Ctrl+C to stop"
# That thread races with the loading of a profile's adapter, and only `up` would ask for it again.
NO_WARM_UP = {"HERMES_STARTUP_WARMUP_TIMEOUT": "0"}
# After 0.19, Hermes serves every profile from one gateway, which has a control socket.
IS_NEWER = any(HERMES.parent.parent.glob("lib/*/site-packages/gateway/control_socket.py"))

# For a whole module: `pytestmark = HERMES_MARKS`.
HERMES_MARKS = [
    pytest.mark.hermes,
    pytest.mark.skipif(
        not HERMES.exists(),
        reason=f"no Hermes at {HERMES}: use ./run test --all, or set TEAMWIRE_HERMES",
    ),
]
newer_only = pytest.mark.skipif(not IS_NEWER, reason="needs a Hermes after 0.19")
older_only = pytest.mark.skipif(IS_NEWER, reason="is about Hermes 0.19")


def needs_hermes(test):
    for mark in HERMES_MARKS:
        test = mark(test)
    return test


def wait_until(condition, timeout=120, what="the condition"):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s in vain for {what}.")
        time.sleep(0.05)
    return value


def _merge(settings, changes):
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(settings.get(key), dict):
            _merge(settings[key], value)
        else:
            settings[key] = value


def merge_config(home, changes):
    path, yaml = Path(home, "config.yaml"), YAML()
    yaml.preserve_quotes = True
    settings = (yaml.load(path) if path.exists() else None) or {}
    _merge(settings, changes)
    yaml.dump(settings, path)


def merge_env(home, **values):
    path = Path(home, ".env")
    path.touch(mode=0o600)
    for key, value in values.items():
        set_key(path, key, str(value), quote_mode="never")


def _point_at_telegram(home, chat):
    # A public fallback address stops Hermes from asking DNS-over-HTTPS for one.
    # The switch keeps it undialled.
    extra = {
        "base_url": f"{chat.url}/bot",
        "base_file_url": f"{chat.url}/file/bot",
        "fallback_ips": ["149.154.167.220"],
    }
    merge_config(home, {"platforms": {"telegram": {"extra": extra}}})
    merge_env(home, HERMES_TELEGRAM_DISABLE_FALLBACK_IPS=1)


def _point_at_discord(home, chat):
    assert chat.gateway_url, (
        "Hermes needs Discord's socket too: `with FakeDiscord() as chat, DiscordGateway(chat):`"
    )
    Path(user_home_of(home), "discord-standin.urls").write_text(f"{chat.url}\n{chat.gateway_url}\n")


def user_home_of(home):
    """The folder that holds `.hermes`, if the home is inside one, else the home's parent."""
    home = Path(home).resolve()
    return next((path for path in home.parents if path.name == ".hermes"), home).parent


def offline_environment(user_home):
    """For any process that may start Hermes: a home of its own, and no host but loopback."""
    assert user_home != Path.home().resolve(), "Give the gateway a home in a temporary folder."
    return {
        "HOME": str(user_home),
        "PATH": "/usr/bin:/bin",
        "LANG": "C.UTF-8",
        "PYTHONPATH": str(TESTS / "support/standins/offline"),
        "PYTHONUNBUFFERED": "1",
        "TEAMWIRE_OFFLINE_HOME": str(user_home),
        "TEAMWIRE_HERMES_QUEUE": os.environ.get("TEAMWIRE_HERMES_QUEUE", ""),
        # Below pytest, Hermes takes a database in $HOME/.hermes for a user's real one.
        "HERMES_STATE_DB_GUARD_BYPASS": "1",
    }


def keep_root_offline(home):
    """What a home with no bot and no model needs, so that its gateway fetches nothing."""
    Path(home, "cache").mkdir(parents=True, exist_ok=True)
    security = {"tirith_enabled": False, "allow_lazy_installs": False}
    merge_config(home, {"security": security, "model_catalog": {"enabled": False}})
    # Hermes fetches these two lists unless it has a fresh copy that is not empty.
    Path(home, "models_dev_cache.json").write_text('{"none": {"models": {}}}')
    Path(home, "cache/openrouter_model_metadata.json").write_text('{"none": {}}')


def keep_offline(home, agent, model, chat):
    """Add to a home only what keeps its gateway offline and points it at the stand-ins."""
    keep_root_offline(home)
    provider = {
        "provider": "custom",
        "default": MODEL_NAME,
        "base_url": model.url,
        "api_key": KEY_PREFIX + agent,
        "context_length": 128000,
    }
    merge_config(home, {"model": provider})
    (_point_at_telegram if isinstance(chat, FakeTelegram) else _point_at_discord)(home, chat)


def choose_api_mode(home, agent, model, api_mode):
    """After `keep_offline`. Hermes takes any mode only from a provider that has a name."""
    url = model.origin if api_mode == "anthropic_messages" else model.url
    named = {"name": agent, "base_url": url, "api_key": KEY_PREFIX + agent, "api_mode": api_mode}
    provider = {"provider": f"custom:{agent}", "base_url": url}
    merge_config(home, {"custom_providers": [named], "model": provider})


def stock_home(home, bot, model, chat, allowed_users):
    """A home without Teamwire, whose gateway listens to the given ids."""
    keep_offline(home, bot.name, model, chat)
    platform = "TELEGRAM" if isinstance(chat, FakeTelegram) else "DISCORD"
    allowed = ",".join(map(str, allowed_users))
    merge_env(home, **{f"{platform}_BOT_TOKEN": bot.token, f"{platform}_ALLOWED_USERS": allowed})
    return home


def _read(path):
    return path.read_text(errors="replace") if path.exists() else ""


class Gateway:
    """`hermes gateway run` for one home. A `with` block starts it, waits for it, and stops it.

    Teammates share a HOME. `env` adds variables. It can be started again after `stop` or `kill`.
    """

    def __init__(self, home, env=None):
        self.home = Path(home).resolve()
        self.user_home = user_home_of(home)
        self.env = (
            offline_environment(self.user_home)
            | {"HERMES_HOME": str(self.home)}
            | NO_WARM_UP
            | (env or {})
        )
        self.process = None
        self._earlier_starts = 0

    def start(self):
        self._earlier_starts = self._starts()
        with open(self.home / "gateway.out", "ab") as output:
            self.process = subprocess.Popen(
                [HERMES, "gateway", "run"],
                env=self.env,
                cwd=self.env["HOME"],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        return self

    def wait_ready(self, timeout=180):
        def is_ready():
            assert self.process.poll() is None, (
                f"The gateway of {self.home.name} ended:\n{self.log()[-4000:]}"
            )
            return self._starts() > self._earlier_starts

        wait_until(is_ready, timeout, f"the gateway in {self.home} to be ready")
        return self

    def stop(self, timeout=30):
        """Shut down as a service manager would."""
        if self.process:
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(timeout)
        self.kill()

    def kill(self):
        """End at once, as a crash would."""
        if self.process:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None

    def log(self):
        """The process's own output, and the logs of its home and of the profiles below it."""
        patterns = "gateway.out", "logs/gateway.log", "logs/agent.log", "profiles/*/logs/*.log"
        return "".join(_read(path) for pattern in patterns for path in self.home.glob(pattern))

    def is_connected(self, profile):
        """Whether this gateway, which serves several, has connected that profile's bot."""
        state = json.loads(_read(self.home / "gateway_state.json") or "{}")
        links = state.get("platforms", {}).items()
        states = [link["state"] for name, link in links if name.startswith(f"{profile}:")]
        return state.get("pid") == self.process.pid and states == ["connected"]

    def refused_hosts(self):
        return set(_read(self.user_home / "refused-hosts.log").split())

    def _starts(self):
        return _read(self.home / "logs/gateway.log").count(READY)

    def __enter__(self):
        try:
            return self.start().wait_ready()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, error_type, *_):
        if error_type:
            print(f"--- the end of {self.home.name}'s log ---\n{self.log()[-4000:]}")
        self.stop()


@contextmanager
def gateways(homes, env=None):
    """Start a gateway for each home, all at once, and give the list when all are ready."""
    # A user may have only one gateway for unrelated homes, going by a lock in this folder.
    team = [Gateway(home, {"HERMES_GATEWAY_LOCK_DIR": str(home)} | (env or {})) for home in homes]
    with ExitStack() as stack:
        for gateway in team:
            stack.push(gateway).start()
        yield [gateway.wait_ready() for gateway in team]
