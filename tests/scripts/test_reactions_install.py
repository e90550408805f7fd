"""Putting the reactions plugin into a home: by its own `install`, and by `apply`."""

import difflib
import json
import shutil
import subprocess
import sys

import pytest
from ruamel.yaml import YAML

import reaction_feedback
from reaction_feedback import PLUGIN
from teamwire.core.team import Team
from teamwire.handoffs.posting import index_for_reactions
from teamwire.protocol.records import Sent
from tests.support.teams import ROOT

CONFIGS = [
    "",
    "# only a comment",
    "---\nmodel:\n  default: x  # mine\n  plugins:\n    enabled: [nested]",
    "plugins:\nmodel: x\n",
    "plugins: {}  # none yet\nmodel: x\n",
    "plugins:\n    # which\n    disabled: [old]\n"
    "    entries:\n        mine:\n            enabled: true\n",
    "plugins:\n  enabled:\n  disabled: []\n",
    f"plugins:\n  {'#' * 80}\n  # opt-in <<: [list]\n  enabled:\n    - mine\n",
    "plugins:\n  enabled: null # none\n",
    "plugins:\n  enabled: [ ]  # none\n",
    f"plugins:\n  enabled: [mine, 'b']  # not {PLUGIN}\nother: 1\n",
    "plugins:\n  enabled: [\n    mine,\n  ]\n",
    "plugins:\n  enabled:\n  - mine\n  disabled:\n  - old\n",
    '"plugins":\n\n# odd comment\n  enabled:  # ours\n'
    f'    # - {PLUGIN}\n    - {PLUGIN}-old # why\nz: "off"',
    "prompt: |\n  plugins:\n    enabled:\n      - text\nname: café\n",
    '{"model": {"default": "é"}, "plugins": {"enabled": ["mine"]}}',
]
REFUSED = [
    (b"plugins: [mine]\n", "indented block"),
    (b"plugins: {enabled: [mine]}\n", "indented block"),
    (b"base: &b\n  enabled: [mine]\nplugins:\n  <<: *b\n", "indented block"),
    (b"plugins:\n  enabled: mine\n", "not a plain list"),
    (b"plugins:\n  enabled:\n    mine: true\n", "not a plain list"),
    (f"plugins:\n  disabled:\n    - {PLUGIN}\n".encode(), "plugins.disabled"),
    (b"plugins:\n\tenabled: []\n", "plain YAML"),
    (b"- a list\n", "plain YAML"),
    (b"a: 1\n---\nb: 2\n", "plain YAML"),
    (b'{"plugins": {"enabled": "mine"}}', "JSON"),
    ("a: 1\n".encode("utf-16"), "UTF-8"),
    pytest.param(b"#" * 2**21, "1 MiB", id="huge"),
]


def install(home):
    return reaction_feedback.main(["install", "--home", str(home)])


def parsed(text):
    return YAML(typ="safe", pure=True).load(text) or {}


@pytest.mark.parametrize(("bom", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
@pytest.mark.parametrize("text", CONFIGS)
def test_install_adds_one_item_and_keeps_the_rest(tmp_path, text, bom, newline):
    config, expected = tmp_path / "config.yaml", parsed(text)
    config.write_bytes((bom + text.replace("\n", newline)).encode())
    assert install(tmp_path) == 0
    saved = config.read_bytes().decode()
    result = parsed(saved)
    result["plugins"]["enabled"].remove(PLUGIN)
    expected["plugins"] = expected.get("plugins") or {}
    expected["plugins"]["enabled"] = expected["plugins"].get("enabled") or []
    assert result == expected
    assert saved.startswith(bom) and ("\n" not in text or "\n" not in saved.replace(newline, ""))
    assert all(line[line.index("#") :] in saved for line in text.splitlines() if "#" in line)
    lines = difflib.ndiff(text.splitlines(), saved.removeprefix(bom).splitlines())
    assert sum(line.startswith("- ") for line in lines) <= 1
    assert install(tmp_path) == 0 and config.read_bytes().decode() == saved


@pytest.mark.parametrize(("saved", "cause"), REFUSED)
def test_a_config_that_it_cannot_edit_safely_is_left_alone(tmp_path, capsys, saved, cause):
    (tmp_path / "config.yaml").write_bytes(saved)
    assert install(tmp_path) == 2
    assert cause in capsys.readouterr().err and (tmp_path / "config.yaml").read_bytes() == saved


def test_it_installs_when_copied_alone_with_no_packages(tmp_path):
    script, home, config = (
        shutil.copy(ROOT / "reaction_feedback.py", tmp_path),
        tmp_path / ".hermes",
        tmp_path / "dot",
    )

    def run():
        command = [sys.executable, "-IS", script, "install"]
        return subprocess.run(command, env={"HOME": str(tmp_path)}, capture_output=True, text=True)

    missing = run()
    assert missing.returncode == 2 and "--home" in missing.stderr and not home.exists()
    home.mkdir()
    config.touch(0o600)
    (home / "config.yaml").symlink_to(config)
    assert run().returncode == 0
    assert (
        parsed(config.read_text()) == {"plugins": {"enabled": [PLUGIN]}}
        and config.stat().st_mode & 0o777 == 0o600
    )
    assert parsed((home / "plugins" / PLUGIN / "plugin.yaml").read_text())["name"] == PLUGIN
    assert (home / "plugins" / PLUGIN / "__init__.py").read_bytes() == (
        ROOT / "reaction_feedback.py"
    ).read_bytes()


def test_remove_undoes_apply_and_keeps_an_earlier_install(site):
    site.put("oak", "config.yaml", "model: x\n")
    assert install(site.home("oak")) == 0
    alone = site.snapshot(site.home("oak"))
    site.run("apply")
    for name in "oak", "pine":
        assert site.config(name)["plugins"]["enabled"].count(PLUGIN) == 1
        assert (
            parsed((site.home(name) / "plugins" / PLUGIN / "plugin.yaml").read_text())["name"]
            == PLUGIN
        )
    site.run("remove")
    assert site.snapshot(site.home("oak")) == alone and site.snapshot(site.home("pine")) == {}


def test_the_senders_index_of_handoffs_is_bounded(team):
    oak, session = (
        Team(team.env, "oak"),
        {"chat_id": "42", "user_id": "42", "user_name": "not kept"},
    )
    message = {"kind": "request", "to": "pine", "at": 5, "text": "x" * 999, "session": session}
    oak.store.root.mkdir(parents=True)
    for number in range(600):
        index_for_reactions(oak, Sent.from_dict(message | {"message_ids": [str(number)]}))
    assert 200 <= len(list((oak.store.root / "posted").iterdir())) <= 250
    assert json.loads((oak.store.root / "posted/599.json").read_text()) == {
        "format": 1,
        "group": str(team.chat.group_id),
        "origin": {"chat_id": "42", "thread_id": None, "user_id": "42"},
        "kind": "request",
        "to": "pine",
        "at": 5,
        "text": "x" * 200,
    }
