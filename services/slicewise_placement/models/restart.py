"""What a restart costs a running job."""

from slicewise_placement.settings import PoolSettings
from slicewise_placement.state.records import JobRecord


def delay_s(settings: PoolSettings, job: JobRecord) -> float:
    """From the stop until the next attempt makes progress."""
    return settings.restart_cost_s(job.current.attempt.place.emulated)


def end_after_s(
    settings: PoolSettings, job: JobRecord, done_s: float, left_s: float, speedup: float = 1
) -> float:
    """How long the job would take from now, if restarted where it runs `speedup` times as fast."""
    return delay_s(settings, job) + (left_s if job.spec.checkpoints else done_s + left_s) / speedup
