"""The backend for those who have a gateway's token, or come through its Unix socket."""

import os
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any
from urllib.parse import quote

import orjson
from pydantic import ValidationError

from slicewise.client import operations
from slicewise.client.backend import MAX_FOLLOWED_IDS, Following, Scope, request_json
from slicewise.client.job_names import Named, NotFound
from slicewise.client.on_bus.views import EVERYTHING
from slicewise.client.operations import TermChanges
from slicewise.client.over_http.connection import Connection, Parameters
from slicewise.client.over_http.feed import following
from slicewise.errors import BadInput
from slicewise.events.base import Event, Terms
from slicewise.events.codec import Decoder, E, validate
from slicewise.events.inbox import Slowdown
from slicewise.events.requests import Control, Explain, Reprioritise, Submit
from slicewise.events.status import Job, Node, Rejected, Tenant, Workload
from slicewise.events.telemetry import LogChunk
from slicewise.identity.account_changes import AccountChanges, AccountSummary

_PAGE_JOBS = 5000
_JOB = Decoder[Job](Job)


class _Page(Event):
    """Read straight from the JSON, in half the time."""

    jobs: list[Job]
    next: str | None


class GatewayBackend:
    def __init__(self, connection: Connection, scope: Scope) -> None:
        self._connection = connection
        self._scope = scope
        self._where = {"pool": scope.pool, "tenant": scope.tenant}
        self.accounts = _Accounts(connection)

    async def aclose(self) -> None:
        await self._connection.aclose()

    async def submit(self, request: Submit) -> list[Job]:
        body = request_json(request, "pool", "tenant")
        answer = await self._connection.call("POST", "/jobs", self._where, body, until_up=True)
        return _each(Job, answer["jobs"])

    async def find(self, job: Job | str) -> Named:
        if isinstance(job, str):
            answer = await self._connection.call("GET", "/find", self._where | {"name": job})
            return Named(answer["id"], _each(Job, answer["jobs"]))
        try:
            answer = await self._connection.call("GET", f"/jobs/{_step(job.id)}", _home(job))
        except NotFound:
            return Named(job.id, [job])
        return Named(job.id, [validate(Job, answer)])

    async def jobs(self) -> list[Job]:
        jobs: list[Job] = []
        cursor = None
        while True:
            asked = self._where | {"limit": _PAGE_JOBS, "cursor": cursor}
            try:
                page = _Page.model_validate_json(await self._connection.fetch("GET", "/jobs", asked))
            except ValidationError:
                raise self._connection.stranger() from None
            jobs += page.jobs
            if not (cursor := page.next):
                return jobs

    async def ask(self, request: Control, jobs: Sequence[Job]) -> list[Job]:
        body = _json(priority=request.priority) if isinstance(request, Reprioritise) else b""
        answer = await self._connection.call(
            "POST", f"/jobs/{request.id}/{request.type}", _home(request), body
        )
        return _each(Job, [answer] if isinstance(request, Explain) else answer["jobs"])

    def follow_jobs(self, jobs: Sequence[Job] | None) -> Following[Job]:
        if jobs is None:
            return following(
                self._connection.events("/events/jobs", self._where | {"finished": False}), _JOB, EVERYTHING
            )
        return following(
            self._connection.events("/events/jobs", _naming(jobs)), _JOB, {job.key for job in jobs}
        )

    def follow_nodes(self) -> Following[Node]:
        return following(
            self._connection.events("/events/nodes", self._where), Decoder[Node](Node), EVERYTHING
        )

    def follow_tenants(self) -> Following[Tenant]:
        events = self._connection.events("/events/tenants", self._where)
        return following(events, Decoder[Tenant](Tenant), EVERYTHING)

    async def logs(self, job: Job, follow: bool) -> AsyncGenerator[LogChunk, None]:
        path, decode = f"/jobs/{_step(job.id)}/logs/events", Decoder[LogChunk](LogChunk)
        async with aclosing(self._connection.events(path, {**_home(job), "follow": follow})) as events:
            async for event in events:
                if event.name == "end":
                    return
                if event.name == "log":
                    yield decode(event.data)

    async def nodes(self) -> list[Node]:
        return await self._list("nodes", Node)

    async def workloads(self) -> list[Workload]:
        return await self._list("workloads", Workload)

    async def tenants(self) -> list[Tenant]:
        return await self._list("tenants", Tenant)

    async def rejected(self) -> list[Rejected]:
        return await self._list("rejected", Rejected)

    async def set_terms(self, tenant: str, changes: TermChanges) -> Tenant:
        # JSON would turn a number that is not finite into null, which clears the term.
        operations.terms_event(self._scope.home[0], tenant, Terms(), changes)
        answer = await self._connection.call(
            "PATCH", f"/tenants/{tenant}/terms", self._where, _json(**changes)
        )
        return validate(Tenant, answer)

    async def set_slowdowns(self, slowdowns: Sequence[Slowdown]) -> None:
        for event in operations.slowdown_events(self._scope.home[0], slowdowns):
            await self._connection.call("POST", "/slowdowns", self._where, _json(slowdowns=event.slowdowns))

    async def drain(self, node: str, gpu: int | str | None, reason: str | None, evict: bool) -> Node:
        body = _json(gpu=gpu, reason=reason, evict=evict)
        return validate(
            Node, await self._connection.call("POST", f"/nodes/{_step(node)}/drain", self._where, body)
        )

    async def resume(self, node: str, gpu: int | str | None) -> Node:
        body = _json(gpu=gpu)
        return validate(
            Node, await self._connection.call("POST", f"/nodes/{_step(node)}/resume", self._where, body)
        )

    async def _list(self, name: str, model: type[E]) -> list[E]:
        return _each(model, (await self._connection.call("GET", f"/{name}", self._where))[name])


class _Accounts:
    def __init__(self, connection: Connection) -> None:
        self._call = connection.call

    async def own_name(self) -> str | None:
        name: str = (await self._call("GET", "/me", {}))["tenant"]
        return name

    async def all(self) -> list[AccountSummary]:
        return _each(AccountSummary, (await self._call("GET", "/accounts", {}))["accounts"])

    async def add(self, name: str, changes: AccountChanges) -> tuple[AccountSummary, str]:
        return _issued(
            await self._call(
                "POST", "/accounts", {}, _json(name=name, **changes.model_dump(exclude_defaults=True))
            )
        )

    async def change(self, name: str, changes: AccountChanges) -> AccountSummary:
        body = _json(**changes.model_dump(exclude_defaults=True))
        answer = await self._call("PATCH", f"/accounts/{_step(name)}", {}, body)
        return validate(AccountSummary, answer)

    async def add_token(self, name: str) -> tuple[AccountSummary, str]:
        return _issued(await self._call("POST", f"/accounts/{_step(name)}/tokens", {}))

    async def revoke(self, name: str, token_id: str | None) -> AccountSummary:
        return validate(
            AccountSummary, await self._call("DELETE", f"/accounts/{_step(name)}/tokens", {"id": token_id})
        )

    async def remove(self, name: str) -> None:
        await self._call("DELETE", f"/accounts/{_step(name)}", {})


def _issued(answer: dict[str, Any]) -> tuple[AccountSummary, str]:
    return validate(AccountSummary, answer["account"]), answer["token"]


def _each(model: type[E], found: list[dict[str, Any]]) -> list[E]:
    return [validate(model, fields) for fields in found]


def _home(about: Job | Control) -> Parameters:
    return {"pool": about.pool, "tenant": about.tenant}


def _naming(jobs: Sequence[Job]) -> Parameters:
    """The narrowest stream that has all of these jobs."""
    ids = [job.id for job in jobs]
    is_one_home = len({(job.pool, job.tenant) for job in jobs}) == 1
    if is_one_home and len(ids) <= MAX_FOLLOWED_IDS:
        return {**_home(jobs[0]), "id": ids}
    start = os.path.commonprefix(ids)  # noqa: RUF071
    return {**(_home(jobs[0]) if is_one_home else {}), "start": start}


def _step(name: str) -> str:
    """One step of a path, which cannot lead to another route."""
    if "/" in name or not name.strip("."):
        raise NotFound(f"nothing has the name {name[:70]!r}; a name has letters, digits, '-' and '_'")
    return quote(name, safe="", errors="replace")


def _json(**fields: object) -> bytes:
    try:
        return orjson.dumps(fields)
    except orjson.JSONEncodeError:
        raise BadInput(
            "the request holds something that is not UTF-8 text or a plain number; remove it"
        ) from None
