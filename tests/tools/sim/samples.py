"""For each reader of tables: how to call it, a small table, and what that holds."""

import csv
import io

from slicewise.gpu.cluster import parse_cluster
from slicewise_sim.paging.trace import read_trace
from slicewise_sim.readers.smi_log import read_samples
from slicewise_sim.readers.variability import read_slowdowns
from slicewise_sim.readers.workload import read_workload


def as_csv(rows, delimiter=","):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return file.getvalue()


def _rows(*lines):
    return [line.split("|") for line in lines]


def _jobs(path):
    return [(job.name, job.submit_s, job.duration_s, job.peak_mib) for job in read_workload(path, 40_000)]


TABLES = {
    "workload": (
        _jobs,
        _rows(
            "job|submit_s|duration_s|memory_mib|gpus|compute|class|checkpoints|time_limit_s|series",
            "a|0|100.5|4000.5||0.5|compute|true|3600|",
            "b|10.25|2000||2|||false||",
        ),
        [("a", 0, 100.5, 4000.5), ("b", 10.25, 2000, 0)],
    ),
    "pods": (
        _jobs,
        _rows("name|num_gpu|gpu_milli|creation_time|deletion_time|scheduled_time", "a|1|500|1.5|90|30"),
        [("a", 1.5, 60, 20_000)],
    ),
    "sacct": (
        _jobs,
        _rows(
            "JobID|JobName|User|Submit|Start|End|Elapsed|Timelimit|AllocTRES|TRESUsageInTot",
            "7|a|ada|2025-03-14T09:00:00|2025-03-14T09:05:00|2025-03-14T10:05:00|01:00:00|1-00:00:00|gres/gpu=1|",
            "7.0|b||2025-03-14T09:05:00|2025-03-14T09:05:00|2025-03-14T10:05:00|01:00:00||cpu=4|gres/gpumem=4G",
        ),
        [("7", 0, 3600, 4096)],
    ),
    "variability": (
        lambda path: read_slowdowns(path, parse_cluster("2xA30-24GB")),
        _rows("node|gpu|class|slowdown", "node-0|0|compute|1.25", "node-0|1|memory|0.98"),
        {("node-0", 0, "compute"): 1.25, ("node-0", 1, "memory"): 0.98},
    ),
    "telemetry": (
        read_samples,
        _rows("t_s|used_mib", "0|1000", "1.5|1200.5", "3|2400"),
        [(0, 1000), (1.5, 1200.5), (3, 2400)],
    ),
    "nvidia-smi": (
        read_samples,
        _rows(
            "timestamp|index|memory.used [MiB]",
            "2025/03/14 10:00:00.250|0|1000 MiB",
            "2025/03/14 10:00:01.750|0|2048 MiB",
        ),
        [(0, 1000), (1.5, 2048)],
    ),
    "paging trace": (
        lambda path: [
            [step.pages for warp in launch.warps for step in warp] for launch in read_trace(path).launches
        ],
        _rows("launch|warp|addresses|arithmetic", "0|0|0x1000 0x1004|4", "1|0|8192|2.5"),
        [[[1]], [[2]]],
    ),
}
