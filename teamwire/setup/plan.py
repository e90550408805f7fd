"""What an agent's home should hold, as data."""

from dataclasses import dataclass, field
from pathlib import Path

from teamwire.setup.merging import Setting

LIBRARY = "scripts/lib/"
SOUL = "SOUL.md"  # where agents keep their standing instructions; ours are a block in it
PRIVATE = 0o600
EXECUTABLE = 0o700


@dataclass(frozen=True)
class File:
    data: bytes = field(repr=False)
    mode: int = PRIVATE

    @classmethod
    def of_text(cls, text: str, mode: int = PRIVATE) -> "File":
        return cls(text.encode(errors="surrogateescape"), mode)


@dataclass
class HomePlan:
    """Paths are relative to the home. An empty plan describes a home without Teamwire."""

    home: Path
    files: dict[str, File] = field(default_factory=dict)  # wholly ours
    settings: dict[str, list[Setting]] = field(default_factory=dict, repr=False)  # by their file
    soul: str = ""
    team_file: str = ""
