"""Deletes from the chat what I posted only for other keepers, once it has served."""

import contextlib
import logging
import time
from collections.abc import Sequence

from teamwire.agent.rest import Alarm, Rest
from teamwire.core.errors import NotDelivered, TeamError
from teamwire.core.team import Team
from teamwire.journal import Journal
from teamwire.platforms.registry import editor_for, poster_for
from teamwire.protocol.people import Need
from teamwire.protocol.records import Kind, Leftover, Received, Sent, Status, key_of

log = logging.getLogger("teamwire")

SHORTEST_STAY = 30  # seconds
SHORTEST_PAUSE = 30  # after a deletion that failed
WATCHED = (Leftover.FOLDER, Received.FOLDER, Sent.FOLDER)


def is_only_for_keepers(journal: Journal, post: Sent) -> bool:
    """Queries and receipts, and word that cancelled work or a wait for an approval is over."""
    confirms_cancel = bool(post.cancelled) and journal.is_cancelled(post.task)
    ends_approval = post.status == Need.NO_MORE and not post.cancels
    return post.kind == Kind.RECEIPT or confirms_cancel or ends_approval


def delete_later(team: Team, journal: Journal, post: Sent) -> None:
    leftover = Leftover.copy_of(post)
    leftover.key = f"{post.key}.{post.message_ids[0]}"
    leftover.at = post.posted
    leftover.numbering = poster_for(team).numbering()
    with contextlib.suppress(OSError):  # it is posted, and only tidiness is at stake
        journal.save(leftover)


class Tidier:
    def __init__(self, team: Team, journal: Journal) -> None:
        self.team = team
        self.journal = journal
        # A peer that has not read a post by then is not reading, and will ask or be asked again.
        self._stay = max(team.number("TEAM_REPEAT_SECONDS"), SHORTEST_STAY)
        self._rest = Rest([team.store.root / name for name in WATCHED])
        self._pause = 0.0
        self._failed_at = 0.0

    def run_round(self) -> None:
        self._rest.unless_resting(self._delete_served)

    def _delete_served(self, alarm: Alarm) -> None:
        if alarm.still_waits(self._failed_at + self._pause, self._pause):
            return
        try:
            for post in self._served(self.journal.all(Leftover), alarm):
                self._delete(post)
        except NotDelivered as error:
            self._failed_at = time.time()
            self._pause = max(error.retry_after, SHORTEST_PAUSE)
            alarm.set(self._failed_at + self._pause)

    def _served(self, posts: Sequence[Leftover], alarm: Alarm) -> list[Leftover]:
        latest = {(post.receiver, post.id): post for post in posts}
        old = [post for post in posts if not alarm.still_waits(post.at + self._stay, self._stay)]
        return [
            post
            for post in old
            if post is not latest[post.receiver, post.id] or not self._tells_of_open_work(post)
        ]

    def _tells_of_open_work(self, post: Leftover) -> bool:
        """The last word on it stays, for an asker that was away, and for `report`."""
        if post.status in (Status.QUERY, Status.MISSING):
            return False
        key = key_of(Kind.REQUEST, post.receiver, post.sender, post.id)
        request = self.journal.load(Received, key)
        return bool(request and request.wants_result and not self.journal.is_answered(request))

    def _delete(self, post: Leftover) -> None:
        is_within_reach = post.numbering == poster_for(self.team).numbering()
        try:
            for message_id in filter(str.isdecimal, post.message_ids if is_within_reach else ()):
                editor_for(self.team).delete(post, message_id)
        except NotDelivered:
            raise
        except TeamError as error:  # it would be refused again
            log.warning("Teamwire could not delete a receipt of %s: %s", self.team.me, error)
        self.journal.drop(post)
