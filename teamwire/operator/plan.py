"""What an agent's home should hold, as data. A feature that needs more in each home adds it here."""

from dataclasses import dataclass, field
from pathlib import Path

import reaction_feedback
from teamwire.operator import bundle, generated, hermes, mailbox
from teamwire.operator.chat import Platform
from teamwire.operator.settings import Setting
from teamwire.operator.teamfile import OWN_SETTINGS, Agent

LIBRARY = "scripts/lib/"
PRIVATE, READABLE, EXECUTABLE = 0o600, 0o644, 0o755


@dataclass(frozen=True)
class File:
    data: bytes = field(repr=False)
    mode: int = READABLE


@dataclass
class HomePlan:
    """Paths are relative to the home. A plan that holds nothing describes a home without Teamwire."""

    home: Path
    files: dict[str, File] = field(default_factory=dict)
    settings: dict[str, list[Setting]] = field(default_factory=dict, repr=False)
    soul: str = ""
    team_file: str = ""


def plan_home(platform: Platform, agent: Agent) -> HomePlan:
    """Needs every agent's bot id, and its topic where the platform has them. Uses no network."""
    library = bundle.library(with_redis=bool(agent.team.get("TEAM_REDIS_URL")))
    files = {LIBRARY + name: File(data) for name, data in library.items()}
    files |= {f"scripts/{name}": File(data, EXECUTABLE) for name, data in bundle.scripts().items()}
    files[OWN_SETTINGS] = _text(generated.agent_env(agent), PRIVATE)
    files |= {
        f"scripts/{name}": _text(text, EXECUTABLE)
        for name, text in generated.shell_scripts(agent).items()
    }
    files["skills/teamwire/SKILL.md"] = _text(generated.skill_text(agent))
    files["plugins/teamwire/plugin.yaml"] = _text(generated.render("plugin.yaml"))
    files["plugins/teamwire/__init__.py"] = _text(generated.render("plugin_init.py.txt"))
    files |= _reactions_plugin()
    if agent.team.get("TEAM_MAILBOX"):
        files[f"scripts/{mailbox.GATE}"] = _text(mailbox.GATE_TEXT)
    return HomePlan(
        agent.home,
        files,
        hermes.settings_by_file(platform, agent),
        generated.soul_text(agent),
        str(agent.team.path),
    )


def _reactions_plugin() -> dict[str, File]:
    """The mark tells these from the files of the plugin's own `install`, which `remove` then puts back."""
    folder, mark = (
        f"plugins/{reaction_feedback.PLUGIN}",
        b"# Written by Teamwire: apply replaces any edits.\n",
    )
    return {
        f"{folder}/__init__.py": File(bundle.scripts()["reaction_feedback.py"] + mark),
        f"{folder}/plugin.yaml": File(reaction_feedback.MANIFEST.encode() + mark),
    }


def _text(text: str, mode: int = READABLE) -> File:
    return File(text.encode(errors="surrogateescape"), mode)
