"""The optional rule that warns, and then ends, a job whose GPUs sit idle."""

from slicewise.events import reasons
from slicewise.events.inbox import Activity
from slicewise_placement.cluster.cluster import describe
from slicewise_placement.jobs.transitions import Jobs, running_reason
from slicewise_placement.state.phases import Running
from slicewise_placement.state.records import JobRecord
from slicewise_placement.state.values import changed


def judge(jobs: Jobs, job: JobRecord, event: Activity, limit_s: float) -> None:
    """A gang is judged by its first member, since the others wait for it."""
    phase, idle_s = job.phase, event.idle_s
    if event.attempt.member or type(phase) is not Running:
        return
    if idle_s < limit_s / 2:
        if phase.idle_warned:
            jobs.update(job, changed(phase, idle_warned=False), running_reason(phase.live))
    elif not phase.idle_warned:
        jobs.note(job, "stop", reasons.IDLE_WARNING(idle_s=idle_s, limit_s=limit_s))
        reason = reasons.RUNNING_IDLE(
            place=describe(phase.live.attempt.places), idle_s=idle_s, limit_s=limit_s
        )
        jobs.update(job, changed(phase, idle_warned=True), reason)
    elif idle_s >= limit_s:
        jobs.note(job, "stop", reason := reasons.IDLE(idle_s=idle_s))
        jobs.stop(job, "timed-out", reason, "idle")
