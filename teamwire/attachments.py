"""Reads what an agent names for sending: files as they are, and a folder as a zip."""

import io
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from teamwire.core.errors import ConfigError, Refused
from teamwire.core.team import Team, without_tokens
from teamwire.protocol.packing import Upload


def with_named_deliverables(team: Team, peer: str, text: str, attach: Sequence[str]) -> list[str]:
    """A teammate on another machine cannot open the shared folder, so it is sent what is named."""
    name = team.known_as(peer)
    if not (name and team.lives_elsewhere(name) and team.get("TEAM_SHARED_DIR")):
        return list(attach)
    shared = team.resolve(team.get("TEAM_SHARED_DIR"))
    named = re.findall(re.escape(f"{shared}/") + r"""[^\s`'"<>()\[\]*,;]+""", text)
    paths = dict.fromkeys(os.path.realpath(path.rstrip(".:!?")) for path in named)
    attached = [os.path.realpath(os.path.expanduser(path)) for path in attach]
    inside = [path for path in paths if shared.resolve() in Path(path).parents]
    return [*attach, *(path for path in inside if os.path.exists(path) and path not in attached)]


def read_attachments(team: Team, paths: Sequence[str], limit: int) -> list[Upload]:
    files: list[Upload] = []
    for path in map(str, paths):
        if os.path.isdir(os.path.expanduser(path)):
            files.append(_zipped_folder(team, Path(path).expanduser().resolve(), limit))
        else:
            files.append((Path(path).name, _read_for_the_chat(team, path, limit)))
        if sum(len(content) for _, content in files) > limit:
            raise ConfigError(
                f"the files are over {limit // 2**20} MiB together, which a peer cannot download. "
                "Send fewer, or their paths."
            )
    return files


def read_limited(path: str, limit: int) -> bytes:
    """The content of a file, or of standard input for "-"."""
    try:
        with open(0 if path == "-" else os.path.expanduser(path), "rb") as source:
            content = source.read(limit + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if len(content) > limit:
        raise ConfigError(
            f"{path} is over {limit // 2**20} MiB, which a peer cannot download. Send its path."
        )
    return content


def refuse_tokens(team: Team, text: str, what: str) -> None:
    if without_tokens(team, text) != text:
        raise Refused(f"{what} holds a bot token, which must stay out of the chat. Remove it.")


def _read_for_the_chat(team: Team, path: str, limit: int) -> bytes:
    content = read_limited(path, limit)
    refuse_tokens(team, str(path), "a file's name")
    refuse_tokens(team, content.decode("latin-1"), path)
    return content


def _zipped_folder(team: Team, folder: Path, limit: int) -> Upload:
    """It has no dates, so that the same files make the same message."""
    import zipfile  # slow to import, and seldom needed

    bundle = io.BytesIO()
    with zipfile.ZipFile(bundle, "w") as archive:
        for path in _files_within(folder):
            name = path.relative_to(folder.parent).as_posix()
            member = zipfile.ZipInfo(name.encode(errors="replace").decode())
            member.external_attr = path.stat().st_mode << 16
            content = _read_for_the_chat(team, str(path), limit)
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
            if bundle.tell() > limit:
                raise ConfigError(f"{folder} is over {limit // 2**20} MiB as a zip. Send less.")
        if not archive.namelist():
            raise ConfigError(f"{folder} holds no files. Check the path.")
    return f"{folder.name}.zip", bundle.getvalue()


def _files_within(folder: Path) -> Iterator[Path]:
    """A link counts only if it leads to a file in the folder."""
    for parent, folders, names in os.walk(folder, onerror=_refuse_unreadable):
        folders.sort()
        for name in sorted(names):
            path = Path(parent, name)
            if os.path.isfile(path) and path.resolve().is_relative_to(folder):
                yield path


def _refuse_unreadable(error: OSError) -> None:
    raise ConfigError(f"cannot read {error.filename}: {error.strerror}. Check the path.")
