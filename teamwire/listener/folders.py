"""The places that an agent under the listener is given, and may attach files from."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple, Self

from teamwire.core.errors import ConfigError, Refused
from teamwire.core.files import make_folder, make_private
from teamwire.core.records import Record
from teamwire.core.team import Team
from teamwire.handoffs.files import Attachments
from teamwire.handoffs.sender import Sender, reachable_peer, send_message, what_woke
from teamwire.handoffs.tool import paths_to_attach
from teamwire.keeper.board.board import OPENING_MENTIONS
from teamwire.listener.program import home_of
from teamwire.protocol.phrases import is_yes
from teamwire.protocol.records import PERSON, Kind, Sent, key_of

WORK = "work"  # not the home itself, whose scripts run outside the agent's sandbox
MAY_I_ATTACH = "May I send this to {}? It lies outside my folders.\n\n{}\n\nAnswer yes to allow it."
PERSON_IS_ASKED = (
    "that lies outside your folders, so the person has been asked. End your turn now. "
    "Their reply will wake you: if it is a plain yes, make the same call again."
)


class Folders(NamedTuple):
    work: Path
    shared: Path
    received: Path  # the files that came with messages
    instructions: Path  # a file

    @classmethod
    def of(cls, team: Team) -> Self:
        home = home_of(team)
        shared = team.resolve(team.need("TEAM_SHARED_DIR"))
        return cls(home / WORK, shared, team.store.root / "files", home / "SOUL.md")

    def make(self) -> None:
        for folder in self.work, self.shared, self.received:
            make_folder(folder)
        if not self.work.is_symlink():  # which would be the user's own project
            make_private(self.work)


def check_attaching(team: Team, arguments: Record, turn_id: str, *more: Path) -> None:
    """The send tool runs unasked and outside any sandbox, so it asks the person itself."""
    folders = Folders.of(team)
    own = folders.work, folders.shared, folders.received, *more
    outside = []
    for path in map(os.path.abspath, map(os.path.expanduser, paths_to_attach(arguments))):
        if not any(is_inside(path, folder) for folder in own):
            Attachments(team).add(path, must_go=True)  # nobody is asked for what cannot go
            outside.append(os.path.realpath(path))
    if not outside:
        return
    peer = reachable_peer(team, str(arguments.get("peer") or ""))
    question = MAY_I_ATTACH.format("you" if peer == PERSON else peer, "\n".join(sorted(outside)))
    if not _was_woken_by_yes(team, turn_id, question):
        send_message(team, PERSON, question, kind="ask", turn_id=turn_id)
        raise Refused(PERSON_IS_ASKED)


def _was_woken_by_yes(team: Team, turn_id: str, question: str) -> bool:
    sender = Sender(team)
    with contextlib.suppress(ConfigError):  # no message woke it
        reply = what_woke(sender, sender.current_turn(turn_id, ""))
        asked = sender.journal.find(Sent, key_of(Kind.REQUEST, team.me, PERSON, reply.id))
        agrees = is_yes(OPENING_MENTIONS.sub("", reply.text))
        return bool(reply.answered_by and agrees and asked and asked.text == question)
    return False


def is_inside(path: str, folder: Path) -> bool:
    """Wherever its links lead. What a relative path starts from cannot be known."""
    try:
        return os.path.isabs(path) and Path(os.path.realpath(path)).is_relative_to(folder.resolve())
    except ValueError:  # it holds what no path can
        return False
