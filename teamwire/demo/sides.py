"""The two teams of the demo. Both have the same minds, and differ in what wakes them."""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from teamwire.core.errors import TeamError
from teamwire.demo import minds
from teamwire.demo.rooms import PERSON, PERSON_ID, Room, Said
from teamwire.operator.bundle import SOURCE

TURNS_PER_AGENT = 15  # sets the cap on the unguarded team
QUIET_SECONDS = 2
PATIENCE_SECONDS = 180


class Guarded:
    """Homes made by the real `apply`, each served by its own copy of the listener, the keeper and the scripts."""

    def __init__(self, room: Room, folder: Path) -> None:
        self.room, self.folder = room, folder
        self.team_file, self._tally = folder / "agents.env", folder / "turns"
        self._tally.touch()
        # Nothing of the user's reaches these processes: not their home, their Hermes or their proxy.
        path = os.pathsep.join([os.path.dirname(sys.executable), os.defpath])
        self._environment = {"HOME": str(folder), "PATH": path, "PYTHONUTF8": "1"}
        self._environment |= {
            key: os.environ[key] for key in ("LD_LIBRARY_PATH", "PYTHONPATH") if key in os.environ
        }
        self._listeners: dict[str, subprocess.Popen[bytes]] = {}
        self._give_up_at = time.monotonic() + PATIENCE_SECONDS
        self._activity, self._active_at = (0, 0), time.monotonic()

    @property
    def turns(self) -> int:
        """Each mind adds a line when it is started."""
        return len(self._tally.read_text().splitlines())

    @contextmanager
    def running(self) -> Iterator[None]:
        with self.room.chat, ExitStack() as stack:
            self._apply()
            for name in self.room.tokens:
                self._listeners[name] = stack.enter_context(self._listen(name))
                stack.callback(self._listeners[name].terminate)
            while not all("Listening" in self._log(name).read_text() for name in self._listeners):
                self._check_health()
                time.sleep(0.05)
            yield

    def is_over(self) -> bool:
        """True once the person has the answer and the team has stayed silent since."""
        self._check_health()
        if (activity := (self.turns, len(self.room.transcript()))) != self._activity:
            self._activity, self._active_at = activity, time.monotonic()
        return self.room.has_ending() and time.monotonic() > self._active_at + QUIET_SECONDS

    def _apply(self) -> None:
        story = self.room.story
        settings = {
            "TEAM_AGENTS": ",".join(story.roles),
            "TEAM_HUMANS": PERSON_ID,
            "TEAM_HUB": story.hub,
        }
        settings |= self.room.settings()
        for name, role in story.roles.items():
            own = {"BOT_TOKEN": self.room.tokens[name], "ROLE": role, "HOME": name}
            settings |= {f"{name.upper()}_{key}": value for key, value in own.items()}
        self.team_file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        command = [
            sys.executable,
            str(SOURCE / "setup_team.py"),
            "--env",
            str(self.team_file),
            "apply",
        ]
        done = subprocess.run(
            command, env=self._environment, input="", capture_output=True, text=True
        )
        if done.returncode:
            raise TeamError(f"The demo could not set up its team. {done.stderr.strip()}")

    def _listen(self, name: str) -> subprocess.Popen[bytes]:
        python = [
            sys.executable,
            "-IS",
            "-X",
            "utf8",
        ]  # with no packages but those that apply copied
        listener = str(self.folder / name / "scripts/lib/teamwire/hosts/command/listener.py")
        mind = [
            minds.__file__,
            self.room.platform,
            name,
            json.dumps(self.room.mentions),
            str(self._tally),
        ]
        with self._log(name).open("w") as log:
            command = [*python, listener, "--", *python, *mind]
            return subprocess.Popen(
                command, env=self._environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def _log(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    def _check_health(self) -> None:
        logs = {name: self._log(name).read_text() for name in self._listeners}
        failed = any(listener.poll() is not None for listener in self._listeners.values())
        if failed or "Traceback" in "".join(logs.values()) or time.monotonic() > self._give_up_at:
            said = "".join(f"\n--- {name} ---\n{log}" for name, log in logs.items())
            raise TeamError(
                f"The demo's team did not finish. This is what its listeners said:{said}"
            )


class Unguarded:
    """The usual set-up: an agent takes a turn for each message that mentions it, and posts what it has to say."""

    def __init__(self, room: Room) -> None:
        self.room = room
        self.cap = TURNS_PER_AGENT * len(room.tokens)
        self.turns = 0
        self._taken = dict.fromkeys(room.tokens, 0)
        self._counting, self._stopping = threading.Lock(), threading.Event()
        self._thinking = 0

    @property
    def waiting(self) -> int:
        """Turns that are called for, and not yet taken."""
        return sum(len(self._wakes(name)) - taken for name, taken in self._taken.items())

    @contextmanager
    def running(self) -> Iterator[None]:
        for name in self.room.tokens:
            threading.Thread(target=self._serve, args=(name,), daemon=True).start()
        try:
            yield
        finally:
            self._stopping.set()

    def is_over(self) -> bool:
        with self._counting:
            return not self._thinking and (self.turns == self.cap or not self.waiting)

    def _wakes(self, name: str) -> list[Said]:
        first, mention = next(iter(self.room.tokens)), self.room.mentions[name]
        transcript = self.room.transcript()
        return [
            said
            for said in transcript
            if (name == first if said.author == PERSON else mention in said.text)
        ]

    def _serve(self, name: str) -> None:
        while not self._stopping.wait(0.05):
            with self._counting:
                queue = self._wakes(name)[self._taken[name] :]
                if not queue or self.turns == self.cap:
                    continue
                self.turns += 1
                self._taken[name] += 1
                self._thinking += 1
            try:
                self._take_turn(name, queue[0])
            finally:
                with self._counting:
                    self._thinking -= 1

    def _take_turn(self, name: str, heard: Said) -> None:
        room = self.room
        thought = minds.think(room.story, name, heard.text, room.mentions)
        for peer, text in thought.messages:
            room.post(name, f"{room.mentions[peer]} {text}", room.places[peer])
        room.post(name, thought.answer, heard.place)
