"""Options that several commands share."""

import math
from collections.abc import Collection
from typing import Annotated

import typer

from slicewise.errors import BadInput, suggest

BusOption = Annotated[
    str | None,
    typer.Option(
        "--bus",
        metavar="BUS",
        help="kafka://HOST:PORT, a state folder, or a gateway's URL. Default: your login.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
PoolOption = Annotated[str | None, typer.Option("--pool", envvar="SLICEWISE_POOL", help="The pool.")]
TenantOption = Annotated[str | None, typer.Option("--tenant", envvar="SLICEWISE_TENANT", help="The tenant.")]
JobArgument = Annotated[str, typer.Argument(help="A job's id. Of a generated one, 8 characters do.")]
PolicyOption = Annotated[
    str, typer.Option("--policy", help="Where jobs go: default, mfi, pal, ... (docs/placement.md).")
]
LayoutOption = Annotated[
    str, typer.Option("--layout", metavar="PROFILES", help="For --policy static: 3g.40gb,2g.20gb,1g.10gb.")
]
MovesOption = Annotated[
    float | None, typer.Option("--moves-per-hour", help="Limits moves; 0 forbids them. Default: one a GPU.")
]
MinRunOption = Annotated[
    str | None, typer.Option("--min-run", metavar="TIME", help="Safe from preemption. Default: ten restarts.")
]
IdleLimitOption = Annotated[
    str | None, typer.Option("--idle-limit", metavar="TIME", help="End a job whose GPU is idle this long.")
]
MAX_QUEUED = 100_000
KEEP_FINISHED = 100_000
MaxQueuedOption = Annotated[int, typer.Option("--max-queued", help="Unfinished jobs that a tenant may have.")]
KeepFinishedOption = Annotated[
    int, typer.Option("--keep-finished", help="Finished jobs to remember, for up to a week.")
]
SizingOption = Annotated[
    str,
    typer.Option("--sizing", help="How jobs are sized: default, linear, oom-retry, declared or whole-gpu."),
]
OrderOption = Annotated[str, typer.Option("--order", help="The queue's order: default, fifo or las.")]
RestartCostOption = Annotated[
    float | None, typer.Option("--restart-s", help="What a restart costs. Default: 30; 0.5 on emulated GPUs.")
]
TrimOption = Annotated[
    bool, typer.Option("--trim-declared", help="Give jobs less than they declare, if proven.")
]
HorizonOption = Annotated[
    str | None, typer.Option("--horizon", metavar="TIME", help="The run's expected length.")
]
LogGpuOption = Annotated[int | None, typer.Option("--gpu", help="In a log of several GPUs, the one to read.")]
IntervalOption = Annotated[
    str | None, typer.Option("--interval", metavar="TIME", help="Between a log's rows.")
]
ColumnOption = Annotated[int | None, typer.Option("--column", help="A log's column of memory, from 1.")]


def check_choice(option: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise BadInput(f"unknown {option} {value[:40]!r}; {suggest(value, choices)}")


def check_range(option: str, value: float, least: float, most: float) -> None:
    if math.isnan(value) or not least <= value <= most:
        raise BadInput(f"{option} is {value:g}, but must be from {least:g} to {most:g}")
