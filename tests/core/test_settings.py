"""Settings, secrets, programs, and objects that cross between the package and a joined script."""

import sys
from pathlib import Path
from unittest import mock

import pytest
from dotenv import parser

import relay_guard
import send_to_agent
from teamwire.core.errors import ConfigError
from teamwire.core.processes import process_exists, run_program
from teamwire.core.secrets import redact
from teamwire.core.settings import Settings, read_env
from teamwire.core.store import MemoryStore
from teamwire.core.team import Team
from teamwire.handoffs.guard import Guard
from teamwire.handoffs.journal import Journal
from teamwire.mailbox.box import Mailbox
from teamwire.operator.teamfile import TeamFile


def test_an_env_file_is_parsed_again_only_when_it_has_changed(tmp_path):
    file = tmp_path / "agents.env"
    with mock.patch.object(parser, "parse_stream", wraps=parser.parse_stream) as parse:
        for value in "1112":
            file.write_text(f"A={value}\n")
            assert read_env(file).pop("A") == value
    assert parse.call_count == 2


@pytest.mark.parametrize("written", ["$HOME/x", "${HOME}/x", "~/x"])
def test_a_path_means_the_same_to_every_reader(team, monkeypatch, written):
    monkeypatch.setenv("HOME", "/home/pat")
    team.configure(AGENT_STATE_DIR=written)
    for reader in Team, send_to_agent.Team, relay_guard.Team:
        assert reader(team.env, "oak").store.root == Path("/home/pat/x/oak")
    assert TeamFile.read(team.env).resolve(written) == Path("/home/pat/x")


@pytest.mark.parametrize(
    ("values", "budget", "cap"),
    [
        ({}, 60, 120),
        ({"TEAM_TASK_BUDGET": ""}, 60, 120),
        ({"TEAM_TASK_BUDGET": "100"}, 100, 200),
        ({"TEAM_TASK_BUDGET": "100.0", "TEAM_HOURLY_CAP": "7"}, 100, 7),
    ],
)
def test_the_limits_and_their_defaults(values, budget, cap):
    settings = Settings(Path("agents.env"), values)
    assert (settings.task_budget, settings.hourly_cap) == (budget, cap)


@pytest.mark.parametrize("written", ["0.5", "2.5", "0", "-1", "many", "1e3", "٣"])
def test_a_count_is_a_whole_number_above_0(written):
    with pytest.raises(ConfigError, match="TEAM_TASK_BUDGET is malformed"):
        Settings(Path("agents.env"), {"TEAM_TASK_BUDGET": written}).count("TEAM_TASK_BUDGET")


def test_a_typo_in_the_hub_stops_a_pause_with_no_traceback(team):
    team.configure(TEAM_HUB="oka")
    done = team.operate("pause")
    assert done.returncode == 2 and "oka" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    "secret",
    [
        "123456:made-up_token",
        "123456%3Amade-up_token",
        f"{'A' * 24}.abcdef.{'b' * 27}",
        f"sk-{'x' * 20}",
        f"eyJ{'a' * 10}.{'b' * 10}",
    ],
)
def test_a_secret_is_masked(secret, tmp_path, capsys):
    assert redact(f"at 12:30, {secret} failed") == "at 12:30, <token> failed"
    env = tmp_path / "agents.env"
    env.write_text(f"TEAM_AGENTS=oak\nAGENT_NAME=oak\nTEAM_PLATFORM={secret}\n")
    assert relay_guard.main(["open", "--env", str(env)]) == 2
    assert "is '<token>'." in capsys.readouterr().err


@pytest.mark.parametrize("reader", [Team, lambda path: Mailbox(env=path)])
def test_a_path_in_no_users_home_is_a_missing_file(reader):
    with pytest.raises(ConfigError, match="Cannot read ~.hermes/agents.env"):
        reader("~.hermes/agents.env")


@pytest.mark.parametrize(("script", "word"), [(relay_guard, "check"), (send_to_agent, "pine")])
def test_ctrl_c_ends_a_script_with_no_traceback(team, script, word):
    with mock.patch.object(script, "Team", side_effect=KeyboardInterrupt):
        assert script.main([word, "--env", str(team.env), "--as", "oak"]) == 130


def test_a_program_gives_the_end_of_its_output():
    code = "import sys; print(sys.stdin.read() * 3, end=''); sys.exit('bad')"
    done = run_program([sys.executable, "-c", code], 60, stdin=b"abc", most_bytes=5)
    assert done == (1, b"bcabc", b"bad\n")


def test_a_program_is_stopped_at_its_time_limit():
    done = run_program(["sh", "-c", "echo $$; exec sleep 600"], 1)
    assert done.status is None and not process_exists(int(done.output))


@pytest.mark.parametrize("reader", [Team, relay_guard.Team])
def test_the_joined_sender_raises_its_own_errors_for_any_team(team, reader):
    oak = reader(team.env, "oak")
    assert send_to_agent.send(oak, "pine", "build it")["posted"]
    with pytest.raises(send_to_agent.ConfigError, match="No agent is named"):
        send_to_agent.send(oak, "pien", "build it")


def test_the_guard_runs_on_a_given_clock_and_store(team):
    team.configure(TEAM_HOURLY_CAP=1)
    now = [1000.0]
    guard = Guard(Team(team.env, "pine"), journal=Journal(MemoryStore(), lambda: now[0]))
    verdicts = []
    for seconds in 0, 3000, 601:
        now[0] += seconds
        team.send("oak", "pine", f"after {seconds}")
        verdicts.append(guard.check(team.chat.messages[-1]))
    assert [verdict.action for verdict in verdicts] == ["wake", "hold", "wake"]
    assert [verdict.item.at for verdict in verdicts] == [1000, 4000, 4601]
    assert not (team.folder / "teamwire-state/pine").exists()


def test_questions_and_parsers_write_nothing(team):
    team.send("oak", "pine", "build it")
    team.wakes("pine")
    team.send("pine", "oak", "built")
    team.send("oak", "pine", "half way", kind="note")
    team.verdicts("pine")
    team.chat.migrate()
    team.send("oak", "pine", "from the new group")
    guard = team.guard("pine")

    def files():
        return {path: path.read_bytes() for path in guard.team.store.root.rglob("*.json")}

    before = files()
    assert guard.journal.owed() == [] and guard.inbox.unread_notes(False)[0].text == "half way"
    updates = team.chat.take_updates(team.bots["pine"])
    assert str(team.chat.group_id) in [guard.reader.read(raw).new_group_id for raw in updates]
    assert files() == before
