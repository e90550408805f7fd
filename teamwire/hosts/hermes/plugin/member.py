"""One agent inside a Hermes gateway: its gate, and a keeper that runs while its bot does."""

from __future__ import annotations

import asyncio
import logging
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from teamwire.agent.keeper import Keeper
from teamwire.core.secrets import redact
from teamwire.core.store import Record
from teamwire.core.team import Team
from teamwire.hosts.hermes.plugin.adapter import AdapterHost, as_plain_text
from teamwire.hosts.hermes.plugin.approvals import Approvals
from teamwire.hosts.hermes.plugin.background import BackgroundWork
from teamwire.hosts.hermes.plugin.backlog import Backlog
from teamwire.hosts.hermes.plugin.direct import DirectHost, missing_names
from teamwire.hosts.hermes.plugin.fallback import InjectingHost
from teamwire.hosts.hermes.plugin.gate import Decision, Ruling
from teamwire.hosts.hermes.plugin.gates import GATES
from teamwire.hosts.hermes.plugin.interrupts import Interrupts
from teamwire.hosts.hermes.plugin.origins import Origins
from teamwire.hosts.hermes.profiles import pause_file
from teamwire.protocol.people import WORD_JOINER
from teamwire.protocol.records import Received, Turn
from teamwire.protocol.showing import GOES_ON
from teamwire.verdicts import Verdict

log = logging.getLogger("teamwire")

PAUSE_NOTICE = "Hermes is paused, so messages between agents are held until `hermes resume` is run."
WATCH_SECONDS = 0.5
QUOTATION = re.compile(r"^> .*", re.MULTILINE)


class Member:
    host: AdapterHost
    keeper: Keeper
    approvals: Approvals
    backlog: Backlog

    def __init__(self, env_file: Path) -> None:
        self.home = env_file.parent.parent
        self.team = Team(env_file)
        teammates = (name for name in self.team.names if name != self.team.me)
        self.teammate_ids = {self.team.bot_id(name) for name in teammates}
        self.background = BackgroundWork(self.team.store)
        self.origins = Origins(self.team.store)
        self.interrupts = Interrupts(self.is_cancelled)
        self.has_gate = False
        self.has_hooks = True  # not between the plugin's unloading and its next load
        self.unloads = 0
        self._was_connected = False
        self._keeper_runs = False

    # --- The gate ---

    def open_gate(self, adapter: Any, client: Any, inject: Callable[..., bool] | None) -> None:
        """Raises AttributeError or ImportError if this Hermes offers no way to start a turn."""
        if not self.has_gate:
            self.host = self._choose_host(adapter, inject)
            self.keeper = Keeper(self.team.path, self.host)
            self.approvals = Approvals(self.keeper)
            self.backlog = Backlog(self.keeper)
        make_gate = GATES[self.team.platform]
        gate = make_gate(adapter, client, self.rule_on, self.approvals.may_press, self.backlog)
        self.host.attach(gate)
        gate.install()
        self._was_connected = False
        if not self.has_gate:
            self.has_gate = True
            threading.Thread(target=self._watch, name="teamwire", daemon=True).start()

    def _choose_host(self, adapter: Any, inject: Callable[..., bool] | None) -> AdapterHost:
        missing = ", ".join(missing_names(adapter))
        if not missing:
            return DirectHost(self)
        if not inject:
            raise AttributeError(f"it has no {missing}, and cannot inject a message into a chat")
        log.warning("This Hermes has no %s, so %s has the fallback gate.", missing, self.team.me)
        return InjectingHost(self, inject)

    async def judge(self, raw: Record, from_bot: bool) -> Decision:
        return (await self.rule_on(raw, from_bot)).decision

    async def rule_on(self, raw: Record, from_bot: bool) -> Ruling:
        try:
            verdict = await asyncio.to_thread(self._receive, raw)
            return Ruling(decision_for(verdict), content_for(verdict))
        except Exception as error:  # a teammate will repeat it; a person must never be locked out
            problem = redact(repr(error))
            log.error("Teamwire could not judge a message for %s: %s", self.team.me, problem)
            return Ruling("drop" if from_bot else "pass")

    def _receive(self, raw: Record) -> Verdict:
        self._follow_hermes_pause()
        verdict = self.keeper.receive(raw)
        if verdict.about and decision_for(verdict) == "admit":
            self.origins.note_message(verdict.about)
        return verdict

    # --- The keeper ---

    def may_start_turns(self) -> bool:
        return self.has_hooks and self.backlog.is_read and not pause_file(self.home)

    def is_cancelled(self, turn: Record) -> bool:
        return self.keeper.guard.journal.cancel_of(Turn.from_dict(turn)) is not None

    def _watch(self) -> None:
        """A shared gateway can stop one profile and live on, so the keeper follows the bot."""
        last_fault = ""
        while True:
            try:
                self._switch_keeper()
                if self._keeper_runs:
                    self._follow_hermes_pause()
                    self.host.tend()
            except Exception as error:
                if repr(error) != last_fault:
                    log.error("Teamwire could not start its keeper: %s", redact(str(error)))
                last_fault = repr(error)
            time.sleep(WATCH_SECONDS)

    def _switch_keeper(self) -> None:
        is_connected = self.host.is_connected()
        self._was_connected |= is_connected
        is_wanted = self.has_hooks and (is_connected or not self._was_connected)
        if is_wanted and not self._keeper_runs:
            self.keeper.start()
            self._keeper_runs = True
        elif not is_wanted and self._keeper_runs and not self.keeper.store.all("turns"):
            self.keeper.stop()
            self._keeper_runs = False

    def _follow_hermes_pause(self) -> None:
        """`hermes pause` refuses people but not our events, so it is made a pause of ours."""
        self.keeper.follow_host_pause(PAUSE_NOTICE if pause_file(self.home) else "")


def decision_for(verdict: Verdict) -> Decision:
    """Bots reach Hermes only through the keeper, and people unless it is the team's business."""
    if verdict.speaker in ("teammate", "bot", "me"):
        return "drop"
    if verdict.action == "wake":
        return "admit"
    return "drop" if verdict.about else "pass"


def content_for(verdict: Verdict) -> str:
    """Without what it replies to, so that a reply can still be a command, or a plain "yes"."""
    item = Received.from_dict(verdict.about or {})
    content = item.text.removeprefix(item.context)
    if item.context == GOES_ON and content.startswith("/"):
        content = WORD_JOINER + content
    return QUOTATION.sub(lambda line: as_plain_text(line[0]), content)


_members: dict[Path, Member] = {}  # by home, since one gateway may serve several profiles
_members_lock = threading.Lock()


def current_home() -> Path:
    """The home of the profile that this code is running for."""
    from hermes_constants import get_hermes_home

    return Path(get_hermes_home())


def member_of(home: Path | None = None) -> Member | None:
    """The agent of a home, by default of the profile now running. None if it is in no team."""
    home = (home or current_home()).resolve()
    env_file = home / "scripts/agents.env"
    with _members_lock:
        if home not in _members and env_file.exists():
            _members[home] = Member(env_file)
        return _members.get(home)


def note_hooks(home: Path, present: bool) -> None:
    """A gate outlasts its plugin's unloading, but without the hooks no answer would be seen."""
    member = _members.get(home.resolve())
    if member:
        member.has_hooks = present
        if not present:
            member.unloads += 1
