"""The git commands that a mailbox needs. They never prompt, and never show credentials."""

import contextlib
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from teamwire.core.errors import ConfigError, TeamError
from teamwire.core.processes import run_program
from teamwire.core.secrets import redact
from teamwire.mailbox.disk import FOLDER, LETTER_NAME

GIT_SECONDS = 30
GIT_OUTPUT_BYTES = 2**31
GIT_ENV = {"GIT_TERMINAL_PROMPT": "0", "GIT_LITERAL_PATHSPECS": "1", "LC_ALL": "C"}
SET_BY_GIT_HOOKS = ("GIT_DIR", "GIT_INDEX_FILE")
SHARED_FILE = re.compile(
    rf"protocol\.md|{FOLDER.pattern}/(\.gitkeep|{LETTER_NAME.pattern})", re.IGNORECASE
)

Blobs = dict[str, str]  # git's id of each file's content, by its path inside the mailbox


class GitFailure(TeamError):
    """Git's own words, without credentials."""


class Checkout:
    """The git checkout that holds the mailbox at `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.top = next(folder for folder in (root, *root.parents) if folder.is_dir())
        top = shutil.which("git") and self.ask("rev-parse", "--show-toplevel")
        if not top:
            raise ConfigError(
                f"{root} is not in a git checkout, or git is missing. Clone the repository first."
            )
        self.top = Path(top).resolve()
        self.prefix = "".join(f"{part}/" for part in root.relative_to(self.top).parts)

    def commit_at(self, ref: str) -> str:
        """Empty if there is none."""
        return self.ask("rev-parse", "--verify", ref)

    def blobs_in(self, commit: str) -> Blobs:
        """The mailbox's files in a commit. Links are left out."""
        if not commit:
            return {}
        listing = os.fsdecode(self.run("ls-tree", "-rz", commit, "--", self.prefix or "."))
        entries = re.findall(r"(?:^|\0)100\d+ blob (\w+)\t([^\0]+)", listing)
        blobs = {path.removeprefix(self.prefix): blob for blob, path in entries}
        return {path: blob for path, blob in blobs.items() if SHARED_FILE.fullmatch(path)}

    def store(self, paths: Sequence[str]) -> Blobs:
        """Give git these files as they are on disk."""
        listing = "".join(f"{self.prefix}{path}\n" for path in paths)
        blobs = self.run("hash-object", "-w", "--stdin-paths", stdin=listing)
        return dict(zip(paths, blobs.decode().split(), strict=True))

    def content(self, path: str, blobs: Blobs) -> bytes:
        return self.run("cat-file", "--filters", f"--path={self.prefix}{path}", blobs[path])

    def commit(self, parent: str, blobs: Blobs, author: str) -> str:
        """Build a commit in an index of its own, so that it holds nobody's other work."""
        # If two clones made the very same commit, both pushes would succeed.
        unique = os.urandom(4).hex()
        index = self.root / ".local" / f"index-{unique}"
        own_index = {"GIT_INDEX_FILE": str(index)}
        try:
            self.run("read-tree", parent or "--empty", **own_index)
            self._stage(blobs, **own_index)
            tree = self.run("write-tree", **own_index).decode().strip()
        finally:
            index.unlink(missing_ok=True)
        email = self.ask("config", "user.email") or f"{author}@mailbox.invalid"
        identity = ["-c", f"user.name={author}", "-c", f"user.email={email}"]
        parents = ["-p", parent] if parent else []
        message = f"Mail from {author} ({unique})"
        return self.run(*identity, "commit-tree", tree, *parents, "-m", message).decode().strip()

    def fast_forward(self, commit: str) -> None:
        """Only if the owner's own work allows it. Mail flows either way."""
        if commit and commit != self.commit_at("HEAD"):
            with contextlib.suppress(GitFailure):
                self._stage(self.blobs_in(commit))
                self.ask("update-index", "-q", "--refresh")
                self.run("merge", "--quiet", "--ff-only", "--no-autostash", commit)

    def ask(self, *arguments: str) -> str:
        """Git's answer, or nothing."""
        with contextlib.suppress(GitFailure):
            return os.fsdecode(self.run(*arguments)).strip()
        return ""

    def run(self, *arguments: str, stdin: str = "", **env: str) -> bytes:
        inherited = {key: os.environ[key] for key in os.environ if key not in SET_BY_GIT_HOOKS}
        finished = run_program(
            ["git", "-C", self.top, *arguments],
            GIT_SECONDS,
            stdin=stdin.encode(errors="surrogateescape"),
            env=inherited | env | GIT_ENV,
            most_bytes=GIT_OUTPUT_BYTES,
        )
        if finished.status is None:
            raise GitFailure(f"git took over {GIT_SECONDS} s")
        if finished.status != 0:
            raise GitFailure(_git_complaint(finished.errors))
        return finished.output

    def _stage(self, blobs: Blobs, **env: str) -> None:
        entries = "".join(f"100644 {blob}\t{self.prefix}{path}\0" for path, blob in blobs.items())
        self.run("update-index", "--add", "-z", "--index-info", stdin=entries, **env)


def _git_complaint(errors: bytes) -> str:
    lines = re.findall(r"(?m)^(?:fatal|error|ssh| !).*", errors.decode(errors="replace"))
    complaint = " ".join(lines[:2]) or "git failed"
    without_login = re.sub(r"//[^/\s]*@", "//", complaint)
    return redact(without_login).strip(" .")
