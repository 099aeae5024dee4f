"""`slicewise status`, `logs`, `explain` and `cancel`"""

import shlex
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from slicewise.errors import BadInput
from slicewise_cli.options import BusOption, JobArgument, JsonOption, PoolOption, TenantOption

if TYPE_CHECKING:
    from slicewise.events.status import Attempt, Job
    from slicewise.events.telemetry import LogChunk

_CANCEL_PATIENCE_S = 15


def status(
    job: Annotated[str | None, typer.Argument(help="A job's id, or the start of it. Default: all.")] = None,
    pool: PoolOption = None,
    tenant: TenantOption = None,
    bus: BusOption = None,
    as_json: JsonOption = False,
) -> None:
    """List jobs, finished ones too."""
    from slicewise import Client

    with Client(bus, pool=pool, tenant=tenant) as client:
        _print_jobs(client.jobs() if job is None else [client.job(job)], as_json)


def logs(
    job: JobArgument,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the job is over.")] = False,
    attempt: Annotated[int | None, typer.Option(help="Only this attempt. Default: all, in order.")] = None,
    pool: PoolOption = None,
    tenant: TenantOption = None,
    bus: BusOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a job's standard output and error."""
    from slicewise import Client
    from slicewise_cli.output import print_json

    with Client(bus, pool=pool, tenant=tenant) as client:
        found = client.job(job)
        if attempt is not None and (attempt < 1 or (attempt > found.attempts and not follow)):
            raise BadInput(f"job {found.id} has no attempt {attempt}; it has had {found.attempts}")
        chunks = (
            chunk for chunk in client.logs(found, follow=follow) if attempt in (None, chunk.attempt.number)
        )
        if as_json:
            for chunk in chunks:
                print_json({"attempt": chunk.attempt.number, "text": chunk.text})
        else:
            print_output(chunks)


def explain(
    job: JobArgument,
    pool: PoolOption = None,
    tenant: TenantOption = None,
    bus: BusOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say why a job got its size and place, waits, or was restarted."""
    from slicewise import Client
    from slicewise_cli.output import local_time, print_json, print_table, printable

    with Client(bus, pool=pool, tenant=tenant) as client:
        found = client.job(job)
    if as_json:
        print_json(found)
        return
    print(printable(f"{found.id} is {found.state}: {found.reason}"))
    print(printable(f"command: {shlex.join(found.command)}"))
    print("\nDecisions")
    print_table([(local_time(d.time_s), d.kind, d.reason) for d in found.decisions], indent="  ")
    if found.history:
        print("\nAttempts")
        print_table([_attempt_row(attempt) for attempt in found.history], indent="  ")


def cancel(
    jobs: Annotated[list[str], typer.Argument(metavar="JOB...", help="Jobs' ids, or the starts of them.")],
    pool: PoolOption = None,
    tenant: TenantOption = None,
    bus: BusOption = None,
    as_json: JsonOption = False,
) -> None:
    """End jobs, whether they wait or run."""
    from slicewise import Client

    with Client(bus, pool=pool, tenant=tenant) as client:
        # All are looked up first, so that a mistyped id cancels none.
        found = [client.cancel(job) for job in [client.job(name) for name in jobs]]
        with suppress(TimeoutError):
            for number, job in enumerate(found):
                found[number] = client.wait(job, _CANCEL_PATIENCE_S) if job.history else job
    _print_jobs(found, as_json)


def print_output(chunks: Iterable["LogChunk"]) -> None:
    from slicewise_cli.output import tell

    number = None
    for chunk in chunks:
        if number not in (None, chunk.attempt.number):
            tell(f"--- attempt {chunk.attempt.number} ---")
        number = chunk.attempt.number
        sys.stdout.buffer.write(chunk.text.encode())
        sys.stdout.buffer.flush()


def _print_jobs(jobs: list["Job"], as_json: bool) -> None:
    from slicewise_cli.output import print_json, print_table, shortened

    if as_json:
        print_json(jobs)
    else:
        rows = [
            (job.id, job.state, job.attempts, shortened(shlex.join(job.command), 32), job.reason)
            for job in jobs
        ]
        print_table([("JOB", "STATE", "ATTEMPTS", "COMMAND", "REASON"), *rows])


def _attempt_row(attempt: "Attempt") -> tuple[object, ...]:
    from slicewise.units import format_duration, format_memory

    ran_s = attempt.duration_s
    outcome = f"{attempt.outcome} after {format_duration(ran_s)}" if ran_s else attempt.outcome or "live"
    peak = (
        f"peak {format_memory(attempt.peak_mib)} of {attempt.place.memory_mib:,}" if attempt.peak_mib else ""
    )
    return attempt.number, attempt.place, outcome, peak, attempt.log_file
