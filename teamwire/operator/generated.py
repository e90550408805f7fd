"""The files that are written for one agent: its settings, its scripts and its instructions."""

import os
import re
import shlex
import sys
from functools import cache, partial
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from teamwire.core.errors import ConfigError
from teamwire.core.version import VERSION
from teamwire.hosts.setups import host_of
from teamwire.protocol.records import PERSON
from teamwire.setup.documents import TextFile, env_value
from teamwire.setup.teamfile import PATH_KEYS, ROLES, ROSTER_KEYS, TEAM_PREFIXES, Agent

SUMMARY_LENGTH = 100
ENV_HEADING = "# Written by Teamwire. To change it, edit the team file and run apply again.\n"
_templates = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    undefined=StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
    auto_reload=False,
)
_templates.filters.update(sh=shlex.quote, env=env_value)


def render(template: str, **values: object) -> str:
    return _templates.get_template(template).render(version=VERSION, **values)


def agent_env(me: Agent) -> str:
    """The team's settings, the roster and this agent's own keys. No secret of any other agent."""
    team = me.team
    values = {"AGENT_NAME": me.name}
    values |= {key: team.get(key) for key in team.values if team.get(key) and _may_know(me, key)}
    values |= {key: str(team.resolve(team.get(key))) for key in PATH_KEYS if team.get(key)}
    values |= {agent.key("ROLE"): agent.role for agent in team.agents}
    values |= {me.key("HOME"): str(me.home), "TEAM_SHARED_DIR": str(team.shared_dir)}
    lines = [f"{key}={env_value(value)}\n" for key, value in sorted(values.items())]
    return ENV_HEADING + "".join(lines)


def _may_know(me: Agent, key: str) -> bool:
    if key == "AGENT_NAME":
        return False
    if key.endswith("_BOT_TOKEN"):  # it may be that of an agent since taken off the team
        return key == me.key("BOT_TOKEN")
    owner = me.team.owner(key)
    if owner:
        return owner.name == me.name or key.removeprefix(owner.key("")) in ROSTER_KEYS
    return key.partition("_")[0] in TEAM_PREFIXES


def shell_scripts(me: Agent) -> dict[str, str]:
    """By name."""
    script = partial(render, scripts=str(me.home / "scripts"), pythons=_known_pythons())
    scripts = {}
    for peer in [*(agent.name for agent in me.peers), PERSON]:
        scripts[f"send_to_{peer}.sh"] = script("send_to_peer.sh", peer=peer)
    for name in "listen.sh", "run.sh":
        scripts[name] = script(name)
    return scripts


@cache
def _known_pythons() -> list[str]:
    """Where to look first: this Python (its virtual environment may go), then the system's."""
    running = os.path.realpath(sys.executable)
    versioned = [running] if re.search(r"python3\.\d+$", running) else []
    of_system = [f"/usr/bin/python3.{minor}" for minor in (14, 13, 12, 11)]
    return list(dict.fromkeys(versioned + of_system))


def soul_text(me: Agent) -> str:
    """The agent's standing instructions. Every model call pays for them, so they are short."""
    host = host_of(me)
    text = _instructions("instructions.md", me, host.has_send_tool)
    return text.replace("NO_REPLY", host.nothing_yet)


def skill_text(me: Agent) -> str:
    """A host that reads SOUL.md needs none, so there it is for a program with only the scripts."""
    host = host_of(me)
    return _instructions("SKILL.md", me, host.has_send_tool and not host.reads_soul)


def _instructions(template: str, me: Agent, has_tool: bool) -> str:
    one_of_each_role = {agent.role: agent for agent in me.team.agents}
    return render(
        template,
        me=me,
        team=me.team,
        host=host_of(me),
        role=_role_text(me.role_file),
        scripts=str(me.home / "scripts"),
        summaries={role: _role_summary(agent) for role, agent in one_of_each_role.items()},
        has_tool=has_tool,
    )


def _role_text(path: Path) -> str:
    text = TextFile(path).text.strip()
    if not text or re.search("[\0\udc80-\udcff]", text):
        raise ConfigError(
            f"The role file {path} is empty or is not UTF-8 text. "
            "Describe the role in it, as UTF-8."
        )
    return text


def _role_summary(agent: Agent) -> str:
    """A role's first line, which is what teammates are told of it."""
    body = re.sub(r"\A---\n.*?\n---\n\s*", "", _role_text(agent.role_file), flags=re.DOTALL)
    line = body.partition("\n")[0].lstrip("# ")[:SUMMARY_LENGTH]
    return line if agent.role in ROLES else f"{agent.role_file.stem} ({line})"
