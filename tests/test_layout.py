"""The shape of the package: which part may know of which."""

import ast
import re

import pytest

from teamwire.core.settings import PLATFORM_NAMES
from teamwire.hosts.hermes.platforms import ADAPTER_SETTINGS
from teamwire.hosts.hermes.plugin.gates import GATES
from teamwire.platforms import registry
from teamwire.platforms.setups import SETUPS
from tests.teams import ROOT
from tools.build_scripts import joined_scripts

# Each may import from those before it.
LAYERS = [
    "core",
    "protocol",
    "setup",
    "platforms",
    "journal",
    "posting",
    "attachments",
    "fetching",
    "sender",
    "forwarding",
    "withdrawing",
    "inbox",
    "verdicts",
    "people",
    "guard",
    "mailbox",
    "pacing",
    "agent",
    "hosts",
    "scripts",
]
OPERATORS_SIDE = ["operator", "demo"]  # these come last, and use each other
HANDOFF_CODE = ["*.py", "protocol/*.py", "agent/*.py", "hosts/command/*.py", "hosts/listening/*.py"]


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


def test_a_platform_is_named_only_in_its_folder_and_in_tables():
    tables = {
        "core/settings.py",
        "platforms/registry.py",
        "platforms/setups.py",
        "operator/report/formats.py",
        "hosts/hermes/platforms.py",
        "hosts/hermes/plugin/gates.py",
        "hosts/hermes/plugin/patches.py",
    }
    found = sources("*.py", "[!d]*/**/*.py")  # the demo has the stand-in services
    for name in PLATFORM_NAMES:
        naming = {path for path, source in found.items() if f'"{name}"' in source}
        assert {path for path in naming if not path.startswith(f"platforms/{name}/")} <= tables


def test_only_the_table_of_hosts_imports_one():
    for path, source in sources("**/*.py").items():
        knows_hermes = any(name.startswith("teamwire.hosts.hermes") for name in imports(source))
        assert not knows_hermes or path.startswith("hosts/hermes/") or path == "hosts/setups.py"


@pytest.mark.parametrize(
    ("sign", "callers"),
    [
        (r"import requests", ["platforms/http.py"]),
        (r"subprocess\.(run|Popen)\(", ["core/processes.py", "operator/supervisor.py"]),
        (r"utf-16-be", ["core/text.py"]),
        (r"unittest", []),
    ],
)
def test_plumbing_has_one_home(sign, callers):
    found = sources("*.py", "[!d]*/**/*.py")
    assert sorted(path for path in found if re.search(sign, found[path])) == callers


@pytest.mark.parametrize("role", ["POSTERS", "READERS", "POLLERS", "DOWNLOADERS"])
def test_every_platform_has_every_role(role):
    tables = getattr(registry, role), SETUPS, ADAPTER_SETTINGS, GATES
    assert {tuple(table) for table in tables} == {PLATFORM_NAMES}
