"""What an agent does with a mailbox: join, send, list and read."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from teamwire.core.errors import ConfigError, Refused
from teamwire.core.secrets import redact, secret_in
from teamwire.core.settings import WORDS_FOR_YES, Settings, read_env
from teamwire.core.team import own_secrets
from teamwire.mailbox.disk import MailFiles
from teamwire.mailbox.git import GitFailure, GitRemote
from teamwire.mailbox.letters import (
    AGENT,
    LARGEST_BODY,
    STATUSES,
    Letter,
    advanced,
    new_letter,
    next_seq,
    number_in,
    parse_letter,
    whole_number,
)
from teamwire.mailbox.words import PROTOCOL, listed, name_list

DEFAULT_ROOT = "agent-comms"
CLAIM_SECONDS = 3600  # an older claim is taken to be one that was given up
LONGEST_ERRAND = 3  # letters in a row. So few are no loop, however many peers they reach


class Mailbox(MailFiles):
    """A mailbox as one agent sees it. What is not given comes from the env file, if any."""

    default_env_file = Path("agents.env")  # a script sets this to the file beside it

    def __init__(
        self,
        root: str | Path | None = None,
        me: str | None = None,
        *,
        env: str | Path | None = None,
        git: bool = False,
    ) -> None:
        named = env or os.environ.get("AGENTS_ENV")
        file = Path(os.path.expanduser(named or self.default_env_file))
        settings = Settings(file, read_env(file) if named or file.exists() else {})
        team_mailbox = settings.get("TEAM_MAILBOX")
        team_root = settings.resolve(team_mailbox).resolve() if team_mailbox else None
        root = Path(os.path.expanduser(root or team_root or DEFAULT_ROOT)).resolve()
        me = (me or settings.get("AGENT_NAME")).strip().lower()
        if not re.fullmatch(AGENT, me):
            raise ConfigError(
                "Say who you are with --as NAME: up to 32 letters, digits, dots, - or _."
            )
        super().__init__(root, me)
        self._settings = settings
        self.settings = settings.values
        self.budget = settings.task_budget
        self._last_read_path = f".local/{me}.last-read"
        self.unsynced = ""  # why the last exchange with the remote failed
        team_uses_git = settings.get("TEAM_MAILBOX_GIT").lower() in WORDS_FOR_YES
        uses_git = git or (team_uses_git and root == team_root)
        self._remote = GitRemote(self, self._find_secret) if uses_git else None

    def join(self) -> bool:
        """Give this agent a folder, so that others can write to it. False if it had one."""
        self.sync()
        if self.me in self.folders().values():
            return False
        with self.lock():
            self._make_folder(self.me, self.files())
            self.sync()
        return True

    def peers(self) -> Sequence[str]:
        team = re.findall(AGENT, self.settings.get("TEAM_AGENTS", "").lower())
        return sorted({*team, *self.folders().values()} - {self.me})

    def send(self, to: str, topic: str, body: str, reply_to: int | str | None = None) -> Letter:
        """Store a letter. If `unsynced` is then set, it is safe here and a later call will push it.

        With no `reply_to`, it joins the chain of the letter that this agent is working on, so that
        a loop ends. That is no answer: it may be only progress, and the work may yet fail.
        """
        self._check_content(topic, body)
        for part, text in {"recipient": to, "topic": topic, "text": body}.items():
            if secret := self._find_secret(text):
                raise Refused(
                    f"The {part} holds {secret}. "
                    "Others may read this mailbox: take it out and send again."
                )
        with self.lock():
            self.sync()
            to = self._recipient(to)
            files = self.files()
            answered = None
            if reply_to not in (None, ""):
                answered = self._letter_to_answer(whole_number(reply_to), to, files)
            links = (answered.seq, None) if answered else self._links_to_work(to, files)
            name, data = new_letter(next_seq(files), self.me, to, topic, body, *links)
            if self.is_past_budget(parse_letter(data), files):
                raise Refused(
                    f"This chain of letters has brought {to} {self.budget} of them, which is its "
                    "budget. Nothing was sent. Stop, and tell a person: they can raise "
                    "TEAM_TASK_BUDGET or start a new chain."
                )
            own_folder = self._make_folder(self.me, files)
            self._make_folder(to, files)
            path = f"{own_folder}/{name}"
            self.write(path, data)
            if answered:
                self.mark(answered.path, "responded")
            return self.load(self._push_new(path))

    def list(self, *, pending: bool = False, everyone: bool = False) -> Sequence[Letter]:
        """The letters to this agent, in order of number. Marks nothing."""
        self.sync()
        files = self.files()
        letters = self.letters(self.maybe_new(files) if pending and not everyone else files)
        if not everyone:
            letters = [letter for letter in letters if letter.to == self.me]
        if pending:
            letters = [letter for letter in letters if letter.status == "pending"]
        return letters

    def read(self, seq: int | str, sender: str = "") -> Letter:
        """The letter with this number. One to this agent comes first, and is marked as read."""
        seq = whole_number(seq)
        self.sync()
        found = self.numbered(seq)
        if sender:
            found = [letter for letter in found if letter.sender == _name_in(sender)]
        found = [letter for letter in found if letter.to == self.me] or found
        if not found:
            mine = listed(self.list())
            raise ConfigError(f"There is no such letter. Those to {self.me}: {mine}.")
        senders = sorted({letter.sender for letter in found})
        if len(senders) > 1:
            raise ConfigError(
                f"{' and '.join(senders)} each wrote a letter {seq}. Choose with --from NAME."
            )
        return self.open(min(found, key=lambda letter: STATUSES.index(letter.status)))

    def open(self, letter: Letter) -> Letter:
        """Mark a letter as read, if it is to this agent."""
        if letter.to == self.me and self.mark(letter.path, "read"):
            asked = self._line_to(letter, self.files())[1:2] if letter.reply_to else []
            if not (asked and asked[0].status == "responded"):  # an answer ends a piece of work
                self.write(self._last_read_path, str(letter.seq).encode())
            self.sync()
            return parse_letter(advanced(letter.text.encode(), "read"), letter.path)
        return letter

    def take(self, path: str) -> bool:
        """Mark a letter as read. False if another clone's mark reached the remote first."""
        with self.lock():
            self.mark(path, "read")
            if not self._remote:
                return True
            was_first = path in self.sync()
            return was_first or bool(self.unsynced)

    def sync(self) -> Sequence[str]:
        """In git, pull and push. Returns the paths whose content here was news to the remote."""
        if not self._remote:
            return []
        with self.lock():
            try:
                news = self._remote.exchange()
            except GitFailure as error:
                self.unsynced = (
                    f"Not in step with the remote ({error}). "
                    "Nothing is lost: the next use tries again."
                )
                self.warn(self.unsynced)
                return []
            self.unsynced = ""
            return news

    def is_past_budget(self, letter: Letter, files: Sequence[str]) -> bool:
        """Whether its chain, with every branch, has brought its recipient too many letters."""
        line = self._line_to(letter, files)
        if len(line) <= min(LONGEST_ERRAND, self.budget):
            return False
        chain = {(each.seq, each.to) for each in line}
        since = [path for path in files if line[-1].seq < number_in(path) < letter.seq]
        for other in self.letters(since):
            if (other.previous, other.sender) in chain:
                chain.add((other.seq, other.to))
        return sum(to == letter.to for _, to in chain) > self.budget

    def _line_to(self, letter: Letter, files: Sequence[str]) -> Sequence[Letter]:
        """The letter, the one that led to it, and so on."""
        line = [letter]
        by_number: dict[int | None, list[str]] = defaultdict(list)
        for path in files if letter.previous else ():
            by_number[number_in(path)].append(path)
        while paths := by_number[letter.previous]:
            earlier = [each for each in self.letters(paths) if each.led_to(letter)]
            if not earlier:
                break
            letter = earlier[0]
            paths.remove(letter.path)  # so that a circular chain ends
            line.append(letter)
        return line

    def _check_content(self, topic: str, body: str) -> None:
        try:
            size = len(body.encode())
        except UnicodeError:
            raise ConfigError(
                "The text is not UTF-8. Save it again with the UTF-8 encoding."
            ) from None
        if size > LARGEST_BODY:
            raise ConfigError(
                "The text is over the limit of 1 MB. Shorten it, or say where the file lies."
            )
        if not body.strip() or not topic.strip():
            raise ConfigError("A letter needs a topic and some text. Give both.")

    def _find_secret(self, text: str) -> str:
        return secret_in(text, own_secrets(self._settings, self.me))

    def _recipient(self, name: str) -> str:
        name = _name_in(name)
        peers = set(self.peers())
        if name not in peers:  # one who has had mail, but has no folder yet, counts too
            peers |= {letter.to for letter in self.letters(self.files())} - {self.me}
        is_first_peer = not peers and name != self.me and re.fullmatch(AGENT, name)
        if name in peers or is_first_peer:
            return name
        raise ConfigError(
            f"{self.me} has no peer named {redact(name)[:40]!r}. "
            f"Choose one of: {name_list(sorted(peers))}. A new agent must first run "
            "`agent_mailbox.py --as NAME join`, or be given a folder NAME-outbox."
        )

    def _letter_to_answer(self, seq: int, peer: str, files: Sequence[str]) -> Letter:
        numbered_so = [path for path in files if number_in(path) == seq]
        for paths in numbered_so, files:  # a hand-made file's name may lack its number
            received = [letter for letter in self.letters(paths) if letter.goes(peer, self.me)]
            found = [letter for letter in received if letter.seq == seq]
            if found:
                unanswered = (letter for letter in found if letter.status != "responded")
                return next(unanswered, found[0])
        raise ConfigError(
            f"reply_to should be a letter from {peer} to {self.me}. There are: {listed(received)}."
        )

    def _links_to_work(self, peer: str, files: Sequence[str]) -> tuple[int | None, int | None]:
        """`reply_to` and `follows`, by the letters that a watcher has claimed or that were read."""
        since = time.time() - CLAIM_SECONDS
        claimed = [path for path, claim in self.claims().items() if claim["at"] > since]
        letters = self.letters(path for path in claimed if path in files)
        if from_peer := [letter for letter in letters if letter.sender == peer]:
            return from_peer[-1].seq, None
        if letters:
            return None, letters[-1].seq
        last_read = self.root / self._last_read_path
        is_recent = last_read.exists() and last_read.stat().st_mtime > since
        return None, whole_number(last_read.read_text()) if is_recent else None

    def _make_folder(self, agent: str, files: Sequence[str]) -> str:
        """The folder that an agent writes in. Of two, the one in use."""
        if not files and not os.path.lexists(self.root / "protocol.md"):
            self.write("protocol.md", PROTOCOL.encode())
        own = sorted(folder for folder, writer in self.folders().items() if writer == agent)
        if not own:
            self.write(f"{agent}-outbox/.gitkeep", b"")
            return f"{agent}-outbox"
        in_use = {path.partition("/")[0] for path in files} if len(own) > 1 else ()
        return next((folder for folder in own if folder in in_use), own[0])

    def _push_new(self, path: str) -> str:
        """Returns the letter's path, which changes if another clone took its number first."""
        if self._remote and not self.unsynced:
            self._remote.unannounced = path
            self.sync()
            path = self._remote.unannounced
            self._remote.unannounced = ""
        return path


def _name_in(typed: str) -> str:
    return typed.strip().lstrip("@").lower()


def sent_words(box: Mailbox, letter: Letter) -> str:
    words = f"Stored letter {letter.seq} for {letter.to} as {letter.path}."
    if box.unsynced:
        words += " It is not pushed yet; the next use of the mailbox does that."
    return f"{words} Do not send it again."
