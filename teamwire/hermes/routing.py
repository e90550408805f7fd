"""Follows what the gateway routes by itself, past the adapter. One gateway may serve several."""

import asyncio
import contextlib
import contextvars
import functools
from collections.abc import Callable
from typing import Any

from teamwire.core.errors import TeamError
from teamwire.core.records import Record
from teamwire.hermes.adapter import Handler
from teamwire.hermes.gating import gated_members, member_of
from teamwire.hermes.output import Post
from teamwire.hermes.patches import patch, patch_module
from teamwire.hermes.run import current_report, current_run


def follow_routing(gateway: Any) -> None:
    patch(gateway, "_inject_watch_notification", _report_to_keeper)
    patch(gateway, "_handle_message", _with_a_run)
    patch(gateway, "_handle_message_with_agent", _as_its_senders)
    patch(gateway, "_send_busy_ack_reply", _unless_quiet)
    patch_module("gateway.delivery_ledger", "ledger_enabled", _unless_backed_up)
    patch_module("cron.scheduler", "_deliver_result", _as_report)


async def _report_to_keeper(inject: Post, text: str, *args: Any, **kwargs: Any) -> Any:
    """Hermes 0.23 refuses a report where no person has spoken, as in most workers' topics."""
    for member in gated_members():
        if await asyncio.to_thread(member.take_report, text):
            return True
    return await inject(text, *args, **kwargs)


async def _with_a_run(handle: Handler, event: Any) -> Any:
    """The queue of Hermes 0.23 runs turns in a task of its own, with the run of an earlier one."""
    run = current_run.get()
    if run and run.task is asyncio.current_task() and not run.is_over:
        return await handle(event)
    with contextlib.suppress(TeamError):  # the gate reports a broken env file
        member = member_of()
        if member and member.has_gate and event.source.platform.value == member.team.platform:
            handle = functools.partial(member.host.run_event, handle)
    return await handle(event)


async def _as_its_senders(run_turn: Post, event: Any, *args: Any, **kwargs: Any) -> Any:
    """See `past_hermes_queue`. Hermes would store an internal event as a notice."""
    if hasattr(event, "teamwire_is_persons"):
        event.internal = False
    return await run_turn(event, *args, **kwargs)


def _as_report(deliver: Callable[..., Any], job: Record, *args: Any, **kwargs: Any) -> Any:
    """A cron job's report is posted after its turn, where no hook sees it."""
    context = contextvars.copy_context()
    with contextlib.suppress(TeamError):  # the gate reports a broken env file
        if member := member_of():
            context.run(current_report.set, (member, member.tasks_by_job.pop(job["id"], "")))
    return context.run(deliver, job, *args, **kwargs)


async def _unless_quiet(send_notice: Post, event: Any, adapter: Any, *args: Any, **kw: Any) -> None:
    """A shared gateway reads `busy_ack_enabled` from its root alone, which is not ours to set."""
    if not hasattr(adapter, "teamwire_is_quiet"):
        await send_notice(event, adapter, *args, **kw)


def _unless_backed_up(is_enabled: Callable[..., bool], *args: Any) -> bool:
    """After a crash, Hermes would post again what the keeper posts."""
    run = current_run.get()
    return not (run and run.backup) and is_enabled(*args)
