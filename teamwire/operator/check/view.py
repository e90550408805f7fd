"""Findings and the grid, on a terminal or in a pipe."""

import textwrap
from collections.abc import Iterable

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from teamwire.operator.check.paths import Cell, cell_of
from teamwire.operator.check.probes import Probe
from teamwire.operator.invocation import as_typed
from teamwire.setup.findings import Finding
from teamwire.setup.words import harmless

STYLES = {"ok": "green", "warning": "yellow", "fault": "bold red"}
LABELS = {"ok": "ok", "warning": "warn", "fault": "FAULT"}
MARGIN = 9
CORNER = "from \\ to"


def show_heading(console: Console, title: str) -> None:
    console.print(f"\n{harmless(title)}", style="bold", soft_wrap=True)


def show_findings(console: Console, findings: Iterable[Finding]) -> None:
    for finding in findings:
        _show(console, LABELS[finding.level], STYLES[finding.level], finding.what)
        advice, *commands = finding.fix.split("\n")
        if advice:
            _show(console, "fix", "cyan", advice)
        for command in commands:  # never broken, so that it can be pasted
            line = " " * (MARGIN + 2) + harmless(command).strip()
            console.print(line, style="cyan", soft_wrap=True)


def _show(console: Console, label: str, style: str, text: str) -> None:
    """One line in a pipe. A terminal gets it wrapped between words, so paths and links survive."""
    text = harmless(as_typed(text))
    if console.is_terminal:
        width = max(console.width - MARGIN, 20)
        lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
        text = ("\n" + " " * MARGIN).join(lines)
    margin = f"  {label}".ljust(MARGIN)
    console.print(Text.assemble((margin, style), text), soft_wrap=True)


def show_grid(console: Console, names: list[str], probes: list[Probe]) -> None:
    """A row for each sender and a column for each receiver, in tables that fit the width."""
    cells = {(probe.sender.name, probe.receiver.name): cell_of(probe) for probe in probes}
    column_width = max(map(len, [CORNER, *names])) + 3
    per_table = max(1, console.width // column_width - 1)
    for start in range(0, len(names), per_table):
        receivers = names[start : start + per_table]
        columns = [Column(name, justify="right") for name in receivers]
        table = Table(CORNER, *columns, box=None, padding=(0, 0, 0, 2))
        for sender in names:
            row = [_cell_text(cells.get((sender, receiver))) for receiver in receivers]
            table.add_row(sender, *row)
        console.print(table)
    legend = {cell.word: cell.meaning for cell in cells.values() if cell.meaning}
    for word, meaning in legend.items():
        console.print(f"  {word}: {meaning}", style="dim", soft_wrap=True)


def _cell_text(cell: Cell | None) -> Text:
    return Text(cell.word, STYLES[cell.level]) if cell else Text("-", "dim")
