"""What a message's wording gives away: a provider's error, a gateway's own notice, or mere politeness."""

import re
from functools import lru_cache

from teamwire.protocol.courtesy import is_courtesy

# Hermes's own sentences, which no person types.
GATEWAY_NOTICE = re.compile(
    r"(?:⚠️?|⏱️?) (?:The model provider|Provider authentication failed)"
    r"|❌ (?:Rate limited|API failed|Non-retryable)|⚡ Interrupting current task"
    r"|⏳ (?:Queued for the next turn|Working —)|Sorry, I encountered an unexpected error\."
)
# An error opens with its name. Prose that only speaks of a 429 does not.
ERROR_OPENING = re.compile(
    r"\W{0,8}(?:API (?:call )?failed|API error|provider authentication failed|non-retryable (?:client )?error"
    r"|rate.?limit(?:ed)? (?:after|exceeded|reached)|the model provider|sorry, I encountered an"
    r"|(?:incorrect|invalid) api key|error(?: code)? ?[:(]|[\w.]*(?:RateLimit|Authentication)Error"
    r"|(?:HTTP|error|status)? ?4(?:01|29) ?(?:[:(—-]|too many|unauthori|$))",
    re.I,
)
ERROR_CAUSES = {
    "401": re.compile(r"\b401\b|authentication|api key|invalid_grant|refresh_token_reused", re.I),
    "429": re.compile(r"\b429\b|rate.?limit|quota|usage limit", re.I),
}
PLEASANTRY = re.compile(
    r"\b(?:thank|you'?’?re (?:very |most )?welcome|glad|happy to|pleasure|appreciate|let me know|standing by|any ?time"
    r"|(?:great|good|nice) (?:work|job|team)|well done|agreed|likewise|acknowledged|noted|no problem|sounds good"
    r"|looking forward|if you need|here to help|no further|nothing (?:more|else|further)|all set)",
    re.I,
)
PROMISE = re.compile(
    r"\b(?:on it|will do|got it|received|roger|understood|ok|okay|ack|acknowledged)\b|收到|好的",
    re.I,
)
FOR_INFORMATION = re.compile(r"\bFYI\b|\bno (?:reply|action|need to (?:reply|answer))\b", re.I)
CURSORS = ("▉", "▌")
NUMBERED_PART = re.compile(r"\((\d\d?)/(\d\d?)\)$")


def error_in(text: str) -> str:
    """401, 429 or other, if the text is a model provider's error; else empty."""
    text = " ".join(text[:600].split())
    if not ERROR_OPENING.match(text):
        return ""
    cause = next((code for code, sign in ERROR_CAUSES.items() if sign.search(text)), "")
    return cause or ("other" if GATEWAY_NOTICE.match(text) else "")


@lru_cache(maxsize=4096)
def is_polite(text: str, names: tuple[str, ...]) -> bool:
    """Courtesy as the guard knows it, or a few sentences that each hold a pleasantry and no question or figure."""
    if len(text) > 300:
        return False
    if is_courtesy(text, names):
        return True
    words = re.sub(r"@\w+", "", text)
    sentences = [sentence for sentence in re.split(r"[.!\n]", words) if re.search(r"\w", sentence)]
    return (
        bool(sentences)
        and not re.search(r"[?\d`]", words)
        and all(map(PLEASANTRY.search, sentences))
    )


def has_more_parts(text: str) -> bool:
    """Hermes ends each piece of a long answer with (1/3), (2/3) and so on."""
    part = NUMBERED_PART.search(text[-8:])
    return part is not None and int(part[1]) < int(part[2])
