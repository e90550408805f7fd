"""The programs that are known by name, and all in which they differ."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from teamwire.core.errors import ConfigError
from teamwire.core.settings import Settings, setting_name
from teamwire.hosts.acp import providers
from teamwire.hosts.acp.folders import Folders
from teamwire.hosts.acp.providers import Environment, Provider, json_variable
from teamwire.hosts.listening.program import CommandLine, command_line
from teamwire.hosts.shapes import list_at, merged

# For each mode in which nobody is asked, or only a model, the one in which the client is.
ASKING_MODES = {
    "auto": "default",
    "bypassPermissions": "default",
    "agent": "workspace-write",
    "agent-full-access": "workspace-write",
    "yolo": "default",
}
# By the name that a program gives itself. These end a failed turn as a success, but with no usage.
FAIL_WITHOUT_USAGE = ("hermes-agent",)


def for_gemini(line: CommandLine, folders: Folders) -> CommandLine:
    """It starts no MCP server in a folder that it does not trust, and takes folders as flags."""
    flags = [f"--include-directories={folder}" for folder in (folders.shared, folders.received)]
    trust = {"GEMINI_CLI_TRUST_WORKSPACE": "true"}
    return CommandLine([*line.words, *flags], trust | line.environment)


def for_opencode(line: CommandLine, folders: Folders) -> CommandLine:
    """It reads instructions from files, and would spend a model call on each session's title."""
    given = json_variable(line.environment, "OPENCODE_CONFIG_CONTENT")
    ours = {
        "instructions": [*list_at(given, "instructions"), str(folders.instructions)],
        "agent": {"title": {"disable": True}},
    }
    settings = {"OPENCODE_CONFIG_CONTENT": json.dumps(merged(given, ours))}
    return CommandLine(line.words, line.environment | settings)


class Quirks(NamedTuple):
    title: str = ""
    command: str = ""
    package: str = ""  # at npm
    login: str = "Log in as its own manual says"
    provider: Callable[[Environment, Path], Provider] = providers.of_any_program
    adapt: Callable[[CommandLine, Folders], CommandLine] = lambda line, folders: line
    reads_instructions: bool = False  # by itself, once adapted
    asks_for_folders: bool = False  # in a request of the kind "other", whatever the tool
    unasked: str = ""  # what it does with nobody's approval

    def command_line(self, settings: Settings, name: str) -> CommandLine:
        """Raises ConfigError if the program is not there."""
        line = command_line(settings, name, self.command)
        program = shutil.which(line.words[0], path=line.environment.get("PATH"))
        if not program:
            key = setting_name(f"{name}_COMMAND")
            raise ConfigError(
                f"{line.words[0]!r} is not installed, or not on PATH. "
                f"{self.how_to_install()}, or give its full path in {key}."
            )
        return line._replace(words=[str(Path(program).absolute()), *line.words[1:]])

    def how_to_install(self) -> str:
        if not self.package:
            return "Install a program that speaks the Agent Client Protocol"
        return f"Install it with `npm install -g {self.package}`"


QUIRKS = {
    "claude": Quirks(
        "Claude Code",
        "claude-agent-acp",
        "@agentclientprotocol/claude-agent-acp",
        "Run `claude-agent-acp --cli auth login`, or set ANTHROPIC_API_KEY",
        providers.of_claude,
    ),
    "codex": Quirks(
        "Codex",
        "codex-acp",
        "@agentclientprotocol/codex-acp",
        "Run `codex-acp cli login`",
        providers.of_codex,
    ),
    "gemini": Quirks(
        "Gemini",
        "gemini --acp",
        "@google/gemini-cli",
        "Run `gemini` once and log in, or set GEMINI_API_KEY",
        providers.of_gemini,
        for_gemini,
    ),
    "opencode": Quirks(
        "OpenCode",
        "opencode acp",
        "opencode-ai",
        "Run `opencode auth login`",
        providers.of_opencode,
        for_opencode,
        reads_instructions=True,
        asks_for_folders=True,
        unasked=(
            "By default OpenCode runs commands unasked and with no sandbox, "
            "unless they plainly name a path outside its folder."
        ),
    ),
    "acp": Quirks(unasked="Whether it asks before it acts is up to its program."),
}
