"""The running `up`: it looks after the team's processes, and carries out each change."""

import os
import signal
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from teamwire.core.errors import ConfigError, TeamError
from teamwire.core.files import make_folder, open_private
from teamwire.operator import locks, running, supervisor
from teamwire.operator.commands import down, logs
from teamwire.operator.findings import Finding, fault
from teamwire.operator.handover import Wish, tray_beside, waiting_beside
from teamwire.operator.hosts.interface import Runner, Supervised
from teamwire.operator.hosts.registry import diagnose, host_of
from teamwire.operator.hosts.switchboard import Switchboard, problem_of
from teamwire.operator.idleness import IdleWait
from teamwire.operator.loading import load_team, platform_of
from teamwire.operator.local_agents import LocalAgent
from teamwire.operator.running import report, say
from teamwire.operator.supervisor import Supervisor
from teamwire.operator.teamfile import Agent, TeamFile
from teamwire.operator.words import listed
from teamwire.switchboard.lines import health_of

MOST_CRASHES = 3  # before `up` stops waiting for a start
LINES_OF_A_FAILURE = 10
SWITCHBOARD_SECONDS = 60
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def to_run(team: TeamFile, chosen: Sequence[Agent]) -> list[Agent]:
    """Not those whose listener a person started. One that changes its host only looks so."""
    moving = {agent.home for agent in running.those_who_left(team).members}
    return [agent for agent in chosen if agent.home in moving or not diagnose(agent).is_run_by_hand]


def reasons_to_restart(agent: Agent, runner: Runner) -> Iterator[str]:
    started_at = runner.started_at()
    if started_at is None:
        return
    health = diagnose(agent)
    if health.standing == "frozen":
        yield f"{agent.name} is frozen"
    if health.local and is_outdated(health.local, started_at):
        yield f"{agent.name}'s code or settings have changed"
    needs_no_bot = health.is_at_work and not agent.team.has_chat
    if not needs_no_bot and runner.needs_restart(agent.home, gated=health.is_gated):
        yield f"it cannot take up {agent.name} as it is"


def is_outdated(local: LocalAgent, started_at: float) -> bool:
    """A process keeps the code and settings that it has loaded, even for a stopped agent."""
    if local.keeper_runs():
        return bool(local.changed_since_start())
    return local.applied_at > started_at


def next_steps(team: TeamFile) -> Iterator[str]:
    if team.has_chat:
        yield f"To give a task, {platform_of(team).how_to_give_a_task()}."
        yield "`setup_team.py check --live` proves that they hear each other."


@dataclass
class Watched:
    """One agent, on its way up or at work."""

    agent: Agent
    runner: Runner
    is_up: bool = False
    due_by: float = 0  # while it is waited for

    def expect(self) -> None:
        self.is_up = False
        self.due_by = time.monotonic() + host_of(self.agent).start_seconds

    def look(self) -> Finding | None:
        """What keeps it from being connected and gated. Says when that changes."""
        health = diagnose(self.agent)
        problem = self.runner.bring_up(health, say)
        if not problem and not self.is_up:
            how = ", with only the fallback gate" if health.standing == "fallback" else ""
            say(f"{self.agent.name} is up{how}.")
        if problem and self.is_up:
            say(f"{self.agent.name} is down. {problem.what}")
        self.is_up = not problem
        return problem


@dataclass
class Change:
    """What is done in one go, once the agents that it touches are idle."""

    wait: IdleWait
    runners: list[Runner]  # to start, or to start again
    leaving: TeamFile | None = None
    switches_bots: bool = False  # between one for all, and one for each
    was_announced: bool = False


class Watch:
    """It ends on a signal, or once all is done and every process has a service."""

    def __init__(self, team: TeamFile) -> None:
        self._team = team
        self._names: set[str] | None = set()  # None stands for all
        self._as_service = False
        self._claims: dict[Path, IO[bytes]] = {}
        self._supervisors: dict[tuple[type, Path], Supervisor] = {}
        self._watched: list[Watched] = []
        self._changes: list[Change] = []
        self._logs: list[logs.Log] = []
        self._failures = 0
        self._is_done = False
        self._stopping = False

    def run(self, wish: Wish) -> int:
        for number in STOP_SIGNALS:
            is_under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
            if not is_under_nohup:
                signal.signal(number, self._ask_to_stop)
        try:
            self._take(self._team, wish)
            while not self._stopping and not self._is_settled():
                self._step()
            if self._changes and not (self._supervisors or self._stopping):
                self._go_on_in_background()
            elif self._changes or not 0 < len(self._watched) <= self._failures:
                self._stay()
                if self._supervisors:
                    return 0
            return 1 if self._failures or self._changes or not self._is_settled() else 0
        finally:
            self._stop()

    def _go_on_in_background(self) -> None:
        """The wait may outlast this shell, or be for the very turn that gave the command."""
        if child := os.fork():
            for lock in self._claims.values():
                locks.record_holder(lock, child)
            say(f"`up` waits in the background (process {child}). See `setup_team.py logs`.")
            self._changes = []
            return
        try:
            os.setsid()
            runner = self._watched[0].runner if self._watched else Switchboard(self._team)
            with open_private(supervisor.output_file(runner), "ab") as output:
                for stream in 0, 1, 2:
                    os.dup2(output.fileno(), stream)
            self._stay(shows_logs=False)
            self._stop()
        finally:
            os._exit(0)

    def _ask_to_stop(self, *_: object) -> None:
        self._stopping = True

    def _stay(self, shows_logs: bool = True) -> None:
        self._follow_logs()
        if self._supervisors and not self._stopping:
            say("Their logs follow. Ctrl+C or `setup_team.py down` ends this.")
        last_fault = ""
        while not self._stopping and (self._supervisors or self._changes or not self._is_settled()):
            try:
                self._step()
                for log in self._logs if shows_logs else []:
                    for line in log.in_brief(log.new_lines(), time.monotonic()):
                        running.show(line)
            except (TeamError, OSError) as error:  # a file in mid-edit must not stop the team
                if str(error) != last_fault or running.handovers:
                    self._fail(error)
                last_fault = str(error)

    def _fail(self, error: TeamError | OSError) -> None:
        report("`up` goes on, but this failed", fault(str(error)))
        self._failures += 1
        self._answer(getattr(error, "exit_code", TeamError.exit_code))

    def _step(self) -> None:
        time.sleep(logs.POLL_SECONDS)
        if handover := next((each for lock in self._claims for each in waiting_beside(lock)), None):
            running.handovers.append(handover)
            try:
                self._take(load_team(self._team.path)[0], handover.wish)
            except (TeamError, OSError) as error:
                self._fail(error)
            self._follow_logs()
        for each in self._supervisors.values():
            each.step()
        for change in list(self._changes):
            self._advance(change)
        for watched in self._watched:
            self._look_at(watched)
        if self._is_settled():
            if not (self._is_done or self._changes or self._failures):
                self._is_done = True
                self._sum_up()
            self._answer(1 if self._failures else 0)

    def _sum_up(self) -> None:
        """Behind one bot, an agent is connected even if nothing reads Telegram."""
        if self._team.bot_token and (problem := problem_of(self._team, health_of(self._team))):
            say(problem)
            self._failures += 1
        elif self._watched:
            for line in "", "All are up.", *next_steps(self._team), "":  # apart from the logs
                say(line)

    def _is_settled(self) -> bool:
        """Nothing is under way, but what waits for a busy agent."""
        is_starting = any(watched.due_by for watched in self._watched)
        return not is_starting and all(change.was_announced for change in self._changes)

    def _answer(self, exit_code: int) -> None:
        while running.handovers:
            running.handovers.pop().finish(exit_code)

    # --- Taking a change ---

    def _take(self, team: TeamFile, wish: Wish) -> None:
        """Start what can start, and plan the rest. It replaces every earlier plan."""
        names = {*self._names, *wish.names} if wish.names and self._names is not None else None
        left, switchboard = running.those_who_left(team), Switchboard(team)
        at_work = [agent for agent in team.members if diagnose(agent).keeper_runs]
        switches_bots = switchboard.is_wanted != switchboard.has_run
        also = at_work if switches_bots else []
        chosen = [one for one in team.members if names is None or one.name in names or one in also]
        agents = to_run(team, chosen)
        self._claim([*agents, *left.members])
        self._give_up_changes()
        self._team, self._names, self._failures, self._is_done = team, names, 0, False
        self._as_service |= wish.as_service
        runners = running.runners_for(agents)
        self._watched = [
            Watched(agent, runner)
            for runner in runners
            for agent in running.agents_of(team, runner)
        ]
        running.note_started(team, [*team.members, *left.members])
        if switchboard.is_wanted and not switches_bots:
            self._start_switchboard()
        moving = {agent.home for agent in left.members}
        later = []
        for runner in runners:
            if switches_bots or moving.intersection(runner.homes) or self._why_restart(runner):
                later.append(runner)
                continue
            if supervisor.is_alive(runner):
                say(f"Using {runner.name}, which is running already.")
            self._start(runner)
        # A teammate that has restarted would not hear one who is leaving, or is on the old bots.
        if left.members or switches_bots:
            self._plan(later, left, switches_bots)
        else:
            for runner in later:
                self._plan([runner])

    def _claim(self, agents: Sequence[Agent]) -> None:
        for agent in agents:
            path = running.up_lock(agent)
            if path not in self._claims:
                make_folder(tray_beside(path))
                lock = locks.claim(path)
                if not lock:
                    raise ConfigError(f"Another `up` has just started for {agent.name}. Try again.")
                self._claims[path] = lock
                locks.record_holder(lock, os.getpid())

    def _plan(
        self, runners: list[Runner], leaving: TeamFile | None = None, switches_bots: bool = False
    ) -> None:
        """A shared process may also run teammates whom this `up` was not asked for."""
        keys = {runner.key for runner in runners}
        whole = [each for each in running.runners_for(self._team.members) if each.key in keys]
        agents = [agent for runner in whole for agent in running.agents_of(self._team, runner)]
        by_home = {agent.home: agent for agent in [*agents, *(leaving.members if leaving else ())]}
        wait = IdleWait(list(by_home.values()), whole)
        self._changes.append(Change(wait, runners, leaving, switches_bots))

    def _why_restart(self, runner: Runner) -> str:
        if self._must_become_service(runner):
            return "its service takes over"
        agents = running.agents_of(self._team, runner)
        return next((why for agent in agents for why in reasons_to_restart(agent, runner)), "")

    def _must_become_service(self, process: Supervised) -> bool:
        is_meant = self._as_service or supervisor.started_by_up(process)
        is_unused = process.service.exists() and not process.service.is_running()
        return bool(is_meant and is_unused and supervisor.is_alive(process))

    def _give_up_changes(self) -> None:
        while self._changes:
            self._changes.pop().wait.give_up()

    # --- Carrying it out ---

    def _advance(self, change: Change) -> None:
        if change.wait.is_over():
            self._changes.remove(change)
            self._carry_out(change)
        elif change.wait.waits_for and not change.was_announced:
            change.was_announced = True
            self._announce(change)
            for runner in filter(supervisor.is_alive, change.runners):
                if not runner.service.exists():
                    self._supervise(runner)
                if not change.switches_bots:
                    self._include_newcomers(runner)

    def _announce(self, change: Change) -> None:
        steps = [f"stop {agent.name}" for agent in change.leaving.members] if change.leaving else []
        for runner in change.runners:
            steps.append(f"{'restart' if supervisor.is_alive(runner) else 'start'} {runner.name}")
        waits_for = listed(change.wait.waits_for)
        say(f"Waiting for {waits_for}. Then `up` will {listed(steps or ['switch bots'])}.")
        if all(each.was_announced for each in self._changes):
            say("That needs nothing more. To cut the work short, run `setup_team.py down`.")

    def _include_newcomers(self, runner: Runner) -> None:
        """A shared process can take them up before its restart."""
        for watched in self._watched:
            health = diagnose(watched.agent)
            is_new = watched.runner is runner and not (health.local and health.local.has_had_keeper)
            if is_new and not runner.needs_restart(watched.agent.home, gated=False):
                runner.include(watched.agent.home, gated=False)
                watched.expect()

    def _carry_out(self, change: Change) -> None:
        if change.leaving:
            self._let_go(change.leaving)
        switchboard = Switchboard(self._team)
        if change.switches_bots and not switchboard.is_wanted:
            self._end_switchboard(switchboard)  # first, or it would take messages for nobody
        restarting = []
        for runner in change.runners:
            if reason := self._why_restart(runner):
                others = runner.others()
                also = (
                    others and f" It also serves {listed(others)}, who will be away for a moment."
                )
                say(f"Restarting {runner.name}, since {reason}.{also or ''}")
                restarting.append(runner)
        with ThreadPoolExecutor() as pool:
            list(pool.map(supervisor.terminate, restarting))
        change.wait.give_up()
        if change.switches_bots and switchboard.is_wanted:  # its token may have been an agent's
            self._start_switchboard()
        are_alive = all(map(supervisor.is_alive, change.runners))
        for runner in change.runners:
            self._start(runner)
        if not are_alive:
            say("The agents can take a minute to connect.")

    def _let_go(self, left: TeamFile) -> None:
        staying = {watched.runner.key for watched in self._watched}
        to_stop = []
        for runner in running.runners_for(left.members):
            if runner.key in staying and all(map(runner.exclude, runner.homes)):
                say(f"Stopped {listed(agent.name for agent in running.agents_of(left, runner))}.")
                continue
            self._supervisors.pop(runner.key, None)
            if down.has_something_to_stop(runner):
                to_stop.append(runner)
            else:
                down.keep_stopped(runner)
        if not down.stop_all(left.members, to_stop):  # together, or the drains could run out
            self._failures += 1
        running.note_started(self._team, self._team.members)
        for path in self._claims.keys() - {running.up_lock(each.agent) for each in self._watched}:
            self._claims.pop(path).close()

    def _start(self, runner: Runner) -> None:
        for watched in self._watched:
            if watched.runner is runner:
                runner.include(watched.agent.home, gated=diagnose(watched.agent).is_at_work)
                watched.expect()
        self._keep_running(runner)

    def _keep_running(self, process: Supervised) -> None:
        if not process.service.exists():
            self._supervise(process).start_afresh()
            return
        self._supervisors.pop(process.key, None)
        if not process.is_running():
            make_folder(process.log_folder)
            open_private(supervisor.output_file(process), "ab").close()  # systemd's would be open
            process.service.start()
            say(f"Started {process.name} as a service.")

    def _supervise(self, process: Supervised) -> Supervisor:
        kept = self._supervisors.setdefault(process.key, Supervisor(process, say))
        kept.runner = process
        return kept

    # --- The switchboard ---

    def _end_switchboard(self, switchboard: Switchboard) -> None:
        self._supervisors.pop(switchboard.key, None)
        down.stop_switchboard(switchboard)
        switchboard.delete()

    def _start_switchboard(self) -> None:
        """It loses nothing by a restart, and so waits for nobody."""
        switchboard = Switchboard(self._team)
        if self._must_become_service(switchboard) or switchboard.has_old_code():
            supervisor.terminate(switchboard)
            switchboard.note_start()
        self._keep_running(switchboard)
        give_up_at = time.monotonic() + SWITCHBOARD_SECONDS
        while not self._stopping and not health_of(self._team):
            if self._keeps_crashing(switchboard) or time.monotonic() > give_up_at:
                self._show_last_words(switchboard)
                raise TeamError(
                    "The switchboard did not start. Put that right, and run `setup_team.py up`."
                )
            if switchboard.key in self._supervisors:
                self._supervisors[switchboard.key].step()
            time.sleep(locks.POLL_SECONDS)

    # --- Watching ---

    def _look_at(self, watched: Watched) -> None:
        is_due_a_change = any(watched.runner in change.runners for change in self._changes)
        if is_due_a_change and not watched.due_by:
            return
        problem = watched.look()
        is_crashing = self._keeps_crashing(watched.runner)
        has_hope = time.monotonic() < watched.due_by and not is_crashing
        if not watched.due_by or (problem and problem.may_pass and has_hope):
            return
        watched.due_by = 0
        if problem:
            if is_crashing:
                self._show_last_words(watched.runner)
            report(f"{watched.agent.name} is not up", problem)
            self._failures += 1

    def _keeps_crashing(self, process: Supervised) -> bool:
        kept = self._supervisors.get(process.key)
        return bool(kept and kept.crashes >= MOST_CRASHES)

    def _show_last_words(self, process: Supervised) -> None:
        for log in logs.logs_of(self._team, [process]):
            for line in log.last_lines(LINES_OF_A_FAILURE):
                running.tell(line)

    def _follow_logs(self) -> None:
        runners = dict.fromkeys(watched.runner for watched in self._watched)
        self._logs = logs.team_logs(self._team, runners)
        for log in self._logs:
            log.last_lines()  # only what comes after is shown

    def _stop(self) -> None:
        if self._changes:
            say("Some agents have not taken up the change. `setup_team.py up` goes on with it.")
        self._give_up_changes()
        supervised = [each.runner for each in self._supervisors.values()]
        runners = [each for each in supervised if isinstance(each, Runner)]
        ours = [runner for runner in runners if supervisor.started_by_up(runner)]
        for runner in runners:
            if runner not in ours and runner.is_running():
                say(f"Left {runner.name} running, since `up` did not start it.")
        down.stop_all(self._team.members, ours)
        switchboard = Switchboard(self._team)
        if switchboard.key in self._supervisors:
            if any(diagnose(agent).keeper_runs for agent in self._team.members):
                say(f"Left {switchboard.name} running, for the agents that still are.")
            else:
                down.stop_switchboard(switchboard)
        for lock in self._claims.values():
            lock.close()
