"""`report` on what DiscordChatExporter writes."""

import contextlib
import copy
import json
import random
import re
import shutil
from datetime import datetime, timedelta, timezone

import pytest

from teamwire.core.errors import ConfigError
from teamwire.report import reading
from teamwire.testing.discord import FakeDiscord
from tests.report.test_reading import ODD_VALUES, zipped
from tests.support.report_chats import START, group_fixture  # noqa: F401
from tests.support.teams import PERSON, ScriptTeam

ZONE = timezone(timedelta(hours=2))
TYPES = {0: "Default", 19: "Reply"}


class Server:
    """A team on the stand-in service, with a thread each, and its export."""

    def __init__(self, folder):
        self.now = START
        self.chat = FakeDiscord(clock=lambda: self.now)
        self.folder = folder / "export"
        self.folder.mkdir()
        self.nicknames = {}

    def add_team(self, folder):
        folder.mkdir()
        self.team = ScriptTeam(folder, self.chat)
        self.threads = {name: self.chat.create_thread(name) for name in self.team.bots}
        self.team.configure(**{f"{name}_TOPIC_ID".upper(): id for name, id in self.threads.items()})

    def mention(self, name):
        return f"<@{self.team.bots[name].id}>"

    def post(self, name, text):
        self.now += 20
        route = f"POST /channels/{self.chat.channel_id}/messages"
        return self.chat.call(self.team.bots[name].token, route, {"content": text})[1]

    def volley(self):
        self.chat.say(PERSON, f"{self.mention('oak')} 你好 🌲")
        for _ in range(3):
            self.post("oak", f"{self.mention('pine')} thanks")
            self.post("pine", f"{self.mention('oak')} noted")

    def user(self, raw):
        bot = self.chat.bots.get(raw["id"])
        nickname = self.nicknames.get(bot.name, f"{bot.name.title()} (AI)") if bot else "Owner"
        return {"id": raw["id"], "name": raw["username"], "nickname": nickname, "isBot": bool(bot)}

    def entry(self, raw, markdown):
        def as_shown(found):
            return "@" + self.user(self.chat.member(found[1])["user"])["nickname"]

        entry = {
            "id": raw["id"],
            "type": TYPES[raw["type"]],
            "timestamp": datetime.fromisoformat(raw["timestamp"]).astimezone(ZONE).isoformat(),
            "timestampEdited": raw["edited_timestamp"],
            "isPinned": False,
            "content": re.sub(r"<@(\d+)>", as_shown, raw["content"])
            if markdown
            else raw["content"],
            "author": self.user(raw["author"]),
            "attachments": [{"fileName": file["filename"]} for file in raw["attachments"]],
            "embeds": [],
            "mentions": list(map(self.user, raw["mentions"])),
        }
        if reference := raw.get("message_reference"):
            entry["reference"] = {"messageId": reference["message_id"]}
        return entry

    def document(self, channel, markdown=True):
        here = [raw for raw in self.chat.messages if raw["channel_id"] == channel]
        return {
            "guild": {"id": self.chat.guild_id, "name": "Workshop"},
            "channel": {"id": channel, "name": self.chat.channels[channel]["name"]},
            "messages": [self.entry(raw, markdown) for raw in here],
        }

    def write(self, document):
        file = self.folder / "Workshop - {name} [{id}].json".format(**document["channel"])
        file.write_text(json.dumps(document, indent=2, ensure_ascii=False), encoding="utf-8")
        return file

    def save(self, markdown=True):
        return {id: self.write(self.document(id, markdown)) for id in self.chat.channels}


@pytest.fixture
def server(group):
    server = Server(group.folder)
    with server.chat:
        server.add_team(group.folder / "team")
        yield server


def report(group, path, *options):
    return json.loads(group.run(path, "--json", *options))


@pytest.mark.parametrize("markdown", [True, False])
@pytest.mark.parametrize(
    "nicknames", [{}, {"oak": "橡树", "pine": "🌲"}, {"oak": "A", "pine": "A"}]
)
def test_a_loop_is_found_however_the_bots_are_called(group, server, markdown, nicknames):
    server.nicknames = nicknames
    server.volley()
    found = report(group, server.save(markdown)[server.chat.channel_id])
    [loop] = found["findings"]
    assert loop["kind"] == "loop"
    assert loop["message_ids"] == [raw["id"] for raw in server.chat.messages[1:]]
    assert [agent["messages"] for agent in found["chats"][0]["agents"]] == [3, 3]


def test_a_servers_threads_are_one_chat_and_one_alone_says_what_it_lacks(group, server):
    team = server.team
    server.chat.say(PERSON, "Make the page", server.threads["oak"])
    request = team.send("oak", "pine", "Design it. " * 300)
    team.wakes("pine")
    team.send("pine", "oak", "Designed.", kind="result", request_id=request["id"])
    team.send("oak", "elm", "Test it", turn_id="new")
    server.now += 3600
    server.chat.say(PERSON, "Well?", server.threads["pine"])
    files = server.save()
    packed = {f"export/{file.name}": file.read_bytes() for file in files.values()}
    packed |= {f"__MACOSX/._{file.name}": b"\0\xff" for file in files.values()}

    for options in [], ["--env", team.env]:
        whole = report(group, server.folder, *options)
        assert whole == report(group, zipped(group.folder / "export.zip", packed), *options)
        [chat] = whole["chats"]
        assert chat["handoffs"] == {"answered": 1, "unanswered": 1, "open": 0}
        assert "thread" not in str(chat["notes"])
        assert "Message Content intent" in whole["findings"][0]["remedy"]
        [alone] = report(group, files[server.threads["pine"]], *options)["chats"]
        assert "--include-threads" in str(alone["notes"])
    assert [agent["name"] for agent in chat["agents"]] == ["oak", "pine", "elm"]
    assert chat["replay"]["turns"] == 5
    assert "in pine" in group.page(server.folder)


@pytest.mark.parametrize("platform", ["discord", None])
def test_the_replay_stops_a_loop(group, server, platform):
    server.volley()
    server.team.configure(TEAM_PLATFORM=platform)  # a file made for `report` may lack it
    server.save()
    [chat] = report(group, server.folder, "--env", server.team.env)["chats"]
    assert (chat["replay"]["calls"], chat["replay"]["turns"]) == (7, 1)


def as_forward(text):
    copied = {"content": text, "attachments": [], "embeds": []}
    reference = {"type": "Forward", "messageId": "7"}
    return {"content": "", "reference": reference, "forwardedMessage": copied}


def test_what_is_said_and_what_only_looks_so(server):
    pine = server.mention("pine")
    first = server.post("oak", "@Pine (AI) typed by hand")
    server.post("oak", f"`{pine}`")
    server.chat.say(PERSON, "a reply pings", reply_to=first)
    for _ in range(3):
        server.post("oak", "x")
    document = server.document(server.chat.channel_id)
    pin, forward, embed = document["messages"][3:]
    pin["type"] = "ChannelPinnedMessage"
    forward |= as_forward(pine)
    embed |= {"content": "", "embeds": [{"title": "Approve?", "description": ""}]}
    [chat] = reading.read(server.write(document), {})
    assert not chat.skipped and not any(message.mentions for message in chat.messages)
    typed, _, reply, forwarded, embedded = chat.messages
    assert reply.reply_to == typed.id and typed.local - typed.at == 7200
    assert forwarded.forwarded and embedded.text == "Approve?"
    pin["type"] = "Unheard of"
    assert reading.read(server.write(document), {})[0].skipped == [pin]


def test_advice_fits_the_platform(group, server):
    server.volley()
    file = server.save()[server.chat.channel_id]
    file.write_bytes(file.read_bytes()[:-99])
    said = group.run(server.folder, expect=2)
    assert file.name in said and "cut short" in said and "Telegram" not in said
    for file in server.folder.iterdir():
        file.rename(file.with_suffix(".html"))
    said = group.run(server.folder, expect=2)
    assert "Export as JSON. For Discord" in said and "Telegram" not in said


def test_nested_and_parted_files_are_read_and_the_rest_is_named(group, server):
    server.volley()
    server.chat.say(PERSON, "In a thread", server.threads["oak"])
    server.save()
    expected = report(group, server.folder)
    whole = server.document(server.chat.channel_id)
    foreign = whole | {"guild": {"id": "5", "name": "Attached"}}
    files = {
        "Workshop/files/team.json": whole | {"messages": whole["messages"][:3]},
        "Workshop/files/team [part 2].json": whole | {"messages": whole["messages"][3:5]},
        "Workshop/files/team [part 3].json": whole | {"messages": whole["messages"][5:]},
        **{
            f"Workshop/team/{name}.json": server.document(id) for name, id in server.threads.items()
        },
        "Workshop/files/team.json_Files/x [1]-1a2b3.json": foreign,
        "media/x-0123456789abcdef.json": foreign,
        "settings.json": {"guild": "1"},
        "Workshop/old.html": "",
    }
    top = group.folder / "nested"
    for name, document in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(json.dumps(document))
    reasons = "an attachment", "an attachment", "JSON with no chat in it", "HTML"
    left_out = dict(zip(list(files)[-4:], reasons, strict=True))
    for place in top, shutil.make_archive("nested", "zip", top):
        found = report(group, place)
        assert {one["name"]: one["reason"] for one in found["left_out"]} == left_out
        assert found | {"left_out": []} == expected
    assert "Left out as HTML: Workshop/old.html." in group.run(top)
    assert "Left out as an attachment: 2." in group.page(top)
    first = top / "Workshop/files/team.json"
    assert report(group, first)["findings"] == expected["findings"]
    first.with_stem("team [part 2]").unlink()
    assert "Left out as a missing part: team [part 2].json." in group.run(first)


@pytest.mark.parametrize("alter", [str.upper, str.lower, " {} ".format, "x{}".format])
def test_an_altered_word_is_understood_or_named(group, server, alter):
    server.volley()
    sound = server.document(server.chat.channel_id)
    sound["messages"][3] |= {"type": "Reply", "reference": {"type": "Default", "messageId": "7"}}
    sound["messages"][4] |= {"content": "", "embeds": [{"title": "HTTP", "description": "429"}]}
    sound["messages"][5]["attachments"] = [{"fileName": "a.txt"}]
    sound["messages"][6] |= as_forward("See this")
    file = server.write(sound)
    [expected] = reading.read(file, {})
    text = file.read_text(encoding="utf-8").replace("true", '"True"')
    keys = {key for node in containers(sound) if isinstance(node, dict) for key in node}
    for word in *keys, "Default", "Reply", "Forward", "True":
        file.write_text(text.replace(f'"{word}"', f'"{alter(word)}"'), encoding="utf-8")
        with contextlib.suppress(ConfigError):
            [chat] = reading.read(file, {})
            assert chat == expected or chat.skipped, word
    file.write_text(text.replace('"Default"', "0").replace('"Reply"', "19"), encoding="utf-8")
    assert reading.read(file, {}) == [expected]


def containers(node):
    if isinstance(node, dict | list) and node:
        yield node
        for child in node.values() if isinstance(node, dict) else node:
            yield from containers(child)


def test_no_damage_gives_a_traceback(group, server):
    server.volley()
    sound = server.document(server.chat.channel_id)
    file = server.write(sound)
    chance = random.Random(1)
    for _ in range(150):
        document = copy.deepcopy(sound)
        for _ in range(3):
            node = chance.choice(list(containers(document)))
            key = chance.choice(list(node) if isinstance(node, dict) else range(len(node)))
            node[key] = copy.deepcopy(chance.choice(ODD_VALUES))
        file.write_text(json.dumps(document))
        group.run(file, "--json", "--env", server.team.env, expect=(0, 2))
