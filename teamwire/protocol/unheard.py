"""Messages that plainly tried to reach an agent and cannot, and what the chat is told of them."""

import re

from teamwire.protocol.addressing import Incoming, addressees, blank_out, in_ascii
from teamwire.protocol.commands import order_in
from teamwire.protocol.waking import Roster, is_in_a_topic

RECENT_EDIT_SECONDS = 3600  # a reaction to an old message may come as an edit too
ANONYMOUS_TOLD_SECONDS = 3600

ANONYMOUS = (
    "No agent can tell who wrote that, since it was posted in the name of a group or channel. "
    "Switch off Remain Anonymous in your admin rights, or choose to send as yourself, and send it "
    "again. Only an admin's /team pause works without that."
)
EDITED = "An edit wakes nobody. Send that as a new message."
NO_REAL_MENTION = (
    "That woke nobody, since a name alone is no mention. Type @ and pick {name}'s bot from the "
    "list, or reply to one of its posts."
)


def tries_any_agent(message: Incoming, roster: Roster) -> bool:
    is_addressed = bool(message.mentions or message.quoted_from or order_in(message))
    return is_addressed or is_in_a_topic(message, roster)


def is_recent_edit_for_me(message: Incoming, roster: Roster, now: float) -> bool:
    is_recent = message.edited and now - message.at < RECENT_EDIT_SECONDS
    return is_recent and message.in_group and roster.me in addressees(message)


def name_without_mention(message: Incoming, roster: Roster) -> str:
    """The agent meant by "@pine do it" or "pine, do it", where that reaches nobody."""
    if message.topic != roster.general_topic or tries_any_agent(message, roster):
        return ""
    prose = in_ascii(blank_out(message.text)).lower()
    for name in roster.names:
        if re.search(rf"(?<!\w)@{name}(?:_?bot)?(?![\w-])|\A\s*+{name} ?[,:]", prose, re.ASCII):
            return name
    return ""
