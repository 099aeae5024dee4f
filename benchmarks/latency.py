"""From submit to the start of the job's process, onto an existing slice of a warm, idle cluster.

The clock starts before the call that submits. The job is `date`, and the time that it prints stops it.
"""

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator

from benchmarks.report import SLICEWISE, print_markdown, spread_ms
from tests.broker import running_broker
from tests.e2e.cluster import Cluster

WARM_UP_JOBS = 50
JOBS = 50
IDLE_S = 0.2
COMMAND = ["date", "+%s.%N"]


def time_to_start_s(cluster: Cluster, submit: Callable[[], str]) -> float:
    time.sleep(IDLE_S)
    began_s = time.time()
    job = cluster.client.wait(submit(), 30)
    return float(cluster.output(job)) - began_s


def rows(name: str, cluster: Cluster) -> Iterator[list[str]]:
    def by_client() -> str:
        return str(cluster.client.submit(COMMAND, memory="1GiB").id)

    def by_command() -> str:
        command = [SLICEWISE, "submit", "--bus", cluster.address, "--memory", "1GiB", "--", *COMMAND]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    for _ in range(WARM_UP_JOBS):
        cluster.run(COMMAND, memory="1GiB")
    for way, submit in (("`Client.submit`", by_client), ("a new `slicewise submit` process", by_command)):
        yield [name, way, *spread_ms([time_to_start_s(cluster, submit) for _ in range(JOBS)])]


def measure() -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as folder, Cluster(f"{folder}/state", folder) as cluster:
        yield from rows("embedded", cluster.start_dev())
    with (
        running_broker() as server,
        tempfile.TemporaryDirectory() as folder,
        Cluster(f"kafka://{server}", folder) as cluster,
    ):
        yield from rows("Kafka", cluster.start_services())


if __name__ == "__main__":
    print_markdown(["Bus", "Submitted by", "Median ms", "Least", "Most"], measure())
