"""Keeps each module that has moved importable under its old name."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "teamwire.agent.background": "teamwire.hosts.hermes.plugin.background",
    "teamwire.agent.hermes_door": "teamwire.hosts.hermes.plugin.gates",
    "teamwire.agent.listener": "teamwire.hosts.command.listener",
    "teamwire.agent.mailbox_gate": "teamwire.hosts.hermes.mailbox_gate",
    "teamwire.agent.member": "teamwire.hosts.hermes.plugin.member",
    "teamwire.agent.pacing": "teamwire.hosts.hermes.plugin.pacer",
    "teamwire.agent.pacing_hermes": "teamwire.hosts.hermes.plugin.pacer",
    "teamwire.agent.pacing_hints": "teamwire.pacing.hints",
    "teamwire.agent.pacing_redis": "teamwire.pacing.redis_queue",
    "teamwire.agent.pacing_turns": "teamwire.pacing.calls",
    "teamwire.agent.plugin": "teamwire.hosts.hermes.plugin.hooks",
    "teamwire.demo.minds": "teamwire.demo.scripted_model",
    "teamwire.operator.chat": "teamwire.platforms.setup",
    "teamwire.operator.check.chat": "teamwire.platforms.setup",
    "teamwire.operator.check.discord": "teamwire.platforms.discord.check",
    "teamwire.operator.check.findings": "teamwire.setup.findings",
    "teamwire.operator.check.gateway": "teamwire.operator.check.process",
    "teamwire.operator.check.logins": "teamwire.hosts.hermes.logins",
    "teamwire.operator.check.telegram": "teamwire.platforms.telegram.check",
    "teamwire.operator.discord": "teamwire.platforms.discord.setup",
    "teamwire.operator.documents": "teamwire.setup.documents",
    "teamwire.operator.drift": "teamwire.setup.drift",
    "teamwire.operator.edits": "teamwire.setup.edits",
    "teamwire.operator.hermes": "teamwire.hosts.hermes.settings",
    "teamwire.operator.mailbox": "teamwire.hosts.hermes.cron",
    "teamwire.operator.platforms": "teamwire.operator.loading",
    "teamwire.operator.record": "teamwire.setup.record",
    "teamwire.operator.report.cast": "teamwire.operator.report.participants",
    "teamwire.operator.report.early": "teamwire.operator.report.half_written",
    "teamwire.operator.report.signs": "teamwire.operator.report.phrases",
    "teamwire.operator.settings": "teamwire.setup.merging",
    "teamwire.operator.soul_scan": "teamwire.hosts.hermes.soul_scan",
    "teamwire.operator.status.ledger": "teamwire.operator.status.messages",
    "teamwire.operator.teamfile": "teamwire.setup.teamfile",
    "teamwire.operator.telegram": "teamwire.platforms.telegram.setup",
    "teamwire.operator.words": "teamwire.setup.words",
}


class MovedModules:
    """A finder and loader for `sys.meta_path`. Both names give one and the same module."""

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])
