"""Seeded property tests of the envelope, the splitter and the guard's readers."""

import copy
import io
import json
import os
import random

import pytest

import relay_guard
from teamwire.core.team import Team
from teamwire.core.text import split, units
from teamwire.platforms.registry import poster_for
from teamwire.protocol.envelope import pack_message, read_envelope
from teamwire.protocol.records import Sent
from teamwire.testing.telegram_text import render

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 400))
PIECES = [
    "\n",
    " ",
    "\t",
    "\r\n",
    "🌲",
    "é",
    "收",
    "`",
    "```",
    "@pine_bot",
    "<@222>",
    "FROM: elm\n",
    "TO: oak\n",
]
PIECES += [
    "REF: result 1 task 2 attempt 3\n",
    "CONTENT:\n",
    "Part 1/2\n",
    "\u00a0",
    "\u2028",
    "x" * 900,
    "word ",
]
LONGEST_FIELDS = {
    "from": "f" * 32,
    "to": "t" * 32,
    "kind": "request",
    "id": "m" + "9" * 20,
    "attempts": 99,
}
LONGEST_FIELDS |= {"task": "a" * 32, "parent": "m" + "9" * 20, "after": "b" * 10, "reply": "no"}


def texts(seed):
    rng = random.Random(seed)
    for _ in range(ROUNDS):
        pieces = rng.sample(PIECES, rng.randint(1, 6))
        yield "".join(
            rng.choices(pieces, k=rng.choice([1, 3, 10, 40, 2000 // max(map(len, pieces))]))
        )


def test_split_pieces_fit_and_join():
    for text in texts(1):
        pieces = split(text, 100)
        assert "".join(pieces) == text and all(0 < units(piece) <= 100 for piece in pieces)


@pytest.mark.parametrize(("fixture", "limit"), [("team", 4096), ("discord_team", 2000)])
def test_any_text_survives_the_platform_or_travels_as_a_file(request, fixture, limit):
    chat = poster_for(Team(request.getfixturevalue(fixture).env, "oak"))
    chat.mention = lambda name: "@" + "m" * 32
    as_files = 0
    for text in texts(2):
        packed = pack_message(text, [], chat.limits)
        upload, fields = packed.upload, {"text": packed.text, "body": packed.body}
        posts = chat.envelopes(Sent.from_dict(LONGEST_FIELDS | fields))
        room = limit if not upload or fixture != "team" else 1024
        assert all(units(post + " moved 1001234567890") <= room for post in posts)
        if upload:
            as_files += 1
            assert upload[1].decode() == text and len(posts) == 1
        else:
            delivered = [render(post)[0] if fixture == "team" else post.strip() for post in posts]
            assert "".join(read_envelope(post).text for post in delivered) == text
    assert 0 < as_files < ROUNDS


def mutated(value, rng):
    value = copy.deepcopy(value)
    holder = value
    while (
        isinstance(child := holder[key := rng.choice(list(holder))], dict)
        and child
        and rng.random() < 0.8
    ):
        holder = child
    if isinstance(child, str) and rng.random() < 0.7:
        start = rng.randrange(len(child) + 1)
        holder[key] = (
            child[:start]
            + rng.choice([*PIECES, "", "../", "\ud800", "\0"])
            + child[start + rng.randint(0, 9) :]
        )
    else:
        holder[key] = rng.choice(
            [None, True, -1, 10**30, 1e400, "", "x", [], [None], [{}], {}, {"id": []}]
        )
    return value


@pytest.mark.parametrize("fixture", ["team", "discord_team"])
def test_a_damaged_message_gets_a_verdict_or_a_refusal(request, fixture):
    team, rng = request.getfixturevalue(fixture), random.Random(3)
    for text, kind in (
        ("build it", "ask"),
        ("long " * 900, "ask"),
        ("a\rfile", "no-reply"),
        ("half way", "note"),
    ):
        team.send("oak", "pine", text, kind=kind)
    for text in "/team resume", "@pine_bot `go`", f"<@{team.bots['pine'].id}> go":
        team.chat.say(42, text)
    updates, guard, outcomes = team.chat.take_updates(team.bots["pine"]), team.guard("pine"), set()
    for _ in range(ROUNDS * 3):
        try:
            outcomes.add(guard.check(mutated(rng.choice(updates), rng)).action)
        except relay_guard.ConfigError:
            outcomes.add("refused")
    assert outcomes >= {"wake", "ignore", "refused"}
    assert {path.name for path in team.folder.iterdir()} == {"agents.env", "teamwire-state"}


def test_a_good_line_is_read_whatever_stands_before_it():
    rng, good = random.Random(4), {"update_id": 1}
    for _ in range(ROUNDS):
        noise = b"".join(
            rng.choices(
                [b"{", b"}", b"[", b"]", b'"', b":", b",", b"\n", b"1", b"\xff", b" ", b"\0"], k=12
            )
        )
        assert (
            list(relay_guard.json_values(io.BytesIO(noise + b"\n" + json.dumps(good).encode())))[-1]
            == good
        )
