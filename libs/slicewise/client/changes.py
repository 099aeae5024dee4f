"""One stream of all that changes in a cluster."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Any

from slicewise.client.backend import Backend, Feed
from slicewise.events.status import Job, Node, Tenant

_READ_TIMEOUT_S = 1


@dataclass(frozen=True, slots=True)
class Changes:
    """By the keys of the topics. None is a deletion."""

    jobs: dict[str, Job | None]
    nodes: dict[str, Node | None]
    tenants: dict[str, Tenant | None]


async def cluster_changes(backend: Backend) -> AsyncGenerator[Changes, None]:
    async with (
        backend.follow_jobs(None) as jobs,
        backend.follow_nodes() as nodes,
        backend.follow_tenants() as tenants,
    ):
        live = {key: job for key, job in (await jobs.present()).items() if not job.finished}
        yield Changes({**live}, {**await nodes.present()}, {**await tenants.present()})
        feeds: list[Feed[Any]] = [jobs, nodes, tenants]
        # A read that is cancelled can lose records, so each goes on until it has ended.
        reads = [asyncio.ensure_future(feed.changes(_READ_TIMEOUT_S)) for feed in feeds]
        try:
            while True:
                await asyncio.wait(reads, return_when=asyncio.FIRST_COMPLETED)
                yield Changes(*(_take_if_done(reads, at, feed) for at, feed in enumerate(feeds)))
        finally:
            for read in reads:
                read.cancel()
            await asyncio.gather(*reads, return_exceptions=True)


def _take_if_done(reads: list[asyncio.Task[dict[str, Any]]], at: int, feed: Feed[Any]) -> dict[str, Any]:
    if not reads[at].done():
        return {}
    changed = reads[at].result()
    reads[at] = asyncio.ensure_future(feed.changes(_READ_TIMEOUT_S))
    return changed
