"""rate_limit.py beside the usual polling loop and pyrate-limiter's SQLite bucket.

Run it with `python -m benchmarks.pacing`.
"""

from __future__ import annotations

import fcntl
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from multiprocessing.queues import Queue
from multiprocessing.synchronize import Barrier
from pathlib import Path

from pyrate_limiter import Limiter, Rate, SQLiteBucket

from rate_limit import RateLimiter

Wait = Callable[[], object]
Pacer = Callable[[Path, float], Wait]
Call = tuple[float, float]  # when it asked, and when it went


def ours(path: Path, interval: float) -> Wait:
    return RateLimiter(path, interval).wait


def polling_loop(path: Path, interval: float) -> Wait:
    """Lock, go if the interval has passed, else unlock, sleep and try again."""
    status, lock_file = str(path), f"{path}.lock"

    def wait() -> None:
        while True:
            with open(lock_file, "a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                try:
                    with open(status) as file:
                        left = float(file.read()) + interval - time.time()
                except FileNotFoundError:
                    left = 0
                if left <= 0:
                    with open(status, "w") as file:
                        file.write(str(time.time()))
                    return
            time.sleep(left)

    return wait


def pyrate(path: Path, interval: float) -> Wait:
    # The uncontended run needs a rate that never binds, and this one counts whole milliseconds.
    rate = Rate(1, round(interval * 1000)) if interval >= 0.001 else Rate(1000, 1)
    bucket = SQLiteBucket.init_from_file([rate], db_path=str(path), use_file_lock=True)
    limiter = Limiter(bucket, buffer_ms=1)  # its default of 50 ms would waste slots here
    return lambda: limiter.try_acquire("call")


PACERS: dict[str, Pacer] = {
    "rate_limit.py": ours,
    "polling loop": polling_loop,
    "pyrate-limiter": pyrate,
}


@dataclass(frozen=True)
class Load:
    """Every caller asks again as soon as it has gone."""

    callers: int  # each a process
    interval: float
    seconds: float
    slots: float  # the least share of them that rate_limit.py must use


LOADS = (Load(16, 0.1, 8, slots=0.97), Load(160, 0.02, 5, slots=0.95))
LEAST_GAP = 0.85
WORST_WAIT = 1.15


def call_until(wait: Wait, end: float) -> list[Call]:
    calls = []
    while (asked := time.monotonic()) < end:
        wait()
        calls.append((asked, time.monotonic()))
    return calls


def caller(
    pacer: Pacer, path: Path, load: Load, together: Barrier, results: Queue[list[Call]]
) -> None:
    # A fresh fork spends its first calls on page faults.
    warm_up = pacer(Path(f"{path}-{os.getpid()}"), 0.002)
    for _ in range(3):
        warm_up()
    wait = pacer(path, load.interval)
    together.wait()
    calls = call_until(wait, time.monotonic() + load.seconds)
    together.wait()  # a process that exits early would steal time from those still being measured
    results.put(calls)


def contend(pacer: Pacer, path: Path, load: Load) -> list[Call]:
    context = multiprocessing.get_context("fork")
    together = context.Barrier(load.callers, timeout=60)
    results: Queue[list[Call]] = context.Queue()
    arguments = (pacer, path, load, together, results)
    processes = [
        context.Process(target=caller, args=arguments, daemon=True) for _ in range(load.callers)
    ]
    for process in processes:
        process.start()
    calls = [call for _ in processes for call in results.get(timeout=60)]
    for process in processes:
        process.join()
    return calls


def score(calls: list[Call], load: Load) -> tuple[float, float, float]:
    """The least gap, the slots used and the worst wait, each as a multiple of the ideal."""
    gaps = [later - earlier for earlier, later in pairwise(sorted(went for _, went in calls))]
    worst_wait = max(went - asked for asked, went in calls)
    return (
        min(gaps) / load.interval,
        load.interval / statistics.mean(gaps),
        worst_wait / load.callers / load.interval,
    )


def uncontended_costs(folder: Path, rounds: int = 500) -> dict[str, float]:
    """The median seconds of one wait that need not sleep, with the pacers taking turns."""
    waits = {
        name: pacer(folder / f"alone-{pacer.__name__}", 1e-6) for name, pacer in PACERS.items()
    }
    times: dict[str, list[float]] = {name: [] for name in waits}
    for _ in range(rounds):
        for name, wait in waits.items():
            started = time.perf_counter()
            wait()
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(taken) for name, taken in times.items()}


def main() -> int:
    """Exits 1 if rate_limit.py misses a target."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        print(
            f"{'callers':>7} {'interval':>8}  {'pacer':15}"
            f"{'least gap':>10}{'slots used':>12}{'worst wait':>12}"
        )
        scores = {}
        for load in LOADS:
            for name, pacer in PACERS.items():
                calls = contend(pacer, folder / f"{pacer.__name__}-{load.callers}", load)
                gap, used, worst = scores[load, pacer] = score(calls, load)
                label = f"{load.callers:7} {load.interval * 1000:5.0f} ms  {name:15}"
                print(f"{label}{gap:10.2f}{used:12.3f}{worst:12.2f}", flush=True)
        costs = uncontended_costs(folder)
    print("\nOne uncontended wait, against the polling loop's")
    for name, cost in costs.items():
        print(f"  {name:15}{cost * 1e6:7.0f} µs{cost / costs['polling loop']:7.2f}")
    verdicts = {"one uncontended wait": costs["rate_limit.py"] <= costs["polling loop"]}
    for load in LOADS:
        gap, used, worst = scores[load, ours]
        target = f"{load.callers} callers (gap {LEAST_GAP}, slots {load.slots}, wait {WORST_WAIT})"
        verdicts[target] = gap >= LEAST_GAP and used >= load.slots and worst <= WORST_WAIT
    print()
    for target, met in verdicts.items():
        print(f"Target for {target}: {'met' if met else 'MISSED'}")
    return 0 if all(verdicts.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
