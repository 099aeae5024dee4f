"""A hash of the schedule of each workload under each policy. A change of structure must leave all alike."""

import io
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks import overflow
from benchmarks.report import data_folder, print_markdown
from slicewise.events.base import Terms, digest
from slicewise.gpu.cluster import parse_cluster
from slicewise_placement.plugins import POLICIES, SIZINGS
from slicewise_placement.settings import PoolSettings
from slicewise_sim.engine.modelled import ModelledJob
from slicewise_sim.engine.simulation import Scenario, Simulation
from slicewise_sim.readers.variability import read_slowdowns
from slicewise_sim.readers.workload import read_workload

SLICE_POLICIES = ["default", *(name for name, policy in POLICIES.items() if policy.choose_slice)]
GANG_POLICIES = ["default", *(name for name, policy in POLICIES.items() if policy.choose_gpus)]
_Run = tuple[str, Scenario, list[ModelledJob]]


def first_jobs(data: Path, name: str, count: int, **request: object) -> list[ModelledJob]:
    jobs = read_workload(data / "workloads" / f"{name}.csv", 81920)[:count]
    return [replace(job, request=job.request | request) for job in jobs]


def slice_runs(data: Path) -> Iterator[_Run]:
    cluster = parse_cluster("6x4xA100-80GB")
    for mix in ("uniform", "small", "big", "bimodal"):
        jobs = first_jobs(data, f"mig-{mix}", 400, checkpoints=mix != "small")
        for policy in SLICE_POLICIES:
            scenario = Scenario(cluster, PoolSettings(policy=policy), reject_when_full=mix != "big")
            yield f"mig-{mix}, {policy}", scenario, jobs
    jobs = first_jobs(data, "mig-uniform", 400)
    for number, job in enumerate(jobs):
        job.request |= {"tenant": f"t{number % 5}", "restart": "early" if number % 3 else "on-oom"}
    terms = {"t0": Terms(8), "t1": Terms(4, limit_gpus=6), "t2": Terms(weight=2)}
    yield "mig-uniform, with quotas", Scenario(cluster, terms=terms), jobs


def sizing_runs(data: Path) -> Iterator[_Run]:
    cluster = parse_cluster("4xA100-80GB")
    for name in ("light", "compute", "declared"):
        jobs = first_jobs(data, f"sizing-{name}", 60)
        for sizing in SIZINGS:
            yield f"sizing-{name}, {sizing}", Scenario(cluster, PoolSettings(sizing=sizing)), jobs
        yield f"sizing-{name}, early", Scenario(cluster, PoolSettings(restart="early")), jobs
    for declared in (True, False):
        jobs = overflow.workload(1, 0.9, declares=declared, oversubscribe=True)[:150]
        yield (
            f"overflow, declared {declared}",
            Scenario(overflow.CLUSTER, PoolSettings(restart="early")),
            jobs,
        )


def gang_runs(data: Path) -> Iterator[_Run]:
    cluster, jobs = parse_cluster("16x4xV100-32GB"), first_jobs(data, "philly-3", 100)
    scenario = Scenario(cluster, slowdowns=read_slowdowns(data / "variability/v100-runs-3.csv", cluster))
    for policy in GANG_POLICIES:
        for order, restart_s in (("default", 30), ("fifo", 0), ("las", 30)):
            pool = PoolSettings(policy=policy, order=order)
            yield f"philly-3, {policy}, {order}", replace(scenario, pool=pool, restart_s=restart_s), jobs
    yield "philly-3, learning", replace(scenario, learn_variability=True), jobs


def hash_of(scenario: Scenario, jobs: list[ModelledJob]) -> str:
    Simulation(scenario, jobs).run().write_csv(schedule := io.StringIO())
    return digest([schedule.getvalue()])


if __name__ == "__main__":
    runs = (run for some in (slice_runs, sizing_runs, gang_runs) for run in some(data_folder()))
    print_markdown(["Run", "Schedule"], [[name, hash_of(*run)] for name, *run in runs])  # type: ignore[arg-type]
