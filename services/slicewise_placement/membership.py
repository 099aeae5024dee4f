"""Rules for nodes: the node is the truth, and placement corrects itself by it."""

from slicewise.events.base import digest
from slicewise.events.commands import Resync, Stop
from slicewise.events.inbox import GpuChanged, GpuReport, Heartbeat, Inventory, Leaving, LiveAttempt, Tick
from slicewise.events.status import Rejected
from slicewise_placement import attempts, claims, orders
from slicewise_placement.claims import waiting_reason
from slicewise_placement.copies import report_with
from slicewise_placement.fleet import Hold
from slicewise_placement.pool import Contact, Pool
from slicewise_placement.records import Ending, GpuRecord, JobRecord, NodeRecord

TICK_S = 1
FORGET_LOST_NODE_S = 86400
_MAX_TICK_GAP_S = 5 * TICK_S
_QUIET_AFTER_S = 6
"""Three heartbeats."""
_SETTLE_S = 5
"""Agents that start together announce themselves within this time."""
_SHOW_READINGS_S = 10
_MAX_BEHIND_S = 60


def inventory(pool: Pool, event: Inventory) -> None:
    known = pool.nodes.get(event.node)
    if known and known.journal != event.journal and known.lost_s is None:
        cause = f"two agents call themselves {event.node}; rename one with --node, or stop the old one"
        pool.outputs.append(Rejected(origin=f"inbox.{event.pool}", time_s=pool.now_s, cause=cause))
        return
    if known and known.journal == event.journal and event.incarnation <= known.incarnation:
        return
    for key in known.strays if known else ():
        pool.fleet.release(f"{key}@{event.node}")
    node = pool.nodes[event.node] = NodeRecord(event.node, event.journal, event.incarnation, host=event.host)
    if known:
        node.drained, node.drained_gpus = known.drained, known.drained_gpus
    before = pool.fleet.hardware_version
    pool.fleet.put_host(event.node, event.host)
    pool.contacts[event.node] = Contact(pool.now_s)
    pool.touch_node(event.node)
    gpus = [GpuRecord(event.node, _described(pool, event.node, report)) for report in event.gpus]
    _replace_gpus(pool, event.node, gpus, before)
    claims.gpu_answered(pool, event.node)
    _reconcile(pool, event, same_journal=bool(known and known.journal == event.journal))


def gpu_changed(pool: Pool, event: GpuChanged) -> None:
    node, gpu = pool.nodes.get(event.node), pool.gpus[event.node].get(event.gpu.uuid)
    if not (node and gpu) or node.incarnation != event.incarnation or event.sequence < gpu.awaited:
        return
    if pool.claimants:
        claims.gpu_answered(pool, event.node, event.gpu.uuid)
    if (report := _described(pool, event.node, event.gpu)) != gpu.report:
        before = pool.fleet.hardware_version
        pool.put_gpu(GpuRecord(event.node, report, gpu.awaited))
        _after_hardware_change(pool, before)


def _described(pool: Pool, node: str, report: GpuReport) -> GpuReport:
    """A GPU that has not answered this incarnation is still what it was, so jobs wait for it."""
    if report.model or not (report.problem and (known := pool.gpus[node].get(report.uuid))):
        return report
    return report_with(known.report, problem=report.problem, cordoned=report.cordoned)


def heartbeat(pool: Pool, event: Heartbeat) -> None:
    node = pool.nodes.get(event.node)
    if node and node.incarnation == event.incarnation and node.lost_s is None:
        contact = pool.contacts[node.name]
        contact.heard_s = pool.now_s
        if _in_step(pool, node, contact, event):
            _set_quiet(pool, node, False)
            _show_readings(pool, contact, event)
            return
    pool.outputs.append(
        Resync(
            pool=event.pool,
            node=event.node,
            incarnation=event.incarnation,
            sequence=0,
            above=node.incarnation if node else 0,
        )
    )


def leaving(pool: Pool, event: Leaving) -> None:
    if (node := pool.nodes.get(event.node)) and node.incarnation == event.incarnation:
        _set_quiet(pool, node, True)


def tick(pool: Pool, event: Tick) -> None:
    """Silence counts only across unbroken ticks, so an outage of the bus or a takeover loses no node."""
    timeout_s = pool.settings.node_timeout_s
    if timeout_s is None:
        return
    broken = pool.last_tick_s is None or pool.now_s - pool.last_tick_s > _MAX_TICK_GAP_S
    pool.last_tick_s = pool.now_s
    for node in list(pool.nodes.values()):
        contact = pool.contacts[node.name]
        if broken:
            contact.heard_s = pool.now_s
        silent_s = pool.now_s - contact.heard_s
        if silent_s > min(_QUIET_AFTER_S, timeout_s):
            _set_quiet(pool, node, True)
        if node.lost_s is None and silent_s > timeout_s:
            _lose(pool, node)
        elif (
            node.lost_s is not None and silent_s > timeout_s and pool.now_s - node.lost_s > FORGET_LOST_NODE_S
        ):
            _forget(pool, node)


def _set_quiet(pool: Pool, node: NodeRecord, quiet: bool) -> None:
    if node.quiet != quiet:
        node.quiet = quiet
        refresh(pool, node)


def refresh(pool: Pool, node: NodeRecord) -> None:
    """After a change in whether it takes jobs."""
    pool.touch_node(node.name)
    _replace_gpus(pool, node.name, list(pool.gpus[node.name].values()), pool.fleet.hardware_version)


def _in_step(pool: Pool, node: NodeRecord, contact: Contact, event: Heartbeat) -> bool:
    if event.sequence == node.sequence:
        contact.behind_since_s = None
        return event.digest == digest(sorted([*pool.on_node[node.name], *node.strays]))
    # Commands are on their way, unless the agent has stopped getting them.
    if (
        contact.behind_since_s is None
        or not contact.heartbeat
        or contact.heartbeat.sequence != event.sequence
    ):
        contact.behind_since_s = pool.now_s
    return event.sequence < node.sequence and pool.now_s - contact.behind_since_s < _MAX_BEHIND_S


def _show_readings(pool: Pool, contact: Contact, event: Heartbeat) -> None:
    contact.heartbeat = event
    if pool.now_s - contact.shown_s >= _SHOW_READINGS_S:
        contact.shown_s = pool.now_s
        pool.changes.node_views[event.node] = None


def _replace_gpus(pool: Pool, node: str, records: list[GpuRecord], version_before: int) -> None:
    for uuid in sorted(pool.gpus[node].keys() - {record.report.uuid for record in records}):
        del pool.gpus[node][uuid]
        pool.fleet.remove(node, uuid)
        pool.changes.gpus[node, uuid] = None
    for record in records:
        pool.put_gpu(record)
    _after_hardware_change(pool, version_before)


def _after_hardware_change(pool: Pool, version_before: int) -> None:
    pool.may_place = True
    if pool.fleet.hardware_version != version_before and pool.waiting:
        pool.meta.review_s = pool.now_s + _SETTLE_S
        for job in pool.waiting:
            if job.state == "queued" and (reason := waiting_reason(pool, job)) != job.reason:
                pool.move(job, "queued", reason)
            else:
                pool.waiting.add(job)


def _reconcile(pool: Pool, event: Inventory, *, same_journal: bool) -> None:
    expected = dict(pool.on_node[event.node])
    for live in event.live:
        if job := expected.pop(live.attempt.key, None):
            _adopt(pool, job, event.node)
        else:
            _keep_stray(pool, event.node, live)
    for job in expected.values():
        # An agent journals before it acts, so what its journal lacks never began.
        if same_journal and (job.state == "starting" or job.history[-1].peers):
            ending = Ending("unplaced", f"the agent on {event.node} restarted first")
        else:
            ending = Ending("lost", f"the agent on {event.node} came back without a record of it")
        attempts.member_ended(pool, job, event.node, ending)


def _adopt(pool: Pool, job: JobRecord, node: str) -> None:
    if job.ran_s is not None and not job.ended_members:
        job.ran_s = None
        pool.touch(job)
    if job.stop:
        orders.send_stop(pool, job, node)
    elif job.state == "running" and not job.outgrowing:
        pool.move(job, "running", attempts.running_reason(job.history[-1]))


def _keep_stray(pool: Pool, node: str, live: LiveAttempt) -> None:
    pool.nodes[node].strays[live.attempt.key] = live
    pool.fleet.hold(f"{live.attempt.key}@{node}", Hold((live.place,)))
    # Another epoch's attempt may be a job that this state never knew, so it runs on.
    if live.attempt.key.startswith(f"{pool.meta.epoch}-"):
        reason = "its job ended or moved while the node was lost"
        pool.command(
            node,
            Stop,
            attempt=live.attempt,
            outcome="cancelled",
            reason=reason,
            grace_s=pool.settings.stop_grace_s,
        )


def _lose(pool: Pool, node: NodeRecord) -> None:
    node.lost_s = pool.now_s
    pool.touch_node(node.name)
    for job in list(pool.on_node[node.name].values()):
        job.ran_s = attempts.running_time_s(pool, job)
        if job.failures < job.spec.retries or job.ending or (job.stop and job.stop.outcome == "cancelled"):
            attempts.give_up_lost_members(pool, job)
        else:
            reason = f"{node.name} stopped answering; the job may still run there, so it waits for the node"
            job.outgrowing = ""
            claims.drop(pool, job)
            pool.note(job, "node", reason)
            pool.move(job, job.state, reason)


def _forget(pool: Pool, node: NodeRecord) -> None:
    for job in list(pool.on_node[node.name].values()):
        attempts.member_ended(pool, job, node.name, Ending("lost", f"{node.name} has not answered for a day"))
    for key in node.strays:
        pool.fleet.release(f"{key}@{node.name}")
    _replace_gpus(pool, node.name, [], pool.fleet.hardware_version)
    del pool.nodes[node.name], pool.contacts[node.name], pool.fleet.hosts.reports[node.name]
    pool.touch_node(node.name)
