"""What a secret looks like, so that none is shown."""

import re

SECRET_PATTERNS = {
    "API key": (
        r"(?<![A-Za-z0-9])"
        r"(?:sk-|sk_live_|gsk_|xai-|gh[pousr]_|github_pat_|glpat-|hf_|xox[a-z]-|xapp-|AIza|AKIA)"
        r"[\w-]{16,}"
    ),
    "JSON web token": r"eyJ[\w-]{8,}\.[\w.-]{8,}",
    "bearer token": r"(?<=[Bb]earer )[\w.~+/=-]{20,}",
    "Telegram bot token": r"\d{4,}(?::|%3A)[\w-]{6,}",
    "Discord bot token": r"\b[\w-]{20,40}\.[\w-]{5,8}\.[\w-]{20,}",
}
MASK = "<token>"


def redact(text: str) -> str:
    """Mask all that looks like a secret. For errors and logs, since it may mask innocent text."""
    for pattern in SECRET_PATTERNS.values():
        text = re.sub(pattern, MASK, text, flags=re.ASCII)
    return text
