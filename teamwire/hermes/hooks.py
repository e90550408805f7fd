"""The Hermes plugin: connects the keeper, the sender and the pacer to Hermes's public hooks."""

from __future__ import annotations

import contextlib
import functools
import logging
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from teamwire.core.errors import TeamError
from teamwire.core.files import BLOCK
from teamwire.core.records import Record
from teamwire.core.secrets import redact
from teamwire.core.team import Team, bot_of, without_tokens
from teamwire.core.text import random_id
from teamwire.hermes import pacer
from teamwire.hermes.apis import NO_MODEL
from teamwire.hermes.approvals import PendingApproval, is_own_turn
from teamwire.hermes.events import missing_context
from teamwire.hermes.folding import fold_finished_tasks
from teamwire.hermes.gating import GATES, before_connecting, current_home, member_of, note_hooks
from teamwire.hermes.limits import job_of, stop_at_limit
from teamwire.hermes.marking import Caller, caller_of, current_caller, remember_caller
from teamwire.hermes.older import behave_like_later_releases
from teamwire.hermes.output import HERMES_SILENCE, for_hermes
from teamwire.hermes.profiles import CANNOT_ATTACH
from teamwire.hermes.proxy import use_team_proxy
from teamwire.hermes.routing import follow_routing
from teamwire.hermes.run import Run, current_run, run_on, scheduled_turns
from teamwire.hermes.tool import TOOL, answer_without_call, keep_listed, send_tool, words_in
from teamwire.keeper.host import Conversation
from teamwire.keeper.jobs import leave_turn
from teamwire.platforms.interface import MENU, without_mentions
from teamwire.protocol.records import PERSON, Kind, Received, Turn, key_of
from teamwire.protocol.spending import MICRO, Spent

log = logging.getLogger("teamwire")

NO_GATE = f"{CANNOT_ATTACH}, so teammates wake nobody: %s."
STOPPED = "This turn was stopped. Use no more tools, and answer NO_REPLY."
BOOKKEEPING_TOOLS = "memory", "todo", "skill_manage"
PRICED = "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"
JUDGED_BY_MODEL = "smart"  # the surface of an approval for which no person is asked
LONGEST_SCHEDULED_TURN = 1800  # seconds; Hermes does not report the end of a cron turn that fails


def current_settings() -> dict[str, str] | None:
    """None for a broken env file too: the gate reports that, and people must still get answers."""
    with contextlib.suppress(TeamError):
        return member.team.values if (member := member_of()) else None
    return None


def register(ctx: Any, home: Path) -> None:
    """Called again at each reload of the profile's plugins, while this module is kept."""
    use_team_proxy(home)
    ctx.register_tool(name=TOOL["name"], toolset="teamwire", schema=TOOL, handler=send_tool)
    keep_listed()
    ctx.register_hook("pre_gateway_dispatch", skip_teammates)
    ctx.register_hook("pre_llm_call", turn_began)
    ctx.register_hook("pre_tool_call", refuse_if_cancelled)
    ctx.register_middleware("tool_execution", run_tool)
    ctx.register_hook("subagent_start", subagent_made)
    ctx.register_hook("pre_approval_request", approval_asked)
    ctx.register_hook("post_approval_response", approval_ended)
    ctx.register_hook("post_api_request", model_answered)
    ctx.register_hook("transform_llm_output", turn_answered)
    ctx.register_hook("post_llm_call", answer_finished)
    ctx.register_hook("on_session_end", turn_ended)
    # These come before the pacer: a cancel must end its wait, and a call not made takes no slot.
    ctx.register_middleware("llm_execution", call_model)
    ctx.register_middleware("llm_execution", end_turn_if_asked)
    ctx.register_middleware("llm_execution", stop_at_limit)
    ctx.register_middleware("llm_execution", give_instructions)
    ctx.register_middleware("llm_execution", fold_finished_tasks)
    pacer.register(ctx, current_settings, tell_people)
    offer_commands(ctx, home)
    note_hooks(home, present=True)
    if hasattr(ctx, "on_unload"):
        ctx.on_unload(lambda: note_hooks(home, present=False))
    try:
        offer_gate(ctx, home)
    except (AttributeError, ImportError) as error:
        log.error(NO_GATE, error)


# --- The gate ---


def offer_gate(ctx: Any, home: Path) -> None:
    async def before_connect(adapter: Any) -> None:
        behave_like_later_releases()
        open_gate(None, adapter, [None])

    def on_client(client: Any, adapter: Any) -> None:
        """Hermes calls this once for each client, and knows it by its name after a reload."""
        open_gate(client, adapter, [None, home])

    if hasattr(ctx, "register_platform_handler"):
        for platform in GATES:
            ctx.register_platform_handler(platform, on_client)
    else:
        before_connecting(before_connect)


def open_gate(client: Any, adapter: Any, homes: list[Path | None]) -> None:
    """Put the gate on an adapter, if it runs the bot of one of these homes."""
    leave_turn()
    bot = bot_of(getattr(adapter.config, "token", ""))
    try:
        for member in filter(None, map(member_of, homes)):
            if bot == bot_of(member.team.get(f"{member.team.me}_BOT_TOKEN")):
                member.open_gate(adapter, client)
                follow_routing(adapter.gateway_runner)
                return
    except (TeamError, OSError) as error:
        log.error("Teamwire lets no bot through until this is fixed: %s", redact(str(error)))
    except (AttributeError, ImportError) as error:
        log.error(NO_GATE, error)


def skip_teammates(event: Any, **_: Any) -> Record | None:
    """For a home that allows everybody: a bot's message that gets this far has missed the gate."""
    try:
        member = member_of()
        is_unjudged = member and str(event.source.user_id) in member.teammate_ids
    except TeamError:
        is_unjudged = getattr(event.source, "is_bot", False)
    return {"action": "skip", "reason": "it missed Teamwire's gate"} if is_unjudged else None


# --- Turns ---


def is_learning() -> bool:
    """Hermes 0.19 learns from a turn in a copy of it, which calls the hooks as if it were one."""
    try:
        from tools.skill_provenance import is_background_review
    except ImportError:
        return False
    return bool(is_background_review())


def turn_hook(hook: Callable[..., Any]) -> Callable[..., Any]:
    """Only for real turns. Hermes would log an exception as it is, so we take tokens out first."""

    @functools.wraps(hook)
    def guarded(**fields: Any) -> Any:
        try:
            return None if is_learning() else hook(**fields)
        except Exception as error:
            log.error("Teamwire's %s failed: %s", hook.__name__, redact(repr(error)))
            return None

    return guarded


@turn_hook
def turn_began(
    session_id: str = "", turn_id: str = "", platform: str = "", user_message: object = "", **_: Any
) -> Record | None:
    run = run_on(platform)
    if platform == "subagent":
        remember_caller(turn_id, caller_of(session_id))
    elif platform == "cron":
        remember_caller(turn_id, begin_scheduled_turn(session_id, turn_id))
    elif run and not run.is_over:
        turn, context = begin_chat_turn(run, user_message)
        remember_caller(turn_id, Caller(run.member, turn, turn_id))
        remember_caller(session_id, Caller(run.member, turn))
        return {"context": context} if context else None
    return None


def begin_chat_turn(run: Run, user_message: object) -> tuple[Turn, str]:
    """The turn, and what its model should be told beside the message."""
    member = run.member
    if run.model_started:
        run.end_turn(failed=True)  # if the turn before this follow-up is still open, it died
    run.model_started = True
    run.was_returned = False
    event, run.event = run.event, None
    run.claim(event)
    if delivery := run.delivery:
        delivery.has_begun = True
        if delivery.item.kind == Kind.REPORT:
            member.background.note_reported(delivery.item.text)
        return delivery.turn, delivery.preface + missing_context(delivery.item, str(user_message))
    if event and event.internal:  # as for a heartbeat, or another plugin's message
        private_chat = "" if run.channel else event.source.chat_id
        run.turn = member.keeper.begin_turn(
            run.conversation, "following up", run.channel, private_chat=private_chat
        )
        return run.turn, ""
    return adopt_turn(run, event, str(user_message))


def adopt_turn(run: Run, event: Any, user_message: str) -> tuple[Turn, str]:
    """One that Hermes began itself: after a command such as /retry, or for a user of its own."""
    team = run.member.team
    conversation = run.conversation_of(event.source) if event else run.conversation
    session = conversation.session or {}
    task = random_id(8)
    said = Received(
        key=key_of(Kind.PERSON, PERSON, team.me, task),
        kind=Kind.PERSON,
        id=task,
        task=task,
        sender=PERSON,
        channel=run.channel,
        origin_topic=run.channel,
        origin_chat="" if run.channel else session["chat_id"],
        text=event.text if event and not event.get_command() else user_message,
    )
    if session.get("user_id") in team.people():
        said.person = session["user_id"]
        said.owns_task = True
    start = run.member.keeper.adopt_turn(said, conversation)
    run.turn = start.turn
    return run.turn, start.briefing.removesuffix(said.text)


def begin_scheduled_turn(session_id: str, turn_id: str) -> Caller | None:
    member = member_of()
    if not member or not member.has_gate:
        return None
    turn = scheduled_turns[session_id] = member.keeper.begin_turn(
        Conversation(session_id, None),
        "running a scheduled job",
        lasts=LONGEST_SCHEDULED_TURN,
        opening=prompt_of(job_of(session_id)),
    )
    member.tasks_by_job[job_of(session_id)] = turn.task
    return Caller(member, turn, turn_id)


def prompt_of(job_id: str) -> str:
    """As the person wrote it. The turn's own also has Hermes's rules and a script's output."""
    with contextlib.suppress(ImportError):
        from cron.jobs import get_job

        job = get_job(job_id) or {}
        return str(job.get("prompt") or job.get("name") or "")
    return ""


def subagent_made(parent_turn_id: str = "", child_session_id: str = "", **_: Any) -> None:
    remember_caller(child_session_id, caller_of(parent_turn_id))


def call_model(request: Any, next_call: Callable[[Any], Any], turn_id: str = "", **_: Any) -> Any:
    """Stands around every model call, so that a cancel ends it, or keeps it from being made."""
    caller = caller_of(turn_id)
    if not caller:
        return next_call(request)
    with caller.member.interrupts.step(caller.turn, turn_id):
        if caller.member.is_cancelled(caller.turn):
            pacer.fail_call(next_call, InterruptedError("The turn was cancelled."))
        return next_call(request)


def end_turn_if_asked(
    request: Any,
    next_call: Callable[[Any], Any],
    turn_id: str = "",
    platform: str = "",
    api_mode: str = "",
    **_: Any,
) -> Any:
    """A subagent always answers, since its parent waits for that."""
    caller = caller_of(turn_id)
    if not caller or platform == "subagent":
        return next_call(request)
    # What the model wrote beside its send may be its answer to the person.
    said = caller.last_words if is_own_turn(caller.turn) else ""
    return answer_without_call(request, api_mode, said or HERMES_SILENCE) or next_call(request)


def give_instructions(
    request: Any, next_call: Callable[[Any], Any], platform: str = "", **_: Any
) -> Any:
    is_team_chat = run_on(platform) and isinstance(request, dict)
    return next_call(with_current_block(request, current_home()) if is_team_chat else request)


def refuse_if_cancelled(turn_id: str = "", **_: Any) -> Record | None:
    """A profile that is stopped in mid-turn leaves the turn's thread running, beside its repeat."""
    run = current_run.get()
    caller = caller_of(turn_id)
    is_stopped = (run and run.was_cancelled) or (caller and caller.member.is_cancelled(caller.turn))
    return {"action": "block", "message": STOPPED} if is_stopped else None


def run_tool(
    tool_name: str, args: Record, next_call: Callable[[Record], Any], turn_id: str = "", **_: Any
) -> Any:
    """Stands around every tool. What it starts is its turn's, and corrections follow it."""
    caller = caller_of(turn_id)
    scope = current_caller.set(caller)
    try:
        if not caller:
            return next_call(args)
        if tool_name not in (TOOL["name"], *BOOKKEEPING_TOOLS):
            caller.member.keeper.note_work(caller.turn)
        with caller.member.interrupts.step(caller.turn, turn_id) as agent:
            result = next_call(args)
    finally:
        current_caller.reset(scope)
    caller.member.background.note(caller.turn, tool_name, str(result))
    if agent and turn_id == caller.hermes_id:  # Hermes puts them after the tool's result
        agent.steer(caller.member.keeper.take_corrections(caller.turn))
    return result


@turn_hook
def approval_asked(
    turn_id: str = "", session_key: str = "", surface: str = "", description: str = "", **_: Any
) -> None:
    caller = caller_of(turn_id)
    if caller and surface != JUDGED_BY_MODEL:
        caller.member.approvals.begin(PendingApproval(caller.turn, session_key), description)


@turn_hook
def approval_ended(turn_id: str = "", session_key: str = "", surface: str = "", **_: Any) -> None:
    caller = caller_of(turn_id)
    if caller and surface != JUDGED_BY_MODEL:
        caller.member.approvals.end(PendingApproval(caller.turn, session_key))


@turn_hook
def model_answered(
    turn_id: str = "",
    platform: str = "",
    usage: Record | None = None,
    response_model: str | None = None,
    assistant_message: Any = None,
    **call: Any,
) -> None:
    """Told call by call, so that a turn that dies, and a subagent that outlasts it, count too."""
    caller = caller_of(turn_id)
    if not caller or response_model == NO_MODEL:
        return
    caller.has_called = True
    if platform != "subagent":
        caller.last_words = words_in(assistant_message)
    usage = usage or {}
    counts = usage.get("total_tokens"), usage.get("cache_read_tokens"), price_of(usage, call)
    caller.member.keeper.note_usage(caller.turn, Spent.of(1, *counts))


def price_of(usage: Record, call: Record) -> int:
    """Hermes's own estimate, in millionths of a dollar, or 0 if it has none."""
    with contextlib.suppress(Exception):  # the tokens must be counted whatever it raises
        from agent.usage_pricing import CanonicalUsage, estimate_usage_cost

        counts = CanonicalUsage(**{name: usage[name] for name in PRICED})
        route = {name: call[name] for name in ("provider", "base_url")}
        return round((estimate_usage_cost(call["model"], counts, **route).amount_usd or 0) * MICRO)
    return 0


@turn_hook
def turn_answered(response_text: str = "", platform: str = "", **_: Any) -> str | None:
    """What this returns is also what the model remembers, so a result is not silenced here."""
    member = member_of()
    if not member or platform == "subagent":
        return None
    shown = without_mentions(member.team, without_tokens(member.team, response_text))
    if platform in ("cron", member.team.platform):
        shown = for_hermes(shown)
    if run := run_on(platform):
        run.answer = response_text
        run.shown = shown
    return shown if shown != response_text else None


@turn_hook
def answer_finished(assistant_response: str = "", platform: str = "", **_: Any) -> None:
    if run := run_on(platform):
        run.note_addition(assistant_response)


@turn_hook
def turn_ended(
    session_id: str = "",
    platform: str = "",
    completed: bool = True,
    interrupted: bool = False,
    turn_exit_reason: str | None = None,
    **_: Any,
) -> None:
    scheduled = scheduled_turns.pop(session_id, None)
    run = run_on(platform)
    if scheduled and (member := member_of()):
        member.keeper.end_turn(scheduled)
    elif run and interrupted:
        run.end_turn(interrupted=True)
    elif run and run.answer:
        run.end_answered_turn(completed, turn_exit_reason or "")


def tell_people(text: str) -> None:
    if (member := member_of()) and member.has_gate:
        member.keeper.courier.notices.announce(text)


# --- Instructions ---
# Gives each model call today's role and roster.
#
# Hermes stores a conversation's system prompt and reuses it, so an edit of SOUL.md would reach only
# new ones. While our block is unchanged, so is the request, and the provider's cache still holds.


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


# --- The menu ---
# Hermes writes its bot's menu anew at each start, so the team's commands go in through Hermes.


def offer_commands(ctx: Any, home: Path) -> None:
    with contextlib.suppress(TeamError, OSError):  # the gate reports a broken env file
        if GATES[Team(home / "scripts/agents.env").platform].hears_menu:
            for name, description in MENU.items():
                hermes_name = name.replace("_", "-")  # it turns them back for the menu
                ctx.register_command(hermes_name, functools.partial(redirect, name), description)


def redirect(name: str, _arguments: str) -> str:
    """The gate takes the command in the team's chat. This answers it anywhere else."""
    return f"Send /{name} in the team's group, from an account in TEAM_HUMANS."
