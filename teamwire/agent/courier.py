"""The keeper's network half: posts what is waiting, repeats what is unanswered, and watches deadlines."""

from __future__ import annotations

import logging
import time
from collections import deque

from teamwire.agent.downloads import fetch_waiting
from teamwire.agent.housekeeping import sweep
from teamwire.agent.notices import Notices
from teamwire.core.errors import NotDelivered, Refused, TeamError
from teamwire.core.files import write_whole
from teamwire.core.secrets import redact
from teamwire.core.store import Record
from teamwire.core.team import Team, without_tokens
from teamwire.guard import Guard
from teamwire.posting import chat_of, post, take_slots
from teamwire.protocol.records import key_of, result_key
from teamwire.sender import compose, prepare

log = logging.getLogger("teamwire")

MOST_REPEATS = 6  # in a row with no receipt
STOPPED = ("held", "paused")


class Courier:
    def __init__(self, team: Team, guard: Guard, follows_up: bool = True) -> None:
        self.team, self.guard, self.store, self.follows_up = team, guard, guard.store, follows_up
        self.repeat_seconds = team.number("TEAM_REPEAT_SECONDS", 60)
        self.deadline_seconds = team.number("TEAM_DEADLINE_SECONDS", 3600)
        self.last_call_seconds = min(self.repeat_seconds, self.deadline_seconds / 4)
        self.notices = Notices(guard)
        # Only in memory: whatever a crash loses here, the sender's next repeat brings again.
        self.heard: deque[Record] = deque()
        self._quiet_until = 0.0
        self._swept_at = 0.0

    def tend(self) -> bool:
        """One round of all that is due. True if a message became ready for its turn."""
        while self.heard:
            self._react(self.heard.popleft())
        self.notices.announce_holds()
        self._post_outbox()
        if not self.follows_up:
            return False
        self._tend_sent()
        self._flush_parts()
        if abs(time.time() - self._swept_at) > 3600:
            self._swept_at = time.time()
            sweep(self.guard)
        return fetch_waiting(self.team, self.guard)

    def answer(self, request: Record, text: str, failed: bool = False) -> None:
        """Record a result on the agent's behalf. It is posted in the next round."""
        text = redact(text) if failed else without_tokens(self.team, text)
        text = text.encode(errors="replace").decode()
        try:
            draft, upload = prepare(self.team, request["from"], text, (), failed)
        except TeamError as error:
            if not failed:
                self.answer(request, f"The answer could not be sent: {error}", failed=True)
                return
            self.guard.close(request)  # the asker has left the team, or may no longer be spoken to
            self.notices.announce(
                f"I could not answer request {request['id']} from {request['from']}: {error}"
            )
            return
        result = compose(self.team, draft, "result", {}, request)
        if upload:
            write_whole(self.store.root / "uploads" / result["key"], upload[1])
        self.store.save("sent", result | {"retry_at": 0})

    # --- Reacting to what the guard heard ---

    def _react(self, about: Record) -> None:
        kind = about["kind"]
        if kind in ("command", "notice"):
            self.notices.react(about)
        elif kind in (
            "probe",
            "echo",
        ):  # both ends keep a record, so that `check --live` can tell which is deaf
            self.store.save(
                "probes", {"key": about["id"], "from": about["from"], "at": time.time()}
            )
            if kind == "probe":
                self._reply(about, "echo", about["id"], "")
        elif kind == "receipt":
            self._note_receipt(about)
        elif kind == "request" and not about.get("untracked") and self.follows_up:
            self._acknowledge(about)

    def _acknowledge(self, request: Record) -> None:
        """Answer a repeat, and a first attempt only where the sender would otherwise wait in vain."""
        peer, first = request["from"], not request.get("repeat")
        if first and request["after"]:
            earlier = key_of("request", peer, self.team.me, request["after"])
            if not self.store.find("inbox", earlier):
                self._reply(request, "receipt", request["after"], "missing")
        if not first and (request["attempt"] == "1" or request.get("part", [1])[0] != 1):
            return  # the platform delivered it twice, or its first part has the answer
        if result := self.store.find("sent", result_key(request)):
            if result.get("posted") and not self.store.load("outbox", result["key"]):
                attempts = result["attempts"] + int(
                    request["attempt"] if request["attempt"].isdecimal() else 1
                )
                self.store.save(
                    "outbox", result | {"attempts": attempts, "posted": time.time(), "retry_at": 0}
                )
            return
        status = self._status_of(request["key"])
        if not first or request["reply"] or status in STOPPED or request["attempt"] != "1":
            self._reply(request, "receipt", request["id"], status)

    def _status_of(self, key: str) -> str:
        """A request counts as held while anything that it waits for is held."""
        if self.guard.paused():
            return "paused"
        items = [
            item for item in self.store.all("inbox") if key in (item["key"], item.get("serves"))
        ]
        children = [sent for sent in self.guard.awaited() if sent["serves"] == key]
        if any(item["state"] == "held" for item in items) or any(
            sent.get("stopped") for sent in children
        ):
            return "held"
        return (
            "queued"
            if any(item["key"] == key and item["state"] == "queued" for item in items)
            else "working"
        )

    def _reply(self, about: Record, kind: str, handoff_id: str, status: str) -> None:
        message = {
            "kind": kind,
            "id": handoff_id,
            "from": self.team.me,
            "to": about["from"],
            "status": status,
        }
        message |= {
            "key": key_of(kind, self.team.me, about["from"], handoff_id),
            "channel": about["channel"],
        }
        message |= {
            "text": status or "here",
            "attempts": 0,
            "at": time.time(),
            "posted": time.time(),
            "retry_at": 0,
        }
        self.store.save("outbox", message)

    def _note_receipt(self, receipt: Record) -> None:
        request = self.store.load(
            "sent", key_of("request", self.team.me, receipt["from"], receipt["id"])
        )
        if not request:
            return
        if receipt["status"] == "missing":
            self.store.save("sent", request | {"missing": True})
        elif request["reply"]:
            self.store.close("sent", request | {"outcome": "done"})
        else:
            heard = {
                "receipt": receipt["status"],
                "receipt_at": time.time(),
                "unanswered": 0,
                "waiting": False,
            }
            heard |= {
                "receipts": request.get("receipts", 0) + 1,
                "posted": request.get("posted") or time.time(),
            }
            self.store.save("sent", request | heard)
        settled = time.time() - self.guard.counters()["resumed"] > self.repeat_seconds
        if (
            receipt["status"] == "paused"
            and request.get("receipt") == "paused"
            and settled
            and not self.guard.paused()
        ):
            self.notices.announce_once(
                f"paused{receipt['from']}", f"{receipt['from']} is paused, though I am not."
            )

    # --- Posting ---

    def _post(self, folder: str, message: Record) -> bool:
        """One attempt, if the platform's limits allow one now. Raises what would be refused again."""
        parts = len(chat_of(self.team).texts(message))
        if time.time() < self._quiet_until or not take_slots(self.team, parts):
            return False
        # Counted first, so that no two attempts have the same text.
        message |= {"attempts": message["attempts"] + 1, "retry_at": time.time() + 5}
        self.store.save(folder, message)
        try:
            post(self.team, message)
        except NotDelivered as error:
            failures = message.get("failures", 0) + 1
            self._quiet_until = time.time() + error.retry_after
            retry_at = time.time() + max(error.retry_after, min(2**failures, self.repeat_seconds))
            self.store.save(folder, message | {"failures": min(failures, 20), "retry_at": retry_at})
            return False
        except FileNotFoundError:
            raise Refused("its file is no longer in the state folder.") from None
        message["failures"] = 0
        return True

    def _post_outbox(self) -> None:
        for message in self.store.all("outbox"):
            try:
                if time.time() >= message["retry_at"] and self._post("outbox", message):
                    self.store.drop("outbox", message["key"])
            except TeamError as error:
                log.error(
                    "Teamwire could not post a %s as %s: %s", message["kind"], self.team.me, error
                )
                self.store.drop("outbox", message["key"])

    def _tend_sent(self) -> None:
        messages = [message for message in self.store.all("sent") if self._is_open(message)]
        due = [self._is_due(message) for message in messages]
        last_due = {message["to"]: index for index, message in enumerate(messages) if due[index]}
        stuck_peers = set()
        for index, message in enumerate(messages):
            # A repeat takes along the unconfirmed requests before it, so that the peer gets them in order.
            unconfirmed = (
                self._may_repeat(message)
                and not message.get("receipt")
                and self._idle_for(message, 0.5)
            )
            leads = unconfirmed and index < last_due.get(message["to"], -1)
            if (
                (due[index] or leads)
                and message["to"] not in stuck_peers
                and not self._send(message)
            ):
                stuck_peers.add(message["to"])

    def _send(self, message: Record) -> bool:
        unanswered = message.get("unanswered", 1 if message.get("posted") else 0)
        start_clock = {} if message.get("posted") else {"clock": time.time()}
        try:
            if not self._post("sent", message):
                return False
        except TeamError as error:
            if message["kind"] != "request":
                self.notices.announce(
                    f"I could not post my {message['kind']} for {message['to']}: {error}"
                )
                self.store.close(
                    "sent", message | {"posted": time.time()}
                )  # a repeat will still fetch it
                return True
            if not message.get("receipt"):
                self._give_up(message, f"It could not be posted: {error}")
                return True
            message["posted"] = time.time()  # the peer has it, so only this repeat is lost
        if message["kind"] == "request":
            self.store.save(
                "sent", message | start_clock | {"unanswered": unanswered + 1, "missing": False}
            )
        else:
            self.store.close("sent", message)
        return True

    # --- Repeats and deadlines ---

    def _is_open(self, message: Record) -> bool:
        """Close what is finished, keep the deadline's clock, and say whether the message still needs care."""
        if self.store.load("closed", message["key"]):  # written again by a sender that lost a race
            self.store.drop("sent", message["key"])
            return False
        if message["kind"] != "request":
            return True
        unconfirmable = (
            message["reply"] and message.get("posted") and not self._has_toolkit(message["to"])
        )
        if unconfirmable or self.store.find("inbox", result_key(message)):
            self.store.close("sent", message | {"outcome": "done"})
            return False
        if message.get("overdue"):
            return False
        held = message.get("receipt") in STOPPED and message.get("unanswered", 0) < 3
        stopped = self.guard.paused() or (
            held and message["receipt_at"] > self.guard.counters()["resumed"]
        )
        if stopped != message.get("stopped", False):
            message |= {
                "stopped": stopped,
                "clock": time.time(),
                "receipts": min(message.get("receipts", 0), 1),
            }
            self.store.save("sent", message)
        if not stopped and self._has_run_out(message):
            self._give_up(message, self._silence_of(message))
            return False
        return True

    def _deadline(self, request: Record) -> float:
        return float(request.get("clock") or request["at"]) + self.deadline_seconds

    def _has_run_out(self, request: Record) -> bool:
        """Past the deadline, the peer still gets a last call: I may have been the one who was down or asleep."""
        deadline = self._deadline(request)
        if time.time() <= deadline:
            return False
        if request.get("failures", 0) >= MOST_REPEATS or (
            request.get("posted") and not self._has_toolkit(request["to"])
        ):
            return True
        return bool(
            deadline - self.last_call_seconds
            <= request.get("posted", 0)
            <= time.time() - self.last_call_seconds
        )

    def _has_toolkit(self, peer: str) -> bool:
        return self.team.get(f"{peer}_TOOLKIT").lower() not in ("no", "false", "off", "0")

    def _may_repeat(self, message: Record) -> bool:
        repeatable = (
            message["kind"] == "request"
            and message.get("posted")
            and self._has_toolkit(message["to"])
        )
        return (
            bool(repeatable) and time.time() >= self._retry_at(message) and not self.guard.paused()
        )

    def _retry_at(self, message: Record) -> float:
        return float(
            message["retry_at"] if message.get("failures") or not message.get("posted") else 0
        )

    def _idle_for(self, request: Record, repeat_times: float) -> bool:
        return bool(time.time() >= request["posted"] + repeat_times * self.repeat_seconds)

    def _is_due(self, message: Record) -> bool:
        if not message.get("posted"):
            return time.time() >= self._retry_at(message)
        if not self._may_repeat(message):
            return False
        # A last call before the deadline fetches a lost result, or news of a hold, in time.
        last_call = self._deadline(message) - self.last_call_seconds
        if message.get("missing") or (
            not message.get("stopped") and message["posted"] < last_call <= time.time()
        ):
            return True
        if time.time() > last_call and not message.get("stopped"):
            return False
        if unanswered := message.get("unanswered", 1):
            return unanswered <= MOST_REPEATS and self._idle_for(message, 2 ** (unanswered - 1))
        return self._idle_for(message, 10 * 2 ** min(message["receipts"] - 1, 6))

    def _silence_of(self, request: Record) -> str:
        if not request.get("posted"):
            return "It could not be posted, because the chat service stayed out of reach."
        heard = (
            f"was last {request['receipt']}"
            if request.get("receipt")
            else "never confirmed it, and may be down"
        )
        return (
            f"No result in {self.deadline_seconds / 60:.3g} minutes: {request['to']} {heard}. "
            "A late result would still wake you, so do not send it again."
        )

    def _give_up(self, request: Record, reason: str) -> None:
        """Wake the asker with a failure. The request stays open, so that a late result still counts."""
        failure = {
            "kind": "overdue",
            "id": request["id"],
            "from": request["to"],
            "status": "failed",
            "channel": "",
        }
        with self.guard.locked():
            overdue_key = key_of("overdue", request["to"], self.team.me, request["id"])
            if not (
                self.store.find("inbox", overdue_key)
                or self.store.find("inbox", result_key(request))
            ):
                self.guard.admit(
                    failure | {"text": f"{reason} Tell the person, or ask another teammate."}
                )
            self.store.save("sent", request | {"overdue": time.time(), "waiting": False})

    def _flush_parts(self) -> None:
        """Nobody repeats a hand-written part, so after a wait the agent gets what came, and is told of the gaps."""
        for kept in self.store.all("parts"):
            if "kind" not in kept["header"] and time.time() > kept["at"] + 2 * self.repeat_seconds:
                total = kept["header"]["part"][1]
                gap = "[Part {} of {} never arrived. Ask for it if you need it.]"
                with self.guard.locked():
                    if current := self.store.load("parts", kept["key"]):
                        pieces = [
                            current["pieces"].get(str(n), gap.format(n, total))
                            for n in range(1, total + 1)
                        ]
                        self.guard.admit(current["header"] | {"text": "\n".join(pieces)})
                        self.store.drop("parts", kept["key"])
