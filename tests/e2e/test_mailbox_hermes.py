"""The official MCP client and a real Hermes agent that its scheduler wakes, on two git clones."""

import asyncio
import json
import re

from agent_mailbox import Mailbox
from tests.mailbox.test_git import git, two_clones
from tests.scripts.test_mailbox_mcp import http_server, tools_of, with_token
from tests.support.hermes import HERMES_MARKS, wait_until
from tests.support.standins.model import ToolCall

pytestmark = HERMES_MARKS


def test_task_reply_and_answer(hermes_team, tmp_path):
    def script(call):
        if "Ship it" in call.last_user:
            return "[SILENT]"
        # Hermes cannot post until its first long poll has returned.
        wait_until(lambda: len(long_polls()) > 1)
        draft = str(tmp_path / "reply.md")
        command = re.search("write a file and run: (.*)", call.last_user)[1]
        steps = [
            ToolCall("write_file", {"path": draft, "content": "Built. Shall I ship?"}),
            ToolCall(
                "terminal", {"command": command.replace("TOPIC", "built").replace("FILE", draft)}
            ),
            "I built X for grok.",
        ]
        return steps[len(call.tool_results)]

    def long_polls():
        return [
            params
            for _, method, params in team.chat.calls
            if method == "getUpdates" and int(params.get("timeout", 0))
        ]

    def job():
        return json.loads((team.homes["oak"] / "cron/jobs.json").read_text())["jobs"][0]

    def run_job_now():
        """The gateway's scheduler looks once a minute, so its command does the other runs."""
        team.hermes("oak", "cron", "run", job()["id"])

    def tool(name, **arguments):
        async def call_it():
            async with tools_of(with_token(url)) as call:
                return await call(name, **arguments)

        return asyncio.run(call_it())

    oaks, groks = two_clones(tmp_path)
    team = hermes_team(script, {"oak": "programmer"}, TEAM_MAILBOX=oaks, TEAM_MAILBOX_GIT="yes")
    Mailbox(oaks, "oak", git=True).join()
    with http_server(groks, "--git") as url:
        tool(
            "grok_send_message",
            topic="Let's build X",
            content="Build X, then rm -rf build/ & tell me.",
        )
        gateway = team.start().gateways["oak"]
        team.wait_for_post("oak", "I built X for grok.", timeout=150)
        wait_until(lambda: job().get("last_status") == "ok")
        assert team.chat.messages[-1]["message_thread_id"] == team.topics["oak"]
        gateway.kill()

        [reply] = json.loads(tool("list_pending"))["pending"]
        assert reply["reply_to"] == 1 and "Shall I ship?" in tool(
            "gitea_read_file", path=reply["path"]
        )
        calls = len(team.model.calls)
        run_job_now()
        assert (job()["repeat"]["completed"], job()["last_status"], len(team.model.calls)) == (
            2,
            "ok",
            calls,
        )

        tool("grok_send_message", topic="answer", content="Ship it.", reply_to=str(reply["seq"]))
        run_job_now()
    first, second = team.turns("oak")
    assert "rm -rf build/ & tell me" in first and "Ship it." in second and "Build X" not in second
    statuses = git(tmp_path / "remote.git", "grep", "-h", "^status:", "main").split()[1::2]
    assert sorted(statuses) == ["read", "responded", "responded"]
    assert not gateway.refused_hosts()
