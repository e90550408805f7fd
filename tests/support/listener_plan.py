"""A seeded plan of work for real listeners, and what their commands' log must then show."""

import random
from collections import Counter, defaultdict
from typing import NamedTuple

BUDGET = 10  # wakes of one agent for one task. No task but a loop has that many handoffs


class Task(NamedTuple):
    job: str
    agent: str
    by_cron: bool
    handoffs: int


class Plan:
    """`jobs` tells `standins/scripted_command.py` what to do for each name.

    `long_jobs` holds the seconds that each slow task takes.
    """

    def __init__(self, seed, agents, handoffs, loops=0, long_jobs=()):
        self.random = random.Random(seed)
        self.agents = agents
        self.jobs = {}
        self.tasks = []
        self.orders = Counter()  # by sender, receiver and job
        self.loops = []
        for _ in range(loops):
            self.add_task(self.order_loop)
        for seconds in long_jobs:
            self.add_task(self.order_long_jobs, seconds)
        while self.orders.total() < handoffs:
            if len(self.tasks) % 3 == 2:
                self.add_task(self.order_from_cron, by_cron=True)
            else:
                self.add_task(self.order_work)

    def add_task(self, give_orders, *details, by_cron=False):
        name, agent = f"t{len(self.tasks)}", self.random.choice(self.agents)
        before = self.orders.total()
        self.jobs[name] = {"orders": give_orders(name, agent, *details)}
        self.tasks.append(Task(name, agent, by_cron, self.orders.total() - before))

    # --- Kinds of task ---

    def order_work(self, name, agent):
        """A tree of requests, and chores whose text is the same in every task."""
        orders = [self.request(f"{name}.{n}", agent) for n in range(self.random.randint(1, 2))]
        chore_worker = self.agents[self.agents.index(agent) - 1]
        if self.chance(0.6):
            self.jobs["reindex"] = {}
            orders.append(self.order(agent, chore_worker, "reindex", "--no-reply"))
        if self.chance(0.4):
            self.jobs["count"] = {"wants_result": True}
            orders.append(self.order(agent, chore_worker, "count", "--ask"))
        return orders

    def order_from_cron(self, name, agent):
        """It has no flag, so a sender that took it for a running turn's would make it a result."""
        self.jobs[f"{name}.0"] = {"wants_result": True}
        return [self.order(agent, self.peer_of(agent), f"{name}.0")]

    def order_loop(self, name, agent):
        loop = f"{name}.loop"
        self.jobs[loop] = {"loop": True, "in_background": True, "seconds": 0.2}
        self.loops.append(loop)
        return [{"to": self.peer_of(agent), "job": loop, "flags": ["--no-reply"], "kill": None}]

    def order_long_jobs(self, name, agent, seconds):
        """One in the background, one in its turn, and a short one that waits behind that."""
        slow = {"wants_result": True, "seconds": seconds}
        jobs = {
            f"{name}.0": slow | {"in_background": True, "sends_result": True, "kill": None},
            f"{name}.1": slow,
            f"{name}.2": {"wants_result": True},
        }
        self.jobs |= jobs
        worker = self.peer_of(agent)
        return [self.order(agent, worker, job, "--ask") for job in jobs]

    # --- Their parts ---

    def request(self, name, sender, serves=""):
        worker = self.peer_of(sender)
        job = {"wants_result": True, "serves": serves, "long_text": self.chance(0.15)}
        if self.chance(0.05):  # it gives a kill something to leave running
            job |= {"stubborn": True, "seconds": 2}
        if not serves and self.chance(0.5):
            children = [f"{name}.{n}" for n in range(self.random.randint(1, 2))]
            job["orders"] = [self.request(child, worker, serves=name) for child in children]
        elif self.chance(0.5):
            job |= {"sends_result": True, "kill": self.kill()}
            if self.chance(0.5):
                job |= {"in_background": True, "seconds": self.random.uniform(0.2, 2)}
        self.jobs[name] = job
        return self.order(sender, worker, name, "--ask")

    def order(self, sender, receiver, job, *flags):
        self.orders[sender, receiver, job] += 1
        return {"to": receiver, "job": job, "flags": flags, "kill": self.kill()}

    def kill(self):
        """When to kill a sender, if at all."""
        if not self.chance(0.15):
            return None
        after_post = self.chance(0.6)
        longest = 0.03 if after_post else 0.3
        return {"after_post": after_post, "seconds": self.random.uniform(0, longest)}

    def chance(self, odds):
        return self.random.random() < odds

    def peer_of(self, agent):
        return self.random.choice([name for name in self.agents if name != agent])


class Findings:
    """A plan held against the commands' log. It reads none of Teamwire's state."""

    def __init__(self, plan, log):
        self.plan = plan
        self.log = log
        self.turns = [entry for entry in log if entry["event"] == "turn"]
        self.requests = {}  # the job, by sender, receiver and id
        self.results = {}  # the same
        for turn in self.turns:
            if turn["kind"] == "request":
                self.requests[turn["peer"], turn["agent"], turn["id"]] = turn["job"]
            elif turn["kind"] == "result":
                self.results[turn["agent"], turn["peer"], turn["id"]] = turn["job"]
        self.arrived = Counter(
            (sender, receiver, job)
            for (sender, receiver, _), job in self.requests.items()
            if job not in plan.loops
        )

    def faults(self):
        """Every list is empty after a sound run."""
        return {
            "lost": self.lost(),
            "doubled": self.doubled(),
            "misrouted": self.misrouted(),
            "failed": [turn["opening"] for turn in self.turns if turn["kind"] == "failure"],
            "fragments run": [turn["opening"] for turn in self.turns if self.is_fragment(turn)],
            "two at once": [entry["agent"] for entry in self.entries("two at once")],
            "refused sends": self.entries("refused send"),
            "loops not held": [loop for loop, wakes in self.loop_wakes().items() if wakes > BUDGET],
        }

    def entries(self, event):
        return [entry for entry in self.log if entry["event"] == event]

    def lost(self):
        """What has not happened yet."""
        unanswered = [
            f"the result of {job}"
            for handoff, job in self.requests.items()
            if self.plan.jobs.get(job, {}).get("wants_result") and handoff not in self.results
        ]
        cut_short = [loop for loop, wakes in self.loop_wakes().items() if wakes < BUDGET]
        return [*(self.plan.orders - self.arrived), *unanswered, *cut_short]

    def doubled(self):
        """Work that came under two ids, or a second turn that was not told that it runs again."""
        doubled = [order for order in self.arrived - self.plan.orders if order in self.plan.orders]
        seen = set()
        for turn in self.turns:
            wake = turn["agent"], turn["kind"], turn["peer"], turn["id"], turn["job"]
            if wake in seen and not turn["again"]:
                doubled.append(wake)
            seen.add(wake)
        return doubled

    def misrouted(self):
        """Work that nobody ordered there, and results that answer another request or none."""
        unordered = [order for order in self.arrived if order not in self.plan.orders]
        wrong_kind = [
            turn["opening"]
            for turn in self.turns
            if (turn["kind"], turn["verb"]) in (("request", "done"), ("result", "job"))
        ]
        wrong_answers = [
            (*handoff, job)
            for handoff, job in self.results.items()
            if self.requests.get(handoff) != job
        ]
        return unordered + wrong_kind + wrong_answers

    def is_fragment(self, turn):
        return turn["kind"] != "failure" and not turn["whole"]

    def loop_wakes(self):
        """For each loop, how often it woke the agent that it woke most."""
        wakes = defaultdict(Counter)
        for (_, receiver, _), job in self.requests.items():
            wakes[job][receiver] += 1
        return {loop: max(wakes[loop].values(), default=0) for loop in self.plan.loops}
