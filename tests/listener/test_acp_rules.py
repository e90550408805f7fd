"""Where each ACP host's calls go, and what it may do unasked."""

import json
import random

import pytest

from teamwire.core.errors import ConfigError
from teamwire.listener.acp import exchange
from teamwire.listener.acp.exchange import Exchange, spent_in
from teamwire.listener.acp.providers import Untold
from teamwire.listener.acp.quirks import QUIRKS, opencode_rules
from teamwire.listener.folders import Folders
from teamwire.listener.program import Prompt
from teamwire.protocol.phrases import is_yes
from teamwire.protocol.records import Turn
from tests.support.real_hosts import write

OWN = "https://gateway.example/v1"
CLAUDE, CODEX, GEMINI = ".claude/settings.json", ".codex/config.toml", ".gemini/settings.json"
OPENCODE = ".config/opencode/opencode.jsonc"
BY_KEY = '{"security": {"auth": {"selectedType": "gemini-api-key"}}}'


def provider(home, host, files, variables):
    for name, text in files.items():
        write(home / name, text)
    return QUIRKS[host].provider({"HOME": str(home), **variables}, home / "pine/work")


@pytest.mark.parametrize(
    ("host", "files", "variables", "address"),
    [
        ("claude", {}, {"ANTHROPIC_API_KEY": "k"}, "https://api.anthropic.com"),
        (
            "claude",
            {CLAUDE: "\ufeff" + json.dumps({"env": {"ANTHROPIC_BASE_URL": OWN}}) + "\r\n"},
            {"ANTHROPIC_BASE_URL": "https://overruled.example"},
            OWN,
        ),
        ("codex", {".codex/auth.json": '{"OPENAI_API_KEY": "k"}'}, {}, "https://api.openai.com/v1"),
        (
            "codex",
            {CODEX: f'model_provider = "a"\r\n[model_providers.a]\r\nbase_url = "{OWN}"'},
            {},
            OWN,
        ),
        ("gemini", {GEMINI: BY_KEY}, {}, "https://generativelanguage.googleapis.com"),
        ("gemini", {GEMINI: BY_KEY, ".gemini/.env": f"GOOGLE_GEMINI_BASE_URL={OWN}"}, {}, OWN),
        (
            "opencode",
            {OPENCODE: '{"model": "openai/gpt", /* ,} */}'},
            {},
            "https://api.openai.com/v1",
        ),
        (
            "opencode",
            {
                OPENCODE: '{"model": "openai/gpt"} // mine',
                "pine/opencode.json": json.dumps(
                    {"provider": {"openai": {"options": {"baseURL": "{env:U}"}}}}
                ),
            },
            {"U": OWN},
            OWN,
        ),
    ],
)
def test_the_provider_is_told_from_the_hosts_own_settings(
    tmp_path, host, files, variables, address
):
    found = provider(tmp_path, host, files, variables)
    assert found.address == address and "127.0.0.1:9" in str(found.detour_to("http://127.0.0.1:9"))


@pytest.mark.parametrize(
    ("host", "files", "variables", "why"),
    [
        ("claude", {}, {}, "subscription"),
        ("claude", {}, {"ANTHROPIC_API_KEY": "k", "CLAUDE_CODE_USE_BEDROCK": "1"}, "cloud"),
        ("claude", {CLAUDE: '{"env": '}, {"ANTHROPIC_API_KEY": "k"}, "not a JSON object"),
        ("codex", {".codex/auth.json": '{"OPENAI_API_KEY": null}'}, {}, "subscription"),
        ("codex", {CODEX: 'model_provider = "ollama"'}, {}, "no base_url"),
        ("gemini", {GEMINI: BY_KEY.replace("gemini-api-key", "oauth-personal")}, {}, "API key"),
        ("opencode", {OPENCODE: "[]"}, {}, "not a JSONC object"),
        ("opencode", {}, {}, "no .model"),
        (
            "opencode",
            {
                OPENCODE: '{"model": "openai/gpt"}',
                ".local/share/opencode/auth.json": '{"openai": {"type": "oauth"}}',
            },
            {},
            "subscription",
        ),
    ],
)
def test_in_doubt_no_provider_is_guessed(tmp_path, host, files, variables, why):
    with pytest.raises(Untold, match=why):
        provider(tmp_path, host, files, variables)


@pytest.mark.parametrize(
    ("settings", "rules"),
    [
        ({}, [("*", "ask")]),
        ({"permission": {"edit": "allow"}}, [("*", "ask")]),
        ({"permission": "allow"}, [("*", "allow")]),
        ({"permission": {"*": "deny"}}, [("*", "deny")]),
        ({"tools": {"bash": False}}, [("*", "deny")]),
        ({"permission": {"bash": {"rm *": "deny"}}}, [("*", "ask"), ("rm *", "deny")]),
        ({"permission": {"bash": {"ls": "allow"}, "*": "deny"}}, [("ls", "allow"), ("*", "deny")]),
    ],
)
def test_opencode_asks_wherever_the_user_has_no_rule(tmp_path, settings, rules):
    write(tmp_path / OPENCODE, json.dumps(settings))
    assert list(opencode_rules({"HOME": str(tmp_path)}, tmp_path / "work").items()) == rules


def test_no_rule_of_opencodes_is_guessed(tmp_path):
    write(tmp_path / OPENCODE, '{"permission": ')
    with pytest.raises(ConfigError, match="opencode.jsonc is not a JSONC object"):
        opencode_rules({"HOME": str(tmp_path)}, tmp_path / "work")


def test_our_tool_is_not_known_by_what_a_model_can_write():
    wrapped = {"server": "teamwire", "tool": "send_to_agent"}
    assert exchange.is_our_tool({"rawInput": wrapped, "_meta": {"is_mcp_tool_call": True}})
    assert not exchange.is_our_tool({"rawInput": wrapped})
    assert not exchange.is_our_tool({"title": "mcp__teamwire__send_to_agent", "name": "Bash"})
    assert not exchange.is_our_tool({"name": "mcp__other__send_to_agent"})


@pytest.mark.parametrize(
    ("kind", "paths", "is_allowed"),
    [
        ("edit", ["shared/a", "shared/b/c"], True),
        ("read", ["received/a"], True),
        ("edit", ["received/a"], False),
        ("move", ["shared/a", "work/a"], False),
        ("edit", ["shared/../work/a"], False),
        ("edit", ["shared-not/a"], False),
        ("edit", ["shared/\0"], False),
        ("edit", [], False),
        ("execute", ["shared/a"], False),
        ("other", ["shared/a"], False),
    ],
)
def test_only_work_on_shared_files_needs_no_question(tmp_path, kind, paths, is_allowed):
    folders = Folders(*(tmp_path / name for name in Folders._fields))
    call = {"kind": kind, "locations": [{"path": f"{tmp_path}/{path}"} for path in paths]}
    assert exchange.keeps_to_its_folders(call, folders, asks_for_folders=False) == is_allowed


def test_only_a_plain_yes_allows():
    assert all(map(is_yes, ["yes", " Yes. ", "OK!", "Yes, please", "👍"]))
    assert all(map(is_yes, ["Да.", "好的。", "はい！", "ＯＫ"]))
    assert not any(map(is_yes, ["да?", "不可以", "好的，但是别删", "да нет"]))
    assert not any(map(is_yes, ["", "no", "yes?", "yesterday", "yes but not that", "not ok"]))


def test_no_shape_of_json_breaks_an_exchange_or_gets_a_permission(tmp_path):
    dice = random.Random(17)
    keys = "sessionUpdate content text toolCallId kind locations path rawInput command _meta type"
    leaves = [None, 1, True, "", "tool_call", "agent_message_chunk", "edit", "diff", "/etc"]

    def value(depth):
        if not depth or dice.random() < 0.3:
            return dice.choice(leaves)
        if dice.random() < 0.3:
            return [value(depth - 1) for _ in range(2)]
        return {key: value(depth - 1) for key in dice.sample(keys.split(), 6)}

    prompt = Prompt(Turn(), "", "task-1", 0, lambda *_: "no", lambda: None)
    folders = Folders(*(tmp_path / name for name in Folders._fields))
    exchange = Exchange(prompt, "s", folders, QUIRKS["opencode"])
    options = [value(1), {"kind": "allow_once", "optionId": "go"}]
    for _ in range(500):
        exchange.handle("session/update", {"sessionId": "s", "update": value(3)})
        request = {"toolCall": value(3), "options": options}
        assert "go" not in str(exchange.handle("session/request_permission", request))
        assert not any(spent_in({"usage": value(2)}))
