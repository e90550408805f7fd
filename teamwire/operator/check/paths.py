"""What became of the probes: a word for each cell of the grid, and why some failed."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from teamwire.agent.probes import FETCHED, NOT_FETCHED
from teamwire.operator.check.probes import End, Probe
from teamwire.platforms.setups import SETUPS
from teamwire.setup.findings import Finding, fault, ok, warning
from teamwire.setup.words import listed

RECEIVERS = "<receivers>"  # stands for their names, until like findings are joined


class Cell(NamedTuple):
    word: str
    level: str
    meaning: str


def cell_of(probe: Probe) -> Cell:
    if probe.round_trip is not None:
        return Cell(f"{probe.round_trip:.2f} s", "ok", "")
    if probe.heard:
        return Cell("heard", "ok", "it arrived, but no echo was seen to reach the sender")
    if probe.skipped:
        return Cell("skipped", "warning", "no probe was sent")
    if probe.refusal:
        return Cell("refused", "fault", "the probe could not be posted")
    if probe.receiver.down:
        return Cell("down", "fault", "posted, but the receiver is not running")
    if probe.visible:
        return Cell("silent", "fault", "posted, and no sign that it arrived")
    return Cell("unseen", "warning", "posted, but neither end runs on this machine")


def examine(ends: list[End], probes: list[Probe]) -> Iterator[Finding]:
    for end in ends:
        if end.excuse:
            yield warning(f"{end.name} was not probed: {end.excuse}.")
    paths: dict[Finding, list[Probe]] = defaultdict(list)
    for probe in probes:
        if not (probe.heard or probe.skipped):
            paths[_cause(probe, probes)].append(probe)
    for cause, failed in paths.items():
        names = [f"{probe.sender.name} to {probe.receiver.name}" for probe in failed]
        yield cause._replace(what=f"From {listed(names)}: {cause.what}")
    proven = sum(probe.heard for probe in probes)
    if proven:
        yield ok(f"{proven} of {len(probes)} paths are proven.")
    elif probes and not any(cause.level == "fault" for cause in paths):
        yield fault(
            "No path could be proven.",
            "Start the agents with the full gate, and run this where one of them is.",
        )


def examine_files(probes: list[Probe]) -> Iterator[Finding]:
    """One finding for all the agents whose file had the same fate."""
    receivers: dict[Finding, list[str]] = defaultdict(list)
    for probe in probes:
        receivers[_fate_of_file(probe)].append(probe.receiver.name)
    for fate, names in receivers.items():
        yield fate._replace(what=fate.what.replace(RECEIVERS, listed(names), 1))


def _fate_of_file(probe: Probe) -> Finding:
    if probe.refusal:
        return fault(f"{probe.sender.name} could not post a file for {RECEIVERS}: {probe.refusal}")
    if not probe.heard:
        return fault(
            f"A probe with a file was posted for {RECEIVERS}, with no sign that it arrived.",
            "Probe again, with a longer --wait.",
        )
    if probe.status == FETCHED:
        return ok(f"Files reach {RECEIVERS}.")
    if probe.status == NOT_FETCHED:
        return fault(f"No file or long text reaches {RECEIVERS}: {probe.reason}.")
    return warning(
        f"Whether files reach {RECEIVERS} is not known, since an older Teamwire answered.",
        "Run apply where that one lives, and restart it.",
    )


def _cause(probe: Probe, probes: list[Probe]) -> Finding:
    sender, receiver = probe.sender, probe.receiver
    if probe.refusal:
        return fault(probe.refusal)
    if receiver.down:
        return fault(f"{receiver.name} is not running.", "Start it, and probe again.")
    if not probe.visible:
        fix = "Run this where one of them runs, or look in the chat for an echo after each probe."
        return warning("posted, but whether it arrived cannot be seen from this machine.", fix)
    if hears(receiver, probes):
        return fault(
            f"{receiver.name} hears others, but not this.",
            f"Probe again. If it stays so, run apply where {receiver.name} lives, and restart it.",
        )
    if receiver.listens:
        return fault(f"{receiver.name} runs, but hears no teammate.", _fix_for_deafness([receiver]))
    # Only the echo could have shown it, and the sender may have missed that.
    suspects = [receiver]
    if sender.listens and not hears(sender, probes):
        suspects.append(sender)
    return fault(
        f"no echo came from {receiver.name}, which does not run on this machine.",
        "Start it, or run check where it lives. If it runs there, it is deaf. "
        f"{_fix_for_deafness(suspects)}",
    )


def hears(end: End, probes: list[Probe]) -> bool:
    heard_a_probe = any(probe.receiver is end and probe.heard for probe in probes)
    heard_an_echo = any(probe.sender is end and probe.round_trip is not None for probe in probes)
    return heard_a_probe or heard_an_echo


def _fix_for_deafness(ends: list[End]) -> str:
    team = ends[0].agent.team
    return SETUPS[team.platform](team).fix_for_deafness([end.agent for end in ends])
