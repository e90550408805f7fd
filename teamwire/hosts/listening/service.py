"""The system's service for a listener."""

from teamwire.core.errors import ConfigError
from teamwire.setup.findings import Finding
from teamwire.setup.teamfile import Agent


class ListenerService:
    """See `Service`. There is none: a listener needs the logins of the shell that starts it."""

    def __init__(self, agent: Agent) -> None:
        self.name = agent.name
        self.command = [str(agent.home / "scripts/listen.sh")]

    def exists(self) -> bool:
        return False

    def is_running(self) -> bool:
        return False

    def install(self) -> Finding | None:
        raise ConfigError(
            f"--service cannot run {self.name}'s listener. Run `setup_team.py up {self.name}` "
            "under something that keeps it running, such as tmux."
        )

    def start(self) -> None:
        pass

    def stop(self) -> None:
        pass

    def remove(self) -> None:
        pass
