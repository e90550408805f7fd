"""Whether Hermes would refuse a SOUL.md. It drops the whole file if any of it looks like a prompt injection.

The patterns change between releases, so the installed Hermes is asked. Where it cannot be, nothing is reported.
"""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from teamwire.core.processes import run_program
from teamwire.setup.plan import SOUL
from teamwire.setup.teamfile import Agent

TIMEOUT_SECONDS = 60
# Prints, for each file, the rules that it matches and the first line that matches by itself (else 0).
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
    souls = {agent: path for agent in agents if (path := agent.home / SOUL).is_file()}
    for (agent, path), (rules, line) in zip(
        souls.items(), _scan(list(souls.values())), strict=False
    ):
        if rules:
            yield (
                f"Hermes will load none of {path}, so {agent.name} will not know its role or its team: "
                f"{f'line {line}' if line else 'some of it'} looks like a prompt injection ({', '.join(rules)}). "
                "Reword that. If it came from a role file, reword it there and run `setup_team.py apply`."
            )


def _scan(paths: list[Path]) -> list[tuple[list[str], int]]:
    if not paths or not (python := _hermes_python()):
        return []
    try:
        done = run_program([python, "-I", "-c", SCAN, *paths], TIMEOUT_SECONDS)
        return list(json.loads(done.output))
    except (OSError, ValueError):
        return []


def _hermes_python() -> Path | None:
    """Beside the command or, since Hermes's installer puts only a launcher on PATH, in that installer's folder."""
    if not (command := shutil.which("hermes")):
        return None
    folders = Path(command).resolve().parent, Path.home() / ".hermes/hermes-agent/venv/bin"
    return next((folder / "python" for folder in folders if (folder / "python").exists()), None)
