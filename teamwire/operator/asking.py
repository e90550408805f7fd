"""Questions on a terminal, each of which a flag can answer in its place."""

import getpass
import sys
from collections.abc import Callable
from typing import TypeVar

from teamwire.core.errors import ConfigError
from teamwire.core.secrets import redact

T = TypeVar("T")


def answer(
    given: str | None,
    question: str,
    parse: Callable[[str], T],
    default: str = "",
    secret: bool = False,
    if_blank: str = "fill in later",
) -> T:
    """The flag's value. Without one: on a terminal an answer that parses, elsewhere the default."""
    if given is not None:
        return parse(given.strip())
    if not sys.stdin.isatty():
        return parse(default)
    *explanation, label = question.split("\n")
    for line in explanation:
        print(line)
    prompt = f"{label} [{default or if_blank}]: "
    ask = getpass.getpass if secret else input
    while True:
        try:
            return parse(ask(prompt).strip() or default)
        except ConfigError as error:
            print(redact(str(error)))
        except EOFError:
            raise ConfigError("\nThe input ended before that was answered.") from None
