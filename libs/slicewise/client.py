"""Submit and watch jobs, from asyncio."""

import asyncio
import os
import time
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from typing import Self, TypeVar, Unpack

from slicewise.bus import open_bus, resolve_address, topics
from slicewise.bus.protocol import END, Bus, Message, Reader, Record, latest, publish
from slicewise.errors import BadInput, Unavailable, suggest
from slicewise.events.base import DEFAULT, Event, job_key
from slicewise.events.codec import Decoder, check_request, parse_request, request_digest
from slicewise.events.requests import Cancel, Submit
from slicewise.events.status import Job, Node, Rejected, Workload
from slicewise.events.telemetry import LogChunk
from slicewise.log_reader import LogReader
from slicewise.submission import JobOptions, build_request, unanswered

E = TypeVar("E", bound=Event)
ANSWER_TIMEOUT_S = 5
_JOB, _NODE, _REJECTED = Decoder[Job](Job), Decoder[Node](Node), Decoder[Rejected](Rejected)


class AsyncClient:
    """`bus` is `kafka://HOST:PORT` or a state folder; by default `SLICEWISE_BUS`, else the user's folder.

    Jobs go to `pool` and `tenant`, or to `default`. Where these are given, lists show only theirs.
    A job is named by its id, by a unique start of its id, or by a `Job`.
    """

    def __init__(
        self, bus: str | os.PathLike[str] | None = None, *, pool: str | None = None, tenant: str | None = None
    ) -> None:
        self._address = resolve_address(bus)
        self._pool = pool
        self._tenant = tenant
        self._stack = AsyncExitStack()
        self._opening = asyncio.Lock()
        self._opened: Bus | None = None
        self._pools: set[str] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._opened = None
        await self._stack.aclose()

    async def submit(self, command: Sequence[str], **options: Unpack[JobOptions]) -> Job:
        """Gives the job as the pool first saw it, which may be `rejected`. The same id twice is one job."""
        request, value = build_request(command, self._pool or DEFAULT, self._tenant or DEFAULT, options)
        bus = await self._bus_with_pool(request.pool)
        job = unanswered(request)
        async with bus.reader(topics.JOBS.name, offset=END, key=job.key) as answers:
            await bus.send([Message(*request.route(), value)])
            job = await _next_job(answers, ANSWER_TIMEOUT_S) or job
        if job.digest != request_digest(request) and job.state != "rejected":
            raise BadInput(f"the id {job.id} belongs to a job with a different request; choose another id")
        return job

    async def job(self, job: Job | str) -> Job:
        key = (
            job.key if isinstance(job, Job) else job_key(self._pool or DEFAULT, self._tenant or DEFAULT, job)
        )
        if found := await self._table(topics.JOBS.name, _JOB, key):
            return found[0]
        if isinstance(job, Job):
            return job
        similar = [found for found in await self.jobs() if job and found.id.startswith(job)]
        matches = [found for found in similar if found.id == job] or await self._unanswered(job) or similar
        if len(matches) > 1:
            names = ", ".join(found.key for found in matches[:5])
            raise BadInput(f"{job!r} could be any of {names}; give more of the id, or the pool and tenant")
        if not matches:
            raise BadInput(f"there is no job {job[:130]!r}; `slicewise status` lists them")
        return matches[0]

    async def jobs(self) -> list[Job]:
        """Oldest first, finished ones too."""
        found = await self._table(topics.JOBS.name, _JOB)
        return sorted(filter(self._is_ours, found), key=lambda job: job.submitted_s)

    async def watch(self, job: Job | str) -> AsyncGenerator[Job, None]:
        """The job now and whenever it changes, until it is over. Brief states may be skipped."""
        job = job if isinstance(job, Job) else await self.job(job)
        async with (await self._bus()).reader(topics.JOBS.name, key=job.key) as reader:
            job = next(iter(_decoded(_JOB, (await latest(reader)).values())), job)
            yield job
            while not job.finished:
                if changed := await _next_job(reader, 60):
                    yield (job := changed)

    async def wait(self, job: Job | str, timeout_s: float | None = None) -> Job:
        """The job once it is over. Raises `TimeoutError` if that takes longer than `timeout_s`."""
        async with asyncio.timeout(timeout_s), aclosing(self.watch(job)) as states:
            return [state async for state in states][-1]

    async def cancel(self, job: Job | str) -> Job:
        """Gives the job as it is once the pool has the cancel. A running one takes a moment more to end."""
        job = await self.job(job)
        if not job.finished:
            await publish(await self._bus(), [Cancel(pool=job.pool, tenant=job.tenant, id=job.id)])
            with suppress(TimeoutError):
                async with asyncio.timeout(ANSWER_TIMEOUT_S), aclosing(self.watch(job)) as states:
                    async for job in states:
                        if job.reason.startswith("stopping: cancelled"):
                            break
        return job

    async def logs(self, job: Job | str, *, follow: bool = False) -> AsyncGenerator[LogChunk, None]:
        """The output of every attempt, in order. With `follow`, until the job is over."""
        job = await self.job(job)
        async with (await self._bus()).reader(topics.LOGS.name, key=job.key) as reader:
            output = LogReader(job)
            ending = asyncio.create_task(self.wait(job)) if follow else None
            try:
                while ending and not ending.done():
                    for chunk in output.chunks(await reader.read(0.1)):
                        yield chunk
                if ending:
                    ending.result()
            finally:
                if ending:
                    ending.cancel()
                    await asyncio.wait([ending])
            async for records in reader.backlog():
                for chunk in output.chunks(records):
                    yield chunk

    async def nodes(self) -> list[Node]:
        found = [
            node for node in await self._table(topics.NODES.name, _NODE) if self._pool in (None, node.pool)
        ]
        return sorted(found, key=lambda node: (node.pool, len(node.name), node.name))

    async def workloads(self) -> list[Workload]:
        """What pools have learned, the most recently run last."""
        found = await self._table(topics.WORKLOADS.name, Decoder[Workload](Workload))
        return sorted(filter(self._is_ours, found), key=lambda workload: workload.updated_s)

    async def rejected(self) -> list[Rejected]:
        """Messages that could not be used, oldest first."""
        return _decoded(_REJECTED, [record.value for record in await self._records(topics.REJECTED.name)])

    def _is_ours(self, found: Job | Workload | Submit) -> bool:
        return self._pool in (None, found.pool) and self._tenant in (None, found.tenant)

    async def _bus(self) -> Bus:
        async with self._opening:
            self._opened = self._opened or await self._stack.enter_async_context(open_bus(self._address))
        return self._opened

    async def _bus_with_pool(self, pool: str) -> Bus:
        """Patient, since a script may submit the moment after it has started the services."""
        deadline_s = time.monotonic() + ANSWER_TIMEOUT_S
        while pool not in self._pools:
            try:
                self._pools = topics.pools_in(await (await self._bus()).topics())
                if pool not in self._pools:
                    raise self._no_such_pool(pool)
            except (Unavailable, BadInput):
                if time.monotonic() > deadline_s:
                    raise
                await asyncio.sleep(0.1)
        return await self._bus()

    def _no_such_pool(self, pool: str) -> Exception:
        if self._pools:
            return BadInput(f"there is no pool {pool!r}; {suggest(pool, self._pools)}")
        return Unavailable(
            f"no pool has been started on {self._address}; run `slicewise dev` or the services"
        )

    async def _table(self, topic: str, decode: Decoder[E], key: str | None = None) -> list[E]:
        async with (await self._bus()).reader(topic, key=key) as reader:
            return _decoded(decode, (await latest(reader)).values())

    async def _records(self, topic: str, key: str | None = None) -> list[Record]:
        async with (await self._bus()).reader(topic, key=key) as reader:
            return [record async for records in reader.backlog() for record in records]

    async def _unanswered(self, job_id: str) -> list[Job]:
        for record in await self._records(topics.REQUESTS.name, job_id):
            with suppress(BadInput):
                request = check_request(parse_request(record.value))
                if isinstance(request, Submit) and request.id == job_id and self._is_ours(request):
                    return [unanswered(request)]
        return []


async def _next_job(reader: Reader, timeout_s: float) -> Job | None:
    deadline_s = time.monotonic() + timeout_s
    while (left_s := deadline_s - time.monotonic()) > 0:
        if found := _decoded(_JOB, [record.value for record in await reader.read(left_s)]):
            return found[-1]
    return None


def _decoded(decode: Decoder[E], values: Iterable[bytes | None]) -> list[E]:
    """One bad record must not hide the rest. But if none can be read, the user is told why."""
    events, problem = [], None
    for value in filter(None, values):
        try:
            events.append(decode(value))
        except BadInput as error:
            problem = error
    if problem and not events:
        raise problem
    return events
