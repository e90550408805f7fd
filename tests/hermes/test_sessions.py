"""Which session a person's words belong in, and which sessions Hermes keeps."""

import subprocess
import time
from types import SimpleNamespace

import pytest

from teamwire.hermes.approvals import Approvals
from teamwire.hermes.gating import GatedMember
from teamwire.hermes.hosts import DirectHost, TaskHost
from teamwire.hermes.sessions import LastWords, task_in, task_meant
from teamwire.hermes.telegram_gate import TelegramGate
from teamwire.protocol.records import Kind, Received
from tests.support.hermes import HERMES, needs_hermes, offline_environment
from tests.support.keepers import ask, finish, last_lines
from tests.support.teams import ROOT

MINUTE = 60
DAY = 86400
TASKS = {"aaaa1111": 20 * MINUTE, "bbbb2222": MINUTE}


NEVER_SPOKE = "", DAY, False
OWN_LONG_AGO = "", DAY, True


@pytest.mark.parametrize(
    ("role", "ages", "last_words", "running", "meant"),
    [
        ("worker", {}, NEVER_SPOKE, "", ""),
        ("worker", TASKS, NEVER_SPOKE, "", "bbbb2222"),
        ("worker", TASKS | {"": MINUTE}, NEVER_SPOKE, "", "bbbb2222"),
        ("worker", TASKS, NEVER_SPOKE, "aaaa1111", "aaaa1111"),
        ("worker", TASKS, NEVER_SPOKE, "aaaa1111 bbbb2222", ""),
        ("worker", {"aaaa1111": DAY}, NEVER_SPOKE, "", ""),
        ("worker", TASKS, OWN_LONG_AGO, "", ""),
        ("worker", TASKS, OWN_LONG_AGO, "bbbb2222", "bbbb2222"),
        ("worker", TASKS, ("", MINUTE, True), "bbbb2222", ""),
        ("worker", TASKS, ("bbbb2222", MINUTE, True), "", "bbbb2222"),
        ("worker", TASKS, ("aaaa1111", MINUTE, True), "", ""),
        ("worker", TASKS, ("aaaa1111", MINUTE, False), "", "bbbb2222"),
        ("hub", TASKS, NEVER_SPOKE, "bbbb2222", ""),
        ("hub", TASKS, ("bbbb2222", MINUTE, True), "", ""),
    ],
)
def test_words_with_no_reply_find_their_session(role, ages, last_words, running, meant):
    task, age, has_own = last_words
    last = LastWords(task=task, at=time.time() - age, has_own=has_own)
    assert task_meant(ages, last, running.split(), role == "worker") == meant


class Adapter:
    """As much of Hermes's as naming a session takes."""

    def build_source(self, chat_id=None, chat_type=None, thread_id=None, chat_id_alt=None):
        fields = {"chat_id": chat_id, "chat_type": chat_type, "thread_id": thread_id}
        fields["chat_id_alt"] = chat_id_alt
        return SimpleNamespace(**fields, to_dict=lambda: fields)

    def _source_session_key(self, source):
        return ":".join(filter(None, [source.thread_id, source.chat_id_alt]))


@pytest.fixture
def host(crew, monkeypatch):
    """pine's, a worker with which the person talked a day ago."""
    crew.team.configure(AGENT_NAME="pine", TEAM_HUB="oak")
    member = GatedMember(crew.team.env)
    member.keeper = crew.pine.keeper
    member.approvals = Approvals(member.keeper)
    host = TaskHost(member)
    host.adapter = Adapter()
    host._gate = TelegramGate(member.team, *[None] * 5)
    host.place, host.ages = host._gate.place(member.team.topic("pine")), {"": DAY}
    host._sessions = SimpleNamespace(ages=lambda place: host.ages)
    host._note_words(host.place, "")
    crew.now += DAY
    monkeypatch.setattr(DirectHost, "is_idle", lambda *_: True)
    crew.pine.conversation_for, crew.pine.is_idle = host.conversation_for, host.is_idle
    crew.pine.runs_side_by_side = True
    return host


def crew_post(crew, words):
    return next(post for post in crew.team.chat.messages if words in post.get("text", ""))


def test_words_in_mid_turn_wait_for_that_turn_and_still_mean_its_task(crew, host):
    task = ask(crew, crew.oak, crew.pine, "Build it")["task"]
    host.ages[task] = 0
    crew.say("in blue", to="pine")
    ask(crew, crew.oak, crew.pine, "Another job")
    assert last_lines(crew.pine) == ["Build it"]
    finish(crew, crew.pine, "Built")
    assert last_lines(crew.pine)[-1] == "in blue" and task_in(crew.pine.turn.conversation) == task
    finish(crew, crew.pine)
    assert task_in(crew.pine.turn.conversation) not in ("", task)
    finish(crew, crew.pine, "Done")
    crew.say("and now something else", to="pine")
    assert not task_in(crew.pine.turn.conversation)


def test_a_reply_a_day_later_goes_on_in_the_session_that_did_the_work(crew, host):
    task = ask(crew, crew.oak, crew.pine, "Build it")["task"]
    request = crew_post(crew, "CONTENT:\nBuild it")
    finish(crew, crew.pine, "Built")
    finish(crew, crew.oak)
    crew.say("Write a poem", to="pine")
    own = crew.pine.turn
    order = crew_post(crew, "Write a poem")
    finish(crew, crew.pine, "Roses")
    crew.now += DAY
    crew.pine.restart()
    host.member.keeper = crew.pine.keeper
    crew.say("In blue", reply_to=request)
    assert task_in(crew.pine.turn.conversation) == task
    finish(crew, crew.pine)
    crew.say("Longer", reply_to=order)
    assert (crew.pine.turn.task, crew.pine.turn.conversation) == (own.task, own.conversation)


@pytest.mark.parametrize("private", ["", "42"])
def test_work_that_began_under_a_listener_goes_on_in_its_place(host, private):
    session = {"topic": host.place["thread_id"], "private": private}
    result = Received(kind=Kind.RESULT, sender="elm", origin_chat=private, session=session)
    place = host.conversation_for(result).session
    assert place["chat_id"] == (private or host.place["chat_id"])
    assert place["thread_id"] == (None if private else host.place["thread_id"])


CLEARING = """
from datetime import datetime, timedelta
from pathlib import Path

import gateway.session as hermes
from gateway.config import GatewayConfig

from teamwire.hermes import sessions

sessions.key_sessions_by_task()
sessions.MOST_KEPT = 4
store = hermes.SessionStore(Path.home() / "sessions", GatewayConfig())
place = {"platform": "telegram", "chat_id": "-1", "chat_type": "group", "thread_id": "3"}
source_of = hermes.SessionSource.from_dict
ours = sessions.Sessions(store, source_of)


def begin(task):
    session = sessions.in_task(place, task)
    ours.open(session, source_of(session), {"open"})
    return store.get_or_create_session(source_of(session))


own, still_open, old = map(begin, ["", "open", "old"])
for entry in own, still_open, old:
    entry.updated_at = datetime.now() - timedelta(days=31)
begin("0")
assert sorted(ours.ages(place)) == ["", "0", "open"], ours.ages(place)
assert store._db.get_session(old.session_id)["ended_at"]
assert not store._db.get_session(own.session_id)["ended_at"]
for number in "123456":
    begin(number)
assert sorted(ours.ages(place)) == ["", "3", "4", "5", "6", "open"], ours.ages(place)
"""


@needs_hermes
def test_old_sessions_are_ended_but_not_a_persons_own_or_an_open_tasks(tmp_path):
    command = [HERMES.with_name("python"), "-c", CLEARING]
    environment = offline_environment(tmp_path)
    done = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
