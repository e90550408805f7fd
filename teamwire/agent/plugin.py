"""The Hermes plugin: connects the keeper, the sender and the pacer to Hermes's public hooks."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import json
import logging
import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from teamwire.agent import hermes_door, pacing
from teamwire.agent.keeper import Conversation
from teamwire.agent.member import Member, current_run, decision_for
from teamwire.agent.mentions import without_mentions
from teamwire.core.errors import ConfigError, TeamError
from teamwire.core.secrets import redact
from teamwire.core.store import Record
from teamwire.sender import describe, explain, send

log = logging.getLogger("teamwire")

NO_DOOR = "Teamwire cannot stand in front of this Hermes (%s), so it uses the fallback gate: the public hooks."
LONGEST_SCHEDULED_TURN = 1800  # seconds; Hermes does not report the end of a cron turn that fails

TOOL = {
    "name": "send_to_agent",
    "description": (
        "Send one message to a teammate. After a request, end your turn: the result will wake you. "
        "Any text is safe here, code included."
    ),
    "parameters": {
        "type": "object",
        "properties": {
            "peer": {"type": "string", "description": "The teammate's name."},
            "text": {"type": "string"},
            "kind": {
                "type": "string",
                "enum": ["ask", "no-reply", "result", "note"],
                "description": "Default: the result if this turn serves a request from the peer, else ask.",
            },
            "id": {
                "type": "string",
                "description": "For a result: the request it answers, if not this turn's.",
            },
            "failed": {
                "type": "boolean",
                "description": "For a result: the work could not be done.",
            },
            "attach": {
                "type": "array",
                "items": {"type": "string"},
                "description": "Full paths of files to hand over.",
            },
        },
        "required": ["peer", "text"],
    },
}

_members: dict[Path, Member] = {}  # by home, since one gateway may serve several profiles
_members_lock = threading.Lock()
_scheduled_turns: dict[str, Record] = {}  # by Hermes's session id


def env_file_of(home: Path) -> Path:
    return home / "scripts" / "agents.env"


def member_of(home: Path | None = None) -> Member | None:
    """The agent of a home, by default of the profile now running. None if that profile is in no team."""
    home = (home or hermes_door.current_home()).resolve()
    with _members_lock:
        if home not in _members and env_file_of(home).exists():
            _members[home] = Member(env_file_of(home))
        return _members.get(home)


def current_settings() -> dict[str, str] | None:
    """None for a broken env file too: the gate reports that, and people must still get answers."""
    with contextlib.suppress(TeamError):
        return member.team.values if (member := member_of()) else None
    return None


def register(ctx: Any, home: Path) -> None:
    ctx.register_tool(name=TOOL["name"], toolset="teamwire", schema=TOOL, handler=send_tool)
    ctx.register_hook("pre_gateway_dispatch", fallback_gate)
    ctx.register_hook("pre_llm_call", turn_began)
    ctx.register_hook("post_tool_call", tool_ran)
    ctx.register_hook("transform_llm_output", turn_answered)
    ctx.register_hook("on_session_end", turn_ended)
    pacing.register(ctx, current_settings, tell_people)
    try:
        if hasattr(ctx, "register_platform_handler"):
            for platform in hermes_door.GATES:
                ctx.register_platform_handler(platform, functools.partial(native_handler, home))
        else:
            hermes_door.before_connecting(before_connect)
    except (AttributeError, ImportError) as error:
        log.warning(NO_DOOR, error)


# --- The gate ---


def open_gate(adapter: Any, native: Any, homes: list[Path | None]) -> Member | None:
    """Put the gate on an adapter, if it runs the bot of one of these homes."""
    try:
        for member in filter(None, map(member_of, homes)):
            if bot_of(getattr(adapter.config, "token", "")) == bot_of(
                member.team.get(f"{member.team.me}_BOT_TOKEN")
            ):
                member.open_gate(adapter, native)
                return member
    except (TeamError, OSError) as error:
        log.error("Teamwire lets no bot through until this is mended: %s", redact(str(error)))
        with contextlib.suppress(KeyError, AttributeError):
            hermes_door.GATES[adapter.platform.value](adapter, people_only, native)
    except (AttributeError, ImportError) as error:
        log.warning(NO_DOOR, error)
    return None


def bot_of(token: str | None) -> str:
    """The part of a token that names the bot, and so outlasts a reset."""
    return re.split("[:.]", token or "")[0]


async def people_only(_raw: Record, from_bot: bool) -> str:
    return "drop" if from_bot else "pass"


def start_keeper(member: Member) -> None:
    try:
        member.running_keeper()
    except Exception as error:  # tried again with each message
        log.error("Teamwire could not start its keeper: %s", redact(str(error)))


async def before_connect(adapter: Any) -> None:
    if member := open_gate(adapter, None, [None]):
        await asyncio.to_thread(start_keeper, member)


def native_handler(home: Path, native: Any, adapter: Any) -> None:
    if member := open_gate(adapter, native, [None, home]):
        threading.Thread(target=start_keeper, args=(member,), daemon=True).start()


def fallback_gate(event: Any, **_: Any) -> Record | None:
    """Judges what Hermes shows this hook, which is not what arrives in mid-turn. Idle behind the full gate."""
    try:
        member = member_of()
        if not member or member.has_gate or event.source.platform.value != member.team.platform:
            return None
        verdict = member.running_keeper().receive(hermes_door.raw_of(event))
    except Exception as error:
        log.error("Teamwire could not judge a message: %s", redact(str(error)))
        return (
            {"action": "skip", "reason": "unjudged"}
            if getattr(event.source, "is_bot", False)
            else None
        )
    if verdict.action == "wake" and (verdict.about or {}).get("kind") != "person":
        return {"action": "rewrite", "text": hermes_door.as_plain_text(verdict.text)}
    return {"action": "skip", "reason": verdict.reason} if decision_for(verdict) == "drop" else None


# --- Turns ---


def logged(hook: Callable[..., Any]) -> Callable[..., Any]:
    """Hermes would log a hook's exception as it is. Ours are cleaned of tokens first."""

    @functools.wraps(hook)
    def guarded(**fields: Any) -> Any:
        try:
            return hook(**fields)
        except Exception as error:
            log.error("Teamwire's %s failed: %s", hook.__name__, redact(repr(error)))
            return None

    return guarded


@logged
def turn_began(
    session_id: str = "", platform: str = "", user_message: object = "", **_: Any
) -> Record | None:
    run, member = current_run.get(), member_of()
    if not member or not member.keeper or not member.has_gate:
        return None
    if platform == "cron":
        conversation, about = Conversation(session_id, None), "running a scheduled job"
        _scheduled_turns[session_id] = member.keeper.begin_turn(
            conversation, about, lasts=LONGEST_SCHEDULED_TURN
        )
        return None
    if not run or run.over or platform != member.team.platform:
        return None  # a subagent, or a turn outside the team's chat service
    if run.model_started:
        run.end_turn(failed=True)  # if the turn before this follow-up is still open, it died
    run.model_started = True
    if run.turn:
        return None
    earlier = member.background.reported_in(str(user_message))
    about = "following up background work" if earlier else "answering a person"
    run.turn = member.keeper.begin_turn(run.conversation, about, run.channel, continues=earlier)
    if not isinstance(user_message, str):
        return None  # Hermes adds no context to a message with an image
    context = member.keeper.take_notes() + member.keeper.reminder(run.turn["serves"])
    return {"context": context} if context else None


@logged
def tool_ran(tool_name: str = "", result: object = "", **_: Any) -> None:
    if (run := current_run.get()) and run.turn:
        run.member.background.note(run.turn, tool_name, str(result))


@logged
def turn_answered(response_text: str = "", platform: str = "", **_: Any) -> str | None:
    run, member = current_run.get(), member_of()
    if run and platform == run.member.team.platform:
        post = run.member.final_post(run, response_text)
    else:
        post = (
            without_mentions(member.team, response_text)
            if member and platform != "subagent"
            else response_text
        )
    return post if post != response_text else None


@logged
def turn_ended(
    session_id: str = "",
    platform: str = "",
    completed: bool = True,
    interrupted: bool = False,
    **_: Any,
) -> None:
    run, member = current_run.get(), member_of()
    if (turn := _scheduled_turns.pop(session_id, None)) and member and member.keeper:
        member.keeper.end_turn(turn)
    elif run and platform == run.member.team.platform and (run.answer or interrupted):
        run.end_turn(failed=not completed, interrupted=interrupted)


def tell_people(text: str) -> None:
    if (member := member_of()) and member.keeper:
        member.keeper.courier.notices.announce(text)


# --- The tool ---


def send_tool(arguments: Record, session_id: str = "", **_: Any) -> str:
    try:
        run = current_run.get()
        member = run.member if run else member_of()
        if not member:
            raise ConfigError("this profile is in no team. Run `setup_team.py apply`.")
        turn = _scheduled_turns.get(session_id) or (run and run.turn)
        attach, kind = (
            arguments.get("attach") or [],
            str(arguments.get("kind") or "").lower().replace("_", "-"),
        )
        message = send(
            member.team,
            str(arguments.get("peer") or ""),
            str(arguments.get("text") or ""),
            kind="ask" if kind == "request" else kind,
            request_id=str(arguments.get("id") or ""),
            failed=arguments.get("failed") in (True, "true"),
            attach=[str(path) for path in (attach if isinstance(attach, list) else [attach])],
            turn_id=turn["id"] if turn else "" if member.keeper and not member.has_gate else "new",
        )
        summary, code = describe(message), 0
    except (TeamError, OSError) as error:
        summary, code = explain(error)
    summary = re.sub(
        r"--(ask|no-reply|result|note)\b", r'kind="\1"', summary.replace("--result ID", "id")
    )
    return json.dumps({"ok": not code, "summary": summary}, ensure_ascii=False)
