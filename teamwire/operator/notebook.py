"""What the operator's commands remember on this machine. Losing it costs only convenience."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from teamwire.core.files import write_whole

TEAMS = "teams"
PROVEN_BOTS = "proven-bots"


def known_teams() -> list[Path]:
    return [path for path in map(Path, _lines(TEAMS)) if path.is_file()]


def note_team(team_file: Path) -> None:
    _add(TEAMS, [str(team_file.resolve())])


def proven_bots() -> list[str]:
    """The ids of those that `check --live` has seen to hear a teammate."""
    return _lines(PROVEN_BOTS)


def note_proven(bot_ids: Iterable[str]) -> None:
    _add(PROVEN_BOTS, bot_ids)


def _page(name: str) -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "teamwire", name)


def _lines(name: str) -> list[str]:
    with suppress(OSError):
        return os.fsdecode(_page(name).read_bytes()).splitlines()
    return []


def _add(name: str, entries: Iterable[str]) -> None:
    known = _lines(name)
    wanted = list(dict.fromkeys([*known, *entries]))
    if wanted != known:
        with suppress(OSError):
            write_whole(_page(name), os.fsencode("\n".join(wanted) + "\n"))
