"""Keeps tokens such as NO_REPLY out of the chat, and lets all else that a model says through."""

import re

from teamwire.protocol.courtesy import is_silence, without_silence

HERMES_SILENCE = "NO_REPLY"  # it posts nothing for this, in a chat's turn or a cron job's
HERMES_WARNING = "\n\n⚠️"  # Hermes 0.19 adds one before any hook sees the answer
WORDS_TAKEN_FOR_SILENCE = re.compile(r"^[^\w\n]*(?:no +reply|silent)\W*\Z", re.I | re.M)
STREAM_CURSOR = " ▉"
UNFINISHED_TOKEN = re.compile(rf"^[A-Z_\[\]*` ]*(?={STREAM_CURSOR}\Z)", re.M)
UNFINISHED_WORD = re.compile(rf"(?<![!-~])[!-~]{{9,}}+(?={STREAM_CURSOR}\Z)")  # maybe half a secret


def without_token(answer: str) -> str:
    """Also where a warning from Hermes has come to stand after the token."""
    said, start, warning = answer.removeprefix(f"{HERMES_SILENCE}\n\n").partition(HERMES_WARNING)
    return without_silence(_joined(said, start + warning))


def _joined(said: str, addition: str) -> str:
    kept = without_silence(said)
    return kept + addition if kept else addition.lstrip()


def for_hermes(answer: str) -> str:
    """The answer in a form that Hermes posts if, and only if, it says something."""
    said = without_token(answer)
    if not said:
        return HERMES_SILENCE
    if WORDS_TAKEN_FOR_SILENCE.search(said):
        return f"{said.rstrip()}\u2060"  # an invisible joiner
    return said


def for_keeper(answer: str, added_later: str) -> str:
    """As the model wrote it, unless what Hermes added would hide its token from the keeper."""
    said, start, warning = answer.partition(HERMES_WARNING)
    addition = start + warning + added_later
    return _joined(said, addition) if addition and not is_silence(said) else said


def for_chat(text: str) -> str:
    """For text that has not passed `for_hermes`: what is streamed, or was added to afterwards."""
    if not text.endswith(STREAM_CURSOR):
        return without_token(text)
    text = UNFINISHED_WORD.sub("…", UNFINISHED_TOKEN.sub("", text))
    so_far = without_token(text.removesuffix(STREAM_CURSOR))
    return so_far and so_far.rstrip() + STREAM_CURSOR
