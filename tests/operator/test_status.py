"""`status`, on state that the real sender, guard and keeper wrote."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import time

import pytest

from rate_limit import RateLimiter
from send_to_agent import Team, send
from teamwire.pacing.queues import peek_at
from tests.keeper.test_meter import begin, work
from tests.pacing.test_redis_queue import NEEDS_REDIS, PASSWORD, Server
from tests.support.hermes import wait_until
from tests.support.keepers import Keepers, ask, finish
from tests.support.running_site import running_site
from tests.support.teams import PERSON, ROOT


def status(team, *flags):
    done = team.operate("status", *flags)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout) if "--json" in flags else done.stdout


def rows(snapshot):
    handoffs = (one for task in snapshot["tasks"] for one in task["handoffs"])
    return [(one["depth"], one["from"], one["to"], one["state"], one["detail"]) for one in handoffs]


def hand(team, sender, receiver, text, **options):
    team.send(sender, receiver, text, **options)
    team.verdicts(receiver)


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.parametrize("fixture", ["team", "discord_team"])
def test_a_task_is_a_tree_with_each_outcome_and_looking_changes_nothing(request, fixture):
    team = request.getfixturevalue(fixture)
    hand(team, "oak", "pine", "Build the page")
    team.send("pine", "oak", "Which colour?", kind="ask")
    hand(team, "pine", "elm", "Test the page")
    hand(team, "elm", "pine", "It does not load", failed=True)
    team.verdicts("oak")
    hand(team, "oak", "pine", "Blue")
    before = files(team.folder)
    snapshot = status(team, "--json")
    assert rows(snapshot) == [
        (0, "oak", "pine", "open", "no result yet"),
        (1, "pine", "oak", "done", ""),
        (1, "pine", "elm", "failed", ""),
    ]
    assert [(task["state"], task["wakes"]) for task in snapshot["tasks"]] == [
        ("open", {"oak": 1, "pine": 3, "elm": 1})
    ]
    shown = status(team)
    assert "oak   scripts only" in shown and "wakes: pine 3/60" in shown
    assert "\n└─ oak > pine" in shown and "\n  ├─ pine > oak" in shown
    assert files(team.folder) == before


def test_a_finished_handoff_shows_how_long_it_took_and_an_open_one_its_age(team, monkeypatch):
    now = time.time()
    steps = (0, "oak", "pine", "Build it"), (300, "pine", "oak", "It is built")
    for seconds, *message in *steps, (3600, "oak", "elm", "Test it"):
        monkeypatch.setattr(time, "time", lambda seconds=seconds: now - 4 * 3600 + seconds)
        hand(team, *message)
    monkeypatch.undo()
    shown = " ".join(status(team).split())
    assert "done 5 min Build it" in shown and "open 3 h (no result yet) Test it" in shown


def test_one_end_is_enough_and_the_other_is_said_to_be_elsewhere(team):
    hand(team, "oak", "pine", "Build the page")
    hand(team, "pine", "oak", "No disk space", failed=True)
    hand(team, "oak", "pine", "Try again")
    states = team.folder / "teamwire-state"
    for gone, detail in ("oak", "no result yet"), ("pine", "not confirmed"):
        shutil.move(states / gone, team.folder / gone)
        snapshot = status(team, "--json")
        assert rows(snapshot) == [
            (0, "oak", "pine", "failed", ""),
            (0, "oak", "pine", "open", detail),
        ]
        assert [agent["name"] for agent in snapshot["unseen"]] == [gone, "elm"]
        shutil.move(team.folder / gone, states / gone)
    assert "elm   not seen: lives elsewhere" in status(team)


def test_handoffs_stand_in_the_order_of_sending_whenever_they_arrive(team):
    hand(team, "elm", "oak", "Ask the others")
    team.send("oak", "pine", "First")
    team.send("oak", "elm", "Second", kind="ask")
    team.verdicts("elm")
    team.verdicts("pine")
    assert [row[2] for row in rows(status(team, "--json"))] == ["oak", "pine", "elm"]


def test_a_deep_loop_is_held_and_stays_readable(team):
    team.configure(TEAM_TASK_BUDGET=15)
    for number in range(31):
        hand(team, *(("oak", "pine"), ("pine", "oak"))[number % 2], f"Round {number}", kind="ask")
    assert rows(status(team, "--json"))[-1] == (30, "oak", "pine", "held", "budget spent")
    shown = status(team)
    assert "Round 0" in shown and "(budget spent) Round 30" in shown
    assert "Handoffs not shown: 11" in shown
    assert f"--env {team.env} resume`" in shown
    assert max(len(line) for line in shown.splitlines() if "resume" not in line) <= 80
    assert status(team, "--all").count("Round") == 31


@pytest.mark.parametrize("stopped", ["pine", "oak"])
def test_a_task_that_is_held_for_tokens_shows_them_and_the_limit(team, monkeypatch, stopped):
    crew = Keepers(team, monkeypatch, TEAM_TASK_TOKENS=450)
    begin(crew)
    if stopped == "oak":
        finish(crew, crew.pine, "built")
    work(crew, getattr(crew, stopped))
    shown = status(team)
    assert "Work is held." in shown and "Tokens: 500 of 450 (TEAM_TASK_TOKENS)" in shown
    assert ("(task's tokens spent) build it" in shown) == (stopped == "pine")


def test_a_persons_follow_up_stands_in_the_tree_and_the_history(team, monkeypatch):
    crew = Keepers(team, monkeypatch)
    opening = team.chat.say(PERSON, "make a page " * 20, topic=team.topics["oak"])
    crew.settle()
    task = ask(crew, crew.oak, crew.pine, "build it")["task"]
    finish(crew, crew.oak)
    finish(crew, crew.pine, "built")
    finish(crew, crew.oak)
    crew.wait(10)
    crew.say("now in pink", to="oak", reply_to=opening)
    built = 0, "oak", "pine", "done", ""
    assert rows(status(team, "--json")) == [built, (0, "person", "oak", "open", "")]
    finish(crew, crew.oak)
    assert rows(status(team, "--json")) == [built, (0, "person", "oak", "done", "")]
    assert "person > oak  follow-up  now in pink" in status(team, task)


def test_a_pause_and_a_held_result_are_shown(team):
    hand(team, "oak", "pine", "Build the page")
    assert team.operate("pause").returncode == 0
    hand(team, "pine", "oak", "It is built")
    assert rows(status(team, "--json")) == [(0, "oak", "pine", "held", "result: paused")]
    assert "The team is paused." in status(team)


def test_finished_tasks_give_way_to_open_ones(team):
    hand(team, "oak", "elm", "The oldest, still open")
    for number in range(7):
        hand(team, "oak", "pine", f"News {number}", kind="no-reply", turn_id="new")
    snapshot = status(team, "--json")
    assert [task["handoffs"][0]["text"][-1] for task in snapshot["tasks"]] == list("n65432")
    assert snapshot["older_tasks"] == 2 and len(status(team, "--json", "--all")["tasks"]) == 8


def test_keepers_show_work_queues_and_deadlines(tmp_path, capsys):
    with (
        running_site(tmp_path, "telegram", "TEAM_DEADLINE_SECONDS=4") as site,
        site.used_by(capsys),
    ):
        site.stop("elm")
        site.chat.say(PERSON, "New task", topic=int(site.topic("oak")))
        wait_until(lambda: site.gateways["oak"].turns)
        for peer, text in ("pine", "First"), ("pine", "Second"), ("elm", "Third"):
            send(Team(site.home("oak") / "scripts/agents.env"), peer, text)
        expected = [
            (0, "oak", "pine", "open", "working"),
            (0, "oak", "pine", "open", "queued"),
        ]
        expected += [(0, "oak", "elm", "overdue", "not confirmed")]
        wait_until(lambda: rows(json.loads(site.run("status", "--json"))) == expected, 60)
        agents = json.loads(site.run("status", "--json"))["agents"]
        assert [agent["keeper"] for agent in agents] == ["full", "full", "down"]
        assert "from oak" in agents[1]["doing"][0]


def test_chat_text_cannot_drive_the_terminal_or_show_a_token(discord_team):
    team, token = discord_team, discord_team.bots["elm"].token
    text = (
        "[bold red]x[/] :smile: \x1b]0;title\x07 \x9b2J \u202e\r\n"
        f"next {token} sk-{'k' * 30} {'y' * 50} {token}"
    )
    fields = {"content": f"<@{team.bots['pine'].id}> {text}"}
    route = f"POST /channels/{team.chat.channel_id}/messages"
    assert team.chat.call(team.bots["oak"].token, route, fields)[0] == 200
    assert team.wakes("pine")
    as_json = status(team, "--json")["tasks"][0]["handoffs"][0]["text"]
    for shown in status(team), as_json, on_a_terminal(team, "status", until="next"):
        assert "[bold red]x[/] :smile: ]0;title 2J next <token>" in shown
        assert not any(
            bad in shown for bad in ("\x1b]", "\x07", "\x9b", "\u202e", token[:12], "sk-k")
        )


def test_damaged_state_is_reported_and_left_where_it_is(team):
    hand(team, "oak", "pine", "Build the page")
    states = team.folder / "teamwire-state"
    (states / "oak/sent/request.cut.json").write_text('{"format": 1, "ke')
    (states / "oak/sent/request.odd.json").write_text(
        '{"format": 1, "key": "request.odd", "at": "noon"}'
    )
    (states / "pine/guard.json").write_text('{"format": 2}')
    before, shown = files(team.folder), status(team)
    assert "Damaged records skipped: 2" in shown and "Build the page" in shown
    assert "pine  not seen: cannot be read" in shown and "Upgrade Teamwire" in shown
    assert files(team.folder) == before


@pytest.mark.parametrize(
    ("folder", "field"), [("sent", "parent"), ("sent", "receipt"), ("inbox", "held")]
)
def test_a_field_of_the_wrong_type_is_damage(team, folder, field):
    if folder == "sent":
        team.send("oak", "pine", "Build the page")
    else:
        team.post(
            "pine", "@oak_bot\nFROM: pine\nTO: oak\nREF: request 1\nCONTENT:\nBuild it", "oak"
        )
        team.wakes("oak")
    [path] = team.folder.glob(f"teamwire-state/oak/{folder}/request.*.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {field: ["odd"]}))
    snapshot = status(team, "--json")
    assert snapshot["agents"][0]["damaged"] == [str(path)] and snapshot["tasks"] == []


def test_the_pacers_line_and_cooldown_are_shown(team):
    queue = RateLimiter(team.folder / ".hermes/api_rate_limit", 2)
    queue.cooldown(300, "api.example.org")
    queue.update(lambda line: line.claim(0, 2, None))
    cooldown = "cooldown for 5 minutes, asked by api.example.org"
    assert f"Pacer of oak, pine, elm: 30/min, 1 waiting, {cooldown}" in status(team)


def test_every_hold_is_shown_with_its_model_and_its_next_test(team):
    queue = RateLimiter(team.folder / ".hermes/api_rate_limit", 2)
    queue.cooldown(7300, "api.example.org big")
    queue.cooldown(300, "other.example.org")
    shown = " ".join(status(team).split())
    assert "cooldown for 2 hours, asked by api.example.org for big (to be tested in " in shown
    assert "minutes, asked by other.example.org" in shown


@NEEDS_REDIS
def test_a_queue_in_redis_is_read_without_a_write(team):
    server = Server(team.folder)
    team.configure(TEAM_REDIS_URL=server.url)
    server.start()
    try:
        queue = server.machine("other")
        queue.cooldown(300)
        saved = server.client.get(queue.key)
        assert 200 < peek_at(queue).cooldown <= 300
        assert server.client.get(queue.key) == saved
    finally:
        server.stop()
    assert "Cannot reach redis://127.0.0.1" in (shown := status(team)) and PASSWORD not in shown


def on_a_terminal(team, *arguments, until, meanwhile=None):
    """What an 80-column terminal was sent. With `meanwhile`, the command is ended by Ctrl+C."""
    screen, terminal = pty.openpty()
    command = [sys.executable, ROOT / "setup_team.py", "--env", team.env, *arguments]
    env, shown = {"HOME": str(team.folder), "TERM": "xterm", "COLUMNS": "80", "LINES": "24"}, b""
    with (
        subprocess.Popen(command, env=env, stdout=terminal) as process,
        open(screen, "rb", 0) as output,
    ):
        os.close(terminal)
        deadline = time.monotonic() + 60
        while until.encode() not in shown and time.monotonic() < deadline:
            first, shown = not shown, shown + output.read(65536)
            if first and meanwhile:
                meanwhile()
        if meanwhile:
            process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    return shown.decode(errors="replace")


def test_watch_follows_the_work_until_interrupted(team):
    hand(team, "oak", "pine", "Build the page")
    shown = on_a_terminal(
        team,
        "status",
        "--watch",
        until="done",
        meanwhile=lambda: hand(team, "pine", "oak", "Built"),
    )
    assert "Ctrl+C ends" in shown and "done" in shown
