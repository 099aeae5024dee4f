"""Reads a request's body and checks its parameters, once its caller is known.

FastAPI would read a declared body before it runs any dependency, and so from a stranger.
"""

import asyncio
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.dependencies.utils import get_flat_params
from fastapi.params import Query
from starlette.requests import ClientDisconnect

from slicewise.errors import BadInput, suggest
from slicewise.events.base import Event
from slicewise.events.codec import parse_request
from slicewise.events.requests import MAX_REQUEST_BYTES
from slicewise_gateway.api.context import CallerDep
from slicewise_gateway.errors import HttpError

JSON = "application/json"
MAX_UPLOAD_S = 30


async def _fields(request: Request, _: CallerDep) -> dict[str, Any]:
    _check_size(int(request.headers.get("content-length") or 0))
    body = bytearray()
    try:
        async with asyncio.timeout(MAX_UPLOAD_S):
            async for part in request.stream():
                body += part
                _check_size(len(body))
    except (TimeoutError, ClientDisconnect):
        raise HttpError(408, f"the body did not arrive within {MAX_UPLOAD_S} s; send it again") from None
    if body and request.headers.get("content-type", "").partition(";")[0].strip().lower() != JSON:
        raise HttpError(415, f"the body must be JSON; send `Content-Type: {JSON}`, as `curl --json` does")
    return parse_request(bytes(body)) if body else {}


Fields = Annotated[dict[str, Any], Depends(_fields)]


def _check_size(size_bytes: int) -> None:
    if size_bytes > MAX_REQUEST_BYTES:
        raise HttpError(
            413,
            f"the body is over the limit of {MAX_REQUEST_BYTES:,} bytes; "
            "keep large data in files, or send less of the environment",
        )


def body_of(model: type[Event]) -> dict[str, Any]:
    """Describes a route's `Fields` in the OpenAPI document."""
    return {
        "requestBody": {"content": {JSON: {"schema": {"$ref": f"#/components/schemas/{model.__name__}"}}}}
    }


async def refuse_unknown_parameters(request: Request, _: CallerDep) -> None:
    """A misspelt filter would list, or revoke, everything."""
    # FastAPI refuses them only where one model holds them all, but dependencies add their own.
    fields = get_flat_params(request.scope["route"].dependant)
    known = {field.alias for field in fields if isinstance(field.field_info, Query)}
    if unknown := sorted(request.query_params.keys() - known):
        fix = suggest(unknown[0], known) if known else "this route takes none"
        raise BadInput(f"unknown parameter {unknown[0][:40]!r}; {fix}")
