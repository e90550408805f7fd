"""What a secret looks like, so that none is shown or sent."""

import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import unquote

MASK = "<token>"
SHORTEST_SECRET = 6
SHORTEST_TOKEN = 9  # a shorter one is a placeholder, which innocent text may hold

# No pattern may search one long run again from each of its characters. Most open with a literal,
# which is found fastest. If one has a group, that alone is the secret.
SECRET_SHAPES = {
    "a Telegram bot token": r"(?<!\d)\d{6,}+(?::|%3[Aa])(?:AA[\w-]{30,}|[\w-]{35}(?![\w-]))",
    "a Telegram bot token's last part": r"AA(?<![\w+/-]AA)(?!AA)[\w-]{33}(?![\w+/=-])",
    "a Discord bot token": r"[MNO](?<![\w-].)[\w-]{22,30}\.[\w-]{6}\.[\w-]{27,}",
    "a private key": (
        r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----(?![\"'`]|(?:\s|\\n){0,9}\.\.\.)"
        r"(?:(?:[^-]|-(?!----))*+-----END [A-Z0-9 ]{1,40}-----|(?:(?:\s|\\n)++[\w+/=]{16,})*+)"
    ),
    "a PuTTY key": r"PuTTY-User-Key-File-\d: .*(?:\n(?:[\w-]+: .*|[\w+/=]+\r?(?!.)))*+",
    "an API key": (
        r"(?<![A-Za-z0-9-])(?![\w-]{0,16}[xX]{12})"
        r"(?:(?:sk-|xai-|gsk_|hf_|npm_|gh[pousr]_|[sr]k_live_|whsec_)[A-Za-z0-9]{20}"
        r"|(?:sk-(?:ant|proj|or|svcacct|admin)-|github_pat_|glpat-|xox[abeprs]-|xapp-\d|pypi-AgE"
        r"|nvapi-|pplx-|tvly-|GOCSPX-|ya29\.|AGE-SECRET-KEY-1)[\w-]{20}"
        r"|SG\.[\w-]{22}\.[\w-]{43}"
        r"|AIza[\w-]{35}|A[KS]IA[A-Z0-9]{16}\b|[0-9a-f]{32}\.[A-Za-z0-9]{16}\b)[\w-]*"
    ),
    "a JSON web token": r"eyJ(?<![\w-]eyJ)[\w-]{8,}+\.[\w-]{8,}+\.[\w-]{8,}",
    "a webhook's address": (
        r"/(?:hooks\.slack\.com/\w+|discord(?:app)?\.com/api/webhooks)/\w+/([\w/-]{20,})"
    ),
}
ESCAPES = r"\\[nrt]|\[[\d;]{1,12}m"  # of JSON and of colours, which end a word as a space does
# What these find is a secret only if it is a real value, and no word, name or placeholder.
PASSWORD_IN_ADDRESS = r"://[\w.%+-]{0,64}:([^\s/@,]{6,200})@"
PROXY_LOGIN = r"(?i)_proxy\W{1,4}(?:\w+://)?([^\s/@:]*:([^\s/]+)@)"
AUTHORIZATION = r"(?:Bearer|bearer|Basic) ([\w.~+/-]{20,}+=*)"
ASSIGNMENT_TO_SECRET = (
    r"(?:KEY(?:_BASE)?|Key|key|TOKEN|Token|token|SECRET|Secret|secret|PAT|PWD"
    r"|PASS(?:WORD|WD|PHRASE)?|Password|pass(?:word|wd|phrase))"
    r"(?P<sign>\\?[\"'*`]{0,3}\]?[ \t]{0,40}(?:: \w{1,20} =|=>|:=|[:=])(?:\*\*)?[ \t]{0,40})"
    r"(?P<quote>\\?[\"'`])?"
    r"(?P<value>(?(quote)[^\s\"'`\\]{6,}+|(?:(?!&&|&\w{1,30}=)[^\s\"'`,;|\\]){6,}+))"
)

SURE_NAME = (
    r"(?i)(?:(?:api|access|secret|private|auth|master|signing|encryption|account)[_-]?key(?:_base)?"
    r"|(?:api|access|auth|refresh|bot|session)[_-]?token|secret|passw(?:or)?d|passphrase|_pass)$"
)
LIKELY_NAME = r"^(?:.*_)?(?:KEY|TOKEN|PAT|WEBHOOK(?:_URL)?)$|_PWD$|^(?:key|token)$"
PUBLIC_NAME = r"(?i)public|publishable|anon_key|site_key|gpg_key|session_key|cache_key"
NO_VALUE = (
    r"^[<{\[]|^(?:~|\.*)/[a-z._-]+/|^\$(?:[A-Za-z_]+|[A-Z][A-Z\d_]+)$|[$%][({]|\.\.\.|\*\*\*"
    r"|(?i:your|change.?me|^(?:\w{1,9}[_-]){0,2}x+$)"
)
SAMPLE_VALUE = (
    r"(?i)p.ssw.rd|placeholder|dummy|redacted"
    r"|^(?:example|test|not?-|lm.studio|develop|localhost|postgres|production)"
)
ADDRESS_OR_MEASURE = r"\w+://.*|[a-z\d_.-]*+(?:/[a-z\d_.-]++)++(?::\d+)?|\d+[-+][a-z]+"
ONLY_WORDS = r"(?:[A-Z]?[a-z]{2,23}+(?![a-z])|[A-Z]{2,19}+(?![A-Za-z])|[\W_])*+"
EXPRESSION = (
    r"[\W_]{0,2}[A-Za-z_][\w.?]*+[(\[<]|[\w.]++[)\]}:]+$|\w++\??\.[A-Za-z_]\w{0,30}(?:\W|$)"
)

# For errors and logs, where innocent text may be masked too.
MAYBE_SECRETS = (
    r"(?<![A-Za-z0-9])"
    r"(?:sk-|sk_live_|gsk_|xai-|gh[pousr]_|github_pat_|glpat-|hf_|xox[a-z]-|xapp-|AIza|AKIA)"
    r"[\w-]{16,}",
    r"eyJ(?:(?!eyJ)[\w-]){8,}\.[\w.-]{8,}",
    r"(?<=://)[^\s/@:]{0,64}:[^\s/]{1,200}(?=@)",
    r"(?<=[Bb]earer )[\w.~+/=-]{20,}",
    r"(?<!\d)\d{4,}(?::|%3[Aa])[\w-]{6,}",
    r"(?<![\w-])AA[\w-]{33}(?![\w-])",
    r"\b[\w-]{20,40}\.[\w-]{5,8}\.[\w-]{20,}",
)

Known = Mapping[str, str]  # what each of an agent's own secrets is, by its value
Found = tuple[int, int, str]  # a secret's start, end and kind


def secret_in(text: str, known: Known) -> str:
    """The kind and line of one secret in the text, if it has any."""
    for start, _, kind in _secrets(text, known):
        line = text.count("\n", 0, start) + 1
        return f"{kind} on line {line}"
    return ""


def masked(text: str, known: Known) -> str:
    """The text without all that `secret_in` would find."""
    pieces, done = [], 0
    for start, end, _ in sorted(_secrets(text, known)):
        if start >= done:
            pieces += [text[done:start], MASK]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def redact(text: str) -> str:
    """Mask all that looks like a secret. For errors and logs, since it may mask innocent text."""
    text = masked(text, {})
    for pattern in MAYBE_SECRETS:
        text = re.sub(pattern, MASK, text, flags=re.ASCII)
    return text


def secrets_among(settings: Iterable[tuple[str, str]]) -> Known:
    """A value may itself hold settings: it may be a command line, or all of a host's file."""
    known: dict[str, str] = {}
    for name, value in settings:
        if name.endswith("BOT_TOKEN"):
            known |= _forms_of_token(value)
        elif _is_named_secret(name) and _is_real(value):
            known[value] = f"the value of {name}"
        for password in filter(_is_real, re.findall(PASSWORD_IN_ADDRESS, value)):
            known[password] = f"a password from {name}"
        # A short password, or one like a word, is a secret only beside its user's name.
        for login, password in re.findall(PROXY_LOGIN, f"{name}={value}"):
            forms = [login, *filter(_is_real, [password, unquote(password)])]
            known |= dict.fromkeys(forms, f"a password from {name}")
        for inner_name, found in _assignments(value):
            # A host has keys that are no secrets, such as `record_key: ctrl+b`.
            if re.search(SURE_NAME, inner_name) or not re.fullmatch(ONLY_WORDS, found["value"]):
                known[found["value"]] = f"the value of {inner_name} in {name}"
    return known


def secret_of_token(token: str) -> str:
    """A bot token's last part. Those before it name the bot and a time, and can be guessed."""
    last_part = re.split("[:.]", token)[-1]
    return last_part if len(last_part) >= SHORTEST_SECRET else token


def without_token(text: str, token: str) -> str:
    return masked(text, _forms_of_token(token))


def _forms_of_token(token: str) -> Known:
    forms = token, secret_of_token(token)
    return {form: "a bot token" for form in forms if len(form) >= SHORTEST_TOKEN}


def _secrets(text: str, known: Known) -> Iterator[Found]:
    for value, kind in known.items():
        for form in value, "\0".join(value):  # the second is UTF-16 that was read bytewise
            if form in text:
                yield from ((*found.span(), kind) for found in re.finditer(re.escape(form), text))
    spaced = re.sub(ESCAPES, lambda escape: " " * len(escape[0]), text)
    for kind, pattern in SECRET_SHAPES.items():
        for found in re.finditer(pattern, spaced, re.ASCII):
            yield *found.span(found.lastindex or 0), kind
    for found in re.finditer(PASSWORD_IN_ADDRESS, text):
        if _is_real(found[1]):
            yield *found.span(1), "a password in an address"
    for found in re.finditer(AUTHORIZATION, text, re.ASCII):
        if _is_real(found[1]) and _is_random(found[1]):
            yield *found.span(1), "a key or password"
    for name, found in _assignments(text):
        if _is_secret_value(name, found["value"], bool(found["quote"])):
            yield *found.span("value"), "a key or password"


def _assignments(text: str) -> Iterator[tuple[str, re.Match[str]]]:
    """Each name like a secret's that is given a real value, in any language of settings."""
    for found in re.finditer(ASSIGNMENT_TO_SECRET, text):
        before = text[max(0, found.start() - 40) : found.start("sign")]
        name = re.split(r"[^\w-]", before.replace("API ", "API_"))[-1]
        if _is_named_secret(name) and _is_real(found["value"]):
            yield name, found


def _is_named_secret(name: str) -> bool:
    is_likely = re.search(SURE_NAME, name) or re.search(LIKELY_NAME, name)
    return bool(is_likely) and not re.search(PUBLIC_NAME, name)


def _is_real(value: str) -> bool:
    """Not a reference to a secret, nor a word such as `postgres`, which innocent text holds."""
    if len(value) < SHORTEST_SECRET or re.search(NO_VALUE, value):
        return False
    is_common = len(value) < SHORTEST_TOKEN or re.search(SAMPLE_VALUE, value)
    return not (is_common and (value.isdecimal() or re.fullmatch(ONLY_WORDS, value)))


def _is_secret_value(name: str, value: str, is_quoted: bool) -> bool:
    """Code is full of names and sample passwords, so there a value must look random."""
    is_code = (not is_quoted and re.match(EXPRESSION, value)) or re.fullmatch(
        ADDRESS_OR_MEASURE, value
    )
    if is_code or not value.isascii() or re.fullmatch(ONLY_WORDS, value):
        return False
    if not re.search(SURE_NAME, name):
        return name.isupper() and len(value) >= 16 and _is_random(value)
    if name.isupper() or not (is_quoted or value.isidentifier()):
        return len(value) >= 8 and (_is_random(value) or not re.search(SAMPLE_VALUE, value))
    return len(value) >= 12 and _is_random(value) and not re.search(SAMPLE_VALUE, value)


def _is_random(value: str) -> bool:
    """Whether letters, capitals, digits and signs change often, or one run is very long."""
    parts = re.findall(r"[^_./:-]+", value)
    pieces = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+|[^_./:-]", value)
    changes_often = len(pieces) >= len(parts) + 4 and len(value) < 3.5 * len(pieces)
    return changes_often or bool(re.search("[A-Za-z0-9]{24}", value))
