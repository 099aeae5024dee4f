"""Descriptions of emulated clusters, such as `16x4xV100-32GB`."""

import re
from pathlib import Path

from slicewise.errors import BadInput
from slicewise.files.text import read_text
from slicewise.gpu.catalogue import Entry, lookup

MAX_GPUS = 100_000
# A line with a count of GPUs in it, however mistyped, is never taken for a title.
_TITLE = re.compile(r"\A\s*+(?!.*(?:[0-9]\s*+[x*\xd7]|[0-9]GB))[^\W\d].*\n(?=\s*+\S)", re.IGNORECASE)
Cluster = dict[str, list[Entry]]
"""Each node's GPUs, by the node's name."""


def parse_cluster(text: str) -> Cluster:
    """Read `[NODESx]GPUSxMODEL[+GPUSxMODEL...]`, several of them with commas, or a file of such lines."""
    if "\n" not in text and len(text) < 255 and Path(text).is_file():
        text = re.sub(r"#.*", "", read_text(Path(text)))
        text = _TITLE.sub("", text)
    nodes: list[list[Entry]] = []
    total = 0
    for group in filter(None, map(str.strip, re.split(r"[,;\n]", text))):
        count, gpus = _parse_group(group)
        total += count * len(gpus)
        if total > MAX_GPUS:
            raise BadInput(f"a cluster may have at most {MAX_GPUS:,} GPUs")
        nodes += [gpus] * count
    if not nodes:
        raise BadInput("the cluster has no GPUs; describe it as in 8xA100-80GB")
    return {f"node-{number}": gpus for number, gpus in enumerate(nodes)}


def _parse_group(group: str) -> tuple[int, list[Entry]]:
    compact = "".join(group.replace("\N{MULTIPLICATION SIGN}", "x").split())
    nodes = re.match(r"([1-9][0-9]{0,5})x(?=[0-9]+x)", compact, re.IGNORECASE)
    gpus: list[Entry] = []
    for part in compact[nodes.end() if nodes else 0 :].split("+"):
        found = re.fullmatch(r"([1-9][0-9]{0,3})x(.+)", part, re.IGNORECASE)
        if not found:
            raise BadInput(
                f"{group[:60]!r} is neither a file nor a cluster; "
                "write 8xA100-80GB for one node, or 16x4xV100-32GB for 16 nodes of 4 GPUs"
            )
        gpus += [lookup(found[2])] * int(found[1])
        if len(gpus) > MAX_GPUS:
            break
    return int(nodes[1]) if nodes else 1, gpus
