"""The power model: a GPU draws its idle power, and a share of the rest for each busy slice.

A slice's share is the compute that its job keeps busy, not the compute that it holds. So the same work
costs the same above idle on any slice, and sharing a GPU saves idle draw alone.
"""

from slicewise.gpu.catalogue import Entry
from slicewise_sim.engine.modelled import ModelledJob
from slicewise_sim.reports.needs import least_profile

JOULES_PER_KWH = 3.6e6


def draw_above_idle_w(job: ModelledJob, entry: Entry, compute_share: float) -> float:
    """A job without `compute` is as fast on the least slice that suits it, so it can use no more."""
    usable = job.compute or least_profile(job, entry.model).compute / entry.model.compute_slices
    return (entry.max_w - entry.idle_w) * min(usable, compute_share)
