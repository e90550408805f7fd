"""Outside text costs in step with its length. At quadratic cost, these would run for hours."""

import io
import json

import pytest

from teamwire.core.errors import ConfigError
from teamwire.core.secrets import redact, secret_in
from teamwire.mailbox.box import Mailbox
from teamwire.scripts import relay_guard


@pytest.mark.parametrize("line", [",{}\n", ',"]]",[]\n', ",[\n1]\n"])
def test_unclosed_json_is_not_parsed_again_for_each_line(monkeypatch, line):
    text = "[1\n" + line * 2000
    parsed, loads = [], json.loads
    monkeypatch.setattr(json, "loads", lambda data: parsed.append(len(data)) or loads(data))
    (value,) = relay_guard.json_values(io.BytesIO(text.encode()))
    assert isinstance(value, ConfigError) and sum(parsed) <= 3 * len(text)


def test_a_message_on_many_lines_is_given_as_soon_as_it_ends():
    message = {"text": 'brackets [ { in "quotes" \\', "parts": [{"n": n} for n in range(50)]}
    stream = io.BytesIO(json.dumps(message, indent=1).encode() + b"\nunread")
    assert next(relay_guard.json_values(stream)) == message and stream.read() == b"unread"


@pytest.mark.parametrize(
    "unit",
    ["1", "eyJ", "eyJ-", "A", "M-", "key=", "key ", "Bearer ", "://a:", "KEY=a."],
)
def test_a_long_run_is_searched_for_secrets_once(unit):
    text = unit * 300_000
    assert redact(text) == text and not secret_in(text, {})


@pytest.mark.parametrize("unit", ["-----BEGIN PRIVATE" + " KEY-----\na ", "A_PASSWORD=aB3dE6gH9 "])
def test_many_secrets_are_masked_in_one_pass(unit):
    assert redact(unit * 50_000).count("<token>") == 50_000


@pytest.mark.parametrize("number", [10**15 - 1, 10**15 - 2])
def test_a_file_with_the_highest_number_does_not_break_the_next_send(tmp_path, number):
    box = Mailbox(tmp_path, "oak")
    box.send("pine", "first", "text")
    (tmp_path / f"pine-outbox/{number}-x.md").write_text("no letter")
    numbers = [box.send("pine", "again", "text").seq for _ in range(3)]
    assert len({1, number, *numbers}) == 5 and numbers[-1] < 5
    assert len(Mailbox(tmp_path, "pine").list()) == 4
