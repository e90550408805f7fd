"""Reads the chats in an export, whatever its platform."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from teamwire.core.errors import ConfigError
from teamwire.operator.words import listed, one_line
from teamwire.report import progress, source
from teamwire.report.discord import DiscordExport
from teamwire.report.exports import ExportedChat, ExportedMessage
from teamwire.report.source import LeftOut
from teamwire.report.telegram import TelegramExport

FORMATS = TelegramExport(), DiscordExport()  # no agent needs them, so no platform holds its own
LONGEST_NAME = 300


def read(path: Path, left_out: LeftOut) -> list[ExportedChat]:
    """Adds to `left_out` each file that gave no chat."""
    parts = defaultdict(list)
    for name, text in source.read_texts(path, left_out):
        for chat in _parse(path, name, text, left_out):
            parts[chat.format, chat.id or id(chat)].append(chat)
    if not parts:
        raise ConfigError(_nothing_found(path, left_out))
    chats = [_joined(same_chat, path) for same_chat in parts.values()]
    skipped = sum(len(chat.skipped) for chat in chats)
    if skipped > (readable := sum(len(chat.messages) for chat in chats)):
        raise ConfigError(
            f"Only {readable:,} of the {readable + skipped:,} messages in {path} can be read. "
            f"Export it again, with the newest version of its tool. {chats[0].format.how_to_export}"
        )
    return chats


def left_out_lines(left_out: LeftOut) -> Iterator[str]:
    for reason in dict.fromkeys(left_out.values()):
        names = (one_line(name, LONGEST_NAME) for name in left_out if left_out[name] == reason)
        yield f"Left out as {reason}: {listed(names)}."


def _nothing_found(path: Path, left_out: LeftOut) -> str:
    names = "\n".join(left_out).lower()
    likely = [known for known in FORMATS if re.search(known.usual_names, names)]
    advice = (known.how_to_export for known in likely or FORMATS)
    found = " ".join([f"{path} holds no chat that can be read.", *left_out_lines(left_out)])
    return " ".join([found, "Export as JSON.", *advice])


def _parse(path: Path, name: str, text: str, left_out: LeftOut) -> list[ExportedChat]:
    """A broken file with messages in it is refused: without them, answers would seem missing."""
    counts = {known: known.count_messages(text) for known in FORMATS}
    known = max(counts, key=lambda known: counts[known])
    with closing(progress.over("Reading", range(counts[known]))) as steps:
        try:
            if not (chats := known.parse(text, lambda: next(steps, None))):
                left_out[name] = "JSON with no chat in it"
            return chats
        except json.JSONDecodeError as error:
            problem = _syntax_problem(error)
        except (ValueError, RecursionError):
            problem = "nested too deeply or with an endless number"
    if counts[known]:
        file = path if name == path.name else f"{one_line(name, LONGEST_NAME)} in {path}"
        raise ConfigError(
            f"{file} is {problem}. Export the chat again, and let it finish. {known.how_to_export}"
        )
    left_out[name] = problem
    return []


def _syntax_problem(error: json.JSONDecodeError) -> str:
    is_at_end = error.pos >= len(error.doc.rstrip())
    if is_at_end or error.msg.startswith("Unterminated"):
        return "empty or cut short"
    if re.match(r"\s*<", error.doc):
        return "HTML"
    return f"not JSON (line {error.lineno}, column {error.colno})"


def _joined(parts: list[ExportedChat], path: Path) -> ExportedChat:
    """One chat from the files of its topics, threads or dates, which may overlap."""
    chat, *others = sorted(parts, key=lambda part: part.is_by_topic)  # a whole one has the name
    by_id: dict[int, ExportedMessage] = {}
    for message in (message for part in parts for message in part.messages):
        twin = by_id.setdefault(message.id, message)
        if (twin.at, twin.sender) == (message.at, message.sender):
            by_id[message.id] = max(twin, message, key=lambda copy: copy.edited_at)
        elif not others:
            chat.skipped.append({"id": message.id})
        else:
            raise ConfigError(
                f"{path} holds two different messages with the id {message.id}, "
                "so it mixes two chats. Name one export."
            )
    for other in others:
        chat.topics |= other.topics
        chat.accounts |= other.accounts
        chat.skipped += other.skipped
    if chat.is_by_topic:
        chat.name = listed(dict.fromkeys(part.name for part in parts))
    chat.messages = sorted(by_id.values(), key=lambda message: (message.at, message.id))
    chat.format.complete(chat)
    # Every view shows these as they are. A message's text is cleaned where it is cut to fit.
    chat.id = one_line(chat.id)
    chat.kind = one_line(chat.kind)
    chat.name = one_line(chat.name) or chat.kind.replace("_", " ").capitalize()
    chat.topics = {topic: one_line(title) for topic, title in chat.topics.items()}
    return chat
