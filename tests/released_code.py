"""The code of the first release, taken from git's history, to run beside today's."""

import shutil
import subprocess
from pathlib import Path

import pytest

RELEASE = "74b381a"
ROOT = Path(__file__).resolve().parent.parent


def history_has_release():
    if not shutil.which("git") or not (ROOT / ".git").exists():
        return False
    command = ["git", "rev-parse", "--verify", "--quiet", f"{RELEASE}^{{commit}}"]
    found = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert found.returncode in (0, 1), found.stderr  # 1 is "no such commit"
    return found.returncode == 0


@pytest.fixture(scope="session")
def released_code(tmp_path_factory):
    """A folder that holds the release's files. All tests share it, so none may change it."""
    if not history_has_release():
        pytest.skip(f"commit {RELEASE} is not at hand: run the tests in a full git clone")
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder
