"""The report in a terminal. All text goes in as `Text`, so none of it is read as markup."""

from rich.console import Console, Group
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from teamwire.operator.invocation import as_typed
from teamwire.operator.report.analysis import Report
from teamwire.operator.report.finding import Finding
from teamwire.operator.report.replay import CAVEAT, Replay
from teamwire.setup.words import clock, counted, listed, one_line

MOST_FINDINGS = 10


def show(report: Report, console: Console) -> None:
    console.print(Text.assemble((report.chat.name, "bold"), f": {report.summary()}"))
    if report.cast.agents:
        handoffs = ", ".join(
            f"{count:,} {state}" for state, count in report.handoff_counts().items() if count
        )
        agents = listed(agent.name for agent in report.cast.agents)
        console.print(Text(f"Agents: {agents}. Handoffs: {handoffs or 'none'}."))
    console.print()
    if report.findings:
        console.print(Text(f"{counted(len(report.findings), 'finding')}:", "bold red"))
    else:
        console.print(Text("No findings.", "bold green"))
    for finding in report.largest_findings(MOST_FINDINGS):
        console.print(panel(finding))
    if len(report.findings) > MOST_FINDINGS:
        console.print(
            Text(f"Those are the {MOST_FINDINGS} largest, kind by kind. --json lists all.")
        )
    if report.replay:
        show_replay(report.replay, console)
    for note in report.caveats():
        console.print(Text(f"\n{note}", "dim"))


def panel(finding: Finding) -> Panel:
    evidence = Table.grid(padding=(0, 2))
    evidence.add_column(style="yellow", max_width=16)
    evidence.add_column(overflow="fold")
    for label, post in finding.evidence:
        place = f"#{post.message.id} {clock(post.message.local, '%d %b %H:%M:%S')} "
        evidence.add_row(
            Text(label),
            Text.assemble((place, "dim"), (post.author, "bold"), ": ", one_line(post.text)),
        )
    remedy = Text.assemble(("Remedy: ", "bold green"), as_typed(finding.remedy))
    body = Group(
        Text(finding.title, "bold"), Text(finding.detail), Text(), evidence, Text(), remedy
    )
    return Panel(body, border_style="red")


def show_replay(replay: Replay, console: Console) -> None:
    outcome = f"it admits {counted(replay.turns, 'turn')}, where waking on every mention makes {replay.calls:,}."
    console.print(Text.assemble("\n", ("Replayed through the guard: ", "bold"), outcome))
    for reason, count in replay.stopped.items():
        console.print(Text(f"{count:>9,}  {reason}"))
    if replay.stopped:
        console.print(Text(CAVEAT, "dim"))
