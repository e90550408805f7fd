"""`check`: run every examination, and exit with 1 if any found a fault."""

import argparse
import shlex
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from teamwire.core.errors import ConfigError
from teamwire.hosts.command.listener import seconds
from teamwire.hosts.setups import by_host
from teamwire.operator.apply import PARALLEL_CALLS
from teamwire.operator.check import home, pacers, paths, process, view
from teamwire.operator.check.probes import Prober
from teamwire.operator.invocation import as_typed
from teamwire.operator.loading import load_team
from teamwire.operator.terminal import open_console
from teamwire.platforms.setup import PlatformSetup
from teamwire.setup import notebook
from teamwire.setup.findings import Finding, fault, guarded, ok, warning
from teamwire.setup.record import SetupRecord
from teamwire.setup.teamfile import OWN_SETTINGS, Agent
from teamwire.setup.words import counted

DEFAULT_WAIT = 20
NEEDS_LIVE = (
    "To prove that the bots hear each other, start the agents and run `setup_team.py check --live`."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--live",
        action="store_true",
        help="also post a probe along every allowed path, and a file to each agent",
    )
    parser.add_argument(
        "--wait",
        type=seconds,
        default=DEFAULT_WAIT,
        metavar="SECONDS",
        help="for each echo (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> int:
    refuse_an_agents_own_file(args.env)
    team, platform = load_team(args.env)
    console = open_console()
    findings: list[Finding] = []
    cannot_post = []

    def section(title: str, found: list[Finding]) -> None:
        if found:
            view.show_heading(console, title)
            view.show_findings(console, found)
            findings.extend(found)

    with ThreadPoolExecutor(PARALLEL_CALLS) as pool:
        bots = pool.map(lambda agent: list(guarded(platform.examine(agent))), team.members)
        homes = pool.map(lambda agent: examine_home(platform, agent), team.members)
        for agent, of_bot, of_home in zip(team.members, bots, homes, strict=True):
            section(f"{agent.name} ({agent.home})", of_bot + of_home)
            if any(finding.level == "fault" for finding in of_bot):
                cannot_post.append(agent.name)
    section("The team", list(examine_team(platform)))
    if args.live:
        findings += probe_paths(console, Prober(platform, cannot_post, args.wait))
    levels = Counter(finding.level for finding in findings)
    totals = f"{total(levels['fault'], 'fault')}, {total(levels['warning'], 'warning')}"
    style = view.STYLES["fault" if levels["fault"] else "ok"]
    console.print(f"\n{totals.capitalize()}.", style=style)
    if not args.live:
        console.print(as_typed(NEEDS_LIVE), soft_wrap=not console.is_terminal)
    return 1 if levels["fault"] else 0


def total(number: int, noun: str) -> str:
    return counted(number, noun) if number else f"no {noun}s"


def refuse_an_agents_own_file(path: Path) -> None:
    """It would be found lacking the other agents' tokens, which must never be put there."""
    if not path.match(OWN_SETTINGS):
        return
    team_file = SetupRecord.read(path.parent.parent).team_file
    if team_file:
        raise ConfigError(
            f"{path} is one agent's own file. Name the team file: --env {shlex.quote(team_file)}"
        )


def examine_home(platform: PlatformSetup, agent: Agent) -> list[Finding]:
    findings = list(guarded(home.examine(platform, agent)))
    if home.is_set_up(agent):
        findings += guarded(process.examine(agent))
    return list(dict.fromkeys(findings))


def examine_team(platform: PlatformSetup) -> Iterator[Finding]:
    team = platform.team
    if not team.humans:
        fix = f"Put your user id there, and run `setup_team.py apply`. {platform.humans_help}"
        yield fault("TEAM_HUMANS is empty, so no agent heeds any person.", fix)
    # A group of operators may share the team file on purpose.
    yield from (warning(problem.what, problem.fix) for problem in home.open_to_others(team.path))
    for agent in team.agents:
        if not agent.has_toolkit:
            yield warning(f"{agent.name} runs without Teamwire, so nothing of it was checked.")
        elif agent.lives_elsewhere:
            yield ok(f"{agent.name} lives elsewhere. Run check there for its home.")
    yield from guarded(pacers.examine(team))
    for host, agents in by_host(team.members):
        yield from host.ignored_instructions(agents)
        yield from guarded(host.examine_together(agents))


def probe_paths(console: Console, prober: Prober) -> list[Finding]:
    view.show_heading(console, "Who reaches whom")
    notes = Console(stderr=True, highlight=False)
    columns = "  Probing", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    if not notes.is_terminal:
        note = f"Probing {len(prober.probes)} paths, within the bots' posts per minute."
        notes.print(note, soft_wrap=True)
    progress = Progress(*columns, console=notes, transient=True, disable=not notes.is_terminal)
    with progress:
        task = progress.add_task("")
        prober.run(lambda done, total: progress.update(task, completed=done, total=total))
    view.show_grid(console, [end.name for end in prober.ends], prober.probes)
    notebook.note_proven(end.agent.bot_id for end in prober.ends if paths.hears(end, prober.probes))
    findings = list(paths.examine(prober.ends, prober.probes))
    findings += paths.examine_files(prober.file_probes)
    view.show_findings(console, findings)
    return findings
