"""Starting and stopping attempts: the commands, and the places that they hold."""

from dataclasses import replace

from slicewise.events.base import Outcome, Place
from slicewise.events.commands import Repartition, Start, Stop
from slicewise.events.status import Attempt
from slicewise_placement import outlook
from slicewise_placement.pool import Pool
from slicewise_placement.records import GpuRecord, JobRecord, StopOrder


def start(pool: Pool, job: JobRecord, place: Place) -> None:
    attempt = Attempt(len(job.history) + 1, f"{pool.meta.epoch}-{pool.next_serial()}", place)
    job.history.append(attempt)
    pool.on_node[place.node][attempt.key] = job
    pool.fleet.hold(attempt.key, place)
    for uuid in place.gpus:
        _cut(pool, pool.gpus[place.node][uuid], place)
    pool.command(
        place.node,
        Start,
        attempt=job.ref(attempt),
        place=place,
        command=job.spec.command,
        env=job.spec.env,
        workdir=job.spec.workdir,
        watch=outlook.watch(pool, job, place),
    )
    pool.move(job, "starting", f"starting on {place}")


def stop(pool: Pool, job: JobRecord, outcome: Outcome, reason: str) -> None:
    """The job keeps its state and its slice until the agent reports the end."""
    job.stop = StopOrder(outcome, reason)
    send_stop(pool, job)
    pool.move(job, job.state, f"stopping: {reason}")


def send_stop(pool: Pool, job: JobRecord) -> None:
    if job.live and job.stop:
        checkpoint = job.spec.checkpoints and job.stop.outcome != "cancelled"
        pool.command(
            job.live.place.node,
            Stop,
            attempt=job.ref(job.live),
            outcome=job.stop.outcome,
            reason=job.stop.reason,
            checkpoint=checkpoint,
            grace_s=pool.settings.checkpoint_grace_s if checkpoint else pool.settings.stop_grace_s,
        )


def secure(pool: Pool, job: JobRecord, place: Place) -> None:
    job.secured = place
    pool.fleet.hold(job.key, place)


def take_secured(pool: Pool, job: JobRecord) -> Place | None:
    """Let go of the place kept for the job's next attempt, and say which it was."""
    place, job.secured = job.secured, None
    if place:
        pool.fleet.release(job.key, place)
        pool.may_place = True
    return place


def _cut(pool: Pool, gpu: GpuRecord, place: Place) -> None:
    """Only idle slices in the way are removed; the others may serve again."""
    model, layout = gpu.report.model, gpu.report.layout
    if model and place.slice not in layout:
        kept = [slice_ for slice_ in layout if not model.mask(slice_) & model.mask(place.slice)]
        layout = tuple(sorted([*kept, place.slice], key=lambda slice_: slice_.start))
        sequence = pool.command(gpu.node, Repartition, gpu=gpu.report.uuid, layout=layout)
        pool.put_gpu(GpuRecord(gpu.node, replace(gpu.report, layout=layout), awaited=sequence))
