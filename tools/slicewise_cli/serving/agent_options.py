"""`slicewise serve agent`"""

from pathlib import Path
from typing import Annotated

import typer

from slicewise_cli.options import BusOption, PoolOption

Emulate = Annotated[str | None, typer.Option(metavar="GPUS", help="Emulated GPUs, such as 2xA100-40GB.")]
Gpus = Annotated[str | None, typer.Option(metavar="LIST", help="Real GPUs: indices, UUIDs, or all.")]
MemoryScale = Annotated[float, typer.Option(help="Emulated GPU memory per unit of resident memory.")]
SwitchMig = Annotated[bool, typer.Option("--switch-mig", help="Allow changes of MIG mode on idle GPUs.")]
Mps = Annotated[bool, typer.Option("--mps", help="Share GPUs without MIG in eighths, through CUDA MPS.")]
ObserveOnly = Annotated[bool, typer.Option("--observe-only", help="Report the GPUs; change and run nothing.")]
Address = Annotated[
    str | None, typer.Option(metavar="HOST", help="Where other nodes reach it. Default: the host's name.")
]
Cpus = Annotated[int | None, typer.Option(help="CPUs for jobs. Default: detected, less a reserve.")]
HostMemory = Annotated[
    str | None, typer.Option(metavar="SIZE", help="Host memory for jobs. Default: detected, less a reserve.")
]
Labels = Annotated[
    list[str] | None,
    typer.Option("--label", metavar="KEY=VALUE", help="A label that jobs can ask for. Repeatable."),
]
AllowRoot = Annotated[
    bool, typer.Option("--allow-root", help="Let a root agent run operators' jobs as root.")
]
DefaultUser = Annotated[
    str | None, typer.Option(metavar="USER", help="For operators' jobs: a name, or UID[:GID].")
]
ShareDefaultUser = Annotated[
    bool,
    typer.Option(
        "--share-default-user", help="Run all tenants without a user as that one, open to each other."
    ),
]
JobsFolder = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="For other users' logs and work folders. Default: beside the state."),
]
RuntimeName = Annotated[
    str | None, typer.Option(metavar="NAME", help="For images: docker, podman or none. Default: detected.")
]
NoLimits = Annotated[
    bool, typer.Option("--no-limits", help="Leave jobs' CPU, host memory and processes unlimited.")
]
MaxLog = Annotated[
    str | None, typer.Option(metavar="SIZE", help="Of an attempt's log file. Default: an eighth of the disk.")
]
KeepFor = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Delete finished jobs' logs and default work folders after this long."),
]
KeepAtMost = Annotated[
    str | None, typer.Option(metavar="SIZE", help="Delete the oldest of those beyond this size.")
]
State = Annotated[Path | None, typer.Option(metavar="DIR", help="For journals and logs. Default: the bus's.")]


def agent(
    context: typer.Context,
    gpus: Gpus = None,
    emulate: Emulate = None,
    node: Annotated[
        str | None, typer.Option(envvar="SLICEWISE_NODE", help="Default: the host's name.")
    ] = None,
    pool: PoolOption = None,
    switch_mig: SwitchMig = False,
    mps: Mps = False,
    observe_only: ObserveOnly = False,
    memory_scale: MemoryScale = 1,
    cpus: Cpus = None,
    host_memory: HostMemory = None,
    labels: Labels = None,
    address: Address = None,
    allow_root: AllowRoot = False,
    default_user: DefaultUser = None,
    share_default_user: ShareDefaultUser = False,
    jobs_folder: JobsFolder = None,
    runtime: RuntimeName = None,
    no_limits: NoLimits = False,
    max_log: MaxLog = None,
    keep_for: KeepFor = None,
    keep_at_most: KeepAtMost = None,
    state: State = None,
    bus: BusOption = None,
) -> None:
    """Run a node's jobs, as their tenants' users. They outlive the agent."""
    from slicewise_agent.supervisor.kernel import hide_from_own_user
    from slicewise_cli.serving import hosting, node_setup

    # Its environment may hold the bus's password, and its jobs may run as its own user.
    hide_from_own_user()
    options = node_setup.NodeOptions.of(context.params)
    with node_setup.agents(
        options, node_setup.state_folder(state, bus), node or node_setup.host_name()
    ) as found:
        node_setup.describe(options)
        hosting.serve(bus, map(hosting.agent, found))
