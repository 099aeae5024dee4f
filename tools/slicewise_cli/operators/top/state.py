"""The cluster as it is now. Finished jobs are dropped."""

from typing import TypeVar

from slicewise.client.changes import Changes
from slicewise.events.status import Job, Node, Tenant
from slicewise.queue_order import Queue

T = TypeVar("T")


class ClusterState:
    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.tenants: dict[str, Tenant] = {}
        self.queued: dict[str, Job] = {}
        self.running: dict[str, Job] = {}
        self.queue = Queue()
        self.pools: set[str] = set()

    def update(self, changes: Changes) -> None:
        for key, job in changes.jobs.items():
            self.queue.put(key, job)
            _put(self.queued, key, job if job and job.state == "queued" else None)
            _put(self.running, key, job if job and job.state in ("starting", "running") else None)
        for key, node in changes.nodes.items():
            _put(self.nodes, key, node)
            self.pools.add(key.partition("/")[0])
        for key, tenant in changes.tenants.items():
            _put(self.tenants, key, tenant)


def _put(rows: dict[str, T], key: str, row: T | None) -> None:
    if row is None:
        rows.pop(key, None)
    else:
        rows[key] = row
