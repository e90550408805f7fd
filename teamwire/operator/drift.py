"""Compare a home with its plan, and work out the edits that would close the gap. Writes nothing."""

import json
import os
import re
import stat
from dataclasses import dataclass, field
from pathlib import Path

from teamwire.core.errors import ConfigError
from teamwire.operator import settings
from teamwire.operator.documents import TextFile, open_document
from teamwire.operator.hermes import CONFIG, ENV, SOUL
from teamwire.operator.plan import PRIVATE, READABLE, File, HomePlan
from teamwire.operator.record import RECORD, Record

ASIDE = ".before-teamwire"
BEGIN, END = (
    "<!-- teamwire:begin (apply rewrites this block; write your own text outside it) -->",
    "<!-- teamwire:end -->",
)
MARKER = re.compile(r"<!-- teamwire:(begin|end)\b")
BLOCK = re.compile(r"(\n?)<!-- teamwire:begin\b.*<!-- teamwire:end -->\n?", re.DOTALL)


@dataclass(frozen=True)
class Edit:
    """A file's content before and after. None is no file."""

    name: str
    before: File | None
    after: File | None
    details: tuple[str, ...] = ()


@dataclass
class Drift:
    home: Path
    edits: list[Edit] = field(default_factory=list)  # none if the home is as planned
    spare_folders: list[str] = field(default_factory=list)  # ours, and no longer needed
    replaceable: set[str] = field(
        default_factory=set
    )  # files that hold no secret, and that apply can write again


def read_file(path: Path) -> File | None:
    try:
        with open(path, "rb") as file:
            return File(file.read(), stat.S_IMODE(os.fstat(file.fileno()).st_mode))
    except FileNotFoundError:
        return None
    except (IsADirectoryError, NotADirectoryError):
        raise ConfigError(
            f"{path} cannot be written: it is a folder, or lies under a file. Move that away."
        ) from None


def with_block(soul: TextFile, block: str) -> str:
    """SOUL.md with our block added, replaced or, if `block` is empty, taken out."""
    if MARKER.search(block):
        raise ConfigError("A role file holds a `<!-- teamwire:` marker. Delete that line from it.")
    markers = MARKER.findall(soul.text)
    marked = f"{BEGIN}\n{block}{END}\n"
    if not markers:
        return soul.text + ("\n" if soul.text else "") + marked if block else soul.text
    found = BLOCK.search(soul.text)
    if markers != ["begin", "end"] or not found:
        raise ConfigError(
            f"{soul.path} should have one teamwire:begin line, then one teamwire:end. Delete the block."
        )
    head, tail = soul.text[: found.start()], soul.text[found.end() :]
    if block:
        return head + found[1] + marked + tail
    return head + (found[1] if tail and not head.endswith("\n") else "") + tail


class Comparison:
    def __init__(self, plan: HomePlan) -> None:
        self.plan, self.home = plan, plan.home
        self.old, self.new = Record.read(plan.home), Record(plan.team_file, sorted(plan.files))
        self.edits: list[Edit] = []

    def drift(self) -> Drift:
        self._compare_files()
        for name in (CONFIG, ENV):
            self._compare_settings(name)
        soul = TextFile(self.home / SOUL)
        self._edit_shared(SOUL, soul, with_block(soul, self.plan.soul))
        spare_folders = self._compare_folders()
        record = None if self.new == Record() else File(self.new.encode(), PRIVATE)
        self._edit(RECORD, record)
        replaceable = {name for name, file in self.plan.files.items() if file.mode != PRIVATE}
        return Drift(self.home, self.edits, spare_folders, replaceable)

    def _edit(self, name: str, after: File | None, details: tuple[str, ...] = ()) -> None:
        if (before := read_file(self.home / name)) != after:
            self.edits.append(Edit(name, before, after, details))

    def _compare_files(self) -> None:
        ours = set(self.old.files)
        for name, file in self.plan.files.items():
            present = None if name in ours else read_file(self.home / name)
            if present and present.data != file.data:
                self._set_aside(name, present)
            elif name in self.old.set_aside:
                self.new.set_aside.append(name)
            self._edit(name, file)
        for name in sorted(ours - set(self.plan.files)):
            theirs = read_file(self.home / (name + ASIDE)) if name in self.old.set_aside else None
            self._edit(name, theirs, ("your own file is back",) if theirs else ())
            if theirs:
                self._edit(name + ASIDE, None)

    def _set_aside(self, name: str, theirs: File) -> None:
        if read_file(self.home / (name + ASIDE)) not in (None, theirs):
            raise ConfigError(
                f"{self.home / name} is not Teamwire's, and {name}{ASIDE} exists too. Move one away."
            )
        self._edit(name + ASIDE, theirs, (f"your own {name}, which remove puts back",))
        self.new.set_aside.append(name)

    def _compare_settings(self, name: str) -> None:
        wanted, earlier = self.plan.settings.get(name, []), self.old.changes.get(name, [])
        if not wanted and not earlier:
            return
        document = open_document(self.home / name)
        keys = list(
            dict.fromkeys([setting.key for setting in wanted] + [change.key for change in earlier])
        )
        before = [document.get(key) for key in keys]
        if changes := settings.merge(document, wanted, earlier):
            self.new.changes[name] = changes
        moved = [
            (key, was, now)
            for key, was in zip(keys, before, strict=True)
            if (now := document.get(key)) != was
        ]
        details = tuple(
            _describe(".".join(key), was, now)
            for key, was, now in moved
            if not isinstance(was, dict)
        )
        self._edit_shared(
            name, document.file, document.text() if moved else document.file.text, details
        )

    def _edit_shared(
        self, name: str, file: TextFile, text: str, details: tuple[str, ...] = ()
    ) -> None:
        """Edit a file that the user writes in too."""
        created = name in self.old.created or not file.exists
        if created and text.strip() and self.plan.files:
            self.new.created.append(name)
        if text == file.text:
            return
        mode = (
            stat.S_IMODE(file.path.stat().st_mode)
            if file.exists
            else READABLE
            if name == SOUL
            else PRIVATE
        )
        after = File(file.encode(text), PRIVATE if name == ENV else mode)
        self._edit(name, None if created and not text.strip() else after, details)

    def _compare_folders(self) -> list[str]:
        needed = _folders(self.new.files)
        self.new.created += sorted(
            name for name in needed if name in self.old.created or not (self.home / name).exists()
        )
        return sorted((_folders(self.old.files) - needed) & set(self.old.created), reverse=True)


def _folders(files: list[str]) -> set[str]:
    return {name[: slash.start()] for name in files for slash in re.finditer("/", name)}


def _describe(name: str, before: object, after: object) -> str:
    if name.endswith("_TOKEN"):
        return f"{name}: {'removed' if after is None else 'set' if before is None else 'replaced'}"
    if after is None:
        return f"{name}: removed"
    return f"{name}: {_shown(after)}" + ("" if before is None else f" (was {_shown(before)})")


def _shown(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    return re.sub(r"//[^/@]+@", "//…@", text)  # an address may hold a password


def find_drift(plan: HomePlan) -> Drift:
    """Raises ConfigError if the home holds something that cannot be merged, such as a broken config.yaml."""
    return Comparison(plan).drift()
