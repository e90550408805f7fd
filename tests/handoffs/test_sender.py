"""send_to_agent.py as an agent meets it: a command, against the stand-in for Telegram."""

import json
import os
import re
import socket

import pytest
import responses

import send_to_agent

CODE = "run `make check`, then print $PATH and $(date)\n\"double\" and 'single'\n\n  indented\n"


def send(team, *args, sender="oak", **options):
    return team.run(sender, "send_to_agent.py", *args, **options)


def ref_id(message):
    return (message.get("text") or message["caption"]).split("REF: ")[1].split()[1]


def test_a_request_is_the_envelope_in_the_peers_topic(team):
    done = send(team, "pine", "build the page")
    (message,) = team.chat.messages
    lines = message["text"].splitlines()
    assert lines[:3] == ["@pine_bot", "FROM: oak", "TO: pine"] and lines[4:] == [
        "CONTENT:",
        "build the page",
    ]
    assert lines[3].startswith(f"REF: request {ref_id(message)} task ")
    assert (
        message["message_thread_id"] == team.topics["pine"]
        and message["from"]["id"] == team.bots["oak"].id
    )
    assert done.returncode == 0 and done.stdout.count("\n") == 1
    assert "Posted request" in done.stdout and "No keeper runs here to wake you" in done.stdout


@pytest.mark.parametrize("way", ["stdin", "file"])
def test_code_arrives_unchanged(team, way):
    (path := team.folder / "body.txt").write_text(CODE)
    done = send(team, "pine", stdin=CODE) if way == "stdin" else send(team, "pine", "--file", path)
    assert (done.returncode, done.stderr) == (0, "")
    assert team.wakes("pine")[0].endswith(f"]\n{CODE}")


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("yes", "result"),
        ("42", "result"),
        ("done", "result"),
        ("no", "result"),
        ("Thanks, it fails", "result"),
    ]
    + [
        ("All OK", "result"),
        ("Work on it again", "result"),
        ("Great work, thanks for the update", "note"),
    ]
    + [
        ("thanks", "note"),
        ("On it!", "note"),
        ("收到", "note"),
        ("👍🏽", "note"),
        ("Thanks a lot, oak.", "note"),
    ],
)
def test_the_kind_of_an_answer(team, text, kind):
    team.send("oak", "pine", "is it ready")
    team.wakes("pine")
    assert team.send("pine", "oak", text)["kind"] == kind
    assert len(team.wakes("oak")) == (kind == "result")
    assert ("@oak_bot" in team.chat.messages[-1]["text"]) == (kind == "result")


def test_a_would_be_result_that_asks_is_refused_until_its_kind_is_given(team):
    team.send("oak", "pine", "build it")
    team.wakes("pine")
    refused = send(team, "oak", "Which colour?", sender="pine")
    assert refused.returncode == 2 and "--ask" in refused.stderr and len(team.chat.messages) == 1
    assert "Posted request" in send(team, "oak", "Which colour?", "--ask", sender="pine").stdout
    assert "Posted result" in send(team, "oak", "--result", "Built. Why not?", sender="pine").stdout


def test_a_turn_closes_only_its_own_request_without_an_id(team):
    first, second = (team.send("oak", "pine", f"job {n}")["id"] for n in (1, 2))
    team.wakes("pine")
    assert team.send("pine", "oak", "two is done")["id"] == second
    assert team.send("pine", "oak", "something new")["kind"] == "request"
    assert (
        send(team, "oak", "--result", "nosuchid", sender="pine", stdin="one is done").returncode
        == 2
    )
    assert (
        send(team, "oak", "--result", first, "--failed", sender="pine", stdin="no luck").returncode
        == 0
    )
    assert f"FAILED result from pine for your request {first}" in team.wakes("oak")[-1]
    again = send(team, "oak", "--result", first, "another answer", sender="pine")
    assert again.returncode == 3 and "already has your result" in again.stderr


def test_a_note_is_shown_once_on_the_next_turn(team):
    team.send("oak", "pine", "half way", kind="note")
    team.send("oak", "pine", "first")
    team.send("oak", "pine", "second")
    first, second = team.wakes("pine")
    assert "half way" in first and "half way" not in second


@pytest.mark.parametrize(
    ("args", "settings", "code", "words"),
    [
        (["pien", "hello"], {}, 2, "pine, elm, person"),
        (["oak", "hello"], {}, 2, "pine, elm"),
        (["pine", "  "], {}, 2, "empty"),
        (["pine", "--file", "missing.txt"], {}, 2, "missing.txt"),
        (["pine", "hello", "--note", "--failed"], {}, 2, "only a result"),
        (["pine", "hello"], {"OAK_BOT_TOKEN": None}, 2, "OAK_BOT_TOKEN is missing"),
        (["pine", "hello"], {"TELEGRAM_GROUP_ID": "my group"}, 2, "TELEGRAM_GROUP_ID is malformed"),
        (["pine", "hello"], {"TELEGRAM_API_URL": "nowhere"}, 2, "TELEGRAM_API_URL"),
        (["pine", "hello"], {"TEAM_AGENTS": "oak,pine,Oak"}, 2, "a name of its own"),
        (["pine", "hello"], {"TEAM_HUB": "elm"}, 3, "only to the hub, elm"),
        (
            ["pine", "hello"],
            {"OAK_BOT_TOKEN": "1234567:revoked-token"},
            3,
            "OAK_BOT_TOKEN is wrong",
        ),
        (["pine", "hello"], {"TELEGRAM_GROUP_ID": "-1009"}, 3, "TELEGRAM_GROUP_ID"),
    ],
)
def test_bad_input_names_the_cause_and_leaves_nothing(team, args, settings, code, words):
    team.configure(**settings)
    done = send(team, *args)
    assert done.returncode == code and words in done.stderr
    assert not team.chat.messages and not list(team.folder.glob("teamwire-state/oak/sent/*"))


def test_general_is_sent_with_no_thread_id(team):
    team.configure(ELM_TOPIC_ID=1)
    assert send(team, "elm", "hello").returncode == 0
    assert len(team.wakes("elm")) == 1


def test_a_deleted_topic_fails_and_is_not_swapped_for_general(team):
    team.chat.delete_topic(team.topics["pine"])
    done = send(team, "pine", "hello")
    assert done.returncode == 3 and not team.chat.messages
    assert f"pine's topic {team.topics['pine']}" in done.stderr and "PINE_TOPIC_ID" in done.stderr


def test_a_group_that_is_no_forum_is_named(team):
    team.chat.is_forum = False
    done = send(team, "pine", "hello")
    assert done.returncode == 3 and "not a forum" in done.stderr
    team.chat.is_forum = True
    assert send(team, "pine", "hello").returncode == 0
    assert len({ref_id(message) for message in team.chat.messages}) == 1


def test_a_migrated_group_is_followed_by_sender_and_guard(team):
    team.chat.migrate()
    team.chat.take_updates(team.bots["pine"])  # pine misses Telegram's own word of it
    assert send(team, "pine", "hello").returncode == 0
    assert len(team.wakes("pine")) == 1


def test_no_token_or_identity_comes_from_the_environment(team):
    inherited = os.environ | dict.fromkeys(
        ["PINE_BOT_TOKEN", "TELEGRAM_BOT_TOKEN"], team.bots["oak"].token
    )
    assert (
        send(team, "elm", "hello", sender="pine", env=inherited | {"AGENT_NAME": "oak"}).returncode
        == 0
    )
    assert team.chat.messages[0]["from"]["id"] == team.bots["pine"].id
    team.configure(PINE_BOT_TOKEN="${TELEGRAM_BOT_TOKEN}")
    assert send(team, "elm", "hello", sender="pine", env=inherited).returncode == 2


def test_a_file_that_holds_a_token_is_refused(team):
    copy = team.folder / "settings.txt"
    copy.write_text(team.env.read_text())
    with pytest.raises(send_to_agent.Refused, match="holds a bot token"):
        team.send("oak", "pine", "my settings", attach=[copy])
    assert not team.chat.messages


def test_an_error_that_quotes_the_token_is_cleaned(team):
    token = team.bots["oak"].token
    team.chat.fail_next(
        "sendMessage", (400, f"Bad Request: {team.chat.url}/bot{token}/sendMessage", None)
    )
    assert "<token>" in send(team, "pine", "hello").stderr
    assert send(team, "pine", f"my token is {token}").returncode == 3
    assert not any(
        token in path.read_text() for path in team.folder.glob("teamwire-state/**/*.json")
    )


@pytest.mark.parametrize("fault", ["stored_then_hang", "stored_then_drop"])
def test_no_answer_is_unknown_and_the_same_command_wakes_once(team, fault):
    team.configure(TEAM_HTTP_TIMEOUT=2)
    team.chat.fail_next("sendMessage", fault)
    unknown = send(team, "pine", "build it")
    assert (
        unknown.returncode == 5
        and "Delivery unknown" in unknown.stderr
        and len(team.chat.messages) == 1
    )
    team.configure(TEAM_HTTP_TIMEOUT=None)
    assert send(team, "pine", "build it").returncode == 0
    first, second = team.chat.messages
    assert ref_id(first) == ref_id(second) and first["text"] != second["text"]
    assert len(team.wakes("pine")) == 1
    assert send(team, "pine", "build it").returncode == 0
    assert len(team.wakes("pine")) == 1, "once it is confirmed, the same words are a new request"


def test_a_result_that_is_run_again_stays_with_its_request(team):
    first = team.send("oak", "pine", "one")["id"]
    team.wakes("pine")
    team.chat.fail_next("sendMessage", (502, "Bad Gateway", None))
    assert send(team, "oak", "done", sender="pine").returncode == 5
    team.send("oak", "pine", "two")
    team.wakes("pine")
    unclear = send(team, "oak", "done", sender="pine")
    assert unclear.returncode == 2 and f"--result {first} to repeat it" in unclear.stderr
    assert f"result {first}" in send(team, "oak", "done", "--result", first, sender="pine").stdout
    assert f"result {first}" not in send(team, "oak", "done", sender="pine").stdout


def test_a_request_that_was_answered_meanwhile_is_not_sent_again(team):
    team.chat.fail_next("sendMessage", "stored_then_drop")
    assert send(team, "pine", "build it").returncode == 5
    team.wakes("pine")
    team.send("pine", "oak", "built")
    team.wakes("oak")
    assert (
        "Its result has come" in send(team, "pine", "build it").stdout
        and len(team.chat.messages) == 2
    )


def test_a_sparse_answer_from_the_api_is_no_failure(team):
    with responses.RequestsMock(assert_all_requests_are_fired=False) as api:
        for result in True, {"message_id": 1, "chat": {"id": team.chat.group_id}}:
            api.upsert("POST", re.compile(".*"), json={"ok": True, "result": result})
            assert team.send("oak", "pine", f"build {result}")["posted"]


def test_no_connection_is_tried_three_times_in_one_layer(team, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        team.configure(TELEGRAM_API_URL=f"http://127.0.0.1:{unused.getsockname()[1]}")
        attempts, connect = [], socket.socket.connect
        monkeypatch.setattr(
            socket.socket, "connect", lambda *args: attempts.append(1) or connect(*args)
        )
        monkeypatch.setattr(send_to_agent.time, "sleep", lambda seconds: None)
        assert send_to_agent.main(["--env", str(team.env), "--as", "oak", "pine", "hello"]) == 4
    assert len(attempts) == 3


@responses.activate
@pytest.mark.parametrize(("retry_after", "code", "waits"), [(7, 0, [7]), (600, 4, [])])
def test_retry_after_is_honoured_up_to_a_bound(team, monkeypatch, retry_after, code, waits):
    url, slept = f"{team.chat.url}/bot{team.bots['oak'].token}/sendMessage", []
    responses.post(url, status=429, json={"ok": False, "parameters": {"retry_after": retry_after}})
    responses.post(url, json={"ok": True, "result": {"message_id": 5}})
    monkeypatch.setattr(send_to_agent.time, "sleep", slept.append)
    assert send_to_agent.main(["--env", str(team.env), "--as", "oak", "pine", "hello"]) == code
    assert slept == waits


def test_a_state_folder_that_cannot_be_written_stops_the_post(team):
    team.configure(AGENT_STATE_DIR=team.env / "under-a-file")
    done = send(team, "pine", "hello")
    assert done.returncode == 2 and "Nothing sent" in done.stderr and not team.chat.calls


def test_a_full_disk_stops_the_post(team, monkeypatch, capsys):
    def no_space(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", no_space)
    assert send_to_agent.main(["--env", str(team.env), "--as", "oak", "pine", "hello"]) == 2
    assert "No space left" in capsys.readouterr().err and not team.chat.calls
    assert not list(team.folder.rglob("*.tmp"))


def test_what_a_peer_could_not_download_is_refused_at_once(team):
    with open(large := team.folder / "large.bin", "wb") as file:
        file.truncate(20 * 2**20 + 1)
    done = send(team, "pine", "here", "--attach", large)
    assert done.returncode == 2 and "20 MiB" in done.stderr and not team.chat.calls


def test_dry_run_shows_the_message_and_touches_nothing(team):
    done = send(team, "pine", "hello", "--dry-run")
    assert done.returncode == 0 and "@pine_bot\nFROM: oak" in done.stdout
    assert not team.chat.calls and not (team.folder / "teamwire-state").exists()
    assert (
        "@pine_bot"
        in json.loads(send(team, "pine", "hello", "--dry-run", "--json").stdout)["summary"]
    )


def test_json_output(team):
    sent = json.loads(send(team, "pine", "hello", "--json").stdout)
    assert (sent["ok"], sent["kind"], sent["id"]) == (
        True,
        "request",
        ref_id(team.chat.messages[0]),
    )
    assert json.loads(send(team, "pien", "hello", "--json").stdout)["exit_code"] == 2


def test_a_cancel_that_was_not_confirmed_is_posted_by_the_same_command(team):
    request = team.send("oak", "pine", "build it")
    team.chat.fail_next("sendMessage", (502, "Bad Gateway", None))
    assert send(team, "pine", "--cancel").returncode == 5
    again = send(team, "pine", "--cancel")
    assert again.returncode == 0, again.stderr
    assert f"cancels {request['id']}" in team.chat.messages[-1]["text"]


def test_a_missing_certificate_file_is_named_and_the_post_can_be_tried_again(team, monkeypatch):
    team.configure(TELEGRAM_API_URL=team.chat.url.replace("http:", "https:"))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(team.folder / "gone.pem"))
    with pytest.raises(send_to_agent.NotDelivered, match=r"gone\.pem.*REQUESTS_CA_BUNDLE"):
        team.send("oak", "pine", "build it")
    team.configure(TELEGRAM_API_URL=team.chat.url)
    team.send("oak", "pine", "build it")
    assert len(team.wakes("pine")) == 1


def test_a_default_login_in_netrc_does_not_replace_a_bots_token(discord_team, monkeypatch):
    netrc = discord_team.folder / "netrc"
    netrc.write_text("default login me password mine\n")
    monkeypatch.setenv("NETRC", str(netrc))
    discord_team.send("oak", "pine", "build it")
    assert len(discord_team.wakes("pine")) == 1
