"""What people send, on Hermes's real Telegram adapter."""

from tests.e2e.gateway.test_faults import PAIR
from tests.e2e.gateway.test_team import steps, terminal, tool
from tests.support import samples
from tests.support.hermes import HERMES_MARKS, wait_until
from tests.support.samples import long_paste
from tests.support.teams import PERSON

pytestmark = HERMES_MARKS


def heard_after(team, action, name="pine"):
    """What woke the one turn that follows, once that has been answered."""
    turns, posts = len(team.turns(name)), team.posts(name).count("Seen.")
    action()
    wait_until(lambda: team.posts(name).count("Seen.") > posts, what="an answer")
    wait_until(lambda: not team.running_turns(name), what="the turn to end")
    (heard,) = team.turns(name)[turns:]
    return heard


def test_hermes_gets_all_that_a_person_sent(hermes_team, tmp_path):
    def script(call):
        if not call.tools:
            return "ESCALATE"
        if "clean up" in call.last_user:
            return steps(call, terminal(f"rm -rf {tmp_path}/build"), "Finished.")
        if "/tmp is full" in call.last_user:
            return steps(call, tool("oak", "", kind="forward"), "Seen.")
        return "Seen."

    team = hermes_team(script, PAIR, flood_limit=None, TEAM_POSTS_PER_MINUTE=100).start("pine")
    chat, topic = team.chat, team.topics["pine"]

    def sent(content, place=topic, **options):
        return heard_after(team, lambda: chat.send(PERSON, content, place, **options))

    rich = sent({"rich_message": {"blocks": samples.RICH_BLOCKS}}, None)
    assert samples.RICH_WORDS.partition("@pine_bot ")[2] in rich
    for field in "poll", "contact":
        value, words, _ = samples.TELEGRAM[field]
        assert words in sent({field: value})
    circle = sent({"video_note": chat.upload(b"a film") | {"length": 9, "duration": 7}})
    assert "[Video message, 7 s]" in circle and ".mp4" in circle

    assert "32.5" in sent({"location": samples.PLACE | {"live_period": 900}})
    chat.edit(chat.messages[-2], "")  # as each step of a live location comes
    chat.pin(PERSON, chat.messages[-1])
    chat.rename_topic(PERSON, topic, "builds")
    paste = long_paste(100) + "\n" + "x" * 2000 + "\n/tmp is full"
    assert paste.removeprefix("@pine_bot ") in heard_after(team, lambda: chat.say(PERSON, paste))
    forwarded = next(post for post in chat.messages if "TO: oak" in post.get("caption", ""))
    assert chat.file_bytes(forwarded["document"]["file_id"]).decode() == paste
    assert "修复构建" in heard_after(team, lambda: chat.say(PERSON, "请@pine_bot修复构建"))

    draft = "Draft A\n" + "and so on, " * 90 + "\nin blue"
    fields = {"chat_id": chat.group_id, "text": draft}
    answer = chat.call(team.bots["pine"].token, "sendMessage", fields)[1]["result"]
    reply = sent({"text": "Ship that one."}, None, reply_to=answer)
    assert "Ship that one." in reply and reply.count("in blue") == 1

    only_the_persons_own_words_approve(team, tmp_path / "build")

    chat.say(PERSON, "pine, are you there?")
    team.wait_for_post("pine", "a name alone is no mention")
    chat.anonymous_admins.add(PERSON)
    team.say("/team pause", to="pine")
    team.say("deploy", to="pine")
    team.wait_for_post("pine", "Paused.")
    team.wait_for_post("pine", "Remain Anonymous")
    assert not [heard for heard in team.turns("pine") if "deploy" in heard or "there?" in heard]


def only_the_persons_own_words_approve(team, folder):
    chat = team.chat
    folder.mkdir()
    team.say("clean up", to="pine")
    prompt = wait_until(lambda: [m for m in chat.messages if "rm -rf" in m.get("text", "")])[0]
    for words in "/approve", "yes":
        chat.forward(PERSON, chat.say(77, words, team.topics["oak"]), team.topics["pine"])
    chat.say(PERSON, "/deny", reply_to=prompt)
    wait_until(lambda: [heard for heard in team.turns("pine") if "> /approve" in heard])
    assert folder.exists()
