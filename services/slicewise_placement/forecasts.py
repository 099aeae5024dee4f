"""Rules for forecasts: the job joins the queue for a larger place, and runs on until it has one."""

from dataclasses import replace

from slicewise.events.inbox import Forecast
from slicewise.events.status import Attempt
from slicewise.units import format_memory
from slicewise_placement import history, learning, sizing
from slicewise_placement.attempts import running_reason
from slicewise_placement.claims import waiting_reason
from slicewise_placement.pool import Pool
from slicewise_placement.records import JobRecord

_ALIKE = 0.75


def forecast(pool: Pool, event: Forecast) -> None:
    job = pool.jobs.get(event.attempt.job)
    if not (job and job.live and job.live.key == event.attempt.key) or job.stop or not job.preemptible:
        return
    if pool.nodes[job.live.place.node].lost_s is not None:
        return
    if not event.restart:
        _withdraw(pool, job, job.live)
    elif pool.settings.sizing != "default" or not _knows_better(pool, job, job.live, event):
        _ask_for_more(pool, job, job.live, event)


def _withdraw(pool: Pool, job: JobRecord, live: Attempt) -> None:
    if job.outgrowing and not job.thrashed:
        job.outgrowing, job.need = "", replace(job.need, memory_mib=live.place.memory_mib)
        pool.note(job, "restart", "no longer expected to outgrow its slice")
        pool.move(job, job.state, running_reason(live))


def _ask_for_more(pool: Pool, job: JobRecord, live: Attempt, event: Forecast) -> None:
    # A slice that is too large is paid for all through the run; one too small, only until the next forecast.
    wanted_mib = event.peak_mib if pool.settings.sizing == "default" else event.upper_mib
    need = sizing.larger_need(pool, job, live.place, wanted_mib)
    if not need or (job.outgrowing and pool.fit(need).options == pool.fit(job.need).options):
        return
    job.need = need
    job.outgrowing = (
        f"{event.reason}, so it may need {format_memory(max(wanted_mib, need.memory_mib))} "
        f"where its slice has {format_memory(live.place.memory_mib)}"
    )
    pool.note(job, "restart", job.outgrowing)
    pool.move(job, job.state, f"{running_reason(live)}, and {waiting_reason(pool, job)}")


def _knows_better(pool: Pool, job: JobRecord, live: Attempt, event: Forecast) -> bool:
    """Other attempts are evidence that the predictor, which sees only one, does not have."""
    workload = pool.workloads.get(job.workload_key)
    if workload and workload.fixed_share:
        return True
    if _scales_with_its_slice(job, live, event, workload.compute if workload else 0):
        learning.mark_fixed_share(pool, job)
        pool.note(job, "restart", "it fills this slice as fast as the smaller one, so it is not moved again")
        return True
    # Until it passes what earlier runs reached in no more room, it is only doing as they did.
    usual_mib = history.peak_mib(workload) if workload else 0
    return event.used_mib <= usual_mib <= live.place.memory_mib


def _scales_with_its_slice(job: JobRecord, live: Attempt, event: Forecast, compute: float) -> bool:
    """A job that starts again needs the same MiB at the same age. One that takes a share needs more."""
    before = job.history[-2] if len(job.history) > 1 else None
    if not before or before.outcome != "restarted" or job.spec.checkpoints:
        return False
    if not (before.peak_mib and before.duration_s and event.elapsed_s):
        return False
    # A job that was short of compute now ages faster.
    speedup = (
        max(1, live.place.compute_share / before.place.compute_share)
        if compute > before.place.compute_share
        else 1
    )
    expected_mib = before.peak_mib * max(1, speedup * event.elapsed_s / before.duration_s)
    return event.used_mib >= _ALIKE * expected_mib * max(2, live.place.memory_mib / before.place.memory_mib)
