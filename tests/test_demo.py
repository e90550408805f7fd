"""The demo through the real command, and what `./run` refuses."""

import json
import os
import pty
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from xml.etree import ElementTree

import pytest

from send_to_agent import read_env
from tests.teams import ROOT

DEMO = [sys.executable, ROOT / "setup_team.py", "demo"]


@pytest.fixture
def user(tmp_path):
    """A user whose `hermes` leaves a trace, and whose proxy is broken."""
    for folder in "home", "bin", "tmp":
        (tmp_path / folder).mkdir()
    (tmp_path / "bin/hermes").write_text(f"#!/bin/sh\ntouch '{tmp_path}/home/hermes-was-called'\n")
    (tmp_path / "bin/hermes").chmod(0o755)
    env = {
        "HOME": str(tmp_path / "home"),
        "TMPDIR": str(tmp_path / "tmp"),
        "PATH": f"{tmp_path}/bin:{os.defpath}",
    }
    return {"cwd": tmp_path, "env": env | {"LANG": "C.UTF-8", "http_proxy": "http://:not-a-proxy"}}


def run(command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def test_the_team_takes_seven_turns_where_the_unguarded_one_reaches_the_cap(user, tmp_path):
    done = run([*DEMO, "--svg", "pictures/demo.svg", "--export", "chats"], **user)

    assert (done.returncode, done.stderr) == (0, "")
    assert (
        "With Teamwire: 7 turns, answered" in done.stdout
        and "Unguarded: 60 turns, stopped by a cap" in done.stdout
    )
    assert "Stand-ins" in done.stdout and done.stdout.isascii() and "\x1b" not in done.stdout
    assert not list((tmp_path / "home").iterdir()) and not list((tmp_path / "tmp").iterdir())

    picture = (tmp_path / "pictures/demo.svg").read_text()
    words = "".join(ElementTree.fromstring(picture).itertext()).replace("\xa0", " ")
    assert "7 turns" in words and "60 turns" in words
    assert re.findall(r"https?://[^\"]*", picture) == ["http://www.w3.org/2000/svg"]

    roster = read_env(tmp_path / "chats/agents.env")
    assert not [key for key in roster if "TOKEN" in key]
    authors = {f"user{roster[f'{name}_BOT_ID']}" for name in ("OAK", "ASH", "PINE", "ELM")} | {
        "user42"
    }
    texts = {}
    for side in "guarded", "unguarded":
        entries = json.loads((tmp_path / "chats" / side / "result.json").read_text())["messages"]
        topics = {
            entry["id"]: entry["title"]
            for entry in entries
            if entry.get("action") == "topic_created"
        }
        messages = [entry for entry in entries if entry["type"] == "message"]
        assert topics[int(roster["PINE_TOPIC_ID"])] == "pine"
        assert {message["from_id"] for message in messages} == authors
        assert all(message["reply_to_message_id"] in topics for message in messages)
        texts[side] = [
            "".join(entity["text"] for entity in message["text_entities"]) for message in messages
        ]
    kinds = re.findall(r"^@\w+\nFROM: \w+\nTO: \w+\nREF: (\w+)", "\n".join(texts["guarded"]), re.M)
    assert kinds == ["request", "result"] * 3
    assert len(texts["unguarded"]) > 60


def test_two_peers_on_discord_take_three_turns_in_a_narrow_terminal(user):
    screen, terminal = pty.openpty()
    user["env"] |= {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"}
    shown = b""
    with subprocess.Popen([*DEMO, "--discord"], stdin=terminal, stdout=terminal, **user) as demo:
        os.close(terminal)
        with suppress(OSError):  # how Linux says that the terminal is closed
            while chunk := os.read(screen, 65536):
                shown += chunk
    os.close(screen)

    text = re.sub(r"\x1b\[[\d;?]*\w", "", shown.decode())
    last_screen = text[text.rindex("One request on Discord") :]
    assert demo.returncode == 0
    assert re.search(
        r"3 turns.*30 turns.*\n.*answered, then silence.*stopped by a cap, \d+ more queued",
        last_screen,
    )
    assert [last_screen.count(kind) for kind in ("request:", "result:")] == [1, 1]
    assert max(map(len, last_screen.splitlines())) <= 80


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--export", "."], "would write over"),
        (["--export", "agents.env/chats"], "agents.env"),
        (["--svg", "home"], "is a folder"),
        (["--discord", "--export", "chats"], "not allowed with"),
    ],
)
def test_a_bad_destination_is_refused_before_the_demo_starts(user, tmp_path, arguments, words):
    (tmp_path / "agents.env").write_text("OAK_BOT_TOKEN=mine\n")
    done = run([*DEMO, *arguments], **user)
    assert (done.returncode, done.stdout) == (2, "") and words in done.stderr
    assert (tmp_path / "agents.env").read_text() == "OAK_BOT_TOKEN=mine\n"


@pytest.mark.parametrize(
    ("python", "words"),
    [
        ("echo 309", "is not Python 3.11 or later"),
        ('case "$2" in *ensurepip*) exit 1 ;; *) echo 312 ;; esac', "apt install python3-venv"),
    ],
)
def test_run_says_what_is_wrong_with_a_python(tmp_path, python, words):
    shutil.copy(ROOT / "run", tmp_path)
    (tmp_path / "python").write_text(f"#!/bin/sh\n{python}\n")
    (tmp_path / "python").chmod(0o755)
    done = run(
        [tmp_path / "run", "demo"], env={"PATH": os.defpath, "PYTHON": str(tmp_path / "python")}
    )
    assert done.returncode == 2 and words in done.stderr
    assert not (tmp_path / ".venv").exists()
