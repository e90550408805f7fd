"""Has Hermes 0.19 do as later releases do: keep a shell for each task, and store corrections."""

import contextlib
from collections.abc import Callable
from typing import Any

from teamwire.hermes.marking import current_caller
from teamwire.hermes.patches import patch_module
from teamwire.hermes.sessions import task_in

SHARED_SHELL = "default"


def behave_like_later_releases() -> None:
    patch_module("tools.terminal_tool", "_resolve_container_task_id", _shell_of_task)
    with contextlib.suppress(ImportError):
        from agent.agent_runtime_helpers import apply_pending_steer_to_tool_results

        def steer_and_store(store: Callable[..., None], agent: Any, said: Any, **kw: Any) -> None:
            """Hermes would add a correction to a tool's result only after storing that."""
            apply_pending_steer_to_tool_results(agent, said, 1)
            store(agent, said, **kw)

        flush = "_flush_session_db_after_tool_progress"
        patch_module("agent.tool_executor", flush, steer_and_store)


def _shell_of_task(shell_of: Callable[[str | None], str], hermes_id: str | None) -> str:
    """Tasks that run at once would get each other's variables and folder. A sandbox is shared."""
    shell, caller = shell_of(hermes_id), current_caller.get()
    if shell != SHARED_SHELL or not (caller and caller.member.keeper.host.marks_turns):
        return shell
    task = task_in(caller.turn.conversation)
    return f"{caller.member.team.me}-{task}" if task else shell
