"""What a secret looks like, so that none is shown or sent."""

import re
from collections.abc import Mapping

# None may search one long run again from each of its characters.
SECRET_PATTERNS = {
    "API key": (
        r"(?<![A-Za-z0-9])"
        r"(?:sk-|sk_live_|gsk_|xai-|gh[pousr]_|github_pat_|glpat-|hf_|xox[a-z]-|xapp-|AIza|AKIA)"
        r"[\w-]{16,}"
    ),
    "JSON web token": r"eyJ(?:(?!eyJ)[\w-]){8,}\.[\w.-]{8,}",
    "bearer token": r"(?<=[Bb]earer )[\w.~+/=-]{20,}",
    "Telegram bot token": r"(?<!\d)\d{4,}(?::|%3[Aa])[\w-]{6,}",
    "Telegram bot token's second half": r"(?<![\w-])AA[\w-]{33}(?![\w-])",
    "Discord bot token": r"\b[\w-]{20,40}\.[\w-]{5,8}\.[\w-]{20,}",
}
MASK = "<token>"

# Narrower than those above, since text that holds one of these is refused.
SURE_SECRETS = {
    "a Telegram bot token": r"\d{6}(:|%3[Aa])(AA[\w-]{30}|[\w-]{35}(?![\w-]))",
    "a Discord bot token": r"(?<![\w-])[MNO][\w-]{22,30}\.[\w-]{6}\.[\w-]{27}",
    "a private key": (
        r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY|PuTTY-User-Key-File-\d|AGE-SECRET-KEY-1"
    ),
    "an API key": (
        r"(?<![\w-])((sk-|xai-|gsk_|hf_|npm_|gh[pousr]_|[sr]k_live_)[A-Za-z0-9]{20}"
        r"|(sk-(ant|proj|or|svcacct|admin)-|github_pat_|glpat-|xox[abprs]-|pypi-AgE)[\w-]{20}"
        r"|AIza[\w-]{35}|A[KS]IA[A-Z0-9]{16}\b)"
    ),
    "a key or password": (
        r"(?i)((api|secret|access)[_-]?(key|token)|secret|password)['\"]? ?[:=] ?['\"]?"
        r"(?=[\w+/-]{0,40}\d)[\w+/-]{20}"
        r"|\bbearer (?=[\w.-]{0,40}\d)[\w.-]{20}"
    ),
    "a password in an address": r"://[^\s/:@]{0,64}:(?![$<{*]|password@)[^\s/@]{6,200}@",
}
SECRET_SETTING = r"(^|_|API)(TOKEN|KEY|SECRET|PASSWORD|PASSWD|PASS|PAT|WEBHOOK|WEBHOOK_URL)$"
SHORTEST_SECRET = 6
SHORTEST_TOKEN = 9  # a shorter one is a placeholder, which innocent text may hold


def redact(text: str) -> str:
    """Mask all that looks like a secret. For errors and logs, since it may mask innocent text."""
    for pattern in SECRET_PATTERNS.values():
        text = re.sub(pattern, MASK, text, flags=re.ASCII)
    return text


def secret_of_token(token: str) -> str:
    """A bot token's last part. Those before it name the bot and a time, and can be guessed."""
    last_part = re.split("[:.]", token)[-1]
    return last_part if len(last_part) >= SHORTEST_SECRET else token


def without_token(text: str, token: str) -> str:
    """Mask one token, however its parts are joined, and also as UTF-16 that was read bytewise."""
    secret = secret_of_token(token)
    for form in token, secret:
        if len(form) >= SHORTEST_TOKEN:
            text = text.replace(form, MASK).replace("\0".join(form), MASK)
    return text


def secret_part(key: str, value: str) -> str:
    """What in one setting must stay private, if anything."""
    password = re.search(r":([^:@/]+)@", value)
    if password:
        return password[1]
    if key.endswith("BOT_TOKEN"):
        return secret_of_token(value)
    return value if re.search(SECRET_SETTING, key) else ""


def secret_in(text: str, settings: Mapping[str, str]) -> str:
    """The kind and line of a secret in the text: one of a sure shape, or one of the settings'."""
    patterns = dict(SURE_SECRETS)
    for key, value in settings.items():
        secret = secret_part(key, value)
        if len(secret) >= SHORTEST_SECRET:
            patterns[f"the secret {key} of the env file"] = re.escape(secret)
    for kind, pattern in patterns.items():
        found = re.search(pattern, text, re.ASCII)
        if found:
            line = text.count("\n", 0, found.start()) + 1
            return f"{kind} on line {line}"
    return ""
