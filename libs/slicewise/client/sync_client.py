"""Submit and watch jobs, from ordinary code."""

import asyncio
import os
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator, Sequence
from typing import Any, Self, TypeVar, Unpack

from slicewise.client.async_client import AsyncClient, Jobs
from slicewise.client.changes import Changes
from slicewise.client.operations import TermChanges
from slicewise.client.submission import JobOptions
from slicewise.events.inbox import Slowdown
from slicewise.events.status import Job, Node, Rejected, Tenant, Workload
from slicewise.events.telemetry import LogChunk

T = TypeVar("T")


class Client:
    """`AsyncClient` with blocking methods. It has an event loop of its own, so it works in notebooks too."""

    def __init__(
        self, bus: str | os.PathLike[str] | None = None, *, pool: str | None = None, tenant: str | None = None
    ) -> None:
        self._client = AsyncClient(bus, pool=pool, tenant=tenant)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="slicewise", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._loop.is_closed():
            self._run(self._shut_down())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def submit(self, command: Sequence[str], **options: Unpack[JobOptions]) -> Job:
        return self._run(self._client.submit(command, **options))

    def submit_array(self, command: Sequence[str], size: int, **options: Unpack[JobOptions]) -> list[Job]:
        return self._run(self._client.submit_array(command, size, **options))

    def acts_for_another(self) -> bool:
        return self._run(self._client.acts_for_another())

    def job(self, job: Job | str) -> Job:
        return self._run(self._client.job(job))

    def find(self, job: Job | str, *, whole_id: bool = False) -> list[Job]:
        return self._run(self._client.find(job, whole_id=whole_id))

    def jobs(self) -> list[Job]:
        return self._run(self._client.jobs())

    def watch(self, job: Job | str) -> Iterator[Job]:
        return self._iterate(self._client.watch(job))

    def wait(self, job: Job | str, timeout_s: float | None = None) -> Job:
        return self._run(self._client.wait(job, timeout_s))

    def wait_all(self, jobs: Jobs, timeout_s: float | None = None) -> list[Job]:
        return self._run(self._client.wait_all(jobs, timeout_s))

    def wait_until(
        self, jobs: Jobs, is_done: Callable[[Job], bool], patience_s: float | None = None
    ) -> list[Job]:
        return self._run(self._client.wait_until(jobs, is_done, patience_s))

    def cancel(self, job: Job | str) -> Job:
        return self._run(self._client.cancel(job))

    def cancel_all(self, job: Job | str) -> list[Job]:
        return self._run(self._client.cancel_all(job))

    def hold(self, job: Job | str) -> list[Job]:
        return self._run(self._client.hold(job))

    def release(self, job: Job | str) -> list[Job]:
        return self._run(self._client.release(job))

    def reprioritise(self, job: Job | str, priority: int) -> list[Job]:
        return self._run(self._client.reprioritise(job, priority))

    def explain(self, job: Job | str) -> Job:
        return self._run(self._client.explain(job))

    def logs(
        self, job: Job | str, *, follow: bool = False, attempt: int | None = None, member: int | None = None
    ) -> Iterator[LogChunk]:
        return self._iterate(self._client.logs(job, follow=follow, attempt=attempt, member=member))

    def nodes(self) -> list[Node]:
        return self._run(self._client.nodes())

    def workloads(self) -> list[Workload]:
        return self._run(self._client.workloads())

    def tenants(self) -> list[Tenant]:
        return self._run(self._client.tenants())

    def set_terms(self, tenant: str, **changes: Unpack[TermChanges]) -> Tenant:
        return self._run(self._client.set_terms(tenant, **changes))

    def set_slowdowns(self, slowdowns: Sequence[Slowdown]) -> None:
        self._run(self._client.set_slowdowns(slowdowns))

    def drain(
        self, node: str, *, gpu: int | str | None = None, reason: str | None = None, evict: bool = False
    ) -> Node:
        return self._run(self._client.drain(node, gpu=gpu, reason=reason, evict=evict))

    def resume(self, node: str, *, gpu: int | str | None = None) -> Node:
        return self._run(self._client.resume(node, gpu=gpu))

    def changes(self) -> Iterator[Changes]:
        return self._iterate(self._client.changes())

    def rejected(self) -> list[Rejected]:
        return self._run(self._client.rejected())

    def _run(self, call: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(call, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def _iterate(self, items: AsyncGenerator[T, None]) -> Iterator[T]:
        async def step() -> T | None:
            return await anext(items, None)

        # One that is abandoned is closed by the loop's own hook.
        while (item := self._run(step())) is not None:
            yield item

    async def _shut_down(self) -> None:
        await self._client.close()
        # Calls that were interrupted are still closing their connections.
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others, timeout=0.2)
        await self._loop.shutdown_asyncgens()
