"""Orders to the whole team: a person's /team command, and the operator's signed one."""

import re
from typing import NamedTuple

from teamwire.protocol.addressing import Incoming
from teamwire.protocol.cancelling import TASK_ID
from teamwire.protocol.envelope import MENTION, read_envelope
from teamwire.protocol.records import Envelope, Kind, Status

# A tap on a command sends only its first word, so `/team_cancel_ID` is `/team cancel ID`.
COMMAND_START = re.compile(
    rf"\s*+(?:{MENTION}\s*+)*+[/!]team(?:_([a-z]+)(?:_(\w+))?)?(?:@\w+)?(?=\s+\w|\s*$)", re.I
)


class Order(NamedTuple):
    verb: str
    subject: str = ""  # what `release` frees, or `cancel` ends


def order_in(message: Incoming) -> Order | None:
    """What a person orders: by a /team command, or by replying to the notice of a hold."""
    if command := COMMAND_START.match(message.text):
        following = re.findall(r"\w+", message.text[command.end() :][:200])
        verb, *rest = [word.lower() for word in (*command.groups(), *following) if word] or ["help"]
        if verb == "cancel":
            return Order(verb, _task_named(rest) or task_of(message.quoted))
        return Order(verb.replace("stop", "pause"))
    quoted = read_envelope(message.quoted)
    if quoted and tells_of_hold(quoted):
        return Order("release", quoted.task)
    return None


def _task_named(words: list[str]) -> str:
    """Whatever else follows is taken for a name too, so that it is refused and cancels nothing."""
    return next((word[:32] for word in words if word not in ("task", "this", "that", "it")), "")


def task_of(post: str) -> str:
    """The task of an agent's post: by its header, or by the last line of a card or a question."""
    if envelope := read_envelope(post):
        return envelope.task if re.fullmatch(TASK_ID, envelope.task) else ""
    named = re.findall(rf"\btask ({TASK_ID})\b", post.rstrip().rpartition("\n")[2], re.I)
    return named[-1] if named else ""


def tells_of_hold(envelope: Envelope) -> bool:
    return envelope.kind == Kind.NOTICE and envelope.status == Status.HELD


def signature(token: str, verb: str, stamp: str) -> str:
    """Proof that an order comes from the operator, the only other holder of this agent's token."""
    import hmac  # slow to import, and seldom needed

    return hmac.new(token.encode(), f"{verb} {stamp}".encode(), "sha256").hexdigest()[:10]


def is_signed(control: Envelope, token: str) -> bool:
    return bool(token) and signature(token, control.status, control.id) in control.text
