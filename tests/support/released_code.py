"""The code of earlier releases, taken from git's history, to run beside today's."""

import shutil
import subprocess
from pathlib import Path

import pytest

RELEASE = "74b381a"
LAST_RELEASE = "3f161be"
ROOT = Path(__file__).resolve().parents[2]


def history_has_release():
    if not shutil.which("git") or not (ROOT / ".git").exists():
        return False
    command = ["git", "rev-parse", "--verify", "--quiet", f"{RELEASE}^{{commit}}"]
    found = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert found.returncode in (0, 1), found.stderr  # 1 is "no such commit"
    return found.returncode == 0


def unpack(commit, folder):
    if not history_has_release():
        pytest.skip(f"commit {commit} is not at hand: run the tests in a full git clone")
    folder.mkdir(exist_ok=True)
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


@pytest.fixture(scope="session")
def released_code(tmp_path_factory):
    """A folder that holds the first release's files. All tests share it, so none may change it."""
    return unpack(RELEASE, tmp_path_factory.mktemp("released"))


@pytest.fixture(scope="session")
def last_released_code(tmp_path_factory):
    return unpack(LAST_RELEASE, tmp_path_factory.mktemp("released"))
