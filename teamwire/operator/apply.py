"""`apply`: learn what the team file leaves out, check every home against its plan, and only then write."""

import argparse
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from teamwire.core.errors import ConfigError
from teamwire.hosts.hermes import homes, problems
from teamwire.hosts.hermes.gateways import Gateway
from teamwire.operator import edits, hermes, mailbox
from teamwire.operator.chat import Platform, Unreachable
from teamwire.operator.documents import EnvDocument
from teamwire.operator.drift import Drift, find_drift
from teamwire.operator.hermes import ENV, SOUL
from teamwire.operator.invocation import as_typed
from teamwire.operator.plan import plan_home
from teamwire.operator.platforms import load_team
from teamwire.operator.record import Record
from teamwire.operator.soul_scan import blocked_souls
from teamwire.operator.state import note_change
from teamwire.operator.teamfile import OWN_SETTINGS, Agent, TeamFile, team_problems
from teamwire.operator.words import listed

PARALLEL_CALLS = 8
TOPIC_TO_COME = "0"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="show the changes and make none")
    parser.add_argument(
        "--replace-token",
        action="store_true",
        help="take over a home that runs another bot; remove gives it back",
    )


class Outcome(NamedTuple):
    changed: list[Agent]
    steps: list[str]  # what only a person can do


def run(args: argparse.Namespace) -> int:
    team, platform = load_team(args.env)
    outcome = bring_up_to_date(team, platform, args.dry_run, args.replace_token)
    if args.dry_run:
        return 0
    steps = outcome.steps if outcome.changed else [*platform.manual_steps(), *outcome.steps]
    print("\nWhat only a person can do:")
    for number, step in enumerate([*steps, *steps_to_start(outcome.changed)], 1):
        print(f"  {number}. {as_typed(step)}")
    return 0


def bring_up_to_date(
    team: TeamFile, platform: Platform, dry_run: bool = False, replace_token: bool = False
) -> Outcome:
    found, todo = survey(team, platform)
    team.values.update(found)
    team.refuse(list(team_problems(team)))  # the ids just learnt may clash
    new_topics = platform.lacking_topics()
    new_profiles = [agent for agent in team.members if hermes.needs_profile(agent)]
    team.values.update({agent.key("TOPIC_ID"): TOPIC_TO_COME for agent in new_topics})
    drifts = [inspect_home(platform, agent, replace_token) for agent in team.members]
    edits.check_writable(team.shared_dir)
    if found or new_topics:
        edits.check_writable(team.path.resolve().parent)
    if dry_run:
        preview(team, found, new_topics, new_profiles, drifts)
        return Outcome([], [])

    team.remember(found)
    for agent in new_topics:
        team.remember({agent.key("TOPIC_ID"): platform.create_topic(agent)})
        print(f"Created topic {agent.topic_id} for {agent.name}.")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(hermes.create_profile, [agent.home for agent in new_profiles]))
    team.shared_dir.mkdir(parents=True, exist_ok=True)
    changed, job_changes = [], ""
    for agent, drift in zip(team.members, drifts, strict=True):
        if new_topics or new_profiles:
            drift = find_drift(plan_home(platform, agent))
        edits.carry_out(drift)
        if any(edit.name != SOUL for edit in drift.edits):
            note_change(agent)
        job_change = mailbox.set_job(agent.home, mailbox.job_for(agent))
        report(agent, drift, job_change, dry_run=False)
        changed += [agent] if drift.edits else []
        job_changes += job_change
    print(
        f"Deliverables go in {team.shared_dir}." if changed or job_changes else "Nothing to change."
    )
    reminders = platform.manual_steps() if changed else []
    return Outcome(changed, [*reminders, *todo, *faults_to_fix(team, platform)])


def survey(team: TeamFile, platform: Platform) -> tuple[dict[str, str], list[str]]:
    """What the platform knows better than the team file does, and what a person must still do there."""
    try:
        with ThreadPoolExecutor(PARALLEL_CALLS) as pool:
            bots = list(pool.map(platform.survey, team.members))
    except Unreachable as error:
        if not is_complete(team, platform):
            raise
        ids = {agent.key("BOT_ID"): platform.bot_id_in(agent.token) for agent in team.members}
        found = {key: bot_id for key, bot_id in ids.items() if bot_id and bot_id != team.get(key)}
        return found, [f"Run apply again later to have the bots checked. {error}"]
    platform.check_bots(bots)
    found = (
        {platform.chat_key: platform.chat_id}
        if platform.chat_id != team.get(platform.chat_key)
        else {}
    )
    for agent, bot in zip(team.members, bots, strict=True):
        if bot.id != agent.bot_id:
            found[agent.key("BOT_ID")] = bot.id
        if bot.username != agent.username:
            found[agent.key("USERNAME")] = bot.username
    return found, [step for bot in bots for step in bot.todo]


def is_complete(team: TeamFile, platform: Platform) -> bool:
    """Whether the team file, with the ids that its tokens carry, is enough to go on."""
    return (
        team.get(platform.chat_key).lstrip("-").isdigit()
        and not platform.lacking_topics()
        and all(agent.bot_id or platform.bot_id_in(agent.token) for agent in team.agents)
        and (not platform.needs_usernames or all(agent.username for agent in team.agents))
    )


def inspect_home(platform: Platform, agent: Agent, replace_token: bool) -> Drift:
    if agent.team.path.resolve() in ((agent.home / name).resolve() for name in (OWN_SETTINGS, ENV)):
        raise ConfigError(
            f"apply would write over the team file, {agent.team.path}. Move it out of {agent.home}."
        )
    edits.check_writable(agent.home)
    mailbox.set_job(agent.home, mailbox.job_for(agent), dry_run=True)  # refuses a broken jobs file
    drift = find_drift(plan_home(platform, agent))
    for folder in {(agent.home / edit.name).parent for edit in drift.edits}:
        edits.check_writable(folder)
    if not replace_token:
        refuse_another_bot(platform, agent)
    return drift


def refuse_another_bot(platform: Platform, agent: Agent) -> None:
    """A home runs one bot, so replacing its token would silence a bot that someone may rely on."""
    token = EnvDocument(agent.home / ENV).get((hermes.token_key(platform),))
    record = Record.read(agent.home)
    if record.team_file == str(agent.team.path) and any(
        token == ours.after for ours in record.changes.get(ENV, [])
    ):
        return
    present = platform.bot_id_in(token or "")
    if present and present not in (member.bot_id for member in agent.team.members):
        raise ConfigError(
            f"Nothing was changed: {agent.home} already runs another bot (id {present}), which would go silent. "
            f"To keep that bot as {agent.name}, copy its token from {ENV} there to {agent.key('BOT_TOKEN')}. "
            f"To leave that home alone, set {agent.key('HOME')}. "
            "To switch bots, run `setup_team.py apply --replace-token`."
        )


def preview(
    team: TeamFile,
    found: dict[str, str],
    topics: list[Agent],
    profiles: list[Agent],
    drifts: list[Drift],
) -> None:
    for key, value in found.items():
        print(f"Would write {key}={value} in {team.path}.")
    for agent in topics:
        print(f"Would create a topic for {agent.name} (its id is shown below as {TOPIC_TO_COME}).")
    for agent in profiles:
        print(f"Would create the Hermes profile {agent.home.name}.")
    if not team.shared_dir.exists():
        print(f"Would create {team.shared_dir} for deliverables.")
    for agent, drift in zip(team.members, drifts, strict=True):
        report(
            agent,
            drift,
            mailbox.set_job(agent.home, mailbox.job_for(agent), dry_run=True),
            dry_run=True,
        )
    print("This was a dry run: nothing was changed.")


def report(agent: Agent, drift: Drift, job_change: str, dry_run: bool) -> None:
    verb = "would change" if dry_run else "set up"
    print(f"{agent.name}: {verb if drift.edits or job_change else 'up to date in'} {agent.home}")
    for line in edits.describe(drift, in_full=dry_run):
        print(line)
    print(job_change, end="")


def faults_to_fix(team: TeamFile, platform: Platform) -> Iterator[str]:
    if not team.humans:
        advice = "Put your user id in TEAM_HUMANS and apply again, or nobody will heed you."
        yield f"{advice} {platform.humans_help}"
    yield from blocked_souls(team.members)


def steps_to_start(changed: list[Agent]) -> Iterator[str]:
    if not changed:
        return
    gateways = {agent: Gateway.responsible_for(agent.home) for agent in changed}
    for agent, gateway in gateways.items():
        for problem in problems.plugin_obstacles(agent.home, gateway):
            yield f"{agent.name}: {problem.what} {problem.fix}"
    lacking = [agent.home for agent in changed if not homes.has_model(agent.home)]
    if not hermes.command():
        yield (
            "Hermes is not on PATH. If the agents run on it, put it there and run "
            "`setup_team.py up`. Any other agent can use its home's scripts/ folder, and "
            "skills/teamwire/SKILL.md there teaches it how."
        )
    elif lacking:
        commands = "".join(homes.typed(home, "model") for home in lacking)
        yield f"Give each new profile a model:{commands}"
    running = [agent.name for agent, gateway in gateways.items() if gateway]
    if running:
        yield (
            f"A gateway is running for {listed(running)} without these changes, and teammates may "
            "wake nobody there. Have it take them up: `setup_team.py up`"
        )
    elif hermes.command():
        yield "Start the team: `setup_team.py up`"
    yield "Then see that all is well: `setup_team.py check --live`"
