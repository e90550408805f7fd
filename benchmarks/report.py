"""How `report` grows with a chat, beside loading the same file with `json`.

Run it with `python -m benchmarks.report`.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import count, islice
from pathlib import Path

SIZES = (20_000, 200_000)
AGENTS = {"oak": 101, "ash": 102, "pine": 103, "elm": 104}
PERSON = 42
START = 1_780_000_000
WORK = ("design", "build", "test", "review", "document", "profile")
THINGS = ("login page", "search index", "billing export", "settings screen", "upload queue")
COURTESIES = ("Thanks!", "You're welcome!", "Noted. Standing by.", "Happy to help! 👍")
RATE_LIMITED = "⏱️ The model provider is rate-limiting requests. Please wait a moment and try again."
COMMAND = Path(__file__).parent.parent / "setup_team.py"

Line = tuple[int, str, str, str]  # seconds of silence before it, who speaks, to whom, and what


def script(dice: random.Random) -> Iterator[Line]:
    """Tasks of three handoffs. One in twenty ends in a loop, and half of those in a storm."""
    for task in count(1):
        thing = dice.choice(THINGS)
        yield (
            dice.randint(600, 7200),
            "Operator",
            "oak",
            f"Task {task}: the {thing} needs another pass.",
        )
        for peer, verb in zip(list(AGENTS)[1:], dice.sample(WORK, 3), strict=True):
            yield (
                dice.randint(5, 20),
                "oak",
                peer,
                f"Please {verb} the {thing}, and say what you changed.",
            )
            yield (
                dice.randint(30, 200),
                peer,
                "oak",
                f"I changed {dice.randint(2, 9999)} lines of {peer}/{task}.py.",
            )
        yield 10, "oak", "", f"Task {task} is finished: the {thing} is ready."
        if dice.random() < 0.05:
            for turn in range(dice.randint(10, 80)):
                speaker, listener = ("oak", "elm") if turn % 2 == 0 else ("elm", "oak")
                yield dice.randint(1, 4), speaker, listener, dice.choice(COURTESIES)
            if dice.random() < 0.5:
                yield from ((5, name, "", RATE_LIMITED) for name in AGENTS)


def write_export(path: Path, size: int) -> None:
    at = START
    with path.open("w", encoding="utf-8") as file:
        file.write('{"name": "Workshop", "type": "private_supergroup", "id": 1, "messages": [')
        lines = islice(script(random.Random(1)), size)
        separator = ""
        for number, (silence, speaker, listener, text) in enumerate(lines, 2):
            at += silence
            mention = []
            if listener:
                mention = [{"type": "mention", "text": f"@{listener}_bot"}]
                text = f" {text}"
            message = {
                "id": number,
                "type": "message",
                "date": datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%S"),
                "date_unixtime": str(at),
                "from": speaker,
                "from_id": f"user{AGENTS.get(speaker, PERSON)}",
                "text": [*mention, text] if mention else text,
                "text_entities": [*mention, {"type": "plain", "text": text}],
            }
            file.write(separator + json.dumps(message, indent=1, ensure_ascii=False))
            separator = ","
        file.write("]}")


def write_roster(path: Path) -> None:
    lines = [f"TEAM_AGENTS={','.join(AGENTS)}", f"TEAM_HUMANS={PERSON}"]
    lines += [
        f"{name}_BOT_ID={bot_id}\n{name}_USERNAME={name}_bot" for name, bot_id in AGENTS.items()
    ]
    path.write_text("\n".join(lines))


def measure(*arguments: str | Path) -> tuple[float, float]:
    """Seconds and peak MiB of one Python process."""
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {process.args!r}")
    units_per_mib = 2**20 if sys.platform == "darwin" else 2**10
    return time.perf_counter() - started, usage.ru_maxrss / units_per_mib


def main() -> None:
    rows: dict[str, tuple[float, ...]] = {}
    with tempfile.TemporaryDirectory() as folder:
        export = Path(folder, "result.json")
        roster = Path(folder, "agents.env")
        page = Path(folder, "report.html")
        write_roster(roster)
        for size in SIZES:
            write_export(export, size)
            report = measure(COMMAND, "report", export, "--env", roster, "--html", page)
            loading = measure("-c", "import json, sys; json.load(open(sys.argv[1], 'rb'))", export)
            rows[f"{size:,}"] = (
                export.stat().st_size / 2**20,
                *report,
                page.stat().st_size / 2**10,
                *loading,
            )
    small, large = rows.values()
    rows["ratio"] = tuple(after / before for before, after in zip(small, large, strict=True))
    headings = (
        "messages",
        "export MiB",
        "report s",
        "report MiB",
        "page KiB",
        "json.load s",
        "json.load MiB",
    )
    print("".join(f"{heading:>15}" for heading in headings))
    for label, figures in rows.items():
        print(f"{label:>15}" + "".join(f"{figure:>15.1f}" for figure in figures))


if __name__ == "__main__":
    main()
