"""`slicewise dev` and `demo`"""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from slicewise_cli.offline.scenario_options import DefaultRestartOption
from slicewise_cli.options import (
    KEEP_FINISHED,
    MAX_QUEUED,
    BusOption,
    IdleLimitOption,
    JsonOption,
    KeepFinishedOption,
    LayoutOption,
    MaxQueuedOption,
    MinRunOption,
    MovesOption,
    OrderOption,
    PolicyOption,
    PoolOption,
    RestartCostOption,
    SizingOption,
    TrimOption,
)
from slicewise_cli.serving.agent_options import (
    Address,
    Cpus,
    DefaultUser,
    Emulate,
    Gpus,
    HostMemory,
    JobsFolder,
    KeepAtMost,
    KeepFor,
    Labels,
    MaxLog,
    MemoryScale,
    Mps,
    NoLimits,
    ObserveOnly,
    RuntimeName,
    ShareDefaultUser,
    SwitchMig,
)
from slicewise_cli.serving.gateway_options import (
    AllowedHosts,
    AllowPlainHttp,
    Listen,
    LocalUsers,
    Socket,
    TlsCert,
    TlsKey,
)


def dev(
    context: typer.Context,
    emulate: Emulate = None,
    gpus: Gpus = None,
    state: Annotated[Path | None, typer.Option(metavar="DIR", help="For the bus, journals and logs.")] = None,
    memory_scale: MemoryScale = 1,
    switch_mig: SwitchMig = False,
    mps: Mps = False,
    observe_only: ObserveOnly = False,
    cpus: Cpus = None,
    host_memory: HostMemory = None,
    labels: Labels = None,
    address: Address = None,
    pool: PoolOption = None,
    policy: PolicyOption = "default",
    sizing: SizingOption = "default",
    order: OrderOption = "default",
    restart_s: RestartCostOption = None,
    restart: DefaultRestartOption = "on-oom",
    trim_declared: TrimOption = False,
    layout: LayoutOption = "",
    moves_per_hour: MovesOption = None,
    min_run: MinRunOption = None,
    idle_limit: IdleLimitOption = None,
    max_queued: MaxQueuedOption = MAX_QUEUED,
    keep_finished: KeepFinishedOption = KEEP_FINISHED,
    allow_root: Annotated[
        bool,
        typer.Option("--allow-root/--no-allow-root", help="As root, run your own jobs as root."),
    ] = True,
    default_user: DefaultUser = None,
    share_default_user: ShareDefaultUser = False,
    jobs_folder: JobsFolder = None,
    runtime: RuntimeName = None,
    no_limits: NoLimits = False,
    max_log: MaxLog = None,
    keep_for: KeepFor = None,
    keep_at_most: KeepAtMost = None,
    listen: Listen = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    allow_plain_http: AllowPlainHttp = False,
    allowed_hosts: AllowedHosts = None,
    local_users: LocalUsers = False,
    socket_path: Socket = None,
    bus: BusOption = None,
) -> None:
    """Run every service in this process, and your jobs as you. Only as root does it run tenants' jobs.

    Without --emulate or --gpus it takes the real GPUs in CUDA_VISIBLE_DEVICES, or all of them.
    """
    from slicewise.bus import is_kafka, resolve_address
    from slicewise.settings_file import environment
    from slicewise_cli import pools
    from slicewise_cli.output import tell
    from slicewise_cli.serving import gateway_setup, hosting, node_setup

    settings = pools.from_options(context.params)
    is_moved = state and not bus and not is_kafka(environment().get("SLICEWISE_BUS", ""))
    bus_address = resolve_address(state if is_moved else bus)
    if emulate is None and gpus is None:
        gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "all")
    options = node_setup.NodeOptions.of(context.params | {"gpus": gpus})
    name = None if emulate else node_setup.host_name()
    folder = node_setup.state_folder(state, bus_address)
    with (
        gateway_setup.bound(context.params, for_owner=True) as gateway,
        node_setup.agents(options, folder, name) as found,
    ):
        node_setup.describe(options)
        tell(f"Submit with: slicewise submit --bus {shlex.quote(bus_address)} -- COMMAND")
        gateway.show_link(folder)
        others = [
            hosting.placement(settings),
            hosting.admission(),
            hosting.predictor(),
            gateway.service_on_demand(),
        ]
        hosting.serve(bus_address, [*map(hosting.agent, found), *others])
    tell("Stopped. Running jobs carry on, and the next start adopts them.")


def demo(bus: BusOption = None, as_json: JsonOption = False) -> None:
    """Watch a dozen real processes share two emulated GPUs.

    On Kafka each service is a process of its own. The demo keeps to its own folder and topics.
    """
    from slicewise_cli.serving.demo import show

    show.run(bus, as_json=as_json)
