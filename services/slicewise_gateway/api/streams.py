"""Streaming responses. Each ends when its reader leaves, its token is revoked, or the bus is lost."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from typing import Annotated

import anyio
import orjson
from fastapi import Depends
from fastapi.responses import StreamingResponse
from sse_starlette import EventSourceResponse, ServerSentEvent

from slicewise.errors import SlicewiseError
from slicewise.service.runner import first_of
from slicewise_gateway.api.context import CallerDep, Context, ContextDep
from slicewise_gateway.auth.callers import Caller
from slicewise_gateway.errors import status_of

KEEP_ALIVE_S: float = 15
Parts = AsyncGenerator[bytes, None]


def event(name: str, data: bytes = b"{}", position: str = "") -> bytes:
    """`data` is JSON, in which a line break can only be white space. Clients expect it on one line."""
    line = data.replace(b"\n", b" ").replace(b"\r", b" ").decode()
    return ServerSentEvent(line, event=name, id=position or None, sep="\n").encode()


class Stream:
    """A part is made only once the reader has taken the one before, so a slow reader costs no memory."""

    def __init__(self, context: Context, caller: Caller) -> None:
        self._context = context
        self._caller = caller
        self._writer, self._reader = anyio.create_memory_object_stream[bytes]()
        self._task: asyncio.Task[None] | None = None

    def of_events(self, parts: Parts) -> EventSourceResponse:
        def last(error: SlicewiseError) -> bytes:
            return event("error", orjson.dumps({"error": str(error), "status": status_of(error)}))

        return EventSourceResponse(self._relay(parts, last), ping=KEEP_ALIVE_S, sep="\n")

    def of_text(self, parts: Parts) -> StreamingResponse:
        body = self._relay(parts, lambda error: f"\n[cut short: {error}]\n".encode())
        # Proxies such as nginx would otherwise hold the parts back.
        return StreamingResponse(body, headers={"X-Accel-Buffering": "no"}, media_type="text/plain")

    async def aclose(self) -> None:
        with self._writer, self._reader:
            if self._task:
                self._task.cancel()
                await asyncio.wait([self._task])

    async def _relay(self, parts: Parts, last: Callable[[SlicewiseError], bytes]) -> Parts:
        # Starlette cancels a body again and again, which would keep a reader of the bus from closing.
        self._task = asyncio.create_task(self._write(parts, last))
        async for part in self._reader:
            yield part
        await self._task

    async def _write(self, parts: Parts, last: Callable[[SlicewiseError], bytes]) -> None:
        async def copy() -> None:
            async with aclosing(parts):
                async for part in parts:
                    await self._writer.send(part)

        with self._writer:
            try:
                revoked = self._context.authenticator.raise_when_changed(self._caller)
                await first_of(copy(), revoked, self._context.mirror.raise_when_lost())
            except SlicewiseError as error:
                await self._writer.send(last(error))


async def _stream(context: ContextDep, caller: CallerDep) -> AsyncIterator[Stream]:
    async with aclosing(Stream(context, caller)) as stream:
        yield stream


StreamDep = Annotated[Stream, Depends(_stream)]
