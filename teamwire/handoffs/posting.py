"""Posting a recorded message, within the platform's limits."""

import contextlib
import fnmatch
import json
import os
import time
from collections.abc import Iterator

from teamwire.core.errors import Banned, NotDelivered, OutcomeUnknown, TeamError
from teamwire.core.files import surplus_files
from teamwire.core.store import STATE_FORMAT
from teamwire.core.team import Team
from teamwire.core.text import random_id
from teamwire.handoffs.journal import Journal
from teamwire.platforms.interface import Poster
from teamwire.platforms.rate_limits import wait_left
from teamwire.platforms.registry import poster_for
from teamwire.protocol.envelope import Upload, unpack_files
from teamwire.protocol.lifecycle import Event, advance
from teamwire.protocol.people import LAST_LINES, KnownPost, Need, need_of, post_key
from teamwire.protocol.records import Kind, Sent, Unreported

LONGEST_WAIT = 30  # seconds that one command may spend on the platform's "retry after"
TRIES = 3
SLOT_SECONDS = 62  # a minute, and a margin for rounding


def take_slots(team: Team, count: int, leaving: int = 0) -> bool:
    """Claim room in this minute's posts. Claiming before counting, two senders need no lock.

    There is none while the platform has asked this bot to wait. What is not urgent is `leaving`
    some room for what is.
    """
    if wait_left(team):
        return False
    folder = team.store.root / "posts"
    folder.mkdir(parents=True, exist_ok=True)
    claims = [folder / f"{time.time():.0f}-{random_id(8)}" for _ in range(count)]
    for claim in claims:
        claim.touch()
    taken = 0
    for slot in fnmatch.filter(os.listdir(folder), "[0-9]*-*"):
        claimed_at = int(slot.split("-")[0])
        if abs(time.time() - claimed_at) > SLOT_SECONDS:
            (folder / slot).unlink(missing_ok=True)
        else:
            taken += 1
    if taken <= max(count, team.count("TEAM_POSTS_PER_MINUTE") - leaving):
        return True
    for claim in claims:
        claim.unlink(missing_ok=True)
    return False


def post_message(
    team: Team,
    message: Sent,
    patience: float = 0,
    upload: Upload | None = None,
    poster: Poster | None = None,
) -> None:
    """Post every part of a message, and mark it as posted. The caller saves it.

    Its file comes from the store, unless it is given.
    """
    poster = poster or poster_for(team)
    journal = Journal(team.store)
    give_up_at = time.time() + patience
    if message.upload:
        upload = (message.upload, journal.upload_path(message).read_bytes())
    if message.is_for_person:
        _post_for_person(poster, message, upload, give_up_at)
        _note_word_to_person(journal, message)
    else:
        _wait_if_asked(poster, message, give_up_at)
        journal.add_usage(message)
        message.message_ids = _post_parts(poster, message, upload, give_up_at)
    message.waiting = False
    advance(message, Event.POSTED, time.time())
    if message.plain:
        index_for_replies(team, message)
    if (message.session or message.kind == Kind.RESULT) and not message.private:
        with contextlib.suppress(OSError, TeamError):  # only a reaction's way back is at stake
            index_for_reactions(team, message)


def _post_parts(
    poster: Poster, message: Sent, upload: Upload | None, give_up_at: float
) -> list[str]:
    texts = poster.envelopes(message)
    message_ids: list[str] = []
    for text in texts:
        with _telling_progress(len(message_ids), len(texts)):
            message_ids.append(_post_part(poster, message, text, upload, give_up_at))
    return message_ids


@contextlib.contextmanager
def _telling_progress(posted: int, total: int) -> Iterator[None]:
    """Adds to an error which parts of a message stand in the chat."""
    try:
        yield
    except TeamError as error:
        if posted:
            went = "Part 1" if posted == 1 else f"Parts 1 to {posted}"
            error.args = (f"{error} {went} of {total} went, and this was part {posted + 1}.",)
        raise


def _post_for_person(
    poster: Poster, message: Sent, upload: Upload | None, give_up_at: float
) -> None:
    """No guard hides a double from a person, so this goes on after the parts that were confirmed.

    Only the last part rings, and not if an earlier attempt may have rung.
    """
    texts = poster.envelopes(message)
    files = unpack_files(message.body, [upload], poster.limits.largest_file)[1] if upload else []
    may_ring = poster.drops_doubles or message.attempts <= message.misses + 1
    for number in range(len(message.message_ids), len(texts)):
        is_last = number == len(texts) - 1
        part = Sent.copy_of(message)
        part.key = f"{message.key}.{number}"  # two parts may read alike
        part.loud = message.loud and is_last and may_ring
        file = (message.file_names[number], files[number][1]) if number < len(files) else None
        try:
            _wait_if_asked(poster, part, give_up_at)
            with _telling_progress(number, len(texts)):
                message_id = _post_part(poster, part, texts[number], file, give_up_at)
        except NotDelivered as error:
            if not (is_last and isinstance(error, OutcomeUnknown)):
                message.misses += 1
            raise
        message.message_ids = [*message.message_ids, message_id]


def _note_word_to_person(journal: Journal, message: Sent) -> None:
    """What the agent has told or asked since a result takes that result's place."""
    with contextlib.suppress(OSError):  # it is posted: a full disk must not read as a failure
        unreported = journal.load(Unreported, message.task)
        is_report = message.status not in (*LAST_LINES, "heard")
        if unreported and unreported.at <= message.at and is_report:
            journal.drop(unreported)


def _wait_if_asked(poster: Poster, message: Sent, give_up_at: float) -> None:
    try:
        poster.check_no_wait(poster.channel_of(message))
    except NotDelivered as error:
        _sit_out(error, give_up_at)


def _post_part(
    poster: Poster, message: Sent, text: str, upload: Upload | None, give_up_at: float
) -> str:
    for _ in range(TRIES - 1):
        try:
            return poster.post_or_move(message, text, upload)
        except NotDelivered as error:
            _sit_out(error, give_up_at)
    return poster.post_or_move(message, text, upload)


def _sit_out(error: NotDelivered, give_up_at: float) -> None:
    """Wait for another try, or raise. Only what certainly did not arrive is tried again."""
    if isinstance(error, OutcomeUnknown | Banned) or time.time() + error.retry_after > give_up_at:
        raise error
    time.sleep(error.retry_after)


def index_for_replies(team: Team, message: Sent) -> None:
    """A post for people does not name its task, so a Reply finds that by the post's id."""
    poster = poster_for(team)
    chat = message.private or poster.common_ground()[0] or poster.channel_of(message)
    known = KnownPost(task=message.task)
    if need_of(message) == Need.ANSWER:
        known.question = message.id
    with contextlib.suppress(OSError):  # it is posted: a full disk must not read as a failure
        for message_id in message.message_ids if message.task else ():
            known.key = post_key(chat, message_id)
            Journal(team.store).save(known)


def index_for_reactions(team: Team, message: Sent) -> None:
    """Tell reaction_feedback.py, by the chat's id for a post, which conversation it came from."""
    group, general_topic = poster_for(team).common_ground()
    # The keeper's results have no session. They come from where the request was served.
    origin = message.session or {
        "chat_id": group,
        "thread_id": message.channel or team.topic(team.me) or general_topic,
        "user_id": team.bot_id(message.receiver),
    }
    entry = {
        "format": STATE_FORMAT,
        "group": group,
        "text": message.text[:200],
        "origin": {name: origin.get(name) for name in ("chat_id", "thread_id", "user_id")},
        "kind": message.kind,
        "to": message.receiver,
        "at": message.at,
    }
    folder = team.store.root / "posted"
    folder.mkdir(mode=0o700, exist_ok=True)
    for message_id in filter(str.isdigit, message.message_ids):
        (folder / f"{message_id}.json").write_text(json.dumps(entry))
    for old in surplus_files(folder, most=250, keep=200):
        old.unlink(missing_ok=True)
