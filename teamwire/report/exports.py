"""A chat that was exported to a file, and what a platform must do for `report` to read one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from teamwire.core.records import Record

LAST_SECOND = 2**33  # a later date is damage
DAMAGE = (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError)


class Account(NamedTuple):
    name: str
    is_bot: bool
    username: str = ""  # as in a message's `mentions`


@dataclass(slots=True)
class ExportedMessage:
    id: int
    at: int  # epoch seconds
    local: int  # the same by the exporter's clock, which is what they see in the chat
    sender: str  # an id
    sender_name: str
    text: str
    code_and_links: tuple[Record, ...]  # as the platform marks them for a bot
    mentions: tuple[str, ...]  # usernames in lower case
    reply_to: int | None
    edited_at: int  # or 0
    file: str
    forwarded: bool
    topic: int
    as_sent: str = ""  # where a bot gets a text other than the one that people see


@dataclass
class ExportedChat:
    format: "ExportFormat"
    id: str
    name: str
    kind: str  # in the platform's own words
    is_with_bot: bool  # a private chat with the bot whose id it has
    is_by_topic: bool  # each topic or thread is exported apart, so some may be missing
    messages: list[ExportedMessage]  # oldest first
    topics: dict[int, str]  # their titles
    skipped: list[object]  # entries that are unsupported or damaged
    accounts: dict[str, Account] = field(default_factory=dict)  # by id, if the export marks bots
    behind_one_bot: Collection[str] = ()  # senders whose posts came through a switchboard


class ExportFormat(ABC):
    """One platform's exports."""

    name: str  # as in TEAM_PLATFORM
    usual_names: str  # a pattern for its tool's files in any format, in lower case
    how_to_export: str
    general_topic: int
    posts_per_minute: int  # that the platform allows a bot in a group
    usual_blocker: str  # the setting that most often keeps one bot from hearing another
    group_settings: Mapping[str, str]  # a team with these takes `as_received` for its own group's

    @abstractmethod
    def count_messages(self, text: str) -> int:
        """A quick estimate, without parsing."""

    @abstractmethod
    def parse(self, text: str, on_message: Callable[[], object]) -> list[ExportedChat]:
        """Every chat in the export, with its text as it is. Raises what `json.loads` does.

        Each entry shrinks as soon as it is parsed, so the whole tree is never in memory.
        """

    @abstractmethod
    def complete(self, chat: ExportedChat) -> None:
        """Work out what needs all of a chat's files."""

    @abstractmethod
    def as_received(
        self,
        message: ExportedMessage,
        parent: ExportedMessage | None,
        topic: int,
        from_bot: bool,
    ) -> Record:
        """The message as a bot would have got it in this topic, for the platform's `Reader`."""


def keyword(value: object) -> str:
    return str(value).strip().lower()


def times(written: str, epoch: str | None = None) -> tuple[int, int]:
    """Epoch seconds, and the same by the exporter's clock, which stands for both if it is alone."""
    moment = datetime.fromisoformat(written)
    local = int(moment.replace(tzinfo=UTC).timestamp())
    at = int(epoch or (moment.timestamp() if moment.tzinfo else local))
    if not (0 <= at < LAST_SECOND and 0 <= local < LAST_SECOND):
        raise ValueError
    return at, local
