"""Lets any command be an agent: each message that wakes it is its standard input, and its output is the answer."""

from __future__ import annotations

import argparse
import contextlib
import logging
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, NamedTuple, NoReturn

if not __package__:  # run as a file, from a home's scripts/lib/teamwire/agent/
    sys.path[:1] = [str(Path(__file__).resolve().parents[depth]) for depth in (2, 3)]

from teamwire.agent.keeper import SILENCE, Conversation, Keeper
from teamwire.agent.mentions import without_mentions
from teamwire.core.errors import ConfigError, NotDelivered, OutcomeUnknown, Refused, TeamError
from teamwire.core.secrets import redact
from teamwire.core.store import Record
from teamwire.core.team import Team, without_tokens
from teamwire.core.text import clip, split, units
from teamwire.posting import Discord, Telegram, take_slots
from teamwire.protocol.envelope import Upload

log = logging.getLogger("teamwire")

HOME_SETTINGS = Path(__file__).resolve().parents[3] / "agents.env"
DEFAULT_TIMEOUT = 1800
DISCORD_POLL_SECONDS = 1
LONGEST_PAUSE = 30  # seconds between tries, while the network or the disk is out
MOST_POSTS = 3  # a longer answer to a person goes as a file
ERROR_TAIL = 1000  # bytes of a failed command's output that are passed on

Receive = Callable[[Record], None]


def persist(action: Callable[[], None]) -> None:
    """Try until it is done, for as long as the network or the disk is what fails."""
    pause = 1.0
    while True:
        try:
            return action()
        except (NotDelivered, OSError) as error:
            pause = max(pause, getattr(error, "retry_after", 0))
            log.warning("Trying again in %g s: %s", pause, redact(str(error)))
        time.sleep(pause)
        pause = min(2 * pause, LONGEST_PAUSE)


# --- The platforms. A place is a session: the `topic` to speak in, or a person's `private` chat. ---


class TelegramLine:
    def __init__(self, team: Team) -> None:
        self.team, self.chat = team, Telegram(team)
        self.offset = 0

    def open(self) -> None:
        self._call("getMe", json={})

    def poll(self, receive: Receive) -> None:
        """Telegram forgets an update when a later offset is asked for, so the offset moves only once it is kept."""
        wait = max(1, int(min(self.team.number("TEAM_HTTP_TIMEOUT", 30), 30) * 2 / 3))
        for update in self._call("getUpdates", json={"offset": self.offset, "timeout": wait})[
            "result"
        ]:
            receive(update)
            self.offset = update["update_id"] + 1

    def post(self, place: Record, key: str, text: str, upload: Upload | None) -> None:
        if not place["private"]:
            self.chat.post({"to": self.team.me, "topic": place["topic"]}, text, upload)
        elif upload:
            fields = {"chat_id": place["private"], "caption": text}
            self._call("sendDocument", data=fields, files={"document": upload})
        else:
            self._call("sendMessage", json={"chat_id": place["private"], "text": text})

    def _call(self, method: str, **options: object) -> Record:
        status, body = self.chat.call(self.chat.url(method), **options)
        if body and body.get("ok"):
            return body
        me, said = self.team.me, str((body or {}).get("description", f"HTTP {status}"))
        if status == 409:
            rival = (
                "A webhook"
                if "webhook" in said
                else "Another program, such as a gateway or a second listener,"
            )
            raise Refused(
                f"{rival} takes the messages of {me}'s bot, so this listener steps back. "
                f"Telegram allows a bot one reader: stop that one, or give {me} a bot of its own."
            )
        raise self.chat.failure(
            status, said, (body or {}).get("parameters", {}).get("retry_after"), me, ""
        )


class DiscordLine:
    """Reads the history of the team's channel and the agent's own thread, from where it last left off."""

    def __init__(self, team: Team) -> None:
        self.team, self.chat = team, Discord(team)
        self.channels = dict.fromkeys(
            filter(None, [team.need("DISCORD_CHANNEL_ID", r"\d+"), team.topic(team.me)])
        )
        self.read_to: Record = (team.store.load("", "listener") or {}).get("read_to", {})

    def open(self) -> None:
        """What was said before the first start is not work to do."""
        for channel in self.channels:
            latest = self._history(channel, limit=1)
            if channel not in self.read_to:
                self._mark(channel, latest[0]["id"] if latest else "0")

    def poll(self, receive: Receive) -> None:
        for channel in self.channels:
            for message in self._history(channel, limit=100, after=self.read_to[channel]):
                receive(message)
                self._mark(channel, message["id"])
        time.sleep(DISCORD_POLL_SECONDS)

    def post(self, place: Record, key: str, text: str, upload: Upload | None) -> None:
        self.chat.post({"key": key, "to": self.team.me, "topic": place["topic"]}, text, upload)

    def _mark(self, channel: str, message_id: str) -> None:
        self.team.store.save(
            "", {"key": "listener", "read_to": self.read_to | {channel: message_id}}
        )
        self.read_to[channel] = message_id

    def _history(self, channel: str, **query: int | str) -> list[Record]:
        import requests

        timeout = self.team.number("TEAM_HTTP_TIMEOUT", 30)
        try:
            response = requests.get(
                self.chat.messages_url(channel), query, headers=self.chat.headers(), timeout=timeout
            )
        except requests.RequestException:
            raise NotDelivered("Discord gave no answer.") from None
        status = response.status_code
        if status >= 500:
            raise NotDelivered(f"Discord failed (HTTP {status}).")
        try:
            body = response.json()
        except ValueError:
            raise self.chat.failure(
                403, f"HTTP {status}, from Cloudflare", None, self.team.me, channel
            ) from None
        if not response.ok:
            said = f"{body.get('message')} (HTTP {status}, code {body.get('code')})"
            raise self.chat.failure(status, said, body.get("retry_after"), self.team.me, channel)
        return sorted(body, key=lambda message: int(message["id"]))


# --- The command ---


class Outcome(NamedTuple):
    text: str  # the output, or what went wrong
    failed: bool = False


class Command:
    """Files stand in for pipes, so that a flood costs no memory and a child left running holds nothing up."""

    def __init__(self, words: Sequence[str], timeout: float, env_file: Path) -> None:
        self.words, self.timeout, self.name = words, timeout, Path(words[0]).name
        path = os.pathsep.join(
            [*os.get_exec_path(), str(env_file.parent)]
        )  # where send_to_PEER.sh is
        self.environment = os.environ | {"AGENTS_ENV": str(env_file), "PATH": path}
        self._process: subprocess.Popen[bytes] | None = None
        if not shutil.which(words[0], path=path):
            raise ConfigError(
                f"{words[0]!r} is not a program that can be run. Check its name, path and mode."
            )

    def run(self, text: str, longest_output: int) -> Outcome:
        with (
            tempfile.TemporaryFile() as given,
            tempfile.TemporaryFile() as output,
            tempfile.TemporaryFile() as errors,
        ):
            given.write(text.encode(errors="replace"))
            given.seek(0)
            self._process = subprocess.Popen(
                self.words,
                stdin=given,
                stdout=output,
                stderr=errors,
                env=self.environment,
                start_new_session=True,
            )
            try:
                status = self._process.wait(self.timeout)
                problem = (
                    f"exited with status {status}"
                    if status > 0
                    else f"was ended by signal {-status}"
                )
            except subprocess.TimeoutExpired:
                self.stop()
                status, problem = 1, f"was stopped after {self.timeout:g} s (--timeout)"
            if status:
                return Outcome(
                    f"{self.name} {problem}.\n{tail(errors) or tail(output)}".strip(), failed=True
                )
            if output.seek(0, os.SEEK_END) > longest_output:
                return Outcome(
                    f"{self.name} printed over {longest_output // 2**20} MiB, too much to send.",
                    True,
                )
            output.seek(0)
            return Outcome(output.read().decode("utf-8-sig", errors="replace").rstrip())

    def stop(self) -> None:
        """End the running command and whatever it started: first by asking."""
        if (process := self._process) and process.poll() is None:
            for how in signal.SIGTERM, signal.SIGKILL:
                with contextlib.suppress(
                    ProcessLookupError, PermissionError, subprocess.TimeoutExpired
                ):
                    os.killpg(process.pid, how)
                    process.wait(3)


def tail(file: IO[bytes]) -> str:
    """The end of an output. It is cut after masking, since half a token would not be recognised."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - 2 * ERROR_TAIL))
    return redact(file.read().decode(errors="replace")).strip()[-ERROR_TAIL:]


# --- The keeper's host ---


class Listener:
    def __init__(self, team: Team, command: Command, bare: bool) -> None:
        self.team, self.command, self.bare = team, command, bare
        self.line = DiscordLine(team) if team.platform == "discord" else TelegramLine(team)
        self.keeper = Keeper(team.path, self, team.me)
        self._stopping = False

    def serve(self) -> NoReturn:
        persist(self.line.open)
        self.keeper.start()
        try:
            log.info(
                "Listening as %s, with the settings in %s. Ctrl+C stops.",
                self.team.me,
                self.team.path,
            )
            while True:
                persist(lambda: self.line.poll(self._receive))
        finally:
            self._stopping = True
            self.keeper.stop()
            self.command.stop()

    def _receive(self, raw: Record) -> None:
        try:
            verdict = self.keeper.receive(raw, queue_people=True)
        except TeamError as error:  # it would be as unreadable the next time
            log.warning("Skipped a message: %s", redact(str(error)))
            return
        if verdict.action == "hold" or verdict.speaker == "stranger":
            log.info(
                "%s a message: %s.",
                "Held" if verdict.action == "hold" else "Ignored",
                verdict.reason,
            )

    def conversation_for(self, item: Record) -> Conversation:
        private = item["chat"] if item["kind"] == "person" and not item["channel"] else ""
        place = {"topic": item["channel"] or self.team.topic(self.team.me), "private": private}
        return Conversation("listener", place | (item.get("session") or {}))

    def is_idle(self, conversation: Conversation) -> bool:
        return not self._stopping

    def start(self, turn: Record, item: Record, text: str) -> bool:
        threading.Thread(target=self._take_turn, args=(turn, item, text), daemon=True).start()
        return True

    def _take_turn(self, turn: Record, item: Record, briefing: str) -> None:
        log.info("Turn: %s.", turn["about"])
        try:
            answer, failed = self.command.run(
                self._input(item, briefing), self.line.chat.largest_file
            )
        except OSError as error:
            answer, failed = f"{self.command.name} could not be run: {error.strerror}.", True
        if self._stopping:
            return  # the turn stays on disk, and the next start runs it again
        if failed:
            log.warning("%s", answer)
        persist(lambda: self._settle(turn, answer, failed))

    def _input(self, item: Record, briefing: str) -> str:
        text = str(item["text"])
        preface = briefing.removesuffix(text)
        if item.get("whole_text"):
            text = Path(item["whole_text"]).read_bytes().decode(errors="replace")
            only_the_start = item["remarks"].splitlines(keepends=True)[0]
            preface = preface.replace(only_the_start, "")
        return text if self.bare else preface + text

    def _settle(self, turn: Record, answer: str, failed: bool) -> None:
        """What does not go back as a result is said in the chat."""
        result = answer or f"{self.command.name} finished, and printed nothing."
        if not self.keeper.would_return(turn, result) and not SILENCE.fullmatch(answer):
            try:
                self._say(turn, f"I could not do that: {answer}" if failed else answer)
            except TeamError as error:
                log.error("Could not post this answer: %s\n%s", error, redact(answer))
        self.keeper.end_turn(turn, result, failed=failed)

    def _say(self, turn: Record, answer: str) -> None:
        chat, answer = self.line.chat, without_tokens(self.team, answer)
        text = without_mentions(self.team, answer)
        if units(text) > MOST_POSTS * chat.text_room:
            opening = clip(text, chat.caption_room // 2)
            self._post(turn, 0, f"{opening}…", ("answer.txt", answer.encode()))
            return
        for number, piece in enumerate(filter(str.strip, split(text, chat.text_room))):
            self._post(turn, number, piece, None)

    def _post(self, turn: Record, number: int, text: str, upload: Upload | None) -> None:
        def attempt() -> None:
            while not take_slots(self.team, 1):
                time.sleep(1)
            try:
                self.line.post(turn["session"], f"{turn['id']}.{number}", text, upload)
            except OutcomeUnknown as error:  # trying again might say it twice
                log.warning("This may not have been posted: %s\n%s", error, text)

        persist(attempt)


# --- The command line ---


def seconds(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise ValueError
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--env FILE] [--as NAME] [--timeout SECONDS] [--bare] -- COMMAND..."
    parser.add_argument(
        "--as", dest="me", metavar="NAME", help="the agent to be; stands in for AGENT_NAME"
    )
    parser.add_argument(
        "--timeout",
        type=seconds,
        default=DEFAULT_TIMEOUT,
        metavar="SECONDS",
        help="for a turn (default: %(default)s)",
    )
    parser.add_argument(
        "--bare",
        action="store_true",
        help="give the message's text alone, with no heading or notes",
    )
    parser.add_argument(
        "words",
        metavar="COMMAND",
        nargs="+",
        help="the program and its arguments; no shell reads it",
    )


def listen(env_file: str | Path | None, args: argparse.Namespace) -> int:
    """Serve until stopped, and return the exit code."""
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X")
    log.setLevel(logging.INFO)
    for stop in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(stop) != signal.SIG_IGN:  # as under nohup
            signal.signal(stop, signal.default_int_handler)
    try:
        team = Team(env_file, args.me)
        Listener(team, Command(args.words, args.timeout, team.path.absolute()), args.bare).serve()
    except KeyboardInterrupt:
        log.info("Stopped. Unfinished work goes on at the next start.")
        return 0
    except (TeamError, OSError) as error:
        print(redact(str(error)), file=sys.stderr)
        return getattr(error, "exit_code", ConfigError.exit_code)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--env", metavar="FILE", help="default: $AGENTS_ENV, else this home's scripts/agents.env"
    )
    add_arguments(parser)
    args = parser.parse_args(argv)
    return listen(args.env or os.environ.get("AGENTS_ENV") or HOME_SETTINGS, args)


if __name__ == "__main__":
    sys.exit(main())
