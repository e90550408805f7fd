"""No form of a bot's token reaches a log or the chat."""

import logging

import pytest

from send_to_agent import Refused
from teamwire.core.secrets import redact, secret_in
from teamwire.core.team import Team, without_tokens
from teamwire.demo.loopback import Response

FORMS = ["{id}%3A{secret}", "{id}%3a{secret}", "{id} {secret}", "{secret}"]


def secret_of(bot):
    return bot.token.replace(".", ":").rpartition(":")[2]


@pytest.mark.parametrize("level", [logging.WARNING, logging.DEBUG])
def test_a_malformed_header_puts_no_token_in_the_log(team, caplog, monkeypatch, level):
    def respond(request):
        headers = {"Content-Length": "12", f"no header {request.path}": "x"}
        return Response(200, {"ok": True}, headers)

    monkeypatch.setattr(team.chat, "respond", respond)
    caplog.set_level(level)
    team.send("oak", "pine", "hello")
    assert "Failed to parse headers" in caplog.text
    assert secret_of(team.bots["oak"]) not in caplog.text


@pytest.mark.parametrize("platform", ["team", "discord_team"])
def test_the_secret_part_of_a_token_is_refused_and_masked(request, platform):
    team = request.getfixturevalue(platform)
    bot = team.bots["elm"]
    settings = Team(team.env, "oak")
    for form in FORMS:
        text = form.format(id=bot.id, secret=secret_of(bot))
        with pytest.raises(Refused, match="holds a bot token"):
            team.send("oak", "pine", text)
        assert secret_of(bot) not in without_tokens(settings, text)
        assert secret_in(text, settings.values)
    assert without_tokens(settings, f"bot {bot.id}") == f"bot {bot.id}"


def test_a_token_in_a_utf_16_file_is_refused(team):
    file = team.folder / "notes.txt"
    file.write_text(team.bots["oak"].token, encoding="utf-16")
    with pytest.raises(Refused, match="holds a bot token"):
        team.send("oak", "pine", "see this", attach=[str(file)])


@pytest.mark.parametrize("form", FORMS)
def test_an_error_hides_a_token_that_it_does_not_know(form):
    secret = f"AA{'made-up_' * 4}x"
    assert secret not in redact(f"{form.format(id=7000000001, secret=secret)} failed")


def test_a_refusal_that_quotes_the_secret_part_is_masked(discord_team):
    secret = secret_of(discord_team.bots["oak"])
    discord_team.chat.fail_next("create_message", (400, f"bad key {secret}"))
    with pytest.raises(Refused, match="bad key <token>"):
        discord_team.send("oak", "pine", "hello")
