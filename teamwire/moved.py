"""Keeps each module that has moved importable under its old name."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "teamwire.agent.listener": "teamwire.hosts.command.listener",
    "teamwire.demo.minds": "teamwire.demo.scripted_model",
    "teamwire.operator.report.cast": "teamwire.operator.report.participants",
    "teamwire.operator.report.early": "teamwire.operator.report.half_written",
    "teamwire.operator.report.signs": "teamwire.operator.report.phrases",
    "teamwire.operator.status.ledger": "teamwire.operator.status.messages",
}


class MovedModules:
    """A finder and loader for `sys.meta_path`. Both names give one and the same module."""

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])
