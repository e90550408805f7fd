"""Nothing that an agent wrote is dropped on a guess about its words."""

import random

import pytest

import send_to_agent
from teamwire.protocol.phrases import is_silence, without_silence
from tests.support.keepers import ask, finish, last_lines

TOKENS = ["NO_REPLY", "**NO_REPLY**", "NO REPLY.", "[SILENT]", "HEARTBEAT_OK"]
TOKENS += ["(no response)", "[no reply]", "(silence)"]


@pytest.mark.parametrize(
    ("answer", "result"),
    [
        ("Acme: accepted\nInitech:\nNo reply.", "Acme: accepted\nInitech:\nNo reply."),
        ("Acme: accepted\nInitech:\n(no response)", "Acme: accepted\nInitech:\n(no response)"),
        ("Import finished, 4 left out.\n\nNO_REPLY", "Import finished, 4 left out."),
        ("Import finished. NO_REPLY", "Import finished."),
        ("NO_REPLY\n\nImport finished.\nNO_REPLY\nNO_REPLY", "Import finished."),
        ("Answer NO_REPLY to say nothing.", "Answer NO_REPLY to say nothing."),
        ("No reply.", "No reply."),
    ],
)
def test_an_answer_reaches_its_asker_whatever_it_ends_in(crew, answer, result):
    ask(crew, crew.oak, crew.pine, "How did it go?")
    assert crew.pine.keeper.would_return(crew.pine.turn, answer)
    finish(crew, crew.pine, answer)
    assert crew.oak.heard[0].endswith(f"]\n{result}")


@pytest.mark.parametrize("token", TOKENS)
def test_a_bare_token_wakes_nobody_however_it_is_sent(crew, token):
    ask(crew, crew.oak, crew.pine, "Build it")
    crew.pine.send("oak", token)
    crew.pine.send("elm", token)
    crew.team.post("pine", f"@oak_bot {token}", to="oak")
    finish(crew, crew.pine, token)
    crew.wait(100)
    assert not crew.oak.heard and not crew.elm.heard


def test_only_a_token_is_ever_cut_from_an_answer():
    seeded = random.Random(1)
    words = ["done", "No reply.", "\n", "\n\n", " ", "*", "silence", "4", *TOKENS]
    for _ in range(3000):
        answer = "".join(seeded.choices(words, k=seeded.randrange(6)))
        said = without_silence(answer)
        assert said in answer and is_silence(answer.replace(said, "\n", 1)), repr(answer)
        assert bool(said) != is_silence(answer), repr(answer)


@pytest.mark.parametrize("courtesy", ["ok", "No problem", "👍"])
def test_a_courtesy_is_the_result_if_nothing_better_comes(crew, courtesy):
    ask(crew, crew.oak, crew.pine, "Can we ship?")
    assert crew.pine.send("oak", courtesy)["kind"] == "note"
    finish(crew, crew.pine)
    assert last_lines(crew.oak) == [courtesy] and "[Result from pine" in crew.oak.heard[0]


def test_a_better_answer_takes_the_courtesys_place(crew):
    ask(crew, crew.oak, crew.pine, "Can we ship?")
    crew.pine.send("oak", "ok")
    finish(crew, crew.pine, "Not before Friday.")
    finish(crew, crew.oak)
    crew.wait(4000, step=200)
    assert last_lines(crew.oak) == ["Not before Friday."]


def test_a_promise_is_no_result(crew):
    request = ask(crew, crew.oak, crew.pine, "Build it")
    crew.pine.send("oak", "On it!")
    finish(crew, crew.pine)
    crew.wait(900, step=100)
    assert not crew.oak.heard
    assert ask(crew, crew.pine, crew.oak, "built", kind="", request_id=request["id"])
    assert "[Result from pine" in crew.oak.heard[0] and "On it!" in crew.oak.heard[0]


@pytest.mark.parametrize(("job_says", "result"), [("Built.", "Built."), ("", "Started.")])
def test_words_beside_background_work_wait_for_its_end(crew, job_says, result):
    request = ask(crew, crew.oak, crew.pine, "Build it")
    crew.pine.background.add(request["key"])
    finish(crew, crew.pine, "Started.\nNO_REPLY")
    crew.wait(3000, step=100)
    assert not crew.oak.heard
    if job_says:
        crew.pine.send("oak", job_says, request_id=request["id"])
    crew.pine.background.clear()
    crew.wait(2000, step=100)
    assert last_lines(crew.oak) == [result] and "[Note from pine" in crew.oak.heard[0]
    assert not crew.posts("NO_REPLY")


@pytest.mark.parametrize(
    ("answer", "server_lives", "words"),
    [("It is up.\nNO_REPLY", True, "[Result from"), ("Working on it.", False, "[FAILED")],
)
def test_words_do_not_wait_for_a_server_and_a_promise_is_no_success(
    crew, answer, server_lives, words
):
    crew.pine.background.add(ask(crew, crew.oak, crew.pine, "Serve it")["key"])
    finish(crew, crew.pine, answer)
    if not server_lives:
        crew.pine.background.clear()
    crew.wait(6000, step=100)
    assert words in crew.oak.heard[0]


@pytest.mark.parametrize(("failed", "heading"), [(False, "[Addition"), (True, "FAILURE")])
def test_even_a_bare_ok_or_a_failure_follows_a_provisional_result(crew, failed, heading):
    request = ask(crew, crew.oak, crew.pine, "Build it")
    finish(crew, crew.pine, "On it.")
    finish(crew, crew.oak)
    ask(crew, crew.pine, crew.oak, "OK", kind="", request_id=request["id"], failed=failed)
    assert last_lines(crew.oak) == ["On it.", "OK"] and heading in crew.oak.heard[1]


def test_the_real_result_still_wakes_after_a_provisional_one(crew):
    request = ask(crew, crew.oak, crew.pine, "Build it")
    finish(crew, crew.pine, "Started on the other machine.\nNO_REPLY")
    finish(crew, crew.oak)
    late = ask(crew, crew.pine, crew.oak, "Built.", kind="", request_id=request["id"])
    assert last_lines(crew.oak) == ["Started on the other machine.", "Built."]
    assert (late["task"], late["parent"], late["reply"]) == (request["task"], request["id"], "no")


def test_a_plain_result_is_still_the_only_one(crew):
    request = ask(crew, crew.oak, crew.pine, "Build it")
    finish(crew, crew.pine, "Built.")
    with pytest.raises(send_to_agent.Refused, match="already has your result"):
        crew.pine.send("oak", "Built again.", request_id=request["id"])


def test_an_explicit_ask_is_never_overridden(crew):
    assert ask(crew, crew.oak, crew.pine, "ok")["kind"] == "request"
    assert last_lines(crew.pine) == ["ok"]


def test_a_hand_written_courtesy_is_shown_on_the_next_turn(crew):
    crew.team.post("pine", "@oak_bot No problem", to="oak")
    crew.settle()
    assert not crew.oak.heard
    crew.say("any news?", to="oak")
    assert "[Note from pine, owed no reply]\nNo problem" in crew.oak.heard[0]
