"""The sender and the guard on Discord."""

import random

import pytest

import send_to_agent
from tests.support.keepers import Keepers
from tests.support.teams import PERSON

LONG = "".join(f"```python\n    step_{n} = '🌲'  \n```\n\n" for n in range(150))


@pytest.fixture
def team(discord_team):
    return discord_team


def post(team, name, content, channel=None, **fields):
    route = f"POST /channels/{channel or team.chat.channel_id}/messages"
    status, message = team.chat.call(team.bots[name].token, route, {"content": content, **fields})
    assert status == 200, message
    return message


def mention(team, name):
    return f"<@{team.bots[name].id}>"


@pytest.mark.parametrize(
    ("content", "wakes"),
    [
        ("<@{id}> your view?", 1),
        ("<@!{id}> your view?", 1),
        ("One line of preface.\n<@{id}> your view?", 1),
        ("<@&{id}> your view?", 0),
        ("@pine your view?", 0),
        ("`<@{id}>` is the form", 0),
        ("<@{id}9> your view?", 0),
        ("<@{id}> thanks!", 0),
        ("<@{id}> I think ▉", 0),
    ],
)
def test_only_my_raw_mention_admits_a_bot(team, content, wakes):
    message = post(team, "oak", content.format(id=team.bots["pine"].id))
    assert len(team.wakes("pine")) == wakes
    team.chat.edit(message, f"{mention(team, 'pine')} edited in")
    assert not team.wakes("pine") and team.guard("pine").check(message).action == "ignore"


def test_a_reply_ping_admits_nobody(team):
    mine = post(team, "pine", "my view")
    ping = {
        "message_reference": {"message_id": mine["id"]},
        "allowed_mentions": {"replied_user": True},
    }
    assert post(team, "oak", "I disagree", **ping)["mentions"][0]["id"] == team.bots["pine"].id
    assert not team.wakes("pine")


def test_a_handoff_pings_its_peer_alone(team):
    team.send(
        "oak", "pine", f"@everyone, {mention(team, 'elm')} and <@{PERSON}> should not be pinged"
    )
    (message,) = team.chat.messages
    assert message["content"].startswith(mention(team, "pine") + "\nFROM: oak\n")
    assert [user["id"] for user in message["mentions"]] == [team.bots["pine"].id] and not message[
        "mention_everyone"
    ]
    assert len(team.wakes("pine")) == 1 and not team.wakes("elm")


def test_a_handoff_stays_where_the_person_asked_unless_the_peer_has_a_thread(team):
    asked_in, elms_own = team.chat.create_thread("plans"), team.chat.create_thread("elm")
    team.configure(ELM_TOPIC_ID=elms_own)
    team.chat.say(
        PERSON, f"{mention(team, 'oak')} ask {mention(team, 'pine')} about it", channel=asked_in
    )
    assert len(team.wakes("oak")) == 1 and not team.wakes("pine")
    team.send("oak", "pine", "your view")
    team.send("oak", "elm", "your view")
    assert len(team.wakes("pine")) == 1
    team.send("pine", "oak", "it is sound")
    assert [message["channel_id"] for message in team.chat.messages[1:]] == [
        asked_in,
        elms_own,
        asked_in,
    ]


@pytest.mark.parametrize("seed", range(3))
def test_parts_fit_and_join_in_any_order(team, seed):
    team.send("oak", "pine", LONG)
    parts = team.chat.take_updates(team.bots["pine"])
    for number, part in enumerate(parts, 1):
        assert (
            part["content"].startswith(mention(team, "pine"))
            and f"\nPart {number}/{len(parts)}\n" in part["content"]
        )
    guard = team.guard("pine")
    verdicts = [guard.check(part) for part in random.Random(seed).sample(parts * 2, len(parts) * 2)]
    (text,) = [verdict.text for verdict in verdicts if verdict.action == "wake"]
    assert len(parts) == 4 and text.split("\n", 1)[1] == LONG


def test_a_missing_part_comes_with_the_repeat(team, monkeypatch):
    crew = Keepers(team, monkeypatch)
    team.chat.fail_next("create_message", "lost")
    crew.oak.send("pine", LONG)
    crew.settle()
    assert not crew.pine.heard
    crew.wait(70)
    assert crew.pine.heard[0].endswith(LONG)


def test_parts_written_by_hand_are_joined_or_their_gap_is_reported(team, monkeypatch):
    crew = Keepers(team, monkeypatch)
    for text in "Part 2/2\nthe end", "**Part 1/2**\nthe start", "(Part 1/3) alone":
        post(team, "oak", f"{mention(team, 'pine')} {text}")
    crew.settle()
    crew.pine.finish()
    assert [text.split("\n", 1)[1] for text in crew.pine.heard] == ["the start\nthe end"]
    crew.wait(130)
    assert "alone\n[Part 2 of 3 never arrived" in crew.pine.heard[1]


def test_a_retry_after_a_lost_answer_is_stored_once(team):
    team.chat.fail_next("create_message", "stored_then_drop")
    codes = [team.run("oak", "send_to_agent.py", "pine", "your view").returncode for _ in range(2)]
    assert codes == [5, 0] and len(team.chat.messages) == 1


def test_a_rate_limit_is_waited_out(team):
    team.chat.fail_next(
        "create_message", (429, "You are being rate limited.", {"retry_after": 0.2})
    )
    assert team.run("oak", "send_to_agent.py", "pine", "your view").returncode == 0
    assert len(team.chat.calls) == 2


def locked(team):
    team.chat.lock_thread(thread := team.chat.create_thread("pine"))
    team.configure(PINE_TOPIC_ID=thread)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda team: setattr(team.bots["oak"], "member", False), "no access"),
        (locked, "Unlock it"),
        (
            lambda team: team.configure(
                DISCORD_CHANNEL_ID=team.chat.create_channel("ideas", forum=True)
            ),
            "forum",
        ),
        (
            lambda team: team.chat.fail_next("create_message", (403, "No", {"code": 40333})),
            "Cloudflare is blocking",
        ),
        (
            lambda team: team.chat.fail_next("create_message", "cloudflare"),
            "Cloudflare is blocking",
        ),
        (
            lambda team: team.configure(OAK_BOT_TOKEN=team.bots["oak"].token[:-3] + "xyz"),
            "OAK_BOT_TOKEN is wrong",
        ),
    ],
)
def test_a_refusal_names_its_fix_and_is_not_retried(team, damage, words):
    damage(team)
    done = team.run("oak", "send_to_agent.py", "pine", "your view")
    assert done.returncode == 3 and words in done.stderr and len(team.chat.calls) <= 1


def test_a_keeper_waits_out_a_block_by_cloudflare(team, monkeypatch):
    crew = Keepers(team, monkeypatch)
    team.chat.fail_next("create_message", "cloudflare")
    with pytest.raises(send_to_agent.NotDelivered, match="Cloudflare.*will be posted for you"):
        crew.oak.send("pine", "your view")
    assert not crew.pine.heard
    crew.wait(4000, step=100)
    assert len(crew.pine.heard) == 1


def test_blank_messages_point_at_the_content_intent(team):
    team.bots["pine"].message_content = False
    team.chat.say(PERSON, "/team pause")
    assert "Message Content intent" in team.verdicts("pine")[0].reason


def test_a_send_that_breaks_off_says_which_parts_went(team, monkeypatch):
    create_message = team.chat._create_message

    def fail_after_this(call):
        team.chat.fail_next("create_message", (502, "Bad Gateway"))
        return create_message(call)

    monkeypatch.setattr(team.chat, "_create_message", fail_after_this)
    done = team.run("oak", "send_to_agent.py", "pine", stdin=LONG)
    assert done.returncode == 5
    assert "Part 1 of 4 went, and this was part 2. Run the same command again." in done.stderr
