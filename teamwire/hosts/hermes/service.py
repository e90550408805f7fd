"""The systemd or launchd service that Hermes itself writes for a gateway."""

import html
import re
import sys
from pathlib import Path

from teamwire.core.errors import ConfigError, TeamError
from teamwire.hosts.hermes import homes
from teamwire.hosts.hermes.profiles import is_profile
from teamwire.hosts.systemd import WITHOUT_A_SERVICE, linger, output_of, systemd_works, user_units
from teamwire.setup.findings import Finding

SYSTEM_UNITS = Path("/etc/systemd/system")
HOME_IN_UNIT = re.compile(r'HERMES_HOME=([^"\n]+)|<key>HERMES_HOME</key>\s*<string>(.*?)</string>')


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
            return '"PID"' in output_of("launchctl", "list", unit.stem)
        scope = self._scope() or ["--user"]
        return output_of("systemctl", *scope, "is-active", unit.name) == "active"

    def install(self) -> Finding | None:
        has_launchd = sys.platform == "darwin"
        if not has_launchd and not systemd_works():
            raise ConfigError(f"Neither systemd nor launchd runs here. {WITHOUT_A_SERVICE}")
        if self._scope():
            return None
        self._refuse_a_shared_name()
        problem = None if has_launchd else linger()
        said = homes.run(self.home, "gateway", "install", "--no-start-now", "--start-on-login")
        if not self.exists():  # some refusals exit with 0
            raise TeamError(f"Hermes installed no service:\n{said.strip()}\n{WITHOUT_A_SERVICE}")
        return problem

    def start(self) -> None:
        homes.run(self.home, "gateway", "start", *self._scope())

    def remove(self) -> None:
        homes.run(self.home, "gateway", "uninstall", *self._scope())

    def _refuse_a_shared_name(self) -> None:
        has_own_name = is_profile(self.home) or self.home == Path.home() / ".hermes"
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
        units = [
            *user_units().glob("hermes-gateway*.service"),
            *Path.home().glob("Library/LaunchAgents/ai.hermes.gateway*.plist"),
            *SYSTEM_UNITS.glob("hermes-gateway*.service"),
        ]
        for unit in filter(Path.is_file, units):
            for plain, escaped in HOME_IN_UNIT.findall(unit.read_text(errors="replace")):
                if Path(plain or html.unescape(escaped)) == self.home.resolve():
                    return unit
        return None
