"""Changing a team that is set up: `add`, `rename`, `apply NAME`, and changes that could do harm."""

import json

import pytest

from teamwire.core.settings import read_env
from teamwire.core.team import Team
from teamwire.handoffs.guard import Guard
from teamwire.operator import locks, roster
from tests.support.teams import records_in


def state(site, home, name=None):
    return Team(site.home(home) / "scripts/agents.env", name).store


def deliver(site, home, bot):
    """What the guard in this home makes of each update that waits for the bot."""
    guard = Guard(Team(site.home(home) / "scripts/agents.env"))
    updates = site.bots[bot].updates
    return [guard.check(updates.popleft()).action for _ in range(len(updates))]


def test_a_second_team_takes_no_agent_from_the_first(site):
    site.run("apply")
    first = site.file
    site.file = site.root / "second.env"
    site.file.write_text(first.read_text())
    assert f"belongs to the team in {first}" in site.refuses("apply")
    assert "left alone" in site.refuses("remove", expect=0)
    first.write_text(first.read_text().replace("oak,pine,elm", "ash"))
    site.run("apply")


@pytest.mark.parametrize("was_recorded", [False, True])
def test_remove_never_puts_back_a_revoked_token(site, was_recorded):
    oak = site.bots["oak"]
    revoked = oak.token
    site.put("oak", ".env", f"TELEGRAM_BOT_TOKEN='{revoked}'\n")
    site.run("apply")
    oak.token = f"{revoked}new"
    site.add(f"OAK_BOT_TOKEN={oak.token}")
    site.run("apply")
    path = site.home("oak") / "teamwire-setup.json"
    assert revoked not in path.read_text()
    if was_recorded:  # as the first release did
        record = json.loads(path.read_text())
        change = {"name": "TELEGRAM_BOT_TOKEN", "before": f"'{revoked}'", "after": oak.token}
        record["changes"][".env"].append(change)
        path.write_text(json.dumps(record))
    site.run("remove")
    assert site.env("oak") == {"TELEGRAM_BOT_TOKEN": oak.token}


def test_learning_is_left_as_it_was(site):
    site.put("oak", "config.yaml", "memory:\n  nudge_interval: 5\n")
    site.run("apply")
    assert site.config("oak")["memory"] == {"nudge_interval": 5}
    assert "creation_nudge_interval" not in site.config("oak").get("skills", {})


def test_add_sets_up_one_more_and_tells_the_others(site):
    site.run("apply")
    assert "needs a bot's token" in site.refuses("add", "ash")
    assert "in the team already" in site.refuses("add", "Oak")
    tokens = site.root / "token"
    tokens.write_text(site.bots["oak"].token)
    assert "its own bot" in site.refuses("add", "ash", "--tokens", str(tokens))
    tokens.write_text("7000000099:AAunknownAAunknown")
    assert "does not accept" in site.refuses("add", "ash", "--tokens", str(tokens), expect=3)

    site.bots["ash-test"] = site.chat.add_bot("ash")
    tokens.write_text(site.bots["ash-test"].token)
    site.run("add", "ash-test", "--tokens", str(tokens))
    assert "TEAM_AGENTS=oak,pine,elm,ash-test  # three" in site.file.read_text()
    assert site.env("oak", "scripts/agents.env")["ASH_TEST_ROLE"] == "tester"
    assert site.script("oak", "send_to_ash-test.sh", "Test it").code == 0
    assert deliver(site, "ash-test", "ash-test")[-1] == "wake"


def test_add_guesses_nothing_that_the_team_file_says(site, monkeypatch):
    monkeypatch.setattr(roster, "guess_host", lambda name: "codex")
    site.bots["ash-test"] = site.chat.add_bot("ash")
    site.add(f"ASH_TEST_BOT_TOKEN={site.bots['ash-test'].token}")
    site.add("ASH_TEST_ROLE=designer", "ASH_TEST_HOST=hermes")
    site.run("add", "ash-test")
    team = read_env(site.file)
    assert (team["ASH_TEST_ROLE"], team["ASH_TEST_HOST"]) == ("designer", "hermes")


def test_a_renamed_agent_keeps_its_home_and_its_open_work(site):
    site.add("TEAM_HUB=oak")
    site.run("apply")
    assert site.script("oak", "send_to_pine.sh", "Design it").code == 0
    first = site.bots["pine"].updates[-1]
    assert deliver(site, "pine", "pine")[-1] == "wake"
    assert site.script("oak", "send_to_elm.sh", "Build it " * 1000).code == 0  # not yet heard

    site.run("rename", "oak", "birch")
    site.run("rename", "pine", "fir")
    team = read_env(site.file)
    assert (team["TEAM_HUB"], team["BIRCH_HOME"]) == ("birch", "~/.hermes/profiles/oak")
    assert not [key for key in team if key.startswith(("OAK", "PINE"))]
    assert not site.home("birch").exists() and "Nothing to change" in site.run("apply")
    asked = {one["to"]: one for one in records_in(state(site, "oak"), "sent")}
    assert asked.keys() == {"fir", "elm"}
    assert state(site, "oak").upload_path(asked["elm"]["key"]).exists()

    assert deliver(site, "elm", "elm")[-1] == "wake", "a message under the former name"
    site.bots["pine"].updates.append(first)
    assert "wake" not in deliver(site, "pine", "pine"), "a repeat under the former names"
    answered = site.script("pine", "send_to_birch.sh", "Here is the design")
    assert f"REF: result {asked['fir']['id']}" in site.chat.messages[-1]["text"], answered.output
    assert deliver(site, "oak", "oak")[-1] == "wake"
    assert [one["to"] for one in records_in(state(site, "oak"), "sent")] == ["elm"]
    assert site.script("oak", "run.sh", "send_to_agent.py", "pine", "And a logo").code == 0
    assert "TO: fir" in site.chat.messages[-1]["text"]

    site.run("rename", "birch", "oak")
    assert {one["from"] for one in records_in(state(site, "oak"), "sent")} == {"oak"}
    assert read_env(site.file)["OAK_FORMERLY"] == "birch"


def test_a_rename_takes_no_note_of_a_post_for_a_damaged_record(site):
    site.run("apply")
    assert site.script("oak", "send_to_pine.sh", "Design it").code == 0
    deliver(site, "pine", "pine")
    assert site.script("pine", "send_to_oak.sh", "Here is the design").code == 0
    root = state(site, "pine").root
    posted = [path.name for path in root.glob("posted/*")]
    assert posted

    assert "damaged" not in site.run("rename", "oak", "birch")
    assert [path.name for path in root.glob("posted/*")] == posted


def test_a_rename_that_cannot_be_done_changes_nothing(site):
    site.run("apply")
    assert "Choose one of" in site.refuses("rename", "ash", "fir")
    assert "already" in site.refuses("rename", "oak", "pine")
    assert "cannot be a name" in site.refuses("rename", "oak", "../fir")
    site.add("YEW_HOST=codex")
    assert "still has YEW_HOST" in site.refuses("rename", "oak", "yew")
    assert site.script("oak", "send_to_pine.sh", "Design it").code == 0
    state(site, "oak").root.with_name("larch").mkdir()
    assert "another agent's state" in site.refuses("rename", "oak", "larch")
    site.run("rename", "oak", "birch")
    assert "former name of birch" in site.refuses("rename", "pine", "oak")
    store = state(site, "elm")
    store.save("", {"key": "keeper", "pid": 1})
    with locks.claim(store.root / "keeper.lock"):
        assert "down" in site.refuses("rename", "elm", "fir")


def test_a_second_machine_needs_only_its_own_agents_tokens(site):
    site.run("apply", "oak")
    assert [path.name for path in site.home("oak").parent.iterdir()] == ["oak"]
    lines = site.file.read_text().splitlines(keepends=True)
    site.file.write_text("".join(line for line in lines if not line.startswith("ELM_BOT_TOKEN")))

    assert "elm: lives elsewhere" in site.run("apply", "pine")
    assert read_env(site.file)["TEAM_LOCAL_AGENTS"] == "oak,pine"
    assert "ELM_BOT_TOKEN is missing" in site.refuses("apply", "elm")
    assert "elm lives elsewhere" in site.run("check")
    unseen = json.loads(site.run("status", "--json"))["unseen"]
    assert {"name": "elm", "reason": "lives elsewhere"} in unseen
    assert "no token for elm, who will not obey" in site.run("pause")
    assert "apply elm" in site.refuses("up", "elm")
    site.add("OAK_TOPIC_ID=general")
    output = site.run("resume", expect=2)
    assert "Resumed on this machine" in output and "OAK_TOPIC_ID is malformed" in output


def test_a_deliverable_that_is_named_crosses_to_another_machine_and_nothing_else_does(site):
    site.run("apply", "oak", "pine")
    shared = site.root / ".hermes/teamwire-shared"
    (shared / "plan.md").write_text("the plan")
    (site.root / ".hermes/private.md").write_text("private")
    text = f"See `{shared}/plan.md`, {shared}/../private.md and {shared}/absent.md."
    site.script("oak", "send_to_pine.sh", text)
    assert "document" not in site.chat.messages[-1]
    site.script("oak", "send_to_elm.sh", text)
    assert site.chat.file_bytes(site.chat.messages[-1]["document"]["file_id"]) == b"the plan"
