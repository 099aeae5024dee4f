"""Refuses unknown query parameters. A misspelt filter would list, or revoke, everything."""

from fastapi import Request
from fastapi.dependencies.utils import get_flat_params
from fastapi.params import Query

from slicewise.errors import BadInput, suggest
from slicewise_gateway.api.context import CallerDep

_KNOWN: dict[object, set[str]] = {}


async def only_known_parameters(request: Request, _: CallerDep) -> None:
    route = request.scope["route"]
    if route.endpoint not in _KNOWN:
        fields = get_flat_params(route.dependant)
        _KNOWN[route.endpoint] = {field.alias for field in fields if isinstance(field.field_info, Query)}
    known = _KNOWN[route.endpoint]
    if unknown := sorted(request.query_params.keys() - known):
        fix = suggest(unknown[0], known) if known else "this route takes none"
        raise BadInput(f"unknown parameter {unknown[0][:40]!r}; {fix}")
