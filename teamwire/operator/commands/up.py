"""`up`: apply what is out of date, get this machine's agents running, and keep them so."""

import argparse
import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from teamwire.core.errors import ConfigError, TeamError
from teamwire.core.files import make_folder, open_private
from teamwire.keeper.jobs import leave_turn
from teamwire.operator import locks, running, supervisor
from teamwire.operator.commands import apply, down, logs
from teamwire.operator.findings import Finding, fault
from teamwire.operator.hosts.interface import Runner
from teamwire.operator.hosts.registry import by_host, diagnose, host_of
from teamwire.operator.loading import load_team
from teamwire.operator.local_agents import LocalAgent
from teamwire.operator.running import say, show
from teamwire.operator.supervisor import Supervisor
from teamwire.operator.teamfile import Agent, TeamFile
from teamwire.operator.words import listed

MOST_CRASHES = 3  # before `up` stops waiting for a first start
LINES_OF_A_FAILURE = 10
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these agents")
    parser.add_argument(
        "--service",
        action="store_true",
        help="hand them to systemd or launchd, so that they outlive a logout and a reboot",
    )


def run(args: argparse.Namespace) -> int:
    leave_turn()
    team, platform = load_team(args.env)
    agents = running.chosen(team, args.names)
    for host, _ in by_host(agents):
        host.require_program()
    refuse_a_second_up(agents)
    for agent in [agent for agent in agents if diagnose(agent).is_run_by_hand]:
        say(f"{agent.name} is running already, as a listener.")
        agents.remove(agent)
    # Found before apply, whose new tokens a running process would take up by itself.
    left_out = [agent for agent in team.members if agent not in agents and not is_served(agent)]
    outcome = apply.carry_out(platform, apply.work_out(platform))
    for step in outcome.steps:
        report("To do", fault(step))
    keep_out(left_out)
    runners = running.runners_for(agents)
    refuse_obstacles(team, runners)
    say_who_is_left(agents, runners)
    with claimed(agents):
        warnings = {runner.service.install() for runner in runners if args.service}
        for runner in runners:
            prepare(team, runner, as_service=args.service)
        exit_code = Watch(team, runners).run()
    for warning in filter(None, warnings):
        report("Warning", warning)
        exit_code = 1
    return exit_code


def refuse_a_second_up(agents: list[Agent]) -> None:
    for agent in agents:
        process = running.up_process(agent)
        if process:
            raise ConfigError(
                f"`up` is already running for {agent.name} (process {process.pid}). Watch it with "
                "`setup_team.py logs -f`. To start afresh, run `setup_team.py down` first."
            )


@contextmanager
def claimed(agents: list[Agent]) -> Iterator[None]:
    with ExitStack() as stack:
        for agent in agents:
            lock = locks.claim(running.up_lock(agent))
            if not lock:
                raise ConfigError(f"Another `up` has just started for {agent.name}. Use that one.")
            locks.record_holder(stack.enter_context(lock), os.getpid())
        yield


def is_served(agent: Agent) -> bool:
    health = diagnose(agent)
    return health.is_served and not health.is_run_by_hand


def keep_out(agents: list[Agent]) -> None:
    """They may run elsewhere, so a process that is shared must not start their bots here."""
    for runner in running.runners_for(agents):
        for home in runner.homes:
            runner.exclude(home)


def say_who_is_left(agents: list[Agent], runners: list[Runner]) -> None:
    """Those whose host has no process that `up` could start."""
    covered = {home for runner in runners for home in runner.homes}
    for host, left in by_host(agent for agent in agents if agent.home not in covered):
        for step in host.steps_to_start(left):
            report("To do", fault(step))


def refuse_obstacles(team: TeamFile, runners: list[Runner]) -> None:
    obstacles = [
        f"{agent.name}: {problem.what} {problem.fix}"
        for runner in runners
        for agent in running.agents_of(team, runner)
        for problem in runner.obstacles(agent.home)
    ]
    if obstacles:
        advice = "Nothing was started. Put that right, and run `setup_team.py up` again."
        raise ConfigError("\n".join([*obstacles, advice]))


def prepare(team: TeamFile, runner: Runner, as_service: bool) -> None:
    """Stop a running process if it must be restarted, and tell it which agents to run."""
    agents = running.agents_of(team, runner)
    reasons = [reason for agent in agents for reason in reasons_to_restart(agent, runner)]
    if as_service and supervisor.is_alive(runner) and not runner.service.is_running():
        reasons.insert(0, "its service takes over")
    if reasons:
        others = runner.others()
        also = f" It also serves {listed(others)}, who will be away for a moment." if others else ""
        say(f"Restarting {runner.name}, since {reasons[0]}.{also}")
        supervisor.terminate(runner)
    elif supervisor.is_alive(runner):
        say(f"Using {runner.name}, which is running already.")
    for agent in agents:
        runner.include(agent.home, gated=diagnose(agent).is_gated)
    if runner.service.exists() and not runner.is_running():
        make_folder(runner.log_folder)
        open_private(supervisor.output_file(runner), "ab").close()  # systemd's would be open to all
        runner.service.start()
        say(f"Started {runner.name} as a service.")


def reasons_to_restart(agent: Agent, runner: Runner) -> Iterator[str]:
    started_at = runner.started_at()
    if started_at is None:
        return
    health = diagnose(agent)
    if health.standing == "frozen":
        yield f"{agent.name} is frozen"
    if health.local and is_outdated(health.local, started_at):
        yield f"{agent.name}'s code or settings have changed"
    if runner.needs_restart(agent.home, gated=health.is_gated):
        yield f"it cannot take up {agent.name} as it is"


def is_outdated(local: LocalAgent, started_at: float) -> bool:
    """A process keeps the code and settings that it has loaded, even for a stopped agent."""
    if local.keeper_runs():
        return bool(local.changed_since_start())
    return local.applied_at > started_at


def report(name: str, problem: Finding) -> None:
    for line in f"{name}: {problem.what} {problem.fix}".rstrip().split("\n"):
        say(line)


@dataclass
class Watched:
    """One agent, on its way up or at work."""

    agent: Agent
    runner: Runner
    is_up: bool = False

    def look(self) -> Finding | None:
        """What keeps it from being connected and gated. Says when that changes."""
        health = diagnose(self.agent)
        problem = self.runner.bring_up(health, say)
        if not problem and not self.is_up:
            say(f"{self.agent.name} is up: connected, with the {health.standing} gate.")
        if problem and self.is_up:
            say(f"{self.agent.name} is down. {problem.what}")
        self.is_up = not problem
        return problem


class Watch:
    """Waits for the agents, and then looks after those that have no service, until a signal."""

    def __init__(self, team: TeamFile, runners: list[Runner]) -> None:
        self._team = team
        self._stopping = False
        self._supervisors = {
            runner: Supervisor(runner, say) for runner in runners if not runner.service.exists()
        }
        self._watched = [
            Watched(agent, runner)
            for runner in runners
            for agent in running.agents_of(team, runner)
        ]

    def run(self) -> int:
        for number in STOP_SIGNALS:
            is_under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
            if not is_under_nohup:
                signal.signal(number, self._ask_to_stop)
        try:
            failures = self._wait_until_up()
            if failures == len(self._watched) or not self._supervisors:
                return 1 if failures else 0
            self._stay()
            return 0
        finally:
            self._stop()

    def _ask_to_stop(self, *_: object) -> None:
        self._stopping = True

    def _step(self) -> None:
        for each in self._supervisors.values():
            each.step()
        time.sleep(logs.POLL_SECONDS)

    def _wait_until_up(self) -> int:
        """Returns the number of agents that did not come up."""
        seconds = max((host_of(each.agent).start_seconds for each in self._watched), default=0)
        deadline = time.monotonic() + seconds
        waiting = list(self._watched)
        failures = 0
        while waiting and not self._stopping:
            self._step()
            for watched in list(waiting):
                problem = watched.look()
                has_hope = time.monotonic() < deadline and not self._keeps_crashing(watched.runner)
                if problem and problem.may_pass and has_hope:
                    continue
                waiting.remove(watched)
                if problem:
                    self._explain(watched, problem)
                    failures += 1
        if not failures and not waiting:
            say("All are up. `setup_team.py check --live` proves that they hear each other.")
        return failures

    def _keeps_crashing(self, runner: Runner) -> bool:
        return runner in self._supervisors and self._supervisors[runner].crashes >= MOST_CRASHES

    def _explain(self, watched: Watched, problem: Finding) -> None:
        if self._keeps_crashing(watched.runner):
            for log in logs.logs_of(self._team, [watched.runner]):
                for line in log.last_lines(LINES_OF_A_FAILURE):
                    show(line)
        report(f"{watched.agent.name} is not up", problem)

    def _stay(self) -> None:
        runners = list(dict.fromkeys(watched.runner for watched in self._watched))
        followed = logs.logs_of(self._team, runners)
        for log in followed:
            log.last_lines()  # only what comes after is shown
        if not self._stopping:
            say("Their logs follow. Ctrl+C or `setup_team.py down` ends this.")
        last_fault = ""
        while not self._stopping:
            self._step()
            try:
                for line in logs.new_lines(followed):
                    show(line)
                for watched in self._watched:
                    watched.look()
            except (TeamError, OSError) as error:  # a file in mid-edit must not stop the team
                if str(error) != last_fault:
                    say(f"Could not look at the agents, and will try again: {error}")
                last_fault = str(error)

    def _stop(self) -> None:
        ours = [runner for runner in self._supervisors if supervisor.started_by_up(runner)]
        for runner in self._supervisors:
            if runner not in ours and runner.is_running():
                say(f"Left {runner.name} running, since `up` did not start it.")
        down.stop_all(self._team, ours)
