"""A task that begins in a private chat stays out of a group that others read, until agreed."""

import json
from threading import Thread

import pytest

import send_to_agent
from teamwire.handoffs import posting
from teamwire.handoffs.tool import call_tool
from teamwire.keeper.host import Conversation
from tests.support.keepers import Keepers, ask, finish, last_lines
from tests.support.teams import PERSON

ORDER = "Confidential: draft the dismissal"


@pytest.fixture(params=["team", "discord_team"])
def watched(request, monkeypatch):
    """A team whose group has one more person in it."""
    crew = Keepers(request.getfixturevalue(request.param), monkeypatch)
    crew.team.chat.bystanders = 1
    return crew


def privately(crew):
    known_to_client = {} if crew.team.topics else {"channel_type": 1}
    return {"private_to": crew.team.bots["oak"], **known_to_client}


def confide(crew, text, **options):
    crew.say(text, **privately(crew), **options)


def hand_on(crew, text="Draft the dismissal", peer="pine", **options):
    with pytest.raises(send_to_agent.NotDelivered, match="private chat.*end your turn"):
        crew.oak.send(peer, text, **options)
    crew.settle()


def questions(crew):
    posts = crew.team.chat.messages
    return [
        post for post in posts if "others can read" in post.get("text", post.get("content", ""))
    ]


def in_group(crew):
    """All that the group has been shown."""
    chat = crew.team.chat
    if crew.team.topics:
        return json.dumps([post for post in chat.messages if post["chat"]["id"] == chat.group_id])
    return json.dumps([post for post in chat.messages if post["channel_id"] == chat.channel_id])


def test_nothing_reaches_the_group_until_the_person_agrees_and_they_are_asked_once(
    watched, tmp_path
):
    crew = watched
    (tmp_path / "salaries.csv").write_text("ann,1\n")
    confide(crew, ORDER)
    hand_on(crew, attach=[tmp_path / "salaries.csv"])
    hand_on(crew, "The dismissal is urgent.", "elm", kind="note")
    finish(crew, crew.oak)
    crew.oak.restart()
    crew.say("/team status")
    crew.wait(3 * 3600, step=900)
    (question,) = questions(crew)
    assert "A private task" in in_group(crew) and len(crew.oak.heard) == 1
    assert not [word for word in ("dismissal", "salaries", "others can") if word in in_group(crew)]

    confide(crew, "yes", reply_to=question)
    crew.wait(10)
    assert last_lines(crew.pine) == ["Draft the dismissal"] and "salaries.csv" in crew.pine.heard[0]
    finish(crew, crew.pine, "Drafted.")
    ask(crew, crew.oak, crew.elm, "Check it")
    assert "is urgent" in crew.elm.heard[0] and len(questions(crew)) == 1
    assert last_lines(crew.oak) == [ORDER, "Drafted."], "the answer cost no turn"


def test_other_work_for_the_same_teammate_does_not_wait(watched):
    crew = watched
    confide(crew, ORDER)
    hand_on(crew)
    finish(crew, crew.oak)
    crew.say("A page", to="oak")
    assert "dismissal" not in crew.oak.heard[1]
    ask(crew, crew.oak, crew.pine, "Build the page")
    assert last_lines(crew.pine) == ["Build the page"]


@pytest.mark.parametrize("reply", ["no", "yes, but without the names"])
def test_after_anything_but_a_yes_the_agent_is_told_and_cannot_send(watched, reply):
    crew = watched
    confide(crew, ORDER)
    hand_on(crew)
    finish(crew, crew.oak)
    confide(crew, reply, reply_to=questions(crew)[0])
    assert reply in crew.oak.heard[1] and "Do it yourself" in crew.oak.heard[1]
    assert crew.oak.turn.origin_chat and not crew.oak.turn.channel
    with pytest.raises(send_to_agent.Refused, match="private"):
        crew.oak.send("pine", "Draft the dismissal, please")
    finish(crew, crew.oak, "I cannot.")
    crew.wait(2 * 3600, step=900)
    assert "dismissal" not in in_group(crew) and not crew.oak.keeper.team.store.keys("sent")

    confide(crew, "yes", reply_to=questions(crew)[0])
    ask(crew, crew.oak, crew.pine, "Draft the dismissal")
    assert len(crew.pine.heard) == 1


def test_always_is_kept_until_it_is_taken_back(watched):
    crew = watched
    confide(crew, ORDER)
    hand_on(crew)
    finish(crew, crew.oak)
    confide(crew, "Always.")  # with no Reply
    finish(crew, crew.pine, "Drafted.")
    finish(crew, crew.oak)
    crew.oak.restart()
    confide(crew, "Another one")
    ask(crew, crew.oak, crew.pine, "Draft another")
    finish(crew, crew.oak)
    assert len(crew.pine.heard) == 2 and len(questions(crew)) == 1

    confide(crew, "no", reply_to=questions(crew)[0])
    finish(crew, crew.oak)
    confide(crew, "A third")
    hand_on(crew, "Draft a third")
    assert len(questions(crew)) == 2


def test_a_bare_yes_decides_nothing_while_two_questions_are_open(watched):
    crew = watched
    confide(crew, ORDER)
    hand_on(crew)
    crew.oak.send("person", "Shall it be polite?", kind="ask")
    finish(crew, crew.oak)
    confide(crew, "yes")
    crew.wait(60)
    assert "dismissal" not in in_group(crew) and last_lines(crew.oak)[-1] == "yes"


def test_a_cancel_takes_the_question_and_the_handoff_with_it(watched):
    crew = watched
    confide(crew, ORDER)
    hand_on(crew)
    finish(crew, crew.oak)
    confide(crew, "/team cancel")
    crew.wait(40, step=2)
    confide(crew, "yes", reply_to=questions(crew)[0])
    crew.wait(60)
    assert "dismissal" not in in_group(crew) and len(questions(crew)) == 1


def test_a_person_who_is_alone_with_their_bots_is_never_asked(watched):
    crew = watched
    crew.team.chat.bystanders = 0
    confide(crew, ORDER)
    ask(crew, crew.oak, crew.pine, "Draft the dismissal")
    assert len(crew.pine.heard) == 1 and not questions(crew)


def test_not_even_when_the_count_fails_at_first(crew):
    crew.team.chat.fail_next("getChatMemberCount", (502, "Bad Gateway", None), 2)
    confide(crew, ORDER)
    hand_on(crew)
    crew.wait(60, step=5)
    assert len(crew.pine.heard) == 1 and not questions(crew)


@pytest.mark.parametrize("kind", ["note", "ask"], ids=["follow-up", "answer"])
def test_a_reader_who_has_joined_since_the_task_began_counts(watched, kind):
    crew = watched
    crew.team.chat.bystanders = 0
    confide(crew, ORDER)
    crew.oak.send("person", "Here is a draft.", kind=kind)
    draft, task = crew.team.chat.messages[-1], crew.oak.turn.task
    finish(crew, crew.oak)
    crew.team.chat.bystanders = 1
    confide(crew, "Have pine go over it", reply_to=draft)
    hand_on(crew)
    assert crew.oak.turn.task == task and "dismissal" not in in_group(crew)
    finish(crew, crew.oak)

    confide(crew, "yes", reply_to=questions(crew)[0])
    confide(crew, "And elm too", reply_to=draft)
    ask(crew, crew.oak, crew.elm, "Check it")
    assert len(crew.pine.heard) == len(crew.elm.heard) == len(questions(crew)) == 1


def test_anybody_can_read_a_public_group(crew):
    crew.team.chat.username = "our_team"
    confide(crew, ORDER)
    hand_on(crew)
    assert questions(crew) and not crew.pine.heard


def test_its_words_stay_out_of_every_agents_status_and_notices(watched):
    crew = watched
    confide(crew, ORDER)
    hand_on(crew)
    finish(crew, crew.oak)
    confide(crew, "yes")
    crew.pine.send("person", "Whose dismissal?", kind="ask")
    crew.settle()
    handed_on = in_group(crew).count("dismissal")
    for is_owner_up in True, False:
        crew.oak.up = is_owner_up
        crew.say("/team status")
        crew.wait(20, step=2)
    crew.team.chat.say(PERSON, f"/team cancel {crew.pine.turn.task}")
    crew.wait(60, step=2)
    assert in_group(crew).count("Team status") == 2 and "Cancelled: A private task" in in_group(
        crew
    )
    assert in_group(crew).count("dismissal") == handed_on


def use_tool(crew, **arguments):
    outcome = call_tool(crew.oak.keeper.team, arguments, crew.oak.turn.id)
    crew.settle()
    return outcome


def test_a_forward_with_words_waits_whole(watched):
    confide(watched, ORDER)
    use_tool(watched, peer="pine", kind="forward", text="Please be kind.")
    finish(watched, watched.oak)
    confide(watched, "yes")
    watched.wait(60)
    (heard,) = watched.pine.heard
    assert ORDER in heard and "Please be kind." in heard


def test_the_agent_cannot_take_the_question_for_answered(watched):
    confide(watched, ORDER)
    hand_on(watched)
    finish(watched, watched.oak)
    confide(watched, "Well, if you must")
    assert "uses Reply on that question" in watched.oak.heard[-1]
    assert not use_tool(watched, peer="person", kind="cancel").ok
    finish(watched, watched.oak)
    confide(watched, "Sure, go ahead")
    assert last_lines(watched.pine) == ["Draft the dismissal"]


def test_a_withdrawn_handoff_leaves_no_trace_and_the_next_one_asks_again(watched):
    confide(watched, ORDER)
    hand_on(watched)
    assert use_tool(watched, peer="pine", kind="cancel").ok
    watched.wait(60)
    assert in_group(watched) == "[]" and not watched.oak.keeper.journal.awaited()
    hand_on(watched, "Draft a reference")
    confide(watched, "yes", reply_to=questions(watched)[-1])
    assert last_lines(watched.pine) == ["Draft a reference"]


@pytest.mark.parametrize(("reply", "result"), [("yes", "It is Ann"), ("no", "kept there")])
def test_a_teammate_that_waits_for_a_private_answer_is_not_failed_meanwhile(watched, reply, result):
    request = ask(watched, watched.pine, watched.oak, "Who is leaving?")
    finish(watched, watched.oak)
    confide(watched, "Confidential: it is Ann")
    use_tool(watched, peer="pine", id=request["id"], text="It is Ann")
    finish(watched, watched.oak)
    watched.wait(3 * 3600, step=120)
    assert not watched.pine.heard and "may be down" not in in_group(watched)
    confide(watched, reply)
    watched.wait(60)
    assert result in watched.pine.heard[0] and ("Ann" in in_group(watched)) == (reply == "yes")


def test_a_guest_is_asked_too_also_in_a_turn_that_the_host_began(crew):
    crew.team.chat.bystanders = 1
    as_guest = {"private_to": crew.team.bots["oak"]}
    crew.team.chat.say(777, "hello", **as_guest)
    conversation = Conversation("guest", {"place": "guest"})
    crew.oak.turn = crew.oak.keeper.begin_turn(conversation, "following up", private_chat="777")
    hand_on(crew)
    crew.team.chat.say(777, "yes", reply_to=questions(crew)[0], **as_guest)
    crew.wait(60)
    assert last_lines(crew.pine) == ["Draft the dismissal"]


@pytest.mark.parametrize("reply", ["yes", "no"])
def test_the_shared_folder_has_its_words_only_after_a_yes(team, monkeypatch, tmp_path, reply):
    shared = tmp_path / "shared"
    shared.mkdir()
    crew = Keepers(team, monkeypatch, TEAM_SHARED_DIR=shared)
    team.chat.bystanders = 1

    def is_there():
        return any("dismissal" in f"{file} {file.read_text()}" for file in shared.rglob("*.md"))

    confide(crew, ORDER)
    hand_on(crew)
    finish(crew, crew.oak)
    assert not is_there()
    confide(crew, reply, reply_to=questions(crew)[0])
    assert is_there() == (reply == "yes")


def test_a_yes_that_comes_before_the_question_is_confirmed_counts(watched, monkeypatch):
    crew = watched
    confide(crew, ORDER)
    with pytest.raises(send_to_agent.NotDelivered):
        crew.oak.send("pine", "Draft the dismissal")
    crew.oak.finish()
    gates, index = [], posting.index_for_replies

    def answer_at_once(team, message):
        if "others can read" in message.text:
            crew.team.chat.say(PERSON, "yes", **privately(crew))
            yes = crew.team.chat.take_updates(crew.team.bots["oak"])[-1]
            gates.append(Thread(target=crew.oak.receive, args=[yes], kwargs={"queue_people": True}))
            gates[0].start()
            gates[0].join(0.3)  # time enough to misjudge it
        index(team, message)

    monkeypatch.setattr(posting, "index_for_replies", answer_at_once)
    crew.settle()
    gates[0].join()
    crew.wait(10)
    assert last_lines(crew.pine) == ["Draft the dismissal"] and last_lines(crew.oak) == [ORDER]


def test_a_yes_that_was_written_before_the_question_is_no_consent(watched):
    crew = watched
    confide(crew, ORDER)
    crew.team.chat.say(PERSON, "yes", **privately(crew))
    (late,) = crew.team.chat.take_updates(crew.team.bots["oak"])
    hand_on(crew)
    assert questions(crew)
    crew.oak.receive(late, queue_people=True)
    crew.wait(10)
    assert "dismissal" not in in_group(crew)
