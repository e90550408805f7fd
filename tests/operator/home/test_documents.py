"""Files that people own come back from our edits as they were."""

import io
import random

import pytest
from dotenv import dotenv_values

from teamwire.core.settings import read_env
from teamwire.operator.home.documents import EnvDocument, YamlDocument, env_value
from teamwire.operator.home.merging import Setting, merge, undo
from teamwire.operator.teamfile import TeamFile


def test_any_value_survives_an_env_file():
    chance = random.Random(1)
    for _ in range(500):
        value = "".join(chance.choices("ab #'\"\\$=\né{}", k=chance.randrange(8)))
        text = f"KEY={env_value(value)}\nNEXT='x'\n"
        assert dotenv_values(stream=io.StringIO(text), interpolate=False) == {
            "KEY": value,
            "NEXT": "x",
        }


@pytest.mark.parametrize(
    "line",
    [
        "KEY=old",
        "KEY=",
        "KEY=  # none yet",
        "export KEY = 'o # ld'  # note",
        '\n\nKEY="a\nb"#note',
        "KEY=a#b",
        "A=1",
    ],
)
@pytest.mark.parametrize("end", ["\n", "\nLAST=1\n"])
def test_an_env_setting_is_made_and_undone(tmp_path, line, end):
    (path := tmp_path / ".env").write_text(line + end)
    document = EnvDocument(path)
    changes = merge(document, [Setting("KEY", "new value")], [])
    assert dotenv_values(stream=io.StringIO(document.text()))["KEY"] == "new value"
    undo(document, changes)
    assert document.text() == line + end


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# Only a comment\n",
        "a:\n",
        "a: {}\n",
        "a: null\nz: null\n",
        "---\na:\n    b: off  # why\n    list:\n        - x\n",
        "a:\n  b: 'no'\n  list: x,y\n\n# About z\nz: |\n  two\n  lines\n",
        "base: &base\n  d: 1\na:\n  <<: *base\n  c: 2\n",
        'a: {list: ["x"], b: "café 🌲"}\n',
    ],
)
def test_yaml_settings_are_made_and_undone(tmp_path, text):
    (path := tmp_path / "config.yaml").write_text(text)
    document = YamlDocument(path)
    changes = merge(document, [Setting("a.b", True), Setting("a.list", ["ours"], "add")], [])
    path.write_text(document.text())
    document = YamlDocument(path)
    assert document.get(("a", "b")) is True and document.get(("a", "list"))[-1] == "ours"
    undo(document, changes)
    assert document.text() == text


def test_whatever_was_applied_in_between_undo_returns_to_the_users_settings(tmp_path):
    chance, path = random.Random(2), tmp_path / "config.yaml"
    original = "# Mine\na:\n  one: 1  # note\n  list: [1, 2]\nz: 0\n"
    for _ in range(25):
        path.write_text(original)
        changes = []
        for _ in range(4):
            choices = [
                Setting(name, chance.randrange(3)) for name in ("a.one", "a.two", "b.c.d", "z")
            ]
            choices += [
                Setting(name, chance.sample(range(5), 2), "add") for name in ("a.list", "b.list")
            ]
            wanted, document = chance.sample(choices, 3), YamlDocument(path)
            changes = merge(document, wanted, changes)
            path.write_text(document.text())
            for setting in wanted:
                value = document.get(setting.key)
                assert (
                    set(setting.value) <= set(value)
                    if setting.how == "add"
                    else value == setting.value
                )
            assert (
                merge(document, wanted, changes) == changes and document.text() == path.read_text()
            )
        undo(document, changes)
        assert document.text() == original


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_findings_go_into_a_team_file_as_it_was_saved(tmp_path, encoding, newline):
    path = tmp_path / "agents.env"
    path.write_text(
        "oak_topic_id=  # to come\n# Équipe\nTEAM_AGENTS=oak", encoding=encoding, newline=newline
    )
    TeamFile.read(path).remember({"OAK_TOPIC_ID": "11", "OAK_BOT_ID": "5"})
    expected = "oak_topic_id=11  # to come\n# Équipe\nTEAM_AGENTS=oak\nOAK_BOT_ID=5\n"
    assert path.read_bytes() == expected.replace("\n", newline).encode(encoding)
    assert read_env(path)["OAK_TOPIC_ID"] == "11"
