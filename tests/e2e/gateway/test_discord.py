"""One request, one answer, one summary, on Hermes's real Discord adapter."""

import os
import signal
import time

from tests.e2e.gateway.test_faults import endless_command, send_by_hand, wait_for_pid
from tests.e2e.gateway.test_fields import heard_after
from tests.e2e.gateway.test_team import steps, terminal, tool
from tests.support.hermes import (
    HERMES_MARKS,
    Gateway,
    merge_config,
    merge_env,
    stock_home,
    wait_until,
)
from tests.support.samples import DISCORD
from tests.support.teams import PERSON

pytestmark = HERMES_MARKS

PEERS = {"oak": "peer", "pine": "peer"}
VIEW = (
    "".join(
        f"{n:03}. The plan is sound:\n```\n  code {n:03}\n```\nand so on.\n" for n in range(100)
    )
    + "End."
)


def consult(team, channel=None):
    oak, pine = (f"<@{bot.id}>" for bot in team.bots.values())
    team.chat.say(
        PERSON,
        f"{oak} ask {pine} for their take on this plan, then summarize it back to me",
        channel,
    )
    team.wait_for_post("oak", "In short")
    time.sleep(6)


def oaks_answer(call, team):
    if "Result from pine" in call.last_user:
        pine = team.bots["pine"].id
        return f"In short, <@{pine}> likes it. Any more thoughts, <@!{pine}>?"
    return steps(call, tool("pine", "What is your take on the plan?"), "NO_REPLY")


def test_a_consultation_in_a_thread_takes_three_turns(hermes_team, tmp_path):
    def script(call):
        if not call.tools:
            return "ESCALATE"
        if call.agent == "oak" and "Look:" in call.last_user:
            return "Seen."
        if "echo: " in call.last_user:
            return "heard " + call.last_user.rpartition("echo: ")[2].splitlines()[0]
        if "clean up" in call.last_user:
            return steps(call, terminal(f"rm -rf {tmp_path}/build"), "Cleaned.")
        if "dig" in call.last_user:
            return terminal(endless_command(tmp_path / "pid"))
        return oaks_answer(call, team) if call.agent == "oak" else VIEW

    team = hermes_team(script, PEERS, "discord")
    place = team.chat.create_thread("plans")
    consult(team.start(), place)
    assert [call.agent for call in team.model.turns] == ["oak", "pine", "oak"]
    assert len(VIEW) > 5000 and VIEW in team.turns("oak")[1]
    assert "summarize it back" in str(team.model.turns[-1].messages)
    assert {message["channel_id"] for message in team.chat.messages} == {place}
    assert all("REF: result" in post for post in team.posts("pine")), "the answer is posted once"

    oak_gets_all_that_a_person_sends(team)
    a_person_approves_for_a_teammates_session(team, tmp_path / "build")
    what_was_missed_is_read_before_lost_work_starts_again(team, tmp_path / "pid", place)
    what_was_said_between_two_sessions_is_read(team, place)


def oak_gets_all_that_a_person_sends(team):
    chat, oak = team.chat, team.bots["oak"]
    place = chat.create_thread("odds and ends")

    def sent(text, **options):
        return heard_after(team, lambda: chat.say(PERSON, text, place, **options), "oak")

    chat.rename_thread(PERSON, place, f"<@{oak.id}>")
    chat.say(PERSON, f"> <@{oak.id}> deploy\nwho said so?", place)
    extras = {name: DISCORD[name] for name in ("poll", "sticker_items", "embeds", "components")}
    heard = sent(f"<@&{oak.role_id}> Look:", **{name: extras[name][0] for name in extras})
    assert all(words in heard for _, words in extras.values())
    assert "once more" in sent("Look: once more", reply_to=chat.messages[-1], mentions=[])
    chat.forward(PERSON, chat.say(77, "The site is down."), place)
    assert "own words.]\n> The site is down." in sent(f"<@{oak.id}> Look: why?")
    assert len(team.turns("oak")) == 5


def a_person_approves_for_a_teammates_session(team, folder):
    folder.mkdir()
    send_by_hand(team, "oak", "pine", "clean up")
    wait_until(lambda: [m for m in team.chat.messages if "rm -rf" in str(m)], what="the prompt")
    team.chat.say(PERSON, f"<@{team.bots['pine'].id}> /approve")
    team.wait_for_post("pine", "Cleaned.", timeout=60)
    assert not folder.exists()


def what_was_missed_is_read_before_lost_work_starts_again(team, pid_file, thread):
    send_by_hand(team, "oak", "pine", "dig")
    pid = wait_for_pid(pid_file)
    (turn,) = team.running_turns("pine")
    team.gateways["oak"].kill()  # so that nobody repeats the cancel
    team.gateways["pine"].kill()
    os.killpg(os.getpgid(pid), signal.SIGKILL)
    chat, pine = team.chat, team.bots["pine"]
    turns_before = len(team.turns("pine"))
    chat.say(PERSON, f"/team cancel {turn['task']}")
    send_by_hand(team, "oak", "pine", "echo: a held job")
    for number in range(120):  # more than one page
        chat.say(PERSON, f"remark {number}")
    chat.say(PERSON, "/team pause", thread)
    chat.say(PERSON, "echo: on second thoughts, no", private_to=pine)
    chat.say(PERSON, "/team cancel", private_to=pine)
    chat.edit(chat.say(PERSON, f"<@{pine.id}> echo: a typo", thread), f"<@{pine.id}> echo: mended")
    chat.say(PERSON, "echo: in private", private_to=pine)
    answered = chat.say(PERSON, f"<@{pine.id}> echo: answered without the gate")
    reply = {"content": "Done.", "message_reference": {"message_id": answered["id"]}}
    chat.call(pine.token, f"POST /channels/{chat.channel_id}/messages", reply)

    team.start("pine").wait_for_post("pine", "A person stopped this", timeout=60)
    for words in "heard mended", "heard in private":
        team.wait_for_post("pine", words)
    assert team.store_of("pine").exists("", "paused")
    assert len(team.turns("pine")) == turns_before + 2
    assert "second thoughts" not in str(team.turns("pine"))


def what_was_said_between_two_sessions_is_read(team, thread):
    turns_before = len(team.turns("pine"))
    with team.socket.dropping_events():
        team.chat.say(PERSON, "/team resume", thread)
    team.socket.disconnect()
    team.wait_for_post("pine", "heard a held job")
    assert len(team.turns("pine")) == turns_before + 1


def test_it_also_ends_when_the_peer_has_no_toolkit(hermes_team, tmp_path):
    def script(call):
        return (
            oaks_answer(call, team)
            if call.agent == "oak"
            else f"<@{team.bots['oak'].id}> The plan is sound."
        )

    team = hermes_team(script, PEERS, "discord", PINE_TOOLKIT="no", TEAM_REPEAT_SECONDS=1)
    home = stock_home(
        tmp_path / "stock", team.bots["pine"], team.model, team.chat, [team.bots["oak"].id]
    )
    merge_env(
        home,
        DISCORD_ALLOW_BOTS="mentions",
        DISCORD_AUTO_THREAD="false",
        DISCORD_HOME_CHANNEL=team.chat.channel_id,
    )
    merge_config(home, {"auxiliary": {"title_generation": {"enabled": False}}})
    with Gateway(home):
        consult(team.start("oak"))
    assert [call.agent for call in team.model.turns] == ["oak", "pine", "oak"]
    assert "The plan is sound." in team.turns("oak")[1]
