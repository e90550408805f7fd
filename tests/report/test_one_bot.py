"""The export of a team that speaks through one bot."""

import json

import pytest

from tests.support.report_chats import group_fixture  # noqa: F401


def hand_over(group, who, to, ref):
    """elm's account plays the one bot."""
    return group.say("elm", f"@\u2060{to}\u200b\nFROM: {who}\nTO: {to}\nREF: {ref}\nCONTENT:\nwork")


@pytest.mark.parametrize("has_team_file", [False, True])
def test_each_agent_is_told_apart(group, has_team_file):
    if has_team_file:
        team = "TEAM_AGENTS=ash,fir-2,yew\nTEAM_HUMANS=42\nTEAM_BOT_TOKEN=103:secret"
        (group.folder / "agents.env").write_text(team)
    group.say("owner", "ash, build it")
    hand_over(group, "ash", "fir-2", "request a1 task 5be01c77")
    hand_over(group, "fir-2", "ash", "result a1 task 5be01c77")
    hand_over(group, "ash", "fir-2", "request a2 task 5be01c77")
    group.say("elm", "🤖 ash\nHalf is done.")
    name = [[{"type": "copy_text", "text": "🤖 yew"}]]
    group.say("elm", "🤖 ash\nA long text", inline_bot_buttons=name, after=1200)
    [chat] = group.report()["chats"]
    assert [agent["name"] for agent in chat["agents"]] == ["ash", "fir-2", "yew"]
    assert chat["handoffs"] == {"answered": 1, "unanswered": 0, "open": 1}
    assert group.findings() == []
    if has_team_file:
        assert chat["replay"]["turns"] == 4


def test_a_person_who_pastes_a_post_is_no_agent(group):
    for text in "Look at this:", "🤖 ash\nHalf is done.", "Odd, is it not?":
        group.say("owner", text)
    assert group.report()["chats"][0]["agents"] == []


def test_half_an_emoji_before_a_name(group):
    group.say("elm", "🤖 ash\nReady.")
    group.say("owner", "\ud83d @ash go")
    group.file.write_text(json.dumps(group.export()))
    assert group.report(group.file)["chats"][0]["messages"] == 2
