"""Posts a card for each of my tasks, and keeps it true with as few edits as will do."""

import logging
from collections import deque
from collections.abc import Iterable

from teamwire.core.errors import NotDelivered, OutcomeUnknown, TeamError
from teamwire.core.records import Keyed
from teamwire.handoffs.posting import SLOT_SECONDS, index_for_replies, post_message, take_slots
from teamwire.keeper.board import wording
from teamwire.keeper.board.board import Board
from teamwire.keeper.board.tasks import Handoff, Task
from teamwire.keeper.board.wording import as_text, plain_post
from teamwire.keeper.cleanup import delete_later
from teamwire.keeper.context import Context, Part
from teamwire.platforms.registry import editor_for, poster_for
from teamwire.protocol.records import OutboxPost, Sent, still_waits

log = logging.getLogger("teamwire")

SECONDS_BETWEEN_EDITS = 10
SECONDS_WITHOUT_ROOM = 3
LONGEST_WAIT = 3600
OUT_OF_SIGHT = 300  # seconds after its ending, from which a follow-up's card is posted anew
SPARE_POSTS = 1  # over the minute's limit, which only an ending may take, so handoffs cannot
MOST_POSTS = 2  # a card that is deleted twice is not wanted
MOST_UNCONFIRMED = 9  # each may stand in the chat; with their waits, they last over an hour
SHARE_OF_POSTS = 3  # cards take at most a third of a minute's posts, and never the last third


class Card(Keyed):
    """Its record is open until the card shows how its task ended."""

    FOLDER = "cards"

    task: str = ""
    message_id: str = ""
    numbering: str = ""  # stands for the bot and the group to which that id belongs
    text: str = ""  # as it stands in the chat
    posts: int = 0
    unconfirmed: int = 0  # posts in a row that may or may not have arrived
    at: float = 0  # of the last post or edit
    ended_at: float = 0  # when this post first showed an ending, once it has changed since

    @property
    def is_given_up(self) -> bool:
        has_had_enough = self.posts >= MOST_POSTS or self.unconfirmed >= MOST_UNCONFIRMED
        return has_had_enough and not self.message_id

    def is_too_old_for(self, handoff: Handoff) -> bool:
        return handoff.asked_at > self.ended_at + OUT_OF_SIGHT

    @property
    def retry_at(self) -> float:
        return self.at + SECONDS_BETWEEN_EDITS * ((1 << self.unconfirmed) - 1)


def refresh_seconds(age: float) -> float:
    """How long the times on a card may stand while nothing else changes."""
    return min(max(wording.MINUTE, age / 5), LONGEST_WAIT)


class Cards(Part):
    def __init__(self, context: Context, board: Board) -> None:
        super().__init__(context)
        self.board = board
        self._cards: dict[str, Card] = {}  # the open ones, by task
        self._due: dict[str, float] = {}  # when to look at each again
        self._ended: set[str] = set()  # those that have yet to show it
        self._outlines: dict[str, str] = {}  # each card's words, without its cost and times
        self._calls: deque[float] = deque()  # when cards took this minute's posts
        self._quiet_until = 0.0
        self._is_loaded = False

    def run_round(self, changed: Iterable[Task]) -> None:
        self._load()
        for task in changed:
            self._note_change(task)
        now = self.now()
        if still_waits(min(self._due.values(), default=0), LONGEST_WAIT, now):
            return
        due = (task for task, at in self._due.items() if not still_waits(at, LONGEST_WAIT, now))
        for task_id in sorted(due, key=self._urgency):
            if still_waits(self._quiet_until, LONGEST_WAIT, self.now()):
                return
            self._bring_up_to_date(self._cards[task_id])

    def _urgency(self, task_id: str) -> tuple[bool, bool, float]:
        """Endings come first, and a task with no card yet before any other edit."""
        return task_id not in self._ended, bool(self._cards[task_id].message_id), self._due[task_id]

    def _load(self) -> None:
        if not self._is_loaded:
            self._cards = {card.task: card for card in self.journal.all(Card)}
            self._due = dict.fromkeys(self._cards, 0.0)
            self._is_loaded = True

    def _note_change(self, task: Task) -> None:
        """Changes soon after an edit are merged into the next. An ending does not wait.

        The cost changes with every model call, so it alone earns an edit only once a minute.
        """
        if task.id not in self._cards:
            key = f"card.{task.id}"
            card = self.journal.find(Card, key) or Card(key=key, task=task.id)
            card.ended_at = card.ended_at or card.at
            self.journal.save(card)
            self._cards[task.id] = card
        outline = wording.card(Task.copy_of(task, usage={}), self.board.is_paused, now=0)
        pause = wording.MINUTE if outline == self._outlines.get(task.id) else SECONDS_BETWEEN_EDITS
        self._outlines[task.id] = outline
        (self._ended.discard if task.is_open else self._ended.add)(task.id)
        due = self._cards[task.id].at + (pause if task.is_open else 0)
        self._due[task.id] = min(due, self._due.get(task.id, due))

    def _bring_up_to_date(self, card: Card) -> None:
        task = self.board.as_last_seen(card.task)
        if not task or card.is_given_up:
            self._close(card)
            return
        if card.message_id and card.numbering != poster_for(self.team).numbering():
            card.message_id = card.text = ""
            card.posts = 0
        if card.ended_at and any(map(card.is_too_old_for, task.open_handoffs)):
            self._take_down(card, task)
        now = self.now()
        if card.unconfirmed and still_waits(card.retry_at, LONGEST_WAIT, now):
            self._due[task.id] = card.retry_at
            return
        text = as_text(self.team, wording.card(task, self.board.is_paused, now))
        if text != card.text:
            self._try_to_show(card, task, text)
        if text != card.text:
            return
        if task.is_open:
            self._due[task.id] = now + refresh_seconds(now - task.open_since)
        else:
            self._close(card)

    def _take_down(self, card: Card, task: Task) -> None:
        if card.message_id:
            old = self._message(card, task, card.text)
            old.message_ids = [card.message_id]
            delete_later(self.team, self.journal, old)
        card.message_id = card.text = ""
        card.posts = 0
        card.ended_at = 0

    def _message(self, card: Card, task: Task, text: str) -> Sent:
        key = f"{card.key}.{card.posts}"
        message = plain_post(self.team, key, text, task.origin_topic, task.origin_chat)
        message.task = task.id
        return message

    def _try_to_show(self, card: Card, task: Task, text: str) -> None:
        if not (self._take_slot() if task.is_open else take_slots(self.team, 1, -SPARE_POSTS)):
            self._quiet_until = self.now() + SECONDS_WITHOUT_ROOM
            return
        message = self._message(card, task, text)
        card.at = self.now()
        try:
            if card.message_id:
                self._edit(card, task, message)
            else:
                self._post(card, message)
        except NotDelivered as error:
            wait = min(max(error.retry_after, SECONDS_BETWEEN_EDITS), LONGEST_WAIT)
            self._quiet_until = self.now() + wait
        except TeamError as error:
            log.warning("Teamwire does without the card of task %s: %s", task.id, error)
            card.message_id = ""
            card.posts = MOST_POSTS
        self.journal.save(card)

    def _post(self, card: Card, message: Sent) -> None:
        card.unconfirmed += 1  # counted first, in case this process is killed
        self.journal.save(card)
        try:
            post_message(self.team, message)
        except NotDelivered as error:
            if not isinstance(error, OutcomeUnknown):
                card.unconfirmed -= 1
            raise
        card.posts += 1
        card.unconfirmed = 0
        card.message_id = message.message_ids[0]
        card.numbering = poster_for(self.team).numbering()
        card.text = message.text

    def _edit(self, card: Card, task: Task, message: Sent) -> None:
        if editor_for(self.team).edit(message, card.message_id, message.text):
            card.text = message.text
            index_for_replies(self.team, Sent.copy_of(message, message_ids=[card.message_id]))
            return
        card.message_id = card.text = ""
        if not task.is_open:  # it was deleted, and is not worth a new post
            card.posts = MOST_POSTS

    def _take_slot(self) -> bool:
        """Cards come last: after whatever else this bot has to post."""
        now = self.now()
        while self._calls and abs(now - self._calls[0]) > SLOT_SECONDS:
            self._calls.popleft()
        share = max(1, self.team.count("TEAM_POSTS_PER_MINUTE") // SHARE_OF_POSTS)
        if len(self._calls) >= share or self._others_wait():
            return False
        if not take_slots(self.team, 1, leaving=share):
            return False
        self._calls.append(now)
        return True

    def _others_wait(self) -> bool:
        now = self.now()
        is_due = (post.retry_at <= now for post in self.journal.each(OutboxPost))
        return self.board.has_unposted or any(is_due)

    def _close(self, card: Card) -> None:
        self.journal.close(card)
        del self._cards[card.task], self._due[card.task]
        self._outlines.pop(card.task, None)
        self._ended.discard(card.task)
