"""What a message's wording gives away: a provider's error, a gateway's notice, or politeness."""

import re
from functools import lru_cache

from teamwire.protocol.phrases import is_courtesy

# Hermes's own sentences, which no person types.
GATEWAY_NOTICE = re.compile(
    r"(?:⚠️?|⏱️?) (?:The model provider|Provider authentication failed)"
    r"|❌ (?:Rate limited|API failed|Non-retryable)"
    r"|⚡ Interrupting current task"
    r"|⏳ (?:Queued for the next turn|Working —)"
    r"|Sorry, I encountered an unexpected error\."
)
# An error opens with its name. Prose that only speaks of a 429 does not.
ERROR_OPENING = re.compile(
    r"\W{0,8}(?:API (?:call )?failed|API error|provider authentication failed"
    r"|non-retryable (?:client )?error|rate.?limit(?:ed)? (?:after|exceeded|reached)"
    r"|the model provider|sorry, I encountered an|(?:incorrect|invalid) api key"
    r"|error(?: code)? ?[:(]|[\w.]*(?:RateLimit|Authentication)Error"
    r"|(?:HTTP|error|status)? ?4(?:01|29) ?(?:[:(—-]|too many|unauthori|$))",
    re.I,
)
ERROR_CAUSES = {
    "401": re.compile(r"\b401\b|authentication|api key|invalid_grant|refresh_token_reused", re.I),
    "429": re.compile(r"\b429\b|rate.?limit|quota|usage limit", re.I),
}
PLEASANTRY = re.compile(
    r"\b(?:thank|you'?’?re (?:very |most )?welcome|glad|happy to|pleasure|appreciate|let me know"
    r"|standing by|any ?time|(?:great|good|nice) (?:work|job|team)|well done|agreed|likewise"
    r"|acknowledged|noted|no problem|sounds good|looking forward|if you need|here to help"
    r"|no further|nothing (?:more|else|further)|all set)",
    re.I,
)
PROMISE = re.compile(
    r"\b(?:on it|will do|got it|received|roger|understood|ok|okay|ack|acknowledged)\b|收到|好的",
    re.I,
)
FOR_INFORMATION = re.compile(r"\bFYI\b|\bno (?:reply|action|need to (?:reply|answer))\b", re.I)
NUMBERED_PART = re.compile(r"\((\d\d?)/(\d\d?)\)$")
LONGEST_PLEASANTRY = 300


def error_in(text: str) -> str:
    """401, 429 or other, if the text is a model provider's error; else empty."""
    opening = " ".join(text[:600].split())
    if not ERROR_OPENING.match(opening):
        return ""
    for code, cause in ERROR_CAUSES.items():
        if cause.search(opening):
            return code
    return "other" if GATEWAY_NOTICE.match(opening) else ""


@lru_cache(maxsize=4096)
def is_polite(text: str, names: tuple[str, ...]) -> bool:
    """Courtesy as the guard knows it, or a few sentences that each hold a pleasantry."""
    if len(text) > LONGEST_PLEASANTRY:
        return False
    if is_courtesy(text, names):
        return True
    words = re.sub(r"@\w+", "", text)
    has_question_figure_or_code = re.search(r"[?\d`]", words)
    if has_question_figure_or_code:
        return False
    sentences = [sentence for sentence in re.split(r"[.!\n]", words) if re.search(r"\w", sentence)]
    return bool(sentences) and all(map(PLEASANTRY.search, sentences))


def has_more_parts(text: str) -> bool:
    """Hermes ends each piece of a long answer with (1/3), (2/3) and so on."""
    part = NUMBERED_PART.search(text[-8:])
    return part is not None and int(part[1]) < int(part[2])
