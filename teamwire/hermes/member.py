"""One agent inside a Hermes gateway: what its turns, its tools and its hooks share."""

from pathlib import Path

from teamwire.core.team import Team
from teamwire.handoffs.journal import Journal
from teamwire.hermes.approvals import Approvals
from teamwire.hermes.background import BackgroundWork, Interrupts
from teamwire.hermes.commands import Commands
from teamwire.hermes.gate import Backlog
from teamwire.hermes.profiles import pause_file
from teamwire.keeper.jobs import Jobs
from teamwire.keeper.keeper import Keeper
from teamwire.protocol.records import Turn


class Member:
    # These come with its gate.
    keeper: Keeper
    approvals: Approvals
    commands: Commands
    jobs: Jobs

    def __init__(self, env_file: Path) -> None:
        self.home = env_file.parent.parent
        self.team = Team(env_file)
        teammates = (name for name in self.team.names if name != self.team.me)
        self.teammate_ids = {self.team.bot_id(name) for name in teammates}
        self.background = BackgroundWork(Journal(self.team.store))
        self.backlog = Backlog()
        self.interrupts = Interrupts(self.is_cancelled)
        self.has_hooks = True  # not between the plugin's unloading and its next load
        self.unloads = 0
        self.tasks_by_job: dict[str, str] = {}  # of a cron job's last run, until it is reported

    def take_report(self, text: str) -> bool:
        """True if this tells of work that one of my turns left in the background."""
        self.background.stop(self.is_cancelled)
        turn = self.background.begun_by(text)
        if not (turn and turn.session):
            return False
        if not self.is_cancelled(turn):
            self.keeper.admit_report(turn, text)
        return True

    def may_start_turns(self) -> bool:
        return self.has_hooks and self.backlog.is_read and not pause_file(self.home)

    def is_cancelled(self, turn: Turn) -> bool:
        return self.keeper.journal.cancel_of(turn) is not None
