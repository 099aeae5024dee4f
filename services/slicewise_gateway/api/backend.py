"""The pool and tenant that a request is about, and the backend that acts there for its caller."""

from typing import Annotated

from fastapi import Depends, Query

from slicewise.bus import topics
from slicewise.bus.protocol import Record
from slicewise.client.backend import Scope
from slicewise.client.on_bus.backend import BusBackend
from slicewise.client.on_bus.views import Views, records_of
from slicewise.events.base import NAME_PATTERN
from slicewise_gateway.api.context import CallerDep, ContextDep
from slicewise_gateway.mirror.job_table import JobRow
from slicewise_gateway.mirror.views import TableView

_POOL = Query(
    pattern=NAME_PATTERN, description="By default lists show every pool, and all else is in `default`."
)
_TENANT = Query(pattern=NAME_PATTERN, description="For operators. By default their lists show every tenant.")


async def scope_of(
    caller: CallerDep,
    pool: Annotated[str | None, _POOL] = None,
    tenant: Annotated[str | None, _TENANT] = None,
) -> Scope:
    caller.require_tenant(tenant or caller.tenant)
    return Scope(pool, tenant if caller.operator else caller.tenant, caller.tenant)


ScopeDep = Annotated[Scope, Depends(scope_of)]


async def backend_of(caller: CallerDep, context: ContextDep, scope: ScopeDep) -> BusBackend:
    """It reads the mirror, cut down to what the caller may see."""
    mirror = context.mirror

    async def requests(key: str) -> list[Record]:
        async with context.limits[caller.tenant].bus_search:
            return await records_of(context.bus, topics.REQUESTS.name, key)

    views = Views(
        TableView(caller.jobs(mirror), JobRow.job),
        TableView(mirror.nodes, caller.redacted_node),
        TableView(mirror.tenants, lambda row: row if caller.sees(row.name) else None),
        TableView(mirror.workloads, lambda row: row if caller.sees(row.tenant) else None),
        TableView(mirror.accounts, caller.visible_account),
        requests,
    )
    return BusBackend(context.link, views, scope)


BackendDep = Annotated[BusBackend, Depends(backend_of)]
