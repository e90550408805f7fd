"""`report EXPORT`: explain a Telegram Desktop export."""

import argparse
import json
import os
import sys
from pathlib import Path

from rich.text import Text

from teamwire.core.errors import ConfigError, TeamError
from teamwire.core.files import write_whole
from teamwire.core.team import Team
from teamwire.operator.cli import team_file_path
from teamwire.operator.report import export, page, source, terminal
from teamwire.operator.report.analysis import Report, analyse, as_json
from teamwire.operator.terminal import open_console
from teamwire.setup.teamfile import TeamFile
from teamwire.setup.words import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    limit = f"at most {source.LARGEST // 2**20} MiB of JSON"
    parser.add_argument(
        "export",
        metavar="EXPORT",
        help=f"Telegram Desktop's result.json, its folder or a zip; {limit}",
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--html", metavar="FILE", help="also write it as one self-contained page")


def run(args: argparse.Namespace) -> int:
    path = source.locate(Path(os.path.expanduser(args.export)))
    destination = Path(os.path.expanduser(args.html)) if args.html else None
    if destination:
        check_destination(destination)
    try:
        reports, left_out = read_reports(path, read_team(args.env))
    except TeamError as error:
        raise ConfigError(str(error)) from None
    except MemoryError:
        raise ConfigError(
            f"There is not enough memory to read {path}. {source.EXPORT_LESS}"
        ) from None
    if destination:
        write_whole(destination.resolve(), page.render(reports, left_out).encode())
    if args.json:
        print(json.dumps(as_json(reports, left_out), indent=1))
    else:
        show(reports, left_out)
    if destination:
        print(f"Wrote {destination}. It quotes the chat, so share it with care.", file=sys.stderr)
    return 0


def check_destination(path: Path) -> None:
    """A slip on the command line must not cost the export or the team file."""
    if path.exists() and not (
        path.is_file() and (path.suffix.lower() in (".html", ".htm") or not path.stat().st_size)
    ):
        raise ConfigError(
            f"--html would write over {path}, which is not a page. Name a file such as report.html."
        )


def read_team(path: Path) -> Team | None:
    """The team file is optional, but one that was asked for must be there."""
    if not path.exists() and path == team_file_path(None) and not os.environ.get("AGENTS_ENV"):
        return None
    team_file = TeamFile.read(path)
    if team_file.platform == "discord":
        return None
    return Team(path, me=team_file.agents[0].name if team_file.agents else None)


def read_reports(path: Path, team: Team | None) -> tuple[list[Report], int]:
    """Of a whole account, only the chats with agents: the rest is private. Also gives how many those are."""
    reports = [analyse(chat, team) for chat in export.read(path)]
    kept = reports if len(reports) == 1 else [report for report in reports if report.cast.agents]
    kept.sort(key=lambda report: (-len(report.findings), -len(report.cast.agents)))
    return kept, len(reports) - len(kept)


def show(reports: list[Report], left_out: int) -> None:
    console = open_console()
    for report in reports:
        if report is not reports[0]:
            console.rule(style="dim")
        terminal.show(report, console)
    if left_out:
        console.print(Text(f"\nNo findings in {counted(left_out, 'chat')} with no agents.", "dim"))
