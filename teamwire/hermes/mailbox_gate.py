"""The mailbox's Hermes cron job. It wakes the agent only for mail, and again if that turn fails."""

import json
import shlex
import time
from datetime import datetime
from pathlib import Path

from teamwire.core.errors import TeamError
from teamwire.core.records import Keyed, Record
from teamwire.core.team import Team
from teamwire.handoffs.journal import Journal
from teamwire.mailbox.box import Mailbox
from teamwire.mailbox.letters import Letter
from teamwire.mailbox.watcher import Watcher
from teamwire.mailbox.words import failure_words, headline

JOB_ID = "7ea3b0c5a11e"  # Hermes expects 12 hex digits
JOBS_FILE = "cron/jobs.json"
LETTERS_PER_TURN = 10
LONGEST_SHOWN = 8000


class LastRun(Keyed):
    key: str = "mailbox-run"
    at: float = 0
    letters: list[str] = []  # their paths
    problems: list[str] = []


def main(scripts: Path) -> None:
    """Never fails: Hermes would wake the agent to report that, every few minutes."""
    handed: dict[str, str] = {}
    try:
        team = Team(scripts / "agents.env")
        problems = hand_over(team, scripts, handed)
        Journal(team.store).save(LastRun(at=time.time(), letters=list(handed), problems=problems))
    except Exception as error:
        print(f"The mailbox's gate failed: {type(error).__name__}")
    print(*handed.values(), json.dumps({"wakeAgent": bool(handed)}), sep="\n\n")


def hand_over(team: Team, scripts: Path, handed: dict[str, str]) -> list[str]:
    """Fill `handed` with what to show of each letter, by path. Returns problems for a person."""
    try:
        box = Mailbox(env=team.path)
        watcher = Watcher(box, "cron")
        journal = Journal(team.store)
        last_run = journal.load(LastRun)
        if last_run and last_run.letters and went_well(scripts.parent, last_run):
            for path in last_run.letters:
                watcher.settle(path)
        if journal.paused():
            return []
        box.join()
        for letter in watcher.due():
            if len(handed) >= LETTERS_PER_TURN:
                continue
            attempt = watcher.claim(letter)
            if attempt:
                handed[letter.path] = shown(letter, attempt, scripts)
        return sorted(box.warnings)
    except (TeamError, OSError) as error:
        return [failure_words(error)]


def went_well(home: Path, run: LastRun) -> bool:
    """Hermes notes a run when it ends, so one that a crash cut short leaves an older time."""
    jobs = json.loads((home / JOBS_FILE).read_bytes())["jobs"]
    job: Record = next((job for job in jobs if job.get("id") == JOB_ID), {})
    if job.get("last_status") != "ok":
        return False
    ended_at = datetime.fromisoformat(job["last_run_at"]).timestamp()
    return ended_at >= run.at


def shown(letter: Letter, attempt: int, scripts: Path) -> str:
    """A retry leaves the text out, in case Hermes's check of cron prompts refused it."""
    command = f"{shlex.quote(str(scripts / 'run.sh'))} agent_mailbox.py"
    read = f"Read it with: {command} read {letter.seq} --from {letter.sender}"
    if attempt > 1:
        text = f"An earlier turn on this letter failed, and may have done part of the work. {read}"
    elif len(letter.body) > LONGEST_SHOWN:
        text = f"It is long. {read}"
    else:
        text = "\n".join(f"> {line}" for line in letter.body.splitlines())
    answer = f"{command} send {letter.sender} --topic TOPIC --reply-to {letter.seq} --file FILE"
    return f"Letter {headline(letter)}\n{text}\nTo answer it, write a file and run: {answer}"
