"""Rules for what happens to attempts: their start and their end, and what then becomes of the job."""

import math
from dataclasses import replace

from slicewise.events.base import Outcome
from slicewise.events.commands import Acknowledge
from slicewise.events.inbox import AttemptEnded
from slicewise.events.status import Attempt, JobState
from slicewise_placement import claims, gates, learning, orders, overflow, sizing, tenants
from slicewise_placement.copies import attempt_with
from slicewise_placement.fleet import describe
from slicewise_placement.pool import Pool
from slicewise_placement.records import Ending, JobRecord

MAX_FALSE_STARTS = 10
MAX_PAUSE_S = 300
_MAX_FALSE_START_PAUSE_S = 15
_NODES_AVOIDED = 3


def started(pool: Pool, node: str, key: str, started_s: float, log_file: str) -> None:
    """A gang counts as running from any member's start. The log file shown is member 0's."""
    job = pool.on_node[node].get(key)
    if job and job.history[-1].place.node != node:
        log_file = ""
    elif job and job.state == "running" and not job.history[-1].log_file and log_file:
        job.history[-1] = attempt_with(job.history[-1], log_file=log_file)
        pool.touch(job)
    if job and job.state == "starting":
        job.history[-1] = attempt = attempt_with(job.history[-1], started_s=started_s, log_file=log_file)
        job.began_s = pool.now_s
        pool.move(job, "running", job.reason if job.stop else running_reason(attempt))
        # From now on it could be moved or preempted.
        pool.may_place |= job.movable or (pool.has_terms and bool(pool.waiting))


def running_reason(attempt: Attempt) -> str:
    return f"running on {describe(attempt.places)}"


def running_time_s(pool: Pool, job: JobRecord) -> float:
    """By its node's account, but never longer than the pool has held its place."""
    if job.began_s is None:
        return 0
    if job.ran_s is None:
        return pool.now_s - job.began_s
    return min(job.ran_s, pool.now_s - (job.began_s if job.charged_s is None else job.charged_s))


def ended(pool: Pool, event: AttemptEnded) -> None:
    if not (node := pool.nodes.get(event.node)):
        return
    key = event.attempt.key
    pool.command(node.name, Acknowledge, attempt=event.attempt)
    if node.strays.pop(key, None):
        pool.fleet.release(f"{key}@{node.name}")
        pool.may_place = True
    elif job := pool.on_node[node.name].get(key):
        if job.state == "starting" and event.started_s is not None:
            started(pool, node.name, key, event.started_s, event.log_file)
        if event.energy_j:
            tenants.account(pool, job.tenant).energy_j += event.energy_j
        if event.outcome != "lost" and event.started_s is not None:
            longest_s = job.ran_s or 0 if job.ended_members else 0
            job.ran_s = max(longest_s, event.ended_s - event.started_s)
        job.history[-1] = _with_report(job.history[-1], event, decides=not job.ending)
        if len(job.ended_members) == len(job.history[-1].peers) and not job.ending:
            learning.learn(pool, job, event)
        member_ended(
            pool,
            job,
            node.name,
            Ending(event.outcome, event.reason, event.needed_mib, event.utilisation or 0),
        )


def member_ended(pool: Pool, job: JobRecord, node: str, ending: Ending) -> None:
    """The attempt's part on this node is over. If it failed, the rest of a gang is stopped."""
    attempt = job.history[-1]
    del pool.on_node[node][attempt.key]
    pool.fleet.release(attempt.key)
    pool.touch_node(node)
    pool.may_place = True
    if not job.ending and (
        ending.outcome in ("failed", "lost") or (ending.outcome == "unplaced" and job.false_starts)
    ):
        job.avoid = (*(other for other in job.avoid if other != node), node)[-_NODES_AVOIDED:]
    if not attempt.peers:
        _close(pool, job, ending)
        return
    job.ended_members += (next(n for n, place in enumerate(attempt.places) if place.node == node),)
    if ending.outcome != "succeeded" and not job.ending:
        job.ending = replace(ending, reason=f"on {node}, {ending.reason}")
    if not (left := job.live_members):
        _close(pool, job, job.ending or ending)
        return
    pool.fleet.hold(attempt.key, pool.hold_of(job, tuple(left.values())))
    pool.touch(job)
    if job.ending and not job.stop:
        pool.note(job, "stop", job.ending.reason)
        orders.stop(pool, job, "failed", f"another member of its gang ended: {job.ending.reason}")
    if job.ending:
        give_up_lost_members(pool, job)


def give_up_lost_members(pool: Pool, job: JobRecord) -> None:
    """If their node comes back, they are stopped as strays."""
    lost = [place.node for place in job.live_members.values() if pool.nodes[place.node].lost_s is not None]
    if lost:
        member_ended(pool, job, lost[0], Ending("lost", f"{lost[0]} stopped answering"))


def finish(pool: Pool, job: JobRecord, state: JobState, reason: str) -> None:
    """Jobs that were to run after it follow, in a loop, since a pipeline may be long."""
    ending: list[tuple[JobRecord, JobState, str]] = [(job, state, reason)]
    # What was kept for this job is free for those behind it.
    pool.may_place = True
    for job, state, reason in ending:
        if job.finished:
            continue
        if job.secured:
            claims.drop(pool, job)
        pool.note(job, "end", f"{state}: {reason}")
        pool.move(job, state, reason)
        for later in gates.on_finish(pool, job) if pool.dependents or job.spec.member_of else ():
            if never := gates.review(pool, later):
                ending.append((later, "cancelled", never))
            else:
                gates.enqueue(pool, later)


def _with_report(attempt: Attempt, event: AttemptEnded, *, decides: bool) -> Attempt:
    return attempt_with(
        attempt,
        ended_s=event.ended_s,
        exit_code=event.exit_code if decides else attempt.exit_code,
        peak_mib=max(event.peak_mib, attempt.peak_mib or 0),
        energy_j=attempt.energy_j if event.energy_j is None else event.energy_j + (attempt.energy_j or 0),
        output_bytes=_with_output(attempt, event) if event.output_bytes else attempt.output_bytes,
    )


def _with_output(attempt: Attempt, event: AttemptEnded) -> tuple[int, ...]:
    sizes = enumerate(attempt.output_bytes or (0,) * len(attempt.places))
    return tuple(event.output_bytes if member == event.attempt.member else size for member, size in sizes)


def _close(pool: Pool, job: JobRecord, ending: Ending) -> None:
    attempt, order, outcome = job.history.pop(), job.stop, ending.outcome
    # A gang's members may take each other down while they stop.
    if order and order.outcome == "restarted" and attempt.peers and outcome == "failed":
        outcome = "restarted"
    cause = order.cause if order and order.outcome == outcome else ""
    if outcome != "unplaced":
        job.history.append(attempt_with(attempt, outcome=outcome, cause=cause))
        job.false_starts = 0
    ran_s = running_time_s(pool, job)
    job.served_gpu_s += job.gpu_share * ran_s
    tenants.count_memory(pool, job, attempt, ran_s)
    tenants.settle(pool, job, ran_s)
    job.stop = job.began_s = job.ending = job.ran_s = None
    job.outgrowing, job.ended_members = "", ()
    job.saturated = job.borrowing = job.lagging = job.idle_warned = False

    if outcome == "succeeded":
        finish(pool, job, "succeeded", ending.reason)
    elif order and order.outcome == "cancelled":
        finish(pool, job, "cancelled", order.reason)
    elif outcome == "unplaced":
        _false_start(pool, job, ending.reason)
    elif outcome == "oom":
        _ran_out(pool, job, attempt, ending)
    elif outcome == "restarted":
        # Only restarts for its own sake count towards the limit.
        job.restarts += not cause
        _run_again(pool, job)
    elif (
        outcome == "timed-out"
        and not cause
        and sizing.was_held_back(pool, job, attempt.place, ending.utilisation)
    ):
        job.need, job.restarts = replace(job.need, compute=1), job.restarts + 1
        pool.note(job, "restart", f"{ending.reason} on a slice that held it back, so it gets more compute")
        _run_again(pool, job)
    elif outcome != "timed-out" and job.failures < job.spec.retries:
        _retry(pool, job, outcome, ending.reason)
    else:
        finish(pool, job, "failed", ending.reason)


def _retry(pool: Pool, job: JobRecord, outcome: Outcome, reason: str) -> None:
    """The pause doubles, from a second. After the loss of a node there has been pause enough."""
    if outcome != "lost":
        job.not_before_s = pool.now_s + min(2**job.failures, MAX_PAUSE_S)
    job.failures += 1
    pool.note(job, "retry", f"retry {job.failures} of {job.spec.retries}: {reason}")
    claims.drop(pool, job)
    _run_again(pool, job)


def _false_start(pool: Pool, job: JobRecord, reason: str) -> None:
    job.false_starts += 1
    if job.false_starts >= MAX_FALSE_STARTS:
        finish(
            pool, job, "failed", f"it could not be started in {MAX_FALSE_STARTS} tries; the last: {reason}"
        )
    else:
        pool.note(job, "node", f"did not start, and is placed again: {reason}")
        if job.false_starts > 1:
            job.not_before_s = pool.now_s + min(2 ** (job.false_starts - 2), _MAX_FALSE_START_PAUSE_S)
        claims.drop(pool, job)
        _run_again(pool, job)


def _ran_out(pool: Pool, job: JobRecord, attempt: Attempt, ending: Ending) -> None:
    wanted_mib = max(ending.needed_mib, job.need.memory_mib, attempt.limit_mib + 1 if attempt.overflow else 0)
    if need := sizing.larger_need(pool, job, attempt.place, wanted_mib, crashed=True):
        job.need = need
        pool.note(job, "restart", f"{ending.reason}, so it needs {pool.fit.describe(need)}")
    elif cause := _why_no_more_overflow(pool, job, attempt, wanted_mib):
        finish(pool, job, "failed", f"{ending.reason}, and {cause}")
        return
    job.restarts += 1
    if job.secured and (job.secured.memory_mib < job.need.memory_mib or job.footprint_mib):
        claims.drop(pool, job)
    _run_again(pool, job)


def _why_no_more_overflow(pool: Pool, job: JobRecord, attempt: Attempt, wanted_mib: float) -> str:
    """It ran out on the largest place there is."""
    if not (job.spec.oversubscribe and sizing.may_grow(pool, job)):
        return sizing.why_no_larger(pool, job)
    return overflow.shrink_to_largest(pool, job, math.ceil(max(wanted_mib, 1.25 * attempt.limit_mib)))


def _run_again(pool: Pool, job: JobRecord) -> None:
    if job.secured and not job.spec.hold:
        claims.settle(pool, job)
    else:
        claims.drop(pool, job)
        gates.enqueue(pool, job)
