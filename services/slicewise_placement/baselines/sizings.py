"""Sizings that learn nothing."""

from slicewise.events import reasons
from slicewise.events.reasons import Reason
from slicewise_placement.sizing.base import Sized, Sizing
from slicewise_placement.state.records import JobRecord
from slicewise_placement.state.values import changed


class OomRetry(Sizing):
    """Start small, and take the next size after each crash."""

    default_restart = "early"


class Linear(OomRetry):
    """MIGM's: also restart when a line through the samples passes the slice."""

    forecaster = "linear"


class Declared(Sizing):
    def why_fixed(self, job: JobRecord) -> Reason | None:
        return super().why_fixed(job) or reasons.NEVER_RESIZED()


class WholeGpu(Declared):
    def first_need(self, job: JobRecord) -> Sized:
        if job.spec.need.gpus:
            return super().first_need(job)
        return changed(job.spec.need, gpus=1), reasons.WHOLE_GPUS_ONLY()
