"""The stand-ins are good enough for real Hermes, and the harness keeps it offline."""

import json
import subprocess
import sys

import pytest
import requests

from teamwire.testing.discord import FakeDiscord
from teamwire.testing.telegram import FakeTelegram
from tests.support.hermes import IS_NEWER, Gateway, gateways, needs_hermes, stock_home, wait_until
from tests.support.standins.discord_gateway import DiscordGateway
from tests.support.standins.model import FakeModel, ToolCall

PERSON = 42


def posted(chat, text, channel=None):
    """The first message that holds this text, once there is one."""

    def matches(message):
        return text in message.get("text", message.get("content")) and channel in (
            None,
            message.get("channel_id"),
        )

    return wait_until(
        lambda: next(filter(matches, chat.messages), None), what=f"a message with {text!r}"
    )


@needs_hermes
def test_stock_gateways_answer_a_person_on_telegram(tmp_path):
    def script(call):
        if call.tools and not call.tool_results:
            return ToolCall("terminal", {"command": "python3 -m requests"})
        return f"I am **{call.agent}** (v1.0)!"

    with FakeTelegram() as chat, FakeModel(script) as model:
        bots, topic = [chat.add_bot("oak"), chat.add_bot("pine")], chat.create_topic("work")
        with gateways(
            stock_home(tmp_path / bot.name, bot, model, chat, [PERSON]) for bot in bots
        ) as team:
            chat.say(PERSON, "Who are you?", topic=topic)
            answers = [posted(chat, f"I am {bot.name} (v1.0)!") for bot in bots]

    assert [answer["message_thread_id"] for answer in answers] == [topic, topic]
    assert answers[0]["entities"] == [{"type": "bold", "offset": 5, "length": 3}]
    assert sorted(turn.agent for turn in model.turns) == ["oak", "pine"]
    assert all("Who are you?" in turn.last_user for turn in model.turns)
    results = [result for call in model.calls for result in call.tool_results]
    assert ["No module named requests" in result for result in results] == [True, True]
    assert [gateway.refused_hosts() for gateway in team] == [set(), set()]


@needs_hermes
def test_a_stock_gateway_answers_a_mention_on_discord_and_again_after_a_crash(tmp_path):
    with (
        FakeDiscord() as chat,
        DiscordGateway(chat),
        FakeModel(lambda call: f"Heard: {call.last_user}") as model,
    ):
        oak = chat.add_bot("oak")
        with Gateway(stock_home(tmp_path / "oak", oak, model, chat, [PERSON])) as gateway:
            chat.say(PERSON, "Talk among ourselves")
            question = chat.say(PERSON, f"<@{oak.id}> First question")
            answer = posted(chat, "Heard:")
            first_turns = model.turns
            gateway.kill()
            gateway.start().wait_ready()
            private = chat.say(PERSON, "Second question", private_to=oak)
            second_answer = posted(chat, "Heard:", private["channel_id"])

    assert ["First question" in turn.last_user for turn in first_turns] == [True]
    assert answer["author"]["id"] == oak.id
    assert answer["channel_id"] == question["id"]  # stock Hermes opens a thread on the message
    assert "Second question" in second_answer["content"]
    # Newer Hermes makes one call of its own, which discord.py's address does not reach.
    assert gateway.refused_hosts() <= ({"discord.com"} if IS_NEWER else set())


def test_a_gateways_python_refuses_hosts_off_loopback(tmp_path):
    gateway = Gateway(tmp_path)

    def look_up(host):
        # Only the audit event is raised, so nothing is looked up even if the hook is broken.
        code = f"import sys; sys.audit('socket.getaddrinfo', {host!r}, 443, 0, 0, 0)"
        return subprocess.run(
            [sys.executable, "-c", code], env=gateway.env, capture_output=True
        ).returncode

    assert (look_up("127.0.0.1"), look_up("elsewhere.invalid")) == (0, 1)
    assert gateway.refused_hosts() == {"elsewhere.invalid"}


def ask(model, **options):
    body = {
        "messages": [{"role": "user", "content": "hi"}],
        "tools": [{"function": {"name": "terminal"}}],
        **options,
    }
    return requests.post(
        f"{model.url}/chat/completions",
        json=body,
        headers={"Authorization": "Bearer oak"},
        timeout=30,
    )


def test_the_model_answers_whole_or_streamed():
    with FakeModel(lambda call: f"{call.agent} said {call.last_user}") as model:
        whole, streamed = ask(model).json(), ask(model, stream=True).text
    first_event = json.loads(streamed.splitlines()[0].removeprefix("data: "))
    assert (
        whole["choices"][0]["message"]["content"]
        == first_event["choices"][0]["delta"]["content"]
        == "oak said hi"
    )


def test_the_model_enforces_its_rate_and_counts_no_retry_as_a_turn():
    with FakeModel(lambda call: "ok", min_interval=600) as model:
        answers = [ask(model) for _ in range(3)]
    assert [answer.status_code for answer in answers] == [200, 429, 429]
    assert 0 < int(answers[1].headers["Retry-After"]) <= 600
    assert (len(model.calls), len(model.turns), model.refused) == (3, 2, 2)


def test_a_mistake_in_the_script_fails_the_test():
    with pytest.raises(ZeroDivisionError), FakeModel(lambda call: 1 / 0) as model:
        assert ask(model).status_code == 400
