"""Which session a person's words belong in, and which sessions Hermes keeps."""

import subprocess

import pytest

from teamwire.hermes.sessions import task_meant
from tests.support.hermes import HERMES, needs_hermes, offline_environment
from tests.support.teams import ROOT

MINUTE = 60
DAY = 86400
TASKS = {"aaaa1111": 20 * MINUTE, "bbbb2222": MINUTE}


@pytest.mark.parametrize(
    ("role", "ages", "quoted", "running", "meant"),
    [
        ("worker", {}, "", "", ""),
        ("worker", TASKS, "", "", "bbbb2222"),
        ("worker", TASKS, "", "aaaa1111", "aaaa1111"),
        ("worker", {"aaaa1111": DAY}, "", "", ""),
        ("worker", TASKS, "REF: request 1 task aaaa1111", "bbbb2222", "aaaa1111"),
        ("worker", TASKS, "REF: request 1 task cccc3333", "", "bbbb2222"),
        ("worker", TASKS | {"": DAY}, "", "", ""),
        ("worker", TASKS | {"": DAY}, "", "bbbb2222", "bbbb2222"),
        ("worker", TASKS | {"": 2 * MINUTE}, "", "bbbb2222", ""),
        ("peer", TASKS | {"": DAY}, "", "bbbb2222", ""),
        ("hub", TASKS, "", "bbbb2222", ""),
        ("hub", TASKS | {"": MINUTE}, "task aaaa1111", "", "aaaa1111"),
    ],
)
def test_a_persons_words_find_their_session(role, ages, quoted, running, meant):
    assert task_meant(ages, quoted, running, role) == meant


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
ours = sessions.Sessions(store, lambda session: hermes.build_session_key(source_of(session)))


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
