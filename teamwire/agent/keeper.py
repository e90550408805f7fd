"""The keeper: runs beside one agent and turns admitted messages into turns, one at a time.

It knows nothing of Hermes. A `Host` runs the turns and reports how each one ends.
"""

from __future__ import annotations

import functools
import json
import logging
import os
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol

from filelock import FileLock, Timeout

import relay_guard
import send_to_agent
from relay_guard import Record, Verdict, digest, key_of, result_key
from teamwire import __version__
from teamwire.agent.courier import Courier
from teamwire.agent.downloads import awaits_download

log = logging.getLogger("teamwire")

MOST_STARTS = 4  # a message that kills its agent every time must not do so for ever
SILENCE = re.compile(
    r"\s*|(?:.*\n)?[ *_`.]*(?:NO[_ ]REPLY|\[SILENT\])[\s*_`.]*", re.IGNORECASE | re.DOTALL
)


class Conversation(NamedTuple):
    name: str  # equal for messages that share a history
    session: Record | None  # what the host needs to deliver into it later


class Host(Protocol):
    def conversation_for(self, item: Record) -> Conversation:
        """Where this message belongs. `item["session"]`, if set, is the conversation that asked."""

    def is_idle(self, conversation: Conversation) -> bool: ...

    def start(self, turn: Record, item: Record, text: str) -> bool:
        """Begin the turn without waiting for it, and call `Keeper.end_turn` later. False if busy after all."""


class Keeper:
    """With no host, the caller starts each turn from the verdict, and the keeper only posts notices."""

    def __init__(self, env_file: Path, host: Host | None, me: str | None = None) -> None:
        self.host = host
        self.guard = relay_guard.Guard(relay_guard.Team(env_file, me), queue=host is not None)
        self.team = send_to_agent.Team(env_file, me)
        self.store = self.guard.store
        self.courier = Courier(self.team, self.guard, follows_up=host is not None)
        self._made_at = time.time()  # when the settings were read
        self._failure_note = ""
        self._turns_due, self._posts_due, self._stopping = (
            threading.Event(),
            threading.Event(),
            threading.Event(),
        )
        self._unsettled: list[Callable[[], None]] = []
        self._threads: list[threading.Thread] = []
        self._only_keeper = FileLock(self.store.root / "keeper.lock", thread_local=False)

    # --- Running ---

    def start(self) -> None:
        """It may be started again after `stop`."""
        self._stopping.clear()
        self._threads = []
        self.store.root.mkdir(parents=True, exist_ok=True)
        try:
            self._only_keeper.acquire(
                timeout=15
            )  # a gateway that is being replaced needs a moment to go
        except Timeout:
            raise relay_guard.ConfigError(
                f"Another gateway or listener already serves {self.team.me}. Stop that one first."
            ) from None
        try:
            self.recover()
        except BaseException:
            self._only_keeper.release()
            raise
        # Two threads, so that a slow network never delays a turn.
        for step, due in (self.tend_turns, self._turns_due), (self.tend_posts, self._posts_due):
            self._threads.append(
                threading.Thread(target=self._loop, args=(step, due), name="teamwire", daemon=True)
            )
            self._threads[-1].start()

    def stop(self) -> None:
        self._stopping.set()
        self._nudge()
        for thread in self._threads:
            thread.join(timeout=5)
        self.store.drop("", "keeper")
        self._only_keeper.release()

    def _loop(self, step: Callable[[], None], due: threading.Event) -> None:
        last_fault = ""
        while not self._stopping.is_set():
            due.clear()
            try:
                step()
            except (
                Exception
            ) as error:  # a full disk, say: the work is still on disk, so go on trying
                if repr(error) != last_fault:
                    log.error(
                        "Teamwire keeper of %s: %s", self.team.me, relay_guard.redact(repr(error))
                    )
                last_fault = repr(error)
            due.wait(0.5)

    def _nudge(self) -> None:
        self._turns_due.set()
        self._posts_due.set()

    def recover(self) -> None:
        """Queue again what was running when the last keeper died."""
        with self.guard.locked():
            for turn in self.store.all("turns"):
                self.store.drop("turns", turn["key"])
            for item in self.store.all("inbox"):
                if item["state"] == "working":
                    self.store.save("inbox", item | {"state": "queued"})
        self._mark()

    def will_run_again(self, conversation: Conversation) -> bool:
        """Whether a turn of this conversation was cut short, and is mine to repeat."""
        waiting = (
            item for item in self.store.all("inbox") if item["state"] in ("queued", "working")
        )
        return any(item.get("conversation") == conversation.name for item in waiting)

    def _mark(self) -> None:
        gate = getattr(self.host, "gate", "full") if self.host else "fallback"
        mark = {
            "key": "keeper",
            "gate": gate,
            "pid": os.getpid(),
            "version": __version__,
            "at": self._made_at,
            "runs_turns": self.host is not None,
        }
        self.store.save("", mark)
        self._renew_mark()

    def _renew_mark(self) -> None:
        try:
            os.utime(self.store.path("", "keeper"), (time.time(), time.time()))
        except FileNotFoundError:
            self._mark()

    # --- Messages ---

    def receive(self, raw: object, *, queue_people: bool = False) -> Verdict:
        """Judge one raw update. Uses no network: what must be posted in answer is left to the courier."""
        verdict = self.guard.check(raw, queue_people=queue_people)
        if verdict.about:
            self.courier.heard.append(verdict.about)
            self._nudge()
        return verdict

    def follow_host_pause(self, notice: str) -> None:
        """Be paused for as long as the host gives a notice. A person's own pause is left to them."""
        if not notice and not self.guard.paused():
            return
        notices = self.courier.notices
        with self.guard.locked():
            pause = self.store.load("", "paused")
            if notice and not pause:
                self.store.save("", {"key": "paused", "at": time.time(), "by_host": True})
                notices.announce(notice, digest(notice), delay=notices.delay)
            elif not notice and pause and pause.get("by_host"):
                self.guard.release("pause")
                self.store.drop("", "paused")

    def tend_posts(self) -> None:
        if self.courier.tend():
            self._turns_due.set()

    # --- Turns ---

    def tend_turns(self) -> None:
        """Start the oldest message whose conversation is free, unless one is already running."""
        self._renew_mark()
        while self._unsettled:
            self._unsettled[0]()
            del self._unsettled[0]
        if not self.host:
            return
        with self.guard.locked():
            for turn in self.store.all("turns"):
                if time.time() > turn.get("expires", float("inf")):
                    self.store.drop("turns", turn["key"])
            item, conversation = self._next(self.host)
            if not item or not conversation:
                return
            text = self._briefing(
                item := item | {"notes": item.get("notes", "") + self.take_notes()}
            )
            begun = item | {"starts": item.get("starts", 0) + 1, "conversation": conversation.name}
            turn = self._record_turn(conversation, item)
            self.store.save(
                "inbox", begun | {"state": "working"}
            )  # last, since it holds up every other turn
        try:
            if not self.host.start(turn, item, text):
                with self.guard.locked():
                    self.store.save("inbox", item)
                    self.store.drop("turns", turn["key"])
        except Exception as error:  # one message that cannot start must not hold up the rest
            self.end_turn(turn, f"it could not be started ({type(error).__name__}).", failed=True)
            raise

    def _next(self, host: Host) -> tuple[Record, Conversation] | tuple[None, None]:
        items = self.guard.owed()
        if any(item["state"] == "working" for item in items):
            return None, None
        blocked, paused = set(), self.guard.paused()
        for item in items:
            if item["state"] != "queued" or (paused and item["kind"] != "person"):
                continue
            if self._close_if_moot(item) or self._overtook_another(item):
                continue
            conversation = host.conversation_for(item)
            ready = time.time() >= item.get("not_before", 0) and not awaits_download(item)
            if conversation.name not in blocked and ready and host.is_idle(conversation):
                return item, conversation
            blocked.add(conversation.name)
        return None, None

    def _close_if_moot(self, item: Record) -> bool:
        """Close an item that needs no turn any more, or may have no more."""
        if item["kind"] == "request":
            moot = self.store.find("sent", result_key(item))
        else:
            late_result = key_of("result", item["from"], self.team.me, item["id"])
            moot = self.store.find("inbox", late_result) if item["kind"] == "overdue" else None
        if not moot and item.get("starts", 0) < MOST_STARTS:
            return False
        if not moot:
            problem = f"{self.team.me} began a turn {MOST_STARTS} times, could not finish it, and gave up."
            if request := self._unanswered(self.guard.served_by(item), item["key"]):
                self.courier.answer(
                    request, f"{problem} Send it again, or in smaller steps.", failed=True
                )
            else:
                self.courier.notices.announce(
                    f"{problem} It was for {item['kind']} {item['id']} from {item['from']}."
                )
        self.guard.finish(item)
        return True

    def _overtook_another(self, item: Record) -> bool:
        """True while the request that its sender posted just before is still to come, for a limited time."""
        if not item.get("after"):
            return False
        earlier = self.store.find(
            "inbox", key_of("request", item["from"], self.team.me, item["after"])
        )
        patience = self.courier.repeat_seconds * (10 if earlier else 1)
        return (not earlier or earlier["state"] == "queued") and time.time() < float(
            item["at"]
        ) + patience

    def _briefing(self, item: Record) -> str:
        warning = ""
        if item.get("starts"):
            sent = [
                f"{m['id']} to {m['to']}"
                for m in self.guard.awaited()
                if m["turn"] == digest(item["key"])
            ]
            warning = "[You may have started this before, in a turn that was cut short. Check what is already done."
            warning += f" Do not send again: {', '.join(sent)}.]\n" if sent else "]\n"
        if item["kind"] != "request":
            warning += self.reminder(self.guard.served_by(item))
        return f"{item['notes']}{warning}{relay_guard.heading(item, True)}{item.get('remarks', '')}{item['text']}"

    def reminder(self, request_key: str) -> str:
        """For a turn that serves a request but was woken by something else."""
        request = self.store.load("inbox", request_key) if request_key else None
        if not request or self.store.find("sent", result_key(request)):
            return ""
        asker, asked = request["from"], json.dumps(request["text"][:80], ensure_ascii=False)
        return (
            f"[You still owe {asker} the result of request {request['id']} ({asked}). "
            f"Unless you are waiting for more, your final answer goes back to {asker}.]\n"
        )

    def _record_turn(self, conversation: Conversation, item: Record) -> Record:
        about = f"handling {item['kind']} {item['id']} from {item['from']}"
        turn = {
            "key": digest(conversation.name),
            "conversation": conversation.name,
            "session": conversation.session,
        }
        turn |= {
            "id": digest(item["key"]),
            "item": item["key"],
            "serves": self.guard.served_by(item),
            "about": about,
        }
        turn |= {"task": item["task"], "channel": item["channel"]}
        self.store.save("turns", turn)
        return turn

    def begin_turn(
        self,
        conversation: Conversation,
        about: str,
        channel: str = "",
        lasts: float = 0,
        continues: Record | None = None,
    ) -> Record:
        """Record a turn that the keeper did not start. It begins a new task, unless it `continues` an earlier turn.

        `lasts` bounds, in seconds, a turn whose end may go unreported.
        """
        turn_id = os.urandom(5).hex()
        turn: Record = {
            "key": turn_id,
            "conversation": conversation.name,
            "session": conversation.session,
        }
        turn |= {
            "id": turn_id,
            "item": "",
            "serves": "",
            "about": about,
            "task": turn_id[:8],
            "channel": channel,
        }
        turn |= {name: continues[name] for name in ("task", "serves")} if continues else {}
        self.store.save("turns", turn | ({"expires": time.time() + lasts} if lasts else {}))
        return turn

    def take_notes(self) -> str:
        """What the next turn should know, given out once."""
        with self.guard.locked():
            notes, self._failure_note = self._failure_note + self.guard.notes(), ""
            return notes

    def _unanswered(self, request_key: str, woken_by: str) -> Record | None:
        """The request, if it is owed an automatic result now: unanswered, with no child still to be heard."""
        request = self.store.load("inbox", request_key) if request_key else None
        if not request or request.get("untracked") or self.store.find("sent", result_key(request)):
            return None
        open_children = [sent for sent in self.guard.awaited() if not sent.get("overdue")]
        unread_results = [item for item in self.store.all("inbox") if item["key"] != woken_by]
        return (
            None
            if any(child.get("serves") == request_key for child in open_children + unread_results)
            else request
        )

    def would_return(self, turn: Record, answer: str) -> bool:
        """Whether this final answer will go to the asker, so that the host need not post it as well."""
        with self.guard.locked():
            return (
                not SILENCE.fullmatch(answer)
                and self._unanswered(turn["serves"], turn["item"]) is not None
            )

    def end_turn(
        self, turn: Record, answer: str = "", *, failed: bool = False, interrupted: bool = False
    ) -> None:
        """Settle a turn. For a failed one, `answer` says what went wrong."""
        try:
            self._settle(turn, answer, failed, interrupted)
        except OSError:  # a full disk, say: until this is written, no other turn can start
            self._unsettled.append(
                functools.partial(self._settle, turn, answer, failed, interrupted)
            )

    def _settle(self, turn: Record, answer: str, failed: bool, interrupted: bool) -> None:
        with self.guard.locked():
            item = self.store.load("inbox", turn["item"]) if turn["item"] else None
            request = None if interrupted else self._unanswered(turn["serves"], turn["item"])
            if request and failed:
                report = f"{self.team.me}'s turn failed: {answer.strip() or 'its model gave no answer.'}\n"
                self.courier.answer(
                    request, f"{report}Ask again later, ask another, or tell the person.", True
                )
                # The request may still stand in the model's history, unanswered.
                self._failure_note = (
                    f"[Request {request['id']} was reported as failed. Do not do it now.]\n"
                )
            elif request and not SILENCE.fullmatch(answer):
                self.courier.answer(request, answer)
            if (
                item and interrupted
            ):  # the delay leaves whoever interrupted the time to speak, or to pause the team
                self._queue_again(item, 0.5)
            elif (
                item and failed and not request and item["kind"] != "person"
            ):  # nobody else would try again
                self._queue_again(item, 2 ** (item["starts"] - 1))
            elif item:
                self.guard.finish(item | {"notes": ""})
            self.store.drop("turns", turn["key"])
        self._nudge()

    def _queue_again(self, item: Record, repeat_times: float) -> None:
        not_before = time.time() + repeat_times * self.courier.repeat_seconds
        self.store.save("inbox", item | {"state": "queued", "not_before": not_before})
