"""Starting and stopping attempts: the commands, and the places that they hold."""

from operator import attrgetter

from slicewise.events.base import Outcome
from slicewise.events.commands import Gang, Repartition, Start, Stop
from slicewise.events.status import Attempt
from slicewise.gpu.geometry import Slice
from slicewise_placement import outlook, tenants
from slicewise_placement.copies import report_with
from slicewise_placement.fleet import Places, describe
from slicewise_placement.pool import Pool
from slicewise_placement.records import GpuRecord, JobRecord, StopOrder
from slicewise_placement.seats import Seat

_START = attrgetter("start")
_MAX_GRACE_S = {"preempted": 300, "moved": 300}
"""By cause. Another job waits for the place, so a job's own choice counts only so far."""
FIRST_PORT = 20000
_PORTS = 10000
"""They end below the ports that Linux hands out by itself."""


def start(pool: Pool, job: JobRecord, places: Places, layout: tuple[Slice, ...] = ()) -> None:
    meta, first = pool.meta, places[0]
    key = f"{meta.epoch}-{pool.next_serial()}"
    attempt = Attempt(len(job.history) + 1, key, first, peers=places[1:], overflow=job.overflow)
    if job.history:
        pool.recent.count(pool.fit(job.need))
    job.history.append(attempt)
    job.expected_s = outlook.horizon_s(pool, job, first)
    pool.fleet.hold(key, pool.hold_of(job, places, job.overflow))
    tenants.charge(pool, job, pool.fleet.gpu_share(places))
    meta.last_gpu = f"{first.node}/{first.gpus[0]}"
    cut(pool, places, layout)
    gang = _gang(pool, places) if job.need.gpus > 1 else None
    watch = None if gang else outlook.watch(pool, job, first)
    host = job.spec.host
    for member, place in enumerate(places):
        pool.on_node[place.node][key] = job
        pool.command(
            place.node,
            Start,
            attempt=job.ref(attempt, member),
            place=place,
            command=job.spec.command,
            env=job.spec.env,
            workdir=job.spec.workdir,
            watch=watch,
            gang=gang,
            overflow=job.overflow,
            image=job.spec.image,
            cpus=host.cpus if host else 0,
            host_memory_mib=host.memory_mib if host else 0,
        )
    pool.move(job, "starting", f"starting on {describe(places)}")


def stop(pool: Pool, job: JobRecord, outcome: Outcome, reason: str, cause: str = "") -> None:
    """The job keeps its state and its place until the agents report the end."""
    job.stop = StopOrder(outcome, reason, cause)
    send_stop(pool, job)
    pool.move(job, job.state, f"stopping: {reason}")


def send_stop(pool: Pool, job: JobRecord, only_node: str | None = None) -> None:
    if not (job.live and job.stop):
        return
    # A gang that has lost a member cannot save its state.
    may_save = job.stop.outcome != "cancelled" and not job.ending
    checkpoint = job.spec.checkpoints and may_save
    grace_s = pool.settings.checkpoint_grace_s if checkpoint else pool.settings.stop_grace_s
    if may_save and job.spec.stop_grace_s:
        grace_s = min(job.spec.stop_grace_s, _MAX_GRACE_S.get(job.stop.cause, job.spec.stop_grace_s))
    for member, place in job.live_members.items():
        if only_node in (None, place.node):
            pool.command(
                place.node,
                Stop,
                attempt=job.ref(job.live, member),
                outcome=job.stop.outcome,
                reason=job.stop.reason,
                cause=job.stop.cause,
                checkpoint=checkpoint,
                signal=job.spec.stop_signal if may_save else None,
                grace_s=grace_s,
            )


def cut(pool: Pool, places: Places, layout: tuple[Slice, ...] = ()) -> list[str]:
    """Gives the GPUs that had to be repartitioned."""
    changed = []
    for place in places:
        for uuid in place.gpus:
            seat = pool.fleet.seats[f"{place.node}/{uuid}"]
            if place.slice not in seat.report.layout:
                _repartition(pool, seat, place.slice, layout)
                changed.append(uuid)
    return changed


def _repartition(pool: Pool, seat: Seat, slice_: Slice, further: tuple[Slice, ...]) -> None:
    """Only idle slices in the way are removed; the others may serve again."""
    old, model = seat.report, seat.report.model
    assert model
    new, used = [slice_], model.mask(slice_)
    for other in further:
        if not model.mask(other) & (used | seat.mask):
            new.append(other)
            used |= model.mask(other)
    new += [other for other in old.layout if not model.mask(other) & used]
    layout = tuple(sorted(new, key=_START))
    sequence = pool.command(seat.node, Repartition, gpu=seat.uuid, layout=layout)
    report = report_with(old, layout=layout)
    pool.gpus[seat.node][seat.uuid] = GpuRecord(seat.node, report, awaited=sequence)
    pool.changes.gpus[seat.node, seat.uuid] = None
    pool.fleet.put_layout(seat, report)


def _gang(pool: Pool, places: Places) -> Gang:
    """The port follows the attempt's serial number, so that gangs on one host differ."""
    address = pool.nodes[places[0].node].host.address or "127.0.0.1"
    return Gang(tuple(len(place.gpus) for place in places), address, FIRST_PORT + pool.meta.serial % _PORTS)
