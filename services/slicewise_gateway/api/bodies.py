"""Reads requests' bodies by the rules of the bus, and writes events as responses."""

import asyncio
from collections.abc import Iterable
from typing import Annotated, Any

import orjson
from fastapi import Depends, Request, Response
from starlette.requests import ClientDisconnect

from slicewise.events.base import Event
from slicewise.events.codec import encode, parse_request
from slicewise.events.requests import MAX_REQUEST_BYTES
from slicewise_gateway.api.context import CallerDep
from slicewise_gateway.errors import Refusal

JSON = "application/json"
MAX_UPLOAD_S = 30


async def _fields(request: Request, _: CallerDep) -> dict[str, Any]:
    """Nothing is read from a stranger."""
    _check_size(int(request.headers.get("content-length") or 0))
    body = bytearray()
    try:
        async with asyncio.timeout(MAX_UPLOAD_S):
            async for part in request.stream():
                body += part
                _check_size(len(body))
    except (TimeoutError, ClientDisconnect):
        raise Refusal(408, f"the body did not arrive within {MAX_UPLOAD_S} s; send it again") from None
    if body and request.headers.get("content-type", "").partition(";")[0].strip().lower() != JSON:
        raise Refusal(415, f"the body must be JSON; send `Content-Type: {JSON}`, as `curl --json` does")
    return parse_request(bytes(body)) if body else {}


Fields = Annotated[dict[str, Any], Depends(_fields)]


def _check_size(size_bytes: int) -> None:
    if size_bytes > MAX_REQUEST_BYTES:
        raise Refusal(
            413,
            f"the body is over the limit of {MAX_REQUEST_BYTES:,} bytes; "
            "keep large data in files, or send less of the environment",
        )


def one(event: Event, status: int = 200) -> Response:
    return Response(encode(event), status, media_type=JSON)


def many(name: str, values: Iterable[Event | bytes], status: int = 200, **others: object) -> Response:
    """`{name: [...], **others}`. What is JSON already is not parsed again."""
    items = [orjson.Fragment(value if isinstance(value, bytes) else encode(value)) for value in values]
    return Response(orjson.dumps({name: items, **others}), status, media_type=JSON)
