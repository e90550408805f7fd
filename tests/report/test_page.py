"""What `report` shows, on the page and in the terminal. Chat text stays text, with no secrets."""

import contextlib
import os
import pty
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

from benchmarks.report import write_export
from teamwire.operator.words import shown
from tests.support.report_chats import group_fixture  # noqa: F401

SECRET = "Zq7" * 12
SECRETS = [
    f"7000000001:{SECRET}",
    f"sk-ant-{SECRET}",
    f"ghp_{SECRET}",
    f"Bearer {SECRET}",
    f"{SECRET}.Gabcde.{SECRET}",
]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def values(self, name):
        return [attributes[name] for _, attributes in self.tags if name in attributes]

    def assert_self_contained(self):
        assert not {"script", "img", "link", "iframe"} & {tag for tag, _ in self.tags}
        assert not self.values("src")
        ids = self.values("id")
        assert len(ids) == len(set(ids))
        assert set(self.values("href")) <= {f"#{name}" for name in ids}


def test_lanes_arrows_and_links(group):
    group.roster()
    group.say("owner", "@oak_bot go")
    _, result, *_ = group.volley(["Build it.", "It is built.", *["thanks", "noted"] * 3])
    page = Page(group.page())
    page.assert_self_contained()
    assert f"#c1m{result}" in page.values("href") and "Loop between oak and pine" in page.text
    arrows = [
        (tag["class"], tag["style"])
        for _, tag in page.tags
        if tag.get("class", "").startswith("arrow")
    ]
    assert len(arrows) == 9 and arrows[:3] == [
        ("arrow right", "--at:0;--across:1"),
        ("arrow right", "--at:1;--across:1"),
        ("arrow left back", "--at:1;--across:1"),
    ]


def test_chat_text_stays_text(group, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    markup = '"><img src=x>[/b]{{7*7}}:smile:'
    hostile = f"{markup}\x1b[2J\x9b\u202e"
    group.names = {"oak": hostile, "pine": f"1234:{SECRET[:30]}"}
    topic = group.topic(hostile)
    group.say("owner", f"@oak_bot {hostile}", reply_to=topic, file_name=hostile)
    group.volley([hostile] * 8)
    group.say("oak", f"FROM: {hostile}\nTO: x{hostile}\nCONTENT:\nhello")
    group.say("owner", SECRETS[0], after=9000)
    path = group.save(group.export() | {"name": hostile})
    html, terminal = group.page(path), group.out
    Page(html).assert_self_contained()
    assert Page(html).text.count(markup) > 10 and terminal.count(markup) > 5
    for output in html, terminal, str(group.report(path)):
        assert not any(piece in output for piece in ("\x1b", "\x9b", "\u202e", "\\x1b", "Zq7"))


@pytest.mark.parametrize("secret", SECRETS)
def test_a_secret_is_masked_wherever_the_text_is_cut(secret):
    text = f"请用{secret} now"
    assert "<token>" in shown(text, 500)
    assert not any("Zq" in shown(text, room) for room in range(len(text) + 1))


def test_the_page_never_replaces_another_kind_of_file(group):
    before = group.save().read_bytes()
    for destination in group.file, group.folder:
        assert "write over" in group.run(group.file, "--html", destination, expect=2)
    assert group.file.read_bytes() == before and group.page() == group.page()


def test_a_long_chat_shows_progress_and_makes_a_small_page(group):
    write_export(group.file, 6000)
    html = group.page(group.file)
    page = Page(html)
    page.assert_self_contained()
    assert len(html) < 600_000 and "messages not shown" in page.text and "largest of" in page.text
    assert "Reading (6,000 messages)" in group.err and "--json lists all" in group.out


def test_a_terminal_gets_a_bar_even_if_it_knows_only_ascii(group):
    write_export(group.file, 5000)
    command = [sys.executable, Path(__file__).parents[2] / "setup_team.py", "report", group.file]
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "PYTHONIOENCODING": "ascii"}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)
        screen = b""
        # Linux ends a pty with EIO.
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while chunk := terminal.read(65536):
                screen += chunk
    assert process.returncode == 0
    assert b"Reading" in screen and b"100%" in screen and b"Loop between" in screen
