"""Setting up and checking a team behind one bot, while no switchboard runs."""

import re
import threading
from contextlib import suppress

import pytest
import requests

from teamwire.core.settings import read_env
from teamwire.operator.commands import apply
from teamwire.operator.home.contents import library, plan_home
from teamwire.operator.platforms import one_bot
from teamwire.testing.telegram import FakeTelegram
from tests.operator.test_people_topic import without_library

OWN = "scripts/agents.env"
NAMES = ("oak", "pine", "elm")


@pytest.fixture
def site(bare_site, monkeypatch):
    without_library(monkeypatch)
    monkeypatch.setattr(one_bot, "RIVAL_SECONDS", 0)
    with FakeTelegram() as chat:
        bot = chat.add_bot("crew")
        bot.privacy, bot.bot_to_bot = True, False
        bare_site.chat, bare_site.bot, bare_site.bots = chat, bot, {"crew": bot}
        bare_site.add(
            "TEAM_AGENTS=oak,pine,elm",
            "TEAM_HUB=oak",
            "TEAM_HUMANS=42",
            f"TEAM_BOT_TOKEN={bot.token}",
            f"TELEGRAM_GROUP_ID={chat.group_id}",
            f"TELEGRAM_API_URL={chat.url}",
        )
        bare_site.file.chmod(0o600)
        yield bare_site


def holders(site, token):
    return [path for path, data in site.snapshot().items() if data and token.encode() in data]


def test_each_home_gets_a_made_up_bot_and_none_the_real_token(site):
    site.put("oak", ".env", f"TELEGRAM_BOT_TOKEN={site.bot.token}\n")
    site.refuses("apply", "--dry-run", expect=0)
    output = site.run("apply")
    assert "Privacy" not in output and "Bot-to-Bot" not in output
    assert holders(site, site.bot.token) == [site.file]
    assert [topic.name for topic in site.chat.topics.values()] == [*NAMES, "Tasks"]

    for name in NAMES:
        own = site.env(name, OWN)
        token = own[f"{name.upper()}_BOT_TOKEN"]
        assert site.env(name)["TELEGRAM_BOT_TOKEN"] == token and len(holders(site, token)) == 4
        assert own["PINE_BOT_ID"] == site.env("pine")["TELEGRAM_BOT_TOKEN"].partition(":")[0]
        assert own["TELEGRAM_API_URL"].startswith("http://127.0.0.1:")
        assert own["TELEGRAM_API_URL"] != site.chat.url
        extra = site.config(name)["platforms"]["telegram"]["extra"]
        assert extra["base_url"] == f"{own['TELEGRAM_API_URL']}/bot"
    assert not [key for key in read_env(site.file) if key.endswith(("BOT_ID", "USERNAME"))]
    assert "Nothing to change" in site.refuses("apply", expect=0)


def test_an_agent_that_has_read_the_team_file_cannot_send_the_token(site, monkeypatch):
    monkeypatch.setattr("teamwire.operator.home.contents.library", library)
    site.run("apply")
    for what in [f"It is {site.bot.token}"], ["Look", "--attach", str(site.file)]:
        sent = site.script("oak", "send_to_pine.sh", *what)
        assert sent.code == 3 and "Refused" in sent.output and site.bot.token not in sent.output


def test_homes_that_are_up_to_date_are_planned_once(site, monkeypatch):
    site.run("apply")
    planned = []
    monkeypatch.setattr(apply, "plan_home", lambda one: planned.append(one.name) or plan_home(one))
    site.run("apply")
    assert planned == list(NAMES)


def test_a_renamed_agent_keeps_its_made_up_bot(site):
    site.run("apply")
    token = site.env("pine")["TELEGRAM_BOT_TOKEN"]
    site.run("rename", "pine", "fir")
    assert site.env("pine", OWN)["FIR_BOT_TOKEN"] == token and token not in site.file.read_text()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("TEAM_PLATFORM=discord", "works only on Telegram"),
        ("TEAM_LOCAL_AGENTS=oak", "only one machine, which leaves out pine and elm"),
        ("PINE_BOT_TOKEN=7:abc", "beside PINE_BOT_TOKEN"),
        ("ELM_TOOLKIT=no", "with Teamwire, which leaves out elm"),
    ],
)
def test_what_cannot_go_with_one_bot(site, line, cause):
    site.add(line)
    output = site.refuses("apply")
    assert cause in output and "delete TEAM_BOT_TOKEN, and give each agent a bot" in output


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("admin", False, "not an admin of the group"),
        ("webhook_url", "https://example.org/secret", "Stop that program, or make a new bot"),
        ("token", "1:other", "does not accept TEAM_BOT_TOKEN"),
    ],
)
def test_a_bot_that_cannot_serve(site, field, value, words):
    site.run("apply")
    setattr(site.bot, field, value)
    for output in site.refuses("apply", expect=3), site.run("check", expect=1):
        assert output.count(words) == 1 and "secret" not in output


def test_a_bot_that_another_program_polls_is_refused(site, monkeypatch):
    monkeypatch.setattr(one_bot, "RIVAL_SECONDS", 20)
    site.chat.longest_poll = 20
    site.bot.updates.clear()
    is_over = threading.Event()

    def poll():
        while not is_over.wait(0.05):
            with suppress(requests.Timeout):
                url = f"{site.chat.url}/bot{site.bot.token}/getUpdates"
                requests.post(url, json={"timeout": 1}, timeout=0.2)

    rival = threading.Thread(target=poll)
    rival.start()
    try:
        assert "Another program polls" in site.refuses("apply", expect=3)
    finally:
        is_over.set()
        rival.join()


def test_a_bot_that_the_users_own_hermes_runs_is_refused(site):
    (site.root / ".hermes").mkdir()
    (site.root / ".hermes/.env").write_text(f"TELEGRAM_BOT_TOKEN={site.bot.token}\n")
    assert f"the Hermes in {site.root}/.hermes polls" in site.refuses("apply")


def test_only_the_tokens_say_which_way_a_team_runs(site):
    """Oak's bot was the user's before there was a team, and then becomes the whole team's."""
    bots = {"oak": site.bot, "pine": site.chat.add_bot("pine"), "elm": site.chat.add_bot("elm")}
    site.put("pine", ".env", f"TELEGRAM_BOT_TOKEN={bots['pine'].token}\n")
    several = ["TEAM_BOT_TOKEN=", *(f"{name}_BOT_TOKEN={bot.token}" for name, bot in bots.items())]
    site.add(*several)
    site.run("apply")
    before = {name: (site.env(name), site.env(name, OWN), site.config(name)) for name in NAMES}

    site.add(f"TEAM_BOT_TOKEN={site.bot.token}", *(f"{name}_BOT_TOKEN=" for name in NAMES))
    site.run("apply")
    assert holders(site, site.bot.token) == [site.file] and len(site.chat.topics) == 4
    assert site.env("oak", OWN)["PINE_USERNAME"] != bots["pine"].username
    assert "getUpdates" not in [method for _, method, _ in site.chat.calls], "oak may still poll"

    site.add(*several)
    site.run("apply")
    assert {one: (site.env(one), site.env(one, OWN), site.config(one)) for one in NAMES} == before


def test_check_tells_of_the_switchboard_and_of_a_topic_that_no_probe_reaches(site):
    site.run("apply")
    site.chat.delete_topic(int(read_env(site.file)["PINE_TOPIC_ID"]))
    output = site.run("check", "--live", expect=1)
    assert "switchboard is not running" in output and "delete PINE_TOPIC_ID" in output
    assert "@crew_bot is an admin" in output and not re.search("(?i)privacy|bot-to-bot", output)
    assert site.env("oak", OWN)["OAK_USERNAME"] not in output
