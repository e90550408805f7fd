"""Recognising words that say nothing, and so must wake nobody."""

import re
from collections.abc import Iterable

from teamwire.protocol.addressing import in_ascii

COURTESIES = (
    "thank you|thanks|thx|ty|cheers|much appreciated|appreciate it|appreciated|you're welcome|"
    "you are welcome|thanks again|thank you again|thanks all|thank you all|my pleasure|no problem|"
    "no worries|anytime|noted|got it|understood|acknowledged|ack|roger|copy that|received|"
    "working on it|on it|will do|sure thing|okay|ok|sounds good|sounds great|great|perfect|awesome|"
    "nice|cool|good job|great job|nice job|good work|great work|nice work|well done|goodbye|bye|"
    "see you|take care|standing by|staying quiet|staying silent|nothing to add|no reply|silent|"
    "happy to help|glad to help|收到|好的|谢谢|謝謝|多谢|感谢|明白|了解|辛苦了|不客气|再见|"
    "没问题|沒問題|知道了|不用谢|不客氣|感謝|再見|马上处理|ありがとう|了解です|了解しました|承知しました|"
    "承知いたしました|わかりました|分かりました|お疲れ様|お疲れさま|どういたしまして|감사합니다|알겠습니다|"
    "спасибо|благодарю|не за что|принято|принял|приняла|понял|поняла|понятно|хорошо|ок|отлично|"
    "сделаю|до свидания|дякую|gracias|de nada|entendido|obrigado|obrigada|merci|danke|verstanden|"
    "👍|👌|🙏|🤝|👋|🙂|😊|🎉|🫡|❤"
)
PROMISES = r"(?i)\b(on it|will do|standing by|сделаю)\b|马上处理"
OPENING_PROMISE = re.compile(
    r"\W*+(?:(?:ok|okay|sure|yes|got it|understood|thanks|好的|收到)\W++)*+"
    r"(?:(?:i'll|i will|i'm going to|let me(?! know)|starting (?:now|on)"
    r"|(?:i'm )?(?:working )?on it|will do|приступаю|сейчас сделаю)\b|我?(?:马上|这就))",
    re.I,
)
PADDING = (
    "a lot|very much|so much|for now|for the update|for the help|for your help|for that|"
    "team|everyone|too|and|i'm|большое|всем|вам|тебе|非常|大家|你|您|ございます|ございました|です|でした|"
    "muchas|beaucoup"
)
MENTIONS_AND_SKIN_TONES = r"(?a:@\w+bot\b)|<@!?\d+>|[\ufe0f\U0001f3fb-\U0001f3ff]"
PUNCTUATION = r"[\s.,!…;:()*_~\"—–«»「」¡〜]+| - "
LONGEST_COURTESY = 200
# What models and their hosts write in place of an answer. None of it is plain words.
SILENCE_TOKEN = (
    r"NO[_ ]REPLY|(?i:no_reply|heartbeat_ok"
    r"|[\[(<](?:silent|silence|no[_ ](?:reply|response|answer))[\])>])"
)
SILENCE = re.compile(rf"[\s*_`.]*+(?:(?:{SILENCE_TOKEN})[\s*_`.]*+)*+")
# Beside other text, "(no response)" may well be a finding, so only a host's own token is cut.
HOSTS_TOKEN = r"[*_`]*+(?:NO_REPLY|HEARTBEAT_OK|\[SILENT\])[*_`.]*+"
OPENING_TOKENS = re.compile(rf"\A(?:\s*+{HOSTS_TOKEN} *+\n)++\s*+")
CLOSING_TOKEN = re.compile(rf"(?:\n *|(?<=[.!?]) +|(?<=[。！？]) *){HOSTS_TOKEN}\Z")
LONGEST_TOKEN = 40


def is_courtesy(text: str, names: Iterable[str] = ()) -> bool:
    """True for thanks, acknowledgements and announced silence, with nothing else in them."""
    if len(text) > LONGEST_COURTESY:
        return False
    said = re.sub(SILENCE_TOKEN, " bye ", text)  # it is as idle as any courtesy
    plain = re.sub(MENTIONS_AND_SKIN_TONES, " ", in_ascii(said).lower().replace("’", "'"))
    spaced = f" {re.sub(PUNCTUATION, ' ', plain)} "
    rest = _without_phrases(spaced, COURTESIES.split("|"))
    if rest != spaced:  # padding and names are idle only beside a courtesy
        rest = _without_phrases(rest, [*PADDING.split("|"), *names])
    return not rest.strip()


def may_be_answer(courtesy: str) -> bool:
    """A bare "ok" may be all that there is to say. A promise or a silence never is."""
    return not (is_silence(courtesy) or re.search(PROMISES, courtesy))


def is_promise(text: str) -> bool:
    """A short text that opens with what will be done. It is a guess, and only saves a detour."""
    return len(text) <= LONGEST_COURTESY and bool(OPENING_PROMISE.match(text.replace("’", "'")))


def is_question(text: str) -> bool:
    return text.rstrip().rstrip("*_").endswith(("?", "？", "؟"))


def _without_phrases(text: str, phrases: Iterable[str]) -> str:
    for phrase in sorted(phrases, key=len, reverse=True):
        whole_words = f" {phrase} " if phrase.isascii() else phrase
        while whole_words in text:
            text = text.replace(whole_words, " ")
    return text


def is_silence(answer: str) -> bool:
    """True for an answer that is empty, or nothing but a token that stands for none."""
    return bool(SILENCE.fullmatch(answer))


def without_silence(answer: str) -> str:
    """What an answer says: nothing if it is silence, and never a token before or after it."""
    if is_silence(answer):
        return ""
    said = OPENING_TOKENS.sub("", answer)
    end = len(said.rstrip())
    while token := CLOSING_TOKEN.search(said, max(0, end - LONGEST_TOKEN), end):
        said = said[: token.start()].rstrip()
        end = len(said)
    return said
