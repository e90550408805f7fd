"""Team commands."""

from __future__ import annotations

import re

from teamwire.protocol.envelope import MENTION

TEAM_COMMAND = re.compile(rf"\s*(?:{MENTION}\s*)*[/!]team(?:@\w+)?(?:\s+(\w+)|\s*$)", re.I)


def signature(token: str, verb: str, stamp: str) -> str:
    """Proof that a pause or resume comes from the operator, the only other holder of this agent's token."""
    import hmac

    return hmac.new(token.encode(), f"{verb} {stamp}".encode(), "sha256").hexdigest()[:10]
