"""A seeded, simulated team: the real sender, guard and keeper, with faults and kills.

The network is hostile, and a kill may come between any two writes. Time is simulated and nothing
touches a socket. The agents' scripts are stateless: a job's text says what to do.
"""

import heapq
import itertools
import os
import random
import re
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

from teamwire import sender
from teamwire.agent import keeper
from teamwire.core.errors import NotDelivered, OutcomeUnknown
from teamwire.core.store import Store
from teamwire.demo.telegram import FakeTelegram
from teamwire.platforms.http import Answer, Http
from teamwire.platforms.interface import Downloader

PERSON = 42
STEP = 5  # simulated seconds


class Killed(BaseException):
    """The agent's process died here."""


class Agent:
    """One gateway: a keeper, and a host whose turns are scripted."""

    def __init__(self, world, name, bot):
        self.world, self.name, self.bot = world, name, bot
        self.keeper, self.running, self.back_at = None, None, 0

    def conversation_for(self, item):
        return keeper.Conversation("topic", None)

    def is_idle(self, conversation):
        return self.running is None

    def start(self, turn, item, text):
        self.world.record_start(self.name, item, text)
        self.running = (turn, item, self.world.now + self.world.random.choice([0, 0, 5, 20, 90]))
        return True

    def step(self, updates):
        if self.keeper is None:
            self.running, self.keeper = None, keeper.Keeper(self.world.env, self, self.name)
            self.keeper.recover()
        for update in updates:
            verdict = self.keeper.receive(update, queue_people=True)
            if verdict.speaker == "teammate" and verdict.action != "ignore":
                self.world.admitted[verdict.about["key"]] += 1
                self.world.counts["holds"] += verdict.action == "hold"
        self.keeper.run_turns()
        if self.running and self.world.now >= self.running[2]:
            turn, item, _ = self.running
            self.keeper.end_turn(turn, self.think(turn, item))
            self.running = None
        self.keeper.run_posts()

    def think(self, turn, item):
        """A job's name is its path, as in `job 7.1.0`, and decides its children and its answer."""
        if item["kind"] == "overdue" or item.get("status") == "failed":
            self.world.failures.append(item["text"])
        if item["kind"] in ("person", "request"):
            job = re.search(r"job (\S+)", item["text"])[1]
            plan = random.Random(f"{self.world.seed} {job}")
            children = plan.choice([0, 1, 1, 2, 3]) if job.count(".") < 3 else 0
            for number in range(max(children, item["kind"] == "person")):
                asks_back = item["kind"] == "request" and plan.random() < 0.25
                peer = (
                    item["from"]
                    if asks_back
                    else plan.choice([n for n in self.world.agents if n != self.name])
                )
                self.world.counts["questions back"] += asks_back
                self.world.asked[f"{job}.{number}"] = (self.name, peer)
                self.send(
                    turn,
                    peer,
                    f"job {job}.{number} " + plan.choice(["", "", "", "\tneeds a file"]),
                    "ask",
                )
            if item["kind"] == "request" and not children and plan.random() < 0.5:
                self.send(turn, item["from"], f"done {job}", "")
        elif item["kind"] == "result":
            self.world.answered[item["text"].removeprefix("done ")].add(
                (self.name, item["from"], item["asked"])
            )
        served = self.keeper.store.find("inbox", turn["serves"]) if turn["serves"] else None
        return "done " + re.search(r"job (\S+)", served["text"])[1] if served else "NO_REPLY"

    def send(self, turn, peer, text, kind):
        """As a model would: after a failure it may send again, or trust the keeper."""
        for _ in range(self.world.random.choice([1, 2])):
            try:
                return sender.send(self.keeper.team, peer, text, kind=kind, turn_id=turn["id"])
            except NotDelivered:
                self.world.counts["unconfirmed sends"] += 1
        return None


class World:
    def __init__(self, folder: Path, seed: int, size: int = 8):
        self.seed, self.random, self.now = seed, random.Random(seed), 1_800_000_000.0
        self.chat = FakeTelegram(posts_per_minute=20, clock=lambda: self.now)
        self.agents = {
            name: Agent(self, name, self.chat.add_bot(name))
            for name in (f"a{n}" for n in range(size))
        }
        self.topics = {name: self.chat.create_topic(name) for name in self.agents}
        lines = [f"TEAM_AGENTS={','.join(self.agents)}", f"TELEGRAM_GROUP_ID={self.chat.group_id}"]
        lines += [
            f"TEAM_HUMANS={PERSON}",
            "TEAM_TASK_BUDGET=6",
            "TEAM_HOURLY_CAP=500",
            "TEAM_DEADLINE_SECONDS=86400",
        ]
        for name, agent in self.agents.items():
            lines += [
                f"{name}_BOT_TOKEN={agent.bot.token}",
                f"{name}_USERNAME={agent.bot.username}",
            ]
            lines += [f"{name}_TOPIC_ID={self.topics[name]}"]
        self.env = folder / "agents.env"
        self.env.write_text("\n".join(lines))
        self.in_flight = {name: [] for name in self.agents}
        self.serial = itertools.count()
        self.asked, self.answered = {}, defaultdict(set)
        self.admitted, self.fresh_starts, self.counts = Counter(), Counter(), Counter()
        self.failures, self.seen_messages, self.resume_at = [], 0, None

    def record_start(self, name, item, text):
        self.counts["turns"] += 1
        if "may have started this before" in text:
            self.counts["turns run again"] += 1
        else:  # by text, so that one job under two ids counts twice
            self.fresh_starts[name, item["kind"], item["text"]] += 1

    # --- Faults ---

    def chance(self, odds, label):
        happens = self.random.random() < odds
        self.counts[label] += happens
        return happens

    def killable(self, write):
        def maybe_killed(*args, **kwargs):
            if self.chance(0.002, "kills"):
                raise Killed
            return write(*args, **kwargs)

        return maybe_killed

    def call(self, url, json=None, data=None, files=None):
        if self.chance(0.02, "no connection"):
            raise NotDelivered("could not connect.")
        if self.chance(0.02, "429s"):
            wait = self.random.choice([1, 5, 45])
            return Answer(429, {"ok": False, "parameters": {"retry_after": wait}})
        if self.chance(0.02, "5xx"):
            raise OutcomeUnknown("HTTP 502", 5)
        token, method = url.rpartition("/bot")[2].split("/")
        status, body = self.chat.call(token, method, json or data, files)
        self.counts["flood limit hits"] += status == 429
        if self.chance(0.02, "answers lost"):
            raise OutcomeUnknown("no answer", 5)
        return Answer(status, body)

    def sleep(self, seconds):
        self.now += seconds

    def arrivals(self, name):
        """Bots' messages are dropped, doubled and delayed. A person's only wait while down."""
        for update in self.chat.take_updates(self.agents[name].bot):
            from_bot = update["message"]["from"]["is_bot"]
            copies = (
                1
                if not from_bot
                else 0
                if self.chance(0.05, "drops")
                else 1 + self.chance(0.05, "duplicates")
            )
            for _ in range(copies):
                delay = (
                    self.random.uniform(0, 60) if from_bot and self.chance(0.1, "reordered") else 0
                )
                heapq.heappush(self.in_flight[name], (self.now + delay, next(self.serial), update))
        waiting = self.in_flight[name]
        while waiting and waiting[0][0] <= self.now:
            entry = waiting[0]
            if entry[2]["message"]["from"]["is_bot"]:
                yield heapq.heappop(waiting)[2]
            else:  # confirmed only once it has been handled
                yield entry[2]
                heapq.heappop(waiting)

    # --- Running ---

    def person_acts(self, wants_more):
        """Starts tasks and pauses now and then. Resumes only after a notice or its own pause."""
        new, self.seen_messages = self.chat.messages[self.seen_messages :], len(self.chat.messages)
        if not self.resume_at and any(
            "status held\nCONTENT:\nHeld" in message.get("text", "") for message in new
        ):
            self.resume_at = self.now + self.random.uniform(10, 300)
        if not self.resume_at and wants_more and self.chance(0.002, "pauses"):
            self.chat.say(PERSON, "/team pause")
            self.resume_at = self.now + self.random.uniform(10, 900)
        if self.resume_at and self.now >= self.resume_at:
            self.chat.say(PERSON, "/team resume")
            self.resume_at = None
        if wants_more and len(self.asked) - len(self.answered) < 40 and self.chance(0.5, "tasks"):
            topic = self.random.choice(list(self.topics.values()))
            self.chat.say(PERSON, f"job {self.counts['tasks']}", topic=topic)

    def step(self):
        self.now += STEP
        for agent in self.agents.values():
            if self.now >= agent.back_at:
                try:
                    agent.step(self.arrivals(agent.name))
                except Killed:
                    agent.keeper, agent.back_at = None, self.now + self.random.choice([5, 30, 200])

    def open_records(self):
        states = self.env.with_name("teamwire-state")
        return [path for folder in ("inbox", "sent") for path in states.glob(f"*/{folder}/*.json")]

    def run(self, handoffs):
        with ExitStack() as stack:
            replacements = [
                (time, "time", lambda: self.now),
                (time, "sleep", self.sleep),
                (os, "fsync", lambda descriptor: None),  # a kill is no power cut
                (os, "urandom", self.random.randbytes),
                (os, "replace", self.killable(os.replace)),
                (Store, "needs_lock", False),  # all agents take turns in one thread
                (Store, "drop", self.killable(Store.drop)),
                (Http, "post", lambda http, url, **options: self.call(url, **options)),
                (Downloader, "download", lambda _, file: self.chat.file_bytes(file["id"])),
            ]
            for owner, name, replacement in replacements:
                stack.enter_context(mock.patch.object(owner, name, replacement))
            progress, progress_at = None, self.now
            while self.now - progress_at < 6 * 3600:
                self.person_acts(wants_more=len(self.asked) < handoffs)
                self.step()
                if progress != self.counts["turns"]:
                    progress, progress_at = self.counts["turns"], self.now
                elif (
                    self.now - progress_at > 300
                    and len(self.asked) >= handoffs
                    and not self.open_records()
                ):
                    break
        return self.outcome()

    def outcome(self):
        """What went wrong. Every list is empty in a sound run."""
        heard = {
            job: {(me, peer, asked.split()[1]) for me, peer, asked in got}
            for job, got in self.answered.items()
        }
        return {
            "lost": [job for job in self.asked if job not in heard],
            "misrouted": [job for job in heard if heard[job] != {(*self.asked.get(job, ()), job)}],
            "admitted twice": [
                key for key, times in (self.admitted + self.fresh_starts).items() if times > 1
            ],
            "failed": self.failures,
            "deadlocked": [path.name for path in self.open_records()],
        }
