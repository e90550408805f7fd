"""The real programs of the ACP hosts, each pointed at the stand-in model and at nothing else."""

import json

from tests.support.standins.dialects import MODEL_NAME
from tests.support.standins.model import KEY_PREFIX, ToolCall


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def claude(home, model, key):
    return {
        "ANTHROPIC_BASE_URL": model.origin,
        "ANTHROPIC_API_KEY": key,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }


def codex(home, model, key):
    settings = f"""
        model = "{MODEL_NAME}"
        model_provider = "local"
        check_for_update_on_startup = false
        analytics.enabled = false
        [model_providers.local]
        name = "local"
        base_url = "{model.url}"
        env_key = "LOCAL_KEY"
        wire_api = "responses"
    """
    write(home / ".codex/config.toml", settings)
    return {"LOCAL_KEY": key}


def gemini(home, model, key):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "model": {"name": "gemini-2.5-flash"},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    }
    write(home / ".gemini/settings.json", json.dumps(settings))
    return {"GEMINI_API_KEY": key, "GOOGLE_GEMINI_BASE_URL": model.origin}


def opencode(home, model, key):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": model.url, "apiKey": key},
        "models": {MODEL_NAME: {"limit": {"context": 128_000, "output": 4096}}},
    }
    settings = {
        "$schema": "https://opencode.ai/config.json",  # or it adds that itself
        "model": f"local/{MODEL_NAME}",
        "enabled_providers": ["local"],
        "autoupdate": False,
        "share": "disabled",
        "provider": {"local": provider},
    }
    write(home / ".config/opencode/opencode.json", json.dumps(settings))
    switches = "MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"
    return {f"OPENCODE_DISABLE_{name}": "1" for name in switches} | {"npm_config_offline": "true"}


def configure(host, home, model, name):
    """Writes the user's own settings for a host, and returns the variables that it needs."""
    hosts = {"claude": claude, "codex": codex, "gemini": gemini, "opencode": opencode}
    return hosts[host](home, model, KEY_PREFIX + name)


def send(call, peer, text, **more):
    """Each host has its own name for a server's tool."""
    (name,) = [tool for tool in call.tools if tool.endswith("send_to_agent")]
    return ToolCall(name, {"peer": peer, "text": text, **more})


def shell(host, command):
    """A command that the host does not run unasked."""
    return {
        "claude": ToolCall("Bash", {"command": command}),
        "codex": ToolCall(
            "exec_command",
            {"cmd": command, "sandbox_permissions": "require_escalated", "justification": "Test"},
        ),
        "gemini": ToolCall("run_shell_command", {"command": command}),
        "opencode": ToolCall("bash", {"command": command, "description": "Test"}),
    }[host]


def write_file(host, path, text):
    return {
        "claude": ToolCall("Write", {"file_path": str(path), "content": text}),
        "codex": ToolCall("exec_command", {"cmd": f"printf {text} > {path}"}),
        "gemini": ToolCall("write_file", {"file_path": str(path), "content": text}),
        "opencode": ToolCall("write", {"filePath": str(path), "content": text}),
    }[host]
