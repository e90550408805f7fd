"""The team at one moment, as the data that `status --json` prints and the view draws."""

import time
from pathlib import Path

from rate_limit import Queue, RateLimitError
from teamwire.agent.faults import lasting_faults
from teamwire.core.errors import ConfigError, TeamError
from teamwire.core.settings import read_env
from teamwire.core.store import Record, Store
from teamwire.hosts.setups import host_of
from teamwire.journal import Journal
from teamwire.operator.state import GATED, standing_of
from teamwire.operator.status.boards import Boards, add_handoffs
from teamwire.operator.status.handoffs import Handoff, tasks_in
from teamwire.operator.status.history import history_of
from teamwire.operator.status.messages import MessageReader, Messages
from teamwire.operator.status.tasks import EXCERPT, choose_tasks, describe_task
from teamwire.pacing.peeking import peek_at
from teamwire.pacing.queues import queue_for
from teamwire.protocol.budgets import HOUR, wakes_within
from teamwire.protocol.records import Counters
from teamwire.setup.residents import Resident, find_resident
from teamwire.setup.teamfile import OWN_SETTINGS, Agent, TeamFile
from teamwire.setup.words import one_line

FORMAT = 1


class Observer:
    def __init__(self, team: TeamFile, every_task: bool, only_task: str = "") -> None:
        self.team = team
        self.every_task = every_task
        self.only_task = only_task.lower()
        self._readers: dict[Path, MessageReader] = {}  # by the folder of an agent's store

    def look(self) -> Record:
        agents = []
        unseen = []
        messages: dict[str, Messages] = {}
        counters: dict[str, Counters] = {}
        stores: list[Store] = []
        for agent in self.team.agents:
            if not agent.has_toolkit:
                unseen.append({"name": agent.name, "reason": "runs without Teamwire"})
                continue
            if agent.lives_elsewhere:
                unseen.append({"name": agent.name, "reason": "lives elsewhere"})
                continue
            try:
                resident = find_resident(agent)
                if not resident:
                    reason = "lives elsewhere, or has not run yet"
                    unseen.append({"name": agent.name, "reason": reason})
                    continue
                messages[agent.name] = self._read_messages(resident)
                own_counters = Journal(resident.store).counters()
                agents.append(_describe_agent(agent, resident, own_counters))
                counters[agent.name] = own_counters
                stores.append(resident.store)
            except (TeamError, OSError) as error:
                reason = one_line(f"cannot be read: {error}", 500)
                unseen.append({"name": agent.name, "reason": reason})
        paused = [agent["name"] for agent in agents if agent["paused"]]
        tasks = tasks_in(messages, paused)
        boards = Boards(stores)
        boards.add_overheard(tasks)
        chosen = choose_tasks(tasks, self.every_task)
        if self.only_task:
            chosen = [self._only_one(tasks, boards)]
        described = [
            describe_task(task, tasks[task], counters, boards.find(task)) for task in chosen
        ]
        if self.only_task:
            described[0]["history"] = history_of(self.only_task, messages, boards)
        return {
            "version": FORMAT,
            "at": time.time(),
            "paused": bool(paused),
            "agents": agents,
            "unseen": unseen,
            "pacers": self._pacers(),
            "tasks": described,
            "older_tasks": len(tasks) - len(chosen),
        }

    def _only_one(self, tasks: dict[str, list[Handoff]], boards: Boards) -> str:
        if task := boards.find(self.only_task):
            add_handoffs(tasks, task)
        if self.only_task not in tasks:
            raise ConfigError(
                f"No task {one_line(self.only_task, 40)!r} is on record here. "
                "`setup_team.py status --all` lists them."
            )
        return self.only_task

    def _read_messages(self, resident: Resident) -> Messages:
        store = resident.store
        reader = self._readers.setdefault(store.root, MessageReader(resident.agent.name))
        return reader.read(store)

    def _pacers(self) -> list[Record]:
        pacers: dict[str, Record] = {}
        for agent in self.team.members:
            try:
                settings = _settings_of(agent)
                queue = queue_for(settings)
            except (TeamError, RateLimitError):  # `check` explains such settings
                continue
            if not queue:
                continue
            if queue.name not in pacers:
                state = _describe_queue(queue, settings.get("TEAM_REDIS_URL", ""))
                pacers[queue.name] = {"queue": queue.name, "agents": [], **state}
            pacers[queue.name]["agents"].append(agent.name)
        return list(pacers.values())


def _settings_of(agent: Agent) -> dict[str, str]:
    own = agent.home / OWN_SETTINGS
    if own.exists():
        return read_env(own)
    return agent.team.values | {"AGENT_NAME": agent.name}


def _describe_queue(queue: Queue, redis_url: str) -> Record:
    try:
        status = peek_at(queue, redis_url)
    except RateLimitError as error:
        return {"problem": str(error)}
    holds = [vars(hold) | {"cause": one_line(hold.cause, EXCERPT)} for hold in status.holds]
    return vars(status) | {"cause": one_line(status.cause, EXCERPT), "holds": holds}


def _describe_agent(agent: Agent, resident: Resident, counters: Counters) -> Record:
    keeper = standing_of(agent)
    turns = resident.store.all("turns") if keeper in GATED else []  # a crash leaves its turn behind
    faults = lasting_faults(resident.store.root) if keeper in GATED else []
    return {
        "name": agent.name,
        "keeper": keeper if resident.has_had_keeper else "none",
        "paused": resident.paused,
        "host_paused": host_of(agent).pause(agent) is not None,
        "doing": [one_line(str(turn.get("about")), EXCERPT) for turn in turns],
        "stuck": [one_line(fault, EXCERPT) for fault in faults],
        "task_budget": resident.settings.task_budget,
        "wakes_this_hour": len(wakes_within(counters, HOUR, time.time())),
        "hourly_cap": resident.settings.hourly_cap,
        "damaged": [str(path) for path in sorted(resident.store.damaged)],
    }
