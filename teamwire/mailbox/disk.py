"""The mailbox on disk: its folders, files and locks. Links are never followed."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TypedDict

from teamwire.core.errors import ConfigError
from teamwire.core.files import make_private, write_whole
from teamwire.core.secrets import redact
from teamwire.mailbox.letters import (
    AGENT,
    LARGEST_FILE,
    BrokenLetter,
    Letter,
    advanced,
    parse_letter,
)

FOLDER = re.compile(rf"({AGENT})-(?:out|in)box", re.IGNORECASE)
LETTER_NAME = re.compile(r"[^./\\\n][^/\\\n]*\.md", re.IGNORECASE)
CLAIMS_FORMAT = 1


class Claim(TypedDict):
    """A watcher has handed a letter to its agent, and has not seen it through."""

    by: str  # the kind of watcher
    attempts: int
    at: float


def read_start(path: str, size: int) -> bytes:
    flags = os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
    descriptor = os.open(path, flags)
    try:
        return os.read(descriptor, size)
    finally:
        os.close(descriptor)


class MailFiles:
    """The files under `root`, as the agent `me` uses them. A `path` is inside `root`, with /."""

    def __init__(self, root: Path, me: str) -> None:
        self.root = root
        self.me = me
        self.claims_path = f".local/{me}.claims.json"
        self.broken: dict[str, str] = {}  # by path: why the last look skipped it
        self.warnings: set[str] = set()
        self._locks: dict[str, AbstractContextManager[object]] = {}

    def folders(self) -> dict[str, str]:
        """The writer of each folder."""
        if not self.root.exists():
            return {}
        writers = {}
        for entry in os.scandir(self.root):
            match = FOLDER.fullmatch(entry.name)
            if match and entry.is_dir(follow_symlinks=False):
                writers[entry.name] = match[1].lower()
        return writers

    def files(self) -> Sequence[str]:
        """The path of each letter. Opens none."""
        return [
            f"{folder}/{entry.name}"
            for folder in self.folders()
            for entry in os.scandir(self.root / folder)
            if entry.is_file(follow_symlinks=False) and LETTER_NAME.fullmatch(entry.name)
        ]

    def data(self, path: str) -> bytes:
        return read_start(f"{self.root}/{path}", LARGEST_FILE + 1)

    def load(self, path: str) -> Letter:
        return parse_letter(self.data(path), path)

    def letters(self, paths: Iterable[str]) -> Sequence[Letter]:
        """In order of number. A broken file is named and skipped."""
        letters = []
        for path in paths:
            try:
                letters.append(self.load(path))
                self.broken.pop(path, None)
            except (BrokenLetter, OSError) as error:
                cause = getattr(error, "strerror", error)
                self.broken[path] = f"Skipped {path}: {cause}."
                self.warn(self.broken[path])
        return sorted(letters, key=lambda letter: (letter.seq, letter.path))

    def maybe_new(self, paths: Iterable[str]) -> Iterator[str]:
        another_agent = rf"(?!{re.escape(self.me)}\s)[a-z0-9_-]+"
        return self._without_line(paths, f"status: (?:read|responded)|to: {another_agent}")

    def numbered(self, seq: int) -> Sequence[Letter]:
        """By what they say, since a hand-made file's name may lack its number."""
        paths = self._without_line(self.files(), rf"seq: (?!0*{seq}\s)\d+")
        return [letter for letter in self.letters(paths) if letter.seq == seq]

    def _without_line(self, paths: Iterable[str], line: str) -> Iterator[str]:
        """A glance at each file's start, which is far cheaper than parsing every old letter."""
        with_line = re.compile(rf"---\r?\n(?:\w+:.*\n)*?(?:{line})\r?\n".encode())
        for path in paths:
            start = b""
            with suppress(OSError):
                start = read_start(f"{self.root}/{path}", 256)
            if path in self.broken or not with_line.match(start):
                yield path

    def write(self, path: str, data: bytes) -> None:
        file = self.root / path
        if file.resolve() != file:
            raise ConfigError(f"{file} is a link, or lies under one. Remove the link.")
        mode = file.stat().st_mode & 0o777 if file.exists() else 0o666
        write_whole(file, data, mode)

    def mark(self, path: str, status: str) -> bool:
        """Move a letter's status forward. False if it was there already."""
        with self.lock():
            before = self.data(path)
            after = advanced(before, status)
            if after != before:
                self.write(path, after)
            return after != before

    def claims(self) -> dict[str, Claim]:
        """By the letter's path."""
        try:
            stored = json.loads(self.data(self.claims_path))
            if stored["format"] == CLAIMS_FORMAT:
                return {
                    path: Claim(
                        by=claim["by"], attempts=int(claim["attempts"]), at=float(claim["at"])
                    )
                    for path, claim in stored["letters"].items()
                }
        except FileNotFoundError:
            return {}
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise ConfigError(
            f"{self.root / self.claims_path} is damaged, or from a newer Teamwire. Move it away."
        )

    def save_claims(self, claims: Mapping[str, Claim]) -> None:
        stored = {"format": CLAIMS_FORMAT, "letters": claims}
        self.write(self.claims_path, json.dumps(stored).encode())

    def lock(self, name: str = "mailbox", timeout: float = 300) -> AbstractContextManager[object]:
        """Held by the system, so it ends with its process. A thread may take it again."""
        from filelock import FileLock

        local = self.root / ".local"
        if local.is_symlink() or not (local / ".gitignore").exists():
            self.write(".local/.gitignore", b"*\n")  # which refuses a link
        make_private(self.root)
        return self._locks.setdefault(name, FileLock(local / f"{name}.lock", timeout=timeout))

    def warn(self, problem: str) -> None:
        """Print a problem, once."""
        if problem not in self.warnings:
            self.warnings.add(problem)
            print(redact(problem), file=sys.stderr, flush=True)
