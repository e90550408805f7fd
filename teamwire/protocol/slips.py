"""Final answers that may not be what their author meant, and what the author is then told."""

import re
from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from teamwire.protocol.addressing import blank_out
from teamwire.protocol.courtesy import is_promise, is_question
from teamwire.protocol.records import Received

LONGEST_QUESTION = 600  # a longer answer holds work, whatever its last sentence
OPENING = 200
HANDLE = r"[*_]*+(@[\w-]+|<@!?\d+>)"
OPENING_HANDLE = re.compile(rf"\A\s*+{HANDLE}")
SENTENCE_HANDLE = re.compile(rf"(?:^|(?<=[.!?。！？]))[ \t]*+{HANDLE}", re.M)
WRITTEN_ENVELOPE = re.compile(r"^[*_]*FROM:.*\n[*_]*TO:[*_ ]*+([@\w-]+)", re.M)


class Reading(Enum):
    HANDOFF = "handoff"
    QUESTION = "question"
    PROMISE = "promise"


class Slip(NamedTuple):
    reads_as: Reading
    peer: str  # to whom it speaks


def teammates_addressed(answer: str, name_of: Callable[[str], str], is_result: bool) -> list[str]:
    """A result counts only by its opening, since its asker reads the rest."""
    pattern = OPENING_HANDLE if is_result else SENTENCE_HANDLE
    handles = pattern.findall(blank_out(answer))
    handles += WRITTEN_ENVELOPE.findall(answer[:OPENING] if is_result else answer)
    return list(dict.fromkeys(filter(None, map(name_of, handles))))


def doubt_about_result(answer: str, asker: str) -> Slip | None:
    if is_question(answer) and len(answer) <= LONGEST_QUESTION:
        return Slip(Reading.QUESTION, asker)
    return Slip(Reading.PROMISE, asker) if is_promise(answer) else None


def reminder_text(slip: Slip, request: Received | None) -> str:
    """`request` is the one whose result has been held back."""
    findings = {
        Reading.HANDOFF: (
            f"Your answer speaks to {slip.peer}, but it sent nothing: only send_to_agent reaches "
            "a teammate. If you meant to hand something over, send it now."
        ),
        Reading.QUESTION: (
            "Your answer ends in a question, so it has not been sent. If you need a reply, send "
            f"it with send_to_agent, kind ask: to {slip.peer}, or to person if it is for them."
        ),
        Reading.PROMISE: (
            "Your answer only says what you will do, so it has not been sent. Nothing runs "
            "between your turns: do the work now, and end with the result."
        ),
    }
    if not request:
        return f"[{findings[slip.reads_as]} If not, answer NO_REPLY.]"
    way_out = f"If it was your result, answer NO_REPLY, and it goes to {request.sender} as it is."
    return f"[{findings[slip.reads_as]} {way_out}]"


def unsent_handoff_notice(me: str, peer: str) -> str:
    return f"{me} wrote to {peer} in an answer, but sent nothing, so {peer} has not been woken."


def misdirected_question_notice(asker: str, question: str) -> str:
    return f"This went to {asker} as my answer, but it may be a question for you:\n{question}"
