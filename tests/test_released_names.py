"""Each Python name that the release's tests and benchmarks use can still be called as it was."""

import ast
import json
import re
import subprocess
import sys

import pytest

import send_to_agent
from teamwire.agent import downloads
from tests.teams import ROOT

BY_POSITION = "POSITIONAL_OR_KEYWORD"


def names_used(source, packages):
    """What it imports from these packages, and each attribute that it takes of that."""
    nodes = list(ast.walk(ast.parse(source)))
    imported = {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported |= {alias.asname or alias.name: prefix + alias.name for alias in node.names}
    names = set(imported.values())
    for node in nodes:
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in imported:
            names.add(f"{imported[node.value.id]}.{node.attr}")
    return {name for name in names if name.split(".")[0] in packages}


def signatures(code, names):
    command = [sys.executable, "-B", ROOT / "tests/released/signatures.py", *names]
    return json.loads(subprocess.check_output(command, cwd=code))


def takes_every_old_call(old, new):
    by_position = [parameter[:2] for parameter in old if parameter[1] == BY_POSITION]
    old_names = {name for name, _, _ in old}
    may_be_left_out = {name for name, _, has_default in old if has_default}
    needed = {name for name, kind, has_default in new if not has_default and "VAR" not in kind}
    return (
        [parameter[:2] for parameter in new[: len(by_position)]] == by_position
        and old_names <= {name for name, _, _ in new}
        and needed <= old_names - may_be_left_out
    )


@pytest.fixture(scope="module")
def both_ages(released_code):
    packages = {"teamwire", *(path.stem for path in released_code.glob("*.py"))}
    users = [*released_code.glob("tests/**/*.py"), *released_code.glob("benchmarks/*.py")]
    sources = [path.read_text() for path in users]
    names = set().union(*(names_used(source, packages) for source in sources))
    words = set(re.findall(r"\w+", " ".join(sources)))
    old = signatures(released_code, names)
    old_in_use = {name: old[name] for name in old if name.rpartition(".")[2] in words}
    return names, old_in_use, signatures(ROOT, names)


def test_no_name_is_gone(both_ages):
    names, old, new = both_ages
    assert {"send_to_agent.send", "teamwire.agent.downloads.safe_name"} <= names & old.keys()
    assert sorted(names & old.keys() - new.keys()) == []


def test_no_function_or_method_has_lost_or_moved_a_parameter(both_ages):
    _, old, new = both_ages
    kept = old.keys() & new.keys()
    assert "rate_limit.RateLimiter.wait" in kept
    assert sorted(name for name in kept if not takes_every_old_call(old[name], new[name])) == []


def test_a_chat_posts_to_any_address_and_a_file_can_be_fetched_through_it(team):
    chat = send_to_agent.chat_of(send_to_agent.Team(team.env, "oak"))
    place = {"chat_id": team.chat.group_id}
    status, body = chat.call(chat.url("sendDocument"), data=place, files={"document": ("a", b"42")})
    assert status == 200
    assert downloads.download(chat, {"id": body["result"]["document"]["file_id"]}) == b"42"
