"""Sends one message."""

from __future__ import annotations

import hashlib
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

from teamwire.core.errors import ConfigError, Refused, TeamError
from teamwire.core.files import write_whole
from teamwire.core.secrets import redact
from teamwire.core.store import Record, Store
from teamwire.core.team import Team, local_team, without_tokens
from teamwire.core.text import digest
from teamwire.journal import live_keeper
from teamwire.posting import chat_of, deliver, pack
from teamwire.protocol.courtesy import is_courtesy
from teamwire.protocol.envelope import Upload
from teamwire.protocol.records import key_of, result_key


def current_turn(store: Store, keeper: Record | None, turn_id: str, request_id: str) -> Record:
    if turn_id == "new":
        return {}
    if not keeper:
        return dict((store.load("", "guard") or {}).get("turn") or {})
    running = store.all("turns")
    named = [turn for turn in running if turn["id"] == turn_id or not turn_id]
    if request_id or len(named) == 1 or not (running or turn_id):
        return named[0] if len(named) == 1 else {}
    choices = (
        "; ".join(f"--turn {turn['id']} if you are {turn['about']}" for turn in running)
        or "--turn new"
    )
    raise ConfigError(
        f"cannot tell which of your running turns this is. Run it again with {choices}."
    )


def request_to_answer(team: Team, peer: str, turn: Record, request_id: str) -> Record | None:
    key = key_of("request", peer, team.me, request_id) if request_id else turn.get("serves") or ""
    ours = re.fullmatch(re.escape(key_of("request", peer, team.me, "")) + r"\w+", key)
    return team.store.find("inbox", key) if ours else None


def choose_kind(team: Team, text: str, kind: str, has_files: bool, owed: bool) -> str:
    if kind != "result" and not has_files and is_courtesy(text, team.names):
        return "note"
    if not kind and owed and text.rstrip().endswith(("?", "？")):
        raise ConfigError(
            "this reads as a question. Add --ask if it is one, or --result if it is your answer."
        )
    return kind or ("result" if owed else "ask")


def compose(team: Team, draft: Record, kind: str, turn: Record, request: Record | None) -> Record:
    """Give a draft its kind, id and task."""
    peer = draft["to"]
    if kind == "result" and not request:
        inbox = team.store.all("inbox")
        owed = [item["id"] for item in inbox if (item["kind"], item["from"]) == ("request", peer)]
        advice = (
            f"Name one with --result ID: {', '.join(owed[:20])}."
            if owed
            else "Send it with --ask or --no-reply."
        )
        raise ConfigError(f"there is no such request from {peer} to answer. {advice}")
    if kind == "result" and request:
        fields = {
            "kind": "result",
            "id": request["id"],
            "task": request["task"],
            "channel": request.get("channel"),
        }
    else:
        # A turn that is run again after a crash gives the same text the same id.
        handoff_id = (
            digest(turn["id"], kind, draft["digest"]) if turn.get("id") else os.urandom(5).hex()
        )
        fields = {
            "kind": "note" if kind == "note" else "request",
            "id": handoff_id,
            "channel": turn.get("channel"),
        }
        fields["task"] = turn.get("task") or os.urandom(4).hex()
    fields["session"] = turn.get("session")
    if fields["kind"] == "request":
        served = turn.get("serves") or ""
        fields |= {"serves": served, "parent": served.rpartition(".")[2]}
        fields |= {"turn": turn.get("id"), "reply": "no" if kind == "no-reply" else ""}
    return {"key": key_of(fields["kind"], team.me, peer, fields["id"]), **fields, **draft}


def earlier_attempt(store: Store, command: str, turn: Record) -> Record | None:
    """What this same command left behind when it could not confirm its post, if it can still mean that."""
    unsure = store.load("unsure", command)
    if not unsure or time.time() - unsure["at"] > 86400:
        return None
    message = store.find("sent", unsure["message"]["key"]) or dict(unsure["message"])
    if message["kind"] == "result":
        served = (turn.get("serves") or "").removeprefix(
            key_of("request", message["to"], message["from"], "")
        )
        if (
            not served.isalnum() or served == message["id"]
        ):  # this turn serves no other request from that peer
            return message
        if turn.get("id") or message.get("posted"):
            return None  # the earlier result is posted, or a keeper will see to it
        ids = f"--result {message['id']} to repeat it, or --result {served}"
        raise ConfigError(f"the same words, as an earlier result, were never confirmed. Add {ids}.")
    if message["kind"] == "request" and not store.find("inbox", result_key(message)):
        return message if not turn.get("id") or turn["serves"] == message["serves"] else None
    return (
        message
        if not turn.get("id") and turn.get("task", message["task"]) == message["task"]
        else None
    )


def check_limits(team: Team, task: str) -> None:
    """Where Hermes gives the guard no door, the sender is what stops a loop."""
    wakes = (team.store.load("", "guard") or {}).get("tasks", {}).get(task, 0)
    if team.store.load("", "paused") or wakes >= team.number("TEAM_TASK_BUDGET", 60):
        raise Refused(
            "the team is paused or this task's budget is spent. End your turn; a person can /team resume."
        )


def read_limited(path: str, limit: int) -> bytes:
    try:
        with open(0 if path == "-" else os.path.expanduser(path), "rb") as source:
            content = source.read(limit + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if len(content) > limit:
        raise ConfigError(
            f"{path} is over {limit // 2**20} MiB, which a peer cannot download. Send its path."
        )
    return content


def prepare(
    team: Team, peer: str, text: str, attach: Sequence[str], failed: bool
) -> tuple[Record, Upload | None]:
    """Check a message against the team's rules and the platform's limits, and make its draft."""
    chat, peer = chat_of(team), team.member(peer)
    if peer == team.me:
        raise ConfigError(
            f"you are {peer}. Choose one of: {', '.join(filter(team.may_talk_to, team.names))}."
        )
    if not team.may_talk_to(peer):
        raise Refused(
            f"members talk only to the hub, {team.hub}. Ask {team.hub} to pass it on to {peer}."
        )
    if not text.strip() and not attach:
        raise ConfigError(
            "the text is empty. Give it as TEXT, with --file FILE, or on standard input."
        )
    if re.search("[\ud800-\udfff]", text):
        raise ConfigError(
            "the text is not UTF-8. Save it as UTF-8, or send the file with --attach."
        )
    files = [(Path(path).name, read_limited(path, chat.largest_file)) for path in attach]
    if any(
        without_tokens(team, part) != part
        for part in [text, *(data.decode("latin-1") for _, data in files)]
    ):
        raise Refused("the message holds a bot token, which must stay out of the chat. Remove it.")
    fields, upload = pack(chat, text, files)
    if upload and not 0 < len(upload[1]) <= chat.largest_file:
        raise ConfigError(
            f"a peer can download 1 byte to {chat.largest_file // 2**20} MiB. Send less, or a path."
        )
    contents = [(name, hashlib.sha256(content).digest()) for name, content in files]
    fields |= {
        "from": team.me,
        "to": peer,
        "status": "failed" if failed else "",
        "upload": upload and upload[0],
    }
    return fields | {
        "digest": digest(peer, text, contents, failed),
        "at": time.time(),
        "attempts": 0,
    }, upload


def send(
    team: Team,
    peer: str,
    text: str,
    *,
    kind: str = "",
    request_id: str = "",
    failed: bool = False,
    attach: Sequence[str] = (),
    turn_id: str = "",
    dry_run: bool = False,
) -> Record:
    """Send one message and return its record. `kind` is ask, no-reply, result, note, or empty to work it out."""
    team = local_team(team)
    store, mark = team.store, live_keeper(team.store)
    keeper = mark if mark and mark["gate"] == "full" else None
    if kind not in ("", "ask", "no-reply", "result", "note") or (
        (failed or request_id) and kind not in ("", "result")
    ):
        raise ConfigError(
            "the kind is ask, no-reply, result or note, and only a result can fail or name an id."
        )
    draft, upload = prepare(team, peer, text, attach, failed)
    command, turn = (
        digest(kind, request_id, draft["digest"]),
        current_turn(store, keeper, turn_id, request_id),
    )
    request = request_to_answer(team, draft["to"], turn, request_id)
    answer = request and store.find("sent", result_key(request))
    owed = request is not None and (not answer or answer["digest"] == draft["digest"])
    kind = choose_kind(team, text, "result" if failed or request_id else kind, bool(attach), owed)
    message = (not request_id and earlier_attempt(store, command, turn)) or compose(
        team, draft, kind, turn, request
    )
    message = store.find("sent", message["key"]) or message
    if message["digest"] != draft["digest"]:
        raise Refused(
            f"request {message['id']} already has your result. Send anything more with --no-reply."
        )
    if mark and not keeper and message["kind"] == "request":
        check_limits(team, message["task"])
    if dry_run:
        return message | {"envelopes": chat_of(team).texts(message)}
    answered = message["kind"] == "request" and store.find("inbox", result_key(message))
    if message.get("posted") or answered:
        message |= {"repeated": True, "answered": bool(answered)}
    else:
        store.save("unsure", {"key": command, "message": message, "at": time.time()})
        if upload:
            write_whole(store.root / "uploads" / message["key"], upload[1])
        deliver(team, message, keeper)
    store.drop("unsure", command)
    return message


def describe(message: Record) -> str:
    """One line for the agent: what happened, and what to do next."""
    peer, kind = message["to"], message["kind"]
    if "envelopes" in message:
        return "\n".join(
            [
                f"Dry run, nothing sent. This {kind} would be posted for {peer}:",
                *message["envelopes"],
            ]
        )
    advice = {
        "request": f"End your turn now: {peer}'s result will wake you. Do not wait, poll or send it again.",
        "result": "That closes the request, and no reply will come. Send nothing more about it.",
        "note": f"It wakes nobody: {peer} sees it on its next turn. It answers no request; --result does.",
    }
    next_step = (
        "No answer will come, so do not wait for one." if message.get("reply") else advice[kind]
    )
    if message.get("answered"):
        next_step = (
            "Its result has come, so nothing was sent. To ask anew, run the command once more."
        )
    verb = "Already posted" if message.get("repeated") else "Posted"
    return f"{verb} {'failed ' if message['status'] else ''}{kind} {message['id']} for {peer}. {next_step}"


def explain(error: TeamError | OSError) -> tuple[str, int]:
    """The same for a failure, with its exit code."""
    if isinstance(error, OSError):
        return (
            f"Nothing sent: cannot use {error.filename or 'the state folder'} ({error.strerror}). Mend that.",
            2,
        )
    opening = {3: "Refused", 4: "Not posted", 5: "Delivery unknown"}.get(
        error.exit_code, "Nothing sent"
    )
    return redact(f"{opening}: {error}"), error.exit_code
