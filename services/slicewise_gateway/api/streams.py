"""Responses that go on. Each ends when its reader leaves, its token is revoked, or the bus is lost."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Annotated

import orjson
from fastapi import Depends, Response
from starlette.types import Receive, Scope, Send

from slicewise.bus.runner import first_of
from slicewise.errors import SlicewiseError, Unavailable
from slicewise_gateway.api.context import CallerDep, Context, ContextDep, CredentialsDep
from slicewise_gateway.auth.authenticator import Credentials
from slicewise_gateway.auth.callers import Caller
from slicewise_gateway.errors import status_of

KEEP_ALIVE_S: float = 15


def event(name: str, data: bytes = b"{}", position: str = "") -> bytes:
    """`data` is JSON, in which a line break can only be white space."""
    data = data.replace(b"\n", b" ").replace(b"\r", b" ")
    place = f"id: {position}\n" if position else ""
    return f"event: {name}\n{place}data: ".encode() + data + b"\n\n"


@dataclass(frozen=True, slots=True)
class Permit:
    """A caller's leave to read on."""

    context: Context
    credentials: Credentials
    caller: Caller

    async def keep(self) -> None:
        """Raises once it has lapsed."""
        await first_of(self._while_unchanged(), self._while_in_touch())

    async def _while_unchanged(self) -> None:
        accounts = self.context.mirror.accounts
        while True:
            serial = accounts.serial
            if await self.context.identities.caller(self.credentials) != self.caller:
                raise Unavailable("your account has changed; connect again")
            await accounts.wait(serial)

    async def _while_in_touch(self) -> None:
        await self.context.mirror.lost.wait()
        raise Unavailable("the gateway has lost touch with its bus; connect again")


async def _permit(context: ContextDep, credentials: CredentialsDep, caller: CallerDep) -> Permit:
    return Permit(context, credentials, caller)


PermitDep = Annotated[Permit, Depends(_permit)]


class TextStream(Response):
    """A part is made only once the reader has taken the one before, so a slow reader costs no memory."""

    media_type = "text/plain"

    def __init__(self, parts: AsyncGenerator[bytes, None], permit: Permit, status_code: int = 200) -> None:
        self._parts = parts
        self._permit = permit
        self.status_code = status_code
        self.background = None
        # Proxies such as nginx would otherwise hold the parts back.
        self.init_headers({"X-Accel-Buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        last = b""
        try:
            await first_of(self._pump(send), self._permit.keep(), self._keep_alive(send), _left(receive))
        except SlicewiseError as error:
            last = self._last_words(error)
        await send({"type": "http.response.body", "body": last})

    async def _pump(self, send: Send) -> None:
        async with aclosing(self._parts) as parts:
            async for part in parts:
                await _write(send, part)

    async def _keep_alive(self, send: Send) -> None:
        """Text has no room for it."""
        await asyncio.Future()

    def _last_words(self, error: SlicewiseError) -> bytes:
        return f"\n[cut short: {error}]\n".encode()


class EventStream(TextStream):
    media_type = "text/event-stream"

    async def _keep_alive(self, send: Send) -> None:
        while True:
            await asyncio.sleep(KEEP_ALIVE_S)
            await _write(send, b":\n\n")

    def _last_words(self, error: SlicewiseError) -> bytes:
        return event("error", orjson.dumps({"error": str(error), "status": status_of(error)}))


async def _write(send: Send, part: bytes) -> None:
    await send({"type": "http.response.body", "body": part, "more_body": True})


async def _left(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
