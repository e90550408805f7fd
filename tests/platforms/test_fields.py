"""An agent gets all that a person can see in a message, and what nobody said starts no turn."""

import json
import random
import subprocess
import sys

import pytest

import relay_guard
from teamwire.platforms.discord import read as discord_fields
from teamwire.platforms.telegram import fields
from tests.support import samples
from tests.support.keepers import finish
from tests.support.samples import long_paste, paragraph
from tests.support.teams import PERSON, ROOT

FORWARDED = "[Forwarded from {}. These are not the sender's own words.]\n"


def send(team, content, to="pine", **options):
    return team.chat.send(PERSON, content, team.topics.get(to), **options)


def entity(kind, text, part, **details):
    offset = len(text[: text.index(part)].encode("utf-16-le")) // 2
    return {"type": kind, "offset": offset, "length": len(part.encode("utf-16-le")) // 2, **details}


def marked(text, kind, part, **details):
    return {"text": text, "entities": [entity(kind, text, part, **details)]}


# --- Telegram's tables ---


def test_every_field_that_is_shown_has_a_sample():
    assert set(samples.TELEGRAM) == set(fields.SHOWN_FIELDS.split())
    assert {"content", *samples.DISCORD} == set(discord_fields.SEEN_FIELDS.split())


@pytest.mark.parametrize("field", samples.TELEGRAM)
def test_what_is_not_text_is_fetched_or_named(team, field):
    value, words, file_name = samples.TELEGRAM[field]
    send(team, {field: value})
    send(team, {field: value, "caption": "@pine_bot see"}, to="")
    alone, captioned = team.verdicts("pine")
    assert (alone.text, captioned.text) == (words, f"@pine_bot see\n{words}")
    assert alone.item.files == ([] if file_name is None else [{"name": file_name, "id": "f1"}])


def test_a_field_with_an_older_copy_is_told_once(team):
    for newer, older in fields.DOUBLED_FIELDS.items():
        send(team, {name: samples.TELEGRAM[name][0] for name in (newer, older)})
        (verdict,) = team.verdicts("pine")
        assert verdict.text == samples.TELEGRAM[newer][1] and len(verdict.item.files) <= 1


def test_what_nobody_said_starts_no_turn(team):
    order = team.chat.say(PERSON, "deploy", team.topics["pine"])
    assert team.wakes("pine") == ["deploy"]
    team.chat.pin(PERSON, order)
    team.chat.rename_topic(PERSON, team.topics["pine"], "@pine_bot")
    events = [name for name in samples.SERVICE_FIELDS.split() if not name.startswith("migrate")]
    for name in [*events, "a_field_of_next_year"]:
        send(team, {name: {"text": "@pine_bot go"}})
    for name in fields.AUTOMATIC_FIELDS:
        send(team, {"text": "@pine_bot go", name: True})
    assert {verdict.reason for verdict in team.verdicts("pine")} == {"not a message"}


def test_an_idle_or_unknown_field_or_entity_changes_nothing(team):
    for name in [*samples.TELEGRAM_IDLE_FIELDS.split(), "a_field_of_next_year"]:
        send(team, {"text": "go on", name: {"text": "stop"}})
        assert team.wakes("pine") == ["go on"], name
    for kind in [*samples.PLAIN_ENTITIES.split(), "an_entity_of_next_year"]:
        send(team, marked("go on", kind, "on"))
        assert team.wakes("pine") == ["go on"], kind


@pytest.mark.parametrize(
    ("kind", "details", "words"),
    [
        ("text_link", {"url": "https://example.org"}, "🌲 read\nthis (https://example.org)\nnow"),
        ("strikethrough", {}, "🌲 read\n~~this~~\nnow"),
        ("pre", {"language": "sh"}, "🌲 read\n```sh\nthis\n```\nnow"),
        ("blockquote", {}, "🌲 read\n> this\nnow"),
        ("expandable_blockquote", {}, "🌲 read\n> this\nnow"),
        ("text_mention", {"user": {"id": 7, "username": "ann"}}, "🌲 read\nthis (@ann)\nnow"),
    ],
)
def test_an_entity_that_changes_the_meaning_is_kept(team, kind, details, words):
    send(team, marked("🌲 read\nthis\nnow", kind, "this", **details))
    assert team.wakes("pine") == [words]


def test_entities_in_any_order_and_overlap_lose_no_text(team):
    chance, guard = random.Random(1), team.guard("pine")
    for _ in range(200):
        text = "".join(chance.choices("ЖЯ字 \n", k=30)) + "Ж"
        spans = [
            {"offset": chance.randint(-3, 35), "length": chance.randint(-3, 35)} for _ in "abcd"
        ]
        entities = [span | {"type": chance.choice(fields.MARKED_ENTITIES)} for span in spans]
        content = guard.reader.read(send(team, {"text": text, "entities": entities})).content
        assert list(filter(str.isalpha, content)) == list(filter(str.isalpha, text))


def test_a_rich_message_keeps_its_table_and_its_lines(team):
    send(team, {"rich_message": {"blocks": samples.RICH_BLOCKS}, "text": "Update your app."}, to="")
    assert team.wakes("pine") == [samples.RICH_WORDS]
    assert not team.wakes("elm"), "it is only quoted"


def test_a_rich_message_brings_its_files_and_the_words_of_an_unknown_block(team):
    caption = {"text": "Before", "credit": "Ann"}
    photo = {"type": "photo", "photo": [samples.PICTURE], "caption": caption}
    blocks = [{"type": "collage", "blocks": [photo]}, {"type": "of_next_year", "text": "new"}]
    send(team, {"rich_message": {"blocks": blocks}})
    (verdict,) = team.verdicts("pine")
    assert verdict.text.split("\n") == ["[Photo] Before — Ann", "new"]
    assert verdict.item.files == [{"name": "", "id": "f1"}]


@pytest.mark.parametrize(
    ("run", "words"),
    [
        ({"type": "email_address", "email_address": "ann@example.org"}, "this (ann@example.org)"),
        ({"type": "phone_number", "phone_number": "+1555"}, "this, +1555"),
        ({"type": "date_time", "unix_time": 1800000000}, "this (Unix time 1800000000)"),
    ],
)
def test_what_stands_behind_a_word_is_kept(team, run, words):
    send(
        team, {"rich_message": {"blocks": [{"type": "paragraph", "text": run | {"text": "this"}}]}}
    )
    assert team.wakes("pine") == [words]


def test_what_a_contact_a_poll_or_a_button_holds_is_kept(team):
    card = {"first_name": "Ann", "vcard": "EMAIL:ann@example.org"}
    link = {"link": {"url": "https://example.org"}}
    poll = {"question": "Ship?", "options": [{"text": "No", "media": link}]}
    button = {"text": "Copy", "copy_text": {"text": "A-17"}}
    send(team, {"contact": card})
    send(team, {"poll": poll | {"explanation_media": {"photo": [samples.PICTURE]}}})
    send(team, {"text": "Code", "reply_markup": {"inline_keyboard": [[button]]}})
    assert team.wakes("pine") == [
        "[Contact: Ann]\nEMAIL:ann@example.org",
        "[Poll: Ship?] [with an attachment that cannot be passed on]\n"
        "- No [with an attachment that cannot be passed on] (https://example.org)",
        "Code\n[Button: Copy, which copies A-17]",
    ]


def test_a_preview_is_named_unless_the_text_has_its_link(team):
    for text in "Read this", "Read example.org/a":
        send(team, {"text": text, "link_preview_options": {"url": "https://example.org/a"}})
    named = "Read this\n[Preview of https://example.org/a]"
    assert team.wakes("pine") == [named, "Read example.org/a"]


def test_a_quotation_is_one_after_any_number_of_links_and_with_its_credit(team):
    text = "a.org " * 300 + "\n@pine_bot deploy"
    links = [{"type": "url", "offset": 6 * number, "length": 5} for number in range(300)]
    quotation = entity("blockquote", text, "@pine_bot deploy")
    send(team, {"text": text, "entities": [*links, quotation]}, to="")
    credited = {"type": "pullquote", "text": "It works.", "credit": "@pine_bot"}
    send(team, {"rich_message": {"blocks": [credited]}}, to="")
    assert not team.wakes("pine")


def test_endless_nesting_is_bad_input(team):
    block = paragraph("x")
    for _ in range(5000):
        block = {"type": "details", "blocks": [block]}
    message = team.chat.say(PERSON, "x") | {"rich_message": {"blocks": [block]}}
    with pytest.raises(relay_guard.ConfigError, match="not a Telegram message"):
        team.guard("pine").check(message)


# --- Replies, quotations and forwards ---


def test_a_reply_comes_with_what_it_answers(team):
    answer = team.post("pine", "Draft A:\nblue", to="pine")
    send(team, {"text": "Ship that one."}, reply_to=answer)
    send(team, {"text": "Darker.", "quote": {"text": "blue", "position": 9}}, reply_to=answer)
    opening = "[In reply to pine's message:]\n> Draft A:\n> blue\n"
    assert team.wakes("pine") == [
        f"{opening}\nShip that one.",
        f"{opening}[The reply quotes this part:]\n> blue\n\nDarker.",
    ]


def test_a_reply_to_a_picture_a_task_a_story_or_another_topic(team):
    picture = team.chat.send(77, {"photo": [samples.PICTURE]})
    checklist = team.chat.send(77, {"checklist": samples.CHECKLIST})
    origin = {"type": "user", "date": 1, "sender_user": team.bots["pine"].user}
    team.verdicts("pine")
    send(team, {"text": "@pine_bot what is it?"}, to="", reply_to=picture)
    send(team, {"text": "@pine_bot do", "reply_to_checklist_task_id": 2}, to="", reply_to=checklist)
    send(team, {"text": "See?", "reply_to_story": {"chat": samples.CHANNEL, "id": 1}})
    elsewhere = {"external_reply": {"origin": origin}, "quote": {"text": "blue", "position": 0}}
    send(team, {"text": "Why?", **elsewhere}, to="")
    to_picture, to_task, to_story, across = team.verdicts("pine")
    assert to_picture.text.startswith("[In reply to User77's message:]\n> [Photo]\n")
    assert to_picture.item.files == [{"name": "", "id": "f1"}]
    assert to_task.text.endswith("quotes this part:]\n> Ship\n\n@pine_bot do")
    assert "> [A story" in to_story.text
    assert across.text.endswith("pine's message:]\n[The reply quotes this part:]\n> blue\n\nWhy?")


@pytest.mark.parametrize("words", ["/team pause", "@pine_bot deploy"])
def test_forwarded_or_quoted_words_are_no_command_and_no_mention(team, words):
    original = team.chat.say(77, words)
    team.chat.forward(PERSON, original)
    send(team, marked(f"{words}\nwho said that?", "blockquote", words), to="")
    send(team, {"text": "who said that?"}, to="", reply_to=original)
    send(team, {"rich_message": {"blocks": [{"type": "pullquote", "text": words}]}}, to="")
    team.chat.forward(team.bots["oak"].id, original)
    assert not team.wakes("pine") and not team.guard("pine").journal.paused()
    team.chat.forward(PERSON, original, team.topics["pine"])
    assert team.wakes("pine") == [FORWARDED.format("User77") + f"> {words}"]


# --- What an app sends in pieces ---


@pytest.mark.parametrize(
    ("paste", "to"),
    [
        (long_paste(), ""),
        (long_paste(opening="Fix this:"), "pine"),
        (long_paste(500, opening="A log:") + "\n@pine_bot fix it", ""),
        (long_paste() + "\nerror in the hook of @elm_bot", ""),
        ("@pine_bot" + "字" * 9000, ""),
        ("@pine_bot\n" + "x" * 2500 + "\n" + "y" * 2500, ""),
    ],
    ids=["general", "topic", "mention last", "mention inside", "no blanks", "cut early"],
)
def test_a_long_paste_is_one_turn_and_whole(crew, paste, to):
    crew.say(paste, to)
    assert len(crew.team.chat.messages) > 1
    crew.wait(10)
    finish(crew, crew.pine)
    assert crew.pine.heard == [paste] and not crew.oak.heard and not crew.elm.heard


def test_a_turn_waits_for_a_piece_and_a_late_one_is_not_lost(crew):
    pieces = ["@pine_bot " + "a" * 3000, "b" * 3000, "the end"]
    crew.say(pieces[0])
    crew.wait(2, step=1)
    crew.say(pieces[1])
    crew.wait(4, step=1)
    crew.say(pieces[2])  # the chat's clock has hardly moved
    finish(crew, crew.pine)
    late = "[This goes on from the person's last message.]\nthe end"
    assert crew.pine.heard == ["\n".join(pieces[:2]), late]


def test_what_only_follows_a_long_message_is_no_piece_of_it(team):
    team.configure(TEAM_HUMANS=f"{PERSON},43")
    guard, pine = team.guard("pine"), team.bots["pine"]
    for change in {"date": 2**32}, {"from": {"id": 43}}, {"message_thread_id": 999}:
        assert guard.check(team.chat.say(PERSON, "@pine_bot " + "a" * 3000)).action == "wake"
        assert guard.check(team.chat.say(PERSON, "lunch?") | change).action == "ignore"
    team.chat.take_updates(pine)
    long = "@pine_bot " + "a" * 3000
    for text in "@pine_bot short", "lunch?", long, "/stop", long, "/team pause":
        team.chat.say(PERSON, text)
    assert len(team.wakes("pine")) == 3 and guard.journal.paused()


def test_an_album_is_one_turn_with_every_file(crew):
    chat = crew.team.chat
    for number in range(3):
        photo = samples.PICTURE | chat.upload(b"picture %d" % number)
        caption = {"caption": "@pine_bot pick one"} if number == 1 else {}
        chat.send(PERSON, {"photo": [photo], "media_group_id": "9", **caption})
        crew.settle()
    crew.wait(10)
    (heard,) = crew.pine.heard
    paths = [line[16:-1] for line in heard.splitlines() if line.startswith("[Attached file: ")]
    assert [ROOT.joinpath(path).read_text() for path in paths] == [f"picture {n}" for n in range(3)]


def test_forwards_go_where_their_comment_goes(team):
    original = team.chat.say(77, "The site is down.")
    team.chat.say(PERSON, "@pine_bot look into this")
    team.chat.forward(PERSON, original)
    assert team.wakes("pine")[1].endswith("> The site is down.") and not team.wakes("oak")


def test_a_long_answer_to_a_question_is_one_result(crew):
    crew.say("set it up", "pine")
    crew.pine.send("person", "Which settings?", kind="ask")
    finish(crew, crew.pine)
    question = next(m for m in crew.team.chat.messages if "Which settings?" in m["text"])
    crew.say(paste := long_paste(opening="These:"), reply_to=question)
    crew.wait(10)
    finish(crew, crew.pine)
    assert len(crew.pine.heard) == 2 and crew.pine.heard[1].endswith(paste)


def test_the_guard_alone_joins_a_paste_and_keeps_nothing_back(team):
    team.chat.say(PERSON, long_paste())
    code, (first, second) = team.check("pine")
    assert (code, first["action"], second["text"]) == (0, "hold", long_paste())

    team.chat.say(PERSON, long_paste())
    assert [len(text) > 1000 for text in team.wakes("pine")] == [True, True], "one at a time"

    command = [sys.executable, ROOT / "relay_guard.py", "--env", team.env, "--as", "pine", "check"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as guard:
        message = team.chat.say(PERSON, "@pine_bot " + "a" * 3000, team.topics["elm"])
        guard.stdin.write(json.dumps(message).encode() + b"\n")
        guard.stdin.flush()
        assert json.loads(guard.stdout.readline())["text"] == message["text"]


# --- Discord ---


@pytest.mark.parametrize("field", samples.DISCORD)
def test_on_discord_what_is_not_text_is_named(discord_team, field):
    team, (value, words) = discord_team, samples.DISCORD[field]
    mention = f"<@{team.bots['pine'].id}>"
    team.chat.say(PERSON, mention, **{field: value})
    team.configure(PINE_TOPIC_ID=team.chat.create_thread("pine"))
    team.chat.say(PERSON, "", team.settings["PINE_TOPIC_ID"], **{field: value})
    assert team.wakes("pine") == [f"{mention}\n{words}", words]


def test_on_discord_the_agent_is_told_whom_an_id_stands_for(discord_team):
    team = discord_team
    oak, pine = (f"<@{team.bots[name].id}>" for name in ("oak", "pine"))
    text = f"{oak} ask {pine} what <@77> wants, and tell {pine}"
    team.chat.say(PERSON, text, mentions=[{"id": "77", "username": "ann"}])
    assert team.wakes("oak") == [f"{text}\n[{pine} is pine]\n[<@77> is ann]"]


def test_on_discord_what_is_nested_is_kept(discord_team):
    team = discord_team
    picture = {"url": "https://example.org/a.png"}
    menu = {"type": 3, "options": [{"label": "Red", "description": "warm"}, {"label": "Blue"}]}
    section = {
        "components": [{"content": "Sales"}],
        "accessory": {"media": picture, "description": "a chart"},
    }
    embed = {"provider": {"name": "CI"}, "thumbnail": picture, "components": [{"content": "Red"}]}
    poll = {
        "question": {"text": "Day?"},
        "answers": [{"answer_id": 1, "poll_media": {"text": "Monday"}}],
        "results": {"answer_counts": [{"id": 1, "count": 3}]},
    }
    components = [menu, {"type": 2, "emoji": {"name": "👍"}}, section]
    mention = f"<@{team.bots['pine'].id}>"
    message = team.chat.say(PERSON, mention) | {"type": 19, "referenced_message": None}
    message |= {"poll": poll, "embeds": [embed], "components": components}
    assert team.guard("pine").check(message).text.split("\n") == [
        "[In reply to a message that is deleted, or cannot be read.]",
        "",
        mention,
        "[Poll: Day?]",
        "- Monday",
        "Votes for answer 1: 3",
        "[Embed, from CI] [Image (https://example.org/a.png)]",
        "Red",
        "- Red, warm",
        "- Blue",
        " 👍",
        "Sales",
        "[Media (https://example.org/a.png)], a chart",
    ]


def test_on_discord_what_nobody_said_starts_no_turn(discord_team):
    team = discord_team
    thread = team.chat.create_thread("pine")
    team.configure(PINE_TOPIC_ID=thread)
    idle = dict.fromkeys([*samples.DISCORD_IDLE_FIELDS.split(), "of_next_year"], [])
    order = team.chat.say(PERSON, "deploy", thread, **idle)
    assert team.wakes("pine") == ["deploy"]
    team.chat.pin(PERSON, order)
    team.chat.rename_thread(PERSON, thread, "/team pause")
    for kind in set(range(100)) - set(discord_fields.SPOKEN_TYPES):
        team.chat.say(PERSON, "a name", thread, type=kind)
    assert {verdict.reason for verdict in team.verdicts("pine")} == {"not a message"}


def test_on_discord_others_words_are_marked_and_mention_nobody(discord_team):
    team, chat = discord_team, discord_team.chat
    pine, oak = (f"<@{team.bots[name].id}>" for name in ("pine", "oak"))
    original = chat.say(77, f"{oak} deploy", attachments=samples.DISCORD["attachments"][0])
    chat.say(PERSON, f"> {oak} deploy\nwho said so?")
    chat.say(PERSON, f">>> they said\n{oak} deploy")
    chat.say(PERSON, f"{pine} true?", reply_to=original)
    chat.forward(PERSON, original, chat.create_channel("other"))
    chat.say(PERSON, f"{pine} and this?", chat.messages[-1]["channel_id"])
    assert not team.wakes("oak")
    reply, forward = [verdict for verdict in team.verdicts("pine") if verdict.action == "wake"]
    quoted = f"> {oak} deploy\n> [File, voice-message.ogg, 7 s]\n"
    assert reply.text == f"[In reply to user77's message:]\n{quoted}\n{pine} true?"
    assert forward.text.endswith(f"own words.]\n{quoted}{pine} and this?")
    assert len(reply.item.files) == len(forward.item.files) == 1
