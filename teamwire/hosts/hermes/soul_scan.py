"""Whether Hermes would refuse a SOUL.md, as it does if any of it looks like a prompt injection.

The patterns change between releases, so the installed Hermes is asked.
"""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from teamwire.core.processes import run_program
from teamwire.setup.findings import Finding, fault, warning
from teamwire.setup.plan import SOUL
from teamwire.setup.teamfile import Agent, hermes_root

TIMEOUT_SECONDS = 60
LONGEST_WRAPPER = 2**16
# Prints, for each file, the rules that it matches and the first line that matches alone (else 0).
SCAN = """
import json, sys
from tools.threat_patterns import scan_for_threats as scan

def verdict(path):
    text = open(path, encoding="utf-8-sig", errors="replace").read()
    rules = scan(text, scope="context")
    lines = enumerate(text.split("\\n") if rules else [], 1)
    return rules, next((number for number, line in lines if scan(line, scope="context")), 0)

print("Verdicts:", json.dumps([verdict(path) for path in json.load(sys.stdin)]))
"""
NOT_SCANNED = warning(
    f"Hermes could not be asked whether it will load each {SOUL}.",
    f"If an agent lacks its role, look for `{SOUL} blocked` in `setup_team.py logs`.",
)


def blocked_souls(agents: list[Agent]) -> Iterator[Finding]:
    """Each agent that would be left without its instructions."""
    with_soul = [agent for agent in agents if (agent.home / SOUL).is_file()]
    hermes = shutil.which("hermes")
    if not with_soul or not hermes:
        return
    verdicts = _scan(Path(hermes).resolve(), [str(agent.home / SOUL) for agent in with_soul])
    if not verdicts:
        yield NOT_SCANNED
    for agent, (rules, line) in zip(with_soul, verdicts, strict=False):
        if rules:
            where = f"line {line}" if line else "some of it"
            yield fault(
                f"Hermes will load none of {agent.home / SOUL}, "
                f"so {agent.name} will not know its role or its team: "
                f"{where} looks like a prompt injection ({', '.join(rules)}).",
                "Reword that. "
                "If it came from a role file, reword it there and run `setup_team.py apply`.",
            )


def _scan(hermes: Path, paths: list[str]) -> list[tuple[list[str], int]]:
    given = json.dumps(paths).encode()
    for command in _ways_to_run_python(hermes):
        with suppress(OSError):
            done = run_program([*command, SCAN], TIMEOUT_SECONDS, stdin=given, cwd=Path("/"))
            if found := re.search(rb"^Verdicts: (.*)", done.output, re.MULTILINE):
                return list(json.loads(found[1]))
    return []


def _ways_to_run_python(hermes: Path) -> Iterator[list[str | Path]]:
    """In Hermes's environment. Each takes the code as one more argument."""
    with suppress(OSError), hermes.open("rb") as wrapper:
        # The older installer and the Docker image put a script on PATH that names the real one.
        named = re.findall(rb"(/[^\s\"']+/bin)/hermes\b", wrapper.read(LONGEST_WRAPPER))
        for folder in str(hermes.parent), *map(os.fsdecode, named):
            yield [Path(folder, "python"), "-I", "-c"]
    yield [hermes, "--run-module", "timeit", "-n1", "-r1"]  # today's installer's runs only modules
    yield [hermes_root() / "hermes-agent/venv/bin/python", "-I", "-c"]
