"""Posts for a person: where they go, how they read, and how a reply finds its question."""

import re
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from teamwire.core.errors import ConfigError
from teamwire.core.records import Keyed
from teamwire.core.text import clip, digest, encodable, units
from teamwire.protocol.addressing import Incoming
from teamwire.protocol.envelope import (
    MENTION,
    TEXT_FILE,
    Limits,
    Packed,
    Upload,
    read_envelope,
    start_of_header,
    zipped,
)
from teamwire.protocol.records import (
    PERSON,
    Envelope,
    Hold,
    Kind,
    Received,
    Sent,
    Status,
    Turn,
    key_of,
)

MOST_POSTS_OF_TEXT = 3  # a longer text goes as a file
MOST_FILES = 10  # each is a post
WORD_JOINER = "\u2060"
APPROVAL_PREFIX = "may"  # opens the id of a question that a running turn waits for


class Need(StrEnum):
    """What a post says that an agent needs of the person."""

    ANSWER = "answer"
    APPROVAL = "approval"
    NO_MORE = "no_more"


# Such a post ends with one of these lines. With no envelope, that is all that agents read of it.
LAST_LINES = {
    Need.ANSWER: "Reply to answer (question {id}, task {task})",
    Need.APPROVAL: "Waiting for approval (task {task})",
    Need.NO_MORE: "No longer waiting (task {task})",
}
# In the chat a question shows less. Its asker knows it by its post, and the task is named only for
# teammates that must follow it.
OWNERS_QUESTION = "Reply to answer."
WORKERS_QUESTION = "Reply to answer (task {task})"
PERMISSION_QUESTION = "Reply to answer yes or no (task {task})"


class LastLine(NamedTuple):
    need: Need
    task: str = ""
    id: str = ""  # of a question


# A notice has no envelope either. These are the ones that teammates act on.
NOTICE_SIGN = "🔔 "
CAPS_BY_SETTING = {
    "TEAM_HOURLY_CAP": Hold.HOURLY,
    "TEAM_DAILY_CAP": Hold.DAILY,
    "TEAM_DAILY_TOKENS": Hold.DAILY_TOKENS,
}
HELD = re.compile(
    rf"Held: (?:task (?P<task>\w{{1,32}}) has |.*\((?P<cap>{'|'.join(CAPS_BY_SETTING)})\))",
    re.ASCII,
)
DOWN = re.compile(r"(?P<peer>\S+) does not answer\b")
CANCELLING = re.compile(r"Cancelling: .* \(task (?P<task>[0-9a-f]{8})\)")


class KnownPost(Keyed):
    """What a Reply to a post of mine, or to a person's message, is about."""

    FOLDER = "replies"

    task: str = ""  # none for a message in my topic that was another agent's
    question: str = ""  # its id, if it is one


def post_key(chat: str, message_id: str) -> str:
    return digest(chat, message_id)


# --- Writing ---


def address_to_person(message: Sent, turn: Turn, usual_topic: str, people: Sequence[str]) -> None:
    """Where the task began. If this bot cannot know or reach that place, in the usual one."""
    message.private = turn.origin_chat
    message.topic = turn.origin_topic if turn.origin_topic.isdecimal() else usual_topic
    message.person = turn.person if turn.person in people else next(iter(people), "")


def word_as_withdrawn_question(note: Sent, question: Sent) -> None:
    note.plain = True
    note.topic = question.topic
    note.private = question.private
    note.status = Need.NO_MORE
    note.text = "Never mind my question."


def runs_at_origin(turn: Turn) -> bool:
    """Whether a turn runs in the very place where its task began."""
    if turn.origin_chat:
        return not turn.channel
    return bool(turn.origin_topic) and turn.origin_topic == turn.channel


def pack_for_person(text: str, files: Sequence[Upload], limits: Limits) -> Packed:
    """The files are kept as one upload, and each is posted by itself."""
    if len(files) > MOST_FILES:
        raise ConfigError(f"a person gets up to {MOST_FILES} files at once. Attach their folder.")
    for name, content in files:
        if not content:
            raise ConfigError(f"{name} is empty, and a chat takes no empty file. Leave it out.")
    if units(text) > MOST_POSTS_OF_TEXT * limits.text_room:
        files = [*files, (TEXT_FILE, text.encode())]
        text = f"{clip(text, limits.caption_room // 2).rstrip()}…"
    if not files:
        return Packed(text)
    names = [encodable(name) for name, _ in files]
    return Packed(text, "zip", ("files.zip", zipped("", files)), names)


def texts_for_person(message: Sent, pieces: list[str], mention: str, limits: Limits) -> list[str]:
    """One for each post: first the captions of its files, then its words."""
    captions = list(message.file_names)
    pieces = list(filter(str.strip, pieces))
    if len(captions) == len(pieces) == 1 and units(pieces[0]) <= limits.caption_room:
        captions = []  # the words are the caption
    texts = [_unlike_an_envelope(text) for text in captions + pieces] or [""]
    need = need_of(message)
    if not need:
        return texts
    if message.loud and message.person and not message.private:
        texts[-1] = f"{mention} {texts[-1]}"
    last_line = _last_line_for(message, need).format(task=message.task)
    return [f"{text}\n\n{last_line}".lstrip() for text in texts]


def _last_line_for(message: Sent, need: Need) -> str:
    if need != Need.ANSWER:
        return LAST_LINES[need]
    if message.id.startswith(APPROVAL_PREFIX):
        return PERMISSION_QUESTION
    return OWNERS_QUESTION if message.owns_task else WORKERS_QUESTION


def need_of(message: Sent) -> Need | None:
    if message.wants_result:
        return Need.ANSWER
    return Need(message.status) if message.status in LAST_LINES else None


def _unlike_an_envelope(text: str) -> str:
    return WORD_JOINER + text if start_of_header(text) or text.startswith(NOTICE_SIGN) else text


# --- Reading ---


def last_line_of(text: str) -> LastLine | None:
    """Of a teammate's post, if that is for a person and says what is needed of them."""
    line = text.rpartition("\n")[2]
    if not line:  # as for every message that is no Reply
        return None
    meanings = {template: LastLine(need) for need, template in LAST_LINES.items()}
    meanings |= dict.fromkeys((OWNERS_QUESTION, WORKERS_QUESTION), LastLine(Need.ANSWER))
    meanings[PERMISSION_QUESTION] = LastLine(Need.ANSWER, id=APPROVAL_PREFIX)
    for template, meaning in meanings.items():
        pattern = re.sub(r"\\{(\w+)\\}", r"(?P<\1>\\w{0,32})", re.escape(template))
        if (found := re.fullmatch(pattern, line, re.ASCII)) and not read_envelope(text):
            return LastLine(meaning.need, **{"id": meaning.id} | found.groupdict())
    return None


def notice_in(text: str, sender: str = "") -> Envelope | None:
    """What a notice means to teammates, which its sign and its first words tell."""
    if not text.startswith(NOTICE_SIGN):
        return None
    notice = Envelope(kind=Kind.NOTICE, sender=sender, receiver="everyone", text=text)
    words = text.removeprefix(NOTICE_SIGN)
    if held := HELD.match(words):
        notice.status = Status.HELD
        notice.task = held["task"] or CAPS_BY_SETTING[held["cap"]].value
        notice.id = digest(notice.task)
    elif down := DOWN.match(words):
        notice.status = Status.DOWN
        notice.id = notice.task = subject_of_outage(down["peer"])
    elif cancelling := CANCELLING.fullmatch(words):
        notice.status = Status.CANCELLED
        notice.id = notice.task = cancelling["task"]
    return notice


def subject_of_outage(peer: str) -> str:
    return digest("down", peer)


def words_of(text: str) -> str:
    """Such a post without its mention and its last line."""
    return re.sub(f"^{MENTION} ", "", text.rpartition("\n")[0]).strip()


def answer_in(message: Incoming) -> Received | None:
    """A person's reply to an agent's question, as that question's result."""
    question = last_line_of(message.quoted)
    if not question or question.need != Need.ANSWER:
        return None
    return answer_to(message, message.quoted_from, question.id, question.task)


def answer_to(message: Incoming, asker: str, question_id: str, task: str) -> Received:
    return Received(
        key=key_of(Kind.RESULT, PERSON, asker, question_id),
        kind=Kind.RESULT,
        id=question_id,
        task=task,
        sender=PERSON,
        receiver=asker,
        answered_by=message.sender,
        text=message.content,
        files=message.files,
        channel="",
        message_id=message.id,
    )


def was_shown_before(question: Sent, message: Incoming) -> bool:
    """A chat's ids rise. A post may be seen a moment before its id is recorded."""
    if question.message_ids:
        return int(question.message_ids[-1] or 0) < int(message.id)
    return bool(question.attempts and not question.failures)
