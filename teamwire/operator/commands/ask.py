"""`ask`: give the team a task from the shell, and print its answer."""

import argparse
import contextlib
import itertools
import json
import os
import re
import shlex
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.live import Live

from teamwire.core.errors import ConfigError, Refused, TeamError
from teamwire.core.secrets import redact, secret_in
from teamwire.core.text import decode_text, encodable, random_id, read_input
from teamwire.handoffs.files import Attachments, Whole, left_out_remark, save_files
from teamwire.handoffs.sender import NOT_TEXT
from teamwire.keeper.board import wording
from teamwire.keeper.board.task_file import make_task_folder
from teamwire.keeper.board.tasks import Progress, Task, excerpt, shorten
from teamwire.keeper.courier import take_whole
from teamwire.operator.cli import INTERRUPTED
from teamwire.operator.endings import Ending, GivenTask, opening_key
from teamwire.operator.home.edits import check_writable
from teamwire.operator.hosts.registry import diagnose
from teamwire.operator.invocation import as_typed
from teamwire.operator.local_agents import LocalAgent, find_local
from teamwire.operator.team_problems import read_own_team, with_tasks
from teamwire.operator.teamfile import TeamFile
from teamwire.operator.words import UNPRINTABLE, listed
from teamwire.platforms.registry import poster_for
from teamwire.protocol.commands import TASK_ID
from teamwire.protocol.envelope import Upload
from teamwire.protocol.lifecycle import Event
from teamwire.protocol.records import PERSON, Kind, Received

FORMAT = 1
POLL_SECONDS = 0.2
SHOWN_IN_CHAT = 600  # characters, which fit into one post however they are escaped
GOES_ON = (
    "Task {task} goes on. Get its answer with `setup_team.py ask --follow {task}{out}`, "
    "or end it with `setup_team.py cancel {task}`."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group()
    what.add_argument("text", metavar="TEXT", nargs="?", help="the task (default: standard input)")
    what.add_argument("--file", help="read the task from this file")
    what.add_argument("--follow", metavar="TASK", help="get the answer of a task given earlier")
    parser.add_argument("--to", metavar="NAME", help="the agent that gets it (default: the hub)")
    parser.add_argument(
        "--attach",
        metavar="FILE",
        action="append",
        default=[],
        help="hand over a file, or a folder as a zip; repeatable",
    )
    parser.add_argument(
        "--out", metavar="DIR", help="save the answer's files here (default: task-ID)"
    )
    parser.add_argument("--no-wait", action="store_true", help="print the task's id, and exit")
    parser.add_argument("--json", action="store_true", help="print one line of JSON")


def run(args: argparse.Namespace) -> int:
    team = with_tasks(read_own_team(args.env))
    if args.out:
        check_writable(Path(os.path.expanduser(args.out)).absolute())
    if args.follow is None:
        task = give(agent_meant(team, args.to), args)
    elif args.to or args.attach or args.no_wait:
        raise ConfigError("--follow gives no task, so leave out --to, --attach and --no-wait.")
    else:
        task = given_earlier(team, args.follow.lower())
    goes_on = GOES_ON.format(task=task.id, out=f" --out {shlex.quote(args.out)}" * bool(args.out))
    try:
        ending = None if args.no_wait else wait_for(task)
    except KeyboardInterrupt:
        remark(goes_on)
        return INTERRUPTED
    except (TeamError, OSError) as error:  # its own exit code would say that no task was given
        remark(redact(f"Could not follow task {task.id}: {error}"))
        return 1
    if not ending:
        print(as_json(task, "open", "", []) if args.json else task.id)
        if sys.stderr.isatty():
            remark(goes_on)
        return 0
    is_saved = hand_over(task, ending, args)
    return 0 if is_saved and ending.state == Progress.DONE else 1


def remark(text: str) -> None:
    print(as_typed(text), file=sys.stderr)


# --- Giving it ---


def agent_meant(team: TeamFile, name: str | None) -> LocalAgent:
    """It runs on this machine, and can take a task now."""
    here = ", ".join(agent.name for agent in team.members) or "none"
    if not team.humans:
        raise ConfigError(f"A task needs a person. Put your id in TEAM_HUMANS, in {team.path}.")
    if not (name or team.hub):
        raise ConfigError(f"This team has no hub. Name an agent with --to: {here}.")
    agent = team.agent_named(name or team.hub)
    if not agent.has_toolkit:
        raise ConfigError(f"{agent.name} runs without Teamwire. Ask it in the chat.")
    if agent.lives_elsewhere:
        raise ConfigError(
            f"{agent.name} lives on another machine. Run `ask` there, as over ssh, "
            f"or name one of this machine's agents with --to: {here}."
        )
    health = diagnose(agent)
    if not (health.local and health.is_gated):
        raise Refused(
            f"{agent.name} is {health.standing}, so no task was given. Start the team with "
            "`setup_team.py up`. If it should be running, `setup_team.py check` says what is wrong."
        )
    if health.local.store.root.stat().st_uid != os.geteuid():
        raise Refused(f"{agent.name} could not read a task of this user's. Ask as its own user.")
    return health.local


def give(agent: LocalAgent, args: argparse.Namespace) -> GivenTask:
    """It goes straight into the agent's inbox, since no bot can write as a person."""
    team = agent.settings
    attached = Attachments(team)
    text = text_given(args, attached.limit)
    if secret := secret_in(text, attached.known):
        raise Refused(
            f"No task was given: it holds {secret}, which must stay out of the chat. "
            "Put a placeholder there, or say where it is kept."
        )
    for path in args.attach:
        attached.add(path, must_go=True)
    if attached.left_out:
        remark(left_out_remark(attached.left_out))
    task = random_id(8)
    topic = team.topic_for_people or poster_for(team).common_ground()[1]
    item = Received(key=opening_key(team.me, task), kind=Kind.PERSON, id=task, task=task)
    item.sender = PERSON
    item.person = agent.agent.team.humans[0]
    item.owns_task = True
    item.channel = item.origin_topic = topic
    item.at = item.order = time.time()
    take_whole(team, item, Whole(text, save_files(team, item, attached.files)))
    with contextlib.suppress(OSError):  # teammates, who did not hear it, could not name its folder
        make_task_folder(team, Task(id=task, words=excerpt(text)))
    words = wording.as_text(team, shown_in_chat(item, team.me, attached.files))
    post = wording.plain_post(team, f"ask.{task}", words, topic, "")
    post.task = task  # so that a Reply to it goes on with the task
    with agent.journal.locked():
        agent.journal.save(post)
        agent.journal.apply(item, Event.ADMITTED)
    return GivenTask(agent, item)


def text_given(args: argparse.Namespace, limit: int) -> str:
    text: str = args.text or ""
    is_piped = args.text is None and sys.stdin and not sys.stdin.isatty()
    if args.file or is_piped or text == "-":
        data = read_input(args.file or "-", limit + 1)
        if len(data) > limit:
            raise ConfigError(f"The task is over {limit // 2**20} MiB. Give its file's path.")
        try:
            text = decode_text(data)
        except UnicodeError:
            raise ConfigError(f"No task was given: {NOT_TEXT}") from None
    if text != encodable(text) or "\0" in text:
        raise ConfigError(f"No task was given: {NOT_TEXT}")
    if not text.strip():
        raise ConfigError(
            "The task is empty. Give it as TEXT, with --file FILE, or through a pipe."
        )
    return text


def shown_in_chat(item: Received, agent: str, files: Sequence[Upload]) -> str:
    words = shorten(item.text.strip(), SHOWN_IN_CHAT)
    names = (
        shorten(f"\n📎 {listed(name for name, _ in files)}", wording.TITLE_ROOM) if files else ""
    )
    return encodable(f"💻 {words}{names}\n\nFrom the shell, for {agent}")


def given_earlier(team: TeamFile, task: str) -> GivenTask:
    for agent in filter(None, map(find_local, team.members)) if re.fullmatch(TASK_ID, task) else ():
        if opening := agent.journal.find(Received, opening_key(agent.agent.name, task)):
            return GivenTask(agent, opening)
    raise ConfigError(
        f"No task {task[:40]!r} was given to an agent on this machine. "
        "`setup_team.py status --all` lists the tasks."
    )


# --- Waiting ---


def wait_for(task: GivenTask) -> Ending:
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    console.quiet = not sys.stderr.isatty()
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        while True:
            began = time.monotonic()
            if ending := task.ending():
                return ending
            took = time.monotonic() - began  # a long look held the agent's lock, so it is rare
            if not console.quiet:
                live.update(progress_of(task), refresh=True)
            time.sleep(POLL_SECONDS + 4 * took)


def progress_of(task: GivenTask) -> str:
    """Its card, and what only the person can do for it."""
    owner, known = task.owner, task.on_board()
    if not (known and known.is_open):
        lines = [f"⏳ {owner.agent.name} has task {task.id}"]
    else:
        lines = [wording.card(known, owner.paused, time.time())]
        is_held = any(handoff.state == Progress.HELD for handoff in known.handoffs)
        if known.waiting:
            lines.append("It waits for you. Answer in the chat.")
        if is_held or known.owners_work == Progress.HELD:
            lines.append("It is held. `setup_team.py resume` lets it go on.")
    if not owner.keeper_runs():
        lines.append(f"{owner.agent.name} is down. The task goes on after `setup_team.py up`.")
    return as_typed("\n".join(lines))


# --- The answer ---


def hand_over(task: GivenTask, ending: Ending, args: argparse.Namespace) -> bool:
    """False if its files could not be saved, which must not cost the words."""
    folder = Path(os.path.expanduser(args.out or f"task-{task.id}"))
    try:
        paths = list(dict.fromkeys(save(folder, file) for file in ending.files))
    except OSError as error:
        paths = []
        remark(
            f"Could not save a file in {folder}: {error.strerror}. "
            f"Run `setup_team.py ask --follow {task.id} --out DIR` with another folder."
        )
    is_saved = bool(paths) or not ending.files
    if args.json:
        print(as_json(task, ending.state, ending.answer, paths))
        return is_saved
    if ending.answer:
        text = UNPRINTABLE.sub("", ending.answer) if sys.stdout.isatty() else ending.answer
        sys.stdout.buffer.write(text.removesuffix("\n").encode() + b"\n")
        sys.stdout.flush()
    for path in paths:
        is_where_expected = args.out and path.name in dict(ending.files)
        if sys.stderr.isatty() or not is_where_expected:
            remark(f"Saved {UNPRINTABLE.sub('', str(path))}")
    if ending.state != Progress.DONE:
        how = "failed" if ending.state == Progress.FAILED else "was cancelled"
        remark(f"Task {task.id} {how}. `setup_team.py status {task.id}` shows its history.")
    elif not (ending.answer or ending.files):
        remark(f"{task.owner.agent.name} ended task {task.id} with no answer.")
    return is_saved


def save(folder: Path, file: Upload) -> Path:
    """Under a name that is free, unless this very file is there already."""
    name, content = file
    folder.mkdir(parents=True, exist_ok=True)
    path = first = folder / name
    numbers = itertools.count(2)
    while os.path.lexists(path):
        if path.is_file() and not path.is_symlink() and path.read_bytes() == content:
            return path
        path = folder / f"{first.stem}-{next(numbers)}{first.suffix}"
    with open(path, "xb") as out:
        out.write(content)
    return path


def as_json(task: GivenTask, state: str, answer: str, paths: Sequence[Path]) -> str:
    facts = {"version": FORMAT, "task": task.id, "agent": task.owner.agent.name, "state": state}
    return json.dumps(facts | {"answer": answer, "files": [str(path.absolute()) for path in paths]})
