"""Progress on standard error: a bar on a terminal, and elsewhere a line for each long step."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

FEWEST_SHOWN = 5000  # messages; a shorter step is over before a bar could be read
MESSAGES_PER_UPDATE = 500

Item = TypeVar("Item")


@contextmanager
def step(label: str, total: int) -> Iterator[Callable[[], None]]:
    """Gives a function to call once for each message."""
    console = Console(stderr=True)
    if total < FEWEST_SHOWN:
        yield lambda: None
    elif not console.is_terminal:
        print(f"{label} ({total:,} messages) ...", file=sys.stderr, flush=True)
        yield lambda: None
    else:
        with Progress(console=console, transient=True, redirect_stdout=False) as bar:
            yield _counter(bar, label, total)


def over(label: str, messages: Sequence[Item]) -> Iterator[Item]:
    """The same messages, counted as they are taken."""
    with step(label, len(messages)) as count_one:
        for message in messages:
            yield message
            count_one()


def _counter(bar: Progress, label: str, total: int) -> Callable[[], None]:
    row = bar.add_task(label, total=total)
    done = 0

    def count_one() -> None:
        nonlocal done
        done += 1
        if done % MESSAGES_PER_UPDATE == 0:
            bar.update(row, completed=done)

    return count_one
