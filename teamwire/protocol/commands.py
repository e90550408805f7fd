"""Orders to the whole team: a person's /team command, and the operator's signed one."""

import re
from typing import NamedTuple

from teamwire.protocol.addressing import Incoming
from teamwire.protocol.envelope import MENTION, read_envelope
from teamwire.protocol.records import Envelope, Kind, Status

COMMAND_START = re.compile(rf"\s*(?:{MENTION}\s*)*[/!]team(?:@\w+)?(?:\s+(\w+)|\s*$)", re.I)


class Order(NamedTuple):
    verb: str
    subject: str = ""  # what `release` frees


def order_in(message: Incoming) -> Order | None:
    """What a person orders: by a /team command, or by replying to the notice of a hold."""
    if command := COMMAND_START.match(message.text):
        verb = (command[1] or "help").lower()
        return Order(verb.replace("stop", "pause"))
    quoted = read_envelope(message.quoted)
    if quoted and tells_of_hold(quoted):
        return Order("release", quoted.task)
    return None


def tells_of_hold(envelope: Envelope) -> bool:
    return envelope.kind == Kind.NOTICE and envelope.status == Status.HELD


def signature(token: str, verb: str, stamp: str) -> str:
    """Proof that an order comes from the operator, the only other holder of this agent's token."""
    import hmac  # slow to import, and seldom needed

    return hmac.new(token.encode(), f"{verb} {stamp}".encode(), "sha256").hexdigest()[:10]


def is_signed(control: Envelope, token: str) -> bool:
    return bool(token) and signature(token, control.status, control.id) in control.text
