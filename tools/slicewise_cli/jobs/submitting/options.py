"""Options that `submit` and `run` share."""

from typing import Annotated

import typer

MemoryOption = Annotated[str | None, typer.Option(metavar="SIZE", help="GPU memory, such as 12GiB.")]
ProfileOption = Annotated[str | None, typer.Option(help="A MIG profile, such as 1g.10gb.")]
GpuModelOption = Annotated[str | None, typer.Option(help="Only this model, as `nodes` names it.")]
CpusOption = Annotated[int | None, typer.Option(help="CPUs for each GPU or slice.")]
HostMemoryOption = Annotated[
    str | None, typer.Option(metavar="SIZE", help="Host memory for each GPU or slice.")
]
LabelOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="Only on nodes with it. Repeatable.")
]
PriorityOption = Annotated[int, typer.Option(help="Larger is more urgent.")]
WorkdirOption = Annotated[str, typer.Option(metavar="DIR", help="Where it runs.")]
