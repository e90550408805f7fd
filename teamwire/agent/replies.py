"""What keepers say to each other with no turn: receipts, lost results and echoes."""

import time

from teamwire.agent.answers import Answers
from teamwire.agent.life import Life
from teamwire.agent.notices import Notices
from teamwire.agent.probes import try_probes_file
from teamwire.guard import Guard
from teamwire.protocol.clock import NEVER
from teamwire.protocol.receipts import (
    apply_receipt,
    as_repeat,
    is_mere_duplicate,
    needs_receipt,
    result_again,
    status_of,
)
from teamwire.protocol.records import Kind, OutboxPost, Received, Sent, State, Status, key_of
from teamwire.protocol.turns import earlier_key


class Replies:
    def __init__(self, guard: Guard, notices: Notices, answers: Answers, life: Life) -> None:
        self.me = guard.me
        self.team = guard.team
        self.journal = guard.journal
        self.inbox = guard.inbox
        self.notices = notices
        self.answers = answers
        self.life = life
        self.schedule = life.schedule

    def on_request(self, request: Received) -> None:
        journal = self.journal
        if (
            request.after
            and not request.repeat
            and not journal.find(Received, earlier_key(request))
        ):
            self._reply(request, Kind.RECEIPT, request.after, Status.MISSING)
        if is_mere_duplicate(request):
            return
        result = journal.find(Sent, request.result_key)
        if not result:
            if needs_receipt(request, journal.paused()):
                with self.inbox.locked():
                    self._tell_how_it_stands(request)
        elif result.needs_consent:
            self._reply(request, Kind.RECEIPT, request.id, Status.HELD, alive="yes")
        elif not result.posted:
            self._take_over(result)
        elif not journal.load(OutboxPost, result.key):
            journal.save(result_again(result, request, time.time()))

    def on_query(self, query: Received) -> None:
        request = self.journal.find(Received, key_of(Kind.REQUEST, query.sender, self.me, query.id))
        if not request:
            self._reply(query, Kind.RECEIPT, query.id, Status.MISSING)
        elif not self._has_just_answered(request):
            self.on_request(as_repeat(request, query))

    def _has_just_answered(self, request: Received) -> bool:
        """Then the query crossed the result. If that is lost after all, a repeat follows."""
        result = self.journal.find(Sent, request.result_key)
        return result is not None and abs(time.time() - result.posted) < self.schedule.query_seconds

    def _take_over(self, result: Sent) -> None:
        """Its sender may have been killed. If it was not, a second post does no harm."""
        if not (result.waiting or result.failures):
            result.retry_at = 0
            self.journal.save(result)

    def _tell_how_it_stands(self, request: Received) -> None:
        if self.journal.is_answered(request):
            return
        inbox = self.journal.all(Received)
        awaited = self.journal.awaited()
        status = status_of(request.key, inbox, awaited, self.journal.paused())
        mine = self.journal.load(Received, request.key)
        is_alive = mine is not None and self.life.is_in(mine, inbox, awaited)
        if mine and mine.state == State.OPEN and status == Status.WORKING:
            # What runs in the background may be a server, so words wait for it only so long.
            said_before = time.time() - self.schedule.deadline_seconds if is_alive else NEVER
            if self.answers.give_put_off(mine, said_before):
                return
        if status == Status.WORKING and request.wants_result and not is_alive:
            status = Status.OPEN
        self._reply(request, Kind.RECEIPT, request.id, status, alive="yes" if is_alive else "no")

    def on_receipt(self, receipt: Received) -> None:
        peer = receipt.sender
        request = self.journal.load(Sent, key_of(Kind.REQUEST, self.me, peer, receipt.id))
        if not request:
            return
        is_still_paused = receipt.status == request.receipt == Status.PAUSED
        now = time.time()
        apply_receipt(request, receipt.status, now)
        is_known = receipt.status != Status.MISSING
        if is_known and self.schedule.shows_life(request, receipt.alive, now):
            request.clock = now
        self.journal.save_or_close(request)
        if is_still_paused and self._resumed_a_while_ago():
            self.notices.announce_once(f"paused{peer}", f"{peer} is paused, though I am not.")

    def on_probe(self, item: Received) -> None:
        """Both ends keep a record, so that `check --live` can tell which of them is deaf."""
        is_probe = item.kind == Kind.PROBE
        status, text = try_probes_file(self.team, item) if is_probe else (item.status, item.text)
        heard = {"key": item.id, "from": item.sender, "at": time.time()}
        self.journal.store.save("probes", heard | {"status": status, "text": text})
        if is_probe:
            self._reply(item, Kind.ECHO, item.id, status, text)

    def _resumed_a_while_ago(self) -> bool:
        since = time.time() - self.journal.counters().resumed
        return not self.journal.paused() and since > self.schedule.repeat_seconds

    def _reply(
        self,
        to: Received,
        kind: Kind,
        handoff_id: str,
        status: str,
        text: str = "",
        alive: str = "",
    ) -> None:
        now = time.time()
        reply = OutboxPost(
            key=key_of(kind, self.me, to.sender, handoff_id),
            kind=kind,
            id=handoff_id,
            sender=self.me,
            receiver=to.sender,
            status=status,
            alive=alive,
            text=text or str(status) or "here",
            channel=to.channel,
            at=now,
            attempts=0,
            retry_at=0,
            posted=now,  # so that Discord does not take it for an earlier one with the same words
        )
        if waiting := self.journal.load(OutboxPost, reply.key):
            reply.at = waiting.at  # or each repeat would send it to the back of the line
        self.journal.save(reply)
