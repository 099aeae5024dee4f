"""The size to try when nothing is known of a workload, going by the pool's other workloads."""

import statistics
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache

from slicewise_placement.state.records import PoolHistory

_MIN_WORKLOADS = 10
_ASSUMED_CRASH_SHARE = 0.1
"""Until the pool has seen crashes: most come early, while a job loads its model."""


def cheapest_mib(pool: PoolHistory, sizes_mib: Sequence[int], known_above_mib: int = 0) -> int:
    """Among rising sizes, the one with the least expected memory time, crashes and later tries included."""
    peaks_mib = sorted(peak for peak in pool.first_peaks_mib if peak > known_above_mib)
    if len(peaks_mib) < _MIN_WORKLOADS:
        return sizes_mib[0]
    too_large = tuple(len(peaks_mib) - bisect_right(peaks_mib, size) for size in sizes_mib)
    crash_share = round(statistics.fmean([_ASSUMED_CRASH_SHARE, *pool.crash_shares]), 2)
    return _plan(tuple(sizes_mib), too_large, len(peaks_mib), crash_share)[1]


@lru_cache(maxsize=1024)
def _plan(
    sizes_mib: tuple[int, ...], too_large: tuple[int, ...], jobs: int, crash_share: float
) -> tuple[float, int]:
    """The total cost for this many jobs, and the size that they should try first."""
    plans = []
    for number, (size_mib, crashes) in enumerate(zip(sizes_mib, too_large, strict=True), start=1):
        later = (
            _plan(sizes_mib[number:], too_large[number:], crashes, crash_share)[0]
            if sizes_mib[number:]
            else 0
        )
        plans.append((size_mib * (jobs - crashes + crash_share * crashes) + later, size_mib))
    return min(plans)
