"""Where Hermes keeps its profiles. The plugin needs this too, so it imports nothing of set-up."""

from pathlib import Path

ROOT_PROFILE = "default"
PAUSE_FILE = "ESTOP"
CANNOT_ATTACH = "Teamwire cannot stand in front of this Hermes"  # `check` finds it in the log


def is_profile(home: Path) -> bool:
    return home.parent.name == "profiles"


def root_of(home: Path) -> Path:
    return home.parent.parent if is_profile(home) else home


def profile_name(home: Path) -> str:
    return home.name if is_profile(home) else ROOT_PROFILE


def pause_file(home: Path) -> Path | None:
    """The file with which `hermes pause` holds this home, if there is one."""
    return next(filter(Path.exists, (home / PAUSE_FILE, root_of(home) / PAUSE_FILE)), None)
