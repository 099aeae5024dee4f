"""Who must give way to a waiting job, and when."""

import heapq
import math

from slicewise_placement import claims, orders, ranks, tenants, victims
from slicewise_placement.budget import pause_after_s
from slicewise_placement.fleet import describe
from slicewise_placement.pool import Pool
from slicewise_placement.records import JobRecord
from slicewise_placement.running import Group, group_of

_CANDIDATES = 256
_WORTH_A_TURN_S = 3600
"""How much later in the queue a running job must have fallen before it gives way."""


def takes_turns(pool: Pool) -> bool:
    """Where waits are limited, a job that has its place keeps it; else nothing would ever be turned away."""
    return pool.settings.order != "fifo" and pool.settings.max_wait_s is None


def could_help(pool: Pool, job: JobRecord) -> bool:
    return any(_ground(pool, group, job) for group in pool.running.groups)


def will_yield(pool: Pool, other: JobRecord, job: JobRecord) -> bool:
    """Now, or once it has had its minimum run."""
    ground = other.preemptible and _ground(pool, group_of(other), job)
    return bool(ground) and (ground != "turn" or _turn_ends_s(pool, other, job) <= pool.now_s)


def make_room(pool: Pool, job: JobRecord) -> bool:
    """Stops nobody unless the job can then run, and keeps the place for it."""
    grounds = _candidates(pool, job)
    most = _CANDIDATES + 8 * job.need.gpus
    # Of the least urgent, the newest have the least to lose.
    candidates = heapq.nsmallest(most, grounds, key=lambda o: (o.spec.priority, -(o.began_s or 0), -o.serial))
    if not (fewest := victims.fewest(pool, job, candidates)):
        return False
    chosen, found = fewest
    claims.secure(pool, job, found, [other.history[-1].key for other in chosen])
    for other in chosen:
        reason = _reason(grounds[other], other, job)
        pool.note(other, "stop", reason)
        orders.stop(pool, other, "restarted", reason, "preempted")
    stopping = "1 job stops" if len(chosen) == 1 else f"{len(chosen)} jobs stop"
    pool.note(job, "place", f"{describe(found.places)}: {stopping} for it, the fewest that will do")
    pool.move(job, "queued", f"waiting while {stopping} to free {describe(found.places)}")
    return True


def _candidates(pool: Pool, job: JobRecord) -> dict[JobRecord, str]:
    """Those that could be stopped now, with the ground. It asks to be woken for the next."""
    found, looked_at = {}, 0
    for group, others in pool.running.groups.items():
        if ground := _ground(pool, group, job):
            looked_at += len(others)
            for other in others:
                emulated = other.history[-1].place.emulated
                ready_s = (other.began_s or 0) + pool.settings.safe_for_s(emulated)
                if ground == "turn":
                    ready_s = max(ready_s, _turn_ends_s(pool, other, job))
                if ready_s <= pool.now_s:
                    found[other] = ground
                elif ready_s < math.inf:
                    pool.wake_at(ready_s)
    if pause_s := pause_after_s(looked_at):
        job.look_s = pool.now_s + pause_s
        pool.touch(job)
    return found


def _ground(pool: Pool, group: Group, job: JobRecord) -> str:
    if group.tenant != job.tenant and pool.has_terms:
        if not tenants.borrowed_gpus(pool, group.tenant):
            return ""
        if tenants.within_quota(pool, job):
            return "quota"
    if not group.checkpoints or pool.settings.order == "fifo" or group.priority > job.spec.priority:
        return ""
    if group.priority < job.spec.priority:
        return "priority"
    if pool.settings.order == "las":
        return "turn" if takes_turns(pool) else ""
    return "turn" if group.whole_gpus and group.tenant == job.tenant and takes_turns(pool) else ""


def _turn_ends_s(pool: Pool, other: JobRecord, job: JobRecord) -> float:
    """When the running job will have had so much service that the waiting one ranks before it."""
    began_s = pool.now_s if other.began_s is None else other.began_s
    if pool.settings.order == "las":
        enough_gpu_s = ranks.service_to_sink_below(job.served_gpu_s)
    else:
        level_s = job.submitted_s + ranks.handicap_s(job) - other.submitted_s
        if other.borrowing and ranks.handicap_s(other) >= level_s:
            return began_s
        enough_gpu_s = ranks.service_for_handicap(max(level_s, ranks.handicap_s(job)) + _WORTH_A_TURN_S)
    return began_s + max(0, enough_gpu_s - other.served_gpu_s) / other.gpu_share


def _reason(ground: str, other: JobRecord, job: JobRecord) -> str:
    match ground:
        case "quota":
            return f"preempted: tenant {other.tenant} was borrowing, and another tenant claims its quota"
        case "priority":
            return f"preempted for a job of priority {job.spec.priority}"
    if other.borrowing:
        first = job.id if job.tenant == other.tenant else "another tenant's job"
        return f"preempted: it ran on GPUs that were kept for {first}"
    return "preempted for a job that has had less GPU time"
