"""Puts the team's commands in a bot's menu on Telegram, beside those that are there."""

from collections.abc import Callable
from typing import Any

from teamwire.core.store import Record
from teamwire.platforms.menu import MENU

MOST_COMMANDS = 100
DEFAULT_SCOPE = {"type": "default"}


def add_to_menu(call: Callable[..., Any], group_id: int) -> None:
    """People see the narrowest list that has any command, so a new one would hide a wider one."""
    for scope in _scopes(group_id):
        present = call("getMyCommands", json={"scope": scope}) or []
        is_shown = bool(present) or scope == DEFAULT_SCOPE
        absent = _absent_from(present)[: MOST_COMMANDS - len(present)]
        if is_shown and absent:
            call("setMyCommands", json={"scope": scope, "commands": [*present, *absent]})


def _scopes(group_id: int) -> list[Record]:
    return [
        DEFAULT_SCOPE,
        {"type": "all_private_chats"},
        {"type": "all_group_chats"},
        {"type": "all_chat_administrators"},
        {"type": "chat", "chat_id": group_id},
        {"type": "chat_administrators", "chat_id": group_id},
    ]


def _absent_from(present: list[Record]) -> list[Record]:
    names = {entry["command"] for entry in present}
    return [{"command": name, "description": MENU[name]} for name in MENU if name not in names]
