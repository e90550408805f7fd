"""What every host's service needs of the system's service manager."""

import getpass
import os
import shutil
from pathlib import Path

from teamwire.core.processes import run_program
from teamwire.operator.findings import Finding, fault

COMMAND_SECONDS = 180
WORKING_STATES = ("running", "degraded", "starting", "initializing")
WITHOUT_A_SERVICE = (
    "Run `setup_team.py up` without --service, under something that keeps it running: "
    "tmux, a container's restart policy, or your own supervisor."
)


def systemd_works() -> bool:
    return output_of("systemctl", "is-system-running") in WORKING_STATES


def user_units() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd/user"


def linger() -> Finding | None:
    """Have the user's services run while they are logged out. This also starts their systemd."""
    user = getpass.getuser()
    output_of("loginctl", "--no-ask-password", "enable-linger", user)
    if output_of("loginctl", "show-user", user, "--property=Linger", "--value") == "yes":
        return None
    return fault(
        "The service will stop when you log out, and will not start at boot.",
        f"Let your services linger:\n  sudo loginctl enable-linger {user}",
    )


def output_of(*command: str) -> str:
    if not shutil.which(command[0]):
        return ""
    return run_program(command, COMMAND_SECONDS).output.decode(errors="replace").strip()
