"""`down`: stop this team's agents on this machine, and nobody else's. Uses no network."""

import argparse
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

from teamwire.operator import running, supervisor
from teamwire.operator.home.plan import RECORD
from teamwire.operator.hosts.interface import Runner, Supervised
from teamwire.operator.hosts.registry import diagnose
from teamwire.operator.hosts.switchboard import Switchboard
from teamwire.operator.hosts.systemd import use_own_session
from teamwire.operator.locks import GRACE_SECONDS
from teamwire.operator.running import say
from teamwire.operator.team_problems import read_own_team
from teamwire.operator.teamfile import Agent
from teamwire.operator.words import listed

KEEPER_SECONDS = 15


def run(args: argparse.Namespace) -> int:
    use_own_session()
    team = read_own_team(args.env)
    agents = [*team.members, *running.those_who_left(team).members]
    every_runner, switchboard = running.runners_for(agents), Switchboard(team)
    runners = list(filter(has_something_to_stop, every_runner))
    was_running = runners or supervisor.is_alive(switchboard)
    ups = running.ups_of(team)
    for process in ups:
        process.end(2 * GRACE_SECONDS)  # first, or it would start them again
        say(f"Stopped `up` (process {process.pid}).")
    all_stopped = stop_all(agents, runners)
    for runner in set(every_runner) - set(runners):
        keep_stopped(runner)
    stop_switchboard(switchboard)
    running.note_started(team, [])
    listeners = [agent.name for agent in team.members if diagnose(agent).is_run_by_hand]
    if listeners:
        say(f"Left running: {listed(listeners)}. Stop each `listen` where it was started.")
    elif not ups and not was_running:
        say("Nothing of this team is running here. Start it with `setup_team.py up`.")
    return 0 if all_stopped else 1


def stop_switchboard(switchboard: Switchboard) -> None:
    if supervisor.is_alive(switchboard) or switchboard.service.exists():
        stop_whole(switchboard)


def stop_whole(runner: Supervised) -> None:
    if runner.service.exists():
        runner.service.remove()
        say(f"Removed the service of {runner.name}. `setup_team.py up --service` puts it back.")
    supervisor.terminate(runner)
    say(f"Stopped {runner.name}.")


def has_something_to_stop(runner: Runner) -> bool:
    is_not_ours = runner.others() or not supervisor.started_by_up(runner)
    if is_not_ours and not any(map(runner.includes, runner.homes)):
        return False
    return supervisor.is_alive(runner) or runner.service.exists()


def keep_stopped(runner: Runner) -> None:
    """Something else may start it, as `hermes chat` starts a gateway."""
    for home in runner.homes:
        if (home / RECORD).exists() and runner.includes(home):
            runner.exclude(home)


def stop_all(agents: Sequence[Agent], runners: Sequence[Runner]) -> bool:
    with ThreadPoolExecutor() as pool:  # the context has the command's name, for `say`
        stops = [pool.submit(copy_context().run, stop, agents, runner) for runner in runners]
    return all(each.result() for each in stops)


def stop(agents: Sequence[Agent], runner: Runner) -> bool:
    agents = [agent for agent in agents if agent.home in runner.homes]
    others = runner.others()
    if not others:
        stop_whole(runner)
        keep_stopped(runner)
        return True
    left = [agent.name for agent in agents if not runner.exclude(agent.home)]
    stopped = [agent.name for agent in agents if agent.name not in left]
    if stopped:
        wait_for_keepers([agent for agent in agents if agent.name in stopped])
        say(f"Stopped {listed(stopped)}. For {listed(others)}, {runner.name} goes on.")
    if left:
        say(f"Could not stop {listed(left)} alone: {runner.name} serves {listed(others)} too.")
    process = supervisor.started_by_up(runner)
    if process:
        say(f"Nothing restarts it if it dies. To stop it for all, run `kill {process.pid}`.")
    elif left:
        say("To stop it for all, stop it where it was started.")
    return not left


def wait_for_keepers(agents: Sequence[Agent]) -> None:
    """In a process that goes on, each ends a moment after its bot, and `rename` needs that."""
    give_up_at = time.monotonic() + KEEPER_SECONDS
    while time.monotonic() < give_up_at:
        if not any(each.keeper_runs and not each.is_run_by_hand for each in map(diagnose, agents)):
            return
        time.sleep(0.1)
