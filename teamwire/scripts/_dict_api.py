"""More names for programs that import a script. These take and give dicts, not typed records."""

from collections.abc import Sequence

from teamwire.core.store import Record
from teamwire.core.team import Team, local_team
from teamwire.platforms.discord.post import DiscordPoster
from teamwire.platforms.interface import Poster
from teamwire.platforms.registry import poster_for
from teamwire.platforms.telegram.post import TelegramPoster
from teamwire.posting import index_for_reactions
from teamwire.protocol.envelope import write_envelope
from teamwire.protocol.packing import Upload, pack_message
from teamwire.protocol.records import Envelope, Received, Sent
from teamwire.protocol.wording import heading_of

Chat = Poster
Telegram = TelegramPoster
Discord = DiscordPoster


def chat_of(team: Team) -> Poster:
    return poster_for(local_team(team))


def result_key(request: Record) -> str:
    return Envelope.from_dict(request).result_key


def envelope(mention: str, message: Record, piece: str, part: str = "") -> str:
    return write_envelope(Sent.from_dict(message), mention, piece, part)


def pack(chat: Poster, text: str, files: Sequence[Upload]) -> tuple[Record, Upload | None]:
    packed = pack_message(text, files, chat.limits)
    fields = {"text": packed.text}
    if packed.body:
        fields["body"] = packed.body
    return fields, packed.upload


def index_post(team: Team, message: Record) -> None:
    index_for_reactions(team, Sent.from_dict(message))


def heading(item: Record, automatic: bool) -> str:
    return heading_of(Received.from_dict(item), automatic)
