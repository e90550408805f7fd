"""People's tasks on real Hermes, while gateways are stopped and killed and all else fails.

It is judged from the model's log of calls and from the chat, and reads none of Teamwire's state.
The seed fixes the tasks and the odds, but not the timing.
"""

import random
import re
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import dataclass

from tests.support.listener_run import FaultyDiscord, FaultyTelegram
from tests.support.standins.discord_gateway import DiscordGateway
from tests.support.standins.model import HttpError, ToolCall
from tests.support.teams import PERSON, HermesTeam

ROLES = {"oak": "dispatcher", "pine": "programmer", "elm": "tester"}
KINDS = ["alone", "handoff", "handoff", "two steps", "question", "cancel"]
MOST_OPEN = 6  # tasks, past which the person waits
PATIENCE = 240  # seconds with no model call, after which what is missing is lost
LINGER = 5  # seconds with no call at the end, in which a double would show
AGAIN = "may have started this before"


@dataclass
class Task:
    number: int
    kind: str
    agent: str
    message: dict | None = None  # as the person posted it
    cancel_at: float | None = None
    is_cancelled: bool = False
    is_answered: bool = False  # its question


def message_of(call):
    """What woke the turn: the verb and the task's number, and all that came before them."""
    *before, last = call.last_user.splitlines() or [""]
    found = re.search(r"\b(task|work|made|check|checked|answer) (\d+)\b", last)
    return (found[1], int(found[2]), "\n".join([*before, last[: found.start()]])) if found else None


class Run:
    def __init__(self, folder, platform, tasks, restarts, odds, seed=1):
        self.folder, self.platform, self.odds = folder, platform, odds
        self.random = random.Random(seed)
        self.tasks = [self.new_task(number) for number in range(tasks)]
        self.restart_after = sorted(self.random.choices(range(1, tasks), k=restarts))
        (folder / "posted").mkdir()
        faulty = FaultyTelegram if platform == "telegram" else FaultyDiscord
        self.chat = faulty(seed, 0, folder / "posted")
        self.counts = self.chat.counts
        self.restarted_at = 0

    def new_task(self, number):
        kind = KINDS[number % len(KINDS)]
        return Task(number, kind, self.random.choice(list(ROLES)) if kind == "alone" else "oak")

    # --- The model ---

    def answer(self, call):
        if self.chat.chance("failed model calls"):
            return HttpError(self.random.choice([429, 500]), {"Retry-After": "1"})
        time.sleep(self.random.uniform(0, 0.6))
        if not (call.tools and (message := message_of(call))):
            return "NO_REPLY"
        verb, number, before = message
        kind = self.tasks[number].kind
        if verb == "task" and kind != "alone":
            return self.send(call, before, "pine", f"work {number}")
        if verb == "work" and kind == "question":
            return self.send(call, before, "person", f"question {number}")
        if verb == "made" and kind == "two steps":
            return self.send(call, before, "elm", f"check {number}")
        done = {"work": "made", "answer": "made", "check": "checked"}.get(verb, "report")
        return f"{done} {number}"

    def send(self, call, before, peer, text):
        """In other words each time, so that only being told keeps it from ordering twice."""
        was_sent = re.search(rf'Do not send again: .*"{text}\b', before)
        if call.tool_results or was_sent:
            return "NO_REPLY"
        words = f"{text} as of call {len(self.team.model.calls)}"
        return ToolCall("send_to_agent", {"peer": peer, "text": words, "kind": "ask"})

    # --- The person, and the machine ---

    def run(self):
        """What went wrong, by kind. Every list is empty after a sound run."""
        with ExitStack() as stack:
            stack.enter_context(self.chat)
            if self.platform == "discord":
                stack.enter_context(DiscordGateway(self.chat))
            settings = {
                "TEAM_HUB": "oak",
                "TEAM_HOURLY_CAP": 100_000,
                "TEAM_POSTS_PER_MINUTE": 100_000,
                "TEAM_REPEAT_SECONDS": 6,
                "TEAM_DEADLINE_SECONDS": 600,
            }
            self.team = HermesTeam(self.folder, stack, self.chat, self.answer, ROLES, **settings)
            self.team.start()
            self.chat.odds = self.odds
            self.work()
            return self.faults()

    def work(self):
        calls, moved_at = 0, time.monotonic()
        while (quiet_for := time.monotonic() - moved_at) < PATIENCE:
            if calls != len(self.team.model.calls):
                calls, moved_at = len(self.team.model.calls), time.monotonic()
            given = [task for task in self.tasks if task.message]
            if self.restart_after and len(given) >= self.restart_after[0] and self.may_restart():
                self.restart_after.pop(0)
                self.restart()
            elif quiet_for > LINGER and self.is_finished():
                return
            self.person_acts(MOST_OPEN)
            time.sleep(self.random.uniform(0, 0.5))

    def is_finished(self):
        has_begun_all = self.tasks[-1].message and not self.restart_after
        return has_begun_all and not (self.unreported() or self.wrong_cards())

    def may_restart(self):
        """A turn that is cut short four times rightly fails, so one that runs again is spared."""
        latest = {call.agent: call for call in self.team.model.calls}
        runs_again = [call for call in latest.values() if AGAIN in call.last_user]
        is_over = all(call.answer and time.monotonic() > call.at + 3 for call in runs_again)
        return is_over and time.monotonic() > self.restarted_at + 5

    def restart(self):
        time.sleep(self.random.uniform(0, 1.5))
        gateway = self.team.gateways[self.random.choice(["oak", "oak", "pine", "elm"])]
        how = self.random.choice(["kill", "kill", "stop"])
        self.counts[f"{how}s"] += 1
        getattr(gateway, how)()
        for _ in range(self.random.randint(0, 3)):
            self.person_acts(2 * MOST_OPEN)
        gateway.start()
        if self.random.random() < 0.2:  # perhaps while it catches up
            time.sleep(self.random.uniform(3, 12))
            self.counts["kills while starting"] += 1
            gateway.kill()
            gateway.start()
        self.person_acts(2 * MOST_OPEN)
        gateway.wait_ready()
        self.restarted_at = time.monotonic()

    def person_acts(self, most_open):
        for task in self.tasks:
            if task.cancel_at and not task.is_cancelled and time.monotonic() > task.cancel_at:
                task.is_cancelled = True
                self.counts["cancels"] += 1
                self.chat.say(PERSON, "/team cancel", reply_to=task.message)
        for number, post in self.posts(r"\bquestion (\d+) as of.*Reply to answer"):
            if not self.tasks[number].is_answered:
                self.tasks[number].is_answered = True
                self.counts["questions"] += 1
                self.chat.say(PERSON, f"answer {number}", reply_to=post)
        task = next((task for task in self.tasks if not task.message), None)
        if task and len(self.unreported()) < most_open:
            text = f"task {task.number}"
            if self.team.topics:
                task.message = self.team.say(text, to=task.agent)
            else:
                task.message = self.chat.say(PERSON, f"<@{self.team.bots[task.agent].id}> {text}")
            if task.kind == "cancel":
                task.cancel_at = time.monotonic() + self.random.uniform(0, 8)

    # --- Judging ---

    def posts(self, pattern):
        """The task's number and the post, for each of the bots' that matches."""
        for post in list(self.chat.messages):
            author = post.get("from") or post["author"]
            text = (post.get("text") or post.get("content") or "").replace("\\", "")
            if str(author["id"]) != str(PERSON) and (found := re.search(pattern, text, re.S)):
                yield int(found[1]), post

    def unreported(self):
        reported = {number for number, _ in self.posts(r"\Areport (\d+)\Z")}
        given = [task for task in self.tasks if task.message and not task.is_cancelled]
        return [task.number for task in given if task.number not in reported]

    def wrong_cards(self):
        """A card whose post got no answer is posted again, so only the last counts."""
        cards = {n: p.get("text") or p["content"] for n, p in self.posts(r"\A\W task (\d+)\n")}
        with_handoff = {number for number, _ in self.posts(r"REF: request .*CONTENT:\nwork (\d+)")}
        return [
            (number, cards.get(number))
            for number in with_handoff
            if not cards.get(number, "").startswith(
                ("🚫", "✅") if self.tasks[number].is_cancelled else "✅"
            )
        ]

    def faults(self):
        turns = [(call, m) for call in self.team.model.turns if (m := message_of(call))]
        fresh, ids, order = Counter(), defaultdict(set), defaultdict(list)
        for call, (verb, number, before) in turns:
            self.counts["turns run again"] += AGAIN in before
            fresh[verb, number] += AGAIN not in before
            ids[verb, number].update(re.findall(r"\[Request (\w+) from", before)[-1:])
            if verb == "task" and number not in order[call.agent]:
                order[call.agent].append(number)
        had_turn = {number for numbers in order.values() for number in numbers}
        wanted = [task.number for task in self.tasks if not task.is_cancelled]
        # A turn that is cancelled before its first call leaves its words, and then word of that.
        seen = {
            int(number)
            for call, _ in turns
            for number in re.findall(r"\btask (\d+)$", call.last_user, re.M)
            if f'Earlier, "task {number}" was cancelled' not in call.last_user
        }
        reports = Counter(number for number, _ in self.posts(r"\Areport (\d+)\Z"))
        self.counts["reports posted twice"] = sum(times > 1 for times in reports.values())
        return {
            "lost": sorted({*self.unreported(), *(n for n in wanted if n not in had_turn)}),
            "merged": sorted(seen - had_turn),
            "out of order": [agent for agent, each in order.items() if each != sorted(each)],
            "run twice untold": [message for message, times in fresh.items() if times > 1],
            "ordered twice": [
                key for key in ids if key[0] in ("work", "check") and len(ids[key]) > 1
            ],
            "failed": [
                call.last_user for call in self.team.model.turns if "FAILED" in call.last_user
            ]
            + [text for text in self.team.posts() if re.search("could not|gave up", text)],
            "wrong cards": self.wrong_cards(),
        }
