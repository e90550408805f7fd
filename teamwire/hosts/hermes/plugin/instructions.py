"""Gives each model call today's role and roster.

Hermes stores a conversation's system prompt and reuses it, so an edit of SOUL.md would reach only
new ones. While our block is unchanged, so is the request, and the provider's cache still holds.
"""

from functools import lru_cache
from pathlib import Path
from typing import Any

from teamwire.core.soul_block import BLOCK
from teamwire.core.store import Record


def with_current_block(request: Record, home: Path) -> Record:
    soul = home / "SOUL.md"
    block = _block_in(soul, soul.stat().st_mtime_ns) if soul.is_file() else ""
    if not block:
        return request
    for field in "system", "instructions":  # Anthropic's API, and OpenAI's Responses
        if request.get(field):
            return request | {field: _in_prompt(request[field], block)}
    first, *rest = request.get("messages") or [{}]
    if first.get("role") not in ("system", "developer"):
        return request
    return request | {"messages": [first | {"content": _in_prompt(first["content"], block)}, *rest]}


@lru_cache(maxsize=256)
def _block_in(_soul: Path, _changed_at: int) -> str:
    """Read by Hermes, so that a file which its scanner refuses stays refused."""
    from agent.prompt_builder import load_soul_md

    found = BLOCK.search(load_soul_md() or "")
    return found[0] if found else ""


def _in_prompt(prompt: Any, block: str) -> Any:
    """A prompt is a text, or a list of parts that are marked for caching."""
    if isinstance(prompt, str):
        return _in_text(prompt, block)
    holder = next((part for part in prompt if BLOCK.search(part["text"])), prompt[-1])
    changed = holder | {"text": _in_text(holder["text"], block)}
    return [changed if part is holder else part for part in prompt]


def _in_text(text: str, block: str) -> str:
    replaced, count = BLOCK.subn(lambda _: block, text, count=1)
    return replaced if count else f"{text}\n\n{block}"
