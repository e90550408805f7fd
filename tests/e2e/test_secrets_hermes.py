"""No secret is in what a real Hermes itself posts: an answer, a stream or a file."""

from tests.core.test_secrets import FILLER, KEY, put
from tests.e2e.gateway.test_answers import Pine
from tests.support.hermes import HERMES_MARKS, merge_config, wait_until

pytestmark = HERMES_MARKS


def test_an_answer_is_masked_and_a_file_with_a_secret_stays(hermes_team):
    pine = Pine(hermes_team)
    team = pine.team
    known = "plumtree" + "fortyone"
    with (team.homes["pine"] / ".env").open("a") as settings:
        settings.write(f"\nSHOP_PASSWORD={known}\n")
    keys = put(team.folder / "keys.txt", f"Ours:\n{KEY}")
    named = put(team.folder / "shop.json", known)
    page = put(team.folder / "page.html", "<h1>")

    pine.hear("show it", f"It is {known}. Never upload {named} please.\nMEDIA:{keys}\nMEDIA:{page}")
    for words in "It is <token>.", "keys.txt (holds an API key on line 2)", "shop.json (holds the":
        wait_until(lambda words=words: words in str(pine.chat()), 60, words)

    streaming = {"display": {"platforms": {"telegram": {"streaming": True}}}}
    merge_config(team.homes["pine"], streaming)
    pine.hear("stream it", f"Streamed: {KEY} and {team.bots['oak'].token} too.")
    wait_until(lambda: "<token> and <token> too." in str(pine.chat()), 60, "the stream")
    log = team.gateways["pine"].log
    wait_until(lambda: "Edited streamed message" in log(), 60, "proof that it was streamed")

    uploads = [post["document"]["file_name"] for post in team.chat.messages if "document" in post]
    assert uploads == ["page.html"]
    shown = str([fields for _, _, fields in team.chat.calls])
    assert not any(secret in shown for secret in (known, FILLER[:9], ":AAstandin"))
