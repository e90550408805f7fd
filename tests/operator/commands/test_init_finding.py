"""`init` works out from the tokens what it can: names, roles, the chat and its owner."""

import io
import re
import sys
import threading

import pytest
import requests

from teamwire.core.settings import read_env
from teamwire.operator import roster
from teamwire.operator.cli import main
from teamwire.operator.commands.init import _choose
from teamwire.operator.platforms import telegram
from teamwire.operator.platforms.interface import Chat, Search
from teamwire.testing.discord import FakeDiscord, Permission
from teamwire.testing.telegram import FakeTelegram
from teamwire.testing.telegram_group import OWNER_ID

BOTS = "agent_watch", "agent_design", "agent_code", "agent_test"


@pytest.fixture
def new(bare_site, monkeypatch):
    """Four bots that are in no group yet."""
    monkeypatch.setattr(telegram, "READER_SECONDS", 0.5)
    with FakeTelegram() as chat:
        yield with_bots(bare_site, chat)


def with_bots(site, chat):
    site.chat, site.bots = chat, {name: chat.add_bot(name) for name in BOTS}
    for bot in site.bots.values():
        bot.member = False
    (site.root / "tokens").write_text("\n".join(bot.token for bot in site.bots.values()))
    return site


def init(site, *flags):
    tokens = str(site.root / "tokens")
    return site.run("init", "--tokens", tokens, "--api-url", site.chat.url, *flags)


def test_it_links_the_bots_waits_for_all_and_takes_no_update(new):
    output = init(new)
    assert "https://t.me/agent_code_bot?startgroup&admin=manage_topics" in output
    assert "agent-watch   dispatcher, on hermes; the others talk only to it" in output
    assert "agent-test    tester" in output and "init` again, which finds" in output
    assert "Waiting" not in output, "it waits only on a terminal, or with --wait"

    *early, late = new.bots.values()
    for bot in early:
        new.chat.admit(bot)
    assert "Team still lacks the bot of agent-test" in new.run("init")
    new.chat.admit(late)
    new.chat.migrate()
    assert "Next, run" in new.run("init")
    team = read_env(new.file)
    assert team["TELEGRAM_GROUP_ID"] == str(new.chat.group_id)
    assert team["TEAM_HUMANS"] == str(OWNER_ID)
    assert [len(bot.updates) for bot in new.bots.values()] == [1] * 4
    assert "exists already" in new.refuses("init")
    assert "BotFather's Mini App" in new.run("apply")


def test_a_token_that_is_refused_is_named_by_its_place(new):
    tokens = new.root / "tokens"
    tokens.write_text(f"{tokens.read_text()}\n7000000099:AAunknownAAunknown")
    output = new.refuses("init", "--tokens", str(tokens), "--api-url", new.chat.url, expect=3)
    assert "does not accept token 5" in output and "NEW_BOT_TOKEN" not in output


def test_a_bot_whose_name_no_agent_can_have_gets_a_plain_one(new):
    bots = [new.chat.add_bot(name) for name in ("team", "coder")]
    (new.root / "tokens").write_text("\n".join(bot.token for bot in bots))
    init(new)
    assert read_env(new.file)["TEAM_AGENTS"] == "agent1,coder"


@pytest.mark.parametrize(
    ("count", "keys"), [(1, ["TEAM"]), (4, ["OAK", "PINE", "ELM", "ASH"])], ids=["one", "each"]
)
def test_a_second_run_fills_the_blanks_and_changes_no_value(new, count, keys):
    new.run("init", "--humans", "7")
    tokens = [bot.token for bot in new.bots.values()]
    (new.root / "tokens").write_text("\n".join(tokens[:count]))
    assert "fill in TELEGRAM_GROUP_ID your" in init(new, "--hosts", "elm:codex", "--hub", "oak")
    team, before = read_env(new.file), new.file.read_text()
    assert [team[f"{key}_BOT_TOKEN"] for key in keys] == tokens[:count]
    assert team["ELM_HOST"] == "codex"

    group = f"--group={new.chat.group_id}"
    for flag, key in ("--humans=8", "TEAM_HUMANS"), ("--agents=a,b", "TEAM_AGENTS"):
        assert f"It holds another {key}." in new.refuses("init", group, flag)
    (new.root / "tokens").write_text("\n".join(reversed(tokens)))
    refusal = new.refuses("init", group, "--tokens", str(new.root / "tokens"))
    assert f"It holds another {keys[0]}_BOT_TOKEN" in refusal
    assert new.file.read_text() == before
    assert "Next, run" in new.run("init", group)


def test_a_bot_that_something_else_reads_is_never_polled(new):
    polled, hooked, *others = new.bots.values()
    hooked.webhook_url = "https://example.org/hook"
    for bot in others:
        bot.member = True
    new.chat.admit(polled)
    new.chat.admit(hooked)
    url = f"{new.chat.url}/bot{polled.token}/getUpdates"
    reader = threading.Timer(0.2, requests.get, [url, {"offset": 2}], {"timeout": 10})
    reader.start()
    assert "give the group with --group" in init(new)
    reader.join()
    assert [method for _, method, _ in new.chat.calls].count("getUpdates") == 1, "the reader's"

    new.run("init", f"--group={new.chat.group_id}")
    assert read_env(new.file)["TEAM_HUMANS"] == str(OWNER_ID)


def test_on_discord_it_finds_the_only_channel_or_lists_them(bare_site):
    with FakeDiscord() as chat:
        site = with_bots(bare_site, chat)
        output = init(site, "--platform", "discord")
        assert output.count("discord.com/oauth2/authorize") == 4 and "No server has" in output
        for bot in site.bots.values():
            bot.member = True
        site.run("init")
        assert read_env(site.file)["DISCORD_CHANNEL_ID"] == chat.channel_id
        site.run("apply")

        site.file.unlink()
        other = chat.create_channel("random")
        assert f"2. #random of Team ({other})" in init(site, "--platform", "discord")
        assert not read_env(site.file)["DISCORD_CHANNEL_ID"]


@pytest.mark.parametrize(("hint", "is_taken"), [("", True), ("Some are hidden.", False)])
def test_the_only_chat_in_sight_is_not_taken_unasked_if_others_may_be_hidden(
    monkeypatch, hint, is_taken
):
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n"))
    sys.stdin.isatty = lambda: True
    assert bool(_choose(Search([Chat("1", "#general")], hint))) == is_taken


def test_on_discord_it_says_how_to_reach_a_hidden_channel(bare_site):
    with FakeDiscord() as chat:
        site = with_bots(bare_site, chat)
        for bot in site.bots.values():
            bot.member = True
        chat.overwrite(chat.guild_id, deny=Permission.VIEW_CHANNEL)
        output = init(site, "--platform", "discord")
        assert "Edit Channel, Permissions" in output and "#team" not in output
        for bot in site.bots.values():
            chat.overwrite(bot.id, allow=Permission.VIEW_CHANNEL)
        assert "The team meets in #team" in site.run("init")


@pytest.mark.parametrize(
    ("username", "name", "role"),
    [
        ("Agent_Watch_Bot", "agent-watch", "dispatcher"),
        ("code_test_bot", "code-test", "tester"),
        ("Claude Code", "claude-code", "programmer"),
        ("latest2bot", "latest2", ""),
    ],
)
def test_a_bots_name_suggests_its_agents(username, name, role):
    assert (roster.name_for_bot(username), roster.guess_role(name)) == (name, role)


def test_an_installed_command_finds_the_one_team_from_any_folder(site, monkeypatch, capsys):
    site.run("apply")
    monkeypatch.chdir(site.home("oak"))
    assert main(["status"]) == 2, "a checkout keeps to its own"
    monkeypatch.setattr(sys, "argv", [str(site.root / "bin/teamwire")])
    assert main(["status"]) == 0 and "pine" in capsys.readouterr().out

    assert main(["init", "--env", "second.env"]) == 0
    assert main(["status"]) == 2
    assert f"--env {site.file}\n" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "agents"), [([], "oak,pine,elm,ash"), (["--agents", "hub,coder"], "hub,coder")]
)
def test_one_token_serves_a_whole_team(new, monkeypatch, flags, agents):
    monkeypatch.setattr(telegram, "READER_SECONDS", 0)
    bot = new.bots["agent_code"]
    (new.root / "tokens").write_text(bot.token)
    output = init(new, *flags)
    assert re.findall(r"^  (\d)\. ", output, re.M) == list("12345")
    assert output.count("?startgroup") == 1 and "fill in TELEGRAM_GROUP_ID, TEAM_HUMANS " in output
    new.chat.admit(bot)
    assert "Next, run" in new.run("init")
    team = read_env(new.file)
    assert (team["TEAM_AGENTS"], team["TEAM_BOT_TOKEN"]) == (agents, bot.token)
    assert "BotFather" not in new.run("apply") and len(bot.updates) >= 1
