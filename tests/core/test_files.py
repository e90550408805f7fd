"""What we write is for its owner alone, unless it lies in a folder that is shared on purpose."""

import os
import stat
import sys

import pytest

from agent_mailbox import Mailbox
from rate_limit import RateLimiter
from teamwire.core.files import make_private, open_private, write_whole
from teamwire.listener.folders import Folders
from tests.keeper.board.test_cards import begin
from tests.support.hermes import wait_until
from tests.support.keepers import Keepers

FAILS = [sys.executable, "-c", "import sys; print('private words'); sys.exit(1)"]


@pytest.fixture(autouse=True)
def usual_umask():
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def open_to_others(path):
    """This and all below it that another user can read, by whichever way leads there."""
    if not mode(path) & 0o077:
        return []
    below = sorted(path.iterdir()) if path.is_dir() else []
    return [path, *(found for child in below for found in open_to_others(child))]


def open_up(folder):
    """As an earlier release left it."""
    for path in folder, *folder.rglob("*"):
        if not path.name.endswith((".env", ".json", ".yaml")):
            path.chmod(0o755 if mode(path) & 0o100 else 0o644)


def test_a_team_at_work_leaves_nothing_open_in_the_users_own_folders(hosted):
    team = hosted("command", FAILS)
    for folder in team.home, team.home / "logs":
        folder.mkdir()
    team.up()
    team.chat.say(42, "Confidential: draft the dismissal", topic=int(team.topics["pine"]))
    wait_until(lambda: "private words" in (team.home / "logs/teamwire-up.log").read_text())
    team.down()
    assert open_to_others(team.home) == [team.home, team.home / "logs"]
    assert open_to_others(team.user) == [team.user]
    assert open_to_others(team.folder / "oak") == []


def test_a_tasks_file_is_private(team, monkeypatch, tmp_path):
    begin(Keepers(team, monkeypatch, TEAM_SHARED_DIR=tmp_path))
    assert [(mode(path.parent), mode(path)) for path in tmp_path.glob("*/task_*.md")] == [
        (0o700, 0o600)
    ]


def test_apply_closes_what_an_earlier_release_left_open(site):
    site.put("oak", "notes.md", "The user's own.")
    site.run("apply")
    shared = site.root / ".hermes/teamwire-shared"
    (shared / "task_dismissal_a80fc5d9.md").touch()
    site.put("oak", "logs/teamwire-up.log", "private words")
    site.put("oak", "scripts/teamwire-state/oak/files/salaries.csv", "")
    open_up(site.root / ".hermes")
    site.run("apply")
    home = site.home("oak")
    assert open_to_others(home) == [home, home / "logs", home / "notes.md"]
    assert (mode(shared), mode(shared / "task_dismissal_a80fc5d9.md")) == (0o700, 0o600)


def test_a_folder_for_deliverables_that_the_user_named_stays_as_it_is(site):
    (site.root / "www").mkdir()
    for name in "index.html", "task_dismissal_a80fc5d9.md":
        (site.root / "www" / name).touch()
    site.add("TEAM_SHARED_DIR=~/www")
    site.run("apply")
    assert open_to_others(site.root / "www") == [site.root / "www", site.root / "www/index.html"]


def test_a_lone_script_closes_its_state(team):
    team.send("oak", "pine", "Confidential")
    [state] = team.env.parent.glob("*/oak")
    open_up(state)
    team.send("oak", "pine", "More of it")
    assert open_to_others(state) == []


def test_a_new_mailbox_is_private(tmp_path):
    Mailbox(tmp_path / "mail", "pine").join()
    Mailbox(tmp_path / "mail", "oak").send("pine", "plans", "Confidential")
    assert open_to_others(tmp_path / "mail") == []


def test_a_mailbox_that_an_earlier_release_left_open_is_closed(tmp_path):
    Mailbox(tmp_path / "mail", "pine").join()
    open_up(tmp_path / "mail")
    Mailbox(tmp_path / "mail", "oak").send("pine", "plans", "Confidential")
    assert open_to_others(tmp_path / "mail") == []


def test_an_acp_agents_work_folder_is_private_but_its_users_project_is_left_alone(tmp_path):
    for name in "work", "project":
        (tmp_path / name).mkdir()
    (tmp_path / "link").symlink_to("project")
    for work in "work", "link":
        Folders(tmp_path / work, *(tmp_path / name for name in ("shared", "received", "x"))).make()
    assert open_to_others(tmp_path / "work") == open_to_others(tmp_path / "received") == []
    assert mode(tmp_path / "project") == 0o755


def write_a_log(path):
    open_private(path, "ab").close()


def take_a_turn(path):
    RateLimiter(path, 0.001).wait()


@pytest.mark.parametrize("write", [write_a_log, take_a_turn])
@pytest.mark.parametrize(
    ("folder", "umask", "expected"),
    [
        (0o755, 0o022, 0o600),
        (0o750, 0o022, 0o600),
        (0o1777, 0o000, 0o600),  # as /tmp
        (0o775, 0o002, 0o660),
        (0o2775, 0o022, 0o640),
        (0o3770, 0o002, 0o660),
        (0o777, 0o000, 0o666),
        (0o777, 0o077, 0o600),
    ],
)
def test_others_get_a_file_only_in_a_folder_that_they_may_write_in(
    tmp_path, write, folder, umask, expected
):
    tmp_path.chmod(folder)
    os.umask(umask)
    write(tmp_path / "file")
    assert {mode(path) for path in tmp_path.iterdir()} == {expected}
    for path in tmp_path.iterdir():
        path.chmod(expected | 0o004)
    write(tmp_path / "file")
    is_for_all = folder == 0o777
    assert {mode(path) for path in tmp_path.iterdir()} == {expected | (0o004 if is_for_all else 0)}


def test_a_record_is_private_even_in_a_shared_folder(tmp_path):
    tmp_path.chmod(0o777)
    write_whole(tmp_path / "record", b"")
    assert mode(tmp_path / "record") == 0o600


def test_a_folder_that_others_may_write_in_stays_shared(tmp_path):
    (folder := tmp_path / "team").mkdir()
    folder.chmod(0o2775)
    make_private(folder)
    assert mode(folder) == 0o2770


def test_a_folder_for_all_users_stays_open_when_it_is_named_as_the_mailbox(tmp_path):
    public = tmp_path / "tmp"
    public.mkdir()
    public.chmod(0o1777)
    Mailbox(root=public, me="oak").join()
    assert stat.S_IMODE(public.stat().st_mode) == 0o1777
