"""Show the edits to a home, and carry them out: all of them or none."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from teamwire.core.errors import ConfigError, TeamError
from teamwire.core.files import make_folder, write_whole
from teamwire.operator.home.drift import Drift, Edit
from teamwire.operator.home.plan import LIBRARY, RECORD, File


def describe(drift: Drift, in_full: bool) -> Iterator[str]:
    """A line for each file, with its settings: all, or those that replace a value of the user's."""
    library = [edit for edit in drift.edits if edit.name.startswith(LIBRARY)]
    if library and in_full:
        verbs = {_verb(edit) for edit in library}
        verb = verbs.pop() if len(verbs) == 1 else "update"
        yield f"  {verb} {LIBRARY} ({len(library)} files)"
    for edit in drift.edits:
        if edit.name.startswith(LIBRARY):
            continue
        shows_all = in_full or edit.kind != "settings"
        details = [line for line in edit.details if shows_all or " (was " in line]
        if in_full or details:
            yield f"  {_verb(edit)} {edit.name}"
            yield from (f"      {line}" for line in details)


def _verb(edit: Edit) -> str:
    if edit.before is None:
        return "create"
    return "delete" if edit.after is None else "update"


def check_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise ConfigError(
            f"Cannot write in {folder}, as {nearest} is not a folder open to you. "
            "Correct that first."
        )


def _write_order(edit: Edit) -> int:
    """A new record goes first and an old one last, so that after a crash it covers all there is."""
    if edit.name != RECORD:
        return 0
    return 1 if edit.before else -1


def carry_out(drift: Drift) -> None:
    edits = sorted(drift.edits, key=_write_order)
    folders = {(drift.home / edit.name).parent for edit in edits if edit.after}
    with_parents = {path for folder in folders for path in (folder, *folder.parents)}
    missing = sorted(path for path in with_parents if not path.exists())
    started: list[Edit] = []
    try:
        for folder in missing:
            make_folder(folder)
        for edit in edits:
            started.append(edit)
            _put(drift.home, edit, edit.after, quickly=edit.name.startswith(LIBRARY))
    except (OSError, KeyboardInterrupt) as error:
        for edit in reversed(started):
            with suppress(OSError):
                _put(drift.home, edit, edit.before)
        _drop_if_empty(missing[::-1])
        if isinstance(error, KeyboardInterrupt):
            raise
        raise TeamError(
            f"Could not write in {drift.home}, so it was left as it was: {error}"
        ) from None
    _drop_if_empty([drift.home / name for name in drift.spare_folders])


def _put(home: Path, edit: Edit, file: File | None, quickly: bool = False) -> None:
    path = home / edit.name
    if edit.name.endswith(".py"):
        _drop_bytecode(path)
    if file is None:
        path.unlink(missing_ok=True)
    elif quickly:
        _write_quickly(path, file)
    else:  # the user's own files may be links into a folder of dotfiles
        write_whole(path if edit.kind == "ours" else path.resolve(), file.data, file.mode)
        path.chmod(file.mode)  # whatever the umask


def _write_quickly(path: Path, file: File) -> None:
    """No wait for the disk: there are hundreds, and apply fixes any that a power cut spoils."""
    draft = f"{path}.draft"
    with open(draft, "wb") as out:
        out.write(file.data)
        os.fchmod(out.fileno(), file.mode)
    os.replace(draft, path)


def _drop_bytecode(source: Path) -> None:
    cache = source.parent / "__pycache__"
    if cache.is_dir():
        for name in os.listdir(cache):
            if name.startswith(f"{source.stem}."):
                (cache / name).unlink(missing_ok=True)
        _drop_if_empty([cache])


def _drop_if_empty(folders: list[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
