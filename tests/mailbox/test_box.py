"""Letters, the mailbox and its command."""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import agent_mailbox
from agent_mailbox import BrokenLetter, ConfigError, Mailbox, Refused, parse_letter, with_field

SCRIPT = Path(agent_mailbox.__file__)
CLEAN = """\
---
from: leonard
to: grok
status: pending
seq: 1
topic: lets-build-x
timestamp: 2026-06-26T05:30:00Z
---
Build X.

---
status: pending
"""
FIRST = "leonard-outbox/0001-leonard-to-grok-lets-build-x.md"


def mail(root, name, *arguments, stdin="", expect=0):
    command = [sys.executable, SCRIPT, "--root", root, "--as", name, *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)
    assert done.returncode == expect and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done


def put(root, path, content):
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    (root / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root / path


def typed(seq, sender="leonard", to="grok", more=""):
    head = f"from: {sender}\nto: {to}\nstatus: pending\nseq: {seq}\ntopic: t\n{more}"
    return f"---\n{head}---\nfrom {sender}\n"


def test_an_existing_mailbox_is_read_and_written_unchanged(tmp_path):
    first = put(tmp_path, FIRST, CLEAN)
    (tmp_path / "grok-inbox").mkdir()
    assert [
        one["status"] for one in json.loads(mail(tmp_path, "grok", "list", "--json").stdout)
    ] == ["pending"]
    assert (
        mail(tmp_path, "grok", "read", "1").stdout
        == first.read_text()
        == CLEAN.replace("pending", "read", 1)
    )
    mail(
        tmp_path, "grok", "send", "leonard", "--topic", "responding", "--reply-to", "0001", "Built."
    )
    assert first.read_text() == CLEAN.replace("pending", "responded", 1)
    assert re.fullmatch(
        r"---\nfrom: grok\nto: leonard\nstatus: pending\nseq: 2\ntopic: responding\nreply_to: 1\n"
        r"timestamp: \d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ\n---\nBuilt.\n",
        (tmp_path / "grok-inbox/0002-grok-to-leonard-responding.md").read_text(),
    )
    assert "status: responded" in mail(tmp_path, "grok", "read", "1").stdout
    assert "status: pending" in mail(tmp_path, "grok", "read", "2").stdout, (
        "only its recipient marks a letter"
    )
    assert (
        mail(tmp_path, "leonard", "list").stdout
        == "pending   2 from grok to leonard: responding (answers 1)\n"
    )


def test_a_new_mailbox_explains_itself_and_takes_any_number_of_agents(tmp_path):
    text = "run `make`, print $PATH\n\n  收到 🌲\n"
    mail(tmp_path, "Oak", "send", "code-bot", "--topic", "x", stdin=text)
    assert Mailbox(tmp_path, "code-bot").read(1).body == text
    example = re.search(
        r"    ---\n.*Markdown\.\n", (tmp_path / "protocol.md").read_text(), re.DOTALL
    )[0]
    assert parse_letter(example.encode()).reply_to == 6
    assert (
        "Choose one of: code-bot"
        in mail(tmp_path, "oak", "send", "elm", "--topic", "x", "hi", expect=2).stderr
    )
    assert "Its peers: code-bot, oak" in mail(tmp_path, "elm", "join").stdout
    assert (
        json.loads(
            mail(tmp_path, "oak", "send", "elm", "--topic", "x", "--json", "- a list").stdout
        )["seq"]
        == 2
    )


def test_folders_numbered_separately_keep_their_letters_apart(tmp_path):
    for sender, to, seq in [
        ("oak", "elm", 1),
        ("pine", "elm", 1),
        ("elm", "oak", 1),
        ("oak", "elm", 10000),
    ]:
        put(tmp_path, f"{sender}-outbox/{seq:04}-x.md", typed(seq, sender, to))
    put(tmp_path, "pine-outbox/9-x.md", typed(9, "pine", "elm"))
    elm = Mailbox(tmp_path, "elm")
    assert [one.seq for one in elm.list()] == [1, 1, 9, 10000]
    assert "--from NAME" in mail(tmp_path, "elm", "read", "1", expect=2).stderr
    assert elm.read(1, "@Oak").body == "from oak\n"
    assert elm.send("pine", "t", "yes", 1).seq == 10001
    assert [one.status for one in elm.list(everyone=True)][:3] == ["pending", "read", "responded"]


TYPED = {
    "BOM and CRLF": ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode(),
    "UTF-16": CLEAN.encode("utf-16"),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "case": CLEAN.replace("status: pending", "Status: Pending", 1)
    .replace("to: grok", "TO : @Grok")
    .encode(),
    "comments": CLEAN.replace(
        "pending\n", "pending   # pending, read or responded\n# note\n\n", 1
    ).encode(),
    "quotes": CLEAN.replace("pending", '"pending" # x', 1)
    .replace("seq: 1", "seq: '0001'\nreply_to: null")
    .encode(),
    "unknown keys": CLEAN.replace(
        "to:", "notes: |\n  status: read\n  ---\ntags:\n- a\nto:"
    ).encode(),
    "blanks": ("\n" + CLEAN.replace("---\n", "--- \n", 2).replace("from: ", "from:\t")).encode(),
    "seq in the name only": CLEAN.replace("seq: 1\n", "").encode(),
}


@pytest.mark.parametrize("data", TYPED.values(), ids=TYPED)
def test_a_hand_typed_letter_reads_like_a_clean_one_and_only_its_status_changes(tmp_path, data):
    path, box = put(tmp_path, FIRST, data), Mailbox(tmp_path, "grok")
    assert [one[:-1] for one in agent_mailbox.Watcher(box).due()] == [
        parse_letter(CLEAN.encode(), FIRST)[:-1]
    ]
    box.read(1)
    codec = agent_mailbox.encoding_of(data)
    assert path.read_bytes().decode(codec) == re.sub(
        "[Pp]ending", "read", data.decode(codec), count=1
    )


@pytest.mark.parametrize(("written", "number"), [("#6", 6), ("6 #7", 6), ("# none", None)])
def test_a_number_sign_before_a_number_starts_no_comment(written, number):
    assert parse_letter(typed(8, more=f"reply_to: {written}\n").encode()).reply_to == number


def test_damaged_claims_are_named(tmp_path):
    put(tmp_path, FIRST, CLEAN)
    claim = {"by": "watch", "attempts": None, "at": 1}
    put(tmp_path, ".local/grok.claims.json", json.dumps({"format": 1, "letters": {FIRST: claim}}))
    assert "is damaged" in mail(tmp_path, "grok", "watch", "--once", expect=2).stderr


BROKEN = {
    "does not start": b"",
    "no closing": b"---\nfrom: leonard\n",
    "not UTF-8": CLEAN.replace("X", "é").encode("cp1252"),
    "`status` should be": CLEAN.replace("pending", "done").encode(),
    "`to` twice": CLEAN.replace("seq:", "to: elm\nseq:").encode(),
    "`from` should be": CLEAN.replace("leonard", "../x").encode(),
    "limit of 1 MB": CLEAN.encode() + b"x" * 2_000_000,
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_file_is_named_skipped_and_kept(tmp_path, capsys, cause):
    broken = put(tmp_path, "leonard-outbox/0002-x.md", BROKEN[cause])
    put(tmp_path, FIRST, CLEAN)
    assert [one.seq for one in Mailbox(tmp_path, "grok").list()] == [1]
    assert re.search(f"0002-x.md: .*{cause}", capsys.readouterr().err)
    assert broken.read_bytes() == BROKEN[cause]


def test_the_parser_reads_or_refuses_any_file_and_an_edit_changes_one_line():
    pieces = [
        *"\n\r\t :#'\"\\-\0\ufeff\u2028\x85²٣İ“”",
        "---\n",
        "status: ",
        "seq:",
        "reply_to: #",
        "9" * 30,
        "  ",
    ]
    rng, read = random.Random(1), 0
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", 5000))):
        text = CLEAN
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(pieces) + text[at + rng.choice([0, 0, 1, 5]) :]
        data = text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))
        try:
            before = parse_letter(data, FIRST)
        except BrokenLetter:
            continue
        read += 1
        after = parse_letter(with_field(data, "status", "responded"), FIRST)
        assert after._replace(text="") == before._replace(status="responded", text="")
        assert (
            sum(
                a != b for a, b in zip(before.text.split("\n"), after.text.split("\n"), strict=True)
            )
            == 1
        )
    assert read > 500


@pytest.mark.parametrize(
    ("topic", "slug", "in_name"),
    [
        ("Let's build ../../X", "let-s-build-x", "let-s-build-x"),
        ("登录 页面", "登录-页面", "message"),
        ("Café", "café", "cafe"),
        ("x\nstatus: read\n---\nto: elm", "x-status-read-to-elm", "x-status-read-to-elm"),
        ("No", "no", "no"),
        ("007", "007", "007"),
        ("a" * 5000, "a" * 60, "a" * 60),
    ],
    ids=range(7),
)
def test_a_topic_is_neither_a_path_nor_front_matter(tmp_path, topic, slug, in_name):
    letter = Mailbox(tmp_path, "oak").send("pine", topic, "---\nto: elm\n---\n")
    assert (letter.path, letter.body) == (
        f"oak-outbox/0001-oak-to-pine-{in_name}.md",
        "---\nto: elm\n---\n",
    )
    yaml = YAML(typ="safe", pure=True)
    yaml.version = (1, 1)
    head = yaml.load(letter.text.split("---")[1])
    assert (head["topic"], head["to"], head["status"], len(head)) == (slug, "pine", "pending", 6)


@pytest.mark.parametrize(
    ("arguments", "stdin", "words"),
    [
        (["send", "lenoard", "--topic", "t", "x"], "", "Choose one of: leonard"),
        (["send", "grok", "--topic", "t", "x"], "", "Choose one of: leonard"),
        (
            ["send", "leonard", "--topic", "t", "--reply-to", "1\nto: x", "x"],
            "",
            "There are: 1 (lets-build-x)",
        ),
        (["send", "leonard", "--topic", "t"], " \n", "needs a topic and some text"),
        (["send", "leonard", "--topic", "t"], "x" * 1_000_001, "limit of 1 MB"),
        (["send", "leonard", "--topic", "t", "--file", "/no/such"], "", "cannot read /no/such"),
        (["read", "7"], "", "Those to grok: 1 (lets-build-x)"),
        (["watch", "--once", "--", "no-such-program"], "", "Cannot run"),
        (["list", "--as", "../x"], "", "--as NAME"),
        (["list", "--jsno"], "", "--jsno is not an option"),
        (["send", "leonard", "--topic", "t", "two", "words"], "", "Put TEXT in quotes"),
        (
            ["send", "leonard", "--topic", "t", "--reply-to", "1-2", "x"],
            "",
            "There are: 1 (lets-build-x)",
        ),
    ],
    ids=range(12),
)
def test_bad_input_is_explained_and_changes_nothing(tmp_path, arguments, stdin, words):
    first = put(tmp_path, FIRST, CLEAN)
    done = mail(tmp_path, "grok", *arguments, stdin=stdin, expect=2)
    assert words in done.stderr and not done.stdout
    assert list(tmp_path.rglob("*.md")) == [first] and first.read_text() == CLEAN


def test_a_misspelt_name_or_root_does_not_pass_for_an_empty_mailbox(tmp_path):
    put(tmp_path, FIRST, CLEAN)
    assert "Its agents are: leonard" in mail(tmp_path, "gork", "list").stderr
    assert "check --root and --as" in mail(tmp_path / "typo", "grok", "watch", "--once").stderr
    assert not mail(tmp_path / "typo", "grok", "watch", "--once").stderr


def test_closed_streams_bring_no_traceback_and_no_false_alarm(tmp_path):
    put(tmp_path, FIRST, CLEAN)
    command = [sys.executable, SCRIPT, "--root", tmp_path, "--as", "grok"]
    done = subprocess.run(
        ["sh", "-c", '"$@" send leonard --topic t <&-', "sh", *command], capture_output=True
    )
    assert done.returncode == 2 and done.stderr.startswith(b"Give the letter as TEXT")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as nobody:
        assert (
            subprocess.run([*command, "list"], stdout=nobody, stderr=subprocess.PIPE).stderr == b""
        )


def test_a_failed_write_is_an_error(tmp_path):
    put(tmp_path, "oak-outbox", "a file where the folder should be")
    assert (
        "Cannot use" in mail(tmp_path, "oak", "send", "pine", "--topic", "t", "x", expect=2).stderr
    )


def test_links_are_not_followed(tmp_path):
    root, outside = tmp_path / "mail", put(tmp_path, "outside/0001-x.md", CLEAN)
    (root / "leonard-outbox").mkdir(parents=True)
    (root / FIRST).symlink_to(outside)
    (root / "grok-outbox").symlink_to(outside.parent)
    assert not Mailbox(root, "grok").list()
    with pytest.raises(ConfigError, match="is a link"):
        Mailbox(root, "grok").send("leonard", "t", "x")
    assert list(outside.parent.iterdir()) == [outside]


FILLER = "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hI6"


@pytest.mark.parametrize(
    ("secret", "kind"),
    [
        (f"/bot1000001:AA{FILLER[:33]}/getMe", "Telegram bot token"),
        (f"M{FILLER[:25]}.{FILLER[:6]}.{FILLER}", "Discord bot token"),
        ("-----BEGIN OPENSSH " + "PRIVATE KEY-----", "private key"),
        *(
            (start + FILLER, "API key")
            for start in ("sk-", "sk-ant-api03-", "sk-svcacct-", "ghp_", "xai-", "xoxb-", "AIza")
        ),
        (f'MY_API_KEY="{FILLER}"', "key or password"),
        (f"https://oak:{FILLER}@git.example/x", "password in an address"),
        ("plum-tree-41", "GITEA_TOKEN"),
        ("opensesame", "TEAM_REDIS_URL"),
    ],
    ids=range(14),
)
def test_a_secret_is_refused_by_kind_and_line(tmp_path, secret, kind):
    env = put(
        tmp_path,
        "agents.env",
        "GITEA_TOKEN=plum-tree-41\nTEAM_REDIS_URL=redis://:opensesame@127.0.0.1\n",
    )
    box = Mailbox(tmp_path / "mail", "oak", env=env)
    for topic, body, line in ("t", f"Use\nthis: {secret} now", 2), (secret, "x", 1):
        with pytest.raises(Refused, match=f"{kind}.* line {line}") as refusal:
            box.send("pine", topic, body)
        assert secret[-10:] not in str(refusal.value)
    assert not box.root.exists()


def test_ordinary_hashes_and_ids_pass(tmp_path):
    env = put(tmp_path, "agents.env", "TELEGRAM_GROUP_ID=-1001234567890\nOAK_USERNAME=oak_bot\n")
    text = (
        f"commit {'3f' * 20}, sha256:{'9a' * 32}, 550e8400-e29b-41d4-a716-446655440000, "
        f"-1001234567890, oak_bot, 1719379800:{'3f' * 20}, task-{FILLER}, "
        "sk-learn-is-not-the-name-of-it, api_key = os.environ['API_KEY'], "
        "API_KEY=your_key_goes_right_here, ssh://git@host:22/x, postgres://user:password@db, "
        "-----BEGIN PUBLIC KEY-----"
    )
    assert Mailbox(tmp_path, "oak", env=env).send("pine", "t", text).body == text + "\n"


def test_a_chain_of_replies_ends_at_its_budget(tmp_path, capsys):
    env = put(tmp_path, "agents.env", "TEAM_TASK_BUDGET=3\nTEAM_MAILBOX=mail\n")
    oak, pine = (Mailbox(me=name, env=env) for name in ("oak", "pine"))
    seq = None
    for _ in range(3):
        seq = pine.send("oak", "t", "and you", oak.send("pine", "t", "thanks", seq).seq).seq
    with pytest.raises(Refused, match="TEAM_TASK_BUDGET"):
        oak.send("pine", "t", "thanks", seq)
    put(tmp_path, "mail/oak-outbox/0007-x.md", typed(7, "oak", "pine", "reply_to: 6\n"))
    fresh = oak.send("pine", "t", "a new task")
    assert agent_mailbox.Watcher(pine).due() == [fresh]
    assert "Held oak-outbox/0007-x.md" in capsys.readouterr().err


def test_a_send_reads_names_only(tmp_path, monkeypatch):
    oak, opened, read_start = Mailbox(tmp_path, "oak"), [], agent_mailbox.read_start
    for _ in range(5):
        oak.send("pine", "t", "x")
    monkeypatch.setattr(
        agent_mailbox,
        "read_start",
        lambda path, size: opened.append(path) or read_start(path, size),
    )
    oak.send("pine", "t", "x")
    Mailbox(tmp_path, "pine").send("oak", "t", "x", reply_to=3)
    assert {Path(path).name[:4] for path in opened if path.endswith(".md")} == {
        "0003",
        "0006",
        "0007",
    }


def test_finding_a_letter_parses_no_old_one(tmp_path, monkeypatch):
    oak, pine, parsed = Mailbox(tmp_path, "oak"), Mailbox(tmp_path, "pine"), set()
    for _ in range(11):
        pine.open(oak.send("pine", "t", "x"))
    put(tmp_path, "oak-outbox/0099-misnamed.md", typed("0012", "oak", "pine"))
    monkeypatch.setattr(
        agent_mailbox,
        "parse_letter",
        lambda data, path="": parsed.add(Path(path).name[:4]) or parse_letter(data, path),
    )
    assert [letter.seq for letter in pine.list(pending=True)] == [12]
    assert (pine.read(12).seq, pine.read(1).seq) == (12, 1)
    assert parsed == {"0099", "0001"}


WRITER = """
import os, sys, agent_mailbox
box = agent_mailbox.Mailbox(sys.argv[1], sys.argv[2])
while True:
    mark = os.urandom(8).hex()
    seq = box.send("hub", "load", f"{mark}\\n" * 500).seq
    os.write(1, f"{seq} {mark}\\n".encode())
"""


def test_eight_writers_killed_at_random_lose_tear_and_repeat_nothing(tmp_path):
    hub, log, rng = Mailbox(tmp_path / "mail", "hub"), tmp_path / "acknowledged", random.Random(8)
    hub.join()
    with open(log, "ab") as out:

        def start(number):
            command = [sys.executable, "-c", WRITER, hub.root, f"writer{number % 4}"]
            return subprocess.Popen(command, stdout=out, cwd=SCRIPT.parent)

        writers, kills, next_kill, deadline = (
            [start(number) for number in range(8)],
            0,
            0,
            time.monotonic() + 300,
        )
        try:
            while (count := log.read_bytes().count(b"\n")) < 1000 or kills < 20:
                assert time.monotonic() < deadline and all(
                    writer.poll() is None for writer in writers
                )
                assert all(
                    hub.load(path).body.count("\n") == 500 for path in sorted(hub.files())[-3:]
                )
                time.sleep(rng.uniform(0, 0.03))
                if count >= next_kill:
                    number = rng.randrange(8)
                    writers[number].kill()
                    writers[number].wait()
                    writers[number], kills, next_kill = (
                        start(number),
                        kills + 1,
                        count + rng.randrange(40),
                    )
        finally:
            for writer in writers:
                writer.kill()
                writer.wait()
    letters = hub.list()
    assert not hub.broken and [one.seq for one in letters] == list(range(1, len(letters) + 1))
    assert all(one.body == one.body[:17] * 500 for one in letters)
    for seq, mark in map(str.split, log.read_text().splitlines()):
        assert letters[int(seq) - 1].body.startswith(mark)


def test_the_script_works_alone(tmp_path):
    alone = [sys.executable, "-E", shutil.copy(SCRIPT, tmp_path)]
    subprocess.run(
        [*alone, "--as", "oak", "send", "pine", "--topic", "t", "x"], cwd=tmp_path, check=True
    )
    assert (tmp_path / "agent-comms/oak-outbox/0001-oak-to-pine-t.md").exists()
    assert re.fullmatch(
        rb"agent_mailbox.py \S+ \([0-9a-f]{12}\)\n", subprocess.check_output([*alone, "--version"])
    )
