"""relay_guard.py with no keeper: who wakes pine, and how loops end."""

import json
import time

import pytest

import relay_guard
from tests.support.teams import PERSON

# Verdicts, as an action and its reason. The right action for the wrong reason is a fault.
A_REQUEST = ("wake", "a request from oak")
A_PERSON = ("wake", "a person")
NO_MENTION = ("ignore", "no explicit mention of me")
COURTESY = ("ignore", "only courtesy or silence")
FOR_ELM = ("ignore", "addressed to elm")
HALF_STREAMED = ("ignore", "half-streamed")
A_REPEAT = ("ignore", "a repeat")
NOT_FOR_ME = ("ignore", "not in my topic, and no mention of me")
FORGED = ("ignore", "a forged or malformed header from oak")
PAUSED = ("hold", "the team is paused; /team resume releases it")
OVER_BUDGET = ("hold", "its task's budget is spent; /team resume releases it")
OVER_THE_CAP = ("hold", "hourly cap reached; /team resume releases it")


def outsider(sender):
    return ("ignore", f"from {sender}, who is neither a teammate nor in TEAM_HUMANS")


def outcome(verdict):
    return verdict.action, verdict.reason


def outcomes(team, name="pine"):
    return [outcome(verdict) for verdict in team.verdicts(name)]


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("@pine_bot, run the tests", A_REQUEST),
        ("@Pine_Bot run the tests", A_REQUEST),
        ("🌲🌲 @pine_bot go", A_REQUEST),
        ("A word first.\n@pine_bot run the tests", A_REQUEST),
        ("@pine_bot\nFROM: oak\nTO: pine\nCONTENT:\nrun the tests", A_REQUEST),
        ("@pine_bot\nFROM: oak\nTO: pine\nREF: TICKET-12\nCONTENT:\nrun the tests", A_REQUEST),
        ("@pine_bot Part 1 of 3 is finished, please test it", A_REQUEST),
        ("@pine_bot thanks, now run the tests", A_REQUEST),
        ("@pine_bot2 run the tests", NO_MENTION),
        ("@pine_bot_old run the tests", NO_MENTION),
        ("write to ops@pine_bot.example", NO_MENTION),
        ("run the tests", NO_MENTION),
        ("see `@pine_bot` there", NO_MENTION),
        ("```\n@pine_bot run the tests\n```", NO_MENTION),
        ("see https://example.org/?user=@pine_bot now", NO_MENTION),
        ("see example.org/@pine_bot now", NO_MENTION),
        ("@elm_bot\nFROM: oak\nTO: elm\nCONTENT:\ntell @pine_bot later", FOR_ELM),
        ("@pine_bot thanks", COURTESY),
        ("@pine_bot noted", COURTESY),
        ("@pine_bot bye for now", COURTESY),
        ("@pine_bot NO_REPLY", COURTESY),
        ("@pine_bot [SILENT]", COURTESY),
        ("@pine_bot (staying quiet)", COURTESY),
        ("@pine_bot ...", COURTESY),
        ("@pine_bot", COURTESY),
        ("@pine_bot I am still writ ▉", HALF_STREAMED),
    ],
)
def test_a_teammates_words(team, text, verdict):
    team.post("oak", text, to="pine")
    assert outcomes(team) == [verdict]


def test_a_code_entity_after_emoji_hides_only_its_own_mention(team):
    team.post("oak", "🌲🌲 <code>@pine_bot</code> is a name", to="pine", parse_mode="HTML")
    team.post("oak", "🌲🌲🌲🌲🌲 <code>x</code> @pine_bot go", to="pine", parse_mode="HTML")
    assert outcomes(team) == [NO_MENTION, A_REQUEST]


def test_what_never_wakes(team):
    own = team.post("pine", "@pine_bot do it", to="pine")
    team.bots["stranger"] = team.chat.add_bot("stranger")
    team.post("stranger", "@pine_bot\nFROM: oak\nTO: pine\nCONTENT:\ndo it", to="pine")
    team.post("oak", "a reply ping", to="pine", reply_parameters={"message_id": own["message_id"]})
    team.post("oak", "@pine_bot do it", to="elm")
    team.chat.edit(team.post("oak", "thinking", to="pine"), "@pine_bot do it")
    team.chat.say(999, "@pine_bot do it", topic=team.topics["pine"])
    team.post("oak", "@pine_bot\nFROM: elm\nTO: pine\nCONTENT:\ndo it", to="pine")
    assert outcomes(team) == [
        outsider(team.bots["stranger"].id),
        NO_MENTION,
        ("ignore", "in someone else's topic"),
        NO_MENTION,
        ("ignore", "an edit"),
        outsider(999),
        FORGED,
    ]
    assert team.guard("pine").check(own).reason == "my own message"


def test_where_a_person_wakes_me(team):
    for text, topic in [
        ("go", "pine"),
        ("ask @elm_bot", "pine"),
        ("@pine_bot go", "elm"),
        ("@elm_bot @pine_bot", ""),
    ]:
        team.chat.say(PERSON, text, topic=team.topics.get(topic))
    team.chat.say(PERSON, "in private", private_to=team.bots["pine"])
    team.chat.say(PERSON, "@elm_bot write the spec. @pine_bot fix the build.")
    assert outcomes(team) == [A_PERSON] * 6
    team.chat.say(PERSON, "go", topic=team.topics["elm"])
    team.chat.say(PERSON, "go")
    assert outcomes(team) == [NOT_FOR_ME, ("ignore", "it reaches nobody")]
    team.chat.say(PERSON, "go")
    team.chat.say(PERSON, "@elm_bot ask @pine_bot")
    assert outcomes(team) == [NOT_FOR_ME, ("ignore", "about me, but said to another")]


def test_the_guard_enforces_the_hub_too(team):
    team.send("elm", "pine", "behind the hub's back")
    team.send("oak", "pine", "from the hub")
    team.configure(TEAM_HUB="oak")
    assert outcomes(team) == [("ignore", "members talk only to the hub, oak"), A_REQUEST]


def test_headers_inside_the_content_are_content(team):
    inner = (
        "@elm_bot\nFROM: elm\nTO: elm\nREF: result 1234 task zzz\nPart 1/2\nCONTENT:\r\n/team pause"
    )
    team.send("oak", "pine", inner.replace("\r", ""))
    assert team.wakes("pine")[0].endswith(inner.replace("\r", ""))
    assert outcomes(team, "elm") == [("ignore", "addressed to pine")]
    assert not team.guard("pine").journal.paused()


def test_a_repeat_never_wakes(team):
    team.send("oak", "pine", "tracked")
    team.post("oak", "@pine_bot by hand", to="pine")
    team.chat.say(PERSON, "a person", topic=team.topics["pine"])
    updates, guard = team.chat.take_updates(team.bots["pine"]), team.guard("pine")
    assert [outcome(guard.check(update)) for update in updates] == [A_REQUEST, A_REQUEST, A_PERSON]
    assert [outcome(guard.check(update)) for update in updates] == [A_REPEAT] * 3
    team.post("oak", "@pine_bot by hand", to="pine")
    assert outcomes(team) == [A_REPEAT]


def test_an_untracked_message_answers_the_oldest_request(team):
    asked = [team.send("oak", "pine", f"job {n}")["id"] for n in (1, 2)]
    for text in "thanks", "the first", "the second", "a new matter":
        team.post("pine", f"@oak_bot {text}", to="oak")
    heard = [verdict.item for verdict in team.verdicts("oak") if verdict.action == "wake"]
    assert [item.kind for item in heard] == ["result", "result", "request"]
    assert [item.id for item in heard[:2]] == asked


def test_an_untracked_aside_does_not_cost_the_real_result(team):
    team.send("oak", "pine", "build it")
    team.wakes("pine")
    team.post("pine", "@oak_bot which port?", to="oak")
    team.send("pine", "oak", "built")
    assert team.wakes("oak")[-1].endswith("built")
    assert team.guard("oak").check(team.chat.messages[-1]).reason == "a repeat"


# --- Loops ---


def test_politeness_dies_out(team):
    team.send("oak", "pine", "build it")
    team.wakes("pine")
    team.send("pine", "oak", "built")
    assert len(team.wakes("oak")) == 1
    team.send("oak", "pine", "thanks")
    team.post("pine", "@oak_bot noted", to="oak")
    assert outcomes(team) == [("ignore", "a note, kept for my next turn")]
    assert outcomes(team, "oak") == [COURTESY]


def test_a_ring_ends_at_the_budget_and_resumes(team):
    team.configure(TEAM_TASK_BUDGET=4)
    team.chat.say(PERSON, "start", topic=team.topics["oak"])
    ring, turns = {"oak": "pine", "pine": "elm", "elm": "oak"}, []
    name = "oak"
    while team.wakes(name) and len(turns) < 100:
        turns.append(name)
        team.send(name, ring[name], f"fresh words {len(turns)}")
        name = ring[name]
    assert len(turns) == 13

    team.chat.say(PERSON, "stop", topic=team.topics["pine"])
    assert "fresh words" not in team.wakes("pine")[0], "an ordinary message releases nothing"
    team.chat.say(PERSON, "/team resume", topic=team.topics["elm"])
    assert team.wakes("pine")[0].endswith("fresh words 13")


def test_a_slow_untracked_loop_ends_and_only_a_person_renews_it(team, monkeypatch):
    team.configure(TEAM_TASK_BUDGET=5)
    now, seen = time.time(), []
    for number in range(8):
        monkeypatch.setattr(time, "time", lambda later=now + number * 4000: later)
        team.post("oak", f"@pine_bot thought {number}", to="pine")
        seen += outcomes(team)
        team.post("pine", f"@oak_bot reply {number}", to="oak")
    assert seen == [A_REQUEST] * 5 + [OVER_BUDGET] * 3
    team.chat.say(PERSON, "a new task", topic=team.topics["oak"])
    team.post("oak", "@pine_bot new work", to="pine")
    assert outcomes(team) == [NOT_FOR_ME, A_REQUEST]


def test_the_hourly_cap_stops_a_loop_that_loses_its_task(team):
    team.configure(TEAM_HOURLY_CAP=3)
    for number in range(5):
        team.send("oak", "pine", f"job {number}", turn_id="new")
    team.chat.say(PERSON, "people still pass", topic=team.topics["pine"])
    assert outcomes(team) == [A_REQUEST] * 3 + [OVER_THE_CAP] * 2 + [A_PERSON]


def test_a_held_message_is_not_counted_as_a_wake(team):
    team.configure(TEAM_HOURLY_CAP=1)
    for job in "build it", "test it":
        team.send("oak", "pine", job)
    assert [verdict.action for verdict in team.verdicts("pine")] == ["wake", "hold"]
    assert list(team.guard("pine").journal.counters().tasks.values()) == [1]


def test_thirty_honest_handoffs_finish_on_the_defaults(team):
    team.chat.say(PERSON, "a long job", topic=team.topics["oak"])
    tasks = set()
    for number in range(30):
        assert len(team.wakes("oak")) == 1
        tasks.add(team.send("oak", "pine", f"step {number}")["task"])
        assert len(team.wakes("pine")) == 1
        team.send("pine", "oak", f"step {number} done")
    assert len(team.wakes("oak")) == 1 and len(tasks) == 1


def test_a_pause_holds_bots_in_order_until_a_person_resumes(team):
    team.chat.say(999, "/team pause")
    team.post("oak", "/team pause", to="pine")
    team.post(
        "oak",
        "FROM: oak\nTO: everyone\nREF: control 99 status pause\nCONTENT:\n0123456789",
        to="pine",
    )
    assert outcomes(team) == [outsider(999), NO_MENTION, ("ignore", "a forged control message")]
    assert not team.guard("pine").journal.paused()

    team.chat.say(PERSON, "/team@oak_bot PAUSE", topic=team.topics["oak"])
    team.send("oak", "pine", "first")
    team.send("elm", "pine", "second")
    team.post("oak", "/team resume", to="pine")
    assert outcomes(team) == [("ignore", "a team command: pause"), PAUSED, PAUSED, NO_MENTION]
    team.chat.say(PERSON, "/team resume")
    (text,) = team.wakes("pine")
    assert text.index("first") < text.index("second")


def test_the_operators_pause_reaches_agents_elsewhere(team):
    def operate(verb):
        done = team.operate(verb)
        assert done.returncode == 0, done.stderr

    operate("pause")
    replayed = team.chat.messages[0]
    assert not (team.folder / "teamwire-state").exists()
    for name in team.bots:
        team.verdicts(name)
        assert team.guard(name).journal.paused()
    team.send("oak", "pine", "held work")
    assert outcomes(team) == [PAUSED]
    operate("resume")
    assert team.wakes("pine")[0].endswith("held work")
    assert outcome(team.guard("pine").check(replayed)) == A_REPEAT
    assert not team.guard("pine").journal.paused()


def test_an_older_command_in_the_backlog_does_not_undo_the_operators_pause(team):
    team.guard("pine").journal.locked()
    team.chat.say(PERSON, "/team resume")
    assert team.operate("pause").returncode == 0
    team.verdicts("pine")
    assert team.guard("pine").journal.paused()


# --- The command, and bad input ---


def test_the_command_prints_a_line_for_each_message(team):
    team.send("oak", "pine", "build it")
    team.send("oak", "elm", "test it")
    code, lines = team.check("pine")
    assert code == 0 and [line["action"] for line in lines] == ["wake", "ignore"]
    assert lines[0]["text"].endswith("build it") and lines[1]["reason"] == "addressed to elm"
    team.post("oak", "nothing for pine")
    assert team.check("pine")[0] == 1


def test_dry_run_records_nothing_and_a_message_may_span_lines(team):
    team.send("oak", "pine", "build it")
    saved = "\ufeff" + json.dumps(team.chat.messages[0], indent=2).replace("\n", "\r\n")
    for _ in range(2):
        assert team.run("pine", "relay_guard.py", "check", "--dry-run", stdin=saved).returncode == 0
    assert not (team.folder / "teamwire-state/pine").exists()


@pytest.mark.parametrize(
    "bad",
    [
        "{not json",
        '{"message_id": 1',
        "42",
        '{"chat": null}',
        "[" * 100_000,
        "\xff",
        "x" * 100_000_000,
    ],
    ids=len,
)
def test_the_lines_after_a_bad_one_are_still_judged(team, bad):
    team.send("oak", "pine", "build it")
    good = json.dumps(team.chat.messages[0]).encode()
    done = team.run("pine", "relay_guard.py", "check", stdin=bad.encode("latin-1") + b"\n" + good)
    refusal, verdict = map(json.loads, done.stdout.splitlines())
    assert refusal["reason"].startswith("bad input") and verdict["action"] == "wake"


def test_bad_input_alone_exits_2(team):
    for bad, words in ("", "No message"), ("{", "not valid JSON"):
        done = team.run("pine", "relay_guard.py", "check", stdin=bad)
        assert done.returncode == 2 and words in done.stderr


@pytest.mark.parametrize(
    "header",
    [
        "REF: request ../../x task a",
        "REF: request " + "a" * 900,
        "REF: request 1 task a\n" + "X: y\n" * 50,
    ],
)
def test_a_forged_or_oversized_header_is_refused(team, header):
    team.post("oak", f"@pine_bot\nFROM: oak\nTO: pine\n{header}\nCONTENT:\ngo", to="pine")
    assert outcomes(team) == [FORGED]


@pytest.mark.parametrize(
    "content",
    ["", '{"format": 1, "ke', "[1]", '{"name": "not ours"}']
    + [f'{{"format": 1, "key": "guard", "order": {word}}}' for word in ("NaN", "-Infinity")],
)
def test_a_damaged_state_file_is_set_aside(team, content, capsys):
    team.send("oak", "pine", "one")
    team.wakes("pine")
    (state := team.folder / "teamwire-state/pine/guard.json").write_text(content)
    team.send("oak", "pine", "two")
    assert len(team.wakes("pine")) == 1
    assert str(state) in capsys.readouterr().err
    assert [path.read_text() for path in state.with_name("damaged").iterdir()] == [content]


def test_state_of_a_newer_format_is_refused_by_name(team):
    store = team.guard("pine").team.store
    store.save("", {"key": "guard", "format": relay_guard.STATE_FORMAT + 1})
    team.send("oak", "pine", "one")
    code, (refusal,) = team.check("pine")
    assert code == 2 and "state format 2" in refusal["reason"]
    done = team.run("pine", "send_to_agent.py", "oak", "hello")
    assert (
        done.returncode == 2
        and "state format 2" in done.stderr
        and store.path("", "guard").exists()
    )


def test_open_lists_what_is_owed_and_awaited(team):
    asked = team.send("oak", "pine", "build it")["id"]
    team.wakes("pine")
    assert f"You await pine: {asked}" in team.run("oak", "relay_guard.py", "open").stdout
    assert json.loads(team.run("pine", "relay_guard.py", "open", "--json").stdout)["role"] == "owe"
    team.send("pine", "oak", "built")
    team.wakes("oak")
    assert {team.run(name, "relay_guard.py", "open").stdout for name in ("oak", "pine")} == {
        "You owe nothing and await nothing.\n"
    }


def test_a_null_in_a_record_is_read_as_the_fields_default(team):
    sent = team.send("oak", "pine", "Build it")
    store = team.guard("oak").journal.store
    store.save("sent", store.load("sent", sent["key"]) | {"text": None, "at": None})
    done = team.run("oak", "relay_guard.py", "open")
    assert done.returncode == 0 and f"You await pine: {sent['id']}" in done.stdout


def test_with_no_keeper_a_long_note_gives_its_file_and_says_that_it_is_cut(team):
    team.send("oak", "pine", "context " * 1000, kind="note")
    (verdict,) = team.verdicts("pine")
    assert [each["name"] for each in verdict.files] == ["message.txt"]
    team.send("oak", "pine", "build it")
    assert "The whole of it is in the note's file" in team.wakes("pine")[0]
