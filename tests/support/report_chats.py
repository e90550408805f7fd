"""Chats written as Telegram Desktop exports them, and `report` run on them."""

import json
from datetime import UTC, datetime

import pytest

from teamwire.operator.cli import main

IDS = {"oak": 101, "pine": 102, "elm": 103, "owner": 42, "guest": 43}
START = 1_780_000_000
ZONE = 7200  # the exporter is two hours ahead of UTC
RATE_LIMITED = "⏱️ The model provider is rate-limiting requests. Please wait a moment and try again."
LOGIN_FAILED = (
    "⚠️ Provider authentication failed. Check the configured credentials; "
    "raw provider details are in the gateway logs."
)


def dated(key, at):
    return {
        key: datetime.fromtimestamp(at + ZONE, UTC).strftime("%Y-%m-%dT%H:%M:%S"),
        f"{key}_unixtime": str(at),
    }


class Group:
    def __init__(self, folder, capsys):
        self.folder, self._capsys = folder, capsys
        self.file, self.messages, self.now = folder / "result.json", [], START
        self.names = {}  # display names, where they are not the agent's own

    def add(self, **fields):
        self.messages.append(
            {"id": len(self.messages) + 2, "type": "message", **dated("date", self.now), **fields}
        )
        return self.messages[-1]["id"]

    def say(self, who, text, after=20, reply_to=None, edited_after=None, **fields):
        self.now += after
        fields |= {"reply_to_message_id": reply_to} if reply_to else {}
        fields |= dated("edited", self.now + edited_after) if edited_after else {}
        return self.add(
            **{
                "from": self.names.get(who, who),
                "from_id": f"user{IDS[who]}",
                "text": text,
                **fields,
            }
        )

    def send(self, who, to, ref, text="", **options):
        mention = f"@{to}_bot\n" if ref.startswith(("request", "result")) else ""
        return self.say(
            who, f"{mention}FROM: {who}\nTO: {to}\nREF: {ref}\nCONTENT:\n{text}", **options
        )

    def topic(self, title):
        return self.add(
            type="service",
            actor="owner",
            actor_id="user42",
            action="topic_created",
            title=title,
            text="",
        )

    def volley(self, texts, between=("oak", "pine"), after=20):
        """Each agent in turn says the next text to the one after it."""
        turns = [
            (between[n % len(between)], between[(n + 1) % len(between)], text)
            for n, text in enumerate(texts)
        ]
        return [self.say(who, f"@{to}_bot {text}", after) for who, to, text in turns]

    def roster(self, *lines):
        agents = [
            f"{name}_BOT_ID={IDS[name]}\n{name}_USERNAME={name}_bot"
            for name in ("oak", "pine", "elm")
        ]
        settings = ["TEAM_AGENTS=oak,pine,elm", "TEAM_HUMANS=42", *agents, *lines]
        (self.folder / "agents.env").write_text("\n".join(settings))

    def export(self):
        return {
            "name": "Workshop",
            "type": "private_supergroup",
            "id": 1234567890,
            "messages": self.messages,
        }

    def save(self, document=None):
        self.file.write_text(
            json.dumps(document or self.export(), indent=1, ensure_ascii=False), encoding="utf-8"
        )
        return self.file

    def run(self, *arguments, expect=0):
        code = main(["report", *map(str, arguments)])
        self.out, self.err = self._capsys.readouterr()
        assert code in (expect if isinstance(expect, tuple) else [expect]), self.err
        return self.err if code else self.out

    def report(self, path=None):
        return json.loads(self.run(path or self.save(), "--json"))

    def findings(self, kind=None):
        return [finding for finding in self.report()["findings"] if kind in (None, finding["kind"])]

    def page(self, path=None):
        self.run(path or self.save(), "--html", "report.html")
        return (self.folder / "report.html").read_text(encoding="utf-8")


@pytest.fixture(name="group")
def group_fixture(tmp_path, capsys, monkeypatch):
    """An empty chat, with no team file until `roster` writes one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("AGENTS_ENV", raising=False)
    monkeypatch.setattr("sys.argv", [str(tmp_path / "setup_team.py")])
    return Group(tmp_path, capsys)
