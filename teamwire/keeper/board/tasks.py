"""A task and its handoffs. No rule of the protocol rests on them, so they may be mistaken."""

import re
from enum import StrEnum
from typing import Self

from teamwire.core.records import Keyed, Record, Stored
from teamwire.core.secrets import redact
from teamwire.protocol.records import Kind, Origin, WithoutNulls, key_of
from teamwire.protocol.spending import Spent

EXCERPT = 160  # characters that are kept of any text
# Controls, lone surrogates, and what turns the direction of writing.
UNSHOWN = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Progress(StrEnum):
    QUEUED = "queued"
    WORKING = "working"
    HELD = "held"
    UNANSWERED = "unanswered"  # its receiver is silent, or has ended its turn with no result
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"
    OVERDUE = "overdue"  # its asker has given up
    ENDED = "ended"  # it must be over, but how it went was not heard


OPEN = (Progress.QUEUED, Progress.WORKING, Progress.HELD, Progress.UNANSWERED)


def excerpt(text: str) -> str:
    """The opening of a text, on one line. Secrets are masked first, so that none is cut in two."""
    line = " ".join(UNSHOWN.sub(" ", redact(text[: 8 * EXCERPT])).split())
    return shorten(line, EXCERPT)


def shorten(line: str, room: int) -> str:
    return line if len(line) <= room else f"{line[: room - 1].rstrip()}…"


def task_key(task_id: str) -> str:
    return f"task.{task_id}"


class Handoff(Stored):
    REQUIRED = ("sender", "receiver", "id")

    sender: str = ""
    receiver: str = ""
    id: str = ""
    text: str = ""
    answer: str = ""  # the opening of its result
    parent: str = ""
    state: Progress = Progress.QUEUED
    is_guess: bool = True  # nobody has said whether it is queued or at work
    asked_at: float = 0
    since: float = 0  # when it came into its state
    heard_at: float = 0  # when either end last spoke of it
    repeats: int = 0  # overheard since the last receipt

    @property
    def key(self) -> str:
        return key_of(Kind.REQUEST, self.sender, self.receiver, self.id)

    @property
    def reference(self) -> tuple[str, str]:
        """How its children name it: they are sent by its receiver, and carry its id."""
        return self.receiver, self.id

    @property
    def parent_reference(self) -> tuple[str, str]:
        return self.sender, self.parent

    @property
    def is_open(self) -> bool:
        return self.state in OPEN

    def move_to(self, state: Progress, now: float) -> None:
        if state != self.state:
            self.state = state
            self.since = now


class Task(WithoutNulls, Origin):
    FOLDER = "tasks"
    REQUIRED = ("id", "handoffs")

    id: str = ""
    began_at: float = 0
    ended_at: float = 0
    failed_at: float = 0  # when my own part in it did
    rested: float = 0  # seconds between its endings and its follow-ups
    heard_at: float = 0
    words: str = ""  # the opening of what the person said, perhaps in private
    is_mine: bool = False  # the person said it to me
    owner: str = ""
    is_cancelled: bool = False
    owners_work: str = ""  # the Progress of my own part, if I am the owner and have one
    handoffs: list[Handoff] = []  # oldest first
    waiting: dict[str, str] = {}  # what each agent needs of the person
    usage: dict[str, list[int]] = {}  # each agent's `Spent`, or only the start of that

    @property
    def spent(self) -> dict[str, Spent]:
        """By agent."""
        return {agent: Spent.of(*counts) for agent, counts in self.usage.items()}

    @property
    def open_since(self) -> float:
        """As if it had never rested."""
        return self.began_at + self.rested

    @property
    def is_private(self) -> bool:
        """Teammates can tell by its requests, which name a person and no place."""
        return bool(self.origin_chat or (self.person and not self.origin_topic))

    @property
    def title(self) -> str:
        """Fit for the group."""
        return self.title_in("")

    def title_in(self, private_chat: str) -> str:
        """The title for this private chat, or with none, for the group."""
        shown = self.as_shown_in(private_chat)
        texts = shown.words, *(handoff.text for handoff in shown.handoffs)
        return next(filter(None, texts), "A private task" if self.is_private else "A task")

    def as_shown_in(self, private_chat: str) -> Self:
        """A private task is quoted only in its own chat. Elsewhere, all its words are blank."""
        if not self.is_private or (private_chat and self.origin_chat == private_chat):
            return self
        handoffs = [Handoff.copy_of(handoff, text="") for handoff in self.handoffs]
        waiting = dict.fromkeys(self.waiting, "")
        return self.copy_of(self, words="", handoffs=handoffs, waiting=waiting)

    @property
    def open_handoffs(self) -> list[Handoff]:
        return [handoff for handoff in self.handoffs if handoff.is_open]

    @property
    def is_open(self) -> bool:
        has_work = self.owners_work or self.waiting or self.open_handoffs
        return bool(has_work) and not self.is_cancelled

    @property
    def outcome(self) -> Progress:
        """A failure stands, unless the owner has asked for more since, which may make it good."""
        if self.is_cancelled:
            return Progress.CANCELLED
        roots = [handoff for handoff in self.handoffs if not handoff.parent] or self.handoffs
        last_asked = max((handoff.asked_at for handoff in roots), default=0)
        if self.is_mine and self.failed_at > last_asked:
            return Progress.FAILED
        for handoff in roots:
            if handoff.state in (Progress.FAILED, Progress.OVERDUE) and handoff.since >= last_asked:
                return handoff.state
        return max(roots, key=lambda handoff: handoff.since).state if roots else Progress.DONE

    def handoff(self, key: str) -> Handoff | None:
        return next((handoff for handoff in self.handoffs if handoff.key == key), None)

    def awaited_by(self) -> dict[tuple[str, str], list[Handoff]]:
        """The open handoffs, by the receiver and the id of the one that they were made for."""
        children: dict[tuple[str, str], list[Handoff]] = {}
        for handoff in self.open_handoffs:
            children.setdefault(handoff.parent_reference, []).append(handoff)
        return children

    def snapshot(self) -> Self:
        """Later changes do not reach it. A deep copy would cost more than all else in a round."""
        handoffs = list(map(Handoff.copy_of, self.handoffs))
        return self.copy_of(self, handoffs=handoffs, waiting={**self.waiting}, usage={**self.usage})

    def to_dict(self) -> Record:
        handoffs = [handoff.to_dict() for handoff in self.handoffs]
        copies = {"handoffs": handoffs, "waiting": dict(self.waiting), "usage": dict(self.usage)}
        return super().to_dict() | copies

    @classmethod
    def from_dict(cls, stored: Record) -> Self:
        handoffs = [Handoff.from_dict(each) for each in stored["handoffs"]]
        return super().from_dict(stored | {"handoffs": handoffs})

    @classmethod
    def is_sound(cls, stored: Record) -> bool:
        """Here no state is unknown."""
        if not super().is_sound(stored):
            return False
        texts = all(isinstance(what, str) for what in stored.get("waiting", {}).values())
        sums = all(isinstance(sums, list) for sums in stored.get("usage", {}).values())
        return texts and sums and all(map(_is_sound_handoff, stored["handoffs"]))


def _is_sound_handoff(stored: object) -> bool:
    if not (isinstance(stored, dict) and Handoff.is_sound(stored)) or None in stored.values():
        return False
    return stored.get("state", Progress.QUEUED) in list(Progress)


class Finished(Keyed):
    """The tasks that ended last, oldest first."""

    NAMES_ON_DISK = {"ids": "finished"}

    key: str = "board"
    ids: list[str] = []
