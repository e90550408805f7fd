"""The part of `apply` that follows a rename: each agent's state must learn the new names."""

from teamwire.core.errors import ConfigError
from teamwire.core.settings import Settings, read_env
from teamwire.setup.renaming import Renaming
from teamwire.setup.residents import find_resident
from teamwire.setup.teamfile import OWN_SETTINGS, Agent, TeamFile
from teamwire.setup.words import listed


def _settings_in_home(agent: Agent) -> Settings:
    path = agent.home / OWN_SETTINGS
    return Settings(path, read_env(path) if path.is_file() else {})


def names_to_change(agent: Agent) -> dict[str, str]:
    """The present name for each former one that this agent's home still uses."""
    former_names = agent.team.former_names
    in_use = _settings_in_home(agent).items("TEAM_AGENTS") if former_names else []
    return {name: former_names[name] for name in map(str.lower, in_use) if name in former_names}


def refuse_while_running(team: TeamFile) -> None:
    residents = [find_resident(agent) for agent in team.members if names_to_change(agent)]
    running = [one.agent.name for one in residents if one and one.keeper_runs()]
    if running:
        raise ConfigError(
            f"Nothing was changed: a rename rewrites the state of {listed(running)}, which must "
            "not be running. Run `setup_team.py down`, and then this again."
        )


def bring_state_up_to_date(agent: Agent) -> None:
    """Before its home is written, so that an interrupted run is done again."""
    new_names = names_to_change(agent)
    if new_names:
        settings = _settings_in_home(agent)
        state_folder = settings.resolve(settings.value("AGENT_STATE_DIR"))
        Renaming(new_names).carry_out(state_folder, agent.name)
