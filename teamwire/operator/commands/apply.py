"""`apply`: learn what the team file leaves out, check every home against its plan, then write."""

import argparse
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from teamwire.core.errors import ConfigError, NotDelivered, TeamError
from teamwire.core.files import make_folder, make_private
from teamwire.operator import notebook, renaming
from teamwire.operator.home import edits
from teamwire.operator.home.contents import plan_home
from teamwire.operator.home.drift import Drift, find_drift, other_team_of
from teamwire.operator.home.plan import RECORD, SetupRecord
from teamwire.operator.hosts.registry import by_host, diagnose, host_of, set_job
from teamwire.operator.invocation import as_typed
from teamwire.operator.loading import checked
from teamwire.operator.local_agents import find_local
from teamwire.operator.platforms.interface import PlatformSetup, Topic
from teamwire.operator.team_problems import read_team, team_problems
from teamwire.operator.teamfile import (
    LOCAL_AGENTS,
    OWN_SETTINGS,
    PEOPLE_TOPIC,
    USUAL_ROOT,
    Agent,
    TeamFile,
)

PARALLEL_CALLS = 8
TOPIC_TO_COME = "0"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="this machine's agents, if others live elsewhere"
    )
    parser.add_argument("--dry-run", action="store_true", help="show the changes and make none")
    parser.add_argument(
        "--replace-token",
        action="store_true",
        help="take over a home that runs another bot, or is in another team",
    )


class Changes(NamedTuple):
    """All that `apply` will do, worked out before any of it is done."""

    new_topics: list[Topic]
    new_homes: dict[Agent, Callable[[], None]]  # with what makes each
    drifts: dict[Agent, Drift]
    todo: list[str]  # what a person must do on the platform


class Outcome(NamedTuple):
    changed: list[Agent]
    steps: list[str]  # what only a person can do


def run(args: argparse.Namespace) -> int:
    team = read_team(args.env)
    if args.names:
        choose_local_agents(team, args.names)
    platform = checked(team)
    changes = work_out(platform, args.replace_token)
    if args.dry_run:
        preview(team, changes)
    else:
        show_steps(platform, carry_out(platform, changes))
    return 0


def choose_local_agents(team: TeamFile, names: list[str]) -> None:
    """An agent that is known to live here stays, so naming one never strands another."""
    named = [team.agent_named(name) for name in names]
    were_listed = bool(team.get(LOCAL_AGENTS))
    set_up_here = [agent for agent in team.members if (agent.home / RECORD).exists()]
    staying = [agent for agent in set_up_here if were_listed or diagnose(agent).has_run]
    local = [agent for agent in team.agents if agent in named or agent in staying]
    if any(agent.has_toolkit and agent not in local for agent in team.agents):
        team.change_later({LOCAL_AGENTS: ",".join(agent.name for agent in local)})
    elif were_listed:
        team.change_later({LOCAL_AGENTS: None})


def show_steps(platform: PlatformSetup, outcome: Outcome) -> None:
    steps = outcome.steps if outcome.changed else [*platform.manual_steps(), *outcome.steps]
    steps += steps_to_start(outcome.changed)
    if steps:
        print("\nWhat only a person can do:")
    for number, step in enumerate(steps, 1):
        print(f"  {number}. {as_typed(step)}")


def work_out(platform: PlatformSetup, replace_token: bool = False) -> Changes:
    """Writes nothing, and raises for whatever would stop the writing."""
    team = platform.team
    found, todo = survey(platform)
    if team.root != USUAL_ROOT:  # so that a shell with another HERMES_HOME finds the same homes
        found |= {one.key("HOME"): str(one.home) for one in team.members if not one.get("HOME")}
    team.change_later(found)
    renaming.refuse_while_running(team)
    team.refuse(team_problems(team))  # the ids just learnt may clash
    new_topics = platform.lacking_topics()
    if all(os.access(path, os.W_OK) for path in (team.path, team.path.resolve().parent)):
        new_topics += platform.lacking_people_topic()  # a team works without it
    new_homes = {one: make for one in team.members if (make := host_of(one).home_maker(one))}
    team.values.update({topic.key: TOPIC_TO_COME for topic in new_topics})
    drifts = {agent: inspect_home(platform, agent, replace_token) for agent in team.members}
    edits.check_writable(team.shared_dir)
    if team.unsaved or new_topics:
        edits.check_writable(team.path.resolve().parent)
    return Changes(new_topics, new_homes, drifts, todo)


def carry_out(platform: PlatformSetup, changes: Changes) -> Outcome:
    team = platform.team
    team.save()
    notebook.note_team(team.path)
    todo = [*changes.todo, *create_topics(platform, changes.new_topics)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda make: make(), changes.new_homes.values()))
    make_folder(team.shared_dir)
    close_to_others(team)
    has_new_bots = team.save_made_up_bots()

    changed = []
    jobs_changed = False
    for agent, drift in changes.drifts.items():
        if changes.new_topics or changes.new_homes or has_new_bots:
            drift = find_drift(plan_home(agent))
        renaming.bring_state_up_to_date(agent)
        write_home(agent, drift)
        job_change = set_job(agent)
        report(agent, drift, job_change, dry_run=False)
        if drift.edits:
            changed.append(agent)
        jobs_changed |= bool(job_change)
    for agent in team.agents:
        if agent.has_toolkit and agent.lives_elsewhere:
            print(f"{agent.name}: lives elsewhere, since {LOCAL_AGENTS} does not name it")
    if changed or jobs_changed:
        print(f"Deliverables go in {team.shared_dir}.")
    else:
        print("Nothing to change.")
    reminders = platform.manual_steps() if changed else []
    return Outcome(changed, [*reminders, *todo, *faults_to_fix(platform)])


def create_topics(platform: PlatformSetup, topics: list[Topic]) -> Iterator[str]:
    """Yields what is left to a person. A team works without the people's topic."""
    team = platform.team
    for topic in topics:
        del team.values[topic.key]  # it was TOPIC_TO_COME
        try:
            team.remember({topic.key: platform.create_topic(topic)})
        except TeamError as error:
            if topic.key != PEOPLE_TOPIC:
                raise
            yield f"People have no topic of their own yet. {error}"
            continue
        print(f"Created topic {team.get(topic.key)} for {topic.title}.")
        if topic.key == PEOPLE_TOPIC and team.get(LOCAL_AGENTS):
            line = f"{topic.key}={team.people_topic}"
            yield f"Put {line} in the team file of each other machine, and apply it there."


def close_to_others(team: TeamFile) -> None:
    """What we made, which an earlier release left open. The user's own folders stay as they are."""
    ours = list(team.shared_dir.glob("task_*.md"))
    if not team.get("TEAM_SHARED_DIR"):
        ours.append(team.shared_dir)
    for agent in team.members:
        ours += [agent.home / name for name in SetupRecord.read(agent.home).created]
        for pattern in "logs/teamwire-*", "scripts/teamwire-state":
            ours += agent.home.glob(pattern)
    for path in ours:
        make_private(path)


def write_home(agent: Agent, drift: Drift) -> None:
    edits.carry_out(drift)
    needs_restart = any(edit.kind != "soul" for edit in drift.edits)
    local = find_local(agent) if needs_restart else None
    if local:
        local.note_apply()


def survey(platform: PlatformSetup) -> tuple[dict[str, str], list[str]]:
    """What the platform knows better than the team file, and what a person must still do there."""
    team = platform.team
    try:
        with ThreadPoolExecutor(PARALLEL_CALLS) as pool:
            bots = list(pool.map(platform.survey, team.with_tokens))
        platform.check_bots(bots)
    except NotDelivered as error:
        if not is_complete(platform):
            raise
        ids = {agent: platform.bot_id_in(agent.token) or agent.bot_id for agent in team.with_tokens}
        found = {one.key("BOT_ID"): bot_id for one, bot_id in ids.items() if bot_id != one.bot_id}
        return found, [f"Run apply again later to have the bots checked. {error}"]
    found = {}
    if platform.chat_id != team.get(platform.chat_key):  # which is a link or a name
        found[platform.chat_key] = platform.chat_id
    for agent, bot in zip(team.with_tokens, bots, strict=True):
        if bot.id != agent.bot_id:
            found[agent.key("BOT_ID")] = bot.id
        if bot.username != agent.username:
            found[agent.key("USERNAME")] = bot.username
    return found, [step for bot in bots for step in bot.todo]


def is_complete(platform: PlatformSetup) -> bool:
    """Whether the team file, with the ids that its tokens carry, is enough to go on."""
    team = platform.team
    has_chat = team.get(platform.chat_key).lstrip("-").isdigit()
    has_ids = all(agent.bot_id or platform.bot_id_in(agent.token) for agent in team.agents)
    has_usernames = not platform.needs_usernames or all(agent.username for agent in team.agents)
    return has_chat and has_ids and has_usernames and not platform.lacking_topics()


def inspect_home(platform: PlatformSetup, agent: Agent, replace_token: bool) -> Drift:
    host = host_of(agent)
    written = [(agent.home / name).resolve() for name in (OWN_SETTINGS, *host.own_files.settings)]
    if agent.team.path.resolve() in written:
        raise ConfigError(
            f"apply would write over the team file, {agent.team.path}. Move it out of {agent.home}."
        )
    edits.check_writable(agent.home)
    set_job(agent, dry_run=True)  # refuses a broken jobs file
    drift = find_drift(plan_home(agent))
    for folder in {(agent.home / edit.name).parent for edit in drift.edits}:
        edits.check_writable(folder)
    if not replace_token:
        refuse_another_team(agent)
        host.refuse_another_bot(platform, agent)
    return drift


def refuse_another_team(agent: Agent) -> None:
    other = other_team_of(agent)
    if other:
        raise ConfigError(
            f"Nothing was changed: {agent.home} belongs to the team in {other}, which would lose "
            f"it. To give {agent.name} a home of its own, set {agent.key('HOME')}. To move it to "
            "this team, take it out of that file, or run `setup_team.py apply --replace-token`."
        )


def preview(team: TeamFile, changes: Changes) -> None:
    for key, value in team.unsaved.items():
        print(f"Would write {key}={value or ''} in {team.path}.")
    for topic in changes.new_topics:
        print(f"Would create a topic for {topic.title} (its id is shown below as {TOPIC_TO_COME}).")
    for agent in changes.new_homes:
        print(f"Would create the {agent.host.title()} profile {agent.home.name}.")
    if not team.shared_dir.exists():
        print(f"Would create {team.shared_dir} for deliverables.")
    for agent, drift in changes.drifts.items():
        report(agent, drift, set_job(agent, dry_run=True), dry_run=True)
    print("This was a dry run: nothing was changed.")


def report(agent: Agent, drift: Drift, job_change: str, dry_run: bool) -> None:
    verb = "up to date in"
    if drift.edits or job_change:
        verb = "would change" if dry_run else "set up"
    print(f"{agent.name}: {verb} {agent.home}")
    for line in edits.describe(drift, in_full=dry_run):
        print(line)
    print(job_change, end="")


def faults_to_fix(platform: PlatformSetup) -> Iterator[str]:
    if platform.team.has_chat and not platform.team.humans:
        advice = "Put your user id in TEAM_HUMANS and apply again, or nobody will heed you."
        yield f"{advice} {platform.humans_help}"
    for host, agents in by_host(platform.team.members):
        yield from (f"{each.what} {each.fix}" for each in host.ignored_instructions(agents))


def steps_to_start(changed: list[Agent]) -> Iterator[str]:
    for host, agents in by_host(changed):
        yield from host.steps_to_start(agents)
    if changed:
        live = " --live" if changed[0].team.has_chat else ""
        yield f"Then see that all is well: `setup_team.py check{live}`"
