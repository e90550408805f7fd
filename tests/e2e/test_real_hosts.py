"""Claude Code, Codex, Gemini and OpenCode themselves, under `./run test --hosts`."""

import itertools
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from teamwire.listener.acp.quirks import QUIRKS
from tests.support import real_hosts
from tests.support.hermes import needs_hermes, wait_until
from tests.support.real_hosts import send, shell, write_file
from tests.support.standins.model import FakeModel, HttpError, ToolCall
from tests.support.teams import PERSON, ROOT

HOSTS = [
    pytest.param(name, marks=pytest.mark.hosts(name))
    for name in ("claude", "codex", "gemini", "opencode")
]
GAP = 2  # seconds between calls: over twice what an idle machine takes to run our tool


def processes_in(folder):
    """The command lines of those that work there."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").readlink().is_relative_to(folder):
                found.append((process / "cmdline").read_text().replace("\0", " "))
    return found


@pytest.mark.parametrize("host", HOSTS)
def test_a_host_is_a_full_teammate(hosted, host):
    team = hosted(host, TEAM_RATE=f"1/{GAP}s")
    outside = team.user / "outside"

    def script(call):
        heard, step = call.last_user, len(call.tool_results)
        if not call.tools:
            return "A title"
        if "The person refused" in heard:
            return "I left it alone."
        if "Break down" in heard:
            return HttpError(400, body="No such model")
        if "Work for ever" in heard:
            return shell(host, f"touch {outside}; setsid -w sleep 600")
        if "Remove it" in heard:
            return "I left it alone." if step else shell(host, f"rm {outside}")
        if "Build it" in heard:  # these name no path outside its folder
            return shell(host, f"sh -c 'echo {step} >> built'") if step < 2 else "Built."
        if "Green." in heard:
            remembers = "Paint the shed" in str(call.messages[:-1])
            write = write_file(host, team.shared / "shed.txt", "green")
            return [write, "The shed is green." if remembers else "What shed?"][step]
        return "NO_REPLY" if step else send(call, "oak", "Which colour?", kind="ask")

    with FakeModel(script) as model:
        team.environment |= real_hosts.configure(host, team.user, model, "pine")
        own_settings = {
            path: path.read_bytes() for path in team.user.rglob("*.*") if path.is_file()
        }
        team.up()
        assert "paces each model call to 127.0.0.1" in team.operate("check")[1]

        team.ask("Paint the shed.")
        question = team.hear()
        assert "Which colour?" in question.text
        assert "You are pine" in str(model.turns[0].messages)
        team.send("oak", "pine", "Green.", request_id=question.item.id)
        result = team.hear()
        assert result.text.endswith("The shed is green.") and int(result.item.tokens) >= 110
        assert 4 <= int(result.item.calls) <= len(model.calls), "as counted by the proxy"
        assert (team.shared / "shed.txt").read_text() == "green" and not team.posts("May I")

        team.ask("Build it.")
        question = team.post_with("echo 0")
        assert not (team.home / "work/built").exists()
        team.chat.say(PERSON, "always", reply_to=question)
        assert team.hear().text.endswith("Built.") and len(team.posts("May I")) == 1
        assert "task" not in model.calls[-1].tools, "OpenCode's subagents cannot ask"
        assert (team.home / "work/built").read_text() == "0\n1\n"

        request = team.ask("Work for ever.")
        team.chat.say(PERSON, "yes", reply_to=team.post_with("sleep 600\n"))
        wait_until(outside.exists, what="the command")
        assert "Paint the shed" not in str(model.calls[-1].messages)
        assert any("sleep 600" in line for line in processes_in(team.home))
        team.chat.say(PERSON, f"/team cancel {request['task']}")
        wait_until(lambda: not processes_in(team.home), what="the end of all that the turn ran")
        team.post_with("cancelled")
        team.wakes("oak")

        team.ask("Remove it.")
        team.chat.say(PERSON, "no", reply_to=team.post_with(f"rm {outside}\n"))
        assert team.hear().text.endswith("I left it alone.") and outside.exists()

        failure = team.result_of("Break down.")
        assert failure.startswith("[FAILED result") and "No such model" in failure

    gaps = [later.at - call.at for call, later in itertools.pairwise(model.calls)]
    assert min(gaps) > GAP / 2
    assert all(path.read_bytes() == content for path, content in own_settings.items())


@needs_hermes
@pytest.mark.hosts("claude", "codex")
def test_hermes_claude_and_codex_finish_the_four_agent_task(hermes_team, tmp_path):
    page = tmp_path / "shared/index.html"

    def script(call):
        heard, step = call.last_user, len(call.tool_results)
        if not call.tools:
            return "A title"
        if call.agent == "ash":
            return "One page, one button."
        if call.agent == "pine":
            return [write_file("claude", page, "<button>"), f"{page} is ready."][step]
        if call.agent == "elm":
            read = ToolCall("exec_command", {"cmd": f"cat {page}"})
            return f"I see the button: {'<button>' in call.tool_results[0]}" if step else read
        if "Result from elm" in heard:
            return f"The password page is finished. {heard.splitlines()[-1]}"
        after = {"New task": "ash", "Result from ash": "pine", "Result from pine": "elm"}
        peer = next(peer for sign, peer in reversed(after.items()) if sign in heard)
        return "NO_REPLY" if step else send(call, peer, "Do your part of the password page.")

    roles = {"oak": "dispatcher", "ash": "designer", "pine": "programmer", "elm": "tester"}
    team = hermes_team(
        script,
        roles,
        min_interval=0.5,
        TEAM_HUB="oak",
        TEAM_RATE="1/s",
        TEAM_SHARED_DIR=page.parent,
        PINE_HOST="claude",
        PINE_HOME=tmp_path / "pine",
        ELM_HOST="codex",
        ELM_HOME=tmp_path / "elm",
    ).start("oak", "ash")
    (tmp_path / "tmp").mkdir(exist_ok=True)
    environment = {
        "HOME": str(tmp_path),
        "TMPDIR": str(tmp_path / "tmp"),
        "PATH": os.environ["PATH"],
    }
    environment |= real_hosts.configure("claude", tmp_path, team.model, "pine")
    environment |= real_hosts.configure("codex", tmp_path, team.model, "elm")
    command = [sys.executable, ROOT / "setup_team.py", "--env", team.env, "up", "pine", "elm"]
    with subprocess.Popen(command, env=environment) as up:
        try:
            team.say("New task: a page that generates random passwords", to="oak")
            wait_until(lambda: "The password page is finished" in str(team.posts()), 600, "the end")
        finally:
            up.terminate()
    turns = [call.agent for call in team.model.turns]
    assert turns == ["oak", "ash", "oak", "pine", "oak", "elm", "oak"]
    assert "I see the button: True" in str(team.posts()) and not team.model.refused


@pytest.mark.parametrize("host", HOSTS[:3])  # OpenCode needs none
def test_a_missing_login_is_named_with_its_command(hosted, host):
    team = hosted(host)
    if host == "claude":  # which says so only when it is given work
        team.up()
        words = team.result_of("Hello.")
    else:
        words = team.operate("up", "pine")[1]
    assert f"is not logged in. {QUIRKS[host].login}" in words
