"""A team that has a mailbox and no chat."""

import json

from tests.operator.test_people_topic import without_library


def test_it_is_set_up_with_no_token_and_its_agents_exchange_a_letter(bare_site):
    site = bare_site
    site.add("TEAM_AGENTS=oak,pine", "TEAM_HUB=oak", "TEAM_MAILBOX=letters", "PINE_HOST=command")
    site.add("PINE_COMMAND=/bin/cat")
    site.file.chmod(0o600)
    output = site.run("apply")
    assert "TEAM_HUMANS" not in output and "--live" not in output and "plugin" not in output
    assert "Nothing to change" in site.run("apply")
    [job] = json.loads((site.home("oak") / "cron/jobs.json").read_text())["jobs"]
    assert job["deliver"] == "local"
    soul = (site.home("oak") / "SOUL.md").read_text()
    assert "agent_mailbox.py send" in soul and "send_to" not in soul and "person:" not in soul

    (letter := site.root / "letter.md").write_text("Is the page ready?")
    send = "agent_mailbox.py", "send", "oak", "--topic", "page", "--file", str(letter)
    assert site.script("pine", "run.sh", *send).code == 0
    assert "Is the page ready?" in site.script("oak", "run.sh", "mailbox_gate.py").output

    output = site.run("check", expect=1)
    assert "no letter wakes it" in output and "1 fault, no warnings" in output
    assert "only a mailbox" in site.refuses("check", "--live")
    for command in ["status"], ["pause"], ["resume"], ["cancel", "--all"], ["ask", "A page"]:
        assert "only a mailbox" in site.run(*command, expect=2)


def test_an_agent_is_added_with_no_token(bare_site, monkeypatch):
    without_library(monkeypatch)
    bare_site.add("TEAM_AGENTS=oak", "TEAM_MAILBOX=letters")
    assert "needs no --tokens" in bare_site.refuses("add", "fir", "--tokens", "token.txt")
    bare_site.run("add", "fir:tester")
    assert bare_site.env("fir", "scripts/agents.env")["TEAM_AGENTS"] == "oak,fir"


def test_a_token_shows_that_a_chat_is_meant(bare_site):
    bare_site.add("TEAM_AGENTS=oak", "TEAM_MAILBOX=letters", "OAK_BOT_TOKEN=7:abc")
    assert "TELEGRAM_GROUP_ID is missing" in bare_site.refuses("apply")
