"""Words that say nothing."""

from __future__ import annotations

import re
from collections.abc import Iterable

COURTESIES = (
    "thank you|thanks|thx|ty|cheers|much appreciated|appreciate it|appreciated|you're welcome|you are welcome|"
    "thanks again|thank you again|thanks all|thank you all|my pleasure|no problem|no worries|anytime|noted|got it|"
    "understood|acknowledged|ack|roger|copy that|received|working on it|on it|will do|sure thing|okay|ok|sounds good|"
    "sounds great|great|perfect|awesome|nice|cool|good job|great job|nice job|good work|great work|nice work|"
    "well done|goodbye|bye|see you|take care|standing by|staying quiet|staying silent|nothing to add|no reply|silent|"
    "happy to help|glad to help|收到|好的|谢谢|謝謝|多谢|感谢|明白|了解|辛苦了|不客气|再见|спасибо|gracias|merci|"
    "danke|👍|👌|🙏|🤝|👋|🙂|😊|🎉|🫡|❤"
)
PADDING = "a lot|very much|so much|for now|for the update|for the help|for your help|for that|team|everyone|too|and|i'm"


def is_courtesy(text: str, names: Iterable[str] = ()) -> bool:
    """True for thanks, acknowledgements and announced silence, with nothing else in them."""
    if len(text) > 200:
        return False

    def without(phrases: Iterable[str], words: str) -> str:
        for phrase in sorted(phrases, key=len, reverse=True):
            spaced = f" {phrase} " if phrase.isascii() else phrase
            while spaced in words:
                words = words.replace(spaced, " ")
        return words

    plain = re.sub(
        r"@\w+bot\b|<@!?\d+>|[\ufe0f\U0001f3fb-\U0001f3ff]", " ", text.lower().replace("’", "'")
    )
    words = (
        " "
        + re.sub(r"[\s.,!…;:()*_~\"—–。，！、]+|\[(?=silent)|(?<=silent)\]| - ", " ", plain)
        + " "
    )
    rest = without(COURTESIES.split("|"), words)
    return not (without([*PADDING.split("|"), *names], rest) if rest != words else rest).strip()
