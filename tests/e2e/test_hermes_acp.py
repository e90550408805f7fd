"""Real Hermes with no plugin and no gateway, by the steps in docs/other-agents.md."""

import pytest

from teamwire.operator.home.documents import env_value
from tests.support.hermes import (
    HERMES,
    HERMES_MARKS,
    keep_offline,
    merge_config,
    offline_environment,
    wait_until,
)
from tests.support.standins.model import FakeModel, HttpError, ToolCall
from tests.support.teams import PERSON

HAS_ACP = any(HERMES.parent.parent.glob("lib/*/site-packages/acp"))
pytestmark = [*HERMES_MARKS, pytest.mark.skipif(not HAS_ACP, reason="needs Hermes's acp extra")]


def send(call, **arguments):
    """After 0.19, a server's tool is called by way of another."""
    name = "mcp__teamwire__send_to_agent"
    if name in call.tools:
        return ToolCall(name, arguments)
    return ToolCall("tool_call", {"calls": [{"name": name, "arguments": arguments}]})


def test_a_hermes_agent_goes_on_over_acp(hosted, patched):
    team = hosted("hermes", TEAM_RATE="off")
    team.home = team.user / ".hermes/profiles/pine"
    old = team.shared / "old"

    def script(call):
        heard, step = call.last_user, len(call.tool_results)
        if not call.tools:
            return "A title"
        if "Break down" in heard:
            return HttpError(400, body="No such model")
        if "Clear up" in heard or "now allowed" in heard:
            if not step:
                return ToolCall("terminal", {"command": f"rm -r {old}"})
            return f"Cleared: {not old.exists()}, as asked: {'Clear up' in str(call.messages)}"
        if "Green." in heard:
            return "The shed is green." if "Paint" in str(call.messages[:-1]) else "What shed?"
        return "NO_REPLY" if step else send(call, peer="oak", text="Which colour?", kind="ask")

    with FakeModel(script) as model:
        team.home.mkdir(parents=True)
        keep_offline(team.home, "pine", model, team.chat)
        team.environment |= offline_environment(team.user)
        team.environment["PATH"] += f":{HERMES.parent}"
        team.configure(PINE_HOME=None)
        assert team.operate("apply", "pine")[0] == 0
        assert "teamwire" in (team.home / "config.yaml").read_text()

        merge_config(team.home, {"approvals": {"mode": "manual"}})
        team.configure(PINE_HOST="acp", PINE_COMMAND=env_value("hermes -p pine acp"))
        team.up()
        assert "teamwire" not in (team.home / "config.yaml").read_text()
        assert "No faults" in team.operate("check")[1]
        team.ask("Paint the shed.")
        question = team.hear()
        assert "Which colour?" in question.text and "You are pine" in str(model.turns[0].messages)
        team.send("oak", "pine", "Green.", request_id=question.item.id)
        assert team.hear().text.endswith("The shed is green.")

        old.mkdir()
        team.ask("Clear up.")
        team.chat.say(PERSON, "no", reply_to=team.post_with(f"rm -r {old}\n"))
        assert team.hear().text.endswith("Cleared: False, as asked: True")
        failure = team.result_of("Break down.")
        assert failure.startswith("[FAILED result")
        team.down()

        # The person takes longer than Hermes waits.
        listener = patched("quirks.SECONDS_OF_PATIENCE['hermes-agent'] = 0", team=team)
        team.ask("Clear up again.")
        wait_until(lambda: len(team.posts("May I")) == 2, 240, "the question")
        team.chat.say(PERSON, "yes", reply_to=team.posts("May I")[-1])
        assert team.hear().text.endswith("Cleared: True, as asked: True")
        assert len(team.posts("May I")) == 2 and "Traceback" not in listener.log
