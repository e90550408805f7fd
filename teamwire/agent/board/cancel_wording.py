"""What a person reads about a cancel."""

from collections.abc import Sequence

from teamwire.agent.board.tasks import Handoff, Progress, Task, shorten
from teamwire.protocol.wording import NEVER_BEGUN

REFUSAL_OPENING = "Nothing was cancelled"
REPORT_OPENING = "Cancelled: "
MOST_LINES = 8
LINE_ROOM = 60


def confirmation(task: Task) -> str:
    return f"Cancelling: {_line(task.title)}"


def refusal(named: str, open_tasks: Sequence[Task], private_chat: str) -> str:
    if named:
        reason = f"“{named}” is no open task"
    elif len(open_tasks) == 1:
        reason = "you may mean another task. Reply to its message with the command, or tap this one"
    else:
        reason = "several tasks are open" if open_tasks else "no task is open"
    choices = [
        f"{_line(task.title_in(private_chat))}\n/team_cancel_{task.id}" for task in open_tasks
    ]
    return "\n\n".join([f"{REFUSAL_OPENING}: {reason}.", *_at_most(choices)])


def report(task: Task) -> str:
    task = task.as_shown_in(task.home_chat)
    stopped = [each for each in task.handoffs if each.state == Progress.CANCELLED and each.answer]
    groups = {
        "Already done": [each for each in task.handoffs if each.state == Progress.DONE],
        "Stopped halfway": [each for each in stopped if NEVER_BEGUN not in each.answer],
        "Never begun": [each for each in stopped if NEVER_BEGUN in each.answer],
        "Not confirmed, and may go on": list(filter(is_unconfirmed, task.handoffs)),
    }
    paragraphs = [f"{REPORT_OPENING}{_line(task.title_in(task.home_chat))}"]
    for heading, handoffs in groups.items():
        lines = [f"• {each.receiver}: {_line(each.text)}".removesuffix(": ") for each in handoffs]
        if lines:
            paragraphs.append("\n".join([f"{heading}:", *_at_most(lines)]))
    return "\n\n".join(paragraphs)


def is_unconfirmed(handoff: Handoff) -> bool:
    return handoff.state == Progress.CANCELLED and not handoff.answer


def _line(text: str) -> str:
    return shorten(text, LINE_ROOM)


def _at_most(lines: list[str]) -> list[str]:
    left_out = len(lines) - MOST_LINES
    return [*lines[:MOST_LINES], f"and {left_out} more"] if left_out > 0 else lines
