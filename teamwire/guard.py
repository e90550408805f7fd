"""Judges one message."""

from __future__ import annotations

import contextlib
import json
import re
import time
from typing import Any, NamedTuple

from teamwire.core.errors import ConfigError
from teamwire.core.store import Record, UnwrittenStore
from teamwire.core.team import Team
from teamwire.core.text import digest
from teamwire.protocol.addressing import LONGEST_TEXT, blank_out
from teamwire.protocol.commands import TEAM_COMMAND, signature
from teamwire.protocol.courtesy import is_courtesy
from teamwire.protocol.envelope import PART, parse_envelope
from teamwire.protocol.records import key_of, result_key


class Incoming(NamedTuple):
    """A chat message, whatever the platform."""

    id: str
    chat: str
    topic: str
    sender: str
    is_bot: bool
    private: bool
    in_group: bool
    edited: bool
    text: str
    mentions: list[tuple[str, int, int]]  # teammate, start, end; none from code or links
    quoted: str  # the text of the team's message that this replies to
    files: list[Record]


class Verdict(NamedTuple):
    action: str  # wake, ignore or hold
    reason: str
    text: str = ""  # what the model should see
    about: Record | None = None  # the message as understood: its kind, id, task and so on
    speaker: str = ""  # teammate, person, bot (not ours), stranger or me


def text_of(node: object) -> str:
    """The words of a rich message, whose blocks nest strings, lists and objects."""
    if isinstance(node, dict):
        return "\n".join(
            filter(None, (text_of(node.get(part)) for part in ("text", "blocks", "items")))
        )
    if isinstance(node, list):
        return "".join(
            text_of(child) + "\n" * (isinstance(child, dict) and "paragraph" in child.values())
            for child in node
        )
    return node if isinstance(node, str) else ""


def addressees(message: Incoming) -> list[str]:
    """Whom a person speaks to: the first mention, any that opens a sentence, and those listed with them.

    In "@oak ask @pine", that is oak alone.
    """
    names, previous_end, previous_counts = [], 0, True
    for name, start, end in message.mentions:
        between = message.text[previous_end:start]
        listed = previous_counts and re.fullmatch(r"(?:[\s,&+/]|and)*", between)
        if previous_counts := bool(
            not previous_end or listed or between.rstrip(" -*").endswith((*".!?;。\n",))
        ):
            names.append(name)
        previous_end = end
    return names


def heading(item: Record, automatic: bool) -> str:
    """The line that tells the model what woke it."""
    peer, handoff = item["from"], item["id"]
    if item["kind"] == "person":
        return ""
    if item["kind"] != "request":
        outcome = "FAILED result" if item.get("status") == "failed" else "Result"
        asked = (
            json.dumps(item["asked"], ensure_ascii=False)
            if item.get("asked")
            else "not in your records"
        )
        return (
            f"[{outcome} from {peer} for your request {handoff} ({asked}). It is owed no reply.]\n"
        )
    if item.get("reply") == "no":
        return f"[Message {handoff} from your teammate {peer}, who wants no answer.]\n"
    if automatic and not item.get("untracked"):
        return f"[Request {handoff} from your teammate {peer}. Your final answer goes back as the result.]\n"
    return f"[Request {handoff} from your teammate {peer}. To answer, send {peer} --result {handoff}.]\n"


def words(value: object) -> str:
    """A field that should hold text, if anything."""
    if not isinstance(value, str | None) or len(value or "") > LONGEST_TEXT:
        raise ConfigError(
            f"A field is not text of up to {LONGEST_TEXT} characters. Pass the message as received."
        )
    return value or ""


def read_telegram(guard: Guard, raw: Record) -> Incoming | None:
    message = raw.get("message") or raw.get("edited_message") or raw
    if "update_id" in message:
        return None
    chat, author, group = (
        str(message["chat"]["id"]),
        message.get("from") or {},
        guard.team.group_id(),
    )
    text = words(
        message.get("text") or message.get("caption") or text_of(message.get("rich_message"))
    )
    # A group that becomes a supergroup gets a new id. Telegram says so once, and teammates in each header.
    told = (
        chat != group
        and str(author.get("id")) in guard.by_id
        and parse_envelope(text).get("moved") == group[1:]
    )
    moved_to = str(message.get("migrate_to_chat_id", chat))
    if moved_to != group and (told or group in (chat, str(message.get("migrate_from_chat_id")))):
        guard.store.save(
            "", {"key": f"moved{guard.team.get('TELEGRAM_GROUP_ID')}", "to": (group := moved_to)}
        )
    entities = (
        (message.get("entities") or message.get("caption_entities") or [])[:200]
        if "@" in text
        else []
    )
    found = (
        re.finditer(r"(?:(?<![\w/@])|(?<=^/)\w+)@(\w+)", blank_out(text, entities))
        if "@" in text
        else ()
    )
    mentions = [
        (guard.by_username[m[1].lower()], *m.span())
        for m in found
        if m[1].lower() in guard.by_username
    ]
    in_topic = message.get("is_topic_message") or message["chat"].get("is_forum", True)
    quoted = message.get("reply_to_message") or {}
    file = message.get("document") or (message.get("photo") or [None])[-1]
    return Incoming(
        id=str(int(message["message_id"])),
        chat=chat,
        topic=str(in_topic and message.get("message_thread_id") or 1),
        sender=str(author.get("id")),
        is_bot=bool(author.get("is_bot")),
        private=message["chat"].get("type") == "private",
        in_group=chat == group,
        edited="edited_message" in raw or "edit_date" in message,
        text=text,
        mentions=mentions,
        quoted=words(quoted.get("text"))
        if str(quoted.get("from", {}).get("id")) in guard.by_id
        else "",
        files=[{"name": words(file.get("file_name")), "id": words(file["file_id"])}]
        if file
        else [],
    )


def read_discord(guard: Guard, raw: Record) -> Incoming | None:
    if raw.get("t", "MESSAGE_CREATE") not in ("MESSAGE_CREATE", "MESSAGE_UPDATE"):
        return None
    message = raw.get("d", raw)
    author, text = message["author"], words(message.get("content"))
    found = re.finditer(r"(?<!\\)<@!?(\d+)>", blank_out(text))
    quoted = message.get("referenced_message") or {}
    return Incoming(
        id=str(int(message["id"])),
        chat=str(int(message["channel_id"])),
        topic=str(int(message["channel_id"])),
        sender=str(author["id"]),
        is_bot=bool(author.get("bot") or message.get("webhook_id")),
        private=message.get("channel_type") in (1, 3),
        in_group=message.get("channel_type") not in (1, 3),
        edited=raw.get("t") == "MESSAGE_UPDATE" or bool(message.get("edited_timestamp")),
        text=text,
        mentions=[(guard.by_id[m[1]], *m.span()) for m in found if m[1] in guard.by_id],
        quoted=words(quoted.get("content"))
        if str(quoted.get("author", {}).get("id")) in guard.by_id
        else "",
        files=[
            {"name": words(file["filename"]), "url": words(file["url"])}
            for file in message.get("attachments") or []
        ],
    )


class Guard:
    """Judges messages for one agent. With `queue`, what it admits waits on disk for a keeper to start the turn."""

    def __init__(self, team: Team, *, dry_run: bool = False, queue: bool = False) -> None:
        self.team, self.me, self.queue = team, team.me, queue
        self.store = UnwrittenStore(team.store.root) if dry_run else team.store
        self.by_id = {team.bot_id(name): name for name in team.names}
        self.people = (
            re.findall(r"\d+", team.need("TEAM_HUMANS", r"[\d\s,;]+"))
            if team.get("TEAM_HUMANS")
            else []
        )
        self.budget = team.task_budget
        self.hourly_cap = team.hourly_cap
        if team.platform == "discord":
            self.read, self.general, self.by_username = (
                read_discord,
                team.get("DISCORD_CHANNEL_ID"),
                {},
            )
        else:
            self.read, self.general = read_telegram, "1"
            named = [name for name in team.names if name == self.me or team.get(f"{name}_USERNAME")]
            self.by_username = {team.username(name).lower(): name for name in named}
        self.topic = team.topic(self.me)
        self.others_topics = {team.topic(name) for name in team.names if name != self.me}
        self.lock: Any = contextlib.nullcontext() if dry_run else None

    def locked(self) -> contextlib.AbstractContextManager[object]:
        if self.lock is None:
            from filelock import FileLock

            self.store.root.mkdir(parents=True, exist_ok=True)
            self.lock = FileLock(self.store.root / "guard.lock", timeout=20)
        return self.lock  # type: ignore[no-any-return]

    def check(self, raw: object, *, queue_people: bool = False) -> Verdict:
        """The verdict on one raw update or message. Raises ConfigError for what is neither.

        A person's message is left to the caller to deliver, unless `queue_people`.
        """
        try:
            message = self.read(self, raw)  # type: ignore[arg-type]
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError):
            raise ConfigError(
                f"This is not a {self.team.platform.title()} message. Pass it as received."
            ) from None
        if message is None:
            return Verdict("ignore", "not a message")
        peer = self.by_id.get(message.sender)
        if peer == self.me:
            return Verdict("ignore", "my own message", speaker="me")
        outsider = "bot" if message.is_bot and message.in_group else "stranger"
        speaker = "teammate" if peer else "person" if message.sender in self.people else outsider
        if speaker in ("bot", "stranger"):
            verdict = Verdict(
                "ignore", f"from {message.sender}, who is neither a teammate nor in TEAM_HUMANS"
            )
        elif message.edited:
            verdict = Verdict("ignore", "an edit")
        elif not (message.text or message.files) and self.team.platform == "discord":
            verdict = Verdict(
                "ignore",
                "blank; if all are, turn on the Message Content intent in the Developer Portal",
            )
        elif not (message.in_group or (message.private and not peer)):
            verdict = Verdict("ignore", "outside the team's group")
        else:
            verdict = (
                self.check_teammate(message, peer)
                if peer
                else self.check_person(message, queue_people)
            )
        return verdict._replace(speaker=speaker)

    def check_person(self, message: Incoming, queue_people: bool) -> Verdict:
        mark = digest(message.chat, message.id)
        about: Record = {
            "kind": "person",
            "id": f"m{message.id}",
            "task": mark[:8],
            "chat": message.chat,
        }
        about["channel"] = "" if message.private else message.topic
        command, quoted = TEAM_COMMAND.match(message.text), parse_envelope(message.quoted)
        answers_notice = (quoted.get("kind"), quoted.get("status")) == ("notice", "held")
        in_my_topic = message.topic == self.topic and not (
            self.topic in self.others_topics and message.mentions
        )
        if not (
            command
            or answers_notice
            or message.private
            or in_my_topic
            or self.me in addressees(message)
        ):
            self.renew_loose_task(about["task"])
            if any(name == self.me for name, _, _ in message.mentions):
                return Verdict("ignore", "about me, but said to another", about=about)
            return Verdict("ignore", "not in my topic, and no mention of me")
        with self.locked():
            if mark in self.seen():
                return Verdict("ignore", "a repeat", about=about)
            if command:
                verdict = self.obey((command[1] or "help").lower().replace("stop", "pause"), about)
            elif answers_notice:
                verdict = self.obey("release", about, quoted["task"])
            else:
                verdict = self.admit_person(
                    about | {"text": message.text, "files": message.files}, queue_people
                )
            self.remember(mark)
            return verdict

    def admit_person(self, about: Record, queue_people: bool) -> Verdict:
        item: Record = about | {"from": "person", "at": time.time()}
        item["key"] = key_of("person", "person", self.me, item["task"])
        if queue_people and not self.store.find("inbox", item["key"]):
            self.store.save("inbox", item | {"state": "queued", "held": "", "order": time.time()})
        self.renew_loose_task(item["task"])
        return Verdict("wake", "a person", "" if self.queue else self.begin_turn([item]), item)

    def check_teammate(self, message: Incoming, peer: str) -> Verdict:
        header = parse_envelope(message.text)
        kind, claimed, target = (
            header.get("kind"),
            header.get("from", peer),
            header.get("to", self.me),
        )
        if header.get("malformed") or (claimed != peer and (kind or claimed in self.team.names)):
            return Verdict("ignore", f"a forged or malformed header from {peer}")
        header |= {
            "from": peer,
            "channel": message.topic,
            "message_id": message.id,
            "files": message.files,
        }
        if kind == "control":
            return self.check_control(header)
        if kind == "notice":
            if header["status"] == "held":
                self.mark_told(header["task"])
            return Verdict("ignore", "a notice for people", about=header)
        if target != self.me and (kind or target in self.team.names):
            return Verdict("ignore", f"addressed to {target}")
        if not self.team.may_talk_to(peer):
            return Verdict("ignore", f"members talk only to the hub, {self.team.hub}")
        if kind in ("receipt", "probe", "echo"):
            return Verdict("ignore", f"a {kind}", about=header)
        if kind == "note":
            return self.keep_note(header)
        mine = [(start, end) for name, start, end in message.mentions if name == self.me]
        if not mine:
            return Verdict("ignore", "no explicit mention of me")
        in_common_ground = message.topic == self.general and self.general not in self.others_topics
        if self.topic and message.topic != self.topic and not in_common_ground:
            return Verdict("ignore", "in someone else's topic")
        if "to" not in header and not message.text[: mine[0][0]].strip():
            header["text"] = message.text[mine[0][1] :].lstrip(" ,:\n")
        if not kind and message.text.endswith(("▉", "▌")):
            return Verdict("ignore", "half-streamed")
        whole = not (header.get("part") or message.files or kind == "result")
        if whole and is_courtesy(
            header["text"].replace(message.text[slice(*mine[0])], ""), self.team.names
        ):
            return Verdict("ignore", "only courtesy or silence")
        with self.locked():
            return self.check_tracked(header) if kind else self.check_untracked(header)

    def check_control(self, header: Record) -> Verdict:
        verb, token = header["status"], self.team.get(f"{self.me}_BOT_TOKEN")
        if not token or signature(token, verb, header["id"]) not in header["text"]:
            return Verdict("ignore", "a forged control message")
        with self.locked():
            if digest(verb, header["id"]) in self.seen():
                return Verdict("ignore", "a repeat")
            verdict = self.obey(verb, {"id": header["id"], "quiet": True})
            self.remember(digest(verb, header["id"]))
            return verdict

    def check_tracked(self, header: Record) -> Verdict:
        header["key"] = key_of(header["kind"], header["from"], self.me, header["id"])
        known = self.store.find("inbox", header["key"])
        if known and known.get(
            "untracked"
        ):  # an aside was taken for the result, and this is the real one
            header["key"] += "_tracked"
            known = self.store.find("inbox", header["key"])
        if known:
            return Verdict("ignore", "a repeat", about=header | {"repeat": True})
        return self.add_part(header, header["key"], "") if "part" in header else self.admit(header)

    def check_untracked(self, header: Record) -> Verdict:
        """A hand-made message is known by its chat id, and briefly by its text: gateways do post twice."""
        peer, seen = header["from"], self.seen()
        by_id, by_text = (
            digest(header["channel"], header["message_id"]),
            digest(peer, header["text"], header["files"]),
        )
        last_asked = max((request["at"] for request in self.awaited(peer)), default=0)
        admitted = self.store.find(
            "inbox", key_of("request", peer, self.me, f"m{header['message_id']}")
        )
        if admitted or by_id in seen or seen.get(by_text, 0) > max(time.time() - 60, last_asked):
            return Verdict("ignore", "a repeat")
        if part := "part" not in header and PART.search(header["text"][:200]):
            text = header["text"][: part.start()] + header["text"][part.end() :]
            header |= {"part": [int(part[1]), int(part[2])], "text": text}
        if "part" in header and 1 <= header["part"][0] <= header["part"][1] <= 20:
            verdict = self.add_part(header, self.series_of(header), "\n")
        else:
            verdict = self.admit(header)
        self.remember(by_id, by_text)
        return verdict

    def series_of(self, header: Record) -> str:
        """Hand-written parts have no id. Each joins its sender's latest series that lacks its number."""
        number, total = header["part"]
        prefix = f"parts.{header['from']}.{total}."
        recent = (
            kept for kept in reversed(self.store.all("parts")) if kept["at"] > time.time() - 600
        )
        fitting = (
            kept["key"]
            for kept in recent
            if kept["key"].startswith(prefix) and str(number) not in kept["pieces"]
        )
        return str(next(fitting, prefix + header["message_id"]))

    def add_part(self, header: Record, key: str, joint: str) -> Verdict:
        number, total = header["part"]
        if not 1 <= number <= total <= 20:
            return Verdict("ignore", "a malformed part number")
        kept = self.store.load("parts", key) or {
            "key": key,
            "header": header,
            "pieces": {},
            "at": time.time(),
        }
        pieces = kept["pieces"] = kept["pieces"] | {str(number): header["text"]}
        if any(str(n) not in pieces for n in range(1, total + 1)):
            self.store.save("parts", kept)
            return Verdict("hold", f"part {number} of {total}; waiting for the rest")
        verdict = self.admit(
            header | {"text": joint.join(pieces[str(n)] for n in range(1, total + 1))}
        )
        self.store.drop("parts", key)
        return verdict

    def keep_note(self, header: Record) -> Verdict:
        key = key_of(
            "note", header["from"], self.me, f"{header['id']}{header.get('part', [''])[0]}"
        )
        with self.locked():
            if not self.store.find("notes", key):
                self.store.save("notes", header | {"key": key, "at": time.time()})
                for old in self.store.all("notes")[:-20]:  # they stay visible in the chat
                    self.store.drop("notes", old["key"])
        return Verdict("ignore", "a note, kept for my next turn")

    # --- Admitting and holding. Callers hold the lock. ---

    def counters(self) -> Record:
        fresh: Record = {
            "key": "guard",
            "order": 0.0,
            "resumed": 0.0,
            "tidied": 0.0,
            "loose": "loose",
            "wakes": [],
        }
        fresh |= {"tasks": {}, "told": {}, "turn": {}}
        stored = self.store.load("", "guard") or {}
        return fresh | {
            name: value for name, value in stored.items() if type(value) is type(fresh.get(name))
        }

    def mark_told(self, task: str) -> None:
        """People have heard that this task is held, from me or a teammate."""
        with self.locked():
            counters = self.counters()
            self.store.save(
                "",
                counters | {"told": dict([*counters["told"].items(), (task, time.time())][-200:])},
            )

    def seen(self) -> dict[str, float]:
        """When each recent message without an id of ours came. Apart from the counters, which every wake rewrites."""
        return dict((self.store.load("", "seen") or {}).get("marks", {}))

    def remember(self, *marks: str) -> None:
        seen = self.seen() | dict.fromkeys(marks, time.time())
        self.store.save("", {"key": "seen", "marks": dict(list(seen.items())[-200:])})

    def renew_loose_task(self, persons_task: str) -> None:
        """Untracked messages share one task, and so one budget, until a person speaks."""
        counters = self.counters()
        if counters["loose"] in counters["tasks"]:
            with self.locked():
                self.store.save("", self.counters() | {"loose": f"u{persons_task}"})

    def awaited(self, peer: str = "") -> list[Record]:
        """My requests that have no result yet, oldest first."""
        requests = [
            sent
            for sent in self.store.all("sent")
            if sent["kind"] == "request" and peer in ("", sent["to"])
        ]
        return [
            sent
            for sent in requests
            if not sent["reply"] and not self.store.find("inbox", result_key(sent))
        ]

    def admit(self, header: Record) -> Verdict:
        """Record a whole message as queued or held, tied to the request that it answers."""
        peer, counters = header["from"], self.counters()
        if "kind" not in header:
            reached = [
                sent
                for sent in self.awaited(peer)
                if sent.get("posted") or not sent.get("undelivered")
            ]
            oldest = min(reached, key=lambda sent: bool(sent.get("overdue")), default=None)
            fields = (
                {"kind": "result", "id": oldest["id"]}
                if oldest
                else {"kind": "request", "id": f"m{header['message_id']}"}
            )
            header = header | fields | {"untracked": True}
        item: Record = header | {"to": self.me, "at": time.time()}
        item.setdefault("key", key_of(item["kind"], peer, self.me, item["id"]))
        item |= {
            "task": header.get("task") or counters["loose"],
            "order": max(counters["order"] + 0.001, time.time()),
        }
        origin_id = header.get("parent", "") if item["kind"] == "request" else item["id"]
        origin = self.store.find("sent", key_of("request", self.me, peer, origin_id)) or {}
        item["session"] = origin.get("session")
        if origin and item["kind"] != "request":
            item |= {name: origin[name] for name in ("task", "serves", "channel")} | {
                "asked": origin["text"][:80]
            }
        held = self.reason_to_hold(counters, item["task"])
        self.store.save(
            "inbox", item := item | {"state": "held" if held else "queued", "held": held}
        )
        if origin and item["kind"] == "result":
            self.store.close("sent", origin | {"outcome": item.get("status") or "done"})
        self.store.save(
            "", self.counted(counters, [] if held else [item]) | {"order": item["order"]}
        )
        if held:
            reasons = {
                "pause": "the team is paused",
                "budget": "its task's budget is spent",
                "hourly": "hourly cap reached",
            }
            return Verdict("hold", f"{reasons[held]}; /team resume releases it", about=item)
        return Verdict(
            "wake",
            f"a {item['kind']} from {peer}",
            "" if self.queue else self.begin_turn([item]),
            item,
        )

    def reason_to_hold(self, counters: Record, task: str) -> str:
        if self.paused():
            return "pause"
        if counters["tasks"].get(task, 0) >= self.budget:
            return "budget"
        return (
            "hourly"
            if sum(wake > time.time() - 3600 for wake in counters["wakes"]) >= self.hourly_cap
            else ""
        )

    def counted(self, counters: Record, items: list[Record]) -> Record:
        tasks = dict(counters["tasks"])
        for item in items:
            tasks[item["task"]] = (
                tasks.pop(item["task"], 0) + 1
            )  # the busiest tasks stay last, and so are kept
        wakes = [wake for wake in counters["wakes"] if wake > time.time() - 3600] + [
            int(time.time())
        ] * len(items)
        return counters | {
            "tasks": dict(list(tasks.items())[-200:]),
            "wakes": wakes[-self.hourly_cap :],
        }

    def paused(self) -> bool:
        return self.store.path("", "paused").exists()

    def obey(self, verb: str, about: Record, task: str = "") -> Verdict:
        """Carry out pause, resume, or release: a reply to a notice, which frees its task and lifts no pause."""
        about, freed = about | {"kind": "command", "verb": verb}, []
        if verb == "pause":
            self.store.save("", {"key": "paused", "at": time.time()})
        elif verb == "resume":
            freed = self.release()
            self.store.drop("", "paused")
        elif verb == "release" and task and not self.paused():
            freed = self.release(task)
        about["released"] = [item["id"] for item in freed]
        if freed and not self.queue:
            return Verdict(
                "wake", f"resumed, releasing {len(freed)} held", self.begin_turn(freed), about
            )
        return Verdict("ignore", f"a team command: {verb}", about=about)

    def release(self, task: str = "") -> list[Record]:
        """Renew the limits and queue what is held: of one task, of the cap named `hourly`, or of all."""
        held = [item for item in self.store.all("inbox") if item["state"] == "held"]
        freed = [item for item in held if task in ("", item["task"], item["held"])]
        counters = self.counters()
        for by_task in "tasks", "told":
            counters[by_task] = {
                name: value for name, value in counters[by_task].items() if task not in ("", name)
            }
        self.store.save("", self.counted(counters | {"wakes": [], "resumed": time.time()}, freed))
        for item in freed:
            self.store.save("inbox", item | {"state": "queued", "held": ""})
        return freed

    # --- Turns ---

    def notes(self) -> str:
        """Teammates' notes since the last turn, each given out once."""
        notes = [
            note
            for note in self.store.all("notes")
            if note.get("fetched") or not (self.queue and note["files"])
        ]
        for note in notes:
            self.store.close("notes", note | {"text": note["text"][:200]})
        return "".join(
            f"[Note from {n['from']}, owed no reply]\n{n.get('remarks', '')}{n['text']}\n\n"
            for n in notes
        )

    def served_by(self, item: Record) -> str:
        """The key of the request that a turn woken by this item serves."""
        if item["kind"] == "request":
            return "" if item.get("reply") else str(item["key"])
        return str(item.get("serves") or "")

    def finish(self, item: Record) -> None:
        """After its turn, a request stays open until it is answered. All else is closed."""
        if item["kind"] == "request" and not (item.get("reply") or item.get("untracked")):
            self.store.save("inbox", item | {"state": "open"})
        else:
            self.close(item)

    def close(self, item: Record) -> None:
        self.store.close("inbox", item | {"state": "done", "text": item["text"][:200]})

    def owed(self) -> list[Record]:
        """What waits for a turn or for my result, in order. Closes what has been answered meanwhile."""
        waiting = []
        for item in self.store.all("inbox"):
            if item["state"] == "open" and self.store.find("sent", result_key(item)):
                self.close(item)
            else:
                waiting.append(item)
        return waiting

    def begin_turn(self, items: list[Record]) -> str:
        """With no keeper, a wake is the turn: the sender takes its task from here."""
        texts, counters = [], self.counters()
        for item in items:
            carried = "\n[The whole of it is in the message's file.]" * (
                item.get("body") in ("text", "zip")
            )
            texts.append(heading(item, automatic=False) + item["text"] + carried)
            if item["kind"] != "person":
                self.finish(item)
        serves = self.served_by(items[0]) if len(items) == 1 else ""
        turn = {"task": items[-1]["task"], "serves": serves, "channel": items[-1]["channel"]}
        if abs(time.time() - counters["tidied"]) > 60:
            counters["tidied"] = time.time()
            self.owed()
        self.store.save("", counters | {"turn": turn})
        return self.notes() + "\n\n".join(texts)
