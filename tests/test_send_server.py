"""The send tool's MCP server as a real process, with the official client."""

import asyncio
import json
import subprocess
import sys

import pytest

from teamwire.hosts import send_server
from teamwire.hosts.tool import TOOL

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
