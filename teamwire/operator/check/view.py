"""Findings and the grid, on a terminal or in a pipe."""

import textwrap
from collections.abc import Iterable

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from teamwire.operator.check.paths import cell_of
from teamwire.operator.check.probes import Probe
from teamwire.operator.invocation import as_typed
from teamwire.setup.findings import Finding
from teamwire.setup.words import harmless

STYLES = {"ok": "green", "warning": "yellow", "fault": "bold red"}
LABELS = {"ok": "ok", "warning": "warn", "fault": "FAULT"}
MARGIN = 9


def show_heading(console: Console, title: str) -> None:
    console.print(f"\n{harmless(title)}", style="bold", soft_wrap=True)


def show_findings(console: Console, findings: Iterable[Finding]) -> None:
    for finding in findings:
        _show(console, LABELS[finding.level], STYLES[finding.level], finding.what)
        advice, *commands = finding.fix.split("\n")
        if advice:
            _show(console, "fix", "cyan", advice)
        for command in commands:  # never broken, so that it can be pasted
            console.print(
                " " * (MARGIN + 2) + harmless(command).strip(), style="cyan", soft_wrap=True
            )


def _show(console: Console, label: str, style: str, text: str) -> None:
    """On a terminal, wrapped between words only, which keeps paths and links whole. In a pipe, one line."""
    lines = [harmless(as_typed(text))]
    if console.is_terminal:
        lines = textwrap.wrap(
            lines[0],
            max(console.width - MARGIN, 20),
            break_long_words=False,
            break_on_hyphens=False,
        )
    console.print(
        Text.assemble((f"  {label}".ljust(MARGIN), style), f"\n{' ' * MARGIN}".join(lines)),
        soft_wrap=True,
    )


def show_grid(console: Console, names: list[str], probes: list[Probe]) -> None:
    """A row for each sender and a column for each receiver, in as many tables as the width asks for."""
    cells = {(probe.sender.name, probe.receiver.name): cell_of(probe) for probe in probes}
    per_table = max(1, console.width // (max(len("from \\ to"), *map(len, names)) + 3) - 1)
    for start in range(0, len(names), per_table):
        receivers = names[start : start + per_table]
        table = Table(
            "from \\ to",
            *(Column(name, justify="right") for name in receivers),
            box=None,
            padding=(0, 0, 0, 2),
        )
        for sender in names:
            row = (cells.get((sender, receiver)) for receiver in receivers)
            table.add_row(
                sender,
                *(
                    Text(cell.word, STYLES[cell.level]) if cell else Text("-", "dim")
                    for cell in row
                ),
            )
        console.print(table)
    for word, meaning in {
        cell.word: cell.meaning for cell in cells.values() if cell.meaning
    }.items():
        console.print(f"  {word}: {meaning}", style="dim", soft_wrap=True)
