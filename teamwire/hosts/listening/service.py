"""A listener as a service of the user's systemd."""

import os
from pathlib import Path

from teamwire.core.errors import ConfigError, TeamError
from teamwire.core.files import write_whole
from teamwire.core.processes import run_program
from teamwire.core.text import digest
from teamwire.hosts.systemd import (
    COMMAND_SECONDS,
    WITHOUT_A_SERVICE,
    linger,
    output_of,
    systemd_works,
    user_units,
)
from teamwire.setup.findings import Finding
from teamwire.setup.teamfile import Agent

UNIT = """\
# Written by Teamwire. `setup_team.py down` removes it.
[Unit]
Description=Teamwire's listener for {name}
StartLimitIntervalSec=0

[Service]
ExecStart=/bin/sh {script}
Environment={path}
StandardOutput=append:{log}
Restart=always
RestartSec=15
KillMode=mixed

[Install]
WantedBy=default.target
"""


class ListenerService:
    """See `Service`. It gets this shell's PATH, and no other variable, since one may be a key."""

    def __init__(self, agent: Agent, script: Path, log: Path) -> None:
        self._agent = agent
        self._script = script
        self._log = log
        self._name = f"teamwire-{agent.name}-{digest(str(agent.home))[:6]}"
        self._unit = user_units() / f"{self._name}.service"

    def exists(self) -> bool:
        return self._unit.is_file()

    def is_running(self) -> bool:
        is_active = "systemctl", "--user", "is-active", self._name
        return self.exists() and output_of(*is_active) == "active"

    def install(self) -> Finding | None:
        if not systemd_works():
            what = f"A service for {self._agent.name}'s listener needs systemd, which is not here."
            raise ConfigError(f"{what} {WITHOUT_A_SERVICE}")
        problem = linger()
        text = UNIT.format(
            name=self._agent.name,
            script=_quoted(str(self._script)).replace("$", "$$"),
            path=_quoted(f"PATH={os.pathsep.join(os.get_exec_path())}"),
            log=str(self._log).replace("%", "%%"),
        )
        self._log.parent.mkdir(exist_ok=True)
        write_whole(self._unit, os.fsencode(text))
        try:
            _systemctl("daemon-reload")
            _systemctl("enable", self._name)
        except TeamError:
            self._unit.unlink()  # or a plain `up` would try to use it
            raise
        return problem

    def start(self) -> None:
        _systemctl("start", self._name)

    def stop(self) -> None:
        if self.exists():
            _systemctl("stop", self._name)

    def remove(self) -> None:
        self.stop()
        _systemctl("disable", self._name)
        self._unit.unlink()
        _systemctl("daemon-reload")


def _quoted(text: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "%": "%%"})
    return f'"{text.translate(escapes)}"'


def _systemctl(*words: str) -> None:
    done = run_program(["systemctl", "--user", *words], COMMAND_SECONDS)
    if done.status != 0:
        said = done.errors.decode(errors="replace").strip()
        raise TeamError(f"`systemctl --user {words[0]}` failed: {said}\n{WITHOUT_A_SERVICE}")
