"""A chat message, whatever the platform, and whom it speaks to."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from teamwire.core.store import Record

LONGEST_TEXT = 65_536  # twice what any platform delivers
CODE_AND_LINKS = re.compile(
    r"```.*?(?:```|\Z)|`[^`\n]*`"
    r"|\[[^\[\]\n]{0,200}\]\([^()\s]{1,500}\)"
    r"|(?:://|www\.|\.[a-z]{2,6}/)\S*",
    re.DOTALL,
)
INERT_ENTITIES = ("code", "pre", "url", "text_link", "email")
SENTENCE_ENDS = tuple(".!?;。\n")


class Mention(NamedTuple):
    name: str  # the teammate's
    start: int
    end: int


class Incoming(NamedTuple):
    id: str
    chat: str
    topic: str
    sender: str
    is_bot: bool
    private: bool
    in_group: bool
    edited: bool
    text: str
    mentions: list[Mention]  # none from code or links
    quoted: str  # the text of the team's message that this replies to
    files: list[Record]
    new_group_id: str = ""  # if this message shows that the team's group has moved
    quoted_from: str = ""  # the teammate who wrote what is quoted


def blank_out(text: str, entities: Iterable[Record] = ()) -> str:
    """The text at the same length, with code and links blanked. Entities count UTF-16 units."""
    wide = text.encode("utf-16-le", errors="surrogatepass")
    for entity in entities:
        if entity["type"] in INERT_ENTITIES:
            start = index_at(wide, entity["offset"])
            end = index_at(wide, entity["offset"] + entity["length"])
            text = text[:start] + " " * (end - start) + text[end:]
    return CODE_AND_LINKS.sub(lambda found: " " * len(found[0]), text)


def index_at(wide: bytes, offset: int) -> int:
    return len(wide[: max(offset, 0) * 2].decode("utf-16-le", errors="replace"))


def addressees(message: Incoming) -> list[str]:
    """Whom a person speaks to: the first mention, any that opens a sentence, and those listed
    with them. In "@oak ask @pine", that is oak alone.
    """
    names = []
    previous_end = 0
    is_addressed = False
    for name, start, end in message.mentions:
        between = message.text[previous_end:start]
        is_first = previous_end == 0
        is_listed = is_addressed and bool(re.fullmatch(r"(?:[\s,&+/]|and)*", between))
        opens_sentence = between.rstrip(" -*").endswith(SENTENCE_ENDS)
        is_addressed = is_first or is_listed or opens_sentence
        if is_addressed:
            names.append(name)
        previous_end = end
    return names


def break_mentions(text: str, names_by_id: Mapping[str, str], usernames: Collection[str]) -> str:
    """The same words, with no mention of these bots that a receiver would find in the raw text."""

    def broken(found: re.Match[str]) -> str:
        return f"@\u2060{found[1]}" if found[1].lower() in usernames else found[0]

    text = re.sub(r"<@!?(\d+)>", lambda found: names_by_id.get(found[1], found[0]), text)
    return re.sub(r"@(\w+)", broken, text)
