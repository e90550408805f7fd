"""What a person sends at one go, and their app posts in pieces.

That is a long paste, an album, or forwards with a comment. Only one piece has the mention.
"""

import re
from collections.abc import Sequence

from teamwire.core.records import Record
from teamwire.protocol.addressing import GOES_ON, Incoming
from teamwire.protocol.commands import order_in
from teamwire.protocol.envelope import MENTION
from teamwire.protocol.records import Pieces, Received

LONGEST_GAP = 5  # seconds between two pieces, by the chat's clock
WAIT_FOR_PIECE = 3  # seconds by which a turn is delayed when more may come
WAIT_FOR_FORWARD = 0.3  # the same for any message, since an app posts a comment before its forward
HOSTS_COMMAND = re.compile(rf"(?:{MENTION} )?/\w+(?:@\w+)?(?: \w+)?")  # such as /stop


def expects_more(message: Incoming) -> bool:
    return message.may_be_cut or message.forwarded or bool(message.album)


def continues(earlier: Pieces, message: Incoming) -> bool:
    origin = (message.sender, message.chat, message.topic)
    if origin != (earlier.key, earlier.chat, earlier.channel):
        return False
    is_new = int(message.id) > int(earlier.message_id) and not message.edited
    is_command = order_in(message) or HOSTS_COMMAND.fullmatch(message.text)
    if not is_new or message.is_service or is_command:
        return False
    if message.album and message.album == earlier.album:
        return True
    is_soon = abs(message.at - earlier.at) <= LONGEST_GAP
    return is_soon and (earlier.expects_more or message.forwarded)


def with_earlier(earlier: Pieces, message: Incoming) -> Incoming:
    """The message, together with those of its earlier pieces that have not been handed on."""
    if not message.quoted_from:
        message = message._replace(quoted=earlier.quoted, quoted_from=earlier.quoted_from)
    if earlier.item:
        return message._replace(context=GOES_ON)
    return message._replace(
        context=earlier.context or message.context,
        content=earlier.joint.join(filter(None, [earlier.text, message.content])),
        files=[*earlier.files, *message.files],
        updates=joined_updates(earlier.updates, message),
    )


def joined_updates(earlier: Sequence[Record], piece: Incoming | Received) -> list[Record]:
    """The first piece stands for all the words, so a later one is needed only for its files."""
    return [*earlier, *(piece.updates if piece.files or not earlier else ())]


def pieces_after(earlier: Pieces, message: Incoming, is_for_me: bool, item_key: str = "") -> Pieces:
    """What to remember of a message. `item_key` is what it has been handed on as."""
    pieces = Pieces(
        key=message.sender,
        chat=message.chat,
        channel=message.topic,
        message_id=message.id,
        at=message.at,
        album=message.album,
        expects_more=expects_more(message),
        joint=message.joint,
        quoted=message.quoted,
        quoted_from=message.quoted_from,
        has_mention=earlier.has_mention or bool(message.mentions),
        is_for_me=is_for_me,
        item=item_key,
    )
    if not item_key and (is_for_me or pieces.expects_more):
        pieces.context = message.context
        pieces.text = message.content
        pieces.files = message.files
        pieces.updates = message.updates
    return pieces
