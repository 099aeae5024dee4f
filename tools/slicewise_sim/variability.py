"""Reads how much slower than the median each GPU is, by class of application."""

from pathlib import Path

from slicewise.gpu.cluster import Cluster
from slicewise_sim.table import Table

Slowdowns = dict[tuple[str, int, str], float]
"""By node, GPU and class. What is missing counts as 1."""

_COLUMNS = ("node", "gpu", "class", "slowdown")


def read_slowdowns(path: Path, cluster: Cluster) -> Slowdowns:
    table = Table(path, landmarks=_COLUMNS)
    table.require(*_COLUMNS)
    slowdowns = {}
    for row in table:
        node, gpu = row.text("node").lower(), row.integer("gpu")
        if gpu >= len(cluster.get(node, ())):
            raise row.error(f"the cluster has no GPU {gpu} on {node!r}; check --cluster")
        slowdowns[node, gpu, row.text("class").lower()] = row.number("slowdown", least=0.01, most=1000)
    return slowdowns
