"""Finds an export in a file, a folder or a zip, and gives the text of each of its files."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from teamwire.core.errors import ConfigError
from teamwire.core.text import decode_text
from teamwire.operator.words import one_line
from teamwire.report.formats import FILE_NAMES, FORMATS, HOW_TO_EXPORT

LARGEST = 512 * 2**20  # bytes of JSON, unpacked
WANTED = " or ".join(FILE_NAMES)
EXPORT_LESS = "Export one chat, or a shorter range of dates."
UNPACK_IT = "Unpack it, and name the folder."
MAC_METADATA = "._"  # how the name begins of what macOS stores beside a file
ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError)
ZIP_PASSWORD_FLAG = 1


def locate(path: Path) -> Path:
    """The path itself, or the export in that folder or one just below, if it is a single file."""
    files = _files_in(path) if path.is_dir() else [path]
    return files[0] if len(files) == 1 else path


def read_texts(path: Path) -> Iterator[tuple[Path, str]]:
    """Each file of the export, and its text."""
    files = _files_in(path) if path.is_dir() else [path]
    try:
        _check_size(sum(file.stat().st_size for file in files), path)
        for file in files:
            yield from _texts_in(file)
    except OSError as error:
        reason = error.strerror or error
        raise ConfigError(
            f"Cannot read {error.filename or path}: {reason}. Name an export's file, folder or zip."
        ) from None


def read_text(path: Path) -> str:
    """Of an export that is a single file."""
    _, text = next(read_texts(path))
    return text


def _as_text(data: bytes, path: Path) -> str:
    try:
        text = decode_text(data)
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8 text, as an export is. {HOW_TO_EXPORT}") from None
    if re.match(r"\s*<", text):
        raise _is_html(path, HOW_TO_EXPORT)
    return text


def _files_in(folder: Path) -> list[Path]:
    files = [*folder.glob("*"), *folder.glob("*/*")]
    names = [file.relative_to(folder).as_posix() for file in files]
    return [folder / name for name in _choose(names, folder)]


def _choose(names: Sequence[str], place: Path) -> list[str]:
    """Of the files in a folder or a zip, those of the export that lies nearest the top."""
    paths = {name: PurePosixPath(name.replace("\\", "/").lower()) for name in names}
    exports = {
        name: known
        for name, path in paths.items()
        for known in FORMATS.values()
        if re.fullmatch(known.file_pattern, path.name) and not path.name.startswith(MAC_METADATA)
    }
    if not exports:
        for known in FORMATS.values():
            if any(re.fullmatch(known.html_pattern, path.name) for path in paths.values()):
                raise _is_html(place, known.how_to_export)
        raise ConfigError(f"{place} holds no {WANTED}. {HOW_TO_EXPORT}")
    least_depth = min(len(paths[name].parts) for name in exports)
    nearest = sorted(name for name in exports if len(paths[name].parts) == least_depth)
    if len(nearest) > 1 and not all(exports[name].has_file_per_topic for name in nearest):
        examples = ", ".join(map(repr, nearest[:5]))
        raise ConfigError(
            f"{place} holds {len(nearest)} exports ({examples}). Name one, unpacked if need be."
        )
    return nearest


def _texts_in(path: Path) -> Iterator[tuple[Path, str]]:
    with open(path, "rb") as file:
        is_zip = file.peek(2).startswith(b"PK")
        if is_zip:
            yield from _unpack(file, path)
        else:
            yield path, _as_text(_read_within_limit(file, path.stat().st_size, path), path)


def _unpack(file: IO[bytes], path: Path) -> Iterator[tuple[Path, str]]:
    try:
        with zipfile.ZipFile(file) as archive:
            members = [archive.getinfo(name) for name in _choose(archive.namelist(), path)]
            _check_size(sum(member.file_size for member in members), path)
            for member in members:
                place = path / one_line(member.filename) if len(members) > 1 else path
                yield place, _as_text(_read_member(archive, member, path), place)
    except ZIP_FAULTS:
        raise ConfigError(f"{path} is a damaged or unusual zip. {UNPACK_IT}") from None


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> bytes:
    if member.flag_bits & ZIP_PASSWORD_FLAG:
        raise ConfigError(f"{path} has a password. {UNPACK_IT}")
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise NotImplementedError  # zipfile cannot stop the other methods at a given size
    with archive.open(member) as packed:
        return _read_within_limit(packed, member.file_size, path)


def _read_within_limit(file: IO[bytes], stated_size: int, path: Path) -> bytes:
    """A pipe states no size, so the reading has its own limit."""
    data = file.read((stated_size or LARGEST) + 1)
    _check_size(len(data), path)
    return data


def _check_size(size: int, path: Path) -> None:
    if size > LARGEST:
        raise ConfigError(
            f"{path} holds over {LARGEST // 2**20} MiB of JSON, which is the limit. {EXPORT_LESS}"
        )


def _is_html(path: Path, advice: str) -> ConfigError:
    return ConfigError(f"{path} is an HTML export. Export as JSON instead. {advice}")
