"""What is simulated, from the command line."""

import re
from collections.abc import Sequence
from pathlib import Path

from slicewise.errors import BadInput
from slicewise.events.base import NAME_PATTERN, Terms
from slicewise.gpu.cluster import Cluster, parse_cluster
from slicewise.gpu.mps.profiles import in_eighths
from slicewise_cli.options import check_choice, check_range
from slicewise_placement.settings import PoolSettings
from slicewise_sim.engine.simulation import Scenario
from slicewise_sim.readers.variability import read_slowdowns


def cluster_of(text: str, *, mps: bool) -> Cluster:
    nodes = parse_cluster(text)
    return {name: list(map(in_eighths, gpus)) for name, gpus in nodes.items()} if mps else nodes


def scenario_of(
    nodes: Cluster,
    settings: PoolSettings,
    on_full: str,
    repartition_s: float,
    restart_s: float,
    variability: Path | None,
    learn_variability: bool,
    seed: int,
    quotas: Sequence[str],
) -> Scenario:
    check_choice("--on-full", on_full, ("wait", "reject"))
    check_range("--repartition-s", repartition_s, 0, 86400)
    check_range("--restart-s", restart_s, 0, 86400)
    return Scenario(
        nodes,
        settings,
        on_full == "reject",
        repartition_s,
        restart_s,
        read_slowdowns(variability, nodes) if variability else {},
        seed,
        learn_variability=learn_variability,
        terms=dict(map(_quota, quotas)),
    )


def _quota(text: str) -> tuple[str, Terms]:
    tenant, _, gpus = (part.strip() for part in text.partition("="))
    if not (re.fullmatch(NAME_PATTERN, tenant) and re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", gpus)):
        raise BadInput(f"--quota {text[:80]!r} must be a tenant and a number of GPUs, as in vision=4")
    return tenant, Terms(quota_gpus=float(gpus))
