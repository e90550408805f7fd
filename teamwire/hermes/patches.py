"""Every name of Hermes that Teamwire uses and that is not in its public API for plugins.

Any release may move one. Teamwire then does without it, and `check` says what is lost.
"""

import contextlib
import functools
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

OLDER = "0.19"
NEWER = "later"
NO_GATE = "teammates wake nobody"
FALLBACK = "it has only the fallback gate"
BATCHING = "people's messages start three seconds late"
TRANSITION = "a turn may start while the gateway starts or stops"
MARKS = "a script's send counts as the running turn's"
ONE_SESSION = "all tasks in a topic share one session"
NO_FOLDER = "relative paths do not start in the task's folder"
FORGETS = "later turns do not see a correction"
PROXIED = "its commands get TEAM_PROXY too"
NEW_TASK = "a Reply to {} begins a new task"
JOBS = "background work is no sign of life"


class PrivateName(NamedTuple):
    # A module, the `gateway`, any `adapter`, or a platform's name for its adapter. Or the
    # `database` of 0.23, which is not looked into, since no earlier release has those tables.
    owner: str
    name: str
    lost: str  # what happens without it
    only_in: str = ""  # the releases in which it is needed


PRIVATE_NAMES = (
    PrivateName("adapter", "_active_sessions", FALLBACK),
    PrivateName("adapter", "_message_handler", FALLBACK),
    PrivateName("adapter", "_start_session_processing", FALLBACK),
    PrivateName("adapter", "_source_session_key", FALLBACK, NEWER),
    PrivateName("gateway.session", "build_session_key", FALLBACK, OLDER),
    PrivateName("gateway.session", "build_session_key", ONE_SESSION, NEWER),
    PrivateName("adapter", "_session_store._generate_session_key", ONE_SESSION),
    PrivateName("adapter", "_session_store.list_sessions", ONE_SESSION),
    PrivateName("adapter", "_session_store.get_or_create_session", ONE_SESSION),
    PrivateName("adapter", "_session_store.update_session", ONE_SESSION),
    PrivateName("adapter", "_session_store._db", "old tasks' sessions are kept"),
    PrivateName("adapter", "_session_store.has_any_sessions", "it introduces itself", OLDER),
    PrivateName("tools.terminal_tool", "get_session_cwd", NO_FOLDER),
    PrivateName("tools.terminal_tool", "record_session_cwd", NO_FOLDER),
    PrivateName("tools.terminal_tool", "_resolve_container_task_id", "tasks share a shell", OLDER),
    PrivateName("telegram", "_app", NO_GATE, OLDER),
    PrivateName("telegram", "_start_polling_once", NO_GATE, OLDER),
    PrivateName("telegram", "_start_polling_once", "a conflict drops waiting messages", NEWER),
    PrivateName("telegram", "_should_process_message", "it hears commands only in its topic"),
    PrivateName("telegram", "_enqueue_text_event", BATCHING),
    PrivateName("telegram", "_enqueue_photo_event", BATCHING),
    PrivateName("telegram", "_queue_media_group_event", BATCHING),
    PrivateName("telegram", "_send_with_dm_topic_reply_anchor_retry", NEW_TASK.format("a picture")),
    PrivateName("discord", "_client", NO_GATE, OLDER),
    PrivateName("discord", "_dispatch_discord_message", NO_GATE, OLDER),
    PrivateName("discord", "_handle_message", "people's messages come without their files"),
    PrivateName("discord", "_enqueue_text_event", BATCHING),
    PrivateName("gateway", "_running", TRANSITION),
    PrivateName("gateway", "_draining", TRANSITION),
    PrivateName("gateway", "_startup_restore_in_progress", TRANSITION),
    PrivateName("gateway", "_is_session_running", "a request can fail behind a queued turn", NEWER),
    PrivateName("gateway", "_handle_message", "turns that Hermes queues have no task"),
    PrivateName("gateway", "_handle_message_with_agent", "people's words count as notices", NEWER),
    PrivateName("gateway", "_hm_pre_gateway_dispatch_hook", "plugins cannot filter people", NEWER),
    PrivateName("gateway", "_inject_watch_notification", "a subagent's report can be lost"),
    PrivateName("gateway", "_plaintext_approval_words", "only English words approve", NEWER),
    PrivateName("gateway", "_send_busy_ack_reply", "Hermes posts that it is busy", NEWER),
    PrivateName("gateway.delivery_ledger", "ledger_enabled", "a crash can double an answer"),
    PrivateName("hermes_cli.commands", "resolve_command", "a restart can lose a skill's command"),
    PrivateName("agent.prompt_builder", "load_soul_md", "a new role reaches only new sessions"),
    PrivateName("agent.tool_executor", "_flush_session_db_after_tool_progress", FORGETS, OLDER),
    PrivateName(
        "agent.agent_runtime_helpers", "apply_pending_steer_to_tool_results", FORGETS, OLDER
    ),
    PrivateName("cron.jobs", "get_job", "a scheduled job's result comes without its prompt"),
    PrivateName("cron.scheduler", "_deliver_result", NEW_TASK.format("a cron job's report")),
    PrivateName("agent.usage_pricing", "estimate_usage_cost", "no money is shown"),
    PrivateName("agent.usage_pricing", "CanonicalUsage", "no money is shown"),
    PrivateName("tools.tool_search", "_core_tool_names", "the send tool is deferred", NEWER),
    PrivateName("tools.interrupt", "is_interrupted", "/stop does not end a wait for the pacer"),
    PrivateName("tools.skill_provenance", "is_background_review", "learning is a turn", OLDER),
    PrivateName("tools.async_delegation", "list_async_delegations", JOBS),
    PrivateName("tools.process_registry", "process_registry", JOBS),
    PrivateName("tools.process_registry", "ProcessRegistry.spawn_local", MARKS),
    PrivateName("tools.environments.local", "LocalEnvironment._wrap_command", MARKS),
    PrivateName("tools.code_execution_tool", "_scrub_child_env", MARKS, OLDER),
    PrivateName("tools.code_kernel", "execute_in_session_kernel", MARKS, NEWER),
    PrivateName("tools.environments.local", "_make_run_env", PROXIED),
    PrivateName("tools.process_registry", "_sanitize_subprocess_env", PROXIED),
    PrivateName("gateway.platforms.base", "should_bypass_proxy", "a local Bot API gets TEAM_PROXY"),
    PrivateName("telegram", "_is_sender_authorized", "reactions are not shown"),
    PrivateName("discord", "_is_allowed_user", "reactions are not shown"),
    PrivateName("tools.threat_patterns", "scan_for_threats", "a refused SOUL.md goes unreported"),
    PrivateName("database", "session_admissions", "`down` may end your own chats", NEWER),
    PrivateName("database", "runtime_epoch", "`down` may end your own chats", NEWER),
)


def missing_names(adapter: Any, platform: str, is_newer: bool) -> list[PrivateName]:
    """Those that this adapter's Hermes should have, and has not."""
    owners = {"adapter": adapter, platform: adapter, "gateway": adapter.gateway_runner}
    missing = []
    for row in PRIVATE_NAMES:
        is_ours = row.owner in owners or "." in row.owner
        if is_ours and row.only_in in ("", NEWER if is_newer else OLDER):
            try:
                owner = owners[row.owner] if row.owner in owners else import_module(row.owner)
                functools.reduce(getattr, row.name.split("."), owner)
            except (AttributeError, ImportError):
                missing.append(row)
    return missing


def patch(owner: object, name: str, stand_in: Callable[..., Any]) -> None:
    """Put a function in place of a method, if that exists. It is given the method first.

    Profiles share a gateway, and plugins are reloaded, so a second time changes nothing.
    """
    original = getattr(owner, name, None)
    if original and not hasattr(original, "teamwire"):
        patched = functools.partial(stand_in, original)
        vars(patched).update(teamwire=True, __self__=getattr(original, "__self__", None))
        setattr(owner, name, patched)


def patch_module(module: str, name: str, stand_in: Callable[..., Any]) -> None:
    with contextlib.suppress(ImportError):
        patch(import_module(module), name, stand_in)
