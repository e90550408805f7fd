"""Plans an agent's home. A feature that needs more in every home adds it here."""

from teamwire.hosts.setups import host_of
from teamwire.operator import bundle, generated
from teamwire.setup.plan import EXECUTABLE, LIBRARY, File, HomePlan
from teamwire.setup.teamfile import OWN_SETTINGS, Agent


def plan_home(agent: Agent) -> HomePlan:
    """Needs every agent's bot id, and its topic where the platform has them. Uses no network."""
    host = host_of(agent)
    library = bundle.library(with_redis=bool(agent.team.get("TEAM_REDIS_URL")))
    library = library | bundle.own_modules(host.entry_modules)
    files = {LIBRARY + name: File(data) for name, data in library.items()}
    for name, data in bundle.scripts().items():
        files[f"scripts/{name}"] = File(data, EXECUTABLE)
    for name, text in generated.shell_scripts(agent).items():
        files[f"scripts/{name}"] = File.of_text(text, EXECUTABLE)
    files[OWN_SETTINGS] = File.of_text(generated.agent_env(agent))
    if host.needs_skill(agent):
        files["skills/teamwire/SKILL.md"] = File.of_text(generated.skill_text(agent))
    return HomePlan(
        agent.home,
        files=files | host.files(agent),
        settings=host.settings(agent),
        soul=generated.soul_text(agent) if host.reads_soul else "",
        team_file=str(agent.team.path),
    )
