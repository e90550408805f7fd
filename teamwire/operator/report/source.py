"""Finds an export in a file, a folder or a zip, and gives its text."""

import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from teamwire.core.errors import ConfigError
from teamwire.core.text import decode_text
from teamwire.operator.report.formats import FILE_NAMES, HOW_TO_EXPORT, HTML_FILE_NAMES

LARGEST = 512 * 2**20  # bytes of JSON, unpacked
WANTED = " or ".join(FILE_NAMES)
EXPORT_LESS = "Export one chat, or a shorter range of dates."
UNPACK_IT = f"Unpack it, and name its {WANTED}."
ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError)
ZIP_PASSWORD_FLAG = 1


def locate(path: Path) -> Path:
    """The file to read: the path itself, or the export in that folder or one just below."""
    if not path.is_dir():
        return path
    files = [*path.glob("*"), *path.glob("*/*")]
    names = [file.relative_to(path).as_posix() for file in files]
    return path / _choose(names, path)


def read_text(path: Path) -> str:
    try:
        text = decode_text(_read_bytes(path))
    except OSError as error:
        reason = error.strerror or error
        raise ConfigError(
            f"Cannot read {path}: {reason}. Name an export's {WANTED}, folder or zip."
        ) from None
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8 text, as an export is. {HOW_TO_EXPORT}") from None
    if re.match(r"\s*<", text):
        raise _is_html(path)
    return text


def _choose(names: Sequence[str], place: Path) -> str:
    """Of the files in a folder or a zip, the export that lies nearest the top."""
    paths = [(name, PurePosixPath(name.replace("\\", "/").lower())) for name in names]
    exports = [(name, len(path.parts)) for name, path in paths if path.name in FILE_NAMES]
    if not exports:
        if any(path.name in HTML_FILE_NAMES for _, path in paths):
            raise _is_html(place)
        raise ConfigError(f"{place} holds no {WANTED}. {HOW_TO_EXPORT}")
    least_depth = min(depth for _, depth in exports)
    nearest = sorted(name for name, depth in exports if depth == least_depth)
    if len(nearest) > 1:
        examples = ", ".join(map(repr, nearest[:5]))
        raise ConfigError(
            f"{place} holds {len(nearest)} exports ({examples}). Name one, unpacked if need be."
        )
    return nearest[0]


def _read_bytes(path: Path) -> bytes:
    with open(path, "rb") as file:
        is_zip = file.peek(2).startswith(b"PK")
        if is_zip:
            return _unpack(file, path)
        return _read_within_limit(file, path.stat().st_size, path)


def _unpack(file: IO[bytes], path: Path) -> bytes:
    try:
        with zipfile.ZipFile(file) as archive:
            member = archive.getinfo(_choose(archive.namelist(), path))
            if member.flag_bits & ZIP_PASSWORD_FLAG:
                raise ConfigError(f"{path} has a password. {UNPACK_IT}")
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise NotImplementedError  # zipfile cannot stop the other methods at a given size
            with archive.open(member) as packed:
                return _read_within_limit(packed, member.file_size, path)
    except ZIP_FAULTS:
        raise ConfigError(f"{path} is a damaged or unusual zip. {UNPACK_IT}") from None


def _read_within_limit(file: IO[bytes], stated_size: int, path: Path) -> bytes:
    """A pipe states no size, so the reading has its own limit."""
    if stated_size <= LARGEST:
        data = file.read((stated_size or LARGEST) + 1)
        if len(data) <= LARGEST:
            return data
    raise ConfigError(
        f"{path} holds over {LARGEST // 2**20} MiB of JSON, which is the limit. {EXPORT_LESS}"
    )


def _is_html(path: Path) -> ConfigError:
    return ConfigError(f"{path} is an HTML export. Export as JSON instead. {HOW_TO_EXPORT}")
