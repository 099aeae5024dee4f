"""Which node an interactive job must go to."""

import os
import socket
from collections.abc import Sequence

from slicewise.client.submission import JobOptions
from slicewise.errors import BadInput, Unavailable, suggest
from slicewise.events.status import Node


def pinned(options: JobOptions, nodes: Sequence[Node], name: str | None, *, is_local: bool) -> JobOptions:
    if not nodes:
        raise Unavailable("the pool has no nodes; run `slicewise dev`, or an agent")
    labels = dict(options.get("labels") or {})
    if not (name := name or labels.get("node")) and is_local:
        name = _this_node(nodes)
    if name:
        if name not in (names := [node.name for node in nodes]):
            raise BadInput(f"the pool has no node {name[:60]!r}; {suggest(name, names[:1000])}")
        labels["node"] = name
    most = max(len(node.gpus) for node in nodes if name in (None, node.name))
    if (options.get("gpus") or 0) > most:
        raise BadInput(f"interactive work stays in one node, which here has up to {most} GPUs; ask for fewer")
    return options | {"labels": labels or None}


def _this_node(nodes: Sequence[Node]) -> str | None:
    host = socket.gethostname()
    for own in (os.environ.get("SLICEWISE_NODE"), host):
        if any(node.name == own for node in nodes):
            return own
    if len(alike := [node.name for node in nodes if _short(node.name) == _short(host)]) == 1:
        return alike[0]
    # `dev` makes up its nodes' names. If they are elsewhere after all, the job finds that out.
    if all(node.emulated for node in nodes):
        return None
    raise BadInput(
        f"this host, {host}, is no node of the pool, and a shell runs only on the local node; "
        f"log in to one such as {nodes[0].name}, or use --notebook. "
        "If it is a node by another name, give --node"
    )


def _short(name: str) -> str:
    return name.partition(".")[0].lower()
