"""The send tool's MCP server as a real process, with the official client."""

import asyncio
import json
import subprocess
import sys

import pytest

from teamwire.handoffs.tool import TOOL
from teamwire.listener.acp import send_server
from tests.core.test_secrets import SSH_KEY, put
from tests.support.keepers import Keepers, ask, finish

mcp = pytest.importorskip("mcp")


def test_the_official_client_lists_and_calls_the_tool(team):
    server = mcp.StdioServerParameters(
        command=sys.executable, args=[send_server.__file__, str(team.env), "pine"]
    )

    async def use():
        async with mcp.Client(server) as client:
            (listed,) = (await client.list_tools()).tools
            assert (listed.name, listed.input_schema) == (TOOL["name"], TOOL["parameters"])
            return [
                await client.call_tool(listed.name, {"peer": peer, "text": "naïve `$x`\n🌲"})
                for peer in ("oka", "oak")
            ]

    refused, sent = asyncio.run(use())
    assert refused.is_error and "Choose one of" in refused.content[0].text
    assert not sent.is_error and team.wakes("oak")[0].endswith("naïve `$x`\n🌲")


def test_bad_lines_get_errors_and_the_server_goes_on(team):
    def call(method, params):
        return json.dumps({"id": 1, "method": method, "params": params}).encode()

    lines = [
        b"\xff{",
        b"[" * 100_000,
        b"[]",
        b"",
        b'{"method": "notifications/initialized"}',
        call("resources/list", {}),
        call("tools/call", {"name": "rm", "arguments": {}}),
        call("tools/call", {"name": TOOL["name"], "arguments": "oak"}),
        call("ping", None),
    ]
    command = [sys.executable, send_server.__file__, team.env, "pine"]
    done = subprocess.run(command, input=b"\r\n".join(lines), capture_output=True, timeout=120)
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    codes = [answer.get("error", {}).get("code") for answer in answers]
    assert codes == [-32700, -32700, -32600, -32601, -32602, -32602, None] and not done.stderr


class Attacher:
    """pine in a turn for oak, with the tool that ACP agents are given."""

    def __init__(self, team, monkeypatch):
        self.crew = Keepers(team, monkeypatch, PINE_HOME="pine", TEAM_SHARED_DIR="shared")
        self.team = team
        ask(self.crew, self.crew.oak, self.crew.pine, "Send me the figures")

    def send(self, path, peer="oak"):
        self.crew.pine.keeper.run_turns()
        arguments = {"peer": peer, "text": "Here.", "attach": [str(path)]}
        return send_server.send((str(self.team.env), "pine"), arguments)

    def hear(self, reply):
        finish(self.crew, self.crew.pine)
        question = [m for m in self.team.chat.messages if "May I" in m.get("text", "")][-1]
        self.crew.say(reply, reply_to=question)

    def uploads(self):
        return [m["document"]["file_name"] for m in self.team.chat.messages if "document" in m]


@pytest.fixture
def pine(team, monkeypatch):
    return Attacher(team, monkeypatch)


@pytest.mark.parametrize("folder", ["pine/work", "shared", "teamwire-state/pine/files/1"])
def test_a_file_from_its_own_folders_goes_unasked(pine, folder):
    assert pine.send(put(pine.team.folder / folder / "a.csv", "1")).ok
    assert pine.uploads() == ["a.csv"] and not pine.crew.posts("May I")


def test_a_key_from_outside_is_refused_and_nobody_is_asked(pine):
    outcome = pine.send(put(pine.team.folder / ".ssh/deploy", SSH_KEY))
    assert "deploy is a place for secrets" in outcome.summary
    assert not pine.uploads() and not pine.crew.posts("May I")


@pytest.mark.parametrize("reply", ["yes", "@pine_bot yes", "no", "yes, but not the names"])
def test_any_other_file_goes_only_after_a_plain_yes(pine, reply):
    private = put(pine.team.folder / "salaries.csv", "1")
    link = put(pine.team.folder / "shared/a.csv", "").with_name("b.csv")
    link.symlink_to(private)
    assert "the person has been asked" in pine.send(link).summary
    assert str(private) in pine.crew.posts("May I send this to oak?")[0] and not pine.uploads()
    pine.hear(reply)
    assert not pine.send(put(pine.team.folder / "other.csv", "2")).ok
    assert not pine.send(link, peer="elm").ok
    assert pine.send(link).ok == reply.endswith("yes") == bool(pine.uploads())
