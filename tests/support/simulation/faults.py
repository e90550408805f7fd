"""All that goes wrong around the agents: the network, the disk, the clock, and kills."""

import errno
import heapq
import itertools
import os
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager
from unittest import mock

from teamwire.core.errors import DownloadFailed, NotDelivered, OutcomeUnknown
from teamwire.core.store import Store
from teamwire.keeper import rounds
from teamwire.platforms.http import Answer, Http
from teamwire.platforms.interface import Downloader

HOUR = 3600


class Killed(BaseException):
    """The agent's process died here."""


class Machine:
    """What one agent runs on."""

    def __init__(self):
        self.clock_offset = 0
        self.disk_full_until = 0


def stamp_and_replace(draft, path, replace=os.replace):
    """Files are swept by their age, so they must be dated by the simulated clock."""
    os.utime(draft, (time.time(), time.time()))
    replace(draft, path)


class Faults:
    def __init__(self, world):
        self.world = world
        self.random = world.random
        self.machine = Machine()  # of the agent whose code is running
        self._downloads_fail_until = 0
        self._in_flight = defaultdict(list)
        self._serial = itertools.count()
        self._changes = Counter()  # by path, in place of the real disk's times

    def chance(self, odds, label):
        happens = self.random.random() < odds
        self.world.counts[label] += happens
        return happens

    def strike(self, machine):
        """Now and then, begin a fault that lasts."""
        now = self.world.now
        if self.chance(0.001, "full disks"):
            machine.disk_full_until = now + self.random.choice([10, 60, 300])
        if self.chance(0.001, "clock steps"):
            step = self.random.choice([-HOUR, -90, 90, HOUR, 8 * HOUR])
            machine.clock_offset = 0 if machine.clock_offset else step
        if now > self._downloads_fail_until + HOUR and self.chance(0.001, "download outages"):
            self._downloads_fail_until = now + 300

    @contextmanager
    def in_place(self):
        replacements = [
            (time, "time", lambda: self.world.now + self.machine.clock_offset),
            (time, "monotonic", lambda: self.world.now),
            (time, "sleep", self.world.sleep),
            (os, "fsync", self._flush),  # a kill is no power cut
            (os, "urandom", self.random.randbytes),
            (os, "replace", self._killable(stamp_and_replace, lambda draft, path: path)),
            (Store, "drop", self._killable(Store.drop, Store.path)),
            (Store, "needs_lock", False),  # all agents take turns in one thread
            (rounds, "change_stamp", lambda path: self._changes[path]),
            (Http, "post", lambda http, url, **options: self._post(url, **options)),
            (Downloader, "download", lambda downloader, file: self._download(file)),
        ]
        with ExitStack() as stack:
            for owner, name, replacement in replacements:
                stack.enter_context(mock.patch.object(owner, name, replacement))
            yield

    # --- The disk ---

    def _flush(self, descriptor):
        if self.world.now < self.machine.disk_full_until:
            raise OSError(errno.ENOSPC, "No space left on device")

    def _killable(self, write, path_of):
        def maybe_killed(*args):
            if self.chance(0.002, "kills"):
                raise Killed
            path = str(path_of(*args))
            self._changes.update([path, os.path.dirname(path)])
            return write(*args)

        return maybe_killed

    # --- The network ---

    def _post(self, url, json=None, data=None, files=None):
        if self.chance(0.02, "no connection"):
            raise NotDelivered("could not connect.")
        if self.chance(0.02, "429s"):
            wait = self.random.choice([1, 5, 45])
            return Answer(429, {"ok": False, "parameters": {"retry_after": wait}})
        if self.chance(0.02, "5xx"):
            raise OutcomeUnknown("HTTP 502", 5)
        token, method = url.rpartition("/bot")[2].split("/")
        status, body = self.world.chat.call(token, method, json or data, files)
        self.world.counts["flood limit hits"] += status == 429
        if self.chance(0.02, "answers lost"):
            raise OutcomeUnknown("no answer", 5)
        return Answer(status, body)

    def _download(self, file):
        is_out = self.world.now < self._downloads_fail_until
        if self.chance(1 if is_out else 0.1, "failed downloads"):
            raise DownloadFailed("HTTP 502")
        return self.world.chat.file_bytes(file["id"])

    def arrivals(self, bot):
        """Bots' messages are dropped, doubled and delayed. A person's only wait while down."""
        waiting = self._in_flight[bot.username]
        for update in self.world.chat.take_updates(bot):
            for delay in self._delays(update):
                heapq.heappush(waiting, (self.world.now + delay, next(self._serial), update))
        while waiting and waiting[0][0] <= self.world.now:
            update = waiting[0][2]
            if is_from_bot(update):
                yield heapq.heappop(waiting)[2]
            else:  # confirmed only once it has been handled
                yield update
                heapq.heappop(waiting)

    def _delays(self, update):
        """One for each copy that arrives."""
        if not is_from_bot(update):
            return [0]
        copies = 0 if self.chance(0.05, "drops") else 1 + self.chance(0.05, "duplicates")
        return [self.random.uniform(0, 60) * self.chance(0.1, "reordered") for _ in range(copies)]


def is_from_bot(update):
    return message_in(update)["from"]["is_bot"]


def message_in(update):
    return update.get("message") or update["edited_message"]
