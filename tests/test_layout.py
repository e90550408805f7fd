"""The shape of the package: which part may know of which."""

import ast
import importlib
import re

import pytest

from teamwire.core.settings import PLATFORM_NAMES
from teamwire.moved import MOVED
from teamwire.platforms import registry
from tests.teams import ROOT
from tools.build_scripts import joined_scripts

# Each may import from those before it.
LAYERS = [
    "core",
    "moved",
    "protocol",
    "platforms",
    "journal",
    "posting",
    "sender",
    "inbox",
    "guard",
    "mailbox",
    "pacing",
    "agent",
    "hosts",
    "scripts",
]
OPERATORS_SIDE = ["operator", "demo"]  # these come last, and use each other
HANDOFF_CODE = ["*.py", "protocol/*.py", "agent/*.py", "hosts/command/*.py"]


def sources(*patterns):
    paths = [path for pattern in patterns for path in (ROOT / "teamwire").glob(pattern)]
    assert paths
    return {path.relative_to(ROOT / "teamwire").as_posix(): path.read_text() for path in paths}


def imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_go_one_way():
    wrong = []
    for path, source in sources("**/*.py").items():
        layer = re.split("[/.]", path)[0]
        if layer not in ("__init__", *OPERATORS_SIDE):
            above = LAYERS[LAYERS.index(layer) + 1 :] + OPERATORS_SIDE
            later = tuple(f"teamwire.{name}." for name in above)
            wrong += [(path, name) for name in imports(source) if f"{name}.".startswith(later)]
    assert not wrong


def test_the_package_imports_no_joined_script():
    joined = {path.stem for path in joined_scripts()}
    for path, source in sources("**/*.py").items():
        assert not joined & {name.split(".")[0] for name in imports(source)}, path


def test_the_protocol_has_no_disk_network_or_clock():
    allowed = re.compile(
        r"(__future__|collections|contextlib|enum|hmac|io|json|re|typing|zipfile)\b"
        r"|teamwire\.(protocol|core\.(errors|secrets|text|store\.Record))\b"
    )
    for path, source in sources("protocol/*.py").items():
        assert [name for name in imports(source) if not allowed.match(name)] == [], path


def test_only_the_life_cycle_changes_a_state():
    found = sources(*HANDOFF_CODE)
    writers = [
        path for path in found if re.search(r"\.(state|outcome|overdue|posted) =[^=]", found[path])
    ]
    assert writers == ["protocol/lifecycle.py"]


def test_only_the_registry_names_the_platforms_and_only_http_calls_requests():
    found = sources(*HANDOFF_CODE, "platforms/**/*.py")
    names_one = [path for path in found if re.search('"(telegram|discord)"', found[path])]
    assert [path for path in names_one if "hermes" not in path] == ["platforms/registry.py"]
    assert [path for path in found if "requests" in imports(found[path])] == ["platforms/http.py"]


@pytest.mark.parametrize("role", ["POSTERS", "READERS", "POLLERS", "DOWNLOADERS"])
def test_every_platform_has_every_role(role):
    assert tuple(getattr(registry, role)) == PLATFORM_NAMES


@pytest.mark.parametrize("old", MOVED)
def test_a_moved_module_keeps_its_old_name(old):
    assert importlib.import_module(old) is importlib.import_module(MOVED[old])
