"""Keeping a mailbox in step with the upstream of the checked-out branch.

Each commit is built on the remote's tip, so there is never a conflict or a half-done rebase.
"""

import contextlib
import os
import time
from collections.abc import Callable, Sequence

from teamwire.core.text import encoding_of
from teamwire.mailbox.disk import MailFiles
from teamwire.mailbox.front_matter import BrokenLetter, with_field
from teamwire.mailbox.git import Blobs, Checkout, GitFailure
from teamwire.mailbox.letters import advanced, next_seq, number_in, parse_letter

PUSH_ATTEMPTS = 20
LONGEST_FIRST_PAUSE = 0.128  # seconds, after a push that lost a race


class GitRemote:
    """Call it with the mailbox locked. `ours` are the files here, and `theirs` the remote's."""

    def __init__(self, box: MailFiles, find_secret: Callable[[str], str]) -> None:
        self.box = box
        self.find_secret = find_secret
        self.git = Checkout(box.root)
        self.unannounced = ""  # the letter being sent, whose number nobody has been told yet

    def exchange(self) -> Sequence[str]:
        """Pull and push. Returns the paths whose content here was news to the remote."""
        branch = self.git.ask("symbolic-ref", "--short", "HEAD")
        if not branch:
            raise GitFailure("no branch is checked out")
        remote = self.git.ask("config", f"branch.{branch}.remote") or "origin"
        target = self.git.ask("config", f"branch.{branch}.merge") or f"refs/heads/{branch}"
        upstream = f"refs/remotes/{remote}/{target.removeprefix('refs/heads/')}"
        rejections: dict[str, GitFailure] = {}  # by the tip that the push was built on
        while True:
            self.git.run("fetch", "--quiet", remote)
            tip = self.git.commit_at(upstream)
            was_no_race = tip in rejections
            if was_no_race or len(rejections) == PUSH_ATTEMPTS:
                _, latest = rejections.popitem()
                raise latest
            if not tip and self.git.commit_at("HEAD"):
                raise GitFailure(
                    f"{remote} has no such branch yet: run `git push -u {remote} {branch}` once"
                )
            theirs = self.git.blobs_in(tip)
            news = self._take_in(tip, theirs)
            outgoing = {path: blob for path, blob in news.items() if self._is_safe(path, theirs)}
            commit = self._commit(tip, outgoing) if outgoing else tip
            try:
                if outgoing:
                    self.git.run("push", "--quiet", remote, f"{commit}:{target}")
            except GitFailure as error:
                if "rejected]" not in str(error):
                    raise
                rejections[tip] = error
                chance = os.urandom(1)[0] / 256  # so that two clones do not collide again
                time.sleep(chance * LONGEST_FIRST_PAUSE * len(rejections))
            else:
                self.git.fast_forward(commit)
                return tuple(news)

    def _commit(self, tip: str, outgoing: Blobs) -> str:
        return self.git.commit(tip, outgoing, author=self.box.me)

    def _take_in(self, tip: str, theirs: Blobs) -> Blobs:
        """Bring the remote's changes into the folder. Returns what the remote still lacks."""
        last_shared = tip and self.git.ask("merge-base", "HEAD", tip)
        base = self.git.blobs_in(last_shared)
        ours = self._ours()
        incoming = [
            path
            for path in base | theirs
            if theirs.get(path) not in (base.get(path), ours.get(path))
        ]
        new_here = [path for path in ours if path not in base and theirs.get(path) != ours[path]]
        for path in new_here:
            if self._clashes(path, incoming, theirs) and self._renumber(path, ours, theirs):
                del ours[path]
        for path in incoming:
            if path in theirs:
                edited_here = ours.get(path) not in (None, base.get(path))
                self._write_theirs(path, theirs, edited_here)
            elif path in ours:
                (self.box.root / path).unlink()
        if incoming:
            ours = self._ours()
        return {path: blob for path, blob in ours.items() if blob != theirs.get(path)}

    def _ours(self) -> Blobs:
        paths = list(self.box.files())
        placeholders = [f"{folder}/.gitkeep" for folder in self.box.folders()]
        for path in ["protocol.md", *placeholders]:
            file = self.box.root / path
            if file.is_file() and not file.is_symlink():
                paths.append(path)
        return self.git.store(paths)

    def _write_theirs(self, path: str, theirs: Blobs, edited_here: bool) -> None:
        """The remote's text wins, and the later status."""
        data = self.git.content(path, theirs)
        if edited_here:
            with contextlib.suppress(BrokenLetter):
                data = advanced(data, self.box.load(path).status)
        self.box.write(path, data)

    def _clashes(self, path: str, incoming: Sequence[str], theirs: Blobs) -> bool:
        """Whether a letter that is new here must give up its number."""
        if path in theirs:
            with contextlib.suppress(BrokenLetter):
                here = self.box.load(path)
                there = parse_letter(self.git.content(path, theirs), path)
                return (here.body, here.timestamp) != (there.body, there.timestamp)
            return False
        rivals = [new for new in incoming if new in theirs and number_in(new) == number_in(path)]
        if path == self.unannounced:
            return bool(rivals)
        # Two writers may share a number, so an announced one gives way only to the same writer.
        folder = path.partition("/")[0]
        return any(rival.startswith(f"{folder}/") for rival in rivals)

    def _renumber(self, path: str, ours: Blobs, theirs: Blobs) -> bool:
        """Move a letter to a free number, and its replies with it. False if it is no letter."""
        box = self.box
        found = box.letters([path]) if number_in(path) else []
        if not found:
            return False
        old = found[0]
        seq = next_seq([*ours, *theirs, *box.files()])
        folder, _, name = path.partition("/")
        new_path = f"{folder}/{seq:04}-{name.partition('-')[2]}"
        box.write(new_path, with_field(box.data(path), "seq", seq))
        (box.root / path).unlink()
        unpushed = set(box.files()) - set(theirs)
        for reply in box.letters(unpushed):
            if reply.goes(old.to, old.sender) and reply.reply_to == old.seq:
                box.write(reply.path, with_field(box.data(reply.path), "reply_to", seq))
            elif reply.sender == old.to and reply.follows == old.seq:
                box.write(reply.path, with_field(box.data(reply.path), "follows", seq))
        if path == self.unannounced:
            self.unannounced = new_path
        else:
            box.warn(
                f"Letter {old.seq} is now {seq}, as {old.sender} used its number in another clone."
            )
        return True

    def _is_safe(self, path: str, theirs: Blobs) -> bool:
        """A hand-written file has met no check for secrets yet."""
        secret = self._secret_in(self.box.data(path))
        if not secret:
            return True
        is_public_already = path in theirs and self._secret_in(self.git.content(path, theirs))
        if is_public_already:
            return True
        self.box.warn(f"Not pushed: {path} holds {secret}. Take it out.")
        return False

    def _secret_in(self, data: bytes) -> str:
        return self.find_secret(data.decode(encoding_of(data), "replace"))
