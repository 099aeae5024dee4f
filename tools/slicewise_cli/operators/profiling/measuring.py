"""Runs benchmarks on a pool's idle GPUs as ordinary jobs, so that none meets a user's job on its GPU."""

import re
import secrets
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from slicewise import BadInput, Client, Job, Node
from slicewise.errors import suggest
from slicewise.events.base import NAME_PATTERN
from slicewise.events.status import GpuStatus
from slicewise.units import parse_duration_s
from slicewise_cli.operators.profiling import benchmark
from slicewise_cli.operators.profiling.results import Gpu, Profile, Reading, Skipped, gpus_of
from slicewise_cli.output import shortened, tell
from slicewise_sim.readers.variability import LEAST_SLOWDOWN, MOST_SLOWDOWN

T = TypeVar("T")
R = TypeVar("R")
START_TIMEOUT_S = 30
"""A job that has no place by then has lost its GPU to another."""
_END_TIMEOUT_S = 120
"""Beyond the time limit: for a change of MIG mode, the grace time, and a node that falls silent."""
_CALLS_AT_ONCE = 16
_STATED_TIME = re.compile(
    r"^seconds: *([0-9]+\.?[0-9]*(?:e[+-]?[0-9]{1,2})?)\s*$", re.MULTILINE | re.IGNORECASE
)


@dataclass(frozen=True, slots=True)
class Benchmark:
    job_class: str
    command: list[str]
    is_built_in: bool
    time_limit_s: float


def benchmarks(
    classes: list[str], command: list[str], python: str | None, time_limit: str
) -> list[Benchmark]:
    names = list(dict.fromkeys(name.strip().lower() for group in classes for name in group.split(",")))
    time_limit_s = parse_duration_s(time_limit)
    if command:
        if len(names) != 1 or not re.fullmatch(NAME_PATTERN, names[0]):
            raise BadInput("a command measures one class; name it, as in --class compute -- COMMAND")
        if python:
            raise BadInput("--python runs the built-in benchmarks; leave out either it or the command")
        return [Benchmark(names[0], command, False, time_limit_s)]
    if unknown := [name for name in names if name not in benchmark.STEPS]:
        raise BadInput(
            f"no benchmark is built in for {unknown[0][:40]!r}, so it needs a command after --; "
            f"else {suggest(unknown[0], benchmark.STEPS)}"
        )
    program = [python or "python3", "-c", Path(benchmark.__file__).read_text()]
    return [Benchmark(name, [*program, name], True, time_limit_s) for name in names or benchmark.STEPS]


def measure(client: Client, nodes: list[Node], to_run: list[Benchmark]) -> Profile:
    if to_run[0].is_built_in and all(gpu.emulated for node in nodes for gpu in node.gpus):
        raise BadInput(
            "the built-in benchmarks need real GPUs; on emulated ones give --class NAME -- COMMAND"
        )
    gpus, skipped = _idle_gpus(nodes)
    readings: list[Reading] = []
    for one in to_run if gpus else ():
        tell(f"Measuring class {one.job_class} on {len(gpus):,} GPUs")
        times_s, missed = _times_s(client, _run(client, gpus, one), one.job_class)
        compared = compare(times_s, one.job_class)
        readings += compared.readings
        skipped += missed + compared.skipped
    return Profile(sorted(readings, key=lambda reading: reading.gpu), skipped)


def compare(times_s: dict[Gpu, float], job_class: str) -> Profile:
    by_model: dict[str, list[float]] = defaultdict(list)
    for gpu, time_s in times_s.items():
        by_model[gpu.model].append(time_s)
    # The lower median, or of two GPUs the healthy one would seem fast and the slow one less slow.
    medians_s = {model: statistics.median_low(found) for model, found in by_model.items() if len(found) > 1}
    profile = Profile([], [])
    for gpu, time_s in times_s.items():
        if gpu.model in medians_s:
            slowdown = min(max(time_s / medians_s[gpu.model], LEAST_SLOWDOWN), MOST_SLOWDOWN)
            profile.readings.append(Reading(gpu, job_class, round(slowdown, 4), time_s))
        else:
            profile.skipped.append(
                Skipped(gpu, job_class, f"no other {gpu.model} was measured, to compare it with")
            )
    return profile


def _idle_gpus(nodes: list[Node]) -> tuple[list[Gpu], list[Skipped]]:
    reasons = {
        gpu: _why_not_idle(node, status)
        for node in nodes
        for gpu, status in zip(gpus_of(node), node.gpus, strict=True)
    }
    idle = [gpu for gpu, reason in reasons.items() if not reason]
    return idle, [Skipped(gpu, "", reason) for gpu, reason in reasons.items() if reason]


def _why_not_idle(node: Node, gpu: GpuStatus) -> str:
    if node.state != "ready":
        return f"its node is {node.state}"
    return gpu.problem or ("it is busy" if any(slice_.state != "idle" for slice_ in gpu.slices) else "")


def _run(client: Client, gpus: list[Gpu], one: Benchmark) -> dict[Gpu, Job]:
    """Whatever happens, even Ctrl-C, it leaves no job behind."""
    name, sent = f"profile-{one.job_class}-{secrets.token_hex(3)}", list[Job]()

    def submit(number: int) -> Job:
        job = client.submit(
            one.command,
            id=f"{name}-{number}",
            gpus=1,
            labels={"gpu": gpus[number].uuid},
            job_class=one.job_class,
            workload=f"profile-{one.job_class}",
            time_limit=one.time_limit_s,
            restart="never",
            workdir=None if one.is_built_in else ".",
        )
        sent.append(job)
        return job

    try:
        jobs = _each(submit, range(len(gpus)))
        jobs = client.wait_until(jobs, lambda job: job.state != "queued", START_TIMEOUT_S)
        jobs = _each(lambda job: _give_up(client, job) if job.state == "queued" else job, jobs)
        timeout_s = one.time_limit_s + _END_TIMEOUT_S
        sent[:] = client.wait_until(jobs, lambda job: job.state == "queued", timeout_s)
        return dict(zip(gpus, sent, strict=True))
    finally:
        _each(client.cancel, [job for job in sent if not job.finished])


def _each(call: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(_CALLS_AT_ONCE) as threads:
        return list(threads.map(call, items))


def _give_up(client: Client, job: Job) -> Job:
    tell(f"{job.id} has not started, and is cancelled: {job.reason}")
    return client.cancel(job)


def _times_s(client: Client, jobs: dict[Gpu, Job], job_class: str) -> tuple[dict[Gpu, float], list[Skipped]]:
    outputs = _each(lambda job: "".join(chunk.text for chunk in client.logs(job)), jobs.values())
    times_s, skipped = {}, []
    for (gpu, job), output in zip(jobs.items(), outputs, strict=True):
        if job.state != "succeeded":
            skipped.append(_skipped(gpu, job_class, job, output))
        elif time_s := stated_time_s(output) or job.history[-1].duration_s:
            times_s[gpu] = time_s
        else:
            skipped.append(
                Skipped(gpu, job_class, f"job {job.id} took no time; give a longer benchmark", failed=True)
            )
    return times_s, skipped


def stated_time_s(output: str) -> float | None:
    stated = _STATED_TIME.findall(output)
    return float(stated[-1]) if stated else None


def _skipped(gpu: Gpu, job_class: str, job: Job, output: str) -> Skipped:
    if job.state in ("queued", "cancelled"):
        return Skipped(gpu, job_class, f"job {job.id} did not get or keep it")
    last_line = [shortened(line, 200) for line in output.strip().splitlines()[-1:]]
    return Skipped(gpu, job_class, ": ".join([f"job {job.id}", job.reason, *last_line]), failed=True)
