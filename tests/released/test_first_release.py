"""What earlier releases stored and posted still reads. Add cases here, and never edit one."""

import json
from pathlib import Path

from tests.support.teams import PERSON


def test_state_format_1_opens_whole(team):
    for name, record in json.loads((Path(__file__).parent / "state-1.json").read_text()).items():
        (path := team.folder / "teamwire-state/pine" / name).parent.mkdir(
            parents=True, exist_ok=True
        )
        path.write_text(json.dumps(record))
    rows = map(json.loads, team.run("pine", "relay_guard.py", "open", "--json").stdout.splitlines())
    assert [(row["role"], row["state"], row["text"]) for row in rows] == [
        ("owe", "open", "owed"),
        ("owe", "held", "held\n"),
        ("await", "open", "awaited"),
    ]
    assert team.guard("pine").journal.paused()
    team.chat.say(PERSON, "/team resume")
    (text,) = team.wakes("pine")
    assert "a note" in text and text.endswith("held\n")


def test_envelope_version_1_reads_with_fields_from_the_future(team):
    header = "REF: request 7f3a9c21 task k2m9x4 tail sn attempt 2 colour green\nPRIORITY: high"
    team.post("oak", f"@pine_bot\nFROM: oak\nTO: pine\n{header}\nCONTENT:\nthe text", to="pine")
    (verdict,) = team.verdicts("pine")
    assert verdict.text.endswith("]\nthe text \n")
    assert [getattr(verdict.item, field) for field in ("kind", "id", "task")] == [
        "request",
        "7f3a9c21",
        "k2m9x4",
    ]
