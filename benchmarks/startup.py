"""What one send costs, whole process, beside the barest scripts that post a message."""

import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.timing import ROOT, apply, medians, run, scripts_of, write_team
from teamwire.core.team import Team
from teamwire.platforms.telegram.bot import TelegramPoster
from teamwire.testing.telegram import FakeTelegram

BASELINE = "bare requests.post"
WITH_REQUESTS = (
    "import requests\nrequests.post({url!r}, json={body!r}, timeout=30).raise_for_status()\n"
)
WITH_URLLIB = """import json, urllib.request as web
headers = {{"Content-Type": "application/json"}}
web.urlopen(web.Request({url!r}, json.dumps({body!r}).encode(), headers), timeout=30)
"""
# A small parent, since a child's peak memory starts from that of the process it was forked from.
PEAK_MEMORY = """import os, sys
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
print(os.wait4(pid, 0)[2].ru_maxrss)
"""
PEAK_UNITS_PER_MIB = 2**20 if sys.platform == "darwin" else 2**10
WRAPPER = "send_to_PEER.sh"  # it must beat the baseline
MOST_RATIO = 1.3
MOST_MIB = 38


def main() -> int:
    """Exits 1 if a send takes too long against the baseline, or too much memory."""
    with tempfile.TemporaryDirectory() as temporary, FakeTelegram() as chat:
        folder = Path(temporary)
        env = write_team(folder, chat, ["oak", "pine"])
        apply(env)
        fields = {
            "url": TelegramPoster(Team(env, "oak")).url("sendMessage"),
            "body": {"chat_id": chat.group_id, "text": "hi"},
        }
        (folder / "with_requests.py").write_text(WITH_REQUESTS.format(**fields))
        (folder / "with_urllib.py").write_text(WITH_URLLIB.format(**fields))
        script = ROOT / "send_to_agent.py"
        alone: list[str | Path] = [sys.executable, script, "--env", env]
        alone += ["--as", "oak", "pine", "go"]
        commands: dict[str, list[str | Path]] = {
            BASELINE: [sys.executable, folder / "with_requests.py"],
            "bare urllib": [sys.executable, folder / "with_urllib.py"],
            WRAPPER: [scripts_of(env, "oak") / "send_to_pine.sh", "go"],
            "send_to_agent.py": alone,
            "send_to_agent.py --dry-run": [*alone, "--dry-run"],
        }
        actions = {name: partial(run, command, folder) for name, command in commands.items()}
        seconds = medians(actions, rounds=41)
        print(f"{'':28}{'ms':>6}{'ratio':>7}{'MiB':>6}")
        met = True
        for name, command in commands.items():
            peak = int(run([sys.executable, "-S", "-c", PEAK_MEMORY, *command], folder))
            memory = peak / PEAK_UNITS_PER_MIB
            ratio = seconds[name] / seconds[BASELINE]
            print(f"{name:28}{seconds[name] * 1000:6.0f}{ratio:7.2f}{memory:6.1f}")
            most_ratio = 1.0 if name == WRAPPER else MOST_RATIO
            met &= ratio <= most_ratio and memory < MOST_MIB
    print(f"\nTargets (ratio {MOST_RATIO}, {MOST_MIB} MiB): {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
