"""Puts on disk what tests/released/record.py recorded from each release."""

import json
import os
from pathlib import Path

import pytest

from tests.support.teams import ROOT

RELEASES = ("1", "0.2.0")  # as in the files' names


def recording(name, release):
    return json.loads((ROOT / "tests/released" / f"{name}-{release}.json").read_bytes())


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


def placed(value, root, chat_url=""):
    """A recording with this test's folder and stand-in in it."""
    text = json.dumps(value).replace("<root>", str(root)).replace("<chat>", chat_url)
    return json.loads(text)


def lay_out(folder, files, written_at=None):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str):
            content = json.dumps(content, ensure_ascii=False) + "\n"
        path.write_bytes(content.encode())
        if written_at:
            os.utime(path, (written_at, written_at))


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
