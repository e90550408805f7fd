"""The systemd or launchd service that Hermes itself writes for a gateway."""

import getpass
import html
import os
import re
import shutil
import sys
from pathlib import Path

from teamwire.core.errors import ConfigError, TeamError
from teamwire.core.processes import run_program
from teamwire.hosts.hermes import homes
from teamwire.hosts.hermes.profiles import is_profile
from teamwire.setup.findings import Finding, fault

SYSTEM_UNITS = Path("/etc/systemd/system")
HOME_IN_UNIT = re.compile(r'HERMES_HOME=([^"\n]+)|<key>HERMES_HOME</key>\s*<string>(.*?)</string>')
SYSTEMD_WORKS = ("running", "degraded", "starting", "initializing")
WITHOUT_A_SERVICE = (
    "Run `setup_team.py up` without --service, under something that keeps it running: "
    "tmux, a container's restart policy, or your own supervisor."
)


class GatewayService:
    def __init__(self, home: Path) -> None:
        self.home = home

    def exists(self) -> bool:
        return self._unit() is not None

    def is_running(self) -> bool:
        unit = self._unit()
        if not unit:
            return False
        if unit.suffix == ".plist":
            return '"PID"' in _output("launchctl", "list", unit.stem)
        scope = self._scope() or ["--user"]
        return _output("systemctl", *scope, "is-active", unit.name) == "active"

    def install(self) -> Finding | None:
        has_launchd = sys.platform == "darwin"
        if not has_launchd and _output("systemctl", "is-system-running") not in SYSTEMD_WORKS:
            raise ConfigError(f"Neither systemd nor launchd runs here. {WITHOUT_A_SERVICE}")
        if self._scope():
            return None
        self._refuse_a_shared_name()
        problem = None if has_launchd else _linger()  # first, since it starts the user's systemd
        said = homes.run(self.home, "gateway", "install", "--no-start-now", "--start-on-login")
        if not self.exists():  # some refusals exit with 0
            raise TeamError(f"Hermes installed no service:\n{said.strip()}\n{WITHOUT_A_SERVICE}")
        return problem

    def start(self) -> None:
        homes.run(self.home, "gateway", "start", *self._scope())

    def remove(self) -> None:
        homes.run(self.home, "gateway", "uninstall", *self._scope())

    def _refuse_a_shared_name(self) -> None:
        has_own_name = is_profile(self.home) or homes.is_usual(self.home)
        if not has_own_name and not homes.wants_one_gateway(self.home):
            raise ConfigError(
                f"This Hermes would put the service of {self.home} in place of that of ~/.hermes, "
                f"since it is not a profile. {WITHOUT_A_SERVICE}"
            )

    def _scope(self) -> list[str]:
        unit = self._unit()
        return ["--system"] if unit and unit.parent == SYSTEM_UNITS else []

    def _unit(self) -> Path | None:
        """Found by the home that it names, since each Hermes has its own rule for file names."""
        config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        units = [
            *config.glob("systemd/user/hermes-gateway*.service"),
            *Path.home().glob("Library/LaunchAgents/ai.hermes.gateway*.plist"),
            *SYSTEM_UNITS.glob("hermes-gateway*.service"),
        ]
        for unit in filter(Path.is_file, units):
            for plain, escaped in HOME_IN_UNIT.findall(unit.read_text(errors="replace")):
                if Path(plain or html.unescape(escaped)) == self.home.resolve():
                    return unit
        return None


def _linger() -> Finding | None:
    user = getpass.getuser()
    _output("loginctl", "--no-ask-password", "enable-linger", user)
    if _output("loginctl", "show-user", user, "--property=Linger", "--value") == "yes":
        return None
    return fault(
        "The service will stop when you log out, and will not start at boot.",
        f"Let your services linger:\n  sudo loginctl enable-linger {user}",
    )


def _output(*command: str) -> str:
    if not shutil.which(command[0]):
        return ""
    return run_program(command, homes.COMMAND_SECONDS).output.decode(errors="replace").strip()
