"""Reads how much slower than the median each GPU is, by class of application."""

import re
from collections.abc import Mapping
from pathlib import Path

from slicewise.errors import BadInput
from slicewise.events.base import NAME_PATTERN
from slicewise.gpu.cluster import Cluster
from slicewise_sim.readers.table import Row, Table

Slowdowns = dict[tuple[str, int, str], float]
"""By node, GPU and class. What is missing counts as 1."""

Gpus = Mapping[str, Mapping[int, str]]
"""Each node's GPUs: the UUID, if there is one, by index."""

COLUMNS = ("node", "gpu", "class", "slowdown")
LEAST_SLOWDOWN, MOST_SLOWDOWN = 0.01, 1000
_MAX_PROBLEMS = 5


def read_slowdowns(path: Path, cluster: Cluster) -> Slowdowns:
    gpus = {node: dict.fromkeys(range(len(entries)), "") for node, entries in cluster.items()}
    return read_profile(path, gpus, is_live=False)


def read_profile(path: Path, gpus: Gpus, *, is_live: bool) -> Slowdowns:
    """A live pool knows only the classes that a request can name; a simulated workload may have any."""
    table = Table(path, COLUMNS)
    table.require(*COLUMNS)
    finder = _GpuFinder(gpus, "check `slicewise nodes`" if is_live else "check --cluster")
    found: dict[tuple[str, int, str], tuple[float, int]] = {}
    problems: list[str] = []
    for row in table:
        try:
            key = *finder.find(row), _checked_class(row) if is_live else row.text("class").lower()
            slowdown = row.number("slowdown", least=LEAST_SLOWDOWN, most=MOST_SLOWDOWN)
            earlier, line = found.setdefault(key, (slowdown, row.line))
            if earlier != slowdown:
                raise row.error(
                    f"line {line} gives this GPU and class {earlier:g}, not {slowdown:g}; keep one"
                )
        except BadInput as error:
            problems.append(str(error))
            if len(problems) == _MAX_PROBLEMS:
                problems.append("The rest of the file was not checked.")
                break
    if problems:
        raise BadInput("\n".join(problems))
    return {key: slowdown for key, (slowdown, _) in found.items()}


class _GpuFinder:
    def __init__(self, gpus: Gpus, fix: str) -> None:
        self._gpus, self._fix = gpus, fix
        self._nodes = {node.lower(): node for node in gpus}
        self._by_uuid = {
            _bare_uuid(uuid): (node, index) for node in gpus for index, uuid in gpus[node].items() if uuid
        }

    def find(self, row: Row) -> tuple[str, int]:
        written, gpu = row.text("node"), row.text("gpu")
        node = written if written in self._gpus else self._nodes.get(written.lower())
        if not gpu:
            raise row.error("gpu is empty; give its index or UUID")
        if known := self._by_uuid.get(_bare_uuid(gpu)):
            if written and node != known[0]:
                raise row.error(f"{gpu} is on {known[0]}, not on {written[:40]!r}; correct one of them")
            return known
        index = row.integer("gpu") if re.fullmatch(r"[+-]?[0-9.,]+", gpu) else None
        if node is None or index is None or index not in self._gpus[node]:
            shown = repr(gpu[:50]) if index is None else index
            raise row.error(f"the cluster has no GPU {shown} on {written[:40]!r}; {self._fix}")
        return node, index


def _bare_uuid(text: str) -> str:
    return text.lower().removeprefix("gpu-")


def _checked_class(row: Row) -> str:
    name = row.text("class").lower()
    if not re.fullmatch(NAME_PATTERN, name):
        raise row.error(f"class is {name[:40]!r}, but must be a short name such as compute, mixed or memory")
    return name
