"""Finds an export's JSON in a file, a folder or a zip, and gives it as text that a JSON parser accepts."""

import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from teamwire.core.errors import ConfigError

LARGEST = 512 * 2**20  # bytes of JSON, unpacked
HOW_TO_EXPORT = (
    "In Telegram Desktop, open the chat's menu (⋮), choose Export chat history, "
    "and set Format to Machine-readable JSON."
)
EXPORT_LESS = "Export one chat, or a shorter range of dates."
ESCAPE = re.compile(rb"\\\\|\\x(?=[0-9a-fA-F]{2})")
ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError)


def locate(path: Path) -> Path:
    """The file to read: the path itself, or the export in that folder or one just below."""
    if not path.is_dir():
        return path
    files = [*path.glob("*"), *path.glob("*/*")]
    return path / choose([file.relative_to(path).as_posix() for file in files], path)


def choose(names: Sequence[str], place: Path) -> str:
    paths = [PurePosixPath(name.replace("\\", "/").lower()) for name in names]
    found = [
        (len(path.parts), name)
        for path, name in zip(paths, names, strict=True)
        if path.name == "result.json"
    ]
    if not found:
        if any(path.name in ("messages.html", "export_results.html") for path in paths):
            raise html_export(place)
        raise ConfigError(f"{place} holds no result.json. {HOW_TO_EXPORT}")
    least_depth = min(found)[0]
    nearest = sorted(name for depth, name in found if depth == least_depth)
    if len(nearest) > 1:
        listed = ", ".join(map(repr, nearest[:5]))
        raise ConfigError(
            f"{place} holds {len(nearest)} exports ({listed}). Name one, unpacked if need be."
        )
    return nearest[0]


def read_text(path: Path) -> str:
    try:
        with open(path, "rb") as file:
            zipped = file.peek(2).startswith(b"PK")
            data = (
                unpack(file, path) if zipped else read_within_limit(file, path.stat().st_size, path)
            )
    except OSError as error:
        reason = error.strerror or error
        raise ConfigError(
            f"Cannot read {path}: {reason}. Name an export's result.json, folder or zip."
        ) from None
    try:
        if data.startswith((b"\xff\xfe", b"\xfe\xff")):
            data = data.decode("utf-16").encode()
        if b"\\x" in data:  # Telegram writes control characters as \xNN, which JSON does not have
            data = ESCAPE.sub(lambda found: found[0].replace(b"x", b"u00"), data)
        text = data.decode("utf-8-sig")
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8 text, as an export is. {HOW_TO_EXPORT}") from None
    if re.match(r"\s*<", text):
        raise html_export(path)
    return text


def unpack(file: IO[bytes], path: Path) -> bytes:
    try:
        with zipfile.ZipFile(file) as archive:
            member = archive.getinfo(choose(archive.namelist(), path))
            if member.flag_bits & 1:
                raise ConfigError(f"{path} has a password. Unpack it, and name its result.json.")
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise NotImplementedError  # zipfile cannot stop the other methods at a given size
            with archive.open(member) as packed:
                return read_within_limit(packed, member.file_size, path)
    except ZIP_FAULTS:
        raise ConfigError(
            f"{path} is a damaged or unusual zip. Unpack it, and name its result.json."
        ) from None


def read_within_limit(file: IO[bytes], stated_size: int, path: Path) -> bytes:
    """A pipe states no size, so the reading has its own limit."""
    if stated_size <= LARGEST and len(data := file.read((stated_size or LARGEST) + 1)) <= LARGEST:
        return data
    raise ConfigError(
        f"{path} holds over {LARGEST // 2**20} MiB of JSON, which is the limit. {EXPORT_LESS}"
    )


def html_export(path: Path) -> ConfigError:
    return ConfigError(f"{path} is an HTML export. Export as JSON instead. {HOW_TO_EXPORT}")
