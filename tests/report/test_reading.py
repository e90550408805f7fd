"""Exports in every form that Telegram and people give them, and what is no export."""

import copy
import json
import random
import zipfile

import pytest

from teamwire.report import reading, source
from tests.support.report_chats import RATE_LIMITED, START, ZONE, group_fixture  # noqa: F401


def read(group):
    [chat] = reading.read(group.save(), {})
    return chat


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


@pytest.fixture
def looping(group):
    group.say("owner", "@oak_bot 你好 🌲")
    group.volley(["thanks", "noted"] * 3)
    return group


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_a_folder_and_a_zip_read_alike(looping, encoding):
    expected = looping.report()
    data = looping.file.read_text(encoding="utf-8").replace("\n", "\r\n").encode(encoding)
    inner = looping.folder / "downloads/ChatExport 1/Result.JSON"
    inner.parent.mkdir(parents=True)
    inner.write_bytes(data)
    files = {
        "__MACOSX/x/._result.json": "",
        "x/files/result.json": "an attachment",
        "x/result.json": data,
    }
    places = inner, inner.parent, inner.parent.parent, zipped(looping.folder / "chat.zip", files)
    assert len(expected["findings"]) == 1
    *unpacked, packed = map(looping.report, places)
    assert unpacked == [expected] * 3
    attachment = {"name": "x/files/result.json", "reason": "an attachment"}
    assert packed == expected | {"left_out": [attachment]}


def test_telegrams_own_invalid_escapes(group):
    group.say("owner", "PLACE")
    group.file.write_text(json.dumps(group.export()).replace("PLACE", r"a\x1Bb C:\\x41 \\\x07!"))
    assert reading.read(group.file, {})[0].messages[0].text == "a\x1bb C:\\x41 \\\x07!"
    separator = b"a\\u2028\x80\xa8b"
    group.file.write_bytes(json.dumps(group.export()).encode().replace(b"PLACE", separator))
    assert reading.read(group.file, {})[0].messages[0].text == "a\u2028b"


def test_text_in_pieces_and_in_rich_blocks(group):
    code, mention = {"type": " Pre", "text": "@elm_bot"}, {"type": "mention", "text": "@Pine_Bot"}
    group.say("oak", ["🌲🌲 ", code, " ", mention, " ops@oak_bot.example"])
    words = {
        "type": "concat",
        "text": [{"type": "plain", "text": "Hi "}, {"type": "bold", "text": mention}],
    }
    listing = {"type": "list", "items": [{"text": {"type": "plain", "text": "one"}}]}
    table = {"title": {"type": "empty"}, "rows": [{"cells": [{"text": "two"}, {"text": "2"}]}]}
    blocks = [{"type": "paragraph", "text": words}, {"type": "code", "text": "@elm_bot"}, listing]
    blocks += [table, {"type": "photo", "caption": {"text": "three"}}]
    group.add(from_id="user101", rich_message={"blocks": blocks})
    group.say(
        "oak",
        "/status@elm_bot",
        file="(File not included. Change data exporting settings to download.)",
    )
    assert [(message.text, message.mentions, message.file) for message in read(group).messages] == [
        ("🌲🌲 @elm_bot @Pine_Bot ops@oak_bot.example", ("pine_bot",), ""),
        ("Hi @Pine_Bot\n@elm_bot\none\ntwo\n2\nthree", ("pine_bot",), ""),
        ("/status@elm_bot", ("elm_bot",), "file"),
    ]


def test_old_and_odd_entries(group):
    group.say("owner", "today")
    old = {"type": "message", "date": "2021-03-18T15:20:37", "text": "before the upgrade"}
    group.messages += [
        {"id": 9, "type": "unsupported"},
        {"id": -999999990, "from": None, "from_id": 101, **old},
        {"id": -999999989, "from": "News", "from_id": "channel101", **old, "type": "Message"},
        group.messages[0],
        group.messages[0] | {"from_id": "user43"},
        {"id": 10, "type": "message", "date": "03/05/2026", "date_unixtime": "1", "text": ""},
    ]
    chat = read(group)
    assert [
        (message.id, message.sender, message.at, message.local) for message in chat.messages
    ] == [
        (-999999990, "101", 1616080837, 1616080837),
        (-999999989, "channel101", 1616080837, 1616080837),
        (2, "42", START + 20, START + 20 + ZONE),
    ]
    assert "3 messages (#9, #10 and #2)" in group.report()["chats"][0]["notes"][-1]


def test_a_damaged_note_of_telegrams_is_not_taken_for_a_message(looping):
    looping.add(id=99.0, type="service", action="pin_message", text="")
    assert "1 message (#99.0)" in looping.report()["chats"][0]["notes"][-1]


def test_a_topic_is_where_the_chain_of_replies_ends(group):
    topic = group.topic("oak")
    last = topic
    for _ in range(2000):
        last = group.say("oak", "deeper", reply_to=last)
    group.say("oak", "under a general one", reply_to=group.say("owner", "general"))
    group.say("oak", "lost", reply_to=-7)
    group.say("oak", "from another chat", reply_to=last, reply_to_peer_id="channel9")
    chat = read(group)
    assert [message.topic for message in chat.messages[-5:]] == [topic, 1, 1, -7, 0]
    assert chat.topics == {topic: "oak"}


def test_a_whole_account_shows_only_its_chats_with_agents(looping):
    diary = {
        "type": "saved_messages",
        "id": 42,
        "messages": [looping.messages[0] | {"text": "dear diary"}],
    }
    empty = {"name": None, "type": "personal_chat", "id": 43, "messages": []}
    path = looping.save(
        {"about": "", "chats": {"list": [diary, empty]}, "left_chats": {"list": [looping.export()]}}
    )
    report = looping.report(path)
    assert [chat["name"] for chat in report["chats"]] == ["Workshop"]
    assert report["chats_without_agents"] == 2
    names = [chat["name"] for chat in report["left_out"]]
    assert names == ["saved_messages (42)", "personal_chat (43)"]
    assert len(report["findings"]) == 1 and "dear diary" not in looping.page(path)
    assert "No findings" in looping.page(looping.save({"chats": {"list": [diary, empty]}}))


def test_an_empty_chat(group):
    assert "No messages" in group.page() and "No findings" in group.out


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"<!DOCTYPE html><html>", "Export as JSON"),
        (b"", "empty or cut short"),
        (b'{"messages": [{"id": 1, "text": "hal', "cut short"),
        (b'{"messages": [],\n oops}', "line 2, column 2"),
        (b"[1, 2]", "no chat"),
        (b'{"messages": [{"role": "user"}]}', "Only 0 of the 1"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"name": "caf\xe9"}', "not UTF-8"),
        (b"PK\3\4 and no more", "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_export(group, content, said):
    group.file.write_bytes(content)
    assert said in group.run(group.file, expect=2) and not group.out


def test_folders_and_zips_without_one_export(group):
    assert "Cannot read" in group.run("nowhere", expect=2)
    assert "holds no chat" in group.run(group.folder, expect=2)
    (group.folder / "messages.html").touch()
    for place in group.folder, zipped("html.zip", {"chat/messages.html": ""}):
        assert "Export as JSON. In Telegram Desktop" in group.run(place, expect=2)


def test_topics_that_were_exported_one_by_one_are_one_chat(group):
    oak, pine = group.topic("oak"), group.topic("pine")
    request = group.send("oak", "pine", "request a1 task t", "Build.", reply_to=pine)
    group.send("pine", "oak", "result a1 task t", "Built.", reply_to=oak)
    group.say("owner", "Well?", after=9000, reply_to=request)

    def export(folder, name, *positions):
        messages = [group.messages[position] for position in positions]
        (path := group.folder / folder).mkdir()
        document = group.export() | {"name": name, "messages": messages}
        (path / "result.json").write_text(json.dumps(document))
        return group.report(group.folder)["chats"]

    [chat] = export("ChatExport_1", "pine", 1, 2, 4)
    assert chat["handoffs"]["unanswered"] == 1 and "View as Messages" in str(chat["notes"])
    [chat] = export("ChatExport_1 (1)", "oak", 0, 3)
    assert chat["handoffs"] == {"answered": 1, "unanswered": 0, "open": 0}
    group.say("owner", "In General")
    [chat] = export("ChatExport_2", "Workshop", 4, 5)  # the whole group, from a later date
    assert (chat["name"], chat["messages"], chat["skipped"]) == ("Workshop", 4, 0)
    [chat] = reading.read(group.folder, {})
    assert [message.topic for message in chat.messages] == [pine, oak, pine, 1]
    group.messages[2]["from_id"] = "user43"
    assert "mixes two chats" in group.run(group.save().parent, expect=2)


def test_the_size_limit(group, monkeypatch):
    with open(group.file, "wb") as sparse:
        sparse.truncate(source.LARGEST + 1)
    assert "over 512 MiB" in group.run(group.file, expect=2)
    monkeypatch.setattr(source, "LARGEST", 2**20)
    assert "over 1 MiB" in group.run(zipped("big.zip", {"result.json": " " * 2**21}), expect=2)


def test_a_team_file_that_was_asked_for_must_be_sound(looping):
    assert "no team file" in looping.run(looping.save(), "--env", "other.env", expect=2)
    looping.roster("TEAM_TASK_BUDGET=lots")
    assert "TEAM_TASK_BUDGET" in looping.run(looping.file, expect=2)


def test_a_team_on_another_platform_is_not_used(looping):
    looping.roster("TEAM_PLATFORM=discord")
    [chat] = looping.report()["chats"]
    assert chat["replay"] is None and all(agent["guessed"] for agent in chat["agents"])


def test_a_budget_that_the_guard_refuses_is_refused(looping):
    looping.roster("TEAM_TASK_BUDGET=0.5")
    looping.messages = looping.messages[:1]  # no bot speaks, so no guard is asked
    assert "TEAM_TASK_BUDGET" in looping.run(looping.save(), expect=2)


ODD_VALUES = [
    None,
    True,
    -1,
    0,
    10**30,
    1.5,
    float("inf"),
    "",
    "x",
    "²",
    "\ud800",
    "@oak_bot",
    [],
    [[]],
    {},
    {"id": 1},
]
FRAGMENTS = [
    "@oak_bot",
    "@x_bot",
    "\n",
    "FROM: oak\n",
    "TO: pine\n",
    "TO: \n",
    "CONTENT:\n",
    "REF: request a1\n",
    "REF: result a1\n",
    "REF: control 1\n",
    "Part 1/2\n",
    "/team resume",
    "```",
    "\ud83d",
    " ▉",
    RATE_LIMITED,
]


def damaged(node, dice):
    if dice.random() < 0.015:
        return copy.deepcopy(dice.choice(ODD_VALUES))
    if isinstance(node, dict):
        return {key: damaged(value, dice) for key, value in node.items() if dice.random() > 0.01}
    if isinstance(node, list):
        return [damaged(value, dice) for value in node]
    spliceable = isinstance(node, str) and "@" in node and dice.random() < 0.3
    return "".join(dice.choices(FRAGMENTS, k=dice.randint(1, 6))) if spliceable else node


@pytest.mark.parametrize("seed", range(60))
def test_a_damaged_export_is_read_or_refused_with_advice(looping, seed):
    dice = random.Random(seed)
    if seed % 2:
        looping.roster()
    looping.send(
        "oak",
        "pine",
        "request a1 task t",
        "Build.",
        reply_to=looping.topic("pine"),
        edited_after=40,
    )
    looping.say(
        "pine",
        [{"type": "code", "text": "@elm_bot"}, " @oak_bot done"],
        reply_to=3,
        file_name="a.txt",
    )
    looping.say("owner", "@elm_bot well?", after=9000)
    data = json.dumps(damaged(looping.export(), dice)).encode()
    if seed % 5 == 0:
        data = zipped(looping.file, {"result.json": data}).read_bytes()
    if dice.random() < 0.25:
        at = dice.randrange(len(data))
        data = data[:at] + dice.randbytes(1) + data[at + 1 :]
    looping.file.write_bytes(data)
    said = looping.run(looping.file, "--json", "--html", "page.html", expect=(0, 2))
    assert json.loads(said)["chats"] if looping.out else str(looping.file) in said
