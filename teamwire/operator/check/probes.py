"""Send a probe along every allowed path, and gather what this machine can see of its fate."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass

from teamwire.core.errors import TeamError
from teamwire.core.store import Record
from teamwire.core.team import Team
from teamwire.operator.chat import Platform
from teamwire.operator.check.gateway import has_run_here, is_served
from teamwire.operator.discord import Discord
from teamwire.operator.state import Resident, find_resident
from teamwire.operator.teamfile import Agent
from teamwire.posting import LONGEST_WAIT, post, take_slots
from teamwire.protocol.envelope import parse_envelope
from teamwire.protocol.records import key_of

TICK = 1  # second; Telegram wants no more than a post in each
MINUTE = 62  # seconds, as the sender counts its allowance
SHARE = 2 / 3  # of a bot's posts in a minute; the rest is left for its work


@dataclass(eq=False)
class End:
    """An agent as one end of a path."""

    agent: Agent
    resident: Resident | None = None
    listens: bool = False  # its keeper runs on this machine
    down: bool = False  # it belongs on this machine, and does not run
    excuse: str = ""  # why no probe may go to it or come from it

    @property
    def name(self) -> str:
        return self.agent.name

    def heard_at(self, probe_id: str) -> float | None:
        """When its keeper received this probe, or the echo of it."""
        record = self.resident and self.resident.store.load("probes", probe_id)
        return float(record["at"]) if record else None


@dataclass(eq=False)
class Probe:
    sender: End
    receiver: End
    id: str
    posted_at: float = 0
    message_id: str = ""
    refusal: str = ""
    heard: bool = False
    round_trip: float | None = None
    visible: bool = False  # whether its arrival would show on this machine

    @property
    def skipped(self) -> bool:
        return bool(self.sender.excuse or self.receiver.excuse)


def end_of(agent: Agent, can_post: bool) -> End:
    """A probe or an echo lands in an agent's topic, where anything short of the full gate might wake its model."""
    if not agent.has_toolkit:
        return End(agent, excuse="it runs without Teamwire, so a probe would wake its model")
    if not can_post:
        return End(agent, excuse="its bot has a fault")
    try:
        resident = find_resident(agent)
        keeper = resident.keeper() if resident else "down"
    except (TeamError, OSError):
        return End(agent, excuse="its state cannot be read")
    if keeper == "fallback" or (keeper in ("down", "disconnected") and is_served(agent)):
        return End(agent, excuse="without the full gate, a probe might wake its model")
    return End(
        agent,
        resident,
        listens=keeper == "full",
        down=keeper != "full" and has_run_here(agent, resident),
    )


class Prober:
    def __init__(self, platform: Platform, cannot_post: Collection[str], patience: float) -> None:
        self.platform, self.patience, team = platform, patience, platform.team
        self.ends = [end_of(agent, agent.name not in cannot_post) for agent in team.agents]
        # In rounds, so that at any moment each agent has one probe to answer.
        pairs = [
            (end, self.ends[(index + step) % len(self.ends)])
            for step in range(1, len(self.ends))
            for index, end in enumerate(self.ends)
        ]
        self.probes = [
            Probe(a, b, os.urandom(5).hex()) for a, b in pairs if b.agent in a.agent.peers
        ]
        self._allowance = max(1, int(int(team.get("TEAM_POSTS_PER_MINUTE") or 18) * SHARE))
        self._posts: dict[End, list[float]] = defaultdict(list)

    def run(self, show_progress: Callable[[int, int], None]) -> None:
        unsent = [probe for probe in self.probes if not probe.skipped]
        total, awaited = len(unsent), list[Probe]()
        while unsent or awaited:
            show_progress(total - len(unsent) - len(awaited), total)
            sent = self._send_round(unsent)
            time.sleep(TICK)
            unsent = [probe for probe in unsent if probe not in sent]
            awaited = [probe for probe in awaited + sent if not self._is_settled(probe)]

    def _send_round(self, unsent: list[Probe]) -> list[Probe]:
        sent: dict[End, Probe] = {}
        for probe in unsent:
            if probe.sender not in sent and self._claim_room(probe):
                self._post(probe)
                sent[probe.sender] = probe
        return list(sent.values())

    def _claim_room(self, probe: Probe) -> bool:
        """A probe costs its sender one post, and its receiver another for the echo."""
        ends, now, resident = (probe.sender, probe.receiver), time.time(), probe.sender.resident
        if any(
            sum(at > now - MINUTE for at in self._posts[end]) >= self._allowance for end in ends
        ):
            return False
        if resident and not take_slots(resident.settings, 1):
            return False
        for end in ends:
            self._posts[end].append(now)
        return True

    def _post(self, probe: Probe) -> None:
        sender, receiver = probe.sender.name, probe.receiver.name
        message: Record = {
            "key": key_of("probe", sender, receiver, probe.id),
            "kind": "probe",
            "id": probe.id,
        }
        message |= {
            "from": sender,
            "to": receiver,
            "text": "The operator is testing this path.",
            "attempts": 1,
        }
        probe.posted_at = time.time()
        try:
            post(
                Team(self.platform.team.path, sender),
                message,
                LONGEST_WAIT,
            )
            probe.message_id = message["message_ids"][0]
        except TeamError as error:
            probe.refusal = str(error)

    def _is_settled(self, probe: Probe) -> bool:
        if probe.refusal or probe.receiver.down:
            return True
        self._observe(probe)
        if (
            probe.round_trip is not None
            or not probe.visible
            or (probe.heard and not probe.sender.listens)
        ):
            return True
        return time.time() > probe.posted_at + self.patience + MINUTE * self._echo_is_queued(probe)

    def _observe(self, probe: Probe) -> None:
        if echoed_at := probe.sender.heard_at(probe.id):
            probe.round_trip = echoed_at - probe.posted_at
        probe.heard = bool(echoed_at or probe.receiver.heard_at(probe.id))
        probe.visible = probe.sender.listens or probe.receiver.listens
        if isinstance(self.platform, Discord) and not (probe.heard or probe.receiver.listens):
            with suppress(TeamError):
                probe.heard, probe.visible = _echo_is_in_channel(self.platform, probe), True

    @staticmethod
    def _echo_is_queued(probe: Probe) -> bool:
        """The receiver has used up this minute's posts."""
        key, resident = (
            key_of("echo", probe.receiver.name, probe.sender.name, probe.id),
            probe.receiver.resident,
        )
        return bool(resident and resident.store.load("outbox", key))


def _echo_is_in_channel(platform: Discord, probe: Probe) -> bool:
    receiver = probe.receiver.agent
    channel = probe.sender.agent.topic_id or receiver.topic_id or platform.chat_id
    messages = platform.client(receiver).get(
        f"/channels/{channel}/messages?after={probe.message_id}&limit=100"
    )
    envelopes = (
        parse_envelope(one["content"]) for one in messages if one["author"]["id"] == receiver.bot_id
    )
    return any(
        (envelope.get("kind"), envelope.get("id")) == ("echo", probe.id) for envelope in envelopes
    )
