"""`apply` reads a value of the user's as Hermes does, or stops. It hides and weakens none."""

import json
import random
import subprocess

import pytest

from teamwire.operator.home.documents import EnvDocument, YamlDocument
from teamwire.operator.home.merging import Setting, items, merge, undo
from teamwire.testing.discord import FakeDiscord
from tests.support.hermes import HERMES, IS_NEWER, needs_hermes

OFF = ["browser", "terminal", "web"]
AS_TEXT = """agent:\n  disabled_toolsets: '["browser","terminal","web"]'\n"""
SPOILED = ['["browser"', '"terminal"', '"web"]', "clarify"]


def disabled(site):
    return set(site.config("oak")["agent"]["disabled_toolsets"])


@pytest.mark.parametrize(
    "written",
    [
        """'["browser","terminal","web"]'""",
        """" ['browser', 'terminal', 'web',] \"""",
        """'["browser", "terminal", "web", "clarify"]'""",
        """>\n    ["browser",\n    "terminal", "web"]""",
        "browser, terminal,web",
        "!!set {browser, terminal, web}",
    ],
)
def test_disabled_toolsets_stay_disabled(site, written):
    site.put("oak", "config.yaml", f"agent:\n  disabled_toolsets: {written}\n")
    before = site.config("oak")
    site.run("apply")
    assert disabled(site) == {*OFF, "clarify"}
    assert "Nothing to change" in site.run("apply")
    site.run("remove")
    assert site.config("oak") == before


def test_a_spoiled_list_is_repaired_in_a_clone_that_has_no_record(site):
    site.put("oak", "config.yaml", f"agent:\n  disabled_toolsets: {json.dumps(SPOILED)}\n")
    site.run("apply")
    assert disabled(site) == {*OFF, "clarify"}


def test_any_list_held_as_text_keeps_its_items(tmp_path):
    chance, path = random.Random(3), tmp_path / "config.yaml"
    for _ in range(100):
        names = ["a,b", "café", "it is", "no", "7", "[draft]", "users'"]
        theirs = chance.sample(names, chance.randrange(4))
        text = chance.choice([json.dumps, repr])(theirs)
        path.write_text(f"list: {json.dumps(text)}\n")
        document = YamlDocument(path)
        changes = merge(document, [Setting("list", ["ours"], "add")], [])
        assert document.get(("list",)) == [*theirs, "ours"]
        assert merge(document, [Setting("list", ["ours"], "add")], changes) == changes
        undo(document, changes)
        assert document.get(("list",)) == text


def spoil_as_the_release_did(site, file, name, original, spoiled):
    record_file = site.home("oak") / "teamwire-setup.json"
    record = json.loads(record_file.read_text())
    document = (EnvDocument if file == ".env" else YamlDocument)(site.home("oak") / file)
    document.set(tuple(name.split(".")), spoiled)
    document.file.path.write_text(document.text())
    [change] = [change for change in record["changes"][file] if change["name"] == name]
    change |= {"before": original, "after": document.get(tuple(name.split(".")))}
    record_file.write_text(json.dumps(record))


@pytest.mark.parametrize("added_since", [[], ["memory"]])
def test_a_list_that_the_release_spoiled_is_repaired(site, added_since):
    config = site.put("oak", "config.yaml", AS_TEXT)
    site.put("oak", ".env", 'TELEGRAM_ALLOWED_USERS=["7","8"]\n')
    site.run("apply")
    was = """value: '["browser","terminal","web"]'\n"""
    spoil_as_the_release_did(site, "config.yaml", "agent.disabled_toolsets", was, SPOILED)
    people = '["7","8"]'
    spoil_as_the_release_did(site, ".env", "TELEGRAM_ALLOWED_USERS", people, f"{people},42,43")
    document = YamlDocument(config)
    document.set(("agent", "disabled_toolsets"), SPOILED + added_since)
    config.write_text(document.text())

    assert "agent.disabled_toolsets" in site.run("check", expect=1)
    assert "agent.disabled_toolsets" in site.run("apply")
    assert disabled(site) == {*OFF, *added_since, "clarify"}
    assert site.env("oak")["TELEGRAM_ALLOWED_USERS"] == "7,8,42,43"
    site.run("remove")
    assert {*items(site.config("oak")["agent"]["disabled_toolsets"])} == {*OFF, *added_since}


@pytest.mark.parametrize(
    ("file", "text", "words"),
    [
        ("config.yaml", "agent:\n  disabled_toolsets: '[web, browser'", "line 2, `agent.disabled"),
        ("config.yaml", "\nagent:\n  disabled_toolsets: ${OFF}", "line 3, `agent.disabled"),
        ("config.yaml", "agent:\n  disabled_toolsets: {web, browser}", "line 2, `agent.disabled"),
        ("config.yaml", "plugins:\n  enabled: '[\"mine\"]'", "line 2, `plugins.enabled`"),
        ("config.yaml", "telegram: &chat\n  require_mention: true\nslack: *chat", "`slack."),
        (
            "config.yaml",
            "telegram: {allow_from: &p [7]}\nslack: {allow_from: *p}",
            "line 2, `slack",
        ),
        ("config.yaml", "model: {api_key: !secret sk-secret}", "plain YAML"),
        (".env", "A=1\n\nTELEGRAM_ALLOWED_USERS=[7,8\n", "line 3, `TELEGRAM_ALLOWED_USERS`"),
    ],
)
def test_what_would_come_to_mean_something_else_stops_it(site, file, text, words):
    site.put("elm", file, text)
    output = site.refuses("apply")
    assert words in output and str(site.home("elm") / file) in output and "sk-secret" not in output


@pytest.mark.parametrize("limit", ["-1", "24:00:00", "${PATIENCE}", "'9000'"])
def test_a_longer_limit_stays_however_it_is_written(site, limit):
    config = site.put("oak", "config.yaml", f"agent:\n  gateway_timeout: {limit}\n")
    site.run("apply")
    assert f"gateway_timeout: {limit}\n" in config.read_text()


def test_a_list_of_channels_is_joined_wherever_it_stands(bare_site):
    site = bare_site
    with FakeDiscord() as chat:
        thread = str(chat.create_thread("oak"))
        lines = f"DISCORD_CHANNEL_ID={chat.channel_id}", f"DISCORD_API_URL={chat.url}"
        site.write_team(chat, "TEAM_PLATFORM=discord", f"OAK_TOPIC_ID={thread}", *lines)
        site.put("oak", "config.yaml", "discord:\n  free_response_channels: '5'\n")
        site.run("apply")
    assert site.config("oak")["discord"]["free_response_channels"] == ["5", thread]
    assert site.env("oak")["DISCORD_FREE_RESPONSE_CHANNELS"] == f"5,{thread}"


WHAT_HERMES_READS = """
import json, os
from dotenv import load_dotenv
load_dotenv(os.environ["HERMES_HOME"] + "/.env")
from gateway.config import Platform, load_gateway_config
from hermes_cli.config import load_config
from hermes_cli.tools_config import _get_platform_tools
from plugins.platforms.telegram.adapter import TelegramAdapter

telegram = load_gateway_config().platforms[Platform.TELEGRAM]
adapter = TelegramAdapter(telegram)
print(json.dumps({
    "toolsets": sorted(_get_platform_tools(load_config(), "telegram")),
    "chats": sorted(adapter._telegram_allowed_chats()),
    "ignored": sorted(adapter._telegram_ignored_threads()),
    "topics": sorted(adapter._telegram_allowed_topics()),
    "admins": sorted(map(str, telegram.extra["allow_admin_from"])),
    "people": sorted(os.environ["TELEGRAM_ALLOWED_USERS"].split(",")),
}))
"""
NESTED = """\
platforms:
  telegram:
    allowed_chats: [-5]
    ignored_threads: [6]
    allow_from: [7]
    extra:
      allow_admin_from: [8]
"""


@needs_hermes
def test_hermes_still_heeds_what_the_user_had_set(site):
    def as_hermes_reads_it():
        env = {"HOME": str(site.root), "HERMES_HOME": str(site.home("oak"))}
        command = [HERMES.with_name("python"), "-c", WHAT_HERMES_READS]
        said = subprocess.check_output(command, env=env, cwd=site.root)
        return json.loads(said.splitlines()[-1])

    site.put("oak", "config.yaml", AS_TEXT + NESTED)
    token = site.bots["oak"].token
    site.put("oak", ".env", f"TELEGRAM_BOT_TOKEN={token}\nTELEGRAM_ALLOWED_TOPICS=9\n")
    site.add("OAK_TOPIC_ID=91")
    before = as_hermes_reads_it()
    assert (before["chats"], before["ignored"], before["people"]) == (["-5"], [6], ["7"])
    assert set(OFF).isdisjoint(before["toolsets"]) == IS_NEWER  # 0.19 reads no list from text
    site.run("apply")
    assert as_hermes_reads_it() == before | {
        "toolsets": sorted({*before["toolsets"], "teamwire"} - {*OFF, "clarify"}),
        "topics": ["9", "91"],
        "admins": ["42", "43", "8"],
        "people": ["42", "43", "7"],
    }
    assert "Nothing to change" in site.run("apply")
