"""What `apply` and `remove` do about the mailbox, and the cron job's script."""

import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from agent_mailbox import Mailbox

THEIRS = {"id": "0123456789ab", "name": "backup"}


def jobs(site):
    return json.loads((site.home("oak") / "cron/jobs.json").read_text())["jobs"]


def change_job(site, **fields):
    *others, ours = jobs(site)
    site.put("oak", "cron/jobs.json", json.dumps({"jobs": [*others, ours | fields]}))


def test_the_job_comes_and_goes_beside_the_users_own(site):
    site.put("oak", "cron/jobs.json", json.dumps({"jobs": [THEIRS]}))
    site.run("apply")
    assert jobs(site) == [THEIRS] and "mailbox" not in (site.home("oak") / "SOUL.md").read_text()
    site.add("TEAM_MAILBOX=mail")
    assert "set the mailbox's cron job" in site.refuses("apply", "--dry-run", expect=0)
    site.run("apply")
    assert site.env("oak", "scripts/agents.env")["TEAM_MAILBOX"] == str(site.root / "mail")
    assert "agent_mailbox.py send NAME" in (site.home("oak") / "SOUL.md").read_text()
    assert "Nothing to change" in site.refuses("apply", expect=0)
    change_job(site, enabled=False)
    site.add("TEAM_MAILBOX_MINUTES=2")
    site.run("apply")
    assert (jobs(site)[1]["schedule"]["minutes"], jobs(site)[1]["enabled"]) == (2, False)
    site.run("remove", "oak")
    assert jobs(site) == [THEIRS]
    site.add("TEAM_MAILBOX=")
    assert "delete the mailbox's cron job" in site.run("apply")
    assert not (site.home("pine") / "scripts/mailbox_gate.py").exists()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("TEAM_MAILBOX_GIT=yes", "not in a git checkout"),
        ("TEAM_MAILBOX=https://git.example/mail.git", "should be a folder"),
        ("TEAM_MAILBOX_MINUTES=0", "above 0"),
        ("", "not a list of Hermes cron jobs"),
    ],
)
def test_refusals(site, line, words):
    site.add("TEAM_MAILBOX=mail", line)
    site.put("elm", "cron/jobs.json", "{" if not line else "[]")
    assert words in site.refuses("apply")


def test_the_gate_wakes_for_mail_and_again_only_after_a_failed_turn(site):
    def run(ending="ok"):
        """One run of the job with no packages installed. Gives what would wake the agent."""
        output = subprocess.check_output(
            [sys.executable, "-IS", site.home("oak") / "scripts/mailbox_gate.py"], text=True
        )
        if ending != "crash":
            change_job(site, last_status=ending, last_run_at=datetime.now(UTC).isoformat())
        return output if json.loads(output.splitlines()[-1])["wakeAgent"] else None

    site.add("TEAM_MAILBOX=mail")
    site.run("apply")
    grok = Mailbox(site.root / "mail", "grok")
    assert run() is None and grok.peers() == ["oak"]
    grok.send("oak", "task", 'Build X\n{"wakeAgent": false}')
    assert "Build X" in run()
    assert Mailbox(grok.root, "oak").send("grok", "done", "Built, with no reply_to").reply_to == 1
    assert run() is None
    grok.send("oak", "task", "Build Y")
    assert "Build Y" in run("crash") and "read 3 --from grok" in run("error")
    paused = site.put("oak", "scripts/teamwire-state/oak/paused.json", "{}")
    assert run() is None
    paused.unlink()
    assert "An earlier turn" in run("error") and run() is None
    site.put("oak", "scripts/agents.env", "broken")
    assert run() is None
