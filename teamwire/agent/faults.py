"""Keeps one item's fault from stopping the others, and lets the operator see one that lasts."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import TracebackType
from typing import Self

from teamwire.core.files import write_whole
from teamwire.core.secrets import redact
from teamwire.core.store import Store

log = logging.getLogger("teamwire")

STUCK_FOLDER = "stuck"
STUCK_SECONDS = 5


class Faults:
    """Within it, each step that is `set_apart` is tried. The first fault is raised at the end."""

    def __init__(self) -> None:
        self._first: Exception | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._first and not error:
            raise self._first

    @contextlib.contextmanager
    def set_apart(self, subject: str = "") -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if subject:
                error.add_note(f"at {subject}")
            self._first = self._first or error


class Persistent:
    """A job that is run again whatever goes wrong, since its work is on disk."""

    def __init__(self, job: Callable[[], None], store: Store, name: str) -> None:
        self._job = job
        self._agent = store.root.name
        self._sign = store.root / STUCK_FOLDER / name
        self._fault = ""
        self._failing_since = 0.0
        self._clear_sign()

    def run(self) -> None:
        try:
            self._job()
        except Exception as error:
            self._note(error)
        else:
            if self._fault:
                self._fault = ""
                self._clear_sign()

    def _note(self, error: Exception) -> None:
        words = [f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())]
        fault = redact(" ".join(words))
        if not self._fault:
            self._failing_since = time.monotonic()
        if fault != self._fault:
            log.error("Teamwire keeper of %s: %s", self._agent, fault)
        self._fault = fault
        if time.monotonic() - self._failing_since >= STUCK_SECONDS:
            with contextlib.suppress(OSError):  # on a full disk, the empty file is the sign
                self._show(fault)

    def _show(self, fault: str) -> None:
        self._sign.touch()
        if self._sign.read_text(errors="replace") != fault:
            write_whole(self._sign, fault.encode(errors="replace"))

    def _clear_sign(self) -> None:
        with contextlib.suppress(OSError):
            self._sign.parent.mkdir(exist_ok=True)  # now, while there is room for it
            self._sign.unlink()


def lasting_faults(state_folder: Path) -> list[str]:
    """What a running keeper keeps failing at."""
    faults = []
    for sign in sorted(state_folder.glob(f"{STUCK_FOLDER}/[a-z]*")):
        with contextlib.suppress(FileNotFoundError):
            faults.append(sign.read_text(errors="replace") or "its disk is full")
    return list(dict.fromkeys(faults))
