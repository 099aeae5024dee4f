"""The pool and tenant that a request is about, and the backend that acts there for its caller."""

from typing import Annotated

from fastapi import Depends, Query

from slicewise.backends.interface import Scope
from slicewise.backends.on_bus import BusBackend
from slicewise.events.base import NAME_PATTERN
from slicewise_gateway.api.context import CallerDep, Context, ContextDep
from slicewise_gateway.auth.callers import Caller
from slicewise_gateway.mirror.views import views_for

_POOL = Query(
    pattern=NAME_PATTERN, description="By default lists show every pool, and all else is in `default`."
)
_TENANT = Query(pattern=NAME_PATTERN, description="For operators. By default their lists show every tenant.")


async def _scope(
    caller: CallerDep,
    pool: Annotated[str | None, _POOL] = None,
    tenant: Annotated[str | None, _TENANT] = None,
) -> Scope:
    return scope_of(caller, pool, tenant)


ScopeDep = Annotated[Scope, Depends(_scope)]


async def _backend(caller: CallerDep, context: ContextDep, scope: ScopeDep) -> BusBackend:
    return backend_of(caller, context, scope)


BackendDep = Annotated[BusBackend, Depends(_backend)]


def scope_of(caller: Caller, pool: str | None, tenant: str | None) -> Scope:
    caller.require_tenant(tenant or caller.tenant)
    return Scope(pool, tenant if caller.operator else caller.tenant, caller.tenant)


def backend_of(caller: Caller, context: Context, scope: Scope) -> BusBackend:
    return BusBackend(context.link, views_for(caller, context), scope)
