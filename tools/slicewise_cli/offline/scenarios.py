"""What is simulated, from the command line."""

import re

from slicewise.errors import BadInput
from slicewise.events.base import NAME_PATTERN, Terms
from slicewise.gpu.cluster import parse_cluster
from slicewise.gpu.mps.profiles import in_eighths
from slicewise_cli.offline.options import ScenarioOptions
from slicewise_cli.options import check_choice, check_range
from slicewise_placement.settings import PoolSettings
from slicewise_sim.engine.simulation import Scenario
from slicewise_sim.readers.variability import read_slowdowns


def scenario_of(options: ScenarioOptions, settings: PoolSettings) -> Scenario:
    nodes = parse_cluster(options.cluster)
    if options.mps:
        nodes = {name: list(map(in_eighths, gpus)) for name, gpus in nodes.items()}
    check_choice("--on-full", options.on_full, ("wait", "reject"))
    check_range("--repartition-s", options.repartition_s, 0, 86400)
    check_range("--restart-s", options.restart_s, 0, 86400)
    return Scenario(
        nodes,
        settings,
        options.on_full == "reject",
        options.repartition_s,
        options.restart_s,
        read_slowdowns(options.variability, nodes) if options.variability else {},
        options.seed,
        learn_variability=options.learn_variability,
        terms=dict(map(_quota, options.quota or ())),
    )


def _quota(text: str) -> tuple[str, Terms]:
    tenant, _, gpus = (part.strip() for part in text.partition("="))
    if not (re.fullmatch(NAME_PATTERN, tenant) and re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", gpus)):
        raise BadInput(f"--quota {text[:80]!r} must be a tenant and a number of GPUs, as in vision=4")
    return tenant, Terms(quota_gpus=float(gpus))
