"""An agent's home: its files and Hermes's settings against what `apply` would write."""

import shlex
import stat
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from teamwire.agent.mailbox_gate import JOBS_FILE
from teamwire.operator import mailbox
from teamwire.operator.chat import Platform
from teamwire.operator.check.findings import APPLY, Finding, fault, or_ok, warning
from teamwire.operator.drift import ASIDE, Edit, find_drift
from teamwire.operator.hermes import CONFIG, ENV, SOUL
from teamwire.operator.plan import plan_home
from teamwire.operator.record import RECORD
from teamwire.operator.teamfile import OWN_SETTINGS, Agent
from teamwire.operator.words import listed

TRIAL_SECONDS = 60
APPLY_AND_RESTART = "Run `setup_team.py apply`, then `setup_team.py up`."
# What it means when a setting has drifted, by a part of its name. The first match counts.
MEANINGS = {
    "plugins.enabled": "The plugin is not enabled, so teammates cannot wake this agent",
    "streaming": "Streaming is not off, so half-written answers are posted",
    "_BOT_TOKEN": "Hermes does not have this agent's bot token",
    "_ALLOWED_USERS": "Hermes should admit the team's people, and leave teammates to the gate",
    "allow_from": "Hermes should admit the team's people, and leave teammates to the gate",
    "_ALLOW_BOTS": "Hermes should leave bots to the gate",
    "allowed_topics": "Hermes does not listen in this agent's topic",
    "": "Settings have drifted",
}


def not_set_up(agent: Agent) -> Finding:
    return fault(
        f"{agent.home} is not set up.",
        f"Run `setup_team.py apply`, or correct {agent.key('HOME')}.",
    )


def examine(platform: Platform, agent: Agent) -> Iterator[Finding]:
    if not (agent.home / RECORD).exists() and not (agent.home / OWN_SETTINGS).exists():
        yield not_set_up(agent)
        return
    if platform.lacking_topics() or not all(mate.bot_id for mate in agent.team.agents):
        yield fault(
            "The team file lacks ids or topics, so this home cannot be up to date.",
            APPLY_AND_RESTART,
        )
        return
    edits = find_drift(plan_home(platform, agent)).edits
    files = list(_file_problems(edits)) or list(_trial_send(agent))
    files += [*open_to_others(agent.home / OWN_SETTINGS), *open_to_others(agent.home / ENV)]
    yield from or_ok(
        files, "Its scripts are present, current and runnable, and its tokens private."
    )
    yield from or_ok(_setting_problems(edits), "No setting has drifted.")
    if mailbox.set_job(agent.home, mailbox.job_for(agent), dry_run=True):
        yield fault(
            f"The mailbox's job in {JOBS_FILE} is missing, out of date or left over.", APPLY
        )


def open_to_others(path: Path) -> Iterator[Finding]:
    if path.exists() and (mode := stat.S_IMODE(path.stat().st_mode)) & 0o077:
        what = f"{path} holds a token, and has mode {mode:o}, which is open to other users."
        yield fault(what, f"Make it private:\n  chmod 600 {shlex.quote(str(path))}")


def _file_problems(edits: list[Edit]) -> Iterator[Finding]:
    names = defaultdict(list)
    for edit in edits:
        if edit.name == SOUL:
            yield warning(f"The team's block in {SOUL} is missing or out of date.", APPLY)
        elif (
            edit.name not in (CONFIG, ENV, RECORD)
            and not edit.name.endswith(ASIDE)
            and (state := _state_of(edit))
        ):
            names[state].append(edit.name)
    for state, files in names.items():
        yield fault(f"{state}: {listed(sorted(files, key=len))}.", APPLY_AND_RESTART)


def _state_of(edit: Edit) -> str:
    if not edit.before or not edit.after:
        return "Missing" if edit.after else "Left over from an earlier set-up"
    if edit.before.data != edit.after.data:
        return "Out of date or edited"
    return "Not executable" if edit.after.mode & ~edit.before.mode & stat.S_IXUSR else ""


def _trial_send(agent: Agent) -> Iterator[Finding]:
    """A dry run of one script, as the agent would call it. They differ only in the peer's name."""
    for peer in agent.peers[:1]:
        script = agent.home / f"scripts/send_to_{peer.name}.sh"
        try:
            done = subprocess.run(
                [script, "--dry-run", "--note", "--turn", "new", "check"],
                input="",
                capture_output=True,
                errors="replace",
                timeout=TRIAL_SECONDS,
            )
        except OSError as error:
            yield fault(
                f"{script} cannot be run: {error.strerror}.", "Is its disk mounted with noexec?"
            )
        except subprocess.TimeoutExpired:
            yield fault(
                f"{script} gave no answer in {TRIAL_SECONDS} s.",
                "Run it with --help to see where it waits.",
            )
        else:
            if done.returncode:
                last_line = done.stderr.strip().rpartition("\n")[2]
                yield fault(f"{script} does not run. {last_line[:300]}")


def _setting_problems(edits: list[Edit]) -> Iterator[Finding]:
    """Names only: a value may be secret, and `apply --dry-run` shows those that are not."""
    names = defaultdict(list)
    for edit in edits:
        for detail in edit.details if edit.name in (CONFIG, ENV) else ():
            name = detail.partition(":")[0]
            names[
                next(meaning for part, meaning in MEANINGS.items() if part in name), edit.name
            ].append(name)
    for (meaning, file), settings in names.items():
        yield fault(f"{meaning} ({listed(settings)} in {file}).", APPLY_AND_RESTART)
