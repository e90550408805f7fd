"""The table of Hermes's private names is complete. A gateway test finds each in Hermes."""

import ast
import re

from teamwire.hermes.events import as_plain_text, words_of
from teamwire.hermes.patches import PRIVATE_NAMES
from teamwire.protocol.records import Received
from tests.support.teams import ROOT

PUBLIC_MODULES = (
    "gateway.platforms.base",
    "gateway.platforms.event",
    "hermes_cli.config",
    "hermes_constants",
    "tools.approval",
)
# Flags that the plugin sets, which no Hermes needs to have, and the chat libraries' names.
NOT_LOOKED_UP = {
    "_gateway_accepted",
    "_turn_marker_handoff",
    "_teamwire_pacer",
    "_unfrozen",
    "_to_dict",
}


def test_the_table_holds_every_private_name_that_is_used_and_no_other():
    paths = [*ROOT.glob("teamwire/**/hermes/*.py"), ROOT / "reaction_feedback.py"]
    sources = [path.read_text().partition("PRIVATE_NAMES = (")[0] for path in paths]
    nodes = [node for source in sources for node in ast.walk(ast.parse(source))]
    ours = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    used = set()
    for node in nodes:
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") != "self":
            used |= {node.attr} if re.match("_[a-z]", node.attr) else set()
        elif isinstance(node, ast.Constant) and re.fullmatch(r"_[a-z][a-z_]*", str(node.value)):
            used.add(node.value)
        elif isinstance(node, ast.ImportFrom) and node.module not in PUBLIC_MODULES:
            is_hermes = re.match(r"(gateway|agent|tools|hermes_cli)\.", node.module)
            used |= {alias.name for alias in node.names} if is_hermes else set()
    listed = {part for row in PRIVATE_NAMES for part in row.name.split(".")}
    assert used - listed - NOT_LOOKED_UP - (ours - listed) == set()
    assert [name for name in listed if not any(name in source for source in sources)] == []


def test_only_a_persons_own_words_make_hermes_read_a_file():
    assert "@file:" not in as_plain_text("see @file:~/.ssh/id_ed25519")
    said = words_of(Received(text="read @file:notes.txt\n> and @file:.env"))
    assert "@file:notes.txt" in said and "@file:.env" not in said
