"""A running ACP program: JSON-RPC on its standard input and output, one message a line."""

import itertools
import json
import os
import queue
import re
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from teamwire.core.store import Record
from teamwire.hosts.listening.child import Broken, Child, GaveUp, how_it_ended
from teamwire.hosts.listening.program import LOGGED_TAIL
from teamwire.hosts.listening.prompt import SECONDS_BETWEEN_LOOKS
from teamwire.hosts.shapes import record_at, text_at, value_at

LONGEST_LINE = 2**25
MOST_STRAY_LINES = 200  # in a row. A few are a banner or a warning
SECONDS_TO_LEAVE = 2  # for a program whose input has ended, and which may be saving its session
NO_SUCH_METHOD = -32601
NOT_LOGGED_IN = -32000  # some programs give this code to other errors too
LOGIN_WORDS = re.compile("auth|log ?in|key|credential", re.IGNORECASE)

Handler = Callable[[str, Record], Record | None]  # gives None for a method that it does not have


class Refused(Exception):
    """The program answered with an error."""

    def __init__(self, error: Record) -> None:
        details = text_at(error, "data", "details") or text_at(error, "data", "message")
        super().__init__(f"{text_at(error, 'message') or 'no reason given'} {details}".strip())
        self.is_for_login = error.get("code") == NOT_LOGGED_IN and bool(
            LOGIN_WORDS.search(str(self))
        )


class Connection:
    def __init__(self, child: Child) -> None:
        self.child = child
        self._numbers = itertools.count(1)
        self._awaited = 0
        self._has_spoken = self._has_strayed = False
        self._incoming: queue.SimpleQueue[Record | Broken] = queue.SimpleQueue()
        threading.Thread(target=self._read, args=(child.process.stdout,), daemon=True).start()

    @property
    def is_ready(self) -> bool:
        """Whether it runs, and has answered all calls."""
        return self.child.process.poll() is None and not self._awaited

    @property
    def speaks_something_else(self) -> bool:
        return self._has_strayed and not self._has_spoken

    def notify(self, method: str, params: Record) -> None:
        self._send({"method": method, "params": params})

    def call(
        self, method: str, params: Record, handle: Handler, give_up: Callable[[], bool]
    ) -> Record:
        self._awaited = next(self._numbers)
        self._send({"id": self._awaited, "method": method, "params": params})
        return self.await_answer(handle, give_up)

    def await_answer(self, handle: Handler, give_up: Callable[[], bool]) -> Record:
        """To the latest call. Whatever else the program says meanwhile goes to `handle`."""
        while not give_up():
            try:
                message = self._incoming.get(timeout=SECONDS_BETWEEN_LOOKS)
            except queue.Empty:
                continue
            if isinstance(message, Broken):
                self._incoming.put(message)
                raise message
            if "method" in message:
                self._serve(message, handle)
            elif message.get("id") == self._awaited:
                self._awaited = 0
                if message.get("error") is not None:
                    raise Refused(record_at(message, "error"))
                return record_at(message, "result")
        raise GaveUp

    def close(self, at_once: bool) -> None:
        """End the program and all that it started."""
        self.child.send(b"")
        with suppress(subprocess.TimeoutExpired):
            self.child.process.wait(0 if at_once else SECONDS_TO_LEAVE)
        self.child.close()

    def _serve(self, message: Record, handle: Handler) -> None:
        result = handle(text_at(message, "method"), record_at(message, "params"))
        if "id" not in message:
            return
        if result is None:
            error = {"code": NO_SUCH_METHOD, "message": "Method not found"}
            self._send({"id": message["id"], "error": error})
        else:
            self._send({"id": message["id"], "result": result})

    def _send(self, message: Record) -> None:
        line = json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False) + "\n"
        self.child.send(line.encode(errors="replace"))

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe:
            self._incoming.put(Broken(self._read_messages(pipe)))

    def _read_messages(self, pipe: IO[bytes]) -> str:
        """Until there can be no more. Returns why."""
        stray_lines = 0
        while line := pipe.readline(LONGEST_LINE):
            if len(line) == LONGEST_LINE:
                return f"printed a line of over {LONGEST_LINE // 2**20} MiB"
            if message := message_in(line):
                self._has_spoken = True
                stray_lines = 0
                self._incoming.put(message)
                continue
            self._has_strayed = True
            stray_lines += 1
            os.write(self.child.errors.fileno(), line[:LOGGED_TAIL])
            if stray_lines > MOST_STRAY_LINES:
                return "keeps printing what is not ACP"
        return self._ending()

    def _ending(self) -> str:
        try:
            return how_it_ended(self.child.process.wait(SECONDS_TO_LEAVE))
        except subprocess.TimeoutExpired:
            return "closed its output"


def message_in(line: bytes) -> Record | None:
    try:
        message = json.loads(line.decode("utf-8-sig", errors="replace"))
    except (ValueError, RecursionError):
        return None
    return message if value_at(message, "jsonrpc") == "2.0" else None
