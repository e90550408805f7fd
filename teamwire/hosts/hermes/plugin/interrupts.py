"""Interrupts each of Hermes's agents that works for a cancelled turn, subagents included.

Hermes's own /stop would not do, since it discards the messages that are queued behind the turn.
"""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from teamwire.core.store import Record

IsCancelled = Callable[[Record], bool]


@dataclass(eq=False)
class Step:
    """A model call or a tool call that is under way."""

    turn: Record
    agent: Any
    was_interrupted: bool = False

    def interrupt(self) -> None:
        if self.agent and not self.was_interrupted:
            self.was_interrupted = True
            getattr(self.agent, "hard_interrupt", self.agent.interrupt)()


class Interrupts:
    """An agent is interrupted only within a step. Later, that would hit its next turn."""

    def __init__(self, is_cancelled: IsCancelled) -> None:
        self._is_cancelled = is_cancelled
        self._agents: WeakValueDictionary[str, Any] = WeakValueDictionary()  # by Hermes's turn id
        self._steps: list[Step] = []
        self._lock = threading.Lock()

    @contextmanager
    def step(self, turn: Record, hermes_id: str) -> Iterator[None]:
        step = Step(turn, self._agent_of(hermes_id))
        with self._lock:
            self._steps.append(step)
        try:
            self.interrupt(self._is_cancelled)  # the cancel may have come between two steps
            yield
        finally:
            with self._lock:
                self._steps.remove(step)

    def interrupt(self, is_cancelled: IsCancelled) -> None:
        with self._lock:
            for step in self._steps:
                if is_cancelled(step.turn):
                    step.interrupt()

    def _agent_of(self, hermes_id: str) -> Any:
        """A turn's first step is a model call, made on the agent's own thread."""
        if hermes_id and hermes_id not in self._agents and (agent := _calling_agent()):
            self._agents[hermes_id] = agent
        return self._agents.get(hermes_id)


def _calling_agent() -> Any:
    """Hermes shows a plugin no agent, but its middleware is called by one."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        agent = frame.f_locals.get("agent")
        if hasattr(agent, "run_conversation") and hasattr(agent, "interrupt"):
            return agent
    return None
