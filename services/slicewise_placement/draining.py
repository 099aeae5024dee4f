"""Rules for operators' drains. A drain outlasts restarts of the node and of its agent."""

from slicewise.errors import suggest
from slicewise.events.commands import Uncordon
from slicewise.events.inbox import DrainAsked
from slicewise.events.status import Rejected
from slicewise_placement import claims, membership, orders
from slicewise_placement.pool import Pool
from slicewise_placement.records import NodeRecord


def change(pool: Pool, event: DrainAsked) -> None:
    if cause := _why_unknown(pool, event):
        pool.outputs.append(Rejected(origin=event.origin, time_s=pool.now_s, cause=cause))
        return
    node = pool.nodes[event.node]
    if not event.drained:
        _resume(pool, node, event.gpu)
    elif event.gpu:
        node.drained_gpus[event.gpu] = event.reason
    else:
        node.drained = event.reason
    membership.refresh(pool, node)
    for job in pool.waiting:
        if not any(option.kind.usable for option in pool.fit(job.need).options) or "drained" in job.reason:
            pool.explain_wait(job, claims.waiting_reason(pool, job))
    if event.drained and event.evict:
        _evict(pool, event)


def _why_unknown(pool: Pool, event: DrainAsked) -> str:
    if event.node not in pool.nodes:
        return f"pool {event.pool} has no node {event.node}; {suggest(event.node, pool.nodes)}"
    if event.gpu and event.gpu not in (*pool.gpus[event.node], *pool.nodes[event.node].drained_gpus):
        return f"{event.node} has no GPU {event.gpu}; give a UUID that `slicewise nodes --json` shows"
    return ""


def _resume(pool: Pool, node: NodeRecord, uuid: str | None) -> None:
    if uuid:
        node.drained_gpus.pop(uuid, None)
    else:
        node.drained, node.drained_gpus = "", {}
    for other in sorted(pool.gpus[node.name]):
        if pool.gpus[node.name][other].report.cordoned and uuid in (None, other):
            pool.command(node.name, Uncordon, gpu=other)


def _evict(pool: Pool, event: DrainAsked) -> None:
    reason = f"an operator is draining {event.node}: {event.reason}"
    for job in sorted(pool.on_node[event.node].values(), key=lambda job: job.serial):
        here = [place for place in job.live_members.values() if place.node == event.node]
        if job.preemptible and not job.stop and event.gpu in (None, *here[0].gpus):
            pool.note(job, "stop", reason)
            orders.stop(pool, job, "restarted", reason, cause="drained")
