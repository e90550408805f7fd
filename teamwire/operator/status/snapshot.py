"""The team at one moment, as the data that `status --json` prints and the view draws."""

import time
from collections import defaultdict
from pathlib import Path

from rate_limit import RateLimitError
from teamwire.core.errors import TeamError
from teamwire.core.settings import read_env
from teamwire.core.store import Record
from teamwire.hosts.setups import host_of
from teamwire.operator.state import GATED, standing_of
from teamwire.operator.status.handoffs import FINISHED, Handoff, in_tree_order, tasks_in
from teamwire.operator.status.ledger import Entry, Ledger
from teamwire.pacing.peeking import peek_at
from teamwire.pacing.queues import queue_for
from teamwire.setup.residents import Resident, find_resident
from teamwire.setup.teamfile import OWN_SETTINGS, Agent, TeamFile
from teamwire.setup.words import one_line

FORMAT = 1
RECENT_TASKS = 5
EXCERPT = 120


class Observer:
    def __init__(self, team: TeamFile, every_task: bool) -> None:
        self.team, self.every_task = team, every_task
        self._ledgers: dict[Path, Ledger] = {}

    def look(self) -> Record:
        agents, unseen, books, wakes = [], [], {}, defaultdict[str, Record](dict)
        for agent in self.team.agents:
            try:
                if not (resident := find_resident(agent) if agent.has_toolkit else None):
                    reason = (
                        "lives elsewhere, or has not run yet"
                        if agent.has_toolkit
                        else "runs without Teamwire"
                    )
                    unseen.append({"name": agent.name, "reason": reason})
                    continue
                books[agent.name] = self._entries(resident)
                counters = resident.store.load("", "guard") or {}
                agents.append(_describe_agent(agent, resident, counters))
                for task, count in counters.get("tasks", {}).items():
                    wakes[task][agent.name] = count
            except (TeamError, OSError) as error:
                unseen.append(
                    {"name": agent.name, "reason": one_line(f"cannot be read: {error}", 500)}
                )
        tasks = tasks_in(books, [agent["name"] for agent in agents if agent["paused"]])
        chosen = self._choose(tasks)
        return {
            "version": FORMAT,
            "at": time.time(),
            "paused": any(agent["paused"] for agent in agents),
            "agents": agents,
            "unseen": unseen,
            "pacers": self._pacers(),
            "tasks": [_describe_task(task, tasks[task], wakes[task]) for task in chosen],
            "older_tasks": len(tasks) - len(chosen),
        }

    def _entries(self, resident: Resident) -> dict[str, Entry]:
        ledger = self._ledgers.setdefault(resident.store.root, Ledger(resident.store))
        ledger.store = resident.store  # which notes what is damaged now
        return ledger.entries()

    def _choose(self, tasks: dict[str, list[Handoff]]) -> list[str]:
        """Unfinished tasks, then finished ones; of each, the latest first."""
        latest = sorted(tasks, key=lambda task: -max(handoff.last_at for handoff in tasks[task]))
        finished = {
            task: None
            for task in latest
            if all(handoff.state in FINISHED for handoff in tasks[task])
        }
        shown = list(finished)[: None if self.every_task else RECENT_TASKS]
        return [task for task in latest if task not in finished] + shown

    def _pacers(self) -> list[Record]:
        pacers: dict[str, Record] = {}
        for agent in self.team.members:
            try:
                own = agent.home / OWN_SETTINGS
                settings = (
                    read_env(own) if own.exists() else self.team.values | {"AGENT_NAME": agent.name}
                )
                queue = queue_for(settings)
            except (TeamError, RateLimitError):  # `check` explains such settings
                continue
            if queue and queue.name not in pacers:
                pacers[queue.name] = {"queue": queue.name, "agents": []}
                try:
                    status = peek_at(queue, settings.get("TEAM_REDIS_URL", ""))
                    pacers[queue.name] |= vars(status) | {"cause": one_line(status.cause, EXCERPT)}
                except RateLimitError as error:
                    pacers[queue.name]["problem"] = str(error)
            if queue:
                pacers[queue.name]["agents"].append(agent.name)
        return list(pacers.values())


def _describe_agent(agent: Agent, resident: Resident, counters: Record) -> Record:
    keeper, budget = standing_of(agent), int(resident.settings.number("TEAM_TASK_BUDGET", 60))
    turns = resident.store.all("turns") if keeper in GATED else []  # a crash leaves its turn behind
    return {
        "name": agent.name,
        "keeper": keeper if resident.has_had_keeper else "none",
        "paused": resident.paused,
        "host_paused": host_of(agent).pause(agent) is not None,
        "doing": [one_line(str(turn.get("about")), EXCERPT) for turn in turns],
        "task_budget": budget,
        "wakes_this_hour": sum(wake > time.time() - 3600 for wake in counters.get("wakes", [])),
        "hourly_cap": int(resident.settings.number("TEAM_HOURLY_CAP", max(120, 2 * budget))),
        "damaged": [str(path) for path in sorted(resident.store.damaged)],
    }


def _describe_task(task: str, handoffs: list[Handoff], wakes: Record) -> Record:
    states = {handoff.state for handoff in handoffs}
    rows = [_describe_handoff(handoff, depth) for depth, handoff in in_tree_order(handoffs)]
    outcome = [row["state"] for row in rows if not row["depth"]][
        -1
    ]  # a failure may have been made good since
    state = next((state for state in ("held", "overdue", "open") if state in states), outcome)
    return {
        "id": task,
        "state": state,
        "age": max(row["age"] for row in rows),
        "wakes": wakes,
        "handoffs": rows,
    }


def _describe_handoff(handoff: Handoff, depth: int) -> Record:
    request = handoff.request
    return {
        "id": request.id,
        "parent": request.flags.get("parent"),
        "depth": depth,
        "from": request.sender,
        "to": request.receiver,
        "state": handoff.state,
        "detail": handoff.detail,
        "age": max(0, int(time.time() - request.at)),
        "text": one_line(request.text, EXCERPT),
    }
