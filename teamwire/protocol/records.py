"""What an agent knows of a handoff, as typed records. Times are seconds since 1970."""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum
from typing import ClassVar, Self

from teamwire.core.records import Keyed, Record, Stored

PERSON = "person"  # in place of an agent's name: whoever began the task


class Kind(StrEnum):
    NONE = ""  # a message with no REF line, until the guard decides what it is
    REQUEST = "request"
    RESULT = "result"
    NOTE = "note"
    RECEIPT = "receipt"
    NOTICE = "notice"
    CONTROL = "control"
    PROBE = "probe"
    ECHO = "echo"
    # These never travel between agents.
    PERSON = "person"
    COMMAND = "command"
    OVERDUE = "overdue"
    REMINDER = "reminder"
    REPORT = "report"  # of work that a turn left in the background


class State(StrEnum):
    # Of a message that this agent received.
    NEW = "new"
    HELD = "held"
    QUEUED = "queued"
    WORKING = "working"
    OPEN = "open"  # its turn is over, and a result is owed
    # Of a request that this agent sent.
    UNPOSTED = "unposted"
    POSTED = "posted"
    OVERDUE = "overdue"
    # Of both.
    DONE = "done"


class Hold(StrEnum):
    """Why a message is held."""

    NONE = ""
    PAUSE = "pause"
    BUDGET = "budget"
    HOURLY = "hourly"
    DAILY = "daily"
    TASK_TOKENS = "task_tokens"
    DAILY_TOKENS = "daily_tokens"


class Status(StrEnum):
    """What a receipt says of a request, or a notice of its subject."""

    NONE = ""
    QUEUED = "queued"
    WORKING = "working"
    OPEN = "open"  # its turn is over, and nothing is at work for it
    HELD = "held"
    PAUSED = "paused"
    MISSING = "missing"  # it never came, so repeat it at once
    QUERY = "query"  # from the asker, who wants to know how it stands
    DOWN = "down"
    CANCELLED = "cancelled"


def key_of(kind: str, sender: str, receiver: str, handoff_id: str) -> str:
    return f"{kind}.{sender}.{receiver}.{handoff_id}"


class Origin(Stored):
    """Where a task began, and who began it. Every request and every turn of it carries that."""

    NAMES_ON_DISK = {"origin_topic": "home", "origin_chat": "home_chat"}

    origin_topic: str = ""  # the topic or channel, if it was in the group
    origin_chat: str = ""  # the private chat, if it was this bot's
    person: str = ""  # their user id
    owns_task: bool = False  # the person gave it to this agent
    opening: str = ""  # the words of a cron job or a script, where no person began it


class Envelope(Keyed, Origin):
    """A message as it is on the wire. docs/formats.md explains each field."""

    NAMES_ON_DISK = {"sender": "from", "receiver": "to"}

    kind: Kind = Kind.NONE
    id: str = ""
    sender: str = ""
    receiver: str = ""
    text: str = ""
    # Its place in a task.
    task: str = ""
    parent: str = ""
    after: str = ""
    amends: str = ""  # the id of the request that it corrects
    covers: str = ""  # of a result: the first four characters of each amendment that it answers
    adds: str = ""  # the id of the request whose result it follows
    # What it asks for, or reports.
    reply: str = ""
    status: str = ""
    alive: str = ""
    # What has been spent.
    calls: str = ""
    tokens: str = ""
    spent: str = ""
    today: str = ""
    team: str = ""
    # A cancel.
    cancels: str = ""
    scope: str = ""
    cancelled: str = ""
    # How it travels.
    body: str = ""
    moved: str = ""
    attempt: str = "1"
    part: Sequence[int] = ()  # its number, and how many there are
    malformed: bool = False

    @property
    def wants_result(self) -> bool:
        return self.kind == Kind.REQUEST and not self.reply

    @property
    def failed(self) -> bool:
        return self.status == "failed"

    @property
    def result_key(self) -> str:
        """Of a request: a record with this key exists exactly when it is answered."""
        return key_of(Kind.RESULT, self.receiver, self.sender, self.id)


class Message(Envelope):
    """What both ends record of a message."""

    REQUIRED: ClassVar[Sequence[str]] = ("kind", "from")

    at: float = 0  # when it was recorded
    channel: str | None = None  # where in the chat it belongs; empty for a private chat
    session: Record | None = None  # the host's address of the conversation that asked
    serves: str = ""  # the key of the request that the asking turn served
    relays: bool = False  # a forwarded request, or an answer to one, which goes straight back
    gathers: bool = False  # a request whose result waits for the other gathered ones
    outcome: str = ""  # done, failed or cancelled, of a closed request or an abandoned message


# --- What this agent sends. Each group of fields has one job; on disk they lie side by side. ---


class Placement(Stored):
    """Where and how it is shown."""

    topic: str | None = None  # if not in the receiver's topic
    private: str = ""  # a person's private chat, in place of any topic
    plain: bool = False  # it is for people to read, and has no envelope
    loud: bool = False  # it makes a person's phone ring
    formatted: bool = False  # its Markdown is shown as formatting, which only a keeper can do
    upload: str | None = None  # the name of its file
    file_names: Sequence[str] = ()  # for a person: what its upload holds, each posted by itself


class Attempts(Stored):
    """Getting it into the chat."""

    attempts: int = 0  # posts begun
    misses: int = 0  # attempts that certainly did not ring the person's phone
    failures: int = 0  # attempts in a row that the platform did not confirm
    retry_at: float = 0  # when to try next
    waiting: bool = False  # later posts to the same peer wait behind it
    undelivered: bool = False  # it certainly never arrived
    posted: float = 0  # when it was last posted
    message_ids: Sequence[str] = ()  # the chat's, one for each part


class FollowUp(Stored):
    """Waiting for a request's result."""

    unanswered: int | None = None  # posts since the last receipt
    receipt: Status = Status.NONE  # what the last one said
    receipt_at: float = 0  # when that came
    receipts: int = 0  # how many have come
    missing: bool = False  # one asked for a repeat
    queried: float = 0  # when a query was posted that has had no answer
    clock: float = 0  # when the time to its deadline began
    stopped: bool = False  # that clock stands still, for a hold or a pause
    overdue: float = 0  # when the asker gave up
    withdrawn: int = 0  # how often its peer has been told that it is cancelled


class SendReport(Stored):
    """What a send tells its caller. None of it is stored."""

    envelopes: Sequence[str] = ()  # of a dry run
    repeated: bool = False
    answered: bool = False
    has_no_keeper: bool = False  # so nothing wakes its sender
    left_out: Sequence[str] = ()  # files


class Sent(Message, Placement, Attempts, FollowUp, SendReport):
    """A message that this agent has recorded for posting."""

    FOLDER = "sent"

    digest: str = ""  # of what was given to send, to recognise the same message again
    turn: str | None = None  # the id of the turn that sent it
    provisional: bool = False  # a result made of words that may not have been one

    @property
    def is_for_person(self) -> bool:
        """The name alone does not tell, since a teammate may have it."""
        return self.plain and self.receiver == PERSON

    @property
    def needs_consent(self) -> bool:
        """It would take a private task to the group. With no keeper's turn, nobody could ask."""
        return bool(self.origin_chat and self.turn) and not (self.plain or self.attempts)

    @property
    def state(self) -> State:
        """Derived, since scripts of every age write these three fields."""
        if self.outcome:
            return State.DONE
        if self.overdue:
            return State.OVERDUE
        return State.POSTED if self.posted else State.UNPOSTED


class OutboxPost(Sent):
    """What the keeper posts once and forgets: a receipt, a notice, an echo or a lost result."""

    FOLDER = "outbox"


class TemporaryPost(Sent):
    """A query, a receipt or the like that stands in the chat, until the keeper deletes it."""

    FOLDER = "leftovers"

    numbering: str = ""  # stands for the bot and the group to which its ids belong


# --- What this agent receives, in the same way. ---


class Arrival(Stored):
    """How it came."""

    chat: str = ""  # the id of the group or private chat
    message_id: str = ""  # the chat's
    untracked: bool = False  # it had no REF line, so its kind and id are the guard's guess
    repeat: bool = False  # it had come before; never stored
    updates: Sequence[Record] = ()  # a person's message as it came, for a host that reads it itself


class Downloads(Stored):
    """Fetching its files."""

    files: Sequence[Record] = ()  # as the platform describes them
    fetched: bool = False  # fetching is over
    fetches: int = 0  # failed tries
    fetch_at: float = 0  # when to try next
    fetch_problem: str = ""  # why its file will never come
    remarks: str = ""  # what the model is told of them
    whole_text: str = ""  # the path of a text that is too long to hand over


class Queueing(Stored):
    """Its wait for a turn, and its turns."""

    state: State = State.NEW  # lifecycle.py has the moves
    held: Hold = Hold.NONE  # why, if it is
    held_at: float = 0  # if that was after it came
    order: float = 0  # its place in the queue
    starts: int = 0  # turns begun
    started_at: float = 0  # when the last turn for it began, whatever woke that
    not_before: float = 0  # the earliest time for the next
    conversation: str = ""  # that of the last
    notes: str = ""  # kept until a turn ends, so that a second start is told them too
    preface: str = ""  # the same, of what only its conversation may hear


class Received(Message, Arrival, Downloads, Queueing):
    """A message that reached this agent."""

    FOLDER = "inbox"

    asked: str = ""  # the opening of my request that it answers, adds to or asks about
    answered_by: str = ""  # of a result that is a person's reply: their id
    context: str = ""  # of a person's message: the opening of `text` that shows what it replies to
    continues: bool = False  # a person's later word about its task: a correction or a follow-up
    persons_words: Sequence[str] = ()  # of a request: their corrections, for its asker
    handed_in: str = ""  # corrections that its turn was given while it ran
    woken_by: Record | None = None  # of a reminder: the message that woke the turn before it
    is_sequel: bool = False  # a report that goes on with a turn which a limit has ended

    @property
    def is_from_person(self) -> bool:
        return self.kind == Kind.PERSON or bool(self.answered_by)

    @property
    def is_direct(self) -> bool:
        """No teammate is behind it."""
        return self.is_from_person or (
            self.kind == Kind.REPORT and not (self.is_sequel and self.serves)
        )

    @property
    def goes_first(self) -> bool:
        return self.is_direct or self.kind == Kind.REMINDER

    @property
    def is_addition(self) -> bool:
        """It follows the result of a request of mine, and is owed nothing."""
        return self.kind == Kind.REQUEST and bool(self.reply and self.asked)

    @property
    def is_correction(self) -> bool:
        """It belongs in the turn of the work that it corrects, if there is one."""
        return self.continues or (self.kind == Kind.REQUEST and bool(self.amends and self.serves))

    @property
    def awaits_download(self) -> bool:
        return bool(self.files) and not (self.fetched or self.updates)


class Note(Received):
    FOLDER = "notes"


# --- All else that is stored ---


class Parts(Keyed):
    """The parts that have come of one long message."""

    FOLDER = "parts"
    REQUIRED = ("header", "pieces", "at")

    header: Record  # the first of them
    pieces: dict[str, str]  # by number
    at: float


class Pieces(Keyed):
    """A person's latest message, in case their app sends more of it. The key is their id."""

    FOLDER = "pieces"

    chat: str = ""
    channel: str = ""
    message_id: str = "0"
    at: float = 0
    album: str = ""
    expects_more: bool = False
    joint: str = ""
    quoted: str = ""
    quoted_from: str = ""
    has_mention: bool = False
    is_for_me: bool = False
    item: str = ""  # the key of the message that the pieces so far became
    # What has not been handed on.
    context: str = ""
    text: str = ""
    files: Sequence[Record] = ()
    updates: Sequence[Record] = ()


class Unconfirmed(Keyed):
    """What a command left behind when it could not confirm its post."""

    FOLDER = "unsure"
    REQUIRED = ("message", "at")

    message: Record
    at: float
    pid: int = 0  # of the command, until it learns what became of its post


class Latest(Keyed):
    """The keys of what was last sent to one peer, so that a send need not read all that is open."""

    FOLDER = "latest"

    message: str = ""
    request: str = ""


class DeferredResult(Keyed):
    """Words that become a request's result if nothing better comes. It has the request's key."""

    FOLDER = "put-off"
    REQUIRED = ("text",)

    text: str = ""
    at: float = 0


class Shown(Keyed):
    """The correction with this key was shown to a turn by the sender, which refused its result."""

    FOLDER = "shown"

    at: float = 0


class Preface(Keyed):
    """What the next turn in a conversation is told first. The key is a hash of its name.

    The name is empty for what any conversation may hear.
    """

    FOLDER = "prefaces"

    text: str = ""


class Consent(Keyed):
    """Whether the private task whose id is the key may go to the group."""

    FOLDER = "consents"

    is_given: bool = False
    is_assumed: bool = False  # nobody else could read the group, or the person had said "always"


class Cancel(Keyed):
    """Its key is a task's id or a message's key. It covers that, and all that is done for it."""

    FOLDER = "cancelled"

    by: str = ""  # person or asker
    at: float = 0
    said_to_all: bool = False  # every agent that is up has heard it
    reported: bool = False  # the person has been told what was done


class WithoutNulls(Keyed):
    """A null in any field makes it damaged."""

    @classmethod
    def is_sound(cls, stored: Record) -> bool:
        return super().is_sound(stored) and None not in stored.values()


class Usage(WithoutNulls):
    """What has been spent on the task whose id is the key, as far as the hosts tell."""

    FOLDER = "usage"

    # By this agent.
    calls: int = 0
    tokens: int = 0
    cached: int = 0
    microdollars: int = 0
    teammates: dict[str, list[int]] = {}  # the same four of each, as last heard
    at: float = 0
    # By the team, with cached input as a tenth.
    total: int = 0
    base: int = 0  # the total when a person last allowed as much again
    unheard: int = 0  # what a teammate counted of the daily limit, beyond my own count
    unheard_at: float = 0
    unheard_since: int = 0  # the fresh start from which it counted
    fields: dict[str, str] = {}  # for the REF of my messages about it


class Turn(Keyed, Origin):
    """One run of the agent. With no fields set, it stands for a send from outside any turn."""

    FOLDER = "turns"
    REQUIRED = ("id",)

    id: str = ""  # what --turn and TEAMWIRE_TURN name
    task: str = ""  # which its sends inherit
    item: str = ""  # the key of the message that woke it
    woken_by: Record | None = None  # that message itself, if it is not in the inbox
    serves: str = ""  # the key of the request that its answer is for
    about: str = ""  # a few words to tell it by
    channel: str | None = None  # where in the chat it runs
    conversation: str = ""  # the host's name for the history that it adds to
    session: Record | None = None  # the host's address of that conversation
    at: float = 0  # when it began
    expires: float = float("inf")  # when to forget it, if its end may go unreported
    workdir: str = ""  # its task's folder, if it is to work there
    ended: bool = False  # what sends in its name is work that it left running

    @property
    def woken_by_kind(self) -> str:
        return self.item.partition(".")[0]

    @property
    def runs(self) -> bool:
        return bool(self.id) and not self.ended


class ApprovalWait(Turn):
    """A turn that waits for a person's approval. Its key is the turn's id."""

    FOLDER = "calls"

    question: str = ""  # the key of the post that the person is to reply to, if any


class Unreported(Turn):
    """What a turn was woken by, until the task's person has had word. Its key is the task."""

    FOLDER = "unsaid"
    REQUIRED = ("text",)

    text: str = ""
    folder: str = ""  # of its files


class TeamCommand(Stored):
    """A person's or the operator's order, as the guard understood it."""

    NAMES_ON_DISK = Origin.NAMES_ON_DISK

    kind: Kind = Kind.COMMAND
    verb: str = ""
    id: str = ""
    task: str = ""
    channel: str = ""
    subject: str = ""  # the task that it is about
    origin_chat: str = ""  # the private chat in which it was given
    text: str = ""  # its answer, if it is not carried out
    quiet: bool = False  # it gets no answer in the chat
    released: Sequence[str] = ()
    at: float = 0  # when it was given, by the chat's clock. The operator's has that as its id


class Counters(Keyed):
    """What the guard counts, and what else it keeps from one message to the next."""

    NAMES_ON_DISK = {"untracked_task": "loose"}

    key: str = "guard"
    wakes: list[int] = []  # when, in the last 24 hours
    tasks: dict[str, int] = {}  # wakes by task
    failures: dict[str, int] = {}  # wakes by task for the keeper's own word of a failure
    told: dict[str, float] = {}  # when people heard of a hold, by its subject
    renewed: dict[str, float] = {}  # when they released one, until the keeper has followed that
    untracked_task: str = "loose"  # the task that untracked messages share
    order: float = 0.0  # of the latest message
    resumed: float = 0.0  # when a person last resumed the team
    restored: float = 0.0  # when the state was found to be a copy
    tidied: float = 0.0  # with no keeper, when the inbox last was
    turn: Record = {}  # with no keeper, the last wake

    @classmethod
    def is_sound(cls, stored: Record) -> bool:
        return True

    @classmethod
    def from_dict(cls, stored: Record) -> Self:
        """A field that is damaged starts afresh, and the others count on."""
        return super().from_dict({key: each for key, each in stored.items() if cls.fits(key, each)})


class Seen(Keyed):
    """Messages that have no id of ours. Kept apart from the counters, which every wake rewrites."""

    NAMES_ON_DISK = {"fingerprints": "marks"}

    key: str = "seen"
    fingerprints: dict[str, float] = {}  # when each came


class Pause(Keyed):
    """While it exists, teammates' messages are held."""

    key: str = "paused"
    at: float = 0
    by_host: bool = False  # it follows `hermes pause`


class Heartbeat(Keyed):
    """The keeper that runs beside this agent. It keeps renewing the file's time."""

    key: str = "keeper"
    gate: str = ""  # full or fallback
    pid: int = 0
    version: str = ""
    at: float = 0  # when it read its settings
    marks_turns: bool = False
    lacks: dict[str, str] = {}  # what is lost, by each private name that its Hermes has not


# --- Stored times, read so that a clock which is set back stops nothing ---

NEVER = float("inf")
SLACK = 5  # seconds by which another process's reading may be ahead of ours


def is_ahead(moment: float, now: float) -> bool:
    """True for a time that cannot have been yet. It was read before the clock was set back."""
    return moment > now + SLACK


def still_waits(until: float, longest: float, now: float) -> bool:
    """For a wait that lasts at most `longest`. One that seems longer is over."""
    return now < until and not is_ahead(until - longest, now)
