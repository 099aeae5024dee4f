"""Every attempt's place and time, packed for the report's script to draw."""

import base64
import gzip
from dataclasses import dataclass
from itertools import accumulate

import orjson

from slicewise_sim.reports.schedule import Result
from slicewise_sim.reports.usage import allocations_by_gpu

MAX_BARS = 250_000
"""A run with more shows only its first GPUs."""


@dataclass(frozen=True)
class Timeline:
    packed: str
    gpus_shown: int


def pack(value: object) -> str:
    """Base64 holds nothing that HTML could take for markup, whatever jobs are called."""
    return base64.b64encode(gzip.compress(orjson.dumps(value), compresslevel=6, mtime=0)).decode()


def timeline(result: Result) -> Timeline | None:
    """Columns of whole numbers, which compress well: times are tenths of a second, each from the last."""
    allocations = allocations_by_gpu(result.attempts)
    if not allocations:
        return None
    gpus = [(node, index) for node, entries in result.cluster.items() for index in range(len(entries))]
    shown = max(
        1, sum(bars <= MAX_BARS for bars in accumulate(len(allocations.get(gpu, ())) for gpu in gpus))
    )
    numbers = {job.name: number for number, job in enumerate(result.jobs)}
    kinds: dict[tuple[str, str, float, float, int], int] = {}
    bars, last_ds = [], 0
    for row, (node, index) in enumerate(gpus[:shown]):
        slices = result.cluster[node][index].model.memory_slices
        for attempt, place, share in sorted(
            allocations.get((node, index), ()), key=lambda one: one.attempt.begin_s
        ):
            top = place.start / slices
            kind = kinds.setdefault((place.profile, attempt.outcome, top, share, attempt.number), len(kinds))
            begin_ds, end_ds = (
                round(10 * (s - result.jobs[0].submit_s)) for s in (attempt.begin_s, attempt.end_s)
            )
            bars.append((row, begin_ds - last_ds, end_ds - begin_ds, kind, numbers[attempt.job.name]))
            last_ds = begin_ds
    columns = list(zip(*bars, strict=True)) or [()] * 5
    return Timeline(pack({"kinds": list(kinds), "columns": columns}), shown)
