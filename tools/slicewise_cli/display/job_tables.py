"""Lists of jobs, for people."""

import shlex
from collections import Counter
from collections.abc import Sequence

from slicewise.events.status import Attempt, Job
from slicewise.units import format_energy
from slicewise_cli.output import print_columns, print_json, shortened

_HEADER = ("JOB", "STATE", "PRIORITY", "ATTEMPTS", "NODES", "ENERGY", "COMMAND", "REASON")
_MOST_RELEVANT_FIRST = ("failed", "rejected", "queued", "starting", "running", "cancelled", "succeeded")


def print_jobs(jobs: Sequence[Job], as_json: bool, *, fold_arrays: bool) -> None:
    if as_json:
        print_json(jobs)
        return
    lines: dict[object, list[Job]] = {}
    for job in jobs:
        line = (job.pool, job.tenant, job.array) if job.array and fold_arrays else job.key
        lines.setdefault(line, []).append(job)
    rows = [_array_row(group) if len(group) > 1 else _job_row(group[0]) for group in lines.values()]
    print_columns(_HEADER, rows, optional={"PRIORITY", "NODES", "ENERGY"})


def count_states(jobs: Sequence[Job]) -> str:
    counts = Counter(map(shown_state, jobs))
    return ", ".join(f"{count:,} {state}" for state, count in sorted(counts.items()))


def most_relevant(jobs: Sequence[Job]) -> Job:
    """The one that a user who asks about them all should hear of."""
    return min(jobs, key=lambda job: _MOST_RELEVANT_FIRST.index(job.state))


def shown_state(job: Job) -> str:
    return f"{job.state} (held)" if job.held and not job.finished else job.state


def _job_row(job: Job) -> tuple[object, ...]:
    nodes = _nodes(job.history[-1]) if job.history and job.state != "queued" else ""
    return (
        job.id,
        shown_state(job),
        job.priority,
        job.attempts,
        nodes,
        _energy([job]),
        _command(job),
        job.reason,
    )


def _array_row(jobs: list[Job]) -> tuple[object, ...]:
    job, priorities = most_relevant(jobs), sorted({job.priority for job in jobs})
    return (
        f"{job.array} [{len(jobs):,}]",
        count_states(jobs),
        priorities[0] if len(priorities) == 1 else f"{priorities[0]} to {priorities[-1]}",
        sum(job.attempts for job in jobs),
        "",
        _energy(jobs),
        _command(job),
        f"{job.id}: {job.reason}",
    )


def _nodes(attempt: Attempt) -> str:
    return ",".join(place.node for place in attempt.places)


def _energy(jobs: list[Job]) -> str:
    energy_j = sum(job.energy_j or 0 for job in jobs)
    return format_energy(energy_j) if energy_j else ""


def _command(job: Job) -> str:
    return shortened(shlex.join(job.command), 32)
