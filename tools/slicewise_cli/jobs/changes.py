"""`slicewise hold`, `release` and `reprioritise`"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from slicewise.errors import BadInput
from slicewise_cli.jobs.status import JobsArgument
from slicewise_cli.options import BusOption, JsonOption, PoolOption, TenantOption

if TYPE_CHECKING:
    from slicewise import Client, Job


def hold(
    jobs: JobsArgument,
    pool: PoolOption = None,
    tenant: TenantOption = None,
    bus: BusOption = None,
    as_json: JsonOption = False,
) -> None:
    """Keep jobs or arrays from starting.

    A running job that checkpoints is stopped. Any other runs on, and is held before a further attempt.
    """
    from slicewise import Client

    with Client(bus, pool=pool, tenant=tenant) as client:
        _change(client, jobs, client.hold, lambda job: job.held, as_json)


def release(
    jobs: JobsArgument,
    pool: PoolOption = None,
    tenant: TenantOption = None,
    bus: BusOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let held jobs or arrays start."""
    from slicewise import Client

    with Client(bus, pool=pool, tenant=tenant) as client:
        _change(client, jobs, client.release, lambda job: not job.held, as_json)


def reprioritise(
    jobs: JobsArgument,
    priority: Annotated[int, typer.Option(help="The new priority. Larger is more urgent.")],
    pool: PoolOption = None,
    tenant: TenantOption = None,
    bus: BusOption = None,
    as_json: JsonOption = False,
) -> None:
    """Give jobs or arrays another priority."""
    from slicewise import Client

    with Client(bus, pool=pool, tenant=tenant) as client:
        _change(
            client,
            jobs,
            lambda name: client.reprioritise(name, priority),
            lambda job: job.priority == priority,
            as_json,
        )


def _change(
    client: "Client",
    names: list[str],
    send: Callable[[str], list["Job"]],
    is_changed: Callable[["Job"], bool],
    as_json: bool,
) -> None:
    from slicewise_cli.display.job_tables import print_jobs
    from slicewise_cli.output import tell

    # All are looked up first, so that a mistyped id changes none.
    found = [job for name in names for job in client.find(name, whole_id=True)]
    if all(job.finished for job in found):
        which = f"{names[0]} is over" if len(names) == 1 else "they are all over"
        raise BadInput(f"{which}; only a job that waits or runs can be changed")
    jobs = list({job.key: job for name in names for job in send(name)}.values())
    print_jobs(jobs, as_json, fold_arrays=True)
    if not all(job.finished or is_changed(job) for job in jobs):
        tell("The bus has the request, but no scheduler has answered; it takes effect once the services run.")
