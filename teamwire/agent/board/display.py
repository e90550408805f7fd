"""All that shows the board to people."""

from teamwire.agent.board.board import Board, Heard
from teamwire.agent.board.cancel import CancelDesk
from teamwire.agent.board.cards import Cards
from teamwire.agent.board.status import StatusDesk
from teamwire.agent.board.task_file import write_task_files
from teamwire.agent.faults import Faults
from teamwire.agent.notices import Notices


class Display:
    def __init__(self, board: Board, notices: Notices) -> None:
        self.board = board
        self.status = StatusDesk(board, notices)
        self.cancels = CancelDesk(board, notices)
        self.cards = Cards(board)

    def overhear(self, heard: Heard) -> None:
        self.board.overhear(heard)
        self.status.overhear(heard)
        self.cancels.overhear(heard)

    def answer_commands(self) -> None:
        with Faults() as faults:
            for desk in self.cancels, self.status:
                with faults.set_apart():
                    desk.run_round()

    def show_changes(self) -> None:
        """A task gets a card and a file from the agent that was given it, at its first handoff."""
        self.board.catch_up()
        changed = filter(None, map(self.board.as_last_seen, self.board.take_changed()))
        mine = [task for task in changed if task.is_mine and task.owner == self.board.me]
        shown = sorted((task for task in mine if task.handoffs), key=lambda task: task.began_at)
        write_task_files(self.board.team, shown)
        self.cards.run_round(shown)
