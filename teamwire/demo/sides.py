"""The two teams of the demo. Both have the same scripted model, and differ in what wakes them."""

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
from teamwire.core.processes import run_program
from teamwire.demo import scripted_model
from teamwire.demo.rooms import PERSON, PERSON_ID, Room, Said
from teamwire.operator.home.contents import SOURCE

TURNS_PER_AGENT = 15  # sets the cap on the unguarded team
QUIET_SECONDS = 2
PATIENCE_SECONDS = 180
POLL_SECONDS = 0.05
BARE_PYTHON = (sys.executable, "-IS", "-X", "utf8")  # with no packages but those that apply copied
LISTENER = "scripts/lib/teamwire/listener/main.py"  # in an agent's home


def own_environment(home: Path) -> dict[str, str]:
    """Nothing of the user's reaches the demo's processes: not their home, Hermes or proxy."""
    environment = {
        "HOME": str(home),
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.defpath]),
        "PYTHONUTF8": "1",
    }
    for key in "LD_LIBRARY_PATH", "PYTHONPATH":  # this Python may not start without them
        if key in os.environ:
            environment[key] = os.environ[key]
    return environment


class Guarded:
    """Homes made by the real `apply`, each served by its own listener, keeper and scripts."""

    def __init__(self, room: Room, folder: Path) -> None:
        self.room = room
        self.folder = folder
        self.team_file = folder / "agents.env"
        self._turns_file = folder / "turns"
        self._turns_file.touch()
        self._environment = own_environment(folder)
        self._listeners: dict[str, subprocess.Popen[bytes]] = {}
        self._give_up_at = time.monotonic() + PATIENCE_SECONDS
        self._activity: tuple[int, list[Said]] = 0, []  # turns, and messages as last edited
        self._active_at = time.monotonic()

    @property
    def turns(self) -> int:
        """The scripted model adds a line each time that it is started."""
        return len(self._turns_file.read_text().splitlines())

    @contextmanager
    def running(self) -> Iterator[None]:
        with self.room.chat, ExitStack() as stack:
            self._write_team_file()
            self._apply()
            for name in self.room.tokens:
                self._listeners[name] = stack.enter_context(self._listen(name))
                stack.callback(self._listeners[name].terminate)
            while not all("Listening" in self._log(name).read_text() for name in self._listeners):
                self._check_health()
                time.sleep(POLL_SECONDS)
            yield

    def is_over(self) -> bool:
        """True once the person has the answer and its card, and all has been silent since."""
        self._check_health()
        activity = self.turns, self.room.transcript()
        if activity != self._activity:
            self._activity = activity
            self._active_at = time.monotonic()
        is_quiet = time.monotonic() > self._active_at + QUIET_SECONDS
        has_card = any(said.is_card and "Done in" in said.text for said in activity[1])
        return is_quiet and has_card and self.room.has_ending()

    def _write_team_file(self) -> None:
        story = self.room.story
        settings = {
            "TEAM_AGENTS": ",".join(story.roles),
            "TEAM_HUMANS": PERSON_ID,
            "TEAM_HUB": story.hub,
            **self.room.settings(),
        }
        for name, role in story.roles.items():
            settings[f"{name.upper()}_BOT_TOKEN"] = self.room.tokens[name]
            settings[f"{name.upper()}_ROLE"] = role
            settings[f"{name.upper()}_HOME"] = name
        self.team_file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))

    def _apply(self) -> None:
        setup_team = str(SOURCE / "setup_team.py")
        command = [sys.executable, setup_team, "--env", str(self.team_file), "apply"]
        finished = run_program(command, PATIENCE_SECONDS, env=self._environment)
        if finished.status != 0:
            said = finished.errors.decode(errors="replace").strip()
            raise TeamError(f"The demo could not set up its team. {said}")

    def _listen(self, name: str) -> subprocess.Popen[bytes]:
        listener = [*BARE_PYTHON, str(self.folder / name / LISTENER)]
        model = [*BARE_PYTHON, scripted_model.__file__, self.room.story_name, name]
        model += [json.dumps(self.room.mentions), str(self._turns_file)]
        with self._log(name).open("w") as log:
            return subprocess.Popen(
                [*listener, "--", *model],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _log(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    def _check_health(self) -> None:
        logs = {name: self._log(name).read_text() for name in self._listeners}
        one_ended = any(listener.poll() is not None for listener in self._listeners.values())
        one_failed = any("Traceback" in log for log in logs.values())
        if one_ended or one_failed or time.monotonic() > self._give_up_at:
            said = "".join(f"\n--- {name} ---\n{log}" for name, log in logs.items())
            raise TeamError(
                f"The demo's team did not finish. This is what its listeners said:{said}"
            )


class Unguarded:
    """The usual set-up: an agent takes a turn for each message that mentions it."""

    def __init__(self, room: Room) -> None:
        self.room = room
        self.cap = TURNS_PER_AGENT * len(room.tokens)
        self.turns = 0
        self._taken = dict.fromkeys(room.tokens, 0)
        self._turns_running = 0
        self._counting = threading.Lock()
        self._stopping = threading.Event()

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
            no_more_to_start = self.turns == self.cap or not self.waiting
            return no_more_to_start and not self._turns_running

    def _wakes(self, name: str) -> list[Said]:
        return [said for said in self.room.transcript() if self._is_for(name, said)]

    def _is_for(self, name: str, said: Said) -> bool:
        if said.author == PERSON:
            return name == self.room.first_agent
        return self.room.mentions[name] in said.text

    def _serve(self, name: str) -> None:
        while not self._stopping.wait(POLL_SECONDS):
            with self._counting:
                queue = self._wakes(name)[self._taken[name] :]
                if not queue or self.turns == self.cap:
                    continue
                self.turns += 1
                self._taken[name] += 1
                self._turns_running += 1
            try:
                self._take_turn(name, queue[0])
            finally:
                with self._counting:
                    self._turns_running -= 1

    def _take_turn(self, name: str, heard: Said) -> None:
        room = self.room
        response = scripted_model.respond(room.story, name, heard.text, room.mentions)
        for peer, text in response.to_peers.items():
            room.post(name, f"{room.mentions[peer]} {text}", room.topics[peer])
        room.post(name, response.answer, heard.topic)
