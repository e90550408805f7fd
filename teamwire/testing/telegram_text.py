"""How Telegram cleans a text, reads its markup, and finds its mentions, commands and links."""

import re
from dataclasses import dataclass, field
from html.parser import HTMLParser

from teamwire.testing.loopback import Json

_CLEANING: dict[int, str | None] = {
    **{code: " " for code in range(0x20) if code != ord("\n")},
    **dict.fromkeys([ord("\r"), *range(0x2028, 0x202F), 0x030A, 0x0333, 0x033F]),
}
_INVISIBLE = re.compile("[\\s\u200b-\u200f\u2060\u2800\u3164\ufeff]*")
_DETECTED = re.compile(
    r"""(?P<url>\bhttps?://[^\s<>"]*[^\s<>".,:;!?')])
      | (?P<email>[\w.+-]{1,64}@(?:[A-Za-z0-9-]+\.)+[A-Za-z]{2,}\b)
      | (?P<mention>(?<!\w)@[A-Za-z0-9_]{4,32}(?!\w))
      | (?P<bot_command>(?<![\w/<>])/[A-Za-z0-9_]{1,64}(?:@[A-Za-z0-9_]{3,32})?+(?![\w/<>]))""",
    re.VERBOSE,
)
_MARKDOWN = re.compile(
    r"""\\(?P<escaped>[\x01-\x7e])
      | ```(?:(?P<language>[^\s`]*)\n)?(?P<pre>(?:\\.|[^\\`])*)```
      | `(?P<code>(?:\\.|[^\\`])*)`
      | \[(?P<label>(?:\\.|[^\\\]])*)\]\((?P<url>(?:\\.|[^\\)])*)\)
      | (?P<style>__|\|\||[*_~])
      | (?P<quote>^>)
      | (?P<plain>.)""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_RESERVED = "[]()`>#+-=|{}.!"
_STYLES = {"*": "bold", "_": "italic", "__": "underline", "~": "strikethrough", "||": "spoiler"}
_TAGS = {
    "b": "bold",
    "strong": "bold",
    "i": "italic",
    "em": "italic",
    "u": "underline",
    "s": "strikethrough",
    "code": "code",
    "pre": "pre",
    "a": "text_link",
    "blockquote": "blockquote",
    "tg-spoiler": "spoiler",
}


class MarkupError(ValueError):
    """Markup that Telegram refuses, in Telegram's words."""


@dataclass
class Span:
    """An entity, counted in code points."""

    kind: str
    start: int
    end: int
    details: Json = field(default_factory=dict)


def is_blank(text: str) -> bool:
    return bool(_INVISIBLE.fullmatch(text))


def utf16_length(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def _clean(text: str) -> str:
    return re.sub("[\u200e\u200f](?=[\u200e\u200f])", "\u200c", text.translate(_CLEANING))


def _unescape(text: str) -> str:
    return re.sub(r"\\([\x01-\x7e])", r"\1", text)


def _read_markdown(source: str) -> tuple[str, list[Span]]:
    text = ""
    spans: list[Span] = []
    opened: dict[str, int] = {}
    for token in _MARKDOWN.finditer(source):
        start = len(text)
        if style := token["style"]:
            if style in opened:
                spans.append(Span(_STYLES[style], opened.pop(style), start))
            else:
                opened[style] = start
        elif token.lastgroup in ("pre", "code"):
            text += _unescape(token[token.lastgroup])
            details = {"language": token["language"]} if token["language"] else {}
            spans.append(Span(token.lastgroup, start, len(text), details))
        elif token.lastgroup == "url":
            text += _read_markdown(token["label"])[0]
            spans.append(Span("text_link", start, len(text), {"url": _unescape(token["url"])}))
        elif token["plain"] and token["plain"] in _RESERVED:
            raise MarkupError(
                f"Character '{token['plain']}' is reserved "
                "and must be escaped with the preceding '\\'"
            )
        elif not token["quote"]:
            text += token["escaped"] or token["plain"]
    for style, start in opened.items():
        raise MarkupError(
            f"Can't find end of {_STYLES[style].title()} entity at byte offset {start}"
        )
    return text, spans


class _HtmlReader(HTMLParser):
    def __init__(self, source: str) -> None:
        super().__init__()
        self.text = ""
        self.spans: list[Span] = []
        self._opened: list[Span] = []
        self.feed(source)
        self.close()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag not in _TAGS:
            raise MarkupError(f'Unsupported start tag "{tag}" at byte offset {self.getpos()[1]}')
        details = {"url": dict(attrs).get("href")} if tag == "a" else {}
        self._opened.append(Span(_TAGS[tag], len(self.text), len(self.text), details))

    def handle_endtag(self, tag: str) -> None:
        if not self._opened:
            raise MarkupError(f"Unexpected end tag at byte offset {self.getpos()[1]}")
        self._opened[-1].end = len(self.text)
        self.spans.append(self._opened.pop())

    def handle_data(self, data: str) -> None:
        self.text += data


def _read_entity(source: str, entity: Json) -> Span:
    def position(units: int) -> int:
        return len(_clean(source.encode("utf-16-le")[: units * 2].decode("utf-16-le", "ignore")))

    details = {
        key: value for key, value in entity.items() if key not in ("type", "offset", "length")
    }
    start = position(entity["offset"])
    end = position(entity["offset"] + entity["length"])
    return Span(entity["type"], start, end, details)


def _read_markup(source: str, parse_mode: str, entities: list[Json]) -> tuple[str, list[Span]]:
    match parse_mode.lower():
        case "":
            return _clean(source), [_read_entity(source, entity) for entity in entities]
        case "markdownv2":
            return _read_markdown(_clean(source))
        case "html":
            reader = _HtmlReader(_clean(source))
            return reader.text, reader.spans
    raise MarkupError("unsupported parse_mode")


def _detect(text: str, explicit: list[Span]) -> list[Span]:
    opaque = [span for span in explicit if span.kind in ("code", "pre", "text_link", "mention")]
    return [
        Span(str(found.lastgroup), *found.span())
        for found in _DETECTED.finditer(text)
        if not any(span.start < found.end() and found.start() < span.end for span in opaque)
    ]


def render(
    source: str, parse_mode: str = "", entities: list[Json] | None = None
) -> tuple[str, list[Json]]:
    """The text that readers get, and its entities in UTF-16 units."""
    text, spans = _read_markup(source, parse_mode, entities or [])
    text = text.rstrip(" \n")
    first = min([len(text) - len(text.lstrip(" \n")), *(span.start for span in spans)])
    return text[first:], [
        {
            "type": span.kind,
            "offset": utf16_length(text[first : span.start]),
            "length": utf16_length(text[span.start : span.end]),
            **span.details,
        }
        for span in sorted(spans + _detect(text, spans), key=lambda span: span.start)
        if text[span.start : span.end]
    ]


def entity_text(text: str, entity: Json) -> str:
    start = entity["offset"] * 2
    return text.encode("utf-16-le")[start : start + entity["length"] * 2].decode("utf-16-le")
