"""What the keeper says to people. All agents hear the same events, and say each thing once."""

from collections.abc import Sequence
from functools import cached_property

from teamwire.core.records import Keyed
from teamwire.core.secrets import redact
from teamwire.core.team import without_tokens
from teamwire.core.text import digest, random_id
from teamwire.keeper.context import Part
from teamwire.keeper.rounds import Alarm
from teamwire.platforms.interface import without_mentions
from teamwire.protocol.budgets import (
    CAPS,
    DAY,
    MOST_REMEMBERED,
    TOKEN_LIMITS,
    subject_of,
    tell_again_at,
)
from teamwire.protocol.people import NOTICE_SIGN, subject_of_outage
from teamwire.protocol.records import (
    NEVER,
    Cancel,
    Counters,
    Hold,
    Kind,
    OutboxPost,
    Received,
    Sent,
    TeamCommand,
)
from teamwire.protocol.retries import unanswered_posts
from teamwire.protocol.spending import sum_of

TURN_TO_SPEAK = 2  # seconds between agents, in roster order: time enough to see another's notice
MOST_TURNS_TO_WAIT = 15
LONGEST_NOTICE = 1500
MOST_HOLDS_TOLD = MOST_REMEMBERED // 2  # what is forgotten as told would be told for ever
HOW_TO_GO_ON = "Nothing is lost. Reply to this message, or send /team resume, to go on."
AS_MUCH_AGAIN = "Nothing is lost. Reply to this message to allow as much again."
HOW_TO_SEE = "My request waits for it. `setup_team.py check --live` shows what is wrong."
MOST_SPENDERS = 8
USAGE = "The commands are /team status, /team cost, /team cancel, /team pause and /team resume."
CONFIRMATIONS = {
    "pause": (
        "Paused. Running turns finish, and messages between agents are held until /team resume."
    ),
    "resume": "Resumed. What was held goes on, in order.",
    "release": "That work goes on.",
}


class Answerer(Keyed):
    """The teammate whose name is the key has answered me, so our bots hear each other."""

    FOLDER = "answerers"


class Notices(Part):
    @cached_property
    def before_me(self) -> list[str]:
        """What all could say, the first in the roster says. If it is silent, the next does."""
        earlier = self.team.names[: self.team.names.index(self.me)]
        return list(filter(self.team.has_toolkit, earlier))

    @property
    def delay(self) -> float:
        """Until it is my turn to speak for all."""
        return len(self.before_me) % MOST_TURNS_TO_WAIT * TURN_TO_SPEAK

    def announce(self, text: str) -> None:
        """Queue a notice that needs a person, for their topic or else for mine."""
        notice = self._notice(text)
        notice.loud = True
        self.journal.save(notice)

    def announce_for_all(self, text: str) -> None:
        """The same for news that teammates have too. Whoever's turn comes first says it."""
        self.journal.save(self._notice_for_all(text, digest(text)))

    def withdraw(self, posted: Received) -> None:
        """A teammate has posted a notice. Mine has the same news if it has its id or its words."""
        for mine in self.journal.each(OutboxPost, kind=Kind.NOTICE):
            is_alike = mine.text == posted.text and mine.channel in (None, "", posted.channel)
            if is_alike or mine.key == f"notice.{posted.id}":
                self.journal.drop(mine)
                return

    def announce_once(self, subject: str, text: str) -> None:
        """Say that work is held, unless people have heard so since the last resume."""
        if not self._was_told(subject):
            self.announce(f"{text} Send /team resume to go on.")
            self.inbox.record_told(subject)

    def announce_holds(self, inbox: Sequence[Received], alarm: Alarm) -> None:
        first_held: dict[str, Received] = {}  # by subject
        held = [item for item in inbox if item.held not in (Hold.NONE, Hold.PAUSE)]
        for item in self.journal.still_wanted(held):
            first_held.setdefault(subject_of(item), item)
        counters = self.journal.counters()
        for subject, item in list(first_held.items())[-MOST_HOLDS_TOLD:]:
            news_at = self._news_at(item, counters)
            my_turn_at = max(item.held_at or item.at, news_at) + self.delay
            if alarm.has_come(news_at) and not alarm.still_waits(my_turn_at, self.delay):
                notice = self._notice_of_hold(item)
                notice.channel = item.channel
                if item.held in TOKEN_LIMITS and not notice.private:
                    self._share_figures(subject)
                self._tell(notice, subject)
                alarm.set(tell_again_at(self.journal.counters(), subject))

    def _news_at(self, item: Received, counters: Counters) -> float:
        """A person who met a cap's notice with a cancel has not heard of what was held since."""
        subject = subject_of(item)
        told_at = counters.told.get(subject, NEVER)
        is_later = item.held in CAPS and (item.held_at or item.at) > told_at
        cancels = self.journal.all(Cancel, by="person") if is_later else []
        since = [cancel.at for cancel in cancels if told_at < cancel.at <= self.now()]
        return min([tell_again_at(counters, subject), *since])

    def _share_figures(self, subject: str) -> None:
        """Teammates must stop too. This takes an envelope, so it goes where people do not read."""
        post = self._notice("", digest("figures", subject))
        post.plain, post.topic, post.task = False, self.roster.topic, subject
        post.text = "What has been spent, for teammates."
        vars(post).update(self.accounts.usage(subject).fields)
        self.journal.save(post)

    def _notice_of_hold(self, item: Received) -> OutboxPost:
        notice_id = digest(subject_of(item))
        if item.held not in TOKEN_LIMITS:
            text = f"Held: {self._cause_of_hold(item)}, which may be a loop. {HOW_TO_GO_ON}"
            return self._notice(text, notice_id)
        notice = self._notice(f"Held: {self._what_was_spent(item)}\n{AS_MUCH_AGAIN}", notice_id)
        if item.origin_topic.isdecimal():
            notice.topic = item.origin_topic
        if item.held == Hold.TASK_TOKENS:  # a Reply about the day must reach every agent
            notice.text += f" To end the task, send /team_cancel_{item.task}"
            notice.private = item.origin_chat
        return notice

    def _what_was_spent(self, item: Received) -> str:
        """It quotes nothing of the task, which may be private."""
        if item.held == Hold.TASK_TOKENS:
            what, key = f"task {item.task} has reached its limit", "TEAM_TASK_TOKENS"
            parts = self.accounts.of_task(item.task)
            unheard = self.accounts.usage(item.task).total - sum_of(parts.values()).weight
        else:
            what, key = "the team has reached its limit for 24 hours", "TEAM_DAILY_TOKENS"
            parts = self.accounts.since(item.held_at - DAY)
            unheard = self.accounts.usage(item.task).unheard
        weights = {name: part.weight for name, part in parts.items()} | {"others": unheard}
        dearest_first = sorted(filter(weights.get, weights), key=weights.__getitem__, reverse=True)
        shares = ", ".join(f"{name} {weights[name]:,}" for name in dearest_first[:MOST_SPENDERS])
        dollars = sum_of(parts.values()).dollars
        money = f", about ${dollars:,.2f}" if dollars else ""
        return (
            f"{what} of {self.team.token_limit(key):,} tokens ({key}).\n"
            f"Spent: {sum(weights.values()):,}{money} ({shares}). Cached input counts a tenth."
        )

    def note_answer_from(self, peer: str) -> None:
        if not self.has_ever_answered(peer):
            self.journal.save(Answerer(key=peer))

    def has_ever_answered(self, peer: str) -> bool:
        return self.journal.has(Answerer, peer)

    def silence_at(self, request: Sent) -> float:
        """When people hear of a peer that has answered neither a request, a query nor a repeat.

        One that has answered before gets the time for a restart.
        """
        if unanswered_posts(request) < 2:
            return NEVER
        is_known = self.has_ever_answered(request.receiver)
        schedule = self.schedule
        return request.posted + (schedule.repeat_seconds if is_known else schedule.query_seconds)

    def announce_down(self, request: Sent) -> None:
        """Said once until the peer is heard from again."""
        peer = request.receiver
        subject = subject_of_outage(peer)
        if self._was_told(subject):
            return
        bots_can_talk = self.has_ever_answered(peer) or self.team.get("TEAM_SWITCHBOARD")
        reason = "" if bots_can_talk else self.guard.reader.silence_reason
        cause = f". If it is running, {reason}" if reason else ", and may be down"
        text = f"{peer} does not answer{cause}. {HOW_TO_SEE}"
        place = self.roster.people_topic or request.channel
        self._tell(self._notice_for_all(text, subject, place), subject)

    def is_known_down(self, agent: str) -> bool:
        """People were told so, and it has not been heard from since."""
        return agent != self.me and self._was_told(subject_of_outage(agent))

    def note_back(self, peer: str) -> None:
        subject = subject_of_outage(peer)
        if self._was_told(subject):
            self.journal.drop(OutboxPost(key=f"notice.{subject}"))
            self.inbox.forget_told(subject)

    def _tell(self, notice: OutboxPost, subject: str) -> None:
        """Teammates who read it count its subject as told too."""
        notice.loud = True
        self.journal.save(notice)
        self.inbox.record_told(subject)

    def answer_command(self, command: TeamCommand) -> None:
        """One agent answers for all. What concerns tasks is left to the board."""
        if command.quiet or command.verb in ("status", "cost", "cancel"):
            return
        text = self._confirmation(command)
        self.journal.save(self._notice_for_all(text, command.task, command.channel))

    def confirm_cancel(self, command: TeamCommand, task_id: str, title: str) -> None:
        """It names the task, so that teammates cancel it too, and give no answer of their own."""
        text = f"Cancelling: {title} (task {task_id})"
        self.journal.save(self._notice(text, task_id, command.channel))

    def _notice_for_all(self, text: str, notice_id: str, channel: str | None = None) -> OutboxPost:
        notice = self._notice(text, notice_id, channel)
        notice.retry_at += self.delay
        return notice

    def _notice(self, text: str, notice_id: str = "", channel: str | None = None) -> OutboxPost:
        notice_id = notice_id or random_id(10)
        now = self.now()
        words = redact(without_tokens(self.team, text))
        return OutboxPost(
            key=f"notice.{notice_id}",
            kind=Kind.NOTICE,
            id=notice_id,
            sender=self.me,
            receiver="everyone",
            plain=True,
            text=NOTICE_SIGN + without_mentions(self.team, words)[:LONGEST_NOTICE].strip(),
            topic=channel or self.team.topic_for_people,
            channel=channel,
            at=now,
            attempts=0,
            retry_at=now,
            posted=now,  # so that Discord does not take it for an earlier one with the same words
        )

    def _was_told(self, subject: str) -> bool:
        return self.now() < tell_again_at(self.journal.counters(), subject)

    def _cause_of_hold(self, item: Received) -> str:
        budget = self.inbox.budget
        if item.held == Hold.BUDGET:
            return (
                f"task {item.task} has woken {self.me} {budget.per_task} times (TEAM_TASK_BUDGET)"
            )
        if item.held == Hold.DAILY:
            return f"{self.me} was woken {budget.per_day} times within 24 hours (TEAM_DAILY_CAP)"
        return f"{self.me} was woken {budget.per_hour} times within an hour (TEAM_HOURLY_CAP)"

    def _confirmation(self, command: TeamCommand) -> str:
        if command.verb == "release" and self.journal.paused():
            text = "The team is paused. Send /team resume."
        else:
            text = command.text or CONFIRMATIONS.get(command.verb, USAGE)
        if not command.channel:
            text += f" Only {self.me} heard that: send it in the group to reach everyone."
        return text
