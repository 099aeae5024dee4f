"""The services' resident memory, and the size of the embedded bus, over a million jobs.

Admission, placement and the gateway are real, each a process, with their default limits. This process is
the producer and the modelled agents, as in `throughput`.
"""

import argparse
import asyncio
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import psutil

from benchmarks.report import print_markdown
from benchmarks.throughput import Run
from slicewise.service.runner import first_of
from slicewise.units import MIB
from tests.e2e.cluster import Cluster

SERVICES = {"admission": (), "placement": (), "gateway": ("--listen", "127.0.0.1:0")}
NODES, MOST_RUNNING, WINDOWS = 50, 500, 10


async def watch_size(bus: Path, run: Run, peaks_mib: defaultdict[int, float]) -> None:
    """The most that the bus's files take in each window. The write-ahead log comes and goes."""
    while True:
        size_mib = sum(path.stat().st_size for path in bus.glob("bus.*")) / MIB
        peaks_mib[len(run.marks)] = max(peaks_mib[len(run.marks)], size_mib)
        await asyncio.sleep(0.2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    window_jobs = parser.parse_args().jobs // WINDOWS
    with tempfile.TemporaryDirectory() as folder, Cluster(f"{folder}/bus", folder) as cluster:
        for name, options in SERVICES.items():
            cluster.start(name, "serve", name, *options)
        for name in SERVICES:
            cluster.wait_for_log(name, "ready")
        processes = {name: psutil.Process(process.pid) for name, process in cluster.processes.items()}
        run, began_s = Run(NODES, window_jobs, MOST_RUNNING, processes), time.monotonic()
        peaks_mib = defaultdict[int, float](float)
        asyncio.run(
            first_of(run.measure(cluster.address, WINDOWS), watch_size(Path(cluster.address), run, peaks_mib))
        )
        if cluster.client.rejected() or "reconnecting" in cluster.service_logs():
            raise RuntimeError(f"the run was not clean:\n{cluster.service_logs()[-3000:]}")
    rows = [
        [
            f"{(window + 1) * window_jobs:,}",
            *(f"{mib:,.0f}" for mib in (*mark.resident_mib.values(), peaks_mib[window])),
        ]
        for window, mark in enumerate(run.marks[:WINDOWS])
    ]
    print_markdown(["Jobs", *(f"{name}, MiB" for name in (*SERVICES, "the bus's files at most"))], rows)
    print(f"It took {time.monotonic() - began_s:,.0f} s.")


if __name__ == "__main__":
    main()
