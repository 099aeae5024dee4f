"""Runs the fault simulation for many seeds, or replays one with its trace."""

import argparse
import gc
import logging
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import structlog

from tests.faults.soak import Tally, run_seeds
from tests.faults.world import World

# Bad messages are sent on purpose.
structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))

_SEEDS_AT_ONCE = 50
_PROGRESS_EVERY = 500


def soak(seeds, processes):
    began_s, tally = time.monotonic(), Tally()
    batches = [seeds[first : first + _SEEDS_AT_ONCE] for first in range(0, len(seeds), _SEEDS_AT_ONCE)]
    with ProcessPoolExecutor(processes, initializer=gc.freeze) as workers:
        for batch, part in zip(batches, workers.map(run_seeds, batches), strict=True):
            tally.add(part)
            for failure in part.failures:
                print(failure, flush=True)
            if (done := batch.stop - seeds.start) % _PROGRESS_EVERY == 0:
                print(f"{done:,} seeds done", file=sys.stderr)
    for title, counts in [("Faults injected", tally.faults), ("What came of them", tally.events)]:
        print(f"\n{title}", *(f"{counts[name]:9,}  {name}" for name in sorted(counts)), sep="\n")
    print(
        f"\n{len(tally.failures):,} of {len(seeds):,} seeds failed; "
        f"{tally.simulated_s / 3600:,.1f} simulated hours in {time.monotonic() - began_s:,.0f} s"
    )
    return bool(tally.failures)


def replay(seed):
    World(seed, print).run()
    print("every invariant held")


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.faults", description=__doc__)
    parser.add_argument("--seeds", type=positive, default=1000, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to begin with")
    parser.add_argument("--processes", type=positive, default=os.cpu_count())
    parser.add_argument("--seed", type=int, help="replay this one")
    options = parser.parse_args()
    if options.seed is None:
        sys.exit(soak(range(options.first, options.first + options.seeds), options.processes))
    replay(options.seed)
