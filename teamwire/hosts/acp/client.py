"""One run of an ACP program: its start, behind a proxy where possible, and its sessions."""

import logging
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress

from teamwire.core.errors import ConfigError
from teamwire.core.store import Record
from teamwire.core.team import Team
from teamwire.core.version import VERSION
from teamwire.hosts import send_server
from teamwire.hosts.acp.providers import Untold
from teamwire.hosts.acp.quirks import ASKING_MODES, Quirks
from teamwire.hosts.acp.wire import Connection, Refused
from teamwire.hosts.listening.child import Broken, Child, scratch_file
from teamwire.hosts.listening.folders import Folders
from teamwire.hosts.listening.program import CommandLine
from teamwire.hosts.shapes import list_at, record_at, text_at, value_at
from teamwire.pacing.calls import Account
from teamwire.pacing.proxy import LOOPBACK, Proxy

log = logging.getLogger("teamwire")

PROTOCOL_VERSION = 1
GREETING = {
    "protocolVersion": PROTOCOL_VERSION,
    "clientInfo": {"name": "teamwire", "version": VERSION},
    # Without notices, some programs put their warnings into the answer.
    "clientCapabilities": {"session": {"notices": {}, "tokenUsage": {}}},
}

GiveUp = Callable[[], bool]


class Client:
    def __init__(
        self,
        team: Team,
        quirks: Quirks,
        line: CommandLine,
        folders: Folders,
        account: Account | None,
    ) -> None:
        self.team = team
        self.folders = folders
        self.sessions: set[str] = set()  # those that are open in this run
        self.proxy: Proxy | None = None
        self.why_unpaced = ""
        self._about: Record = {}
        self._session_meta: Record = {}
        folders.make()
        words, environment = quirks.adapt(line, folders)
        with ExitStack() as stack:
            if account:
                environment = environment | self._start_proxy(stack, quirks, environment, account)
            lock_file = team.store.root / "command.lock"
            self.child = Child(words, environment, folders.work, lock_file, scratch_file())
            self.connection = Connection(self.child)
            self._stack = stack.pop_all()

    def _start_proxy(
        self, stack: ExitStack, quirks: Quirks, environment: dict[str, str], account: Account
    ) -> dict[str, str]:
        """Returns the variables that lead the program there."""
        try:
            provider = quirks.provider(environment, self.folders.work)
            self.proxy = stack.enter_context(Proxy(provider.address, account))
        except (Untold, ConfigError) as why:
            self.why_unpaced = str(why)
            return {}
        variables, self._session_meta = provider.detour_to(self.proxy.url)
        direct = environment.get("no_proxy") or environment.get("NO_PROXY")
        direct = f"{direct},{LOOPBACK}" if direct else LOOPBACK
        return variables | {"no_proxy": direct, "NO_PROXY": direct}

    def close(self, at_once: bool = False) -> None:
        self.connection.close(at_once)
        self._stack.close()

    def greet(self, give_up: GiveUp) -> None:
        self._about = self._call("initialize", GREETING, give_up)
        if self._about.get("protocolVersion") != PROTOCOL_VERSION:
            raise Broken(f"does not speak version {PROTOCOL_VERSION} of ACP")

    @property
    def program_name(self) -> str:
        return text_at(self._about, "agentInfo", "name")

    @property
    def model_calls(self) -> int:
        return self.proxy.model_calls if self.proxy else 0

    @property
    def way_to_reopen(self) -> str:
        """The method, if its sessions outlast it. A load also replays them, which takes longer."""
        if self.offers("resume"):
            return "session/resume"
        return "session/load" if value_at(self._about, "agentCapabilities", "loadSession") else ""

    def offers(self, capability: str) -> bool:
        offered = record_at(self._about, "agentCapabilities", "sessionCapabilities")
        return offered.get(capability) is not None

    def new_session(self, title: str, instructions: str, give_up: GiveUp) -> str:
        opened = self._call("session/new", self._set_up(instructions), give_up)
        session = text_at(opened, "sessionId")
        if not session:
            raise Broken("opened no session")
        self._choose_mode(session, record_at(opened, "modes"), give_up)
        if self.offers("title"):  # or it spends a model call on one
            with suppress(Refused):
                self._call("session/set_title", {"sessionId": session, "title": title}, give_up)
        self.sessions.add(session)
        return session

    def reopen(self, session: str, instructions: str, give_up: GiveUp) -> bool:
        """False if the program no longer has it."""
        if session in self.sessions:
            return True
        if not self.way_to_reopen:
            return False
        params = self._set_up(instructions) | {"sessionId": session}
        try:
            opened = self._call(self.way_to_reopen, params, give_up)
        except Refused as refusal:
            log.warning("Could not reopen session %s: %s", session, refusal)
            return False
        self._choose_mode(session, record_at(opened, "modes"), give_up)
        self.sessions.add(session)
        return True

    def _set_up(self, instructions: str) -> Record:
        isolation = ["-S"] if sys.flags.no_site else []  # as in a home, which has its own packages
        program = [*isolation, "-E", "-X", "utf8", send_server.__file__]
        server = {
            "name": send_server.SERVER_NAME,
            "command": sys.executable,
            "args": [*program, os.path.abspath(self.team.path), self.team.me],
            "env": [],
        }
        params: Record = {"cwd": str(self.folders.work), "mcpServers": [server]}
        if self.offers("additionalDirectories"):
            params["additionalDirectories"] = [str(self.folders.shared)]
        if self.offers("systemPrompt"):
            content = [{"type": "text", "text": instructions}]
            params["systemPrompt"] = {"mode": "append", "content": content}
        if self._session_meta:
            params["_meta"] = self._session_meta
        return params

    def _choose_mode(self, session: str, modes: Record, give_up: GiveUp) -> None:
        current = text_at(modes, "currentModeId")
        offered = [text_at(mode, "id") for mode in list_at(modes, "availableModes")]
        chosen = self.team.get(f"{self.team.me}_MODE")
        if chosen and chosen not in offered:
            choices = f"Choose one of: {', '.join(offered)}" if offered else "Delete that setting"
            raise ConfigError(f"{self.team.me}'s program has no mode {chosen!r}. {choices}.")
        wanted = chosen or ASKING_MODES.get(current, current)
        if wanted != current and wanted in offered:
            self._call("session/set_mode", {"sessionId": session, "modeId": wanted}, give_up)

    def _call(self, method: str, params: Record, give_up: GiveUp) -> Record:
        """What it says meanwhile is dropped, such as the old messages that a load replays."""
        return self.connection.call(method, params, lambda method, params: None, give_up)
