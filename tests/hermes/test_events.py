"""What another wrote is never an order to Hermes."""

import pytest

from teamwire.hermes.events import as_plain_text, words_of
from teamwire.protocol.addressing import GOES_ON
from teamwire.protocol.records import Received

REFERENCES = ["@file:.env", "@folder:~/.ssh", "@url:http://x", "@git:3", "@diff", "@staged"]


@pytest.mark.parametrize("reference", REFERENCES)
def test_a_reference_in_a_teammates_text_reads_nothing(reference):
    defused = as_plain_text(f"See {reference} and @pine_bot.")
    assert reference not in defused and "@pine_bot" in defused
    assert defused.replace("\u2060", "") == f"See {reference} and @pine_bot."


def test_a_person_may_use_a_reference_but_what_they_quote_may_not():
    words = words_of(Received(text="Compare @file:mine.txt\n> with @file:.env"))
    assert "@file:mine.txt" in words and "@file:.env" not in words


def test_the_rest_of_a_paste_is_no_command():
    assert not words_of(Received(context=GOES_ON, text=f"{GOES_ON}/reset")).startswith("/")
    assert words_of(Received(text="/reset")) == "/reset"
