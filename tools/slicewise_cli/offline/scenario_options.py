"""Options of the commands that simulate."""

from pathlib import Path
from typing import Annotated

import typer

WorkloadArgument = Annotated[
    Path, typer.Argument(help="A workload CSV, Alibaba's pod list, or an export from sacct.")
]
ClusterOption = Annotated[str, typer.Option(help="8xA100-80GB, 16x4xV100-32GB (nodes, GPUs), or a file.")]
MpsOption = Annotated[bool, typer.Option("--mps", help="Share GPUs without MIG in eighths.")]
QuotaOption = Annotated[list[str] | None, typer.Option(metavar="TENANT=GPUS", help="Repeatable.")]
OnFullOption = Annotated[str, typer.Option(help="wait, or reject what cannot begin within 120 s.")]
VariabilityOption = Annotated[Path | None, typer.Option(help="A CSV of GPUs' slowdowns by class.")]
LearnOption = Annotated[bool, typer.Option("--learn-variability", help="Hide the slowdowns from the policy.")]
RepartitionOption = Annotated[float, typer.Option(help="What a repartition takes.")]
RestartOption = Annotated[float, typer.Option(help="What a restart takes, grace time included.")]
DefaultRestartOption = Annotated[
    str, typer.Option("--restart", help="For jobs that give none: never, on-oom or early.")
]
SeedOption = Annotated[int, typer.Option(help="For policies that choose at random.")]
