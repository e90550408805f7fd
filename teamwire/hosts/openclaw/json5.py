"""Reads JSON5, in which OpenClaw keeps its settings. Its own reader takes seconds to start."""

import json
import re
from typing import Any

TOKEN = re.compile(
    r"""(?P<blank>//[^\r\n]*|/\*.*?\*/|\s+)
      | (?P<text>"(?:[^"\\\n]|\\\r\n|\\.)*+"|'(?:[^'\\\n]|\\\r\n|\\.)*+')
      | (?P<number>[-+]?(?:0[xX][0-9a-fA-F]+|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?))
      | (?P<word>[\w$]+)
      | (?P<mark>[][{}:,])""",
    re.VERBOSE | re.DOTALL,
)
ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|\r\n|.)", re.DOTALL)
ESCAPES = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v", "0": "\0"}


def parse(source: str) -> Any:
    """Raises JSONDecodeError, whose line number is the source's."""
    tokens: list[str] = []
    line_ends = ""
    position = 0
    while position < len(source):
        token = TOKEN.match(source, position)
        if not token:
            raise json.JSONDecodeError("Not JSON5", source, position)
        position = token.end()
        if token.lastgroup != "blank":
            _add(tokens, line_ends, token)
            line_ends = ""
        line_ends += "\n" * token[0].count("\n")
    return json.loads(" ".join(tokens))


def _add(tokens: list[str], line_ends: str, token: re.Match[str]) -> None:
    """A comma may end a list, and a bare word is a key. Only the next token shows either."""
    previous = tokens[-1].lstrip() if tokens else ""
    if previous == "," and token[0] in ("]", "}"):
        tokens[-1] = tokens[-1].removesuffix(",")
    if token[0] == ":" and re.fullmatch(r"[\w$]+", previous):
        tokens[-1] = tokens[-1].replace(previous, json.dumps(previous))
    tokens.append(line_ends + _as_json(token))


def _as_json(token: re.Match[str]) -> str:
    written = token[0]
    if token.lastgroup == "text":
        return json.dumps(ESCAPE.sub(_unescaped, written[1:-1]))
    if token.lastgroup != "number":
        return written
    if "x" in written.lower():
        return str(int(written, 16))
    return json.dumps(float(written)) if re.search("[.eE]", written) else written.lstrip("+")


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1]
    if code in ("\n", "\r", "\r\n"):
        return ""
    return chr(int(code[1:], 16)) if len(code) > 1 else ESCAPES.get(code, code)
