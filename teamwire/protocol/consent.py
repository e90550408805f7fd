"""Whether a person's reply agrees. The whole reply counts, since "yes, but not that" does not."""

from teamwire.core.text import digest
from teamwire.protocol.addressing import in_ascii
from teamwire.protocol.records import Sent

WORDS_FOR_ALWAYS = (
    *("always", "yes always", "allow always", "always allow", "yes to all"),
    *("всегда", "да всегда", "总是", "始终", "常に"),
)
WORDS_FOR_YES = (
    *("yes", "y", "yes please", "ok", "okay", "allow", "approve", "approved", "👍"),
    *("sure", "yeah", "yep", "go ahead", "yes go ahead", "sure go ahead"),
    *("да", "разрешаю", "是", "好", "好的", "可以", "同意", "允许", "允許", "はい"),
)
WORDS_FOR_NO = ("no", "n", "no thanks", "👎", "нет", "不", "不要", "いいえ")


def asking_turn_id(task: str) -> str:
    return digest("consent", task)


def asks_consent(question: Sent) -> bool:
    """The keeper's own question, whether a private task may go to the group."""
    return question.turn == asking_turn_id(question.task)


def is_yes(reply: str) -> bool:
    return _bare_words(reply) in WORDS_FOR_YES + WORDS_FOR_ALWAYS


def is_always(reply: str) -> bool:
    return _bare_words(reply) in WORDS_FOR_ALWAYS


def is_no(reply: str) -> bool:
    return _bare_words(reply) in WORDS_FOR_NO


def _bare_words(reply: str) -> str:
    return " ".join(in_ascii(reply).lower().replace(",", " ").split()).rstrip(".!")
