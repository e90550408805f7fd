"""What the plugin makes of an answer's token, for Hermes, for the chat and for the keeper."""

import pytest

from teamwire.hermes.output import for_chat, for_hermes, for_keeper

WARNING = "\n\n⚠️ A file was not written."


@pytest.mark.parametrize(
    ("answer", "given"),
    [
        ("**NO_REPLY**", "NO_REPLY"),
        ("Done.\n\n[SILENT]", "Done."),
        (f"Done.\n\nNO_REPLY{WARNING}", f"Done.{WARNING}"),
        (f"NO_REPLY{WARNING}", WARNING.lstrip()),
        (f"Done.{WARNING}\n\nNO_REPLY", f"Done.{WARNING}"),
        ("Acme: accepted\nInitech:\nNo reply.", "Acme: accepted\nInitech:\nNo reply.\u2060"),
        ("Answer with\n\nNO_REPLY\n\nif idle.", "Answer with\n\nNO_REPLY\n\nif idle."),
    ],
)
def test_hermes_is_given_what_was_said_or_its_own_token(answer, given):
    assert for_hermes(answer) == given


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Done.\n\nNO_RE ▉", "Done. ▉"),
        ("Done.\n\nNO_REPLY\n ▉", "Done. ▉"),
        ("HEARTB ▉", ""),
        ("Half a sent ▉", "Half a sent ▉"),
        ("It is sk-ant-api03-aB3d ▉", "It is … ▉"),
        ("Is it ready?\nNO", "Is it ready?\nNO"),
        ("NO_REPLY\n\nEine Datei fehlt.", "Eine Datei fehlt."),
    ],
)
def test_the_chat_sees_no_token_not_even_half_streamed(text, shown):
    assert for_chat(text) == shown


@pytest.mark.parametrize(
    ("answer", "added_later", "given"),
    [
        ("Done.\n\nNO_REPLY", "", "Done.\n\nNO_REPLY"),
        ("Done.\n\nNO_REPLY", "\n\nEine Datei fehlt.", "Done.\n\nEine Datei fehlt."),
        (f"Done.\n\nNO_REPLY{WARNING}", "", f"Done.{WARNING}"),
        (f"NO_REPLY{WARNING}", "", "NO_REPLY"),
    ],
)
def test_the_keeper_is_given_the_models_own_words(answer, added_later, given):
    assert for_keeper(answer, added_later) == given
