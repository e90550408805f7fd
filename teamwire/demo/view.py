"""The demo's two chats: side by side in a terminal, one after the other in a pipe."""

import re
from typing import NamedTuple

from rich.console import Console, Group, RenderableType
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from teamwire.demo.rooms import PERSON, Room, Said
from teamwire.demo.sides import Guarded, Unguarded
from teamwire.operator.words import counted
from teamwire.protocol.envelope import read_envelope
from teamwire.protocol.records import Envelope, Kind

WIDEST = 120
PLAIN_ROWS = 14
NAME_STYLES = {PERSON: "bold", "oak": "yellow", "ash": "magenta", "pine": "cyan", "elm": "blue"}
KIND_STYLES = {Kind.REQUEST: "bold", Kind.RESULT: "bold green", Kind.NOTE: "dim"}


class Summary(NamedTuple):
    title: str
    colour: str
    messages: list[Text]
    turns: int
    outcome: str


def line(room: Room, said: Said) -> Text:
    envelope = read_envelope(said.text) or Envelope(text=said.text)
    words = envelope.text.replace("\u2060", "").replace("_bot", "")
    for name, mention in room.mentions.items():
        words = words.replace(mention, f"@{name}")
    text = Text.assemble((said.author, NAME_STYLES[said.author]))
    if said.is_card:
        return text.append(" card", "bold cyan").append(": ").append(on_one_line(words), "cyan")
    if envelope.kind != Kind.NONE:
        receiver = envelope.receiver, NAME_STYLES.get(envelope.receiver, "")
        text += Text.assemble(" > ", receiver, " ")
        text.append(str(envelope.kind), KIND_STYLES.get(envelope.kind, ""))
    emphasis = ""
    if said.author == PERSON or room.story.ending in words:
        emphasis = "bold"
    elif envelope.kind == Kind.NOTE:
        emphasis = "dim"
    return text.append(": ").append(words, emphasis)


def on_one_line(card: str) -> str:
    """Without its signs, which not every terminal has."""
    pieces = re.split("[\n·]", card)
    return " | ".join(piece.encode("ascii", "ignore").decode().strip() for piece in pieces)


def without_middle(messages: list[Text], rows: int) -> list[Text]:
    if len(messages) <= rows:
        return messages
    head = rows // 2
    gap = Text(f"... {len(messages) - rows + 1} more messages ...", "dim italic")
    return [*messages[:head], gap, *messages[len(messages) - (rows - head - 1) :]]


class View:
    def __init__(self, guarded: Guarded, unguarded: Unguarded) -> None:
        self.guarded = guarded
        self.unguarded = unguarded
        room = guarded.room
        roster = ", ".join(f"{name} ({role})" for name, role in room.story.roles.items())
        self.heading = Text.assemble(
            (f"One request on {room.platform.title()}, to the same team twice: ", "bold")
        )
        self.heading.append(f"{roster}.")
        self.small_print = Text(
            "Real: apply, the scripts that it copied, the guard and the keeper. "
            f"Stand-ins: {room.platform.title()}'s API and the agents' model, "
            "which on both sides thanks and mentions everyone. A turn is one run of an agent.",
            "dim",
        )

    def summaries(self) -> tuple[Summary, Summary]:
        guarded, unguarded = self.guarded, self.unguarded
        left = [line(guarded.room, said) for said in guarded.room.transcript()]
        right = [line(unguarded.room, said) for said in unguarded.room.transcript()]
        done = "answered, then silence" if guarded.room.has_ending() else "at work"
        queued = f"{unguarded.waiting} more queued"
        if unguarded.turns == unguarded.cap:
            queued = f"stopped by a cap, {queued}"
        return (
            Summary("With Teamwire", "green", left, guarded.turns, done),
            Summary("Unguarded", "red", right, unguarded.turns, queued),
        )

    def plain(self) -> str:
        blocks = [self.heading.plain]
        for side in self.summaries():
            lines = [f"  {message.plain}" for message in without_middle(side.messages, PLAIN_ROWS)]
            blocks.append("\n".join([f"{side.title}: {side.turns} turns, {side.outcome}", *lines]))
        return "\n\n".join([*blocks, self.small_print.plain])

    def screen(self, console: Console, rows: int = 0) -> RenderableType:
        """With `rows`, the latest lines of each chat. Without, as many as the guarded one has."""
        width = min(console.width, WIDEST) // 2
        left, right = self.summaries()
        wrapped = [row for message in left.messages for row in hanging(message, console, width - 4)]
        if rows:
            shown = wrapped[-rows:], right.messages[-rows:]
        else:
            rows = max(len(wrapped), 9)
            shown = wrapped, without_middle(right.messages, rows)
        grid = Table.grid()
        cap = self.unguarded.cap
        grid.add_row(
            panel(left, shown[0], width, rows, cap), panel(right, shown[1], width, rows, cap)
        )
        page = Table.grid()
        page.add_column(width=2 * width)
        page.add_row(Group(self.heading, grid, self.small_print))
        return page


def hanging(message: Text, console: Console, width: int) -> list[Text]:
    if len(message) <= width:
        return [message]
    first, *rest = message.wrap(console, max(width - 2, 1))
    return [first, *(Text("  ") + row for row in rest)]


def panel(side: Summary, lines: list[Text], width: int, rows: int, cap: int) -> Panel:
    blanks = [Text()] * (rows + 1 - len(lines))
    chat = Text("\n", no_wrap=True, overflow="ellipsis").join([*lines, *blanks])
    strong = f"bold {side.colour}"
    bar = ProgressBar(cap, side.turns, complete_style=side.colour, finished_style=side.colour)
    count = Table.grid(Column(width=9), Column(ratio=1), expand=True)
    count.add_row(Text(counted(side.turns, "turn"), strong), bar)
    content = Group(chat, count, Text(side.outcome, side.colour, no_wrap=True, overflow="ellipsis"))
    return Panel(content, title=Text(side.title, strong), border_style=side.colour, width=width)
