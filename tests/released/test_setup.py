"""A home, a pacer's queue and a mailbox, as each release left them."""

import json
import subprocess
import sys
import time

import pytest

from agent_mailbox import Mailbox
from rate_limit import RateLimiter, WaitTooLong
from teamwire.testing.telegram import FakeTelegram
from tests.support.recordings import contents, lay_out, placed, recording
from tests.support.teams import ROOT


@pytest.fixture
def handoffs(release):
    return recording("agents", release)["at_work"]["files"]


@pytest.fixture
def home(bare_site, release, handoffs):
    """oak's recorded home, with open work in it. The release's own code is a line in each file."""
    with FakeTelegram() as chat:
        bare_site.bots = {name: chat.add_bot(name) for name in ("oak", "pine")}
        for name in bare_site.bots:
            chat.create_topic(name)
        home = placed(recording("home", release), bare_site.root, chat.url)
        bare_site.file.write_text(home["team_file"])
        files = dict.fromkeys(home["record"]["files"], "# of the release\n") | home["after"]
        for path, content in handoffs.items():
            if path.startswith("oak/"):
                files[f"scripts/teamwire-state/{path}"] = content
        lay_out(bare_site.home("oak"), files | {"teamwire-setup.json": home["record"]})
        yield home


def state_of(site):
    return contents(site.home("oak") / "scripts/teamwire-state")


def test_apply_upgrades_a_home_and_keeps_what_is_the_users(bare_site, home, release):
    folder = bare_site.home("oak")
    state = state_of(bare_site)
    bare_site.run("apply")

    files = contents(folder)
    assert [name for name, data in files.items() if data == b"# of the release\n"] == []
    assert [name for name in files if name.endswith(".before-teamwire")] == [
        "scripts/rate_limit.py.before-teamwire"
    ]
    assert state_of(bare_site) == state
    assert files["SOUL.md"].count(b"teamwire:begin") == 1
    if release == "1":
        assert "skills/teamwire/SKILL.md" in home["record"]["files"]
        assert "nudge_interval" in home["after"]["config.yaml"]
    assert not (folder / "skills/teamwire").exists()
    assert len(json.loads(files["cron/jobs.json"])["jobs"]) == 1
    assert bare_site.env("oak")["TELEGRAM_ALLOWED_USERS"] == "7, 42", "as before the release"
    assert b"nudge_interval: 0" not in files["config.yaml"], "learning is given back"
    assert "Nothing to change" in bare_site.run("apply")
    sent = bare_site.script("oak", "send_to_pine.sh", "--turn", "new", "Build it")
    assert sent.code == 0, sent.output


@pytest.mark.parametrize("commands", [["remove"], ["apply", "remove"]], ids=" then ".join)
def test_remove_gives_back_the_users_files_and_keeps_open_work(bare_site, home, commands):
    state = state_of(bare_site)
    for command in commands:
        bare_site.run(command)

    left = {
        name: data.decode()
        for name, data in contents(bare_site.home("oak")).items()
        if not name.startswith(("scripts/teamwire-state/", "cron/.jobs.lock"))
    }
    assert json.loads(left.pop("cron/jobs.json"))["jobs"] == []
    assert left == home["before"]
    assert state_of(bare_site) == state


def test_status_finds_the_state_in_a_home(bare_site, home, handoffs):
    status = json.loads(bare_site.run("status", "--json", "--all"))
    shown = {row["id"] for task in status["tasks"] for row in task["handoffs"]}
    asked = [path.split(".")[-2] for path in handoffs if path.startswith("oak/sent/")]
    assert len(asked) == 3 and shown >= set(asked)


def test_a_pacers_queue_keeps_its_interval_cooldown_and_line(tmp_path, monkeypatch, release):
    pacer = recording("pacer", release)
    lay_out(tmp_path, pacer["files"])
    monkeypatch.setattr(time, "time", lambda: pacer["now"])
    limiter = RateLimiter(tmp_path / "api_rate_limit")

    status = limiter.status()
    assert (status.interval, status.waiting, status.cause) == (5, 1, "api.example.org")
    with pytest.raises(WaitTooLong) as refusal:
        limiter.wait(max_wait=0)
    assert 90 < refusal.value.seconds <= 95, "the cooldown, and then the one who was waiting"


def test_letters_are_read_and_answered_in_place(tmp_path, release):
    files = recording("mailbox", release)["files"]
    lay_out(tmp_path, files)
    oak = Mailbox(tmp_path, "oak")
    assert [
        (letter.seq, letter.sender, letter.topic, letter.status, letter.reply_to)
        for letter in oak.list(everyone=True)
    ] == [
        (1, "oak", "login-page", "responded", None),
        (2, "pine", "done", "pending", 1),
        (3, "oak", "2026", "read", None),
    ]
    assert oak.read(1).body == "Build it.\n\n---\nIn green, café 🌲\n"
    assert oak.send("pine", "more", "Make it blue.", reply_to=2).seq == 4
    answered = "pine-outbox/0002-pine-to-oak-done.md"
    assert (tmp_path / answered).read_text() == files[answered].replace("pending", "responded")


def test_a_letter_that_a_killed_watcher_had_taken_gets_its_second_attempt(tmp_path, release):
    files = recording("mailbox", release)["files"]
    for claim in files[".local/pine.claims.json"]["letters"].values():
        claim["at"] = time.time() - 60
    lay_out(tmp_path, files)
    mailbox = [sys.executable, ROOT / "agent_mailbox.py", "--root", tmp_path, "--as", "pine"]
    respond = ["sh", "-c", 'echo "$MAILBOX_SEQ $MAILBOX_ATTEMPT" >> handled']
    subprocess.run([*mailbox, "watch", "--once", "--", *respond], cwd=tmp_path, check=True)
    assert (tmp_path / "handled").read_text() == "3 2\n"
