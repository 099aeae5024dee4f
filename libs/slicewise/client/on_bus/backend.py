"""The backend for those who may use the bus: trusted clients, and gateways on their callers' behalf."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import suppress

from slicewise.bus import topics
from slicewise.bus.kafka.security import Denied
from slicewise.bus.protocol import Message, publish
from slicewise.client import operations, waiting
from slicewise.client.backend import Following, Scope, request_json
from slicewise.client.job_names import Named
from slicewise.client.log_reader import LogReader
from slicewise.client.on_bus import drains
from slicewise.client.on_bus.accounts import BusAccounts
from slicewise.client.on_bus.connection import BusLink
from slicewise.client.on_bus.lookup import Lookup
from slicewise.client.on_bus.views import Views, decoded, records_of
from slicewise.client.operations import TermChanges
from slicewise.client.submission import GeneratedId, unanswered
from slicewise.errors import BadInput, Unavailable
from slicewise.events.base import Terms
from slicewise.events.codec import Decoder, parse_request, request_digest
from slicewise.events.inbox import Slowdown
from slicewise.events.reasons import REPEATED
from slicewise.events.requests import Cancel, Control, Explain, Hold, Reprioritise, Submit, member_id
from slicewise.events.sealed import SEALED_HASH, is_clear
from slicewise.events.status import Job, Node, Rejected, Tenant, Workload
from slicewise.events.telemetry import LogChunk
from slicewise.repeats import is_repeat, quick_hash


class BusBackend:
    def __init__(self, link: BusLink, views: Views, scope: Scope) -> None:
        self._link = link
        self._views = views
        self._scope = scope
        self.lookup = Lookup(views, scope)
        self.accounts = BusAccounts(link, views.accounts)

    async def aclose(self) -> None:
        await self._link.close()

    async def submit(self, request: Submit) -> list[Job]:
        """The request has an id, and the pool and tenant of the scope."""
        bus = await self._link.bus_with_pool(request.pool)
        if request.after:
            await self.lookup.check_dependencies(request.after)
        # A gateway has added the tenant and the id.
        parse_request(request_json(request))
        request = await self._sealed(request)
        jobs = unanswered(request)
        earlier = await self._earlier(request, jobs)
        async with self._views.jobs.follow({job.key for job in jobs}, only_news=True) as feed:
            await bus.send([Message(*request.route(), request_json(request))])
            jobs = await waiting.answers(feed, [earlier.get(job.key, job) for job in jobs])
        _check_same_request(request, jobs)
        return [_as_repeated(job, earlier[job.key]) if job.key in earlier else job for job in jobs]

    async def find(self, job: Job | str) -> Named:
        if isinstance(job, Job):
            return Named(job.id, await self._views.jobs.rows({job.key}) or [job])
        return await self.lookup.named(job)

    async def jobs(self) -> list[Job]:
        found = await self._views.jobs.rows(self._scope)
        return sorted(found, key=lambda job: (job.submitted_s, len(job.id), job.id))

    async def ask(self, request: Control, jobs: Sequence[Job]) -> list[Job]:
        if isinstance(request, Explain):
            return [await self._explain(request, jobs[0])]
        if all(job.finished for job in jobs):
            return list(jobs)
        await publish(await self._link.bus(), [request])
        # The pool publishes every job of an array again, which takes a while.
        timeout_s = waiting.ANSWER_TIMEOUT_S * (1 + len(jobs) // 2000)
        return await waiting.settled(self.follow_jobs(jobs), jobs, _is_applied(request), timeout_s)

    def follow_jobs(self, jobs: Sequence[Job] | None) -> Following[Job]:
        return self._views.jobs.follow(self._scope if jobs is None else {job.key for job in jobs})

    def follow_nodes(self) -> Following[Node]:
        return self._views.nodes.follow(Scope(self._scope.pool))

    def follow_tenants(self) -> Following[Tenant]:
        return self._views.tenants.follow(self._scope)

    async def logs(
        self, job: Job, follow: bool, output: LogReader | None = None
    ) -> AsyncGenerator[LogChunk, None]:
        output = output or LogReader(job)
        async with (await self._link.bus()).reader(topics.LOGS.name, key=job.key) as reader:
            if follow:
                ending = asyncio.create_task(
                    waiting.settled(self.follow_jobs([job]), [job], lambda _: False, None)
                )
                try:
                    while not ending.done():
                        for chunk in output.chunks(await reader.read(0.1)):
                            yield chunk
                    [job] = ending.result()
                finally:
                    ending.cancel()
                    await asyncio.wait([ending])
            async for chunk in output.rest(reader, job):
                yield chunk

    async def nodes(self) -> list[Node]:
        found = await self._views.nodes.rows(Scope(self._scope.pool))
        return sorted(found, key=lambda node: (node.pool, len(node.name), node.name))

    async def workloads(self) -> list[Workload]:
        return sorted(await self._views.workloads.rows(self._scope), key=lambda workload: workload.updated_s)

    async def tenants(self) -> list[Tenant]:
        found = map(operations.up_to_now, await self._views.tenants.rows(self._scope))
        return sorted(found, key=lambda tenant: (tenant.pool, tenant.name))

    async def rejected(self) -> list[Rejected]:
        records = await records_of(await self._link.bus(), topics.REJECTED.name)
        values = ((record.origin, record.value) for record in records)
        return list(decoded(Decoder[Rejected](Rejected), values).values())

    async def set_terms(self, tenant: str, changes: TermChanges) -> Tenant:
        bus = await self._link.bus_with_pool(pool := self._scope.home[0])
        async with self._views.tenants.follow({key := f"{pool}/{tenant}"}) as feed:
            known = (await feed.present()).get(key)
            event = operations.terms_event(pool, tenant, known.terms if known else Terms(), changes)
            await publish(bus, [event])
            answer = await waiting.first_change(
                feed, lambda t: t.terms == event.terms, waiting.ANSWER_TIMEOUT_S
            )
        if (found := answer or known) and found.terms == event.terms:
            return operations.up_to_now(found)
        raise Unavailable(
            "the bus has the terms, but no scheduler has answered. They hold once the services run; "
            "until then a further change must repeat them"
        )

    async def set_slowdowns(self, slowdowns: Sequence[Slowdown]) -> None:
        bus = await self._link.bus_with_pool(pool := self._scope.home[0])
        await publish(bus, operations.slowdown_events(pool, slowdowns))

    async def drain(self, node: str, gpu: int | str | None, reason: str | None, evict: bool) -> Node:
        found = drains.node_named(node, await self.nodes())
        return await drains.drain(await self._link.bus(), self._views.nodes, found, gpu, reason, evict)

    async def resume(self, node: str, gpu: int | str | None) -> Node:
        found = drains.node_named(node, await self.nodes())
        return await drains.resume(await self._link.bus(), self._views.nodes, found, gpu)

    async def _sealed(self, request: Submit) -> Submit:
        if not is_clear(request.env):
            return request
        env = (await self._link.sealer(request.pool)).seal(request.env, request.tenant)
        if not (request.env_digest or isinstance(request.id, GeneratedId)):
            env[SEALED_HASH] = quick_hash(request)
        return request.model_copy(update={"env": env})

    async def _earlier(self, request: Submit, jobs: list[Job]) -> dict[str, Job]:
        """The jobs that the same request has made before."""
        if isinstance(request.id, GeneratedId):
            return {}
        found = await self.lookup.own(str(request.id))
        if request.array:
            found += await self.lookup.own(member_id(str(request.id), 0))
        # Afterwards would be too late: a longer array's last jobs meet no conflict, and would run.
        _check_same_request(request, found)
        if found and request.array:
            found = await self._views.jobs.rows({job.key for job in jobs})
        return {job.key: job for job in found if job.state != "rejected"}

    async def _explain(self, request: Explain, job: Job) -> Job:
        def is_fresh(found: Job) -> bool:
            return found.state != "queued" or found.standing not in (None, job.standing)

        if job.state != "queued":
            return job
        bus = await self._link.bus()
        # Someone who may only read the bus still gets what is stored.
        with suppress(Unavailable, Denied):
            async with self._views.jobs.follow({job.key}, only_news=True) as feed:
                await publish(bus, [request])
                return await waiting.first_change(feed, is_fresh, waiting.EXPLAIN_TIMEOUT_S) or job
        return job


def _is_applied(request: Control) -> Callable[[Job], bool]:
    if isinstance(request, Cancel):
        return lambda job: job.is_being_cancelled
    # An operator's change also binds the tenant, even where the job looks the same.
    if isinstance(request, Reprioritise):
        priority, as_tenant = request.priority, request.as_tenant
        return lambda job: job.priority == priority and (as_tenant or job.max_priority == priority)
    if isinstance(request, Hold):
        return lambda job: job.held and (request.as_tenant or job.held_by_operator)
    return lambda job: not job.held


def _check_same_request(request: Submit, jobs: list[Job]) -> None:
    own_digest = request_digest(request)
    for job in jobs:
        if not is_repeat(job.digest, own_digest) and job.state != "rejected":
            raise _conflict(job)


def _as_repeated(job: Job, before: Job) -> Job:
    # Only the pool can compare the environment of a request that has no `env_digest`.
    if any(decision.kind == "conflict" and decision not in before.decisions for decision in job.decisions):
        raise _conflict(job)
    reason = REPEATED(detail=f"; {job.reason}")
    return job.model_copy(update={"reason": reason.text, "reason_code": reason.code, "reason_fields": {}})


def _conflict(job: Job) -> BadInput:
    return BadInput(
        f"the id {job.id} belongs to a job with a different request or environment; choose another id"
    )
