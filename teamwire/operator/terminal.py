"""The operator's terminal."""

import io
import re
import sys
import termios
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console

from teamwire.core.errors import ConfigError
from teamwire.core.secrets import redact


def open_console() -> Console:
    """It reads no markup in strings, and survives a terminal that lacks some characters."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    return Console(markup=False, emoji=False, highlight=False)


# --- Questions on a terminal, each of which a flag can answer in its place ---

T = TypeVar("T")
# A token begins with its bot's id, which is public: in digits on Telegram, in base64 on Discord.
BOTS_ID = re.compile(r"\d{5}:|(?<![\w-])[MNO][A-Za-z0-9]{20,}\.")
END_OF_INPUT = ("", "\x04")
ERASE = ("\x7f", "\b")
ERASE_ALL = "\x15"


@contextmanager
def without_echo() -> Iterator[None]:
    """A token may be pasted at any question or between two, so only we echo what is typed."""
    if not sys.stdin.isatty():
        yield
        return
    before = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, before)  # nor does the shell get the rest


def _read_line(secret: bool) -> str:
    line = shown = ""
    while (key := sys.stdin.read(1)) not in ("\n", "\r"):
        if key in END_OF_INPUT:
            raise ConfigError("\nThe input ended before that was answered.")
        if key == ERASE_ALL:
            line = ""
        elif key in ERASE:
            line = line[:-1]
        elif key.isprintable():
            line += key
        bots_id = BOTS_ID.search(line)
        safe = "" if secret else line[: bots_id.end() if bots_id else None]
        print(safe[len(shown) :] + "\b \b" * (len(shown) - len(safe)), end="", flush=True)
        shown = safe
    print()
    return line.strip()


def answer(
    given: str | None,
    question: str,
    parse: Callable[[str], T],
    default: str = "",
    secret: bool = False,
    if_blank: str = "fill in later",
) -> T:
    """The flag's value. Without one: on a terminal an answer that parses, elsewhere the default.

    Call it inside `without_echo`.
    """
    if given is not None:
        return parse(given.strip())
    if not sys.stdin.isatty():
        return parse(default)
    *explanation, label = question.split("\n")
    for line in explanation:
        print(line)
    while True:
        print(f"{label} [{default or if_blank}]: ", end="", flush=True)
        typed = _read_line(secret)
        if not secret and BOTS_ID.search(typed):
            print("That looks like a bot's token, which is not what is asked for here.")
            continue
        try:
            return parse(typed or default)
        except ConfigError as error:
            print(redact(str(error)))
