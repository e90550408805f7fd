"""Whether Hermes would refuse a SOUL.md, as it does if any of it looks like a prompt injection.

The patterns change between releases, so the installed Hermes is asked. Where it cannot be,
nothing is reported.
"""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from teamwire.core.processes import run_program
from teamwire.setup.plan import SOUL
from teamwire.setup.teamfile import Agent

TIMEOUT_SECONDS = 60
# Prints, for each file, the rules that it matches and the first line that matches alone (else 0).
SCAN = """
import json, sys
from tools.threat_patterns import scan_for_threats as scan

def verdict(path):
    text = open(path, encoding="utf-8-sig", errors="replace").read()
    rules = scan(text, scope="context")
    lines = enumerate(text.split("\\n") if rules else [], 1)
    return rules, next((number for number, line in lines if scan(line, scope="context")), 0)

print(json.dumps([verdict(path) for path in sys.argv[1:]]))
"""


def blocked_souls(agents: list[Agent]) -> Iterator[str]:
    """What is wrong and what to do, for each agent that would be left without its instructions."""
    with_soul = [agent for agent in agents if (agent.home / SOUL).is_file()]
    verdicts = _scan([agent.home / SOUL for agent in with_soul])
    for agent, (rules, line) in zip(with_soul, verdicts, strict=False):
        if rules:
            where = f"line {line}" if line else "some of it"
            yield (
                f"Hermes will load none of {agent.home / SOUL}, "
                f"so {agent.name} will not know its role or its team: "
                f"{where} looks like a prompt injection ({', '.join(rules)}). Reword that. "
                "If it came from a role file, reword it there and run `setup_team.py apply`."
            )


def _scan(paths: list[Path]) -> list[tuple[list[str], int]]:
    python = _hermes_python()
    if not paths or not python:
        return []
    try:
        done = run_program([python, "-I", "-c", SCAN, *paths], TIMEOUT_SECONDS)
        return list(json.loads(done.output))
    except (OSError, ValueError):
        return []


def _hermes_python() -> Path | None:
    """Beside the command or, as Hermes's installer puts a launcher on PATH, where that installs."""
    command = shutil.which("hermes")
    if not command:
        return None
    beside = Path(command).resolve().with_name("python")
    installed = Path.home() / ".hermes/hermes-agent/venv/bin/python"
    return next(filter(Path.exists, (beside, installed)), None)
