"""Rules for what happens to attempts: their start, their forecasts and their end."""

from dataclasses import replace

from slicewise.events.base import Outcome, Place
from slicewise.events.commands import Acknowledge
from slicewise.events.inbox import AttemptEnded
from slicewise.events.status import Attempt, JobState
from slicewise_placement import learning, orders, sizing
from slicewise_placement.pool import Pool
from slicewise_placement.records import JobRecord
from slicewise_placement.scheduler import waiting_reason

MAX_FALSE_STARTS = 10


def started(pool: Pool, node: str, key: str, started_s: float, log_file: str) -> None:
    job = pool.on_node[node].get(key)
    if job and job.state == "starting":
        job.history[-1] = attempt = replace(job.history[-1], started_s=started_s, log_file=log_file)
        job.began_s, job.false_starts = pool.now_s, 0
        pool.move(job, "running", job.reason if job.stop else running_reason(attempt))


def running_reason(attempt: Attempt) -> str:
    return f"running on {attempt.place}"


def ended(pool: Pool, event: AttemptEnded) -> None:
    if not (node := pool.nodes.get(event.node)):
        return
    pool.command(node.name, Acknowledge, attempt=event.attempt)
    if stray := node.strays.pop(event.attempt.key, None):
        pool.fleet.release(event.attempt.key, stray.place)
        pool.may_place = True
    elif job := pool.on_node[node.name].get(event.attempt.key):
        if event.started_s is not None:
            started(pool, node.name, event.attempt.key, event.started_s, event.log_file)
        job.history[-1] = replace(
            job.history[-1], ended_s=event.ended_s, exit_code=event.exit_code, peak_mib=event.peak_mib
        )
        learning.learn(pool, job, event)
        close(pool, job, event.outcome, event.reason, event.needed_mib)


def close(pool: Pool, job: JobRecord, outcome: Outcome, reason: str, needed_mib: float = 0) -> None:
    """The live attempt is over. Free its place, and decide what becomes of the job."""
    attempt = job.history.pop()
    if outcome != "unplaced":
        job.history.append(replace(attempt, outcome=outcome))
    del pool.on_node[attempt.place.node][attempt.key]
    pool.fleet.release(attempt.key, attempt.place)
    pool.touch_node(attempt.place.node)
    pool.may_place = True
    secured, order = orders.take_secured(pool, job), job.stop
    job.stop, job.began_s, job.outgrowing, job.saturated = None, None, "", False

    if outcome == "succeeded":
        finish(pool, job, "succeeded", reason)
    elif order and order.outcome == "cancelled":
        finish(pool, job, "cancelled", order.reason)
    elif outcome == "unplaced":
        _false_start(pool, job, reason)
    elif outcome == "oom":
        _ran_out(pool, job, attempt, secured, reason, needed_mib)
    elif outcome == "restarted":
        job.restarts += 1
        _run_again(pool, job, secured)
    elif outcome != "timed-out" and job.failures < job.spec.retries:
        job.failures += 1
        pool.note(job, "retry", f"retry {job.failures} of {job.spec.retries}: {reason}")
        _run_again(pool, job, secured)
    else:
        finish(pool, job, "failed", reason)


def finish(pool: Pool, job: JobRecord, state: JobState, reason: str) -> None:
    # What was kept for this job is free for those behind it.
    pool.may_place = True
    pool.note(job, "end", f"{state}: {reason}")
    pool.move(job, state, reason)


def _false_start(pool: Pool, job: JobRecord, reason: str) -> None:
    job.false_starts += 1
    if job.false_starts >= MAX_FALSE_STARTS:
        finish(
            pool, job, "failed", f"it could not be started in {MAX_FALSE_STARTS} tries; the last: {reason}"
        )
    else:
        pool.note(job, "node", f"did not start, and is placed again: {reason}")
        _run_again(pool, job, None)


def _ran_out(
    pool: Pool, job: JobRecord, attempt: Attempt, secured: Place | None, reason: str, needed_mib: float
) -> None:
    if need := sizing.larger_need(
        pool, job, attempt.place, max(needed_mib, job.need.memory_mib), crashed=True
    ):
        job.need = need
        job.restarts += 1
        pool.note(job, "restart", f"{reason}, so it needs {pool.fit.describe(need)}")
        _run_again(pool, job, secured if secured and secured.memory_mib >= need.memory_mib else None)
    else:
        finish(pool, job, "failed", f"{reason}, and {sizing.why_no_larger(pool, job)}")


def _run_again(pool: Pool, job: JobRecord, secured: Place | None) -> None:
    if secured and pool.fleet.offers(secured):
        orders.start(pool, job, secured)
    else:
        pool.move(job, "queued", waiting_reason(pool, job))
