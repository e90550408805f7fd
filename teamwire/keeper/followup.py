"""Follows up requests with no turn: receipts, lost results, probes and deadlines."""

from collections.abc import Callable

from teamwire.core.errors import DownloadFailed
from teamwire.core.records import Keyed
from teamwire.core.team import Team
from teamwire.keeper.answers import SpeakingPart
from teamwire.keeper.context import Context
from teamwire.keeper.results import Liveness
from teamwire.keeper.rounds import Alarm
from teamwire.platforms.registry import downloader_for
from teamwire.protocol.corrections import amended_key
from teamwire.protocol.lifecycle import Event
from teamwire.protocol.records import (
    NEVER,
    SLACK,
    Kind,
    OutboxPost,
    Received,
    Sent,
    State,
    Status,
    key_of,
)
from teamwire.protocol.retries import (
    MOST_REPEATS,
    STOPPED_STATUSES,
    apply_receipt,
    as_repeat,
    clock_start,
    is_mere_duplicate,
    is_still_held,
    needs_receipt,
    restart_clock,
    result_again,
    status_of,
    unanswered_posts,
)
from teamwire.protocol.turns import served_by
from teamwire.protocol.wording import overdue_result

# --- What keepers say to each other with no turn: receipts, lost results and echoes ---


class Replies(SpeakingPart):
    def __init__(self, context: Context, liveness: Liveness) -> None:
        super().__init__(context)
        self.liveness = liveness

    def on_request(self, request: Received) -> None:
        journal = self.journal
        for earlier_id in () if request.repeat else {request.after, request.amends} - {""}:
            if not journal.find(
                Received, key_of(Kind.REQUEST, request.sender, self.me, earlier_id)
            ):
                self._reply(request, Kind.RECEIPT, earlier_id, Status.MISSING)
        if is_mere_duplicate(request):
            return
        result = journal.result_for(request)
        if not result:
            if needs_receipt(request, journal.paused()):
                with self.journal.locked():
                    self._tell_how_it_stands(request)
        elif result.needs_consent:
            self._reply(request, Kind.RECEIPT, request.id, Status.HELD, alive="yes")
        elif not result.posted:
            self._follow_up_unposted(result, request)
        elif not journal.load(OutboxPost, result.key):
            journal.save(result_again(result, request, self.now()))

    def on_hold(self, item: Received) -> None:
        """At a limit on tokens. Its asker would else take the request to be at work."""
        with self.journal.locked():
            request = self.journal.unanswered(served_by(item))
            if request and not request.untracked:
                self._tell_how_it_stands(request)

    def on_query(self, query: Received) -> None:
        request = self.journal.find(Received, key_of(Kind.REQUEST, query.sender, self.me, query.id))
        if not request:
            self._reply(query, Kind.RECEIPT, query.id, Status.MISSING)
        elif not self._has_just_answered(request):
            self.on_request(as_repeat(request, query))

    def _has_just_answered(self, request: Received) -> bool:
        """Then the query crossed the result. If that is lost after all, a repeat follows."""
        result = self.journal.result_for(request)
        return result is not None and abs(self.now() - result.posted) < self.schedule.query_seconds

    def _follow_up_unposted(self, result: Sent, request: Received) -> None:
        """A result that waits in line is a sign of life, unless its own posts keep failing."""
        now = self.now()
        if result.retry_at > now and not (result.waiting or result.failures):
            # Its sender may have been killed. If it was not, a second post does no harm.
            result.retry_at = 0
            self.journal.save(result)
        elif result.failures < MOST_REPEATS and self.schedule.trusts_weak_sign(result.at, now):
            self._reply(request, Kind.RECEIPT, request.id, Status.WORKING, alive="yes")

    def _tell_how_it_stands(self, request: Received) -> None:
        if self.journal.is_answered(request):
            return
        amended = self.journal.unanswered(amended_key(request)) if request.amends else None
        key = (amended or request).key  # an amendment stands as its request does
        mine = self.journal.load(Received, key)
        related = [*filter(None, [mine]), *self.journal.each(Received, serves=key)]
        awaited = self.journal.awaited(serves=key)
        status = status_of(key, related, awaited, self.journal.paused())
        is_alive = mine is not None and self.liveness.is_alive(mine)
        has_turn = any(each.key != key for each in related)  # which may outdate deferred words
        if mine and mine.state == State.OPEN and status == Status.WORKING and not has_turn:
            # What runs in the background may be a server, so words wait for it only so long.
            said_before = self.now() - self.schedule.deadline_seconds if is_alive else NEVER
            if self.answers.give_deferred(mine, said_before):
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
        now = self.now()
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
        heard = ProbeHeard(key=item.id, sender=item.sender, status=status, text=text, at=self.now())
        self.journal.save(heard)
        if is_probe:
            self._reply(item, Kind.ECHO, item.id, status, text)

    def _resumed_a_while_ago(self) -> bool:
        since = self.now() - self.journal.counters().resumed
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
        now = self.now()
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
        if alive and to.task:  # so that the asker's card shows what long work costs
            vars(reply).update(self.meter.fields_for(to.task))
        if waiting := self.journal.load(OutboxPost, reply.key):
            reply.at = waiting.at  # or each repeat would send it to the back of the line
        self.journal.save(reply)


# --- What a keeper finds when `check --live` sends it a file ---

PROBE_FILE = ("probe.txt", b"The operator is testing whether files arrive.\n")
FETCHED = "fetched"
NOT_FETCHED = "failed"


class ProbeHeard(Keyed):
    """What a keeper noted on receiving a probe, or the echo of one. The key is the probe's id."""

    FOLDER = "probes"
    NAMES_ON_DISK = {"sender": "from"}

    sender: str = ""
    at: float = 0
    status: str = ""
    text: str = ""


def try_probes_file(team: Team, probe: Received) -> tuple[str, str]:
    """The echo's status, and why the file did not arrive. Both are empty for a probe with none."""
    if not probe.body:
        return "", ""
    try:
        contents = [downloader_for(team).download(file) for file in probe.files]
    except DownloadFailed as error:
        return NOT_FETCHED, str(error)
    if contents != [PROBE_FILE[1]]:
        return NOT_FETCHED, "what arrived is not what was sent"
    return FETCHED, ""


# --- Watches my open requests: closes the finished, tells of a silent peer, and gives up ---


class Deadlines(SpeakingPart):
    def __init__(self, context: Context, heard_until: Callable[[], float]) -> None:
        super().__init__(context)
        self._heard_at: dict[str, float] = {}  # by peer
        self._answered_at: dict[str, float] = {}  # the same
        self._heard_until = heard_until

    def note_word_from(self, teammate: str) -> None:
        """To whomever it was said, it shows that this teammate is up."""
        self._heard_at[teammate] = self.now()
        self.notices.note_back(teammate)

    def note_reply_from(self, teammate: str) -> None:
        """A receipt or a result for any request shows that this teammate is reading mine."""
        self._answered_at[teammate] = self.now()

    def note_answer(self, task: str) -> None:
        """A person has answered, so deadlines run again unless a new receipt tells of a hold."""
        for request in self.journal.awaited(task=task, receipt=Status.HELD):
            request.receipt = Status.WORKING
            self.journal.save(request)

    def review(self, request: Sent, paused: bool, alarm: Alarm) -> None:
        if self.schedule.expects_nothing(request) or self.journal.is_answered(request):
            self.journal.apply(request, Event.FINISHED)
        elif request.state != State.OVERDUE and not self._shares_deadline(request):
            self._follow_holds(request, paused)
            self._allow_for_backlog(request)
            if self._has_passed(self.schedule.gives_up_at(request), alarm):
                self.give_up(request, overdue_result(request, self.schedule.deadline_seconds))
            elif not paused:
                self._tell_of_silence(request, alarm)

    def _shares_deadline(self, amendment: Sent) -> bool:
        """With the request that it amends, unless that had been given up before."""
        if not self.journal.is_joined(amendment):
            return False
        request = self.journal.load(Sent, amended_key(amendment))
        return not (request and 0 < request.overdue < amendment.at)

    def give_up(self, request: Sent, text: str) -> None:
        """Wake the asker with a failure. The request stays open, so a late result still counts."""
        failure = Received(
            key=key_of(Kind.OVERDUE, request.receiver, request.sender, request.id),
            kind=Kind.OVERDUE,
            id=request.id,
            sender=request.receiver,
            status="failed",
            channel="",
            text=text,
        )
        with self.journal.locked():
            if not (self.journal.find(Received, failure.key) or self.journal.is_answered(request)):
                self.inbox.admit(failure)
            for amendment in self.journal.all(Sent, amends=request.id, state=State.POSTED):
                self.journal.apply(amendment, Event.GIVEN_UP)  # this failure tells of it too
            request.waiting = False
            self.journal.apply(request, Event.GIVEN_UP)

    def _has_passed(self, moment: float, alarm: Alarm) -> bool:
        """Silence counts only once I have read all that was said until that moment."""
        if not alarm.has_come(moment):
            return False
        if self._heard_until() >= moment:
            return True
        alarm.set(0)  # no file tells when that changes
        return False

    def _allow_for_backlog(self, request: Sent) -> None:
        """A peer that answers my other requests, and not yet this one, is only behind."""
        answered_at = self._answered_at.get(request.receiver, 0)
        is_at_deadline = self.now() >= self.schedule.deadline(request)
        is_unread = unanswered_posts(request) and self.schedule.has_toolkit(request.receiver)
        is_news = answered_at > clock_start(request) and request.receipt_at < answered_at - SLACK
        is_trusted = self.schedule.trusts_weak_sign(request.at, answered_at)
        if is_at_deadline and is_unread and is_news and is_trusted:
            request.clock = answered_at
            self.journal.save(request)

    def _follow_holds(self, request: Sent, paused: bool) -> None:
        """A wait for a person counts as a hold, so it stops every deadline above it too."""
        stopped = paused or (request.is_for_person and bool(request.posted))
        if not stopped and request.receipt in STOPPED_STATUSES:
            stopped = is_still_held(request, self.journal.counters().resumed)
        if stopped != request.stopped:
            restart_clock(request, stopped, self.now())
            self.journal.save(request)

    def _tell_of_silence(self, request: Sent, alarm: Alarm) -> None:
        """Any word from the peer since the last two posts shows that it is merely behind."""
        repeat_seconds = self.schedule.repeat_seconds
        was_heard = self._heard_at.get(request.receiver, 0) > request.posted - 2 * repeat_seconds
        is_news = not (was_heard or self.notices.is_known_down(request.receiver))
        if is_news and self._has_passed(self.notices.silence_at(request), alarm):
            self.notices.announce_down(request)
