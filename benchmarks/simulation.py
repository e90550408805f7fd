"""10,000 handoffs among 8 agents, under drops, duplicates, reordering, 429s, 5xx, kills, holds and pauses."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from tests.simulation import World


def main() -> int:
    """Exits 1 if anything was lost, misrouted, admitted twice, failed or deadlocked."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--handoffs", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(
        dir="/dev/shm" if Path("/dev/shm").is_dir() else None
    ) as folder:
        started, world = time.perf_counter(), World(Path(folder), args.seed)
        outcome = world.run(args.handoffs)
    print(
        f"{len(world.asked):,} handoffs in {len(world.chat.messages):,} posts ({time.perf_counter() - started:.0f} s)"
    )
    print(", ".join(f"{count:,} {what}" for what, count in sorted(world.counts.items())))
    for what, cases in outcome.items():
        print(f"  {what:16}{len(cases):5}", *cases[:5])
    return 1 if any(outcome.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
