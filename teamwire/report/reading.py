"""Reads the chats in an export, whatever its platform."""

import json
from pathlib import Path

from teamwire.core.errors import ConfigError
from teamwire.operator.words import one_line
from teamwire.report import progress, source
from teamwire.report.exports import ExportedChat
from teamwire.report.formats import FORMATS, format_of, how_to_export


def read(path: Path) -> list[ExportedChat]:
    parts = [chat for file, text in source.read_texts(path) for chat in _read_file(text, file)]
    chats = [
        chat
        for known in FORMATS.values()
        for chat in known.joined([part for part in parts if part.format is known])
    ]
    skipped = sum(chat.skipped for chat in chats)
    if skipped and not any(chat.messages for chat in chats):
        advice = chats[0].format.how_to_export
        raise ConfigError(f"None of the {skipped} messages in {path} can be read. {advice}")
    for chat in chats:
        _make_titles_safe(chat)
    return chats


def _read_file(text: str, path: Path) -> list[ExportedChat]:
    if chats := _parse(text, path):
        return chats
    raise ConfigError(
        f"{path} is JSON, but has no chat with a list of messages. {how_to_export(text)}"
    )


def _parse(text: str, path: Path) -> list[ExportedChat]:
    export_format = format_of(text)
    with progress.step("Reading", export_format.count_messages(text)) as count_one:
        try:
            return export_format.parse(text, count_one)
        except json.JSONDecodeError as error:
            problem = _syntax_problem(error)
        except (ValueError, RecursionError):
            problem = "is nested too deeply or has an endless number"
    raise ConfigError(
        f"{path} {problem}. Export the chat again, and let it finish. {how_to_export(text)}"
    )


def _syntax_problem(error: json.JSONDecodeError) -> str:
    is_at_end = error.pos >= len(error.doc.rstrip())
    if is_at_end or error.msg.startswith("Unterminated"):
        return "is empty or cut short"
    return f"is not JSON (line {error.lineno}, column {error.colno})"


def _make_titles_safe(chat: ExportedChat) -> None:
    """Every view shows these as they are. A message's text is cleaned where it is cut to fit."""
    chat.id = one_line(chat.id)
    chat.kind = one_line(chat.kind)
    chat.name = one_line(chat.name) or chat.kind.replace("_", " ").capitalize()
    chat.topics = {topic: one_line(title) for topic, title in chat.topics.items()}
