"""`slicewise serve`"""

from pathlib import Path
from typing import Annotated

import typer

from slicewise_cli.offline.scenario_options import DefaultRestartOption
from slicewise_cli.options import (
    KEEP_FINISHED,
    MAX_QUEUED,
    BusOption,
    IdleLimitOption,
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
from slicewise_cli.serving import agent_options as serve_agent
from slicewise_cli.serving import gateway_options as serve_gateway

services = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Run one service in this process.")


@services.command()
def admission(bus: BusOption = None) -> None:
    """Check requests, and hand them to their pools. Any number may run."""
    from slicewise_cli.serving import hosting

    hosting.serve(bus, [hosting.admission()])


@services.command()
def placement(
    context: typer.Context,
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
    key_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="The key that opens environments. Default: environment.key in the state folder.",
        ),
    ] = None,
    replace_key: Annotated[
        str | None,
        typer.Option(metavar="FINGERPRINT", help="Give up this lost key. The jobs that wait then fail."),
    ] = None,
    bus: BusOption = None,
) -> None:
    """Schedule one pool. Further instances stand by."""
    from slicewise_cli import pools
    from slicewise_cli.serving import hosting
    from slicewise_placement.shell.environments import KeyOptions

    key = KeyOptions(key_file, replace_key)
    hosting.serve(bus, [hosting.placement(pools.from_options(context.params), key)])


@services.command()
def predictor(bus: BusOption = None) -> None:
    """Forecast running jobs' memory. Any number may run."""
    from slicewise_cli.serving import hosting

    hosting.serve(bus, [hosting.predictor()])


services.command()(serve_agent.agent)
services.command()(serve_gateway.gateway)
