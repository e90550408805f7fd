"""Records the JSON files beside it: what the last release's own code stores, in a few scenes.

    mkdir release && git archive COMMIT | tar -x -C release
    PYTHONPATH=release python tests/released/record.py

Run it when a release is made, with that release's commit, and not again: users' disks hold what is
recorded, whatever later code would prefer. The files named `-1` are from 74b381a, and the later
ones bear their release's number.
In the files, `<root>` stands for the scene's folder, and `<chat>` for the stand-in's address.
"""

import io
import json
import os
import random
import re
import sys
import tempfile
import time
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path

import pytest

import agent_mailbox
import rate_limit
import send_to_agent
from teamwire.keeper.host import Conversation
from teamwire.operator.cli import main
from teamwire.platforms.registry import poller_for
from teamwire.protocol.spending import Spent
from teamwire.testing.discord import FakeDiscord
from teamwire.testing.telegram import FakeTelegram
from tests.operator.commands.test_apply import USERS_CONFIG, USERS_ENV
from tests.support.keepers import Keepers, ask, finish
from tests.support.simulation import World
from tests.support.teams import PERSON, ScriptTeam

HERE = Path(__file__).resolve().parent
START = 1_800_000_000.0
OUTAGE = (502, "Bad Gateway", None)


@contextmanager
def stage():
    """An empty home folder. The clock, random bytes and process id are the same each time."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda: START)
        patch.setattr(os, "urandom", random.Random(1).randbytes)
        patch.setattr(os, "getpid", lambda: 4242)
        patch.setenv("HOME", folder)
        patch.setenv("PATH", "")
        yield Path(folder), patch


def files_in(folder):
    """The text of each file, or its value if it is one line of JSON."""
    files = {}
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path.suffix != ".lock":
            text = path.read_bytes().decode()
            is_record = re.fullmatch(r'\{"format": 1,.*\}\n?', text)
            files[path.relative_to(folder).as_posix()] = json.loads(text) if is_record else text
    return files


def portable(value, root):
    text = json.dumps(value).replace(str(root), "<root>")
    return json.loads(re.sub(r"http://127\.0\.0\.1:\d+(/api/v10)?", "<chat>", text))


def operate(env, *arguments):
    with redirect_stdout(io.StringIO()) as printed:
        assert main([*arguments, "--env", str(env)]) == 0
    return printed.getvalue()


def laid_out(value, depth):
    """JSON with a line for each entry, down to this depth."""
    if not (depth and value and isinstance(value, dict)):
        return json.dumps(value, ensure_ascii=False)
    lines = [f"{json.dumps(key)}: {laid_out(inner, depth - 1)}" for key, inner in value.items()]
    return "{\n" + ",\n".join(lines) + "\n}"


# --- Agents' state ---


def snapshot(env, chat, settings):
    tasks = json.loads(operate(env, "status", "--json", "--all"))["tasks"]
    documents = [message["document"] for message in chat.messages if "document" in message]
    scene = {
        "now": time.time(),
        "settings": settings,
        "chat": {
            "last_message": max(message.get("message_id", 0) for message in chat.messages),
            "documents": [chat.file_bytes(document["file_id"]).decode() for document in documents],
        },
        "status": {row["id"]: row["state"] for task in tasks for row in task["handoffs"]},
        "files": files_in(env.with_name("teamwire-state")),
    }
    return portable(scene, env.parent)


def at_work(crew):
    """Every agent is in a turn, with more work queued behind it."""
    ask(crew, crew.oak, crew.elm, "an earlier job")
    finish(crew, crew.elm, "it went wrong", failed=True)
    finish(crew, crew.oak)
    crew.say("make a login page", to="oak")
    ask(crew, crew.oak, crew.pine, "design it, café 🌲 \n")
    ask(crew, crew.pine, crew.elm, "check the colours")
    ask(crew, crew.oak, crew.pine, "all:\n\tmake icons")
    brief = crew.team.folder / "brief.txt"
    brief.write_text("Keep it green.")
    ask(crew, crew.oak, crew.elm, "read the brief", attach=[brief])
    ask(crew, crew.oak, crew.elm, "the build is slow today", kind="no-reply")
    ask(crew, crew.elm, crew.pine, "the logo has changed", kind="note")
    crew.say("and a logout page", to="oak")
    crew.wait(70)


def between_turns(crew):
    """A request waits for its child, whose turn was interrupted. A turn of the host's own runs."""
    ask(crew, crew.oak, crew.pine, "build it")
    ask(crew, crew.pine, crew.elm, "check it")
    finish(crew, crew.pine, "I have asked elm.")
    finish(crew, crew.elm, "half an answer", interrupted=True)
    private = Conversation("private", {"place": "private"})
    crew.oak.keeper.begin_turn(private, "in a private chat", lasts=60)
    ask(crew, crew.oak, crew.elm, "count the pages")


def over_budget(crew):
    crew.say("go", to="oak")
    for job in "the first job", "the job that is held":
        ask(crew, crew.oak, crew.pine, job)
    crew.wait(10)


def over_the_hourly_cap(crew):
    for job in "the first job", "the job that is held":
        ask(crew, crew.oak, crew.pine, job, turn_id="new")
    crew.wait(10)


def paused(crew):
    """A result and a request are held, and a notice waits for its moment."""
    ask(crew, crew.oak, crew.pine, "build it")
    crew.say("/team pause")
    finish(crew, crew.pine, "built")
    ask(crew, crew.oak, crew.elm, "test it")
    crew.team.chat.say(PERSON, "/team pause")
    crew.pine.step()


def overdue(crew):
    """pine's turn ended with no answer, and oak is being told that the deadline has passed."""
    ask(crew, crew.oak, crew.pine, "build it")
    finish(crew, crew.pine)
    crew.wait(3700, step=100)


def outage(crew):
    """A request was lost, and then the chat service failed every post and download."""
    ask(crew, crew.pine, crew.elm, "test it")
    crew.team.chat.fail_next("sendMessage", "lost")
    ask(crew, crew.oak, crew.pine, "the lost request")
    crew.team.chat.fail_next("download", OUTAGE, times=99)
    crew.oak.send("pine", "the next\trequest")
    crew.pine.step()
    crew.team.chat.fail_next("sendMessage", OUTAGE, times=99)
    crew.team.chat.fail_next("sendDocument", OUTAGE, times=99)
    finish(crew, crew.elm, "tests\tpass")
    with suppress(send_to_agent.NotDelivered):
        crew.oak.send("elm", "the unconfirmed request")
    crew.wait(10)


def moved(crew):
    crew.team.chat.migrate()
    ask(crew, crew.oak, crew.pine, "build it")


def odds_and_ends(crew):
    """Hand-made messages, a probe and a torn file."""
    crew.team.post("oak", "@pine_bot look at the logs", to="pine")
    crew.team.post("oak", "@elm_bot Part 1/2\nthe half that came", to="elm")
    probe = "FROM: oak\nTO: pine\nREF: probe 5be01c77\nCONTENT:\nanyone there?"
    crew.team.post("oak", probe, to="pine")
    (crew.pine.keeper.journal.root / "guard.json").write_text('{"format": 1, "ke')
    ask(crew, crew.oak, crew.pine, "build it")


def in_parts(crew):
    """On Discord, one of a long request's two parts is lost."""
    crew.team.chat.fail_next("create_message", "lost")
    ask(crew, crew.oak, crew.pine, "word " * 340 + "end")
    poller_for(crew.pine.keeper.team).open()


def with_people(crew):
    """A question and an approval wait for the person, and a promise has put a result off."""
    crew.elm.runs_a_model = True
    crew.say("make a login page", to="oak")
    ask(crew, crew.oak, crew.pine, "design it")
    ask(crew, crew.oak, crew.elm, "check the old one")
    finish(crew, crew.oak)
    crew.pine.send("person", "Green or blue?", kind="ask")
    crew.pine.keeper.note_usage(crew.pine.turn, Spent(3, 40_000))
    crew.pine.keeper.call_person(crew.pine.turn, "pine wants to run a command")
    finish(crew, crew.elm, "I will get back to you when it is done.")
    crew.wait(20)


def cancelled(crew):
    """One task is cancelled while pine cannot stop, and another goes on."""
    crew.pine.can_stop = False
    crew.say("make a login page", to="oak")
    request = ask(crew, crew.oak, crew.pine, "design it")
    finish(crew, crew.oak)
    crew.say(f"/team cancel {request['task']}")
    crew.say("count the pages", to="oak")
    ask(crew, crew.oak, crew.elm, "count them")
    crew.wait(10)


SCENES = {
    at_work: {},
    between_turns: {},
    over_budget: {"TEAM_TASK_BUDGET": 1},
    over_the_hourly_cap: {"TEAM_HOURLY_CAP": 1},
    paused: {},
    overdue: {},
    outage: {},
    moved: {},
    odds_and_ends: {},
    in_parts: {"TEAM_PLATFORM": "discord"},
    with_people: {},
    cancelled: {},
}


def played(scene, settings):
    service = FakeDiscord if "TEAM_PLATFORM" in settings else FakeTelegram
    with stage() as (root, patch), service(clock=lambda: time.time()) as chat:
        crew = Keepers(ScriptTeam(root, chat), patch, **settings)
        crew.settle()  # a keeper's first round sweeps the files that look old on this clock
        scene(crew)
        return snapshot(crew.team.env, chat, settings)


def simulated():
    """The simulation of three agents, stopped in the middle of its work."""
    with stage() as (root, patch):
        world, scenes = World(root, seed=1, size=3), []
        step = world._step

        def step_and_look():
            step()
            if len(world.ledger.answered) >= 3 and not scenes:
                scenes.append(snapshot(world.env, world.chat, {"TEAM_TASK_BUDGET": 6}))

        patch.setattr(world, "_step", step_and_look)
        world.run(handoffs=2)
        return scenes[0]


# --- All else ---


def applied():
    """A home with files of its user's, after `apply`. Of our own files, only agents.env is kept."""
    theirs = {
        "config.yaml": USERS_CONFIG,
        ".env": USERS_ENV,
        "SOUL.md": "You are oak.\n",
        "scripts/rate_limit.py": "# My own pacer\n",
    }
    with stage() as (root, _), FakeTelegram() as chat:
        team, home = ScriptTeam(root, chat, ("oak", "pine")), root / ".hermes/profiles/oak"
        team.configure(OAK_ROLE="dispatcher", TEAM_RATE="30/min", TEAM_MAILBOX="~/agent-comms")
        (home / "scripts").mkdir(parents=True)
        for name, text in theirs.items():
            (home / name).write_text(text)
        operate(team.env, "apply")
        files = files_in(home)
        record = json.loads(files.pop("teamwire-setup.json"))
        for name in set(record["files"]) - {"scripts/agents.env"}:
            del files[name]
        stored = {"team_file": team.env.read_text(), "before": theirs, "after": files}
        return portable(stored | {"record": record}, root)


def paced():
    """A cooldown, with a caller on another machine waiting for its end."""
    with stage() as (root, patch):
        patch.setattr(rate_limit, "HOST", "0a1b2c3d")
        patch.setattr(rate_limit, "BOOT", "4e5f6a7b")
        patch.setattr(time, "monotonic", lambda: 1000.0)
        patch.setattr(rate_limit, "uptime", lambda: 1000.0)
        limiter = rate_limit.RateLimiter(root / "api_rate_limit", 5)
        limiter.wait()
        limiter.cooldown(90, "api.example.org")

        files = {}

        def look_and_leave(seconds):
            files.update(files_in(root))
            raise InterruptedError

        with suppress(InterruptedError):
            limiter.wait(sleep=look_and_leave)
        return {"now": START, "files": files}


def mailed():
    """Letters of each status. A watcher took the last, and was killed."""
    with stage() as (root, _):
        oak, pine = (agent_mailbox.Mailbox(root, name) for name in ("oak", "pine"))
        oak.send("pine", "login page", "Build it.\n\n---\nIn green, café 🌲")
        pine.send("oak", "done", "Built.", reply_to=1)
        agent_mailbox.Watcher(pine).claim(oak.send("pine", "2026", "Now the logout page."))
        return {"files": files_in(root)}


def record():
    if Path(send_to_agent.__file__).parent == HERE.parents[1]:
        sys.exit("This is today's code. Put a checkout of the release first in PYTHONPATH.")
    scenes = {scene.__name__: played(scene, settings) for scene, settings in SCENES.items()}
    recordings = {
        "agents": laid_out(scenes | {"simulation": simulated()}, 3),
        "home": laid_out(applied(), 3),
        "pacer": laid_out(paced(), 2),
        "mailbox": laid_out(mailed(), 2),
    }
    for name, text in recordings.items():
        (HERE / f"{name}-{send_to_agent.VERSION}.json").write_text(f"{text}\n")


if __name__ == "__main__":
    record()
